"""The best Gaussian regression when regimes are given, from each regime's cross-products."""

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
    model: Switching
    loglik: Array
    on_bound: Array


def solves(model: Switching) -> bool:
    """Whether `regress` gives the maximum of the likelihood, and not only a start."""
    mean, family = model.mean, model.family
    if not family.is_normal or model.is_stateful or mean.memory or model.has_fixed(family):
        return False
    return not (mean.responses and (model.has_fixed(mean) or (family.switches and len(mean.common))))


def regression_columns(model: Switching, sample: Sample) -> Array:
    """[switching x, common x, y], zero in masked rows: the order that `regress` expects."""
    x = permuted(sample.x, model.mean.switching_first, 1)
    return jnp.concatenate([x, sample.y if model.mean.responses else sample.y[:, None]], axis=1) * sample.mask[:, None]


def products_by_regime(rows: Array, shares: Array) -> tuple[Array, Array]:
    """The products and counts that `regress` takes, from each row's (time, regime, ...) shares."""
    return time_sum(lambda period: (outer(period[0], period[0])[:, :, None] * period[1], period[1]), (rows, shares))


def products_under(model: Switching, standard: Standardised, z: Array) -> tuple[Array, Array]:
    """The same for a model whose z decides its regimes."""
    if model.k == 1:
        return standard.products[:, :, None], standard.nobs[None]
    shares = jax.vmap(model.regimes.transition_probabilities)(z)[:, 0] * standard.working.mask[:, None]
    return products_by_regime(regression_columns(model, standard.working), shares)


def _squares(products: Array, slopes: Array) -> Array:
    """The products of the residuals that (regressor, response, 1 or regime, ...) slopes leave."""
    own = jnp.broadcast_to(identity(slopes.shape[1], slopes.ndim - 2), (slopes.shape[1], *slopes.shape[1:]))
    residual = jnp.concatenate([-slopes, own])
    return product(residual.swapaxes(0, 1), product(products, residual))


def loglik_of_products(model: Switching, products: Array, counts: Array) -> Array:
    """Of a Gaussian regression with given regimes, which depends on its sample through nothing else."""
    mean, family = model.mean, model.distribution
    slopes, zero = (
        permuted(mean.coefficients, mean.switching_first, 1),
        jnp.zeros((model.k, *mean.responses, *model.batch)),
    )
    precisions = family.curvature(zero)[:, None, None] if family.precisions is None else family.precisions
    squares = _squares(products, jnp.moveaxis(slopes if mean.responses else slopes[:, :, None], 0, 2))
    return add(counts * family.log_density(zero[0], zero) - 0.5 * add(add(jnp.moveaxis(precisions, 0, 2) * squares)))


def _bounded(variances: Array, counts: Array, ratio: Array | float) -> tuple[Array, Array]:
    """The best (regime, ...) variances that keep the bound, and whether it binds."""
    top = largest(variances)
    low = variances < ratio * top
    # Variances held up by the bound pull the largest one down.
    tied = low | (variances == top)
    top = add(tied * counts * jnp.where(low, variances / ratio, variances)) / add(tied * counts)
    return jnp.clip(variances, ratio * top, top), jnp.any(low, 0)


def _errors(model: Switching, squares: Array, counts: Array, ratio: Array | float) -> tuple[ErrorScale, Array, Array]:
    """From (response, response, regime, ...) products of residuals: the law, its log-likelihood, and if it is bound."""
    if not model.family.switches:
        squares, counts = add(squares, 2)[:, :, None], add(counts)[None]
    lower, squares = (values.swapaxes(0, 1) for values in eliminate(squares))
    counts = counts[:, None]
    variances, on_bound = _bounded(jnp.maximum(squares / jnp.maximum(counts, 1e-9), SMALLEST_VARIANCE), counts, ratio)
    log_sigma = 0.5 * jnp.log(variances)
    loglik = -add(add(counts * (log_sigma + LOG_ROOT_TWO_PI) + 0.5 * squares / variances))
    return (
        ErrorScale(log_sigma, lower) if model.mean.responses else ErrorScale(log_sigma[:, 0]),
        loglik,
        jnp.any(on_bound, 0),
    )


def _without_held(model: Switching, products: Array) -> Array:
    """The products of one response less what held coefficients explain, with zeros for their regressors."""
    flags, first, batch_axes = model.fixed_flags.mean, model.mean.switching_first, products.ndim - 3
    held = np.concatenate([flags.switching, np.tile(flags.common, (model.k, 1))], axis=1).T
    held, size = leading(held, batch_axes), len(first)
    values = jnp.where(held, permuted(model.mean.coefficients, first, 1).swapaxes(0, 1), 0)
    kept = identity(size + 1, batch_axes + 1)[:, :size] * ~held + 0 * values
    change = jnp.concatenate([kept, jnp.concatenate([-values, jnp.ones((1, *values.shape[1:]))])[:, None]], axis=1)
    return product(change.swapaxes(0, 1), product(products, change))


def regress(baseline: Switching, products: Array, counts: Array, ratio: Array | float, rounds: int = 12) -> Regressed:
    """Move the coefficients and errors of `anchor` to the fit of a rough sample.

    `products` is (column, column, regime, ...) and `counts` is (regime, ...). Common coefficients
    beside switching variances take `rounds` of reweighting.
    """
    baseline = baseline.broadcast(counts.shape[1:])
    mean, family = baseline.mean, baseline.family
    switching, common = sum(mean.switches), len(mean.common)
    if baseline.has_fixed(mean) and not mean.responses:
        products = _without_held(baseline, products)
    swept = sweep(products, switching)
    remaining = remainder(products, switching)  # a search reads only this, and the sweep is then dropped

    def weighted(weights: Array | float) -> tuple[Array, tuple[ErrorScale, Array, Array]]:
        slopes = sweep(add(remaining * weights, 2), common)[:common, common:, None]
        return slopes, _errors(baseline, _squares(remaining, slopes), counts, ratio)

    weights = 1.0
    if common and family.switches and not mean.responses:
        first = jnp.ones_like(counts)
        weights = lax.fori_loop(0, rounds, lambda _, old: jnp.exp(-2 * weighted(old)[1][0].log_sigma), first)
    shared, (errors, loglik, on_bound) = weighted(weights)
    own = swept[:switching, switching + common :] - product(swept[:switching, switching : switching + common], shared)
    own, shared = jnp.moveaxis(own, 2, 0), shared[:, :, 0]
    own, shared = (own, shared) if mean.responses else (own[:, :, 0], shared[:, 0])
    mean = dataclasses.replace(mean, switching=mean.switching + own, common=mean.common + shared)
    family = family.with_error_scale(errors)
    return Regressed(baseline.replace(mean=mean, family=family).with_fixed(baseline), loglik, on_bound)


def segment_gain(model: Switching, products: Array, counts: Array) -> Array:
    """What one regime's (column, column, ...) products add to the objective, where every coefficient switches."""
    size = len(model.mean.switches)
    squares = eliminate(remainder(products, size))[1]
    if not model.family.switches:
        return -squares[0]
    return -counts * add(jnp.log(jnp.maximum(squares / counts, SMALLEST_VARIANCE)))
