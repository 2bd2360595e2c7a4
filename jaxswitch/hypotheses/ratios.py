"""Likelihood-ratio tests whose statistic is twice the gap between the best fits, whatever the seed."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from jaxswitch.estimation.settings import Effort
from jaxswitch.hypotheses.nested import Arrow, batch_effort, default_draws, nested_problem, trust_note
from jaxswitch.hypotheses.results import TestResult
from jaxswitch.hypotheses.tester import Simulating, Simulation, Tester
from jaxswitch.inference.bootstrap import Lanes, Measure, Reading, by_least_squares, likelihood_ratio
from jaxswitch.inference.sequential import EarlyStop
from jaxswitch.model import Model
from jaxswitch.problem import Problem

FEWEST_DRAWS = 99  # for a p-value that is the whole answer, and not one step towards a verdict


def has_two_searches(problem: Problem, simulation: Simulation) -> bool:
    """Not in a batch, where the user has fixed the search, or for least squares, which needs none."""
    chosen = simulation.starts is not None or simulation.steps is not None or simulation.method != "auto"
    return not (chosen or problem.design.table.is_batch or by_least_squares(problem.nodes))


class RatioTester(Tester):
    """One sample gets hundreds of starts, which would take too long for every draw.

    The draws get a lighter search, and what that search misses of the sample's LR is added to theirs. So the
    p-value is that of one estimator, applied to sample and draws alike.
    """

    def __init__(self, problem: Problem, simulation: Simulation, effort: Effort | None = None) -> None:
        """`effort` is that of the draws. So few that they cannot stop early get a batch's."""
        self.two_searches = has_two_searches(problem, simulation)
        many = self.two_searches and simulation.reps > FEWEST_DRAWS
        effort = effort or ("light" if many else batch_effort(problem))
        super().__init__(problem, simulation, effort=effort, thorough=self.two_searches)

    def _shortfall(self, measure: Measure, df: int) -> float:
        """What the draws' search misses of the sample's LR, after deepening it where the miss could matter."""
        bootstrap, places = self.bootstrap, [self.bootstrap.place(node) for node in measure.reads]
        best, bootstrap.deeper = [bootstrap.observed[place] for place in places], {}
        ratio = float(likelihood_ratio(*best)[0])
        # An LR below its degrees of freedom is no evidence, and half of one far above them is enough.
        harmless = np.inf if ratio < df else max(1.0 if measure.reads[1].covariates else 0.3, ratio / 2 - 10 - df)
        for effort in ("batch", "deep", None):
            found = [bootstrap.as_a_draw(place) for place in places]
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
        if shortfall < 2 or shortfall < result.statistic / 4 or not (result.simulated >= result.statistic).any():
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
    tester = RatioTester(problem, simulation)
    tester.notes += trust_note(problem)
    return tester.test(0, 1, simulation.kind(default_draws(null, alternative)), rule)
