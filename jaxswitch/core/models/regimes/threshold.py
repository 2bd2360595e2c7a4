"""Thresholds."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import RULED_OUT, AbstractFamily, AbstractRegimes, blend
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, leading


class ThresholdRegimes(AbstractRegimes):
    """The regime is the number of thresholds that z exceeds. With no thresholds, nothing switches."""

    thresholds: Array  # (regime - 1, ...), ascending
    variable: Array  # (covariate, ...): 1 for the column of z in use
    known: bool = eqx.field(static=True, default=False)

    @property
    def kind(self) -> str:
        return "threshold" if self.k > 1 else "none"

    @property
    def k(self) -> int:
        return len(self.thresholds) + 1

    @property
    def uses_z(self) -> bool:
        return self.k > 1

    @property
    def columns(self) -> int:
        return len(self.variable)

    @property
    def nparams(self) -> int:
        """Estimated thresholds count; the choice among z does not."""
        return 0 if self.known else self.k - 1

    def _inside(self, z: Array) -> Array:
        if self.k == 1:
            return jnp.ones((1, *self.thresholds.shape[1:]), bool)
        regime = add((add(self.variable * z) > self.thresholds).astype(float))
        return leading(np.arange(self.k), regime.ndim) == regime

    def log_weights(self, z: Array) -> Array:
        return jnp.where(self._inside(z), 0.0, RULED_OUT)[None]

    def moves(self, z: Array) -> Array:
        return self._inside(z).astype(float)[None]

    def distribution(self, family: AbstractFamily, location: Array, z: Array) -> tuple[AbstractFamily, Array]:
        """Only the regime in force, lest a far better density elsewhere make its own underflow."""
        if len(location) > self.k:
            return family, location
        weights = self._inside(z).astype(float)
        return family.blended(weights), blend(location, weights)

    def natural(self) -> dict[str, Array]:
        return {"thresholds": self.thresholds}

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        size = len(self.thresholds) + len(self.variable)
        return jnp.zeros((size, size, *visits.shape[2:]))
