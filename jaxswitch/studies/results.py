"""A study's replications, and tables of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxswitch.errors import InputError, fraction
from jaxswitch.report.text import Summarised, Text, frame_table, lines, listed, sections
from jaxswitch.studies import summaries
from jaxswitch.studies.chunks import SCHEMA, Chunk

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Levels = float | Sequence[float]


def _levels(level: Levels) -> list[float]:
    return [fraction("level", alpha) for alpha in (level if isinstance(level, Sequence) else [level])]


def _design_row(design: Mapping[str, Any], model: str) -> dict[str, Any]:
    """A row of `Study.designs`, from a design's stored description, which omits the defaults."""
    settings = {
        "name": design.get("name") or model,
        "length": design.get("length", 100),
        "errors": design.get("errors", "model"),
    }
    distributions = {
        f"{name} law": distribution if isinstance(distribution, str) else "fixed"
        for name, distribution in design.get("series", {}).items()
    }
    params = {f"{name}_" if name in settings else name: float(value) for name, value in design["params"].items()}
    return settings | distributions | params


def _draws_frame(tables: Mapping[Chunk, pa.Table], reps: int | None) -> pd.DataFrame:
    """Join the chunks into one frame, with each design's first `reps` replications, or all."""
    parts = [SCHEMA.empty_table().add_column(0, "design", pa.array([], pa.int32()))]
    reached: dict[int, int] = {}
    for chunk, table in sorted(tables.items()):
        # Two runs at once may have stored overlapping chunks.
        numbers, first = table["replication"].to_numpy(), reached.get(chunk.design, 0)
        table = table.filter((numbers >= first) & (numbers < (reps or np.inf)))
        reached[chunk.design] = max(first, chunk.stop)
        parts.append(table.add_column(0, "design", pa.array(np.full(len(table), chunk.design, np.int32))))
    draws = pa.concat_tables(parts).to_pandas()
    return draws.sort_values(["design", "statistic", "replication"], ignore_index=True)


