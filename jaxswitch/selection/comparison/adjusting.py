"""The adjustments made before any test: for missing lags, extreme rows and changing volatility.

All three are diagnosed from the errors of the model with the lowest BIC, since in a linear model's errors true
switching would look like any of them.
"""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np

from jaxswitch.api.model import Model
from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.inference.bootstrap import Bootstrap
from jaxswitch.core.inference.extremes import beyond_normal, extreme_rows, few
from jaxswitch.core.inference.volatility import (
    Errors,
    VarianceModel,
    describe_variance,
    errors_of,
    tail_factors,
    with_refinements,
)
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import ONE_SAMPLE
from jaxswitch.data.table import DataTable
from jaxswitch.data.weights import Weighting
from jaxswitch.errors import InputError
from jaxswitch.estimation.fitted import criteria
from jaxswitch.estimation.options import estimator_options
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.selection.comparison.lags import MoreLags, missing_lags
from jaxswitch.selection.comparison.lattice import Models

_CONTENDER_MARGIN = 10.0  # the linear model's weights favour it, so a model this far behind in BIC still contends
_VARIANCE_FLOOR = 0.01  # a share of the mean variance, so that pegged or stale values cannot outweigh the rest


class Diagnosis(NamedTuple):
    """The extreme rows and the variance of one model's errors. Rows are numbered as in the problem's block."""

    model: str
    nparams: int
    errors: Errors
    extreme: np.ndarray  # row numbers
    used: np.ndarray  # (time,): true for rows that are not extreme and have no extreme row as a lag
    descriptions: list[VarianceModel]  # fitted models of the variance, the best first

    @property
    def bic(self) -> float:
        """The BIC of the model together with its best model of the variance."""
        return self.descriptions[0].bic(self.used.sum()) + self.nparams * np.log(self.used.sum())

    @property
    def variances(self) -> np.ndarray:
        """Each row's fitted variance, (time,), kept above a floor."""
        path = self.descriptions[0].variances
        return np.maximum(path, _VARIANCE_FLOOR * path[self.used].mean())

    @property
    def scale(self) -> np.ndarray:
        """The divisor of each row's error, (time,), that leaves homoskedastic normal errors. It is typically near 1."""
        return self.divisors(for_tails=True)

    def divisors(self, for_tails: bool) -> np.ndarray:
        """`scale`; or, without `for_tails`, the divisors that leave homoskedastic errors with their own tails."""
        best, errors = self.descriptions[0], self.errors
        path = self.variances
        variances = path / (path[self.used][-1] if best.kind == "break" else np.median(path[self.used]))
        if best.fat_tails and for_tails:
            variances = variances * tail_factors(errors.typical / path, float(best.parameters.df), errors.responses)
        return np.where(self.used, np.sqrt(variances), 1)


def estimates_of(problem: Problem, count: int | None = None) -> list[Estimate]:
    """Estimate the first `count` models, or all. The seed is fixed, so that no adjustment depends on the user's."""
    specs = problem.specs[:count]
    bootstrap = Bootstrap(specs, problem.block, problem.length, estimator_options(problem.models, "light"), 0, 0)
    return [index_batch(bootstrap.observed[bootstrap.place(spec)], 0) for spec in specs]


def bics_of(problem: Problem, estimates: list[Estimate]) -> np.ndarray:
    """Each model's BIC, which is infinite where the fit has collapsed."""
    logliks = [estimate.loglik if estimate.status > Status.COLLAPSED else -np.inf for estimate in estimates]
    return criteria(np.array(logliks), np.array([spec.template.nparams for spec in problem.specs]), problem.nobs)[1]


