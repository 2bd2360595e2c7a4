"""Pictures of a Monte Carlo study."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.special
from matplotlib.axes import Axes

from jaxswitch.errors import InputError
from jaxswitch.report.axes import axes_of, literal
from jaxswitch.studies.summaries import simulated_pvalues

if TYPE_CHECKING:
    from jaxswitch.studies.results import Study


def _label(row: pd.Series) -> str:
    words = (
        value if name in ("name", "statistic") else f"{name} = {value if isinstance(value, str) else f'{value:g}'}"
        for name, value in row.dropna().items()
    )
    return literal(", ".join(words))


def _finished(ax: Axes, across: str, up: str) -> Axes:
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    ax.legend(frameon=False, fontsize="small")
    return ax


def plot_distribution(study: "Study", statistic: str, df: int | None, ax: Axes | None) -> Axes:
    groups = [(design, np.sort(rows.value)) for design, _, rows, _ in study.groups(statistic) if len(rows)]
    ax = axes_of(ax)
    ends = np.array([np.quantile(values, [0.005, 0.995]) for _, values in groups] or [[0, 1]])
    grid = np.linspace(
        ends.min() if df is None else 0, max(ends.max(), scipy.special.chdtri(df or 1, 0.01) * bool(df)), 400
    )
    for design, values in groups:
        ax.plot(grid, np.searchsorted(values, grid + 1e-9) / len(values), label=_label(study.varying.loc[design]))
    if df is not None:
        ax.plot(grid, scipy.special.chdtr(df, grid), "k--", label=f"chi-squared({df})")
    return _finished(ax, statistic, "share at or below")


def plot_discrepancy(study: "Study", statistic: str, ax: Axes | None) -> Axes:
    levels, ax, fewest = np.linspace(0, 0.25, 101), axes_of(ax), np.inf
    for design, _, rows, _ in study.groups(statistic):
        pvalues = simulated_pvalues(rows)
        pvalues = rows.asymptotic_pvalue.to_numpy() if np.isnan(pvalues).all() else pvalues
        if np.isnan(pvalues).all():
            raise InputError(f"{statistic} has no p-values.")
        rates = np.searchsorted(np.sort(pvalues), levels, "right") / len(pvalues)
        ax.plot(levels, rates - levels, label=_label(study.varying.loc[design]))
        fewest = min(fewest, len(pvalues) / (1 + rows.draw.notna().any()))  # pooled draws double the variance
    band = 1.96 * np.sqrt(levels * (1 - levels) / fewest)
    ax.fill_between(levels, -band, band, color="0.9", label="95% Monte Carlo band")
    return _finished(ax, "level", f"rejections of {statistic} less the level")


def plot_power(study: "Study", over: str, null: str | int | None, level: float, ax: Axes | None) -> Axes:
    if over not in study.varying:
        raise InputError(f"over must be a column that varies between designs: {', '.join(study.varying)}.")
    table = study.size(level).rename(columns={"rate": "power"}) if null is None else study.power(null, level)
    table, ax = table.dropna(subset=[over, "power"]).sort_values(over), axes_of(ax)
    lines = ["statistic", *(name for name in study.varying if name != over and table[name].nunique() > 1)]
    for _, rows in table.groupby(lines, dropna=False):
        ax.errorbar(
            rows[over], rows.power, 1.96 * rows.mc_error, marker="o", markersize=3, label=_label(rows[lines].iloc[0])
        )
    ax.axhline(level, color="0.6", linewidth=0.8)
    ax.set_ylim(0, 1.02)
    return _finished(ax, over, "size-adjusted power" if null is not None else "rejections")
