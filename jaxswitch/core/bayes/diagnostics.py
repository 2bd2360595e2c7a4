"""Rank-normalised split R-hat and bulk effective sample size (Vehtari and others 2021), of (chain, draw) values."""

import numpy as np
import scipy.special


def _halves(values: np.ndarray) -> np.ndarray:
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _normal_scores(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return scipy.special.ndtri((ranks - 0.375) / (values.size + 0.25))[places].reshape(values.shape)


def _variances(scores: np.ndarray) -> tuple[float, float]:
    """Within the chains, and in all."""
    return scores.var(1, ddof=1).mean(), scores.var(1).mean() + scores.mean(1).var(ddof=1)


def rhat(values: np.ndarray) -> float:
    """The worse of those for the centre and for the spread."""
    halves = _halves(values.astype(float))
    pairs = [_variances(_normal_scores(own)) for own in (halves, np.abs(halves - np.median(halves))) if np.ptp(own)]
    return max((np.sqrt(total / within) if within > 1e-20 else np.inf for within, total in pairs), default=1.0)


def effective_size(values: np.ndarray) -> float:
    """By Geyer's initial monotone sequence."""
    scores = _normal_scores(_halves(values))
    (within, total), length = _variances(scores), scores.shape[1]
    power = np.abs(np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * length)) ** 2
    correlations = 1 - (within - np.fft.irfft(power.mean(0))[:length] / length) / total
    correlations[0] = 1
    pairs = correlations[: length // 2 * 2].reshape(-1, 2).sum(1)
    return scores.size / max(2 * np.minimum.accumulate(pairs).clip(0).sum() - 1, 1 / np.log10(scores.size))
