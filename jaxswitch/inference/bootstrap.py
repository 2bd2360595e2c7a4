"""Likelihood ratios and their simulated null distributions.

The observed sample and every draw pass through the same compiled estimator, with the same starts.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxswitch.estimation.lattice import Node, fit_nodes, on_covariates
from jaxswitch.estimation.settings import Estimate, Options
from jaxswitch.inference.draws import draw_block, explosive, residuals_of
from jaxswitch.numerics.batching import block_size, blocks, in_parallel
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.simulate import Feedback

ZERO_LR = 1e-6


class Simulated(NamedTuple):
    """One statistic's draws, in order. A failed draw is infinite, so it counts as exceeding."""

    statistic: float
    draws: np.ndarray
    stopped_early: bool

    @property
    def failed(self) -> int:
        return int(np.isinf(self.draws).sum())

    @property
    def exceeding(self) -> np.ndarray:
        return self.draws >= self.statistic - ZERO_LR

    @property
    def pvalue(self) -> float:
        """Both forms are exact under the null; the first is Besag and Clifford's sequential one."""
        count = int(self.exceeding.sum())
        return count / len(self.draws) if self.stopped_early else (1 + count) / (1 + len(self.draws))

    def until(self, enough: int | None, reps: int) -> "Simulated":
        """Cut at the draw that is the `enough`-th to exceed, if that comes before draw `reps`."""
        hits = np.flatnonzero(self.exceeding[: reps - 1])
        if enough is None or len(hits) < enough:
            return self
        return Simulated(self.statistic, self.draws[: hits[enough - 1] + 1], True)


def likelihood_ratio(null: Estimate, alternative: Estimate) -> np.ndarray:
    ratio = 2 * (np.asarray(alternative.loglik) - np.asarray(null.loglik))
    return np.where(ratio < ZERO_LR, 0.0, ratio)


class Bootstrap:
    """Fits `nodes`, smallest first, to one padded sample and to draws from any of them."""

    def __init__(self, nodes: Sequence[Node], sample: Sample, length: int, options: Options, seed: int) -> None:
        self.nodes, self.sample, self.length, self.options, self.seed = nodes, sample, length, options, seed
        self.size = block_size(length, sample.x.shape[1] + 1, 64)
        self._repeated = jax.tree.map(lambda a: np.repeat(a[..., None], self.size, axis=-1), sample)
        self.observed = self.fit_observed(options)

    def _fit(self, block: Sample, wanted: np.ndarray, options: Options) -> list[Estimate]:
        return fit_nodes(self.nodes, block, wanted, np.full(self.size, self.seed, np.uint32), self.length, options)

    def fit_observed(self, options: Options) -> list[Estimate]:
        return jax.tree.map(lambda a: a[..., 0], self._fit(self._repeated, np.arange(self.size) == 0, options))

    def statistic(self, null: int, alternative: int) -> float:
        return float(likelihood_ratio(self.observed[null], self.observed[alternative]))

    def simulate(
        self,
        null: int,
        alternatives: Sequence[int],
        feedback: Feedback,
        *,
        resample: bool,
        reps: int,
        enough: int | None,
        advance: Callable[[int], object],
    ) -> list[Simulated]:
        """One set of draws from node `null`, for its test against each alternative.

        Drawing stops early once every statistic has been exceeded `enough` times.
        """
        node, model = self.nodes[null], self.observed[null].model
        residuals = residuals_of(model, node.own(self.sample))
        # The draw must rebuild every column of z, also those that only an alternative reads.
        batched = on_covariates(jax.tree.map(lambda a: a[..., None], model), node.covariates, self._all_covariates)
        model, used = jax.tree.map(lambda a: a[..., 0], batched), self.sample.mask > 0

        def one_block(indices: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            keys = np.stack(np.broadcast_arrays(self.seed, 2 * null + resample, indices), axis=1).astype(np.uint32)
            block = draw_block(model, self.sample, feedback, residuals, np.asarray(resample), keys)
            sound = ~explosive(np.asarray(block.y)[used], np.asarray(self.sample.y)[used])
            block = jax.tree.map(lambda drawn, observed: np.where(sound, drawn, observed), block, self._repeated)
            fits = self._fit(block, wanted & sound, self.options)
            ratios = [
                np.where(
                    sound & fits[null].converged & fits[i].converged, likelihood_ratio(fits[null], fits[i]), np.inf
                )
                for i in alternatives
            ]
            return np.stack(ratios)[:, wanted]

        results = [Simulated(self.statistic(null, i), np.zeros(0), False) for i in alternatives]
        with contextlib.closing(in_parallel(one_block, blocks(reps, self.size), ahead=1)) as finished:
            for ratios in finished:
                results = [old._replace(draws=np.append(old.draws, new)) for old, new in zip(results, ratios)]
                advance(ratios.shape[1])
                if all(result.until(enough, reps).stopped_early for result in results):
                    break
        advance(reps - len(results[0].draws))
        return [result.until(enough, reps) for result in results]

    @property
    def _all_covariates(self) -> tuple[int, ...]:
        return tuple(range(self.sample.z.shape[1]))
