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
    return [fraction("level", each) for each in (level if isinstance(level, Sequence) else [level])]


def _design_row(design: Mapping[str, Any], model: str) -> dict[str, Any]:
    distributions = {
        f"{name} law": distribution if isinstance(distribution, str) else "fixed"
        for name, distribution in design.get("series", {}).items()
    }
    opening = {
        "name": design.get("name") or model,
        "length": design.get("length", 100),
        "errors": design.get("errors", "model"),
    }
    return (
        opening
        | distributions
        | {name + "_" * (name in opening): float(value) for name, value in design["params"].items()}
    )


class Study(Summarised):
    """`draws` has a row for each design, statistic and replication. `designs` says what each design is."""

    def __init__(
        self, description: Mapping[str, Any], tables: Mapping[Chunk, pa.Table], reps: int | None = None
    ) -> None:
        self.description = description
        self.designs = pd.DataFrame(map(_design_row, description["designs"], description["models"])).rename_axis(
            "design"
        )
        parts, reached = [SCHEMA.empty_table().add_column(0, "design", pa.array([], pa.int32()))], {}
        for chunk, table in sorted(tables.items()):
            # Two runs at once may have stored overlapping chunks.
            numbers, first = table["replication"].to_numpy(), reached.get(chunk.design, 0)
            table, reached[chunk.design] = (
                table.filter((numbers >= first) & (numbers < (reps or np.inf))),
                max(first, chunk.stop),
            )
            parts.append(table.add_column(0, "design", pa.array(np.full(len(table), chunk.design, np.int32))))
        draws = pa.concat_tables(parts).to_pandas()
        self.draws = draws.sort_values(["design", "statistic", "replication"], ignore_index=True)

    def _is_test(self, statistic: str) -> bool:
        return any(statistic == name or statistic.startswith(f"{name}.") for name in self.description["tests"])

    def groups(self, wanted: Callable[[str], bool] | str) -> Iterator[tuple[int, str, pd.DataFrame, int]]:
        """For each design and statistic: the replications that did not fail, and how many did."""
        names = list(self.draws.statistic.cat.categories)
        if isinstance(wanted, str) and wanted not in names:
            raise InputError(f"The study has no statistic {wanted!r}; it has {listed(names)}.")
        counts = self.draws.groupby("design").replication.nunique()
        for (design, name), rows in self.draws.groupby(["design", "statistic"], observed=True):
            if name == wanted if isinstance(wanted, str) else wanted(name):
                sound = rows[~rows.failed]
                yield design, name, sound, counts[design] - len(sound)

    @property
    def varying(self) -> pd.DataFrame:
        """The columns of `designs` that tell them apart."""
        return self.designs.loc[:, self.designs.nunique() > 1]

    def _table(self, wanted: Callable[[str], bool], level: Levels, figures: Callable[..., dict | None]) -> pd.DataFrame:
        rows = [
            {"design": design, "statistic": name, "level": each, **found, "reps": len(sound), "failed": failed}
            for design, name, sound, failed in self.groups(wanted)
            for each in _levels(level)
            if (found := figures(design, name, sound, each)) is not None
        ]
        frame = pd.DataFrame(rows, columns=None if rows else ["design", "statistic", "level"])
        return self.varying.reset_index().merge(frame, on="design", suffixes=("_of_design", ""))

    def size(self, level: Levels = 0.05) -> pd.DataFrame:
        """How often each test rejects: its size under a true null, and its power under a false one."""
        return self._table(self._is_test, level, lambda _, __, rows, each: summaries.rejections(rows, each))

    def _is_single(self, name: str) -> bool:
        return self.description["statistics"].get(name.partition(".")[0], {}).get("type") != "Model"

    def critical_values(self, level: Levels = 0.05) -> pd.DataFrame:
        """The upper quantiles of each test statistic, and of your own functions."""
        return self._table(self._is_single, level, lambda _, __, rows, each: summaries.critical_value(rows, each))

    def _nulls(self, null: str | int) -> dict[int, int]:
        """For each other design, the one of the `null` designs that shares its length, laws and parameters."""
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
        """Size-adjusted: each design's rejections, with critical values from the matching design named `null`."""
        nulls = self._nulls(null)
        values = {(design, name): rows.value.to_numpy() for design, name, rows, _ in self.groups(self._is_single)}

        def figures(design: int, name: str, rows: pd.DataFrame, each: float) -> dict | None:
            if (reference := values.get((nulls.get(design), name))) is None:
                return None
            rate = summaries.rejections_among(rows.value.to_numpy(), reference, each)
            return {"null": nulls[design], **dict(zip(("power", "mc_error"), rate))}

        return self._table(self._is_single, level, figures)

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """Means and, for parameters that the design has too, bias and the coverage of delta intervals."""

        def figures(design: int, name: str, rows: pd.DataFrame, each: float) -> dict:
            truth = self.description["true values"][design].get(name.partition(".")[2], np.nan)
            return summaries.accuracy(rows, truth, each)

        return self._table(lambda name: not self._is_test(name), level, figures)

    def plot_distribution(self, statistic: str, df: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Each design's distribution function, beside that of chi-squared with `df` degrees of freedom."""
        from jaxswitch.studies.plots import plot_distribution

        return plot_distribution(self, statistic, df, ax)

    def plot_discrepancy(self, statistic: str, ax: "Axes | None" = None) -> "Axes":
        """The rejection rate less the level, against the level, by simulated p-values or else asymptotic ones."""
        from jaxswitch.studies.plots import plot_discrepancy

        return plot_discrepancy(self, statistic, ax)

    def plot_power(
        self, over: str, null: str | int | None = None, level: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Power against a column of `designs`, size-adjusted if `null` is given."""
        from jaxswitch.studies.plots import plot_power

        return plot_power(self, over, null, level, ax)

    def summary(self) -> Text:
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
