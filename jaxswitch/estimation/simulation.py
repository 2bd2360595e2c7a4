"""New samples from a fit, as data frames."""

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
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.problem import checked_seed, padded

MOST_PERIODS = 10_000_000


def _dropped_rows(fit: FittedModel, names: set[str]) -> np.ndarray:
    """Rows that lack an outside series, which only a model of independent rows can drop."""
    design = fit.problem.design
    if not design.independent:
        return np.zeros(0, int)
    return np.flatnonzero(np.isnan(design.values([Variable(name) for name in names])).any((1, 2)))


def _outside_series(
    fit: FittedModel, names: set[str], lead: int, periods: int, given: FrameTable | None, dropped: np.ndarray
) -> dict[str, np.ndarray]:
    """Each outside series over the `lead` rows that supply lags, then the simulated periods."""
    table, only, series = fit.problem.design.table, np.zeros(1, int), {}
    for name in sorted(names):
        fitted = np.delete(table.column(name, only)[:, 0], dropped[dropped >= lead])
        if name not in table.names:
            later = lead + np.arange(1.0, periods + 1)
        else:
            later = fitted[lead:] if given is None else given.column(given.resolve(name), only)[:, 0]
        series[name] = np.concatenate([fitted[:lead], later[:periods]])
        if (available := np.isfinite(np.append(later[:periods], np.nan)).argmin()) < periods:
            raise InputError(
                f"Simulating {periods} periods needs {periods} values of {name!r}, and there are {available}: "
                "pass them as data, or ask for fewer periods."
            )
    return series


def simulate_fit(fit: FittedModel, periods: int | None, seed: int, data: Any) -> pd.DataFrame:
    problem, design = fit.problem, fit.problem.design
    fit.model.require("draw(key, location)", "Simulation")
    given = None if data is None else FrameTable(data)
    first, skip = int(problem.arrays.first[0]), problem.skip
    regressors = [design.regressors[i] for i in fit.spec.regressors]
    columns = [*regressors, *(design.covariates[i] for i in fit.spec.covariates)]
    rebuilt = fit.feedback.rebuilt
    names = {name for column, own in zip(columns, rebuilt) if not own for name, _ in variables_read(column.expression)}
    operands = problem.recursion.operands if fit.feedback.computed else ()
    names |= {name for operand in operands for name, _ in variables_read(operand)}
    dropped = _dropped_rows(fit, names)
    dropped_in_sample = int(((dropped >= first) & (dropped < first + problem.length)).sum())
    default = problem.length - skip - dropped_in_sample if given is None else given.length
    periods = whole_number("periods", default if periods is None else periods, 1, MOST_PERIODS)
    length = skip + periods
    series = _outside_series(fit, names, first + skip, periods, given, dropped)

    expressions = [0.0 if own else column.expression for column, own in zip(columns, rebuilt)] + list(operands)
    y, values = np.zeros((length, *problem.arrays.y.shape[1:])), np.zeros((length, len(expressions), 1))
    y[:skip] = problem.arrays.y[:skip]
    for position, expression in enumerate(expressions):
        values[:, position, 0] = np.broadcast_to(evaluate(expression, series.__getitem__), first + length)[first:]
    x, z, outside = np.split(values, [len(regressors), len(columns)], axis=1)
    arrays = Arrays(y, x, z, np.zeros(1, int), np.full(1, length), np.ones((length, 1), bool))
    template = index_batch(padded(arrays, skip, length), 0)
    feedback = fit.feedback._replace(operands=np.pad(outside[..., 0], [(0, len(template.y) - length), (0, 0)]))
    path = parametric_path(fit.core, np.asarray(checked_seed(seed), np.uint32), template, feedback)

    kept = slice(skip, length)
    with np.errstate(invalid="ignore"):
        if explosive(path.sample.y[kept, ..., None], problem.block.unweighted().y, problem.block.mask).any():
            warnings.warn("The simulated path diverges: the fitted model is explosive.", FitWarning, stacklevel=3)
    drawn, levels = (np.reshape(values[kept], (periods, -1)).T for values in (path.sample.y, path.series))
    frame = {response.name: values for response, values in zip(design.responses, drawn)}
    for response, own, scale, values in zip(design.responses, *problem.recursion[:2], levels):
        if isinstance(own, Variable) and not isinstance(response.expression, Variable):
            frame[own.name] = values / scale
    frame |= {name: values[first + skip :] for name, values in series.items()}
    frame["regime" + "_" * ("regime" in frame)] = path.regimes[kept]
    return pd.DataFrame(frame)
