"""A formula's terms as checked arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxswitch.data.formula import INTERCEPT, Formula
from jaxswitch.data.table import DataTable
from jaxswitch.data.terms import Category, Expression, Variable, evaluate, reach, renamed
from jaxswitch.data.variation import LARGEST, Checks, faults, other_than_counts
from jaxswitch.errors import InputError

ONE_SAMPLE = np.zeros(1, int)


class Column(NamedTuple):
    name: str
    expression: Expression
    term: str  # the name in the formula, which for a dummy is its category's


class Arrays(NamedTuple):
    """Each sample's rows, from the first complete one to the last, with zeros below. Samples are the last axis."""

    y: np.ndarray  # (time, sample), or with several responses (time, response, sample)
    x: np.ndarray
    z: np.ndarray
    first: np.ndarray  # the row of the data that each sample starts at
    rows: np.ndarray
    observed: np.ndarray  # (time, sample): the rows that have y and are not set aside
    scale: np.ndarray | None = None  # (time, sample): one over the root of each row's weight, if any is not 1

    def in_likelihood(self, skip: int) -> np.ndarray:
        """The observed rows that follow `skip` others, which supply their lagged errors."""
        used = self.observed & (np.arange(len(self.observed)) >= skip)[:, None]
        for lag in range(1, skip + 1):
            used[lag:] &= self.observed[:-lag]
        return used


