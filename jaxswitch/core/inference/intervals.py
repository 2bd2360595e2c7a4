"""The limits of profile-likelihood and bootstrap intervals."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

_FARTHEST = 60.0  # standard errors; a limit that lies beyond is the parameter's own bound


class Survey(NamedTuple):
    """The log-likelihood and some quantities at one point, with their gradients."""

    loglik: float
    gradient: np.ndarray
    values: np.ndarray
    slopes: np.ndarray


def profile_limits(
    survey: Callable[[np.ndarray], Survey], best: np.ndarray, covariance: np.ndarray, usable: np.ndarray, level: float
) -> np.ndarray:
    """(quantity, 2): the extremes of each `usable` quantity where the likelihood is not rejected. NaN if not found."""
    from scipy.optimize import minimize

    values, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-12 * values.max()]
    top, quantile = survey(best), scipy.special.ndtri(0.5 + level / 2)

    @functools.lru_cache(1)
    def at(steps: tuple[float, ...]) -> Survey:
        return survey(best + root @ steps)

    def slack(steps: np.ndarray) -> float:
        return float(np.nan_to_num(at(tuple(steps)).loglik - top.loglik, nan=-1e6, neginf=-1e6)) + quantile**2 / 2

    def limit(i: int, side: int) -> float:
        direction = top.slopes[i] @ root
        scale = side / np.linalg.norm(direction)
        found = minimize(
            lambda steps: -scale * (at(tuple(steps)).values[i] - top.values[i]),
            0.5 * quantile * scale * direction,
            jac=lambda steps: -scale * at(tuple(steps)).slopes[i] @ root,
            method="SLSQP",
            bounds=[(-_FARTHEST, _FARTHEST)] * root.shape[1],
            constraints={"type": "ineq", "fun": slack, "jac": lambda steps: at(tuple(steps)).gradient @ root},
            options={"ftol": 1e-7, "maxiter": 300},
        )
        return at(tuple(found.x)).values[i] if found.success and slack(found.x) > -1e-4 else np.nan

    return np.array([[limit(i, side) if wanted else np.nan for side in (-1, 1)] for i, wanted in enumerate(usable)])


def percentile_limits(estimate: float, draws: np.ndarray, level: float) -> np.ndarray:
    """Bias-corrected percentiles. Failed draws are taken to lie outside, half on each side."""
    sound = draws[np.isfinite(draws)]
    if not len(sound):
        return np.full(2, np.nan)
    bias = scipy.special.ndtri(((sound < estimate).sum() + 0.5) / (len(sound) + 1))
    tails = scipy.special.ndtri(0.5 + np.array([-0.5, 0.5]) * min(level * len(draws) / len(sound), 1))
    return np.quantile(sound, scipy.special.ndtr(2 * bias + tails), method="weibull")
