"""A mixture of the laws of y in several states: its quantiles, and how it rates an outcome."""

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
from jaxswitch.core.runtime.loops import add

_UNIT, _REACH = 1e-100, 470.0  # unit * sinh(reach) is beyond any datum


class Rating(NamedTuple):
    """Of each response alone."""

    log_density: Array
    below: Array  # with half of any probability at the outcome


class Mixture(NamedTuple):
    weights: Array  # (state, [path])
    distribution: AbstractDistribution  # of each response alone
    location: Array
    offset: Array  # is added to y

    def _shares(self, values: Array) -> Array:
        """The weights, with an axis for any responses."""
        return self.weights[:, None] if values.ndim > self.weights.ndim else self.weights

    def _mean(self, values: Array) -> Array:
        return add(self._shares(values) * values)

    def rate(self, outcome: Array) -> Rating:
        """Any last axis holds paths, whose laws are mixed evenly."""
        paths, y = tuple(range(-1, -self.weights.ndim, -1)), outcome - self.offset
        densities, shares = jnp.broadcast_arrays(
            own := self.distribution.log_density(y, self.location), self._shares(own)
        )
        total = jax.nn.logsumexp(densities, (0, *paths), shares / math.prod(shares.shape[axis] for axis in paths))
        return Rating(total, self._mean(self.distribution.tails(y, self.location)[0]).mean(paths))

    def quantile(self, level: Array) -> Array:
        """By bisection on a scale that is logarithmic on both sides of zero, so that it needs no bracket."""

        def halved(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = 0.5 * (ends[0] + ends[1])
            enough = self._mean(self.distribution.cdf(_UNIT * jnp.sinh(middle), self.location)) >= level
            return jnp.where(enough, ends[0], middle), jnp.where(enough, middle, ends[1])

        reach = jnp.full(self.location.shape[1:], _REACH)
        y = _UNIT * jnp.sinh(lax.fori_loop(0, 56, halved, (-reach, reach))[1])
        return (jnp.round(y) if self.distribution.discrete else y) + self.offset


@compiled
def ratings(mixtures: Mixture, outcomes: Array) -> Rating:
    """For (lane, step) mixtures."""
    return jax.vmap(jax.vmap(Mixture.rate))(mixtures, outcomes)


@compiled
def quantiles(mixtures: Mixture, level: Array) -> Array:
    return jax.vmap(jax.vmap(lambda mixture: mixture.quantile(level)))(mixtures)


def ranked_score(ordered: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The CRPS, without bias, from sorted draws along the last axis."""
    count = ordered.shape[-1]
    spread = ordered @ (2 * np.arange(count) - count + 1.0) / (count * (count - 1))
    return np.abs(ordered - outcomes[..., None]).mean(-1) - spread


def of_normal(mean: np.ndarray, sd: np.ndarray, outcomes: np.ndarray) -> dict[str, np.ndarray]:
    """The log score, the PIT and the CRPS."""
    with np.errstate(all="ignore"):
        gaps = (outcomes - mean) / sd
        below, log_density = scipy.special.ndtr(gaps), -0.5 * gaps**2 - LOG_ROOT_TWO_PI
        crps = sd * (gaps * (2 * below - 1) + 2 * np.exp(log_density) - np.pi**-0.5)
        return {"log_score": log_density - np.log(sd), "pit": below, "crps": crps}
