"""Likelihood-ratio tests whose statistic is twice the gap between the best fits, whatever the seed."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from jaxswitch.estimation.settings import Effort
from jaxswitch.hypotheses.nested import Arrow, default_draws, nested_problem, run_nested, trust_note
from jaxswitch.hypotheses.results import TestResult
from jaxswitch.hypotheses.tester import Simulating, Simulation, Tester
from jaxswitch.inference.bootstrap import Lanes, Measure, Reading, by_least_squares, likelihood_ratio
from jaxswitch.inference.sequential import EarlyStop
from jaxswitch.model import Model
from jaxswitch.problem import Problem

FEWEST_DRAWS = 99  # for a p-value that is the whole answer, and not one step towards a verdict
_SEARCH_SEED = 0


def searches_as_told(problem: Problem, simulation: Simulation) -> bool:
    """A batch, or a search that the user has fixed, gets that one search for sample and draws alike."""
    chosen = simulation.starts is not None or simulation.steps is not None or simulation.method != "auto"
    return chosen or problem.design.table.is_batch


def effort_for(problem: Problem, simulation: Simulation) -> Effort:
    """Of the draws' search. Least squares needs none."""
    return "batch" if searches_as_told(problem, simulation) or by_least_squares(problem.nodes) else "light"


class RatioTester(Tester):
    """One sample is fitted as `Model.fit` does it, which would take too long for every draw.

    The draws get a lighter search, and what that search misses of the sample's LR is added to theirs. So the
    p-value is that of one estimator, applied to sample and draws alike.
    """

    def __init__(self, problem: Problem, simulation: Simulation) -> None:
        super().__init__(problem, simulation, effort=effort_for(problem, simulation))
        self.two_searches = self.bootstrap.options.effort == "light"
        if self.two_searches:
            thorough = self.bootstrap.options._replace(effort="single")
            self.bootstrap.observed = self.bootstrap.fit_observed(thorough, _SEARCH_SEED)

    def _shortfall(self, measure: Measure, df: int) -> float:
        """What the draws' search misses of the sample's LR, after deepening it where the miss could matter."""
        bootstrap, places = self.bootstrap, [self.bootstrap.place(node) for node in measure.reads]
        best, bootstrap.deeper = [bootstrap.observed[place] for place in places], {}
        ratio = float(likelihood_ratio(*best)[0])
        # An LR below its degrees of freedom is no evidence, and half of one far above them is enough.
        harmless = np.inf if ratio < df else max(1.0, ratio / 2 - 10 - df)
        for effort in ("batch", "deep", None):
            found = bootstrap.as_a_draw(measure)
            missed = [p for p, a, b in zip(places, best, found) if 2 * abs(a.loglik[0] - b.loglik[0]) > harmless]
            if not missed or effort is None:
                break
            bootstrap.deeper |= dict.fromkeys(missed, bootstrap.options._replace(effort=effort))
        return ratio - float(likelihood_ratio(*found)[0])

    def test(
        self, null: int, alternative: int, draws: str, rule: EarlyStop | None, reps: int | None = None
    ) -> TestResult:
        arrow, quick = Arrow(self.problem, null, alternative), self.bootstrap.quick
        (measure, question), shortfall = arrow.lr(), 0.0
        if self.two_searches and self.simulation.reps:
            shortfall = self._shortfall(measure, arrow.df)

        def compute(lanes: Lanes) -> list[Reading]:
            (reading,) = measure.compute(lanes)
            return [reading if lanes.origin is None else reading._replace(statistic=reading.statistic + shortfall)]

        shifted = measure._replace(compute=compute)
        (result,) = self.run(null, [shifted], [question], draws, None if quick else rule, reps)
        if shortfall < max(2.0, np.max(result.statistic) / 4) or np.all(result.pvalue <= 0.01):
            return result
        note = (
            f"Few starts find this optimum of {question.alternative}. The draws' search misses {shortfall:.1f} of the "
            "LR, which is added to each draw: give starts for a deeper one."
        )
        return dataclasses.replace(result, notes=(note, *result.notes))


def lr_test(
    null: Model, alternative: Model, data: Any, *, early_stop: bool = True, **options: Unpack[Simulating]
) -> TestResult:
    """Test `null` against a model that contains it, which may have more regimes.

    With `early_stop`, drawing ends once the p-value is clearly under 0.05 or over 0.10. Like every test it takes
    one sample or a batch, and `reps=999`, `seed=0`, `draws`, `exclude`, `weights`, `starts`, `method`, `steps`,
    `dates` and `progress`.
    """
    problem = nested_problem(null, alternative, data, simulation := Simulation(**options))
    rule = EarlyStop(0.05, 0.10, FEWEST_DRAWS) if early_stop else None
    if searches_as_told(problem, simulation):
        return run_nested(problem, simulation, [Arrow(problem).lr()], rule)[0]
    tester = RatioTester(problem, simulation)
    tester.notes += trust_note(problem)
    return tester.test(0, 1, simulation.kind(default_draws(null, alternative)), rule)
