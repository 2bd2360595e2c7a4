"""A mean that is a sum of products of hinges. It is drawn by the spline sampler, and serves its forecasts."""

import equinox as eqx
import jax.numpy as jnp

from jaxswitch.core.models.means.regression import Regression, Window
from jaxswitch.core.runtime.arrays import Array

ABSENT = 2


def factors(x: Array, kind: Array, knot: Array) -> Array:
    """max(x - knot, 0) for the kind 1, max(knot - x, 0) for -1, x - knot for 0, and 1 if ABSENT."""
    where, distance = x.__array_namespace__().where, x - knot
    return where(kind == ABSENT, 1, where(kind == 0, distance, where(kind * distance > 0, kind * distance, 0)))


class Splines(Regression):
    """A level plus a weighted sum of basis functions, for one sample.

    In an interaction x is clipped to `ends`, lest products of lags explode.
    """

    level: Array = eqx.field(kw_only=True)
    weights: Array = eqx.field(kw_only=True)  # (basis,)
    variable: Array = eqx.field(kw_only=True)  # (basis, factor)
    kind: Array = eqx.field(kw_only=True)
    knot: Array = eqx.field(kw_only=True)
    ends: Array = eqx.field(kw_only=True)  # (2, regressor)

    is_linear = False

    def location(self, window: Window, unrolled: bool = False) -> Array:
        x, joint = jnp.asarray(window.x[0]), (self.kind != ABSENT).sum(1, keepdims=True) > 1
        x = jnp.where(joint, jnp.clip(x, *self.ends)[self.variable], x[self.variable])
        return (self.level + self.weights @ factors(x, self.kind, self.knot).prod(1))[None]
