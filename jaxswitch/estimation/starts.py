"""Starting points for latent regimes, in standard units.

A start hands each regime after the first a guess at its own observations (large residuals, a spell
of time, one side of z, ...) and fits the regimes by least squares.
"""

import dataclasses
from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.least_squares import SMALLEST_VARIANCE, regress, regression_columns
from jaxswitch.estimation.thresholds import at_rows
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.linalg import identity, outer, sweep
from jaxswitch.numerics.loops import add, largest, leading, select, time_sum
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regimes import Latent
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

_PLAIN_STARTS = 3  # the first starts split the sample evenly and assume persistent regimes
_PROBIT_SCALE = 1.7


class Guess(IntEnum):
    LEVEL = 0  # residuals of one sign
    SLOPE = 1  # residuals that move with a regressor
    SIZE = 2  # large residuals
    SPELL = 3  # one stretch of time
    BLOCKS = 4  # scattered stretches, down to single rows
    BAND = 5  # rows close to a random regression line
    REGRESSOR = 6  # one side of a plane through the regressors
    COVARIATE = 7  # one side of a threshold on z


def _uniform(key: Array) -> Array:
    """Hash 32-bit integers to (0, 1). It compiles far faster than a JAX generator, and starts need no more."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        key = (key ^ (key >> shift)) * np.uint32(factor)
    return ((key ^ (key >> 16)).astype(float) + 0.5) / 2**32


class _Dice:
    """Successive uniform arrays for each lane, fixed by its seed and start number."""

    def __init__(self, seed: Array, number: Array) -> None:
        self._key = (_uniform(seed * np.uint32(0x9E3779B9) + number.astype(jnp.uint32)) * 2**32).astype(jnp.uint32)
        self._used = 0

    def roll(self, *shape: int) -> Array:
        slots = self._used + np.arange(int(np.prod(shape)), dtype=np.uint32).reshape(*shape, 1)
        self._used += slots.size
        return _uniform(self._key + slots * np.uint32(0x9E3779B9))

    def signed(self, *shape: int) -> Array:
        return 2 * self.roll(*shape) - 1

    def log_uniform(self, low: Array | float, high: Array | float, *shape: int) -> Array:
        return low * jnp.exp(self.roll(*shape) * jnp.log(high / low))

    def direction(self, count: int, size: int) -> Array:
        """Unit vectors that lean towards the axes."""
        vectors = self.signed(count, size) ** 3
        return vectors / jnp.sqrt(add(vectors**2, 1))[:, None]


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
    return menu + [Guess.COVARIATE] * 2 * model.regimes.uses_z


def softened(regimes: Latent, steepest: Array | float) -> Latent:
    """The same boundaries, with each row's slopes scaled down to at most `steepest`."""
    size = jnp.maximum(largest(largest(jnp.abs(regimes.slopes), 2), 1), largest(jnp.abs(regimes.line[:, :, 0]), 1) / 3)
    index = regimes.index * jnp.minimum(steepest / size, 1)[:, None, None]
    return Latent(index, None if regimes.centre is None else 0 * regimes.centre, regimes.link)


class Whitened(NamedTuple):
    """The autoregression of the linear model's residuals."""

    ar: Array
    sigma: Array
    shocks: Array

    @classmethod
    def of(cls, like: Switching, sample: Sample) -> "Whitened":
        lags = jnp.roll(like.mean.windows(sample).y, -1, axis=1) * sample.mask[:, None]
        swept = sweep(time_sum(lambda row: outer(row, row), lags), like.mean.memory)
        ar, sigma = swept[:-1, -1], jnp.sqrt(jnp.maximum(swept[-1, -1] / sample.mask.sum(0), SMALLEST_VARIANCE))
        return cls(ar, sigma, (lags[:, -1] - add(ar * lags[:, :-1], 1)) / sigma)

    def restore(self, model: Switching) -> Switching:
        """A model of the shocks, as one of the residuals."""
        switching, common = model.mean.switching * self.sigma, model.mean.common * self.sigma
        mean = dataclasses.replace(model.mean, switching=switching, common=common, ar=model.mean.ar + self.ar)
        return Switching(model.regimes, mean, Gaussian(model.family.log_sigma + jnp.log(self.sigma)))


