"""Models and data, checked against each other and put in the form that the estimator takes."""

import json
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

MOST_VALUES = 2**25  # rows times states, and rows times squared columns


def _shared_variance_ratio(models: Sequence[StatedModel]) -> float:
    """The loosest that was asked for. A threshold's looser default is never lent to latent regimes."""
    default = max(model.default_variance_ratio for model in models)
    return float(min(model.variance_ratio or default for model in models))


def options_of(
    models: Sequence[StatedModel],
    effort: Effort,
    starts: int | None = None,
    method: Any = "auto",
    steps: int | None = None,
) -> Options:
    """Models that are compared share the loosest of their bounds, so that they stay nested."""
    optax_like = hasattr(method, "init") and hasattr(method, "update")
    return Options(
        effort,
        None if starts is None else whole_number("starts", starts, 1, 100_000),
        method if optax_like else one_of("method", method, tuple(EM_STEPS)),
        shared_trim(mechanisms_of(models)),
        _shared_variance_ratio(models),
        None if steps is None else whole_number("steps", steps, 1, 10_000_000),
    )


def checked_seed(seed: int) -> int:
    return whole_number("seed", seed, 0, 2**32 - 1)


def checked_covariance(cov: str) -> Covariance:
    if isinstance(cov, str) and (window := re.fullmatch(r"hac\((\d{1,6})\)", cov.lower().replace(" ", ""))):
        return Covariance("hac", int(window[1]))
    return Covariance(one_of("cov", cov, ("hessian", "opg", "sandwich", "hc1", "hac")))


