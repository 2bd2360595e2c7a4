"""The results that tests return."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.errors import InputError
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import Picture, Summarised, Text, lines, paragraph, sections, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Numbers = Any  # a number, or for a batch an array with one entry per sample

FIELDS = ("statistic", "pvalue", "mc_error", "chi2_pvalue", "f_pvalue", "df", "df2", "reps", "failed")


@dataclass(frozen=True, repr=False, eq=False)
class TestResult(Summarised):
    """The result of a hypothesis test. For a batch, each number is an array with one entry per sample.

    `pvalue` is simulated. Where the usual asymptotics hold there is also a `chi2_pvalue` or an `f_pvalue`.

    Attributes:
        name: The name of the test.
        null: The null hypothesis, in words.
        alternative: The alternative, in words.
        statistic: The test statistic.
        pvalue: The bootstrap p-value, NaN with `reps=0`. For `davies_test` it is an upper bound.
        method: How the p-value was obtained, in words.
        reps: The number of draws made.
        failed: How many draws failed or exploded. They count as exceeding the statistic.
        df: The degrees of freedom of the chi-squared distribution or of the F distribution's numerator, or None.
        df2: The degrees of freedom of the F distribution's denominator, or None.
        simulated: The statistics of the draws, infinite for those that failed. For a batch, (sample, draw).
        notes: Warnings and assumptions that bear on the result.
        converged: Whether the fits to the observed sample converged.
    """

    __test__ = False  # not a pytest class, whatever its name

    name: str
    null: str
    alternative: str
    statistic: Numbers
    pvalue: Numbers
    method: str
    reps: Numbers = 0
    failed: Numbers = 0
    df: Numbers | None = None
    df2: Numbers | None = None
    simulated: np.ndarray = field(default_factory=lambda: np.zeros(0))
    notes: tuple[str, ...] = ()
    converged: Numbers = True

    @property
    def chi2_pvalue(self) -> Numbers | None:
        """The asymptotic chi-squared p-value. Where it is not valid it is None, or NaN within a batch."""
        return None if self.df is None or self.df2 is not None else scipy.special.chdtrc(self.df, self.statistic)

    @property
    def f_pvalue(self) -> Numbers | None:
        """The p-value from the F distribution. Where it is not valid it is None, or NaN within a batch."""
        return None if self.df is None or self.df2 is None else scipy.special.fdtrc(self.df, self.df2, self.statistic)

    @property
    def mc_error(self) -> Numbers:
        """The standard error of `pvalue` due to simulation."""
        return np.sqrt(self.pvalue * (1 - self.pvalue) / np.where(self.reps, self.reps, np.nan))

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the statistic, its p-values, the degrees of freedom and the counts of draws.

        Returns:
            A frame with one row per sample.
        """
        columns = {name: value for name in FIELDS if (value := getattr(self, name)) is not None}
        return pd.DataFrame(columns, pd.RangeIndex(np.size(self.statistic), name="sample"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the statistic against its simulated null distribution, for one sample and `reps` above 0.

        Args:
            ax: The matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from jaxswitch.inference.plots import plot_null

        draws = self.simulated[np.isfinite(self.simulated)]
        if np.ndim(self.statistic) or not len(draws):
            raise InputError("This picture needs one sample and its simulated statistics: set reps above 0.")
        chi2_df = None if self.chi2_pvalue is None else self.df
        return plot_null(draws, self.statistic, self.pvalue, self.failed, chi2_df, ax)

    def figures(self) -> dict[str, str]:
        """Format the statistic and its p-values; for a batch, the median statistic and the rejection rates at 5%.

        Returns:
            The text of each, by its heading in the summary.
        """
        pvalues = {"p-value": self.pvalue, "chi2 p": self.chi2_pvalue, "F p": self.f_pvalue}
        pvalues = {head: p for head, p in pvalues.items() if p is not None and np.isfinite(p).any()}
        if np.ndim(self.statistic):
            rates = {head: f"{np.mean(p <= 0.05):.1%} at or below 0.05" for head, p in pvalues.items()}
            return {"statistic": f"median {pd.Series(self.statistic).median():.4f} of {len(self.statistic)}", **rates}
        suffixes = {
            "p-value": f" +/-{self.mc_error:.4f}" if self.reps else "",
            "chi2 p": f" ({self.df} df)",
            "F p": f" ({self.df}, {self.df2} df)",
        }
        formatted = {head: f"{p:.4f}{suffixes[head]}" for head, p in pvalues.items()}
        return {"statistic": f"{self.statistic:.4f}", **formatted}

    def summary(self) -> Text:
        """Summarise the hypotheses, the statistic, its p-values and the notes.

        Returns:
            Text that prints in a terminal and displays in a notebook.
        """
        rows = {"null": self.null, "alternative": self.alternative, **self.figures(), "method": self.method}
        paragraphs = [paragraph(text, f"  {head}:".ljust(16)) for head, text in rows.items()]
        return lines([self.name, *paragraphs, *(paragraph(note, "* ") for note in self.notes)])

    def _pictures(self, name: str | None = None) -> Iterator[Picture]:
        if not np.ndim(self.statistic) and np.isfinite(self.simulated).any():
            yield Picture(f"{name or self.name}: the statistic and its simulated null", self.plot, 3)


class Tests(Summarised, dict[str, TestResult]):
    """A dict of `TestResult`s by name, which prints as one table."""

    __test__ = False

    def to_frame(self) -> pd.DataFrame:
        """Stack the tests' frames.

        Returns:
            A frame indexed by test and sample.
        """
        return pd.concat({name: test.to_frame() for name, test in self.items()}, names=["test"])

    def summary(self) -> Text:
        """Tabulate each test's alternative, statistic and p-values, with the notes below.

        Returns:
            Text that prints in a terminal and displays in a notebook.
        """
        figures = {name: test.figures() for name, test in self.items()}
        heads = list(dict.fromkeys(head for row in figures.values() for head in row))
        rows = ([name, self[name].alternative, *(row.get(head, "") for head in heads)] for name, row in figures.items())
        methods = "; ".join(dict.fromkeys(test.method for test in self.values()))
        notes = [f"p-values: {methods}.", *dict.fromkeys(note for test in self.values() for note in test.notes)]
        return lines([table(rows, ["test", "alternative", *heads], 2), *(paragraph(n, "* ") for n in notes)])

    def _pictures(self) -> Iterator[Picture]:
        for name, test in self.items():
            yield from test._pictures(name)


@dataclass(frozen=True, repr=False, eq=False)
class Choice(Summarised):
    """The choice between two non-nested models, each of which was tested as the null.

    Attributes:
        tests: The two tests, under "first" and "second" according to which model is the null.
        levels: The significance level of each test.
        embedding: The model that both were tested against, or None for Cox's test.
    """

    tests: Tests
    levels: tuple[float, float]
    embedding: StatedModel | None = None

    @property
    def verdict(self) -> Any:
        """The outcome, or for a batch an array of outcomes.

        It is "first" or "second" if only the other model is rejected, "undecided" if none is, and "neither" if
        both are. Without both p-values it is "untested".
        """
        first_rejected, second_rejected = (
            test.pvalue <= level for test, level in zip(self.tests.values(), self.levels)
        )
        verdicts = np.array(["undecided", "second", "first", "neither"])[first_rejected + 2 * second_rejected]
        verdicts = np.where(np.isnan(sum(test.pvalue for test in self.tests.values())), "untested", verdicts)
        return verdicts if verdicts.ndim else str(verdicts)

    @property
    def explanation(self) -> str:
        """The verdict as a sentence, or for a batch the number of samples with each verdict."""
        if not isinstance(verdict := self.verdict, str):
            return ", ".join(f"{name} {count}" for name, count in pd.Series(verdict).value_counts().items()) + "."
        if verdict in self.tests:
            return f"The {verdict} model stands ({self.tests[verdict].null}), and the other is rejected."
        if verdict == "untested":
            return "There are no p-values to decide by."
        if verdict == "undecided":
            return "Neither model is rejected: this sample cannot tell them apart."
        return "Both models are rejected" + (f": take {self.tests['first'].alternative}." if self.embedding else ".")

    def summary(self) -> Text:
        """Summarise both tests and the verdict.

        Returns:
            Text that prints in a terminal and displays in a notebook.
        """
        verdict = f"Verdict: {self.verdict if isinstance(self.verdict, str) else 'by sample'}"
        return sections([*map(TestResult.summary, self.tests.values()), lines([verdict, paragraph(self.explanation)])])

    def _pictures(self) -> Iterator[Picture]:
        for name, test in self.tests.items():
            yield from test._pictures(name)
