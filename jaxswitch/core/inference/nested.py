"""Wald and LM statistics between nested models."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.derivatives import Derivatives
from jaxswitch.core.estimation.nesting import embed
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.inference.covariance import (
    Covariance,
    QuadraticForm,
    by_sample,
    informed_inverse,
    quadratic_form,
    score_variance,
    uncertainty,
)
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import mapped
from jaxswitch.core.runtime.pytrees import jacobian

BANDWIDTHS = np.geomspace(0.01, 2.0, 14)  # in standard deviations of z
STICKINESS = np.array([-2.0, 0.0, 1.0, 2.0, 4.0])  # added to the logit of staying in the same regime


@compiled
def restricted(
    larger: Switching, smaller: Switching, sample: Sample, places: tuple[int, ...]
) -> tuple[Switching, Array, Array]:
    """Embed the fit of the null, `smaller`, in the alternative, `larger`.

    Return the embedded model, its (parameter, sample) vector in standard units, and the Jacobian of that vector in
    the null's parameters, whose columns span the directions that stay in the null. `places` says which of the
    alternative's covariates the null has.
    """
    outer, inner = standardise(larger, sample), standardise(smaller, sample._replace(z=sample.z[:, list(places)]))

    def embedded(vector: Array) -> Array:
        null = smaller.with_vector(vector).with_fixed(smaller.with_vector(fitted))
        model = embed(larger, inner.outward.convert(null), sample, places)
        return outer.inward.convert(model).vector

    fitted = inner.inward.convert(smaller).vector
    return embed(larger, smaller, sample, places), embedded(fitted), jacobian(embedded, fitted)


def _projections(span: Array) -> tuple[np.ndarray, np.ndarray]:
    """The (sample, parameter, parameter) projections on the directions that the null leaves free, and on the rest."""
    free = by_sample(span) @ np.linalg.pinv(by_sample(span), rtol=1e-8)
    return free, np.eye(free.shape[1]) - free


def wald(at_alternative: Derivatives, null_point: Array, span: Array, cov: Covariance) -> QuadraticForm:
    """The Wald statistic for the null that passes through `null_point` along the directions in `span`."""
    fixed = _projections(span)[1]
    distance = np.einsum("spq,sq->sp", fixed, by_sample(at_alternative.point - null_point))
    return uncertainty(at_alternative, cov).wald(distance, fixed)


def lagrange_multiplier(at_null: Derivatives, span: Array, cov: Covariance) -> QuadraticForm:
    """The Lagrange multiplier (score) statistic for the null that leaves the directions in `span` free.

    Only the Hessian's block for those directions is inverted, because the rest is indefinite if the null is false.
    """
    free, fixed = _projections(span)
    variance = score_variance(at_null, cov)
    curvature = variance if cov.kind == "opg" else -by_sample(at_null.hessian)
    net = fixed - fixed @ curvature @ informed_inverse(free @ curvature @ free)
    return quadratic_form(np.einsum("spq,stq->sp", net, by_sample(at_null.scores)), net @ variance @ net.mT)


def limit_wald(template: Switching, at_alternative: Derivatives, cov: Covariance) -> np.ndarray:
    """The Wald statistic for sigma_z = 0.

    By the delta method it equals the statistic for the slopes, 1 / sigma_z, being zero.
    """
    slopes = template.regimes.slope_positions
    point = by_sample(at_alternative.point)
    rows = np.broadcast_to(np.eye(point.shape[1])[slopes], (len(point), len(slopes), point.shape[1]))
    return uncertainty(at_alternative, cov).wald(point[:, slopes], rows).statistic


@compiled
def misclassification(larger: Switching, threshold: Switching, sample: Sample, places: tuple[int, ...]) -> Array:
    """Twice the largest gain in log-likelihood from smoothing the fitted thresholds, or 0 if there is none.

    The search is over a grid of `BANDWIDTHS` and, for a Markov alternative, `STICKINESS`. Every other parameter stays
    at its estimate.
    """
    sharp = embed(larger, threshold, sample, places)
    log_densities = sharp.log_densities(sample)

    def loglik(model: Switching) -> Array:
        return model.forward_backward(sample, log_densities)[1].loglik

    def blurred(setting: tuple[Array, Array]) -> Array:
        bandwidth, stickiness = setting
        model = embed(larger, threshold, sample, places, bandwidth)
        sticky = model.regimes.with_persistence(stickiness)
        return loglik(model.replace(regimes=sticky))

    grid = np.meshgrid(BANDWIDTHS, STICKINESS if larger.regimes.rows > 1 else np.zeros(1))
    gains = mapped(blurred, tuple(map(np.ravel, grid)), at_once=8) - loglik(sharp)
    return 2 * jax.nn.relu(jnp.where(jnp.isfinite(gains), gains, 0).max(0))
