"""Pictures of a posterior."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxswitch.report.plots import axes_of, legend_above


def _with_rug(ax: Axes, seen: np.ndarray, name: str) -> Axes:
    seen = np.sort(seen)[:: len(seen) // 1000 + 1]
    ax.plot(seen, 0 * seen + 0.015, "|", color="0.3", alpha=0.5, transform=ax.get_xaxis_transform(), label="data")
    ax.set_xlabel(name, parse_math=False)
    return legend_above(ax)


def plot_places(ax: Axes | None, places: np.ndarray, draws: int, seen: np.ndarray, name: str, what: str) -> Axes:
    ax = axes_of(ax)
    ax.hist(places, 80, range=(seen.min(), seen.max()), weights=np.full(len(places), 1 / draws), label=f"{what}s")
    ax.set_ylabel(f"probability of a {what} in the bin")
    return _with_rug(ax, seen, name)


def plot_effect(ax: Axes | None, effect: pd.DataFrame, seen: np.ndarray, response: str, level: float) -> Axes:
    ax = axes_of(ax)
    ax.fill_between(
        effect.index, effect["lower"], effect["upper"], alpha=0.25, linewidth=0, label=f"{100 * level:g}% band"
    )
    ax.plot(effect.index, effect["mean"], label="mean")
    ax.set_ylabel(response, parse_math=False)
    return _with_rug(ax, seen, str(effect.index.name))
