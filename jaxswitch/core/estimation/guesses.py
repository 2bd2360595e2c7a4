"""Guesses at which rows belong to which regime: large residuals, a spell of time, one side of z, and so on."""

from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.least_squares import regression_columns
from jaxswitch.core.estimation.thresholds import at_rows
from jaxswitch.core.models.regimes.base import RegimeGuess
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.hashed_random import HashedRandom, hashed_uniform
from jaxswitch.core.numerics.partition import best_partition
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading

_QUANTILES = 256
_PLAIN_STARTS = 3  # the first starts split the sample evenly and assume persistent regimes


class Guess(IntEnum):
    """The kinds of rows that a regime may claim."""

    LEVEL = 0  # residuals of one sign
    SLOPE = 1  # residuals that move with a regressor
    SIZE = 2  # large residuals
    SPELL = 3  # one stretch of time
    BLOCKS = 4  # scattered stretches, down to single rows
    BAND = 5  # rows close to a random regression line
    REGRESSOR = 6  # one side of a plane through the regressors
    COVARIATE = 7  # one side of a threshold on z


def _menu(model: Switching) -> list[Guess]:
    """The kinds of guess that suit a model, the most promising first."""
    slopes = sum(model.mean.switches) > 1
    menu = [Guess.LEVEL, Guess.SLOPE if slopes else Guess.BLOCKS, Guess.SIZE if model.family.switches else Guess.SPELL]
    menu += [
        Guess.LEVEL,
        Guess.BLOCKS,
        Guess.SPELL,
        Guess.BAND,
        Guess.SLOPE,
        Guess.REGRESSOR if slopes else Guess.LEVEL,
    ]
    if model.family.is_recursive() and model.family.switches:  # the optima that are hard to find have lasting regimes
        lasting = [Guess.SIZE, Guess.BLOCKS, Guess.SPELL, Guess.BLOCKS, Guess.LEVEL, Guess.BLOCKS]
        menu = [*lasting, *menu[:2], *menu[5:]] if model.mean.differs else lasting
    return [*menu, Guess.COVARIATE, Guess.COVARIATE] if model.regimes.uses_z else menu


