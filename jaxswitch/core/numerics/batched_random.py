"""`jax.random` for arrays of keys. The axes of the keys come last in each result."""

import jax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import map_batch


def split(key: Array, count: int = 2) -> Array:
    """Split each key into `count` keys: (count, *batch)."""
    return map_batch(lambda key: jax.random.split(key, count), key.ndim, key)


def uniform(key: Array, shape: tuple[int, ...], minval: float = 0.0) -> Array:
    """Uniform draws between `minval` and 1: (*shape, *batch)."""
    return map_batch(lambda key: jax.random.uniform(key, shape, minval=minval), key.ndim, key)


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws: (*shape, *batch)."""
    return map_batch(lambda key: jax.random.normal(key, shape), key.ndim, key)
