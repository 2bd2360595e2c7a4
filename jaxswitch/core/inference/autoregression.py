"""Checks of a linear regression for omitted lags and for a unit root, by least squares in NumPy."""

from collections.abc import Sequence

import numpy as np

_ADF_T_CRITICAL_VALUE = -2.86  # of the t statistic at 5%, with an intercept


def lagged(values: np.ndarray, lag: int) -> np.ndarray:
    """Shift `values` down the first axis by `lag` rows, filling the first rows with NaN."""
    return np.concatenate([np.full((min(lag, len(values)), *values.shape[1:]), np.nan), values[: -lag or None]])


def _residuals(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    return y - x @ np.linalg.lstsq(x, y, rcond=1e-11)[0]


def _independent_columns(columns: np.ndarray, chosen: Sequence[int]) -> list[int]:
    """The `chosen` columns that earlier chosen ones do not span. No column may have a norm above 1."""
    kept: list[int] = []
    for position in chosen:
        if np.linalg.norm(_residuals(columns[:, position], columns[:, kept])) > 1e-6:
            kept.append(position)
    return kept


def best_addition(
    y: np.ndarray, x: np.ndarray, extra: np.ndarray, options: Sequence[Sequence[int]], scale: np.ndarray
) -> tuple[list[int], float]:
    """Find which set of `extra` columns most lowers the BIC of a weighted regression of y on x.

    y is (time, response), and each row is divided by its `scale`. `options` lists the candidate sets of columns.
    Rows with a NaN anywhere are left out of every regression. Returns the best set, which may be empty, and the
    fall in the BIC.
    """
    rows = np.isfinite(np.column_stack([y, x, extra, scale])).all(1)
    if (count := rows.sum()) < 3 * x.shape[1] + 10:
        return [], 0.0
    y, x, extra = (values[rows] / scale[rows, None] for values in (y, x, extra))
    y, spread = _residuals(y, x), np.maximum(np.ptp(extra, axis=0) * count**0.5, 1e-300)
    # The triangle of a QR factorisation has the same cross-products in far fewer rows.
    triangle = np.linalg.qr(np.column_stack([_residuals(extra, x) * (np.ptp(extra, axis=0) > 0) / spread, y]), "r")
    extra, y = np.split(triangle, [extra.shape[1]], axis=1)

    def bic(added: list[int]) -> float:
        residuals = _residuals(y, extra[:, added])
        return count * np.linalg.slogdet(residuals.T @ residuals)[1] + y.shape[1] * len(added) * np.log(count)

    candidates = [_independent_columns(extra, option) for option in options]
    candidates = [added for added in candidates if 5 * (x.shape[1] + len(added)) <= count]  # five rows a coefficient
    best = min([[], *candidates], key=bic)
    return best, float(bic([]) - bic(best))


def near_unit_root(y: np.ndarray) -> tuple[float, bool]:
    """The augmented Dickey-Fuller t statistic with an intercept, and whether it fails to reject a unit root at 5%.

    The lag order is chosen by BIC. Rows with a NaN are left out.
    """
    change, max_lags = y - lagged(y, 1), max(min(4, len(y) // 25), 1)
    table = np.column_stack([change, lagged(y - np.nanmean(y), 1), *(lagged(change, i + 1) for i in range(max_lags))])
    if len(table := table[np.isfinite(table).all(1)]) < max_lags + 8:
        return np.nan, False
    ones, options = np.ones((len(table), 1)), [range(count + 1) for count in range(max_lags)]
    lags = len(best_addition(table[:, :1], np.hstack([ones, table[:, 1:2]]), table[:, 2:], options, ones[:, 0])[0])
    change, level = _residuals(table[:, :2], np.hstack([ones, table[:, 2 : 2 + lags]])).T
    correlation = change @ level / max(np.linalg.norm(change) * np.linalg.norm(level), 1e-300)
    statistic = correlation * np.sqrt((len(table) - lags - 2) / max(1 - correlation**2, 1e-12))
    return float(statistic), bool(statistic > _ADF_T_CRITICAL_VALUE)
