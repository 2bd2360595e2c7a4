"""What all tests share: their options, the fits and the bootstrap, and the assembly of results with their notes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from jaxswitch.core.estimation.lattice import fit_specification
from jaxswitch.core.estimation.settings import Effort, Estimate
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.inference.bootstrap import Bootstrap, Statistic, StatisticValue
from jaxswitch.core.inference.draws import DRAWS
from jaxswitch.core.inference.replicate import Simulated
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.inference.sieve import Sieve
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.numerics.multistart import SAME_OPTIMUM
from jaxswitch.core.runtime.plan import Workload
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.panel import PanelTable
from jaxswitch.data.table import table_of
from jaxswitch.data.weights import Dates, Weights, weighted
from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.failures import refuse_failed
from jaxswitch.estimation.on_device import on_device
from jaxswitch.estimation.options import checked_seed, estimator_options
from jaxswitch.estimation.panel import problem_of
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.inference.autocorrelation import sieve_for
from jaxswitch.inference.results import TestResult
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import compile_progress, progress_bar
from jaxswitch.report.text import listed

MAX_REPS = 1_000_000
MAX_DRAWS = 50_000_000  # over all the samples of a batch
DRAWS_IN_WORDS = {
    "resampled": "resampled residuals",
    "wild": "residuals of random sign",
    "permuted": "permuted residuals",
    "skewed": "log-normal errors with the residuals' skewness",
}

WHOLE_UNITS = ("wild", "resampled")  # the draws that keep a panel's units together

_WHY_NO_ASYMPTOTICS = {
    "unidentified": "under the null the regimes are too alike to identify what divides them",
    "autocorrelated": "the residuals are autocorrelated",
}

Draws = Literal["resampled", "gaussian", "parametric", "wild", "permuted", "skewed"]


class BootstrapKeywords(TypedDict, total=False):
    """The keywords of any bootstrap. `Simulation` has their defaults."""

    reps: int
    seed: int
    draws: Draws | None
    starts: int | None
    dates: str | None
    progress: bool


class SharedKeywords(BootstrapKeywords, total=False):
    """The keywords that every test takes. `lr_test` describes them."""

    by: str | None
    method: Any
    steps: int | None
    exclude: Dates
    weights: Weights


@dataclass(frozen=True)
class Simulation:
    """A test's options, checked and with their defaults. `lr_test` describes them."""

    reps: int = 999
    seed: int = 0
    draws: Draws | None = None
    starts: int | None = None
    dates: str | None = None
    progress: bool = True
    method: Any = "auto"
    steps: int | None = None
    exclude: Dates = None
    weights: Weights = None
    by: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Simulation":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in options if name not in known]:
            raise InputError(f"There is no option {unknown[0]!r} here: the options of all tests are {listed(known)}.")
        return cls(**options)

    def __post_init__(self) -> None:
        self.draws_or("wild")  # refuses unknown draws before any work is done
        whole_number("reps", self.reps, 0, MAX_REPS)
        checked_seed(self.seed)

    def draws_or(self, default: str) -> str:
        """The kind of draws that the user chose, or else the test's `default`."""
        return one_of("draws", self.draws or default, (*DRAWS, "gaussian"))

    def require_level(self, level: float) -> None:
        """Raise an `InputError` if `reps` is too small to give a p-value as low as `level`."""
        if level * (self.reps + 1) < 1 - 1e-9:
            fewest = math.ceil(1 / level - 1e-9) - 1
            raise InputError(f"reps={self.reps} cannot resolve a tail of {level:.3g}: use at least {fewest}.")

    def problem(self, models: Sequence[StatedModel], data: Any, nested: bool = False, panels: bool = False) -> Problem:
        """Put `models` on the rows of `data` that all of them can use.

        If `nested`, the first model gets the regressors that only the second has, with coefficients fixed at zero.
        Only a test that says so takes `panels`.
        """
        if not all(isinstance(model, StatedModel) for model in models):
            raise InputError("A test takes Model objects and then the data; for a fit, pass fit.model.")
        widen = nested and set(models[0].terms.regressors) < set(models[1].terms.regressors)
        if (panel := PanelTable.of(data, self.by, self.dates)) and not panels:
            raise InputError("This takes one series. A panel takes lr_test, wald_test, lm_test and choose.")
        table = weighted(panel or table_of(data, self.dates), self.exclude, self.weights)
        design = shared_design(models, table)
        if not (panel or any(model.has_garch for model in models)):  # their checks run on the host
            design = on_device(design, Workload(table.samples, table.length, light=True))
        problem = problem_of(models, design, widen=widen)
        if (total := problem.design.table.samples * self.reps) > MAX_DRAWS:
            raise InputError(f"This batch needs {total:,} draws and the limit is {MAX_DRAWS:,}: lower reps.")
        return problem


