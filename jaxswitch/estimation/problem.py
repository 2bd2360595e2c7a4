"""Models and data, checked against each other and put in the form that the estimator takes."""

import itertools
import json
import math
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.estimation.settings import EM_STEPS, Effort, Estimate, Options, Status
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.inference.covariance import Covariance
from jaxswitch.core.inference.extremes import Extremes, influential_rows
from jaxswitch.core.models.feedback import Computed, Feedback
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.core.runtime.resident import Resident
from jaxswitch.data.design import Arrays, Design, design_of
from jaxswitch.data.formula import INTERCEPT, Formula
from jaxswitch.data.periods import period_labels, rows_in_words
from jaxswitch.data.recursion import Recursion, recursion_of
from jaxswitch.data.table import DataTable, FrameTable
from jaxswitch.data.terms import Category, variables_read
from jaxswitch.data.variation import Checks
from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.assembly import specification_of
from jaxswitch.models.mechanisms import shared_trim
from jaxswitch.models.stated import StatedModel, mechanisms_of, usable_rows
from jaxswitch.report.text import abbreviated_list

MOST_VALUES = 2**25  # the limit on rows times states, and on rows times a quarter of the squared columns


def _shared_variance_ratio(models: Sequence[StatedModel]) -> float:
    """Return the loosest variance bound among the models.

    A model that sets none takes the strictest default, so latent regimes never get a threshold model's looser one.
    """
    default = max(model.default_variance_ratio for model in models)
    return float(min(model.variance_ratio or default for model in models))


def options_of(
    models: Sequence[StatedModel],
    effort: Effort,
    starts: int | None = None,
    method: Any = "auto",
    steps: int | None = None,
) -> Options:
    """Check the optimiser's settings, and return the estimator's options for these models.

    Models that are compared share the loosest of their bounds, so that they stay nested.
    """
    is_optax = hasattr(method, "init") and hasattr(method, "update")
    return Options(
        effort,
        None if starts is None else whole_number("starts", starts, 1, 100_000),
        method if is_optax else one_of("method", method, tuple(EM_STEPS)),
        shared_trim(mechanisms_of(models)),
        _shared_variance_ratio(models),
        None if steps is None else whole_number("steps", steps, 1, 10_000_000),
    )


def checked_seed(seed: int) -> int:
    return whole_number("seed", seed, 0, 2**32 - 1)


def checked_covariance(cov: str) -> Covariance:
    """Parse the name of a covariance estimator, such as "sandwich" or "hac(8)"."""
    if isinstance(cov, str) and (window := re.fullmatch(r"hac\((\d{1,6})\)", cov.lower().replace(" ", ""))):
        return Covariance("hac", int(window[1]))
    return Covariance(one_of("cov", cov, ("hessian", "opg", "sandwich", "hc1", "hac")))


