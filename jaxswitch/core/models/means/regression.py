"""The mean: a linear regression, optionally with autoregressive errors (Hamilton's form)."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractPart
from jaxswitch.core.models.parameters import Address, Labels, Parameter, numbered
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.numerics.linalg import along_diagonal, outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, leading, time_sum
from jaxswitch.core.runtime.pytrees import flatten, permuted, taken


class Window(NamedTuple):
    """y and x at lags 0 to `memory`."""

    y: Array  # (lag, ...)
    x: Array  # (lag, regressor, ...)


class Regression(AbstractPart):
    """y_t = x_t'b[S_t] + u_t, where u_t = sum_l ar[S_t, l] u_(t-l) + error (Hamilton 1989).

    A model of several responses has no `ar`.
    """

    switching: Array  # (regime, switching regressor, [response], ...)
    common: Array  # (common regressor, [response], ...)
    ar: Array  # (1 or regime, lag, ...)
    switches: tuple[bool, ...] = eqx.field(static=True)  # for each column of x

    role = "mean"
    is_linear = True

    @property
    def k(self) -> int:
        return len(self.switching)

    @property
    def responses(self) -> tuple[int, ...]:
        """The shape of one y."""
        return self.common.shape[1 : 2 + self.common.ndim - self.ar.ndim]

    @property
    def memory(self) -> int:
        """How many past regimes the location depends on."""
        return self.ar.shape[1]

    @property
    def switching_count(self) -> int:
        """How many coefficients of one equation each regime has to itself."""
        return sum(self.switches) + (self.memory if len(self.ar) > 1 else 0)

    @property
    def differs(self) -> bool:
        """Whether the location may differ between regimes."""
        return self.switching_count > 0 or self.is_custom

    @property
    def switching_first(self) -> np.ndarray:
        """The regressors' positions, in the order that the parameters hold them."""
        return np.argsort(np.logical_not(self.switches), kind="stable")

    @property
    def coefficients(self) -> Array:
        """(regime, regressor, ...), with common coefficients repeated."""
        common = jnp.broadcast_to(self.common, (self.k, *self.common.shape))
        return permuted(jnp.concatenate([self.switching, common], axis=1), np.argsort(self.switching_first), 1)

    def with_coefficients(self, coefficients: Array) -> Self:
        """From (1 or regime, regressor, ...). Common coefficients are read from the first regime."""
        ordered, count = permuted(coefficients, self.switching_first, 1), sum(self.switches)
        switching = jnp.broadcast_to(ordered[:, :count], (self.k, count, *ordered.shape[2:]))
        return self.replace(switching=switching, common=ordered[0, count:])

    def with_nothing_shared(self) -> Self:
        """The same mean, with a copy of each common coefficient for every regime."""
        ar = jnp.broadcast_to(self.ar, (self.k, *self.ar.shape[1:]))
        switches = (True,) * len(self.switches)
        return self.replace(switching=self.coefficients, common=self.common[:0], ar=ar, switches=switches)

    def without_switching(self) -> Self:
        """The template of the same regression with one regime."""
        size, shape = len(self.switches), self.responses
        switching, common, ar = np.zeros((1, size, *shape)), np.zeros((0, *shape)), np.zeros((1, self.memory))
        return self.replace(switching=switching, common=common, ar=ar, switches=(True,) * size)

    def natural(self) -> dict[str, Array]:
        return {"coefficients": self.coefficients, "ar": self.ar}

    def parameters(self, labels: Labels) -> list[Parameter]:
        """The coefficients, equation by equation, and then those of the errors' autoregression."""
        named, ranks, count = [], np.argsort(self.switching_first).tolist(), sum(self.switches)
        for prefix, response in labels.equations:
            for i, (label, switches, rank) in enumerate(zip(labels.regressors, self.switches, ranks)):
                group = numbered(prefix + label, "coefficients", self.k if switches else 1, i, *response, tested=True)
                for regime, parameter in enumerate(group):
                    place = (
                        ("switching", (regime, rank, *response)) if switches else ("common", (rank - count, *response))
                    )
                    named.append(parameter._replace(address=Address(self.role, *place)))
        for lag in range(self.memory):
            named += self.stored_in("ar", numbered(f"error_ar({lag + 1})", "ar", len(self.ar), lag, tested=True))
        return named

    def fixed_values(self, flags: Self) -> dict[str, np.ndarray]:
        """By regime and regressor, since a coefficient that switches in one model may be common in another."""
        values = super().fixed_values(flags)
        common = np.repeat(values.pop("common")[None], self.k, axis=0)
        coefficients = np.concatenate([values.pop("switching"), common], axis=1)
        return values | {"coefficients": coefficients[:, np.argsort(self.switching_first)]}

    def contains(self, smaller: "Regression") -> bool:
        """Whether all that switches in a mean on the same regressors switches here too."""
        return all(np.less_equal(smaller.switches, self.switches)) and (len(smaller.ar) == 1 or len(self.ar) > 1)

    def embedded(self, smaller: "Regression") -> Self:
        """A fitted mean that this one contains, as a point of this one."""
        return self.with_coefficients(smaller.coefficients).with_arrays_of(smaller, "switching", "common")

    def order_key(self, sample: Sample) -> Array:
        """(regime, ...) values by which regimes are numbered: the first response's mean, or else its persistence."""
        if not any(self.switches):
            return add(self.ar, 1)
        totals = time_sum(lambda row: row[0] * row[1], (sample.x[:, : len(self.switches)], sample.mask))
        return add((self.coefficients[:, :, 0] if self.responses else self.coefficients) * totals, 1)

    def windows(self, sample: Sample) -> Window:
        """One window a period. Lags wrap around only into the leading rows, which are masked."""
        if not self.memory:
            return Window(sample.y[:, None], sample.x[:, None])
        lags, plain = range(self.memory + 1), sample.unweighted()
        y, x = (jnp.stack([jnp.roll(a, lag, axis=0) for lag in lags], axis=1) for a in plain[:2])
        if sample.scale is None:
            return Window(y, x)
        return Window(y / sample.scale[:, None], x / sample.scale[:, None, None])  # lags take the current row's weight

    def location(self, window: Window, unrolled: bool = False) -> Array:
        """The mean of y_t in each state: (state, ...). `unrolled` is for a gradient, whose sums then need no loop."""

        def copies(values: Array, count: int, axis: int) -> Array:
            return jnp.stack([values] * count, axis) if unrolled else jnp.expand_dims(values, axis)

        x = window.x[:, : len(self.switches)]
        x = x[:, None, :, None] if self.responses else x[:, None]
        fitted = add(x * self.coefficients, 2)
        location = fitted[0]
        for lag in range(1, self.memory + 1):
            terms = copies(self.ar[:, lag - 1], self.k, 1) * copies(window.y[lag] - fitted[lag], self.k, 0)
            earlier = location.reshape(self.k, -1, *location.shape[1:])
            location = copies(earlier, self.k, 2) + copies(terms, earlier.shape[1], 1)
            location = location.reshape(-1, *location.shape[3:])
        return location

    def information(self, windows: Window, weights: Array, precisions: Array | None) -> Array:
        """Complete-data information, for (time, state, batch) weights on the squared errors.

        With several responses they are weighted by the (1 or regime, response, response, batch) `precisions` too.
        """
        if self.memory:
            return self._through_errors(windows, weights)
        x, count = permuted(windows.x[:, 0], self.switching_first, 1), sum(self.switches)
        products = time_sum(lambda period: period[1][:, None, None] * outer(period[0], period[0]), (x, weights))
        if precisions is not None:
            size, count = len(self.switches) * precisions.shape[1], count * precisions.shape[1]
            products = products[:, :, None, :, None] * precisions[:, None, :, None]
            products = products.reshape(self.k, size, size, products.shape[-1])
        cross = products[:, :count, count:].reshape(self.k * count, products.shape[1] - count, products.shape[-1])
        bottom = jnp.concatenate([cross.swapaxes(0, 1), add(products[:, count:, count:])], axis=1)
        return jnp.concatenate([jnp.concatenate([along_diagonal(products[:, :count, :count]), cross], axis=1), bottom])

    def _through_errors(self, windows: Window, weights: Array) -> Array:
        """The Gauss-Newton information with autoregressive errors.

        The mean's gradient is averaged over past regimes. Only the optimiser's step lengths depend on that.
        """
        batch_axes = weights.ndim - 2
        current = leading(np.repeat(np.eye(self.k), weights.shape[1] // self.k, axis=1), batch_axes)

        def term(period: tuple[Window, Array]) -> Array:
            pull_back = jax.vjp(lambda mean: mean.location(period[0], unrolled=True), self)[1]
            shares = period[1] * current
            slopes = jax.vmap(lambda share: flatten(pull_back(share), batch_axes))(shares)
            return add(slopes[:, :, None] * (slopes / (add(shares, 1)[:, None] + 1e-100))[:, None])

        return time_sum(term, (windows, weights))

    def reordered(self, order: Array) -> Self:
        ar = taken(self.ar, order) if len(self.ar) > 1 else self.ar
        return self.replace(switching=taken(self.switching, order), ar=ar)
