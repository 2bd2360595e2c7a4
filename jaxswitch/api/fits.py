"""The fits of one model to each sample of a batch, or to each unit of a panel."""

import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.api.fit import Fit
from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.inference.covariance import uncertainty
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.pytrees import index_batch, joined
from jaxswitch.data.design import Design
from jaxswitch.data.units import UnitsTable
from jaxswitch.errors import FitWarning, InputError
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import absent_parameters
from jaxswitch.estimation.batches import Batch, estimate_batch, without_unfit_units
from jaxswitch.estimation.fitted import criteria, small_sample_factor, threshold_variable_of
from jaxswitch.estimation.options import checked_covariance, checked_seed, estimator_options
from jaxswitch.estimation.problem import Problem
from jaxswitch.estimation.storage import save_batch
from jaxswitch.forecasting.units import Forecasts, future_rows
from jaxswitch.models.descriptions import describe
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import Summarised, Text, abbreviated_list, frame_table, lines, paragraph, sections

_MOST_SHOWN = 60


class Fits(Summarised):
    """The fits of one model to every sample of a batch, as `Model.fit_many` returns them.

    `fits[name]` is the full `Fit` of a unit, or of the sample with that number. From `params` on, each attribute has
    one entry, or one row, for each sample.

    Attributes:
        model: The `Model` that was fitted.
        nparams: The number of estimated parameters.
        names: The names of the units that were fitted, or the samples' numbers.
        skipped: For each unit that could not be fitted, the reason.
        seed: The seed of the random starts.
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

    def __init__(self, batch: Batch, estimate: Estimate, seed: int, skipped: dict[Any, str]) -> None:
        table, self.seed, self.skipped = batch.design.table, seed, skipped
        self.names = table.units if isinstance(table, UnitsTable) else pd.RangeIndex(batch.count, name="sample")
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
        self.params = pd.DataFrame(columns, self.names)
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

    def to_frame(self, cov: str = "hessian") -> pd.DataFrame:
        """Tabulate the estimates in tidy form.

        Args:
            cov: The covariance estimator, as for `Fit.covariance`.

        Returns:
            A frame with a row for each sample and parameter, and the columns `estimate` and `se`.
        """
        index = pd.MultiIndex.from_product([self.names, self.params.columns], names=[self.names.name, "parameter"])
        values = {"estimate": self.params, "se": self.standard_errors(cov)}
        return pd.DataFrame({name: frame.to_numpy().ravel() for name, frame in values.items()}, index)

    def _regime_probabilities(self, kind: str) -> pd.DataFrame:
        return pd.concat({name: getattr(self[name], kind) for name in self}, names=[self.names.name])

    @property
    def smoothed(self) -> pd.DataFrame:
        """Each regime's probability given the whole of its sample, by sample and date."""
        return self._regime_probabilities("smoothed")

    @property
    def filtered(self) -> pd.DataFrame:
        """Each regime's probability given the responses up to that date, by sample and date."""
        return self._regime_probabilities("filtered")

    def forecast(self, horizon: int = 1, data: Any = None, **options: Any) -> Forecasts:
        """Forecast each sample from its own end, by its own fit.

        Args:
            horizon: The number of periods to forecast.
            data: For a panel, a long frame with each unit's future values of the exogenous variables.
            **options: The other options of `Fit.forecast`.

        Returns:
            A `Forecasts`, by the samples' names.
        """
        future = future_rows(self.batch.design.table, data)
        return Forecasts(self.names, lambda name: self[name].forecast(horizon, future(name), **options))

    def summary(self) -> Text:
        """Describe the fits: a row of estimates for each of the first samples, and the units that were left out.

        Returns:
            Printable text.
        """
        rows = self.params.assign(nobs=self.nobs, loglike=self.loglike).head(_MOST_SHOWN)
        head = [f"{self.model.title}  ({describe(self.model)})", f"Fits: {len(self):,}, each of one {self.names.name}"]
        notes = [f"Only the first {_MOST_SHOWN} are shown: to_frame() has all."] if len(self) > _MOST_SHOWN else []
        doubts = {
            f"The optimum is of the kind '{kind}'": self.status == kind
            for kind in sorted(set(self.status) - {"interior"})
        }
        for doubt, flags in (doubts | {"The optimiser did not converge": ~self.converged}).items():
            if flags.any():
                notes.append(f"{doubt} for {abbreviated_list(list(map(str, self.names[flags])), 8)}.")
        notes += [f"{name} is left out. {why}" for name, why in list(self.skipped.items())[:_MOST_SHOWN]]
        return sections([lines(head), frame_table(rows, 4), lines(paragraph(note, "* ") for note in notes)])

    def save(self, path: str | os.PathLike) -> None:
        """Write the fits to a JSON file that `load` opens. The file includes the data columns that the model reads.

        Args:
            path: The file's path, which ends in .json. An existing file is replaced.
        """
        save_batch(self.batch, self.estimate, self.seed, self.skipped, path)

    def __getitem__(self, name: Any) -> Fit:
        if name not in self.names:
            raise InputError(self.skipped.get(name) or f"There is no {self.names.name} {name!r}.")
        sample, design = int(self.names.get_indexer([name])[0]), self.batch.design
        problem = Problem([self.model], design.on(design.table.table_of(sample)))
        return Fit(problem, 0, index_batch(self.estimate, sample), seed=self.seed)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.loglike)

    def __repr__(self) -> str:
        return f"<{len(self)} fits of {self.model.title!r}, {self.model.kind}: {self.converged.sum()} converged>"


def fit_batch(model: StatedModel, design: Design, seed: int, progress: bool, *search: Any) -> Fits:
    """Fit the model to each sample of the design. `search` is the starts, method and steps."""
    options, seed = estimator_options([model], "batch", *search), checked_seed(seed)
    design, skipped = without_unfit_units(model, design)
    if skipped:
        names = abbreviated_list(list(map(str, skipped)), 8)
        warnings.warn(f"Left out, for the reasons in `skipped`: {names}.", FitWarning, stacklevel=3)
    batch = Batch(model, design)
    return Fits(batch, estimate_batch(batch, seed, options, progress), seed, skipped)
