"""Rank-normalised split R-hat and bulk effective sample size of (chain, draw) values.

Both follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
"""

import numpy as np
import scipy.special


def _halves(values: np.ndarray) -> np.ndarray:
    """Split each chain in two, so that a drift within a chain shows as a difference between chains."""
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Replace the values by the normal quantiles of their pooled ranks. Ties get their average rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return scipy.special.ndtri((ranks - 0.375) / (values.size + 0.25))[places].reshape(values.shape)


def _variances(scores: np.ndarray) -> tuple[float, float]:
    """The within-chain variance, and the estimate of the total variance that adds the variance between chains."""
    return scores.var(1, ddof=1).mean(), scores.var(1).mean() + scores.mean(1).var(ddof=1)


def rhat(values: np.ndarray) -> float:
    """The larger of the bulk R-hat, which compares locations, and the folded R-hat, which compares scales."""
    halves = _halves(values.astype(float))
    folded = np.abs(halves - np.median(halves))
    pairs = [_variances(_normal_scores(draws)) for draws in (halves, folded) if np.ptp(draws)]
    return max((np.sqrt(total / within) if within > 1e-20 else np.inf for within, total in pairs), default=1.0)


def effective_size(values: np.ndarray) -> float:
    """The bulk effective sample size, with autocorrelations summed by Geyer's initial monotone sequence."""
    scores = _normal_scores(_halves(values))
    (within, total), length = _variances(scores), scores.shape[1]
    power = np.abs(np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * length)) ** 2
    correlations = 1 - (within - np.fft.irfft(power.mean(0))[:length] / length) / total
    correlations[0] = 1
    pairs = correlations[: length // 2 * 2].reshape(-1, 2).sum(1)
    return scores.size / max(2 * np.minimum.accumulate(pairs).clip(0).sum() - 1, 1 / np.log10(scores.size))
