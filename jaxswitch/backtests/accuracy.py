"""The result of a backtest: the accuracy of each model's forecasts, and tests against the benchmark."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.api.fits import Fits
from jaxswitch.backtests.risk import RiskBacktest
from jaxswitch.data.periods import label
from jaxswitch.errors import InputError, one_of
from jaxswitch.report.text import (
    Picture,
    Summarised,
    Text,
    frame_table,
    lines,
    listed,
    paragraph,
    position_of,
    sections,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Columns = dict[str, np.ndarray]  # those of `Backtest.forecasts` for one model, response and horizon

LOSSES = {
    "squared error": lambda rows: (rows["actual"] - rows["mean"]) ** 2,
    "absolute error": lambda rows: abs(rows["actual"] - rows["mean"]),
    "log score": lambda rows: -rows["log_score"],
    "crps": lambda rows: rows["crps"],
}


def gain_statistic(gains: np.ndarray, horizon: int) -> float:
    """Return the Diebold-Mariano t statistic for the mean of loss differences, or NaN if they are too few or constant.

    Forecasts overlap, so the variance sums autocovariances to lag `horizon - 1`. The statistic has the small-sample
    correction of Harvey, Leybourne and Newbold (1997).
    """
    count = len(gains)
    if count < 2 * horizon + 2:
        return math.nan
    centred = gains - gains.mean()
    if not centred.any():
        return math.nan
    lags = np.arange(1, horizon)
    covariances = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    variance = centred @ centred + 2 * covariances.sum()
    if not variance > 0:  # Bartlett weights keep it positive
        variance = centred @ centred + 2 * covariances @ (1 - lags / horizon)
    return gains.sum() * math.sqrt((count + 1 - 2 * horizon + horizon * (horizon - 1) / count) / count / variance)


def _uniformity_pvalue(pit: np.ndarray) -> float:
    """Return the p-value of the Kolmogorov-Smirnov test of uniformity, with Stephens's small-sample correction."""
    gaps, root_n = np.arange(1, len(pit) + 1) / len(pit) - np.sort(pit), math.sqrt(len(pit))
    statistic = max(gaps.max(), 1 / len(pit) - gaps.min())
    return scipy.special.kolmogorov((root_n + 0.12 + 0.11 / root_n) * statistic)


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Summarised):
    """Out-of-sample forecasts of several models from the same origins, with their scores.

    Attributes:
        forecasts: A row for each `model`, `response`, `horizon` and `origin`, with the `date` that was forecast, the
            `actual` outcome, the forecast's `mean`, `sd`, `lower` and `upper`, and its `pit`, `log_score` and `crps`.
        fits: For each model, a list of its `Fits` by origin: one, or for direct forecasts one for each step. For a
            Bayesian model the entry is a frame of convergence diagnostics by origin.
        benchmark: The name of the model that the others are tested against.
        nested: The names of the models that contain the benchmark, and so get the Clark-West test.
        level: The nominal coverage of the prediction intervals.
        scheme: The forecast method and the estimation window, in words.
        notes: Assumptions and warnings, as sentences.
        risk: The forecasts of value at risk and expected shortfall with their tests, or None if none were made.
    """

    forecasts: pd.DataFrame
    fits: dict[str, Any]
    benchmark: str
    nested: list[str]
    level: float
    scheme: str
    notes: list[str]
    risk: RiskBacktest | None = None

    @cached_property
    def groups(self) -> dict[tuple[str, int], dict[str, Columns]]:
        """The columns of `forecasts` by (response, horizon) and then by model, at the origins where no model failed.

        The extra entry "failed" covers every origin, and marks those at which this model failed.
        """
        models = list(self.fits)
        columns = {str(name): values.to_numpy().reshape(len(models), -1) for name, values in self.forecasts.items()}
        failed = np.isnan(columns["mean"] + columns["crps"] + columns["log_score"])  # (model, forecast)
        responses, horizons, groups = columns["response"][0], columns["horizon"][0], {}
        for response, horizon in dict.fromkeys(zip(responses, horizons.tolist())):
            in_group = (responses == response) & (horizons == horizon)
            scored = in_group & ~failed.any(0)
            groups[response, horizon] = {
                model: {name: values[i, scored] for name, values in columns.items()} | {"failed": failed[i, in_group]}
                for i, model in enumerate(models)
            }
        return groups

    def _scores(self, model: str, horizon: int, rows: Columns, benchmark: Columns) -> dict[str, Any]:
        """Return one row of `table`."""
        count = len(rows["mean"])
        counts = {"forecasts": count, "failed": int(rows["failed"].sum())}
        if not count:
            return counts
        squared_errors = LOSSES["squared error"](rows)
        gains = LOSSES["squared error"](benchmark) - squared_errors
        dm, cw = gain_statistic(gains, horizon), np.nan
        if model in self.nested:
            cw = gain_statistic(gains + (rows["mean"] - benchmark["mean"]) ** 2, horizon)
        log_score_dm = gain_statistic(rows["log_score"] - benchmark["log_score"], horizon)
        return counts | {
            "rmse": np.sqrt(squared_errors.mean()),
            "mae": LOSSES["absolute error"](rows).mean(),
            "log_score": rows["log_score"].mean(),
            "crps": rows["crps"].mean(),
            "coverage": np.mean((rows["lower"] <= rows["actual"]) & (rows["actual"] <= rows["upper"])),
            "pit_pvalue": _uniformity_pvalue(rows["pit"]) if horizon == 1 and not self._is_count_data else np.nan,
            "dm": dm,
            "dm_pvalue": 2 * scipy.special.stdtr(count - 1, -abs(dm)),
            "cw": cw,
            "cw_pvalue": scipy.special.stdtr(count - 1, -cw),
            "log_score_dm": log_score_dm,
            "log_score_pvalue": 2 * scipy.special.stdtr(count - 1, -abs(log_score_dm)),
        }

    @property
    def _is_count_data(self) -> bool:
        return isinstance(refits := self.fits[self.benchmark][0], Fits) and bool(refits.model.is_discrete)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The scores and the tests against the benchmark, by horizon and model, and by response if there are several.

        The scores are `rmse`, `mae`, `log_score`, `crps` and the intervals' `coverage`. `pit_pvalue` tests that the
        probability integral transforms are uniform, at step 1 and not for counts. `dm` and `log_score_dm` are
        two-sided Diebold-Mariano tests of equal squared error and equal log score, and `cw` is the one-sided
        Clark-West test for a model that contains the benchmark. A positive statistic favours the row's model.

        References:
            Diebold and Mariano (1995), "Comparing predictive accuracy", Journal of Business & Economic Statistics.
            Harvey, Leybourne and Newbold (1997), "Testing the equality of prediction mean squared errors",
            International Journal of Forecasting.
            Clark and West (2007), "Approximately normal tests for equal predictive accuracy in nested models",
            Journal of Econometrics.
        """
        scores = {
            (response, horizon, model): self._scores(model, horizon, rows, group[self.benchmark])
            for (response, horizon), group in self.groups.items()
            for model, rows in group.items()
        }
        index = pd.MultiIndex.from_tuples(scores, names=["response", "horizon", "model"])
        table = pd.DataFrame(list(scores.values()), index)
        return table if len(index.unique("response")) > 1 else table.droplevel("response")

    def summary(self) -> Text:
        """Return the scores, the tests' p-values and the notes as printable text."""
        origins, any_failed = self.forecasts["origin"], self.table["failed"].any()
        shown = self.table.drop(columns=["dm", "cw", "log_score_dm"], errors="ignore").dropna(axis=1, how="all")
        if not any_failed:
            shown = shown.drop(columns="failed")
        headers = {
            "forecasts": "n",
            "rmse": "RMSE",
            "mae": "MAE",
            "log_score": "log score",
            "crps": "CRPS",
            "coverage": f"in {100 * self.level:g}%",
            "pit_pvalue": "PIT p",
            "dm_pvalue": "DM p",
            "cw_pvalue": "CW p",
            "log_score_pvalue": "score p",
        }
        notes = []
        if "dm_pvalue" in shown:
            notes.append(
                f"DM p and score p: equal squared error, and equal log score, to {self.benchmark} (Diebold-Mariano)."
            )
        elif len(self.fits) > 1:
            notes.append(f"Score p: equal log score to {self.benchmark} (Diebold-Mariano).")
        if "cw_pvalue" in shown:
            notes.append(
                f"CW p: the extra parts of {listed(self.nested)} add nothing (Clark-West). For nested models DM is "
                "conservative, and a CW rejection need not mean a lower RMSE."
            )
        if any_failed:
            notes.append("An origin at which one model failed is left out for all.")
        span = f"{origins.nunique()} origins, {label(origins.iloc[0])} to {label(origins.iloc[-1])}"
        title = f"{listed(list(self.forecasts['response'].unique()))}: {self.scheme}\n{span}"
        bullets = lines(paragraph(note, "* ") for note in (*notes, *self.notes))
        return sections(
            [title, frame_table(shown.rename(columns=headers), 4), bullets, self.risk.summary() if self.risk else ""]
        )

    def _group(self, horizon: int | None, response: str | None) -> tuple[int, dict[str, Columns]]:
        """Return the chosen horizon and its entry of `groups`. The first horizon and response are the defaults."""
        responses, horizons = (list(dict.fromkeys(keys)) for keys in zip(*self.groups))
        horizon = horizons[0] if horizon is None else horizon
        if horizon not in horizons:
            raise InputError(f"horizon must be one of {', '.join(map(str, horizons))}; got {horizon!r}.")
        return horizon, self.groups[responses[position_of(response, responses, "response")], horizon]

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        loss: str = "squared error",
        horizon: int | None = None,
        response: str | None = None,
    ) -> "Axes":
        """Plot each model's cumulative gain over the benchmark: the benchmark's loss less its own, summed over time.

        With only one model, the line is its cumulative loss with the sign reversed.

        Args:
            ax: The axes to draw on. By default a new figure is made.
            loss: "squared error", "absolute error", "log score" or "crps".
            horizon: The step to show. The default is the first that was scored.
            response: The response to show. The default is the first.

        Returns:
            The axes.
        """
        from jaxswitch.backtests.plots import plot_gains

        loss = one_of("loss", loss, tuple(LOSSES))
        horizon, group = self._group(horizon, response)
        benchmark = group[self.benchmark]
        baseline = LOSSES[loss](benchmark) if len(group) > 1 else 0.0
        gains = {model: baseline - LOSSES[loss](rows) for model, rows in group.items()}
        return plot_gains(benchmark["date"], gains, loss, horizon, ax)

    def plot_pit(self, ax: "Axes | None" = None, *, horizon: int | None = None, response: str | None = None) -> "Axes":
        """Plot the empirical distribution of each model's probability integral transforms (PIT).

        The PIT is the predictive distribution function at the outcome. Its curve lies on the diagonal if the
        predictive distributions are right.

        Args:
            ax: The axes to draw on. By default a new figure is made.
            horizon: The step to show. The default is the first that was scored.
            response: The response to show. The default is the first.

        Returns:
            The axes.
        """
        from jaxswitch.backtests.plots import plot_pit

        horizon, group = self._group(horizon, response)
        return plot_pit({model: rows["pit"] for model, rows in group.items()}, horizon, ax)

    def _pictures(self) -> Iterator[Picture]:
        yield Picture("", functools.partial(self.plot, loss="log score") if self.risk else self.plot)
        yield Picture("Where the outcomes fell in their forecasts", self.plot_pit, 4.5)
        yield from self.risk._pictures() if self.risk else ()
