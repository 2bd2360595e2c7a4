"""Likelihood-ratio tests between nested models."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import scipy.special

from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.lattice import foundations, nests
from jaxswitch.estimation.settings import Effort, Tier
from jaxswitch.frames.design import Design
from jaxswitch.frames.table import FrameTable
from jaxswitch.inference.bootstrap import Bootstrap
from jaxswitch.inference.draws import DRAWS
from jaxswitch.model import Model
from jaxswitch.problem import Problem, checked_seed, options_of, parameter_count, refuse_failed
from jaxswitch.report.progress import progress_bar
from jaxswitch.report.text import Text, describe, listed

MOST_REPS = 1_000_000


@dataclass(frozen=True, repr=False)
class TestResult:
    """`pvalue` is simulated. `chi2_pvalue` is there too where the usual asymptotics hold."""

    __test__ = False  # not a pytest class, whatever its name

    null: str
    alternative: str
    statistic: float
    pvalue: float
    method: str
    reps: int = 0
    failed: int = 0
    df: int | None = None
    simulated: np.ndarray = field(default_factory=lambda: np.zeros(0), compare=False)
    notes: tuple[str, ...] = ()

    @property
    def chi2_pvalue(self) -> float | None:
        return None if self.df is None else float(scipy.special.chdtrc(self.df, self.statistic))

    @property
    def mc_error(self) -> float:
        """The standard error of `pvalue` due to simulation."""
        return float(np.sqrt(self.pvalue * (1 - self.pvalue) / self.reps)) if self.reps else np.nan

    def summary(self) -> Text:
        lines = [
            f"Null:         {self.null}",
            f"Alternative:  {self.alternative}",
            f"LR:           {self.statistic:.4f}",
        ]
        if self.reps:
            lines.append(f"p-value:      {self.pvalue:.4f} (Monte Carlo error {self.mc_error:.4f})")
        if self.df is not None:
            lines.append(f"chi2({self.df}) p:".ljust(14) + f"{self.chi2_pvalue:.4f}")
        return Text("\n".join([*lines, f"Method:       {self.method}", *self.notes]))

    def __repr__(self) -> str:
        return self.summary()


class Tester:
    """Tests among models on one sample. Each model must come after those that it contains."""

    def __init__(self, problem: Problem, effort: Effort, seed: int, starts: int | None) -> None:
        self.problem, nodes = problem, list(problem.nodes)
        for extra in foundations(nodes[-1]):
            if not any(nests(extra, node) and nests(node, extra) for node in nodes):
                nodes.insert(next(i for i, node in enumerate(nodes) if nests(extra, node)), extra)
        self._places = [next(i for i, node in enumerate(nodes) if node is own) for own in problem.nodes]
        options = options_of(problem.models, effort, starts)
        self.bootstrap = Bootstrap(nodes, problem.sample, problem.length, options, checked_seed(seed))
        for model, place in zip(problem.models, self._places):
            refuse_failed(model, self.bootstrap.observed[place])

    def _degrees_of_freedom(self, null: int, alternative: int) -> int | None:
        """None where the null lies on a boundary or leaves parameters unidentified."""
        smaller, larger = self.problem.nodes[null], self.problem.nodes[alternative]
        estimate = self.bootstrap.observed[self._places[null]]
        if smaller.kind == "none":
            regular = larger.kind == "threshold" and larger.known is not None
        elif smaller.kind == "threshold":
            same_search = (smaller.known is None) == (larger.known is None) and smaller.covariates == larger.covariates
            regular = larger.kind == "threshold" and same_search
        else:
            regular = estimate.tier == Tier.INTERIOR and not estimate.sharp.any()
        return parameter_count(larger) - parameter_count(smaller) if regular else None

    def run(
        self, null: int, alternatives: Sequence[int], draws: str, reps: int, enough: int | None, advance: Any
    ) -> list[TestResult]:
        """The tests of one null, from one set of draws."""
        models, source, targets = self.problem.models, self._places[null], [self._places[i] for i in alternatives]
        plain = [
            (describe(models[null]), describe(models[i]), self.bootstrap.statistic(source, target))
            for i, target in zip(alternatives, targets)
        ]
        dfs = [self._degrees_of_freedom(null, i) for i in alternatives]
        if reps == 0:
            return [TestResult(*head, np.nan, "the statistic alone (reps=0)", df=df) for head, df in zip(plain, dfs)]
        found = self.bootstrap.simulate(
            source,
            targets,
            self.problem.feedback,
            resample=draws == "resampled",
            reps=reps,
            enough=enough,
            advance=advance,
        )
        results = []
        for head, df, simulated in zip(plain, dfs, found):
            count, failed = len(simulated.draws), simulated.failed
            method = (
                f"bootstrap, {count} draws with {'resampled residuals' if draws == 'resampled' else 'Gaussian errors'}"
            )
            method += ", stopped early" * simulated.stopped_early
            notes = [f"{failed} of {count} draws failed or exploded, and count as exceeding."] * (failed > 0)
            notes += fixed_series_note(self.problem)
            results.append(
                TestResult(*head, simulated.pvalue, method, count, failed, df, simulated.draws, tuple(notes))
            )
        return results


def fixed_series_note(problem: Problem) -> list[str]:
    return [f"The draws hold {listed(problem.outside)} fixed, which assumes exogeneity."] if problem.outside else []


def default_draws(null: Model, alternative: Model) -> str:
    # Residuals of a mixture are themselves a mixture, so resampling them would leave no power.
    return "gaussian" if (null.kind, alternative.kind) == ("none", "independent") else "resampled"


def shared_problem(models: Sequence[Model], data: Any, dates: str | None) -> Problem:
    """The rows that every model can use."""
    covariates = dict.fromkeys(term for model in models if model.mechanism for term in model.mechanism.covariates)
    return Problem(models, Design(models[-1].terms, list(covariates), FrameTable(data, dates)))


def lr_test(
    null: Model,
    alternative: Model,
    data: Any,
    *,
    reps: int = 999,
    seed: int = 0,
    draws: Literal["resampled", "gaussian"] | None = None,
    starts: int | None = None,
    dates: str | None = None,
    progress: bool = True,
) -> TestResult:
    """Test `null` against a model that contains it, with a p-value from `reps` draws from the fitted null.

    Draws resample the null's residuals, except against a plain mixture, where they are Gaussian.
    """
    if not (isinstance(null, Model) and isinstance(alternative, Model)):
        raise InputError("lr_test takes two Model objects and the data; for a fit, pass fit.model.")
    reps = whole_number("reps", reps, 0, MOST_REPS)
    draws = one_of("draws", draws or default_draws(null, alternative), DRAWS)
    same_terms = null.terms.response == alternative.terms.response
    if not same_terms or set(null.terms.regressors) != set(alternative.terms.regressors):
        raise InputError(f"Both models must have one formula; got {null.formula!r} and {alternative.formula!r}.")
    problem = shared_problem([null, alternative], data, dates)
    inside, outside = nests(*problem.nodes), nests(*problem.nodes[::-1])
    if outside:
        fault = "are the same model" if inside else "are the wrong way round: the null is the smaller model"
        raise InputError(f"The null and the alternative {fault}.")
    if not inside:
        raise InputError(
            f"The null ({describe(null)}) is not nested in the alternative ({describe(alternative)}): "
            "use compare, which tests each against a model that contains both."
        )
    with progress_bar(reps, "draw", progress) as bar:
        return Tester(problem, "batch", seed, starts).run(0, [1], draws, reps, None, bar.update)[0]