class Design:
    """A formula and covariates, tied to the columns of a table."""

    def __init__(
        self,
        formula: Formula,
        covariates: Sequence,
        table: DataTable,
        gaps: bool,
        spare: Mapping[str, int] | None = None,
        independent: bool = False,
    ) -> None:
        """With `gaps`, y may be missing, and where the rows are `independent`, anything may.

        `spare` counts, by term, the leading rows that no model reads.
        """
        self.formula, self.covariate_terms = formula, covariates
        self.table, self.gaps, self.spare, self.independent = table, gaps, spare or {}, independent
        self.responses = self._columns(formula.responses, spanned=True)
        self.regressors = self._columns(formula.regressors, spanned=INTERCEPT in formula.regressors)
        self.covariates = self._columns(covariates, spanned=True)
        for response in self.responses:
            current = {read for read in reach(response.expression) if read[1] == 0}
            for role, columns in (("a regressor", self.regressors), ("z", self.covariates)):
                for name in [column.name for column in columns if current and current <= reach(column.expression)]:
                    raise InputError(f"{name} holds the current response, so it cannot be {role}: use lag({name}, 1).")

    @property
    def response_variables(self) -> set[str]:
        """The table's columns that the responses are made of, but for those whose current value explains them."""
        given = {name for c in (*self.regressors, *self.covariates) for name, lag in reach(c.expression) if not lag}
        return {name for response in self.responses for name, _ in reach(response.expression)} - given

    def on(self, table: DataTable) -> "Design":
        """The same columns, in a table with more rows."""
        other = Design(self.formula, self.covariate_terms, table, self.gaps, self.spare, self.independent)
        for column in [c for c in (*other.regressors, *other.covariates) if c not in self.regressors + self.covariates]:
            raise InputError(f"The new rows have a level of {column.term} that the model was not fitted to.")
        return other

    def _columns(self, terms: Iterable, spanned: bool) -> list[Column]:
        """`spanned` says that a constant is present, so that a category must drop a level."""
        columns = []
        for term in terms:
            if isinstance(term.expression, Category):
                names = self.table.dummies(self.table.resolve(term.expression.name))[spanned:]
                columns, spanned = columns + [Column(name, Variable(name), term.name) for name in names], True
            else:
                columns.append(Column(term.name, renamed(term.expression, self.table.resolve), term.name))
        return columns

    def values(self, expressions: Sequence[Expression], samples: np.ndarray = ONE_SAMPLE) -> np.ndarray:
        """(time, expression, sample), over every row of the table."""
        names = {name for expression in expressions for name, _ in reach(expression)}
        read = {name: self.table.column(name, samples) for name in names}
        values = np.empty((self.table.length, len(expressions), len(samples)))
        for position, expression in enumerate(expressions):
            values[:, position] = evaluate(expression, read.__getitem__)
        return values

    def _refuse_value(self, column: Column, row: int, sample: int) -> InputError:
        for name, lag in sorted(reach(column.expression), key=lambda read: read[1]):
            value = self.table.column(name, np.array([sample]))[row - lag, 0]
            place = self.table.place(row - lag, sample)
            if np.isnan(value):
                why = "where another response is not" if self.gaps else "which error_ar cannot step over"
                why = why if column in self.responses else f"and {column.name} is needed there"
                return InputError(
                    f"Column {name!r} is missing at {place}, inside the sample, {why}: "
                    "fill the gap, or set that row aside with exclude."
                )
            if not abs(value) < LARGEST:
                return InputError(f"Column {name!r} is {'infinite' if np.isinf(value) else 'too large'} at {place}.")
        return InputError(f"{column.name} is undefined or infinite at {self.table.place(row, sample)}.")

    def refuse_incomplete(self, first: int) -> None:
        """From row `first` on, a response without all that explains it."""
        if self.independent:
            return
        columns = [*self.responses, *self.regressors, *self.covariates]
        missing = np.isnan(self.values([column.expression for column in columns])[first:, :, 0])
        for row, position in np.argwhere(missing & ~missing[:, : len(self.responses)].all(1, keepdims=True))[:1]:
            raise self._refuse_value(columns[position], first + row, 0)

    @property
    def lags(self) -> set[int]:
        """All those at which a row reads the data."""
        columns = (*self.responses, *self.regressors, *self.covariates)
        return {lag for column in columns for _, lag in reach(column.expression)}

    def lags_under(self, error_ar: int) -> set[int]:
        """With those that lagged errors bring in."""
        return {lag + further for lag in self.lags for further in range(error_ar + 1)}

    def weights(self, samples: np.ndarray = ONE_SAMPLE) -> np.ndarray | None:
        """(time, sample), over every row of the table."""
        weighting = self.table.weighting
        return None if weighting is None else weighting.of_rows(self.table, samples, self.lags)

    def arrays(self, samples: np.ndarray = ONE_SAMPLE) -> Arrays:
        """Incomplete rows are dropped from both ends of a sample. Inside it they are masked, or refused."""
        columns, count = [*self.responses, *self.regressors, *self.covariates], len(self.responses)
        split = count + len(self.regressors)
        values = self.values([column.expression for column in columns], samples)
        if not len(values):
            raise InputError("The data have no rows.")
        for position, column in enumerate(columns):
            if position >= count and (spare := self.spare.get(column.term)):
                absent = np.logical_and.accumulate(np.isnan(values[:, position]))
                values[:-spare, position][absent[:-spare] & ~absent[spare:]] = 0
        missing, time = np.isnan(values), np.arange(len(values))[:, None]
        complete = ~np.any(missing, axis=1)
        first = complete.argmax(0)
        rows = np.where(complete.any(0), len(values) - complete[::-1].argmax(0) - first, 0)
        for position, sample in np.argwhere(missing.all(0))[:1]:
            raise InputError(f"{columns[position].name} has no values{self.table.mention(samples[sample])}.")
        inside = (time >= first) & (time < first + rows)
        weights = self.weights(samples)
        if weights is not None:
            values = np.where((weights == 0)[:, None] & ~np.isfinite(values), 0, values)
        if self.gaps and (gaps := (~complete if self.independent else missing[:, :count].all(1)) & inside).any():
            values[:, :split] = np.where(gaps[:, None], 0, values[:, :split])
            values = np.where(missing & gaps[:, None], 0, values) if self.independent else values
            weights = np.where(gaps, 0, 1 if weights is None else weights)
        if weights is not None:
            for row, sample in np.argwhere(np.isnan(weights) & inside)[:1]:
                raise InputError(f"The weight is missing at {self.table.place(row, samples[sample])}.")
            values = np.concatenate([values, np.where(inside, weights, 0)[:, None]], axis=1)
        if (bad := ~(np.abs(values[:, : len(columns)]) < LARGEST) & inside[:, None]).any():
            row, position, sample = np.argwhere(bad)[0]
            raise self._refuse_value(columns[position], row, samples[sample])
        if (first == first[0]).all():
            values = values[first[0] : first[0] + rows.max()]
        else:
            values = np.take_along_axis(values, np.minimum(time + first, len(time) - 1)[:, None], 0)[: rows.max()]
        if rows.min() < len(values):
            values = np.where(time[: len(values), None] < rows, values, 0)
        observed = time[: len(values)] < rows if weights is None else values[:, -1] > 0
        varies = self.table.weighting is not None and self.table.weighting.rescales
        scale = np.where(observed, values[:, -1], 1) ** -0.5 if varies else None
        y = values[:, :count] if count > 1 else values[:, 0]
        return Arrays(y, values[:, count:split], values[:, split : len(columns)], first, rows, observed, scale)

    def check_variation(self, arrays: Arrays, checks: Checks, samples: np.ndarray) -> None:
        """Refuse constant columns, and those that repeat others in a set of regressors or covariates used together.

        Where counts are needed, refuse a response that is anything else.
        """
        for row, sample in np.argwhere(other_than_counts(arrays.y))[:1] if checks.counts else ():
            name, place = self.responses[0].name, self.table.place(arrays.first[sample] + row, samples[sample])
            raise InputError(f"The Poisson family needs counts, but {name} is {arrays.y[row, sample]:g} at {place}.")
        names = ["a constant", *(column.name for column in (*self.responses, *self.regressors, *self.covariates))]
        for fault in faults((*arrays[:3], arrays.observed), checks):
            if not fault.samples.any():
                continue
            name, sample = names[fault.column], int(fault.samples.argmax())
            if fault.earlier is None:
                raise InputError(f"{name} equals the current response, so it cannot be z: use lag({name}, 1).")
            values = fault.values[arrays.observed[checks.skip :, sample], sample]
            constant = np.ptp(values) <= 1e-8 * np.abs(values).max() or not fault.earlier
            what = "is constant" if constant else f"is collinear with {', '.join(names[i] for i in fault.earlier)}"
            outcome = "there is nothing left to explain" if fault.column <= len(self.responses) else "leave it out"
            raise InputError(f"{name} {what}{self.table.mention(samples[sample])}: {outcome}.")

    def rows_of(self, expressions: Sequence[Expression], first: np.ndarray, length: int) -> np.ndarray:
        """(time, expression, sample): so many rows from each sample's `first`, with zeros where there is no value."""
        values, rows = self.values(expressions, np.arange(len(first))), first + np.arange(length)[:, None, None]
        values = np.take_along_axis(values, np.minimum(rows, len(values) - 1), 0)
        return np.where(np.isfinite(values), values, 0)

    def earlier(self, series: Sequence[Expression], scales: np.ndarray, first: np.ndarray, depth: int) -> np.ndarray:
        """(lag, [series], sample): scaled values before each sample's `first` row, newest first, or else zeros."""
        history, before = self.values(series, np.arange(len(first))), first - 1 - np.arange(depth)[:, None, None]
        past = np.nan_to_num(np.take_along_axis(history, np.maximum(before, 0), 0)) * (before >= 0) * scales[:, None]
        return past if len(series) > 1 else past[:, 0]


def design_of(formula: Formula, covariates: Sequence, table: DataTable, *options: Any) -> Design:
    """Of the kind that the table needs."""
    return (table.design_type or Design)(formula, covariates, table, *options)
