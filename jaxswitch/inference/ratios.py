"""Likelihood-ratio tests whose statistic is twice the gap between the best fits, whatever the seed."""

import dataclasses
import math
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.settings import Effort
from jaxswitch.core.inference.bootstrap import (
    FittedBatch,
    Statistic,
    StatisticValue,
    by_least_squares,
    likelihood_ratio,
)
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.numerics.multistart import SAME_OPTIMUM
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.errors import true_or_false
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.nested import NestedPair, batch_effort, default_draws, nested_problem, trust_note
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Simulating, Simulation, Tester
from jaxswitch.models.stated import StatedModel

_FEWEST_DRAWS = 99  # for a p-value that is the whole answer, and not one step towards a verdict
_HARMLESS = 0.5  # of an LR
_DEEPER: tuple[tuple[Effort, int], ...] = (("batch", 399), ("deep", 199))  # each search, and the draws that it affords


def has_two_searches(problem: Problem, simulation: Simulation) -> bool:
    """Not in a batch, where the user has fixed the search, or for least squares, which needs none."""
    chosen = simulation.starts is not None or simulation.steps is not None or simulation.method != "auto"
    return not (chosen or problem.design.table.is_batch or by_least_squares(problem.specs))


class RatioTester(Tester):
    """One sample gets hundreds of starts, which would take too long for every draw.

    The draws get a lighter search, and what that search misses of the sample's LR is added to theirs. So the
    p-value is that of one estimator, applied to sample and draws alike.
    """

    def __init__(self, problem: Problem, simulation: Simulation, effort: Effort | None = None) -> None:
        """`effort` is that of the draws. A handful can afford a batch's."""
        self.two_searches = has_two_searches(problem, simulation)
        many = self.two_searches and simulation.reps >= _FEWEST_DRAWS
        effort = effort or ("light" if many else batch_effort(problem))
        super().__init__(problem, simulation, effort=effort, thorough=self.two_searches)
        if self.two_searches and effort != "light":  # then a sample gets what it would in a batch, unless that misses
            best = self.bootstrap.observed
            for place, found in enumerate(index_batch(self.bootstrap.as_a_draw(i), slice(1)) for i in range(len(best))):
                best[place] = found if abs(found.loglik[0] - best[place].loglik[0]) < SAME_OPTIMUM else best[place]

    def _missed(self, measure: Statistic) -> tuple[float, list[int]]:
        """What the draws' search misses of the sample's LR, and the places of the models where it falls short."""
        bootstrap, places = self.bootstrap, [self.bootstrap.place(spec) for spec in measure.reads]
        best, found = [bootstrap.observed[i] for i in places], [bootstrap.as_a_draw(i) for i in places]
        short = [i for i, a, b in zip(places, best, found) if 2 * abs(a.loglik[0] - b.loglik[0]) > _HARMLESS]
        return float(likelihood_ratio(*best)[0] - likelihood_ratio(*found)[0]), short

    def test(
        self, null: int, alternative: int, draws: str, rule: EarlyStop, early_stop: bool, reps: int | None = None
    ) -> TestResult:
        """`rule` has the levels that matter. The draws' search is deepened if its misses could decide at those."""
        (measure, question), bootstrap = NestedPair(self.problem, null, alternative).lr(), self.bootstrap
        early_stop = true_or_false("early_stop", early_stop)
        stop, reps = rule if early_stop and not bootstrap.quick else None, reps or self.simulation.reps
        if not (self.two_searches and reps):
            return self.run(null, [measure], [question], draws, stop, reps)[0]
        bootstrap.deeper, shortfall, short = {}, np.inf, []
        for effort, most_draws in ((bootstrap.options.effort, reps), *_DEEPER):
            bootstrap.deeper |= dict.fromkeys(short, bootstrap.options._replace(effort=effort))
            missed, short = self._missed(measure)
            if missed > shortfall - _HARMLESS:  # new draws would tell no more than the last
                continue
            shortfall, count = missed, min(reps, max(most_draws, math.ceil(2 / rule.low))) if early_stop else reps
            (result,) = self.run(null, [_with_draws_raised(measure, shortfall)], [question], draws, stop, count)
            unraised = np.mean(result.simulated - shortfall >= result.statistic)
            if shortfall < _HARMLESS or result.pvalue <= rule.low or unraised > rule.high:
                return result
        note = (
            f"Few starts find this optimum of {question.alternative}. The draws' search misses {shortfall:.1f} of the "
            "LR, which is added to each draw: give starts for a deeper one."
        )
        return dataclasses.replace(result, notes=(note, *result.notes))


def _with_draws_raised(measure: Statistic, shortfall: float) -> Statistic:
    def compute(lanes: FittedBatch) -> list[StatisticValue]:
        (reading,) = measure.compute(lanes)
        return [reading if lanes.origin is None else reading._replace(statistic=reading.statistic + shortfall)]

    return measure._replace(compute=compute)


def lr_test(
    null: StatedModel, alternative: StatedModel, data: Any, *, early_stop: bool = True, **options: Unpack[Simulating]
) -> TestResult:
    """Test `null` against a model that contains it, which may have more regimes.

    With `early_stop`, drawing ends once the p-value is clearly under 0.05 or over 0.10. Like every test it takes
    one sample or a batch, and `reps=999`, `seed=0`, `draws`, `exclude`, `weights`, `starts`, `method`, `steps`,
    `dates` and `progress`.
    """
    problem = nested_problem(null, alternative, data, simulation := Simulation.of(options))
    tester = RatioTester(problem, simulation)
    tester.allow_autocorrelation(*problem.specs)
    tester.notes += trust_note(problem)
    return tester.test(
        0, 1, simulation.kind(default_draws(null, alternative)), EarlyStop(0.05, 0.10, _FEWEST_DRAWS), early_stop
    )
