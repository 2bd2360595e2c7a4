"""The array type: compiled functions take and return NumPy arrays, and are traced with JAX arrays."""

import jax
import numpy as np

Array = jax.Array | np.ndarray
