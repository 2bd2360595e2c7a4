"""Linear algebra on small matrices shaped (n, n, *batch), computed elementwise across the batch."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, as_one_kernel, leading, time_sum

_SINGULAR = 1e-11  # a pivot counts as zero below this share of its original diagonal entry
_MAX_UNROLLED = 6


def outer(a: Array, b: Array) -> Array:
    """The outer product of two (n, *batch) vectors."""
    return a[:, None] * b[None]


def sum_of_outer_products(rows: Array) -> Array:
    """The (n, n, *batch) cross-product matrix X'X of (time, n, *batch) rows."""
    return time_sum(lambda row: outer(row, row), rows)


def apply(matrix: Array, vector: Array) -> Array:
    """The matrix-vector product."""
    return add(matrix * vector[None], 1)


def product(a: Array, b: Array) -> Array:
    """The matrix product."""
    return add(a[:, :, None] * b[None], 1)


def identity(size: int, batch_axes: int) -> Array:
    """The identity matrix, with unit axes to broadcast against a batch."""
    return leading(np.eye(size), batch_axes)


def diagonal_matrix(diagonal: Array) -> Array:
    """The matrix with this (n, *batch) diagonal."""
    return identity(len(diagonal), diagonal.ndim - 1) * diagonal


def block_diagonal(blocks: list[Array]) -> Array:
    """The block-diagonal matrix of a list of square blocks, which may differ in size or be empty."""
    size, offset, total = sum(map(len, blocks)), 0, jnp.zeros(())
    for block in filter(len, blocks):
        margins = [(offset, size - offset - len(block))] * 2 + [(0, 0)] * (block.ndim - 2)
        total, offset = total + jnp.pad(block, margins), offset + len(block)
    return total


def along_diagonal(blocks: Array) -> Array:
    """The block-diagonal matrix of equally sized blocks, stacked as (block, n, n, *batch)."""
    count, size, batch = *blocks.shape[:2], blocks.shape[3:]
    same_block = leading(np.eye(count)[:, None, :, None], len(batch))
    return (same_block * blocks[:, :, None]).reshape(count * size, count * size, *batch)


def eliminate(matrix: Array) -> tuple[Array, Array]:
    """Gaussian elimination of a symmetric matrix A: find the unit lower triangular L that makes L A L' diagonal.

    Return the entries of L below its diagonal, row after row, and the diagonal of L A L'.
    """
    size = len(matrix)
    rows = list(jnp.concatenate([matrix, identity(size, matrix.ndim - 2) + 0 * matrix], axis=1))
    for i in range(size):
        rows[i + 1 :] = [row - rows[i] * row[i] / jnp.maximum(rows[i][i], 1e-200) for row in rows[i + 1 :]]
    below = jnp.concatenate([row[size : size + i] for i, row in enumerate(rows)])
    return below, jnp.stack([row[i] for i, row in enumerate(rows)])


def _reciprocal(pivot: Array, original: Array) -> Array:
    """1 / pivot, or 0 if the pivot is negligible beside the original diagonal entry."""
    usable = pivot > _SINGULAR * original + 1e-200
    return jnp.where(usable, 1 / jnp.where(usable, pivot, 1), 0)


def sweep(matrix: Array, count: int, unrolled: bool = False) -> Array:
    """The sweep operator: sweep the first `count` pivots, taking [[A, B], [B', C]] to a partial inverse.

    The result is the symmetric matrix [[-inv(A), inv(A) B], [B' inv(A), C - B' inv(A) B]].
    On the cross-products of [x, y] this leaves the coefficients in the last column and the sum of
    squared residuals in the corner. A column that depends on earlier ones gets zeros.
    """
    if count == 0:
        return matrix
    position = leading(np.arange(len(matrix)), matrix.ndim - 2)

    def step(i: Array, current: Array) -> Array:
        row, pivot, is_pivot = current[i], current[i, i], position == i
        row = jnp.where(is_pivot, -1, row)
        return jnp.where(is_pivot[:, None] | is_pivot[None], 0, current) - outer(
            row, row * _reciprocal(pivot, matrix[i, i])
        )

    if unrolled:  # for use in a loop's step, or under a derivative
        return lax.fori_loop(0, count, step, matrix, unroll=True)
    return as_one_kernel(lambda first: lax.fori_loop(0, count, step, first), matrix)


def remainder(matrix: Array, count: int) -> Array:
    """The Schur complement C - B' inv(A) B, as in the corner of `sweep`. Each step leaves a smaller matrix."""
    if count > _MAX_UNROLLED:
        return sweep(matrix, count)[count:, count:]
    rest = matrix
    for i in range(count):
        rest = rest[1:, 1:] - outer(rest[0, 1:], rest[0, 1:] * _reciprocal(rest[0, 0], matrix[i, i]))
    return rest


def inverse(matrix: Array) -> Array:
    """A generalised inverse of a positive semi-definite matrix."""
    return -sweep(matrix, len(matrix))


def inverse_root(matrix: Array, negligible: Array | float) -> Array:
    """The W that makes columns with these cross-products orthonormal. One with a `negligible` pivot becomes zero.

    LAPACK's routines can deadlock inside programs that run in parallel, so this is Gram and Schmidt's process.
    """

    def step(i: Array, current: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, root = current
        scale = jnp.where(rest[i, i] > negligible, lax.rsqrt(jnp.maximum(rest[i, i], 1e-200)), 0)
        row, column = jnp.where(np.arange(len(matrix)) > i, rest[i] * scale, 0), root[:, i] * scale
        return rest - outer(row, row), jnp.subtract(root, outer(column, row)).at[:, i].set(column)

    return lax.fori_loop(0, len(matrix), step, (matrix, jnp.eye(len(matrix))))[1]


def inverse_by_blocks(matrix: Array, count: int, size: int) -> Array:
    """`inverse` for a block-diagonal matrix that has `count` blocks of this `size`, and then one block of any size."""
    blocks = jnp.stack([matrix[i : i + size, i : i + size] for i in range(0, count * size, size)], axis=2)
    rest = matrix[count * size :, count * size :]
    return block_diagonal([along_diagonal(jnp.moveaxis(inverse(blocks), 2, 0)), inverse(rest)])
