"""Paths that start inside the sample: the response to a shock, and whether paths diverge."""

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
from jaxswitch.core.runtime.loops import entry, largest
from jaxswitch.core.runtime.pytrees import index_batch, map_batch

DIVERGENCE_FACTOR = 100.0  # times the observed range: a path that gets there has diverged
_STRETCH = 100  # periods whose random numbers are drawn at once


class InSampleInputs(NamedTuple):
    """One sample."""

    sample: Sample
    series: Array  # (lag + time, [response]): the v of `Feedback`, from the lags of the first row on
    feedback: Feedback
    rows: Array


class Shocks(NamedTuple):
    sizes: Array  # in standard deviations
    response: Array  # the position of the one that is shocked
    orthogonal: Array
    levels: Array


def _chances(model: Switching, sample: Sample) -> Array:
    """(regime, time, state): the probability of each state in the period before, and then of each regime."""
    moves = softmax(model.log_weights(sample), 2)
    moves = moves if model.regimes.is_latent else jax.nn.one_hot(moves.argmax(2), model.k)
    moves = moves[:, model.state_table.row % moves.shape[1]]
    return jnp.moveaxis(sample.mask[:, None, None] * model.earlier_states(sample)[..., None] * moves, 2, 0)


def _evenly_drawn(weights: Array, count: int) -> Array:
    """Positions, each about as often as its weight says."""
    totals = jnp.cumsum(weights)
    return jnp.minimum(jnp.searchsorted(totals, (jnp.arange(count) + 0.5) / count * totals[-1]), len(weights) - 1)


def _starts(model: Switching, record: InSampleInputs, chances: Array, count: int) -> tuple[Array, Memory]:
    """Rows drawn by their (time, state) chances, and the memories that they start with."""
    lags, windows = len(record.feedback.y), model.mean.windows(record.sample.unweighted())
    recursive = model.recursive_states(record.sample)

    def memory(row: Array, state: Array) -> Memory:
        past = jnp.asarray(record.series)[lags + row - 1 - np.arange(lags)]
        return memory_of(
            model,
            state,
            past,
            Window(windows.y[row - 1], windows.x[row - 1]),
            jax.tree.map(lambda a: a[row], recursive),
        )

    rows, states = jnp.divmod(_evenly_drawn(chances.ravel(), count), chances.shape[1])
    return rows, jax.vmap(memory, out_axes=-1)(rows, states)


def _chances_of_steps(model: Switching, key: Array, steps: int, count: int) -> tuple[Array, Array]:
    """(step, ..., path) uniforms and noise. The halves get opposite errors, so that a linear response has no noise."""
    (regime_key, shock_key), own = jax.random.split(key), count // 2 if model.resamples else count
    noise = noise_for(model, shock_key, steps * own)
    noise = jnp.moveaxis(noise.reshape(steps, own, *noise.shape[1:]), 1, -1)
    uniforms = uniforms_for(model, regime_key, (steps, count))
    return uniforms, jnp.concatenate([noise, -noise], axis=-1) if model.resamples else noise


def _shocked(
    distribution: AbstractDistribution, location: Array, y: Array, size: Array, regime: Array, shocks: Shocks
) -> Array:
    """y, moved so that one error is `size`. The others move as much as their covariance says."""
    mean, covariance = (entry(values, regime) for values in distribution.moments(location))
    errors, covariance, i = jnp.atleast_1d(y - mean), jnp.atleast_2d(covariance), shocks.response
    # An orthogonal shock is what the errors before it leave unexplained.
    width = len(errors)
    triangle = jnp.eye(width).at[np.tril_indices(width, -1)].set(eliminate(covariance)[0])
    contrast = jnp.where(shocks.orthogonal, triangle, np.eye(width))[i]
    impact = covariance @ contrast
    spread = jnp.sqrt(contrast @ impact)
    y = y + (impact / spread * (size - contrast @ errors / spread)).reshape(y.shape)
    return jnp.maximum(y, 0) if distribution.discrete else y


def _rows(record: InSampleInputs, positions: Array) -> Sample:
    """With the paths last."""
    rows = record.feedback.with_operands(record.sample.unweighted())
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1)[..., positions], rows)


