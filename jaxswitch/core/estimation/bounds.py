"""The bounds that parts set on their parameters, in standard units. The optimiser keeps to them by clipping."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array

_TOLERANCE = 1e-6


def _bounds(model: Switching, variance_ratio: Array | float) -> dict[tuple[str, str], tuple[Any, Any]]:
    return {(part.role, name): ends for part in model.parts for name, ends in part.bounds(variance_ratio).items()}


def within_bounds(model: Switching, variance_ratio: Array | float) -> Switching:
    """The model with each free parameter clipped to its bounds."""
    bounds = _bounds(model, variance_ratio)

    def clipped(part: str, name: str, values: Array) -> Array:
        return jnp.clip(values, *bounds[part, name]) if (part, name) in bounds else values

    return model.map_arrays(clipped).with_fixed(model)


def active_bounds(model: Switching, variance_ratio: Array | float) -> Switching:
    """A model of flags: -1 for a free parameter on its lower bound, 1 on its upper one, and else 0."""
    bounds = _bounds(model, variance_ratio)

    def side(part: str, name: str, values: Array) -> Array:
        low, high = bounds.get((part, name), (None, None))
        low, high = -jnp.inf if low is None else low, jnp.inf if high is None else high
        return 1.0 * (values >= high - _TOLERANCE) - (values <= low + _TOLERANCE)

    return model.map_arrays(side).with_fixed(jax.tree.map(jnp.zeros_like, model))
