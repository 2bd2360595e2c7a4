"""Maximum likelihood for a Gaussian regression with given regimes, from each regime's cross-products."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.models.families.base import ErrorScale
from jaxswitch.core.models.families.elliptical import SMALLEST_VARIANCE
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.linalg import eliminate, identity, outer, product, remainder, sweep
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading, time_sum
from jaxswitch.core.runtime.pytrees import permuted


class Regressed(NamedTuple):
    """A least-squares fit, its log-likelihood, and whether the bound on the variance ratio binds."""

    model: Switching
    loglik: Array
    on_bound: Array


def least_squares_is_exact(model: Switching) -> bool:
    """Whether `regress` maximises this model's likelihood given its regimes. If not, it only gives a start."""
    mean, family = model.mean, model.family
    if not family.is_normal or not model.has_fast_paths or mean.memory or model.has_fixed(family):
        return False
    return not (mean.responses and (model.has_fixed(mean) or (family.switches and len(mean.common))))


def regression_columns(model: Switching, sample: Sample) -> Array:
    """The (time, column, ...) array [switching x, common x, y], in the order that `regress` expects.

    Masked rows are zero.
    """
    x = permuted(sample.x, model.mean.switching_first, 1)
    return jnp.concatenate([x, sample.y if model.mean.responses else sample.y[:, None]], axis=1) * sample.mask[:, None]


def cross_products_by_regime(rows: Array, shares: Array) -> tuple[Array, Array]:
    """The cross-products and counts that `regress` takes, with the rows weighted by (time, regime, ...) `shares`."""
    return time_sum(lambda period: (outer(period[0], period[0])[:, :, None] * period[1], period[1]), (rows, shares))


def cross_products_under(model: Switching, standard: Standardised, z: Array) -> tuple[Array, Array]:
    """The cross-products and counts that `regress` takes, for a model whose regimes are a function of z."""
    if model.k == 1:
        return standard.products[:, :, None], standard.nobs[None]
    shares = jax.vmap(model.regimes.transition_probabilities)(z)[:, 0] * standard.working.mask[:, None]
    return cross_products_by_regime(regression_columns(model, standard.working), shares)


def _residual_products(products: Array, slopes: Array) -> Array:
    """The cross-products of the residuals, given (regressor, response, 1 or regime, ...) slopes."""
    on_responses = jnp.broadcast_to(identity(slopes.shape[1], slopes.ndim - 2), (slopes.shape[1], *slopes.shape[1:]))
    residual_weights = jnp.concatenate([-slopes, on_responses])
    return product(residual_weights.swapaxes(0, 1), product(products, residual_weights))


def loglik_of_products(model: Switching, products: Array, counts: Array) -> Array:
    """The log-likelihood of a Gaussian regression with given regimes, from its sufficient statistics."""
    mean, family = model.mean, model.distribution
    slopes = permuted(mean.coefficients, mean.switching_first, 1)
    zero = jnp.zeros((model.k, *mean.responses, *model.batch))
    precisions = family.curvature(zero)[:, None, None] if family.precisions is None else family.precisions
    squares = _residual_products(products, jnp.moveaxis(slopes if mean.responses else slopes[:, :, None], 0, 2))
    return add(counts * family.log_density(zero[0], zero) - 0.5 * add(add(jnp.moveaxis(precisions, 0, 2) * squares)))


def _bounded_variances(variances: Array, counts: Array, ratio: Array | float) -> tuple[Array, Array]:
    """The best (regime, ...) variances with none below `ratio` times the largest, and whether that bound binds."""
    top = largest(variances)
    low = variances < ratio * top
    # Variances on the bound are tied to the largest, so they are estimated together, which lowers the largest.
    tied = low | (variances == top)
    top = add(tied * counts * jnp.where(low, variances / ratio, variances)) / add(tied * counts)
    return jnp.clip(variances, ratio * top, top), jnp.any(low, 0)


