"""The result that `compare` returns."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxswitch.estimation.tables import table
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report.text import Picture, Summarised, Text, paragraph
from jaxswitch.selection.comparison import wording
from jaxswitch.selection.comparison.findings import Findings
from jaxswitch.selection.comparison.summary import comparison_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Comparison(Findings, Summarised):
    """Whether and how the coefficients switch, what the variance does, and the fits and tests behind both.

    Attributes:
        verdict: "none", "threshold", "independent", "markov", "independent(z)", "markov(z)" or "undecided".
        candidates: The smallest models that the tests support. An "undecided" verdict has several, or none.
        pvalues: The p-values that decide, by (null, alternative, kind of draws). Those whose null is the linear
            model allow for its being tested several times.
        fits: Each model's fit, by name.
        results: Each test by itself, with the keys of `pvalues`.
        checks: Other explanations of the data, each with its `name`, its `finding` and whether it is `flagged`.
        adjusted: The lags, rows set aside and weights that all models share, and the diagnoses behind them.
        level: The significance level.
        reps: The number of bootstrap draws that was asked for in each test.
        notes: The tests' warnings.
        seed: The seed of the bootstrap draws.
    """

    @property
    def adjustments(self) -> list[str]:
        """What was done to every model before testing, in sentences."""
        return wording.adjustments(self)

    @property
    def explanation(self) -> str:
        """The verdict and its evidence, as a paragraph."""
        return wording.explanation(self)

    def summary(self) -> Text:
        """Summarise the adjustments, the models, the tests, the variance and the verdict.

        Returns:
            Text that shows as tables in a terminal or a notebook.
        """
        return comparison_summary(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the lattice of nested models, with the p-value of each test that was run.

        Args:
            ax: The Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from jaxswitch.selection.plots import plot_lattice  # matplotlib loads only when a plot is drawn

        return plot_lattice(self, ax)

    def _report(self, **options: Any) -> Iterator[str | Picture]:
        explanation = paragraph(self.explanation).html
        yield f'<div class="verdict"><h2>Verdict: {html.escape(self.verdict)}</h2>{explanation}</div>'
        yield Picture("The models, and the tests between them", self.plot, 5.5)
        yield self.summary().html
        yield "<h2>Estimates</h2>" + table({NAMES[kind]: fit for kind, fit in self.fits.items()}).to_html()
        for kind in self.candidates:
            yield f"<h2>{html.escape(NAMES[kind])}</h2>"
            yield from self.fits[kind]._report()
