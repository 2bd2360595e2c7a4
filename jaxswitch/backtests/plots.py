"""Plots of a backtest's scores. Each takes its models by name, with the benchmark first."""

from collections.abc import Mapping

import numpy as np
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
