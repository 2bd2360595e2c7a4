"""Run the estimator on each sample of a batch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxswitch.core.estimation.lattice import fit_specification
from jaxswitch.core.estimation.settings import Estimate, Options
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.estimation.workload import workload_of
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.plan import cpu_batch_size
from jaxswitch.core.runtime.pytrees import index_batch, joined
from jaxswitch.data.design import Arrays, Design
from jaxswitch.data.units import UnitsTable
from jaxswitch.errors import InputError
from jaxswitch.estimation.assembly import specification_of
from jaxswitch.estimation.blocks import checked_arrays, padded
from jaxswitch.estimation.on_device import on_device
from jaxswitch.estimation.returns import refuse_unlike_returns
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import progress_bar


def _checked(design: Design, spec: Specification, samples: np.ndarray) -> Arrays:
    arrays = checked_arrays(design, [spec], samples)
    refuse_unlike_returns(design, [spec], arrays, samples)
    return arrays


class Batch:
    """The samples to which one model is fitted, split into blocks of equal size.

    All samples are checked at the start, so that bad input does not waste a long run.
    """

    def __init__(self, model: StatedModel, design: Design) -> None:
        self.model, self.design = model, design
        self.spec, self.count = specification_of(model, design), design.table.samples
        self._placed: tuple[Design, Schedule] | None = self._place()
        design, schedule = self._placed

        def count_rows(samples: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            arrays = _checked(design, self.spec, samples[wanted])
            return np.stack([arrays.rows, arrays.in_likelihood(model.presample).sum(0)])

        rows, observed = joined(list(schedule.each_block(count_rows, self.count)))
        self.length, self.nobs = int(rows.max()), observed

    def _place(self) -> tuple[Design, Schedule]:
        """The schedule of the blocks, and the design with its columns where they will run."""
        design, rows = self.design, max(self.design.table.length, 1)
        workload, columns = workload_of([self.spec], self.count, rows), len(design.regressors) + len(design.responses)
        design = design if self.model.has_garch else on_device(design, workload)  # its checks run on the host
        return design, Schedule.of(workload, columns, cpu_batch_size(self.count, rows, columns))

    def each_block(self, work: Callable[[Sample, np.ndarray, np.ndarray], Any]) -> Iterator[Any]:
        """Yield `work(block, samples, wanted)` for each block, computed in parallel.

        `samples` holds the numbers of the block's samples, and `wanted` is False for those that only pad it. `work`
        returns arrays whose last axis is the sample, and the padding is dropped from them.
        """
        design, schedule = self._placed or self._place()
        self._placed = None  # so that the results hold no device or its memory, and can be pickled

        def run(samples: np.ndarray, wanted: np.ndarray) -> Any:
            block = padded(design.arrays(samples), self.model.presample, self.length)
            return index_batch(work(block, samples, wanted), slice(wanted.sum()))

        return schedule.each_block(run, self.count)


def _faults(check: Callable[[np.ndarray], Any], samples: np.ndarray) -> dict[int, str]:
    """The samples that fail a check, each with its message. They are found by halving."""
    try:
        check(samples)
    except InputError as error:
        if len(samples) == 1:
            return {int(samples[0]): str(error)}
        return {sample: why for half in np.array_split(samples, 2) for sample, why in _faults(check, half).items()}
    return {}


def without_unfit_units(model: StatedModel, design: Design) -> tuple[Design, dict[Any, str]]:
    """Return the design of a panel's units that the model can be fitted to, and why each other one is left out."""
    table, spec = design.table, specification_of(model, design)
    if not isinstance(table, UnitsTable):
        return design, {}
    numbers, faults = np.arange(table.samples), {}
    for samples in np.array_split(numbers, table.samples * table.length // 100_000 + 1):
        faults |= _faults(functools.partial(_checked, design, spec), samples) if len(samples) else {}
    if len(faults) == table.samples:
        raise InputError(f"No {table.units.name} can be fitted. {faults[0]}")
    skipped = dict(zip(table.units[list(faults)].tolist(), faults.values()))
    return design.on(table.only(~np.isin(numbers, list(faults)))) if faults else design, skipped


def estimate_batch(batch: Batch, seed: int, options: Options, progress: bool) -> Estimate:
    """Fit the model to each sample."""

    def fit_block(block: Sample, _: np.ndarray, wanted: np.ndarray) -> Estimate:
        seeds = np.full(len(wanted), seed, np.uint32)
        return fit_specification(batch.spec, block, wanted, seeds, batch.length, options)

    estimates = []
    with progress_bar(batch.count, "fit", progress) as bar:
        for estimate in batch.each_block(fit_block):
            estimates.append(estimate)
            bar.update(len(estimate.loglik))
    return joined(estimates)
