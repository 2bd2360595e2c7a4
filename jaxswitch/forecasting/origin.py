"""From a model's columns to what its forecast starts from, using nothing that the origin does not know."""

from collections.abc import Container
from functools import cached_property

import numpy as np

from jaxswitch.core.forecasting.impulses import Record
from jaxswitch.core.forecasting.origin import ForecastOrigin, origin_of
from jaxswitch.core.forecasting.predictive import Drawing, Predictive
from jaxswitch.core.inference.draws import Pool
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import ONE_SAMPLE, Column
from jaxswitch.data.table import DataTable, source_of
from jaxswitch.data.terms import evaluate, reach
from jaxswitch.errors import InputError
from jaxswitch.estimation.problem import Problem
from jaxswitch.forecasting.plan import Plan

SCENARIOS = 256
Series = dict[str, np.ndarray]  # (row, lane), from `lead` rows up to the origin to the last step


def at_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """NaN outside the data."""
    found = values[np.clip(rows, 0, len(values) - 1)]
    found[(rows < 0) | (rows >= len(values))] = np.nan
    return found


def _own_forecast(values: np.ndarray, steps: int, lags: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """By a direct autoregression for each step: the forecasts, and their (origin, step) errors in the sample."""
    origins = np.arange(len(values))[:, None]
    x = np.column_stack([np.ones(len(values)), at_rows(values, origins - np.arange(lags))])
    y = at_rows(values, origins + 1 + np.arange(steps))
    used = np.isfinite(x.sum(1, keepdims=True)) & np.isfinite(y)
    if used.all(1).sum() < lags + 10 or not np.isfinite(x[-1]).all():
        raise InputError(f"Too few recent values of {name} to forecast it {steps} steps from {lags} of its lags.")
    slopes = np.array([np.linalg.lstsq(x[rows], column[rows])[0] for rows, column in zip(used.T, y.T)]).T
    return x[-1] @ slopes, y - x @ slopes


class Forecaster:
    """One model of a problem, for a horizon. Origins are rows of the data."""

    def __init__(self, problem: Problem, position: int, steps: int, levels: bool = False) -> None:
        self.problem, self.steps, self.spec = problem, steps, problem.specs[position]
        design, spec = problem.design, self.spec
        self.columns = [design.regressors[i] for i in spec.regressors] + [design.covariates[i] for i in spec.covariates]
        self.response_variables = design.response_variables
        own = [
            [lag for name, lag in reach(column.expression) if name in self.response_variables]
            for column in self.columns
        ]
        self.feedback = Feedback.none(spec.template, len(spec.regressors), len(spec.covariates))
        # Where the data hold every lag that is needed, any function of them will do.
        needed = levels or any(lag < steps for lags in own for lag in lags)
        try:
            feedback = spec.own(problem.feedback)
        except InputError as error:
            if needed:
                raise InputError(f'{error} A forecast by method="direct" has no such need.') from None
        else:
            if needed or any(rebuilt and not lags for rebuilt, lags in zip(feedback.rebuilt, own)):
                self.feedback = feedback
        outside = [column for column, rebuilt in zip(self.columns, self.feedback.rebuilt) if not rebuilt]
        computed = self.feedback.computed
        used = set().union(*(each.operands for each in (*computed.x, *computed.z) if each)) if computed else ()
        self.operands = [own if i in used else 0.0 for i, own in enumerate(problem.recursion.operands if used else ())]
        self.reads = sorted(set().union(*map(reach, [*(column.expression for column in outside), *self.operands])))
        self.lead = max([1, *(lag for _, lag in self.reads)])

    def series(self, table: DataTable, origins: np.ndarray, known: Container[str]) -> Series:
        """After the origin only time and `known` columns have values."""
        rows, series = origins + np.arange(1 - self.lead, self.steps + 1)[:, None], {}
        for name in dict(self.reads):
            if name == "time" and table.counts_time:
                series[name] = rows + 1.0
            else:
                visible = name not in self.response_variables and source_of(name) in known
                series[name] = at_rows(
                    table.column(name, ONE_SAMPLE)[:, 0], np.where(visible | (rows <= origins), rows, -1)
                )
        return series

    def lacking(self, series: Series) -> dict[str, list[int]]:
        """For each column, the steps (0 is the origin) at which it is needed and has no value, in the first lane."""
        found: dict[str, set[int]] = {}
        for name, lag in self.reads:
            steps = np.arange(1, self.steps + 1) - lag
            if len(missing := steps[np.isnan(series[name][steps + self.lead - 1, 0])]):
                found.setdefault(source_of(name), set()).update(missing.tolist())
        return {name: sorted(steps) for name, steps in found.items()}

    def with_scenarios(self, series: Series, table: DataTable, rows: slice, lags: int) -> Series:
        """For one origin, the end of `rows`: each lacking series goes on by its own forecast, plus a past error."""
        names = [name for name in self.lacking(series) if name in series and name not in self.response_variables]
        found = {name: _own_forecast(table.column(name, ONE_SAMPLE)[rows, 0], self.steps, lags, name) for name in names}
        series = {name: np.repeat(values, SCENARIOS, axis=1) for name, values in series.items()}
        if found:
            complete = np.flatnonzero(np.isfinite(sum(errors for _, errors in found.values())).all(1))
            chosen = complete[np.arange(SCENARIOS) * len(complete) // SCENARIOS]
            for name, (forecast, errors) in found.items():
                later = series[name][self.lead :]
                np.copyto(later, (forecast + errors[chosen] - errors[chosen].mean(0)).T, where=np.isnan(later))
        return series

    @cached_property
    def _levels(self) -> np.ndarray:
        """(row, [response]): the series whose lags are rebuilt, on the scale of the response."""
        recursion = self.problem.recursion
        values = self.problem.design.values(recursion.series)[..., 0] * recursion.scales
        return values if self.spec.template.mean.responses else values[:, 0]

    def _past(self, origins: np.ndarray) -> np.ndarray:
        if not (depth := len(self.feedback.y)):
            return np.zeros((*self.feedback.y.shape, len(origins)))
        past = np.moveaxis(at_rows(self._levels, origins - np.arange(depth)[:, None]), 1, -1)
        used = np.any(np.concatenate([self.feedback.y[None], self.feedback.x, self.feedback.z]), axis=0)
        return np.where(np.logical_or.accumulate(used[::-1])[::-1, ..., None], past, 0)

    def _outset(
        self, models: Switching, block: Sample, rows: np.ndarray, origins: np.ndarray, series: Series
    ) -> ForecastOrigin:
        columns = [*self.columns, *(Column("An outside part of a term", own, "") for own in self.operands)]
        values = np.zeros((self.steps, len(columns), len(origins)))
        for position in np.flatnonzero(np.append(~self.feedback.rebuilt, [True] * len(self.operands))):
            found = evaluate((column := columns[position]).expression, series.__getitem__)
            values[:, position] = found[self.lead :, np.arange(len(origins)) % found.shape[1]] if found.ndim else found
            if np.isinf(values).any():
                raise InputError(f"{column.name} is undefined or infinite in a period to be forecast.")
        x, z, operands = np.split(values, [len(self.spec.regressors), len(self.columns)], axis=1)
        return origin_of(models, block, rows, self._past(origins), np.concatenate([x, operands], axis=1), z)

    def distribution(
        self,
        plan: Plan,
        models: Switching,
        block: Sample,
        rows: np.ndarray,
        origins: np.ndarray,
        series: Series,
        shocks: Pool | None = None,
    ) -> Predictive:
        """`block` has the model's own columns, and each lane's first `rows` end at its origin.

        One origin may have many `models`, or scenarios in `series`, which are then pooled.
        """
        lanes = np.arange(max([*models.batch, *(values.shape[1] for values in series.values())]))
        pooled, own = len(lanes) > len(origins), lanes % len(origins)
        outset = self._outset(index_batch(models, lanes % models.batch[0]), block, rows[own], origins[own], series)
        keys = np.array(np.broadcast_arrays(plan.seed, origins[own], lanes * pooled), np.uint32)
        return Predictive(outset, self.feedback, plan.steps, Drawing(plan.paths, keys, shocks), plan.levels, pooled)

    def record(self) -> Record:
        """The sample, for paths that start inside it."""
        problem, feedback = self.problem, self.spec.own(self.problem.feedback.lanes(0))
        series = np.nan_to_num(at_rows(self._levels, problem.arrays.first[0] + np.arange(len(problem.block.y))))
        series = np.concatenate([feedback.past[::-1], series])
        return Record(
            self.spec.own(problem.sample), series, feedback._replace(past=np.zeros(0)), np.asarray(problem.length)
        )
