"""From models, data and a statistic to results in words: what every test shares."""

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
from jaxswitch.core.numerics.multistart import SAME_OPTIMUM
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.table import table_of
from jaxswitch.data.weights import Dates, Weights, weighted
from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.problem import Problem, checked_seed, options_of, refuse_failed, shared_design
from jaxswitch.inference.autocorrelation import sieve_for
from jaxswitch.inference.results import TestResult
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import progress_bar
from jaxswitch.report.text import listed

MOST_REPS = 1_000_000
MOST_DRAWS = 50_000_000  # over all the samples of a batch
ERRORS = {
    "resampled": "resampled residuals",
    "wild": "residuals of random sign",
    "permuted": "permuted residuals",
    "skewed": "normal errors, bent to the residuals' skewness",
}

_NO_ASYMPTOTIC_LAW = {
    "unidentified": "under the null the regimes are too alike to identify what divides them",
    "autocorrelated": "the residuals are autocorrelated",
}
WITH_SIEVE = ", given the errors' autoregression"

Draws = Literal["resampled", "gaussian", "parametric", "wild", "permuted", "skewed"]


class Drawing(TypedDict, total=False):
    """The keywords of a simulation; `Simulation` has their defaults."""

    reps: int
    seed: int
    draws: Draws | None
    starts: int | None
    dates: str | None
    progress: bool


class Simulating(Drawing, total=False):
    """The keywords that every test takes."""

    method: Any
    steps: int | None
    exclude: Dates
    weights: Weights


@dataclass(frozen=True)
class Simulation:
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

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Simulation":
        known = [field.name for field in dataclasses.fields(cls)]
        for name in [name for name in options if name not in known]:
            raise InputError(f"There is no option {name!r} here: besides its own, a test takes {listed(known)}.")
        return cls(**options)

    def __post_init__(self) -> None:
        self.kind("wild")  # refuses unknown draws before any work is done
        whole_number("reps", self.reps, 0, MOST_REPS)
        checked_seed(self.seed)

    def kind(self, default: str) -> str:
        return one_of("draws", self.draws or default, (*DRAWS, "gaussian"))

    def require_level(self, level: float) -> None:
        if level * (self.reps + 1) < 1 - 1e-9:
            fewest = math.ceil(1 / level - 1e-9) - 1
            raise InputError(f"reps={self.reps} cannot resolve a tail of {level:.3g}: use at least {fewest}.")

    def problem(self, models: Sequence[StatedModel], data: Any, nested: bool = False) -> Problem:
        """If `nested`, regressors that the first model leaves out of the second's are held at zero."""
        if not all(isinstance(model, StatedModel) for model in models):
            raise InputError("A test takes Model objects and then the data; for a fit, pass fit.model.")
        widen = nested and set(models[0].terms.regressors) < set(models[1].terms.regressors)
        table = weighted(table_of(data, self.dates), self.exclude, self.weights)
        problem = Problem(models, shared_design(models, table), widen=widen)
        if (total := problem.design.table.samples * self.reps) > MOST_DRAWS:
            raise InputError(f"This batch needs {total:,} draws and the limit is {MOST_DRAWS:,}: lower reps.")
        return problem


class Hypothesis(NamedTuple):
    name: str
    null: str
    alternative: str
    df: int | None = None  # where every restriction carries information


def fixed_series_note(problem: Problem, subject: str = "draws") -> list[str]:
    return (
        [f"The {subject} hold {listed(problem.exogenous)} fixed, which assumes exogeneity."]
        if problem.exogenous
        else []
    )


def result_of(
    problem: Problem,
    question: Hypothesis,
    reading: StatisticValue,
    drawn: Simulated | None,
    method: str,
    notes: Sequence[str],
) -> TestResult:
    """`method` says how the draws were made."""
    statistic, df, df2 = np.asarray(reading.statistic, float), reading.df, reading.df2
    where = problem.design.table.among
    said = [f"No statistic{where(lost)}: the model cannot be fitted."] if (lost := np.isnan(statistic)).any() else []
    if df is not None and question.df is not None and (lost := np.not_equal(df, question.df)).any():
        df = np.where(lost, 0, df)
        said.append(
            f"The information matrix is singular or indefinite{where(lost)}, as when a parameter is on its bound or "
            "at a sharp limit. Restrictions that this touches may add nothing, and there is no chi-squared p-value."
        )
    for field, why in _NO_ASYMPTOTIC_LAW.items():
        if (
            df is not None
            and getattr(reading, field) is not None
            and (flags := np.logical_and(df, getattr(reading, field))).any()
        ):
            df = np.where(flags, 0, df)
            said.append(f"There is no {'chi-squared' if df2 is None else 'F'} p-value{where(flags)}: {why}.")
    df, df2 = (None if n is None or not np.any(n) else np.where(np.greater(n, 0), n, np.nan) for n in (df, df2))
    if drawn is None:
        drawn, method = Simulated(statistic, np.zeros((len(statistic), 0))), "the statistic alone (reps=0)"
    else:
        method = f"bootstrap, {drawn.made.max()} draws with {method}" + ", stopped early" * bool(
            drawn.stopped_early.all()
        )
        failed = f"{drawn.failed.sum()} of {drawn.made.sum()} draws failed or exploded, and count as exceeding."
        said += [failed] * bool(drawn.failed.any())
    numbers: list[Any] = [statistic, drawn.pvalue, method, drawn.made, drawn.failed, df, df2, drawn.draws]
    if not problem.design.table.is_batch:
        whole = (None if n is None else int(n[0]) for n in numbers[3:7])
        numbers = [float(statistic[0]), float(drawn.pvalue[0]), method, *whole, drawn.draws[0, : drawn.made[0]]]
    return TestResult(*question[:3], *numbers, notes=(*said, *notes))


