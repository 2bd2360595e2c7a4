"""Maximisation with any optax optimiser, for a batch of starting points at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.bfgs import Evaluation
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.cache import FOREIGN
from jaxswitch.core.runtime.loops import select

_GRADIENT_TOLERANCE = 1e-5


@dataclass(frozen=True, repr=False)
class Optimiser:
    """An optax optimiser, wrapped as a static argument that keeps its programs out of the disk cache."""

    transformation: Any

    def __repr__(self) -> str:
        return FOREIGN


class _Progress(NamedTuple):
    steps: Array | int
    point: Array
    optax_state: Any
    best: tuple[Array, Array]  # the point and its value
    is_free: Array  # (parameter, batch): whether the gradient has ever been non-zero
    unconverged: Array | bool


def descend(
    optimiser: Optimiser,
    steps: Array | int,
    point: Array,
    evaluate: Callable[[Array], Evaluation],
    loglik: Callable[[Array, Any], Array],
    data: Any,
) -> Array:
    """Take up to `steps` optax steps from a (parameter, batch) point, and return the best point visited.

    An optimiser with a line search calls `loglik` with one batch element's point and its slice of `data`.
    """
    import optax

    transformation = optax.with_extra_args_support(optimiser.transformation)

    def update(point: Array, value: Array, gradient: Array, optax_state: Any, sample: Any) -> tuple[Array, Any]:
        extras = {"value": -value, "grad": -gradient, "value_fn": lambda trial: -loglik(trial, sample)}
        change, optax_state = transformation.update(-gradient, optax_state, point, **extras)
        return point + jnp.asarray(change), optax_state

    def step(old: _Progress) -> _Progress:
        value, gradient = evaluate(old.point)[:2]
        best = select(value > old.best[1], (old.point, value), old.best)
        update_batch = jax.vmap(update, (-1, -1, -1, 0, -1), (-1, 0))
        moved, optax_state = update_batch(old.point, value, gradient, old.optax_state, data)
        is_free = old.is_free | (gradient != 0)  # weight decay must not move fixed parameters
        return _Progress(
            steps=old.steps + 1,
            point=jnp.where(is_free, moved, old.point),
            optax_state=optax_state,
            best=best,
            is_free=is_free,
            unconverged=(jnp.abs(gradient) > _GRADIENT_TOLERANCE).any(),
        )

    best = (point, jnp.full(point.shape[1], -jnp.inf))
    first = _Progress(0, point, jax.vmap(transformation.init, -1)(point), best, jnp.zeros(point.shape, bool), True)
    return lax.while_loop(lambda progress: (progress.steps < steps) & progress.unconverged, step, first).best[0]
