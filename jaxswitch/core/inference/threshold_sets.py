"""Confidence sets for a threshold, by inverting the likelihood ratio (Hansen 2000)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.estimation.panel_thresholds import PanelSplits
from jaxswitch.core.estimation.settings import Settings
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.estimation.thresholds import Splitter, fewest_rows, rows_below
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI
from jaxswitch.core.models.panel import Panel, has_effects
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add, leading
from jaxswitch.core.runtime.pytrees import index_batch

_CHUNK = 16


class Profile(NamedTuple):
    """A profile log-likelihood. Entry s is for a threshold in [values[s], values[s + 1]), NaN if the fit fails."""

    values: Array
    loglik: Array


def _with_effects(model: Panel, sample: Sample, z: Array, fewest: Array, estimates: Array, which: Array) -> Profile:
    """`profile` for a standardised panel. The `estimates` are the (regime - 1, 1, 1) rows below each threshold."""
    splits, estimates = PanelSplits(*index_batch((model, sample, z), 0)), jnp.ravel(estimates)
    others = list(jnp.roll(estimates, -which)[1:])
    sums = splits.sums_of_squares(others, [splits.products_with(split) for split in others], fewest[0])
    free = model.free_share(sample.mask) * sample.mask.sum()
    in_its_place = (splits.counts[:, None] > estimates).sum(1) - (splits.counts > estimates[which]) == which
    loglik = -free * (0.5 * jnp.log(sums / free) + LOG_ROOT_TWO_PI + 0.5)
    return Profile(splits.ranking.values[:, 0], jnp.where(in_its_place & jnp.isfinite(sums), loglik, jnp.nan))


@compiled
def profile(model: Switching, sample: Sample, settings: Settings, which: Array) -> Profile:
    """The profile log-likelihood of threshold `which` over all of z, for a batch of one sample.

    The other thresholds are fixed at their estimates, and the remaining parameters are refitted.
    """
    regimes, standard = model.regimes, standardise(model, sample)
    assert isinstance(regimes, ThresholdRegimes)
    z = add(regimes.variable * sample.z, 1)
    fewest = fewest_rows(model, standard.nobs, 0.0)
    if has_effects(model):
        profile = _with_effects(
            model, standard.sample, z, fewest, rows_below(z, sample.mask, regimes.thresholds), which
        )
        return profile._replace(loglik=profile.loglik + standard.loglik_shift)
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
