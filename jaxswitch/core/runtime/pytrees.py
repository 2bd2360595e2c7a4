"""Between a pytree of parameters and one flat vector, keeping any trailing batch axes."""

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


def _own_shape(leaf: Array, batch_axes: int) -> tuple[int, ...]:
    return leaf.shape[: leaf.ndim - batch_axes]


def size_of(tree: Any, batch_axes: int = 0) -> int:
    return sum(math.prod(_own_shape(leaf, batch_axes)) for leaf in jax.tree.leaves(tree))


def flatten(tree: Any, batch_axes: int = 0) -> Array:
    """The leaves end to end: (parameter, *batch)."""
    leaves = jax.tree.leaves(tree)
    batch = jnp.broadcast_shapes(*(leaf.shape[leaf.ndim - batch_axes :] for leaf in leaves))
    full = [jnp.broadcast_to(leaf, _own_shape(leaf, batch_axes) + batch) for leaf in leaves if leaf.size]
    return jnp.concatenate([leaf.reshape(-1, *batch) for leaf in full])


def unflatten(template: Tree, vector: Array, batch_axes: int = 0) -> Tree:
    """A tree shaped as `like`, which has `batch_axes` of its own, with the batch axes of `vector`."""
    leaves, structure = jax.tree.flatten(template)
    shapes = [_own_shape(leaf, batch_axes) for leaf in leaves]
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
    lanes = max(leaf.shape[-1] for leaf in leaves)
    mapped = jax.vmap(
        lambda *own: map_batch(function, batch_axes - 1, *jax.tree.unflatten(structure, own)),
        [-1 if leaf.shape[-1] == lanes else None for leaf in leaves],
        -1,
    )
    return mapped(*(leaf if leaf.shape[-1] == lanes else leaf[..., 0] for leaf in leaves))


def joined(trees: Sequence[Tree]) -> Tree:
    """Blocks of results, end to end."""
    return jax.tree.map(lambda *blocks: np.concatenate(blocks, -1), *trees)


def jacobian(function: Callable[[Array], Tree], point: Array) -> Tree:
    """For a function that keeps lanes apart, at a (parameter, lane) point: each output gains that parameter axis."""
    units = jnp.broadcast_to(jnp.eye(len(point))[:, :, None], (len(point), *point.shape))
    return jax.vmap(lambda unit: jax.jvp(function, (point,), (unit,))[1], out_axes=-2)(units)


def by_state(values: Array, states: int) -> Array:
    """Values by regime, repeated for each of its states. One value for all regimes stays one."""
    return jnp.repeat(values, states // len(values), axis=0) if len(values) > 1 else values


def folded(values: Array, count: int, axis: int = 0) -> Array:
    """Sums over `count` equal stretches of an axis, such as from states to their regimes."""
    return add(values.reshape(*values.shape[:axis], count, -1, *values.shape[axis + 1 :]), axis + 1)


def taken(values: Array, order: Array) -> Array:
    """Reorder the first axis, lane by lane. `order` is (position, *batch)."""
    if not values.size:
        return jnp.zeros((len(order), *values.shape[1:]))
    return jnp.take_along_axis(
        values, jnp.expand_dims(order, tuple(range(1, values.ndim - order.ndim + 1))), 0, mode="clip"
    )


def permuted(array: Array, order: np.ndarray, axis: int) -> Array:
    """Reorder or pick from a short axis by slices, which fuse where a gather would not."""
    if list(order) == list(range(array.shape[axis])):
        return array
    return jnp.concatenate([lax.slice_in_dim(array, int(i), int(i) + 1, axis=axis) for i in order], axis)
