"""Putting each lane's rows in order."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import as_one_kernel, leading, row_of

_FEWEST_LANES = 16


def _by_network(keys: Array) -> Array:
    """Batcher's bitonic sort. Which rows meet does not depend on their values, so all lanes go at once."""
    levels = (len(keys) - 1).bit_length()
    stages = [
        (bit, 2 ** (bit + 1) - 1 if bit == top else 2**bit) for top in range(levels) for bit in range(top, -1, -1)
    ]

    def stage(keys: Array, setting: Array) -> tuple[Array, None]:
        bit, mask = setting

        def pair(number: Array) -> tuple[Array, Array]:
            """The rows that meet; a row whose partner would lie past the end meets itself."""
            low = jnp.minimum(number + (number >> bit << bit), len(keys) - 1)
            return low, jnp.where((low ^ mask < len(keys)) & (low ^ mask > low), low ^ mask, low)

        def exchange(number: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            keys, a, b = state
            for position, row in zip(pair(number), (jnp.minimum(a, b), jnp.maximum(a, b))):
                keys = lax.dynamic_update_index_in_dim(keys, row, position, 0, allow_negative_indices=False)
            # Reading ahead, after the writes, lets XLA update the array in place.
            low, high = pair(number + 1)
            return keys, row_of(keys, low), row_of(keys, high)

        count = (len(keys) >> bit + 1 << bit) + jnp.minimum(len(keys) & (2 << bit) - 1, 1 << bit)
        return lax.fori_loop(0, count, exchange, (keys, *(row_of(keys, position) for position in pair(0 * bit))))[
            0
        ], None

    return as_one_kernel(lambda first: lax.scan(stage, first, np.array(stages))[0], keys)


def ascending(values: Array) -> Array:
    """The order of (time, lane) values, but for the last bits of each. Sorting one integer key is far the fastest."""
    spare, bits = len(values).bit_length(), lax.bitcast_convert_type(values, jnp.int64)
    keys = jnp.where(bits < 0, ~bits ^ jnp.iinfo(jnp.int64).min, bits) >> spare << spare
    keys = keys | leading(jnp.arange(len(values)), 1)
    together = values.shape[1] >= _FEWEST_LANES and jax.default_backend() == "cpu"
    return (_by_network(keys) if together else lax.sort(keys.T, is_stable=False).T) & (1 << spare) - 1
