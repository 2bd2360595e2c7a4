"""One model, refitted and forecast at each origin of a backtest."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.backtests.windows import Windows
from jaxswitch.bayes.models import Bayesian
from jaxswitch.core.estimation.settings import Status
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.batching import blocks, in_parallel
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import Arrays
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import InputError
from jaxswitch.estimation.batches import fit_batch
from jaxswitch.estimation.problem import Problem, checked_arrays, padded, shared_design
from jaxswitch.forecasting.origin import Forecaster
from jaxswitch.forecasting.plan import Plan
from jaxswitch.models.direct import direct_model
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import counted, progress_bar
from jaxswitch.report.text import listed

_DRAWS_AT_ONCE = 2**22
Figures = dict[str, np.ndarray]  # (origin, step, response)


class Setting(NamedTuple):
    """What the models of a backtest share."""

    table: FrameTable
    origins: np.ndarray
    window: int | None
    known: list[str]
    level: float
    starts: int | None
    progress: bool


def _summarised(distribution: Any, outcomes: np.ndarray, level: float, scales: Any) -> Figures:
    """`law` is that of the outcomes times `scales`."""
    rated, sizes = distribution.rate(outcomes * scales), np.abs(scales)
    lower, upper = np.sort([distribution.quantile(0.5 + side * level / 2) / scales for side in (-1, 1)], axis=0)
    return {
        "mean": distribution.mean / scales,
        "sd": distribution.variance**0.5 / sizes,
        "lower": lower,
        "upper": upper,
        "pit": np.where(scales > 0, rated["pit"], 1 - rated["pit"]),
        "log_score": rated["log_score"] + np.log(sizes),
        "crps": rated["crps"] / sizes,
    }


def _forecasts(
    stated: StatedModel | Bayesian, problem: Problem, plan: Plan, setting: Setting, outcomes: np.ndarray
) -> tuple[Figures, Any]:
    """And the refits: their `Fits`, or a frame of how each origin's chains mixed."""
    launch, (table, origins, *_) = Forecaster(problem, 0, plan.steps, plan.levels), setting
    series = launch.series(table, origins[:1], setting.known)
    lacking = [name for name, steps in launch.lacking(series).items() if steps[-1] > 0 and name not in setting.known]
    guessed = plan.method == "two-step" and bool(lacking)
    if names := [name for name in lacking if not guessed or name not in series]:  # a category cannot be forecast
        other = ', or use method="direct" or "two-step"' * (plan.method == "iterated")
        raise InputError(
            f"Forecasts need {listed(names)} after each origin: list what was truly known in advance as known{other}."
        )
    windows = Windows(problem, origins, setting.window)
    fits, mixing = None, {}
    if isinstance(stated, StatedModel):
        fits = fit_batch(stated, windows, plan.seed, setting.progress, setting.starts, "auto", None)

    def models_at(own: np.ndarray, arrays: Arrays) -> Switching:
        if isinstance(stated, Bayesian):
            posterior = stated.posterior_type(stated, problem, arrays, plan.seed, False)
            mixing[own[0]] = {name: getattr(posterior, name) for name in ("max_rhat", "min_ess", "converged")}
            return posterior.core
        assert fits is not None
        return index_batch(fits.estimate.model, own)

    def of_block(own: np.ndarray, wanted: np.ndarray) -> Figures:
        arrays, series = windows.arrays(own), launch.series(table, origins[own], setting.known)
        if guessed:
            rows = slice(windows.starts[own[0]], origins[own[0]] + 1)
            series = launch.with_scenarios(series, table, rows, plan.x_lags)
        block = launch.spec.own(padded(arrays, problem.skip, windows.longest))
        distribution = launch.distribution(plan, models_at(own, arrays), block, arrays.rows, origins[own], series)
        figures = _summarised(
            distribution, outcomes[own], setting.level, problem.recursion.scales if plan.levels else 1.0
        )
        return {name: values[wanted] for name, values in figures.items()}

    if fits is None:
        checked_arrays(windows, problem.specs, np.zeros(1, int))
    size = 1 if guessed or fits is None else int(np.clip(_DRAWS_AT_ONCE // (plan.steps * plan.paths), 1, 32))
    with progress_bar(len(origins), "forecast", setting.progress) as bar:
        parts = list(counted(in_parallel(of_block, blocks(len(origins), size)), bar, lambda part: len(part["mean"])))
    figures = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if fits is None:
        return figures, pd.DataFrame([mixing[i] for i in range(len(origins))])
    lost = ((fits.estimate.status == Status.COLLAPSED) | ~np.isfinite(fits.loglike))[:, None, None]
    return {name: np.where(lost, np.nan, values) for name, values in figures.items()}, fits


def forecasts_of(
    stated: StatedModel | Bayesian,
    problem: Problem,
    plan: Plan,
    setting: Setting,
    steps: list[int],
    outcomes: np.ndarray,
) -> tuple[Figures, list[Any]]:
    if plan.method != "direct":
        figures, fits = _forecasts(stated, problem, plan, setting, outcomes)
        return {name: values[:, np.subtract(steps, 1)] for name, values in figures.items()}, [fits]
    if isinstance(stated, Bayesian):
        raise InputError('A Bayesian model forecasts by method="iterated" or "two-step".')
    table, found = setting.table, []
    for step in steps:
        model = direct_model(problem.models[0], step, lambda name: table.resolve(name) in setting.known)
        own = Problem([model], shared_design([model], table))
        found.append(_forecasts(model, own, plan._replace(steps=step), setting, outcomes[:, :step]))
    return {name: np.stack([own[name][:, -1] for own, _ in found], 1) for name in found[0][0]}, [f for _, f in found]
