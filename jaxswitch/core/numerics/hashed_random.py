"""Random numbers for an optimiser's starts, by hashing.

A start needs no statistical quality, and a hash compiles far faster than one of JAX's generators.
"""

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add

_GOLDEN = np.uint32(0x9E3779B9)


def hashed_uniform(integers: Array) -> Array:
    """Map 32-bit integers to (0, 1) by MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        integers = (integers ^ (integers >> shift)) * np.uint32(factor)
    return ((integers ^ (integers >> 16)).astype(float) + 0.5) / 2**32


class HashedRandom:
    """A stream of random arrays for each batch element, fixed by its seed and the number of its start."""

    def __init__(self, seed: Array | np.uint32, number: Array) -> None:
        self._key = (hashed_uniform(seed * _GOLDEN + number.astype(jnp.uint32)) * 2**32).astype(jnp.uint32)
        self._used = 0

    def uniform(self, *shape: int) -> Array:
        counters = self._used + np.arange(int(np.prod(shape)), dtype=np.uint32).reshape(*shape, 1)
        self._used += counters.size
        return hashed_uniform(self._key + counters * _GOLDEN)

    def signed(self, *shape: int) -> Array:
        """Uniform between -1 and 1."""
        return 2 * self.uniform(*shape) - 1

    def log_uniform(self, low: Array | float, high: Array | float, *shape: int) -> Array:
        return low * jnp.exp(self.uniform(*shape) * jnp.log(high / low))

    def direction(self, count: int, size: int) -> Array:
        """(count, size, batch) unit vectors, which lean towards the axes."""
        vectors = self.signed(count, size) ** 3
        return vectors / jnp.sqrt(add(vectors**2, 1))[:, None]
