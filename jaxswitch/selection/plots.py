"""The plot of a comparison: its nested models, and the tests between them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxswitch.models.descriptions import NAMES
from jaxswitch.report.axes import axes_of
from jaxswitch.selection.comparison.findings import Findings

# The (x, y) of each model's box. A model is drawn above its submodels.
_POSITIONS = {
    "markov(z)": (0, 3), "markov": (1.9, 1.8), "independent(z)": (-1.9, 1.8),
    "independent": (0.6, 1.25), "threshold": (-0.6, 1.25), "none": (0, 0),
}  # fmt: skip
_POSITIONS_WITHOUT_Z = {"markov": (-0.5, 2), "independent": (0.8, 1), "none": (-0.5, 0)}
# How far along its arrow a label is put, where one at the middle would overlap another.
_LABEL_FRACTIONS = {
    ("independent", "independent(z)"): 0.25,
    ("none", "markov(z)"): 0.62,
    ("threshold", "markov(z)"): 0.33,
    ("independent", "markov(z)"): 0.33,
}


def plot_lattice(result: Findings, ax: Axes | None) -> Axes:
    """Draw a box for each model, and for each tested pair an arrow to the null with its smallest p-value."""
    ax = axes_of(ax, (9, 5.5))
    positions = _POSITIONS if "threshold" in result.fits else _POSITIONS_WITHOUT_Z
    size = min(11.0, 1.35 * ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi)
    boxes = {}
    for kind, position in positions.items():
        facecolor, linewidth = ("#d6e8f7", 2.5) if kind in result.candidates else ("white", 1.0)
        box = {"boxstyle": "round,pad=0.4", "facecolor": facecolor, "linewidth": linewidth}
        text = f"{NAMES[kind]}\nlog-likelihood {result.fits[kind].loglike:.1f}"
        boxes[kind] = ax.text(*position, text, ha="center", va="center", bbox=box, size=size, zorder=3)
    for (null, alternative), pvalue in result.tests.groupby(["null", "alternative"]).pvalue.min().items():
        color, dashes = ("C3", "--") if pvalue <= result.level else ("0.2", "-")
        ends = {"patchA": boxes[alternative].get_bbox_patch(), "patchB": boxes[null].get_bbox_patch()}
        arrow: dict[str, Any] = {"arrowstyle": "-|>", "color": color, "linestyle": dashes, **ends}
        ax.annotate("", positions[null], positions[alternative], arrowprops=arrow, zorder=4)
        fraction = _LABEL_FRACTIONS.get((null, alternative), 0.5)
        place = np.add(np.multiply(positions[alternative], 1 - fraction), np.multiply(positions[null], fraction))
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
        ax.text(*place, f"p = {pvalue:.3f}", color=color, ha="center", va="center", bbox=backing, size=size, zorder=5)
    ax.plot([], [], "C3--", label="smaller model rejected")
    ax.plot([], [], color="0.2", label="not rejected")
    ax.set(xlim=(-2.45, 2.45), ylim=(-0.3, max(y for _, y in positions.values()) + 0.3))
    title = f"Verdict: {result.verdict}\nVariance: {result.variance}"
    ax.legend(loc="lower right", frameon=False, title=title, fontsize=size, title_fontsize=size)
    ax.set_axis_off()
    return ax
