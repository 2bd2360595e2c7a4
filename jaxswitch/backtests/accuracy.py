"""How good a backtest's forecasts were, and whether they beat the benchmark."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.data.periods import label
from jaxswitch.report.text import Picture, Summarised, Text, frame_table, lines, listed, paragraph, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOSSES = {
    "squared error": lambda rows: (rows["actual"] - rows["mean"]) ** 2,
    "absolute error": lambda rows: abs(rows["actual"] - rows["mean"]),
    "log score": lambda rows: -rows["log_score"],
    "crps": lambda rows: rows["crps"],
}


def gain_statistic(gains: np.ndarray, horizon: int) -> float:
    """The t ratio of a mean whose terms overlap, with Harvey, Leybourne and Newbold's (1997) correction."""
    count, centred = len(gains), gains - gains.mean() if len(gains) else gains
    if count < 2 * horizon + 2 or not centred.any():
        return math.nan
    lags = np.arange(1, horizon)
    covariances = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    variance = centred @ centred + 2 * covariances.sum()
    variance = variance if variance > 0 else centred @ centred + 2 * covariances @ (1 - lags / horizon)
    return gains.sum() * math.sqrt((count + 1 - 2 * horizon + horizon * (horizon - 1) / count) / count / variance)


def _uniformity(pit: np.ndarray) -> float:
    """Kolmogorov and Smirnov's p-value, with Stephens's correction."""
    gaps, root = np.arange(1, len(pit) + 1) / len(pit) - np.sort(pit), math.sqrt(len(pit))
    return scipy.special.kolmogorov((root + 0.12 + 0.11 / root) * max(gaps.max(), 1 / len(pit) - gaps.min()))


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Summarised):
    """`forecasts` has a row for each model, response, horizon and origin."""

    forecasts: pd.DataFrame
    fits: dict[str, Any]  # for each model, its `Fits` by origin: one, or for direct forecasts one for each step
    benchmark: str
    nested: list[str]  # the models that contain the benchmark
    level: float
    scheme: str
    notes: list[str]

    @cached_property
    def groups(self) -> dict[tuple[str, int], dict[str, dict[str, np.ndarray]]]:
        """By response and horizon, each model's columns at the origins where none failed."""
        names = list(self.fits)
        columns = {name: values.to_numpy().reshape(len(names), -1) for name, values in self.forecasts.items()}
        failed, groups = np.isnan(columns["mean"] + columns["crps"] + columns["log_score"]), {}
        for response, horizon in dict.fromkeys(zip(columns["response"][0], columns["horizon"][0].tolist())):
            own = (columns["response"][0] == response) & (columns["horizon"][0] == horizon)
            groups[response, horizon] = {
                model: {str(name): values[i, own & ~failed.any(0)] for name, values in columns.items()}
                | {"failed": failed[i, own]}
                for i, model in enumerate(names)
            }
        return groups

    def _row(self, model: str, horizon: int, own: dict[str, np.ndarray], base: dict[str, np.ndarray]) -> dict[str, Any]:
        count, losses = len(own["mean"]), {name: loss(own) for name, loss in LOSSES.items()}
        row: dict[str, Any] = {"forecasts": count, "failed": int(own["failed"].sum())}
        if not count:
            return row
        gains = LOSSES["squared error"](base) - losses["squared error"]
        dm = gain_statistic(gains, horizon)
        cw = gain_statistic(gains + (own["mean"] - base["mean"]) ** 2, horizon) if model in self.nested else np.nan
        density = gain_statistic(own["log_score"] - base["log_score"], horizon)
        return row | {
            "rmse": np.sqrt(losses["squared error"].mean()),
            "mae": losses["absolute error"].mean(),
            "log_score": own["log_score"].mean(),
            "crps": own["crps"].mean(),
            "coverage": np.mean((own["lower"] <= own["actual"]) & (own["actual"] <= own["upper"])),
            "pit_pvalue": _uniformity(own["pit"]) if horizon == 1 and not self._counts else np.nan,
            "dm": dm,
            "dm_pvalue": 2 * scipy.special.stdtr(count - 1, -abs(dm)),
            "cw": cw,
            "cw_pvalue": scipy.special.stdtr(count - 1, -cw),
            "log_score_dm": density,
            "log_score_pvalue": 2 * scipy.special.stdtr(count - 1, -abs(density)),
        }

    @property
    def _counts(self) -> bool:
        return getattr(getattr(self.fits[self.benchmark][0], "model", None), "family", None) == "poisson"

    @cached_property
    def table(self) -> pd.DataFrame:
        """Scores, and tests against the benchmark. A positive statistic favours the row's model."""
        rows = {
            (response, horizon, model): self._row(model, horizon, own, group[self.benchmark])
            for (response, horizon), group in self.groups.items()
            for model, own in group.items()
        }
        table = pd.DataFrame(
            list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["response", "horizon", "model"])
        )
        return table if len({key[0] for key in rows}) > 1 else table.droplevel("response")

    def summary(self) -> Text:
        origins, table = self.forecasts["origin"], self.table
        span = f"{origins.nunique()} origins, {label(origins.iloc[0])} to {label(origins.iloc[-1])}"
        shown = table.drop(columns=["dm", "cw", "log_score_dm"], errors="ignore").dropna(axis=1, how="all")
        shown = shown if table["failed"].any() else shown.drop(columns="failed")
        heads = {"forecasts": "n", "log_score": "log score", "coverage": f"in {100 * self.level:g}%", "crps": "CRPS"}
        heads |= {"rmse": "RMSE", "mae": "MAE", "pit_pvalue": "PIT p", "dm_pvalue": "DM p", "cw_pvalue": "CW p"}
        notes = []
        if len(self.fits) > 1:
            notes.append(
                f"DM p and score p: equal squared error, and equal log score, to {self.benchmark} (Diebold-Mariano)."
            )
        if self.nested:
            notes.append(
                f"CW p: the extra parts of {listed(self.nested)} add nothing (Clark-West). For nested models DM is "
                "conservative, and a CW rejection need not mean a lower RMSE."
            )
        if table["failed"].any():
            notes.append("An origin at which one model failed is left out for all.")
        said = [paragraph(note, "* ") for note in (*notes, *self.notes)]
        head = f"{listed(list(self.forecasts['response'].unique()))}: {self.scheme}\n{span}"
        shown = shown.rename(columns=heads | {"log_score_pvalue": "score p"})
        return sections([head, frame_table(shown, 4), lines(said)])

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        loss: str = "squared error",
        horizon: int | None = None,
        response: str | None = None,
    ) -> "Axes":
        """Each model's running gain over the benchmark, in "squared error", "absolute error", "log score" or "crps"."""
        from jaxswitch.forecasting.plots import plot_gains

        return plot_gains(self, ax, loss, horizon, response)

    def plot_pit(self, ax: "Axes | None" = None, *, horizon: int | None = None, response: str | None = None) -> "Axes":
        """Where the outcomes fell in their forecasts' laws: on the diagonal, if those were right."""
        from jaxswitch.forecasting.plots import plot_pit

        return plot_pit(self, ax, horizon, response)

    def _pictures(self) -> Iterator[Picture]:
        yield Picture("", self.plot)
        yield Picture("Where the outcomes fell in their forecasts", self.plot_pit, 4.5)
