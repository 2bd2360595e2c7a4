"""Specification tests of a fitted model."""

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
from jaxswitch.inference.tester import Hypothesis, SharedKeywords, Simulation, Tester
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
    """The specification tests of the model at `position`. `loglike` is the optimum that the tests' fit should reach."""
    model, spec = problem.models[position], problem.specs[position]
    lags = whole_number("lags", lags, 1, int(problem.counts.min()) - 2)
    level_switches, ratio = "Intercept" in model.switching_terms, problem.variance_ratio

    def of_residuals(batch: FittedBatch, *checks: Callable[..., np.ndarray]) -> list[StatisticValue]:
        """Each check of the quantile residuals, summed over the responses."""
        mask = np.asarray(batch.sample.mask)[:, None]
        values = np.reshape(
            quantile_residuals(batch.fits[0].model, spec.select_columns(batch.sample)), (len(mask), -1, mask.shape[2])
        )
        return [StatisticValue(check(values, mask).sum(0)) for check in checks]

    residual_checks = {}
    if model.family_has("cdf"):
        residual_checks = {
            "residual correlation": functools.partial(misspecification.portmanteau, lags=lags),
            "residual arch": functools.partial(misspecification.squares_portmanteau, lags=lags),
        }

    def dynamics(batch: FittedBatch) -> list[StatisticValue]:
        at_fit = derivatives(batch.fits[0].model, spec.select_columns(batch.sample), ratio)
        forms = misspecification.score_moments(spec.template, at_fit, level_switches)
        values = [StatisticValue(*form) for form in forms.values()]
        if residual_checks:
            values += of_residuals(batch, *residual_checks.values())
        return values

    def normality(batch: FittedBatch) -> list[StatisticValue]:
        return of_residuals(batch, misspecification.jarque_bera)

    tester, tests = Tester(problem, simulation, [position]).reach_best_optima(loglike), Tests()
    score_tests = misspecification.moment_names(spec.template)
    groups = [(dynamics, [*score_tests, *residual_checks], simulation.draws_or("resampled"))]
    if residual_checks:
        groups.append((normality, ["normality"], "parametric"))
    for compute, names, draws in groups:
        titles = ["Newey-Tauchen-White test" if name in score_tests else "Quantile residual test" for name in names]
        hypotheses = [Hypothesis(title, describe(model), _ALTERNATIVES[name]) for title, name in zip(titles, names)]
        tests.update(zip(names, tester.run(position, [Statistic((spec,), compute)], hypotheses, draws)))
    return tests


def specification_tests(model: StatedModel, data: Any, *, lags: int = 4, **options: Unpack[SharedKeywords]) -> Tests:
    """Test a model's specification, by score tests and by checks of its quantile residuals.

    The score tests look for serial correlation, for ARCH, and for more dependence in the regimes than the model
    allows. The quantile residuals are checked for autocorrelation, ARCH and non-normality.

    Args:
        model: The model to fit and test.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        lags: The number of autocorrelations of the quantile residuals, and of their squares, that are tested.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        The `Tests` that apply to the model, by name.

    References:
        Hamilton (1996), "Specification testing in Markov-switching time-series models", Journal of Econometrics.
    """
    simulation = Simulation.of(options)
    return check_fit(simulation.problem([model], data), 0, None, lags, simulation)
