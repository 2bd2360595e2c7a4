"""Student-t errors."""

import math
from collections.abc import Callable
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, gammaln

from jaxswitch.core.models.base import Bounds
from jaxswitch.core.models.families.base import AbstractFamily, ErrorScale
from jaxswitch.core.models.families.elliptical import AbstractElliptical
from jaxswitch.core.models.parameters import Labels, Parameter, numbered
from jaxswitch.core.numerics import batched_random, special
from jaxswitch.core.numerics.linalg import block_diagonal, diagonal_matrix
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import leading
from jaxswitch.core.runtime.pytrees import by_state, folded, map_batch

DF_LIMITS = (1.0, 1000.0)


class StudentT(AbstractElliptical):
    """Student-t errors, whose degrees of freedom the regimes share unless they are made to switch.

    Args:
        log_sigma: The (1 or regime, ...) log scales. The variance is the squared scale times df / (df - 2).
        lower: Only for several responses; see `AbstractElliptical`.
        log_df: The (1 or regime, ...) log degrees of freedom.
    """

    log_df: Array = eqx.field(kw_only=True, default=math.log(8))

    name = "Student-t"
    shock_symbol = "t"
    shared = ("log_df",)
    bound_warnings: ClassVar = {
        ("log_df", -1): (
            "df is on its lower bound: the tails are at least as fat as Cauchy's. Look for repeated or wrong values."
        )
    }
    bound_notes: ClassVar = {("log_df", 1): "df is on its upper bound: the errors look normal."}

    def _df(self, values: Array) -> Array:
        """The degrees of freedom that go with (state, [response], ...) values."""
        df = by_state(jnp.exp(self.log_df), len(values))
        return df.reshape(len(df), *(1,) * (values.ndim - df.ndim), *df.shape[1:])

    def _log_kernel(self, squares: Array) -> Array:
        df, count = self._df(squares), math.prod(self.responses)
        level = gammaln(0.5 * (df + count)) - gammaln(0.5 * df) - 0.5 * count * jnp.log(math.pi * df)
        return level - 0.5 * (df + count) * special.log(1 + squares * (1 / df))

    def _shock_cdf(self, shocks: Array) -> Array:
        df = self._df(shocks)
        tail = 0.5 * betainc(0.5 * df, 0.5, df / (df + shocks**2))
        return jnp.where(shocks < 0, tail, 1 - tail)

    def noise(self, key: Array, length: int) -> Array:
        (normal_key, scale_key), df = batched_random.split(key), jnp.exp(self.log_df[0])
        squares = map_batch(lambda one, df: jax.random.chisquare(one, df, (length,)), key.ndim, scale_key, df)
        normals = batched_random.normal(normal_key, (length, *self.responses))
        return normals * jnp.sqrt(df / (squares[:, None] if self.responses else squares))

    def _shock_in_each_state(self, key: Array, states: int) -> Array:
        (normal_key, scale_key), df = jax.random.split(key), by_state(jnp.exp(self.log_df), states)
        factors = jnp.sqrt(df / jax.random.chisquare(scale_key, df))
        return jax.random.normal(normal_key, self.responses) * (factors[:, None] if self.responses else factors)

    def draw(self, key: Array, location: Array) -> Array:
        if self.iid_shocks:
            return super().draw(key, location)
        return self.shifted(location, self._shock_in_each_state(key, len(location)))

    @property
    def iid_shocks(self) -> bool:  # ty: ignore[incompatible-property-override]
        return not self.shape_switches

    def moments(self, location: Array) -> tuple[Array, Array]:
        squared_scales = super().moments(location)[1]
        df = leading(by_state(jnp.exp(self.log_df), len(location)), squared_scales.ndim - 1)
        return location, squared_scales * jnp.where(df > 2, df / (df - 2), jnp.inf)

    def has_finite_variance(self) -> Array:
        return np.exp(self.log_df).min(0) > 2

    def natural(self) -> dict[str, Array]:
        return super().natural() | {"df": jnp.exp(self.log_df)}

    def parameters(self, labels: Labels) -> list[Parameter]:
        return super().parameters(labels) + self.stored_in("log_df", numbered("df", "df", len(self.log_df)), math.log)

    def contains(self, smaller: AbstractFamily) -> bool:
        return smaller.is_normal or super().contains(smaller)

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        return super().bounds(variance_ratio) | {"log_df": (math.log(DF_LIMITS[0]), math.log(DF_LIMITS[1]))}

    def with_error_scale(self, errors: ErrorScale) -> Self:
        return self.replace(log_sigma=errors.log_sigma - jnp.exp(-self.log_df[0]), lower=errors.lower)

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        return self.replace(log_df=math.log(6) + 1.3 * noise(len(self.log_df)))

    def curvature(self, location: Array) -> Array:
        total = by_state(jnp.exp(self.log_df), len(location)) + math.prod(self.responses)
        return super().curvature(location) * total / (total + 2)

    def information(self, counts: Array) -> Array:
        df = jnp.exp(self.log_df)
        of_df = (
            3.5 * math.prod(self.responses) * folded(counts, len(df)) / (df + 1.8) ** 2
        )  # close to the trigamma form
        return block_diagonal([super().information(counts * df / (df + 3)), diagonal_matrix(of_df)])


def with_fat_tails(normal: AbstractFamily, df: Array, batch: tuple[int, ...]) -> StudentT:
    """Student-t errors with about the spread of normal ones."""
    assert isinstance(normal, AbstractElliptical)
    log_sigma = normal.log_sigma + 0.4 * jnp.log(1 - 2 / df)
    return StudentT(log_sigma, normal.lower, log_df=jnp.full((1, *batch), jnp.log(df)))
