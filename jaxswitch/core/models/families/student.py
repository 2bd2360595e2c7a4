"""Student-t errors. The regimes share their degrees of freedom."""

import dataclasses
import math
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, gammaln

from jaxswitch.core.models.base import Limits
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.numerics.linalg import block_diagonal
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add
from jaxswitch.core.runtime.pytrees import map_batch

DF_LIMITS = (1.0, 1000.0)


class StudentT(Gaussian):
    """A normal law with these sigmas, divided by the root of a chi-squared over its degrees of freedom."""

    log_df: Array = eqx.field(kw_only=True)  # (1, ...)

    name = "Student-t"

    def _log_kernel(self, squares: Array) -> Array:
        df, count = jnp.exp(self.log_df), math.prod(self.responses)
        level = gammaln(0.5 * (df + count)) - gammaln(0.5 * df) - 0.5 * count * (self.log_df + math.log(math.pi))
        return level - 0.5 * (df + count) * jnp.log1p(squares / df)

    def noise(self, key: Array, length: int) -> Array:
        (normal_key, scale_key), df = batched_random.split(key), jnp.exp(self.log_df[0])
        squares = map_batch(lambda own, df: jax.random.chisquare(own, df, (length,)), key.ndim, scale_key, df)
        return super().noise(normal_key, length) * jnp.sqrt(df / (squares[:, None] if self.responses else squares))

    def _below(self, shocks: Array) -> Array:
        df = jnp.exp(self.log_df[0])
        tail = 0.5 * betainc(0.5 * df, 0.5, df / (df + shocks**2))
        return jnp.where(shocks < 0, tail, 1 - tail)

    def moments(self, location: Array) -> tuple[Array, Array]:
        df = jnp.exp(self.log_df[0])
        return location, super().moments(location)[1] * jnp.where(df > 2, df / (df - 2), jnp.inf)

    def limits(self, ratio: Array | float) -> Limits:
        return super().limits(ratio) | {"log_df": (math.log(DF_LIMITS[0]), math.log(DF_LIMITS[1]))}

    def natural(self) -> dict[str, Array]:
        return super().natural() | {"df": jnp.exp(self.log_df)}

    def with_errors(self, errors: Gaussian) -> Self:
        return dataclasses.replace(self, log_sigma=errors.log_sigma - jnp.exp(-self.log_df[0]), lower=errors.lower)

    def scattered(self, noise: Callable[..., Array]) -> Self:
        return dataclasses.replace(self, log_df=math.log(6) + 1.3 * noise(1))

    def curvature(self, location: Array) -> Array:
        total = jnp.exp(self.log_df) + math.prod(self.responses)
        return super().curvature(location) * total / (total + 2)

    def information(self, counts: Array) -> Array:
        df = jnp.exp(self.log_df)
        of_df = 3.5 * math.prod(self.responses) * add(counts) / (df + 1.8) ** 2  # close to the trigamma form
        return block_diagonal([super().information(counts * df / (df + 3)), of_df[None]])