class Study(Summarised):
    """The replications of a Monte Carlo study, with tables and plots of them.

    `study` and `read_study` return one. Its tables leave out the replications that failed, and count them in `failed`.

    Attributes:
        draws: A row for each design, statistic and replication.
        designs: A row for each design, with its name, length, distributions and parameters.
        description: The seed, designs, statistics and versions, as a study's folder records them.
    """

    def __init__(
        self, description: Mapping[str, Any], tables: Mapping[Chunk, pa.Table], reps: int | None = None
    ) -> None:
        self.description = description
        rows = map(_design_row, description["designs"], description["models"])
        self.designs = pd.DataFrame(rows).rename_axis("design")
        self.draws = _draws_frame(tables, reps)

    def _is_test(self, statistic: str) -> bool:
        return any(statistic == name or statistic.startswith(f"{name}.") for name in self.description["tests"])

    def groups(self, wanted: Callable[[str], bool] | str) -> Iterator[tuple[int, str, pd.DataFrame, int]]:
        """Go through the replications by design and statistic.

        Args:
            wanted: A statistic's name, or a function that says of each name whether to include it.

        Yields:
            The design's number, the statistic's name, the rows of `draws` that did not fail, and how many failed.
        """
        names = list(self.draws.statistic.cat.categories)
        if isinstance(wanted, str) and wanted not in names:
            raise InputError(f"The study has no statistic {wanted!r}; it has {listed(names)}.")
        counts = self.draws.groupby("design").replication.nunique()
        for (design, name), rows in self.draws.groupby(["design", "statistic"], observed=True):  # ty: ignore[not-iterable]
            if name == wanted if isinstance(wanted, str) else wanted(name):
                valid = rows[~rows.failed]
                yield design, name, valid, counts[design] - len(valid)

    def _replications(self, statistic: str) -> dict[int, pd.DataFrame]:
        """The replications of one statistic that did not fail, by design."""
        return {design: rows for design, _, rows, _ in self.groups(statistic)}

    @property
    def varying(self) -> pd.DataFrame:
        """The columns of `designs` that tell them apart."""
        return self.designs.loc[:, self.designs.nunique() > 1]

    def _table(self, wanted: Callable[[str], bool], level: Levels, figures: Callable[..., dict | None]) -> pd.DataFrame:
        """A row for each design, `wanted` statistic and level, unless `figures` returns None for it.

        `figures` takes the design, the statistic's name, its valid replications and the level.
        """
        rows = [
            {"design": design, "statistic": name, "level": alpha, **cells, "reps": len(valid), "failed": failed}
            for design, name, valid, failed in self.groups(wanted)
            for alpha in _levels(level)
            if (cells := figures(design, name, valid, alpha)) is not None
        ]
        frame = pd.DataFrame(rows, columns=None if rows else ["design", "statistic", "level"])
        return self.varying.reset_index().merge(frame, on="design", suffixes=("_of_design", ""))

    def size(self, level: Levels = 0.05) -> pd.DataFrame:
        """Tabulate how often each test rejects: its size under a true null, and its power under a false one.

        Args:
            level: The significance level, or several.

        Returns:
            A row for each design, test and level, with the `rate` by simulated p-values, the `asymptotic_rate`, and
            the Monte Carlo standard error of each.
        """
        return self._table(self._is_test, level, lambda _, __, rows, alpha: summaries.rejections(rows, alpha))

    def _has_critical_values(self, name: str) -> bool:
        """Whether a quantity comes from a test or a custom function, and not from a model's estimates."""
        return self.description["statistics"].get(name.partition(".")[0], {}).get("type") != "Model"

    def critical_values(self, level: Levels = 0.05) -> pd.DataFrame:
        """Tabulate the upper quantiles of each test statistic and custom function.

        Args:
            level: The probability in the upper tail, or several.

        Returns:
            A row for each design, statistic and level, with the `critical_value` and its `mc_error`.
        """
        return self._table(
            self._has_critical_values, level, lambda _, __, rows, alpha: summaries.critical_value(rows, alpha)
        )

    def _nulls(self, null: str | int) -> dict[int, int]:
        """Match each other design to the `null` design that shares its length, distributions and parameters."""
        chosen = self.designs[self.designs.index == null if isinstance(null, int) else self.designs.name == null]
        if chosen.empty:
            names = listed(list(map(repr, self.designs.name.unique())))
            raise InputError(f"null must be a design's number, or one of the names {names}.")
        differing = chosen.columns[chosen.nunique() > 1]
        matches: dict[Any, Any] = {}
        for design, row in self.designs.drop(chosen.index).iterrows():
            same = ((chosen[differing] == row[differing]) | row[differing].isna()).all(axis=1)
            if same.sum() != 1:
                raise InputError(
                    f"{same.sum()} null designs match design {design} in {listed(list(differing))}, and one must."
                )
            matches[design] = same.idxmax()
        return matches

    def power(self, null: str | int, level: Levels = 0.05) -> pd.DataFrame:
        """Tabulate size-adjusted power: each design's rejection rate at critical values from a null design.

        Args:
            null: The null design's name or number. If several have the name, each design takes the one that shares
                its length, distributions and parameters.
            level: The significance level, or several.

        Returns:
            A row for each other design, statistic and level, with the number of its `null`, the `power`, and an
            `mc_error` that allows for the estimated critical value.
        """
        nulls = self._nulls(null)
        values = {
            (design, name): rows.value.to_numpy() for design, name, rows, _ in self.groups(self._has_critical_values)
        }

        def figures(design: int, name: str, rows: pd.DataFrame, alpha: float) -> dict | None:
            if (reference := values.get((nulls.get(design), name))) is None:
                return None
            power, error = summaries.rejections_among(rows.value.to_numpy(), reference, alpha)
            return {"null": nulls[design], "power": power, "mc_error": error}

        return self._table(self._has_critical_values, level, figures)

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the accuracy of each estimate, and the mean of each custom function.

        Args:
            level: The confidence level of the delta-method intervals.

        Returns:
            A row for each design and quantity, with its `mean` and `sd`. For a parameter that the design has too,
            it gives the `truth`, `bias`, `rmse` and the intervals' `coverage`, with Monte Carlo standard errors.
        """

        def figures(design: int, name: str, rows: pd.DataFrame, confidence: float) -> dict:
            truth = self.description["true values"][design].get(name.partition(".")[2], np.nan)
            return summaries.accuracy(rows, truth, confidence)

        return self._table(lambda name: not self._is_test(name), level, figures)

    def plot_distribution(self, statistic: str, df: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw a statistic's empirical distribution function under each design.

        Args:
            statistic: The statistic's name.
            df: The degrees of freedom of a chi-squared distribution to draw beside them.
            ax: The Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from jaxswitch.studies.plots import plot_distribution

        return plot_distribution(self._replications(statistic), self.varying, statistic, df, ax)

    def plot_discrepancy(self, statistic: str, ax: "Axes | None" = None) -> "Axes":
        """Draw a test's rejection rate less the level, against the level, under each design.

        Simulated p-values are used if the test has them, and otherwise asymptotic ones.

        Args:
            statistic: The test's name.
            ax: The Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.

        References:
            Davidson and MacKinnon (1998), "Graphical methods for investigating the size and power of hypothesis
            tests", The Manchester School.
        """
        from jaxswitch.studies.plots import plot_discrepancy

        return plot_discrepancy(self._replications(statistic), self.varying, statistic, ax)

    def plot_power(
        self, over: str, null: str | int | None = None, level: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw each test's power against a feature of the designs.

        Args:
            over: A column of `designs` that varies between them.
            null: The null design's name or number, for size-adjusted power. Without it, rejection rates are drawn.
            level: The significance level.
            ax: The Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from jaxswitch.studies.plots import plot_power

        if over not in self.varying:
            raise InputError(f"over must be a column that varies between designs: {', '.join(self.varying)}.")
        if null is None:
            table, ylabel = self.size(level).rename(columns={"rate": "power"}), "rejections"
        else:
            table, ylabel = self.power(null, level), "size-adjusted power"
        return plot_power(table, self.varying.columns, over, level, ylabel, ax)

    def summary(self) -> Text:
        """Summarise the rejection rates and critical values at 5%, and the estimates.

        Returns:
            Text that shows as tables in a terminal or a notebook.
        """
        size = self.size()
        size = size.dropna(subset=["rate", "asymptotic_rate"], how="all") if len(size) else size
        frames = {
            "Rejections at 5%": size.drop(columns=["level", "asymptotic_mc_error"], errors="ignore"),
            "Critical values at 5%": self.critical_values().drop(columns="level"),
            "Estimates, with the coverage of 95% intervals": self.estimates().drop(
                columns=["level", "rmse_mc_error"], errors="ignore"
            ),
        }
        shown = {
            title: frame.dropna(axis=1, how="all").set_index("design") for title, frame in frames.items() if len(frame)
        }
        return sections(
            [lines([title, frame_table(frame, 4)]) for title, frame in shown.items()]
            or ["No replication has finished."]
        )
