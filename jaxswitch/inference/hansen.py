"""Tests that scan every threshold: Hansen's test, and Davies' bound."""

import dataclasses
import math
from typing import Any, Literal, Unpack

import numpy as np
import scipy.special

from jaxswitch.core.estimation.thresholds import fewest_rows
from jaxswitch.core.inference import splits
from jaxswitch.core.inference.bootstrap import StatisticValue
from jaxswitch.core.inference.replicate import Job, Simulated, replicate
from jaxswitch.core.inference.sieve import Sieve
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.plan import Workload, on_cpu, placed
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.weights import Dates, Weights
from jaxswitch.errors import InputError, one_of, true_or_false
from jaxswitch.estimation.failures import no_threshold_error
from jaxswitch.estimation.options import estimator_options
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.autocorrelation import sieve_for
from jaxswitch.inference.linearity import against_linear, is_least_squares, linearity_hypothesis, threshold_problem
from jaxswitch.inference.nested import NestedPair, default_draws, nested_tester
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import (
    DRAWS_IN_WORDS,
    SharedKeywords,
    Simulation,
    Tester,
    data_notes,
    result_of,
    sieve_in_words,
)
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import progress_bar

_MAX_DRAWS_PER_CALL = 512


class _Scanner:
    """Computes Hansen's statistic at every threshold, for one of a problem's samples at a time."""

    def __init__(self, problem: Problem, simulation: Simulation, variant: splits.Variant, slopes: Any = None) -> None:
        """`slopes` are those of the autoregression that the drawn errors follow, if any."""
        self.problem, self.seed, self.variant, self.slopes = problem, simulation.seed, variant, slopes
        self.template = problem.specs[1].batched(1)
        self.linear = Tester(problem, simulation, [0]).observed(0).model if problem.skip else None
        self.chunk_size = splits.draws_per_chunk(problem.length, len(self.template.mean.switches), variant)
        self.size = min(_MAX_DRAWS_PER_CALL, 64 * self.chunk_size)
        if problem.design.table.is_batch:  # its samples are scanned in turn, which would leave a GPU waiting
            self.schedule = Schedule.on_cpu(self.size)
        else:
            workload = Workload(simulation.reps, problem.length, light=True)
            self.schedule = Schedule.of(workload, len(self.template.mean.switches) + 1, self.size)

    def __call__(self, sample: int, draws: np.ndarray, at_once: int | None = None) -> splits.ThresholdScan:
        """Scan the draws with these numbers: in chunks that suit a CPU, or as one block of `at_once`."""
        size = at_once or self.size
        chunk_size = self.chunk_size if at_once is None or self.variant.refits else at_once
        problem, template, index = self.problem, self.template, np.array([sample])
        nobs = int(problem.counts[sample])
        trim = estimator_options(problem.models, "batch").trim if problem.specs[1].known is None else 0.0
        fewest = int(fewest_rows(template, np.asarray(nobs), trim))
        return splits.split_statistics(
            template,
            *index_batch((self.linear, problem.block), index),
            splits.rank_grid(template.k, nobs, fewest, self.variant),
            np.asarray(fewest),
            np.array([self.seed, problem.design.table.first + sample], np.uint32),
            np.resize(draws, size).reshape(-1, chunk_size),
            np.asarray(math.ceil(len(draws) / chunk_size)),
            self.variant,
            index_batch(self.slopes, index),
        )

    def observed(self) -> tuple[np.ndarray, list[splits.ThresholdScan]]:
        """Each observed sample's statistic, NaN if it allows no threshold, and its scan."""
        table = self.problem.design.table
        with placed(on_cpu()):
            scans = [self(sample, np.full(1, splits.OBSERVED)) for sample in range(table.samples)]
        statistics = np.array([np.nan if np.isnan(scan.path).all() else scan.statistics[0] for scan in scans])
        if not table.is_batch and np.isnan(statistics[0]):
            raise no_threshold_error(self.problem.models[1])
        return statistics, scans


def hansen_test(
    model: StatedModel,
    data: Any,
    *,
    over: Literal["sup", "ave", "exp"] = "sup",
    form: Literal["lm", "wald"] = "lm",
    robust: bool = True,
    fixed_covariance: bool = False,
    **options: Unpack[SharedKeywords],
) -> TestResult:
    """Hansen's test of linearity against a threshold model, over every threshold and candidate z.

    The draws keep x and z fixed and give the residuals random signs. Against a break they also keep the residuals'
    autocorrelation. `draws="gaussian"` gives Hansen's normal multipliers instead; no other kind is allowed.

    Args:
        model: A `Threshold` model with one Gaussian response, a common variance and no restrictions.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        over: How the statistics at the thresholds are combined: their maximum, mean or exponential mean.
        form: Whether each of them is an LM or a Wald statistic.
        robust: Whether they are robust to heteroskedasticity.
        fixed_covariance: Whether the draws of a robust LM statistic keep the sample's covariance, as in Hansen
            (1996). By default each draw has its own, as in his program of 2000.
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult`.

    References:
        Hansen (1996), "Inference when a nuisance parameter is not identified under the null hypothesis",
        Econometrica.
        Hansen (2000), "Sample splitting and threshold estimation", Econometrica.
    """
    simulation = Simulation.of(options)
    problem = threshold_problem("hansen_test", model, data, simulation)
    if (draws := simulation.draws_or("wild")) not in ("wild", "gaussian"):
        raise InputError('hansen_test draws "wild" or "gaussian" multipliers; chan_test can resample residuals.')
    over, form = one_of("over", over, splits.SUMMARIES), one_of("form", form, ("lm", "wald"))
    robust, fixed_covariance = true_or_false("robust", robust), true_or_false("fixed_covariance", fixed_covariance)
    sieve = sieve_for(problem, simulation.draws, *problem.specs)
    if draws == "wild" and sieve is None:  # signs alone leave the squared residuals as they are
        fixed_covariance = True
    variant = splits.Variant(form, robust, draws == "gaussian", over, fixed_covariance)
    scan = _Scanner(problem, simulation, variant, None if sieve is None else sieve.slopes)
    statistics, drawn = scan.observed()[0], None

    def simulated(sample: int, advance: Any) -> np.ndarray:
        def work(job: Job) -> np.ndarray:
            scanned = scan(sample, job.draws[job.wanted], len(job.draws) if scan.schedule.is_wide else None)
            return np.nan_to_num(scanned.statistics[: len(job.draws)], nan=np.inf, posinf=np.inf)[None]

        return replicate(statistics[None, [sample]], work, scan.schedule, simulation.reps, None, advance)[0].draws

    if simulation.reps:
        with progress_bar(simulation.reps * len(statistics), "draw", simulation.progress) as bar:
            drawn = Simulated(statistics, np.concatenate([simulated(i, bar.update) for i in range(len(statistics))]))
    name = f"Hansen's {over}-{'LM' if form == 'lm' else 'Wald'} test"
    if robust:
        name += ", robust to heteroskedasticity"
    errors = DRAWS_IN_WORDS[draws] if draws == "wild" else "Gaussian multipliers"
    method = f"fixed regressors and {errors}{sieve_in_words(sieve)}"
    hypothesis = linearity_hypothesis(problem, name)
    return result_of(problem, hypothesis, StatisticValue(statistics), drawn, method, data_notes(problem))


