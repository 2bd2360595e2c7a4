"""The best Gaussian regression when regimes are given, from each regime's cross-products."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.linalg import apply, outer, sweep
from jaxswitch.numerics.loops import add, largest
from jaxswitch.numerics.vectors import permuted
from jaxswitch.parts.gaussian import LOG_ROOT_TWO_PI, Gaussian
from jaxswitch.parts.regimes import Regimes
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

SMALLEST_VARIANCE = 1e-12  # of the linear model's; only an exact fit reaches it


class Regressed(NamedTuple):
    switching: Array
    common: Array
    variances: Array
    loglik: Array
    on_bound: Array

    def as_model(self, like: Switching, regimes: Regimes) -> Switching:
        ar = jnp.zeros((*like.mean.ar.shape[:2], *self.loglik.shape))
        mean = dataclasses.replace(like.mean, switching=self.switching, common=self.common, ar=ar)
        return Switching(regimes, mean, Gaussian(0.5 * jnp.log(self.variances)))


def regression_columns(model: Switching, sample: Sample) -> Array:
    """[switching x, common x, y], zero in masked rows: the order that `regress` expects."""
    x = permuted(sample.x, model.mean.switching_first, 1)
    return jnp.concatenate([x, sample.y[:, None]], axis=1) * sample.mask[:, None]


def _variances(model: Switching, squares: Array, counts: Array, ratio: Array | float) -> tuple[Array, Array]:
    if not model.family.switches:
        squares, counts = add(squares)[None], add(counts)[None]
    variances = jnp.maximum(squares / jnp.maximum(counts, 1e-9), SMALLEST_VARIANCE)
    top = largest(variances)
    low = variances < ratio * top
    # Variances held up by the bound pull the largest one down.
    tied = low | (variances == top)
    top = add(tied * counts * jnp.where(low, variances / ratio, variances)) / add(tied * counts)
    return jnp.clip(variances, ratio * top, top), low.any(0)


def regress(model: Switching, products: Array, counts: Array, ratio: Array | float, rounds: int = 12) -> Regressed:
    """`products` is (column, column, regime, ...) and `counts` is (regime, ...).

    The answer is exact, except that common coefficients beside switching variances take `rounds`
    of reweighting.
    """
    switching, common = sum(model.mean.switches), len(model.mean.common)
    swept = sweep(products, switching)
    remaining = swept[switching:, switching:]

    def reweighted(variances: Array) -> tuple[Array, Array, Array, Array]:
        slopes = sweep(add(remaining / variances, 2), common)[:common, -1]
        residual = jnp.concatenate([-slopes, jnp.ones_like(counts[:1])])[:, None]
        squares = add(add(remaining * outer(residual, residual)))
        return *_variances(model, squares, counts, ratio), residual, squares

    variances = jnp.ones_like(counts[: len(model.family.log_sigma)])
    if common and model.family.switches:
        variances = lax.fori_loop(0, rounds, lambda _, old: reweighted(old)[0], variances)
    variances, on_bound, residual, squares = reweighted(variances)
    loglik = -add(counts * (0.5 * jnp.log(variances) + LOG_ROOT_TWO_PI) + 0.5 * squares / variances)
    own = apply(swept[:switching, switching:], residual).swapaxes(0, 1)
    return Regressed(own, -residual[:common, 0], variances, loglik, on_bound)
