"""A maximiser for a batch of problems: EM steps, then damped BFGS started from the metric of the EM step.

An iteration makes one evaluation. Each batch element either accepts its trial point or shortens its step, so none
waits for another's line search.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.linalg import apply, outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, select

_SUFFICIENT_GAIN = 1e-4  # the constant of Armijo's condition
_LONGEST_STEP = 2.0  # in standardised units; the parameter's absolute value is added to it
_RESTART_EVERY = 40  # BFGS forgets the curvature of a distant region too slowly


class Evaluation(NamedTuple):
    """The objective at a (parameter, batch) point."""

    value: Array
    gradient: Array
    metric: Callable[[], Array]  # the inverse of the complete-data information, computed only when an EM step needs it
    notes: Any  # auxiliary outputs, which are kept for the best point


class Stopping(NamedTuple):
    """When to switch from EM to BFGS, and when to stop."""

    em_steps: Array | int
    max_steps: Array | int
    tolerance: Array | float  # on the predicted gain in log-likelihood
    # Where the metric is costly, it is computed only at multiples of this many steps, when all elements can share it.
    metric_every: Array | int = 1


class OptimiserState(NamedTuple):
    """The last accepted point of each batch element, and its next step."""

    point: Array  # (parameter, batch)
    value: Array
    gradient: Array
    notes: Any
    metric: Array  # (parameter, parameter, batch): an estimate of the inverse of the negative Hessian
    direction: Array
    length: Array  # the next trial is point + length * direction
    accepted: Array  # the number of trial points accepted
    steps: Array  # the number of trial points evaluated
    done: Array
    converged: Array

    @property
    def gain(self) -> Array:
        """The rise in the objective that the quadratic model predicts for a full step."""
        return 0.5 * add(self.gradient * self.direction)


def begin(point: Array, notes: Any) -> OptimiserState:
    """The initial state, whose first iteration evaluates and accepts the (parameter, batch) `point`."""
    size, batch = point.shape
    zero, count, false = jnp.zeros_like(point), jnp.zeros(batch, int), jnp.zeros(batch, bool)
    metric = jnp.zeros((size, size, batch))
    value = jnp.full(batch, -jnp.inf, float)
    return OptimiserState(point, value, zero, notes, metric, zero, zero[0], count, count, false, false)


def _updated_metric(old: OptimiserState, gradient: Array) -> Array:
    """The damped BFGS update of the inverse Hessian, given the gradient at the trial point."""
    step, change = old.length * old.direction, old.gradient - gradient
    expected_change = old.length * old.gradient
    expected_curvature, curvature = add(step * expected_change), add(step * change)
    # Powell's damping keeps the metric positive definite, and lengthens steps out of a saddle.
    weight = jnp.where(
        curvature < 0.2 * expected_curvature, 0.8 * expected_curvature / (expected_curvature - curvature), 1
    )
    change = weight * change + (1 - weight) * expected_change
    reciprocal = 1 / jnp.maximum(add(step * change), 1e-300)
    image = apply(old.metric, change)
    half = reciprocal * (0.5 * (1 + reciprocal * add(change * image)) * step - image)
    return old.metric + outer(step, half) + outer(half, step)


def advance(old: OptimiserState, evaluate: Callable[[Array], Evaluation], stopping: Stopping) -> OptimiserState:
    """Run one iteration for every batch element that is not done."""
    trial = old.point + old.length * old.direction
    value, gradient, em_metric, notes = evaluate(trial)
    slope = old.length * add(old.gradient * old.direction)
    accept = jnp.isfinite(value + add(gradient)) & (value >= old.value + _SUFFICIENT_GAIN * slope) & ~old.done

    restarts = jnp.where(stopping.metric_every > 1, old.steps, old.accepted) % _RESTART_EVERY == 0
    use_em = ((old.accepted < stopping.em_steps) | restarts) & (old.steps % stopping.metric_every == 0)
    metric = lax.cond(
        jnp.any(use_em & accept),
        lambda updated: jnp.where(use_em, em_metric(), updated),
        lambda updated: updated,
        _updated_metric(old, gradient),
    )
    direction = apply(metric, gradient)
    length = 1 / jnp.maximum(jnp.max(jnp.abs(direction) / (_LONGEST_STEP + jnp.abs(trial)), axis=0), 1)
    moved = old._replace(
        point=trial,
        value=value,
        gradient=gradient,
        notes=notes,
        metric=metric,
        direction=direction,
        length=length,
        accepted=old.accepted + 1,
    )
    # A rejected step is shortened towards the peak of the parabola fitted along it.
    peak = jnp.nan_to_num(0.5 * slope / (old.value + slope - value), nan=0.0)
    new = select(accept, moved, old._replace(length=old.length * jnp.clip(peak, 0.1, 0.5)))

    gain = new.gain
    stalled = ~(new.length * gain > 1e-3 * stopping.tolerance)
    done = old.done | (gain < stopping.tolerance) | stalled | (old.steps + 1 >= stopping.max_steps)
    converged = jnp.isfinite(new.value) & (gain < 1e3 * stopping.tolerance)
    return new._replace(steps=old.steps + 1, done=done, converged=converged)