class Pilot:
    """Preliminary fits of a set of models to the user's rows, made to diagnose their errors."""

    def __init__(self, models: Models, table: DataTable) -> None:
        self.models, self.table = models, table
        self.unadjusted = Problem([*models.values()], shared_design([*models.values()], table))
        self.first = int(self.unadjusted.arrays.first[0])
        self.used = np.asarray(self.unadjusted.sample.mask) > 0

    def table_with(self, extreme: np.ndarray, scale: np.ndarray | None) -> DataTable:
        """The data with the `extreme` rows set aside and the user's weights divided by `scale` squared."""
        weighting, rows = self.table.weighting or Weighting(), slice(self.first, self.first + self.unadjusted.length)
        by_row = Weighting(weighting.by_row).of_rows(self.table, ONE_SAMPLE, ())
        by_date = Weighting(None, weighting.by_date).of_rows(self.table, ONE_SAMPLE, ())
        by_row[rows, 0] /= 1 if scale is None else scale[: self.unadjusted.length] ** 2
        by_date[self.first + extreme] = 0
        return self.table.with_weighting(Weighting(by_row, by_date))

    def problem(self, extreme: np.ndarray, scale: np.ndarray | None, rivals: Models | None = None) -> Problem:
        """The estimation problem on the adjusted data, with any `rivals` placed before the pilot's models."""
        models = [*(rivals or {}).values(), *self.models.values()]
        return Problem(models, shared_design(models, self.table_with(extreme, scale)))

    def _excludable(self, extreme: np.ndarray) -> np.ndarray:
        """The `extreme` rows, or none if the models cannot do without them, as when a dummy marks only them."""
        with contextlib.suppress(InputError):
            if len(extreme):
                self.problem(extreme, None)
            return extreme
        return extreme[:0]

    def _used_without(self, extreme: np.ndarray) -> np.ndarray:
        """A mask, (time,), of the rows in use that are not `extreme` and have no such row as a lag."""
        return self.used & ~np.isin(np.arange(len(self.used)), np.add.outer(extreme, list(self.unadjusted.lags)))

    def _diagnosis(self, name: str, nparams: int, errors: Errors, extreme: np.ndarray) -> Diagnosis:
        spec = self.unadjusted.specs[list(self.models).index("threshold" if "threshold" in self.models else "none")]
        used, z = self._used_without(extreme), spec.select_columns(self.unadjusted.sample).z
        return Diagnosis(name, nparams, errors, extreme, used, describe_variance(errors, used, z))

    def diagnose(self, name: str, problem: Problem, estimate: Estimate, extreme: np.ndarray) -> Diagnosis:
        """Diagnose the errors of the model `name` at its `estimate`, with only the user's weights applied to them."""
        spec, user_scale = problem.specs[list(self.models).index(name)], self.unadjusted.sample.scale
        sample = spec.select_columns(problem.sample)
        errors = errors_of(estimate.model, sample, sample.scale / (1 if user_scale is None else user_scale))
        return self._diagnosis(name, spec.template.nparams, errors, extreme)

    def with_extremes_updated(self, diagnosis: Diagnosis) -> Diagnosis:
        """Find the extreme rows again, judging each against the fitted variance of its period."""
        errors = diagnosis.errors
        outlying = beyond_normal(errors.typical / diagnosis.variances, diagnosis.used, errors.responses)
        judged = diagnosis.used | np.isin(np.arange(len(outlying)), diagnosis.extreme)
        extreme = self._excludable(few(outlying & judged, self.used.sum()))
        if np.array_equal(extreme, diagnosis.extreme):
            return diagnosis
        return self._diagnosis(diagnosis.model, diagnosis.nparams, errors, extreme)

    def linear(self) -> tuple[Diagnosis, Estimate]:
        """Fit the linear model without the rows that are suspected to be extreme, and diagnose its errors."""
        suspects = self._excludable(extreme_rows(*self.unadjusted.regression).rows)
        problem = self.problem(suspects, None)
        (estimate,) = estimates_of(problem, 1)
        return self.with_extremes_updated(self.diagnose("none", problem, estimate, suspects)), estimate

    def _refined(self, name: str, problem: Problem, estimate: Estimate, extreme: np.ndarray) -> Diagnosis:
        """Diagnose a switching model, and refit it with weights from its errors if they have fat tails.

        Under fat tails the linear model's weights discount the very rows where a regime changes.
        """
        diagnosis = self.diagnose(name, problem, estimate, extreme)
        if not diagnosis.descriptions[0].fat_tails:
            return diagnosis
        problem, position = self.problem(extreme, diagnosis.scale), list(self.models).index(name)
        refitted = self.diagnose(name, problem, estimates_of(problem, position + 1)[position], extreme)
        return min(diagnosis, refitted, key=lambda candidate: candidate.bic)

    def best(self, linear: Diagnosis) -> Diagnosis:
        """The diagnosis with the lowest BIC, once each contender has a separate model of its variance."""
        problem, names = self.problem(linear.extreme, linear.scale), list(self.models)
        estimates = dict(zip(names, estimates_of(problem)))
        bics = dict(zip(names, bics_of(problem, [*estimates.values()])))
        contenders = dict.fromkeys([min(names[1:], key=bics.__getitem__), "markov"])
        diagnoses = [
            self._refined(name, problem, estimates[name], linear.extreme)
            for name in contenders
            if bics[name] <= bics["none"] + _CONTENDER_MARGIN
        ]
        best = min([linear, *diagnoses], key=lambda diagnosis: diagnosis.bic)
        return linear if best is linear else self.with_extremes_updated(best)

    def needs_its_lags(self, linear: Diagnosis, shorter: Models) -> bool:
        """Whether a model with the added lags has a lower BIC than every switching model in `shorter`."""

        def winner(rivals: Models) -> str | None:
            """The name of the pilot's model with the lowest BIC, or None if one of the `rivals` has it."""
            problem = self.problem(linear.extreme, linear.scale, rivals)
            position = int(np.argmin(bics_of(problem, estimates_of(problem)))) - len(rivals)
            return list(self.models)[position] if position >= 0 else None

        # The other models take long to compile, and are tried without the lags only if they win with them.
        simple = {name: shorter[name] for name in ("markov", "threshold", "break") if name in shorter}
        best = winner(simple)
        if best not in (None, "none", *simple):
            best = winner(shorter)
        return best is not None


