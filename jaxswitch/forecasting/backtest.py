"""Forecasts from many past origins, each by a model refitted to what was known there."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.batches import Fits, fit_batch
from jaxswitch.dynamics.predictive import Drawing, Predictive
from jaxswitch.errors import FitWarning, InputError, fraction, whole_number
from jaxswitch.estimation.nodes import nests
from jaxswitch.estimation.settings import Tier
from jaxswitch.forecasting.accuracy import Backtest
from jaxswitch.forecasting.direct import direct_model
from jaxswitch.forecasting.forecast import MOST_STEPS, Plan
from jaxswitch.forecasting.launch import SCENARIOS, Launch
from jaxswitch.forecasting.windows import Windows
from jaxswitch.frames.dates import rows_up_to
from jaxswitch.frames.table import FrameTable
from jaxswitch.hypotheses.tester import Simulation
from jaxswitch.model import Model
from jaxswitch.numerics.batching import blocks, in_parallel
from jaxswitch.numerics.vectors import lane
from jaxswitch.problem import Problem, padded, shared_design
from jaxswitch.report.progress import progress_bar
from jaxswitch.report.text import NAMES, describe, label, listed

MOST_ROWS = 500_000_000  # origins times the rows of the longest window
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


def _named(models: Any) -> dict[str, Any]:
    if not isinstance(models, Mapping | Sequence):
        models = [models.without_switching(), models] if isinstance(models, Model) and models.k > 1 else [models]
    if not models or not all(
        isinstance(m, Model) for m in (models.values() if isinstance(models, Mapping) else models)
    ):
        raise InputError("backtest takes a Model, or a list or dict of them, and then the data.")
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    for name_of in (lambda m: NAMES[m.kind].replace("no switching", "linear"), describe, lambda m: describe(m, True)):
        if len(named := {name_of(model): model for model in models}) == len(models):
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


def _summarised(law: Any, outcomes: np.ndarray, level: float, scales: Any) -> Figures:
    """`law` is that of the outcomes times `scales`."""
    rated, sizes = law.rate(outcomes * scales), np.abs(scales)
    lower, upper = np.sort([law.quantile(0.5 + side * level / 2) / scales for side in (-1, 1)], axis=0)
    return {
        "mean": law.mean / scales,
        "sd": law.variance**0.5 / sizes,
        "lower": lower,
        "upper": upper,
        "pit": np.where(scales > 0, rated["pit"], 1 - rated["pit"]),
        "log_score": rated["log_score"] + np.log(sizes),
        "crps": rated["crps"] / sizes,
    }


def _forecasts(problem: Problem, plan: Plan, setting: Setting, outcomes: np.ndarray) -> tuple[Figures, Fits]:
    model, launch, (table, origins, *_) = problem.models[0], Launch(problem, 0, plan.steps, plan.levels), setting
    lacking = launch.lacking(
        launch.series(table, origins[:1], table.names if plan.method == "two-step" else setting.known)
    )
    if names := [name for name, steps in lacking.items() if steps[-1] > 0 and name not in setting.known]:
        raise InputError(
            f"Forecasts need {listed(names)} after each origin: list what was truly known in advance as known, "
            'or use method="direct" or "two-step".'
        )
    windows = Windows(problem, origins, setting.window)
    fits = fit_batch(model, windows, plan.seed, setting.progress, setting.starts, "auto", None)
    guessed = plan.method == "two-step" and launch.lacking(launch.series(table, origins[:1], setting.known))

    def of_block(own: np.ndarray, wanted: np.ndarray) -> Figures:
        arrays, series = windows.arrays(own), launch.series(table, origins[own], setting.known)
        lanes = np.repeat(own, SCENARIOS) if guessed else own
        if guessed:
            rows = slice(windows.starts[own[0]], origins[own[0]] + 1)
            series = launch.with_scenarios(series, table, rows, plan.x_lags)
        block = problem.nodes[0].own(padded(arrays, problem.skip, fits.batch.length))
        counts = np.broadcast_to(arrays.rows, len(lanes))
        outset = launch.outset(lane(fits.estimate.model, lanes), block, counts, origins[lanes], series)
        drawing = Drawing(plan.paths, plan.keys(origins[lanes], np.arange(len(lanes)) * bool(guessed)))
        law = Predictive(outset, launch.feedback, plan.steps, drawing, plan.levels, bool(guessed))
        figures = _summarised(law, outcomes[own], setting.level, problem.recursion.scales if plan.levels else 1.0)
        return {name: values[wanted] for name, values in figures.items()}

    size, parts = 1 if guessed else int(np.clip(_DRAWS_AT_ONCE // (plan.steps * plan.paths), 1, 32)), []
    with progress_bar(len(origins), "forecast", setting.progress) as bar:
        for part in in_parallel(of_block, blocks(len(origins), size)):
            parts.append(part)
            bar.update(len(part["mean"]))
    lost = ((fits.estimate.tier == Tier.COLLAPSED) | ~np.isfinite(fits.loglike))[:, None, None]
    return {name: np.where(lost, np.nan, np.concatenate([part[name] for part in parts])) for name in parts[0]}, fits


def _of_model(
    problem: Problem, plan: Plan, setting: Setting, steps: list[int], outcomes: np.ndarray
) -> tuple[Figures, list[Fits]]:
    if plan.method != "direct":
        figures, fits = _forecasts(problem, plan, setting, outcomes)
        return {name: values[:, np.subtract(steps, 1)] for name, values in figures.items()}, [fits]
    table, found = setting.table, []
    for step in steps:
        model = direct_model(problem.models[0], step, lambda name: table.resolve(name) in setting.known)
        own = Problem([model], shared_design([model], table))
        found.append(_forecasts(own, plan._replace(steps=step), setting, outcomes[:, :step]))
    return {name: np.stack([own[name][:, -1] for own, _ in found], 1) for name in found[0][0]}, [f for _, f in found]


def _is_within(smaller: Model, larger: Model, table: FrameTable) -> bool:
    try:
        return nests(*Simulation().problem([smaller, larger], table, nested=True).nodes)
    except InputError:  # they cannot even share a sample
        return False


def backtest(
    models: Model | Sequence[Model] | Mapping[str, Model],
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
    progress: bool = True,
) -> Backtest:
    """Refit each model at every origin, forecast, and score. The first model is the benchmark.

    One switching model is compared with its linear form. `horizon` is the last step, or lists the steps.
    Origins run from the date or row `first`, or are the last `origins`, or else the second half. A `window`
    of so many observations rolls; without one the sample expands. `known` lists series that were known in advance.
    """
    named, table = _named(models), FrameTable(data, dates)
    steps = horizon if isinstance(horizon, Iterable) else range(1, whole_number("horizon", horizon, 1, MOST_STEPS) + 1)
    steps = sorted({whole_number("horizon", step, 1, MOST_STEPS) for step in steps})
    design = shared_design(list(named.values()), table)
    plan = Plan(max(steps, default=0), method, paths, seed, x_lags, levels).checked(len(design.responses))
    for model in named.values():
        model.require("draw(key, location)", "A backtest")
        model.require("cdf(y, location)", "A backtest")
    problems = {name: Problem([model], shared_design([model], table)) for name, model in named.items()}
    window = None if window is None else whole_number("window", window, 1, table.length)
    rows = _origins(list(problems.values()), first, origins, window)
    known = [table.resolve(name) for name in ([known] if isinstance(known, str) else known)]
    for name in Launch(next(iter(problems.values())), 0, 1).hidden.intersection(known):
        raise InputError(f"{name} is what is forecast, so it cannot be known in advance.")
    if len(rows) < plan.steps:
        raise InputError(f"The first origin has only {len(rows)} rows after it, too few for step {plan.steps}.")
    setting = Setting(table, rows, window, known, fraction("level", level), starts, progress)

    targets = rows[:, None] + np.arange(1, plan.steps + 1)
    names, expressions = zip(*((response.name, response.expression) for response in design.responses))
    if levels:
        names, expressions = next((own.level_names, own.recursion.series) for own in problems.values())
    actual = design.values(expressions)[: rows[-1] + 2, :, 0]
    outcomes = np.where((targets < len(actual))[..., None], actual[np.minimum(targets, len(actual) - 1)], np.nan)
    scored = outcomes[:, np.subtract(steps, 1)]
    origin, step, response = places = np.nonzero(np.isfinite(scored))
    columns = {
        "response": np.array(names)[response],
        "horizon": np.array(steps)[step],
        "origin": table.frame.index[rows[origin]],
        "date": table.frame.index[rows[origin] + np.array(steps)[step]],
        "actual": scored[places],
    }
    frames, fits, notes = [], {}, []
    for name, problem in problems.items():
        figures, fits[name] = _of_model(problem, plan, setting, steps, outcomes)
        frames.append(pd.DataFrame({"model": name} | columns | {key: v[places] for key, v in figures.items()}))
        if unsure := sum(int((~each.converged).sum()) for each in fits[name]):
            notes.append(f"{unsure} of the refits of {name} did not converge.")
            warnings.warn(notes[-1], FitWarning, stacklevel=2)
    notes += [f"Forecasts use the actual later values of {listed(known)}."] * bool(known)
    benchmark, *others = named
    nested = [name for name in others if _is_within(named[benchmark], named[name], table)]
    scheme = f"{plan.method} forecasts, " + ("expanding sample" if window is None else f"rolling window of {window}")
    return Backtest(pd.concat(frames, ignore_index=True), fits, benchmark, nested, setting.level, scheme, notes)
