"""Skewed Student-t errors (Fernández and Steel 1998), centred and scaled as in MSGARCH."""

import math
from collections.abc import Callable
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxswitch.core.models.base import Bounds
from jaxswitch.core.models.families.base import AbstractFamily
from jaxswitch.core.models.families.student import DF_LIMITS, StudentT
from jaxswitch.core.models.parameters import Labels, Parameter, numbered
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.numerics.linalg import block_diagonal, diagonal_matrix
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import leading
from jaxswitch.core.runtime.pytrees import by_state, folded

FINITE_VARIANCE_DF = math.log(2.1), math.log(DF_LIMITS[1])  # the bounds on log df where a variance is needed
_MOST_LOG_SKEW = math.log(10)


class SkewedT(StudentT):
    """A Student t whose right half is stretched by `skew` and whose left half is shrunk by it.

    It is then shifted and scaled back to the mean and variance of the symmetric t, so `skew` changes only its shape.

    Args:
        log_sigma: The (1 or regime, ...) log scales. The variance is the squared scale times df / (df - 2).
        log_df: The (1 or regime, ...) log degrees of freedom.
        log_skew: The (1 or regime, ...) log skews. A skew under 1 gives a long left tail.
    """

    log_skew: Array = eqx.field(kw_only=True, default=0.0)

    name = "skewed t"
    shock_symbol = "skewed t"
    shared = ("log_df", "log_skew")
    takes_several_responses = False
    bound_warnings: ClassVar = {
        (
            "log_df",
            -1,
        ): "df is on its lower bound: the errors hardly have a variance. Look for repeated or wrong values."
    }

    @property
    def is_symmetric(self) -> bool:
        return False

    def _shape(self, states: int) -> tuple[Array, Array, Array, Array]:
        """The skew; E|t| of the symmetric t; and the stretched one's mean, and its spread over the symmetric one's."""
        df, skew = (by_state(jnp.exp(logs), states) for logs in (self.log_df, self.log_skew))
        absolute = jnp.sqrt(df / math.pi) * jnp.exp(gammaln(0.5 * (df - 1)) - gammaln(0.5 * df))
        mean = absolute * (skew - 1 / skew)
        return skew, absolute, mean, jnp.sqrt(skew**2 + skew**-2 - 1 - mean**2 * (1 - 2 / df))

    def _log_stretched_density(self, values: Array, skew: Array) -> Array:
        return self._log_kernel((values * jnp.where(values < 0, skew, 1 / skew)) ** 2) + jnp.log(2 / (skew + 1 / skew))

    def log_density(self, y: Array, location: Array) -> Array:
        skew, _, mean, spread = self._shape(len(location))
        stretched = mean + spread * self.shocks(y, location)
        return self._log_stretched_density(stretched, skew) + jnp.log(spread) - by_state(self.log_sigma, len(location))

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        skew, _, mean, spread = self._shape(len(location))
        stretched = mean + spread * self.shocks(y, location)
        width = jnp.where(stretched < 0, 1 / skew, skew)
        outer = 2 * width / (skew + 1 / skew) * self._shock_cdf(-jnp.abs(stretched) / width)
        return jnp.where(stretched < 0, outer, 1 - outer), jnp.where(stretched < 0, 1 - outer, outer)

    def _skewed(self, symmetric: Array, uniforms: Array, states: int) -> Array:
        skew, _, mean, spread = self._shape(states)
        return (jnp.abs(symmetric) * jnp.where(uniforms < 1 / (1 + skew**2), -1 / skew, skew) - mean) / spread

    def noise(self, key: Array, length: int) -> Array:
        size_key, side_key = batched_random.split(key)
        return self._skewed(super().noise(size_key, length), batched_random.uniform(side_key, (length,)), 1)

    def _shock_in_each_state(self, key: Array, states: int) -> Array:
        size_key, side_key = batched_random.split(key)
        return self._skewed(
            super()._shock_in_each_state(size_key, states), batched_random.uniform(side_key, ()), states
        )

    @property
    def downside_share(self) -> Array:
        """The share of the variance that negative shocks contribute."""
        count = max(len(self.log_df), len(self.log_skew))
        (skew, absolute, mean, spread), variance = self._shape(count), 1 / (1 - 2 * jnp.exp(-self.log_df))
        below_mode = (variance / skew**2 + 2 * mean * absolute / skew + mean**2) / (1 + skew**2)
        nodes, weights = (leading(values, mean.ndim) for values in np.polynomial.legendre.leggauss(12))
        density = jnp.exp(jax.vmap(self._log_stretched_density, (0, None))(mean * (nodes + 1) / 2, skew))
        from_mode_to_mean = mean**3 / 8 * (weights * (nodes - 1) ** 2 * density).sum(0)
        return (below_mode + from_mode_to_mean) / (variance * spread**2)

    def natural(self) -> dict[str, Array]:
        return super().natural() | {"skew": jnp.exp(self.log_skew)}

    def parameters(self, labels: Labels) -> list[Parameter]:
        skews = numbered("skew", "skew", len(self.log_skew))
        return super().parameters(labels) + self.stored_in("log_skew", skews, math.log)

    def contains(self, smaller: AbstractFamily) -> bool:
        return type(smaller) is StudentT or super().contains(smaller)

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        shape = {"log_df": FINITE_VARIANCE_DF, "log_skew": (-_MOST_LOG_SKEW, _MOST_LOG_SKEW)}
        return super().bounds(variance_ratio) | shape

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        return self.replace(log_df=math.log(7) + noise(len(self.log_df)), log_skew=0.2 * noise(len(self.log_skew)))

    def information(self, counts: Array) -> Array:
        of_skew = diagonal_matrix(1.5 * folded(counts, len(self.log_skew)))  # about that of a normal at a skew of 1
        return block_diagonal([super().information(counts), of_skew])
