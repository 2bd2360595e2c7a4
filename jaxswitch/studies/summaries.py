"""Summaries of one statistic's replications, each with its Monte Carlo standard error."""

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.core.inference.replicate import TIE


def share(events: np.ndarray) -> tuple[float, float]:
    """The share of `events` that are true, and its binomial standard error."""
    rate = float(np.mean(events)) if len(events) else np.nan
    return rate, float(np.sqrt(rate * (1 - rate) / max(len(events), 1)))


def pvalues_among(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The share of the `reference` that is at least as large as each value, counting the value itself."""
    reference = np.sort(reference[~np.isnan(reference)])
    return (1 + len(reference) - np.searchsorted(reference, values - TIE)) / (1 + len(reference))


def _level_band(level: float, count: int) -> np.ndarray:
    """The level less and plus one standard error of a tail probability that is estimated from `count` draws."""
    return np.clip(level + np.array([-1, 1]) * np.sqrt(level * (1 - level) / max(count, 1)), 0, 1)


def rejections_among(values: np.ndarray, reference: np.ndarray, level: float) -> tuple[float, float]:
    """The rejection rate at a critical value from `reference`, and an error that allows for estimating that value."""
    pvalues = pvalues_among(values, reference)
    rate, error = share(pvalues <= level)
    low, high = (share(pvalues <= nearby_level)[0] for nearby_level in _level_band(level, len(reference)))
    return rate, float(np.hypot(error, (high - low) / 2))


def simulated_pvalues(rows: pd.DataFrame) -> np.ndarray:
    """Each replication's bootstrap p-value. If each made only one draw, the draws of all of them are pooled."""
    return (
        rows.pvalue.to_numpy() if rows.draw.isna().all() else pvalues_among(rows.value.to_numpy(), rows.draw.to_numpy())
    )


def rejections(rows: pd.DataFrame, level: float) -> dict[str, float]:
    """A test's rejection rates by simulated and asymptotic p-values, their errors, and its count of failed draws."""

    def rejection_rate(pvalues: pd.Series) -> tuple[float, float]:
        return share(pvalues.to_numpy() <= level) if pvalues.notna().any() else (np.nan, np.nan)

    pooled = rows.draw.notna().any()
    rate = (
        rejections_among(rows.value.to_numpy(), rows.draw.to_numpy(), level) if pooled else rejection_rate(rows.pvalue)
    )
    names = ("rate", "mc_error", "asymptotic_rate", "asymptotic_mc_error")
    return dict(zip(names, (*rate, *rejection_rate(rows.asymptotic_pvalue)))) | {
        "failed_draws": int(np.isposinf(rows.draw).sum())
    }


def critical_value(rows: pd.DataFrame, level: float) -> dict[str, float]:
    """The quantile that leaves `level` in the upper tail, and its Monte Carlo error."""
    tails = np.array([level, *_level_band(level, len(rows))])
    value, high, low = np.quantile(rows.value, 1 - tails) if len(rows) else [np.nan] * 3
    return {"critical_value": value, "mc_error": (high - low) / 2}


def accuracy(rows: pd.DataFrame, truth: float, level: float) -> dict[str, float]:
    """An estimator's mean, bias, RMSE and interval coverage. An estimate without a standard error covers nothing."""
    values, root_count = rows.value, np.sqrt(max(len(rows), 1))
    squares = (values - truth) ** 2
    rmse = np.sqrt(squares.mean())
    covered = np.sqrt(squares) <= scipy.special.ndtri(0.5 + level / 2) * rows.se
    coverage = share(covered.to_numpy()) if rows.se.notna().any() and np.isfinite(truth) else (np.nan, np.nan)
    return {
        "truth": truth,
        "mean": values.mean(),
        "sd": values.std(),
        "bias": values.mean() - truth,
        "mc_error": values.std() / root_count,
        "rmse": rmse,
        "rmse_mc_error": squares.std() / (2 * rmse * root_count) if rmse else 0.0,
        **dict(zip(("coverage", "coverage_mc_error"), coverage)),
    }
