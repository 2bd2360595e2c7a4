"""The forward and backward recursions of a Markov chain, in parallel over time (Särkkä and García-Fernández 2021).

Both are running products of matrices. Matrix multiplication is associative, so T periods take about 2 log2(T) steps.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest

_EXPONENT_OF_ZERO = -(2**40)


def binary_exponent(values: Array) -> Array:
    """The floor of log2 of positive numbers, read from their bits."""
    return (lax.bitcast_convert_type(lax.stop_gradient(values), jnp.int64) >> 52) - 1023


def two_to_the(exponents: Array) -> Array:
    """Exact powers of two, for exponents up to 1023. The exponent -1023 gives 0."""
    return lax.bitcast_convert_type((exponents + 1023) << 52, float)


class _Scaled(NamedTuple):
    """A matrix for each period, whose row i is `rows[:, i] * 2 ** exponents[:, i]`.

    One scale for a whole matrix would not do. Where moves are forbidden, the only row that the chain can be in may be
    smaller than another by more than a float can hold.
    """

    rows: Array  # (time, from, to, ...)
    exponents: Array  # (time, from, ...)


def _product(left: _Scaled, right: _Scaled) -> _Scaled:
    """Each period's product, scaled so that the largest term of each row is near 1."""
    sizes = jnp.where(left.rows > 0, binary_exponent(left.rows), _EXPONENT_OF_ZERO) + right.exponents[:, None]
    top = largest(sizes, 2)
    weights = left.rows * two_to_the(jnp.clip(right.exponents[:, None] - top[:, :, None], -1023, 1023))
    return _normalised(add(weights[:, :, :, None] * right.rows[:, None], 2), left.exponents + top)


def _normalised(rows: Array, exponents: Array | int) -> _Scaled:
    totals = add(rows, 2)
    own = binary_exponent(totals)
    exponents = jnp.where(totals > 0, jnp.maximum(exponents + own, _EXPONENT_OF_ZERO), _EXPONENT_OF_ZERO)
    return _Scaled(rows * two_to_the(-own)[:, :, None], exponents)


def forward_and_backward(initial: Array, steps: Array) -> tuple[Array, Array]:
    """The filtered distribution of period t - 1, and f(later y | regime in t) up to a factor, for each period t.

    `steps` is (time, from, to, ...): each transition probability times the density in the regime that it enters.
    """
    # The backward recursion is the forward one on the transposed steps in reverse, so one scan serves both.
    ones = jnp.ones_like(steps[:1])
    forward = jnp.concatenate([ones * initial, steps[:-1]])
    backward = jnp.concatenate([ones, steps[:0:-1].swapaxes(1, 2)])
    products = lax.associative_scan(_product, _normalised(jnp.stack([forward, backward], 3), 0))
    vectors = products.rows[:, 0]  # every row is the same, as in the first matrix
    vectors = vectors / add(vectors, 1)[:, None]
    return vectors[:, :, 0], vectors[::-1, :, 1]
