"""Pictures of tests: a statistic's null law, a threshold's profile, and the lattice."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special
from matplotlib.axes import Axes

from jaxswitch.errors import InputError
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report.axes import axes_of, legend_above

if TYPE_CHECKING:
    from jaxswitch.inference.intervals import ThresholdSet
    from jaxswitch.inference.results import TestResult
    from jaxswitch.selection.result import Comparison

# Larger models stand higher.
_PLACES = {
    "markov(z)": (0, 3), "markov": (1.9, 1.8), "independent(z)": (-1.9, 1.8),
    "independent": (0.6, 1.25), "threshold": (-0.6, 1.25), "none": (0, 0),
}  # fmt: skip
_PLACES_WITHOUT_Z = {"markov": (-0.5, 2), "independent": (0.8, 1), "none": (-0.5, 0)}
# Where along each arrow its label is clear of the others.
_ALONG = {
    ("independent", "independent(z)"): 0.25,
    ("none", "markov(z)"): 0.62,
    ("threshold", "markov(z)"): 0.33,
    ("independent", "markov(z)"): 0.33,
}


def plot_null(test: "TestResult", ax: Axes | None) -> Axes:
    if np.ndim(test.statistic) or not len(draws := test.simulated[np.isfinite(test.simulated)]):
        raise InputError("This picture needs one sample and its simulated statistics: set reps above 0.")
    ax, ends = axes_of(ax), (min(draws.min(), test.statistic, 0), max(draws.max(), test.statistic, 1e-9))
    bins = np.linspace(ends[0], min(ends[1], 1.5 * draws.max() + 1e-9), 41)
    text = f"{len(draws):,} draws under the null" + f" ({test.failed} more failed)" * bool(test.failed)
    heights = ax.hist(draws, bins.tolist(), density=True, color="0.7", label=text)[0]
    if test.chi2_pvalue is not None:
        shares = np.diff(scipy.special.chdtr(test.df, np.maximum(bins, 0))) / np.diff(bins)
        ax.plot(bins[1:] - np.diff(bins) / 2, shares, label=f"chi-squared({test.df})")
    ax.axvline(test.statistic, color="C3", label=f"observed, p = {test.pvalue:.3f}")
    ax.set(xlabel="statistic", ylabel="density", ylim=(0, 1.15 * np.max(heights)))
    return legend_above(ax, 3)


def plot_profile(found: "ThresholdSet", ax: Axes | None) -> Axes:
    ax, profile = axes_of(ax), found.profile.replace(np.inf, np.nan).dropna()
    ax.stairs(profile["lr"], [*profile.index, profile["next"].iloc[-1]], baseline=None, label="likelihood ratio")
    ax.axhline(found.critical, color="C3", linestyle="--", linewidth=1, label="critical value")
    for number, piece in enumerate(found.pieces):
        ax.axvspan(*piece, color="C0", alpha=0.2, linewidth=0, label=None if number else f"{100 * found.level:g}% set")
    ax.set_xlabel(f"threshold on {found.variable}", parse_math=False)
    ax.set(ylabel="LR against the best threshold", ylim=(0, None))
    return legend_above(ax)


def plot_lattice(result: "Comparison", ax: Axes | None) -> Axes:
    ax, places = axes_of(ax, (9, 5.5)), _PLACES if "threshold" in result.fits else _PLACES_WITHOUT_Z
    boxes, size = {}, min(11.0, 1.35 * ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi)
    for kind in places:
        fit, chosen = result.fits[kind], kind in result.candidates
        box = {
            "boxstyle": "round,pad=0.4",
            "facecolor": "#d6e8f7" if chosen else "white",
            "linewidth": 1 + 1.5 * chosen,
        }
        text = f"{NAMES[kind]}\nlog-likelihood {fit.loglike:.1f}"
        boxes[kind] = ax.text(*places[kind], text, ha="center", va="center", bbox=box, size=size, zorder=3)
    for (null, alternative), pvalue in result.tests.groupby(["null", "alternative"]).pvalue.min().items():
        color, dashes = ("C3", "--") if pvalue <= result.level else ("0.2", "-")
        ends = {"patchA": boxes[alternative].get_bbox_patch(), "patchB": boxes[null].get_bbox_patch()}
        arrow: dict[str, Any] = {"arrowstyle": "-|>", "color": color, "linestyle": dashes, **ends}
        ax.annotate("", places[null], places[alternative], arrowprops=arrow, zorder=4)
        along = _ALONG.get((null, alternative), 0.5)
        place = np.add(np.multiply(places[alternative], 1 - along), np.multiply(places[null], along))
        behind = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
        ax.text(*place, f"p = {pvalue:.3f}", color=color, ha="center", va="center", bbox=behind, size=size, zorder=5)
    ax.plot([], [], "C3--", label="smaller model rejected")
    ax.plot([], [], color="0.2", label="not rejected")
    ax.set(xlim=(-2.45, 2.45), ylim=(-0.3, max(y for _, y in places.values()) + 0.3))
    title = f"Verdict: {result.verdict}\nVariance: {result.variance}"
    ax.legend(loc="lower right", frameon=False, title=title, fontsize=size, title_fontsize=size)
    ax.set_axis_off()
    return ax
