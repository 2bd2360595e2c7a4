"""Multistart optimisation of many samples, through a queue that feeds a fixed number of optimiser slots.

Every few iterations, finished slots report their optimum and take the next (sample, start) job, so none waits for a
slow one. A sample's starts come in waves, and it gets another wave while they disagree. Its result therefore does not
depend on the other samples.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.bfgs import Evaluation, OptimiserState, Stopping, advance, begin
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import gather_batch, select

SAME_OPTIMUM = 1e-3  # the resolution at which two log-likelihoods count as equal
_STEPS_PER_ROUND = 5


class Starts(NamedTuple):
    """How many starts to run: `first` at once, doubled up to `most` until `agree` of them reach the best optimum.

    Fewer suffice when a share `majority` of them agree on an optimum that is `far` above the fallback.
    An `eager` search adds starts as results arrive, so that no slots lie idle at the end of a wave. Its result depends
    on how the slots are shared, so it is for a single sample only.
    """

    first: Array | int
    agree: Array | int
    most: Array | int
    eager: Array | bool = False
    majority: Array | float = 1.0
    far: Array | float = 25.0  # in log-likelihood points; patterns in pure noise rarely gain this much
    # A start is abandoned when this many times its predicted gain would leave it short of the best. On real
    # series that saves a third of the steps and loses a tenth of the starts that would have won.
    patience: Array | float = 1000.0


class Best(NamedTuple):
    """The best optimum of each sample. Optima are ranked by status first, and then by value."""

    point: Array  # (parameter, sample)
    value: Array
    status: Array
    converged: Array
    agreed: Array  # the number of starts that reached it
    notes: Any


class SearchProblem(NamedTuple):
    """The data and the functions that a search needs. The functions receive the data of each slot's sample."""

    data: Any  # a pytree with samples on the last axis
    notes: Any  # placeholders for the auxiliary outputs of an Evaluation
    start: Callable[[Any, Array, Array], Array]  # (data, start number, best point so far) -> starting point
    evaluate: Callable[[Any, Array], Evaluation]
    review: Callable[[Any, OptimiserState], tuple[Array, Array]]  # -> (point, status); a moved point restarts its slot
    top_status: int  # the best status that `review` can give


class SearchResult(NamedTuple):
    """What the search has found for each sample."""

    best: Best
    starts: Array  # the number of starts that have finished
    highest: Array  # the highest value reached, whatever its status


class _Queue(NamedTuple):
    result: SearchResult
    incumbent: Best  # the best optimum after the last complete wave
    allowed: Array  # (sample,): the number of starts granted
    issued: Array  # (sample,): the number of starts handed to slots
    sample: Array  # (slot,): the sample being optimised, or -1 if the slot is idle
    start_number: Array  # (slot,)
    slots: OptimiserState


def _grade(status: Array, value: Array) -> Array:
    """One number that ranks optima by status and then by rounded value."""
    # Rounding, unlike a tolerance, counts agreement the same in whatever order the starts finish.
    return status * 2.0**45 + jnp.round(value / SAME_OPTIMUM)


def _merge_finished(result: SearchResult, slots: OptimiserState, status: Array, finished: Array) -> SearchResult:
    """Merge the optima of finished slots into their samples' results. `finished` is each slot's sample, or -1."""
    best, n_samples, n_slots = result.best, len(result.starts), len(finished)

    def highest_of(values: Array, among: Array) -> Array:
        return jax.ops.segment_max(jnp.where(among, values, -jnp.inf), finished, n_samples)

    def count_of(among: Array) -> Array:
        return jax.ops.segment_sum(among.astype(int), finished, n_samples)

    usable = jnp.isfinite(slots.value)
    grades, old_grade = _grade(status, slots.value), _grade(best.status, best.value)
    top_grade = jnp.maximum(highest_of(grades, usable), old_grade)
    leaders = usable & (grades == gather_batch(top_grade, finished))
    agreed = jnp.where(old_grade == top_grade, best.agreed, 0) + count_of(leaders)
    top_value = highest_of(slots.value, leaders)
    winners = leaders & (slots.value == gather_batch(top_value, finished))
    first_winner = jnp.minimum(-highest_of(-jnp.arange(n_slots, dtype=float), winners), n_slots - 1).astype(int)
    challenger = gather_batch(
        Best(slots.point, slots.value, status, slots.converged, status, slots.notes), first_winner
    )
    best = select((top_grade > old_grade) | (top_value > best.value), challenger, best)
    highest = jnp.maximum(result.highest, highest_of(slots.value, usable))
    return SearchResult(best._replace(agreed=agreed), result.starts + count_of(finished >= 0), highest)


