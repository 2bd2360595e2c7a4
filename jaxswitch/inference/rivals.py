"""Two models of which neither contains the other."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.specification import nests
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue
from jaxswitch.core.inference.cox import cox, surprises
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.errors import InputError, fraction
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.nested import default_draws
from jaxswitch.inference.ratios import RatioTester
from jaxswitch.inference.results import Choice, TestResult, Tests
from jaxswitch.inference.tester import Hypothesis, Simulating, Simulation, Tester
from jaxswitch.models.descriptions import describe
from jaxswitch.models.mechanisms import Independent, LatentMechanism, Markov, Mechanism, Threshold
from jaxswitch.models.stated import StatedModel

_SIDES = ("first", "second")


def _levels(level: float | Sequence[float], simulation: Simulation) -> tuple[float, float]:
    levels = [fraction("level", value) for value in (level if isinstance(level, Sequence) else [level] * 2)]
    if len(levels) != 2:
        raise InputError(f"level is one number, or one for each of the two models; got {level!r}.")
    if simulation.reps:
        simulation.require_level(min(levels))
    return levels[0], levels[1]


def _rivals(first: StatedModel, second: StatedModel, data: Any, simulation: Simulation) -> Problem:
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
    **options: Unpack[Simulating],
) -> Choice:
    """Cox's test in both directions, for any two models of one response, on the rows that both can use.

    Each statistic says how much better the other model fits than the null expects it to.
    """
    problem = _rivals(first, second, data, simulation := Simulation.of(options))
    levels, tester = _levels(level, simulation), Tester(problem, simulation).reach_best_optima()
    ratio, words = np.asarray(tester.bootstrap.options.variance_ratio), [describe(m, True) for m in problem.models]

    def one_way(null: int) -> TestResult:
        specs = problem.specs[null], problem.specs[1 - null]

        def compute(lanes: FittedBatch) -> list[StatisticValue]:
            (own, other), (sample, others) = (fit.model for fit in lanes.fits), (n.own(lanes.sample) for n in specs)
            return [
                StatisticValue(cox(surprises(own, other, sample, others), sample.mask, derivatives(own, sample, ratio)))
            ]

        question = Hypothesis("Cox test", words[null], words[1 - null])
        (result,) = tester.run(null, [Statistic(specs, compute)], [question], simulation.kind("resampled"))
        if problem.design.table.is_batch:
            return result
        own, other = (tester.observed(i).loglik[0] for i in (null, 1 - null))
        note = f"Log-likelihoods on the {problem.nobs} shared rows: {own:.4f} for the null, {other:.4f} for the other."
        return dataclasses.replace(result, notes=(note, *result.notes))

    return Choice(Tests({side: one_way(null) for null, side in enumerate(_SIDES)}), levels)


def embedding_of(first: StatedModel, second: StatedModel) -> StatedModel:
    """The smallest model of the lattice that contains both."""
    pair = (first, second)
    beyond = "No model here contains both, as {}: use cox_test."
    if first.family is not second.family and first.family_name != second.family_name:
        raise InputError(beyond.format("their families differ"))
    mechanisms: list[Mechanism] = [model.mechanism for model in pair if model.mechanism is not None]
    z = list(dict.fromkeys(term.name for mechanism in mechanisms for term in mechanism.covariates)) or None
    links = {m.link for m in mechanisms if isinstance(m, LatentMechanism) and m.z is not None}
    if (
        set(first.terms.regressors) != set(second.terms.regressors)
        or first.error_ar != second.error_ar
        or len(links) > 1
    ):
        raise InputError(beyond.format("their formulas, error_ar or links differ"))
    k, trim = max(first.k, second.k), min(mechanism.trim for mechanism in mechanisms)
    if all(isinstance(mechanism, Threshold) for mechanism in mechanisms):
        mechanism: Mechanism = Threshold(k, z, trim=trim)
    else:
        kind = Markov if any(isinstance(mechanism, Markov) for mechanism in mechanisms) else Independent
        mechanism = kind(k, z, links.pop() if links else "logit", trim=trim)
    same = first.switching_terms == second.switching_terms
    return dataclasses.replace(
        first,
        formula=first.formula if isinstance(first.formula, str) else str(first.terms),
        fixed=None,
        mechanism=mechanism,
        switching=first.switching if same else sorted(first.switching_terms | second.switching_terms),
        variance="switching" if "switching" in (first.variance, second.variance) else "common",
    )


def embedding_test(
    first: StatedModel,
    second: StatedModel,
    data: Any,
    *,
    level: float | Sequence[float] = 0.05,
    early_stop: bool = True,
    **options: Unpack[Simulating],
) -> Choice:
    """Test each model against one that contains both, by likelihood ratio. `level` may be a pair, one for each.

    With `early_stop`, a test stops drawing once its outcome at its level is all but certain.
    """
    _rivals(first, second, data, simulation := Simulation.of(options))
    levels, larger = _levels(level, simulation), embedding_of(first, second)
    problem = simulation.problem([first, second, larger], data)
    if not all(nests(spec, problem.specs[2]) for spec in problem.specs[:2]):
        raise InputError("No model of the lattice contains both of these: use cox_test.")
    tester, tests = RatioTester(problem, simulation), Tests()
    for null, (side, own) in enumerate(zip(_SIDES, levels)):
        draws = simulation.kind(default_draws(problem.models[null], larger))
        tests[side] = tester.test(null, 2, draws, EarlyStop(own, own, min_draws=49), early_stop)
    return Choice(tests, levels, larger)
