"""Forecasts from the end of a fit's sample."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.dynamics.impulses import FAR
from jaxswitch.dynamics.predictive import Drawing, Predictive
from jaxswitch.errors import FitWarning, InputError, one_of, whole_number
from jaxswitch.estimation.decoding import residuals
from jaxswitch.forecasting.direct import direct_model
from jaxswitch.forecasting.launch import SCENARIOS, Launch
from jaxswitch.forecasting.refits import refits
from jaxswitch.forecasting.results import Forecast
from jaxswitch.frames.later import with_later
from jaxswitch.frames.table import FrameTable
from jaxswitch.numerics.vectors import lane
from jaxswitch.problem import checked_seed
from jaxswitch.report.text import label, listed

if TYPE_CHECKING:
    from jaxswitch.results import Fit

METHODS = ("iterated", "direct", "two-step")
MOST_STEPS, MOST_DIRECT_STEPS = 10_000, 200
MOST_DRAWS = 50_000_000  # steps times paths times responses


class Plan(NamedTuple):
    """How forecasts are made."""

    steps: int
    method: str
    paths: int
    seed: int
    x_lags: int
    levels: bool

    def checked(self, responses: int) -> "Plan":
        method = one_of("method", self.method, METHODS)
        steps = whole_number("The horizon", self.steps, 1, MOST_DIRECT_STEPS if method == "direct" else MOST_STEPS)
        paths = whole_number("paths", self.paths, 2, MOST_DRAWS // steps // responses)
        if self.levels and method == "direct":
            raise InputError("A direct forecast has no paths to add up to levels: model the level itself.")
        x_lags = whole_number("x_lags", self.x_lags, 1, 100)
        return Plan(steps, method, paths, checked_seed(self.seed), x_lags, bool(self.levels))

    def keys(self, origins: np.ndarray, scenarios: np.ndarray | int = 0) -> np.ndarray:
        return np.array(np.broadcast_arrays(self.seed, origins, scenarios), np.uint32)


def _refuse_lacking(lacking: dict[str, list[int]], labels: pd.Index, origin: int, plan: Plan) -> None:
    spans = {name: dict.fromkeys(label(labels[origin + steps[i]]) for i in (0, -1)) for name, steps in lacking.items()}
    if spans:
        needs = listed([f"{name} for {' to '.join(span)}" for name, span in spans.items()])
        other = ', or use method="direct" or "two-step"' * (plan.method == "iterated")
        raise InputError(f"This forecast needs {needs}: pass the values as data{other}.")


def _predictive(
    fit: "Fit", table: FrameTable, plan: Plan, resampled: bool, uncertainty: bool, notes: list[str]
) -> Predictive:
    problem, origin = fit.problem, fit.problem.last_row
    launch = Launch(problem, fit.position, plan.steps, plan.levels)
    problem.design.on(table)  # adds the dummies
    series = launch.series(table, np.array([origin]), table.names)
    if guessed := plan.method == "two-step" and list(launch.lacking(series)):
        series = launch.with_scenarios(series, table, slice(origin + 1), plan.x_lags)
        notes.append(
            f"The future of {listed(guessed)} is forecast from {plan.x_lags} of its own lags, with its errors."
        )
    _refuse_lacking(launch.lacking(series), table.frame.index, origin, plan)
    lanes = np.zeros(SCENARIOS if guessed or uncertainty else 1, int)
    models, said = refits(fit, SCENARIOS, plan.seed) if uncertainty else (lane(lane(fit.core, None), lanes), [])
    notes += said
    outset = launch.outset(models, fit.node.own(problem.block), lanes + problem.length, lanes + origin, series)
    if not np.isfinite(outset.past).all():
        raise InputError("This forecast needs a recent value of the response that is missing.")
    shocks = residuals(fit.core, fit.node.own(problem.sample)) if resampled else None
    drawing = Drawing(plan.paths, plan.keys(lanes + origin, np.arange(len(lanes))), shocks)
    return Predictive(outset, launch.feedback, plan.steps, drawing, plan.levels, len(lanes) > 1)


def _direct_fits(fit: "Fit", table: FrameTable, plan: Plan) -> list["Fit"]:
    stop = fit.problem.last_row + 1
    known = table.frame.iloc[stop : stop + plan.steps].notna().all()
    responses = Launch(fit.problem, fit.position, 1).hidden

    def is_known(name: str) -> bool:
        return table.resolve(name) not in responses and bool(known.iloc[table.names.index(table.resolve(name))])

    models = [direct_model(fit.model, step, is_known) for step in range(1, plan.steps + 1)]
    fits = {repr(model): model for model in models}
    fits = {key: model.fit(fit.problem.frame.iloc[:stop], seed=plan.seed) for key, model in fits.items()}
    return [fits[repr(model)] for model in models]


def _divergence(forecast: Forecast, history: pd.DataFrame) -> list[str]:
    low, high = (end(history.to_numpy(), axis=0)[:, None] for end in (np.nanmin, np.nanmax))
    values = forecast.drawn if forecast.exact_steps() < len(forecast.index) else forecast.means[..., None]
    with np.errstate(invalid="ignore"):
        far = ~(np.abs(values - low) < FAR * (high - low) * np.arange(1, len(values) + 1)[:, None, None] ** 0.5).all(1)
    if not far.any():
        return []
    what = "The forecast diverges" if far.shape[1] == 1 else f"{far.any(0).sum():,} of {far.shape[1]:,} paths diverge"
    return [f"{what} from step {far.any(1).argmax() + 1}: the fit's stability() says why."]


def forecast(fit: "Fit", plan: Plan, data: Any, shocks: str, uncertainty: bool) -> Forecast:
    problem, notes = fit.problem, []
    plan, stop = plan.checked(len(problem.design.responses)), problem.last_row + 1
    resampled = one_of("shocks", shocks, ("model", "normal", "resampled")) == "resampled"
    if (resampled and not fit.core.resamples) or (shocks.lower() == "normal" and fit.model.family_name != "Gaussian"):
        raise InputError(f'This model has no errors to draw as shocks="{shocks}": use shocks="model".')
    fit.model.require("draw(key, location)", "A forecast")
    table, history, scales = with_later(problem.frame, stop, data, plan.steps), fit.responses, 1.0
    if plan.levels:
        names, scales = problem.level_names, problem.recursion.scales
        levels = problem.design.values(problem.recursion.series)[stop - len(history) : stop, :, 0]
        history = pd.DataFrame(levels, history.index, names)
    fits = _direct_fits(fit, table, plan) if plan.method == "direct" else [fit]
    plans = [plan._replace(steps=step) for step in range(plan.steps + 1 - len(fits), plan.steps + 1)]
    laws = [_predictive(each, table, own, resampled, uncertainty, notes) for each, own in zip(fits, plans)]
    notes += [f"The parameters vary as in {SCENARIOS} bootstrap refits."] * bool(uncertainty)
    result = Forecast(laws, table.frame.index[stop : stop + plan.steps], history, scales, plan.method, fits, notes)
    for doubt in _divergence(result, history):
        warnings.warn(doubt, FitWarning, stacklevel=3)
        notes.append(doubt)
    return result
