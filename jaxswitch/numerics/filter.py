"""The Hamilton filter and its adjoint, for any densities.

Time is the first axis and the batch the last. A state is the current regime and the `memory`
regimes before it, flattened with the current one slowest. Transition matrices have the regime left
as their rows, and come as a stack of one or of one a period: entry t drives the move into t.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import add, fold, largest, scan, time_sum

# Added to every transition: a chain with several stationary laws then gets their even mixture.
_LEAK = 1e-40
_GROUP = 8


class Arithmetic(NamedTuple):
    """Probabilities are fast. Their logarithms cannot underflow."""

    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    total: Callable[[Array, int], Array]
    scan: Callable


PROBABILITIES = Arithmetic(jnp.multiply, jnp.divide, add, scan)
LOGARITHMS = Arithmetic(jnp.add, jnp.subtract, jax.nn.logsumexp, lax.scan)


class Posterior(NamedTuple):
    evidence: Array  # f(y_t | past), over exp(shift): (time, ...)
    shift: Array
    states: Array  # P(state_t | all data): (time, state, ...)
    moves: Array  # P(regime left, regime entered | all data): (time, row, regime, ...)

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


def over_histories(law: Array, states: int) -> Array:
    """A law on regimes as one on states. The earlier regimes it makes up are never used."""
    return jnp.repeat(law, states // len(law), axis=0) / (states // len(law))


def predict(filtered: Array, transition: Array, arithmetic: Arithmetic) -> Array:
    """Move a law on states one period on."""
    batch, k = filtered.shape[1:], transition.shape[1]
    entered_by_left = transition.swapaxes(0, 1)[:, :, None]
    joint = arithmetic.times(entered_by_left, filtered.reshape(1, k, -1, *batch))
    return arithmetic.total(joint.reshape(-1, k, *batch), 1)


def forward(first: Array, transitions: Array, densities: Array, arithmetic: Arithmetic) -> tuple[Array, Array]:
    """For each period, the filtered law of the period before it and the density of y given the past."""

    def step(filtered: Array, period: tuple[Array, Array | None]) -> tuple[Array, tuple[Array, Array]]:
        density, transition = period
        predicted = predict(filtered, transitions[0] if transition is None else transition, arithmetic)
        joint = arithmetic.times(predicted, density)
        evidence = arithmetic.total(joint, 0)
        return arithmetic.over(joint, evidence), (filtered, evidence)

    return arithmetic.scan(step, first, (densities, transitions if len(transitions) > 1 else None))[1]


def posterior(transitions: Array, log_densities: Array) -> Posterior:
    """Forward and backward passes on scaled probabilities. Underflow gives non-finite terms."""
    rows, k = transitions.shape[1:3]
    states, batch = log_densities.shape[1], log_densities.shape[2:]
    shift = lax.stop_gradient(largest(log_densities, 1))
    densities = jnp.exp(log_densities - shift[:, None])
    if rows == 1 and states == k:
        joint = transitions[:, 0] * densities
        evidence = add(joint, 1)
        smoothed = joint / evidence[:, None]
        return Posterior(evidence, shift, smoothed, smoothed[:, None])

    first = over_histories(stationary(transitions[0]), states)
    earlier, evidence = forward(first, transitions, densities, PROBABILITIES)

    def step(future: Array, period: tuple[Array, ...]) -> tuple[Array, tuple[Array | None, Array]]:
        filtered, density, evidence, transition = period
        transition = transitions[0] if transition is None else transition
        gain = future * density / evidence
        onward = jnp.repeat(gain.reshape(k, -1, *batch), k, axis=1).reshape(k, k, -1, *batch)
        onward = onward * transition.swapaxes(0, 1)[:, :, None]
        moves = add(onward * filtered.reshape(1, k, -1, *batch), 2).swapaxes(0, 1)
        smoothed = None if states == k else gain * predict(filtered, transition, PROBABILITIES)
        return add(onward).reshape(states, *batch), (smoothed, moves)

    periods = (earlier, densities, evidence, transitions if len(transitions) > 1 else None)
    smoothed, moves = scan(step, jnp.ones_like(first), periods, reverse=True)[1]
    smoothed = add(moves, 1) if smoothed is None else smoothed
    return Posterior(evidence, shift, smoothed, moves if rows > 1 else add(moves, 1)[:, None])


def viterbi(first: Array, log_transitions: Array, log_densities: Array) -> Array:
    """The most likely path of regimes, for one sample with a transition a period, all in logarithms."""
    states, k = log_densities.shape[1], log_transitions.shape[2]
    best = LOGARITHMS._replace(total=lambda values, axis: fold(jnp.maximum, values, axis))
    # The regime before the first period is not part of the path, so it is summed out.
    opening = predict(first, log_transitions[0], LOGARITHMS) + log_densities[0]
    later = log_transitions[1:]

    def advance(score: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        return predict(score, period[1], best) + period[0], score

    def retreat(state: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        score, transition = period
        regime, before = state // (states // k), state % (states // k) * k + jnp.arange(k)
        left = before // (states // k) % len(transition)
        return before[jnp.argmax(score[before] + transition[left, regime])], regime

    last, scores = lax.scan(advance, opening, (log_densities[1:], later))
    state, path = lax.scan(retreat, jnp.argmax(last), (scores, later), reverse=True)
    return jnp.concatenate([state[None] // (states // k), path])