class Hypothesis(NamedTuple):
    """A test's name and hypotheses, in words."""

    name: str
    null: str
    alternative: str
    df: int | None = None  # the degrees of freedom if every restriction carries information


def exogeneity_note(problem: Problem, subject: str = "draws") -> list[str]:
    """A note that names the exogenous variables that a simulation keeps fixed, if there are any."""
    if not problem.exogenous:
        return []
    return [f"The {subject} hold {listed(problem.exogenous)} fixed, which assumes exogeneity."]


def data_notes(problem: Problem) -> list[str]:
    """Notes on the outliers that may decide a test, and on the rows that are left out."""
    return problem.extreme_rows_note + problem.bias_note + problem.omitted_rows_notes


def sieve_in_words(sieve: Sieve | None) -> str:
    """The clause that a sieve adds to the description of a test's method."""
    return "" if sieve is None else ", given the errors' autoregression"


def _valid_df(problem: Problem, hypothesis: Hypothesis, value: StatisticValue) -> tuple[np.ndarray | None, list[str]]:
    """The degrees of freedom, set to 0 in samples where the asymptotic distribution fails, and notes on why."""
    df, among, notes = value.df, problem.design.table.among, []
    if df is None:
        return None, notes
    if hypothesis.df is not None and (singular := np.not_equal(df, hypothesis.df)).any():
        df = np.where(singular, 0, df)
        notes.append(
            f"The information matrix is singular or indefinite{among(singular)}, as when a parameter is on its bound "
            "or at a sharp limit. Restrictions that this touches may add nothing, and there is no chi-squared p-value."
        )
    distribution = "chi-squared" if value.df2 is None else "F"
    for field, reason in _WHY_NO_ASYMPTOTICS.items():
        flags = getattr(value, field)
        if flags is not None and (invalid := np.logical_and(df, flags)).any():
            df = np.where(invalid, 0, df)
            notes.append(f"There is no {distribution} p-value{among(invalid)}: {reason}.")
    return df, notes


def result_of(
    problem: Problem,
    hypothesis: Hypothesis,
    value: StatisticValue,
    drawn: Simulated | None,
    method: str,
    notes: Sequence[str],
) -> TestResult:
    """Assemble a result from a statistic's observed `value` and its draws, if any. `method` says how they were made."""
    statistic, table = np.asarray(value.statistic, float), problem.design.table
    df, warnings = _valid_df(problem, hypothesis, value)
    if (missing := np.isnan(statistic)).any():
        warnings.insert(0, f"No statistic{table.among(missing)}: the model cannot be fitted.")
    df, df2 = (None if n is None or not np.any(n) else np.where(np.greater(n, 0), n, np.nan) for n in (df, value.df2))
    if drawn is None:
        drawn, method = Simulated(statistic, np.zeros((len(statistic), 0))), "the statistic alone (reps=0)"
    else:
        method = f"bootstrap, {drawn.made.max()} draws with {method}"
        if drawn.stopped_early.all():
            method += ", stopped early"
        if failed := drawn.failed.sum():
            warnings.append(f"{failed} of {drawn.made.sum()} draws failed or exploded, and count as exceeding.")
    pvalue, simulated = drawn.pvalue, drawn.draws
    counts: list[Any] = [drawn.made, drawn.failed, df, df2]
    if not table.is_batch:
        statistic, pvalue, simulated = float(statistic[0]), float(pvalue[0]), simulated[0, : drawn.made[0]]
        counts = [None if n is None else int(n[0]) for n in counts]
    name, null, alternative, _ = hypothesis
    reps, failed, df, df2 = counts
    return TestResult(
        name, null, alternative, statistic, pvalue, method, reps, failed, df, df2, simulated, (*warnings, *notes)
    )


