"""Any optax optimiser, on many lanes at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.bfgs import Evaluation
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.cache import FOREIGN
from jaxswitch.core.runtime.loops import select

_FLAT = 1e-5


@dataclass(frozen=True, repr=False)
class Optimiser:
    """An optax optimiser, as a static argument."""

    transformation: Any

    def __repr__(self) -> str:
        return FOREIGN


def descend(
    optimiser: Optimiser,
    steps: Array | int,
    point: Array,
    evaluate: Callable[[Array], Evaluation],
    loglik: Callable[[Array, Any], Array],
    data: Any,
) -> Array:
    """The best (parameter, lane) point met in `steps`. A line search calls `loglik` on one lane and its `data`."""
    import optax

    rule = optax.with_extra_args_support(optimiser.transformation)

    def update(at: Array, value: Array, gradient: Array, memory: Any, own: Any) -> tuple[Array, Any]:
        extras = {"value": -value, "grad": -gradient, "value_fn": lambda trial: -loglik(trial, own)}
        change, memory = rule.update(-gradient, memory, at, **extras)
        return at + jnp.asarray(change), memory

    def step(state: tuple) -> tuple:
        count, at, memory, best, live, _ = state
        value, gradient = evaluate(at)[:2]
        best = select(value > best[1], (at, value), best)
        moved, memory = jax.vmap(update, (-1, -1, -1, 0, -1), (-1, 0))(at, value, gradient, memory, data)
        live = live | (gradient != 0)  # weight decay must not move what is held
        return count + 1, jnp.where(live, moved, at), memory, best, live, (jnp.abs(gradient) > _FLAT).any()

    best = (point, jnp.full(point.shape[1], -jnp.inf))
    first = (0, point, jax.vmap(rule.init, -1)(point), best, jnp.zeros(point.shape, bool), True)
    return lax.while_loop(lambda state: (state[0] < steps) & state[-1], step, first)[3][0]
