"""Pictures of a posterior."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxswitch.report.axes import axes_of, with_rug


def plot_places(ax: Axes | None, places: np.ndarray, draws: int, seen: np.ndarray, name: str, what: str) -> Axes:
    ax = axes_of(ax)
    ax.hist(places, 80, range=(seen.min(), seen.max()), weights=np.full(len(places), 1 / draws), label=f"{what}s")
    ax.set_ylabel(f"probability of a {what} in the bin")
    return with_rug(ax, seen, name)


def plot_effect(ax: Axes | None, effect: pd.DataFrame, seen: np.ndarray, response: str, level: float) -> Axes:
    ax = axes_of(ax)
    ax.fill_between(
        effect.index, effect["lower"], effect["upper"], alpha=0.25, linewidth=0, label=f"{100 * level:g}% band"
    )
    ax.plot(effect.index, effect["mean"], label="mean")
    ax.set_ylabel(response, parse_math=False)
    return with_rug(ax, seen, str(effect.index.name))
