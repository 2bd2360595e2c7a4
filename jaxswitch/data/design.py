"""Evaluates a formula's terms on a table, and checks the resulting arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxswitch.data.formula import INTERCEPT, Formula
from jaxswitch.data.table import DataTable
from jaxswitch.data.terms import Category, Expression, Variable, evaluate, renamed, variables_read
from jaxswitch.data.variation import LARGEST, Checks, faults, is_not_count, trials_of
from jaxswitch.errors import InputError

ONE_SAMPLE = np.zeros(1, int)


class Column(NamedTuple):
    """One column of y, x or z, whose expression uses the table's resolved names."""

    name: str
    expression: Expression
    term: str  # the name of its term in the formula, which is C(v) for each dummy of v


class Arrays(NamedTuple):
    """Each sample's rows, from its first complete row to its last, padded with zeros to the longest sample."""

    y: np.ndarray  # (time, sample), or with several responses (time, response, sample)
    x: np.ndarray  # (time, regressor, sample)
    z: np.ndarray  # (time, covariate, sample)
    first: np.ndarray  # (sample,): the row of the table at which each sample starts
    rows: np.ndarray  # (sample,): how many rows each sample has
    observed: np.ndarray  # (time, sample): flags of the rows that have y and are not set aside
    scale: np.ndarray | None = None  # (time, sample): 1 / sqrt(weight), or None if no row is rescaled

    def in_likelihood(self, skip: int) -> np.ndarray:
        """Flag the observed rows that follow `skip` observed rows, which supply their lagged errors."""
        used = self.observed & (np.arange(len(self.observed)) >= skip)[:, None]
        for lag in range(1, skip + 1):
            used[lag:] &= self.observed[:-lag]
        return used


