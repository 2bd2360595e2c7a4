"""Likelihood-ratio tests. For one sample the statistic comes from thorough fits, whatever the seed."""

import dataclasses
import math
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.settings import Effort
from jaxswitch.core.estimation.workload import by_least_squares
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue, likelihood_ratio
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.numerics.multistart import SAME_OPTIMUM
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.errors import true_or_false
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.nested import (
    NestedPair,
    assumed_nesting_note,
    batch_effort,
    draws_for,
    nested_problem,
)
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import SharedKeywords, Simulation, Tester
from jaxswitch.models.stated import StatedModel

_FEWEST_DRAWS = 99  # for a p-value that is the whole answer, and not one step towards a verdict
_HARMLESS = 0.5  # a shortfall in the LR that is too small to matter
_DEEPER: tuple[tuple[Effort, int], ...] = (("batch", 399), ("deep", 199))  # each effort, and its most draws


def _has_two_searches(problem: Problem, simulation: Simulation) -> bool:
    """Whether the sample gets a deeper search than its draws.

    It does not if it is one of a batch, if the user has fixed the search, or if least squares needs no search.
    """
    chosen = simulation.starts is not None or simulation.steps is not None or simulation.method != "auto"
    return not (chosen or problem.design.table.is_batch or by_least_squares(problem.specs))


class RatioTester(Tester):
    """Likelihood-ratio tests in which a single sample gets hundreds of starts, too many to give every draw.

    The draws get a lighter search, and the part of the sample's LR that this search misses is added to each draw's.
    So the p-value is that of one estimator, applied to the sample and the draws alike.
    """

    def __init__(self, problem: Problem, simulation: Simulation, effort: Effort | None = None) -> None:
        """`effort` is that of the draws' search. By default it is light, or a batch's if the draws are few."""
        self.two_searches = _has_two_searches(problem, simulation)
        many = self.two_searches and simulation.reps >= _FEWEST_DRAWS
        effort = effort or ("light" if many else batch_effort(problem))
        super().__init__(problem, simulation, effort=effort, thorough=self.two_searches)
        if self.two_searches and effort != "light":
            # Keep the fit that the sample would get in a batch, unless that misses the optimum.
            best = self.bootstrap.observed
            for position in range(len(best)):
                fit = index_batch(self.bootstrap.as_a_draw(position), slice(1))
                if abs(fit.loglik[0] - best[position].loglik[0]) < SAME_OPTIMUM:
                    best[position] = fit

    def _shortfall(self, statistic: Statistic) -> tuple[float, list[int]]:
        """How much of the sample's LR the draws' search misses, and the positions of the models at fault."""
        bootstrap, positions = self.bootstrap, [self.bootstrap.place(spec) for spec in statistic.reads]
        best, as_draws = [bootstrap.observed[i] for i in positions], [bootstrap.as_a_draw(i) for i in positions]
        short = [i for i, a, b in zip(positions, best, as_draws) if 2 * abs(a.loglik[0] - b.loglik[0]) > _HARMLESS]
        return float(likelihood_ratio(*best)[0] - likelihood_ratio(*as_draws)[0]), short

    def test(
        self, null: int, alternative: int, draws: str, rule: EarlyStop, early_stop: bool, reps: int | None = None
    ) -> TestResult:
        """Test the model at position `null` against the one at `alternative`.

        `rule` holds the significance levels that matter. The draws' search is deepened if its shortfall could change
        the decision at those levels.
        """
        (statistic, hypothesis), bootstrap = NestedPair(self.problem, null, alternative).lr(), self.bootstrap
        early_stop = true_or_false("early_stop", early_stop)
        stop = rule if early_stop and not bootstrap.quick else None
        reps = reps or self.simulation.reps
        if not (self.two_searches and reps):
            return self.run(null, [statistic], [hypothesis], draws, stop, reps)[0]
        bootstrap.deeper, shortfall, short = {}, np.inf, []
        for effort, most_draws in ((bootstrap.options.effort, reps), *_DEEPER):
            bootstrap.deeper |= dict.fromkeys(short, bootstrap.options._replace(effort=effort))
            missed, short = self._shortfall(statistic)
            if missed > shortfall - _HARMLESS:  # new draws would tell no more than the last
                continue
            shortfall = missed
            count = min(reps, max(most_draws, math.ceil(2 / rule.low))) if early_stop else reps
            (result,) = self.run(null, [_with_draws_raised(statistic, shortfall)], [hypothesis], draws, stop, count)
            unraised = np.mean(result.simulated - shortfall >= result.statistic)
            if shortfall < _HARMLESS or result.pvalue <= rule.low or unraised > rule.high:
                return result
        note = (
            f"Few starts find this optimum of {hypothesis.alternative}. The draws' search misses {shortfall:.1f} of "
            "the LR, which is added to each draw: give starts for a deeper one."
        )
        return dataclasses.replace(result, notes=(note, *result.notes))


def _with_draws_raised(statistic: Statistic, shortfall: float) -> Statistic:
    """`statistic`, with `shortfall` added to its value in the draws but not in the sample."""

    def compute(batch: FittedBatch) -> list[StatisticValue]:
        (value,) = statistic.compute(batch)
        return [value if batch.origin is None else value._replace(statistic=value.statistic + shortfall)]

    return statistic._replace(compute=compute)


def lr_test(
    null: StatedModel,
    alternative: StatedModel,
    data: Any,
    *,
    early_stop: bool = True,
    **options: Unpack[SharedKeywords],
) -> TestResult:
    """The likelihood-ratio test of `null` against a model that contains it, which may have more regimes.

    The p-value is simulated by refitting both models to samples drawn from the fitted null.

    Args:
        null: The restricted model.
        alternative: A model in which `null` is nested.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        early_stop: Whether to stop drawing once the p-value is clearly under 0.05 or over 0.10. It stays exact.
        **options: The options that all tests share:

            - `reps` (999): The number of draws. With 0, no p-value is simulated.
            - `seed` (0): The seed of the draws and of the optimiser's starts.
            - `draws`: How errors are drawn: "resampled", "permuted", "wild", "skewed", or "parametric" (also called
              "gaussian"). By default each test takes the kind that suits its null.
            - `starts`, `method`, `steps`: The optimiser's settings, as for `Model.fit`.
            - `exclude`, `weights`: Rows to set aside, and the rows' weights, as for `Model.fit`.
            - `dates`: The column that holds the dates, as for `Model.fit`.
            - `progress` (True): Whether to show a progress bar.

    Returns:
        A `TestResult`, with a chi-squared p-value too where that is valid.
    """
    simulation = Simulation.of(options)
    problem = nested_problem(null, alternative, data, simulation)
    tester = RatioTester(problem, simulation)
    tester.allow_autocorrelation(*problem.specs)
    tester.notes += assumed_nesting_note(problem)
    draws = simulation.draws_or(draws_for(problem))
    return tester.test(0, 1, draws, EarlyStop(0.05, 0.10, _FEWEST_DRAWS), early_stop)
