"""Refit one model at each origin of a backtest, forecast from there, and score the forecasts."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.api.fits import fit_batch
from jaxswitch.backtests.windows import Windows
from jaxswitch.bayes.models import Bayesian
from jaxswitch.core.estimation.settings import Status
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import Arrays
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import InputError
from jaxswitch.estimation.blocks import checked_arrays, padded
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.forecasting.origin import Forecaster
from jaxswitch.forecasting.plan import ForecastOptions
from jaxswitch.forecasting.risk import risk_measures
from jaxswitch.models.direct import direct_model
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import progress_bar, with_progress
from jaxswitch.report.text import listed

_DRAWS_PER_BLOCK = 2**22  # origins times steps times paths
Statistics = dict[str, np.ndarray]  # forecasts and their scores by name, each with shape (origin, step, response)


class BacktestOptions(NamedTuple):
    """The data and options that all models of a backtest share."""

    table: FrameTable
    origins: np.ndarray  # rows of the data
    window: int | None  # the observations in a rolling window, or None for an expanding sample
    known: list[str]  # the columns whose future values were known at each origin
    level: float
    starts: int | None
    progress: bool
    risk: list[float]  # the levels at which risk is forecast


def _statistics(distribution: Any, outcomes: np.ndarray, level: float, scales: Any) -> Statistics:
    """Summarise and score the predictive distribution of `outcomes * scales`, in the units of `outcomes`."""
    scores = distribution.rate(outcomes * scales)  # first, so that the rest reuses its simulated and sorted paths
    lower, upper = distribution.quantile(0.5 - level / 2), distribution.quantile(0.5 + level / 2)
    lower, upper = np.sort([lower / scales, upper / scales], axis=0)  # a negative scale swaps the two
    magnitudes = np.abs(scales)
    return {
        "mean": distribution.mean / scales,
        "sd": distribution.variance**0.5 / magnitudes,
        "lower": lower,
        "upper": upper,
        "pit": np.where(scales > 0, scores["pit"], 1 - scores["pit"]),
        "log_score": scores["log_score"] + np.log(magnitudes),
        "crps": scores["crps"] / magnitudes,
    }


def sums_risk(plan: ForecastOptions) -> bool:
    """Whether risk is that of the steps' sum. A level is a sum already, and a direct forecast has no paths."""
    return not plan.levels and plan.method != "direct"


def _risk(
    distribution: Any, outcomes: np.ndarray, pit: np.ndarray, levels: list[float], summed: bool, scales: Any
) -> Statistics:
    """The measures of risk and the outcomes' PIT, under keys that begin with "risk", with a last axis for the level."""
    if summed:
        distribution, pit = distribution.summed, distribution.summed.pit(outcomes, pit)
    by_level = [risk_measures(distribution, level, scales) | {"pit": pit} for level in levels]
    return {f"risk {name}": np.stack([measures[name] for measures in by_level], -1) for name in by_level[0]}


def _needs_scenarios(forecaster: Forecaster, plan: ForecastOptions, options: BacktestOptions) -> bool:
    """Whether exogenous variables must be forecast at each origin. Raises an error if the method cannot do that."""
    series = forecaster.series(options.table, options.origins[:1], options.known)
    missing = forecaster.missing_steps(series)
    unknown = [name for name, steps in missing.items() if steps[-1] > 0 and name not in options.known]
    # A categorical column is in `series` only through its dummies, and cannot be forecast.
    unavailable = [name for name in unknown if plan.method != "two-step" or name not in series]
    if unavailable:
        alternative = ', or use method="direct" or "two-step"' if plan.method == "iterated" else ""
        raise InputError(
            f"Forecasts need {listed(unavailable)} after each origin: list what was truly known in advance as "
            f"known{alternative}."
        )
    return bool(unknown)


