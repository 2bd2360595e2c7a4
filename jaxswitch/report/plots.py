"""Pictures of a fit."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.frames.later import later_index
from jaxswitch.frames.table import as_frame

if TYPE_CHECKING:
    from jaxswitch.results import Fit


def axes_of(ax: Axes | None, size: tuple[float, float] = (6.5, 4)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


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


def shade_events(ax: Axes, events: Any, name: str = "recession") -> None:
    """Grey bands where a dated 0/1 series is 1. Each value holds until the next."""
    frame = as_frame(events)
    if frame.shape[1] != 1 or not frame.iloc[:, 0].dropna().isin([0, 1]).all():
        raise InputError(f"{name}s must be one series of 0 and 1, with its dates.")
    time, limits = times_of(frame.index.append(later_index(frame.index, 1))), ax.get_xlim()
    inside = np.append(frame.iloc[:, 0].fillna(0).to_numpy(float), 0)
    style: dict[str, Any] = {"color": "0.5", "alpha": 0.3, "linewidth": 0, "label": name, "zorder": 0}
    ax.fill_between(time, 0, inside, step="post", transform=ax.get_xaxis_transform(), **style)
    ax.set_xlim(limits)


def plot_probabilities(fit: "Fit", ax: Axes | None, regime: int | None, kind: str, recessions: Any) -> Axes:
    kind, ax = one_of("kind", kind, ("smoothed", "filtered", "predicted")), axes_of(ax, (9, 3))
    values, k = getattr(fit, kind), fit.model.k
    for j in range(1 if k == 2 else k) if regime is None else [whole_number("regime", regime, 0, k - 1)]:
        ax.plot(times_of(values.index), values[j].to_numpy(), color=f"C{j}", linewidth=1.2, label=f"regime {j}")
    ax.set(ylabel=f"{kind} probability", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    if recessions is not None:
        shade_events(
            ax,
            fit.problem.frame[fit.problem.design.table.resolve(recessions)]
            if isinstance(recessions, str)
            else recessions,
        )
    return legend_above(ax)


def plot_regimes(fit: "Fit", ax: Axes | None) -> Axes:
    ax = axes_of(ax, (9, 3.5))
    time = times_of(fit.problem.index)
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
    return legend_above(ax) if fit.model.k > 1 or responses.shape[1] > 1 else ax
