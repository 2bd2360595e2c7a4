"""Forecasts from the end of a fit's sample."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.forecasting.impulses import DIVERGENCE_FACTOR
from jaxswitch.core.forecasting.predictive import Predictive
from jaxswitch.core.inference.draws import pool_of
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.later import append_rows, labels_of
from jaxswitch.data.periods import label
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import FitWarning, InputError, one_of, true_or_false
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.forecasting.origin import SCENARIOS, Forecaster
from jaxswitch.forecasting.plan import ForecastOptions
from jaxswitch.forecasting.refits import bootstrap_refits
from jaxswitch.forecasting.results import Forecast
from jaxswitch.inference.tester import exogeneity_note
from jaxswitch.models.direct import direct_model
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed

Refit = Callable[[StatedModel, FrameTable, int], FittedModel]  # (model, data, seed) -> fit


def _refuse_missing(missing: dict[str, list[int]], index: pd.Index, origin: int, plan: ForecastOptions) -> None:
    """Raise an error that names the columns and dates, if the forecast needs values that the data do not have."""
    if not missing:
        return
    labels, needs = labels_of(index, 0, origin + 1 + plan.steps), []
    for name, steps in missing.items():
        first, last = label(labels[origin + steps[0]]), label(labels[origin + steps[-1]])
        needs.append(f"{name} for {first}" if first == last else f"{name} for {first} to {last}")
    alternative = ', or use method="direct" or "two-step"' if plan.method == "iterated" else ""
    raise InputError(f"This forecast needs {listed(needs)}: pass the values as data{alternative}.")


def _predictive(
    fit: FittedModel, table: FrameTable, plan: ForecastOptions, resampled: bool, models: Switching | None, states: Any
) -> tuple[Predictive, list[str]]:
    """Return the predictive distribution from the last row of the fit's sample, and notes for the user.

    If `models` is given, the distribution is the mixture over that batch and not that of the fitted parameters.
    """
    problem, origin, notes = fit.problem, fit.problem.last_row, []
    forecaster = Forecaster(problem, fit.position, plan.steps, plan.levels)
    if table is not problem.design.table:
        problem.design.on(table)  # called for its side effect: it adds the dummy columns to the table
    series = forecaster.series(table, np.array([origin]), table.names)
    if plan.method == "two-step" and (missing := list(forecaster.missing_steps(series))):
        series = forecaster.with_scenarios(series, table, slice(origin + 1), plan.x_lags)
        notes.append(
            f"The future of {listed(missing)} is forecast from {plan.x_lags} of its own lags, with its errors."
        )
    _refuse_missing(forecaster.missing_steps(series), table.frame.index, origin, plan)

    block, fitted = forecaster.spec.select_columns(problem.block), index_batch(fit.core, None)
    residuals = pool_of(fitted, block) if resampled else None
    models = fitted if models is None else models
    distribution = forecaster.distribution(
        plan, models, block, np.array([problem.length]), np.array([origin]), series, residuals, states
    )
    if not np.isfinite(distribution.origin.past).all():
        raise InputError("This forecast needs a recent value of the response that is missing.")
    return distribution, notes


def _with_future(fit: FittedModel, data: Any) -> FrameTable:
    """Return the fit's data followed by the future values of exogenous variables in `data`."""
    design, reads = fit.problem.design, fit.model.reads
    lagged = {design.table.resolve(name) for name, lag in reads if lag or fit.model.error_ar}
    past_not_needed = set(design.table.names) - lagged - design.response_variables
    table = append_rows(fit.problem.frame, fit.problem.last_row + 1, data, past_not_needed)
    table.check([table.resolve(name) for name, _ in reads], in_order=False)
    return table


def _direct_fits(fit: FittedModel, table: FrameTable, plan: ForecastOptions, refit: Refit) -> list[FittedModel]:
    """Fit the direct model of each step. Steps with the same model share one fit."""
    stop = fit.problem.last_row + 1
    has_all_steps = table.frame.iloc[stop : stop + plan.steps].notna().sum() == plan.steps
    responses = fit.problem.design.response_variables

    def is_known(name: str) -> bool:
        column = table.resolve(name)
        return column not in responses and bool(has_all_steps.iloc[table.names.index(column)])

    models = [direct_model(fit.model, step, is_known) for step in range(1, plan.steps + 1)]
    distinct = {repr(model): model for model in models}
    frame, weights = fit.problem.frame.iloc[:stop], fit.problem.design.table.weighting
    fits = {key: refit(model, FrameTable(frame).with_weighting(weights), plan.seed) for key, model in distinct.items()}
    return [fits[repr(model)] for model in models]


