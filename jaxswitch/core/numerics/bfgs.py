"""One maximiser for many lanes at once: EM steps, then BFGS from the EM step's own metric.

An iteration is one evaluation. Each lane accepts its trial point or shortens its step, so no lane
waits for another's line search.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.linalg import apply, outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, select

_SUFFICIENT_GAIN = 1e-4
_LONGEST_STEP = 2.0  # in standardised units, plus the parameter's own size
_RESTART_EVERY = 40  # BFGS forgets the curvature of a distant region too slowly


class Evaluation(NamedTuple):
    value: Array
    gradient: Array
    metric: Callable[[], Array]  # the inverse of the complete-data information, computed only when a lane needs it
    notes: Any  # kept for the best point


class Stopping(NamedTuple):
    em_steps: Array | int
    max_steps: Array | int
    tolerance: Array | float  # on the predicted gain in log-likelihood


class OptimiserState(NamedTuple):
    point: Array  # (parameter, lane)
    value: Array
    gradient: Array
    notes: Any
    metric: Array  # the inverse curvature
    direction: Array
    length: Array  # the next trial is point + length * direction
    accepted: Array
    steps: Array
    done: Array
    converged: Array

    @property
    def gain(self) -> Array:
        """What a full step is predicted to add."""
        return 0.5 * add(self.gradient * self.direction)


def begin(point: Array, notes: Any) -> OptimiserState:
    """Lanes that will accept `point` as their first trial."""
    size, lanes = point.shape
    zero, count, no = jnp.zeros_like(point), jnp.zeros(lanes, int), jnp.zeros(lanes, bool)
    metric = jnp.zeros((size, size, lanes))
    return OptimiserState(point, jnp.full(lanes, -jnp.inf), zero, notes, metric, zero, zero[0], count, count, no, no)


def _bfgs(old: OptimiserState, gradient: Array) -> Array:
    step, change = old.length * old.direction, old.gradient - gradient
    expected = old.length * old.gradient
    modelled, seen = add(step * expected), add(step * change)
    # Powell's damping keeps the metric positive, and lengthens steps out of a saddle.
    trust = jnp.where(seen < 0.2 * modelled, 0.8 * modelled / (modelled - seen), 1)
    change = trust * change + (1 - trust) * expected
    reciprocal = 1 / jnp.maximum(add(step * change), 1e-300)
    image = apply(old.metric, change)
    half = reciprocal * (0.5 * (1 + reciprocal * add(change * image)) * step - image)
    return old.metric + outer(step, half) + outer(half, step)


def advance(old: OptimiserState, evaluate: Callable[[Array], Evaluation], stopping: Stopping) -> OptimiserState:
    """One iteration of every lane that is not done."""
    trial = old.point + old.length * old.direction
    value, gradient, em_metric, notes = evaluate(trial)
    slope = old.length * add(old.gradient * old.direction)
    better = jnp.isfinite(value + add(gradient)) & (value >= old.value + _SUFFICIENT_GAIN * slope) & ~old.done

    em = (old.accepted < stopping.em_steps) | (old.accepted % _RESTART_EVERY == 0)
    metric = lax.cond(
        jnp.any(em & better),
        lambda updated: jnp.where(em, em_metric(), updated),
        lambda updated: updated,
        _bfgs(old, gradient),
    )
    direction = apply(metric, gradient)
    length = 1 / jnp.maximum(jnp.max(jnp.abs(direction) / (_LONGEST_STEP + jnp.abs(trial)), axis=0), 1)
    moved = old._replace(
        point=trial, value=value, gradient=gradient, notes=notes, metric=metric, direction=direction
    )._replace(length=length, accepted=old.accepted + 1)
    parabola = jnp.nan_to_num(0.5 * slope / (old.value + slope - value), nan=0.0)
    new = select(better, moved, old._replace(length=old.length * jnp.clip(parabola, 0.1, 0.5)))

    gain = new.gain
    stalled = ~(new.length * gain > 1e-3 * stopping.tolerance)
    done = old.done | (gain < stopping.tolerance) | stalled | (old.steps + 1 >= stopping.max_steps)
    converged = jnp.isfinite(new.value) & (gain < 1e3 * stopping.tolerance)
    return new._replace(steps=old.steps + 1, done=done, converged=converged)
