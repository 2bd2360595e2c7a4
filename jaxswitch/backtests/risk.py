"""The part of a backtest that scores forecasts of value at risk and expected shortfall."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxswitch.core.inference.violations import violation_tests
from jaxswitch.errors import InputError
from jaxswitch.report.text import Picture, Summarised, Text, frame_table, lines, paragraph, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KEYS = ["response", "level", "horizon"]
_HEADERS = {
    "forecasts": "n",
    "violations": "violations",
    "rate": "rate",
    "loss": "loss",
    "shortfall_ratio": "ES ratio",
    "kupiec_pvalue": "Kupiec p",
    "christoffersen_pvalue": "CC p",
    "dq_pvalue": "DQ p",
    "shortfall_pvalue": "ES p",
}


@dataclass(frozen=True, repr=False, eq=False)
class RiskBacktest(Summarised):
    """Out-of-sample forecasts of value at risk and expected shortfall, and tests of their violations.

    Attributes:
        forecasts: A row for each `model`, `response`, `level`, `horizon` and `origin`, with the last `date` that was
            forecast, the `actual` outcome and its `pit`, the `volatility`, `value_at_risk` and `expected_shortfall`,
            and whether the outcome is a `violation`.
        summed: Whether a horizon above 1 is for the sum of the responses up to it.
        seed: The seed of the tests' draws.
    """

    forecasts: pd.DataFrame
    summed: bool
    seed: int

    @functools.cached_property
    def _groups(self) -> dict[Any, pd.DataFrame]:
        """By response, level and horizon: forecasts that do not overlap, from origins at which no model failed."""
        groups = {}
        for key, rows in self.forecasts.groupby(_KEYS, sort=False):
            turns = rows.groupby("model").cumcount()
            failed = rows["value_at_risk"].isna().groupby(turns).transform("any")
            groups[key] = rows[(turns % rows["horizon"] == 0) & ~failed]
        return groups

    def _scores(self, rows: pd.DataFrame, level: float) -> dict[str, Any]:
        violated, beyond = rows["violation"].to_numpy(), rows[rows["violation"]]
        return {
            "forecasts": len(rows),
            "violations": int(violated.sum()),
            "rate": violated.mean(),
            "loss": ((level - violated) * (rows["actual"] - rows["value_at_risk"])).mean(),
            "shortfall_ratio": beyond["actual"].mean() / beyond["expected_shortfall"].mean(),
        } | violation_tests(violated, rows["pit"].to_numpy(), rows["value_at_risk"].to_numpy(), level, self.seed)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The scores and tests by level, horizon and model, and by response if there are several.

        At a horizon of h, every h-th origin is used. `rate` is the share of violations, `loss` the mean quantile loss,
        and `shortfall_ratio` the violations' mean over their expected shortfall. `kupiec` tests the rate,
        `christoffersen` the rate and independence together, `dq` whether four lags or the forecast predict violations,
        and `shortfall` their depth. Each has a p-value, exact or simulated.

        References:
            Kupiec (1995), "Techniques for verifying the accuracy of risk measurement models", Journal of Derivatives.
            Christoffersen (1998), "Evaluating interval forecasts", International Economic Review.
            Engle and Manganelli (2004), "CAViaR", Journal of Business & Economic Statistics.
            Du and Escanciano (2017), "Backtesting expected shortfall", Management Science.
        """
        scores = {
            (*key, model): self._scores(rows, key[1])
            for key, group in self._groups.items()
            for model, rows in group.groupby("model", sort=False)
        }
        table = pd.DataFrame(list(scores.values()), pd.MultiIndex.from_tuples(scores, names=[*_KEYS, "model"]))
        return table if self.forecasts["response"].nunique() > 1 else table.droplevel("response")

    def summary(self) -> Text:
        """Return the scores and the tests' p-values as printable text."""
        notes = [
            "Kupiec tests the rate of violations, CC (Christoffersen) also their independence, DQ whether they could "
            "be predicted, and ES their depth. Loss is the quantile loss. An ES ratio above 1 means that violations "
            "were worse than forecast."
        ]
        if self.forecasts["horizon"].max() > 1:
            sums = "The outcome at a horizon of h is the sum of h periods. " * self.summed
            notes.append(f"{sums}Every h-th origin is used, so that forecasts do not overlap.")
        shown = self.table.filter(list(_HEADERS)).rename(columns=_HEADERS).rename(index="{:.3g}".format, level="level")
        bullets = lines(paragraph(note, "* ") for note in notes)
        return sections(["Value at risk and expected shortfall", frame_table(shown, 4), bullets])

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        level: float | None = None,
        horizon: int | None = None,
        response: str | None = None,
    ) -> "Axes":
        """Plot the outcomes against each model's value at risk, and mark the violations.

        Args:
            ax: The axes to draw on. By default a new figure is made.
            level, horizon, response: Which forecasts to show. The default of each is the first.

        Returns:
            The axes.
        """
        from jaxswitch.backtests.plots import plot_violations

        key = []
        for name, chosen in zip(_KEYS, (response, level, horizon)):
            offered = self.forecasts[name].unique().tolist()
            if chosen not in (None, *offered):
                raise InputError(f"{name} must be one of {', '.join(map(str, offered))}; got {chosen!r}.")
            key.append(offered[0] if chosen is None else chosen)
        return plot_violations(self._groups[tuple(key)], self.summed, ax)

    def _pictures(self) -> Iterator[Picture]:
        for level in self.forecasts["level"].unique():
            yield Picture(
                f"Violations of the {100 * level:g}% value at risk", functools.partial(self.plot, level=level)
            )