def _divergence(forecast: Forecast) -> str | None:
    """Say from which step the forecast diverges, or return None if it does not.

    The limit is a multiple of the data's range, and widens with the square root of the step, as a random walk's
    spread does. The simulated paths are checked, or only the mean if it is exact at every step.
    """
    history, steps = forecast.history.to_numpy(), len(forecast.index)
    low, high = np.nanmin(history, axis=0)[:, None], np.nanmax(history, axis=0)[:, None]
    limit = DIVERGENCE_FACTOR * (high - low) * np.arange(1, steps + 1)[:, None, None] ** 0.5
    values = forecast.drawn if forecast.exact_steps() < steps else forecast.means[..., None]
    with np.errstate(invalid="ignore"):
        # The extremes settle the usual case without copies of the paths, which can take 400 MB each.
        extremes = np.stack([values.min(-1), values.max(-1)], -1)
        if (np.abs(extremes - low) < limit).all():
            return None
        diverged = ~(np.abs(values - low) < limit).all(1)  # (step, path); NaN counts as diverged
    paths = diverged.shape[1]
    subject = "The forecast diverges" if paths == 1 else f"{diverged.any(0).sum():,} of {paths:,} paths diverge"
    return f"{subject} from step {diverged.any(1).argmax() + 1}"


def forecast(
    fit: Any,
    plan: ForecastOptions,
    data: Any,
    shocks: str = "model",
    uncertainty: bool = False,
    averaged: Switching | None = None,
    refit: Refit | None = None,
    states: np.ndarray | None = None,
) -> Forecast:
    """Forecast from the end of the sample, and warn if the forecast diverges.

    Args:
        fit: A `FittedModel`, or a posterior.
        plan: The horizon, method and simulation options, not yet validated.
        data: Future values of the exogenous variables, or None.
        shocks: "model" or "normal" to draw errors from the model's family, or "resampled" for its residuals.
        uncertainty: Whether to mix over bootstrap refits, to allow for parameter uncertainty.
        averaged: For a posterior, the batch of its draws that the forecast is averaged over.
        refit: The function that fits each step's model. Only a direct forecast needs it.
        states: The distribution of the chain's state at the origin, if more than this sample informs it.
    """
    problem = fit.problem
    plan = plan.checked(len(problem.design.responses))
    uncertainty = true_or_false("uncertainty", uncertainty)
    resampled = one_of("shocks", shocks, ("model", "normal", "resampled")) == "resampled"
    if (resampled and not fit.core.resamples) or (shocks.lower() == "normal" and not fit.core.family.is_normal):
        raise InputError(f'This model has no errors to draw as shocks="{shocks}": use shocks="model".')
    fit.model.require("draw(key, location)", "A forecast")

    table, stop = problem.design.table if data is None else _with_future(fit, data), problem.last_row + 1
    index = labels_of(table.frame.index, stop, plan.steps)
    history, scales = problem.responses, 1.0
    if plan.levels:
        names, scales = problem.level_names, problem.recursion.scales
        levels = problem.design.values(problem.recursion.series)[stop - len(history) : stop, :, 0]
        history = pd.DataFrame(levels, history.index, names)

    if refit and plan.method == "direct":
        fits, horizons = _direct_fits(fit, table, plan, refit), range(1, plan.steps + 1)
    else:
        fits, horizons = [fit], [plan.steps]
    distributions, notes = [], []
    for step_fit, steps in zip(fits, horizons):
        models, refit_notes = bootstrap_refits(step_fit, SCENARIOS, plan.seed) if uncertainty else (averaged, [])
        distribution, scenario_notes = _predictive(
            step_fit, table, plan._replace(steps=steps), resampled, models, states
        )
        distributions.append(distribution)
        notes += scenario_notes + refit_notes
    if uncertainty:
        notes += [f"The parameters vary as in {SCENARIOS} bootstrap refits.", *exogeneity_note(problem)]

    method = plan.method if averaged is None else "model-averaged"
    result = Forecast(distributions, index, history, scales, method, fits, notes)
    if divergence := _divergence(result):
        advice = ": the fit's stability() says why" if averaged is None else ""  # a posterior has no stability()
        result.notes.append(f"{divergence}{advice}.")
        warnings.warn(result.notes[-1], FitWarning, stacklevel=3)
    return result
