"""What is allowed for before any test: missing lags, extreme rows and changing volatility.

They are judged from the errors of the model with the lowest BIC, since a linear model's errors would show
switching as all three.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.inference.bootstrap import Bootstrap
from jaxswitch.core.inference.extremes import beyond_normal, extreme_rows, few
from jaxswitch.core.inference.volatility import Description, Errors, describe_variance, errors_of, tail_factors
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import ONE_SAMPLE
from jaxswitch.data.table import DataTable
from jaxswitch.data.weights import Weighting
from jaxswitch.errors import InputError
from jaxswitch.estimation.fitted import criteria
from jaxswitch.estimation.problem import Problem, options_of, shared_design
from jaxswitch.selection.lags import MoreLags, missing_lags
from jaxswitch.selection.lattice import Models

_CONTENDS = 10.0  # weights from the linear model favour it, so one this far behind in BIC is still looked at
_CALMEST = 0.01  # of the mean variance, so that a spell of pegged or stale values cannot outweigh the rest


class Diagnosis(NamedTuple):
    """Of one model's errors. Rows are those of the problem's block."""

    model: str
    nparams: int
    errors: Errors
    extreme: np.ndarray
    used: np.ndarray  # neither extreme, nor with an extreme row as a lag
    descriptions: list[Description]

    @property
    def bic(self) -> float:
        return self.descriptions[0].bic(self.used.sum()) + self.nparams * np.log(self.used.sum())

    @property
    def variances(self) -> np.ndarray:
        path = self.descriptions[0].variances
        return np.maximum(path, _CALMEST * path[self.used].mean())

    @property
    def scale(self) -> np.ndarray:
        """The factor on each row's error that leaves normal ones of one variance. A typical row has about 1."""
        best, errors = self.descriptions[0], self.errors
        path = self.variances
        variances = path / (path[self.used][-1] if best.kind == "break" else np.median(path[self.used]))
        if best.fat_tails:
            variances = variances * tail_factors(errors.typical / path, float(best.parameters.df), errors.responses)
        return np.where(self.used, np.sqrt(variances), 1)


def _estimates(problem: Problem, count: int | None = None) -> list[Estimate]:
    """Of the first `count` models, or all. The seed is fixed, so that no adjustment depends on the user's."""
    specs = problem.specs[:count]
    bootstrap = Bootstrap(specs, problem.block, problem.length, options_of(problem.models, "light"), 0, 0)
    return [index_batch(bootstrap.observed[bootstrap.place(spec)], 0) for spec in specs]


def _bics(problem: Problem, estimates: list[Estimate]) -> np.ndarray:
    logliks = [own.loglik if own.status > Status.COLLAPSED else -np.inf for own in estimates]
    return criteria(np.array(logliks), np.array([spec.template.nparams for spec in problem.specs]), problem.nobs)[1]


