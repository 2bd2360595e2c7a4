"""Running a study, or opening one."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from jaxswitch.errors import InputError, whole_number
from jaxswitch.estimation.problem import checked_seed
from jaxswitch.models.descriptions import describe
from jaxswitch.report.progress import progress_bar
from jaxswitch.studies import statistics as measures
from jaxswitch.studies.chunks import Chunk, compute, default_size, finished
from jaxswitch.studies.designs import DGP, designs_of
from jaxswitch.studies.folder import Folder
from jaxswitch.studies.generator import Generator
from jaxswitch.studies.identity import code_in, digest, plain
from jaxswitch.studies.results import Study

MOST_DRAWS = 30_000_000  # replications times the quantities of each, over all designs


def _described(statistic: Any, generator: Generator) -> Any:
    """The user's function is described by what it gives for one sample."""
    if not measures.is_own(statistic):
        return plain(statistic)
    values = measures.own_values(statistic, generator.block(0), 1)
    return {"first values": {name: f"{figures['value'][0]:.6g}" for name, figures in values.items()}}


def _missing(design: int, done: Sequence[Chunk], reps: int, size: int) -> Iterator[Chunk]:
    first = 0
    for start, stop in [*sorted(chunk[1:] for chunk in done), (reps, reps)]:
        end = min(start, reps)
        yield from (Chunk(design, begin, min(begin + size, end)) for begin in range(first, end, size))
        first = max(first, stop)


def _refuse_other_values(store: Folder, stored: pa.Table, again: pa.Table) -> None:
    """A few may differ, where another processor's rounding leads a search to another optimum."""
    old, new = (
        table.to_pandas()
        .astype({"statistic": str})
        .sort_values(["statistic", "replication"])[["value", "draw", "pvalue"]]
        for table in (stored, again)
    )
    if len(old) != len(new) or np.isclose(old, new, rtol=1e-3, atol=1e-3, equal_nan=True).all(1).mean() < 0.99:
        raise store.other_study("own code, or in how an earlier release computed it")


def study(
    designs: DGP | Sequence[DGP],
    statistics: Mapping[str, Any],
    *,
    reps: int = 1000,
    seed: int = 0,
    folder: str | os.PathLike | None = None,
    client: Any = None,
    chunk: int | None = None,
    progress: bool = True,
) -> Study:
    """Compute each statistic on `reps` samples from each design.

    A statistic is a test, as in `partial(js.lr_test, null, alternative)`; a Model, for its estimates;
    or a JAX function of one sample's columns. With `folder`, finished chunks are kept, and the same
    call resumes or extends the study. `client` is a Dask client or a scheduler's address.
    """
    designs, statistics, seed = designs_of(designs), measures.checked(statistics), checked_seed(seed)
    reps = whole_number("reps", reps, 1, MOST_DRAWS // len(designs) // len(statistics))
    chunk = None if chunk is None else whole_number("chunk", chunk, 1, 1_000_000)
    if len(set(map(digest, designs))) < len(designs):
        raise InputError("Two designs are the same but for their names, and would get the same samples.")
    generators = [Generator(design, seed, measures.variables(statistics)) for design in designs]
    by_shape = {shape: measures.frozen(statistics, *shape) for shape in dict.fromkeys(g.shape for g in generators)}
    work_of = [(generator, by_shape[generator.shape]) for generator in generators]
    models = {id(design.model): design.model for design in designs}
    given = [*models.values(), *(statistic for own in by_shape.values() for statistic in own.values())]
    description = {
        "seed": seed,
        "designs": [plain(design) for design in designs],
        "statistics": {name: _described(statistic, generators[0]) for name, statistic in work_of[0][1].items()},
        "true values": [generator.true_values for generator in generators],
        "models": [describe(design.model) for design in designs],
        "tests": [name for name, statistic in statistics.items() if measures.is_test(statistic)],
        "code": sorted(each for value in given for each in code_in(value)),
        "versions": {name: version(name) for name in ("jaxswitch", "jax")},
    }
    store = None if folder is None else Folder(folder)
    is_new = store is None or store.is_new(description)
    tables: dict[Chunk, pa.Table] = {} if store is None or is_new else dict(store.chunks())
    done = {number: list(own) for number, own in itertools.groupby(sorted(tables), lambda chunk: chunk.design)}
    by_design = [
        list(_missing(number, done.get(number, []), reps, chunk or default_size(generator.recipe.length)))
        for number, generator in enumerate(generators)
    ]
    if store is not None and tables and not store.vouches_for(description):
        for first in [own[0] for number, own in done.items() if by_design[number] or number == min(done)]:
            again = compute(*work_of[first.design], first)
            _refuse_other_values(store, tables[first], again)
    # Designs take turns, so that a fault in any shows early and the time left is well estimated.
    work = [each for turn in itertools.zip_longest(*by_design) for each in turn if each]
    jobs = ((*work_of[each.design], each) for each in work)
    total = int(np.sum([each.stop - each.first for each in work]))
    with (
        progress_bar(total, "replication", progress) as bar,
        contextlib.closing(finished(jobs, client if work else None)) as results,
    ):
        for each, table in results:
            if (draws := len(table) // (each.stop - each.first) * reps * len(designs)) > MOST_DRAWS:
                raise InputError(f"This study would keep {draws:,} draws, and the limit is {MOST_DRAWS:,}: split it.")
            if store is not None:
                if is_new:  # only now, so that a study that cannot run claims no folder
                    store.start(description)
                    is_new = False
                store.store(each, table)
            tables[each] = table
            bar.update(each.stop - each.first)
    return Study(description, tables, reps)


def read_study(folder: str | os.PathLike) -> Study:
    """Whatever a study's folder holds so far. Nothing is computed, and no code is run from it."""
    store = Folder(folder)
    return Study(store.description, dict(store.chunks()))
