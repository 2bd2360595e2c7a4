"""`jax.random` for arrays of keys. The axes of the keys come last in each result."""

import jax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import map_batch


def split(key: Array, count: int = 2) -> Array:
    return map_batch(lambda one: jax.random.split(one, count), key.ndim, key)


def uniform(key: Array, shape: tuple[int, ...], minval: float = 0.0) -> Array:
    return map_batch(lambda one: jax.random.uniform(one, shape, minval=minval), key.ndim, key)


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    return map_batch(lambda one: jax.random.normal(one, shape), key.ndim, key)
