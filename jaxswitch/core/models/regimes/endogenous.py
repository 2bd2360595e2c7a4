"""Two regimes whose own shock is correlated with the error of y (Kim, Piger and Startz 2008)."""

import math
from collections.abc import Callable
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr, ndtri

from jaxswitch.core.models.base import Bounds
from jaxswitch.core.models.families.base import AbstractDistribution
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI, Gaussian
from jaxswitch.core.models.parameters import Parameter, numbered
from jaxswitch.core.models.regimes.latent.process import LatentRegimes
from jaxswitch.core.numerics.linalg import block_diagonal
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import leading

MOST_CORRELATION = 0.99
_CERTAIN = 25.0  # a probit index
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_ON_BOUND = (
    "rho is on its bound: the error all but decides the regime, as with skewed errors. Try a transformed response."
)


class SelectedNormal(AbstractDistribution):
    """A normal y, given that a standard normal with this `correlation` to its shock exceeded -`margin`."""

    errors: Gaussian
    margin: Array  # (state, ...)
    correlation: Array

    def log_density(self, y: Array, location: Array) -> Array:
        rho = self.correlation
        given_y = (self.margin + rho * self.errors.shocks(y, location)) / jnp.sqrt(1 - rho**2)
        return self.errors.log_density(y, location) + log_ndtr(given_y) - log_ndtr(self.margin)

    def draw(self, key: Array, location: Array) -> Array:
        (first, second), rho = jax.random.uniform(key, (2,), minval=1e-17), self.correlation
        shock = -rho * ndtri(first * ndtr(self.margin)) + jnp.sqrt(1 - rho**2) * ndtri(second)
        return self.errors.shifted(location, shock)

    def moments(self, location: Array) -> tuple[Array, Array]:
        inverse_mills = jnp.exp(-0.5 * self.margin**2 - LOG_ROOT_TWO_PI - log_ndtr(self.margin))
        shrinkage = 1 - self.correlation**2 * inverse_mills * (inverse_mills + self.margin)
        mean = self.errors.shifted(location, self.correlation * inverse_mills)
        return mean, self.errors.moments(location)[1] * shrinkage

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        """A bivariate normal probability's derivative in the correlation is its density, which is integrated here."""
        shock, top = self.errors.shocks(y, location), jnp.arcsin(self.correlation)
        angle = leading(0.5 * (_NODES + 1), top.ndim) * top
        exponent = (shock**2 + self.margin**2 + 2 * shock * self.margin * jnp.sin(angle)) / (2 * jnp.cos(angle) ** 2)
        shift = top * (leading(_WEIGHTS, top.ndim) * jnp.exp(-exponent)).sum(0) / (4 * np.pi * ndtr(self.margin))
        return jnp.clip(ndtr(shock) - shift, 0, 1), jnp.clip(ndtr(-shock) + shift, 0, 1)


class EndogenousRegimes(LatentRegimes):
    """The regime is 1 if its probit index plus a standard normal is positive. That normal is correlated with y."""

    dependence: Array = eqx.field(kw_only=True)  # (1, ...): the inverse tanh of the correlation

    exogenous = False
    bound_warnings: ClassVar = {("dependence", -1): _ON_BOUND, ("dependence", 1): _ON_BOUND}

    @property
    def depth(self) -> int:
        return int(self.rows > 1)

    def distribution(
        self, family: AbstractDistribution, location: Array, z: Array
    ) -> tuple[AbstractDistribution, Array]:
        assert isinstance(family, Gaussian)
        states = max(len(location), 2 * self.rows)
        index = jnp.clip(self.indices(z)[:, 1], -_CERTAIN, _CERTAIN)
        margin, correlation = (
            jnp.repeat(jnp.concatenate([-values, values]), states // (2 * len(values)), axis=0)
            for values in (index, jnp.tanh(self.dependence))
        )
        return SelectedNormal(family, margin, correlation), jnp.repeat(location, states // len(location), axis=0)

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        return {"dependence": (-math.atanh(MOST_CORRELATION), math.atanh(MOST_CORRELATION))}

    def natural(self) -> dict[str, Array]:
        return super().natural() | {"correlation": jnp.tanh(self.dependence)}

    def _further_parameters(self) -> list[Parameter]:
        rho = self.stored_in("dependence", numbered("rho", "correlation", 1, tested=True), math.atanh)
        return rho + super()._further_parameters()

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        return self.replace(dependence=noise(1))

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        of_dependence = 0.3 * visits.sum((0, 1))[None, None]  # roughly, which only step lengths depend on
        return block_diagonal([super().information(z, visits, probabilities), of_dependence])

    def reordered(self, order: Array) -> Self:
        return super().reordered(order).replace(dependence=self.dependence * (1 - 2 * order[:1]))
