"""Does a fitted model describe its sample?"""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.decoding import quantile_residuals
from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.inference import misspecification
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue
from jaxswitch.errors import whole_number
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.results import Tests
from jaxswitch.inference.tester import Hypothesis, Simulating, Simulation, Tester
from jaxswitch.models.descriptions import describe
from jaxswitch.models.stated import StatedModel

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
    model, spec = problem.models[position], problem.specs[position]
    lags = whole_number("lags", lags, 1, int(problem.counts.min()) - 2)
    level_switches, ratio = "Intercept" in model.switching_terms, problem.variance_ratio

    def of_residuals(lanes: FittedBatch, *checks: Callable[..., np.ndarray]) -> list[StatisticValue]:
        """Summed over the responses."""
        mask = np.asarray(lanes.sample.mask)[:, None]
        values = np.reshape(
            quantile_residuals(lanes.fits[0].model, spec.own(lanes.sample)), (len(mask), -1, mask.shape[2])
        )
        return [StatisticValue(check(values, mask).sum(0)) for check in checks]

    serial = {
        "residual correlation": misspecification.portmanteau,
        "residual arch": misspecification.squares_portmanteau,
    }
    serial = {name: functools.partial(check, lags=lags) for name, check in serial.items() if model.family_has("cdf")}

    def dynamics(lanes: FittedBatch) -> list[StatisticValue]:
        found = derivatives(lanes.fits[0].model, spec.own(lanes.sample), ratio)
        forms = misspecification.score_moments(spec.template, found, level_switches)
        return [StatisticValue(*form) for form in forms.values()] + (
            of_residuals(lanes, *serial.values()) if serial else []
        )

    tester, tests = Tester(problem, simulation, [position]).reach_best_optima(loglike), Tests()
    score_tests = misspecification.moment_names(spec.template)
    groups = [(dynamics, [*score_tests, *serial], simulation.kind("resampled"))]
    groups += [(lambda lanes: of_residuals(lanes, misspecification.jarque_bera), ["normality"], "parametric")] * bool(
        serial
    )
    for compute, names, draws in groups:
        titles = ["Newey-Tauchen-White test" if name in score_tests else "Quantile residual test" for name in names]
        questions = [Hypothesis(title, describe(model), _ALTERNATIVES[name]) for title, name in zip(titles, names)]
        tests.update(zip(names, tester.run(position, [Statistic((spec,), compute)], questions, draws)))
    return tests


def specification_tests(model: StatedModel, data: Any, *, lags: int = 4, **options: Unpack[Simulating]) -> Tests:
    """Hamilton's (1996) score tests, and checks of the quantile residuals up to `lags`."""
    simulation = Simulation.of(options)
    return check_fit(simulation.problem([model], data), 0, None, lags, simulation)
