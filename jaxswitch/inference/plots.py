"""Plots of a statistic's null distribution and of a threshold's profile. Importing this module loads matplotlib."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.special
from matplotlib.axes import Axes

from jaxswitch.report.axes import axes_of, legend_above


def plot_null(
    draws: np.ndarray, statistic: float, pvalue: float, failed: int, chi2_df: int | None, ax: Axes | None
) -> Axes:
    """A histogram of the finite `draws`, the observed `statistic`, and the chi-squared density if one applies."""
    ax = axes_of(ax)
    low, high = min(draws.min(), statistic, 0), max(draws.max(), statistic, 1e-9)
    bins = np.linspace(low, min(high, 1.5 * draws.max() + 1e-9), 41)
    label = f"{len(draws):,} draws under the null"
    if failed:
        label += f" ({failed} more failed)"
    heights = ax.hist(draws, bins.tolist(), density=True, color="0.7", label=label)[0]
    if chi2_df is not None:
        density = np.diff(scipy.special.chdtr(chi2_df, np.maximum(bins, 0))) / np.diff(bins)
        ax.plot(bins[1:] - np.diff(bins) / 2, density, label=f"chi-squared({chi2_df})")
    ax.axvline(statistic, color="C3", label=f"observed, p = {pvalue:.3f}")
    ax.set(xlabel="statistic", ylabel="density", ylim=(0, 1.15 * np.max(heights)))
    return legend_above(ax, 3)


def plot_profile(
    profile: pd.DataFrame,
    critical: float,
    pieces: Sequence[tuple[float, float]],
    level: float,
    variable: str | None,
    ax: Axes | None,
) -> Axes:
    """The likelihood ratio of each threshold on `variable`, with the `pieces` of the confidence set shaded.

    `profile` is indexed by threshold, and its column "lr" holds up to the threshold in its column "next".
    """
    ax, profile = axes_of(ax), profile.replace(np.inf, np.nan).dropna()
    ax.stairs(profile["lr"], [*profile.index, profile["next"].iloc[-1]], baseline=None, label="likelihood ratio")
    ax.axhline(critical, color="C3", linestyle="--", linewidth=1, label="critical value")
    for number, piece in enumerate(pieces):
        ax.axvspan(*piece, color="C0", alpha=0.2, linewidth=0, label=None if number else f"{100 * level:g}% set")
    ax.set_xlabel(f"threshold on {variable}", parse_math=False)
    ax.set(ylabel="LR against the best threshold", ylim=(0, None))
    return legend_above(ax)
