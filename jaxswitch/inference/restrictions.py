"""Wald tests of any restriction on a model's parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue
from jaxswitch.core.inference.covariance import Covariance, Uncertainty, finite, uncertainty
from jaxswitch.core.inference.identification import alike_regimes
from jaxswitch.core.inference.labels import matched
from jaxswitch.core.inference.surface import height, nearest_restricted
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import ONE_SAMPLE
from jaxswitch.errors import InputError
from jaxswitch.estimation import parameters
from jaxswitch.estimation.problem import Problem, checked_covariance
from jaxswitch.inference.autocorrelation import sieve_for
from jaxswitch.inference.quantities import Quantities, Written, quantities_of
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Hypothesis, Simulation, Tester, result_of
from jaxswitch.models.descriptions import describe
from jaxswitch.report.text import covariance_in_words


def refuse_thresholds(problem: Problem, position: int, quantities: Quantities, gradients: np.ndarray) -> None:
    for entry, used in zip(quantities.entries, np.any(gradients != 0, axis=(0, 1))):
        if used and entry.field == "thresholds" and problem.specs[position].kind == "threshold":
            raise InputError(f"{entry.name} has no derivative: use the fit's threshold_set, or lr_test with at=.")


def restriction_test(
    problem: Problem,
    position: int,
    fitted: Estimate | None,
    written: Written,
    cov: str,
    simulation: Simulation,
    default_draws: str = "resampled",
    shortcut: Callable[[Sample], Array] | None = None,
) -> TestResult:
    """Draws come from the nearest model that meets the restrictions, and each tests the values true of that model."""
    model, spec, kind = problem.models[position], problem.specs[position], checked_covariance(cov)
    quantities = quantities_of(written, parameters.nameable(problem.design, spec), tested=True)

    ratio = problem.variance_ratio

    def distinct(tree: Any) -> Any:
        """A block repeats a lone sample, so that it needs no program of its own. The algebra need not."""
        return index_batch(tree, ONE_SAMPLE) if problem.design.table.samples == 1 else tree

    def scaled(values: np.ndarray, slopes: np.ndarray, known: Uncertainty) -> tuple[np.ndarray, np.ndarray]:
        """With gradients of length 1, or as zeros where the data say nothing."""
        sizes = np.where(known.informed(slopes), np.linalg.norm(slopes, axis=2), np.inf)
        return finite(values) / sizes, slopes / sizes[..., None]

    def compute(lanes: FittedBatch) -> list[StatisticValue]:
        sample, (fit,) = spec.own(lanes.sample), lanes.fits
        if lanes.origin is None:
            found, natural = distinct((derivatives(fit.model, sample, ratio), fit.natural))
            values, gradients = quantities.at(natural)
            refuse_thresholds(problem, position, quantities, gradients)
        else:
            fit = matched(fit, lanes.origin, sample)
            found, (values, gradients) = derivatives(fit.model, sample, ratio), quantities.at(fit.natural)
            values = values - quantities.at(distinct(lanes.origin.natural))[0]
        known = uncertainty(found, kind)
        gaps, slopes = scaled(values, quantities.slopes(gradients, found.natural), known)
        form = known.wald(gaps, slopes)
        reading = StatisticValue(np.where(np.isfinite(values).all(1), form.statistic, np.nan), form.rank)
        if lanes.origin is not None or spec.template.k == 1:
            return [reading]
        spread = known.covariance @ slopes.mT
        into_null = -(spread @ np.linalg.pinv(slopes @ spread, hermitian=True) @ gaps[..., None])[..., 0]
        alike = alike_regimes(spec.template, distinct(fit.natural), found, into_null)
        return [reading._replace(unidentified=alike.any(1))]

    def impose(fit: Estimate, shared: Sample) -> Estimate:
        found = derivatives(fit.model, sample := spec.own(shared), ratio)
        fit, sample, found = distinct((fit, sample, found))
        known = uncertainty(found, Covariance("hessian"))

        def restrictions(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            there = height(fit.model, sample, ratio, point)
            values, gradients = quantities.at(there.natural)
            return scaled(values, quantities.slopes(gradients, there.slopes), known)

        there = height(fit.model, sample, ratio, nearest_restricted(found.point, known.covariance, restrictions))
        return fit._replace(model=there.model, natural=there.natural)

    null = ", ".join(label if "=" in label else f"{label} = 0" for label in quantities.labels)
    question = Hypothesis(f"Wald test ({covariance_in_words(kind)})", null, describe(model), len(quantities.labels))
    if fitted is not None and not simulation.reps:
        (reading,) = compute(FittedBatch(problem.block, [index_batch(fitted, None)], None))
        sieve = sieve_for(problem, simulation.draws, spec.linear, spec)
        return result_of(
            problem, question, reading._replace(autocorrelated=sieve and sieve.autocorrelated), None, "", []
        )
    tester = Tester(problem, simulation, [position]).reach_best_optima(None if fitted is None else float(fitted.loglik))
    return tester.allow_autocorrelation(spec.linear, spec).run(
        position, [Statistic((spec,), compute, impose, shortcut)], [question], simulation.kind(default_draws)
    )[0]
