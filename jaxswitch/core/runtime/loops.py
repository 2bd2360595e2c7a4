"""Loops and sums in the forms that the device runs fastest when the batch axis is last."""

import contextvars
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.plan import plan

if jax.__version_info__ < (0, 11):  # later versions do not need it, and may remove it
    from jax.experimental.xla_metadata import set_xla_metadata

_LONGEST_UNROLLED = 8
_in_kernel = contextvars.ContextVar("in_kernel", default=False)


def as_one_kernel(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` as a single CPU kernel. It must contain no sort or scatter.

    JAX 0.10 otherwise dispatches every operation of every loop step separately, which is three
    times slower. Later versions build such a kernel by themselves.
    """
    if jax.__version_info__ >= (0, 11) or plan().wide or _in_kernel.get():
        return function(*args)
    token = _in_kernel.set(True)
    try:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    finally:
        _in_kernel.reset(token)
    inputs = [jnp.asarray(a) for a in (*traced.consts, *jax.tree.leaves(args))]

    @jax.jit
    def kernel(*nonempty: Array) -> tuple[Any, Any]:
        remaining = iter(nonempty)
        values = [next(remaining) if a.size else jnp.zeros(a.shape, a.dtype) for a in inputs]
        n_consts = len(traced.consts)
        outputs = jax.core.eval_jaxpr(traced.jaxpr, values[:n_consts], *values[n_consts:])
        return outputs, sum(a[(0,) * a.ndim].astype(float) for a in nonempty)

    # XLA aborts on a kernel with an unused input. So the witness depends on every input, and the
    # barriers keep constant inputs from being folded in and the witness from being dropped.
    outputs, witness = kernel(*lax.optimization_barrier([a for a in inputs if a.size]))
    witness = set_xla_metadata(witness, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(shapes), lax.optimization_barrier((outputs, witness))[0])


def scan(step: Callable[[Any, Any], Any], first: Any, periods: Any, reverse: bool = False) -> Any:
    """`lax.scan` for a cheap step over many periods: a single kernel on a CPU, and partly unrolled on a GPU."""
    return as_one_kernel(functools.partial(lax.scan, step, reverse=reverse, unroll=plan().unroll), first, periods)


def time_sum(term: Callable[[Any], Any], periods: Any) -> Any:
    """The sum of `term(period)` over the first axis of `periods`. Both may be pytrees.

    On a CPU a loop never stores the terms, and is three times as fast as XLA's reduction.
    """
    if plan().wide:
        return jax.tree.map(lambda terms: terms.sum(0, dtype=terms.dtype), jax.vmap(term)(periods))
    term = jax.jit(term)
    one_period = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), periods)
    zero = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(term, one_period))
    return scan(lambda total, period: (jax.tree.map(lax.add, total, term(period)), None), zero, periods)[0]


def backward_sum(step: Callable[[Any, Any], tuple[Any, Any]], last: Any, periods: Any) -> tuple[Any, Any]:
    """Run `step(carry, period) -> (carry, term)` backwards in time. Return the last carry and the terms' sum."""
    step = jax.jit(step)
    shapes = jax.eval_shape(step, last, jax.tree.map(lambda a: a[0], periods))[1]

    def accumulate(state: tuple[Any, Any], period: Any) -> tuple[tuple[Any, Any], None]:
        carry, term = step(state[0], period)
        return (carry, jax.tree.map(lax.add, state[1], term)), None

    return scan(accumulate, (last, jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)), periods, True)[0]


def running_sum(term: Callable[[Any], Array], periods: Any) -> Array:
    """Cumulative sums, shaped (time + 1, ...): entry t is the sum of `term(period)` over the first t periods."""
    if plan().wide:
        return jnp.cumulative_sum(jax.vmap(term)(periods), axis=0, include_initial=True)
    length = len(jax.tree.leaves(periods)[0])
    first = jax.eval_shape(term, jax.tree.map(lambda a: a[0], periods))

    def step(total: Array, t: Array) -> tuple[Array, Array]:
        return total + term(jax.tree.map(lambda a: row_of(a, jnp.minimum(t, length - 1)), periods)), total

    return scan(step, jnp.zeros(first.shape, first.dtype), jnp.arange(length + 1))[1]


def each_period(function: Callable[[Any], Any], periods: Any) -> Any:
    """`function(period)` for every period, stacked. A CPU's loop stores values that XLA would compute again."""
    if plan().wide:
        return jax.vmap(function)(periods)
    return scan(lambda _, period: (None, function(period)), None, periods)[1]


def running_extreme(values: Array, highest: bool, reverse: bool = False) -> Array:
    """The highest or lowest of the values up to each period, or with `reverse` from each period on."""
    if plan().wide:
        return (lax.cummax if highest else lax.cummin)(jnp.asarray(values), reverse=reverse)
    extreme = lax.max if highest else lax.min
    return scan(lambda so_far, value: (extreme(so_far, value),) * 2, values[-1 if reverse else 0], values, reverse)[1]


def mapped(function: Callable[[Any], Any], items: Any, at_once: int | None = None) -> Any:
    """`function(item)` for each costly item, stacked: in turn on a CPU, and on a GPU all or `at_once` at a time."""
    if not plan().wide:
        return lax.map(function, items)
    return jax.vmap(function)(items) if at_once is None else lax.map(function, items, batch_size=at_once)


def row_of(array: Array, position: Array) -> Array:
    """`array[position]` without the checks of ordinary indexing. The position must be in range."""
    return lax.dynamic_index_in_dim(array, position, keepdims=False, allow_negative_indices=False)


def fold(combine: Callable[[Array, Array], Array], array: Array, axis: int = 0) -> Array:
    """Reduce a short axis by combining its slices one by one, which XLA can fuse with neighbouring operations."""
    slices = [lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis])]
    return functools.reduce(combine, slices)


def add(array: Array, axis: int = 0) -> Array:
    """The sum along an axis of regimes or regressors, unrolled if the axis is short."""
    if 0 < array.shape[axis] <= _LONGEST_UNROLLED:
        return fold(operator.add, array, axis)
    return array.sum(axis)


def largest(array: Array, axis: int = 0) -> Array:
    """The maximum along an axis of regimes or states, computed by elementwise operations that fuse."""
    while (size := array.shape[axis]) > _LONGEST_UNROLLED:
        halves = (lax.slice_in_dim(array, first, first + (size + 1) // 2, axis=axis) for first in (0, size // 2))
        array = lax.max(*halves)
    return fold(lax.max, array, axis)


def entry(array: Array, position: Array) -> Array:
    """`array[position]`, with a position for each batch element. A first axis of length 1 serves every position.

    A short axis is read with `where`, because a gather would keep neighbouring operations from being vectorised.
    """
    if len(array) > _LONGEST_UNROLLED:
        index = jnp.reshape(position, (1,) * (array.ndim - jnp.ndim(position)) + jnp.shape(position))
        return jnp.take_along_axis(jnp.asarray(array), index % len(array), 0)[0]
    chosen = array[0]
    for i in range(1, len(array)):
        chosen = jnp.where(position == i, array[i], chosen)
    return chosen


def leading(array: Any, batch_axes: int) -> Array:
    """`array` with unit axes appended, so that it broadcasts against batch-last values."""
    array = jnp.asarray(array)
    return array.reshape(array.shape + (1,) * batch_axes)


def select(condition: Array | bool, chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` on each pair of leaves of two pytrees. The condition may differ by batch element."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def gather_batch(tree: Any, indices: Array) -> Any:
    """Gather along the last axis of every array in a pytree."""
    return jax.tree.map(lambda a: jnp.take(a, indices, axis=-1, mode="clip"), tree)