class Adjusted(NamedTuple):
    """The models and the sample after adjustment, and the diagnoses that led to them."""

    models: Models
    problem: Problem
    added: MoreLags  # the lags that every model was given
    wanted: MoreLags  # the lags that the linear model lacks, where `adjust=False` forbids adding them
    linear: Diagnosis
    best: Diagnosis
    set_aside: np.ndarray  # row numbers in the problem's block
    weighted: bool  # whether rows were weighted for changing volatility or fat tails
    descriptions: list[VarianceModel]  # those of `best`, with any refinements of clustering

    @property
    def variance_bics(self) -> dict[str, float]:
        """The BIC of each model of the variance, by name."""
        # In reverse, so that the best of several fits with one name is the one kept.
        return {fit.name: fit.bic(self.best.used.sum()) for fit in reversed(self.descriptions)}

    @property
    def judged_in(self) -> str:
        """The model whose variance is described."""
        return self.best.model

    @property
    def is_normal(self) -> bool:
        """Whether the models have the normal errors of constant variance that the diagnoses start from."""
        return self.problem.specs[0].template.family.is_normal


def _with_normal_errors(model: Model) -> Model:
    """The model with the family that the diagnoses take."""
    terms = sorted(model.switching_terms.difference(model.switching_shapes))
    variance = "switching" if model.k > 1 and (model.variance_switches or not terms) else "common"
    switching = terms if model.switching_shapes else model.switching
    return dataclasses.replace(model, family="gaussian", variance=variance, switching=switching, common=None)


def _with_gaps_set_aside(pilot: Pilot) -> DataTable:
    """The data with rows of a missing response set aside, so that an added lag can step over them."""
    y = pilot.unadjusted.design.values([column.expression for column in pilot.unadjusted.design.responses])
    gaps = np.flatnonzero(np.isnan(y[pilot.first : pilot.first + pilot.unadjusted.length]).any((1, 2)))
    return pilot.table_with(gaps, None) if len(gaps) else pilot.table


def adjusted(models: Models, table: DataTable, adjust: bool) -> Adjusted:
    """Add missing lags, set extreme rows aside and weight the rest, in all models alike.

    Without `adjust` the same diagnoses are made, but the formula and the rows stay as they are. The diagnoses take
    normal errors, and no adjustment is made for what the models' own family allows for.
    """
    stated, models = models, {name: _with_normal_errors(model) for name, model in models.items()}
    pilot = Pilot(models, table)
    linear, estimate = pilot.linear()
    user_scale = pilot.unadjusted.sample.scale
    scale = np.where(linear.used, linear.scale * (1 if user_scale is None else user_scale), np.nan)
    lags = missing_lags(pilot.problem(linear.extreme, None), estimate.model, scale, models["markov"].k)
    added = MoreLags()
    wanted = MoreLags() if adjust else lags
    if adjust and lags.gain:
        with contextlib.suppress(InputError):  # too few rows for the longer models
            longer = Pilot(lags.added_to(models), _with_gaps_set_aside(pilot))
            longer_linear, _ = longer.linear()
            if longer.needs_its_lags(longer_linear, models):
                pilot, linear, added = longer, longer_linear, lags
    best = pilot.best(linear)
    markov, description = stated["markov"], best.descriptions[0]
    for_tails = markov.family == "gaussian"
    varies = description.kind != "constant" or (description.fat_tails and for_tails)
    # Where the variance may switch, weights would remove the very thing that is asked about.
    weighted = adjust and varies and markov.variance == "common"
    set_aside = best.extreme if adjust and not markov.has_garch else best.extreme[:0]
    final = added.added_to(stated)
    table = pilot.table_with(set_aside, best.divisors(for_tails) if weighted else None)
    problem = Problem([*final.values()], shared_design([*final.values()], table))
    descriptions = with_refinements(best.descriptions, best.errors, best.used)
    return Adjusted(final, problem, added, wanted, linear, best, set_aside, weighted, descriptions)
