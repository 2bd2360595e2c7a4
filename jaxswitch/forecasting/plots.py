"""Pictures of forecasts, backtests, impulse responses and autocorrelations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxswitch.backtests.accuracy import LOSSES, Backtest
from jaxswitch.errors import InputError, one_of
from jaxswitch.report.axes import axes_of, legend_above, literal, times_of
from jaxswitch.report.text import position_of

if TYPE_CHECKING:
    from jaxswitch.forecasting.correlogram import Correlogram
    from jaxswitch.forecasting.impulses import ImpulseResponses
    from jaxswitch.forecasting.results import Forecast


def plot_fan(forecast: "Forecast", ax: Axes | None, levels: Sequence[float], response: str | None) -> Axes:
    position, steps = position_of(response, list(forecast.history), "response"), len(forecast.index)
    ax, history = axes_of(ax, (9, 4)), forecast.history.iloc[-max(4 * steps, 40) :, position]
    time = times_of(history.index.append(forecast.index))

    def joined(values: object) -> np.ndarray:
        return np.append(history.iloc[-1], np.reshape(np.asarray(values), (steps, -1))[:, position])

    ax.plot(time[:-steps], history.to_numpy(), color="black", linewidth=1)
    for rank, level in enumerate(sorted(np.atleast_1d(levels), reverse=True)):
        low, high = (joined(forecast.quantile(0.5 + side * level / 2)) for side in (-1, 1))
        shade = 1 - (rank + 1) / (np.size(levels) + 2) * np.array([0.88, 0.53, 0.29])
        ax.fill_between(time[-steps - 1 :], low, high, color=tuple(shade), linewidth=0, label=f"{100 * level:g}%")
    ax.plot(time[-steps - 1 :], joined(forecast.mean), color="navy", label="mean")
    ax.set_ylabel(str(history.name), parse_math=False)
    ax.margins(x=0)
    return legend_above(ax)


def _group(result: Backtest, horizon: int | None, response: str | None) -> tuple[int, dict]:
    responses, horizons = (list(dict.fromkeys(keys)) for keys in zip(*result.groups))
    if (horizon := horizons[0] if horizon is None else horizon) not in horizons:
        raise InputError(f"horizon must be one of {', '.join(map(str, horizons))}; got {horizon!r}.")
    return horizon, result.groups[responses[position_of(response, responses, "response")], horizon]


def plot_gains(result: Backtest, ax: Axes | None, loss: str, horizon: int | None, response: str | None) -> Axes:
    loss, (horizon, group) = one_of("loss", loss, tuple(LOSSES)), _group(result, horizon, response)
    ax, base = axes_of(ax, (9, 4)), group[result.benchmark]
    time = times_of(base["date"])
    for position, (model, own) in enumerate(group.items()):
        gains = np.cumsum((len(group) > 1) * LOSSES[loss](base) - LOSSES[loss](own))
        ax.plot(time, gains, color=f"C{position - 1}" if position else "0.4", label=literal(model))
    ax.set_ylabel(f"running gain in {loss}, step {horizon}")
    ax.margins(x=0)
    return legend_above(ax)


def plot_pit(result: Backtest, ax: Axes | None, horizon: int | None, response: str | None) -> Axes:
    ax, (horizon, group) = axes_of(ax, (5, 5)), _group(result, horizon, response)
    ax.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    for position, (model, own) in enumerate(group.items()):
        ax.ecdf(own["pit"], color=f"C{position - 1}" if position else "0.4", label=literal(model))
    ax.set(xlabel=f"quantile of the forecast, step {horizon}", ylabel="share of outcomes below it", xlim=(0, 1))
    return legend_above(ax)


def plot_impulses(result: "ImpulseResponses", ax: Axes | None, response: str | None, regime: int | None) -> Axes:
    ax, table, names = axes_of(ax, (8, 4.5)), result.table, list(result.table["response"].unique())
    name, sizes = names[position_of(response, names, "response")], sorted(set(table["shock"].abs()))
    table = table[(table["response"] == name) & ((table["regime"] == regime) | (regime is None))]
    ax.axhline(0, color="0.7", linewidth=0.8)
    for (start, size), own in table.groupby(["regime", "shock"]):
        style: dict[str, Any] = {
            "linestyle": "-" if size > 0 else "--",
            "linewidth": 1.2 + 0.8 * sizes.index(abs(size)),
        }
        ax.plot(own["step"], own["effect"], color=f"C{start}", label=f"regime {start}, {size:+g} sd", **style)
        if "lower" in own:
            ax.fill_between(own["step"], own["lower"], own["upper"], color=f"C{start}", alpha=0.13, linewidth=0)
    ax.set_xlabel(f"periods after a shock to {result.shocked}", parse_math=False)
    ax.set_ylabel(f"effect on {name}", parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.margins(x=0)
    return legend_above(ax, 4)


def plot_correlogram(result: "Correlogram", ax: Axes | None) -> Axes:
    ax, lags = axes_of(ax), result.table.index.to_numpy()
    ax.axhspan(-result.band, result.band, color="0.9", label="white noise")
    ax.bar(lags - 0.2, result.acf, 0.4, label="ACF")
    ax.bar(lags + 0.2, result.pacf, 0.4, label="PACF")
    ax.set_xlabel(f"lag of {result.name}", parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend_above(ax)
