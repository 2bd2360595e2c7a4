"""The mean: a linear regression, optionally with autoregressive errors (Hamilton's form)."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.linalg import outer
from jaxswitch.numerics.loops import add, leading, time_sum
from jaxswitch.numerics.vectors import flatten, permuted
from jaxswitch.parts.sample import Sample


class Window(NamedTuple):
    """y and x at lags 0 to `memory`."""

    y: Array  # (lag, ...)
    x: Array  # (lag, regressor, ...)


class Regression(eqx.Module):
    """y_t = x_t'b[S_t] + u_t, where u_t = sum_l ar[S_t, l] u_(t-l) + error."""

    switching: Array  # (regime, switching regressor, ...)
    common: Array  # (common regressor, ...)
    ar: Array  # (1 or regime, lag, ...)
    switches: tuple[bool, ...] = eqx.field(static=True)

    @property
    def k(self) -> int:
        return len(self.switching)

    @property
    def memory(self) -> int:
        """How many past regimes the location depends on."""
        return self.ar.shape[1]

    @property
    def switching_count(self) -> int:
        return sum(self.switches) + (self.memory if len(self.ar) > 1 else 0)

    @property
    def switching_first(self) -> np.ndarray:
        """The regressors' positions, in the order that the parameters hold them."""
        return np.argsort(np.logical_not(self.switches), kind="stable")

    @property
    def coefficients(self) -> Array:
        """(regime, regressor, ...), with common coefficients repeated."""
        common = jnp.broadcast_to(self.common, (self.k, *self.common.shape))
        return permuted(jnp.concatenate([self.switching, common], axis=1), np.argsort(self.switching_first), 1)

    def with_coefficients(self, coefficients: Array) -> "Regression":
        """From (1 or regime, regressor, ...). Common coefficients are read from the first regime."""
        ordered, count = permuted(coefficients, self.switching_first, 1), sum(self.switches)
        switching = jnp.broadcast_to(ordered[:, :count], (self.k, count, *ordered.shape[2:]))
        return dataclasses.replace(self, switching=switching, common=ordered[0, count:])

    def windows(self, sample: Sample) -> Window:
        """One window a period. Lags wrap around only into the leading rows, which are masked."""
        lags = range(self.memory + 1)
        return Window(*(jnp.stack([jnp.roll(a, lag, axis=0) for lag in lags], axis=1) for a in sample[:2]))

    def location(self, window: Window) -> Array:
        """The mean of y_t in each state: (state, ...)."""
        fitted = add(window.x[:, None] * self.coefficients, 2)
        location = fitted[0]
        for lag in range(1, self.memory + 1):
            ar = self.ar[:, lag - 1]
            ar = jnp.repeat(ar, len(location) // len(ar), axis=0) if len(ar) > 1 else ar
            location = location[:, None] + ar[:, None] * (window.y[lag] - fitted[lag])
            location = location.reshape(-1, *location.shape[2:])
        return location

    def information(self, windows: Window, weights: Array) -> Array:
        """Complete-data information, for (time, state, ...) weights on the squared errors."""
        return self._through_errors(windows, weights) if self.memory else self._by_regime(windows, weights)

    def _by_regime(self, windows: Window, weights: Array) -> Array:
        x, count = permuted(windows.x[:, 0], self.switching_first, 1), sum(self.switches)
        products = time_sum(lambda period: period[1][:, None, None] * outer(period[0], period[0]), (x, weights))
        batch, size = products.shape[3:], self.k * count
        same_regime = leading(np.eye(self.k)[:, None, :, None], len(batch))
        own = (same_regime * products[:, :count, None, :count]).reshape(size, size, *batch)
        cross = products[:, :count, count:].reshape(size, len(self.common), *batch)
        bottom = jnp.concatenate([cross.swapaxes(0, 1), add(products[:, count:, count:])], axis=1)
        return jnp.concatenate([jnp.concatenate([own, cross], axis=1), bottom])

    def _through_errors(self, windows: Window, weights: Array) -> Array:
        """Gauss-Newton, with the gradient averaged over past regimes. Only step lengths depend on that."""
        batch_axes = weights.ndim - 2
        current = leading(np.repeat(np.eye(self.k), weights.shape[1] // self.k, axis=1), batch_axes)

        def term(period: tuple[Window, Array]) -> Array:
            pull_back = jax.vjp(lambda mean: mean.location(period[0]), self)[1]
            shares = [period[1] * states for states in current]
            slopes = [flatten(pull_back(share), batch_axes) * lax.rsqrt(add(share) + 1e-100) for share in shares]
            return add(jnp.stack([outer(slope, slope) for slope in slopes]))

        return time_sum(term, (windows, weights))

    def reordered(self, order: Array) -> "Regression":
        def taken(values: Array) -> Array:
            empty = jnp.zeros((len(order), *values.shape[1:]))
            return jnp.take_along_axis(values, order[:, None], axis=0) if values.size else empty

        return dataclasses.replace(
            self, switching=taken(self.switching), ar=taken(self.ar) if len(self.ar) > 1 else self.ar
        )
