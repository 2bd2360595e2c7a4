"""Matplotlib helpers that all plots share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes


def axes_of(ax: Any, size: tuple[float, float] = (6.5, 4), shape: tuple[int, int] = (1, 1)) -> Any:
    """Return `ax`, or if it is None the axes of a new figure with this size in inches and (rows, columns)."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(*shape, figsize=size, layout="constrained")[1]


def literal(text: str) -> str:
    """Escape a legend label, in which a dollar sign would start mathematics and a leading underscore hide the entry."""
    text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def legend_above(ax: Axes, columns: int = 6) -> Axes:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    return ax


def times_of(labels: Any) -> Any:
    """Return x coordinates for row labels: dates and numbers as they are, and positions for any other labels."""
    index = pd.Index(labels)
    return index if index.dtype.kind in "iufM" else np.arange(len(index))


def with_rug(ax: Axes, observed: np.ndarray, name: str) -> Axes:
    """Mark up to 1,000 of the observed values along the x axis, label that axis `name`, and add the legend."""
    marks = np.sort(observed)[:: len(observed) // 1000 + 1]
    heights = np.full(len(marks), 0.015)
    ax.plot(marks, heights, "|", color="0.3", alpha=0.5, transform=ax.get_xaxis_transform(), label="data")
    ax.set_xlabel(name, parse_math=False)
    return legend_above(ax)
