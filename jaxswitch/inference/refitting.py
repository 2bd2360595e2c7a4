"""The bootstrap distribution of any function of an estimate, by refitting the model to samples drawn from its fit."""

from collections.abc import Callable, Iterable

import numpy as np

from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue
from jaxswitch.core.inference.labels import with_matched_labels
from jaxswitch.core.inference.replicate import Simulated
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.inference.tester import Simulation, Tester


def refitted(
    fit: FittedModel, simulation: Simulation, quantities: Callable[[Estimate], Iterable[np.ndarray]], count: int
) -> tuple[list[Simulated], list[str]]:
    """The bootstrap draws of `count` quantities, and notes for the user.

    `quantities` maps a batch of refits to one array for each. Each refit's regimes are numbered to match the fit's.
    """

    def compute(batch: FittedBatch) -> list[StatisticValue]:
        assert batch.origin is not None
        refit = with_matched_labels(batch.fits[0], batch.origin, fit.spec.select_columns(batch.sample))
        return [StatisticValue(row) for row in quantities(refit)]

    tester = Tester(fit.problem, simulation, [fit.position]).reach_best_optima(fit.loglike)
    observed = [StatisticValue(np.zeros(1))] * count
    drawn = tester.simulate(
        fit.position, [Statistic((fit.spec,), compute)], [observed], simulation.draws_or("resampled")
    )
    return drawn, tester.notes
