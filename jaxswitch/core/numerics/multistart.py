"""Many starts for many samples, on a fixed number of lanes.

Every few iterations finished lanes report and take the next (sample, start) job, so no lane waits
for a straggler. A sample's starts come in waves, and it gets another wave while they disagree. Its
result therefore depends on nothing but its own data.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.bfgs import Evaluation, OptimiserState, Stopping, advance, begin
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import gather_batch, select

SAME_OPTIMUM = 1e-3
_ROUND = 5
# A lane gives up when this many times its predicted gain would leave it short of the best. On real
# series that saves a third of the steps and loses a tenth of the lanes that would have won.
_HOPE = 1000


class Starts(NamedTuple):
    """Run `first` starts. Double them, up to `most`, until `agree` of them share the best.

    Fewer suffice when a `majority` of them agree on an optimum that is `far` above the fallback.
    An `eager` search has no waves, whose ends leave lanes idle: it adds starts as the results come in.
    Those depend on how the lanes are shared, so it is for one sample only.
    """

    first: Array | int
    agree: Array | int
    most: Array | int
    eager: Array | bool = False
    majority: Array | float = 1.0
    far: Array | float = 25.0  # log-likelihood points, which chance patterns rarely reach


class Best(NamedTuple):
    """A higher tier beats any value."""

    point: Array
    value: Array
    status: Array
    converged: Array
    agreed: Array
    notes: Any


class SearchProblem(NamedTuple):
    data: Any  # a pytree with samples on the last axis
    notes: Any  # blank notes of an Evaluation
    start: Callable[[Any, Array, Array], Array]  # (data, start number, best point so far) -> point
    evaluate: Callable[[Any, Array], Evaluation]
    review: Callable[[Any, OptimiserState], tuple[Array, Array]]  # -> (point, which restarts a lane if moved; tier)
    top_status: int


class Found(NamedTuple):
    best: Best
    starts: Array
    highest: Array  # the highest value in any tier


class _Queue(NamedTuple):
    found: Found
    incumbent: Best  # as it stood after the last whole wave
    allowed: Array
    issued: Array
    owner: Array  # each lane's sample, or -1
    number: Array
    lanes: OptimiserState


def _grade(status: Array, value: Array) -> Array:
    # Rounding, unlike a tolerance, counts agreement the same in whatever order lanes finish.
    return status * 2.0**45 + jnp.round(value / SAME_OPTIMUM)


def _report(found: Found, lanes: OptimiserState, status: Array, mine: Array) -> Found:
    """Merge finished lanes into their samples' records. `mine` is (lane, sample)."""
    best, usable = found.best, mine & jnp.isfinite(lanes.value)[:, None]
    grades = jnp.where(usable, _grade(status, lanes.value)[:, None], -jnp.inf)
    held = _grade(best.status, best.value)
    top = jnp.maximum(grades.max(0), held)
    leaders = usable & (grades == top)
    values = jnp.where(leaders, lanes.value[:, None], -jnp.inf)
    agreed = jnp.where(held == top, best.agreed, 0) + leaders.sum(0)
    winner = jnp.where(values == values.max(0), jnp.arange(len(values))[:, None], len(values)).min(0)  # beats argmax
    challenger = gather_batch(Best(lanes.point, lanes.value, status, lanes.converged, status, lanes.notes), winner)
    best = select((top > held) | (values.max(0) > best.value), challenger, best)
    highest = jnp.maximum(found.highest, jnp.where(usable, lanes.value[:, None], -jnp.inf).max(0))
    return Found(best._replace(agreed=agreed), found.starts + mine.sum(0), highest)


def _needed(found: Found, starts: Starts, fallback: Array, top_status: int) -> Array:
    """How many starts in all would settle each sample, if they go on agreeing at the same rate."""
    best = found.best
    decisive = (best.agreed >= starts.majority * found.starts) & (best.value > fallback + starts.far)
    at_this_rate = -(-starts.agree * found.starts // jnp.maximum(best.agreed, 1))
    return jnp.where(best.status == top_status, jnp.where(decisive, 0, at_this_rate), starts.most)


def search(
    problem: SearchProblem, fallback: Best, wanted: Array, starts: Starts, stopping: Stopping, width: int
) -> Found:
    """The best optimum of each `wanted` sample, or its `fallback` if that is better."""
    samples = jnp.arange(len(wanted))

    def one_round(queue: _Queue) -> _Queue:
        idle, waiting = queue.owner < 0, queue.allowed - queue.issued
        ticket, reach = jnp.cumsum(idle) - 1, jnp.cumsum(waiting)
        sample = (ticket[:, None] >= reach).sum(1)
        hired = idle & (sample < len(samples))
        owner = jnp.where(hired, sample, queue.owner)
        number = jnp.where(hired, ticket + gather_batch(queue.allowed - reach, sample), queue.number)
        issued = queue.issued + jnp.clip(idle.sum() - (reach - waiting), 0, waiting)

        data = gather_batch(problem.data, owner)
        lanes = lax.cond(
            hired.any(),
            lambda old: select(
                hired,
                begin(problem.start(data, number, gather_batch(queue.incumbent.point, owner)), problem.notes),
                old,
            ),
            lambda old: old,
            queue.lanes,
        )
        _, lanes = lax.while_loop(
            lambda state: (state[0] < _ROUND) & ~state[1].done.all(),
            lambda state: (state[0] + 1, advance(state[1], lambda at: problem.evaluate(data, at), stopping)),
            (0, lanes),
        )
        point, status = problem.review(data, lanes)
        moved = (jnp.abs(point - lanes.point) > 0).any(0) & (owner >= 0)
        lanes = select(moved, begin(point, problem.notes)._replace(steps=lanes.steps), lanes)

        rival = select(starts.eager, queue.found.best, queue.incumbent)
        bar = gather_batch(jnp.where(rival.status == problem.top_status, rival.value - SAME_OPTIMUM, -jnp.inf), owner)
        hopeless = (lanes.accepted > _ROUND) & (lanes.value + _HOPE * lanes.gain < bar)
        lanes = lanes._replace(done=lanes.done | hopeless)

        found = _report(queue.found, lanes, status, lanes.done[:, None] & (owner[:, None] == samples))
        wave_over = found.starts == queue.allowed
        needed = _needed(found, starts, fallback.value, problem.top_status)
        doubled = jnp.where(wave_over & (needed > found.starts), 2 * queue.allowed, 0)
        wished = jnp.where(starts.eager & (2 * found.starts >= starts.first), needed, doubled)
        least = jnp.where(starts.eager, jnp.maximum(issued, starts.first * wanted), queue.allowed)
        allowed = jnp.maximum(jnp.minimum(wished, starts.most) * wanted, least)
        # Starts that vary the incumbent tend to agree with it, so an eager search too changes it only now and then.
        due = starts.eager & (found.starts // starts.first > queue.found.starts // starts.first)
        incumbent = select(wave_over | due, found.best, queue.incumbent)
        return _Queue(found, incumbent, allowed, issued, jnp.where(lanes.done, -1, owner), number, lanes)

    none = jnp.zeros(len(samples), int)
    resting = begin(jnp.zeros((len(fallback.point), width)), problem.notes)._replace(done=jnp.ones(width, bool))
    queue = _Queue(
        Found(fallback, none, fallback.value),
        fallback,
        jnp.where(wanted, starts.first, none),
        none,
        jnp.full(width, -1),
        jnp.zeros(width, int),
        resting,
    )
    return lax.while_loop(lambda queue: (queue.found.starts < queue.allowed).any(), one_round, queue).found
