"""Wald tests of any restriction on a model's parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue
from jaxswitch.core.inference.covariance import Covariance, Uncertainty, finite, uncertainty
from jaxswitch.core.inference.identification import alike_regimes
from jaxswitch.core.inference.labels import with_matched_labels
from jaxswitch.core.inference.surface import likelihood_at, nearest_restricted
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import ONE_SAMPLE
from jaxswitch.errors import InputError
from jaxswitch.estimation import parameters
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.autocorrelation import sieve_for
from jaxswitch.inference.quantities import Expressions, Quantities, quantities_of
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Hypothesis, Simulation, Tester, result_of
from jaxswitch.models.descriptions import describe
from jaxswitch.report.text import covariance_in_words


def refuse_thresholds(problem: Problem, position: int, quantities: Quantities, gradients: np.ndarray) -> None:
    """Raise an `InputError` if a quantity depends on an estimated threshold, which has no derivative."""
    for entry, used in zip(quantities.entries, np.any(gradients != 0, axis=(0, 1))):
        if used and entry.field == "thresholds" and problem.specs[position].searches_thresholds:
            raise InputError(f"{entry.name} has no derivative: use the fit's threshold_set, or lr_test with at=.")


def restriction_test(
    problem: Problem,
    position: int,
    fitted: Estimate | None,
    written: Expressions,
    cov: str | None,
    simulation: Simulation,
    default_draws: str = "resampled",
    shortcut: Callable[[Sample], Array] | None = None,
) -> TestResult:
    """The Wald test of the `written` restrictions on the model at `position`, whose estimate is `fitted` if known.

    Draws come from the nearest model that meets the restrictions, and each draw tests the values that are true of
    that model. `shortcut`, if given, computes the statistic of draws without fitting them.
    """
    model, spec, kind = problem.models[position], problem.specs[position], problem.covariance(cov, "sandwich")
    quantities = quantities_of(written, parameters.nameable(problem.design, spec), tested=True)

    ratio = problem.variance_ratio

    def distinct(tree: Any) -> Any:
        """Drop the copies of a single sample, which fill its block so that it needs no separate compilation."""
        return index_batch(tree, ONE_SAMPLE) if problem.design.table.samples == 1 else tree

    def scaled(values: np.ndarray, slopes: np.ndarray, estimated: Uncertainty) -> tuple[np.ndarray, np.ndarray]:
        """Scale the restrictions to have gradients of norm 1, or to zero where the data carry no information."""
        sizes = np.where(estimated.informed(slopes), np.linalg.norm(slopes, axis=2), np.inf)
        return finite(values) / sizes, slopes / sizes[..., None]

    def compute(batch: FittedBatch) -> list[StatisticValue]:
        sample, (fit,) = spec.select_columns(batch.sample), batch.fits
        if batch.origin is None:
            at_fit, natural = distinct((derivatives(fit.model, sample, ratio), fit.natural))
            values, gradients = quantities.at(natural)
            refuse_thresholds(problem, position, quantities, gradients)
        else:
            fit = with_matched_labels(fit, batch.origin, sample)
            at_fit, (values, gradients) = derivatives(fit.model, sample, ratio), quantities.at(fit.natural)
            values = values - quantities.at(distinct(batch.origin.natural))[0]
        estimated = uncertainty(at_fit, kind)
        gaps, slopes = scaled(values, quantities.slopes(gradients, at_fit.natural), estimated)
        form = estimated.wald(gaps, slopes)
        value = StatisticValue(np.where(np.isfinite(values).all(1), form.statistic, np.nan), form.rank)
        if batch.origin is not None or spec.template.k == 1:
            return [value]
        # The regimes may be too alike under the null, so check them after one step towards it.
        spread = estimated.covariance @ slopes.mT
        into_null = -(spread @ np.linalg.pinv(slopes @ spread, hermitian=True) @ gaps[..., None])[..., 0]
        alike = alike_regimes(spec.template, distinct(fit.natural), at_fit, into_null)
        return [value._replace(unidentified=alike.any(1))]

    def impose(fit: Estimate, shared: Sample) -> Estimate:
        """The model nearest to `fit` that meets the restrictions."""
        sample = spec.select_columns(shared)
        at_fit = derivatives(fit.model, sample, ratio)
        fit, sample, at_fit = distinct((fit, sample, at_fit))
        estimated = uncertainty(at_fit, Covariance("hessian"))

        def restrictions(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            moved = likelihood_at(fit.model, sample, ratio, point)
            values, gradients = quantities.at(moved.natural)
            return scaled(values, quantities.slopes(gradients, moved.slopes), estimated)

        nearest = nearest_restricted(at_fit.point, estimated.covariance, restrictions)
        moved = likelihood_at(fit.model, sample, ratio, nearest)
        return fit._replace(model=moved.model, natural=moved.natural)

    null = ", ".join(label if "=" in label else f"{label} = 0" for label in quantities.labels)
    hypothesis = Hypothesis(f"Wald test ({covariance_in_words(kind)})", null, describe(model), len(quantities.labels))
    if fitted is not None and not simulation.reps:
        (value,) = compute(FittedBatch(problem.block, [index_batch(fitted, None)], None))
        sieve = sieve_for(problem, simulation.draws, spec.linear, spec)
        if sieve is not None:
            value = value._replace(autocorrelated=sieve.autocorrelated)
        return result_of(problem, hypothesis, value, None, "", [])
    tester = Tester(problem, simulation, [position]).reach_best_optima(None if fitted is None else float(fitted.loglik))
    tester.allow_autocorrelation(spec.linear, spec)
    statistic = Statistic((spec,), compute, impose, shortcut)
    return tester.run(position, [statistic], [hypothesis], simulation.draws_or(default_draws))[0]
