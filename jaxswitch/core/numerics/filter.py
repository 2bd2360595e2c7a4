"""The Hamilton filter and its adjoint, for any densities.

Time is the first axis and the batch the last. Transition matrices come as a stack of one or of one
a period: entry t drives the move into t. `opening` is the law of the row that the first move leaves.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.numerics.states import LOGARITHMS, PROBABILITIES, Arithmetic, Histories, Spells
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading, scan

# Added to every transition: a chain with several stationary laws then gets their even mixture.
_LEAK = 1e-40


class ForwardBackward(NamedTuple):
    evidence: Array  # f(y_t | past), over exp(shift): (time, ...)
    shift: Array
    states: Array  # P(history_t | all data): (time, history, ...)
    moves: Array  # P(row left, regime entered | all data): (time, row, regime, ...)

    @property
    def terms(self) -> Array:
        return jnp.log(self.evidence) + self.shift

    @property
    def loglik(self) -> Array:
        """The sum of the terms. A logarithm costs more than a filter step, so powers of two are counted instead."""

        def step(state: tuple[Array, Array], period: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            product = state[0] * period[0]
            exponent = (lax.bitcast_convert_type(lax.stop_gradient(product), jnp.int64) >> 52) - 1023
            scale = lax.bitcast_convert_type(1023 - exponent << 52, float)
            return (product * scale, state[1] + period[1] + math.log(2) * exponent), None

        one = jnp.ones_like(self.shift[0])
        product, rest = scan(step, (one, 0 * one), (self.evidence, self.shift))[0]
        return jnp.log(product) + rest


def _relative(log_weights: Array, axis: int) -> tuple[Array, Array]:
    """The weights over the largest, and the logarithm of that."""
    if log_weights.shape[axis] != 2:
        shift = lax.stop_gradient(largest(log_weights, axis))
        return jnp.exp(log_weights - jnp.expand_dims(shift, axis)), shift
    first, second = jnp.split(log_weights, 2, axis)
    leads, is_first = first >= second, leading(np.array([True, False]), log_weights.ndim - 1 - axis)
    lesser = jnp.exp(jnp.where(leads, second - first, first - second))
    return jnp.where(leads == is_first, 1, lesser), jnp.where(leads, first, second).squeeze(axis)


def softmax(log_weights: Array, axis: int) -> Array:
    weights = _relative(log_weights, axis)[0]
    return weights / jnp.expand_dims(add(weights, axis), axis)


def stationary(transition: Array) -> Array:
    """The stationary law, by state reduction, which never subtracts and so survives rare moves."""
    if len(transition) == 1:
        return transition[0]
    matrix, inflows = transition + _LEAK, []
    for last in range(len(transition) - 1, 0, -1):
        inflows.append(matrix[:last, last] / add(matrix[last, :last]))
        matrix = matrix[:last, :last] + inflows[-1][:, None] * matrix[last, :last]
    distribution = jnp.ones_like(matrix[0])
    for inflow in reversed(inflows):
        distribution = jnp.concatenate([distribution, add(distribution * inflow)[None]])
    return distribution / add(distribution)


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


def posterior(states: Histories, opening: Array, transitions: Array, log_densities: Array) -> ForwardBackward:
    """Forward and backward passes on scaled probabilities. Underflow gives non-finite terms."""
    rows, k = transitions.shape[1:3]
    if log_densities.shape[1] > 4:  # unless the largest is stored, each state's exponential looks for it anew
        shift = scan(lambda _, period: (None, largest(period)), None, lax.stop_gradient(log_densities))[1]
        densities = jnp.exp(log_densities - shift[:, None])
    else:
        densities, shift = _relative(log_densities, 1)
    densities = states.by_state(densities)
    if rows == 1 and states.count == k:
        joint = transitions[:, 0] * densities
        evidence = add(joint, 1)
        smoothed = joint / evidence[:, None]
        return ForwardBackward(evidence, shift, smoothed, smoothed[:, None])

    first, remembers = states.spread(opening), log_densities.shape[1] > k
    earlier, evidence = forward(states, first, transitions, densities, PROBABILITIES)

    def step(future: Array, period: tuple[Array, ...]) -> tuple[Array, tuple[Array | None, Array]]:
        filtered, density, evidence, transition = period
        transition = transitions[0] if transition is None else transition
        gain = future * density / evidence
        worth, moves = states.backward_step(gain, filtered, transition)
        return worth, (gain * states.predict(filtered, transition, PROBABILITIES) if remembers else None, moves)

    periods = (earlier, densities, evidence, transitions if len(transitions) > 1 else None)
    smoothed, moves = scan(step, jnp.ones_like(first), periods, reverse=True)[1]
    smoothed = add(moves, 1) if smoothed is None else states.by_history(smoothed)
    return ForwardBackward(evidence, shift, smoothed, moves if rows > 1 else add(moves, 1)[:, None])


def viterbi(states: Spells, opening: Array, log_transitions: Array, log_densities: Array) -> Array:
    """The histories along the most likely path of states, for one sample with a transition a period."""
    best, densities = LOGARITHMS._replace(total=largest), states.by_state(log_densities)
    arrivals, later = jnp.asarray(states.arrivals), log_transitions[1:]
    # The state before the first period is not part of the path, so it is summed out.
    first = states.predict(jnp.log(states.spread(opening)), log_transitions[0], LOGARITHMS) + densities[0]

    def advance(score: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        return states.predict(score, period[1], best) + period[0], score

    def backward_step(state: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        moves = arrivals[state]
        scores = jnp.where(moves >= 0, states.flows(*period, best)[moves], -jnp.inf)
        return moves[jnp.argmax(scores)] // states.k, state

    last, scores = lax.scan(advance, first, (densities[1:], later))
    state, path = lax.scan(backward_step, jnp.argmax(last), (scores, later), reverse=True)
    return jnp.asarray(states.history)[jnp.concatenate([state[None], path])]
