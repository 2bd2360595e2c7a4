"""Plots of a Monte Carlo study."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import scipy.special
from matplotlib.axes import Axes

from jaxswitch.errors import InputError
from jaxswitch.report.axes import axes_of, literal
from jaxswitch.studies.summaries import simulated_pvalues


def _label(row: pd.Series) -> str:
    """A legend entry for the values that tell one line from the others."""
    words = (
        value if name in ("name", "statistic") else f"{name} = {value if isinstance(value, str) else f'{value:g}'}"
        for name, value in row.dropna().items()
    )
    return literal(", ".join(words))


def _with_labels(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    ax.legend(frameon=False, fontsize="small")
    return ax


def plot_distribution(
    replications: Mapping[int, pd.DataFrame], varying: pd.DataFrame, statistic: str, df: int | None, ax: Axes | None
) -> Axes:
    """Draw the empirical distribution function of each design's `replications`. `varying` labels the designs."""
    ordered = {design: np.sort(rows.value) for design, rows in replications.items() if len(rows)}
    ax = axes_of(ax)
    ends = np.array([np.quantile(values, [0.005, 0.995]) for values in ordered.values()] or [[0, 1]])
    low = ends.min() if df is None else 0
    high = max(ends.max(), scipy.special.chdtri(df, 0.01) if df else 0)
    grid = np.linspace(low, high, 400)
    for design, values in ordered.items():
        ax.plot(grid, np.searchsorted(values, grid + 1e-9) / len(values), label=_label(varying.loc[design]))
    if df is not None:
        ax.plot(grid, scipy.special.chdtr(df, grid), "k--", label=f"chi-squared({df})")
    return _with_labels(ax, statistic, "share at or below")


def plot_discrepancy(
    replications: Mapping[int, pd.DataFrame], varying: pd.DataFrame, statistic: str, ax: Axes | None
) -> Axes:
    """Draw each design's rejection rate less the level, with the Monte Carlo band of the least precise design."""
    ax, levels, fewest = axes_of(ax), np.linspace(0, 0.25, 101), np.inf
    for design, rows in replications.items():
        pvalues = simulated_pvalues(rows)
        if np.isnan(pvalues).all():
            pvalues = rows.asymptotic_pvalue.to_numpy()
        if np.isnan(pvalues).all():
            raise InputError(f"{statistic} has no p-values.")
        rates = np.searchsorted(np.sort(pvalues), levels, "right") / len(pvalues)
        ax.plot(levels, rates - levels, label=_label(varying.loc[design]))
        pooled = rows.draw.notna().any()  # pooled bootstrap draws double the variance
        fewest = min(fewest, len(pvalues) / 2 if pooled else len(pvalues))
    band = 1.96 * np.sqrt(levels * (1 - levels) / fewest)
    ax.fill_between(levels, -band, band, color="0.9", label="95% Monte Carlo band")
    return _with_labels(ax, "level", f"rejections of {statistic} less the level")


def plot_power(
    table: pd.DataFrame, varying: Iterable[str], over: str, level: float, ylabel: str, ax: Axes | None
) -> Axes:
    """Draw the `power` in `table` against its column `over`, with 95% Monte Carlo error bars.

    There is a line for each statistic and each combination of the other `varying` columns.
    """
    table, ax = table.dropna(subset=[over, "power"]).sort_values(over), axes_of(ax)
    lines = ["statistic", *(name for name in varying if name != over and table[name].nunique() > 1)]
    for _, rows in table.groupby(lines, dropna=False):
        ax.errorbar(
            rows[over], rows.power, 1.96 * rows.mc_error, marker="o", markersize=3, label=_label(rows[lines].iloc[0])
        )
    ax.axhline(level, color="0.6", linewidth=0.8)
    ax.set_ylim(0, 1.02)
    return _with_labels(ax, over, ylabel)
