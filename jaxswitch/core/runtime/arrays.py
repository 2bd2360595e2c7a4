"""The array type. Compiled code takes and returns NumPy's, and is traced with JAX's."""

import jax
import numpy as np

Array = jax.Array | np.ndarray
