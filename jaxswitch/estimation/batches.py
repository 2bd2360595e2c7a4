"""One model fitted to each sample of a batch."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.lattice import fit_specification
from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.inference.covariance import uncertainty
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.batching import block_size, blocks, in_parallel
from jaxswitch.core.runtime.pytrees import index_batch, joined
from jaxswitch.data.design import Design
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import absent_parameters, specification_of
from jaxswitch.estimation.fitted import criteria, small_sample_factor, threshold_variable_of
from jaxswitch.estimation.problem import checked_arrays, checked_covariance, checked_seed, options_of, padded
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import progress_bar


class Batch:
    """A model's samples, in blocks. All are checked at once, so that bad input wastes no long run."""

    def __init__(self, model: StatedModel, design: Design) -> None:
        self.model, self.design, self.spec, self.count = (
            model,
            design,
            specification_of(model, design),
            design.table.samples,
        )
        columns = len(design.regressors) + len(design.responses)
        self.size = block_size(max(design.table.length, 1), columns, 64 if self.count <= 256 else 256)

        def rows_of(samples: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            arrays = checked_arrays(design, [self.spec], samples[wanted])
            return np.stack([arrays.rows, arrays.in_likelihood(model.presample).sum(0)])

        rows, observed = joined(list(in_parallel(rows_of, blocks(self.count, self.size))))
        self.length, self.nobs = int(rows.max()), observed

    def each_block(self, work: Callable[[Sample, np.ndarray, np.ndarray], Any]) -> Iterator[Any]:
        """`work(block, its samples' numbers, which are wanted)`, which gives arrays with a last axis of samples."""

        def run(samples: np.ndarray, wanted: np.ndarray) -> Any:
            block = padded(self.design.arrays(samples), self.model.presample, self.length)
            return index_batch(work(block, samples, wanted), wanted)

        return in_parallel(run, blocks(self.count, self.size))


class Fits:
    """Every attribute has one entry, or row, a sample."""

    def __init__(self, batch: Batch, estimate: Estimate) -> None:
        self.batch, self.estimate, design, spec = batch, estimate, batch.design, batch.spec
        self.model, self.nobs, self.nparams = batch.model, batch.nobs, spec.template.nparams
        self.loglike, self.converged = np.asarray(estimate.loglik), np.asarray(estimate.converged)
        self.starts, self.starts_agreed = np.asarray(estimate.starts), np.asarray(estimate.agreed)
        self.aic, self.bic, self.hq = criteria(self.loglike, self.nparams, self.nobs)
        self.status = np.array([status.name.lower().replace("_", " ") for status in Status])[estimate.status]
        self.exhaustive = np.asarray(estimate.exhaustive)
        absent = absent_parameters(self.model, design, spec)
        self.entries = [entry for entry in parameters.with_restatements(design, spec) if entry not in absent]
        columns = {entry.name: parameters.values_in_batch(entry, estimate) for entry in self.entries}
        self.params = pd.DataFrame(columns).rename_axis("sample")
        self.threshold_variable = threshold_variable_of(design, spec, estimate)

    def standard_errors(self, cov: str = "hessian") -> pd.DataFrame:
        """As for one fit. They are computed when asked for, from the data as they are then."""
        kind, ratio = checked_covariance(cov), np.asarray(self.model.least_variance_ratio)

        def variances(block: Sample, samples: np.ndarray, _: np.ndarray) -> np.ndarray:
            found = derivatives(index_batch(self.estimate.model, samples), block, ratio)
            slopes = np.array([entry.slopes(found.natural) for entry in self.entries]).transpose(2, 0, 1)
            return np.diagonal(uncertainty(found, kind).of(slopes), axis1=1, axis2=2).T

        found = joined(list(self.batch.each_block(variances))) * small_sample_factor(self.batch.spec, kind, self.nobs)
        return pd.DataFrame(np.sqrt(found.T), self.params.index, self.params.columns)

    @cached_property
    def se(self) -> pd.DataFrame:
        return self.standard_errors()

    def __len__(self) -> int:
        return len(self.loglike)

    def __repr__(self) -> str:
        return f"<{len(self)} fits of {self.model.title!r}, {self.model.kind}: {self.converged.sum()} converged>"


def fit_batch(model: StatedModel, design: Design, seed: int, progress: bool, *search: Any) -> Fits:
    """`search` is the starts, method and steps."""
    options, seed, batch = options_of([model], "batch", *search), checked_seed(seed), Batch(model, design)
    seeds, estimates = np.full(batch.size, seed, np.uint32), []
    with progress_bar(batch.count, "fit", progress) as bar:
        for estimate in batch.each_block(
            lambda block, _, wanted: fit_specification(batch.spec, block, wanted, seeds, batch.length, options)
        ):
            estimates.append(estimate)
            bar.update(len(estimate.loglik))
    return Fits(batch, joined(estimates))