def start(
    like: Switching, sample: Sample, seed: Array, number: Array, incumbent: Array, whitened: Whitened | None
) -> Array:
    """Start `number` of each lane. Some later starts with z vary the `incumbent` best point instead."""
    regimes, dice, others = like.regimes, _Dice(seed, number), like.k - 1
    assert isinstance(regimes, Latent)
    if whitened is not None:
        # Most guesses look at the shocks. Regimes that last show better in the residuals themselves.
        raw = Whitened(0 * whitened.ar, 1 + 0 * whitened.sigma, sample.y)
        whitened = select(number % 4 == 0, raw, whitened)
        sample = sample._replace(y=whitened.shocks)

    def point(regimes: Latent) -> Array:
        model = fit.as_model(like, regimes)
        return (model if whitened is None else whitened.restore(model)).vector

    columns, nobs = regression_columns(like, sample), sample.mask.sum(0)
    regressors, plain, menu = columns.shape[1] - 1, number < _PLAIN_STARTS, _menu(like)

    turn = jnp.where(leading(np.arange(others) == 0, 1) | plain, number, (dice.roll(others) * len(menu)).astype(int))
    guess = jnp.asarray(menu)[turn % len(menu)]
    even = leading(np.linspace(-1, 1, others + 2)[1:-1] * 1.3, 1)
    cut = jnp.where(plain, even, 3.4 * dice.roll(others) ** 1.5 - 0.3)
    sign = jnp.where(plain, 1, jnp.sign(dice.signed(others)))
    plane = dice.direction(others, regressors) if regressors else jnp.zeros((others, 0, len(seed)))
    spell = jnp.where(plain, nobs / like.k, dice.log_uniform(like.mean.switching_count + 2.0, 0.6 * nobs, others))
    opening = dice.roll(others) * nobs - spell / 2
    block = dice.log_uniform(0.5, nobs / 6, others)
    share = jnp.where(plain, 1 / like.k, jnp.maximum(dice.log_uniform(0.02, 0.8, others), spell.min(0) / nobs))
    salt = (dice.roll(others) * 2**31).astype(jnp.uint32)
    offset, width = 2.0 * dice.signed(others), dice.log_uniform(0.03, 0.6, others)
    if regimes.uses_z:
        axis = dice.direction(others, sample.z.shape[1])
        anchors = at_rows(sample.z, (dice.roll(others, 1 + regimes.rows) * nobs).astype(int))
        edges = add(anchors * axis.swapaxes(0, 1)[:, :, None]) * (regimes.centre is None)

    def assigned(row: Array, z: Array, time: Array) -> Array:
        residual, tilt = row[-1], add(plane * row[:-1], 1)
        claims = {
            Guess.LEVEL: sign * residual > cut,
            Guess.SLOPE: residual * tilt > 0.7 * cut,
            Guess.SIZE: jnp.abs(residual) > 0.7 + 0.6 * cut,
            Guess.SPELL: (time >= opening) & (time < opening + spell),
            Guess.BLOCKS: _uniform((time / block).astype(jnp.uint32) + salt) < share,
            Guess.BAND: jnp.abs(residual - offset * tilt) < width * (0.5 + jnp.abs(offset)),
            Guess.REGRESSOR: tilt > 0.6 * cut,
        }
        if regimes.uses_z:
            claims[Guess.COVARIATE] = add(axis * z, 1) > edges[:, 0]
        claimed = sum(claims[kind] & (guess == kind) for kind in set(menu))
        return largest(claimed * leading(np.arange(1.0, like.k), 1))

    def weighted(period: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        row, mask, regime = period
        # A trace of every row keeps a regime that claims too few from being singular.
        weights = ((regime == leading(np.arange(like.k), 1)) + 0.002 / nobs) * mask
        return outer(row, row)[:, :, None] * weights, weights

    path = jax.vmap(assigned)(columns, sample.z, jnp.arange(len(columns), dtype=float))
    products, counts = time_sum(weighted, (columns, sample.mask, path))
    fit = regress(like, products, counts, 0.004, rounds=1)

    shares = (counts + 1) / (nobs + like.k)
    # Regimes made of stretches of time are persistent. Others may even alternate.
    # Alternation matters most beside autoregressive errors, where it stands in for a moving average.
    stay = jnp.where(plain, 0.8, jnp.clip(2.0 * dice.roll(others) ** (1 + bool(like.mean.memory)) - 0.8, -0.8, 0.95))
    stay = jnp.where((stay > -0.5) & (stay < 0), 0, stay)
    stay = jnp.where(guess == Guess.SPELL, 1 - 2 / spell, stay)
    stay = jnp.where((guess == Guess.BLOCKS) & (block > 2), 1 - 1 / block, stay)
    stay = jnp.concatenate([largest(stay)[None], stay])[: regimes.rows, None] * (regimes.rows > 1)
    matrix = jnp.maximum(stay * identity(like.k, 1)[: regimes.rows] + (1 - stay) * shares, 0.02 * shares)
    line = jnp.log(matrix[:, 1:] / matrix[:, :1])[:, :, None] / (_PROBIT_SCALE if regimes.link == "probit" else 1)
    if regimes.centre is not None:
        regimes = dataclasses.replace(regimes, centre=jnp.zeros((1, len(seed))))
    if not regimes.uses_z:
        return point(regimes.with_line(line))

    on_z = guess == Guess.COVARIATE
    edge = jnp.where(on_z & (dice.roll(regimes.rows, others) < 0.6), edges[:, 0], edges[:, 1:].swapaxes(0, 1))
    slope = dice.log_uniform(1.0, 60.0, regimes.rows, others)
    steep = jnp.concatenate([-edge[:, :, None], jnp.broadcast_to(axis, (regimes.rows, *axis.shape))], axis=2)
    steep = steep * slope[:, :, None]
    use_steep = (on_z | (dice.roll(regimes.rows, others) < 0.3)) & ~plain
    index = jnp.where(use_steep[:, :, None], regimes.with_line(steep).index, regimes.with_line(line).index)
    fresh = point(dataclasses.replace(regimes, index=index))

    best = like.with_vector(incumbent)
    assert isinstance(best.regimes, Latent)
    kept = softened(best.regimes, dice.log_uniform(2.0, 200.0, regimes.rows))
    flip = jnp.sign(dice.signed(regimes.rows, 1, 1))
    redrawn = dice.roll(regimes.rows, others, 1) < 0.5
    varied = dataclasses.replace(kept, index=jnp.where(redrawn, flip * regimes.with_line(steep).index, kept.index))
    return select(~plain & (dice.roll() < 0.4), Switching(varied, best.mean, best.family).vector, fresh)
