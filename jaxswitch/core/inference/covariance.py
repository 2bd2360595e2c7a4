"""Covariances from exact derivatives, and the quadratic forms built on them. Samples are the first axis here.

A direction in which the data carry no information, such as that of a probability on its bound, is called flat.
Only the quantities that change along it lose their standard errors.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from jaxswitch.core.estimation.derivatives import Derivatives
from jaxswitch.core.runtime.arrays import Array

_NO_INFORMATION = 1e-5  # in standard units, where this means a standard error above 300
_MAX_FLAT_SHARE = 1e-6  # the squared share of a direction that may be flat


class Covariance(NamedTuple):
    """The choice of a covariance estimator."""

    kind: str  # "hessian", "opg", "sandwich", "hc1", "hac", "cluster" (by unit) or "cluster(period)"
    lags: int | None = None  # of the Newey-West window; by default 4 (T / 100)^(2/9)
    clusters: np.ndarray | None = None  # for each row, the number of its cluster from 0; or -1 if it is masked

    @property
    def df(self) -> float:
        """The degrees of freedom of a t statistic."""
        return np.inf if self.clusters is None else float(self.clusters.max())


class QuadraticForm(NamedTuple):
    """The value of a quadratic form, and the number of its directions that carry information."""

    statistic: np.ndarray
    rank: np.ndarray


def finite(array: np.ndarray) -> np.ndarray:
    """`array` with zeros in place of NaN and infinities."""
    return np.where(np.isfinite(array), array, 0.0)


def by_sample(array: Array) -> np.ndarray:
    """Move the last (sample) axis to the front, and replace non-finite entries with zeros."""
    return finite(np.ascontiguousarray(np.asarray(array).transpose(-1, *range(array.ndim - 1))))


def _truncated_inverse(matrix: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The inverse on the directions whose eigenvalue is above `floor`, and the projection on them."""
    with contextlib.suppress(np.linalg.LinAlgError):
        # Usually every eigenvalue is above the floor, which a Cholesky factorisation shows faster than `eigh`.
        eye = np.eye(matrix.shape[1])
        np.linalg.cholesky(matrix - floor * eye)
        return np.linalg.inv(matrix), np.broadcast_to(eye, matrix.shape)
    values, vectors = np.linalg.eigh(matrix)
    kept = values > floor
    return vectors * (kept / np.where(kept, values, 1))[:, None] @ vectors.mT, vectors * kept[:, None] @ vectors.mT


def informed_inverse(matrix: np.ndarray) -> np.ndarray:
    """The generalised inverse of (sample, n, n) information matrices, without their flat directions."""
    return _truncated_inverse(matrix, _NO_INFORMATION)[0]


def quadratic_form(vector: np.ndarray, matrix: np.ndarray, floor: float = _NO_INFORMATION) -> QuadraticForm:
    """vector' matrix^-1 vector by sample. A negative eigenvalue enters in absolute value, but adds no rank."""
    values, vectors = np.linalg.eigh(matrix)
    squares = np.einsum("spq,sp->sq", vectors, vector) ** 2
    return QuadraticForm(
        (squares / np.where(np.abs(values) > floor, np.abs(values), np.inf)).sum(1), (values > floor).sum(1)
    )


def score_variance(derivatives: Derivatives, cov: Covariance) -> np.ndarray:
    """The (sample, parameter, parameter) variance of the total score, as `cov` estimates it."""
    if cov.kind == "hessian":
        return -by_sample(derivatives.hessian)
    if cov.clusters is not None:
        scores, sums = by_sample(derivatives.scores), np.zeros((int(cov.df) + 2, *derivatives.scores.shape[:0:-1]))
        np.add.at(sums, cov.clusters, scores.swapaxes(0, 1))
        return np.einsum("gsp,gsq->spq", sums[:-1], sums[:-1]) * (cov.df + 1) / cov.df
    total = by_sample(derivatives.squares)
    if cov.kind == "hc1":
        return total * np.asarray(derivatives.nobs / (derivatives.nobs - derivatives.coefficients))[:, None, None]
    if cov.kind == "hac":
        scores = by_sample(derivatives.scores)
        lags = (
            np.floor(4 * (np.asarray(derivatives.nobs) / 100) ** (2 / 9)) if cov.lags is None else np.full(1, cov.lags)
        )
        for lag in range(1, min(int(lags.max()) + 1, scores.shape[1])):
            cross = scores[:, lag:].mT @ scores[:, :-lag] * np.maximum(1 - lag / (lags + 1), 0)[:, None, None]
            total = total + cross + cross.mT
    return total


class Uncertainty(NamedTuple):
    """The (sample, parameter, parameter) covariance of the estimates, and the directions that it cannot describe."""

    covariance: np.ndarray
    flat: np.ndarray  # the projection on the flat directions

    def informed(self, jacobian: np.ndarray) -> np.ndarray:
        """Which functions do not change along a flat direction. `jacobian` is (sample, function, parameter)."""
        with np.errstate(invalid="ignore", over="ignore"):
            return ((jacobian @ self.flat) ** 2).sum(2) < _MAX_FLAT_SHARE * (jacobian**2).sum(2)

    def of(self, jacobian: np.ndarray) -> np.ndarray:
        """The delta-method covariance of functions with this `jacobian`, NaN for those that are not `informed`."""
        jacobian = np.where(self.informed(jacobian)[..., None], jacobian, np.nan)
        return jacobian @ self.covariance @ jacobian.mT

    def wald(self, values: np.ndarray, jacobian: np.ndarray) -> QuadraticForm:
        """The Wald statistic for `values` being zero. Flat directions add nothing, as they would in the limit."""
        left, singular_values, right = np.linalg.svd(jacobian, full_matrices=False)
        distinct = singular_values > 1e-9 * singular_values[:, :1]
        distance = np.einsum("sqr,sq->sr", left, values) / np.where(distinct, singular_values, np.inf)
        directions = right * distinct[..., None]
        if self.flat.any():
            informed = (
                np.eye(singular_values.shape[1])
                - _truncated_inverse(directions @ self.flat @ directions.mT, _MAX_FLAT_SHARE)[1]
            )
            directions, distance = informed @ directions, np.einsum("sqr,sr->sq", informed, distance)
        return quadratic_form(distance, directions @ self.covariance @ directions.mT, 1e-14)


def uncertainty(derivatives: Derivatives, cov: Covariance) -> Uncertainty:
    """The covariance of the free parameters, as `cov` estimates it."""
    bread, informed = _truncated_inverse(-by_sample(derivatives.hessian), _NO_INFORMATION)
    flat = np.eye(informed.shape[1]) - informed
    if cov.kind == "hessian":
        return Uncertainty(bread, flat)
    meat = score_variance(derivatives, cov)
    return Uncertainty(
        informed_inverse(informed @ meat @ informed) if cov.kind == "opg" else bread @ meat @ bread, flat
    )


def unexplained(moments: np.ndarray, derivatives: Derivatives) -> np.ndarray:
    """The residuals of (sample, time, moment) terms regressed on the scores, which allows for estimation."""
    scores = by_sample(derivatives.scores)
    return moments - scores @ (informed_inverse(by_sample(derivatives.squares)) @ (scores.mT @ moments))
