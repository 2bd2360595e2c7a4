"""What a test returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import Picture, Summarised, Text, lines, paragraph, sections, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Numbers = Any  # a number, or for a batch an array with one entry a sample

FIELDS = ("statistic", "pvalue", "mc_error", "chi2_pvalue", "f_pvalue", "df", "df2", "reps", "failed")


@dataclass(frozen=True, repr=False, eq=False)
class TestResult(Summarised):
    """`pvalue` is simulated. `chi2_pvalue` or `f_pvalue` is there too where the usual asymptotics hold."""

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
    converged: Numbers = True  # whether the sample's own fits did

    @property
    def chi2_pvalue(self) -> Numbers | None:
        return None if self.df is None or self.df2 is not None else scipy.special.chdtrc(self.df, self.statistic)

    @property
    def f_pvalue(self) -> Numbers | None:
        return None if self.df is None or self.df2 is None else scipy.special.fdtrc(self.df, self.df2, self.statistic)

    @property
    def mc_error(self) -> Numbers:
        """The standard error of `pvalue` due to simulation."""
        return np.sqrt(self.pvalue * (1 - self.pvalue) / np.where(self.reps, self.reps, np.nan))

    def to_frame(self) -> pd.DataFrame:
        """One row a sample."""
        columns = {name: value for name in FIELDS if (value := getattr(self, name)) is not None}
        return pd.DataFrame(columns, pd.RangeIndex(np.size(self.statistic), name="sample"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The statistic against its simulated null law."""
        from jaxswitch.inference.plots import plot_null

        return plot_null(self, ax)

    def figures(self) -> dict[str, str]:
        """The statistic and its p-values as text; for a batch, their medians and rejection rates."""
        distributions = {"p-value": self.pvalue, "chi2 p": self.chi2_pvalue, "F p": self.f_pvalue}
        distributions = {
            distribution: pvalue
            for distribution, pvalue in distributions.items()
            if pvalue is not None and np.isfinite(pvalue).any()
        }
        if np.ndim(self.statistic):
            rates = {
                distribution: f"{np.mean(pvalue <= 0.05):.1%} at or below 0.05"
                for distribution, pvalue in distributions.items()
            }
            return {"statistic": f"median {pd.Series(self.statistic).median():.4f} of {len(self.statistic)}", **rates}
        after = {"p-value": f" +/-{self.mc_error:.4f}" * bool(self.reps), "chi2 p": f" ({self.df} df)"}
        after["F p"] = f" ({self.df}, {self.df2} df)"
        return {"statistic": f"{self.statistic:.4f}"} | {
            distribution: f"{p:.4f}{after[distribution]}" for distribution, p in distributions.items()
        }

    def summary(self) -> Text:
        rows = {"null": self.null, "alternative": self.alternative, **self.figures(), "method": self.method}
        said = [paragraph(text, f"  {head}:".ljust(16)) for head, text in rows.items()]
        return lines([self.name, *said, *(paragraph(note, "* ") for note in self.notes)])

    def _pictures(self, name: str | None = None) -> Iterator[Picture]:
        if not np.ndim(self.statistic) and np.isfinite(self.simulated).any():
            yield Picture(f"{name or self.name}: the statistic and its simulated null", self.plot, 3)


class Tests(Summarised, dict[str, TestResult]):
    """Several tests by name."""

    __test__ = False

    def to_frame(self) -> pd.DataFrame:
        return pd.concat({name: test.to_frame() for name, test in self.items()}, names=["test"])

    def summary(self) -> Text:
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
    """Two rival models, each tested as the null. `verdict` is "first", "second", "undecided" or "neither".

    Without both p-values it is "untested".
    """

    tests: Tests  # by the null: "first" and "second"
    levels: tuple[float, float]
    embedding: StatedModel | None = None  # the model that both were tested against, if any

    @property
    def verdict(self) -> Any:
        first, second = (test.pvalue <= level for test, level in zip(self.tests.values(), self.levels))
        verdicts = np.array(["undecided", "second", "first", "neither"])[first + 2 * second]
        verdicts = np.where(np.isnan(sum(test.pvalue for test in self.tests.values())), "untested", verdicts)
        return verdicts if verdicts.ndim else str(verdicts)

    @property
    def explanation(self) -> str:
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
        verdict = f"Verdict: {self.verdict if isinstance(self.verdict, str) else 'by sample'}"
        return sections([*map(TestResult.summary, self.tests.values()), lines([verdict, paragraph(self.explanation)])])

    def _pictures(self) -> Iterator[Picture]:
        for name, test in self.tests.items():
            yield from test._pictures(name)
