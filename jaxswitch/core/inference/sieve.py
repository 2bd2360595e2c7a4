"""The sieve bootstrap: errors that follow the residuals' autoregression, for tests of a break or a persistent z.

Autocorrelated errors wander, and so look like a break. But a true break makes the null's residuals look
autocorrelated too, and draws that copied that would hide it. So the autoregression is fitted to residuals
that keep the break only up to the size that sampling error could give.

The estimation runs both in NumPy and in compiled code.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import scan

_MAX_LAGS = 8
_ROWS_PER_LAG = 15
# A Wald statistic that is hardly ever exceeded under the null: so much for a break, and for each of its coefficients.
_WALD_PER_BREAK, _WALD_PER_COEFFICIENT = 18.0, 2.0


class Sieve(NamedTuple):
    """The errors' estimated autoregression."""

    slopes: Array  # (lag, [response], sample)
    inflation: Array  # (sample,): the errors' long-run variance over their variance, and at least 1
    autocorrelated: Array  # (sample,): whether the alternative's residuals are autocorrelated


def moves_slowly(z: Array, mask: Array) -> Array:
    """For each sample, whether a column of (time, column, sample) z has a first autocorrelation above a half."""
    weights = mask[:, None]
    z = (z - (z * weights).sum(0) / mask.sum(0)) * weights
    return ((z[1:] * z[:-1]).sum(0) > 0.5 * (z * z).sum(0)).any(0)


def _burg(values: Any, rows: Any) -> tuple[Any, Any]:
    """Burg's (lag, ...) partial autocorrelations, and the order that Hannan and Quinn's criterion selects."""
    xp, forward, backward, by_lag = values.__array_namespace__(), values, values, []
    for _ in range(min(_MAX_LAGS, len(values) - 2)):
        both = (forward[1:] != 0) & (backward[:-1] != 0)  # masked rows are zero
        forward, backward = forward[1:] * both, backward[:-1] * both
        by_lag.append(partial := 2 * (forward * backward).sum(0) / ((forward**2 + backward**2).sum(0) + 1e-300))
        forward, backward = forward - partial * backward, backward - partial * forward
    partials = xp.stack(by_lag).clip(-0.995, 0.995)
    lags = np.arange(1, len(by_lag) + 1).reshape(-1, *(1,) * (values.ndim - 1))
    costs = rows * xp.log1p(-(partials**2)) + 2 * xp.log(xp.log(rows))
    costs = xp.where(lags * _ROWS_PER_LAG <= rows, costs, np.inf)
    return partials, xp.concatenate([0 * partials[:1], costs]).cumsum(0).argmin(0)


def residuals_of(models: tuple[Switching, ...], samples: tuple[Sample, ...]) -> list[Array]:
    """The residuals of fits with observed regimes, each on its sample. They are zero in masked rows."""
    return [
        jnp.nan_to_num(model.by_period(lambda _, y, location: y - location, sample)[:, 0])
        * (sample.mask[:, None] if model.mean.responses else sample.mask)
        for model, sample in zip(models, samples)
    ]


def sieve_of(restricted: Any, free: Any, z: Any, mask: Any, breaks: int, coefficients: int) -> Sieve:
    """Estimate the errors' autoregression from the residuals of the null, `restricted`, and the alternative, `free`.

    The alternative adds `breaks` breaks, each in `coefficients` coefficients. The slopes are zero for a sample
    whose z does not move slowly.
    """
    xp, rows = free.__array_namespace__(), mask.sum(0)
    partials, order = _burg(free, rows)
    long_run = (free**2).sum(0) / rows * (1 + partials[0]) / (1 - partials[0])
    noise_bound = breaks * (_WALD_PER_BREAK + _WALD_PER_COEFFICIENT * coefficients) * long_run
    kept = (noise_bound / xp.maximum(((restricted - free) ** 2).sum(0), noise_bound + 1e-300)) ** 0.5
    partials, lags = _burg(free + kept * (restricted - free), rows)

    slow, slopes, share = moves_slowly(z, mask), partials[:0], 1.0
    for lag, partial in enumerate(partials):  # Durbin and Levinson's recursion
        partial = partial * (slow & (lag < lags.clip(1)))
        slopes, share = xp.concatenate([slopes - partial * slopes[::-1], partial[None]]), share * (1 - partial**2)
    inflation = (share / (1 - slopes.sum(0)) ** 2).clip(1)
    return Sieve(slopes, inflation.reshape(-1, len(rows)).max(0), slow & (order > 0).reshape(-1, len(rows)).any(0))


def innovations(values: Array, slopes: Array) -> Array:
    """The innovations of (time, ...) values under an autoregression with these `slopes`, started from zeros."""
    padded = jnp.pad(values, [(len(slopes), 0)] + [(0, 0)] * (values.ndim - 1))
    return values - sum(slope * padded[len(slopes) - lag :][: len(values)] for lag, slope in enumerate(slopes, 1))


def autoregressed(shocks: Array, slopes: Array) -> Array:
    """The inverse of `innovations`."""

    def step(past: tuple[Array, ...], shock: Array) -> tuple[tuple[Array, ...], Array]:
        value = shock + sum(slope * earlier for slope, earlier in zip(slopes, past))
        return (value, *past[:-1]), value

    return scan(step, (0 * shocks[0],) * len(slopes), shocks)[1]
