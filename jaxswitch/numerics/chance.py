"""The numbers of `jax.random.uniform` and `normal`, several times sooner.

On a CPU JAX runs Threefry's rounds as a loop over whole arrays. Written out, they fuse into one pass.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.special import normal_quantile
from jaxswitch.numerics.vectors import each_lane

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def halves(key: Array) -> Array:
    """`jax.random.split`, for each of an array of keys."""
    return each_lane(jax.random.split, key.ndim, key)


def uniforms(key: Array, shape: tuple[int, ...], least: float = 0.0) -> Array:
    """From `least` up to 1. The axes of an array of keys come last."""
    words = jnp.moveaxis(jax.random.key_data(key), -1, 0)
    keys = (words[0], words[1], words[0] ^ words[1] ^ np.uint32(0x1BD11BDA))
    high, low = keys[0], keys[1] + jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape + (1,) * key.ndim)
    for turn in range(1, 6):
        for bits in _ROTATIONS[1 - turn % 2]:
            high = high + low
            low = high ^ (low << bits | low >> (32 - bits))
        high, low = high + keys[turn % 3], low + keys[(turn + 1) % 3] + turn
    fraction = high.astype(jnp.uint64) << 20 | low.astype(jnp.uint64) >> 12
    unit = lax.bitcast_convert_type(fraction | np.float64(1).view(np.uint64), float) - 1
    return jnp.maximum(unit * (1 - least) + least, least)


def normals(key: Array, shape: tuple[int, ...]) -> Array:
    signed = uniforms(key, shape, np.nextafter(-1, 0))
    return normal_quantile(0.5 - 0.5 * jnp.abs(signed), signed > 0)
