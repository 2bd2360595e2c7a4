"""Plots of a posterior."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxswitch.report.axes import axes_of, with_rug


def plot_locations(
    ax: Axes | None, locations: np.ndarray, draws: int, observed: np.ndarray, name: str, kind: str
) -> Axes:
    """A histogram of the thresholds or knots of all `draws`, per draw, above a rug of the observed values."""
    ax = axes_of(ax)
    ax.hist(
        locations,
        80,
        range=(observed.min(), observed.max()),
        weights=np.full(len(locations), 1 / draws),
        label=f"{kind}s",
    )
    ax.set_ylabel(f"probability of a {kind} in the bin")
    return with_rug(ax, observed, name)


def plot_effect(ax: Axes | None, effect: pd.DataFrame, observed: np.ndarray, response: str, level: float) -> Axes:
    """The result of `SplinePosterior.effect` with its band, above a rug of the observed values."""
    ax = axes_of(ax)
    ax.fill_between(
        effect.index, effect["lower"], effect["upper"], alpha=0.25, linewidth=0, label=f"{100 * level:g}% band"
    )
    ax.plot(effect.index, effect["mean"], label="mean")
    ax.set_ylabel(response, parse_math=False)
    return with_rug(ax, observed, str(effect.index.name))
