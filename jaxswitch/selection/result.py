"""What `compare` returns."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.verdict import NestedPair
from jaxswitch.estimation.tables import table
from jaxswitch.inference.results import TestResult
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report.text import Picture, Summarised, Text, paragraph
from jaxswitch.selection.adjusting import Adjusted
from jaxswitch.selection.checks import Check

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Comparison(Summarised):
    """Whether and how the coefficients switch, what the variance does, and the fits and tests behind both."""

    verdict: str
    candidates: tuple[str, ...]  # the smallest models that stand; several, or none, if the verdict is "undecided"
    pvalues: dict[NestedPair, float]  # those that decide: against the linear model they allow for the other tests
    fits: dict[str, Fit]
    results: dict[NestedPair, TestResult]  # each test by itself
    checks: list[Check]
    adjusted: Adjusted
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
        """`pvalue` is judged at `level`. `unadjusted` and its `mc_error` are those of each test by itself."""
        fields = ("mc_error", "chi2_pvalue", "df", "reps", "failed")
        rows = [
            (*arrow, test.statistic, self.pvalues[arrow], test.pvalue, *(getattr(test, name) for name in fields))
            for arrow, test in self.results.items()
        ]
        return pd.DataFrame(
            rows, columns=["null", "alternative", "draws", "statistic", "pvalue", "unadjusted", *fields]
        )

    @property
    def variance(self) -> str:
        """What it does: "constant", "fat tails", "clustering", "break", "regimes", or a "threshold" in z."""
        return self.adjusted.best.descriptions[0].name

    @property
    def variances(self) -> pd.Series:
        """How far the BIC of each description of the variance lies above the lowest."""
        best = self.adjusted.best
        bics = pd.Series({each.name: each.bic(best.used.sum()) for each in reversed(best.descriptions)})
        return (bics - bics.min()).sort_values().rename("bic").rename_axis("variance")

    @property
    def weights(self) -> pd.Series:
        """Each row's weight in every fit and test. It is 0 for a row that is set aside."""
        problem = self.adjusted.problem
        weights = np.asarray(problem.sample.mask) / np.asarray(problem.sample.scale) ** 2
        return pd.Series(weights[problem.used], problem.index, name="weight")

    @property
    def set_aside(self) -> pd.Index:
        """The dates that were found to be extreme and set aside, without the rows that have them as lags."""
        problem = self.adjusted.problem
        return problem.index[self.adjusted.set_aside - problem.skip]

    @property
    def rivals(self) -> list[str]:
        """The names of the checks whose model fits as well as the verdict's, or better."""
        return [check.name for check in self.checks if check.flagged and check.name != "unit root"]

    @property
    def adjustments(self) -> list[str]:
        """What was done to every model before testing, in sentences."""
        from jaxswitch.selection.wording import adjustments

        return adjustments(self)

    @property
    def explanation(self) -> str:
        """The verdict as a paragraph."""
        from jaxswitch.selection.wording import explanation

        return explanation(self)

    def summary(self) -> Text:
        from jaxswitch.selection.summary import comparison_summary

        return comparison_summary(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The lattice, with the p-value of each test that was run."""
        from jaxswitch.inference.plots import plot_lattice

        return plot_lattice(self, ax)

    def _report(self, **options: Any) -> Iterator[str | Picture]:
        why = paragraph(self.explanation).html
        yield f'<div class="verdict"><h2>Verdict: {html.escape(self.verdict)}</h2>{why}</div>'
        yield Picture("The models, and the tests between them", self.plot, 5.5)
        yield self.summary().html
        yield "<h2>Estimates</h2>" + table({NAMES[kind]: fit for kind, fit in self.fits.items()}).to_html()
        for kind in self.candidates:
            yield f"<h2>{html.escape(NAMES[kind])}</h2>"
            yield from self.fits[kind]._report()
