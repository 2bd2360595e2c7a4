"""Running a sampler's chains. Each has its own random stream, so none depends on the others or on the cores."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import in_parallel
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import as_one_kernel

STRIDE = 10  # iterations for each state that leaves the device
RECORDS = 250  # states in one call
_TOGETHER = 2  # chains in one call, on a CPU

Tally = Array  # (move, 2): how often each was tried, and accepted


class Chance(NamedTuple):
    """What one iteration is given. NumPy draws it, which is faster here than JAX and compiles nothing."""

    uniforms: Array
    mean: Array  # a draw from the prior of the Poisson mean
    weight: Array  # the power of the likelihood


class Hyperprior(NamedTuple):
    """The Poisson mean is gamma with this mean and `shape`, or fixed if that is None."""

    mean: float
    shape: float | None

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        if self.shape is None:
            return np.full(size, float(self.mean))
        return np.maximum(rng.gamma(self.shape, self.mean / self.shape, size), 1e-100)


def tallied(moves: int, move: Array, tried: Array, accepted: Array) -> Tally:
    return ((np.arange(moves) == move)[:, None] & jnp.stack([tried, tried & accepted])).astype(int)


@compiled
def _advance(sampler: str, space: Any, states: Any, chances: Chance) -> tuple[Any, Tally]:
    """For (chain, record, stride) chances: the state after each stride. `sampler` names its module."""
    module = importlib.import_module(sampler)

    def chain(space: Any, state: Any, chances: Chance) -> tuple[Any, Tally]:
        def iteration(carry: tuple, chance: Chance) -> tuple[tuple, None]:
            state, known, tally = module.step(space, *carry[:2], chance)
            return (state, known, carry[2] + tally), None

        def stride(carry: tuple, chances: Chance) -> tuple[tuple, Any]:
            carry = lax.scan(iteration, carry, chances)[0]
            return carry, carry[0]

        first = state, module.prepare(space, state), jnp.zeros((len(module.MOVES), 2), int)
        last, records = lax.scan(stride, first, chances)
        return records, last[2]

    return as_one_kernel(jax.vmap(functools.partial(chain, space)), states, chances)


class Chains:
    def __init__(self, sampler: Any, space: Any, hyperprior: Hyperprior, count: int, seed: int, weight: float) -> None:
        self.sampler, self.space, self.hyperprior, self.count, self.weight = sampler, space, hyperprior, count, weight
        size = _TOGETHER if jax.default_backend() == "cpu" else count
        self.streams = [
            [np.random.default_rng([seed, first + i]) for i in range(size)] for first in range(0, count, size)
        ]
        first = jax.tree.map(lambda a: np.stack([a] * size), sampler.first_state(space, hyperprior.mean))
        self.states = [first] * len(self.streams)
        self.stopped = False

    def _run(self, group: int, weights: np.ndarray, every: int, advance: Callable[[int], object]) -> tuple[Any, Tally]:
        kept, tally, shape = [], np.zeros((), int), (RECORDS, STRIDE)
        for call, weight in enumerate(self.weight * weights.reshape(-1, *shape)):
            if self.stopped:
                break
            streams = self.streams[group]
            uniforms = np.empty((len(streams), *shape, self.space.uniforms))
            for rng, own in zip(streams, uniforms):
                rng.random(out=own)
            means = np.array([self.hyperprior.draw(rng, shape) for rng in streams])
            chances = Chance(uniforms, means, np.stack([weight] * len(streams)))
            records, counted = _advance(self.sampler.__name__, self.space, self.states[group], chances)
            self.states[group], tally = jax.tree.map(lambda a: a[:, -1], records), tally + counted
            wanted = (call * RECORDS + np.arange(1, RECORDS + 1)) % every == 0
            kept.append(jax.tree.map(lambda a, wanted=wanted: a[:, wanted], records))
            advance(len(streams) * weight.size)
        return jax.tree.map(lambda *parts: np.concatenate(parts, 1), *kept), tally

    def run(self, draws: int, thin: int, advance: Callable[[int], object], warm_up: bool = False) -> tuple[Any, Tally]:
        """(chain, draw) states, `thin` iterations apart, and the tally of all chains.

        A warm-up starts from the prior, so that chains start far apart, and brings the likelihood in by degrees.
        """
        every = thin // STRIDE
        count = -(-draws * every // RECORDS) * RECORDS * STRIDE
        weights = np.clip(np.linspace(-0.1, 2, count), 0, 1) ** 3 if warm_up else np.ones(count)
        try:
            parts = list(in_parallel(self._run, ((i, weights, every, advance) for i in range(len(self.streams)))))
        except BaseException:
            self.stopped = True
            raise
        states, tally = jax.tree.map(lambda *groups: np.concatenate(groups)[: self.count], *parts)
        return jax.tree.map(lambda a: a[:, :draws], states), tally.sum(0)
