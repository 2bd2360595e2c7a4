"""The states of a chain: the current regime, those before it, and perhaps how long the current one has lasted.

A history is the current regime and the `depth` before it, flattened with the current one slowest.
Densities come by history. Transition matrices have a row for each regime left, or for each of its ages.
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
    """Probabilities are fast. Their logarithms cannot underflow."""

    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    total: Callable[[Array, int], Array]
    nothing: float
    scan: Callable


PROBABILITIES = Arithmetic(jnp.multiply, jnp.divide, add, 0.0, scan)
LOGARITHMS = Arithmetic(jnp.add, jnp.subtract, jax.nn.logsumexp, -np.inf, lax.scan)


class Histories:
    """Each state is a history, so every move is a reshape."""

    def __init__(self, k: int, depth: int) -> None:
        self.k, self.count = k, k ** (depth + 1)

    def spread(self, distribution: Array) -> Array:
        """A law on rows as one on states. The earlier regimes that it makes up are never used."""
        return jnp.repeat(distribution, self.count // len(distribution), axis=0) / (self.count // len(distribution))

    def by_state(self, densities: Array) -> Array:
        return densities

    def by_history(self, distributions: Array) -> Array:
        return distributions

    def predict(self, filtered: Array, transition: Array, arithmetic: Arithmetic) -> Array:
        """Move a law on states one period on."""
        batch, k = filtered.shape[1:], self.k
        entered_by_left = transition.swapaxes(0, 1)[:, :, None]
        joint = arithmetic.times(entered_by_left, filtered.reshape(1, k, -1, *batch))
        return arithmetic.total(joint.reshape(-1, k, *batch), 1)

    def backward_step(self, gain: Array, filtered: Array, transition: Array) -> tuple[Array, Array]:
        """From what each state entered is worth: the worth of each state left, and the (row, regime) moves."""
        batch, k = filtered.shape[1:], self.k
        onward = jnp.repeat(gain.reshape(k, -1, *batch), k, axis=1).reshape(k, k, -1, *batch)
        onward = onward * transition.swapaxes(0, 1)[:, :, None]
        moves = add(onward * filtered.reshape(1, k, -1, *batch), 2).swapaxes(0, 1)
        return add(onward).reshape(self.count, *batch), moves


def _members(groups: np.ndarray) -> np.ndarray:
    """(group, member) positions, filled up with -1."""
    sizes = np.bincount(groups)
    members = np.full((len(sizes), sizes.max()), -1)
    members[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(groups, kind="stable")
    return members


def _total(values: Array, members: np.ndarray, arithmetic: Arithmetic = PROBABILITIES) -> Array:
    present = leading(members >= 0, values.ndim - 1)
    return arithmetic.total(jnp.where(present, values[np.maximum(members, 0)], arithmetic.nothing), 1)


def next_row(row: Any, regime: Any, ages: int) -> Any:
    """The row of the transition matrix that applies after a move from `row` into `regime`."""
    return regime * ages + (regime == row // ages) * (row % ages + (row % ages < ages - 1))


class Spells(Histories):
    """Each state is a history and an age that it allows, capped at `ages`. Moves are looked up in tables."""

    def __init__(self, k: int, depth: int, ages: int) -> None:
        states = []
        for history, regimes in enumerate(itertools.product(range(k), repeat=depth + 1)):
            run = len(list(next(itertools.groupby(regimes))[1]))
            youngest = min(run, ages) - 1
            states += [(history, regimes[0] * ages + a) for a in range(youngest, ages if run > depth else youngest + 1)]
        self.k, self.count = k, len(states)
        self.history, self.row = np.array(states).T
        number = {state: position for position, state in enumerate(states)}
        self.successor = np.array(
            [[number[j * k**depth + history // k, next_row(row, j, ages)] for j in range(k)] for history, row in states]
        )
        self.arrivals = _members(self.successor.ravel())  # the moves into each state, as state * k + regime

    def spread(self, distribution: Array) -> Array:
        return distribution[self.row] / leading(np.bincount(self.row)[self.row], distribution.ndim - 1)

    def by_state(self, densities: Array) -> Array:
        return densities[:, self.history]

    def by_history(self, distributions: Array) -> Array:
        return jax.vmap(lambda distribution: _total(distribution, _members(self.history)))(distributions)

    def flows(self, filtered: Array, transition: Array, arithmetic: Arithmetic) -> Array:
        flows = arithmetic.times(filtered[:, None], transition[self.row % len(transition)])
        return flows.reshape(-1, *flows.shape[2:])

    def predict(self, filtered: Array, transition: Array, arithmetic: Arithmetic) -> Array:
        return _total(self.flows(filtered, transition, arithmetic), self.arrivals, arithmetic)

    def backward_step(self, gain: Array, filtered: Array, transition: Array) -> tuple[Array, Array]:
        onward = gain[self.successor] * transition[self.row]
        return add(onward, 1), _total(onward * filtered[:, None], _members(self.row))


spells = functools.cache(Spells)


def states_of(k: int, depth: int, ages: int) -> Histories:
    return Histories(k, depth) if ages == 1 else spells(k, depth, ages)
