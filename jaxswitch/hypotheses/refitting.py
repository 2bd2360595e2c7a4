"""Figures of a model that is refitted to its fit's bootstrap samples."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from jaxswitch.estimation.settings import Estimate
from jaxswitch.hypotheses.tester import Simulation, Tester
from jaxswitch.inference.bootstrap import Lanes, Measure, Reading
from jaxswitch.inference.labels import matched
from jaxswitch.inference.replicate import Simulated

if TYPE_CHECKING:
    from jaxswitch.results import Fit


def refitted(
    fit: "Fit", simulation: Simulation, figures: Callable[[Estimate], Iterable[np.ndarray]], count: int
) -> tuple[list[Simulated], list[str]]:
    """The draws of `count` figures, and notes. Each refit's regimes are numbered as the fit's."""

    def compute(lanes: Lanes) -> list[Reading]:
        assert lanes.origin is not None
        return [Reading(row) for row in figures(matched(lanes.fits[0], lanes.origin, fit.node.own(lanes.sample)))]

    tester = Tester(fit.problem, simulation, [fit.position]).reach_best_optima(fit.loglike)
    observed = [Reading(np.zeros(1))] * count
    drawn = tester.simulate(fit.position, [Measure((fit.node,), compute)], [observed], simulation.kind("resampled"))
    return drawn, tester.notes
