"""The one simulation runner: draws for any statistics of any samples, in blocks spread over the cores."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxswitch.numerics.batching import blocks, in_parallel

TIE = 1e-6


class Job(NamedTuple):
    """One block. Lane i is draw `draws[i]` for sample `samples[i]`."""

    samples: np.ndarray
    draws: np.ndarray
    wanted: np.ndarray
    running: np.ndarray  # (statistic,): those that still need draws


class Simulated(NamedTuple):
    """One statistic of each sample, and its draws. A failed draw is infinite, and one not made is NaN."""

    statistic: np.ndarray
    draws: np.ndarray  # (sample, draw)

    @property
    def made(self) -> np.ndarray:
        return (~np.isnan(self.draws)).sum(1)

    @property
    def failed(self) -> np.ndarray:
        return np.isposinf(self.draws).sum(1)

    @property
    def exceeding(self) -> np.ndarray:
        return self.draws >= self.statistic[:, None] - TIE

    @property
    def stopped_early(self) -> np.ndarray:
        return self.made < self.draws.shape[1]

    @property
    def pvalue(self) -> np.ndarray:
        """Both forms are exact under the null; that of a test stopped early is Besag and Clifford's."""
        whole = ~self.stopped_early
        pvalue = (self.exceeding.sum(1) + whole) / np.maximum(self.made + whole, 1)
        return np.where(np.isnan(self.statistic) | (self.made == 0), np.nan, pvalue)

    def until(self, enough: int | None) -> "Simulated":
        """Without the draws that follow the `enough`-th to exceed."""
        if enough is None:
            return self
        before = self.exceeding.cumsum(1) - self.exceeding
        return Simulated(self.statistic, np.where(before < enough, self.draws, np.nan))


def replicate(
    statistics: np.ndarray,
    work: Callable[[Job], np.ndarray],
    size: int,
    reps: int,
    enough: int | None = None,
    advance: Callable[[int], object] = int,
) -> list[Simulated]:
    """`statistics` is (statistic, sample), and `work` gives (statistic, lane) for a job of `size` lanes.

    A sample gets no more draws once each of its statistics has been exceeded `enough` times.
    """
    draws, hits = np.full((*statistics.shape, reps), np.nan), np.zeros(statistics.shape, int)

    def jobs() -> Iterator[tuple[Job]]:
        first = 0
        while first < reps:
            running = ~np.isnan(statistics) & (hits < (enough or np.inf))
            if not len(samples := np.flatnonzero(running.any(0))):
                return
            count = reps - first if enough is None else min(reps - first, max(size // len(samples), 1))
            for pairs, wanted in blocks(count * len(samples), size, first + count == reps):
                yield (Job(samples[pairs // count], first + pairs % count, wanted, running.any(1)),)
            first += count

    left = reps * statistics.shape[1]
    with contextlib.closing(in_parallel(lambda job: (job, work(job)), jobs(), 1 if enough else 2)) as finished:
        for job, values in finished:
            samples, values = job.samples[job.wanted], values[:, job.wanted]
            draws[:, samples, job.draws[job.wanted]] = values
            if enough:
                np.add.at(hits.T, samples, (values >= statistics[:, samples] - TIE).T)
            advance(len(samples))
            left -= len(samples)
    advance(left)
    return [Simulated(*pair).until(enough) for pair in zip(statistics, draws)]