class Tester:
    """Tests on the samples of a problem. Of its models, those at `positions` are fitted, smallest first."""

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
        options = options_of(problem.models, effort, simulation.starts, simulation.method, simulation.steps)
        specs = [problem.specs[i] for i in self.positions]
        self.bootstrap = Bootstrap(
            specs, problem.block, problem.length, options, simulation.seed, problem.design.table.first, thorough
        )
        if not problem.design.table.is_batch:
            for i in self.positions:
                refuse_failed(problem.models[i], index_batch(self.observed(i), 0))

    def observed(self, position: int) -> Estimate:
        return self.bootstrap.observed[self.bootstrap.place(self.problem.specs[position])]

    def allow_autocorrelation(self, null: Specification, alternative: Specification) -> "Tester":
        self.sieve = sieve_for(self.problem, self.simulation.draws, null, alternative)
        return self

    def reach_best_optima(self, known: float | None = None) -> "Tester":
        """Give the sample, and so its draws, as many starts as find the optima that `Model.fit` does.

        This is for statistics whose law does not depend on how hard one searches, unlike an LR's.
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
                self.notes.append("The test's own search found another optimum than the fit's, and tests that one.")
                break
            bootstrap.options = bootstrap.options._replace(starts=starts)
            bootstrap.observed = bootstrap.fit_observed(bootstrap.options)
        return self

    def _allowed(self, null: int, draws: str) -> str:
        """The kind of draws, for a null that may have no residuals to draw from."""
        if draws in ("gaussian", "parametric"):
            return "parametric"
        if self.problem.specs[null].template.resamples:
            return draws
        if self.simulation.draws is not None:
            raise InputError(f'This null has no residuals for draws="{draws}": it takes draws="parametric".')
        return "parametric"

    def _in_words(self, null: int, draws: str) -> str:
        name = self.problem.models[null].family_name
        errors = ERRORS.get(self._allowed(null, draws), f"{name} {'counts' if name == 'Poisson' else 'errors'}")
        return errors + WITH_SIEVE * (self.sieve is not None)

    def simulate(
        self,
        null: int,
        measures: Sequence[Statistic],
        readings: Sequence[Sequence[StatisticValue]],
        draws: str,
        rule: EarlyStop | None = None,
        reps: int | None = None,
    ) -> list[Simulated]:
        problem, reps, draws = self.problem, reps or self.simulation.reps, self._allowed(null, draws)
        problem.models[null].require("draw(key, location)", "A simulated p-value or interval")
        with progress_bar(reps * problem.design.table.samples, "draw", self.simulation.progress) as bar:
            given = problem.specs[null], measures, readings, problem.feedback, draws, reps, rule, bar.update
            return self.bootstrap.simulate(*given, slopes=None if self.sieve is None else self.sieve.slopes)

    def run(
        self,
        null: int,
        measures: Sequence[Statistic],
        questions: Sequence[Hypothesis],
        draws: str,
        rule: EarlyStop | None = None,
        reps: int | None = None,
    ) -> list[TestResult]:
        """The tests of one null, from one set of draws. There is a question for each reading of each measure."""
        problem, readings = self.problem, [self.bootstrap.observe(measure) for measure in measures]
        notes, drawn = problem.deciding_note + problem.left_out + self.notes, [None] * len(questions)
        if not (converged := np.all([self.observed(i).converged for i in self.positions], axis=0)).all():
            notes.append(f"A fit did not converge{problem.design.table.among(~converged)}.")
        if self.simulation.reps:
            drawn = self.simulate(null, measures, readings, draws, rule, reps)
            notes += fixed_series_note(problem)
        each = zip(questions, (reading for own in readings for reading in own), drawn)
        if self.sieve is not None:
            each = [
                (asked, reading._replace(autocorrelated=self.sieve.autocorrelated), own) for asked, reading, own in each
            ]
        converged = converged if problem.design.table.is_batch else bool(converged[0])
        results = (result_of(problem, *parts, self._in_words(null, draws), notes) for parts in each)
        return [dataclasses.replace(result, converged=converged) for result in results]
