"""Models and data, checked against each other and put in the form that the estimator takes."""

import itertools
import json
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.inference.covariance import Covariance
from jaxswitch.core.inference.extremes import Extremes, influential_rows
from jaxswitch.core.models.feedback import Computed, Feedback
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import Design, design_of
from jaxswitch.data.formula import INTERCEPT, Formula
from jaxswitch.data.periods import label, period_labels, rows_in_words
from jaxswitch.data.recursion import Recursion, recursion_of
from jaxswitch.data.table import DataTable, FrameTable
from jaxswitch.data.terms import Category, variables_read
from jaxswitch.errors import InputError
from jaxswitch.estimation.assembly import specification_of
from jaxswitch.estimation.blocks import checked_arrays, padded
from jaxswitch.estimation.options import checked_covariance, shared_variance_ratio
from jaxswitch.estimation.returns import refuse_unlike_returns
from jaxswitch.models.stated import StatedModel, usable_rows
from jaxswitch.report.text import abbreviated_list


def _level_name(response: str) -> str:
    if response.startswith("diff("):
        return re.sub(r"^diff\((.*?)(, \d+)?\)$", r"\1", response)
    return f"level of {response}"


class Problem:
    """Several models on the same rows of one sample, or of each sample of a batch."""

    def __init__(
        self, models: Sequence[StatedModel], design: Design, skip: int = 0, widen: bool = False, checked: bool = True
    ) -> None:
        """Check the models against the data, and build the arrays that they share.

        At least `skip` leading rows only supply lags. With `widen`, each model also has the regressors of the others,
        with coefficients fixed at zero. Rows on which nothing is estimated need not be `checked`.
        """
        self.design, self.models = design, list(models)
        self.skip = max(skip, *(model.presample for model in models))
        self.specs = [specification_of(model, design, models, widen) for model in models]
        self.widen = widen
        self._build(checked)

    def _build(self, checked: bool) -> None:
        """Set the arrays, their block and its sizes."""
        design, samples = self.design, np.arange(self.design.table.samples)
        self.arrays = checked_arrays(design, self.specs, samples, self.skip) if checked else design.arrays(samples)
        self.length = len(self.arrays.observed)
        self.counts = self.arrays.in_likelihood(self.skip).sum(0)  # the number of observations in each sample
        self.nobs = int(self.counts.max())
        self.block = padded(self.arrays, self.skip, self.length)

    def refuse_unlike_returns(self) -> None:
        """Check what estimating a GARCH model needs, and filtering with one does not."""
        refuse_unlike_returns(self.design, self.specs, self.arrays, np.arange(self.design.table.samples))

    def require_series(self, subject: str) -> None:
        """Refuse a panel, which `subject` cannot take."""

    @property
    def lagged_responses(self) -> list[str]:
        """The names of the regressors and covariates that read past responses."""
        columns, responses = (*self.design.regressors, *self.design.covariates), self.design.response_variables
        return [
            column.name for column in columns if responses & {name for name, _ in variables_read(column.expression)}
        ]

    @property
    def bias_note(self) -> list[str]:
        """A warning that the estimator is biased on these data, or an empty list."""
        return []

    def on(self, table: DataTable) -> "Problem":
        """Return the same models on a table with more rows of the same data."""
        design = self.design.on(usable_rows(self.models, table.with_weighting(self.design.table.weighting)))
        return Problem(self.models, design, self.skip, self.widen)

    @property
    def variance_ratio(self) -> np.ndarray:
        """The lower bound that the models share on a regime's variance, as a fraction of the largest."""
        return np.asarray(shared_variance_ratio(self.models))

    def covariance(self, cov: str | None, default: str = "hessian") -> Covariance:
        """Return the estimator that `cov` names, or else the one that suits the data: for a series, `default`."""
        return checked_covariance(cov or default)

    @property
    def last_row(self) -> int:
        """The row of the data at which the one sample ends."""
        return int(self.arrays.first[0]) + self.length - 1

    @property
    def frame(self) -> pd.DataFrame:
        """The data of the one sample."""
        assert isinstance(self.design.table, FrameTable)
        return self.design.table.frame

    @property
    def sample(self) -> Sample:
        """The padded arrays of the one sample, without the batch axis."""
        return index_batch(self.block, 0)

    @cached_property
    def used(self) -> slice | np.ndarray:
        """The rows of `sample` that have a regime: those in the likelihood, and those that lack only y or x."""
        design, first = self.design, int(self.arrays.first[0])
        if not (design.skips_rows and design.covariates and self.nobs < self.length):
            return slice(self.skip, self.length)
        z = design.values([column.expression for column in design.covariates])[first : first + self.length]
        return np.flatnonzero(~np.isnan(z).any((1, 2)))

    @cached_property
    def row_labels(self) -> pd.Index:
        """The dates or other labels of the rows of `sample`, without its padding."""
        return self.frame.index[self.arrays.first[0] :][: self.length]

    @cached_property
    def index(self) -> pd.Index:
        """The dates or other labels of the `used` rows."""
        return self.row_labels[self.used]

    @property
    def times(self) -> pd.Index:
        """The dates or other labels of the periods of the `used` rows."""
        return self.index

    @property
    def follows(self) -> np.ndarray:
        """For each of the `used` rows after the first, whether it is the next period of the row before it."""
        return np.ones(len(self.index) - 1, bool)

    @property
    def is_cross_section(self) -> bool:
        """Whether nothing in the data or the models says that the rows are periods."""
        index, reads = self.frame.index, set().union(*(model.reads for model in self.models))
        is_undated = index.dtype.kind not in "Miu" or index.equals(pd.RangeIndex(len(index)))
        return is_undated and ("time", 0) not in reads and not any(model.has_memory for model in self.models)

    @property
    def span(self) -> str:
        """The words that follow the number of observations, as in ", 1951 to 1984"."""
        return "" if self.is_cross_section else f", {label(self.index[0])} to {label(self.index[-1])}"

    def by_response(self, values: Any) -> pd.DataFrame:
        """Label values for the rows of `sample` by date and response. Rows outside the likelihood get NaN."""
        values = np.where(self.block.mask > 0, np.reshape(values, (len(values), -1)), np.nan)
        return pd.DataFrame(values[self.used], self.index, pd.Index([column.name for column in self.design.responses]))

    @property
    def responses(self) -> pd.DataFrame:
        return self.by_response(self.sample.unweighted().y)

    @property
    def lags(self) -> set[int]:
        """The lags at which a row reads the data, including those that its lagged errors read."""
        return self.design.lags_under(self.skip)

    @property
    def regression(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, set[int]]:
        """The one sample as a regression: y of shape (time, response), x, a mask of the rows in use, and the lags."""
        y, x, _, mask = self.sample[:4]
        return np.reshape(y, (len(y), -1)), np.asarray(x), np.asarray(mask) > 0, self.lags

    @cached_property
    def extreme_rows(self) -> Extremes:
        """The few extreme rows of `sample` that may decide the fit. None are sought in a batch.

        They can decide any Gaussian model's fit, and a Student-t model's where they enter as lags.
        """
        families = [spec.template.family for spec in self.specs]
        has_lags = any(model.has_lags for model in self.models) or self.design.lags != {0}
        is_sensitive = any(
            family.is_normal or (family.iid_shocks and has_lags and not family.is_recursive()) for family in families
        )
        if self.design.table.is_batch or not is_sensitive:
            return Extremes(np.zeros(0, int), 0.0)
        return influential_rows(*self.regression)

    @property
    def extreme_rows_note(self) -> list[str]:
        """A note that names the `deciding` rows and says how to exclude them, or an empty list."""
        if not len(rows := self.extreme_rows.rows):
            return []
        labels = period_labels(self.row_labels, rows)
        exclude = [int(label) if self.index.dtype.kind in "iu" else label for label in labels]
        several, rows_named = len(rows) > 1, abbreviated_list(rows_in_words(self.row_labels, rows), 8)
        return [
            f"The {'values' if several else 'value'} at {rows_named} {'are' if several else 'is'} extreme, with "
            f"{self.extreme_rows.share:.0%} of a linear model's squared errors, and may decide this result. To set "
            f"{'them' if several else 'it'} aside, also as lags, pass exclude={json.dumps(exclude)}, or in a command "
            f"--exclude {shlex.quote(','.join(labels))}."
        ]

    @property
    def holiday_note(self) -> list[str]:
        """A note that counts the days left out as holidays, or an empty list."""
        if not (count := self.design.table.holidays):
            return []
        return [f"Days with an empty value are left out as holidays, and lags step over them: {count:,}."]

    @property
    def omitted_rows_notes(self) -> list[str]:
        """Notes that count the rows inside the one sample that add nothing to the likelihood."""
        design, table, notes = self.design, self.design.table, self.holiday_note
        if table.is_batch:
            return notes
        if design.independent and table.weighting is None and self.nobs < table.length:
            notes.append(f"Rows with a missing value are dropped: {table.length - self.nobs:,} of {table.length:,}.")
        elif gaps := self.length - self.skip - self.nobs:
            why = "have no response" if table.weighting is None else "are set aside, or missing"
            why = "lack a value or a lag" if design.skips_rows and table.weighting is None else why
            notes.append(f"{gaps} of the periods {why}. They add nothing to the likelihood, but time moves on.")
        return notes

    @cached_property
    def recursion(self) -> Recursion:
        """How the responses, x and z depend on past responses."""
        return recursion_of(self.design, self.arrays)

    @cached_property
    def feedback(self) -> Feedback:
        """What a simulation needs to rebuild the lags of the responses. Its past and operands have a batch axis."""
        recursion, first, length = self.recursion, self.arrays.first, len(self.block.mask)
        operands = self.design.rows_of(recursion.operands, first, length) if recursion.operands else None
        return Feedback(*recursion[2:6], Computed.of(*recursion.computed), operands)

    @property
    def level_names(self) -> list[str]:
        """The names of the series of which the responses are differences."""
        if not self.recursion.y.any():
            raise InputError("levels is for a response that is a difference, such as diff(y).")
        names = [_level_name(response.name) for response in self.design.responses]
        return [getattr(series, "name", name) for series, name in zip(self.recursion.series, names)]

    @property
    def exogenous(self) -> list[str]:
        """The names of the varying columns that a simulation keeps at their observed values, apart from time."""
        columns = [*self.design.regressors, *self.design.covariates]
        in_columns = [
            column.name
            for column, is_rebuilt in zip(columns, self.feedback.rebuilt)
            if not is_rebuilt and variables_read(column.expression)
        ]
        in_operands = sorted(name for operand in self.recursion.operands for name, _ in variables_read(operand))
        return [name for name in dict.fromkeys(in_columns + in_operands) if name != "time"]


