"""Run the estimator on one sample."""

from typing import Any

import numpy as np

from jaxswitch.core.estimation.lattice import fit_from, fit_specification
from jaxswitch.core.estimation.settings import Estimate, Options, Status
from jaxswitch.core.estimation.workload import workload_of
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.estimation.failures import refuse_failed
from jaxswitch.estimation.options import checked_seed, estimator_options
from jaxswitch.estimation.problem import Problem
from jaxswitch.models.mechanisms import OBSERVED_VARIANCE_RATIO

FAR_HIGHER = 10.0  # the gap in log-likelihood beyond which an optimum that was ruled out matters


def _regimes_are_spurious(problem: Problem, estimate: Estimate) -> bool:
    """Whether a far higher optimum, which gives a few extreme rows their own regime, was ruled out.

    The optima that remain then split the ordinary rows only to make room for the extreme ones.
    """
    template = problem.specs[0].template
    refused = template.regimes.is_latent and not template.fixed and estimate.highest > estimate.loglik + FAR_HIGHER
    return bool(refused and estimate.status > Status.EQUAL_REGIMES and len(problem.extreme_rows.rows))


def _with_equal_regimes(problem: Problem, searched: Estimate, options: Options) -> Estimate:
    """Return the linear fit repeated in every regime, with the number of starts and best value from `searched`."""
    spec, search_args = problem.specs[0], (np.zeros(1, np.uint32), problem.length, options)
    linear = fit_specification(spec.linear, problem.block, np.ones(1, bool), *search_args)
    # With no sample marked as wanted, the search returns its fallback: the linear fit in every regime.
    equal = index_batch(fit_from(spec, [(spec.linear, linear)], problem.block, np.zeros(1, bool), *search_args), 0)
    return equal._replace(starts=searched.starts, highest=searched.highest)


def estimate_single(problem: Problem, seed: int, *search: Any) -> Estimate:
    """Fit the problem's one model to its one sample. `search` is the starts, method and steps."""
    options, seeds = estimator_options(problem.models, "single", *search), np.full(1, checked_seed(seed), np.uint32)
    spec = problem.specs[0]
    problem.refuse_unlike_returns()

    def search_sample() -> Estimate:
        return index_batch(fit_specification(spec, problem.block, np.ones(1, bool), seeds, problem.length, options), 0)

    estimate = Schedule.of(workload_of([spec], 1, problem.length), len(spec.regressors) + 1, 1).once(search_sample)
    refuse_failed(problem.models[0], estimate)
    return _with_equal_regimes(problem, estimate, options) if _regimes_are_spurious(problem, estimate) else estimate


def unbounded_thresholds(problem: Problem, position: int) -> Estimate | None:
    """Refit a model without trimming and with almost no variance bound. Return None if it estimates no thresholds."""
    spec = problem.specs[position]
    if not spec.searches_thresholds:
        return None
    options = estimator_options(problem.models, "single")
    loosest = options._replace(trim=0.0, variance_ratio=min(options.variance_ratio, OBSERVED_VARIANCE_RATIO))
    return index_batch(
        fit_specification(spec, problem.block, np.ones(1, bool), np.zeros(1, np.uint32), problem.length, loosest), 0
    )
