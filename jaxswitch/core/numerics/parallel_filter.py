"""The forward and backward recursions of a Markov chain, in parallel over time (Särkkä and García-Fernández 2021).

Both are running products of matrices. Matrix multiplication is associative, so T periods take about 2 log2(T) steps.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest

_LOG_OF_ZERO = -1e30  # finite, so that differences of it are defined


class _Scaled(NamedTuple):
    """A matrix for each period, up to a factor: its row i is `rows[:, i] * exp(log_scales[:, i])`.

    One scale for a whole matrix would not do. Where moves are forbidden, the only row that the chain can be in may be
    smaller than another by more than a float can hold. Nor would powers of two: XLA may work a sum out twice with
    different rounding, and a sum near 1 would then get two exponents.
    """

    rows: Array  # (time, from, to, ...)
    log_scales: Array  # (time, from, ...)


def _normalised(rows: Array, log_scales: Array | float) -> _Scaled:
    """The same matrices with rows that sum to 1 or 0. Any scale would be as right, so it has no derivative."""
    totals = lax.stop_gradient(add(rows, 2))
    divisors = jnp.where(totals > 0, totals, 1)
    log_scales = jnp.where(totals > 0, log_scales + jnp.log(divisors), _LOG_OF_ZERO)
    return _Scaled(rows / divisors[:, :, None], log_scales - largest(log_scales, 1)[:, None])


def _product(left: _Scaled, right: _Scaled) -> _Scaled:
    """Each period's product. A row of it is a weighted mean of the rows of `right` that it can reach."""
    reached = jnp.where(left.rows > 0, right.log_scales[:, None], _LOG_OF_ZERO)
    top = largest(reached, 2)
    weights = _normalised(left.rows * jnp.exp(reached - top[:, :, None]), left.log_scales + top)
    return weights._replace(rows=add(weights.rows[:, :, :, None] * right.rows[:, None], 2))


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
