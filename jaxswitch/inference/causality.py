"""Granger's test: do the lags of one series help to predict another?"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.least_squares import least_squares_is_exact
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.inference.auxiliary import white_wald
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.data.terms import variables_read
from jaxswitch.errors import InputError, whole_number
from jaxswitch.estimation import parameters
from jaxswitch.estimation.options import checked_covariance
from jaxswitch.estimation.parameters import is_fixed
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.restrictions import restriction_test
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import SharedKeywords, Simulation
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed, position_of

_ROWS_FOR_F = 100  # the fewest rows per regime at which an F p-value is reported


def _shortcut(spec: Specification, tested: tuple[int, ...], cov: str) -> Callable[[Sample], Array] | None:
    """A formula for the draws' statistic that needs no fit, for one linear equation with White's covariance."""
    template, kind = spec.template, checked_covariance(cov).kind
    if (
        template.k > 1
        or template.fixed
        or template.mean.responses
        or not least_squares_is_exact(template)
        or kind not in ("sandwich", "hc1")
    ):
        return None
    return lambda sample: white_wald(spec.select_columns(sample), tested, kind == "hc1")


def causality_test(
    problem: Problem,
    position: int,
    fitted: Estimate | None,
    cause: str | Sequence[str],
    effect: str | None,
    regime: int | None,
    cov: str,
    simulation: Simulation,
) -> TestResult:
    """Granger's test for the problem's model at `position`. `fitted` is that model's estimate, if there is one."""
    design, spec = problem.design, problem.specs[position]
    causes = [design.table.resolve(name) for name in ([cause] if isinstance(cause, str) else cause)]

    def lags_in(column: Any) -> list[int]:
        return [lag for name, lag in variables_read(column.expression) if name in causes]

    equations = [i for i, response in enumerate(design.responses) if not lags_in(response)]
    if effect is not None:
        equations = [position_of(effect, [response.name for response in design.responses], "effect")]
    regime = None if regime is None else whole_number("regime", regime, 0, spec.template.k - 1)
    columns = [design.regressors[i] for i in spec.regressors]
    if any(min(lags_in(column), default=1) == 0 for column in columns):
        raise InputError(f"Granger's test is of lags alone, but the formula has the current {listed(causes, 'or')}.")
    tested = [
        entry
        for entry in parameters.coefficients(design, spec)
        if lags_in(columns[entry.position[1]])
        and max(entry.position[2:], default=0) in equations
        and (regime in (None, entry.position[0]) or not spec.template.mean.switches[entry.position[1]])
        and not is_fixed(entry, spec)
    ]
    if not tested:
        raise InputError(f"No other series' equation has a free coefficient on a lag of {listed(causes, 'or')}.")
    shortcut = _shortcut(spec, tuple(entry.position[1] for entry in tested), cov)
    wald = restriction_test(problem, position, fitted, [e.name for e in tested], cov, simulation, "wild", shortcut)
    # White's covariance is too small in a regime of few rows, and the F test then rejects twice as often as it should.
    few_rows = spec.template.k > 1 and problem.nobs < _ROWS_FOR_F * spec.template.k
    df, df2 = None if few_rows else wald.df, None
    if df is not None:
        residual_df = problem.counts - spec.template.coefficients_per_equation
        df2 = np.round(residual_df) if design.table.is_batch else round(residual_df[0])
    null = f"lags of {listed(causes)} do not predict {listed([design.responses[i].name for i in equations])}"
    if regime is not None:
        null += f" in regime {regime}"
    notes = wald.notes
    if any(lags_in(design.covariates[i]) for i in spec.covariates):
        notes += (f"{listed(causes)} also drives the regime, which this does not test.",)
    return dataclasses.replace(
        wald,
        name=wald.name.replace("Wald test", "Granger causality, F test"),
        null=null,
        statistic=wald.statistic / len(tested),
        simulated=wald.simulated / len(tested),
        df=df,
        df2=df2,
        notes=notes,
    )


def granger_test(
    model: StatedModel,
    data: Any,
    *,
    cause: str | Sequence[str],
    effect: str | None = None,
    regime: int | None = None,
    cov: str = "hc1",
    **options: Unpack[SharedKeywords],
) -> TestResult:
    """Test for Granger causality: that every lag of `cause` has a zero coefficient.

    Args:
        model: A model whose formula has lags of `cause`, but not its current value.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        cause: The name of a series, or several names to test jointly.
        effect: With several responses, the one whose equation is tested. By default, all but `cause`.
        regime: The regime in which the coefficients are tested. By default, all of them.
        cov: The covariance estimator: "hessian", "opg", "sandwich", "hc1", "hac", or "hac(n)" for n lags.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult` whose statistic is the Wald statistic over the number of restrictions. A switching model
        with fewer than 100 rows per regime gets no F p-value.

    References:
        Granger (1969), "Investigating causal relations by econometric models and cross-spectral methods",
        Econometrica.
    """
    simulation = Simulation.of(options)
    problem = simulation.problem([model], data)
    return causality_test(problem, 0, None, cause, effect, regime, cov, simulation)
