"""Run a study, or open a stored one."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa

import jaxswitch
from jaxswitch.api.model import Model
from jaxswitch.core.models.families.base import AbstractFamily
from jaxswitch.core.runtime.plan import Workload, places_for
from jaxswitch.errors import InputError, whole_number
from jaxswitch.estimation.options import checked_seed
from jaxswitch.models.descriptions import describe
from jaxswitch.report.progress import progress_bar
from jaxswitch.studies import statistics as measures
from jaxswitch.studies.chunks import Chunk, compute, default_size, finished
from jaxswitch.studies.designs import DGP, designs_of
from jaxswitch.studies.folder import Folder
from jaxswitch.studies.generator import Generator
from jaxswitch.studies.identity import code_digests, digest, plain
from jaxswitch.studies.results import Study

MOST_DRAWS = 30_000_000  # the most rows of `Study.draws`: designs times replications times quantities


def _described(statistic: Any, generator: Generator) -> Any:
    """A statistic as study.json records it. A custom function is described by its values on the first sample."""
    if not measures.is_custom(statistic):
        return plain(statistic)
    values = measures.custom_values(statistic, generator.block(0), 1)
    return {"first values": {name: f"{figures['value'][0]:.6g}" for name, figures in values.items()}}


def _missing_chunks(design: int, done: Sequence[Chunk], reps: int, size: int) -> Iterator[Chunk]:
    """Yield chunks of at most `size` replications that cover those below `reps` which are not `done`."""
    first = 0
    for start, stop in [*sorted(chunk[1:] for chunk in done), (reps, reps)]:
        end = min(start, reps)
        yield from (Chunk(design, begin, min(begin + size, end)) for begin in range(first, end, size))
        first = max(first, stop)


def _refuse_other_values(store: Folder, stored: pa.Table, recomputed: pa.Table) -> None:
    """Refuse the folder unless a stored chunk comes out the same when it is computed again.

    One row in a hundred may differ, since another processor's rounding can lead a search to another optimum.
    """
    old, new = (
        table.to_pandas()
        .astype({"statistic": str})
        .sort_values(["statistic", "replication"])[["value", "draw", "pvalue"]]
        for table in (stored, recomputed)
    )
    if len(old) != len(new) or np.isclose(old, new, rtol=1e-3, atol=1e-3, equal_nan=True).all(1).mean() < 0.99:
        raise store.other_study("custom code, or in how an earlier release computed it")


def _refuse_unimportable(models: Sequence[Model]) -> None:
    """Dask sends a class of the main script by value, and Equinox then no longer sees the fields of a part."""
    for family in (model.family for model in models):
        if isinstance(family, AbstractFamily) and type(family).__module__ == "__main__":
            raise InputError(f"On Dask, {type(family).__name__} must be defined in a module that workers can import.")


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
    """Run a Monte Carlo study: compute each statistic on `reps` samples from each design.

    By default a bootstrap test makes one draw in each replication, and a design's draws together give its critical
    value. A replication depends only on the seed, its design and its number.

    Args:
        designs: A `DGP`, or a list of them.
        statistics: What to compute on each sample, by name. Each is a test, as in
            `partial(js.lr_test, null, alternative)`; a `Model`, for its estimates; or a JAX function that takes a
            dict of one sample's columns and returns a number or a dict of numbers.
        reps: The number of replications of each design.
        seed: The seed of the samples and the bootstrap draws.
        folder: Where to keep finished chunks, so that the same call resumes the study and a larger `reps` extends it.
        client: A Dask client or a scheduler's address, to run the chunks on a cluster.
        chunk: The number of replications in a chunk. By default a chunk takes a second or two.
        progress: Whether to show a progress bar.

    Returns:
        A `Study`, with every replication and tables of them.

    References:
        Giacomini, Politis and White (2013), "A warp-speed method for conducting Monte Carlo experiments involving
        bootstrap estimators", Econometric Theory.
    """
    designs, statistics, seed = designs_of(designs), measures.checked(statistics), checked_seed(seed)
    reps = whole_number("reps", reps, 1, MOST_DRAWS // len(designs) // len(statistics))
    chunk = None if chunk is None else whole_number("chunk", chunk, 1, 1_000_000)
    if client is not None:
        _refuse_unimportable([*(design.model for design in designs), *measures.models_in(statistics)])
    if len(set(map(digest, designs))) < len(designs):
        raise InputError("Two designs are the same but for their names, and would get the same samples.")
    generators = [Generator(design, seed, measures.variables(statistics)) for design in designs]
    by_shape = {shape: measures.frozen(statistics, *shape) for shape in dict.fromkeys(g.shape for g in generators)}
    places = places_for(Workload(reps, max(generator.recipe.length for generator in generators)))
    sizes = [min(reps, chunk or default_size(generator.recipe.length, places[0].plan)) for generator in generators]
    inputs = [
        (generator, measures.numbered_as(generator.recipe.truth, by_shape[generator.shape]), size)
        for generator, size in zip(generators, sizes)
    ]
    models = {id(design.model): design.model for design in designs}
    code_sources = [*models.values(), *(statistic for frozen in by_shape.values() for statistic in frozen.values())]
    description = {
        "seed": seed,
        "designs": [plain(design) for design in designs],
        "statistics": {
            name: _described(statistic, generators[0]) for name, statistic in by_shape[generators[0].shape].items()
        },
        "true values": [generator.true_values for generator in generators],
        "models": [describe(design.model) for design in designs],
        "tests": [name for name, statistic in statistics.items() if measures.is_test(statistic)],
        "code": sorted(code for source in code_sources for code in code_digests(source)),
        "versions": {"jaxswitch": jaxswitch.__version__, "jax": jax.__version__},
    }
    store = None if folder is None else Folder(folder)
    is_new = store is None or store.is_new(description)
    tables: dict[Chunk, pa.Table] = {} if store is None or is_new else dict(store.chunks())
    done = {number: list(chunks) for number, chunks in itertools.groupby(sorted(tables), lambda chunk: chunk.design)}
    missing = [list(_missing_chunks(number, done.get(number, []), reps, size)) for number, size in enumerate(sizes)]
    if store is not None and tables and not store.vouches_for(description):
        # Without comparable digests, recompute a chunk of the first design and of each that is to be extended.
        for number, (first, *_) in done.items():
            if missing[number] or number == min(done):
                _refuse_other_values(store, tables[first], compute(*inputs[number], first))
    # Designs take turns, so that a fault in any shows early and the time left is well estimated.
    pending = [part for turn in itertools.zip_longest(*missing) for part in turn if part]
    jobs = ((*inputs[part.design], part) for part in pending)
    total = sum(part.stop - part.first for part in pending)
    with (
        progress_bar(total, "replication", progress) as bar,
        contextlib.closing(finished(jobs, client if pending else None, places)) as results,
    ):
        for part, table in results:
            if (draws := len(table) // (part.stop - part.first) * reps * len(designs)) > MOST_DRAWS:
                raise InputError(f"This study would keep {draws:,} draws, and the limit is {MOST_DRAWS:,}: split it.")
            if store is not None:
                if is_new:  # only now, so that a study that cannot run claims no folder
                    store.start(description)
                    is_new = False
                store.store(part, table)
            tables[part] = table
            bar.update(part.stop - part.first)
    return Study(description, tables, reps)


def read_study(folder: str | os.PathLike) -> Study:
    """Open whatever a study's folder holds so far. Nothing is computed, and no code is run from it.

    Args:
        folder: The folder that was given to `study`.

    Returns:
        A `Study` of the finished chunks.
    """
    store = Folder(folder)
    return Study(store.description, dict(store.chunks()))
