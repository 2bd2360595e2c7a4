"""Two regimes whose own shock is correlated with the error of y (Kim, Piger and Startz 2008)."""

import dataclasses
import math
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr, ndtri

from jaxswitch.core.models.base import AbstractFamily, Limits
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI, Gaussian
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.numerics.linalg import block_diagonal
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import leading

MOST_CORRELATION = 0.99
_CERTAIN = 25.0  # a probit index
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


class Selected(AbstractFamily):
    """A normal law, given that a standard normal with the correlation `pull` to its shock exceeded -`margin`."""

    errors: Gaussian
    margin: Array  # (state, ...)
    pull: Array

    def log_density(self, y: Array, location: Array) -> Array:
        given_y = (self.margin + self.pull * self.errors.shocks(y, location)) / jnp.sqrt(1 - self.pull**2)
        return self.errors.log_density(y, location) + log_ndtr(given_y) - log_ndtr(self.margin)

    def draw(self, key: Array, location: Array) -> Array:
        first, second = jax.random.uniform(key, (2,), minval=1e-17)
        shock = -self.pull * ndtri(first * ndtr(self.margin)) + jnp.sqrt(1 - self.pull**2) * ndtri(second)
        return self.errors.shifted(location, shock)

    def moments(self, location: Array) -> tuple[Array, Array]:
        mills = jnp.exp(-0.5 * self.margin**2 - LOG_ROOT_TWO_PI - log_ndtr(self.margin))
        variance = self.errors.moments(location)[1] * (1 - self.pull**2 * mills * (mills + self.margin))
        return self.errors.shifted(location, self.pull * mills), variance

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        """A bivariate normal probability grows with the correlation by the density, which is integrated here."""
        shock, top = self.errors.shocks(y, location), jnp.arcsin(self.pull)
        angle = leading(0.5 * (_NODES + 1), top.ndim) * top
        exponent = (shock**2 + self.margin**2 + 2 * shock * self.margin * jnp.sin(angle)) / (2 * jnp.cos(angle) ** 2)
        shift = top * (leading(_WEIGHTS, top.ndim) * jnp.exp(-exponent)).sum(0) / (4 * np.pi * ndtr(self.margin))
        return jnp.clip(ndtr(shock) - shift, 0, 1), jnp.clip(ndtr(-shock) + shift, 0, 1)


class EndogenousRegimes(LatentRegimes):
    """The regime is 1 if its probit index plus a standard normal is positive."""

    dependence: Array = eqx.field(
        kw_only=True
    )  # (1, ...): the inverse tanh of that normal's correlation with the error

    exogenous = False

    @property
    def depth(self) -> int:
        return int(self.rows > 1)

    def distribution(self, family: AbstractFamily, location: Array, z: Array) -> tuple[AbstractFamily, Array]:
        assert isinstance(family, Gaussian)
        states = max(len(location), 2 * self.rows)
        index = jnp.clip(self.indices(z)[:, 1], -_CERTAIN, _CERTAIN)
        margin, pull = (
            jnp.repeat(jnp.concatenate([-values, values]), states // (2 * len(values)), axis=0)
            for values in (index, jnp.tanh(self.dependence))
        )
        return Selected(family, margin, pull), jnp.repeat(location, states // len(location), axis=0)

    def limits(self, ratio: Array | float) -> Limits:
        return {"dependence": (-math.atanh(MOST_CORRELATION), math.atanh(MOST_CORRELATION))}

    def natural(self) -> dict[str, Array]:
        return super().natural() | {"correlation": jnp.tanh(self.dependence)}

    def scattered(self, noise: Callable[..., Array]) -> Self:
        return dataclasses.replace(self, dependence=noise(1))

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        working = 0.3 * visits.sum((0, 1))[None, None]
        return block_diagonal([super().information(z, visits, probabilities), working])

    def reordered(self, order: Array) -> Self:
        return dataclasses.replace(super().reordered(order), dependence=self.dependence * (1 - 2 * order[:1]))