class Tester:
    """Runs bootstrap tests on the samples of a problem.

    It fits the problem's models at `positions`, by default all, smallest first. `effort` and `thorough` set the
    search, as for `Bootstrap`.
    """

    def __init__(
        self,
        problem: Problem,
        simulation: Simulation,
        positions: Sequence[int] | None = None,
        effort: Effort = "batch",
        thorough: bool = False,
    ) -> None:
        self.problem, self.simulation, self.notes, self.sieve = problem, simulation, [], None
        self.positions = range(len(problem.specs)) if positions is None else positions
        options = estimator_options(problem.models, effort, simulation.starts, simulation.method, simulation.steps)
        specs = [problem.specs[i] for i in self.positions]
        problem.refuse_unlike_returns()
        samples, stream = (problem.block, problem.length), (simulation.seed, problem.design.table.first)
        with compile_progress(simulation.progress):
            self.bootstrap = Bootstrap(specs, *samples, options, *stream, thorough, will_draw=simulation.reps > 0)
        if not problem.design.table.is_batch:
            for i in self.positions:
                refuse_failed(problem.models[i], index_batch(self.observed(i), 0))

    def observed(self, position: int) -> Estimate:
        """The fit of the model at `position` to each observed sample."""
        return self.bootstrap.observed[self.bootstrap.place(self.problem.specs[position])]

    def allow_autocorrelation(self, null: Specification, alternative: Specification) -> "Tester":
        """Let the drawn errors follow the residuals' autoregression, if `sieve_for` finds that they should."""
        self.sieve = sieve_for(self.problem, self.simulation.draws, null, alternative)
        return self

    def reach_best_optima(self, known: float | None = None) -> "Tester":
        """Add starts, for the sample and so for its draws, until the search finds the optima that `Model.fit` does.

        `known` is that optimum's log-likelihood, if it is at hand. This suits statistics whose distribution, unlike
        an LR's, does not depend on the depth of the search.
        """
        problem, bootstrap = self.problem, self.bootstrap
        if (
            problem.design.table.is_batch
            or self.simulation.starts is not None
            or not isinstance(self.simulation.method, str)
        ):
            return self
        single, seed = bootstrap.options._replace(effort="single"), np.full(1, bootstrap.seed, np.uint32)
        best = {
            i: fit_specification(problem.specs[i], problem.block, np.ones(1, bool), seed, problem.length, single).loglik
            if known is None
            else known
            for i in self.positions
        }
        for starts in (64, 256, 1024, 4096, None):
            if all(np.abs(self.observed(i).loglik - loglik) < SAME_OPTIMUM for i, loglik in best.items()):
                break
            if starts is None or all(self.observed(i).loglik > loglik for i, loglik in best.items()):
                self.notes.append("The test's search found a different optimum from the fit's, and tests that one.")
                break
            bootstrap.options = bootstrap.options._replace(starts=starts)
            bootstrap.observed = bootstrap.fit_observed(bootstrap.options)
        return self

    def _feasible_draws(self, null: int, draws: str) -> str:
        """The kind of draws to make: `draws`, or "parametric" if the null has no residuals to draw from."""
        if draws in ("gaussian", "parametric"):
            return "parametric"
        template = self.problem.specs[null].template
        if template.resamples or (draws == "skewed" and hasattr(template.family, "with_skewed_rates")):
            return draws
        if self.simulation.draws is not None:
            raise InputError(f'This null has no residuals for draws="{draws}": it takes draws="parametric".')
        return "parametric"

    def _draws_in_words(self, null: int, draws: str) -> str:
        model, kind = self.problem.models[null], self._feasible_draws(null, draws)
        if model.is_discrete and kind == "skewed":
            return "Poisson counts of log-normal rates"
        errors = DRAWS_IN_WORDS.get(kind, f"{model.family_name} {'counts' if model.is_discrete else 'errors'}")
        return errors + ", by whole units" * self._draws_units(null, draws) + sieve_in_words(self.sieve)

    def _draws_units(self, null: int, draws: str) -> bool:
        template = self.problem.specs[null].template
        return isinstance(template, Panel) and template.clustered and self._feasible_draws(null, draws) in WHOLE_UNITS

    def _panel_note(self, null: int, draws: str) -> list[str]:
        """A note on what a panel's draws assume of the errors within a unit."""
        smaller, larger = self.problem.specs[null].template, self.problem.specs[-1].template
        if not isinstance(smaller, Panel):
            return []
        if not self._draws_units(null, draws):
            return ["The draws' errors are independent, so correlation within units may count against the null."]
        if larger.regimes.is_latent and smaller.k < larger.k:
            return [
                "The draws keep each unit's errors together, so only switching slopes count as evidence. If the "
                'errors are independent, draws="permuted" has more power.'
            ]
        return []

    def simulate(
        self,
        null: int,
        statistics: Sequence[Statistic],
        observed: Sequence[Sequence[StatisticValue]],
        draws: str,
        rule: EarlyStop | None = None,
        reps: int | None = None,
    ) -> list[Simulated]:
        """Simulate every `observed` value of every statistic, from the fit of the model at position `null`."""
        problem, reps, draws = self.problem, reps or self.simulation.reps, self._feasible_draws(null, draws)
        problem.models[null].require("draw(key, location)", "A simulated p-value or interval")
        with progress_bar(reps * problem.design.table.samples, "draw", self.simulation.progress) as bar:
            arguments = problem.specs[null], statistics, observed, problem.feedback, draws, reps, rule, bar.update
            return self.bootstrap.simulate(*arguments, slopes=None if self.sieve is None else self.sieve.slopes)

    def run(
        self,
        null: int,
        statistics: Sequence[Statistic],
        hypotheses: Sequence[Hypothesis],
        draws: str,
        rule: EarlyStop | None = None,
        reps: int | None = None,
    ) -> list[TestResult]:
        """Test the model at position `null` by each statistic, from one set of draws.

        A statistic may have several values, and `hypotheses` has an entry for each value of each.
        """
        problem, observed = self.problem, [self.bootstrap.observe(statistic) for statistic in statistics]
        notes, drawn = data_notes(problem) + self.notes, [None] * len(hypotheses)
        converged = np.all([self.observed(i).converged for i in self.positions], axis=0)
        if not converged.all():
            notes.append(f"A fit did not converge{problem.design.table.among(~converged)}.")
        if self.simulation.reps:
            drawn = self.simulate(null, statistics, observed, draws, rule, reps)
            notes += exogeneity_note(problem) + self._panel_note(null, draws)
        values = [value for of_statistic in observed for value in of_statistic]
        if self.sieve is not None:
            values = [value._replace(autocorrelated=self.sieve.autocorrelated) for value in values]
        converged = converged if problem.design.table.is_batch else bool(converged[0])
        method = self._draws_in_words(null, draws)
        results = (result_of(problem, *test, method, notes) for test in zip(hypotheses, values, drawn))
        return [dataclasses.replace(result, converged=converged) for result in results]
