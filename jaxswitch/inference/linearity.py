"""Is there switching at all? Each test takes the switching model; its null is that formula without switching."""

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
from jaxswitch.inference.tester import Hypothesis, Simulating, Simulation, Tester
from jaxswitch.models.descriptions import describe
from jaxswitch.models.mechanisms import Markov, Smooth, Threshold
from jaxswitch.models.stated import StatedModel


def against_linear(model: StatedModel, data: Any, simulation: Simulation) -> Problem:
    if not isinstance(model, StatedModel) or model.mechanism is None:
        raise InputError(
            'This test takes the switching model, such as Model("y ~ x", Threshold(z="z")), then the data.'
        )
    return simulation.problem([model.without_switching(), model], data)


def least_squares_problem(name: str, model: StatedModel, data: Any, simulation: Simulation, *kinds: type) -> Problem:
    """For a test of the coefficients, against one of these `kinds` of mechanism, that rests on least squares."""
    problem = against_linear(model, data, simulation)
    if not isinstance(model.mechanism, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        others = "lr_test" + " or chp_test" * isinstance(model.mechanism, Markov)
        raise InputError(f"{name} takes a {wanted} model; against {describe(model)} use {others}.")
    if not is_least_squares(problem):
        raise InputError(f"{name} takes one Gaussian response and no restrictions: use lr_test.")
    return problem


def is_least_squares(problem: Problem) -> bool:
    model, template = problem.models[1], problem.specs[1].template
    restricted = template.fixed and (template.has_fixed(template.mean) or template.has_fixed(template.family))
    return model.family_name == "Gaussian" and len(problem.design.responses) == 1 and not restricted


def threshold_problem(name: str, model: StatedModel, data: Any, simulation: Simulation, *others: type) -> Problem:
    problem = least_squares_problem(name, model, data, simulation, Threshold, *others)
    if model.variance == "switching":
        raise InputError(f"{name} tests the coefficients alone: leave the variance common, or use lr_test.")
    return problem


def question_of(problem: Problem, name: str) -> Hypothesis:
    return Hypothesis(name, describe(problem.models[0]), describe(problem.models[1]))


def _residual_test(
    problem: Problem, simulation: Simulation, name: str, draws: str, statistic: Callable[..., tuple]
) -> TestResult:
    """For a `statistic` of the alternative's shape, the linear fit and the sample."""
    linear, switching = problem.specs

    def compute(lanes: FittedBatch) -> list[StatisticValue]:
        template = switching.batched(lanes.sample.mask.shape[1])
        return [
            StatisticValue(
                *statistic(template, lanes.fits[0].model if lanes.fits else None, switching.own(lanes.sample))
            )
        ]

    tester, question = (
        Tester(problem, simulation, [0]).allow_autocorrelation(linear, switching),
        question_of(problem, name),
    )
    reads = (linear,) * (linear.template.mean.memory > 0)  # least squares is part of each statistic
    (result,) = tester.run(0, [Statistic(reads, compute)], [question], simulation.kind(draws))
    if np.ndim(result.statistic) == 0 and not np.isfinite(result.statistic):
        raise InputError(f"{name} cannot be computed: z takes too few values, or the sample is too short.")
    return result


def f_test(model: StatedModel, data: Any, **options: Unpack[Simulating]) -> TestResult:
    """The F test of the dummy variables for known thresholds."""
    problem = threshold_problem("f_test", model, data, simulation := Simulation.of(options))
    if problem.specs[1].known is None:
        raise InputError(
            "f_test needs the threshold, as in Threshold(z=..., at=0); for an unknown one use hansen_test."
        )
    return _residual_test(problem, simulation, "F test at a known threshold", "wild", auxiliary.dummy_f)


def tsay_test(model: StatedModel, data: Any, **options: Unpack[Simulating]) -> TestResult:
    """Tsay's (1989) arranged regression: the rows are sorted by z, and recursive residuals tested on x."""
    problem = threshold_problem("tsay_test", model, data, simulation := Simulation.of(options))
    return _residual_test(problem, simulation, "Tsay's test", "wild", auxiliary.arranged_f)


def lst_test(model: StatedModel, data: Any, *, order: int = 3, **options: Unpack[Simulating]) -> TestResult:
    """Luukkonen, Saikkonen and Teräsvirta's (1988) test: the switching regressors times z, up to z to the `order`."""
    problem = threshold_problem("lst_test", model, data, simulation := Simulation.of(options), Smooth)
    return taylor_test(problem, simulation, "Luukkonen-Saikkonen-Terasvirta test", order)


def taylor_test(problem: Problem, simulation: Simulation, name: str, order: int) -> TestResult:
    order = whole_number("order", order, 1, 4)
    return _residual_test(
        problem, simulation, name, "wild", lambda *given: auxiliary.largest_f(auxiliary.taylor_f(*given, order))
    )


def chp_test(
    model: StatedModel,
    data: Any,
    *,
    over: Literal["sup", "exp"] = "sup",
    rho: float = 0.7,
    **options: Unpack[Simulating],
) -> TestResult:
    """Carrasco, Hu and Ploberger's (2014) test against Markov switching, from the linear fit alone.

    The switching parameters may have an autocorrelation up to `rho` in size.
    """
    problem = least_squares_problem("chp_test", model, data, simulation := Simulation.of(options), Markov)
    over, bound = one_of("over", over, ("sup", "exp")), np.asarray(fraction("rho", rho))
    lags = np.asarray(len(problem.feedback.past) + problem.skip)

    def statistic(*given: Any) -> tuple:
        largest, log_average = auxiliary.random_parameters(*given, bound, lags)
        return (largest if over == "sup" else np.exp(np.minimum(log_average, 700)),)

    draws = "wild" if model.variance == "common" else "resampled"
    return _residual_test(problem, simulation, f"Carrasco-Hu-Ploberger test ({over}TS)", draws, statistic)


def chan_test(model: StatedModel, data: Any, *, null_k: int = 1, **options: Unpack[Simulating]) -> TestResult:
    """Chan's (1990) likelihood ratio, T (SSR0 - SSR1) / SSR1, of `null_k` regimes against the model's."""
    problem = threshold_problem("chan_test", model, data, simulation := Simulation.of(options))
    if whole_number("null_k", null_k, 1, model.k - 1) > 1:
        assert isinstance(model.mechanism, Threshold)
        fewer = dataclasses.replace(model.mechanism, k=null_k, at=None)
        problem = nested_problem(dataclasses.replace(model, mechanism=fewer), model, data, simulation)
    measure, question = NestedPair(problem).lr()

    def compute(lanes: FittedBatch) -> list[StatisticValue]:
        nobs = lanes.sample.mask.sum(0)
        return [StatisticValue(nobs * np.expm1(likelihood_ratio(*lanes.fits) / nobs))]

    return run_nested(
        problem, simulation, [(measure._replace(compute=compute), question._replace(name="Chan's test"))]
    )[0]
