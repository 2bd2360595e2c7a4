"""Plots of a backtest's scores. Each takes its models by name, with the benchmark first."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxswitch.report.axes import axes_of, legend_above, literal, times_of


def _colour(position: int) -> str:
    """Grey for the benchmark, and the usual cycle for the other models."""
    return f"C{position - 1}" if position else "0.4"


def plot_gains(dates: np.ndarray, gains: Mapping[str, np.ndarray], loss: str, horizon: int, ax: Axes | None) -> Axes:
    """Draw the cumulative sum of each model's gains in the named loss, against the dates that were forecast."""
    ax, time = axes_of(ax, (9, 4)), times_of(dates)
    for position, (model, values) in enumerate(gains.items()):
        ax.plot(time, np.cumsum(values), color=_colour(position), label=literal(model))
    ax.set_ylabel(f"running gain in {loss}, step {horizon}")
    ax.margins(x=0)
    return legend_above(ax)


def plot_pit(pits: Mapping[str, np.ndarray], horizon: int, ax: Axes | None) -> Axes:
    """Draw the empirical distribution function of each model's probability integral transforms, and the diagonal."""
    ax = axes_of(ax, (5, 5))
    ax.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    for position, (model, values) in enumerate(pits.items()):
        ax.ecdf(values, color=_colour(position), label=literal(model))
    ax.set(xlabel=f"quantile of the forecast, step {horizon}", ylabel="share of outcomes below it", xlim=(0, 1))
    return legend_above(ax)


def plot_violations(rows: pd.DataFrame, summed: bool, ax: Axes | None) -> Axes:
    """Draw the rows of `RiskBacktest.forecasts` for one response, level and horizon. Violations get a ring."""
    ax, (response, level, horizon) = axes_of(ax, (9, 4)), rows[["response", "level", "horizon"]].iloc[0]
    for position, (model, own) in enumerate(rows.groupby("model", sort=False)):
        time, actual, violated = times_of(own["date"].to_numpy()), own["actual"].to_numpy(), own["violation"].to_numpy()
        if not position:
            ax.plot(time, actual, ".", color="0.6", markersize=2.5)
        label = f"{literal(str(model))}: {violated.sum()} violations, {level * len(own):.1f} expected"
        ax.plot(time, own["value_at_risk"], color=f"C{position}", linewidth=0.9, label=label)
        ax.plot(
            time[violated], actual[violated], "o", color=f"C{position}", fillstyle="none", markersize=5 + 3 * position
        )
    span = "" if horizon == 1 else f" over {horizon} periods" if summed else f" at step {horizon}"
    ax.set_ylabel(f"{response}{span}\nand its {100 * level:g}% value at risk", parse_math=False)
    ax.margins(x=0.01)
    return legend_above(ax, 2)
