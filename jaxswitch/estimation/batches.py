"""One model fitted to each sample of a batch."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.lattice import fit_specification
from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.estimation.workload import workload_of
from jaxswitch.core.inference.covariance import uncertainty
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.plan import cpu_batch_size
from jaxswitch.core.runtime.pytrees import index_batch, joined
from jaxswitch.data.design import Design
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import absent_parameters, specification_of
from jaxswitch.estimation.blocks import checked_arrays, padded
from jaxswitch.estimation.fitted import criteria, small_sample_factor, threshold_variable_of
from jaxswitch.estimation.on_device import on_device
from jaxswitch.estimation.options import checked_covariance, checked_seed, estimator_options
from jaxswitch.estimation.returns import refuse_unlike_returns
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import progress_bar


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
            arrays = checked_arrays(design, [self.spec], samples[wanted])
            refuse_unlike_returns(design, [self.spec], arrays, samples[wanted])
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


class Fits:
    """The fits of one model to every sample of a batch, as `Model.fit_many` returns them.

    Apart from `model` and `nparams`, each attribute has one entry, or one row, for each sample.

    Attributes:
        model: The `Model` that was fitted.
        nparams: The number of estimated parameters.
        params: A frame of the estimates, with a column for each parameter.
        loglike: The log-likelihood.
        nobs: The number of observations in the likelihood.
        aic, bic, hq: The Akaike, Bayesian and Hannan-Quinn information criteria.
        converged: Whether the optimiser converged.
        status: The kind of optimum: "interior", "on variance bound", "equal regimes" or "collapsed".
        starts: The number of starts that the search used.
        starts_agreed: The number of starts that reached the optimum.
        exhaustive: False where there were too many sets of thresholds to try them all.
        threshold_variable: The name of the z that a threshold or smooth model chose. For other models it is None.
    """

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
        """Compute the standard errors of every sample's estimates.

        The data are read again for this, so they must not have been changed since the fit.

        Args:
            cov: The covariance estimator, as for `Fit.covariance`.

        Returns:
            A frame shaped like `params`, with NaN where `Fit.standard_errors` has it.
        """
        kind, ratio = checked_covariance(cov), np.asarray(self.model.least_variance_ratio)

        def block_variances(block: Sample, samples: np.ndarray, _: np.ndarray) -> np.ndarray:
            derivs = derivatives(index_batch(self.estimate.model, samples), block, ratio)
            slopes = np.array([entry.slopes(derivs.natural) for entry in self.entries]).transpose(2, 0, 1)
            return np.diagonal(uncertainty(derivs, kind).of(slopes), axis1=1, axis2=2).T

        factor = small_sample_factor(self.batch.spec, kind, self.nobs)
        errors = np.sqrt(joined(list(self.batch.each_block(block_variances))) * factor)
        return pd.DataFrame(errors.T, self.params.index, self.params.columns)

    @cached_property
    def se(self) -> pd.DataFrame:
        """The standard errors from the Hessian, as `standard_errors()` gives them."""
        return self.standard_errors()

    def __len__(self) -> int:
        return len(self.loglike)

    def __repr__(self) -> str:
        return f"<{len(self)} fits of {self.model.title!r}, {self.model.kind}: {self.converged.sum()} converged>"


def fit_batch(model: StatedModel, design: Design, seed: int, progress: bool, *search: Any) -> Fits:
    """Fit the model to each sample of the design. `search` is the starts, method and steps."""
    options, seed = estimator_options([model], "batch", *search), checked_seed(seed)
    batch, estimates = Batch(model, design), []

    def fit_block(block: Sample, _: np.ndarray, wanted: np.ndarray) -> Estimate:
        seeds = np.full(len(wanted), seed, np.uint32)
        return fit_specification(batch.spec, block, wanted, seeds, batch.length, options)

    with progress_bar(batch.count, "fit", progress) as bar:
        for estimate in batch.each_block(fit_block):
            estimates.append(estimate)
            bar.update(len(estimate.loglik))
    return Fits(batch, joined(estimates))
