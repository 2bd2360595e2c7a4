"""The few rows that lie far from all the others."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import scipy.special

_EXTREME = 6.0  # robust standard deviations
_MOST_SHARE = 0.025  # more rows than this are a regime or a fat tail, and not a few accidents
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


def extreme_rows(y: np.ndarray, x: np.ndarray, used: np.ndarray, lags: Collection[int]) -> Extremes:
    """Of a linear regression of (time, response) y. A row is not extreme just for having another among its `lags`."""
    if (constant := np.ptp(x[used], axis=0) == 0).any():  # with an intercept, centring changes only the rounding
        x, y = np.where(constant, 1, x - x[used][0]), y - y[used][0]
    x = x / np.maximum(np.abs(x[used]).max(0, initial=0), 1e-300)
    slopes = _robust_slopes(y[used], x[used])
    spread = _spread((y - x @ slopes)[used])
    squares = np.where(used[:, None], (y - x @ slopes) / spread, 0) ** 2
    flagged, openings = np.flatnonzero(squares.max(1) > _EXTREME**2), {}
    for row in flagged.tolist():
        # Behind an extreme row, this one is judged by the regressors of the first in their run.
        opening = min((openings[row - lag] for lag in lags if row - lag in openings), default=row)
        if (np.abs(y[row] - x[opening] @ slopes) / spread).max() > _EXTREME:
            openings[row] = opening
    shares = squares[flagged].sum(0) / np.maximum(squares.sum(0), 1e-300)
    return Extremes(few(np.isin(np.arange(len(y)), list(openings)), used.sum()), float(shares.max()))
