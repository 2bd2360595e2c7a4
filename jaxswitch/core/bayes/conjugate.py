"""Conjugate normal regression: its marginal likelihood and posterior, and the prior on its number of terms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln

from jaxswitch.core.runtime.arrays import Array


class Prior(NamedTuple):
    """A normal-inverse-gamma prior.

    The error variance is inverse gamma, with the weight of one observation whose variance is `scale`. Given the error
    variance, each coefficient is normal with mean zero and that variance divided by `precision`.
    """

    scale: Array
    precision: Array


def nested_fits(cross_products: Array, kept: Array, prior: Prior) -> tuple[Array, Array]:
    """Regress y on the first 1, 2, ... columns, leaving out those not `kept`, in one Gaussian elimination.

    `cross_products` are those of the columns and then y. For each regression, return the log Occam factor,
    -log det(I + X'X / precision) / 2, and the sum of squared residuals plus the ridge penalty.
    """
    size, kept = len(kept), jnp.append(kept, True)
    matrix = cross_products * kept * kept[:, None] + prior.precision * np.diag(np.arange(size + 1) < size)

    def eliminate(matrix: Array, i: Array) -> tuple[Array, tuple[Array, Array]]:
        row = matrix[i]
        pivot = jnp.maximum(row[i], prior.precision)
        matrix = matrix - row[:, None] * (row / pivot)
        return matrix, (pivot, matrix[-1, -1])

    pivots, squares = lax.scan(eliminate, matrix, np.arange(size))[1]
    return cumulative_sum(-0.5 * jnp.log(pivots / prior.precision)), jnp.maximum(squares, 0)


def cumulative_sum(values: Array) -> Array:
    """The cumulative sums of a short vector, in a form that XLA fuses."""
    return (np.tri(len(values)) * values).sum(1)


def log_evidence(occam: Array, squares: Array, rows: Array, prior: Prior) -> Array:
    """The log marginal likelihood of a regression on `rows` observations, from the results of `nested_fits`."""
    shape = 0.5 * (1 + rows)
    constant = gammaln(shape) - shape * np.log(np.pi) + 0.5 * jnp.log(prior.scale)
    return occam + constant - shape * jnp.log(prior.scale + squares)


def log_poisson(mean: Array, largest: int) -> Array:
    """The log probabilities of 0, 1, ..., `largest` under a Poisson distribution truncated there."""
    counts = np.arange(largest + 1)
    return jax.nn.log_softmax(counts * jnp.log(mean) - np.cumsum(np.log(np.maximum(counts, 1))))


def choose_one(flags: Array, uniform: Array) -> Array:
    """A one-hot mask of one of the true `flags`, chosen by a uniform draw. It is all false if no flag is true."""
    ranks = cumulative_sum(flags.astype(float))
    return flags & (ranks == jnp.floor(uniform * ranks[-1]) + 1)


def draw_coefficients(
    cross_products: np.ndarray,
    kept: np.ndarray,
    rows: np.ndarray,
    prior: Prior,
    common_variance: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw coefficients and error standard deviations from their exact posterior, given each model.

    All arrays, and both results, have (draw, regime) as their first axes.
    """
    size, xy = kept.shape[-1], (cross_products[..., :-1, -1] * kept)[..., None]
    matrix = cross_products[..., :-1, :-1] * kept[..., None] * kept[..., None, :] + prior.precision * np.eye(size)
    noise = np.linalg.cholesky(matrix) @ rng.normal(size=xy.shape)
    mean, deviation = np.moveaxis(np.linalg.solve(matrix, np.concatenate([xy, noise], -1)), -1, 0)
    squares = np.maximum(cross_products[..., -1, -1] - (mean * xy[..., 0]).sum(-1), 0)
    if common_variance:
        squares, rows = squares.sum(1, keepdims=True), rows.sum(1, keepdims=True)
    sigma = np.sqrt((prior.scale + squares) / rng.chisquare(1 + rows)) * np.ones(kept.shape[:2])
    return (mean + sigma[..., None] * deviation) * kept, sigma