def clustered_levels(residuals: Array, mask: Array, k: int) -> Array:
    """The (k - 1, sample) borders of the best k-means clustering of the residuals' quantiles."""
    nobs, ordered = mask.sum(0), jnp.sort(jnp.where(mask > 0, residuals, jnp.inf), axis=0)
    values = at_rows(ordered, (leading(np.arange(_QUANTILES) + 0.5, 1) * nobs / _QUANTILES).astype(int))
    sums = jnp.cumulative_sum(values, axis=0, include_initial=True)

    def gain(starts: Array, ends: Array) -> Array:
        return (at_rows(sums, ends)[:, None] - at_rows(sums, starts)) ** 2 / (ends[:, None] - starts)

    rows = jnp.full(len(nobs), _QUANTILES)
    cuts = best_partition(gain, k, rows, rows // _QUANTILES, jnp.ones(sums.shape, bool), 16)
    return 0.5 * (at_rows(values, cuts - 1) + at_rows(values, cuts))


def _relabelled(path: Array, k: int, nobs: Array, random: HashedRandom, number: Array) -> Array:
    """For a restricted model, in which it matters which regime gets which rows: the path under random labels.

    One start in four takes the regimes in the order of time instead, as a chain that cannot return needs.
    """
    labels = jnp.where(number == 0, leading(np.arange(k), 1), jnp.argsort(random.uniform(k), axis=0))
    ends = nobs * jnp.where(number < _PLAIN_STARTS, leading(np.arange(1, k) / k, 1), random.uniform(k - 1))
    in_turn = (jnp.arange(len(path), dtype=float)[:, None, None] > ends).sum(1)
    return jnp.where(number % 4 == 2, in_turn, jnp.take_along_axis(labels, path.astype(int), axis=0))


def guessed_regimes(
    model: Switching, working: Sample, random: HashedRandom, number: Array, levels: Array | None
) -> tuple[Array, RegimeGuess]:
    """Guess each row's regime for start `number`.

    Every regime after the first claims rows by a `Guess` of its own, and a row goes to the highest that claims it.

    Args:
        model: The template.
        working: The sample, whose y is the standardised residual of the linear model.
        random: The start's random numbers.
        number: The start's number, for each batch element.
        levels: Borders between clusters of residuals, which the first start uses if they are given.

    Returns:
        The (time, batch) regimes, and what a regime process needs to know of the guess.
    """
    regimes, others, menu, plain = model.regimes, model.k - 1, _menu(model), number < _PLAIN_STARTS
    x, nobs = regression_columns(model, working)[:, : working.x.shape[1]], working.mask.sum(0)
    in_turn = leading(np.arange(others) == 0, 1) | plain
    guess = jnp.asarray(menu)[jnp.where(in_turn, number, (random.uniform(others) * len(menu)).astype(int)) % len(menu)]

    even = leading(np.linspace(-1, 1, others + 2)[1:-1] * 1.3, 1)
    even = even if levels is None else jnp.where(number == 0, levels, even)
    cut = jnp.where(plain, even, 3.4 * random.uniform(others) ** 1.5 - 0.3)
    sign = jnp.where(plain, 1, jnp.sign(random.signed(others)))
    plane = random.direction(others, x.shape[1]) if x.shape[1] else jnp.zeros((others, 0, len(number)))
    spell = jnp.where(plain, nobs / model.k, random.log_uniform(float(model.min_rows), 0.6 * nobs, others))
    spell_start = random.uniform(others) * nobs - spell / 2
    block = random.log_uniform(0.5, nobs / 6, others)
    share = jnp.where(plain, 1 / model.k, jnp.maximum(random.log_uniform(0.02, 0.8, others), spell.min(0) / nobs))
    salt = (random.uniform(others) * 2**31).astype(jnp.uint32)
    offset, width = 2.0 * random.signed(others), random.log_uniform(0.03, 0.6, others)
    direction = edges = view = None
    if regimes.uses_z:
        direction = random.direction(others, working.z.shape[1])
        observed = at_rows(working.z, (random.uniform(others, 1 + regimes.rows) * nobs).astype(int))
        edges = add(observed * direction.swapaxes(0, 1)[:, :, None])
        edges = edges if regimes.known_thresholds is None else 0 * edges  # a known one is the origin of z
    if model.mean.responses:  # the guesses look at one combination of the responses' shocks
        (count,) = model.mean.responses
        view = jnp.where(number == 0, leading(np.arange(count) == 0, 1), random.direction(others, count))

    def regime_of(x: Array, residual: Array, z: Array, time: Array) -> Array:
        if view is not None:
            shocks = model.location_scale.shocks(residual, jnp.zeros((model.k, *residual.shape)))
            residual = add(view * shocks[0], 1)
        tilt = add(plane * x, 1)
        claims = {
            Guess.LEVEL: sign * residual > cut,
            Guess.SLOPE: residual * tilt > 0.7 * cut,
            Guess.SIZE: jnp.abs(residual) > 0.7 + 0.6 * cut,
            Guess.SPELL: (time >= spell_start) & (time < spell_start + spell),
            Guess.BLOCKS: hashed_uniform((time / block).astype(jnp.uint32) + salt) < share,
            Guess.BAND: jnp.abs(residual - offset * tilt) < width * (0.5 + jnp.abs(offset)),
            Guess.REGRESSOR: tilt > 0.6 * cut,
        }
        if direction is not None and edges is not None:
            claims[Guess.COVARIATE] = add(direction * z, 1) > edges[:, 0]
        claimed = sum(claims[kind] & (guess == kind) for kind in set(menu))
        return largest(claimed * leading(np.arange(1.0, model.k), 1))

    path = jax.vmap(regime_of)(x, working.y, working.z, jnp.arange(len(x), dtype=float))
    path = _relabelled(path, model.k, nobs, random, number) if model.fixes_labels else path
    persistence = jnp.where(guess == Guess.SPELL, 1 - 2 / spell, jnp.nan)
    persistence = jnp.where((guess == Guess.BLOCKS) & (block > 2), 1 - 1 / block, persistence)
    # Alternation matters most beside autoregressive errors, where it stands in for a moving average.
    return path, RegimeGuess(plain, persistence, model.mean.memory > 0, guess == Guess.COVARIATE, direction, edges)
