"""A fast argsort along the time axis, for each batch element."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import as_one_kernel, leading, row_of
from jaxswitch.core.runtime.plan import plan

_MIN_NETWORK_BATCH = 16  # smaller batches use XLA's sort


def _bitonic_sort(keys: Array) -> Array:
    """Batcher's sorting network. The pairs compared do not depend on the values, so a batch is sorted at once."""
    levels = (len(keys) - 1).bit_length()
    stages = [
        (bit, 2 ** (bit + 1) - 1 if bit == top else 2**bit) for top in range(levels) for bit in range(top, -1, -1)
    ]

    def stage(keys: Array, setting: Array) -> tuple[Array, None]:
        bit, mask = setting

        def pair(number: Array) -> tuple[Array, Array]:
            """The two rows to compare. A row whose partner would lie past the end is paired with itself."""
            low = jnp.minimum(number + ((number >> bit) << bit), len(keys) - 1)
            return low, jnp.where((low ^ mask < len(keys)) & (low ^ mask > low), low ^ mask, low)

        def exchange(number: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            keys, a, b = state
            for position, row in zip(pair(number), (jnp.minimum(a, b), jnp.maximum(a, b))):
                keys = lax.dynamic_update_index_in_dim(keys, row, position, 0, allow_negative_indices=False)
            # Reading ahead, after the writes, lets XLA update the array in place.
            low, high = pair(number + 1)
            return keys, row_of(keys, low), row_of(keys, high)

        n_pairs = ((len(keys) >> (bit + 1)) << bit) + jnp.minimum(len(keys) & ((2 << bit) - 1), 1 << bit)
        low, high = pair(0 * bit)
        keys, _, _ = lax.fori_loop(0, n_pairs, exchange, (keys, row_of(keys, low), row_of(keys, high)))
        return keys, None

    return as_one_kernel(lambda first: lax.scan(stage, first, np.array(stages))[0], keys)


def ascending(values: Array) -> Array:
    """The indices that sort (time, batch) values along time, ignoring the last few bits of each value.

    Sorting a single integer key is by far the fastest way, so those bits are replaced by the row's index.
    """
    index_bits = len(values).bit_length()
    bits = lax.bitcast_convert_type(values, jnp.int64)
    keys = jnp.where(bits < 0, ~bits ^ jnp.iinfo(jnp.int64).min, bits)  # integers in the same order as the floats
    keys = ((keys >> index_bits) << index_bits) | leading(jnp.arange(len(values)), 1)
    if values.shape[1] >= _MIN_NETWORK_BATCH and not plan().wide:
        keys = _bitonic_sort(keys)
    else:
        keys = lax.sort(keys.T, is_stable=False).T
    return keys & ((1 << index_bits) - 1)
