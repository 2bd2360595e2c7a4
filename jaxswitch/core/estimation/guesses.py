"""Guesses at which rows belong to which regime: large residuals, a spell of time, one side of z, and so on."""

from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.least_squares import regression_columns
from jaxswitch.core.estimation.ordering import names_regimes
from jaxswitch.core.estimation.thresholds import at_rows
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.partition import best_partition
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading

_QUANTILES = 256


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


class HashedRandom:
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


class Guesses:
    """Each regime after the first claims rows by a guess of its own. The highest claims make the `path`."""

    def __init__(
        self, model: Switching, working: Sample, random: HashedRandom, number: Array, plain: Array, levels: Array | None
    ) -> None:
        regimes, others, menu = model.regimes, model.k - 1, _menu(model)
        x, nobs = regression_columns(model, working)[:, : working.x.shape[1]], working.mask.sum(0)
        turn = jnp.where(
            leading(np.arange(others) == 0, 1) | plain, number, (random.roll(others) * len(menu)).astype(int)
        )
        self.guess, self.plain = jnp.asarray(menu)[turn % len(menu)], plain
        even = leading(np.linspace(-1, 1, others + 2)[1:-1] * 1.3, 1)
        even = even if levels is None else jnp.where(number == 0, levels, even)
        cut = jnp.where(plain, even, 3.4 * random.roll(others) ** 1.5 - 0.3)
        sign = jnp.where(plain, 1, jnp.sign(random.signed(others)))
        plane = random.direction(others, x.shape[1]) if x.shape[1] else jnp.zeros((others, 0, len(number)))
        self.spell = jnp.where(plain, nobs / model.k, random.log_uniform(float(model.min_rows), 0.6 * nobs, others))
        opening = random.roll(others) * nobs - self.spell / 2
        self.block = random.log_uniform(0.5, nobs / 6, others)
        share = jnp.where(
            plain, 1 / model.k, jnp.maximum(random.log_uniform(0.02, 0.8, others), self.spell.min(0) / nobs)
        )
        salt = (random.roll(others) * 2**31).astype(jnp.uint32)
        offset, width = 2.0 * random.signed(others), random.log_uniform(0.03, 0.6, others)
        if regimes.uses_z:
            self.axis = random.direction(others, working.z.shape[1])
            anchors = at_rows(working.z, (random.roll(others, 1 + regimes.rows) * nobs).astype(int))
            self.edges = add(anchors * self.axis.swapaxes(0, 1)[:, :, None]) * (
                getattr(regimes, "centre", None) is None
            )
        for count in model.mean.responses:
            view = jnp.where(number == 0, leading(np.arange(count) == 0, 1), random.direction(others, count))

        def assigned(x: Array, residual: Array, z: Array, time: Array) -> Array:
            if model.mean.responses:
                assert isinstance(model.family, Gaussian)
                residual = add(view * model.family.shocks(residual, 0 * model.family.log_sigma)[0], 1)
            tilt = add(plane * x, 1)
            claims = {
                Guess.LEVEL: sign * residual > cut,
                Guess.SLOPE: residual * tilt > 0.7 * cut,
                Guess.SIZE: jnp.abs(residual) > 0.7 + 0.6 * cut,
                Guess.SPELL: (time >= opening) & (time < opening + self.spell),
                Guess.BLOCKS: _uniform((time / self.block).astype(jnp.uint32) + salt) < share,
                Guess.BAND: jnp.abs(residual - offset * tilt) < width * (0.5 + jnp.abs(offset)),
                Guess.REGRESSOR: tilt > 0.6 * cut,
            }
            if regimes.uses_z:
                claims[Guess.COVARIATE] = add(self.axis * z, 1) > self.edges[:, 0]
            claimed = sum(claims[kind] & (self.guess == kind) for kind in set(menu))
            return largest(claimed * leading(np.arange(1.0, model.k), 1))

        time = jnp.arange(len(x), dtype=float)
        self.path = jax.vmap(assigned)(x, working.y, working.z, time)
        if names_regimes(model):
            # It matters which regime gets which rows. A chain that cannot return wants them in the order of time.
            labels = jnp.where(number == 0, leading(np.arange(model.k), 1), jnp.argsort(random.roll(model.k), axis=0))
            self.path = jnp.take_along_axis(labels, self.path.astype(int), axis=0)
            ends = nobs * jnp.where(plain, leading(np.arange(1, model.k) / model.k, 1), random.roll(others))
            self.path = jnp.where(number % 4 == 2, (time[:, None, None] > ends).sum(1), self.path)