def checked_arrays(design: Design, specs: Sequence[Specification], samples: np.ndarray, skip: int = 0) -> Arrays:
    arrays, skip = design.arrays(samples), max(skip, *(spec.template.presample for spec in specs))
    observed, responses = arrays.in_likelihood(skip).sum(0), len(design.responses)
    shortest = int(observed.argmin())
    for spec in specs:
        template, usable = spec.template, int(observed[shortest])
        if arrays.scale is not None and not template.family.iid_shocks:
            raise InputError("Weights rescale a row's error, and this family has none: set rows aside with exclude.")
        if usable < (needed := max(-(-template.nparams // responses) + 2 * template.k, template.k * template.min_rows)):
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
    counts = any(spec.template.family.discrete for spec in specs)
    joint_x = tuple(sorted({spec.regressors for spec in specs}))
    joint_z = tuple(sorted({spec.covariates for spec in specs if spec.template.regimes.has_threshold_limit}))
    design.check_variation(arrays, Checks(skip, joint_x, joint_z, counts), samples)
    return arrays


def padded(arrays: Arrays, skip: int, length: int) -> Sample:
    """A block of samples, in the size class of `length`."""

    def lengthened(values: np.ndarray, filler: float = 0.0) -> np.ndarray:
        if isinstance(values, Resident):  # it was padded on the device
            return values
        return np.concatenate([values, np.full((padded_length(length) - len(values), *values.shape[1:]), filler)])

    block = Sample(*map(lengthened, arrays[:3]), lengthened(arrays.in_likelihood(skip)))
    return block if arrays.scale is None else block.weighted(lengthened(arrays.scale, 1.0))


def no_threshold(model: StatedModel) -> InputError:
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
    """For one sample: raise rather than return a fit that breaks the model's own rules."""
    if model.k > 1 and estimate.model.regimes.is_observed and estimate.status == Status.COLLAPSED:
        raise no_threshold(model)
    if not np.isfinite(estimate.loglik):
        advice = "check log_density at its first values" if model.has_custom_family else "look for extreme values"
        raise InputError(f"The likelihood cannot be computed on these data: {advice}.")


class Problem:
    """Several models on the same rows of one sample, or of each sample of a batch."""

    def __init__(self, models: Sequence[StatedModel], design: Design, skip: int = 0, widen: bool = False) -> None:
        """At least `skip` rows only supply lags. With `widen`, a model has the others' regressors too, held at zero."""
        self.design, self.models = design, list(models)
        self.skip = max(skip, *(model.presample for model in models))
        self.specs = [specification_of(model, design, models, widen) for model in models]
        self.widen = widen
        self.arrays = checked_arrays(design, self.specs, np.arange(design.table.samples), self.skip)
        self.length = len(self.arrays.observed)
        self.counts = self.arrays.in_likelihood(self.skip).sum(0)  # of each sample's observations
        self.nobs = int(self.counts.max())
        self.block = padded(self.arrays, self.skip, self.length)

    def on(self, table: DataTable) -> "Problem":
        """For more rows of the same data."""
        design = self.design.on(usable_rows(self.models, table.with_weighting(self.design.table.weighting)))
        return Problem(self.models, design, self.skip, self.widen)

    @property
    def variance_ratio(self) -> np.ndarray:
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
        """Of the rows of `sample`."""
        return self.frame.index[self.arrays.first[0] :][: self.length]

    @cached_property
    def index(self) -> pd.Index:
        return self.row_labels[self.used]

    def by_response(self, values: Any) -> pd.DataFrame:
        values = np.where(self.block.mask > 0, np.reshape(values, (len(values), -1)), np.nan)
        return pd.DataFrame(values[self.used], self.index, pd.Index([column.name for column in self.design.responses]))

    @property
    def responses(self) -> pd.DataFrame:
        return self.by_response(self.sample.unweighted().y)

    @property
    def lags(self) -> set[int]:
        """Those at which a row reads the data, with any lagged errors."""
        return self.design.lags_under(self.skip)

    @property
    def regression(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, set[int]]:
        """Of the one sample: (time, response) y, x, the rows in use, and the lags."""
        y, x, _, mask = self.sample[:4]
        return np.reshape(y, (len(y), -1)), np.asarray(x), np.asarray(mask) > 0, self.lags

    @cached_property
    def deciding(self) -> Extremes:
        """The few rows of `sample` that decide any normal model's fit, or through their lags a Student-t one's."""
        families = [spec.template.family for spec in self.specs]
        has_lags = any(model.has_lags for model in self.models) or self.design.lags != {0}
        exposed = any(family.is_normal or (family.iid_shocks and has_lags) for family in families)
        if self.design.table.is_batch or not exposed:
            return Extremes(np.zeros(0, int), 0.0)
        return influential_rows(*self.regression)

    @property
    def deciding_note(self) -> list[str]:
        if not len(rows := self.deciding.rows):
            return []
        labels = period_labels(self.row_labels, rows)
        call = [int(label) if self.index.dtype.kind in "iu" else label for label in labels]
        several, rows_named = len(rows) > 1, abbreviated_list(rows_in_words(self.row_labels, rows), 8)
        return [
            f"The {'values' if several else 'value'} at {rows_named} {'are' if several else 'is'} extreme, with "
            f"{self.deciding.share:.0%} of a linear model's squared errors, and may decide this result. To set "
            f"{'them' if several else 'it'} aside, also as lags, pass exclude={json.dumps(call)}, or in a command "
            f"--exclude {shlex.quote(','.join(labels))}."
        ]

    @property
    def holiday_note(self) -> list[str]:
        count = self.design.table.holidays
        return (
            [f"Days with an empty value are left out as holidays, and lags step over them: {count:,}."] if count else []
        )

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
        return recursion_of(self.design, self.arrays)

    @cached_property
    def feedback(self) -> Feedback:
        """Its past and its operands have a lane for each sample."""
        recursion, first, length = self.recursion, self.arrays.first, len(self.block.mask)
        operands = self.design.rows_of(recursion.operands, first, length) if recursion.operands else None
        return Feedback(*recursion[2:6], Computed.of(*recursion.computed), operands)

    @property
    def level_names(self) -> list[str]:
        """Of the series that the responses are differences of."""
        if not self.recursion.y.any():
            raise InputError("levels is for a response that is a difference, such as diff(y).")
        names = (
            re.sub(r"^diff\((.*?)(, \d+)?\)$", r"\1", own)
            if (own := response.name).startswith("diff(")
            else f"level of {own}"
            for response in self.design.responses
        )
        return [getattr(series, "name", name) for series, name in zip(self.recursion.series, names)]

    @property
    def exogenous(self) -> list[str]:
        """The varying columns that a simulation holds fixed."""
        columns = [*self.design.regressors, *self.design.covariates]
        whole = [
            column.name
            for column, own in zip(columns, self.feedback.rebuilt)
            if not own and variables_read(column.expression)
        ]
        inside = sorted(name for operand in self.recursion.operands for name, _ in variables_read(operand))
        return [name for name in dict.fromkeys(whole + inside) if name != "time"]


def shared_design(models: Sequence[StatedModel], table: DataTable) -> Design:
    """The rows that every model can use."""
    responses = list(dict.fromkeys(model.terms.responses for model in models))
    if len(responses) > 1:
        first, second = (" + ".join(term.name for term in own) for own in responses[:2])
        raise InputError(
            f"The models explain {first} and {second}, so they are not on one sample and no "
            "test compares them: give both one response, then use lr_test if they are nested and cox_test if not."
        )
    if len({model.is_discrete for model in models} - {None}) > 1:
        counts = next(model.family_name for model in models if model.is_discrete)
        raise InputError(
            f"A {counts} probability and a density are not on one scale, so these models cannot be compared."
        )
    read = [(*m.terms.regressors, *m.covariates) for m in models]
    regressors = tuple(dict.fromkeys(term for model in reversed(models) for term in model.terms.regressors))
    covariates = list(dict.fromkeys(term for model in models for term in model.covariates))
    categories = any(isinstance(term.expression, Category) for term in regressors)
    if categories and not all(INTERCEPT in own or set(own) >= set(regressors) for own in read):
        raise InputError("Models with different formulas and C(...) terms each need an intercept.")
    longest = max(model.error_ar for model in models)
    spare = {t.name: longest - max(m.error_ar for m, own in zip(models, read) if t in own) for own in read for t in own}
    table, independent = usable_rows(models, table), not any(model.has_memory for model in models)
    return design_of(Formula(responses[0], regressors), covariates, table, not longest, spare, independent)
