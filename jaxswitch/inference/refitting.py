"""Figures of a model that is refitted to its fit's bootstrap samples."""

from collections.abc import Callable, Iterable

import numpy as np

from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue
from jaxswitch.core.inference.labels import matched
from jaxswitch.core.inference.replicate import Simulated
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.inference.tester import Simulation, Tester


def refitted(
    fit: FittedModel, simulation: Simulation, figures: Callable[[Estimate], Iterable[np.ndarray]], count: int
) -> tuple[list[Simulated], list[str]]:
    """The draws of `count` figures, and notes. Each refit's regimes are numbered as the fit's."""

    def compute(lanes: FittedBatch) -> list[StatisticValue]:
        assert lanes.origin is not None
        return [
            StatisticValue(row) for row in figures(matched(lanes.fits[0], lanes.origin, fit.spec.own(lanes.sample)))
        ]

    tester = Tester(fit.problem, simulation, [fit.position]).reach_best_optima(fit.loglike)
    observed = [StatisticValue(np.zeros(1))] * count
    drawn = tester.simulate(fit.position, [Statistic((fit.spec,), compute)], [observed], simulation.kind("resampled"))
    return drawn, tester.notes
