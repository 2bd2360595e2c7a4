"""Tests of linearity. Each takes the switching model, and its null is the same formula without switching."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, Unpack

import numpy as np

from jaxswitch.core.inference import auxiliary
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue, likelihood_ratio
from jaxswitch.errors import InputError, fraction, one_of, whole_number
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.nested import NestedPair, nested_problem, run_nested
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Hypothesis, SharedKeywords, Simulation, Tester
from jaxswitch.models.descriptions import describe
from jaxswitch.models.mechanisms import Markov, Smooth, Threshold
from jaxswitch.models.stated import StatedModel


def against_linear(model: StatedModel, data: Any, simulation: Simulation) -> Problem:
    """The problem of testing `model` without switching, at position 0, against `model`, at position 1."""
    if not isinstance(model, StatedModel) or model.mechanism is None:
        raise InputError(
            'This test takes the switching model, such as Model("y ~ x", Threshold(z="z")), then the data.'
        )
    return simulation.problem([model.without_switching(), model], data)


def least_squares_problem(name: str, model: StatedModel, data: Any, simulation: Simulation, *kinds: type) -> Problem:
    """The problem for the least-squares test `name`, which accepts only these `kinds` of mechanism."""
    problem = against_linear(model, data, simulation)
    if not isinstance(model.mechanism, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        others = "lr_test or chp_test" if isinstance(model.mechanism, Markov) else "lr_test"
        raise InputError(f"{name} takes a {wanted} model; against {describe(model)} use {others}.")
    if not is_least_squares(problem):
        raise InputError(f"{name} takes one Gaussian response and no restrictions: use lr_test.")
    return problem


def is_least_squares(problem: Problem) -> bool:
    """Whether the alternative has one Gaussian response, and no fixed coefficient or variance."""
    template = problem.specs[1].template
    restricted = template.has_fixed(template.mean, template.family)
    return template.family.is_normal and not (template.mean.responses or restricted)


def threshold_problem(name: str, model: StatedModel, data: Any, simulation: Simulation, *others: type) -> Problem:
    """The problem for a test that needs a common variance, and a `Threshold` or one of the `others`."""
    problem = least_squares_problem(name, model, data, simulation, Threshold, *others)
    if model.variance == "switching":
        raise InputError(f"{name} tests the coefficients alone: leave the variance common, or use lr_test.")
    return problem


def linearity_hypothesis(problem: Problem, name: str) -> Hypothesis:
    return Hypothesis(name, describe(problem.models[0]), describe(problem.models[1]))


def _residual_test(
    problem: Problem, simulation: Simulation, name: str, draws: str, statistic: Callable[..., tuple]
) -> TestResult:
    """Run a test whose `statistic` takes the alternative's template, the linear fit or None, and the sample."""
    linear, switching = problem.specs

    def compute(batch: FittedBatch) -> list[StatisticValue]:
        template = switching.batched(batch.sample.mask.shape[1])
        linear_fit = batch.fits[0].model if batch.fits else None
        return [StatisticValue(*statistic(template, linear_fit, switching.select_columns(batch.sample)))]

    tester = Tester(problem, simulation, [0]).allow_autocorrelation(linear, switching)
    # Each statistic runs its own regression, so only autoregressive errors need a fit.
    reads = (linear,) if linear.template.mean.memory else ()
    hypothesis = linearity_hypothesis(problem, name)
    (result,) = tester.run(0, [Statistic(reads, compute)], [hypothesis], simulation.draws_or(draws))
    if np.ndim(result.statistic) == 0 and not np.isfinite(result.statistic):
        raise InputError(f"{name} cannot be computed: z takes too few values, or the sample is too short.")
    return result


def f_test(model: StatedModel, data: Any, **options: Unpack[SharedKeywords]) -> TestResult:
    """The F test of linearity against known thresholds, by dummy variables.

    Args:
        model: A `Threshold` model with one Gaussian response, a common variance and no restrictions.
            Its thresholds must be given by `at`.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult`.
    """
    simulation = Simulation.of(options)
    problem = threshold_problem("f_test", model, data, simulation)
    if problem.specs[1].known is None:
        raise InputError(
            "f_test needs the threshold, as in Threshold(z=..., at=0); for an unknown one use hansen_test."
        )
    return _residual_test(problem, simulation, "F test at a known threshold", "wild", auxiliary.dummy_f)


