"""Normal errors, with one variance or one for each regime."""

import math

import equinox as eqx
import jax.numpy as jnp

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.linalg import diagonal_matrix
from jaxswitch.numerics.loops import add, largest

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(eqx.Module):
    log_sigma: Array  # (1 or regime, ...)

    @property
    def switches(self) -> bool:
        return len(self.log_sigma) > 1

    @property
    def ratio(self) -> Array:
        """The smallest variance over the largest."""
        return jnp.exp(-2 * (largest(self.log_sigma) + largest(-self.log_sigma)))

    def _by_state(self, values: Array, states: int) -> Array:
        return jnp.repeat(values, states // len(values), axis=0) if self.switches else values

    def shocks(self, y: Array, location: Array) -> Array:
        """The standardised error that each state implies."""
        return (y - location) * self.root_information(len(location))

    def log_density(self, y: Array, location: Array) -> Array:
        level = self._by_state(self.log_sigma + LOG_ROOT_TWO_PI, len(location))
        return -0.5 * self.shocks(y, location) ** 2 - level

    def draw(self, location: Array, regime: Array, shock: Array) -> Array:
        return location + jnp.exp(self.log_sigma[regime if self.switches else 0]) * shock

    def root_information(self, states: int) -> Array:
        """The square root of one observation's information about its location."""
        return self._by_state(jnp.exp(-self.log_sigma), states)

    def information(self, counts: Array) -> Array:
        """Complete-data information, from each regime's expected count."""
        return diagonal_matrix(2 * (counts if self.switches else add(counts)[None]))

    def reordered(self, order: Array) -> "Gaussian":
        return Gaussian(jnp.take_along_axis(self.log_sigma, order, axis=0)) if self.switches else self
