"""Pictures of a fit."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

if TYPE_CHECKING:
    from jaxswitch.results import Fit


def axes_of(ax: Axes | None, size: tuple[float, float] = (6.5, 4)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def literal(text: str) -> str:
    """For a legend, where a dollar sign would start mathematics and a leading underscore would hide the line."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")


def plot_regimes(fit: "Fit", ax: Axes | None) -> Axes:
    ax = axes_of(ax, (9, 3.5))
    index = fit.problem.index
    time = index if isinstance(index, pd.DatetimeIndex) or index.dtype.kind in "iuf" else np.arange(len(index))
    responses = fit.responses
    for position, (name, values) in enumerate(responses.items()):
        text = literal(str(name)) if responses.shape[1] > 1 else None
        dashes, shade = ("-", "--", ":", "-.")[position % 4], str(position // 4 / 4)
        ax.plot(time, values.to_numpy(), color=shade, linestyle=dashes, linewidth=0.9, label=text)
    # The bands' heights are the probabilities, on a scale of their own from 0 to 1.
    tops = fit.smoothed.cumsum(axis=1).to_numpy().T
    for regime, (bottom, top) in enumerate(zip([0 * tops[0], *tops], tops) if fit.model.k > 1 else []):
        style: dict[str, Any] = {"color": f"C{regime}", "alpha": 0.25, "linewidth": 0, "label": f"regime {regime}"}
        ax.fill_between(time, bottom, top, step="mid", transform=ax.get_xaxis_transform(), **style)
    ax.set_ylabel(", ".join(responses.columns), parse_math=False)
    ax.margins(x=0)
    if fit.model.k > 1 or responses.shape[1] > 1:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False)
    return ax