def _forecasts(
    stated: StatedModel | Bayesian,
    problem: Problem,
    plan: ForecastOptions,
    options: BacktestOptions,
    outcomes: np.ndarray,
) -> tuple[Statistics, Any]:
    """Return the statistics of every step up to the plan's horizon, and the refits.

    The refits are a `Fits`, or for a Bayesian model a frame of convergence diagnostics by origin. The statistics
    are NaN at an origin whose refit collapsed or has no finite likelihood.
    """
    table, origins = options.table, options.origins
    forecaster = Forecaster(problem, 0, plan.steps, plan.levels)
    needs_scenarios = _needs_scenarios(forecaster, plan, options)
    windows = Windows(problem, origins, options.window)
    fits, diagnostics = None, {}
    if isinstance(stated, StatedModel):
        fits = fit_batch(stated, windows, plan.seed, options.progress, options.starts, "auto", None)
    else:
        checked_arrays(windows, problem.specs, np.zeros(1, int))  # refuses a first window that cannot be fitted

    def models_at(indices: np.ndarray, arrays: Arrays) -> Switching:
        if isinstance(stated, Bayesian):
            posterior = stated.posterior_type(stated, problem, arrays, plan.seed, False)
            diagnostics[indices[0]] = {name: getattr(posterior, name) for name in ("max_rhat", "min_ess", "converged")}
            return posterior.core
        assert fits is not None
        return index_batch(fits.estimate.model, indices)

    def block_statistics(indices: np.ndarray, wanted: np.ndarray) -> Statistics:
        arrays, series = windows.arrays(indices), forecaster.series(table, origins[indices], options.known)
        if needs_scenarios:
            rows = slice(windows.starts[indices[0]], origins[indices[0]] + 1)
            series = forecaster.with_scenarios(series, table, rows, plan.x_lags)
        block, models = (
            forecaster.spec.select_columns(padded(arrays, problem.skip, windows.longest)),
            models_at(indices, arrays),
        )
        distribution = forecaster.distribution(plan, models, block, arrays.rows, origins[indices], series)
        scales = problem.recursion.scales if plan.levels else 1.0
        statistics = _statistics(distribution, outcomes[indices], options.level, scales)
        if options.risk:
            statistics |= _risk(
                distribution, outcomes[indices], statistics["pit"], options.risk, sums_risk(plan), scales
            )
        return {name: values[wanted] for name, values in statistics.items()}

    if needs_scenarios or fits is None:
        block_size = 1  # the batch axis holds one origin's scenarios or posterior draws
    else:
        block_size = int(np.clip(_DRAWS_PER_BLOCK // (plan.steps * plan.paths), 1, 32))
    with progress_bar(len(origins), "forecast", options.progress) as bar:
        # NumPy sorts and scores the paths, which takes longer than drawing them, so a GPU would only add a transfer.
        results = Schedule.on_cpu(block_size).each_block(block_statistics, len(origins))
        parts = list(with_progress(results, bar, lambda part: len(part["mean"])))
    statistics = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if fits is None:
        return statistics, pd.DataFrame([diagnostics[i] for i in range(len(origins))])
    failed = (fits.estimate.status == Status.COLLAPSED) | ~np.isfinite(fits.loglike)
    return {name: np.where(failed, np.nan, values.T).T for name, values in statistics.items()}, fits


def forecasts_of(
    stated: StatedModel | Bayesian,
    problem: Problem,
    plan: ForecastOptions,
    options: BacktestOptions,
    steps: list[int],
    outcomes: np.ndarray,
) -> tuple[Statistics, list[Any]]:
    """Return one model's statistics at the listed `steps`, and its refits: one batch, or one for each direct step.

    `outcomes` has shape (origin, step, response), with every step up to the plan's horizon.
    """
    if plan.method != "direct":
        statistics, fits = _forecasts(stated, problem, plan, options, outcomes)
        return {name: values[:, np.subtract(steps, 1)] for name, values in statistics.items()}, [fits]
    if isinstance(stated, Bayesian):
        raise InputError('A Bayesian model forecasts by method="iterated" or "two-step".')
    table, by_step, refits = options.table, [], []
    for step in steps:
        model = direct_model(problem.models[0], step, lambda name: table.resolve(name) in options.known)
        step_problem = Problem([model], shared_design([model], table))
        statistics, fits = _forecasts(model, step_problem, plan._replace(steps=step), options, outcomes[:, :step])
        by_step.append(statistics)
        refits.append(fits)
    return {name: np.stack([statistics[name][:, -1] for statistics in by_step], 1) for name in by_step[0]}, refits
