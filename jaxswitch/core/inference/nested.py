"""Wald and LM statistics between nested models."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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
from jaxswitch.core.runtime.pytrees import jacobian

BANDWIDTHS = np.geomspace(0.01, 2.0, 14)  # in standard deviations of z
STICKINESS = np.array([-2.0, 0.0, 1.0, 2.0, 4.0])  # added to the index of the regime left


@compiled
def restricted(
    larger: Switching, smaller: Switching, sample: Sample, places: tuple[int, ...]
) -> tuple[Switching, Array, Array]:
    """The fit of `smaller` as a point of `larger`; that point in standard units; and the directions that stay in it."""
    outer, inner = standardise(larger, sample), standardise(smaller, sample._replace(z=sample.z[:, list(places)]))

    def embedded(vector: Array) -> Array:
        model = embed(
            larger,
            inner.outward.convert(smaller.with_vector(vector).with_fixed(smaller.with_vector(fitted))),
            sample,
            places,
        )
        return outer.inward.convert(model).vector

    fitted = inner.inward.convert(smaller).vector
    return embed(larger, smaller, sample, places), embedded(fitted), jacobian(embedded, fitted)


def _projections(span: Array) -> tuple[np.ndarray, np.ndarray]:
    """On the directions that the null leaves free, and on those that it fixes."""
    free = by_sample(span) @ np.linalg.pinv(by_sample(span), rtol=1e-8)
    return free, np.eye(free.shape[1]) - free


def wald(at_alternative: Derivatives, null_point: Array, span: Array, cov: Covariance) -> QuadraticForm:
    fixed = _projections(span)[1]
    distance = np.einsum("spq,sq->sp", fixed, by_sample(at_alternative.point - null_point))
    return uncertainty(at_alternative, cov).wald(distance, fixed)


def lagrange(at_null: Derivatives, span: Array, cov: Covariance) -> QuadraticForm:
    """Only the null's own block of the Hessian is inverted: the rest is indefinite where the null is false."""
    free, fixed = _projections(span)
    variance = score_variance(at_null, cov)
    curvature = variance if cov.kind == "opg" else -by_sample(at_null.hessian)
    net = fixed - fixed @ curvature @ informed_inverse(free @ curvature @ free)
    return quadratic_form(np.einsum("spq,stq->sp", net, by_sample(at_null.scores)), net @ variance @ net.mT)


def limit_wald(template: Switching, at_alternative: Derivatives, cov: Covariance) -> np.ndarray:
    """The statistic for sigma_z = 0. By the delta method it is that for the slopes, 1 / sigma_z, being zero."""
    slopes = template.regimes.slope_positions
    point = by_sample(at_alternative.point)
    rows = np.broadcast_to(np.eye(point.shape[1])[slopes], (len(point), len(slopes), point.shape[1]))
    return uncertainty(at_alternative, cov).wald(point[:, slopes], rows).statistic


@compiled
def misclassification(larger: Switching, threshold: Switching, sample: Sample, places: tuple[int, ...]) -> Array:
    """Twice the best gain from blurring the fitted thresholds, with every other parameter left as it is."""
    sharp = embed(larger, threshold, sample, places)
    log_densities = sharp.log_densities(sample)

    def loglik(model: Switching) -> Array:
        return model.forward_backward(sample, log_densities)[1].loglik

    def blurred(setting: tuple[Array, Array]) -> Array:
        model = embed(larger, threshold, sample, places, setting[0])
        sticky = model.regimes.with_persistence(setting[1])
        return loglik(model.replace(regimes=sticky))

    grid = np.meshgrid(BANDWIDTHS, STICKINESS if larger.regimes.rows > 1 else np.zeros(1))
    gains = lax.map(blurred, tuple(map(np.ravel, grid))) - loglik(sharp)
    return 2 * jax.nn.relu(jnp.where(jnp.isfinite(gains), gains, 0).max(0))
