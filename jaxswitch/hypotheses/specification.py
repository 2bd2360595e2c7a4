"""Does a fitted model describe its sample?"""

from typing import Any, Unpack

import numpy as np

from jaxswitch.errors import whole_number
from jaxswitch.estimation.decoding import residuals
from jaxswitch.estimation.derivatives import derivatives
from jaxswitch.hypotheses.results import Tests
from jaxswitch.hypotheses.tester import Question, Simulating, Simulation, Tester
from jaxswitch.inference import specification
from jaxswitch.inference.bootstrap import Lanes, Measure, Reading
from jaxswitch.model import Model
from jaxswitch.problem import Problem
from jaxswitch.report.text import describe

_ALTERNATIVES = {
    "serial correlation": "errors are autocorrelated",
    "arch": "variances follow the last error",
    "markov": "more than the last regime matters",
    "independence": "the last regime matters",
    "residual correlation": "quantile residuals are autocorrelated",
    "residual arch": "their squares are autocorrelated",
    "normality": "quantile residuals are not normal",
}


def check_fit(problem: Problem, position: int, loglike: float | None, lags: int, simulation: Simulation) -> Tests:
    model, node = problem.models[position], problem.nodes[position]
    lags = whole_number("lags", lags, 1, int(problem.arrays.rows.min() - problem.skip) - 2)
    level_switches, ratio = "Intercept" in model.switching_terms, np.asarray(float(model.variance_ratio))

    def quantile_residuals(lanes: Lanes) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(residuals(lanes.fits[0].model, node.own(lanes.sample)).quantile), np.asarray(
            lanes.sample.mask
        )

    def dynamics(lanes: Lanes) -> list[Reading]:
        found, given = derivatives(lanes.fits[0].model, node.own(lanes.sample), ratio), quantile_residuals(lanes)
        forms = specification.score_moments(node.like, found, level_switches)
        checks = (specification.portmanteau, specification.squares_portmanteau)
        return [Reading(*form) for form in forms.values()] + [Reading(check(*given, lags)) for check in checks]

    def normality(lanes: Lanes) -> list[Reading]:
        return [Reading(specification.jarque_bera(*quantile_residuals(lanes)))]

    tester, tests = Tester(problem, simulation, [position]).reach_best_optima(loglike), Tests()
    score_tests = specification.moment_names(node.like)
    for compute, names, draws in (
        (dynamics, [*score_tests, "residual correlation", "residual arch"], simulation.kind("resampled")),
        (normality, ["normality"], "gaussian"),
    ):
        titles = ["Newey-Tauchen-White test" if name in score_tests else "Quantile residual test" for name in names]
        questions = [Question(title, describe(model), _ALTERNATIVES[name]) for title, name in zip(titles, names)]
        tests.update(zip(names, tester.run(position, [Measure((node,), compute)], questions, draws)))
    return tests


def specification_tests(model: Model, data: Any, *, lags: int = 4, **options: Unpack[Simulating]) -> Tests:
    """Hamilton's (1996) score tests, and checks of the quantile residuals up to `lags`."""
    simulation = Simulation(**options)
    return check_fit(simulation.problem([model], data), 0, None, lags, simulation)
