"""A regression with its coefficients and variance integrated out, and the prior on how many terms it has.

The variance is inverse gamma, worth one observation of variance `scale`. Given it, each coefficient is
normal with the variance over `precision`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln

from jaxswitch.core.runtime.arrays import Array


class Prior(NamedTuple):
    scale: Array
    precision: Array


def nested_fits(products: Array, kept: Array, prior: Prior) -> tuple[Array, Array]:
    """For the `kept` among the first 1, 2, ... columns: the log of the Occam factor, and the penalised squares of y.

    `products` are the cross-products of the columns and then y.
    """
    size, kept = len(kept), jnp.append(kept, True)
    matrix = products * kept * kept[:, None] + prior.precision * np.diag(np.arange(size + 1) < size)

    def eliminate(matrix: Array, i: Array) -> tuple[Array, tuple[Array, Array]]:
        row = matrix[i]
        pivot = jnp.maximum(row[i], prior.precision)
        matrix = matrix - row[:, None] * (row / pivot)
        return matrix, (pivot, matrix[-1, -1])

    pivots, squares = lax.scan(eliminate, matrix, np.arange(size))[1]
    return running(-0.5 * jnp.log(pivots / prior.precision)), jnp.maximum(squares, 0)


def running(values: Array) -> Array:
    """Cumulative sums of a few values, in a form that fuses."""
    return (np.tri(len(values)) * values).sum(1)


def log_evidence(occam: Array, squares: Array, rows: Array, prior: Prior) -> Array:
    """The log marginal likelihood."""
    shape = 0.5 * (1 + rows)
    level = gammaln(shape) - shape * np.log(np.pi) + 0.5 * jnp.log(prior.scale)
    return occam + level - shape * jnp.log(prior.scale + squares)


def log_poisson(mean: Array, most: int) -> Array:
    """The law of a count from 0 to `most`."""
    counts = np.arange(most + 1)
    return jax.nn.log_softmax(counts * jnp.log(mean) - np.cumsum(np.log(np.maximum(counts, 1))))


def nth(flags: Array, uniform: Array) -> Array:
    """Flags with one of the true ones left, chosen evenly."""
    ranks = running(flags.astype(float))
    return flags & (ranks == jnp.floor(uniform * ranks[-1]) + 1)


def draw_coefficients(
    products: np.ndarray, kept: np.ndarray, rows: np.ndarray, prior: Prior, common: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """From their exact posterior, for (draw, regime) models: the coefficients, and the standard deviations."""
    size, cross = kept.shape[-1], (products[..., :-1, -1] * kept)[..., None]
    matrix = products[..., :-1, :-1] * kept[..., None] * kept[..., None, :] + prior.precision * np.eye(size)
    noise = np.linalg.cholesky(matrix) @ rng.normal(size=cross.shape)
    mean, deviation = np.moveaxis(np.linalg.solve(matrix, np.concatenate([cross, noise], -1)), -1, 0)
    squares = np.maximum(products[..., -1, -1] - (mean * cross[..., 0]).sum(-1), 0)
    squares, rows = (a.sum(1, keepdims=True) if common else a for a in (squares, rows))
    sigma = np.sqrt((prior.scale + squares) / rng.chisquare(1 + rows)) * np.ones(kept.shape[:2])
    return (mean + sigma[..., None] * deviation) * kept, sigma
