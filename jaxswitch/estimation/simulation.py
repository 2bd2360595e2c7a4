"""Simulate new samples from a fit, as data frames."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.inference.draws import explosive, parametric_path
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import Arrays
from jaxswitch.data.table import FrameTable
from jaxswitch.data.terms import Variable, evaluate, variables_read
from jaxswitch.errors import FitWarning, InputError, whole_number
from jaxswitch.estimation.blocks import padded
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.options import checked_seed

MOST_PERIODS = 10_000_000


def _dropped_rows(fit: FittedModel, names: set[str]) -> np.ndarray:
    """Return the rows that lack one of these exogenous variables. Only a model of independent rows drops any."""
    design = fit.problem.design
    if not design.independent:
        return np.zeros(0, int)
    return np.flatnonzero(np.isnan(design.values([Variable(name) for name in names])).any((1, 2)))


def _exogenous_series(
    fit: FittedModel, names: set[str], lead: int, periods: int, given: FrameTable | None, dropped: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each exogenous variable over the `lead` rows that supply lags, and then the simulated periods."""
    table, first_sample, series = fit.problem.design.table, np.zeros(1, int), {}
    for name in sorted(names):
        fitted = np.delete(table.column(name, first_sample)[:, 0], dropped[dropped >= lead])
        if name not in table.names:  # the term time, which counts the rows
            later = lead + np.arange(1.0, periods + 1)
        else:
            later = fitted[lead:] if given is None else given.column(given.resolve(name), first_sample)[:, 0]
        series[name] = np.concatenate([fitted[:lead], later[:periods]])
        if (available := np.isfinite(np.append(later[:periods], np.nan)).argmin()) < periods:
            raise InputError(
                f"Simulating {periods} periods needs {periods} values of {name!r}, and there are {available}: "
                "pass them as data, or ask for fewer periods."
            )
    return series


def simulate_fit(fit: FittedModel, periods: int | None, seed: int, data: Any) -> pd.DataFrame:
    """Simulate one sample from a fit. `Fit.simulate` describes the options."""
    problem, design = fit.problem, fit.problem.design
    fit.model.require("draw(key, location)", "Simulation")
    given = None if data is None else FrameTable(data)
    first, skip = int(problem.arrays.first[0]), problem.skip
    regressors = [design.regressors[i] for i in fit.spec.reads.x]
    columns = [*regressors, *(design.covariates[i] for i in fit.spec.covariates)]
    rebuilt = fit.feedback.rebuilt
    names = {
        name
        for column, is_rebuilt in zip(columns, rebuilt)
        if not is_rebuilt
        for name, _ in variables_read(column.expression)
    }
    operands = problem.recursion.operands if fit.feedback.computed else ()
    names |= {name for operand in operands for name, _ in variables_read(operand)}
    dropped = _dropped_rows(fit, names)
    dropped_in_sample = int(((dropped >= first) & (dropped < first + problem.length)).sum())
    default = problem.length - skip - dropped_in_sample if given is None else given.length
    periods = whole_number("periods", default if periods is None else periods, 1, MOST_PERIODS)
    length = skip + periods
    series = _exogenous_series(fit, names, first + skip, periods, given, dropped)

    # Columns that depend on past responses start at zero, and the simulation fills them in.
    expressions = [0.0 if is_rebuilt else column.expression for column, is_rebuilt in zip(columns, rebuilt)]
    expressions += operands
    y, values = np.zeros((length, *problem.arrays.y.shape[1:])), np.zeros((length, len(expressions), 1))
    y[:skip] = problem.arrays.y[:skip]
    for position, expression in enumerate(expressions):
        values[:, position, 0] = np.broadcast_to(evaluate(expression, series.__getitem__), first + length)[first:]
    x, z, operand_values = np.split(values, [len(regressors), len(columns)], axis=1)
    arrays = Arrays(y, x, z, np.zeros(1, int), np.full(1, length), np.ones((length, 1), bool))
    template = index_batch(padded(arrays, skip, length), 0)
    feedback = fit.feedback._replace(operands=np.pad(operand_values[..., 0], [(0, len(template.y) - length), (0, 0)]))
    path = parametric_path(fit.core, np.asarray(checked_seed(seed), np.uint32), template, feedback)

    kept = slice(skip, length)
    with np.errstate(invalid="ignore"):
        if explosive(path.sample.y[kept, ..., None], problem.block.unweighted().y, problem.block.mask).any():
            warnings.warn("The simulated path diverges: the fitted model is explosive.", FitWarning, stacklevel=3)
    drawn, levels = (np.reshape(values[kept], (periods, -1)).T for values in (path.sample.y, path.series))
    frame = {response.name: values for response, values in zip(design.responses, drawn)}
    recursion = problem.recursion
    for response, level, scale, values in zip(design.responses, recursion.series, recursion.scales, levels):
        if isinstance(level, Variable) and not isinstance(response.expression, Variable):
            frame[level.name] = values / scale
    frame |= {name: values[first + skip :] for name, values in series.items()}
    frame["regime_" if "regime" in frame else "regime"] = path.regimes[kept]
    return pd.DataFrame(frame)


def simulate_panel(fit: FittedModel, periods: int | None, seed: int, data: Any) -> pd.DataFrame:
    """Simulate new responses and regimes for the rows of a panel's fit."""
    if periods is not None or data is not None:
        raise InputError("A panel is simulated on its own rows, without periods or data.")
    fit.model.require("draw(key, location)", "Simulation")
    problem, key = fit.problem, np.asarray(checked_seed(seed), np.uint32)
    path = parametric_path(fit.core, key, fit.spec.select_columns(problem.sample.unweighted()), fit.feedback)
    frame = problem.by_response(path.sample.y).rename_axis(columns=None)
    return frame.assign(**{"regime_" if "regime" in frame else "regime": np.asarray(path.regimes)[problem.used]})