def _starts_needed(result: SearchResult, starts: Starts, fallback: Array, top_status: int) -> Array:
    """The total number of starts that would settle each sample, if they go on agreeing at the same rate."""
    best = result.best
    decisive = (best.agreed >= starts.majority * result.starts) & (best.value > fallback + starts.far)
    at_this_rate = -(-starts.agree * result.starts // jnp.maximum(best.agreed, 1))
    return jnp.where(best.status == top_status, jnp.where(decisive, 0, at_this_rate), starts.most)


def search(
    problem: SearchProblem, fallback: Best, wanted: Array, starts: Starts, stopping: Stopping, width: int
) -> SearchResult:
    """Find the best optimum of each `wanted` sample with `width` slots, keeping its `fallback` if that is better."""
    n_samples, steps_per_round = len(wanted), jnp.maximum(stopping.metric_every, _STEPS_PER_ROUND)

    def one_round(queue: _Queue) -> _Queue:
        # Hand the waiting jobs to idle slots, in the order of the samples.
        idle, waiting = queue.sample < 0, queue.allowed - queue.issued
        job, job_ends = jnp.cumsum(idle) - 1, jnp.cumsum(waiting)
        job_sample = jnp.searchsorted(job_ends, job, side="right", method="scan_unrolled")
        assigned = idle & (job_sample < n_samples)
        sample = jnp.where(assigned, job_sample, queue.sample)
        start_number = jnp.where(assigned, job + gather_batch(queue.allowed - job_ends, job_sample), queue.start_number)
        issued = queue.issued + jnp.clip(idle.sum() - (job_ends - waiting), 0, waiting)
        data = gather_batch(problem.data, sample)

        def with_new_starts(slots: OptimiserState) -> OptimiserState:
            point = problem.start(data, start_number, gather_batch(queue.incumbent.point, sample))
            return select(assigned, begin(point, problem.notes), slots)

        slots = lax.cond(assigned.any(), with_new_starts, lambda slots: slots, queue.slots)

        # Take a few steps, and restart any slot whose point the review moves.
        _, slots = lax.while_loop(
            lambda state: (state[0] < steps_per_round) & ~state[1].done.all(),
            lambda state: (state[0] + 1, advance(state[1], lambda point: problem.evaluate(data, point), stopping)),
            (jnp.zeros((), int), slots),
        )
        point, status = problem.review(data, slots)
        moved = (jnp.abs(point - slots.point) > 0).any(0) & (sample >= 0)
        slots = select(moved, begin(point, problem.notes)._replace(steps=slots.steps), slots)

        # Abandon the starts that are unlikely to catch up.
        rival = select(starts.eager, queue.result.best, queue.incumbent)
        to_beat = jnp.where(rival.status == problem.top_status, rival.value - SAME_OPTIMUM, -jnp.inf)
        to_beat = gather_batch(to_beat, sample)
        hopeless = (slots.accepted > _STEPS_PER_ROUND) & (slots.value + starts.patience * slots.gain < to_beat)
        slots = slots._replace(done=slots.done | hopeless)

        # Record the finished starts, and grant more to the samples whose starts disagree.
        result = _merge_finished(queue.result, slots, status, jnp.where(slots.done, sample, -1))
        wave_over = result.starts == queue.allowed
        needed = _starts_needed(result, starts, fallback.value, problem.top_status)
        doubled = jnp.where(wave_over & (needed > result.starts), 2 * queue.allowed, 0)
        requested = jnp.where(starts.eager & (2 * result.starts >= starts.first), needed, doubled)
        at_least = jnp.where(starts.eager, jnp.maximum(issued, starts.first * wanted), queue.allowed)
        allowed = jnp.maximum(jnp.minimum(requested, starts.most) * wanted, at_least)
        # Starts that perturb the incumbent tend to agree with it, so an eager search also updates it only at intervals.
        due = starts.eager & (result.starts // starts.first > queue.result.starts // starts.first)
        incumbent = select(wave_over | due, result.best, queue.incumbent)
        return _Queue(result, incumbent, allowed, issued, jnp.where(slots.done, -1, sample), start_number, slots)

    zeros = jnp.zeros(n_samples, int)
    idle_slots = begin(jnp.zeros((len(fallback.point), width)), problem.notes)._replace(done=jnp.ones(width, bool))
    queue = _Queue(
        result=SearchResult(fallback, zeros, fallback.value),
        incumbent=fallback,
        allowed=jnp.where(wanted, starts.first, zeros),
        issued=zeros,
        sample=jnp.full(width, -1, int),
        start_number=jnp.zeros(width, int),
        slots=idle_slots,
    )
    return lax.while_loop(lambda queue: (queue.result.starts < queue.allowed).any(), one_round, queue).result
