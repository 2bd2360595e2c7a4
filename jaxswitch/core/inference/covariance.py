"""Covariances from exact derivatives, and the quadratic forms built on them. Samples are the first axis here.

A direction about which the data say nothing, such as a probability on its bound, is called flat. It
costs only the quantities that move along it.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from jaxswitch.core.estimation.derivatives import Derivatives
from jaxswitch.core.runtime.arrays import Array

_NO_INFORMATION = 1e-5  # in standard units, where this means a standard error above 300
_TOUCHES = 1e-6  # the squared share of a direction that may be flat


class Covariance(NamedTuple):
    kind: str  # "hessian", "opg", "sandwich", "hc1" or "hac"
    lags: int | None = None  # of the Newey-West window; by default 4 (T / 100)^(2/9)


class Form(NamedTuple):
    """A quadratic form, and how many of its directions carried information."""

    statistic: np.ndarray
    rank: np.ndarray


def finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(array), array, 0.0)


def by_sample(array: Array) -> np.ndarray:
    return finite(np.ascontiguousarray(np.asarray(array).transpose(-1, *range(array.ndim - 1))))


def _spectrum(matrix: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The inverse on the directions whose eigenvalue is above `floor`, and the projection on them."""
    with contextlib.suppress(np.linalg.LinAlgError):  # usually that is all of them, which a factorisation shows sooner
        np.linalg.cholesky(matrix - floor * (eye := np.eye(matrix.shape[1])))
        return np.linalg.inv(matrix), np.broadcast_to(eye, matrix.shape)
    values, vectors = np.linalg.eigh(matrix)
    kept = values > floor
    return vectors * (kept / np.where(kept, values, 1))[:, None] @ vectors.mT, vectors * kept[:, None] @ vectors.mT


def informed_inverse(matrix: np.ndarray) -> np.ndarray:
    return _spectrum(matrix, _NO_INFORMATION)[0]


def quadratic_form(vector: np.ndarray, matrix: np.ndarray, floor: float = _NO_INFORMATION) -> Form:
    """vector' matrix^-1 vector. A negative eigenvalue counts by its size, but not towards the rank."""
    values, vectors = np.linalg.eigh(matrix)
    squares = np.einsum("spq,sp->sq", vectors, vector) ** 2
    return Form((squares / np.where(np.abs(values) > floor, np.abs(values), np.inf)).sum(1), (values > floor).sum(1))


def score_variance(found: Derivatives, cov: Covariance) -> np.ndarray:
    """The variance of the total score, as `cov` estimates it."""
    if cov.kind == "hessian":
        return -by_sample(found.hessian)
    total = by_sample(found.squares)
    if cov.kind == "hc1":
        return total * np.asarray(found.nobs / (found.nobs - found.coefficients))[:, None, None]
    if cov.kind == "hac":
        scores = by_sample(found.scores)
        lags = np.floor(4 * (np.asarray(found.nobs) / 100) ** (2 / 9)) if cov.lags is None else np.full(1, cov.lags)
        for lag in range(1, min(int(lags.max()) + 1, scores.shape[1])):
            cross = scores[:, lag:].mT @ scores[:, :-lag] * np.maximum(1 - lag / (lags + 1), 0)[:, None, None]
            total = total + cross + cross.mT
    return total


class Uncertainty(NamedTuple):
    covariance: np.ndarray
    flat: np.ndarray  # the projection on the flat directions

    def informed(self, jacobian: np.ndarray) -> np.ndarray:
        """Which functions, with these gradients as rows, do not move along a flat direction."""
        with np.errstate(invalid="ignore", over="ignore"):
            return ((jacobian @ self.flat) ** 2).sum(2) < _TOUCHES * (jacobian**2).sum(2)

    def of(self, jacobian: np.ndarray) -> np.ndarray:
        """The covariance of those functions, NaN for the others."""
        jacobian = np.where(self.informed(jacobian)[..., None], jacobian, np.nan)
        return jacobian @ self.covariance @ jacobian.mT

    def wald(self, values: np.ndarray, jacobian: np.ndarray) -> Form:
        """The statistic for `values` being zero. Flat directions add nothing, which is their limit."""
        left, sizes, right = np.linalg.svd(jacobian, full_matrices=False)
        distinct = sizes > 1e-9 * sizes[:, :1]
        distance = np.einsum("sqr,sq->sr", left, values) / np.where(distinct, sizes, np.inf)
        directions = right * distinct[..., None]
        if self.flat.any():
            informed = np.eye(sizes.shape[1]) - _spectrum(directions @ self.flat @ directions.mT, _TOUCHES)[1]
            directions, distance = informed @ directions, np.einsum("sqr,sr->sq", informed, distance)
        return quadratic_form(distance, directions @ self.covariance @ directions.mT, 1e-14)


def uncertainty(found: Derivatives, cov: Covariance) -> Uncertainty:
    bread, informed = _spectrum(-by_sample(found.hessian), _NO_INFORMATION)
    flat = np.eye(informed.shape[1]) - informed
    if cov.kind == "hessian":
        return Uncertainty(bread, flat)
    meat = score_variance(found, cov)
    return Uncertainty(
        informed_inverse(informed @ meat @ informed) if cov.kind == "opg" else bread @ meat @ bread, flat
    )


def unexplained(moments: np.ndarray, found: Derivatives) -> np.ndarray:
    """(sample, time, moment) terms net of the scores, which is what estimating the model leaves of them."""
    scores = by_sample(found.scores)
    return moments - scores @ (informed_inverse(by_sample(found.squares)) @ (scores.mT @ moments))
