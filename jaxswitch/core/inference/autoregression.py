"""Lags that a linear regression lacks, and unit roots, by least squares on the host."""

from collections.abc import Sequence

import numpy as np

_DICKEY_FULLER_5_PERCENT = -2.86


def lagged(values: np.ndarray, lag: int) -> np.ndarray:
    """With NaN before the first row."""
    return np.concatenate([np.full((min(lag, len(values)), *values.shape[1:]), np.nan), values[: -lag or None]])


def _unexplained(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    return y - x @ np.linalg.lstsq(x, y, rcond=1e-11)[0]


def _new_columns(columns: np.ndarray, chosen: Sequence[int]) -> list[int]:
    """Those of the chosen columns, each of length 1 or less, that the ones before them do not span."""
    kept: list[int] = []
    for position in chosen:
        if np.linalg.norm(_unexplained(columns[:, position], columns[:, kept])) > 1e-6:
            kept.append(position)
    return kept


def best_addition(
    y: np.ndarray, x: np.ndarray, extra: np.ndarray, options: Sequence[Sequence[int]], scale: np.ndarray
) -> tuple[list[int], float]:
    """Of these sets of `extra` columns, the best to add to a weighted regression, and how much it lowers the BIC.

    y is (time, response). Rows with a NaN anywhere are left out of every regression.
    """
    rows = np.isfinite(np.column_stack([y, x, extra, scale])).all(1)
    if (count := rows.sum()) < 3 * x.shape[1] + 10:
        return [], 0.0
    y, x, extra = (values[rows] / scale[rows, None] for values in (y, x, extra))
    y, spread = _unexplained(y, x), np.maximum(np.ptp(extra, axis=0) * count**0.5, 1e-300)
    # The triangle of a QR factorisation has the same cross-products in far fewer rows.
    triangle = np.linalg.qr(np.column_stack([_unexplained(extra, x) * (np.ptp(extra, axis=0) > 0) / spread, y]), "r")
    extra, y = np.split(triangle, [extra.shape[1]], axis=1)

    def bic(added: list[int]) -> float:
        residuals = _unexplained(y, extra[:, added])
        return count * np.linalg.slogdet(residuals.T @ residuals)[1] + y.shape[1] * len(added) * np.log(count)

    sets = [added for option in options if 5 * (x.shape[1] + len(added := _new_columns(extra, option))) <= count]
    best = min([[], *sets], key=bic)
    return best, float(bic([]) - bic(best))


def near_unit_root(y: np.ndarray) -> tuple[float, bool]:
    """The augmented Dickey-Fuller statistic with an intercept, and whether a unit root stands at 5%.

    Its lags are chosen by BIC. Rows with a NaN are left out.
    """
    change, most = y - lagged(y, 1), max(min(4, len(y) // 25), 1)
    table = np.column_stack([change, lagged(y - np.nanmean(y), 1), *(lagged(change, i + 1) for i in range(most))])
    if len(table := table[np.isfinite(table).all(1)]) < most + 8:
        return np.nan, False
    one, options = np.ones((len(table), 1)), [range(count + 1) for count in range(most)]
    lags = len(best_addition(table[:, :1], np.hstack([one, table[:, 1:2]]), table[:, 2:], options, one[:, 0])[0])
    change, level = _unexplained(table[:, :2], np.hstack([one, table[:, 2 : 2 + lags]])).T
    correlation = change @ level / max(np.linalg.norm(change) * np.linalg.norm(level), 1e-300)
    statistic = correlation * np.sqrt((len(table) - lags - 2) / max(1 - correlation**2, 1e-12))
    return float(statistic), bool(statistic > _DICKEY_FULLER_5_PERCENT)
