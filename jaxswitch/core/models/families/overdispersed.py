"""What counts with a dispersion share: its name, bounds and starts, and tail probabilities."""

import math
from collections.abc import Callable
from typing import ClassVar, Self

import jax.numpy as jnp

from jaxswitch.core.models.base import Bounds
from jaxswitch.core.models.families.base import AbstractFamily
from jaxswitch.core.models.families.counts import AbstractCounts
from jaxswitch.core.models.parameters import Labels, Parameter, numbered
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import by_state


class AbstractOverdispersed(AbstractCounts):
    """Counts whose rate or probability varies at random. Without dispersion they are of the family `limit`."""

    log_dispersion: Array = math.log(0.1)  # ty: ignore  # (1 or regime, ...)

    limit: ClassVar[type]

    @staticmethod
    def _by_state(values: Array, location: Array) -> Array:
        return by_state(values, len(location))

    def natural(self) -> dict[str, Array]:
        return {"dispersion": jnp.exp(self.log_dispersion)}

    def parameters(self, labels: Labels) -> list[Parameter]:
        return self.stored_in(
            "log_dispersion", numbered("dispersion", "dispersion", len(self.log_dispersion)), math.log
        )

    def contains(self, smaller: AbstractFamily) -> bool:
        return type(smaller) is self.limit or super().contains(smaller)

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        return {"log_dispersion": (-25.0, 10.0)}

    def started_from(self, linear: Self) -> Self:
        """Regimes explain part of the dispersion, but a start at none could not find its way back."""
        return self.replace(log_dispersion=jnp.maximum(linear.log_dispersion - 0.5, -8))

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        return self.replace(log_dispersion=self.log_dispersion + 1.5 * noise(len(self.log_dispersion)))
