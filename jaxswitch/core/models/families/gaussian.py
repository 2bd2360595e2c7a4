"""Normal errors, with one variance or one for each regime."""

import dataclasses
import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc

from jaxswitch.core.models.base import AbstractFamily, Limits
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.numerics.linalg import along_diagonal, block_diagonal, diagonal_matrix, identity
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, fold, largest, leading
from jaxswitch.core.runtime.pytrees import by_state

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
SMALLEST_VARIANCE = 1e-12  # of the linear model's; only an exact fit reaches it


class Gaussian(AbstractFamily):
    """With several responses, shock i is error i plus `lower` times the errors before it, over its own sigma."""

    log_sigma: Array  # (1 or regime, ...), or (1 or regime, response, ...)
    lower: Array | None = None  # (1 or regime, pair, ...): a triangle, by rows

    name = "Gaussian"
    affine = True

    @property
    def responses(self) -> tuple[int, ...]:
        """The shape of one y."""
        return () if self.lower is None else self.log_sigma.shape[1:2]

    def _over_responses(self, values: Array) -> Array:
        return add(values, 1) if self.responses else values

    @property
    def ratio(self) -> Array:
        ratio = jnp.exp(-2 * (largest(self.log_sigma) + largest(-self.log_sigma)))
        return fold(jnp.minimum, ratio) if self.responses else ratio

    def limits(self, ratio: Array | float) -> Limits:
        lowest = 0.5 * math.log(SMALLEST_VARIANCE)
        lowest = jnp.maximum(lowest, largest(self.log_sigma) + 0.5 * jnp.log(ratio)) if self.switches else lowest
        return {"log_sigma": (lowest, None)}

    def _from_earlier(self, errors: Array, response: int) -> Array:
        assert self.lower is not None
        first = response * (response - 1) // 2
        return add(by_state(self.lower[:, first : first + response], len(errors)) * errors[:, :response], 1)

    def shocks(self, y: Array, location: Array) -> Array:
        """The standardised error that each state implies."""
        errors = y - location
        for count in self.responses:
            errors = jnp.stack([errors[:, i] + self._from_earlier(errors, i) for i in range(count)], axis=1)
        return errors * by_state(jnp.exp(-self.log_sigma), len(location))

    def shifted(self, location: Array, shock: Array) -> Array:
        """The y that has this shock."""
        scaled = errors = by_state(jnp.exp(self.log_sigma), len(location)) * shock
        for count in self.responses:
            errors = scaled[:, :1]
            for i in range(1, count):
                errors = jnp.concatenate([errors, (scaled[:, i] - self._from_earlier(errors, i))[:, None]], axis=1)
        return location + errors

    def _log_kernel(self, squares: Array) -> Array:
        return -0.5 * squares - LOG_ROOT_TWO_PI * math.prod(self.responses)

    def log_density(self, y: Array, location: Array) -> Array:
        level = by_state(self._over_responses(self.log_sigma), len(location))
        return self._log_kernel(self._over_responses(self.shocks(y, location) ** 2)) - level

    def noise(self, key: Array, length: int) -> Array:
        """A shock for each period. `key` has the batch axes."""
        return batched_random.normal(key, (length, *self.responses))

    def draw(self, key: Array, location: Array) -> Array:
        return self.shifted(location, self.noise(key, 1)[0])

    def _below(self, shocks: Array) -> Array:
        return 0.5 * erfc(-shocks / math.sqrt(2))

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        """Of each response alone."""
        shocks = (y - location) / by_state(jnp.sqrt(self.natural()["variances"]), len(location))
        return self._below(shocks), self._below(-shocks)

    def moments(self, location: Array) -> tuple[Array, Array]:
        return location, by_state(self.covariances if self.responses else jnp.exp(2 * self.log_sigma), len(location))

    def alone(self) -> Self:
        if not self.responses:
            return self
        return dataclasses.replace(self, log_sigma=0.5 * jnp.log(self.natural()["variances"]), lower=None)

    def _units(self) -> Array:
        return identity(self.responses[0], self.log_sigma.ndim - 2)

    @property
    def covariances(self) -> Array:
        """(1 or regime, response, response, ...)."""
        roots = [self.shifted(jnp.zeros_like(self.log_sigma), unit) for unit in self._units()]
        return add(jnp.stack([root[:, :, None] * root[:, None] for root in roots]))

    @property
    def precisions(self) -> Array:
        roots = jnp.stack([self.shocks(unit, jnp.zeros_like(self.log_sigma)) for unit in self._units()], axis=1)
        return add(roots[:, :, None] * roots[:, None], 3)

    def natural(self) -> dict[str, Array]:
        if not self.responses:
            return {"variances": jnp.exp(2 * self.log_sigma)}
        return {"variances": add(self.covariances * self._units(), 2), "covariances": self.covariances}

    def rescaled(self, scale: Array) -> Self:
        """The law of y / scale."""
        family = dataclasses.replace(self, log_sigma=self.log_sigma - jnp.log(scale))
        if self.lower is None:
            return family
        rows, columns = np.tril_indices(len(scale), -1)
        return dataclasses.replace(family, lower=self.lower * scale[columns] / scale[rows])

    def with_errors(self, errors: "Gaussian") -> Self:
        """With about the spread of these normal errors."""
        return dataclasses.replace(self, log_sigma=errors.log_sigma, lower=errors.lower)

    def curvature(self, location: Array) -> Array:
        """With several responses, the factor on `precisions`."""
        return jnp.ones(()) if self.responses else by_state(jnp.exp(-2 * self.log_sigma), len(location))

    def information(self, counts: Array) -> Array:
        counts = counts if self.switches else add(counts)[None]
        of_scales = diagonal_matrix(2 * jnp.repeat(counts, math.prod(self.responses), axis=0))
        if not self.responses:
            return of_scales
        rows, columns = np.tril_indices(self.responses[0], -1)
        weights = (counts[:, None] * jnp.exp(-2 * self.log_sigma))[:, rows, None] * leading(rows[:, None] == rows, 1)
        return block_diagonal([of_scales, along_diagonal(weights * self.covariances[:, columns][:, :, columns])])
