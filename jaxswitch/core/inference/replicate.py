"""The loop that runs every bootstrap: draws of any statistics for any samples, in blocks on the cores or GPUs."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxswitch.core.inference.sequential import EarlyStop, looks, pvalues
from jaxswitch.core.runtime.batching import Schedule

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
    schedule: Schedule,
    reps: int,
    rule: EarlyStop | None = None,
    advance: Callable[[int], object] = int,
) -> list[Simulated]:
    """Make up to `reps` draws of each of the (statistic, sample) `statistics`.

    `work` returns the (statistic, element) values of one job, and `advance` is told how many draws have finished.
    A statistic gets no more draws once the stopping `rule` has settled it.
    """
    draws, running = np.full((*statistics.shape, reps), np.nan), ~np.isnan(statistics)
    made, remaining = 0, reps * statistics.shape[1]

    def draw(samples: np.ndarray, first: int, count: int) -> None:
        """Make `count` draws for each of the samples, from number `first` on."""
        nonlocal remaining

        def of_block(pairs: np.ndarray, wanted: np.ndarray) -> tuple[Job, np.ndarray]:
            job = Job(samples[pairs // count], first + pairs % count, wanted, np.any(running, axis=1))
            return job, work(job)

        with contextlib.closing(schedule.each_block(of_block, count * len(samples))) as finished:
            for job, values in finished:
                drawn_for, numbers = job.samples[job.wanted], job.draws[job.wanted]
                draws[:, drawn_for, numbers] = np.where(running[:, drawn_for], values[:, job.wanted], np.nan)
                advance(len(drawn_for))
                remaining -= len(drawn_for)

    for stop, fewest, most in [look[:3] for look in looks(rule, reps)] if rule else [(reps, 0, reps)]:
        if made < stop and len(samples := np.flatnonzero(running.any(0))):
            # A GPU makes a block of draws as fast as a few, so it runs ahead of the look.
            until = min(max(stop, made + schedule.size // len(samples)), reps) if schedule.is_wide else stop
            draw(samples, made, until - made)
            made = until
        exceeding = (draws[..., :stop] >= statistics[..., None] - TIE).sum(2)
        running = running & (fewest <= exceeding) & (exceeding <= most)
        draws[~running, stop:made] = np.nan
    advance(remaining)
    return [Simulated(*pair, rule) for pair in zip(statistics, draws)]
