"""The Hamilton filter, its backward pass and the Viterbi algorithm, for any conditional densities.

Time is the first axis and the batch the last. `transitions` is (time, row, regime, ...), where entry t governs the
transition into period t; a time axis of length 1 serves every period. `initial` is the initial distribution: the
probability of each row of the transition matrix just before the first period. `states.py` defines rows and histories.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.numerics import special
from jaxswitch.core.numerics.parallel_filter import forward_and_backward
from jaxswitch.core.numerics.states import LOGARITHMS, PROBABILITIES, Arithmetic, Histories, Spells
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, each_period, largest, leading, scan
from jaxswitch.core.runtime.plan import plan

# Added to every transition probability, so that a chain with several stationary distributions gets their even mixture.
_LEAK = 1e-40
MOST_PARALLEL_STATES = 4  # in parallel over time, a step costs the cube of the states


class ForwardBackward(NamedTuple):
    """The likelihood and the smoothed probabilities."""

    evidence: Array  # (time, ...): the predictive density f(y_t | past), divided by exp(shift)
    shift: Array  # (time, ...): each period's largest log density, taken out to avoid underflow
    smoothed: Array  # (time, history, ...): the smoothed probabilities P(history_t | all data)
    joint_smoothed: Array  # (time, row, regime, ...): P(row left, regime entered | all data)

    @property
    def terms(self) -> Array:
        """Each period's contribution to the log-likelihood."""
        return jnp.log(self.evidence) + self.shift

    @property
    def loglik(self) -> Array:
        """The log-likelihood, which is the sum of `terms`.

        On a CPU a logarithm costs more than a filter step. So the densities are multiplied, the binary exponent is
        taken out of the product at each step, and only one logarithm is needed at the end.
        """
        if plan().wide:
            return self.terms.sum(0)

        def step(state: tuple[Array, Array], period: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            (product, log_scale), (evidence, shift) = state, period
            product = product * evidence
            exponent = (lax.bitcast_convert_type(lax.stop_gradient(product), jnp.int64) >> 52) - 1023
            scale = lax.bitcast_convert_type((1023 - exponent) << 52, float)
            return (product * scale, log_scale + shift + math.log(2) * exponent), None

        one = jnp.ones_like(self.shift[0])
        product, log_scale = scan(step, (one, 0 * one), (self.evidence, self.shift))[0]
        return jnp.log(product) + log_scale


def _scaled_weights(log_weights: Array, axis: int) -> tuple[Array, Array]:
    """The weights divided by the largest along `axis`, and the logarithm of that largest weight."""
    if log_weights.shape[axis] != 2:
        shift = lax.stop_gradient(largest(log_weights, axis))
        return jnp.exp(log_weights - jnp.expand_dims(shift, axis)), shift
    # Of two weights the larger becomes 1, so one exponential is enough.
    first, second = jnp.split(log_weights, 2, axis)
    first_is_larger = first >= second
    is_first = leading(np.array([True, False]), log_weights.ndim - 1 - axis)
    smaller = jnp.exp(jnp.where(first_is_larger, second - first, first - second))
    return jnp.where(first_is_larger == is_first, 1, smaller), jnp.where(first_is_larger, first, second).squeeze(axis)


def softmax(log_weights: Array, axis: int) -> Array:
    """Probabilities proportional to `exp(log_weights)` along a short axis."""
    weights = _scaled_weights(log_weights, axis)[0]
    return weights / jnp.expand_dims(add(weights, axis), axis)


def bayes_update(predicted: Array, log_densities: Array) -> tuple[Array, Array]:
    """One period's (state, ...) filtered probabilities, and its log predictive density."""
    # Scaling by a state that cannot occur could make the densities of all the others underflow.
    densities, shift = _scaled_weights(jnp.where(predicted > 0, log_densities, -1e30), 0)
    joint = predicted * densities
    evidence = add(joint)
    return joint / evidence, special.log(evidence) + shift


def stationary(transition: Array) -> Array:
    """The stationary distribution of a (from, to, *batch) transition matrix.

    This is the Grassmann-Taksar-Heyman algorithm. It never subtracts, so it stays accurate when transitions are rare.
    """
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
    """Run the Hamilton filter from the distribution `first` over states, on (time, state, ...) densities.

    For each period t, return the filtered distribution of period t - 1 and the predictive density f(y_t | past).
    Inputs and outputs are probabilities or their logarithms, according to `arithmetic`.
    """

    def step(filtered: Array, period: tuple[Array, Array | None]) -> tuple[Array, tuple[Array, Array]]:
        density, transition = period
        predicted = states.predict(filtered, transitions[0] if transition is None else transition, arithmetic)
        joint = arithmetic.times(predicted, density)
        evidence = arithmetic.total(joint, 0)
        return arithmetic.over(joint, evidence), (filtered, evidence)

    return arithmetic.scan(step, first, (densities, transitions if len(transitions) > 1 else None))[1]


def forward_backward(states: Histories, initial: Array, transitions: Array, log_densities: Array) -> ForwardBackward:
    """Run the Hamilton filter and the backward pass on scaled probabilities.

    `log_densities` is (time, history, ...). If the probabilities underflow, the likelihood terms are not finite.
    """
    rows, k = transitions.shape[1:3]
    if log_densities.shape[1] > 4:  # this stores the maximum, which XLA would recompute for every state
        shift = each_period(largest, lax.stop_gradient(log_densities))
        densities = jnp.exp(log_densities - shift[:, None])
    else:
        densities, shift = _scaled_weights(log_densities, 1)
    densities = states.by_state(densities)
    if rows == 1 and states.count == k:  # the regimes are serially independent, so no recursion is needed
        joint = transitions[:, 0] * densities
        evidence = add(joint, 1)
        smoothed = joint / evidence[:, None]
        return ForwardBackward(evidence, shift, smoothed, smoothed[:, None])

    if plan().wide and states.count == rows == k <= MOST_PARALLEL_STATES:
        steps = transitions * densities[:, None]
        previous_filtered, beta = forward_and_backward(states.spread(initial), steps)
        joint_filtered = previous_filtered[:, :, None] * steps
        joint = joint_filtered * beta[:, None]
        joint = joint / add(add(joint, 1), 1)[:, None, None]
        return ForwardBackward(add(add(joint_filtered, 1), 1), shift, add(joint, 1), joint)

    first = states.spread(initial)
    has_lagged_regimes = log_densities.shape[1] > k
    previous_filtered, evidence = forward(states, first, transitions, densities, PROBABILITIES)

    def step(beta: Array, period: tuple[Array, ...]) -> tuple[Array, tuple[Array | None, Array]]:
        filtered, density, evidence, transition = period
        transition = transitions[0] if transition is None else transition
        ratio = beta * density / evidence  # of the smoothed to the predicted probabilities
        previous_beta, joint = states.backward_step(ratio, filtered, transition)
        smoothed = ratio * states.predict(filtered, transition, PROBABILITIES) if has_lagged_regimes else None
        return previous_beta, (smoothed, joint)

    periods = (previous_filtered, densities, evidence, transitions if len(transitions) > 1 else None)
    smoothed, joint = scan(step, jnp.ones_like(first), periods, reverse=True)[1]
    smoothed = add(joint, 1) if smoothed is None else states.by_history(smoothed)
    return ForwardBackward(evidence, shift, smoothed, joint if rows > 1 else add(joint, 1)[:, None])


def viterbi(states: Spells, initial: Array, log_transitions: Array, log_densities: Array) -> Array:
    """The history in each period along the most likely path of states, for one sample with a matrix for each period."""
    max_sum = LOGARITHMS._replace(total=largest)
    densities = states.by_state(log_densities)
    arrivals, later_transitions = jnp.asarray(states.arrivals), log_transitions[1:]
    # The state before the first period is not part of the path, so it is summed out.
    first = states.predict(jnp.log(states.spread(initial)), log_transitions[0], LOGARITHMS) + densities[0]

    def forward_step(score: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        log_density, log_transition = period
        return states.predict(score, log_transition, max_sum) + log_density, score

    def backtrack(state: Array, period: tuple[Array, Array]) -> tuple[Array, Array]:
        incoming = arrivals[state]
        scores = jnp.where(incoming >= 0, states.flows(*period, max_sum)[incoming], -jnp.inf)
        return incoming[jnp.argmax(scores)] // states.k, state

    last, scores = lax.scan(forward_step, first, (densities[1:], later_transitions))
    state, path = lax.scan(backtrack, jnp.argmax(last), (scores, later_transitions), reverse=True)
    return jnp.asarray(states.history)[jnp.concatenate([state[None], path])]
