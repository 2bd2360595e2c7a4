"""What distributions of whole numbers share."""

import abc

import jax.numpy as jnp

from jaxswitch.core.models.families.base import AbstractDistribution
from jaxswitch.core.runtime.arrays import Array


class AbstractCounts(AbstractDistribution):
    """A distribution on 0, 1, 2, ..., whose tails follow from the probability above a count."""

    discrete = True

    @abc.abstractmethod
    def _above(self, y: Array, location: Array) -> Array:
        """The probability of a count above the whole number y, which is at least 0."""

    def cdf(self, y: Array, location: Array) -> Array:
        return jnp.where(y < 0, 0, 1 - self._above(jnp.floor(jnp.maximum(y, 0)), location))

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        half = 0.5 * jnp.exp(self.log_density(y, location))
        return jnp.maximum(self.cdf(y - 1, location), 0) + half, self._above(y, location) + half
