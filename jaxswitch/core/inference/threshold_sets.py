"""Confidence sets for a threshold, by inverting the likelihood ratio (Hansen 2000)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.estimation.settings import Settings
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.estimation.thresholds import Splitter, fewest_rows, rows_below
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add, leading

_CHUNK = 16


class Profile(NamedTuple):
    """A profile log-likelihood. Entry s is for a threshold in [values[s], values[s + 1]), NaN if the fit fails."""

    values: Array
    loglik: Array


@compiled
def profile(model: Switching, sample: Sample, settings: Settings, which: Array) -> Profile:
    """The profile log-likelihood of threshold `which` over all of z, for a batch of one sample.

    The other thresholds are fixed at their estimates, and the remaining parameters are refitted.
    """
    regimes, standard = model.regimes, standardise(model, sample)
    assert isinstance(regimes, ThresholdRegimes)
    z = add(regimes.variable * sample.z, 1)
    fewest = fewest_rows(model, standard.nobs, 0.0)
    splitter = Splitter(standard.baseline(model), standard, settings, z, regimes.variable[:, 0], fewest)
    ranking, running, fixed_splits = (
        splitter.ranking,
        splitter.running(),
        rows_below(z, sample.mask, regimes.thresholds),
    )

    def loglik(ranks: Array) -> Array:
        splits = jnp.where(leading(jnp.arange(model.k - 1) == which, 2), ranks, fixed_splits)
        value, estimate = splitter.fitted(running, splits, 50)
        return jnp.where(jnp.isfinite(value) & (ranking.split(ranks) == ranks), estimate.loglik, jnp.nan)

    logliks = lax.map(loglik, jnp.arange(1, len(z) + 1).reshape(-1, _CHUNK, 1))
    return Profile(ranking.values[:, 0], logliks.ravel() + standard.loglik_shift)


def critical_value(level: float) -> float:
    """The `level` quantile of the limiting distribution of the likelihood ratio for a threshold."""
    return float(-2 * np.log(1 - np.sqrt(level)))


def robust_scale(z: np.ndarray, threshold: float, gaps: np.ndarray, shocks: np.ndarray) -> float:
    """The factor on the critical value that allows for heteroskedasticity.

    It is the variance of the standardised `shocks` near the threshold, weighted by the squared `gaps` between the
    regimes' means. Both are (time, response). The kernel is Epanechnikov's, over the nearest T^(4/5) rows.
    The result is at least 1, because a threshold is estimated where the errors happen to be small.
    """
    distance = np.abs(z - threshold)
    bandwidth = np.sort(distance)[int(len(z) ** 0.8)] * (1 + 1e-9) + 1e-300
    weights = np.maximum(1 - (distance / bandwidth) ** 2, 0) * (gaps**2).sum(1)
    return max(float(weights @ (shocks**2).mean(1) / weights.sum()), 1.0) if weights.any() else 1.0
