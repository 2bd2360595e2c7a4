"""Quantiles and scores of predictive distributions: the log score, the PIT and the CRPS."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

from jaxswitch.core.models.families.base import AbstractDistribution
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add, leading

_UNIT, _SINH_LIMIT = 1e-100, 470.0  # quantiles are sought within +-unit * sinh(limit), which exceeds any data
_LOG_DISTANCES = np.arange(-20, 30, 0.25)


class Rating(NamedTuple):
    """The predictive log density and probability integral transform (PIT) of an outcome, for each response alone."""

    log_density: Array
    below: Array  # the probability below the outcome, plus half of any probability at it


class Mixture(NamedTuple):
    """A predictive distribution: the mixture over states of the conditional distributions of y."""

    weights: Array  # (state, [path])
    distribution: AbstractDistribution  # the marginal distribution of each response
    location: Array
    offset: Array  # added to y to get the quantity that is forecast

    def _shares(self, values: Array) -> Array:
        """The weights, with a response axis if `values` has one."""
        return self.weights[:, None] if values.ndim > self.weights.ndim else self.weights

    def _mean(self, values: Array) -> Array:
        return add(self._shares(values) * values)

    def rate(self, outcome: Array) -> Rating:
        """The log density and PIT of `outcome`. If the weights have a path axis, the paths are mixed equally."""
        paths, y = tuple(range(-1, -self.weights.ndim, -1)), outcome - self.offset
        densities = self.distribution.log_density(y, self.location)
        densities, shares = jnp.broadcast_arrays(densities, self._shares(densities))
        total = jax.nn.logsumexp(densities, (0, *paths), shares / math.prod(shares.shape[axis] for axis in paths))
        return Rating(total, self._mean(self.distribution.tails(y, self.location)[0]).mean(paths))

    def quantile(self, level: Array) -> Array:
        """The `level` quantile, by bisection on an arcsinh scale, where one fixed bracket covers any value."""

        def bisect(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = 0.5 * (ends[0] + ends[1])
            reaches_level = self._mean(self.distribution.cdf(_UNIT * jnp.sinh(middle), self.location)) >= level
            return jnp.where(reaches_level, ends[0], middle), jnp.where(reaches_level, middle, ends[1])

        limit = jnp.full(self.location.shape[1:], _SINH_LIMIT)
        y = _UNIT * jnp.sinh(lax.fori_loop(0, 56, bisect, (-limit, limit))[1])
        y = jnp.where(self._mean(self.distribution.cdf(0 * y, self.location)) == level, 0, y)  # as at a median of 0
        return (jnp.round(y) if self.distribution.discrete else y) + self.offset

    def shortfall(self, level: Array) -> Array:
        """The mean below the `level` quantile of a continuous y, from the area under the cdf up to that quantile.

        The area is a trapezoidal sum in the log distance from the quantile. It is infinite if the terms do not die out.
        """
        quantile, further = jax.vmap(self.quantile)(jnp.stack([level, level / 2])) - self.offset
        distances = (quantile - further) * leading(np.exp(_LOG_DISTANCES), quantile.ndim)
        terms = distances * jax.vmap(lambda y: self._mean(self.distribution.cdf(y, self.location)))(
            quantile - distances
        )
        area = jnp.where(terms[-1] > 1e-4 * terms.sum(0), jnp.inf, terms.sum(0) * np.diff(_LOG_DISTANCES)[0])
        return quantile - area / level + self.offset


@compiled
def ratings(mixtures: Mixture, outcomes: Array) -> Rating:
    """Rate each outcome under its mixture. Both have leading (batch, step) axes."""
    return jax.vmap(jax.vmap(Mixture.rate))(mixtures, outcomes)


@compiled
def quantiles(mixtures: Mixture, level: Array) -> Array:
    """The `level` quantile of each of the (batch, step) mixtures."""
    return jax.vmap(jax.vmap(lambda mixture: mixture.quantile(level)))(mixtures)


@compiled
def shortfalls(mixtures: Mixture, level: Array) -> Array:
    """The expected shortfall at `level` of each of the (batch, step) mixtures."""
    return jax.vmap(jax.vmap(lambda mixture: mixture.shortfall(level)))(mixtures)


def shortfall_of_draws(ordered: np.ndarray, level: float) -> np.ndarray:
    """The mean of the lowest share `level` of draws sorted on the last axis."""
    lowest = ordered[..., : int(level * ordered.shape[-1]) + 1]
    return lowest[..., -1] - (lowest[..., -1:] - lowest).sum(-1) / (level * ordered.shape[-1])


def crps_of_draws(ordered: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The unbiased estimate of the continuous ranked probability score (CRPS), from draws sorted on the last axis."""
    count = ordered.shape[-1]
    spread = ordered @ (2 * np.arange(count) - count + 1.0) / (count * (count - 1))
    return np.abs(ordered - outcomes[..., None]).mean(-1) - spread


def normal_scores(mean: np.ndarray, sd: np.ndarray, outcomes: np.ndarray) -> dict[str, np.ndarray]:
    """The log score, the PIT and the CRPS of outcomes under normal distributions, in closed form."""
    with np.errstate(all="ignore"):
        errors = (outcomes - mean) / sd
        below, log_density = scipy.special.ndtr(errors), -0.5 * errors**2 - LOG_ROOT_TWO_PI
        crps = sd * (errors * (2 * below - 1) + 2 * np.exp(log_density) - np.pi**-0.5)
        return {"log_score": log_density - np.log(sd), "pit": below, "crps": crps}
