"""Counts, with the log link."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammainc, gammaincc, gammaln

from jaxswitch.core.models.families.base import AbstractDistribution
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.errors import InputError

_LARGE_RATE = 1e4  # JAX draws counts in 32 bits, which distorts them beyond this


class Poisson(AbstractDistribution):
    """Poisson counts, whose rate is the exponential of the location. The family has no parameters."""

    discrete = True

    @classmethod
    def refuse_options(cls, *, switching: bool, **options: Any) -> None:
        super().refuse_options(switching=switching, **options)
        if switching:
            raise InputError("A Poisson variance is its mean, so it cannot switch by itself.")

    def log_density(self, y: Array, location: Array) -> Array:
        return y * location - jnp.exp(location) - gammaln(y + 1)

    def draw(self, key: Array, location: Array) -> Array:
        rate, normal = jnp.exp(location), jax.random.normal(key)
        skewed = jnp.round(rate + jnp.sqrt(rate) * normal + (normal**2 - 1) / 6)  # Cornish and Fisher's expansion
        small = rate < _LARGE_RATE
        return jnp.where(small, jax.random.poisson(key, jnp.where(small, rate, 1)), skewed)

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        rate, half = jnp.exp(location), 0.5 * jnp.exp(self.log_density(y, location))
        return jnp.where(y > 0, gammaincc(jnp.maximum(y, 1), rate), 0) + half, gammainc(y + 1, rate) + half

    def cdf(self, y: Array, location: Array) -> Array:
        rate = jnp.exp(location)
        return jnp.where(y < 0, 0, gammaincc(jnp.floor(jnp.clip(y, 0, 2 * rate + 200)) + 1, rate))

    def moments(self, location: Array) -> tuple[Array, Array]:
        return jnp.exp(location), jnp.exp(location)

    def in_words(self, location: str) -> str:
        return f"Poisson(exp({location}))"

    def link(self, y: Array) -> Array:
        return jnp.log(y + 0.5)

    def curvature(self, location: Array) -> Array:
        return jnp.exp(location)

    def information(self, counts: Array) -> Array:
        return jnp.zeros((0, 0, *counts.shape[1:]))