class Pilot:
    """Some models on the user's rows, from which their errors are diagnosed."""

    def __init__(self, models: Models, table: DataTable) -> None:
        self.models, self.table = models, table
        self.plain = Problem([*models.values()], shared_design([*models.values()], table))
        self.first, self.used = int(self.plain.arrays.first[0]), np.asarray(self.plain.sample.mask) > 0

    def table_with(self, extreme: np.ndarray, scale: np.ndarray | None) -> DataTable:
        """With these rows set aside and these scales, beside the user's own."""
        given, rows = self.table.weighting or Weighting(), slice(self.first, self.first + self.plain.length)
        by_row = Weighting(given.by_row).of_rows(self.table, ONE_SAMPLE, ())
        by_date = Weighting(None, given.by_date).of_rows(self.table, ONE_SAMPLE, ())
        by_row[rows, 0] /= 1 if scale is None else scale[: self.plain.length] ** 2
        by_date[self.first + extreme] = 0
        return self.table.with_weighting(Weighting(by_row, by_date))

    def problem(self, extreme: np.ndarray, scale: np.ndarray | None, more: Models | None = None) -> Problem:
        models = [*(more or {}).values(), *self.models.values()]
        return Problem(models, shared_design(models, self.table_with(extreme, scale)))

    def _settable(self, extreme: np.ndarray) -> np.ndarray:
        """The rows, unless the models cannot do without them, as when a dummy marks only them."""
        with contextlib.suppress(InputError):
            if len(extreme):
                self.problem(extreme, None)
            return extreme
        return extreme[:0]

    def _without(self, extreme: np.ndarray) -> np.ndarray:
        return self.used & ~np.isin(np.arange(len(self.used)), np.add.outer(extreme, list(self.plain.lags)))

    def _diagnosis(self, name: str, nparams: int, errors: Errors, extreme: np.ndarray) -> Diagnosis:
        covariates = self.plain.specs[list(self.models).index("threshold" if "threshold" in self.models else "none")]
        used, z = self._without(extreme), covariates.own(self.plain.sample).z
        return Diagnosis(name, nparams, errors, extreme, used, describe_variance(errors, used, z))

    def diagnose(self, name: str, problem: Problem, estimate: Estimate, extreme: np.ndarray) -> Diagnosis:
        spec, given = problem.specs[list(self.models).index(name)], self.plain.sample.scale
        sample = spec.own(problem.sample)
        errors = errors_of(estimate.model, sample, sample.scale / (1 if given is None else given))
        return self._diagnosis(name, spec.template.nparams, errors, extreme)

    def with_own_extremes(self, found: Diagnosis) -> Diagnosis:
        """Rows are extreme only against the variance of their own time."""
        far = beyond_normal(found.errors.typical / found.variances, found.used, found.errors.responses)
        judged = found.used | np.isin(np.arange(len(far)), found.extreme)
        extreme = self._settable(few(far & judged, self.used.sum()))
        return found if np.array_equal(extreme, found.extreme) else self._diagnosis(*found[:3], extreme)

    def linear(self) -> tuple[Diagnosis, Estimate]:
        suspects = self._settable(extreme_rows(*self.plain.regression).rows)
        (estimate,) = _estimates(problem := self.problem(suspects, None), 1)
        return self.with_own_extremes(self.diagnose("none", problem, estimate, suspects)), estimate

    def _refined(self, name: str, problem: Problem, estimate: Estimate, extreme: np.ndarray) -> Diagnosis:
        """Under fat tails the linear model's weights discount the very rows where a regime changes, so refit."""
        found = self.diagnose(name, problem, estimate, extreme)
        if not found.descriptions[0].fat_tails:
            return found
        problem, position = self.problem(extreme, found.scale), list(self.models).index(name)
        again = self.diagnose(name, problem, _estimates(problem, position + 1)[position], extreme)
        return min(found, again, key=lambda each: each.bic)

    def best(self, linear: Diagnosis) -> Diagnosis:
        """The diagnosis of the model whose BIC is the lowest, once each has its own variance."""
        problem, names = self.problem(linear.extreme, linear.scale), list(self.models)
        estimates = dict(zip(names, _estimates(problem)))
        bics = dict(zip(names, _bics(problem, [*estimates.values()])))
        contenders = dict.fromkeys([min(names[1:], key=bics.__getitem__), "markov"])
        found = [
            self._refined(name, problem, estimates[name], linear.extreme)
            for name in contenders
            if bics[name] <= bics["none"] + _CONTENDS
        ]
        best = min([linear, *found], key=lambda each: each.bic)
        return linear if best is linear else self.with_own_extremes(best)

    def needs_its_lags(self, linear: Diagnosis, shorter: Models) -> bool:
        """Whether they beat every switching model that lacks them."""

        def winner(rivals: Models) -> str | None:
            problem = self.problem(linear.extreme, linear.scale, rivals)
            return [*[None] * len(rivals), *self.models][np.argmin(_bics(problem, _estimates(problem)))]

        # The other models take long to compile, and are tried without the lags only if they win with them.
        plain = {name: shorter[name] for name in ("markov", "threshold", "break") if name in shorter}
        best = winner(plain)
        return (best if best in (None, "none", *plain) else winner(shorter)) is not None


class Adjusted(NamedTuple):
    models: Models
    problem: Problem
    added: MoreLags
    wanted: MoreLags  # by the linear model, where nothing may be added
    linear: Diagnosis
    best: Diagnosis
    set_aside: np.ndarray  # rows of the block
    weighted: bool


def _with_gaps_set_aside(pilot: Pilot) -> DataTable:
    """A lag of the response must be able to step over a missing one."""
    y = pilot.plain.design.values([column.expression for column in pilot.plain.design.responses])
    gaps = np.flatnonzero(np.isnan(y[pilot.first : pilot.first + pilot.plain.length]).any((1, 2)))
    return pilot.table_with(gaps, None) if len(gaps) else pilot.table


def adjusted(models: Models, table: DataTable, adjust: bool) -> Adjusted:
    """Without `adjust` the same is diagnosed, but the formula and the rows stay as they are."""
    pilot = Pilot(models, table)
    linear, estimate = pilot.linear()
    given = pilot.plain.sample.scale
    scale = np.where(linear.used, linear.scale * (1 if given is None else given), np.nan)
    lags = missing_lags(pilot.problem(linear.extreme, None), estimate.model, scale, models["markov"].k)
    if adjust and lags.gain:
        with contextlib.suppress(InputError):  # too few rows for the longer models
            longer = Pilot(lags.added_to(models), _with_gaps_set_aside(pilot))
            if longer.needs_its_lags(own := longer.linear()[0], models):
                pilot, linear = longer, own
    added, wanted = MoreLags() if pilot.models is models else lags, MoreLags() if adjust else lags
    best = pilot.best(linear)
    # Where the variance may switch, weights would remove the very thing that is asked about.
    constant = best.descriptions[0].kind == "constant" and not best.descriptions[0].fat_tails
    weighted = adjust and not constant and models["markov"].variance == "common"
    set_aside = best.extreme if adjust else best.extreme[:0]
    problem = pilot.problem(set_aside, best.scale if weighted else None)
    return Adjusted(pilot.models, problem, added, wanted, linear, best, set_aside, weighted)