def trimmed(values: np.ndarray, first: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Cut (time, column, sample) values to each sample's `rows` rows from its `first`, padded with zeros at the end."""
    time = np.arange(len(values))[:, None]
    if (first == first[0]).all():
        values = values[first[0] : first[0] + rows.max()]
    else:
        values = np.take_along_axis(values, np.minimum(time + first, len(time) - 1)[:, None], 0)[: rows.max()]
    if rows.min() < len(values):
        values = np.where(time[: len(values), None] < rows, values, 0)
    return values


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
        """Resolve the terms in the table, and refuse a regressor or covariate that holds the current response.

        Args:
            formula: The responses and regressors.
            covariates: The terms of z.
            table: The data.
            gaps: Whether the response may be missing inside the sample.
            spare: By term, how many leading rows no model reads, so that the term may be missing there.
            independent: Whether no row depends on earlier ones. With `gaps`, any value may then be missing.
        """
        self.formula, self.covariate_terms = formula, covariates
        self.table, self.gaps, self.spare, self.independent = table, gaps, spare or {}, independent
        self.responses = self._columns(formula.responses, has_constant=True)
        self.regressors = self._columns(formula.regressors, has_constant=INTERCEPT in formula.regressors)
        self.covariates = self._columns(covariates, has_constant=True)
        for response in self.responses:
            current = {read for read in variables_read(response.expression) if read[1] == 0}
            for role, columns in (("a regressor", self.regressors), ("z", self.covariates)):
                for column in columns:
                    if current and current <= variables_read(column.expression):
                        raise InputError(
                            f"{column.name} holds the current response, so it cannot be {role}: "
                            f"use lag({column.name}, 1)."
                        )

    @property
    def response_variables(self) -> set[str]:
        """The table's columns that make up the responses, less any whose current value is in x or z."""
        explanatory = (*self.regressors, *self.covariates)
        exogenous = {name for column in explanatory for name, lag in variables_read(column.expression) if lag == 0}
        return {name for response in self.responses for name, _ in variables_read(response.expression)} - exogenous

    def on(self, table: DataTable) -> "Design":
        """Return the same design on a table with more rows, which must have no new level of a category."""
        other = design_of(self.formula, self.covariate_terms, table, self.gaps, self.spare, self.independent)
        for column in (*other.regressors, *other.covariates):
            if column not in self.regressors + self.covariates:
                raise InputError(f"The new rows have a level of {column.term} that the model was not fitted to.")
        return other

    def _columns(self, terms: Iterable, has_constant: bool) -> list[Column]:
        """Expand terms into columns. With `has_constant`, a category drops its first level."""
        columns = []
        for term in terms:
            if isinstance(term.expression, Category):
                dummies = self.table.dummies(self.table.resolve(term.expression.name))
                kept = dummies[1:] if has_constant else dummies
                columns += [Column(name, Variable(name), term.name) for name in kept]
                has_constant = True  # a full set of dummies spans the constant
            else:
                columns.append(Column(term.name, renamed(term.expression, self.table.resolve), term.name))
        return columns

    def values(self, expressions: Sequence[Expression], samples: np.ndarray = ONE_SAMPLE) -> np.ndarray:
        """Evaluate the expressions on every row of the table, shaped (time, expression, sample)."""
        names = {name for expression in expressions for name, _ in variables_read(expression)}
        columns = {name: self.table.column(name, samples) for name in names}
        values = np.empty((self.table.length, len(expressions), len(samples)))
        for position, expression in enumerate(expressions):
            values[:, position] = evaluate(expression, columns.__getitem__)
        return values

    def _value_error(self, column: Column, row: int, sample: int) -> InputError:
        """Return the error that explains why a column has no usable value in this row."""
        for name, lag in sorted(variables_read(column.expression), key=lambda read: read[1]):
            value = self.table.column(name, np.array([sample]))[row - lag, 0]
            place = self.table.place(row - lag, sample)
            if np.isnan(value):
                if column not in self.responses:
                    why = f"and {column.name} is needed there"
                elif self.gaps:
                    why = "where another response is not"
                else:
                    why = "which error_ar cannot step over"
                return InputError(
                    f"Column {name!r} is missing at {place}, inside the sample, {why}: "
                    "fill the gap, or set that row aside with exclude."
                )
            if not abs(value) < LARGEST:
                return InputError(f"Column {name!r} is {'infinite' if np.isinf(value) else 'too large'} at {place}.")
        return InputError(f"{column.name} is undefined or infinite at {self.table.place(row, sample)}.")

    @property
    def skips_rows(self) -> bool:
        """Whether a row inside the sample may lack any value."""
        return self.independent

    def refuse_missing_z(self, samples: np.ndarray) -> None:
        """Refuse a row that is left out for lack of z, since a chain cannot step over it. A series has none."""

    def refuse_incomplete(self, first: int) -> None:
        """Refuse any row from `first` on that has a response but lacks another value, unless such rows are skipped."""
        if self.skips_rows:
            return
        columns = [*self.responses, *self.regressors, *self.covariates]
        missing = np.isnan(self.values([column.expression for column in columns])[first:, :, 0])
        has_response = ~missing[:, : len(self.responses)].all(1, keepdims=True)
        if (needed := missing & has_response).any():
            row, position = np.argwhere(needed)[0]
            raise self._value_error(columns[position], first + row, 0)

    @property
    def lags(self) -> set[int]:
        """Every lag at which a row reads the data, with 0 for current values."""
        columns = (*self.responses, *self.regressors, *self.covariates)
        return {lag for column in columns for _, lag in variables_read(column.expression)}

    def lags_under(self, error_ar: int) -> set[int]:
        """Return `lags` together with those that autoregressive errors of order `error_ar` add."""
        return {lag + further for lag in self.lags for further in range(error_ar + 1)}

    def weights(self, samples: np.ndarray = ONE_SAMPLE) -> np.ndarray | None:
        """Return the weight of every row of the table, shaped (time, sample), or None if it has no weighting."""
        weighting = self.table.weighting
        return None if weighting is None else weighting.of_rows(self.table, samples, self.lags)

    def arrays(self, samples: np.ndarray = ONE_SAMPLE) -> Arrays:
        """Return y, x and z for these samples.

        Incomplete rows are dropped from both ends of a sample. Inside it they are masked if `gaps` allows that or if
        they are set aside, and are otherwise refused.
        """
        columns = [*self.responses, *self.regressors, *self.covariates]
        y_end = len(self.responses)
        x_end = y_end + len(self.regressors)
        values = self.values([column.expression for column in columns], samples)
        if not len(values):
            raise InputError("The data have no rows.")
        for position, column in enumerate(columns):
            if position >= y_end and (spare := self.spare.get(column.term)):
                # Zeros in the unread rows before a term's first value keep those rows in the sample.
                leading_gap = np.logical_and.accumulate(np.isnan(values[:, position]))
                values[:-spare, position][leading_gap[:-spare] & ~leading_gap[spare:]] = 0

        missing, time = np.isnan(values), np.arange(len(values))[:, None]
        if (empty_columns := missing.all(0)).any():
            position, sample = np.argwhere(empty_columns)[0]
            raise InputError(f"{columns[position].name} has no values{self.table.mention(samples[sample])}.")
        complete = ~np.any(missing, axis=1)
        first = complete.argmax(0)
        rows = np.where(complete.any(0), len(values) - complete[::-1].argmax(0) - first, 0)
        inside = (time >= first) & (time < first + rows)

        weights = self.weights(samples)
        if weights is not None:
            values = np.where((weights == 0)[:, None] & ~np.isfinite(values), 0, values)
        if self.gaps:
            gaps = inside & (~complete if self.independent else missing[:, :y_end].all(1))
            if gaps.any():
                values[:, :x_end] = np.where(gaps[:, None], 0, values[:, :x_end])
                if self.independent:
                    values = np.where(missing & gaps[:, None], 0, values)
                weights = np.where(gaps, 0, 1 if weights is None else weights)
        if weights is not None:
            if (no_weight := np.isnan(weights) & inside).any():
                row, sample = np.argwhere(no_weight)[0]
                raise InputError(f"The weight is missing at {self.table.place(row, samples[sample])}.")
            # As a last column, the weights are trimmed together with their rows.
            values = np.concatenate([values, np.where(inside, weights, 0)[:, None]], axis=1)
        if (invalid := ~(np.abs(values[:, : len(columns)]) < LARGEST) & inside[:, None]).any():
            row, position, sample = np.argwhere(invalid)[0]
            raise self._value_error(columns[position], row, samples[sample])

        values = trimmed(values, first, rows)
        observed = time[: len(values)] < rows if weights is None else values[:, -1] > 0
        rescaled = self.table.weighting is not None and self.table.weighting.rescales
        scale = np.where(observed, values[:, -1], 1) ** -0.5 if rescaled else None
        y = values[:, :y_end] if y_end > 1 else values[:, 0]
        return Arrays(y, values[:, y_end:x_end], values[:, x_end : len(columns)], first, rows, observed, scale)

    def refuse_non_counts(self, arrays: Arrays, checks: Checks, samples: np.ndarray) -> None:
        most = np.broadcast_to(trials_of(arrays.x, checks), arrays.y.shape)
        if not (not_counts := is_not_count(arrays.y, most) & arrays.observed).any():
            return
        row, sample = np.argwhere(not_counts)[0]
        name, place = self.responses[0].name, self.table.place(arrays.first[sample] + row, samples[sample])
        found, trials = f"{name} is {arrays.y[row, sample]:g}", most[row, sample]
        if checks.trials == 1:
            raise InputError(
                f"A binary response is 0 or 1, but {found} at {place}: for a count of successes, give trials."
            )
        if trials < LARGEST:
            raise InputError(
                f"This family needs a whole number of successes and of trials, but {found} of {trials:g} at {place}."
            )
        raise InputError(f"This family needs counts, but {found} at {place}.")

    def check_variation(self, arrays: Arrays, checks: Checks, samples: np.ndarray) -> None:
        """Refuse constant columns, and collinear ones within a set of regressors or covariates used together.

        If `checks` asks for counts, also refuse a response that is not a count.
        """
        if checks.counts:
            self.refuse_non_counts(arrays, checks, samples)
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
        """Evaluate the expressions on `length` rows from each sample's `first`, with zeros for missing values.

        The result is shaped (time, expression, sample).
        """
        values = self.values(expressions, np.arange(len(first)))
        rows = first + np.arange(length)[:, None, None]
        values = np.take_along_axis(values, np.minimum(rows, len(values) - 1), 0)
        return np.where(np.isfinite(values), values, 0)

    def earlier(self, series: Sequence[Expression], scales: np.ndarray, first: np.ndarray, depth: int) -> np.ndarray:
        """Return each series times its scale in the `depth` rows before each sample's `first`, newest first.

        The result is shaped (lag, series, sample), or (lag, sample) for one series. Unknown values are zero.
        """
        history = self.values(series, np.arange(len(first)))
        rows = first - 1 - np.arange(depth)[:, None, None]
        past = np.nan_to_num(np.take_along_axis(history, np.maximum(rows, 0), 0))
        past = np.where(rows >= 0, past, 0.0) * scales[:, None]
        return past if len(series) > 1 else past[:, 0]


def design_of(formula: Formula, covariates: Sequence, table: DataTable, *options: Any) -> Design:
    """Build a `Design`, or the subclass of it that the table asks for."""
    return (table.design_type or Design)(formula, covariates, table, *options)
