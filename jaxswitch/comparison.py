"""Which kind of switching does a sample support?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from jaxswitch.checks import Check, run_checks
from jaxswitch.display.progress import progress_bar
from jaxswitch.display.text import Summarised, Text
from jaxswitch.errors import InputError, fraction
from jaxswitch.hypotheses.nested import Arrow
from jaxswitch.hypotheses.results import TestResult
from jaxswitch.hypotheses.tester import Simulation, Tester, fixed_series_note
from jaxswitch.inference.verdict import Decision, decide
from jaxswitch.mechanisms import Independent, Markov, Mechanism, Threshold
from jaxswitch.model import Model
from jaxswitch.numerics.vectors import lane
from jaxswitch.problem import options_of
from jaxswitch.results import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For each set of draws: the null, how it is drawn, and its alternatives.
_ARROWS = (
    ("none", "gaussian", ("independent",)),
    ("none", "permuted", ("threshold", "largest")),
    ("threshold", "resampled", ("independent(z)", "largest")),
    ("independent", "resampled", ("markov", "independent(z)", "largest")),
    ("markov", "resampled", ("largest",)),
    ("independent(z)", "resampled", ("largest",)),
)
_FEWEST_EXCEEDING = 20


@dataclass(frozen=True, repr=False)
class Comparison(Summarised):
    """The fitted lattice, the tests along its arrows, and the verdict."""

    verdict: str
    candidates: tuple[str, ...]  # the smallest models that stand; several if the verdict is "undecided"
    tested: Decision  # what the tests said, before any check overruled them
    fits: dict[str, Fit]
    results: dict[tuple[str, str, str], TestResult]  # by null, alternative and kind of draws
    checks: list[Check]
    level: float
    reps: int
    notes: list[str]
    seed: int

    @property
    def models(self) -> pd.DataFrame:
        fields = ("loglike", "nparams", "aic", "bic", "converged")
        rows = {kind: {name: getattr(fit, name) for name in fields} for kind, fit in self.fits.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    @property
    def tests(self) -> pd.DataFrame:
        fields = ("statistic", "pvalue", "mc_error", "chi2_pvalue", "df", "reps", "failed")
        rows = [(*arrow, *(getattr(test, name) for name in fields)) for arrow, test in self.results.items()]
        return pd.DataFrame(rows, columns=["null", "alternative", "draws", *fields])

    @property
    def explanation(self) -> str:
        """The verdict in words."""
        from jaxswitch.report.comparison import explanation

        return explanation(self)

    def summary(self) -> Text:
        from jaxswitch.report.comparison import comparison_summary

        return comparison_summary(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The lattice, with each arrow's p-value."""
        from jaxswitch.plots.tests import plot_lattice

        return plot_lattice(self, ax)


def lattice(
    formula: str, z: str | Sequence[str] | None, k: int = 2, link: Any = "logit", trim: float = 0.15, **choices: Any
) -> list[Model]:
    """Every kind of switching, each after those that it contains."""
    mechanisms: list[Mechanism] = [Independent(k), Markov(k)]
    if z is not None:
        mechanisms += [Threshold(k, z, trim=trim), Independent(k, z, link, trim=trim), Markov(k, z, link, trim=trim)]
    models = [Model(formula, mechanism, **choices) for mechanism in mechanisms]
    return [models[0].without_switching(), *models]


def compare(
    formula: str,
    data: Any,
    *,
    z: str | Sequence[str] | None = None,
    k: int = 2,
    switching: str | Sequence[str] = "all",
    variance: Literal["common", "switching"] = "common",
    error_ar: int = 0,
    link: Literal["logit", "probit"] = "logit",
    trim: float = 0.15,
    level: float = 0.05,
    reps: int = 999,
    seed: int = 0,
    starts: int | None = None,
    early_stop: bool = True,
    dates: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Fit every kind of switching to one sample, test each against the largest, and decide.

    With `early_stop`, a test stops drawing once it is certain not to reject at `level`. That
    coarsens large p-values and changes no decision.
    """
    level, simulation = fraction("level", level), Simulation(reps, seed, None, starts, dates, progress)
    simulation.require_level(level)
    models = lattice(formula, z, k, link, trim, switching=switching, variance=variance, error_ar=error_ar)
    problem, kinds = simulation.problem(models, data), [model.kind for model in models]
    if problem.design.table.is_batch:
        raise InputError("compare takes one sample; for a batch use lr_test or embedding_test.")
    notes, top = fixed_series_note(problem), kinds[-1]
    enough = max(int(level * (reps + 1) + 1e-9) + 1, _FEWEST_EXCEEDING) if early_stop else None
    streams = [arrow for arrow in _ARROWS if arrow[0] in kinds[:-1]]

    results = {}
    with progress_bar(reps * len(streams), "draw", progress) as bar:
        tester = Tester(problem, simulation, effort="test")
        for null, draws, alternatives in streams:
            larger = [kind for kind in kinds if kind in alternatives or (kind == top and "largest" in alternatives)]
            arrows = [Arrow(problem, kinds.index(null), kinds.index(kind)).lr() for kind in larger]
            found = tester.run(kinds.index(null), *zip(*arrows), draws, enough, bar.update)
            results |= {(null, kind, draws): test for kind, test in zip(larger, found)}
    thorough = tester.bootstrap.fit_observed(options_of(models, "single", starts))
    fits = {kind: Fit(problem, position, lane(thorough[position], 0), seed=seed) for position, kind in enumerate(kinds)}

    tested = decide(kinds, lambda *arrow: results[arrow].pvalue, level, reps)
    checks = run_checks(fits)
    final = Decision("none", ("none",)) if any(check.overrules for check in checks) else tested
    return Comparison(*final, tested, fits, results, checks, level, reps, notes, seed)