@compiled
def responses(models: Switching, record: InSampleInputs, shocks: Shocks, seed: Array, count: int, steps: int) -> Array:
    """(lane, starting regime, size, step, response): the mean path with the shock, less that without.

    Both get the same random numbers. Outside series go on as they did in the sample, and stay at its last row.
    """

    def from_regime(model: Switching, drawn: tuple[Array, Array], chances: Array, regime: Array) -> Array:
        stepper, sizes = (
            Stepper(index_batch(index_batch(model, None), None), record.feedback),
            jnp.append(jnp.nan, shocks.sizes),
        )
        rows, memory = jax.tree.map(lambda a: jnp.tile(a, 2), _starts(model, record, chances, count // 2))
        memory = jax.tree.map(lambda a: jnp.repeat(a[..., None, :], len(sizes), -2), memory)

        def advance(memory: Memory, number: Array, shocked: bool = False) -> tuple[Memory, Array]:
            """Paths are (size, path)."""
            row = _rows(record, jnp.minimum(rows + number, record.rows - 1)[None])
            found = stepper.draw(memory, row, *(each[number][..., None, :] for each in drawn))
            if shocked:
                y, size = entry(found.draws, regime), sizes[:, None]
                moved = map_batch(
                    lambda *own: _shocked(*own, regime, shocks), 2, found.distribution, found.location, y, size
                )
                found = found._replace(regime=0 * found.regime + regime, y=jnp.where(jnp.isnan(size), y, moved))
            values = (found.y + offset(stepper, memory, shocks.levels)).mean(-1)
            return stepper.after(memory, found.prediction, found.regime, found.y), values.reshape(-1, len(sizes)).T

        first, impact = advance(memory, jnp.zeros((), int), shocked=True)
        means = jnp.concatenate([impact[None], lax.scan(advance, first, jnp.arange(1, steps))[1]]).swapaxes(0, 1)
        return jnp.where(chances.sum() > 0, means[1:] - means[0], jnp.nan)

    def of_lane(model: Switching) -> Array:
        drawn, chances = _chances_of_steps(model, jax.random.key(seed), steps, count), _chances(model, record.sample)
        return lax.map(lambda own: from_regime(model, drawn, *own), (chances, jnp.arange(model.k)))

    return lax.map(of_lane, jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), models))


class Divergences(NamedTuple):
    period: Array  # (path,): when each diverged, or 0 if it never did
    side: Array  # (path,): 1 upwards, -1 downwards
    visits: Array  # (regime, path): the periods spent beyond the observed range, until then


@compiled
def divergences(
    model: Switching, record: InSampleInputs, ends: Array, seed: Array, count: int, periods: Array
) -> Divergences:
    """`ends` is the lowest and highest y seen. Outside series repeat the sample's."""
    stepper, skip = Stepper(index_batch(model, None), record.feedback), record.sample.mask.argmax()
    rows, memories = _starts(model, record, _chances(model, record.sample).sum(0), count)

    centre, width, regimes = ends.mean(0)[..., None], (ends[1] - ends[0])[..., None], np.arange(model.k)[:, None]

    def step(carry: tuple[Memory, Divergences], period: tuple[Array, ...]) -> tuple[tuple, None]:
        (memory, found), (number, *chance) = carry, period
        drawn = stepper.draw(memory, _rows(record, skip + (rows - skip + number) % (record.rows - skip)), *chance)
        distances = ((drawn.y - centre) / width).reshape(-1, count)
        distance, running = largest(jnp.abs(distances)), (found.period == 0) & (number < periods)
        gone, visit = running & ~(distance < DIVERGENCE_FACTOR), running & (distance > 1) & (regimes == drawn.regime)
        side = jnp.where(gone, jnp.where(largest(distances) < distance, -1, 1), found.side)
        found = Divergences(jnp.where(gone, number + 1, found.period), side, found.visits + visit)
        return (stepper.after(memory, drawn.prediction, drawn.regime, drawn.y), found), None

    def stretch(number: Array, carry: tuple[Memory, Divergences]) -> tuple[Memory, Divergences]:
        chances = _chances_of_steps(model, jax.random.fold_in(jax.random.key(seed), number), _STRETCH, count)
        each = (number * _STRETCH + jnp.arange(_STRETCH), *chances)
        return fused(model, functools.partial(lax.scan, step), carry, each)[0]

    none: Any = jnp.zeros(count, int)
    first = memories, Divergences(none, none, jnp.zeros((model.k, count)))
    return lax.fori_loop(0, -(-periods // _STRETCH), stretch, first)[1]
