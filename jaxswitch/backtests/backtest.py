"""Forecasts from many past origins, each by a model refitted to what was known there."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxswitch.backtests.accuracy import Backtest
from jaxswitch.backtests.rolling import Setting, forecasts_of
from jaxswitch.bayes.models import Bayesian
from jaxswitch.core.estimation.specification import nests
from jaxswitch.data.design import ONE_SAMPLE, Design
from jaxswitch.data.periods import label, rows_up_to
from jaxswitch.data.table import FrameTable
from jaxswitch.data.weights import Dates, Weights, weighted
from jaxswitch.errors import FitWarning, InputError, fraction, whole_number
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.forecasting.origin import at_rows
from jaxswitch.forecasting.plan import MOST_STEPS, Plan
from jaxswitch.inference.tester import Simulation
from jaxswitch.models.descriptions import NAMES, describe
from jaxswitch.models.stated import StatedModel, usable_rows
from jaxswitch.report.text import listed

MOST_ROWS = 500_000_000  # origins times the rows of the longest window
Stated = StatedModel | Bayesian


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Bayesian):
        models = [StatedModel(models.formula), models]
    elif not isinstance(models, Mapping | Sequence):
        models = [models.without_switching(), models] if isinstance(models, StatedModel) and models.k > 1 else [models]
    given = list(models.values() if isinstance(models, Mapping) else models)
    if not given or not all(isinstance(model, StatedModel | Bayesian) for model in given):
        raise InputError("backtest takes a Model, or a list or dict of them, and then the data.")
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    for name_of in (lambda m: NAMES[m.kind].replace("no switching", "linear"), describe, lambda m: describe(m, True)):
        if len(named := {m.title if isinstance(m, Bayesian) else name_of(m): m for m in given}) == len(given):
            return named
    raise InputError("Two of the models are alike: name them, in a dict.")


def _origins(problems: Sequence[Problem], first: Any, count: int | None, window: int | None) -> np.ndarray:
    index, stop = problems[0].frame.index, min(problem.last_row for problem in problems)
    begin = max(int(problem.arrays.first[0]) + problem.skip for problem in problems)
    if first is not None and count is not None:
        raise InputError("Give first or origins, not both.")
    if count is not None:
        start = stop - whole_number("origins", count, 1, stop - begin)
    elif (isinstance(first, int | np.integer) and first <= len(index)) or (
        first is not None and index.dtype.kind != "M"
    ):
        start = whole_number("first", first, 1, len(index)) - 1
    elif first is not None:
        start = int(rows_up_to(index, [label(first)], "first")[0]) - 1
    else:
        start = (begin + stop) // 2 if window is None else begin + window - 1
    if not begin <= start < stop:
        raise InputError(f"The first origin must lie from {label(index[begin])} to {label(index[stop - 1])}.")
    if (stop - start) * min(window or stop, stop) > MOST_ROWS:
        raise InputError(f"These windows hold over {MOST_ROWS:,} rows in all: use fewer origins or a shorter window.")
    return np.arange(start, stop)


def _set_aside(design: Design, error_ar: int, targets: np.ndarray) -> np.ndarray:
    """For (origin, step) rows, with an axis for the responses: whether the row or its origin's lags are set aside."""
    if (weighting := design.table.weighting) is None:
        return np.zeros((*targets.shape, 1), bool)
    lags = design.lags_under(error_ar)
    own, with_lags = (weighting.of_rows(design.table, ONE_SAMPLE, each) for each in ((), lags))
    return (at_rows(own, targets) == 0) | (at_rows(with_lags, targets[:, :1]) == 0)


