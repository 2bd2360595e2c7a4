"""The limits of profile-likelihood and bootstrap intervals."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

_MAX_DISTANCE = 60.0  # standard errors; a limit that lies beyond is taken to be the parameter's bound


class ProfilePoint(NamedTuple):
    """The log-likelihood and some quantities at one point, with their gradients."""

    loglik: float
    gradient: np.ndarray
    values: np.ndarray  # (quantity,)
    slopes: np.ndarray  # (quantity, parameter)


def profile_limits(
    evaluate: Callable[[np.ndarray], ProfilePoint],
    best: np.ndarray,
    covariance: np.ndarray,
    usable: np.ndarray,
    level: float,
) -> np.ndarray:
    """The (quantity, 2) limits of profile-likelihood intervals, NaN where not `usable` or not found.

    Each limit is the extreme of a quantity over the parameters that a likelihood-ratio test does not reject.
    The search starts from the estimate `best`, in coordinates that `covariance` standardises.
    """
    from scipy.optimize import minimize

    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    root = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, eigenvalues > 1e-12 * eigenvalues.max()]
    optimum, quantile = evaluate(best), scipy.special.ndtri(0.5 + level / 2)

    @functools.lru_cache(1)
    def evaluate_at(steps: tuple[float, ...]) -> ProfilePoint:
        return evaluate(best + root @ steps)

    def slack(steps: np.ndarray) -> float:
        return (
            float(np.nan_to_num(evaluate_at(tuple(steps)).loglik - optimum.loglik, nan=-1e6, neginf=-1e6))
            + quantile**2 / 2
        )

    def limit(i: int, side: int) -> float:
        direction = optimum.slopes[i] @ root
        scale = side / np.linalg.norm(direction)
        solution = minimize(
            lambda steps: -scale * (evaluate_at(tuple(steps)).values[i] - optimum.values[i]),
            0.5 * quantile * scale * direction,
            jac=lambda steps: -scale * evaluate_at(tuple(steps)).slopes[i] @ root,
            method="SLSQP",
            bounds=[(-_MAX_DISTANCE, _MAX_DISTANCE)] * root.shape[1],
            constraints={"type": "ineq", "fun": slack, "jac": lambda steps: evaluate_at(tuple(steps)).gradient @ root},
            options={"ftol": 1e-7, "maxiter": 300},
        )
        return evaluate_at(tuple(solution.x)).values[i] if solution.success and slack(solution.x) > -1e-4 else np.nan

    return np.array([[limit(i, side) if wanted else np.nan for side in (-1, 1)] for i, wanted in enumerate(usable)])


def percentile_limits(estimate: float, draws: np.ndarray, level: float) -> np.ndarray:
    """The bias-corrected percentile interval. Failed draws are taken to lie outside it, half on each side."""
    valid = draws[np.isfinite(draws)]
    if not len(valid):
        return np.full(2, np.nan)
    bias = scipy.special.ndtri(((valid < estimate).sum() + 0.5) / (len(valid) + 1))
    tails = scipy.special.ndtri(0.5 + np.array([-0.5, 0.5]) * min(level * len(draws) / len(valid), 1))
    return np.quantile(valid, scipy.special.ndtr(2 * bias + tails), method="weibull")