def tsay_test(model: StatedModel, data: Any, **options: Unpack[SharedKeywords]) -> TestResult:
    """Tsay's test of linearity: sort the rows by z, and regress the recursive residuals on x.

    Args:
        model: A `Threshold` model with one Gaussian response, a common variance and no restrictions.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult` with an F statistic, the largest if there are several candidates for z.

    References:
        Tsay (1989), "Testing and modeling threshold autoregressive processes", Journal of the American Statistical
        Association.
    """
    simulation = Simulation.of(options)
    problem = threshold_problem("tsay_test", model, data, simulation)
    return _residual_test(problem, simulation, "Tsay's test", "wild", auxiliary.arranged_f)


def lst_test(model: StatedModel, data: Any, *, order: int = 3, **options: Unpack[SharedKeywords]) -> TestResult:
    """Luukkonen, Saikkonen and Teräsvirta's test of linearity: add the switching regressors times powers of z.

    Args:
        model: A `Smooth` or `Threshold` model with one Gaussian response, a common variance and no restrictions.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        order: The highest power of z, from 1 to 4.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult` with an F statistic, the largest if there are several candidates for z.

    References:
        Luukkonen, Saikkonen and Teräsvirta (1988), "Testing linearity against smooth transition autoregressive
        models", Biometrika.
    """
    simulation = Simulation.of(options)
    problem = threshold_problem("lst_test", model, data, simulation, Smooth)
    return taylor_test(problem, simulation, "Luukkonen-Saikkonen-Terasvirta test", order)


def taylor_test(problem: Problem, simulation: Simulation, name: str, order: int) -> TestResult:
    """The F test of the switching regressors times the powers of z up to `order`."""
    order = whole_number("order", order, 1, 4)
    return _residual_test(
        problem, simulation, name, "wild", lambda *arguments: auxiliary.largest_f(auxiliary.taylor_f(*arguments, order))
    )


def chp_test(
    model: StatedModel,
    data: Any,
    *,
    over: Literal["sup", "exp"] = "sup",
    rho: float = 0.7,
    **options: Unpack[SharedKeywords],
) -> TestResult:
    """Carrasco, Hu and Ploberger's test of linearity against Markov switching, which fits only the linear model.

    Args:
        model: A `Markov` model with one Gaussian response and no restrictions.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        over: "sup" for the supTS statistic, or "exp" for expTS.
        rho: The largest absolute autocorrelation of the switching parameters under the alternative.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult`.

    References:
        Carrasco, Hu and Ploberger (2014), "Optimal test for Markov switching parameters", Econometrica.
    """
    simulation = Simulation.of(options)
    problem = least_squares_problem("chp_test", model, data, simulation, Markov)
    over, bound = one_of("over", over, ("sup", "exp")), np.asarray(fraction("rho", rho))
    lags = np.asarray(len(problem.feedback.past) + problem.skip)

    def statistic(*arguments: Any) -> tuple:
        largest, log_average = auxiliary.chp_statistics(*arguments, bound, lags)
        return (largest if over == "sup" else np.exp(np.minimum(log_average, 700)),)

    draws = "wild" if model.variance == "common" else "resampled"
    return _residual_test(problem, simulation, f"Carrasco-Hu-Ploberger test ({over}TS)", draws, statistic)


def chan_test(model: StatedModel, data: Any, *, null_k: int = 1, **options: Unpack[SharedKeywords]) -> TestResult:
    """Chan's likelihood-ratio test of fewer regimes against a threshold model.

    Args:
        model: A `Threshold` model with one Gaussian response, a common variance and no restrictions.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        null_k: The number of regimes under the null, which is less than the model's.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult` whose statistic is T (SSR0 - SSR1) / SSR1.

    References:
        Chan (1990), "Testing for threshold autoregression", Annals of Statistics.
    """
    simulation = Simulation.of(options)
    problem = threshold_problem("chan_test", model, data, simulation)
    if whole_number("null_k", null_k, 1, model.k - 1) > 1:
        assert isinstance(model.mechanism, Threshold)
        fewer = dataclasses.replace(model.mechanism, k=null_k, at=None)
        problem = nested_problem(dataclasses.replace(model, mechanism=fewer), model, data, simulation)
    statistic, hypothesis = NestedPair(problem).lr()

    def compute(batch: FittedBatch) -> list[StatisticValue]:
        nobs = batch.sample.mask.sum(0)
        return [StatisticValue(nobs * np.expm1(likelihood_ratio(*batch.fits) / nobs))]

    chan = statistic._replace(compute=compute), hypothesis._replace(name="Chan's test")
    return run_nested(problem, simulation, [chan])[0]
