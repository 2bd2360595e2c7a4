"""Plots of a fit. The `plot` methods of `Fit` describe their options."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from jaxswitch.core.estimation.decoding import transitions_at
from jaxswitch.data.later import later_index
from jaxswitch.data.periods import period_labels
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.panel import PanelProblem
from jaxswitch.forecasting.correlogram import correlogram
from jaxswitch.report.axes import axes_of, legend_above, literal, times_of, with_rug
from jaxswitch.report.text import position_of


def _shade_recessions(ax: Axes, recessions: Any) -> None:
    """Draw grey bands where a dated 0/1 series is 1. Each value lasts until the next date."""
    frame = FrameTable(recessions).frame
    if frame.shape[1] != 1 or not frame.iloc[:, 0].dropna().isin([0, 1]).all():
        raise InputError("recessions must be one series of 0 and 1, with its dates.")
    time, limits = times_of(frame.index.append(later_index(frame.index, 1))), ax.get_xlim()
    in_recession = np.append(frame.iloc[:, 0].fillna(0).to_numpy(float), 0)
    style: dict[str, Any] = {"color": "0.5", "alpha": 0.3, "linewidth": 0, "label": "recession", "zorder": 0}
    ax.fill_between(time, 0, in_recession, step="post", transform=ax.get_xaxis_transform(), **style)
    ax.set_xlim(limits)


def plot_probabilities(fit: FittedModel, ax: Axes | None, regime: int | None, kind: str, recessions: Any) -> Axes:
    """Plot the regime probabilities over time. By default only regime 0 is shown of two, and all of more."""
    kind, ax = one_of("kind", kind, ("smoothed", "filtered", "predicted")), axes_of(ax, (9, 3))
    probabilities, k = getattr(fit, kind), fit.model.k
    if isinstance(fit.problem, PanelProblem):
        probabilities = probabilities.groupby(level=1).mean()
    style = {"linestyle": "none", "marker": "."} if fit.problem.is_cross_section else {}
    regimes = [0] if k == 2 else range(k)
    if regime is not None:
        regimes = [whole_number("regime", regime, 0, k - 1)]
    time = times_of(probabilities.index)
    for j in regimes:
        ax.plot(time, probabilities[j].to_numpy(), color=f"C{j}", linewidth=1.2, label=f"regime {j}", **style)
    ax.set(ylabel=f"{kind} probability", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    if isinstance(recessions, str):
        recessions = fit.problem.frame[fit.problem.design.table.resolve(recessions)]
        recessions = recessions.groupby(level=1).max() if isinstance(fit.problem, PanelProblem) else recessions
    if recessions is not None:
        _shade_recessions(ax, recessions)
    return legend_above(ax)


def _plot_points(fit: FittedModel, ax: Axes) -> Axes:
    """Plot the first response against z, or else against the last regressor, coloured by the likeliest regime."""
    design, sample, response = fit.problem.design, fit.sample, fit.responses.iloc[:, 0]
    name, x = "row", np.arange(1, len(response) + 1)
    if fit.spec.covariates:
        position = fit.core.regimes.chosen_covariate or 0
        name, x = design.covariates[fit.spec.covariates[position]].name, sample.z[fit.problem.used, position]
    elif fit.spec.regressors and (last := design.regressors[fit.spec.regressors[-1]].name) != "Intercept":
        name, x = last, sample.unweighted().x[fit.problem.used, len(fit.spec.regressors) - 1]
    for regime in range(fit.model.k):
        own = (fit.most_likely == regime).to_numpy()
        ax.plot(x[own], response[own].to_numpy(), ".", color=f"C{regime}", label=f"regime {regime}")
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel(str(response.name), parse_math=False)
    return legend_above(ax) if fit.model.k > 1 else ax


def _plot_units(fit: FittedModel, ax: Axes) -> Axes:
    """Draw a row for each unit, in which each period has the regimes' colours mixed by their probabilities."""
    index = pd.MultiIndex.from_arrays([fit.smoothed.index.get_level_values(level) for level in range(2)])
    (units, periods), colours = index.levels, np.array([to_rgb(f"C{regime}") for regime in range(fit.model.k)])
    picture = np.ones((len(units), len(periods), 3))
    picture[tuple(index.codes)] = np.clip(fit.smoothed.to_numpy() @ colours, 0, 1)
    ax.imshow(picture, aspect="auto", interpolation="antialiased" if len(units) > 200 else "nearest", alpha=0.8)
    rows, columns = (np.arange(0, len(labels), -(-len(labels) // most)) for labels, most in ((units, 20), (periods, 8)))
    ax.set_yticks(rows, [literal(str(name)) for name in units[rows]], fontsize="small")
    ax.set_xticks(columns, period_labels(periods, columns))
    ax.set_ylabel(str(units.name), parse_math=False)
    for regime, colour in enumerate(colours):
        ax.plot([], [], "s", color=colour, label=f"regime {regime}")
    return legend_above(ax)


def plot_regimes(fit: FittedModel, ax: Axes | None) -> Axes:
    """Plot the responses over time, in front of stacked bands of the smoothed regime probabilities."""
    ax = axes_of(ax, (9, 3.5))
    if fit.problem.is_cross_section or isinstance(fit.problem, PanelProblem):
        return (_plot_points if fit.problem.is_cross_section or fit.model.k == 1 else _plot_units)(fit, ax)
    time = times_of(fit.problem.index)
    responses = fit.responses
    for position, (name, values) in enumerate(responses.items()):
        label = literal(str(name)) if responses.shape[1] > 1 else None
        dashes, shade = ("-", "--", ":", "-.")[position % 4], str(position // 4 / 4)
        ax.plot(time, values.to_numpy(), color=shade, linestyle=dashes, linewidth=0.9, label=label)
    if fit.model.has_garch:
        ax.lines[0].set(color="0.45", linewidth=0.4)
        ax.plot(time, fit.volatility.to_numpy(), color="darkred", linewidth=1.1, label="volatility")
    if fit.model.k > 1:
        # The bands' heights are the probabilities, on a scale from 0 at the bottom of the axes to 1 at the top.
        tops = fit.smoothed.cumsum(axis=1).to_numpy().T
        for regime, (bottom, top) in enumerate(zip([np.zeros(len(time)), *tops], tops)):
            style: dict[str, Any] = {"color": f"C{regime}", "alpha": 0.25, "linewidth": 0, "label": f"regime {regime}"}
            ax.fill_between(time, bottom, top, step="mid", transform=ax.get_xaxis_transform(), **style)
    ax.set_ylabel(", ".join(responses.columns), parse_math=False)
    ax.margins(x=0)
    return legend_above(ax) if fit.model.k > 1 or fit.model.has_garch or responses.shape[1] > 1 else ax


def plot_transition(fit: FittedModel, ax: Axes | None, z: str | None) -> Axes:
    """Plot the transition probabilities or regime weights against one z, with any other z at its mean.

    Without a z, plot the probability of staying in each regime against its duration so far.
    """
    names, k = [fit.problem.design.covariates[i].name for i in fit.spec.covariates], fit.model.k
    if not names and fit.core.regimes.ages == 1:
        raise InputError("This model has no z or duration for its transitions to vary with: see transition_matrix.")
    ax = axes_of(ax)
    if not names:
        for regime, staying in fit.staying.items():
            ax.plot(staying.index, staying.to_numpy(), marker="o", label=f"regime {regime}")
        ax.set(xlabel="periods spent in the regime", ylabel="probability of staying", ylim=(-0.03, 1.03))
        return legend_above(ax)

    position = position_of(z or fit.threshold_variable, names, "z")
    covariates = np.asarray(fit.sample.z)[fit.problem.used]
    observed, is_time = covariates[:, position], names[position] == "time"
    points = np.linspace(observed.min(), observed.max(), 400)
    grid = np.tile(covariates.mean(0), (len(points), 1))
    grid[:, position] = points
    order = observed.argsort(stable=True)
    x = times_of(fit.problem.times)[order[np.searchsorted(observed[order], points)]] if is_time else points
    transitions = transitions_at(fit.core, grid)  # (point, previous regime, regime)
    if transitions.shape[1] == 1:  # the previous regime does not matter
        for regime in range(0 if k > 2 else 1, k):
            ax.plot(x, transitions[:, 0, regime], color=f"C{regime}", label=f"regime {regime}")
    else:
        for previous in range(k):
            regime = previous if k > 2 else 1  # with more than two regimes, only the probabilities of staying
            ax.plot(x, transitions[:, previous, regime], color=f"C{previous}", label=f"regime {previous} to {regime}")
    ax.set(ylabel="weight" if fit.core.regimes.blends else "probability", ylim=(-0.06, 1.03))
    return legend_above(ax) if is_time else with_rug(ax, observed, names[position])


def plot_residuals(fit: FittedModel, axes: Any, response: str | None) -> Any:
    """Plot the quantile residuals over time, their normal Q-Q plot, and the correlograms of them and their squares."""
    position = position_of(response, list(fit.responses), "response")
    residuals = np.reshape(np.asarray(fit.quantile_residuals), (len(fit.responses), -1))[:, position]
    axes = axes_of(axes, (9, 6), (2, 2))
    if np.size(axes) != 4:
        raise InputError("The residual checks need four axes.")
    time_ax, qq_ax, acf_ax, squares_ax = np.ravel(axes)
    time_ax.plot(times_of(fit.problem.index), residuals, color="black", linewidth=0.7)
    time_ax.axhspan(-1.96, 1.96, color="0.9", zorder=0)
    time_ax.set_ylabel("quantile residual")
    time_ax.xaxis.set_tick_params(rotation=30)
    ordered = np.sort(residuals[np.isfinite(residuals)])
    qq_ax.axline((0, 0), slope=1, color="0.6", linewidth=1)
    qq_ax.plot(scipy.special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered)), ordered, ".", markersize=4)
    qq_ax.set(xlabel="normal quantile", ylabel="quantile residual")
    correlogram({"residual": residuals}).plot(acf_ax)
    correlogram({"squared residual": residuals**2}).plot(squares_ax)
    return axes
