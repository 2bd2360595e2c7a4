"""What the pictures share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes


def axes_of(ax: Any, size: tuple[float, float] = (6.5, 4), shape: tuple[int, int] = (1, 1)) -> Any:
    """Those given, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(*shape, figsize=size, layout="constrained")[1]


def literal(text: str) -> str:
    """For a legend, where a dollar sign would start mathematics and a leading underscore would hide the line."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")


def legend_above(ax: Axes, columns: int = 6) -> Axes:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    return ax


def times_of(labels: Any) -> Any:
    """Dates or numbers as they are, and other labels as positions."""
    index = pd.Index(labels)
    return index if index.dtype.kind in "iufM" else np.arange(len(index))


def with_rug(ax: Axes, seen: np.ndarray, name: str) -> Axes:
    seen = np.sort(seen)[:: len(seen) // 1000 + 1]
    ax.plot(seen, 0 * seen + 0.015, "|", color="0.3", alpha=0.5, transform=ax.get_xaxis_transform(), label="data")
    ax.set_xlabel(name, parse_math=False)
    return legend_above(ax)
