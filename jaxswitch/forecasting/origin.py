"""The inputs of a forecast, built from a model's columns with only the information available at the forecast origin."""

from collections.abc import Container
from functools import cached_property

import numpy as np

from jaxswitch.core.forecasting.impulses import InSampleInputs
from jaxswitch.core.forecasting.origin import ForecastOrigin, origin_of
from jaxswitch.core.forecasting.predictive import PathOptions, Predictive
from jaxswitch.core.inference.draws import Pool
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import ONE_SAMPLE, Column
from jaxswitch.data.table import DataTable, source_of
from jaxswitch.data.terms import evaluate, variables_read
from jaxswitch.errors import InputError
from jaxswitch.estimation.problem import Problem
from jaxswitch.forecasting.plan import ForecastOptions

SCENARIOS = 256  # how many bootstrap refits, or futures of the exogenous variables, a forecast is mixed over

# Data columns by name, each with shape (row, batch). The first `Forecaster.past_rows` rows end at the forecast origin,
# and a row for each step follows.
Series = dict[str, np.ndarray]


def at_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `values[rows]`, with NaN for the rows that lie outside the data."""
    selected = values[np.clip(rows, 0, len(values) - 1)]
    selected[(rows < 0) | (rows >= len(values))] = np.nan
    return selected


def _autoregressive_forecast(values: np.ndarray, steps: int, lags: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Forecast one series by a direct autoregression for each step.

    Returns:
        The forecasts, with shape (step,), and the in-sample forecast errors, with shape (origin, step).
    """
    origins = np.arange(len(values))[:, None]
    x = np.column_stack([np.ones(len(values)), at_rows(values, origins - np.arange(lags))])
    y = at_rows(values, origins + 1 + np.arange(steps))
    complete = np.isfinite(x.sum(1, keepdims=True)) & np.isfinite(y)
    if complete.all(1).sum() < lags + 10 or not np.isfinite(x[-1]).all():
        raise InputError(f"Too few recent values of {name} to forecast it {steps} steps from {lags} of its lags.")
    slopes = np.array([np.linalg.lstsq(x[rows], column[rows])[0] for rows, column in zip(complete.T, y.T)]).T
    return x[-1] @ slopes, y - x @ slopes


