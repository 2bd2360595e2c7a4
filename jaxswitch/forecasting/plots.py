"""Plots of forecasts, impulse responses and autocorrelations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxswitch.report.axes import axes_of, legend_above, times_of


def plot_fan(
    history: pd.Series, mean: pd.Series, intervals: Sequence[tuple[float, np.ndarray, np.ndarray]], ax: Axes | None
) -> Axes:
    """Draw a fan chart after the end of `history`. Each interval is (level, lower, upper), and the widest is first."""
    ax, steps = axes_of(ax, (9, 4)), len(mean)
    history = history.iloc[-max(4 * steps, 40) :]
    time = times_of(history.index.append(mean.index))
    fan_time = time[-steps - 1 :]

    def from_origin(values: np.ndarray) -> np.ndarray:
        return np.append(history.iloc[-1], values)

    ax.plot(time[:-steps], history.to_numpy(), color="black", linewidth=1)
    for rank, (level, lower, upper) in enumerate(intervals):
        shade = tuple(1 - (rank + 1) / (len(intervals) + 2) * np.array([0.88, 0.53, 0.29]))
        label = f"{100 * level:g}%"
        ax.fill_between(fan_time, from_origin(lower), from_origin(upper), color=shade, linewidth=0, label=label)
    ax.plot(fan_time, from_origin(mean.to_numpy()), color="navy", label="mean")
    ax.set_ylabel(str(history.name), parse_math=False)
    ax.margins(x=0)
    return legend_above(ax)


def plot_impulses(table: pd.DataFrame, shocked: str, response: str, ax: Axes | None) -> Axes:
    """Draw the rows of `ImpulseResponses.table` for one response. Negative shocks are dashed, larger ones thicker."""
    ax, magnitudes = axes_of(ax, (8, 4.5)), sorted(set(table["shock"].abs()))
    ax.axhline(0, color="0.7", linewidth=0.8)
    for _, rows in table.groupby(["regime", "shock"]):
        regime, size = rows["regime"].iloc[0], rows["shock"].iloc[0]
        style: dict[str, Any] = {
            "linestyle": "-" if size > 0 else "--",
            "linewidth": 1.2 + 0.8 * magnitudes.index(abs(size)),
        }
        ax.plot(rows["step"], rows["effect"], color=f"C{regime}", label=f"regime {regime}, {size:+g} sd", **style)
        if "lower" in rows:
            ax.fill_between(rows["step"], rows["lower"], rows["upper"], color=f"C{regime}", alpha=0.13, linewidth=0)
    ax.set_xlabel(f"periods after a shock to {shocked}", parse_math=False)
    ax.set_ylabel(f"effect on {response}", parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.margins(x=0)
    return legend_above(ax, 4)


def plot_correlogram(acf: pd.Series, pacf: pd.Series, band: float, name: str, ax: Axes | None) -> Axes:
    """Draw the autocorrelations and partial autocorrelations by lag, over a white-noise band of half-width `band`."""
    ax, lags = axes_of(ax), acf.index.to_numpy()
    ax.axhspan(-band, band, color="0.9", label="white noise")
    ax.bar(lags - 0.2, acf, 0.4, label="ACF")
    ax.bar(lags + 0.2, pacf, 0.4, label="PACF")
    ax.set_xlabel(f"lag of {name}", parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend_above(ax)
