"""Overdispersed counts, with the log link."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc

from jaxswitch.core.models.families.overdispersed import AbstractOverdispersed
from jaxswitch.core.models.families.poisson import Poisson
from jaxswitch.core.numerics import special
from jaxswitch.core.runtime.arrays import Array

_LARGEST_SIZE = 1e7  # beyond it the incomplete beta function loses more digits than the distribution changes


class NegativeBinomial(AbstractOverdispersed):
    """Counts of mean m = exp(location) and variance m + dispersion m^2: Poisson counts with a gamma rate.

    Args:
        log_dispersion: The (1 or regime, ...) log dispersions.
    """

    name = "negative binomial"
    limit = Poisson

    def _size(self, location: Array) -> Array:
        return self._by_state(jnp.exp(-self.log_dispersion), location)

    def log_density(self, y: Array, location: Array) -> Array:
        size, log_odds = self._size(location), location + self._by_state(self.log_dispersion, location)
        ways = special.log_rising(size, y) - special.log_rising(1.0, y)
        return ways + y * log_odds - (size + y) * special.log1p(jnp.exp(log_odds))

    def draw(self, key: Array, location: Array) -> Array:
        (rate_key, count_key), size = jax.random.split(key), self._size(location)
        return Poisson().draw(count_key, location + jax.random.loggamma(rate_key, size) - jnp.log(size))

    def with_skewed_rates(self) -> "LogNormalRates":
        return LogNormalRates(self.log_dispersion)

    def _above(self, y: Array, location: Array) -> Array:
        size, mean = jnp.minimum(self._size(location), _LARGEST_SIZE), jnp.exp(location)
        return betainc(jnp.minimum(y, 1e4 * (mean + 1) * (1 + 1 / size)) + 1, size, mean / (size + mean))

    def moments(self, location: Array) -> tuple[Array, Array]:
        mean = jnp.exp(location)
        return mean, mean + mean**2 / self._size(location)

    def in_words(self, location: str) -> str:
        return f"negative binomial(mean exp({location}))"

    def link(self, y: Array) -> Array:
        return Poisson().link(y)


class LogNormalRates(NegativeBinomial):
    """For draws alone: counts about as dispersed as the negative binomial's, whose rates have a longer right tail."""

    def draw(self, key: Array, location: Array) -> Array:
        (rate_key, count_key), variance = jax.random.split(key), 1 / self._size(location)
        shocks = jnp.sqrt(variance) * jax.random.normal(rate_key, location.shape)
        return Poisson().draw(count_key, location + shocks - variance / 2)