class Forecaster:
    """Builds the predictive distributions of the model at `position` in a problem, up to `steps` periods ahead.

    Forecast origins are given as row numbers of the data.

    Attributes:
        columns: The model's regressors, followed by its covariates.
        feedback: How simulated paths rebuild the columns that depend on past responses.
        operands: The exogenous expressions inside rebuilt terms, with 0.0 for those that this model does not use.
        reads: The (data column, lag) pairs that must come from the data, because paths do not rebuild them.
        past_rows: How many rows up to and including the origin those pairs need.
    """

    def __init__(self, problem: Problem, position: int, steps: int, levels: bool = False) -> None:
        design, spec = problem.design, problem.specs[position]
        self.problem, self.steps, self.spec = problem, steps, spec
        self.columns = [design.regressors[i] for i in spec.reads.x] + [design.covariates[i] for i in spec.covariates]
        self.response_variables = design.response_variables
        self.feedback = self._needed_feedback(levels)
        self.operands = self._used_operands()
        from_data = [column.expression for column, rebuilt in zip(self.columns, self.feedback.rebuilt) if not rebuilt]
        self.reads = sorted(set().union(*map(variables_read, [*from_data, *self.operands])))
        self.past_rows = max([1, *(lag for _, lag in self.reads)])

    def _needed_feedback(self, levels: bool) -> Feedback:
        """Return the model's feedback, or an empty one if the data hold every lag of the response that is needed.

        In the second case a term may be any function of those lags, even one that paths could not rebuild.
        """
        spec = self.spec
        empty = Feedback.none(spec.template, len(spec.reads.x), len(spec.covariates))
        response_lags = [
            [lag for name, lag in variables_read(column.expression) if name in self.response_variables]
            for column in self.columns
        ]
        needed = levels or any(lag < self.steps for lags in response_lags for lag in lags)
        try:
            feedback = spec.select_columns(self.problem.feedback)
        except InputError as error:
            if needed:
                raise InputError(f'{error} A forecast by method="direct" has no such need.') from None
            return empty
        rebuilt_without_lags = any(rebuilt and not lags for rebuilt, lags in zip(feedback.rebuilt, response_lags))
        return feedback if needed or rebuilt_without_lags else empty

    def _used_operands(self) -> list:
        computed = self.feedback.computed
        used = set().union(*(term.operands for term in (*computed.x, *computed.z) if term)) if computed else set()
        if not used:
            return []
        return [operand if i in used else 0.0 for i, operand in enumerate(self.problem.recursion.operands)]

    def series(self, table: DataTable, origins: np.ndarray, known: Container[str]) -> Series:
        """Cut the needed data columns around each origin. After it, all but time and the `known` columns are NaN."""
        rows = origins + np.arange(1 - self.past_rows, self.steps + 1)[:, None]
        series = {}
        for name in dict(self.reads):
            if name == "time" and table.counts_time:
                series[name] = rows + 1.0
            else:
                is_known = name not in self.response_variables and source_of(name) in known
                visible_rows = rows if is_known else np.where(rows <= origins, rows, -1)
                series[name] = at_rows(table.column(name, ONE_SAMPLE)[:, 0], visible_rows)
        return series

    def missing_steps(self, series: Series) -> dict[str, list[int]]:
        """Return, by data column, the steps at which a needed value is missing in the first batch element.

        Step 0 is the forecast origin. Columns with no missing value are left out.
        """
        missing: dict[str, set[int]] = {}
        for name, lag in self.reads:
            steps = np.arange(1, self.steps + 1) - lag
            is_missing = np.isnan(series[name][steps + self.past_rows - 1, 0])
            if is_missing.any():
                missing.setdefault(source_of(name), set()).update(steps[is_missing].tolist())
        return {name: sorted(steps) for name, steps in missing.items()}

    def with_scenarios(self, series: Series, table: DataTable, rows: slice, lags: int) -> Series:
        """Expand the series of one origin to a batch of `SCENARIOS`, with the missing exogenous values filled in.

        Each such variable is forecast from `lags` of its lags, by regressions on the `rows` that end at the origin.
        A scenario adds the centred forecast errors of one past origin, which is the same for all variables.
        """
        forecasts = {
            name: _autoregressive_forecast(table.column(name, ONE_SAMPLE)[rows, 0], self.steps, lags, name)
            for name in self.missing_steps(series)
            if name in series and name not in self.response_variables
        }
        series = {name: np.repeat(values, SCENARIOS, axis=1) for name, values in series.items()}
        if forecasts:
            complete = np.flatnonzero(np.isfinite(sum(errors for _, errors in forecasts.values())).all(1))
            chosen = complete[np.arange(SCENARIOS) * len(complete) // SCENARIOS]
            for name, (forecast, errors) in forecasts.items():
                future = series[name][self.past_rows :]
                np.copyto(future, (forecast + errors[chosen] - errors[chosen].mean(0)).T, where=np.isnan(future))
        return series

    @cached_property
    def _levels(self) -> np.ndarray:
        """The series whose lags are rebuilt, on the scale of the response, with shape (row, [response])."""
        recursion = self.problem.recursion
        values = self.problem.design.values(recursion.series)[..., 0] * recursion.scales
        return values if self.spec.template.mean.responses else values[:, 0]

    def _past(self, origins: np.ndarray) -> np.ndarray:
        """Return the values of `_levels` up to each origin, newest first, with shape (lag, [response], origin)."""
        feedback, lags = self.feedback, len(self.feedback.y)
        if not lags:
            return np.zeros((*feedback.y.shape, len(origins)))
        past = np.moveaxis(at_rows(self._levels, origins - np.arange(lags)[:, None]), 1, -1)
        # Values beyond the longest lag in use become zero, so that a missing one among them does no harm.
        used = np.any(np.concatenate([feedback.y[None], feedback.x, feedback.z]), axis=0)
        within_longest_lag = np.logical_or.accumulate(used[::-1])[::-1]
        return np.where(within_longest_lag[..., None], past, 0)

    def _forecast_origin(
        self, models: Switching, block: Sample, rows: np.ndarray, origins: np.ndarray, series: Series
    ) -> ForecastOrigin:
        """Evaluate the exogenous columns at each step, and filter each batch element up to its origin."""
        columns = [*self.columns, *(Column("An exogenous part of a term", operand, "") for operand in self.operands)]
        from_data = [*np.flatnonzero(~self.feedback.rebuilt), *range(len(self.columns), len(columns))]
        values = np.zeros((self.steps, len(columns), len(origins)))
        for position in from_data:
            column = columns[position]
            evaluated = evaluate(column.expression, series.__getitem__)
            if evaluated.ndim:  # a constant has no axes
                evaluated = evaluated[self.past_rows :, np.arange(len(origins)) % evaluated.shape[1]]
            values[:, position] = evaluated
            if np.isinf(values).any():
                raise InputError(f"{column.name} is undefined or infinite in a period to be forecast.")
        x, z, operands = np.split(values, [len(self.spec.reads.x), len(self.columns)], axis=1)
        return origin_of(models, block, rows, self._past(origins), np.concatenate([x, operands], axis=1), z)

    def distribution(
        self,
        plan: ForecastOptions,
        models: Switching,
        block: Sample,
        rows: np.ndarray,
        origins: np.ndarray,
        series: Series,
        residuals: Pool | None = None,
        states: np.ndarray | None = None,
    ) -> Predictive:
        """Return the predictive distribution at each origin.

        A single origin may have many `models`, or many scenarios in `series`. The result is then their mixture.

        Args:
            plan: The validated options.
            models: A batch of models.
            block: A batch of samples, with only this model's columns.
            rows: For each origin, the number of rows of its sample up to and including that origin.
            origins: The forecast origins, as rows of the data.
            series: The data columns around the origins, from `series` or `with_scenarios`.
            residuals: The residuals to resample as shocks. By default shocks are drawn from the model's family.
            states: The distribution of the chain's state at the origin, in place of the filtered one.
        """
        elements = np.arange(max([*models.batch, *(values.shape[1] for values in series.values())]))
        pooled = len(elements) > len(origins)
        rows, origins = rows[elements % len(origins)], origins[elements % len(origins)]
        models = index_batch(models, elements % models.batch[0])
        origin = self._forecast_origin(models, block, rows, origins, series)
        if states is not None:
            origin = origin._replace(states=np.broadcast_to(states[:, None], origin.states.shape))
        # Random numbers depend only on the seed, origin and scenario, and so not on how origins are batched.
        keys = np.array(np.broadcast_arrays(plan.seed, origins, elements if pooled else 0), np.uint32)
        return Predictive(
            origin, self.feedback, plan.steps, PathOptions(plan.paths, keys, residuals), plan.levels, pooled
        )

    def record(self) -> InSampleInputs:
        """Return the sample and its lags in the form needed to simulate paths that start inside the sample."""
        problem, feedback = self.problem, self.spec.select_columns(self.problem.feedback.index_batch(0))
        in_sample = np.nan_to_num(at_rows(self._levels, problem.arrays.first[0] + np.arange(len(problem.block.y))))
        series = np.concatenate([feedback.past[::-1], in_sample])
        return InSampleInputs(
            self.spec.select_columns(problem.sample),
            series,
            feedback._replace(past=np.zeros(0)),
            np.asarray(problem.length),
        )
