"""The estimator as one function of one sample, for use inside `jit` and `vmap`."""

from typing import Any, get_args

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.estimation.lattice import fit_specification
from jaxswitch.core.estimation.settings import EM_STEPS, Effort, Estimate, Options
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.plan import cpu_block_size, gpu_block_size, plan
from jaxswitch.core.runtime.precision import array_function
from jaxswitch.errors import InputError, fraction, one_of, whole_number


@jax.custom_jvp
def _without_derivative(values: Any) -> Any:
    return values


@_without_derivative.defjvp
def _refuse_derivative(*_: Any) -> Any:
    raise InputError(
        "core.fit has no derivative: put jax.lax.stop_gradient around its sample to hold the fit constant."
    )


@array_function
def fit(
    like: Switching,
    sample: Sample,
    seed: Array | int = 0,
    *,
    effort: Effort = "batch",
    starts: int | None = None,
    method: Any = "auto",
    steps: int | None = None,
    trim: float = 0.15,
    variance_ratio: float = 1e-3,
) -> Estimate:
    """Fit a model to one sample by maximum likelihood. The call can be traced by `jit` and `vmap`.

    The defaults are those of `Model.fit_many`. Under `vmap` the samples go to the batched estimator together, and
    share one template. The fit has no derivative with respect to the sample.

    Args:
        like: The template: a model of the shape to fit, which supplies any known thresholds and fixed parameters.
        sample: The data, without a batch axis.
        seed: The seed of the random starts.
        effort: How hard to search. "batch" suits many fits, and "single" gives the defaults of `Model.fit`.
        starts: The number of starts. By default it depends on the model, the sample's length and `effort`.
        method: "auto" for a few EM steps and then BFGS, "em", "bfgs", or an optax optimiser.
        steps: The most steps to take from each start. By default it depends on `method` and `effort`.
        trim: The smallest share of the sample that an estimated threshold may leave in a regime.
        variance_ratio: The lower bound on the ratio of the smallest regime variance to the largest.

    Returns:
        An `Estimate`: the fitted model, its log-likelihood and the diagnostics of the search.
    """
    like.check(sample)
    if isinstance(method, str):
        method = one_of("method", method, tuple(EM_STEPS))
    effort = one_of("effort", effort, get_args(Effort))
    starts = None if starts is None else whole_number("starts", starts, 1, 100_000)
    steps = None if steps is None else whole_number("steps", steps, 1, 10_000_000)
    trim = fraction("trim", trim) if trim else 0.0
    options = Options(effort, starts, method, trim, fraction("variance_ratio", variance_ratio), steps)
    covariates = tuple(range(sample.z.shape[1])) if like.regimes.uses_z else ()
    columns = covariates, tuple(range(sample.x.shape[1]))

    @jax.custom_batching.custom_vmap
    def fit_stack(template: Switching, samples: Sample, seeds: Array) -> Estimate:
        """Fit samples that are stacked on their first axis, one block at a time."""
        count, length = samples.mask.shape
        shape = length, samples.x.shape[2] + 1
        size = gpu_block_size(count, *shape) if plan().wide else cpu_block_size(*shape, 256)
        size = 1 if options.single else min(count, size)  # one fit's search takes its block for copies of one sample
        indices = jnp.arange(-(-count // size) * size).reshape(-1, size)

        def fit_one_block(rows: Array) -> Estimate:
            block, block_seeds = jax.tree.map(
                lambda a: jnp.moveaxis(jnp.take(a, rows, axis=0, mode="clip"), 0, -1), (samples, seeds)
            )
            return fit_specification(
                Specification(template, *columns), block, rows < count, block_seeds, length, options
            )

        estimates = lax.map(fit_one_block, indices)
        return jax.tree.map(lambda a: jnp.moveaxis(a, -1, 1).reshape(indices.size, *a.shape[1:-1])[:count], estimates)

    @fit_stack.def_vmap
    def merge_axes(
        axis_size: int, batched: Any, template: Switching, samples: Sample, seeds: Array
    ) -> tuple[Estimate, Any]:
        """The `vmap` rule: fold the mapped axis into the stack, so that nested maps still make one batch."""

        def merged(array: Array, is_batched: bool) -> Array:
            array = array if is_batched else jnp.broadcast_to(array, (axis_size, *array.shape))
            return array.reshape(axis_size * array.shape[1], *array.shape[2:])

        if any(jax.tree.leaves(batched[0])):
            if template.fixed:
                raise ValueError("A model with fixed parameters cannot vary under vmap.")
            if Specification(template, *columns).known is not None and any(jax.tree.leaves(batched[0].regimes)):
                raise ValueError("Known thresholds cannot vary under vmap: shift each sample's z instead.")
            template = jax.tree.map(lambda a, is_batched: a[0] if is_batched else a, template, batched[0])
        estimates = fit_stack(template, *jax.tree.map(merged, (samples, seeds), tuple(batched[1:])))
        estimates = jax.tree.map(lambda a: a.reshape(axis_size, len(a) // axis_size, *a.shape[1:]), estimates)
        return estimates, jax.tree.map(lambda _: True, estimates)

    samples, seeds = jax.tree.map(lambda a: jnp.asarray(a)[None], (sample, jnp.asarray(seed).astype(jnp.uint32)))
    return jax.tree.map(lambda a: a[0], fit_stack(lax.stop_gradient(like), _without_derivative(samples), seeds))