def _davies_bound(largest: Any, df: Any, variation: Any) -> np.ndarray:
    """Bound the probability that a chi-squared process exceeds `largest`, given its root's total `variation`."""
    log_density = scipy.special.xlogy((df - 1) / 2, largest) - largest / 2 - df / 2 * np.log(2)
    return scipy.special.chdtrc(df, largest) + variation * np.exp(log_density - scipy.special.gammaln(df / 2))


def _inflation(problem: Problem, sieve: Sieve | None) -> np.ndarray:
    """For each sample, the factor by which autocorrelated errors inflate a statistic."""
    return np.ones(problem.design.table.samples) if sieve is None else np.asarray(sieve.inflation)


def _with_bound(result: TestResult, bound: np.ndarray, sieve: Sieve | None) -> TestResult:
    pvalue = np.minimum(bound, 1).reshape(np.shape(result.statistic))[()]
    method = f"an upper bound, without simulation{sieve_in_words(sieve)}"
    return dataclasses.replace(result, pvalue=pvalue, method=method)


def _davies_for_sup_lm(problem: Problem, simulation: Simulation) -> TestResult:
    """The bound from the observed variation of the robust LM statistics, summed over the candidates for z."""
    sieve = sieve_for(problem, simulation.draws, *problem.specs)
    inflation = _inflation(problem, sieve)[:, None]
    statistics, scans = _Scanner(problem, simulation, splits.Variant("lm", True, False, "sup")).observed()
    roots = [np.sqrt(np.maximum(scan.path, 0)) for scan in scans]
    variations = np.array([np.nansum(np.abs(np.diff(root)), axis=1) for root in roots])
    bound = _davies_bound(statistics[:, None] / inflation, scans[0].df, variations / inflation**0.5).sum(1)
    hypothesis = linearity_hypothesis(problem, "Davies' bound for the robust sup-LM statistic")
    return _with_bound(result_of(problem, hypothesis, StatisticValue(statistics), None, "", []), bound, sieve)


def _davies_for_lr(problem: Problem, simulation: Simulation) -> TestResult:
    """The quick form of the bound, which assumes that the likelihood has one peak."""
    pair = NestedPair(problem)
    statistic, hypothesis = pair.lr()
    # Regimes also fit fat tails, and no draws reproduce those of the residuals, so the family is part of the null.
    null = f"{hypothesis.null}, and y is {problem.models[1].family_name}"
    hypothesis = hypothesis._replace(name="Davies' bound for the LR", null=null)
    tester = nested_tester(problem, simulation, [statistic])
    (result,) = tester.run(0, [statistic], [hypothesis], default_draws(*problem.specs))
    deflated = result.statistic / _inflation(problem, tester.sieve)
    return _with_bound(result, _davies_bound(deflated, pair.df, 2 * np.sqrt(deflated)), tester.sieve)


def davies_test(
    model: StatedModel, data: Any, *, dates: str | None = None, exclude: Dates = None, weights: Weights = None
) -> TestResult:
    """Davies' upper bound on the p-value of no switching, which needs no simulation.

    A least-squares model with one threshold gets the bound for its robust LM statistics. Any other model gets the
    quick form for the likelihood ratio, which assumes that the likelihood has one peak.

    Args:
        model: A switching model without restrictions.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        dates: The column that holds the dates, as for `Model.fit`.
        exclude: Rows to set aside, as for `Model.fit`.
        weights: The rows' weights, as for `Model.fit`.

    Returns:
        A `TestResult` whose `pvalue` is the bound.

    References:
        Davies (1987), "Hypothesis testing when a nuisance parameter is present only under the alternative",
        Biometrika.
    """
    simulation = Simulation(reps=0, dates=dates, exclude=exclude, weights=weights)
    problem = against_linear(model, data, simulation)
    if model.fixed or len(model.formulas) > 1:
        raise InputError("davies_test takes a model without restrictions: use lr_test.")
    one_threshold = problem.specs[1].template.regimes.is_observed and model.k == 2
    if one_threshold and model.variance == "common" and is_least_squares(problem):
        return _davies_for_sup_lm(problem, simulation)
    return _davies_for_lr(problem, simulation)
