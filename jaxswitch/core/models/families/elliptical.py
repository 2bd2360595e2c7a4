"""What normal and Student-t errors share: a scale for each regime, and for several responses a covariance matrix."""

import abc
import itertools
import math
from collections.abc import Mapping
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import Bounds, filled
from jaxswitch.core.models.families.base import AbstractLocationScale, ErrorScale
from jaxswitch.core.models.parameters import Labels, Natural, Parameter, numbered
from jaxswitch.core.numerics.linalg import along_diagonal, block_diagonal, diagonal_matrix, identity
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, fold, largest, leading
from jaxswitch.core.runtime.pytrees import by_state
from jaxswitch.errors import InputError

SMALLEST_VARIANCE = 1e-12  # as a share of the linear model's; only an exact fit reaches it


def _log_root(variance: float) -> float:
    return 0.5 * math.log(variance)


class AbstractElliptical(AbstractLocationScale):
    """A density that depends on y through the sum of its squared shocks.

    With several responses the covariance is held as a Cholesky factor of its inverse: shock i is error i plus
    `lower` times the errors before it, over its own sigma.
    """

    log_sigma: Array = 0.0  # ty: ignore  # (1 or regime, [response], ...)
    lower: Array | None = None  # (1 or regime, pair, ...): the entries below the diagonal, by rows

    shock_symbol: ClassVar[str] = "e"
    takes_several_responses = True
    takes_error_ar = True
    bounds_variance_ratio = True

    @abc.abstractmethod
    def _log_kernel(self, squares: Array) -> Array:
        """The log density of shocks with this sum of squares."""

    @abc.abstractmethod
    def _shock_cdf(self, shocks: Array) -> Array: ...

    def for_regimes(self, count: int, responses: tuple[int, ...] = ()) -> Self:
        lower = np.zeros((count, math.comb(*responses, 2))) if responses else None
        return super().for_regimes(count).replace(log_sigma=np.zeros((count, *responses)), lower=lower)

    @property
    def responses(self) -> tuple[int, ...]:
        """The shape of one y."""
        return () if self.lower is None else self.log_sigma.shape[1:2]

    @property
    def scale_switches(self) -> bool:
        return len(self.log_sigma) > 1

    @property
    def is_symmetric(self) -> bool:
        return not self.is_subclass

    def _over_responses(self, values: Array) -> Array:
        return add(values, 1) if self.responses else values

    def _from_earlier(self, errors: Array, response: int) -> Array:
        assert self.lower is not None
        first = response * (response - 1) // 2
        return add(by_state(self.lower[:, first : first + response], len(errors)) * errors[:, :response], 1)

    def shocks(self, y: Array, location: Array) -> Array:
        errors = y - location
        if self.responses:
            errors = jnp.stack([errors[:, i] + self._from_earlier(errors, i) for i in range(*self.responses)], axis=1)
        return errors * by_state(jnp.exp(-self.log_sigma), len(location))

    def shifted(self, location: Array, shock: Array) -> Array:
        scaled = by_state(jnp.exp(self.log_sigma), len(location)) * shock
        if not self.responses:
            return location + scaled
        errors = scaled[:, :1]
        for i in range(1, *self.responses):
            errors = jnp.concatenate([errors, (scaled[:, i] - self._from_earlier(errors, i))[:, None]], axis=1)
        return location + errors

    def log_density(self, y: Array, location: Array) -> Array:
        log_determinant = by_state(self._over_responses(self.log_sigma), len(location))
        return self._log_kernel(self._over_responses(self.shocks(y, location) ** 2)) - log_determinant

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        """Of each response by itself."""
        shocks = (y - location) / by_state(jnp.sqrt(self.variances), len(location))
        return self._shock_cdf(shocks), self._shock_cdf(-shocks)

    def moments(self, location: Array) -> tuple[Array, Array]:
        return location, by_state(self.covariances if self.responses else self.variances, len(location))

    def marginals(self) -> Self:
        return self.replace(log_sigma=0.5 * jnp.log(self.variances), lower=None) if self.responses else self

    def _unit_vectors(self) -> Array:
        return identity(self.responses[0], self.log_sigma.ndim - 2)

    @property
    def variances(self) -> Array:
        """(1 or regime, [response], ...): the squared scale of each response."""
        return add(self.covariances * self._unit_vectors(), 2) if self.responses else jnp.exp(2 * self.log_sigma)

    @property
    def covariances(self) -> Array:
        """(1 or regime, response, response, ...)."""
        roots = [self.shifted(jnp.zeros_like(self.log_sigma), unit) for unit in self._unit_vectors()]
        return add(jnp.stack([root[:, :, None] * root[:, None] for root in roots]))

    @property
    def precisions(self) -> Array | None:
        if not self.responses:
            return None
        zero = jnp.zeros_like(self.log_sigma)
        roots = jnp.stack([self.shocks(unit, zero) for unit in self._unit_vectors()], axis=1)
        return add(roots[:, :, None] * roots[:, None], 3)

    # Names

    def natural(self) -> dict[str, Array]:
        return {"variances": self.variances} | ({"covariances": self.covariances} if self.responses else {})

    def parameters(self, labels: Labels) -> list[Parameter]:
        count = len(self.log_sigma)
        if not self.responses:
            return self.stored_in("log_sigma", numbered("sigma2", "variances", count), _log_root)
        named = []
        for prefix, response in labels.equations:
            named += numbered(f"{prefix}sigma2", "variances", count, *response)
        for (i, first), (j, second) in itertools.combinations(enumerate(labels.responses), 2):
            named += numbered(f"cov({first}, {second})", "covariances", count, i, j)
        return named

    def with_values(self, values: Mapping[Parameter, float]) -> Self:
        family = self.with_stored(values)
        if not self.responses:
            return family
        count, size = self.log_sigma.shape
        upper = filled(np.zeros((count, size, size)), values, "covariances")
        variances = filled(np.zeros((count, size)), values, "variances")
        try:
            roots = np.linalg.cholesky(upper + upper.mT + variances[:, None] * np.eye(size))
        except np.linalg.LinAlgError:
            raise InputError("The variances and covariances must make a positive definite matrix.") from None
        sigma = np.diagonal(roots, axis1=1, axis2=2)
        lower = np.linalg.inv(roots / sigma[:, None])[:, *np.tril_indices(size, -1)]
        return family.replace(log_sigma=np.log(sigma), lower=lower)

    def error_term(self, natural: Natural, regime: int, response: int) -> str:
        assert natural.variances is not None
        scale = np.sqrt(np.ravel(natural.variances[regime % len(natural.variances)])[response])
        return f"{scale:.4g} {self.shock_symbol}{response + 1 if self.responses else ''}"

    # Estimation

    @property
    def variance_ratio(self) -> Array:
        ratio = jnp.exp(-2 * (largest(self.log_sigma) + largest(-self.log_sigma)))
        return fold(jnp.minimum, ratio) if self.responses else ratio

    def log_variances(self) -> Array:
        return 2 * (self.log_sigma[:, 0] if self.responses else self.log_sigma)

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        lowest = _log_root(SMALLEST_VARIANCE)
        if self.scale_switches:
            lowest = jnp.maximum(lowest, largest(self.log_sigma) + 0.5 * jnp.log(variance_ratio))
        return {"log_sigma": (lowest, None)}

    def rescaled(self, scale: Array) -> Self:
        family = self.replace(log_sigma=self.log_sigma - jnp.log(scale))
        if self.lower is None:
            return family
        rows, columns = np.tril_indices(len(scale), -1)
        return family.replace(lower=self.lower * scale[columns] / scale[rows])

    def without_bias(self, fitted: Self) -> Self:
        """Estimation biases sigma downwards twice: from the truth to the fit, and as much again to a refit."""
        bias = np.median(self.log_sigma, -1) - fitted.log_sigma
        return self.replace(log_sigma=self.log_sigma - 2 * bias[..., None])

    def at_unit_scale(self) -> Self:
        return self.replace(log_sigma=0 * self.log_sigma, lower=None if self.lower is None else 0 * self.lower)

    def with_error_scale(self, errors: ErrorScale) -> Self:
        return self.replace(log_sigma=errors.log_sigma, lower=errors.lower)

    def started_from(self, linear: Self) -> Self:
        return self.with_error_scale(ErrorScale(linear.log_sigma, linear.lower))

    def pulled_apart(self, sides: Array) -> tuple[Self, Array]:
        family = self.replace(log_sigma=self.log_sigma + 0.3 * sides) if self.scale_switches else self
        return family, jnp.exp(self.log_sigma)

    def curvature(self, location: Array) -> Array:
        """That of normal errors. With several responses it is the factor on `precisions`."""
        return jnp.ones(()) if self.responses else by_state(jnp.exp(-2 * self.log_sigma), len(location))

    def information(self, counts: Array) -> Array:
        """That of normal errors."""
        counts = counts if self.scale_switches else add(counts)[None]
        of_scales = diagonal_matrix(2 * jnp.repeat(counts, math.prod(self.responses), axis=0))
        if not self.responses:
            return of_scales
        rows, columns = np.tril_indices(self.responses[0], -1)
        weights = (counts[:, None] * jnp.exp(-2 * self.log_sigma))[:, rows, None] * leading(rows[:, None] == rows, 1)
        return block_diagonal([of_scales, along_diagonal(weights * self.covariances[:, columns][:, :, columns])])
