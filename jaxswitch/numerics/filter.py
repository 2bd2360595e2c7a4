"""The Hamilton filter and its adjoint, for any densities.

Time is the first axis and the batch the last. Transition matrices come as a stack of one or of one
a period: entry t drives the move into t. `opening` is the law of the row that the first move leaves.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import add, fold, largest, scan, time_sum
from jaxswitch.numerics.states import LOGARITHMS, PROBABILITIES, Arithmetic, Histories, Spells

# Added to every transition: a chain with several stationary laws then gets their even mixture.
_LEAK = 1e-40
_GROUP = 8


class Posterior(NamedTuple):
    evidence: Array  # f(y_t | past), over exp(shift): (time, ...)
    shift: Array
    states: Array  # P(history_t | all data): (time, history, ...)
    moves: Array  # P(row left, regime entered | all data): (time, row, regime, ...)

    @property
    def terms(self) -> Array:
        return jnp.log(self.evidence) + self.shift

    @property
    def loglik(self) -> Array:
        """The sum of the terms. A logarithm costs more than a filter step, so periods share one."""
        spare = [(0, -len(self.shift) % _GROUP)] + [(0, 0)] * (self.shift.ndim - 1)
        evidence, shift = (
            jnp.pad(values, spare, constant_values=neutral).reshape(_GROUP, -1, *values.shape[1:])
            for values, neutral in ((self.evidence, 1), (self.shift, 0))
        )
        return time_sum(lambda group: group, jnp.log(fold(jnp.multiply, evidence)) + add(shift))


def softmax(log_weights: Array, axis: int) -> Array:
    weights = jnp.exp(log_weights - jnp.expand_dims(lax.stop_gradient(largest(log_weights, axis)), axis))
    return weights / jnp.expand_dims(add(weights, axis), axis)


def stationary(transition: Array) -> Array:
    """The stationary law, by state reduction, which never subtracts and so survives rare moves."""
    if len(transition) == 1:
        return transition[0]
    matrix, inflows = transition + _LEAK, []
    for last in range(len(transition) - 1, 0, -1):
        inflows.append(matrix[:last, last] / add(matrix[last, :last]))
        matrix = matrix[:last, :last] + inflows[-1][:, None] * matrix[last, :last]
    law = jnp.ones_like(matrix[0])
    for inflow in reversed(inflows):
        law = jnp.concatenate([law, add(law * inflow)[None]])
    return law / add(law)


def forward(
    states: Histories, first: Array, transitions: Array, densities: Array, arithmetic: Arithmetic
) -> tuple[Array, Array]:
    """For each period, the filtered law of the period before it and the density of y given the past."""

    def step(filtered: Array, period: tuple[Array, Array | None]) -> tuple[Array, tuple[Array, Array]]:
        density, transition = period
        predicted = states.predict(filtered, transitions[0] if transition is None else transition, arithmetic)
        joint = arithmetic.times(predicted, density)
        evidence = arithmetic.total(joint, 0)
        return arithmetic.over(joint, evidence), (filtered, evidence)

    return arithmetic.scan(step, first, (densities, transitions if len(transitions) > 1 else None))[1]


def posterior(states: Histories, opening: Array, transitions: Array, log_densities: Array) -> Posterior:
    """Forward and backward passes on scaled probabilities. Underflow gives non-finite terms."""
    rows, k = transitions.shape[1:3]
    shift = lax.stop_gradient(largest(log_densities, 1))
    densities = states.by_state(jnp.exp(log_densities - shift[:, None]))
    if rows == 1 and states.count == k:
        joint = transitions[:, 0] * densities
        evidence = add(joint, 1)
        smoothed = joint / evidence[:, None]
        return Posterior(evidence, shift, smoothed, smoothed[:, None])

    first, remembers = states.spread(opening), log_densities.shape[1] > k
    earlier, evidence = forward(states, first, transitions, densities, PROBABILITIES)

    def step(future: Array, period: tuple[Array, ...]) -> tuple[Array, tuple[Array | None, Array]]:
        filtered, density, evidence, transition = period
        transition = transitions[0] if transition is None else transition
        gain = future * density / evidence
        worth, moves = states.retreat(gain, filtered, transition)
        return worth, (gain * states.predict(filtered, transition, PROBABILITIES) if remembers else None, moves)

    periods = (earlier, densities, evidence, transitions if len(transitions) > 1 else None)
    smoothed, moves = scan(step, jnp.ones_like(first), periods, reverse=True)[1]
    smoothed = add(moves, 1) if smoothed is None else states.by_history(smoothed)
    return Posterior(evidence, shift, smoothed, moves if rows > 1 else add(moves, 1)[:, None])


def viterbi(states: Spells, opening: Array, log_transitions: Array, log_densities: Array) -> Array:
    """The histories along the most likely path of states, for one sample with a transition a period."""
    best, densities = LOGARITHMS._replace(total=largest), states.by_state(log_densities)
    arrivals, later = jnp.asarray(states.arrivals), log_transitions[1:]
    # The state before the first period is not part of the path, so it is summed out.
    first = states.predict(jnp.log(states.spread(opening)), log_transitions[0], LOGARITHMS) + densities[0]

    def advance(score: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        return states.predict(score, period[1], best) + period[0], score

    def retreat(state: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        moves = arrivals[state]
        scores = jnp.where(moves >= 0, states.flows(*period, best)[moves], -jnp.inf)
        return moves[jnp.argmax(scores)] // states.k, state

    last, scores = lax.scan(advance, first, (densities[1:], later))
    state, path = lax.scan(retreat, jnp.argmax(last), (scores, later), reverse=True)
    return jnp.asarray(states.history)[jnp.concatenate([state[None], path])]
