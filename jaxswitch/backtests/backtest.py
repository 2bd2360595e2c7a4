"""Out-of-sample evaluation: forecasts from many past origins, each from a refit to the data available there."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxswitch.backtests.accuracy import Backtest
from jaxswitch.backtests.risk import RiskBacktest
from jaxswitch.backtests.rolling import BacktestOptions, forecasts_of, sums_risk
from jaxswitch.bayes.models import Bayesian
from jaxswitch.core.estimation.specification import nests
from jaxswitch.data.design import ONE_SAMPLE, Design
from jaxswitch.data.periods import label, rows_up_to
from jaxswitch.data.table import FrameTable
from jaxswitch.data.weights import Dates, Weights, weighted
from jaxswitch.errors import FitWarning, InputError, fraction, whole_number
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.forecasting.origin import at_rows
from jaxswitch.forecasting.plan import MAX_STEPS, ForecastOptions
from jaxswitch.forecasting.risk import checked_tail
from jaxswitch.inference.tester import Simulation
from jaxswitch.models.descriptions import NAMES, describe
from jaxswitch.models.stated import GARCH, StatedModel, usable_rows
from jaxswitch.report.text import listed

MAX_ROWS = 500_000_000  # origins times the rows of the longest window
Stated = StatedModel | Bayesian


def _short_name(model: StatedModel) -> str:
    if not model.has_garch:
        return NAMES[model.kind].replace("no switching", "linear")
    return " ".join([NAMES[model.kind]] * (model.k > 1) + [GARCH[model.variance]])


def _by_name(models: Any) -> dict[str, Any]:
    """Return the models by name, with the benchmark first. A lone switching model gets its linear form as benchmark."""
    if isinstance(models, Bayesian):
        models = [StatedModel(models.formula), models]
    elif not isinstance(models, Mapping | Sequence):
        models = [models.without_switching(), models] if isinstance(models, StatedModel) and models.k > 1 else [models]
    given = list(models.values() if isinstance(models, Mapping) else models)
    if not given or not all(isinstance(model, StatedModel | Bayesian) for model in given):
        raise InputError("backtest takes a Model, or a list or dict of them, and then the data.")
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    # Use the shortest names that tell the models apart.
    for name_of in (_short_name, describe, lambda m: describe(m, True)):
        named = {model.title if isinstance(model, Bayesian) else name_of(model): model for model in given}
        if len(named) == len(given):
            return named
    raise InputError("Two of the models are alike: name them, in a dict.")


def _origin_rows(problems: Sequence[Problem], first: Any, count: int | None, window: int | None) -> np.ndarray:
    """Return the forecast origins as rows of the data. They run up to the row before the last that all models have."""
    index, stop = problems[0].frame.index, min(problem.last_row for problem in problems)
    earliest = max(int(problem.arrays.first[0]) + problem.skip for problem in problems)
    if first is not None and count is not None:
        raise InputError("Give first or origins, not both.")
    if count is not None:
        start = stop - whole_number("origins", count, 1, stop - earliest)
    elif first is None:
        start = (earliest + stop) // 2 if window is None else earliest + window - 1
    elif index.dtype.kind != "M" or (isinstance(first, int | np.integer) and first <= len(index)):
        start = whole_number("first", first, 1, len(index)) - 1
    else:  # a date, or an integer too large for a row number, which is read as a year
        start = int(rows_up_to(index, [label(first)], "first")[0]) - 1
    if not earliest <= start < stop:
        raise InputError(f"The first origin must lie from {label(index[earliest])} to {label(index[stop - 1])}.")
    if (stop - start) * min(window or stop, stop) > MAX_ROWS:
        raise InputError(f"These windows hold over {MAX_ROWS:,} rows in all: use fewer origins or a shorter window.")
    return np.arange(start, stop)


def _is_excluded(design: Design, error_ar: int, targets: np.ndarray) -> np.ndarray:
    """Mark the forecasts whose target row has zero weight, or whose first step or the lags that it reads have.

    `targets` holds rows of the data, with shape (origin, step). The result has shape (origin, step, 1).
    """
    weighting = design.table.weighting
    if weighting is None:
        return np.zeros((*targets.shape, 1), bool)
    row_weights = weighting.of_rows(design.table, ONE_SAMPLE, ())
    weights_with_lags = weighting.of_rows(design.table, ONE_SAMPLE, design.lags_under(error_ar))
    return (at_rows(row_weights, targets) == 0) | (at_rows(weights_with_lags, targets[:, :1]) == 0)


def _risk_levels(risk: Any, models: Sequence[StatedModel], plan: ForecastOptions) -> list[float]:
    if risk is None:
        risk = (0.01, 0.05) if any(model.has_garch for model in models) else ()
    levels = sorted({checked_tail(level, plan.paths) for level in np.ravel(risk).tolist()})
    if levels and any(model.is_discrete for model in models):
        raise InputError("A count exceeds its quantile less often than the level says, so its risk cannot be tested.")
    return levels


def _scored_rows(
    actual: np.ndarray, names: Sequence[str], steps: list[int], origins: np.ndarray, index: pd.Index
) -> tuple[tuple[np.ndarray, ...], dict[str, Any]]:
    """Return where the (origin, step, response) outcomes are known, and the columns that describe those forecasts."""
    origin, step, response = scored = np.nonzero(np.isfinite(actual))
    horizons = np.array(steps)[step]
    dates = {"origin": index[origins[origin]], "date": index[origins[origin] + horizons]}
    return scored, {"response": np.array(names)[response], "horizon": horizons, **dates, "actual": actual[scored]}


def _is_nested(smaller: Stated, larger: Stated, table: FrameTable) -> bool:
    if isinstance(smaller, Bayesian) or isinstance(larger, Bayesian):
        return False
    try:
        return nests(*Simulation().problem([smaller, larger], table, nested=True).specs)
    except InputError:  # they cannot even share a sample
        return False


def backtest(
    models: Stated | Sequence[Stated] | Mapping[str, Stated],
    data: Any,
    *,
    horizon: int | Iterable[int] = 1,
    first: Any = None,
    origins: int | None = None,
    window: int | None = None,
    method: Literal["iterated", "direct", "two-step"] = "iterated",
    known: str | Sequence[str] = (),
    levels: bool = False,
    x_lags: int = 1,
    level: float = 0.9,
    risk: float | Sequence[float] | None = None,
    paths: int = 2000,
    seed: int = 0,
    starts: int | None = None,
    dates: str | None = None,
    exclude: Dates = None,
    weights: Weights = None,
    progress: bool = True,
) -> Backtest:
    """Refit each model at every forecast origin, forecast from there, and score the forecasts against the outcomes.

    Args:
        models: A list of models, or a dict of them by name, in which the first is the benchmark. A single switching
            model is compared with its linear form. A Bayesian model is sampled afresh at each origin.
        data: One sample, with its rows in time order.
        horizon: The last step to score, or a list of the steps.
        first: The first origin, as a date or as a row number counted from 1. Without `first` or `origins`, origins
            cover the second half of the sample, or start at the first full `window`.
        origins: The number of origins, taken from the end of the sample. It cannot be given with `first`.
        window: The number of observations in a rolling estimation window. By default the sample expands.
        method: "iterated" runs each model forward, "direct" fits a model for each step, and "two-step" first
            forecasts the exogenous variables.
        known: The exogenous variables whose future values were known at each origin, such as calendar dummies.
        levels: Whether to forecast and score y where the response is a difference of y.
        x_lags: The order of the autoregressions that forecast exogenous variables in the two-step method.
        level: The nominal coverage of the prediction intervals.
        risk: The levels at which to forecast and test value at risk and expected shortfall, such as 0.01. By default
            they are 0.01 and 0.05 if a model has GARCH errors, and otherwise there are none.
        paths: The number of simulated paths for each origin.
        seed: The seed for starting values and simulated paths.
        starts: The number of starting values for each refit. By default it is chosen as for a batch of fits.
        dates: The format of the dates, such as "dmy", or the name of their column. By default they are detected.
        exclude: Dates to leave out. They enter no refit, and no forecast of them or from them is scored.
        weights: Weights for the rows in the refits: a column's name, a number for each row, or a mapping from dates
            to weights. A Bayesian model takes none.
        progress: Whether to show progress bars on a terminal.

    Returns:
        A `Backtest` with every forecast, the scores, and tests of equal accuracy against the benchmark.

    References:
        Diebold and Mariano (1995), "Comparing predictive accuracy", Journal of Business & Economic Statistics.
        Clark and West (2007), "Approximately normal tests for equal predictive accuracy in nested models", Journal of
        Econometrics.
    """
    stated, table = _by_name(models), weighted(FrameTable(data, dates), exclude, weights)
    if weights is not None and any(isinstance(model, Bayesian) for model in stated.values()):
        raise InputError("A Bayesian model takes no weights: set rows aside with exclude.")
    regressions = {name: model.model if isinstance(model, Bayesian) else model for name, model in stated.items()}
    steps = horizon if isinstance(horizon, Iterable) else range(1, whole_number("horizon", horizon, 1, MAX_STEPS) + 1)
    steps = sorted({whole_number("horizon", step, 1, MAX_STEPS) for step in steps})
    table.check((), in_order=True)
    table = usable_rows(list(regressions.values()), table)
    design = shared_design(list(regressions.values()), table)
    plan = ForecastOptions(max(steps, default=0), method, paths, seed, x_lags, levels).checked(len(design.responses))
    for model in regressions.values():
        model.require("draw(key, location)", "A backtest")
        model.require("cdf(y, location)", "A backtest")
    problems = {name: Problem([model], shared_design([model], table)) for name, model in regressions.items()}
    benchmark, *rivals = problems
    window = None if window is None else whole_number("window", window, 1, table.length)
    rows = _origin_rows(list(problems.values()), first, origins, window)
    known = [table.resolve(name) for name in ([known] if isinstance(known, str) else known)]
    if known_responses := [name for name in known if name in design.response_variables]:
        raise InputError(f"{known_responses[0]} is what is forecast, so it cannot be known in advance.")
    if len(rows) < plan.steps:
        raise InputError(f"The first origin has only {len(rows)} rows after it, too few for step {plan.steps}.")
    tails = _risk_levels(risk, list(regressions.values()), plan)
    options = BacktestOptions(table, rows, window, known, fraction("level", level), starts, progress, tails)

    # The outcomes have shape (origin, step, response), and are NaN where there is nothing to score.
    targets = rows[:, None] + np.arange(1, plan.steps + 1)
    names, expressions = zip(*((response.name, response.expression) for response in design.responses))
    if levels:
        names, expressions = problems[benchmark].level_names, problems[benchmark].recursion.series
    outcomes = at_rows(design.values(expressions)[: rows[-1] + 2, :, 0], targets)
    error_ar = max(problem.skip for problem in problems.values())
    excluded = _is_excluded(design, error_ar, targets) & np.isfinite(outcomes)
    outcomes[excluded] = np.nan
    actual = outcomes[:, np.subtract(steps, 1)]
    if not np.isfinite(actual).any():
        raise InputError("No forecast has an outcome to score it by.")
    scored, shared_columns = _scored_rows(actual, names, steps, rows, table.frame.index)
    at_risk = (outcomes.cumsum(1) if sums_risk(plan) else outcomes)[:, np.subtract(steps, 1)]
    risk_scored, risk_columns = _scored_rows(at_risk, names, steps, rows, table.frame.index)

    frames, risk_frames, fits = [], [], {}
    notes = problems[benchmark].extreme_rows_note + problems[benchmark].holiday_note
    for name, problem in problems.items():
        statistics, fits[name] = forecasts_of(stated[name], problem, plan, options, steps, outcomes)
        measures = {
            key.removeprefix("risk "): statistics.pop(key) for key in list(statistics) if key.startswith("risk ")
        }
        columns = {column: values[scored] for column, values in statistics.items()}
        frames.append(pd.DataFrame({"model": name} | shared_columns | columns))
        for i, tail in enumerate(tails):
            columns = {column: values[..., i][risk_scored] for column, values in measures.items()}
            columns["violation"] = risk_columns["actual"] < columns["value_at_risk"]
            risk_frames.append(pd.DataFrame({"model": name, "level": tail} | risk_columns | columns))
        if unconverged := sum(int((~batch.converged).sum()) for batch in fits[name]):
            notes.append(f"{unconverged} of the refits of {name} did not converge.")
            warnings.warn(notes[-1], FitWarning, stacklevel=2)
    if unscored := excluded[:, np.subtract(steps, 1)].sum():
        notes.append(f"{unscored} forecasts of or from dates that are set aside are not scored.")
    if known:
        notes.append(f"Forecasts use the actual later values of {listed(known)}.")
    nested = [name for name in rivals if _is_nested(stated[benchmark], stated[name], table)]
    scheme = f"{plan.method} forecasts, " + ("expanding sample" if window is None else f"rolling window of {window}")
    of_risk = RiskBacktest(pd.concat(risk_frames, ignore_index=True), sums_risk(plan), plan.seed) if tails else None
    return Backtest(
        pd.concat(frames, ignore_index=True), fits, benchmark, nested, options.level, scheme, notes, of_risk
    )
