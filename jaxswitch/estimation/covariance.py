"""Standard errors from exact derivatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.expectation import expect_within_bounds
from jaxswitch.estimation.scaling import standardise
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import largest
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.natural import Natural, natural
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

COVARIANCES = ("hessian", "opg", "sandwich")
_NO_INFORMATION = 1e-5  # in standard units, where this means a standard error above 300
_MOST_VALUES = 2**24


class Derivatives(NamedTuple):
    """In the free parameters of the standardised model, which are the last axis."""

    hessian: Array
    scores: Array  # (time, parameter)
    natural: Natural


@compiled
def derivatives(model: Switching, sample: Sample, ratio: Array) -> Derivatives:
    """For a block of one sample. Each lane differentiates the filter in one direction."""
    standard = standardise(model, sample)
    inner = standard.inward.convert(model)
    size = len(inner.vector)
    # A variance on its bound is pushed beyond it, where it follows the largest and has no derivative.
    log_sigma = inner.family.log_sigma
    on_bound = log_sigma <= largest(log_sigma) + 0.5 * jnp.log(ratio) + 1e-6
    point = Switching(inner.regimes, inner.mean, Gaussian(log_sigma - on_bound)).vector
    lanes = int(np.clip(_MOST_VALUES // (len(sample.y) * model.states * 8), 1, size))
    data = jax.tree.map(lambda a: jnp.repeat(a, lanes, axis=-1), standard.sample)

    def gradient_and_terms(at: Array) -> tuple[Array, Array]:
        evaluation, terms = expect_within_bounds(inner, ratio, data, at)
        return evaluation.gradient, terms

    directions = np.eye(size, -(-size // lanes) * lanes).reshape(size, -1, lanes).swapaxes(0, 1)
    slopes = jax.lax.map(lambda unit: jax.jvp(gradient_and_terms, (jnp.tile(point, lanes),), (unit,))[1], directions)
    hessian, scores = (a.swapaxes(0, 1).reshape(a.shape[1], -1)[:, :size] for a in slopes)
    _, jacobian = jax.jvp(
        lambda at: natural(standard.outward.convert(inner.with_vector(at))),
        (jnp.tile(inner.vector, size),),
        (jnp.eye(size),),
    )
    return Derivatives(0.5 * (hessian + hessian.T), scores, jacobian)


class Uncertainty(NamedTuple):
    """The covariance of the free parameters, and the directions about which the data say nothing."""

    covariance: np.ndarray
    flat: np.ndarray

    def of(self, jacobian: np.ndarray) -> np.ndarray:
        """The covariance of functions with these gradients as rows. NaN where one moves along a flat direction."""
        with np.errstate(invalid="ignore", over="ignore"):
            informed = np.linalg.norm(jacobian @ self.flat, axis=1) < 1e-3 * np.linalg.norm(jacobian, axis=1)
        jacobian = np.where(informed[:, None], jacobian, np.nan)
        return jacobian @ self.covariance @ jacobian.T


def uncertainty(found: Derivatives, kind: str) -> Uncertainty:
    scores = np.nan_to_num(found.scores)
    products = scores.T @ scores
    values, vectors = np.linalg.eigh(-np.nan_to_num(found.hessian))
    informed = vectors[:, values > _NO_INFORMATION]
    bread = informed / values[values > _NO_INFORMATION] @ informed.T
    if kind == "opg":
        covariance = informed @ np.linalg.pinv(informed.T @ products @ informed, hermitian=True) @ informed.T
    else:
        covariance = bread if kind == "hessian" else bread @ products @ bread
    return Uncertainty(covariance, vectors[:, values <= _NO_INFORMATION])
