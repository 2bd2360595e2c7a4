"""Forecasts from the end of a fit's sample."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.forecasting.impulses import FAR
from jaxswitch.core.forecasting.predictive import Predictive
from jaxswitch.core.inference.draws import pool_of
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.later import labels_of, with_later
from jaxswitch.data.periods import label
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import FitWarning, InputError, one_of, true_or_false
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.forecasting.origin import SCENARIOS, Forecaster
from jaxswitch.forecasting.plan import Plan
from jaxswitch.forecasting.refits import refits
from jaxswitch.forecasting.results import Forecast
from jaxswitch.inference.tester import fixed_series_note
from jaxswitch.models.direct import direct_model
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed

Refit = Callable[[StatedModel, FrameTable, int], FittedModel]  # from a model, its data and a seed


def _refuse_lacking(lacking: dict[str, list[int]], index: pd.Index, origin: int, plan: Plan) -> None:
    if lacking:
        labels = labels_of(index, 0, origin + 1 + plan.steps)
        spans = {name: dict.fromkeys(label(labels[origin + own[i]]) for i in (0, -1)) for name, own in lacking.items()}
        needs = listed([f"{name} for {' to '.join(span)}" for name, span in spans.items()])
        other = ', or use method="direct" or "two-step"' * (plan.method == "iterated")
        raise InputError(f"This forecast needs {needs}: pass the values as data{other}.")


def _predictive(
    fit: FittedModel, table: FrameTable, plan: Plan, resampled: bool, models: Switching | None, notes: list[str]
) -> Predictive:
    problem, origin = fit.problem, fit.problem.last_row
    launch = Forecaster(problem, fit.position, plan.steps, plan.levels)
    if table is not problem.design.table:
        problem.design.on(table)  # adds the dummies
    series = launch.series(table, np.array([origin]), table.names)
    if guessed := plan.method == "two-step" and list(launch.lacking(series)):
        series = launch.with_scenarios(series, table, slice(origin + 1), plan.x_lags)
        notes.append(
            f"The future of {listed(guessed)} is forecast from {plan.x_lags} of its own lags, with its errors."
        )
    _refuse_lacking(launch.lacking(series), table.frame.index, origin, plan)
    block = launch.spec.own(problem.block)
    shocks = pool_of(index_batch(fit.core, None), block) if resampled else None
    models = index_batch(fit.core, None) if models is None else models
    distribution = launch.distribution(
        plan, models, block, np.array([problem.length]), np.array([origin]), series, shocks
    )
    if not np.isfinite(distribution.outset.past).all():
        raise InputError("This forecast needs a recent value of the response that is missing.")
    return distribution


def _with_future(fit: FittedModel, data: Any) -> FrameTable:
    design, reads = fit.problem.design, fit.model.reads
    lagged = {design.table.resolve(name) for name, lag in reads if lag or fit.model.error_ar}
    unread = set(design.table.names) - lagged - design.response_variables
    table = with_later(fit.problem.frame, fit.problem.last_row + 1, data, unread)
    table.check([table.resolve(name) for name, _ in reads], in_order=False)
    return table


def _direct_fits(fit: FittedModel, table: FrameTable, plan: Plan, refit: Refit) -> list[FittedModel]:
    stop = fit.problem.last_row + 1
    known = table.frame.iloc[stop : stop + plan.steps].notna().sum() == plan.steps
    responses = fit.problem.design.response_variables

    def is_known(name: str) -> bool:
        return table.resolve(name) not in responses and bool(known.iloc[table.names.index(table.resolve(name))])

    models = [direct_model(fit.model, step, is_known) for step in range(1, plan.steps + 1)]
    fits = {repr(model): model for model in models}
    frame, weights = fit.problem.frame.iloc[:stop], fit.problem.design.table.weighting
    fits = {key: refit(model, FrameTable(frame).with_weighting(weights), plan.seed) for key, model in fits.items()}
    return [fits[repr(model)] for model in models]


def _divergence(forecast: Forecast, history: pd.DataFrame) -> list[str]:
    low, high = (end(history.to_numpy(), axis=0)[:, None] for end in (np.nanmin, np.nanmax))
    reach = FAR * (high - low) * np.arange(1, len(forecast.index) + 1)[:, None, None] ** 0.5
    values = forecast.drawn if forecast.exact_steps() < len(forecast.index) else forecast.means[..., None]
    with np.errstate(invalid="ignore"):
        if (np.abs(np.stack([values.min(-1), values.max(-1)], -1) - low) < reach).all():
            return []
        far = ~(np.abs(values - low) < reach).all(1)
    what = "The forecast diverges" if far.shape[1] == 1 else f"{far.any(0).sum():,} of {far.shape[1]:,} paths diverge"
    advice = ": the fit's stability() says why" * hasattr(forecast.fits[0], "stability")
    return [f"{what} from step {far.any(1).argmax() + 1}{advice}."]


def forecast(
    fit: Any,
    plan: Plan,
    data: Any,
    shocks: str = "model",
    uncertainty: bool = False,
    averaged: Switching | None = None,
    refit: Refit | None = None,
) -> Forecast:
    """Of a `FittedModel`; or of a posterior, whose draws are the lanes of `averaged`. Direct forecasts need `refit`."""
    problem, notes = fit.problem, []
    plan, stop = plan.checked(len(problem.design.responses)), problem.last_row + 1
    uncertainty = true_or_false("uncertainty", uncertainty)
    resampled = one_of("shocks", shocks, ("model", "normal", "resampled")) == "resampled"
    if (resampled and not fit.core.resamples) or (shocks.lower() == "normal" and fit.model.family_name != "Gaussian"):
        raise InputError(f'This model has no errors to draw as shocks="{shocks}": use shocks="model".')
    fit.model.require("draw(key, location)", "A forecast")
    table = problem.design.table if data is None else _with_future(fit, data)
    index, history, scales = labels_of(table.frame.index, stop, plan.steps), problem.responses, 1.0
    if plan.levels:
        names, scales = problem.level_names, problem.recursion.scales
        levels = problem.design.values(problem.recursion.series)[stop - len(history) : stop, :, 0]
        history = pd.DataFrame(levels, history.index, names)
    fits = _direct_fits(fit, table, plan, refit) if refit and plan.method == "direct" else [fit]
    plans = [plan._replace(steps=step) for step in range(plan.steps + 1 - len(fits), plan.steps + 1)]
    distributions = []
    for each, own in zip(fits, plans):
        models, said = refits(each, SCENARIOS, plan.seed) if uncertainty else (averaged, [])
        distributions.append(_predictive(each, table, own, resampled, models, notes))
        notes += said
    if uncertainty:
        notes += [f"The parameters vary as in {SCENARIOS} bootstrap refits.", *fixed_series_note(problem)]
    method = plan.method if averaged is None else "model-averaged"
    result = Forecast(distributions, index, history, scales, method, fits, notes)
    for doubt in _divergence(result, history):
        warnings.warn(doubt, FitWarning, stacklevel=3)
        notes.append(doubt)
    return result
