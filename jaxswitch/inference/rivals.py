"""Tests between two non-nested models."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.specification import nests
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue
from jaxswitch.core.inference.cox import centred_ratios, cox
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.errors import InputError, fraction
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.nested import default_draws
from jaxswitch.inference.ratios import RatioTester
from jaxswitch.inference.results import Choice, TestResult, Tests
from jaxswitch.inference.tester import Hypothesis, SharedKeywords, Simulation, Tester
from jaxswitch.models.descriptions import describe
from jaxswitch.models.mechanisms import enclosing
from jaxswitch.models.stated import StatedModel, mechanisms_of

_SIDES = ("first", "second")


def _levels(level: float | Sequence[float], simulation: Simulation) -> tuple[float, float]:
    levels = [fraction("level", value) for value in (level if isinstance(level, Sequence) else [level] * 2)]
    if len(levels) != 2:
        raise InputError(f"level is one number, or one for each of the two models; got {level!r}.")
    if simulation.reps:
        simulation.require_level(min(levels))
    return levels[0], levels[1]


def _non_nested_problem(first: StatedModel, second: StatedModel, data: Any, simulation: Simulation) -> Problem:
    problem = simulation.problem([first, second], data)
    if nests(*problem.specs) or nests(*problem.specs[::-1]):
        raise InputError("One of these models contains the other: use lr_test.")
    return problem


def cox_test(
    first: StatedModel,
    second: StatedModel,
    data: Any,
    *,
    level: float | Sequence[float] = 0.05,
    **options: Unpack[SharedKeywords],
) -> Choice:
    """Cox's test of two non-nested models, with each as the null in turn, on the rows that both can use.

    Each statistic measures how much better the other model fits than it would be expected to under the null.

    Args:
        first: One model.
        second: Another model of the same responses. Neither may contain the other.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        level: The significance level of both tests, or a pair with one for each model as the null.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `Choice` with both tests and the verdict.

    References:
        Cox (1961), "Tests of separate families of hypotheses", Proceedings of the Fourth Berkeley Symposium.
    """
    simulation = Simulation.of(options)
    problem = _non_nested_problem(first, second, data, simulation)
    levels, tester = _levels(level, simulation), Tester(problem, simulation).reach_best_optima()
    ratio, descriptions = (
        np.asarray(tester.bootstrap.options.variance_ratio),
        [describe(m, True) for m in problem.models],
    )

    def test_as_null(null: int) -> TestResult:
        specs = problem.specs[null], problem.specs[1 - null]

        def compute(batch: FittedBatch) -> list[StatisticValue]:
            model, rival = (fit.model for fit in batch.fits)
            sample, rival_sample = (spec.select_columns(batch.sample) for spec in specs)
            terms = centred_ratios(model, rival, sample, rival_sample)
            return [StatisticValue(cox(terms, sample.mask, derivatives(model, sample, ratio)))]

        hypothesis = Hypothesis("Cox test", descriptions[null], descriptions[1 - null])
        (result,) = tester.run(null, [Statistic(specs, compute)], [hypothesis], simulation.draws_or("resampled"))
        if problem.design.table.is_batch:
            return result
        null_loglik, rival_loglik = (tester.observed(i).loglik[0] for i in (null, 1 - null))
        note = (
            f"Log-likelihoods on the {problem.nobs} shared rows: "
            f"{null_loglik:.4f} for the null, {rival_loglik:.4f} for the other."
        )
        return dataclasses.replace(result, notes=(note, *result.notes))

    return Choice(Tests({side: test_as_null(null) for null, side in enumerate(_SIDES)}), levels)


def embedding_of(first: StatedModel, second: StatedModel) -> StatedModel:
    """The smallest model of the lattice that contains both."""
    refusal = "No model here contains both, as {}: use cox_test."
    if first.family is not second.family and first.family_name != second.family_name:
        raise InputError(refusal.format("their families differ"))
    if (first.has_garch or second.has_garch) and first.variance != second.variance:
        raise InputError(refusal.format("their variances follow different recursions"))
    mechanism = enclosing(mechanisms_of([first, second]))
    if (
        set(first.terms.regressors) != set(second.terms.regressors)
        or first.error_ar != second.error_ar
        or not mechanism
    ):
        raise InputError(refusal.format("their formulas, error_ar or links differ"))
    same = first.switching_terms == second.switching_terms
    return dataclasses.replace(
        first,
        formula=first.formula if isinstance(first.formula, str) else str(first.terms),
        fixed=None,
        mechanism=mechanism,
        switching=first.switching if same else sorted(first.switching_terms | second.switching_terms),
        variance="switching" if second.variance == "switching" else first.variance,
        common=[name for name in first.common_parameters if name in second.common_parameters] or None,
    )


def embedding_test(
    first: StatedModel,
    second: StatedModel,
    data: Any,
    *,
    level: float | Sequence[float] = 0.05,
    early_stop: bool = True,
    **options: Unpack[SharedKeywords],
) -> Choice:
    """Test each of two non-nested models, by likelihood ratio, against the smallest model that contains both.

    Args:
        first: One model.
        second: Another with the same regressors, family and `error_ar`. Neither may contain the other.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        level: The significance level of both tests, or a pair with one for each model as the null.
        early_stop: Whether a test stops drawing once its outcome at its level is all but certain.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `Choice` with both tests, the verdict and the embedding model.

    References:
        "Testing between Different Types of Switching Regression Models", section 3.
    """
    simulation = Simulation.of(options)
    _non_nested_problem(first, second, data, simulation)
    levels, larger = _levels(level, simulation), embedding_of(first, second)
    problem = simulation.problem([first, second, larger], data)
    if not all(nests(spec, problem.specs[2]) for spec in problem.specs[:2]):
        raise InputError("No model of the lattice contains both of these: use cox_test.")
    tester, tests = RatioTester(problem, simulation), Tests()
    for null, (side, test_level) in enumerate(zip(_SIDES, levels)):
        draws = simulation.draws_or(default_draws(problem.specs[null], problem.specs[2]))
        tests[side] = tester.test(null, 2, draws, EarlyStop(test_level, test_level, min_draws=49), early_stop)
    return Choice(tests, levels, larger)
