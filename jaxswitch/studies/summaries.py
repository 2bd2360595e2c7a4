"""Figures of one statistic's replications, each with its Monte Carlo error."""

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.core.inference.replicate import TIE


def share(events: np.ndarray) -> tuple[float, float]:
    rate = float(np.mean(events)) if len(events) else np.nan
    return rate, float(np.sqrt(rate * (1 - rate) / max(len(events), 1)))


def pvalues_among(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The share of the `reference` that is at least as large as each value, counting the value itself."""
    reference = np.sort(reference[~np.isnan(reference)])
    return (1 + len(reference) - np.searchsorted(reference, values - TIE)) / (1 + len(reference))


def _spread(level: float, count: int) -> np.ndarray:
    """The level, one standard error of an empirical tail lower and higher."""
    return np.clip(level + np.array([-1, 1]) * np.sqrt(level * (1 - level) / max(count, 1)), 0, 1)


def rejections_among(values: np.ndarray, reference: np.ndarray, level: float) -> tuple[float, float]:
    """The error allows for the critical value being estimated too."""
    pvalues = pvalues_among(values, reference)
    rate, error = share(pvalues <= level)
    low, high = (share(pvalues <= near)[0] for near in _spread(level, len(reference)))
    return rate, float(np.hypot(error, (high - low) / 2))


def simulated_pvalues(rows: pd.DataFrame) -> np.ndarray:
    """A test's own, or else from the draws of all its design's replications, one each."""
    return (
        rows.pvalue.to_numpy() if rows.draw.isna().all() else pvalues_among(rows.value.to_numpy(), rows.draw.to_numpy())
    )


def rejections(rows: pd.DataFrame, level: float) -> dict[str, float]:
    def of(pvalues: pd.Series) -> tuple[float, float]:
        return share(pvalues.to_numpy() <= level) if pvalues.notna().any() else (np.nan, np.nan)

    pooled = rows.draw.notna().any()
    rate = rejections_among(rows.value.to_numpy(), rows.draw.to_numpy(), level) if pooled else of(rows.pvalue)
    names = ("rate", "mc_error", "asymptotic_rate", "asymptotic_mc_error")
    return dict(zip(names, (*rate, *of(rows.asymptotic_pvalue)))) | {"failed_draws": int(np.isposinf(rows.draw).sum())}


def critical_value(rows: pd.DataFrame, level: float) -> dict[str, float]:
    tails = np.array([level, *_spread(level, len(rows))])
    value, high, low = np.quantile(rows.value, 1 - tails) if len(rows) else [np.nan] * 3
    return {"critical_value": value, "mc_error": (high - low) / 2}


def accuracy(rows: pd.DataFrame, truth: float, level: float) -> dict[str, float]:
    """An estimate without a standard error covers nothing."""
    values, root = rows.value, np.sqrt(max(len(rows), 1))
    squares = (values - truth) ** 2
    rmse, covered = np.sqrt(squares.mean()), np.sqrt(squares) <= scipy.special.ndtri(0.5 + level / 2) * rows.se
    coverage = share(covered.to_numpy()) if rows.se.notna().any() and np.isfinite(truth) else (np.nan, np.nan)
    return {
        "truth": truth,
        "mean": values.mean(),
        "sd": values.std(),
        "bias": values.mean() - truth,
        "mc_error": values.std() / root,
        "rmse": rmse,
        "rmse_mc_error": squares.std() / (2 * rmse * root) if rmse else 0.0,
        **dict(zip(("coverage", "coverage_mc_error"), coverage)),
    }
