"""One model fitted to each sample of a batch."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.assembly import absent_entries, node_of
from jaxswitch.display import parameters
from jaxswitch.display.progress import progress_bar
from jaxswitch.estimation.derivatives import derivatives
from jaxswitch.estimation.lattice import fit_node
from jaxswitch.estimation.settings import Estimate, Tier
from jaxswitch.frames.design import Design
from jaxswitch.inference.covariance import uncertainty
from jaxswitch.model import Model
from jaxswitch.numerics.batching import block_size, blocks, in_parallel
from jaxswitch.numerics.vectors import joined, lane
from jaxswitch.parts.sample import Sample
from jaxswitch.problem import checked_arrays, checked_covariance, checked_seed, options_of, padded
from jaxswitch.results import criteria, small_sample_factor, threshold_variable_of


class Batch:
    """A model's samples, in blocks. All are checked at once, so that bad input wastes no long run."""

    def __init__(self, model: Model, design: Design) -> None:
        self.model, self.design, self.node, self.count = model, design, node_of(model, design), design.table.samples
        columns = len(design.regressors) + len(design.responses)
        self.size = block_size(max(design.table.length, 1), columns, 64 if self.count <= 256 else 256)

        def rows_of(samples: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            arrays = checked_arrays(design, [self.node], samples[wanted])
            return np.stack([arrays.rows, arrays.in_likelihood(model.error_ar).sum(0)])

        rows, observed = joined(list(in_parallel(rows_of, blocks(self.count, self.size))))
        self.length, self.nobs = int(rows.max()), observed

    def each_block(self, work: Callable[[Sample, np.ndarray, np.ndarray], Any]) -> Iterator[Any]:
        """`work(block, its samples' numbers, which are wanted)`, which gives arrays with a last axis of samples."""

        def run(samples: np.ndarray, wanted: np.ndarray) -> Any:
            block = padded(self.design.arrays(samples), self.model.error_ar, self.length)
            return lane(work(block, samples, wanted), wanted)

        return in_parallel(run, blocks(self.count, self.size))


class Fits:
    """Every attribute has one entry, or row, a sample."""

    def __init__(self, batch: Batch, estimate: Estimate) -> None:
        self.batch, self.estimate, design, node = batch, estimate, batch.design, batch.node
        self.model, self.nobs, self.nparams = batch.model, batch.nobs, node.like.free
        self.loglike, self.converged = np.asarray(estimate.loglik), np.asarray(estimate.converged)
        self.starts, self.starts_agreed = np.asarray(estimate.starts), np.asarray(estimate.agreed)
        self.aic, self.bic, self.hq = criteria(self.loglike, self.nparams, self.nobs)
        self.status = np.array([tier.name.lower().replace("_", " ") for tier in Tier])[estimate.tier]
        self.exhaustive = np.asarray(estimate.exhaustive)
        absent = absent_entries(self.model, design, node)
        self.entries = [entry for entry in parameters.with_thresholds(design, node) if entry not in absent]
        columns = {entry.name: parameters.values_in_batch(entry, estimate) for entry in self.entries}
        self.params = pd.DataFrame(columns).rename_axis("sample")
        self.threshold_variable = threshold_variable_of(design, node, estimate)

    def standard_errors(self, cov: str = "hessian") -> pd.DataFrame:
        """As for one fit. They are computed when asked for, from the data as they are then."""
        kind, ratio = checked_covariance(cov), np.asarray(self.model.least_variance_ratio)

        def variances(block: Sample, samples: np.ndarray, _: np.ndarray) -> np.ndarray:
            found = derivatives(lane(self.estimate.model, samples), block, ratio)
            slopes = np.array([entry.slopes(found.natural) for entry in self.entries]).transpose(2, 0, 1)
            return np.diagonal(uncertainty(found, kind).of(slopes), axis1=1, axis2=2).T

        found = joined(list(self.batch.each_block(variances))) * small_sample_factor(self.batch.node, kind, self.nobs)
        return pd.DataFrame(np.sqrt(found.T), self.params.index, self.params.columns)

    @cached_property
    def se(self) -> pd.DataFrame:
        return self.standard_errors()

    def __len__(self) -> int:
        return len(self.loglike)

    def __repr__(self) -> str:
        return f"<{len(self)} fits of {self.model.title!r}, {self.model.kind}: {self.converged.sum()} converged>"


def fit_batch(model: Model, design: Design, seed: int, progress: bool, *search: Any) -> Fits:
    """`search` is the starts, method and steps."""
    options, seed, batch = options_of([model], "batch", *search), checked_seed(seed), Batch(model, design)
    seeds, estimates = np.full(batch.size, seed, np.uint32), []
    with progress_bar(batch.count, "fit", progress) as bar:
        for estimate in batch.each_block(
            lambda block, _, wanted: fit_node(batch.node, block, wanted, seeds, batch.length, options)
        ):
            estimates.append(estimate)
            bar.update(len(estimate.loglik))
    return Fits(batch, joined(estimates))
