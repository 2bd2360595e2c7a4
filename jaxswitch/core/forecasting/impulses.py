"""Simulations that start from periods of the sample: generalised impulse responses, and a check for divergence."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.forecasting.origin import memory_of, offset
from jaxswitch.core.models.families.base import AbstractDistribution
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.means.regression import Window
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.simulate import Memory, Stepper, fused, noise_for, uniforms_for
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.numerics.linalg import eliminate
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import entry, largest, mapped
from jaxswitch.core.runtime.pytrees import index_batch, map_batch

DIVERGENCE_FACTOR = 100.0  # a path has diverged once it is this many observed ranges from the data's centre
_CHUNK_PERIODS = 100  # the number of periods whose random numbers are drawn at once


class InSampleInputs(NamedTuple):
    """The data that a simulation needs to start from any period of one sample."""

    sample: Sample
    series: Array  # (lag + time, [response]): the series v of `Feedback`, starting with the first row's lags
    feedback: Feedback
    rows: Array  # the number of rows before any padding


class Shocks(NamedTuple):
    """The shocks whose responses are wanted."""

    sizes: Array  # in standard deviations
    response: Array  # the position of the shocked response
    orthogonal: Array  # whether to orthogonalise the errors in the order of the responses
    levels: Array  # 1 to report the series that y is a difference of, otherwise 0


def _start_probabilities(model: Switching, sample: Sample) -> Array:
    """The (regime, time, state) joint probabilities of a period's regime and of the previous period's state."""
    transitions = softmax(model.log_weights(sample), 2)
    if not model.regimes.is_latent:
        transitions = jax.nn.one_hot(transitions.argmax(2), model.k)
    transitions = transitions[:, model.state_table.row % transitions.shape[1]]
    return jnp.moveaxis(sample.mask[:, None, None] * model.earlier_states(sample)[..., None] * transitions, 2, 0)


def _systematic_sample(weights: Array, count: int) -> Array:
    """`count` positions, each in proportion to its weight, by systematic sampling with no randomness."""
    totals = jnp.cumsum(weights)
    return jnp.minimum(jnp.searchsorted(totals, (jnp.arange(count) + 0.5) / count * totals[-1]), len(weights) - 1)


def _starting_points(
    model: Switching, inputs: InSampleInputs, probabilities: Array, count: int
) -> tuple[Array, Memory]:
    """Choose `count` starts by their (time, state) probabilities, and return the row and the memory of each."""
    lags, windows = len(inputs.feedback.y), model.mean.windows(inputs.sample.unweighted())
    recursive = model.recursive_states(inputs.sample)

    def memory(row: Array, state: Array) -> Memory:
        past = jnp.asarray(inputs.series)[lags + row - 1 - np.arange(lags)]
        return memory_of(
            model,
            state,
            past,
            Window(windows.y[row - 1], windows.x[row - 1]),
            jax.tree.map(lambda a: a[row], recursive),
        )

    rows, states = jnp.divmod(_systematic_sample(probabilities.ravel(), count), probabilities.shape[1])
    return rows, jax.vmap(memory, out_axes=-1)(rows, states)


def _random_numbers(model: Switching, key: Array, steps: int, count: int) -> tuple[Array, Array]:
    """The (step, ..., path) uniforms that choose the regimes, and the noise that makes the errors.

    If the errors are symmetric, the two halves of the paths get antithetic errors, so that a linear response has no
    simulation noise.
    """
    regime_key, shock_key = jax.random.split(key)
    antithetic = model.resamples and model.location_scale.is_symmetric
    independent = count // 2 if antithetic else count
    noise = noise_for(model, shock_key, steps * independent)
    noise = jnp.moveaxis(noise.reshape(steps, independent, *noise.shape[1:]), 1, -1)
    uniforms = uniforms_for(model, regime_key, (steps, count))
    return uniforms, jnp.concatenate([noise, -noise], axis=-1) if antithetic else noise


def _shocked(
    distribution: AbstractDistribution, location: Array, y: Array, size: Array, regime: Array, shocks: Shocks
) -> Array:
    """Shift y so that one error is `size` standard deviations. The other errors follow by linear projection on it."""
    mean, covariance = (entry(values, regime) for values in distribution.moments(location))
    errors, covariance, i = jnp.atleast_1d(y - mean), jnp.atleast_2d(covariance), shocks.response
    # An orthogonal shock is the part of an error that the earlier errors do not explain (Cholesky ordering).
    width = len(errors)
    triangle = jnp.eye(width).at[np.tril_indices(width, -1)].set(eliminate(covariance)[0])
    contrast = jnp.where(shocks.orthogonal, triangle, np.eye(width))[i]
    impact = covariance @ contrast
    spread = jnp.sqrt(contrast @ impact)
    y = y + (impact / spread * (size - contrast @ errors / spread)).reshape(y.shape)
    return jnp.maximum(y, 0) if distribution.discrete else y


def _rows_at(inputs: InSampleInputs, positions: Array) -> Sample:
    """The sample's rows at `positions`, with the paths on the last axis."""
    rows = inputs.feedback.with_operands(inputs.sample.unweighted())
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1)[..., positions], rows)


