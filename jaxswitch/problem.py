"""Models and data, checked against each other and put in the form that the estimator takes."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.lattice import Node
from jaxswitch.estimation.settings import EM_STEPS, Effort, Estimate, Options, Tier
from jaxswitch.frames.design import Arrays, Design
from jaxswitch.frames.formula import INTERCEPT, Formula
from jaxswitch.frames.recursion import Recursion, recursion_of
from jaxswitch.frames.table import FrameTable, table_of
from jaxswitch.frames.terms import Category
from jaxswitch.inference.covariance import Covariance
from jaxswitch.mechanisms import Independent, Latent, Threshold
from jaxswitch.model import Model
from jaxswitch.numerics.batching import padded_length
from jaxswitch.numerics.vectors import lane
from jaxswitch.parts import blank
from jaxswitch.parts.regimes import Cuts
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.simulate import Feedback

MOST_VALUES = 2**25  # rows times states, and rows times squared columns


def node_of(model: Model, design: Design, link: Any = None) -> Node:
    """`link` replaces the model's own where, for want of covariates, it makes no difference."""
    mechanism, regimes, covariates = model.mechanism, None, ()
    if mechanism is not None:
        names = [term.name for term in mechanism.covariates]
        covariates = tuple(i for i, column in enumerate(design.covariates) if column.term in names)
        if isinstance(mechanism, Latent):
            link = mechanism.link if covariates else link or "logit"
            if isinstance(mechanism, Independent):
                regimes = blank.independent(model.k, len(covariates), link, mechanism.at)
            else:
                regimes = blank.markov(model.k, len(covariates), link)
        else:
            regimes = blank.threshold(model.k, len(covariates), mechanism.known)
    switching, own = model.switching_terms, [term.name for term in model.terms.regressors]
    regressors = tuple(i for i, column in enumerate(design.regressors) if column.term in own)
    like = blank.blank_model(
        regimes,
        [design.regressors[i].term in switching or model.k == 1 for i in regressors],
        switching_variance=model.variance == "switching",
        error_ar=model.error_ar,
        switching_ar="error_ar" in switching,
    )
    return Node(like, covariates, regressors)


def parameter_count(node: Node) -> int:
    """Estimated thresholds count; the choice among z does not."""
    regimes = node.like.regimes
    own = (0 if regimes.known else regimes.k - 1) if isinstance(regimes, Cuts) else regimes.index.size
    return own + sum(leaf.size for leaf in jax.tree.leaves((node.like.mean, node.like.family)))


def options_of(models: Sequence[Model], effort: Effort, starts: int | None = None, method: str = "auto") -> Options:
    """Models that are compared share the loosest of their bounds, so that they stay nested."""
    trims = [model.mechanism.trim for model in models if model.mechanism and model.mechanism.z is not None]
    return Options(
        effort,
        None if starts is None else whole_number("starts", starts, 1, 100_000),
        one_of("method", method, tuple(EM_STEPS)),
        min(trims, default=0.15),
        min(model.variance_ratio for model in models),
    )


def checked_seed(seed: int) -> int:
    return whole_number("seed", seed, 0, 2**32 - 1)


def checked_covariance(cov: str) -> Covariance:
    if isinstance(cov, str) and (window := re.fullmatch(r"hac\((\d{1,6})\)", cov.lower().replace(" ", ""))):
        return Covariance("hac", int(window[1]))
    return Covariance(one_of("cov", cov, ("hessian", "opg", "sandwich", "hac")))


def checked_arrays(design: Design, nodes: Sequence[Node], samples: np.ndarray) -> Arrays:
    arrays, skip = design.arrays(samples), max(node.like.mean.memory for node in nodes)
    shortest = int(arrays.rows.argmin())
    for node in nodes:
        like, usable = node.like, max(int(arrays.rows[shortest]) - skip, 0)
        if usable < (needed := parameter_count(node) + 2 * like.k):
            raise InputError(
                f"Too few rows{design.table.mention(samples[shortest])}: {usable} are left after lags and missing "
                f"values, and this model needs at least {needed}."
            )
        if len(arrays.y) > (
            most := MOST_VALUES // max(like.states, like.k**2, (len(like.mean.switches) + 1) ** 2 // 4)
        ):
            raise InputError(f"The sample has {len(arrays.y):,} rows, and the limit for this model is {most:,}.")
    joint_z = {node.covariates for node in nodes if node.kind.endswith("(z)")}
    design.check_variation(arrays, skip, {node.regressors for node in nodes}, joint_z, samples)
    return arrays