def checked_arrays(design: Design, specs: Sequence[Specification], samples: np.ndarray, skip: int = 0) -> Arrays:
    """Return the arrays of these samples, or raise if a model cannot be fitted to them.

    A sample may have too few or too many rows, too little variation, or weights that the family cannot take. At least
    `skip` leading rows only supply lags.
    """
    arrays, skip = design.arrays(samples), max(skip, *(spec.template.presample for spec in specs))
    observed, responses = arrays.in_likelihood(skip).sum(0), len(design.responses)
    shortest = int(observed.argmin())
    for spec in specs:
        template, usable = spec.template, int(observed[shortest])
        if arrays.scale is not None and not template.family.iid_shocks:
            raise InputError("Weights rescale a row's error, and this family has none: set rows aside with exclude.")
        rows_for_parameters = math.ceil(template.nparams / responses)
        needed = max(rows_for_parameters + 2 * template.k, template.k * template.min_rows)
        if usable < needed:
            raise InputError(
                f"Too few rows{design.table.mention(samples[shortest])}: {usable} are left after lags and missing "
                f"values, and this model needs at least {needed}."
            )
        width = max(
            template.chain.count,
            template.k**2 * template.regimes.ages,
            (len(template.mean.switches) + responses) ** 2 // 4,
        )
        if len(arrays.observed) > (most := MOST_VALUES // width):
            raise InputError(f"The sample has {len(arrays.observed):,} rows, and the limit for this model is {most:,}.")
    discrete = any(spec.template.family.discrete for spec in specs)
    joint_x = tuple(sorted({spec.regressors for spec in specs}))
    joint_z = tuple(sorted({spec.covariates for spec in specs if spec.template.regimes.has_threshold_limit}))
    design.check_variation(arrays, Checks(skip, joint_x, joint_z, discrete), samples)
    return arrays


def padded(arrays: Arrays, skip: int, length: int) -> Sample:
    """Return the arrays as a block of samples, padded to the standard length for `length` rows.

    Samples of similar lengths then share compiled code. The mask leaves out the padding and the first `skip` rows.
    """

    def pad(values: np.ndarray, filler: float = 0.0) -> np.ndarray:
        if isinstance(values, Resident):  # it was padded on the device
            return values
        return np.concatenate([values, np.full((padded_length(length) - len(values), *values.shape[1:]), filler)])

    block = Sample(*map(pad, arrays[:3]), pad(arrays.in_likelihood(skip)))
    return block if arrays.scale is None else block.weighted(pad(arrays.scale, 1.0))


def no_threshold(model: StatedModel) -> InputError:
    """Return the error for a model in which no allowed threshold leaves enough rows in every regime."""
    mechanism = model.mechanism
    assert mechanism is not None
    if mechanism.known is not None:
        at = np.squeeze(mechanism.known).tolist()
        return InputError(f"at={at!r} leaves a regime with too few values of {mechanism.z} to fit it.")
    return InputError(
        f"No threshold on {mechanism.z} leaves enough rows in every regime with trim={mechanism.trim}: "
        "it has too many equal values, or the sample is too short."
    )


def refuse_failed(model: StatedModel, estimate: Estimate) -> None:
    """Raise if one sample's fit has a threshold regime that is too small, or a likelihood that is not finite."""
    if model.k > 1 and estimate.model.regimes.is_observed and estimate.status == Status.COLLAPSED:
        raise no_threshold(model)
    if not np.isfinite(estimate.loglik):
        advice = "check log_density at its first values" if model.has_custom_family else "look for extreme values"
        raise InputError(f"The likelihood cannot be computed on these data: {advice}.")


def _level_name(response: str) -> str:
    if response.startswith("diff("):
        return re.sub(r"^diff\((.*?)(, \d+)?\)$", r"\1", response)
    return f"level of {response}"


class Problem:
    """Several models on the same rows of one sample, or of each sample of a batch."""

    def __init__(self, models: Sequence[StatedModel], design: Design, skip: int = 0, widen: bool = False) -> None:
        """Check the models against the data, and build the arrays that they share.

        At least `skip` leading rows only supply lags. With `widen`, each model also has the regressors of the others,
        with coefficients fixed at zero.
        """
        self.design, self.models = design, list(models)
        self.skip = max(skip, *(model.presample for model in models))
        self.specs = [specification_of(model, design, models, widen) for model in models]
        self.widen = widen
        self.arrays = checked_arrays(design, self.specs, np.arange(design.table.samples), self.skip)
        self.length = len(self.arrays.observed)
        self.counts = self.arrays.in_likelihood(self.skip).sum(0)  # the number of observations in each sample
        self.nobs = int(self.counts.max())
        self.block = padded(self.arrays, self.skip, self.length)

    def on(self, table: DataTable) -> "Problem":
        """Return the same models on a table with more rows of the same data."""
        design = self.design.on(usable_rows(self.models, table.with_weighting(self.design.table.weighting)))
        return Problem(self.models, design, self.skip, self.widen)

    @property
    def variance_ratio(self) -> np.ndarray:
        """The lower bound that the models share on a regime's variance, as a fraction of the largest."""
        return np.asarray(_shared_variance_ratio(self.models))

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
        if not (design.independent and design.covariates and self.nobs < self.length):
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
    def deciding(self) -> Extremes:
        """The few extreme rows of `sample` that may decide the fit. None are sought in a batch.

        They can decide any Gaussian model's fit, and a Student-t model's where they enter as lags.
        """
        families = [spec.template.family for spec in self.specs]
        has_lags = any(model.has_lags for model in self.models) or self.design.lags != {0}
        is_sensitive = any(family.is_normal or (family.iid_shocks and has_lags) for family in families)
        if self.design.table.is_batch or not is_sensitive:
            return Extremes(np.zeros(0, int), 0.0)
        return influential_rows(*self.regression)

    @property
    def deciding_note(self) -> list[str]:
        """A note that names the `deciding` rows and says how to exclude them, or an empty list."""
        if not len(rows := self.deciding.rows):
            return []
        labels = period_labels(self.row_labels, rows)
        exclude = [int(label) if self.index.dtype.kind in "iu" else label for label in labels]
        several, rows_named = len(rows) > 1, abbreviated_list(rows_in_words(self.row_labels, rows), 8)
        return [
            f"The {'values' if several else 'value'} at {rows_named} {'are' if several else 'is'} extreme, with "
            f"{self.deciding.share:.0%} of a linear model's squared errors, and may decide this result. To set "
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
    def left_out(self) -> list[str]:
        """Notes that count the rows inside the one sample that add nothing to the likelihood."""
        design, table, notes = self.design, self.design.table, self.holiday_note
        if table.is_batch:
            return notes
        if design.independent and table.weighting is None and self.nobs < table.length:
            notes.append(f"Rows with a missing value are dropped: {table.length - self.nobs:,} of {table.length:,}.")
        elif gaps := self.length - self.skip - self.nobs:
            why = "have no response" if table.weighting is None else "are set aside, or missing"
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
    terms_by_model = [(*model.terms.regressors, *model.covariates) for model in models]
    regressors = tuple(dict.fromkeys(term for model in reversed(models) for term in model.terms.regressors))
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
