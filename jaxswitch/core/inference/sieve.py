"""Draws whose errors follow the residuals' own autoregression, for tests of a break or of any slowly moving z.

Autocorrelated errors wander, and so look like a break. But a true break makes the null's residuals look
autocorrelated too, and draws that copied that would hide it. So the autoregression is fitted to residuals
that keep the break only up to the size that chance could give.

Its estimation runs in NumPy and in compiled code alike.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import scan

_MOST_LAGS = 8
_ROWS_A_LAG = 15
_BY_CHANCE = (18.0, 2.0)  # for a break, and for each of its coefficients: a Wald statistic that hardly any null passes


class Sieve(NamedTuple):
    slopes: Array  # (lag, [response], sample)
    inflation: Array  # (sample,): the errors' long-run variance over their variance, and at least 1
    autocorrelated: Array  # (sample,): whether the alternative's own residuals are


def moves_slowly(z: Array, mask: Array) -> Array:
    """For each sample, whether some column has an autocorrelation above a half."""
    weights = mask[:, None]
    z = (z - (z * weights).sum(0) / mask.sum(0)) * weights
    return ((z[1:] * z[:-1]).sum(0) > 0.5 * (z * z).sum(0)).any(0)


def _burg(values: Any, rows: Any) -> tuple[Any, Any]:
    """The (lag, ...) partial autocorrelations, and how many of them Hannan and Quinn's criterion keeps."""
    arrays, forward, backward, found = values.__array_namespace__(), values, values, []
    for _ in range(min(_MOST_LAGS, len(values) - 2)):
        both = (forward[1:] != 0) & (backward[:-1] != 0)  # masked rows are zero
        forward, backward = forward[1:] * both, backward[:-1] * both
        found.append(partial := 2 * (forward * backward).sum(0) / ((forward**2 + backward**2).sum(0) + 1e-300))
        forward, backward = forward - partial * backward, backward - partial * forward
    partials = arrays.stack(found).clip(-0.995, 0.995)
    lags = np.arange(1, len(found) + 1).reshape(-1, *(1,) * (values.ndim - 1))
    costs = rows * arrays.log1p(-(partials**2)) + 2 * arrays.log(arrays.log(rows))
    costs = arrays.where(lags * _ROWS_A_LAG <= rows, costs, np.inf)
    return partials, arrays.concatenate([0 * partials[:1], costs]).cumsum(0).argmin(0)


def residuals_of(models: tuple[Switching, ...], samples: tuple[Sample, ...]) -> list[Array]:
    """Of fits with observed regimes, each on its own columns. Masked rows have zeros."""
    return [
        jnp.nan_to_num(model.by_period(lambda _, y, location: y - location, sample)[:, 0])
        * (sample.mask[:, None] if model.mean.responses else sample.mask)
        for model, sample in zip(models, samples)
    ]


def sieve_of(restricted: Any, free: Any, z: Any, mask: Any, breaks: int, coefficients: int) -> Sieve:
    """From the residuals of the null and of an alternative that adds `breaks` in so many `coefficients`."""
    arrays, rows = free.__array_namespace__(), mask.sum(0)
    partials, order = _burg(free, rows)
    long_run = (free**2).sum(0) / rows * (1 + partials[0]) / (1 - partials[0])
    by_chance = breaks * (_BY_CHANCE[0] + _BY_CHANCE[1] * coefficients) * long_run
    kept = (by_chance / arrays.maximum(((restricted - free) ** 2).sum(0), by_chance + 1e-300)) ** 0.5
    partials, lags = _burg(free + kept * (restricted - free), rows)

    slow, slopes, share = moves_slowly(z, mask), partials[:0], 1.0
    for lag, partial in enumerate(partials):  # Durbin and Levinson's recursion
        partial = partial * (slow & (lag < lags.clip(1)))
        slopes, share = arrays.concatenate([slopes - partial * slopes[::-1], partial[None]]), share * (1 - partial**2)
    inflation = (share / (1 - slopes.sum(0)) ** 2).clip(1)
    return Sieve(slopes, inflation.reshape(-1, len(rows)).max(0), slow & (order > 0).reshape(-1, len(rows)).any(0))


def innovations(values: Array, slopes: Array) -> Array:
    """What the autoregression leaves of (time, ...) values."""
    padded = jnp.pad(values, [(len(slopes), 0)] + [(0, 0)] * (values.ndim - 1))
    return values - sum(slope * padded[len(slopes) - lag :][: len(values)] for lag, slope in enumerate(slopes, 1))


def autoregressed(shocks: Array, slopes: Array) -> Array:
    """The inverse of `innovations`."""

    def step(past: tuple[Array, ...], shock: Array) -> tuple[tuple[Array, ...], Array]:
        value = shock + sum(slope * earlier for slope, earlier in zip(slopes, past))
        return (value, *past[:-1]), value

    return scan(step, (0 * shocks[0],) * len(slopes), shocks)[1]