def shared_design(models: Sequence[StatedModel], table: DataTable) -> Design:
    """Return one design with the terms of all the models, on the rows that every one of them can use."""
    responses = list(dict.fromkeys(model.terms.responses for model in models))
    if len(responses) > 1:
        first, second = (" + ".join(term.name for term in terms) for terms in responses[:2])
        raise InputError(
            f"The models explain {first} and {second}, so they are not on one sample and no "
            "test compares them: give both one response, then use lr_test if they are nested and cox_test if not."
        )
    if len({model.is_discrete for model in models} - {None}) > 1:
        discrete = next(model.family_name for model in models if model.is_discrete)
        raise InputError(
            f"A {discrete} probability and a density are not on one scale, so these models cannot be compared."
        )
    if (
        len({model.family_terms or model.trials or 1 for model in models if "binomial" in model.family_name.split("-")})
        > 1
    ):
        raise InputError("These models have different trials, so they are not on one sample.")
    terms_by_model = [(*model.columns.regressors, *model.covariates) for model in models]
    regressors = tuple(dict.fromkeys(term for model in reversed(models) for term in model.columns.regressors))
    covariates = list(dict.fromkeys(term for model in models for term in model.covariates))
    categories = any(isinstance(term.expression, Category) for term in regressors)
    if categories and not all(INTERCEPT in terms or set(terms) >= set(regressors) for terms in terms_by_model):
        raise InputError("Models with different formulas and C(...) terms each need an intercept.")
    longest = max(model.error_ar for model in models)
    # A term may be missing in the leading rows that only a longer error_ar, in a model without that term, reads.
    spare = {}
    for term in itertools.chain(*terms_by_model):
        orders = [model.error_ar for model, terms in zip(models, terms_by_model) if term in terms]
        spare[term.name] = longest - max(orders)
    table, independent = usable_rows(models, table), not any(model.has_memory for model in models)
    return design_of(Formula(responses[0], regressors), covariates, table, not longest, spare, independent)
