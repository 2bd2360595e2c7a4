"""Normal errors."""

import math

from jax.scipy.special import erfc

from jaxswitch.core.models.families.elliptical import AbstractElliptical
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.runtime.arrays import Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(AbstractElliptical):
    """Normal errors, with one variance or one for each regime.

    Args:
        log_sigma: The (1 or regime, ...) log standard deviations.
        lower: Only for several responses; see `AbstractElliptical`.
    """

    @property
    def is_normal(self) -> bool:
        return type(self) is Gaussian  # a subclass may have changed the density

    def _log_kernel(self, squares: Array) -> Array:
        return -0.5 * squares - LOG_ROOT_TWO_PI * math.prod(self.responses)

    def _shock_cdf(self, shocks: Array) -> Array:
        return 0.5 * erfc(-shocks / math.sqrt(2))

    def noise(self, key: Array, length: int) -> Array:
        return batched_random.normal(key, (length, *self.responses))
