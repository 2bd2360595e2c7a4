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
from jaxswitch.core.runtime.batching import block_size
from jaxswitch.core.runtime.compilation import array_function
from jaxswitch.errors import InputError, one_of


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
    """The maximum-likelihood fit of a model shaped as `like`, which gives known thresholds and held parameters.

    The defaults are those of `Model.fit_many`; `effort="single"` gives those of `Model.fit`. Under
    `vmap` the samples go to the batched estimator together, with `like` shared between them.
    """
    like.check(sample)
    if isinstance(method, str):
        method = one_of("method", method, tuple(EM_STEPS))
    effort = one_of("effort", effort, get_args(Effort))
    options = Options(effort, starts, method, trim, variance_ratio, steps)
    columns = tuple(range(sample.z.shape[1] if like.regimes.uses_z else 0)), tuple(range(sample.x.shape[1]))

    @jax.custom_batching.custom_vmap
    def fit_stack(like: Switching, samples: Sample, seeds: Array) -> Estimate:
        count, length = samples.mask.shape
        size = min(count, block_size(length, samples.x.shape[2] + 1, 256))
        indices = jnp.arange(-(-count // size) * size).reshape(-1, size)

        def fit_one_block(rows: Array) -> Estimate:
            block, block_seeds = jax.tree.map(
                lambda a: jnp.moveaxis(jnp.take(a, rows, axis=0, mode="clip"), 0, -1), (samples, seeds)
            )
            return fit_specification(Specification(like, *columns), block, rows < count, block_seeds, length, options)

        found = lax.map(fit_one_block, indices)
        return jax.tree.map(lambda a: jnp.moveaxis(a, -1, 1).reshape(indices.size, *a.shape[1:-1])[:count], found)

    @fit_stack.def_vmap
    def merge_axes(outer: int, batched: Any, like: Switching, samples: Sample, seeds: Array) -> tuple[Estimate, Any]:
        def merged(array: Array, is_batched: bool) -> Array:
            array = array if is_batched else jnp.broadcast_to(array, (outer, *array.shape))
            return array.reshape(outer * array.shape[1], *array.shape[2:])

        if any(jax.tree.leaves(batched[0])):
            if like.fixed:
                raise ValueError("A model with held parameters cannot vary under vmap.")
            if Specification(like, *columns).known is not None and any(jax.tree.leaves(batched[0].regimes)):
                raise ValueError("Known thresholds cannot vary under vmap: shift each sample's z instead.")
            like = jax.tree.map(lambda a, is_batched: a[0] if is_batched else a, like, batched[0])
        found = fit_stack(like, *jax.tree.map(merged, (samples, seeds), tuple(batched[1:])))
        found = jax.tree.map(lambda a: a.reshape(outer, len(a) // outer, *a.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    stack = jax.tree.map(lambda a: jnp.asarray(a)[None], (sample, jnp.asarray(seed).astype(jnp.uint32)))
    return jax.tree.map(lambda a: a[0], fit_stack(lax.stop_gradient(like), _without_derivative(stack[0]), stack[1]))