def padded(arrays: Arrays, skip: int, length: int) -> Sample:
    """A block of samples, in the size class of `length`."""
    time = np.arange(padded_length(length))[:, None]

    def lengthened(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros((len(time) - len(values), *values.shape[1:]))])

    return Sample(*map(lengthened, arrays[:3]), ((time >= skip) & (time < arrays.rows)).astype(float))


def no_threshold(model: Model) -> InputError:
    mechanism = model.mechanism
    assert isinstance(mechanism, Threshold)
    if mechanism.at is not None:
        return InputError(f"at={mechanism.at!r} leaves a regime with too few values of {mechanism.z} to fit it.")
    return InputError(
        f"No threshold on {mechanism.z} leaves enough rows in every regime with trim={mechanism.trim}: "
        "it has too many equal values, or the sample is too short."
    )


def refuse_failed(model: Model, estimate: Estimate) -> None:
    """For one sample: raise rather than return a fit that breaks the model's own rules."""
    if isinstance(model.mechanism, Threshold) and estimate.tier == Tier.COLLAPSED:
        raise no_threshold(model)
    if not np.isfinite(estimate.loglik):
        raise InputError("The likelihood cannot be computed on these data: look for extreme values.")


class Problem:
    """Several models on the same rows of one sample, or of each sample of a batch."""

    def __init__(self, models: Sequence[Model], design: Design) -> None:
        links = [m.mechanism.link for m in models if isinstance(m.mechanism, Latent) and m.mechanism.z is not None]
        self.design, self.models, self.skip = design, list(models), max(model.error_ar for model in models)
        self.nodes = [node_of(model, design, links[-1] if links else None) for model in models]
        self.arrays = checked_arrays(design, self.nodes, np.arange(design.table.samples))
        self.length = len(self.arrays.y)
        self.nobs = self.length - self.skip
        self.block = padded(self.arrays, self.skip, self.length)

    @property
    def sample(self) -> Sample:
        return lane(self.block, 0)

    @property
    def used(self) -> slice:
        """The rows of `sample` that enter the likelihood."""
        return slice(self.skip, self.length)

    @property
    def index(self) -> pd.Index:
        assert isinstance(self.design.table, FrameTable)
        return self.design.table.frame.index[self.arrays.first[0] :][self.used]

    @cached_property
    def recursion(self) -> Recursion:
        return recursion_of(self.design, self.arrays)

    @property
    def feedback(self) -> Feedback:
        """Its past has a lane for each sample."""
        return Feedback(*self.recursion[2:])

    @property
    def outside(self) -> list[str]:
        """The varying columns that a simulation holds fixed."""
        columns = [*self.design.regressors, *self.design.covariates]
        rebuilt = self.feedback.rebuilt
        return list(dict.fromkeys(c.name for c, own in zip(columns, rebuilt) if not own and c.name != "Intercept"))


def shared_problem(models: Sequence[Model], data: Any, dates: str | None) -> Problem:
    """The rows that every model can use."""
    responses = list(dict.fromkeys(model.terms.response for model in models))
    if len(responses) > 1:
        raise InputError(
            f"The models explain {responses[0].name} and {responses[1].name}, so they are not on one sample and no "
            "test compares them: give both one response, then use lr_test if they are nested and cox_test if not."
        )
    read = [(*m.terms.regressors, *(m.mechanism.covariates if m.mechanism else ())) for m in models]
    regressors = tuple(dict.fromkeys(term for model in reversed(models) for term in model.terms.regressors))
    covariates = list(dict.fromkeys(term for model in models if model.mechanism for term in model.mechanism.covariates))
    categories = any(isinstance(term.expression, Category) for term in regressors)
    if categories and not all(INTERCEPT in own or set(own) >= set(regressors) for own in read):
        raise InputError("Models with different formulas and C(...) terms each need an intercept.")
    longest = max(model.error_ar for model in models)
    spare = {t.name: longest - max(m.error_ar for m, own in zip(models, read) if t in own) for own in read for t in own}
    return Problem(models, Design(Formula(responses[0], regressors), covariates, table_of(data, dates), spare))
