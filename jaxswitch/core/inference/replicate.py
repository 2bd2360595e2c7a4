"""The loop that runs every bootstrap: draws of any statistics for any samples, in blocks spread over the cores."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxswitch.core.inference.sequential import EarlyStop, looks, pvalues
from jaxswitch.core.runtime.batching import blocks, in_parallel

TIE = 1e-6  # statistics that differ by less count as equal


class Job(NamedTuple):
    """One block of draws. Its element i is draw number `draws[i]` for sample `samples[i]`."""

    samples: np.ndarray
    draws: np.ndarray
    wanted: np.ndarray  # false for the elements that only pad the block
    running: np.ndarray  # (statistic,): those that still need draws


class Simulated(NamedTuple):
    """One statistic's value in each sample, and its draws. A failed draw is infinite, and one not made is NaN."""

    statistic: np.ndarray
    draws: np.ndarray  # (sample, draw)
    rule: EarlyStop | None = None

    @property
    def made(self) -> np.ndarray:
        """The number of draws of each sample, the failed ones included."""
        return (~np.isnan(self.draws)).sum(1)

    @property
    def failed(self) -> np.ndarray:
        return np.isposinf(self.draws).sum(1)

    @property
    def exceeding(self) -> np.ndarray:
        """Which (sample, draw) values are at least as large as the statistic."""
        return self.draws >= self.statistic[:, None] - TIE

    @property
    def stopped_early(self) -> np.ndarray:
        return self.made < self.draws.shape[1]

    @property
    def pvalue(self) -> np.ndarray:
        pvalue = pvalues(self.rule, self.draws.shape[1], self.made, self.exceeding.sum(1))
        return np.where(np.isnan(self.statistic) | (self.made == 0), np.nan, pvalue)


def replicate(
    statistics: np.ndarray,
    work: Callable[[Job], np.ndarray],
    size: int,
    reps: int,
    rule: EarlyStop | None = None,
    advance: Callable[[int], object] = int,
) -> list[Simulated]:
    """Make up to `reps` draws of each of the (statistic, sample) `statistics`.

    `work` returns the (statistic, size) values of one job, and `advance` is told how many draws have finished.
    A statistic gets no more draws once the stopping `rule` has settled it.
    """
    draws, running = np.full((*statistics.shape, reps), np.nan), ~np.isnan(statistics)
    made, remaining = 0, reps * statistics.shape[1]
    stages = [look[:3] for look in looks(rule, reps)] if rule else [(reps, 0, reps)]
    for stop, fewest, most in stages:
        samples, count = np.flatnonzero(running.any(0)), stop - made
        jobs = (
            (Job(samples[pairs // count], made + pairs % count, wanted, np.any(running, axis=1)),)
            for pairs, wanted in blocks(count * len(samples), size)
        )
        with contextlib.closing(in_parallel(lambda job: (job, work(job)), jobs)) as finished:
            for job, values in finished:
                drawn_for = job.samples[job.wanted]
                draws[:, drawn_for, job.draws[job.wanted]] = np.where(
                    running[:, drawn_for], values[:, job.wanted], np.nan
                )
                advance(len(drawn_for))
                remaining -= len(drawn_for)
        exceeding, made = (draws[..., :stop] >= statistics[..., None] - TIE).sum(2), stop
        running = running & (fewest <= exceeding) & (exceeding <= most)
    advance(remaining)
    return [Simulated(*pair, rule) for pair in zip(statistics, draws)]
