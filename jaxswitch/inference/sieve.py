"""Draws whose errors follow the residuals' own autoregression, for tests of a break or of any slowly moving z.

Autocorrelated errors wander, and so look like a break. But a true break makes the null's residuals look
autocorrelated too, and draws that copied that would hide it. So the autoregression is fitted to residuals
that keep the break only up to the size that chance could give.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import scan
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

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


def _burg(values: Array, rows: Array) -> tuple[Array, Array]:
    """The (lag, ...) partial autocorrelations, and how many of them Hannan and Quinn's criterion keeps."""
    forward, backward, found = values, values, []
    for _ in range(min(_MOST_LAGS, len(values) - 2)):
        both = (forward[1:] != 0) & (backward[:-1] != 0)  # masked rows are zero
        forward, backward = forward[1:] * both, backward[:-1] * both
        found.append(partial := 2 * (forward * backward).sum(0) / ((forward**2 + backward**2).sum(0) + 1e-300))
        forward, backward = forward - partial * backward, backward - partial * forward
    partials = jnp.clip(jnp.stack(found), -0.995, 0.995)
    lags = np.arange(1, len(found) + 1).reshape(-1, *(1,) * (values.ndim - 1))
    costs = jnp.where(
        lags * _ROWS_A_LAG <= rows, rows * jnp.log1p(-(partials**2)) + 2 * jnp.log(jnp.log(rows)), jnp.inf
    )
    return partials, jnp.cumulative_sum(costs, axis=0, include_initial=True).argmin(0)


@compiled
def sieve_of(null: Switching, alternative: Switching, own: tuple[Sample, Sample]) -> Sieve:
    """For two fits with observed regimes, each with its `own` columns of a block of samples."""
    mask, rows = own[0].mask, own[0].mask.sum(0)
    restricted, free = (
        jnp.nan_to_num(model.by_period(lambda _, y, location: y - location, sample)[:, 0])
        * (mask[:, None] if model.mean.responses else mask)
        for model, sample in zip((null, alternative), own)
    )
    partials, order = _burg(free, rows)
    long_run = (free**2).sum(0) / rows * (1 + partials[0]) / (1 - partials[0])
    by_chance = max(alternative.k - null.k, 1) * (_BY_CHANCE[0] + _BY_CHANCE[1] * sum(alternative.mean.switches))
    kept = jnp.sqrt(jnp.minimum(by_chance * long_run / (((restricted - free) ** 2).sum(0) + 1e-300), 1))
    partials, lags = _burg(free + kept * (restricted - free), rows)

    slow, slopes, share = moves_slowly(own[1].z, mask), partials[:0], 1.0
    for lag, partial in enumerate(partials):  # Durbin and Levinson's recursion
        partial = jnp.where(slow & (lag < jnp.maximum(lags, 1)), partial, 0)
        slopes, share = jnp.concatenate([slopes - partial * slopes[::-1], partial[None]]), share * (1 - partial**2)
    inflation = jnp.maximum(share / (1 - slopes.sum(0)) ** 2, 1)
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
