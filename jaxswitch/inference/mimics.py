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
    """A linear model with one more feature, on the rows from `first` on."""

    first: int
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
            x, y = np.where(np.ptp(x, axis=0) == 0, 1, x - x.mean(0)), y - y.mean()
        x = x / np.linalg.norm(x, axis=0)
        coefficients, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-8)
        return cls(y - x @ coefficients, int(rank))

    @property
    def squares(self) -> float:
        return max(float(self.residuals @ self.residuals), 1e-300)

    @property
    def loglik(self) -> float:
        return -0.5 * len(self.residuals) * (np.log(2 * np.pi * self.squares / len(self.residuals)) + 1)

    def f_statistic(self, smaller: "_LeastSquares") -> tuple[int, int, float]:
        added, spare = max(self.rank - smaller.rank, 1), len(self.residuals) - self.rank
        return added, spare, max(smaller.squares / self.squares - 1, 0) * spare / added


def _lags(series: np.ndarray, count: int, first: int) -> np.ndarray:
    return np.stack([series[first - lag : len(series) - lag] for lag in range(1, count + 1)], axis=1)


def more_lags(y: np.ndarray, x: np.ndarray, present: int, error_ar: int) -> Rival | None:
    """The best by BIC of the regressions with up to `EXTRA_LAGS` lags of y beyond the longest `present`.

    Autoregressive errors are matched by lags of y and x. None if the sample is too short.
    """
    first = present + error_ar + EXTRA_LAGS
    lagged = [_lags(column, error_ar, first) for column in (y, *x.T) if error_ar and np.ptp(column)]
    if len(y) - first < 2 * (x.shape[1] + len(lagged) * error_ar + first):
        return None
    base = np.column_stack([x[first:], *lagged])
    linear = _LeastSquares.of(y[first:], base)
    fits = [_LeastSquares.of(y[first:], np.column_stack([base, _lags(y, n + 1, first)])) for n in range(first)]
    fits = [fit for fit in fits if fit.rank > linear.rank] or fits
    best = max(fits, key=lambda fit: 2 * fit.loglik - fit.rank * np.log(len(y) - first))
    added = best.rank - x.shape[1] - error_ar
    return Rival(first, best.loglik, added, float(scipy.special.fdtrc(*fits[-1].f_statistic(linear))))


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


def arch(shocks: np.ndarray, mask: np.ndarray, linear_loglik: float) -> Rival:
    """GARCH(1, 1) on the linear model's standardised residuals, padded as `mask` says, and Engle's test."""
    squares = shocks[mask > 0] ** 2
    lags = min(EXTRA_LAGS, max(len(squares) // 8, 1))
    one = np.ones((len(squares) - lags, 1))
    lagged = _LeastSquares.of(squares[lags:], np.column_stack([one, _lags(squares, lags, lags)]))
    pvalue = scipy.special.fdtrc(*lagged.f_statistic(_LeastSquares.of(squares[lags:], one)))
    gain = _garch_profile(np.where(mask > 0, shocks**2, 1), mask) + 0.5 * (np.log(2 * np.pi) + squares).sum()
    return Rival(0, linear_loglik + float(gain), 2, float(pvalue))


def fat_tails(shocks: np.ndarray, linear_loglik: float) -> tuple[Rival, float]:
    """Student's t on the linear model's standardised residuals, by EM on a grid, and its degrees of freedom."""
    df = np.geomspace(1.5, 60, 16)[:, None]
    centre, variance = np.zeros_like(df), np.ones_like(df)
    for _ in range(30):
        weights = (df + 1) / (df + (shocks - centre) ** 2 / variance)
        centre = np.average(shocks + 0 * df, 1, weights, keepdims=True)
        variance = np.maximum(np.average((shocks - centre) ** 2, 1, weights, keepdims=True), 1e-6)
    level = scipy.special.gammaln((df + 1) / 2) - scipy.special.gammaln(df / 2) - 0.5 * np.log(np.pi * df * variance)
    logliks = (level - (df + 1) / 2 * np.log1p((shocks - centre) ** 2 / (df * variance))).sum(1)
    gain = logliks.max() + 0.5 * (np.log(2 * np.pi) + shocks**2).sum()
    return Rival(0, linear_loglik + float(gain), 1, np.nan), float(df[logliks.argmax(), 0])


def near_unit_root(y: np.ndarray) -> tuple[float, bool]:
    """The augmented Dickey-Fuller statistic with an intercept, and whether a unit root stands at 5%."""
    change, lags = np.diff(y), max(min(EXTRA_LAGS, len(y) // 25), 1)
    base = np.column_stack([np.ones(len(change) - lags), _lags(change, lags, lags)])
    response, level = (_LeastSquares.of(series, base) for series in (change[lags:], y[lags:-1]))
    with_level = _LeastSquares.of(change[lags:], np.column_stack([base, y[lags:-1]]))
    statistic = np.sign(response.residuals @ level.residuals) * np.sqrt(with_level.f_statistic(response)[2])
    return float(statistic), bool(statistic > _DICKEY_FULLER_5_PERCENT)
