"""Padding samples to a few fixed shapes, so that few programs are compiled, and running blocks of them in parallel."""

import collections
import itertools
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from jaxswitch.core.runtime.plan import plan

R = TypeVar("R")


def padded_length(length: int) -> int:
    """The length to which a sample is padded. Beyond 128 rows, padding adds at most an eighth."""
    step = max(16, 2 ** (length.bit_length() - 4))
    return -(-length // step) * step


def block_size(length: int, columns: int, most: int) -> int:
    """The number of samples in one compiled call: a power of two, smaller when each sample is large.

    It is at most `most` on a CPU. A GPU's plan multiplies that, unless the job is a single sample.
    """
    affordable = plan().block_values // (length * columns**2)
    return min(most * plan().block_multiple if most > 1 else 1, 2 ** (max(affordable, 1).bit_length() - 1))


def cores() -> int:
    """The number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> int:
    """The number of threads that run compiled calls: one per core on a CPU, and one on an accelerator."""
    return 1 if plan().wide else cores()


def blocks(count: int, size: int, last: bool = True) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split `range(count)` into blocks, yielding each block's `size` indices and a mask of those that are wanted.

    A short block is padded with repeats of its last index. A search costs time only for its wanted samples, so if these
    are a job's `last` blocks, the samples are spread over more blocks to give every core the same number.
    """
    n_blocks = -(-count // size)
    if last:
        multiple_of_workers = -(-n_blocks // workers()) * workers()
        n_blocks = max(n_blocks, min(multiple_of_workers, 8 * count // size, count))
    for first, stop in itertools.pairwise(count * i // max(n_blocks, 1) for i in range(n_blocks + 1)):
        indices = first + np.arange(size)
        yield np.minimum(indices, stop - 1), indices < stop


def in_parallel(work: Callable[..., R], jobs: Iterator[tuple], ahead: int = 2) -> Generator[R, None, None]:
    """Yield `work(*job)` for each job, in order, from a thread pool with up to `ahead` jobs submitted per worker.

    Closing the iterator cancels the jobs that have not started.
    """
    first = list(itertools.islice(jobs, 2))
    if len(first) < 2:  # starting a thread often takes longer than a single job
        yield from itertools.starmap(work, first)
        return
    pool = ThreadPoolExecutor(workers())
    running: collections.deque[Future[R]] = collections.deque()
    try:
        for job in itertools.chain(first, jobs):
            running.append(pool.submit(work, *job))
            if len(running) >= ahead * workers():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