@compiled
def responses(models: Switching, inputs: InSampleInputs, shocks: Shocks, seed: Array, count: int, steps: int) -> Array:
    """The (batch, starting regime, size, step, response) generalised impulse responses of a batch of models.

    Each is the mean of `count` paths with the shock, less the mean without it, from common random numbers. Exogenous
    variables continue as they did in the sample, and then stay at their last values.
    """

    def from_regime(
        model: Switching, random_numbers: tuple[Array, Array], probabilities: Array, regime: Array
    ) -> Array:
        stepper = Stepper(index_batch(index_batch(model, None), None), inputs.feedback)
        sizes = jnp.append(jnp.nan, shocks.sizes)  # NaN marks the paths without a shock
        rows, memory = jax.tree.map(
            lambda a: jnp.tile(a, 2), _starting_points(model, inputs, probabilities, count // 2)
        )
        memory = jax.tree.map(lambda a: jnp.repeat(a[..., None, :], len(sizes), -2), memory)

        def advance(memory: Memory, horizon: Array, shocked: bool = False) -> tuple[Memory, Array]:
            """Simulate one period of the (size, path) batch. Return the next memory and the (size, response) means."""
            row = _rows_at(inputs, jnp.minimum(rows + horizon, inputs.rows - 1)[None])
            drawn = stepper.draw(memory, row, *(numbers[horizon][..., None, :] for numbers in random_numbers))
            if shocked:
                y, size = entry(drawn.draws, regime), sizes[:, None]
                operands = drawn.distribution, drawn.location, y, size
                shocked_y = map_batch(lambda *element: _shocked(*element, regime, shocks), 2, *operands)
                drawn = drawn._replace(regime=0 * drawn.regime + regime, y=jnp.where(jnp.isnan(size), y, shocked_y))
            values = (drawn.y + offset(stepper, memory, shocks.levels)).mean(-1)
            return stepper.after(memory, drawn.prediction, drawn.regime, drawn.y), values.reshape(-1, len(sizes)).T

        first, impact = advance(memory, jnp.zeros((), int), shocked=True)
        means = jnp.concatenate([impact[None], lax.scan(advance, first, jnp.arange(1, steps))[1]]).swapaxes(0, 1)
        return jnp.where(probabilities.sum() > 0, means[1:] - means[0], jnp.nan)

    def of_model(model: Switching) -> Array:
        random_numbers = _random_numbers(model, jax.random.key(seed), steps, count)
        probabilities = _start_probabilities(model, inputs.sample)
        return mapped(lambda start: from_regime(model, random_numbers, *start), (probabilities, jnp.arange(model.k)))

    return mapped(of_model, jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), models))


class Divergences(NamedTuple):
    """When and how each simulated path diverged."""

    period: Array  # (path,): the period in which it diverged, or 0 if it never did
    side: Array  # (path,): 1 upwards, -1 downwards
    visits: Array  # (regime, path): the periods spent beyond the observed range before it diverged


@compiled
def divergences(
    model: Switching, inputs: InSampleInputs, ends: Array, seed: Array, count: int, periods: Array
) -> Divergences:
    """Simulate `count` paths for `periods` periods from starts in the sample, and record those that diverge.

    `ends` holds the lowest and highest observed y. Exogenous variables cycle through their values in the sample.
    """
    stepper, first_used = Stepper(index_batch(model, None), inputs.feedback), inputs.sample.mask.argmax()
    rows, memories = _starting_points(model, inputs, _start_probabilities(model, inputs.sample).sum(0), count)

    centre, width, regimes = ends.mean(0)[..., None], (ends[1] - ends[0])[..., None], np.arange(model.k)[:, None]

    def step(carry: tuple[Memory, Divergences], period: tuple[Array, ...]) -> tuple[tuple, None]:
        (memory, so_far), (number, *period_numbers) = carry, period
        positions = first_used + (rows - first_used + number) % (inputs.rows - first_used)
        drawn = stepper.draw(memory, _rows_at(inputs, positions), *period_numbers)
        distances = ((drawn.y - centre) / width).reshape(-1, count)
        distance, running = largest(jnp.abs(distances)), (so_far.period == 0) & (number < periods)
        diverged = running & ~(distance < DIVERGENCE_FACTOR)
        visit = running & (distance > 1) & (regimes == drawn.regime)
        side = jnp.where(diverged, jnp.where(largest(distances) < distance, -1, 1), so_far.side)
        so_far = Divergences(jnp.where(diverged, number + 1, so_far.period), side, so_far.visits + visit)
        return (stepper.after(memory, drawn.prediction, drawn.regime, drawn.y), so_far), None

    def run_chunk(number: Array, carry: tuple[Memory, Divergences]) -> tuple[Memory, Divergences]:
        random_numbers = _random_numbers(model, jax.random.fold_in(jax.random.key(seed), number), _CHUNK_PERIODS, count)
        by_period = (number * _CHUNK_PERIODS + jnp.arange(_CHUNK_PERIODS), *random_numbers)
        return fused(model, functools.partial(lax.scan, step), carry, by_period)[0]

    none: Any = jnp.zeros(count, int)
    first = memories, Divergences(none, none, jnp.zeros((model.k, count)))
    return lax.fori_loop(0, -(-periods // _CHUNK_PERIODS), run_chunk, first)[1]
