"""Pictures of a fit."""

from typing import Any

import numpy as np
import scipy.special
from matplotlib.axes import Axes

from jaxswitch.core.estimation.decoding import transitions_at
from jaxswitch.data.later import later_index
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.forecasting.correlogram import correlogram
from jaxswitch.report.axes import axes_of, legend_above, literal, times_of, with_rug
from jaxswitch.report.text import position_of


def _shade_recessions(ax: Axes, recessions: Any) -> None:
    """Grey bands where a dated 0/1 series is 1. Each value holds until the next."""
    frame = FrameTable(recessions).frame
    if frame.shape[1] != 1 or not frame.iloc[:, 0].dropna().isin([0, 1]).all():
        raise InputError("recessions must be one series of 0 and 1, with its dates.")
    time, limits = times_of(frame.index.append(later_index(frame.index, 1))), ax.get_xlim()
    inside = np.append(frame.iloc[:, 0].fillna(0).to_numpy(float), 0)
    style: dict[str, Any] = {"color": "0.5", "alpha": 0.3, "linewidth": 0, "label": "recession", "zorder": 0}
    ax.fill_between(time, 0, inside, step="post", transform=ax.get_xaxis_transform(), **style)
    ax.set_xlim(limits)


def plot_probabilities(fit: FittedModel, ax: Axes | None, regime: int | None, kind: str, recessions: Any) -> Axes:
    kind, ax = one_of("kind", kind, ("smoothed", "filtered", "predicted")), axes_of(ax, (9, 3))
    values, k = getattr(fit, kind), fit.model.k
    for j in range(1 if k == 2 else k) if regime is None else [whole_number("regime", regime, 0, k - 1)]:
        ax.plot(times_of(values.index), values[j].to_numpy(), color=f"C{j}", linewidth=1.2, label=f"regime {j}")
    ax.set(ylabel=f"{kind} probability", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    if recessions is not None:
        _shade_recessions(
            ax,
            fit.problem.frame[fit.problem.design.table.resolve(recessions)]
            if isinstance(recessions, str)
            else recessions,
        )
    return legend_above(ax)


def plot_regimes(fit: FittedModel, ax: Axes | None) -> Axes:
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


def plot_transition(fit: FittedModel, ax: Axes | None, z: str | None) -> Axes:
    names, k = [fit.problem.design.covariates[i].name for i in fit.spec.covariates], fit.model.k
    if not names and fit.core.regimes.ages == 1:
        raise InputError("This model has no z or duration for its transitions to vary with: see transition_matrix.")
    ax = axes_of(ax)
    if not names:
        for regime, own in fit.staying.items():
            ax.plot(own.index, own.to_numpy(), marker="o", label=f"regime {regime}")
        ax.set(xlabel="periods spent in the regime", ylabel="probability of staying", ylim=(-0.03, 1.03))
        return legend_above(ax)
    position, seen = position_of(z or fit.threshold_variable, names, "z"), np.asarray(fit.sample.z)[fit.problem.used]
    grid = np.tile(seen.mean(0), (400, 1))
    grid[:, position] = np.linspace(seen[:, position].min(), seen[:, position].max(), len(grid))
    moves, dated = transitions_at(fit.core, grid), names[position] == "time"
    across = (
        times_of(fit.problem.index)[np.searchsorted(seen[:, position], grid[:, position])]
        if dated
        else grid[:, position]
    )
    rows = moves.shape[1]
    for left, regime in np.ndindex(rows, k):
        if (regime == left) if rows > 2 else (regime > 0 or k > 2):
            text = f"regime {left} to {regime}" if rows > 1 else f"regime {regime}"
            ax.plot(across, moves[:, left, regime], color=f"C{left if rows > 1 else regime}", label=text)
    ax.set(ylabel="weight" if fit.model.kind == "smooth" else "probability", ylim=(-0.06, 1.03))
    return legend_above(ax) if dated else with_rug(ax, seen[:, position], names[position])


def plot_residuals(fit: FittedModel, axes: Any, response: str | None) -> Any:
    position = position_of(response, list(fit.responses), "response")
    values, axes = (
        np.reshape(np.asarray(fit.quantile_residuals), (len(fit.responses), -1))[:, position],
        axes_of(axes, (9, 6), (2, 2)),
    )
    if np.size(axes) != 4:
        raise InputError("The residual checks need four axes.")
    over_time, normal, *correlations = np.ravel(axes)
    over_time.plot(times_of(fit.problem.index), values, color="black", linewidth=0.7)
    over_time.axhspan(-1.96, 1.96, color="0.9", zorder=0)
    over_time.set_ylabel("quantile residual")
    over_time.xaxis.set_tick_params(rotation=30)
    ordered = np.sort(values[np.isfinite(values)])
    normal.axline((0, 0), slope=1, color="0.6", linewidth=1)
    normal.plot(scipy.special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered)), ordered, ".", markersize=4)
    normal.set(xlabel="normal quantile", ylabel="quantile residual")
    for ax, (name, own) in zip(correlations, {"residual": values, "squared residual": values**2}.items()):
        correlogram({name: own}).plot(ax)
    return axes