def _is_within(smaller: Stated, larger: Stated, table: FrameTable) -> bool:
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
    paths: int = 2000,
    seed: int = 0,
    starts: int | None = None,
    dates: str | None = None,
    exclude: Dates = None,
    weights: Weights = None,
    progress: bool = True,
) -> Backtest:
    """Refit each model at every origin, forecast, and score. The first model is the benchmark.

    One switching model is compared with its linear form. `horizon` is the last step, or lists the steps.
    Origins run from the date or row `first`, or are the last `origins`, or else the second half. A `window`
    of so many observations rolls; without one the sample expands. `known` lists series that were known in advance.
    Dates in `exclude` enter no refit, and no forecast of them or from them is scored.
    """
    stated, table = _named(models), weighted(FrameTable(data, dates), exclude, weights)
    if weights is not None and any(isinstance(each, Bayesian) for each in stated.values()):
        raise InputError("A Bayesian model takes no weights: set rows aside with exclude.")
    named = {name: each.model if isinstance(each, Bayesian) else each for name, each in stated.items()}
    steps = horizon if isinstance(horizon, Iterable) else range(1, whole_number("horizon", horizon, 1, MOST_STEPS) + 1)
    steps = sorted({whole_number("horizon", step, 1, MOST_STEPS) for step in steps})
    table.check((), in_order=True)
    table = usable_rows(list(named.values()), table)
    design = shared_design(list(named.values()), table)
    plan = Plan(max(steps, default=0), method, paths, seed, x_lags, levels).checked(len(design.responses))
    for model in named.values():
        model.require("draw(key, location)", "A backtest")
        model.require("cdf(y, location)", "A backtest")
    problems = {name: Problem([model], shared_design([model], table)) for name, model in named.items()}
    window = None if window is None else whole_number("window", window, 1, table.length)
    rows = _origins(list(problems.values()), first, origins, window)
    known = [table.resolve(name) for name in ([known] if isinstance(known, str) else known)]
    for name in design.response_variables.intersection(known):
        raise InputError(f"{name} is what is forecast, so it cannot be known in advance.")
    if len(rows) < plan.steps:
        raise InputError(f"The first origin has only {len(rows)} rows after it, too few for step {plan.steps}.")
    setting = Setting(table, rows, window, known, fraction("level", level), starts, progress)

    targets = rows[:, None] + np.arange(1, plan.steps + 1)
    names, expressions = zip(*((response.name, response.expression) for response in design.responses))
    if levels:
        names, expressions = next((own.level_names, own.recursion.series) for own in problems.values())
    outcomes = at_rows(design.values(expressions)[: rows[-1] + 2, :, 0], targets)
    spoilt = _set_aside(design, max(problem.skip for problem in problems.values()), targets) & np.isfinite(outcomes)
    outcomes[spoilt] = np.nan
    scored = outcomes[:, np.subtract(steps, 1)]
    if not np.isfinite(scored).any():
        raise InputError("No forecast has an outcome to score it by.")
    origin, step, response = places = np.nonzero(np.isfinite(scored))
    columns = {
        "response": np.array(names)[response],
        "horizon": np.array(steps)[step],
        "origin": table.frame.index[rows[origin]],
        "date": table.frame.index[rows[origin] + np.array(steps)[step]],
        "actual": scored[places],
    }
    benchmark_problem = next(iter(problems.values()))
    frames, fits, notes = [], {}, benchmark_problem.deciding_note + benchmark_problem.holiday_note
    for name, problem in problems.items():
        figures, fits[name] = forecasts_of(stated[name], problem, plan, setting, steps, outcomes)
        frames.append(pd.DataFrame({"model": name} | columns | {key: v[places] for key, v in figures.items()}))
        if unsure := sum(int((~each.converged).sum()) for each in fits[name]):
            notes.append(f"{unsure} of the refits of {name} did not converge.")
            warnings.warn(notes[-1], FitWarning, stacklevel=2)
    if unscored := spoilt[:, np.subtract(steps, 1)].sum():
        notes.append(f"{unscored} forecasts of or from dates that are set aside are not scored.")
    notes += [f"Forecasts use the actual later values of {listed(known)}."] * bool(known)
    benchmark, *others = named
    nested = [name for name in others if _is_within(stated[benchmark], stated[name], table)]
    scheme = f"{plan.method} forecasts, " + ("expanding sample" if window is None else f"rolling window of {window}")
    return Backtest(pd.concat(frames, ignore_index=True), fits, benchmark, nested, setting.level, scheme, notes)
