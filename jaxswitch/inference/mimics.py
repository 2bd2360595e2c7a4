"""Linear models that pass for switching: more lags, ARCH, fat tails, one break, a near-unit root.

Each rival is fitted to the same rows as the switching models and ranked against them by BIC.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import scan
from jaxswitch.numerics.runtime import compiled

EXTRA_LAGS = 4
_DICKEY_FULLER_5_PERCENT = -2.86


class Rival(NamedTuple):
    """A linear model with one more feature, on some of the rows."""

    rows: np.ndarray
    loglik: float
    added: int  # parameters beyond the linear model's
    pvalue: float  # of the feature, in the linear model


class _LeastSquares(NamedTuple):
    residuals: np.ndarray
    rank: int

    @classmethod
    def of(cls, y: np.ndarray, x: np.ndarray) -> "_LeastSquares":
        if (np.ptp(x, axis=0) == 0).any():
            # With an intercept, centring changes nothing but the rounding.
            x, y = np.where(np.ptp(x, axis=0) == 0, 1, x - x.mean(0)), y - y.mean(0)
        x = x / np.linalg.norm(x, axis=0)
        coefficients, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-8)
        return cls(y - x @ coefficients, int(rank))

    @property
    def _products(self) -> np.ndarray:
        return np.atleast_2d(self.residuals.T @ self.residuals)

    @property
    def squares(self) -> float:
        """Of one response."""
        return max(float(self._products[0, 0]), 1e-300)

    @property
    def loglik(self) -> float:
        rows, products = len(self.residuals), self._products
        return -0.5 * rows * (max(np.linalg.slogdet(2 * np.pi * products / rows)[1], -1e4) + len(products))

    def pvalue(self, smaller: "_LeastSquares") -> float:
        """By the F test, or with several responses by the likelihood ratio."""
        if (responses := len(self._products)) == 1:
            return float(scipy.special.fdtrc(*self.f_statistic(smaller)))
        return float(scipy.special.chdtrc(responses * (self.rank - smaller.rank), 2 * (self.loglik - smaller.loglik)))

    def f_statistic(self, smaller: "_LeastSquares") -> tuple[int, int, float]:
        added, spare = max(self.rank - smaller.rank, 1), len(self.residuals) - self.rank
        return added, spare, max(smaller.squares / self.squares - 1, 0) * spare / added


def _lags(series: np.ndarray, count: int, first: int) -> np.ndarray:
    return np.stack([series[first - lag : len(series) - lag] for lag in range(1, count + 1)], axis=1)


def more_lags(y: np.ndarray, x: np.ndarray, present: int, error_ar: int) -> Rival | None:
    """The best by BIC of the regressions with up to `EXTRA_LAGS` lags of y beyond the longest `present`.

    y is (time, response), with NaN where it is missing. Autoregressive errors are matched by lags of
    y and x. None if the sample is too short.
    """
    first, responses = present + error_ar + EXTRA_LAGS, y.shape[1]
    lagged = [_lags(column, error_ar, first) for column in (*y.T, *x.T) if error_ar and np.ptp(column)]
    if len(y) <= first:
        return None
    own_lags = _lags(y, first, first)
    rows = np.isfinite(y[first:]).all(1) & np.isfinite(own_lags).all((1, 2))
    if (count := rows.sum()) < 2 * (x.shape[1] + len(lagged) * error_ar + first * responses):
        return None
    y, base, own_lags = y[first:][rows], np.column_stack([x[first:], *lagged])[rows], own_lags[rows]
    linear = _LeastSquares.of(y, base)
    fits = [_LeastSquares.of(y, np.column_stack([base, own_lags[:, : n + 1].reshape(count, -1)])) for n in range(first)]
    fits = [fit for fit in fits if fit.rank > linear.rank] or fits
    best = max(fits, key=lambda fit: 2 * fit.loglik - responses * fit.rank * np.log(count))
    added = responses * (best.rank - x.shape[1]) - error_ar
    return Rival(np.pad(rows, (first, 0)), best.loglik, added, fits[-1].pvalue(linear))


@compiled
def _garch_profile(squares: Array, mask: Array) -> Array:
    """The best GARCH(1, 1) log-likelihood on a grid, for shocks whose long-run variance is near 1."""
    grids = (np.linspace(0.03, 0.6, 20), 1 - np.geomspace(0.005, 0.9, 16), np.geomspace(0.5, 4, 7))
    reaction, persistence, level = (grid.ravel() for grid in np.meshgrid(*grids))
    reaction = np.minimum(reaction, persistence)

    def step(state: tuple[Array, Array], period: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        (variance, total), (square, used) = state, period
        total = total - 0.5 * used * (jnp.log(2 * np.pi * variance) + square / variance)
        return (level * (1 - persistence) + reaction * square + (persistence - reaction) * variance, total), None

    return jnp.max(scan(step, (jnp.ones(len(level)), jnp.zeros(len(level))), (squares, mask))[0][1])


def _garch(shocks: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """The gain in log-likelihood, and the p-value of Engle's test."""
    squares = shocks[mask > 0] ** 2
    lags = min(EXTRA_LAGS, max(len(squares) // 8, 1))
    one = np.ones((len(squares) - lags, 1))
    lagged = _LeastSquares.of(squares[lags:], np.column_stack([one, _lags(squares, lags, lags)]))
    gain = _garch_profile(np.where(mask > 0, shocks**2, 1), mask) + 0.5 * (np.log(2 * np.pi) + squares).sum()
    return float(gain), lagged.pvalue(_LeastSquares.of(squares[lags:], one))


def arch(shocks: np.ndarray, mask: np.ndarray, linear_loglik: float) -> Rival:
    """GARCH(1, 1) on each of the linear model's (time, response) shocks, padded as `mask` says."""
    gains, pvalues = zip(*(_garch(column, mask) for column in shocks.T))
    return Rival(mask > 0, linear_loglik + sum(gains), 2 * len(gains), min(len(gains) * min(pvalues), 1))


def fat_tails(shocks: np.ndarray, mask: np.ndarray, linear_loglik: float) -> tuple[Rival, float]:
    """Student's t on the linear model's (time, response) shocks, by EM on a grid, and its degrees of freedom."""
    shocks, df = shocks[mask > 0], np.geomspace(1.5, 60, 16)[:, None, None]
    count, centre, variance = shocks.shape[1], np.zeros_like(df), np.ones_like(df)
    for _ in range(30):
        weights = (df + count) / (df + ((shocks - centre) ** 2 / variance).sum(2, keepdims=True))
        weights = weights / weights.sum(1, keepdims=True)
        centre = (weights * shocks).sum(1, keepdims=True)
        variance = np.maximum((weights * (shocks - centre) ** 2).sum(1, keepdims=True), 1e-6)
    level = scipy.special.gammaln((df + count) / 2) - scipy.special.gammaln(df / 2)
    level = level - 0.5 * np.log(np.pi * df * variance).sum(2, keepdims=True)
    squares = ((shocks - centre) ** 2 / variance).sum(2, keepdims=True)
    logliks = (level - (df + count) / 2 * np.log1p(squares / df)).sum((1, 2))
    gain = logliks.max() + 0.5 * (np.log(2 * np.pi) + shocks**2).sum()
    return Rival(mask > 0, linear_loglik + float(gain), 1, np.nan), float(df.ravel()[logliks.argmax()])


def near_unit_root(y: np.ndarray) -> tuple[float, bool]:
    """The augmented Dickey-Fuller statistic with an intercept, and whether a unit root stands at 5%."""
    change, lags = np.diff(y), max(min(EXTRA_LAGS, len(y) // 25), 1)
    base = np.column_stack([np.ones(len(change) - lags), _lags(change, lags, lags)])
    response, level = (_LeastSquares.of(series, base) for series in (change[lags:], y[lags:-1]))
    with_level = _LeastSquares.of(change[lags:], np.column_stack([base, y[lags:-1]]))
    statistic = np.sign(response.residuals @ level.residuals) * np.sqrt(with_level.f_statistic(response)[2])
    return float(statistic), bool(statistic > _DICKEY_FULLER_5_PERCENT)
