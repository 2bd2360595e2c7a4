"""Fixed shapes, so that little is compiled, and blocks of samples spread over the cores."""

import collections
import itertools
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

R = TypeVar("R")


def padded_length(length: int) -> int:
    """The size class of a sample: at most an eighth longer, past 128 rows."""
    step = max(16, 2 ** (length.bit_length() - 4))
    return -(-length // step) * step


def block_size(length: int, columns: int, most: int) -> int:
    """How many samples share one call: a power of two up to `most`, fewer when each is large."""
    on_cpu = jax.default_backend() == "cpu"
    fitting = (2**21 if on_cpu else 2**26) // (length * columns**2)
    return min(most if on_cpu else 16 * most, 2 ** (max(fitting, 1).bit_length() - 1))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> int:
    return cores() if jax.default_backend() == "cpu" else 1


def blocks(count: int, size: int, last: bool = True) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices in blocks of `size`, filled up with repeats, and which of them are wanted.

    A search costs as much as its wanted samples, so a job's `last` blocks are thinned to give each core as many.
    """
    needed = -(-count // size)
    number = max(needed, min(-(-needed // workers()) * workers(), 8 * count // size, count) * last)
    for first, stop in itertools.pairwise(count * i // max(number, 1) for i in range(number + 1)):
        indices = first + np.arange(size)
        yield np.minimum(indices, stop - 1), indices < stop


def in_parallel(work: Callable[..., R], jobs: Iterator[tuple], ahead: int = 2) -> Generator[R, None, None]:
    """`work(*job)` for each job, in order. Closing the iterator drops the jobs not yet started."""
    first = list(itertools.islice(jobs, 2))
    if len(first) < 2:  # starting a thread takes longer than many a job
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
