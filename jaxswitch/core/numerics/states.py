"""The state space of the Hamilton filter: the current regime, lagged regimes, and perhaps the current regime's age.

A history is the current regime and the `depth` regimes before it, numbered so that the current one varies slowest.
Densities are given for each history. A transition matrix has a column for each regime entered, and a row for each
regime left; under duration dependence it has a row for each pair of a regime and its age.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, leading, scan


class Arithmetic(NamedTuple):
    """The filter's operations, either on probabilities, which is fast, or on logarithms, which cannot underflow."""

    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    total: Callable[[Array, int], Array]
    zero: float
    scan: Callable


PROBABILITIES = Arithmetic(jnp.multiply, jnp.divide, add, 0.0, scan)
LOGARITHMS = Arithmetic(jnp.add, jnp.subtract, jax.nn.logsumexp, -np.inf, lax.scan)


class Histories:
    """A state space in which each state is a history, so that transitions need only reshapes and no look-up tables."""

    def __init__(self, k: int, depth: int) -> None:
        self.k, self.count = k, k ** (depth + 1)

    def spread(self, distribution: Array) -> Array:
        """Turn a distribution over rows into one over states, sharing each row's probability evenly.

        The lagged regimes that this invents are never used.
        """
        return jnp.repeat(distribution, self.count // len(distribution), axis=0) / (self.count // len(distribution))

    def by_state(self, densities: Array) -> Array:
        """Turn (time, history, ...) densities into (time, state, ...) ones."""
        return densities

    def by_history(self, distributions: Array) -> Array:
        """Sum (time, state, ...) probabilities into (time, history, ...) ones."""
        return distributions

    def by_row(self, distribution: Array) -> Array:
        """Sum (state, ...) probabilities into those of the rows of a Markov chain's transition matrix."""
        return add(distribution.reshape(self.k, -1, *distribution.shape[1:]), 1)

    def predict(self, filtered: Array, transition: Array, arithmetic: Arithmetic) -> Array:
        """The prediction step: the next period's distribution over states, given this period's filtered one."""
        batch, k = filtered.shape[1:], self.k
        entered_by_left = transition.swapaxes(0, 1)[:, :, None]
        joint = arithmetic.times(entered_by_left, filtered.reshape(1, k, -1, *batch))
        return arithmetic.total(joint.reshape(-1, k, *batch), 1)

    def backward_step(self, ratio: Array, filtered: Array, transition: Array) -> tuple[Array, Array]:
        """One step of the backward pass, from period t to period t - 1.

        `ratio` is beta_t * density_t / f(y_t | past) for each state, and `filtered` is the distribution at t - 1.
        Return beta at t - 1, and the (row, regime, ...) joint smoothed probabilities of the transition into t.
        """
        batch, k = filtered.shape[1:], self.k
        onward = jnp.repeat(ratio.reshape(k, -1, *batch), k, axis=1).reshape(k, k, -1, *batch)
        onward = onward * transition.swapaxes(0, 1)[:, :, None]
        joint = add(onward * filtered.reshape(1, k, -1, *batch), 2).swapaxes(0, 1)
        return add(onward).reshape(self.count, *batch), joint


def _members(groups: np.ndarray) -> np.ndarray:
    """A (group, member) table of the positions in `groups` that belong to each group, padded with -1."""
    sizes = np.bincount(groups)
    members = np.full((len(sizes), sizes.max()), -1)
    members[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(groups, kind="stable")
    return members


def _group_sums(values: Array, members: np.ndarray, arithmetic: Arithmetic = PROBABILITIES) -> Array:
    """Sum the values within each group of a table from `_members`."""
    present = leading(members >= 0, values.ndim - 1)
    return arithmetic.total(jnp.where(present, values[np.maximum(members, 0)], arithmetic.zero), 1)


def next_row(row: Any, regime: Any, ages: int) -> Any:
    """The row of the transition matrix that applies after a transition from `row` into `regime`."""
    return regime * ages + (regime == row // ages) * (row % ages + (row % ages < ages - 1))


class Spells(Histories):
    """A state space for duration dependence: each state is a history and an age of the current regime that fits it.

    Ages are capped at `ages`. `history` and `row` give each state's history and row of the transition matrix, and
    `successor[state, regime]` is the state reached by entering that regime.
    """

    def __init__(self, k: int, depth: int, ages: int) -> None:
        states = []
        for history, regimes in enumerate(itertools.product(range(k), repeat=depth + 1)):
            run = len(list(next(itertools.groupby(regimes))[1]))
            youngest = min(run, ages) - 1
            # A history that contains a switch fixes the age. Otherwise the spell may have begun earlier.
            possible_ages = range(youngest, ages) if run > depth else [youngest]
            states += [(history, regimes[0] * ages + age) for age in possible_ages]
        self.k, self.count = k, len(states)
        self.history, self.row = np.array(states).T
        number = {state: position for position, state in enumerate(states)}
        self.successor = np.array(
            [[number[j * k**depth + history // k, next_row(row, j, ages)] for j in range(k)] for history, row in states]
        )
        self.arrivals = _members(self.successor.ravel())  # the transitions into each state, as state * k + regime

    def spread(self, distribution: Array) -> Array:
        return distribution[self.row] / leading(np.bincount(self.row)[self.row], distribution.ndim - 1)

    def by_state(self, densities: Array) -> Array:
        return densities[:, self.history]

    def by_history(self, distributions: Array) -> Array:
        return jax.vmap(lambda distribution: _group_sums(distribution, _members(self.history)))(distributions)

    def by_row(self, distribution: Array) -> Array:
        return _group_sums(distribution, _members(self.row))

    def flows(self, filtered: Array, transition: Array, arithmetic: Arithmetic) -> Array:
        """The joint probability of each state left and regime entered, at position state * k + regime."""
        flows = arithmetic.times(filtered[:, None], transition[self.row % len(transition)])
        return flows.reshape(-1, *flows.shape[2:])

    def predict(self, filtered: Array, transition: Array, arithmetic: Arithmetic) -> Array:
        return _group_sums(self.flows(filtered, transition, arithmetic), self.arrivals, arithmetic)

    def backward_step(self, ratio: Array, filtered: Array, transition: Array) -> tuple[Array, Array]:
        onward = ratio[self.successor] * transition[self.row]
        return add(onward, 1), _group_sums(onward * filtered[:, None], _members(self.row))


spells = functools.cache(Spells)


def states_of(k: int, depth: int, ages: int) -> Histories:
    """The state space for `k` regimes, `depth` lagged regimes and ages up to `ages`."""
    return Histories(k, depth) if ages == 1 else spells(k, depth, ages)
