"""The few rows that lie far from all the others."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import scipy.special

_EXTREME = 6.0  # robust standard deviations
_MOST_SHARE = 0.025  # more rows than this are a regime or a fat tail, and not a few accidents
_NEIGHBOURS = 20  # rows on each side: amid a burst of volatility a large error is not extreme
_MEDIAN_OF_NORMAL = 0.6745


class Extremes(NamedTuple):
    rows: np.ndarray
    share: float  # of the squared residuals, with the rows that have them as lags


def few(flags: np.ndarray, count: int) -> np.ndarray:
    """The flagged rows, or none if they are too many for a sample of `count`."""
    return np.flatnonzero(flags & (flags.sum() <= max(3, _MOST_SHARE * count)))


def beyond_normal(squares: np.ndarray, used: np.ndarray, responses: int) -> np.ndarray:
    """Which squared shocks are as rare as six standard deviations, on the scale of the median one in use."""
    median, bound = scipy.special.chdtri(responses, [0.5, 2 * scipy.special.ndtr(-_EXTREME)])
    scale = np.median(squares[used]) / median
    return (squares > bound * scale) & (scale > 1e-4 * np.quantile(squares[used], 0.9))


def _spread(deviations: np.ndarray) -> np.ndarray:
    """Infinite for a column that mostly repeats one value, as a dummy does, since nothing there is extreme."""
    middle, upper = np.quantile(np.abs(deviations), [0.5, 0.9], axis=0)
    return np.where(middle > 1e-2 * upper, middle / _MEDIAN_OF_NORMAL, np.inf)


def _robust_slopes(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Least squares, by turns all but without the rows that lie far out. At first those are extremes of y or x.

    They keep a trace of weight, so that a dummy for one of them can still explain it.
    """
    deviations = np.column_stack([y, x])
    deviations = deviations - np.median(deviations, axis=0)
    distances = (np.abs(deviations) / _spread(deviations)).max(1, keepdims=True)
    for _ in range(5):
        weights = np.where(near := distances < 4, 1, 1e-2 / np.maximum(distances, 4))
        slopes = np.linalg.lstsq(x * weights, y * weights, rcond=1e-13)[0]
        distances = (np.abs(residuals := y - x @ slopes) / _spread(residuals)).max(1, keepdims=True)
        if np.array_equal(near, distances < 4):
            break
    return slopes


def _scaled(y: np.ndarray, x: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same regression, better conditioned."""
    if (constant := np.ptp(x[used], axis=0) == 0).any():  # with an intercept, centring changes only the rounding
        x, y = np.where(constant, 1, x - x[used][0]), y - y[used][0]
    return y, x / np.maximum(np.abs(x[used]).max(0, initial=0), 1e-300)


def deciding_rows(y: np.ndarray, x: np.ndarray, used: np.ndarray, lags: Collection[int]) -> Extremes:
    """The extreme rows, if they hold a third of the squared residuals. One regression clears most samples."""
    own, regressors = (values[used] for values in _scaled(y, x, used))
    squares = (own - regressors @ np.linalg.lstsq(regressors, own)[0]) ** 2
    suspect = ((squares * (squares > 9 * squares.mean(0))).sum(0) > 0.15 * squares.sum(0)).any()
    if suspect and (found := extreme_rows(y, x, used, lags)).share >= 1 / 3:
        return found
    return Extremes(np.zeros(0, int), 0.0)


def extreme_rows(y: np.ndarray, x: np.ndarray, used: np.ndarray, lags: Collection[int]) -> Extremes:
    """Of a linear regression of (time, response) y. A row is not extreme just for having another among its `lags`."""
    y, x = _scaled(y, x, used)
    slopes = _robust_slopes(y[used], x[used])
    residuals = np.where(used[:, None], y - x @ slopes, 0)
    spread = _spread(residuals[used])
    squares, openings = (residuals / spread) ** 2, {}
    flagged = np.flatnonzero(squares.max(1) > _EXTREME**2)
    for row in flagged.tolist():
        near = slice(max(row - _NEIGHBOURS, 0), row + _NEIGHBOURS + 1)
        own = np.maximum(spread, 0.8 * np.median(np.abs(residuals[near][used[near]]), axis=0) / _MEDIAN_OF_NORMAL)
        # Behind an extreme row, this one is judged by the regressors of the first in their run, and more readily.
        opening = min((openings[row - lag] for lag in lags if row - lag in openings), default=row)
        if (np.abs(y[row] - x[opening] @ slopes) / own).max() > (_EXTREME if opening == row else 4):
            openings[row] = opening
    theirs = [row for row in flagged.tolist() if any(row - lag in openings for lag in lags)]
    shares = squares[theirs].sum(0) / np.maximum(squares.sum(0), 1e-300)
    return Extremes(few(np.isin(np.arange(len(y)), list(openings)), used.sum()), float(shares.max()))
