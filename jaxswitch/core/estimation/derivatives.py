"""Exact scores and Hessians of the log-likelihood, by automatic differentiation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.bounds import active_bounds, within_bounds
from jaxswitch.core.estimation.least_squares import cross_products_under, least_squares_is_exact, loglik_of_products
from jaxswitch.core.estimation.objective import evaluate_with_terms
from jaxswitch.core.estimation.standardise import Standardised, standardise
from jaxswitch.core.models.means.regression import Window
from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching, natural
from jaxswitch.core.numerics.linalg import outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import each_period, time_sum
from jaxswitch.core.runtime.pytrees import jacobian

_MOST_VALUES = 2**24  # the memory budget of one pass through the filter, in array entries
_LARGEST_BATCH = 64


class Derivatives(NamedTuple):
    """Derivatives with respect to the free parameters of the standardised model. Samples are the last axis."""

    point: Array  # (parameter, sample): where the derivatives are taken
    hessian: Array  # (parameter, parameter, sample)
    scores: Array  # (time, parameter, sample)
    squares: Array  # the sum of the scores' outer products
    natural: Natural  # (..., parameter, sample): the Jacobian of the natural parameters, in the user's units
    level: Array  # (regressor, sample): the change of coefficients that adds a constant to the mean
    nobs: Array
    coefficients: Array  # the number of estimated coefficients in each equation


def _through_filter(inner: Switching, standard: Standardised, ratio: Array, point: Array) -> tuple[Array, Array]:
    """The Hessian and the scores, by forward-mode differentiation of the filter.

    Each batch element differentiates one sample in the direction of one parameter.
    """
    (size, samples), sample = point.shape, standard.sample
    batch_limit = min(_MOST_VALUES // (len(sample.y) * inner.chain.count * 8), _LARGEST_BATCH)
    directions_at_once = int(np.clip(batch_limit // samples, 1, size))
    point, data = jax.tree.map(lambda a: jnp.tile(a, directions_at_once), (point, sample))

    def gradient_and_terms(at: Array) -> tuple[Array, Array]:
        evaluation, terms = evaluate_with_terms(inner, ratio, data, at)
        return evaluation.gradient, terms

    padded_size = -(-size // directions_at_once) * directions_at_once
    directions = np.eye(size, padded_size).reshape(size, -1, directions_at_once).swapaxes(0, 1)
    tangents = jax.lax.map(
        lambda direction: jax.jvp(gradient_and_terms, (point,), (jnp.repeat(direction, samples, axis=1),))[1],
        directions,
    )
    hessian, scores = (a.swapaxes(0, 1).reshape(a.shape[1], -1, samples)[:, :size] for a in tangents)
    return hessian, scores


def _through_cross_products(
    inner: Switching, standard: Standardised, ratio: Array, point: Array
) -> tuple[Array, Array]:
    """The Hessian and the scores of a Gaussian regression with observed regimes.

    No filter is needed: the Hessian depends only on the cross-products, and each score only on its row.
    """
    sample, sums = standard.sample, cross_products_under(inner, standard, standard.sample.z)

    def bounded(at: Array) -> Switching:
        return within_bounds(inner.with_vector(at), ratio)

    model, pull_back = jax.vjp(bounded, point)

    def score(period: Sample) -> Array:
        y, x, z, mask = period[:4]
        window, shares = Window(y[None], x[None]), inner.regimes.transition_probabilities(z)[0] * mask
        gradient_of = jax.grad(lambda at: (shares * at.distribution.log_density(y, at.mean.location(window))).sum())
        return pull_back(gradient_of(model))[0]

    hessian = jacobian(jax.grad(lambda at: loglik_of_products(bounded(at), *sums).sum()), point)
    return hessian, each_period(score, sample)


@compiled
def derivatives(model: Switching, sample: Sample, ratio: Array) -> Derivatives:
    """The scores and Hessian of a model at its parameters, for a block of samples.

    `ratio` is the lower bound on the ratio of the smallest regime variance to the largest.
    """
    standard, samples = standardise(model, sample), model.batch[0]
    inner = standard.inward.convert(model)
    # A parameter on its bound is pushed beyond it, where it is clipped and so has a zero derivative.
    point = inner.vector + active_bounds(inner, ratio).vector
    least_squares = model.regimes.is_observed and least_squares_is_exact(model)
    differentiate = _through_cross_products if least_squares else _through_filter
    hessian, scores = differentiate(inner, standard, ratio, point)
    return Derivatives(
        inner.vector,
        0.5 * (hessian + hessian.swapaxes(0, 1)),
        scores,
        time_sum(lambda score: outer(*[jnp.where(jnp.isfinite(score), score, 0)] * 2), scores),
        jacobian(lambda at: natural(standard.outward.convert(inner.with_vector(at).with_fixed(inner))), inner.vector),
        time_sum(lambda row: row[0] * row[1], (standard.working.x, sample.mask)) / standard.nobs,
        standard.nobs,
        jnp.full(samples, model.coefficients_per_equation),
    )