def _fit_errors(
    model: Switching, squares: Array, counts: Array, ratio: Array | float
) -> tuple[ErrorScale, Array, Array]:
    """Estimate the error scale from the (response, response, regime, ...) cross-products of the residuals.

    Return the scale, the log-likelihood, and whether the bound on the variance ratio binds.
    """
    if not model.family.scale_switches:
        squares, counts = add(squares, 2)[:, :, None], add(counts)[None]
    lower, squares = (values.swapaxes(0, 1) for values in eliminate(squares))
    counts = counts[:, None]
    variances, on_bound = _bounded_variances(
        jnp.maximum(squares / jnp.maximum(counts, 1e-9), SMALLEST_VARIANCE), counts, ratio
    )
    log_sigma = 0.5 * jnp.log(variances)
    loglik = -add(add(counts * (log_sigma + LOG_ROOT_TWO_PI) + 0.5 * squares / variances))
    scale = ErrorScale(log_sigma, lower) if model.mean.responses else ErrorScale(log_sigma[:, 0])
    return scale, loglik, jnp.any(on_bound, 0)


def _without_fixed(model: Switching, products: Array) -> Array:
    """The cross-products after the terms with fixed coefficients are subtracted from a single response.

    The regressors of those terms are set to zero.
    """
    flags, first, batch_axes = model.fixed_flags.mean, model.mean.switching_first, products.ndim - 3
    is_fixed = np.concatenate([flags.switching, np.tile(flags.common, (model.k, 1))], axis=1).T
    is_fixed, size = leading(is_fixed, batch_axes), len(first)
    values = jnp.where(is_fixed, permuted(model.mean.coefficients, first, 1).swapaxes(0, 1), 0)
    kept = identity(size + 1, batch_axes + 1)[:, :size] * ~is_fixed + 0 * values
    change = jnp.concatenate([kept, jnp.concatenate([-values, jnp.ones((1, *values.shape[1:]))])[:, None]], axis=1)
    return product(change.swapaxes(0, 1), product(products, change))


def regress(baseline: Switching, products: Array, counts: Array, ratio: Array | float, rounds: int = 12) -> Regressed:
    """Estimate the coefficients and error scale by least squares on the working response.

    Args:
        baseline: The model whose residual is the working response. The slopes are added to its coefficients.
        products: The (column, column, regime, ...) cross-products of `regression_columns`.
        counts: The (regime, ...) numbers of observations.
        ratio: The lower bound on the ratio of the smallest regime variance to the largest.
        rounds: The iterations of weighted least squares, where coefficients are common but variances switch.
    """
    baseline = baseline.broadcast(counts.shape[1:])
    mean, family = baseline.mean, baseline.family
    switching, common = sum(mean.switches), len(mean.common)
    if baseline.has_fixed(mean) and not mean.responses:
        products = _without_fixed(baseline, products)
    swept = sweep(products, switching)
    # A search that only ranks log-likelihoods needs just this remainder, so the compiler then drops the sweep.
    remaining = remainder(products, switching)

    def weighted(weights: Array | float) -> tuple[Array, tuple[ErrorScale, Array, Array]]:
        slopes = sweep(add(remaining * weights, 2), common)[:common, common:, None]
        return slopes, _fit_errors(baseline, _residual_products(remaining, slopes), counts, ratio)

    weights = 1.0
    if common and family.scale_switches and not mean.responses:
        equal_weights = jnp.ones_like(counts)
        weights = lax.fori_loop(0, rounds, lambda _, old: jnp.exp(-2 * weighted(old)[1][0].log_sigma), equal_weights)
    common_slopes, (errors, loglik, on_bound) = weighted(weights)
    switching_slopes = swept[:switching, switching + common :] - product(
        swept[:switching, switching : switching + common], common_slopes
    )
    switching_slopes, common_slopes = jnp.moveaxis(switching_slopes, 2, 0), common_slopes[:, :, 0]
    if not mean.responses:
        switching_slopes, common_slopes = switching_slopes[:, :, 0], common_slopes[:, 0]
    mean = dataclasses.replace(mean, switching=mean.switching + switching_slopes, common=mean.common + common_slopes)
    family = family.with_error_scale(errors)
    return Regressed(baseline.replace(mean=mean, family=family).with_fixed(baseline), loglik, on_bound)


def segment_gain(model: Switching, products: Array, counts: Array) -> Array:
    """One regime's term in the objective of a threshold search, from its (column, column, ...) cross-products.

    Every coefficient must switch. The term is minus the residual sum of squares if the variance is common, and
    otherwise minus the count times the log-determinant of the residual covariance.
    """
    size = len(model.mean.switches)
    squares = eliminate(remainder(products, size))[1]
    if not model.family.switches:
        return -squares[0]
    return -counts * add(jnp.log(jnp.maximum(squares / counts, SMALLEST_VARIANCE)))
