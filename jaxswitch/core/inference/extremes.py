"""Finding the few outlying rows of a linear regression."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import scipy.special

_EXTREME = 6.0  # robust standard deviations
_MAX_SHARE = 0.025  # more rows than this are a regime or a fat tail, and not outliers
_NEIGHBOURS = 20  # rows on each side: amid a burst of volatility a large error is not extreme
_MEDIAN_OF_NORMAL = 0.6745


class Extremes(NamedTuple):
    """The positions of the outlying rows, and their weight in the regression."""

    rows: np.ndarray
    share: float  # of the sum of squared residuals, counting the rows that have an outlier as a lag


def few(flags: np.ndarray, count: int) -> np.ndarray:
    """The positions of the flagged rows, or none if they are too many to be outliers in a sample of `count`."""
    return np.flatnonzero(flags & (flags.sum() <= max(3, _MAX_SHARE * count)))


def beyond_normal(squares: np.ndarray, used: np.ndarray, responses: int) -> np.ndarray:
    """Flag the squared shocks that are as rare as six standard deviations, scaled by the median `used` one."""
    median, bound = scipy.special.chdtri(responses, [0.5, 2 * scipy.special.ndtr(-_EXTREME)])
    scale = np.median(squares[used]) / median
    return (squares > bound * scale) & (scale > 1e-4 * np.quantile(squares[used], 0.9))


def _robust_spread(deviations: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, from its median absolute deviation.

    It is infinite for a column that mostly repeats one value, such as a dummy, since nothing there is extreme.
    """
    middle, upper = np.quantile(np.abs(deviations), [0.5, 0.9], axis=0)
    return np.where(middle > 1e-2 * upper, middle / _MEDIAN_OF_NORMAL, np.inf)


def _robust_slopes(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Iteratively reweighted least squares that all but drops outlying rows, starting with the extremes of y or x.

    Those rows keep a small weight, so that a dummy for one of them can still explain it.
    """
    deviations = np.column_stack([y, x])
    deviations = deviations - np.median(deviations, axis=0)
    distances = (np.abs(deviations) / _robust_spread(deviations)).max(1, keepdims=True)
    for _ in range(5):
        weights = np.where(near := distances < 4, 1, 1e-2 / np.maximum(distances, 4))
        slopes = np.linalg.lstsq(x * weights, y * weights, rcond=1e-13)[0]
        distances = (np.abs(residuals := y - x @ slopes) / _robust_spread(residuals)).max(1, keepdims=True)
        if np.array_equal(near, distances < 4):
            break
    return slopes


def _conditioned(y: np.ndarray, x: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre and scale y and x, which improves the conditioning and leaves the residuals as they are."""
    if (constant := np.ptp(x[used], axis=0) == 0).any():  # with an intercept, centring changes only the rounding
        x, y = np.where(constant, 1, x - x[used][0]), y - y[used][0]
    return y, x / np.maximum(np.abs(x[used]).max(0, initial=0), 1e-300)


def influential_rows(y: np.ndarray, x: np.ndarray, used: np.ndarray, lags: Collection[int]) -> Extremes:
    """The extreme rows, if they account for a third of the sum of squared residuals, and otherwise none.

    One ordinary regression rules this out for most samples, and spares them the robust fit.
    """
    response, regressors = (values[used] for values in _conditioned(y, x, used))
    squares = (response - regressors @ np.linalg.lstsq(regressors, response)[0]) ** 2
    suspect = ((squares * (squares > 9 * squares.mean(0))).sum(0) > 0.15 * squares.sum(0)).any()
    if suspect and (extremes := extreme_rows(y, x, used, lags)).share >= 1 / 3:
        return extremes
    return Extremes(np.zeros(0, int), 0.0)


def extreme_rows(y: np.ndarray, x: np.ndarray, used: np.ndarray, lags: Collection[int]) -> Extremes:
    """The outliers of a robust regression of (time, response) y on x, among the `used` rows.

    A row is not extreme just for having an outlier among its `lags`.
    """
    y, x = _conditioned(y, x, used)
    slopes = _robust_slopes(y[used], x[used])
    residuals = np.where(used[:, None], y - x @ slopes, 0)
    spread = _robust_spread(residuals[used])
    squares, run_starts = (residuals / spread) ** 2, {}
    flagged = np.flatnonzero(squares.max(1) > _EXTREME**2)
    for row in flagged.tolist():
        near = slice(max(row - _NEIGHBOURS, 0), row + _NEIGHBOURS + 1)
        local_spread = np.maximum(
            spread, 0.8 * np.median(np.abs(residuals[near][used[near]]), axis=0) / _MEDIAN_OF_NORMAL
        )
        # An outlier spoils the next rows' lags, so they get the regressors of the run's first row, and a lower cut-off.
        run_start = min((run_starts[row - lag] for lag in lags if row - lag in run_starts), default=row)
        if (np.abs(y[row] - x[run_start] @ slopes) / local_spread).max() > (_EXTREME if run_start == row else 4):
            run_starts[row] = run_start
    affected = [row for row in flagged.tolist() if any(row - lag in run_starts for lag in lags)]
    shares = squares[affected].sum(0) / np.maximum(squares.sum(0), 1e-300)
    return Extremes(few(np.isin(np.arange(len(y)), list(run_starts)), used.sum()), float(shares.max()))
