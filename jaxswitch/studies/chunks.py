"""A study's work, in chunks of replications that run here or on a Dask cluster."""

import contextlib
import itertools
from collections import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxswitch.core.runtime.batching import in_turn_at
from jaxswitch.core.runtime.plan import Place, Plan
from jaxswitch.errors import InputError
from jaxswitch.studies.generator import Generator
from jaxswitch.studies.statistics import COLUMNS, figures_of

SCHEMA = pa.schema(
    [
        ("replication", pa.int32()),
        ("statistic", pa.dictionary(pa.int32(), pa.string())),
        *((name, pa.bool_() if name == "failed" else pa.float64()) for name in COLUMNS),
    ]
)
_RETRIES = 3


class Chunk(NamedTuple):
    """The replications of one design from `first` up to, but not including, `stop`."""

    design: int
    first: int
    stop: int


Results = abc.Generator[tuple[Chunk, pa.Table], None, None]


def default_size(length: int, plan: Plan) -> int:
    """The replications in a chunk for samples of this length: a second or two of work, in whole estimator blocks."""
    if blocks := plan.chunk_rows // (256 * length):
        return 256 * blocks
    return 64 if length < 20_000 else 4


def _block_table(generator: Generator, statistics: Mapping[str, Any], first: int, wanted: np.ndarray) -> pa.Table:
    """Draw one block of samples, and tabulate every statistic on those that are `wanted`, which come first."""
    data, count = generator.block(first, len(wanted)), int(wanted.sum())
    seed = int(np.bitwise_xor.reduce(generator.stream))
    quantities = {}
    for name, statistic in statistics.items():
        figures = figures_of(statistic, data, first, count, seed) or {"": {"failed": np.ones(count, bool)}}
        quantities |= {".".join(filter(None, [name, part])): columns for part, columns in figures.items()}
    columns = [
        np.concatenate([values.get(name, np.full(count, np.nan)) for values in quantities.values()]) for name in COLUMNS
    ]
    names = pa.DictionaryArray.from_arrays(
        np.repeat(np.arange(len(quantities), dtype=np.int32), count), list(quantities)
    )
    return pa.table([np.tile(np.arange(first, first + count), len(quantities)), names, *columns], schema=SCHEMA)


def compute(generator: Generator, statistics: Mapping[str, Any], full_size: int, chunk: Chunk) -> pa.Table:
    """Run a chunk, and return a row for each replication and quantity.

    `full_size` is that of the design's other chunks, whose compiled programs a shorter one shares.
    Where a statistic failed on a whole block, each replication has one failed row under the statistic's name.
    """
    tables = generator.schedule(full_size).each_block(
        lambda indices, wanted: _block_table(generator, statistics, chunk.first + int(indices[0]), wanted),
        chunk.stop - chunk.first,
        spread=False,
    )
    return pa.concat_tables(tables).combine_chunks()


@contextlib.contextmanager
def _connected(client: Any) -> abc.Generator[Any, None, None]:
    """Yield `client` if it is a Dask client. If it is an address, connect to it, and disconnect afterwards."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A cluster needs Dask: pip install "jaxswitch[dask]".') from None
    if isinstance(client, Client):
        yield client
        return
    try:
        connection = Client(client, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {client!r}: {error}") from None
    with connection:
        yield connection


def _on_cluster(client: Any, jobs: Iterator[tuple]) -> Results:
    """Run the jobs on Dask, a few for each worker at a time. Dask sends those of a lost worker to another."""
    with _connected(client) as client:
        from distributed import as_completed

        running, chunks = as_completed(loop=client.loop), {}
        try:
            while True:
                wanted = 3 * max(sum(client.nthreads().values()), 1) - len(chunks)
                for job in itertools.islice(jobs, max(wanted, 0)):
                    future = client.submit(compute, *job, pure=False, retries=_RETRIES)
                    chunks[future] = job[-1]
                    running.add(future)
                if (future := next(running, None)) is None:
                    return
                yield chunks.pop(future), future.result()
        finally:
            client.cancel(list(chunks))


def finished(jobs: Iterator[tuple], client: Any, places: Sequence[Place]) -> Results:
    """Yield each chunk with its table, in any order, from a cluster or else these places.

    A job is the arguments of `compute`.
    """
    if client is not None:
        return _on_cluster(client, jobs)
    return in_turn_at(places, lambda *job: (job[-1], compute(*job)), jobs, 1)
