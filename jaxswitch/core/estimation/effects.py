"""Least squares with a panel's effects absorbed, for regimes that z decides or blends."""

import jax
import jax.numpy as jnp

from jaxswitch.core.estimation.e_step import Evaluated, Tally
from jaxswitch.core.models.families.base import ErrorScale
from jaxswitch.core.models.families.elliptical import SMALLEST_VARIANCE
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.numerics.linalg import apply, inverse, outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import flatten, jacobian, map_batch, size_of, unflatten


def _cross_products(model: Panel, sample: Sample, slopes: Array) -> tuple[Array, Array]:
    """Of the (row, parameter, batch) `slopes` and then the errors, each without its effects; and those errors."""

    def of_sample(columns: Array, mask: Array) -> tuple[Array, Array]:
        columns = model.without_effects(columns, mask)
        return columns.T @ columns, columns[:, -1]

    errors = sample.y - model.blended_locations(sample)
    return map_batch(of_sample, 1, jnp.concatenate([slopes, errors[:, None]], axis=1), sample.mask)


def _counts(model: Panel, sample: Sample) -> Array:
    return (jax.vmap(model.regimes.transition_probabilities)(sample.z)[:, 0] * sample.mask[:, None]).sum(0)


def by_gauss_newton(model: Panel, sample: Sample) -> Evaluated:
    """Evaluate a model with effects and one batch axis. Its last parameter is log sigma."""
    log_sigma, share = model.vector[-1], model.free_share(sample.mask)
    slopes = jacobian(lambda at: model.with_vector(at).blended_locations(sample), model.vector)[:, :-1]
    products, errors = _cross_products(model, sample, slopes)
    precision, free = jnp.exp(-2 * log_sigma), share * sample.mask.sum(0)
    terms = -0.5 * precision * errors**2 - sample.mask * share * (log_sigma + LOG_ROOT_TWO_PI)
    gradient = (precision * products[-1]).at[-1].add(-free)
    information = (precision * products).at[-1].set(0).at[:, -1].set(0).at[-1, -1].set(2 * free)
    tally = Tally(_counts(model, sample), jnp.ones((1, *model.batch)))
    return Evaluated(terms.sum(0), gradient, lambda: information, tally, terms)


def within_fit(model: Panel, sample: Sample) -> tuple[Panel, Array, Array]:
    """The best coefficients and variance for the model's regimes, with the log-likelihood and each regime's count."""
    coefficients = flatten(model.mean, 1)

    def with_coefficients(values: Array) -> Panel:
        return model.replace(mean=unflatten(model.mean, values, 1))

    slopes = jacobian(lambda at: with_coefficients(at).blended_locations(sample), coefficients)
    products, first = _cross_products(model, sample, slopes)[0], size_of(model.regimes, 1)
    is_free = 1 - model.fixed_flags.vector[first : first + len(coefficients), None]
    step = apply(inverse(products[:-1, :-1] * outer(is_free, is_free)), products[-1, :-1])
    free = model.free_share(sample.mask) * sample.mask.sum(0)
    variance = jnp.maximum((products[-1, -1] - (step * products[-1, :-1]).sum(0)) / free, SMALLEST_VARIANCE)
    log_sigma = 0.5 * jnp.log(variance)
    fitted = with_coefficients(coefficients + step).replace(
        family=model.family.with_error_scale(ErrorScale(log_sigma[None]))
    )
    return fitted, -free * (log_sigma + LOG_ROOT_TWO_PI + 0.5), _counts(model, sample)
