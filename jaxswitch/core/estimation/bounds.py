"""The limits that parts set on their parameters, in standard units."""

import jax.numpy as jnp

from jaxswitch.core.models.base import Limits
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array

_TOUCHING = 1e-6


def _limits(model: Switching, ratio: Array | float) -> Limits:
    """No variance may be below `ratio` times the largest."""
    return model.regimes.limits(ratio) | model.family.limits(ratio)


def within_bounds(model: Switching, ratio: Array | float) -> Switching:
    limits = _limits(model, ratio)
    return model.by_field(lambda field, a: jnp.clip(a, *limits[field]) if field in limits else a).with_fixed(model)


def active_bounds(model: Switching, ratio: Array | float) -> Switching:
    """A model of flags: -1 for a parameter on its lower bound, 1 on its upper one, and else 0."""
    limits = _limits(model, ratio)

    def side(field: str, values: Array) -> Array:
        low, high = limits.get(field, (-jnp.inf, None))
        return 1.0 * (values >= (jnp.inf if high is None else high) - _TOUCHING) - (values <= low + _TOUCHING)

    return model.by_field(side).with_fixed(model.by_field(lambda _, values: jnp.zeros_like(values)))
