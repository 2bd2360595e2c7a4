"""Smooth transition: every period is a weighted mean of the regimes."""

import dataclasses
import math
from typing import Literal, Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.models.base import AbstractFamily, AbstractRegimes, Limits, blend
from jaxswitch.core.models.sample import mean_and_spread
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add

Shape = Literal["logistic", "exponential"]

# In standard units, where the trimmed range of z is -1 to 1. A gentler logistic is a line, which gamma only rescales.
# A gentle exponential still pulls the far tails of z back, as in real exchange rates.
GAMMA_LIMITS = {"logistic": (0.1, 300.0), "exponential": (1e-5, 300.0)}
ABRUPT = 30.0  # a standardised log gamma beyond this stands for a threshold


class SmoothTransition(AbstractRegimes):
    """Logistic: the log ratio of the weights of regimes j + 1 and j is gamma[j] (z - centres[j]).

    Exponential: regime 0 has the weight exp(-gamma (z - centre)^2), and regime 1 the rest.
    """

    log_gamma: Array  # (regime - 1, ...)
    centres: Array  # (regime - 1, ...)
    variable: Array  # (covariate, ...): 1 for the column of z in use
    shape: Shape = eqx.field(static=True, default="logistic")
    trim: float = eqx.field(static=True, default=0.15)

    kind = "smooth"
    has_information = False  # it shares its effect on y with the coefficients

    @property
    def k(self) -> int:
        return len(self.centres) + 1

    @property
    def columns(self) -> int:
        return len(self.variable)

    @property
    def nparams(self) -> int:
        return 2 * (self.k - 1)

    def _chosen(self, columns: Array) -> Array:
        return add(lax.stop_gradient(self.variable) * columns)

    def weights(self, z: Array) -> Array:
        distance = self._chosen(z) - self.centres
        steps = jnp.exp(self.log_gamma) * distance
        if self.shape == "exponential":
            return jnp.concatenate([jnp.exp(-steps * distance), -jnp.expm1(-steps * distance)])
        return softmax(jnp.stack([add(steps[:regime]) for regime in range(self.k)]), 0)

    def log_weights(self, z: Array) -> Array:
        """Every regime gives y the same law, so to the filter the weights are probabilities that y never revises."""
        return jnp.log(self.moves(z) + 1e-300)

    def moves(self, z: Array) -> Array:
        return lax.stop_gradient(self.weights(z))[None]

    def distribution(self, family: AbstractFamily, location: Array, z: Array) -> tuple[AbstractFamily, Array]:
        weights = self.weights(z)
        return family.blended(weights), blend(location, weights)

    def pick(self, probabilities: Array, uniform: Array) -> Array:
        return jnp.argmax(probabilities, 0)

    def units(self, z: Array, mask: Array) -> tuple[Array, Array]:
        ordered, nobs = jnp.sort(jnp.where(mask[:, None] > 0, z, jnp.inf), axis=0), mask.sum(0).astype(int)
        tail = jnp.maximum(jnp.ceil(self.trim * nobs - 1e-9).astype(int), 1)
        low, high = (jnp.take_along_axis(ordered, rank[None, None], axis=0)[0] for rank in (tail - 1, nobs - tail))
        return 0.5 * (low + high), jnp.where(high > low, 0.5 * (high - low), mean_and_spread(z, mask)[1])

    def converted(self, origin: Array, spread: Array) -> Self:
        origin, spread = self._chosen(origin), self._chosen(spread)
        log_gamma = self.log_gamma + (2 if self.shape == "exponential" else 1) * jnp.log(spread)
        return dataclasses.replace(self, log_gamma=log_gamma, centres=(self.centres - origin) / spread)

    def limits(self, ratio: Array | float) -> Limits:
        low, high = map(math.log, GAMMA_LIMITS[self.shape])
        return {"log_gamma": (low, jnp.where(self.log_gamma > ABRUPT, jnp.inf, high)), "centres": (-1.0, 1.0)}

    def natural(self) -> dict[str, Array]:
        return {"gamma": jnp.exp(self.log_gamma), "thresholds": self.centres}
