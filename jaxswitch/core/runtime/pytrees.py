"""Flattening, indexing, mapping and reordering pytrees and arrays whose batch axes come last."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add

Tree = TypeVar("Tree")


def _unbatched_shape(leaf: Array, batch_axes: int) -> tuple[int, ...]:
    return leaf.shape[: leaf.ndim - batch_axes]


def size_of(tree: Any, batch_axes: int = 0) -> int:
    """The number of scalars in a pytree, for one batch element."""
    return sum(math.prod(_unbatched_shape(leaf, batch_axes)) for leaf in jax.tree.leaves(tree))


def flatten(tree: Any, batch_axes: int = 0) -> Array:
    """Concatenate the leaves into one (parameter, *batch) array."""
    leaves = jax.tree.leaves(tree)
    batch = jnp.broadcast_shapes(*(leaf.shape[leaf.ndim - batch_axes :] for leaf in leaves))
    full = [jnp.broadcast_to(leaf, _unbatched_shape(leaf, batch_axes) + batch) for leaf in leaves if leaf.size]
    return jnp.concatenate([leaf.reshape(-1, *batch) for leaf in full])


def unflatten(template: Tree, vector: Array, batch_axes: int = 0) -> Tree:
    """The inverse of `flatten`: a pytree shaped like `template`, with the values and batch axes of `vector`.

    `batch_axes` is the number of batch axes that the template has.
    """
    leaves, structure = jax.tree.flatten(template)
    shapes = [_unbatched_shape(leaf, batch_axes) for leaf in leaves]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    pieces = [vector[end - math.prod(s) : end].reshape(s + vector.shape[1:]) for s, end in zip(shapes, ends)]
    return jax.tree.unflatten(structure, pieces)


def index_batch(tree: Tree, index: Any) -> Tree:
    """Index the last axis of every array."""
    if isinstance(index, np.ndarray) and index.dtype.kind == "i":
        return jax.tree.map(lambda a: a.take(index, axis=-1), tree)  # indexing would leave that axis first in memory
    return jax.tree.map(lambda a: a[..., index], tree)


def map_batch(function: Callable[..., Any], batch_axes: int, *arguments: Any) -> Any:
    """Map a function of one sample over the last axes. An array whose axis has length 1 is shared."""
    if not batch_axes:
        return function(*arguments)
    leaves, structure = jax.tree.flatten(arguments)
    batch_size = max(leaf.shape[-1] for leaf in leaves)
    mapped = jax.vmap(
        lambda *slices: map_batch(function, batch_axes - 1, *jax.tree.unflatten(structure, slices)),
        [-1 if leaf.shape[-1] == batch_size else None for leaf in leaves],
        -1,
    )
    return mapped(*(leaf if leaf.shape[-1] == batch_size else leaf[..., 0] for leaf in leaves))


def joined(trees: Sequence[Tree]) -> Tree:
    """Concatenate the results of several blocks along the batch axis."""
    return jax.tree.map(lambda *blocks: np.concatenate(blocks, -1), *trees)


def jacobian(function: Callable[[Array], Tree], point: Array) -> Tree:
    """The forward-mode Jacobian, at a (parameter, batch) point, of a function that treats batch elements separately.

    Each output gains a parameter axis just before its batch axis.
    """
    tangents = jnp.broadcast_to(jnp.eye(len(point))[:, :, None], (len(point), *point.shape))
    return jax.vmap(lambda tangent: jax.jvp(function, (point,), (tangent,))[1], out_axes=-2)(tangents)


def by_state(values: Array, states: int) -> Array:
    """Repeat each regime's value for every state of that regime. A single value shared by all is left as it is."""
    return jnp.repeat(values, states // len(values), axis=0) if len(values) > 1 else values


def folded(values: Array, count: int, axis: int = 0) -> Array:
    """Split an axis into `count` equal groups and sum within each, as when summing states into their regimes."""
    return add(values.reshape(*values.shape[:axis], count, -1, *values.shape[axis + 1 :]), axis + 1)


def taken(values: Array, order: Array) -> Array:
    """Reorder the first axis separately for each batch element. `order` is (position, *batch)."""
    if not values.size:
        return jnp.zeros((len(order), *values.shape[1:]))
    return jnp.take_along_axis(
        values, jnp.expand_dims(order, tuple(range(1, values.ndim - order.ndim + 1))), 0, mode="clip"
    )


def permuted(array: Array, order: np.ndarray, axis: int) -> Array:
    """Take the positions `order` from a short axis. It uses slices, which XLA fuses, instead of a gather."""
    if list(order) == list(range(array.shape[axis])):
        return array
    return jnp.concatenate([lax.slice_in_dim(array, int(i), int(i) + 1, axis=axis) for i in order], axis)
