"""Running the Markov chains of a sampler.

Each chain has a separate random stream, so its draws depend neither on the other chains nor on the number of cores.

A sampler is a module that defines:

- `MOVES`: the names of its moves.
- `first_state(space, poisson_mean)`: the state in which every chain starts.
- `prepare(space, state)`: a cache of values that `step` reuses, and that are not recorded with the state.
- `step(space, state, cache, inputs)`: one iteration, which returns the new state, the new cache and a `Tally`.

`space` holds the data and the prior, and its `n_uniforms` is the number of uniform draws that an iteration needs.
"""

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

STRIDE = 10  # iterations between the states that are recorded
RECORDS = 250  # states recorded in one compiled call
_CHAINS_PER_CALL = 2

Tally = Array  # (move, 2): how often each move was tried, and how often it was accepted


class StepInputs(NamedTuple):
    """The random numbers and temperature of one iteration. NumPy draws them faster than JAX, and compiles nothing."""

    uniforms: Array
    poisson_mean: Array  # a proposal for the Poisson mean, drawn from its hyperprior
    likelihood_power: Array  # 0 samples the prior, and 1 the posterior


class Hyperprior(NamedTuple):
    """The prior of the Poisson mean: gamma with this `mean` and `shape`, or fixed at `mean` if `shape` is None."""

    mean: float
    shape: float | None

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        if self.shape is None:
            return np.full(size, float(self.mean))
        return np.maximum(rng.gamma(self.shape, self.mean / self.shape, size), 1e-100)


def tally_of(n_moves: int, move: Array, tried: Array, accepted: Array) -> Tally:
    """The tally of a single proposal."""
    return ((np.arange(n_moves) == move)[:, None] & jnp.stack([tried, tried & accepted])).astype(int)


@compiled
def _advance(sampler: str, space: Any, states: Any, inputs: StepInputs) -> tuple[Any, Tally]:
    """Run the sampler with this module name on (chain, record, stride) inputs.

    Return the (chain, record) states at the end of each stride, and each chain's tally.
    """
    module = importlib.import_module(sampler)

    def chain(space: Any, state: Any, inputs: StepInputs) -> tuple[Any, Tally]:
        def iteration(carry: tuple, inputs: StepInputs) -> tuple[tuple, None]:
            state, cache, total = carry
            state, cache, tally = module.step(space, state, cache, inputs)
            return (state, cache, total + tally), None

        def stride(carry: tuple, inputs: StepInputs) -> tuple[tuple, Any]:
            carry = lax.scan(iteration, carry, inputs)[0]
            return carry, carry[0]

        first = state, module.prepare(space, state), jnp.zeros((len(module.MOVES), 2), int)
        (_, _, tally), records = lax.scan(stride, first, inputs)
        return records, tally

    return as_one_kernel(jax.vmap(functools.partial(chain, space)), states, inputs)


class Chains:
    """`count` chains, run in groups on parallel threads. Each call of `run` continues from the last one."""

    def __init__(
        self, sampler: Any, space: Any, hyperprior: Hyperprior, count: int, seed: int, likelihood_power: float
    ) -> None:
        self.sampler, self.space, self.hyperprior = sampler, space, hyperprior
        self.count, self.likelihood_power = count, likelihood_power
        size = _CHAINS_PER_CALL
        self.streams = [
            [np.random.default_rng([seed, first + i]) for i in range(size)] for first in range(0, count, size)
        ]
        first = jax.tree.map(lambda a: np.stack([a] * size), sampler.first_state(space, hyperprior.mean))
        self.states = [first] * len(self.streams)
        self.stopped = False  # set after an error or an interrupt, to end the other threads

    def _run_group(
        self, group: int, tempering: np.ndarray, every: int, on_progress: Callable[[int], object]
    ) -> tuple[Any, Tally]:
        """Run one iteration for each entry of `tempering`, and keep one in `every` of the recorded states."""
        kept, total, shape = [], np.zeros((), int), (RECORDS, STRIDE)
        streams = self.streams[group]
        for call, powers in enumerate(self.likelihood_power * tempering.reshape(-1, *shape)):
            if self.stopped:
                break
            uniforms = np.empty((len(streams), *shape, self.space.n_uniforms))
            for rng, chain_uniforms in zip(streams, uniforms):
                rng.random(out=chain_uniforms)
            means = np.array([self.hyperprior.draw(rng, shape) for rng in streams])
            inputs = StepInputs(uniforms, means, np.stack([powers] * len(streams)))
            records, tally = _advance(self.sampler.__name__, self.space, self.states[group], inputs)
            self.states[group] = jax.tree.map(lambda a: a[:, -1], records)
            total = total + tally
            wanted = (call * RECORDS + np.arange(1, RECORDS + 1)) % every == 0
            kept.append(jax.tree.map(lambda a, wanted=wanted: a[:, wanted], records))
            on_progress(len(streams) * powers.size)
        return jax.tree.map(lambda *parts: np.concatenate(parts, 1), *kept), total

    def run(
        self, draws: int, thin: int, on_progress: Callable[[int], object], warm_up: bool = False
    ) -> tuple[Any, Tally]:
        """Return (chain, draw) states that are `thin` iterations apart, and the tally summed over the chains.

        A warm-up first samples the prior, so that the chains start far apart, and then tempers the likelihood in.
        `on_progress` is called with the number of iterations just completed.
        """
        every = thin // STRIDE
        iterations = -(-draws * every // RECORDS) * RECORDS * STRIDE
        tempering = np.clip(np.linspace(-0.1, 2, iterations), 0, 1) ** 3 if warm_up else np.ones(iterations)
        jobs = ((group, tempering, every, on_progress) for group in range(len(self.streams)))
        try:
            parts = list(in_parallel(self._run_group, jobs))
        except BaseException:
            self.stopped = True
            raise
        states, tally = jax.tree.map(lambda *groups: np.concatenate(groups)[: self.count], *parts)
        return jax.tree.map(lambda a: a[:, :draws], states), tally.sum(0)
