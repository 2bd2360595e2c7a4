"""Padding samples to a few fixed shapes, so that few programs are compiled, and running blocks of them in parallel."""

import collections
import contextlib
import contextvars
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from jaxswitch.core.runtime.devices import cores, is_out_of_memory
from jaxswitch.core.runtime.plan import (
    THREADS_PER_GPU,
    Place,
    Workload,
    affordable_values,
    gpu_block_size,
    on_cpu,
    placed,
    places_for,
)

R = TypeVar("R")


def padded_length(length: int) -> int:
    """The length to which a sample is padded. Beyond 128 rows, padding adds at most an eighth."""
    step = max(16, 2 ** (length.bit_length() - 4))
    return -(-length // step) * step


def blocks(count: int, size: int, workers: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split `range(count)` into blocks, yielding each block's `size` indices and a mask of those that are wanted.

    A short block is padded with repeats of its last index. A search costs time only for its wanted samples, so the
    samples are spread over more blocks to give each of the `workers` the same number.
    """
    n_blocks = -(-count // size)
    multiple_of_workers = -(-n_blocks // workers) * workers
    n_blocks = max(n_blocks, min(multiple_of_workers, 8 * count // size, count))
    for first, stop in itertools.pairwise(count * i // max(n_blocks, 1) for i in range(n_blocks + 1)):
        indices = first + np.arange(size)
        yield np.minimum(indices, stop - 1), indices < stop


def in_parallel(
    work: Callable[..., R], jobs: Iterator[tuple], ahead: int = 2, threads: int | None = None
) -> Generator[R, None, None]:
    """Yield `work(*job)` for each job, in order, from a thread pool with up to `ahead` jobs submitted per thread.

    By default there is a thread for each core. Closing the iterator cancels the jobs that have not started.
    """
    first, threads = list(itertools.islice(jobs, 2)), threads or cores()
    if len(first) < 2:  # starting a thread often takes longer than a single job
        yield from itertools.starmap(work, first)
        return

    def run_in(context: contextvars.Context, job: tuple) -> R:
        return context.run(work, *job)

    pool = ThreadPoolExecutor(threads)
    running: collections.deque[Future[R]] = collections.deque()
    try:
        for job in itertools.chain(first, jobs):
            running.append(pool.submit(run_in, contextvars.copy_context(), job))
            if len(running) >= ahead * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_turn_at(
    places: Sequence[Place], work: Callable[..., R], jobs: Iterator[tuple], ahead: int = 2
) -> Generator[R, None, None]:
    """Like `in_parallel`, with the jobs dealt out to these places in turn."""

    def work_at(where: Place, job: tuple) -> R:
        with placed(where):
            return work(*job)

    threads = THREADS_PER_GPU * len(places) if places[0].plan.wide else cores()
    return in_parallel(work_at, zip(itertools.cycle(places), jobs), ahead, threads)


class Schedule:
    """Where a job runs, and how many of its samples go into one compiled call."""

    def __init__(self, places: Sequence[Place], size: int) -> None:
        self.places, self.size, self.is_wide = places, size, places[0].plan.wide

    @classmethod
    def of(cls, workload: Workload, columns: int, cpu_size: int, likely: int | None = None) -> "Schedule":
        """The schedule that suits a job. One that may stop early is placed by the samples that it `likely` needs."""
        samples, rows, size = workload.samples, workload.rows, cpu_size
        places = places_for(workload._replace(samples=likely or samples))
        if places[0].plan.wide:
            share = max(-(-samples // len(places)), places[0].block)
            size = gpu_block_size(share, rows, columns, min(affordable_values(where.device) for where in places))
        return cls([where._replace(block=min(size, samples)) for where in places], size)

    @classmethod
    def on_cpu(cls, size: int) -> "Schedule":
        return cls([on_cpu()], size)

    def each_block(
        self, work: Callable[[np.ndarray, np.ndarray], R], count: int, spread: bool = True
    ) -> Generator[R, None, None]:
        """Yield `work(indices, wanted)` for the `blocks` of `range(count)`, in order. They may differ in size.

        With `spread`, a short job is cut into enough blocks for every core or GPU.
        """
        workers = len(self.places) if self.is_wide else cores()
        jobs = blocks(count, self.size, workers if spread else 1)
        results = in_turn_at(self.places, lambda *block: self._within_memory(work, *block), jobs)
        with contextlib.closing(results):
            for parts in results:
                yield from parts

    def once(self, work: Callable[[], R]) -> R:
        """Run a job of one sample."""
        (result,) = self.each_block(lambda *_: work(), 1)
        return result

    def _within_memory(self, work: Callable[..., R], indices: np.ndarray, wanted: np.ndarray) -> list[R]:
        """Run a block. If memory runs out, halve it and all later ones; a GPU hands a single sample to the CPU."""
        if len(indices) <= self.size:
            try:
                return [work(indices, wanted)]
            except Exception as error:
                if not is_out_of_memory(error) or (len(indices) == 1 and not self.is_wide):
                    raise
        if len(indices) == 1:
            with placed(on_cpu()):
                return [work(indices, wanted)]
        self.size = min(self.size, -(-len(indices) // 2))
        halves = zip(np.array_split(indices, 2), np.array_split(wanted, 2))
        return [part for half in halves if half[1].any() for part in self._within_memory(work, *half)]
