"""Tests that specify a smooth transition before it is fitted: whether there is one, in which z, and of which shape."""

import dataclasses
from typing import Any, Unpack

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.core.inference import auxiliary
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.plan import Workload, cpu_block_size
from jaxswitch.core.runtime.pytrees import index_batch, joined
from jaxswitch.errors import InputError, fraction
from jaxswitch.inference.linearity import taylor_test, threshold_problem
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import SharedKeywords, Simulation, Tester
from jaxswitch.models.mechanisms import Smooth, Threshold
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import Summarised, Text, lines, paragraph, sections, table

_STEPS = ("cubic", "quadratic", "linear")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class TransitionChoice(Summarised):
    """The transition variable and the shape that `transition_test` selects.

    Attributes:
        verdict: "linear", "logistic" or "exponential". For a batch, an array of these.
        z: The name of the candidate that rejects linearity most strongly. For a batch, an array of names.
        linearity: The test of linearity, over all the candidates.
        steps: The F test of each power of that z given the lower powers, by power and, for a batch, by sample.
    """

    verdict: Any
    z: Any
    linearity: TestResult
    steps: pd.DataFrame

    def summary(self) -> Text:
        """Summarise the test of linearity, the sequence of F tests and the verdict.

        Returns:
            Text that prints in a terminal and displays in a notebook.
        """
        if not isinstance(self.verdict, str):
            counts = ", ".join(f"{name} {count}" for name, count in pd.Series(self.verdict).value_counts().items())
            return sections([self.linearity.summary(), f"Verdicts: {counts}."])
        rows = (
            [str(step), f"{f:.3f}", f"{df:g}, {df2:g}", f"{p:.4g}"] for step, (f, df, df2, p) in self.steps.iterrows()
        )
        why = {
            "linear": "Linearity is not rejected.",
            "exponential": "The quadratic terms have the smallest p-value, which points to an exponential transition.",
            "logistic": "The quadratic terms do not have the smallest p-value, which points to a logistic transition.",
        }
        steps = table(rows, [f"terms in {self.z}", "F", "df", "F p"])
        return sections(
            [self.linearity.summary(), steps, lines([f"Verdict: {self.verdict}", paragraph(why[self.verdict])])]
        )


def _evidence(statistic: np.ndarray, df: np.ndarray, df2: np.ndarray) -> np.ndarray:
    """A score that grows as the p-value of an F test falls, even after the p-value has underflowed."""
    pvalue = np.nan_to_num(scipy.special.fdtrc(df, df2, statistic), nan=1.0)
    return np.where(pvalue > 1e-300, -np.log(pvalue + 1e-300), 700 + statistic * df)


def transition_test(
    model: StatedModel, data: Any, *, level: float = 0.05, **options: Unpack[SharedKeywords]
) -> TransitionChoice:
    """Teräsvirta's specification sequence: test linearity, select the z that rejects it most, and choose the shape.

    The shape is exponential if the quadratic terms have the smallest p-value, and otherwise logistic.

    Args:
        model: A `Smooth` or `Threshold` model with one Gaussian response, a common variance and no restrictions.
            Its z lists the candidates for the transition variable.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        level: The significance level of the test of linearity. With `reps=0` that test uses the F distribution,
            with Bonferroni's correction for the number of candidates.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TransitionChoice`.

    References:
        Teräsvirta (1994), "Specification, estimation, and evaluation of smooth transition autoregressive models",
        Journal of the American Statistical Association.
    """
    simulation = Simulation.of(options)
    problem = threshold_problem("transition_test", model, data, simulation, Smooth)
    level, linearity = fraction("level", level), taylor_test(problem, simulation, "Test of linearity", 3)
    spec, linear = problem.specs[1], Tester(problem, simulation, [0]).observed(0).model if problem.skip else None
    table, columns = problem.design.table, len(spec.regressors) + 1
    cpu_size = cpu_block_size(problem.length, columns, 64 if table.is_batch else 1)
    schedule = Schedule.of(Workload(table.samples, problem.length, light=True), columns, cpu_size)

    def by_order(indices: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The F tests of a block, as (order, statistic or df or df2, candidate z, sample)."""
        arguments = spec.batched(len(indices)), *index_batch((linear, spec.select_columns(problem.block)), indices)
        return np.array([auxiliary.taylor_f(*arguments, order) for order in (1, 2, 3)], float)[..., wanted]

    tests = joined(list(schedule.each_block(by_order, table.samples)))
    chosen = _evidence(*tests[-1]).argmax(0)
    statistic, df, df2 = np.take_along_axis(tests, chosen[None, None, None], axis=2)[:, :, 0].swapaxes(0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Each order's F statistic gives its share of the linear model's sum of squares, and those give each step's F.
        squares, added = 1 / (1 + np.nan_to_num(statistic) * df / df2), np.diff(df, axis=0, prepend=0)
        step_tests = np.array([-np.diff(squares, axis=0, prepend=1) / squares * df2 / added, added, df2])[:, ::-1]
    shape = np.where(_evidence(*step_tests).argmax(0) == 1, "exponential", "logistic")
    pvalue = (
        linearity.pvalue
        if simulation.reps
        else scipy.special.fdtrc(df[-1], df2[-1], statistic[-1]) * len(spec.covariates)
    )
    verdict = np.where(np.asarray(pvalue) <= level, shape, "linear")
    z = np.array([problem.design.covariates[i].name for i in spec.covariates])[chosen]

    columns = dict(zip(("statistic", "df", "df2"), (values.T.ravel() for values in step_tests)))
    steps = pd.DataFrame(columns, pd.MultiIndex.from_product([range(len(z)), _STEPS], names=["sample", "terms"]))
    steps["pvalue"] = scipy.special.fdtrc(steps.df, steps.df2, steps.statistic)
    if problem.design.table.is_batch:
        return TransitionChoice(verdict, z, linearity, steps)
    return TransitionChoice(str(verdict[0]), str(z[0]), linearity, steps.droplevel(0))


def constancy_test(model: StatedModel, data: Any, *, order: int = 3, **options: Unpack[SharedKeywords]) -> TestResult:
    """Lin and Teräsvirta's test of a linear model against coefficients that change smoothly over time.

    Args:
        model: A model without switching, with one Gaussian response and no restrictions. Only the terms in its
            `switching` may change.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        order: The degree of the polynomials in time that the coefficients may follow, from 1 to 4.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult` with an F statistic.

    References:
        Lin and Teräsvirta (1994), "Testing the constancy of regression parameters against continuous structural
        change", Journal of Econometrics.
    """
    if not isinstance(model, StatedModel) or not (model.mechanism is None or model.mechanism.z == "time"):
        raise InputError('constancy_test takes the model without switching, such as Model("y ~ x"), then the data.')
    changing = dataclasses.replace(model, mechanism=Threshold(z="time"))
    simulation = Simulation.of(options)
    problem = threshold_problem("constancy_test", changing, data, simulation)
    result = taylor_test(problem, simulation, "Lin-Terasvirta test of constancy", order)
    return dataclasses.replace(result, null="constant coefficients", alternative="coefficients that change with time")
