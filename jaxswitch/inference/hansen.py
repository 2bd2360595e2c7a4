"""Tests that scan every threshold: Hansen's, and Davies' bound."""

import dataclasses
from typing import Any, Literal, Unpack

import numpy as np
import scipy.special

from jaxswitch.core.estimation.thresholds import fewest_rows
from jaxswitch.core.inference import splits
from jaxswitch.core.inference.bootstrap import StatisticValue
from jaxswitch.core.inference.replicate import Job, Simulated, replicate
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.weights import Dates, Weights
from jaxswitch.errors import InputError, one_of, true_or_false
from jaxswitch.estimation.problem import Problem, no_threshold, options_of
from jaxswitch.inference.autocorrelation import sieve_for
from jaxswitch.inference.linearity import against_linear, is_least_squares, question_of, threshold_problem
from jaxswitch.inference.nested import NestedPair, run_nested
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import ERRORS, WITH_SIEVE, Simulating, Simulation, Tester, result_of
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import progress_bar

_BLOCK = 512


class _Scanner:
    """The statistic at every threshold of a problem's samples."""

    def __init__(self, problem: Problem, simulation: Simulation, variant: splits.Variant, sieve: Any = None) -> None:
        """`sieve` has the slopes of the draws' autoregression."""
        self.problem, self.seed, self.variant, self.template = (
            problem,
            simulation.seed,
            variant,
            problem.specs[1].batched(1),
        )
        self.linear = Tester(problem, simulation, [0]).observed(0).model if problem.skip else None
        self.sieve = sieve
        self.lanes = splits.lanes_for(problem.length, len(self.template.mean.switches), variant)
        self.size = min(_BLOCK, 64 * self.lanes)

    def __call__(self, sample: int, draws: np.ndarray) -> splits.Paths:
        problem, template, own = self.problem, self.template, np.array([sample])
        nobs, trim = int(problem.counts[sample]), options_of(problem.models, "batch").trim
        fewest = int(fewest_rows(template, np.asarray(nobs), trim * (problem.specs[1].known is None)))
        return splits.split_statistics(
            template,
            *index_batch((self.linear, problem.block), own),
            splits.rank_grid(template.k, nobs, fewest, self.variant),
            np.asarray(fewest),
            np.array([self.seed, problem.design.table.first + sample], np.uint32),
            np.resize(draws, self.size).reshape(-1, self.lanes),
            np.asarray(-(-len(draws) // self.lanes)),
            self.variant,
            index_batch(self.sieve, own),
        )

    def observed(self) -> tuple[np.ndarray, list[splits.Paths]]:
        table = self.problem.design.table
        paths = [self(sample, np.full(1, splits.OBSERVED)) for sample in range(table.samples)]
        statistics = np.array([np.nan if np.isnan(p.path).all() else p.statistics[0] for p in paths])
        if not table.is_batch and np.isnan(statistics[0]):
            raise no_threshold(self.problem.models[1])
        return statistics, paths


def hansen_test(
    model: StatedModel,
    data: Any,
    *,
    over: Literal["sup", "ave", "exp"] = "sup",
    form: Literal["lm", "wald"] = "lm",
    robust: bool = True,
    fixed_covariance: bool = False,
    **options: Unpack[Simulating],
) -> TestResult:
    """Hansen's (1996) test against a threshold: the largest, mean or exponential mean statistic over the thresholds.

    `robust` allows heteroskedasticity. Draws hold x and z fixed and give the residuals random signs.
    Against a break they keep the residuals' autocorrelation too. `draws="gaussian"` gives Hansen's own draws, each
    with its own robust covariance as in his program of 2000, or with `fixed_covariance` the sample's, as in 1996.
    """
    problem = threshold_problem("hansen_test", model, data, simulation := Simulation.of(options))
    if (draws := simulation.kind("wild")) not in ("wild", "gaussian"):
        raise InputError('hansen_test draws "wild" or "gaussian" multipliers; chan_test can resample residuals.')
    over, form = one_of("over", over, splits.SUMMARIES), one_of("form", form, ("lm", "wald"))
    robust, fixed_covariance = true_or_false("robust", robust), true_or_false("fixed_covariance", fixed_covariance)
    sieve = sieve_for(problem, simulation.draws, *problem.specs)
    fixed_covariance |= draws == "wild" and sieve is None  # signs alone leave the squared residuals as they are
    variant = splits.Variant(form, robust, draws == "gaussian", over, fixed_covariance)
    scan = _Scanner(problem, simulation, variant, None if sieve is None else sieve.slopes)
    statistics, drawn = scan.observed()[0], None

    def simulated(sample: int, advance: Any) -> np.ndarray:
        def work(job: Job) -> np.ndarray:
            return np.nan_to_num(scan(sample, job.draws[job.wanted]).statistics, nan=np.inf, posinf=np.inf)[None]

        return replicate(statistics[None, [sample]], work, scan.size, simulation.reps, None, advance)[0].draws

    if simulation.reps:
        with progress_bar(simulation.reps * len(statistics), "draw", simulation.progress) as bar:
            drawn = Simulated(statistics, np.concatenate([simulated(i, bar.update) for i in range(len(statistics))]))
    name = f"Hansen's {over}-{'LM' if form == 'lm' else 'Wald'} test" + ", robust to heteroskedasticity" * robust
    method = f"fixed regressors and {ERRORS[draws] if draws == 'wild' else 'Gaussian multipliers'}"
    method, notes = method + WITH_SIEVE * (sieve is not None), problem.deciding_note + problem.left_out
    return result_of(problem, question_of(problem, name), StatisticValue(statistics), drawn, method, notes)


def _davies_bound(largest: Any, df: Any, variation: Any) -> np.ndarray:
    """For the maximum of a chi-squared process whose square root varies by `variation` in all."""
    log_density = scipy.special.xlogy((df - 1) / 2, largest) - largest / 2 - df / 2 * np.log(2)
    return scipy.special.chdtrc(df, largest) + variation * np.exp(log_density - scipy.special.gammaln(df / 2))


def davies_test(
    model: StatedModel, data: Any, *, dates: str | None = None, exclude: Dates = None, weights: Weights = None
) -> TestResult:
    """Davies' (1987) upper bound on the p-value of no switching, which needs no simulation.

    One unknown threshold gets the bound for its robust LM statistics. Any other model gets the quick
    form for the likelihood ratio, which takes the likelihood to have one peak.
    """
    simulation = Simulation(reps=0, dates=dates, exclude=exclude, weights=weights)
    problem = against_linear(model, data, simulation)
    if model.fixed or len(model.formulas) > 1:
        raise InputError("davies_test takes a model without restrictions: use lr_test.")
    sieve = sieve_for(problem, simulation.draws, *problem.specs)
    inflation = np.ones(problem.design.table.samples) if sieve is None else sieve.inflation
    if (
        problem.specs[1].kind == "threshold"
        and model.k == 2
        and model.variance == "common"
        and is_least_squares(problem)
    ):
        statistics, paths = _Scanner(problem, simulation, splits.Variant("lm", True, False, "sup")).observed()
        variations = np.array([np.nansum(np.abs(np.diff(np.sqrt(np.maximum(p.path, 0)))), axis=1) for p in paths])
        bound = _davies_bound(
            (statistics / inflation)[:, None], paths[0].df, variations / inflation[:, None] ** 0.5
        ).sum(1)
        question = question_of(problem, "Davies' bound for the robust sup-LM statistic")
        result = result_of(problem, question, StatisticValue(statistics), None, "", [])
    else:
        arrow = NestedPair(problem)
        measure, question = arrow.lr()
        # Regimes fit fat tails too, and no draws carry the residuals' own.
        question = question._replace(
            name="Davies' bound for the LR", null=f"{question.null}, and y is {model.family_name}"
        )
        (result,) = run_nested(problem, simulation, [(measure, question)])
        bound = _davies_bound(result.statistic / inflation, arrow.df, 2 * np.sqrt(result.statistic / inflation))
    pvalue = np.minimum(bound, 1).reshape(np.shape(result.statistic))[()]
    return dataclasses.replace(
        result, pvalue=pvalue, method="an upper bound, without simulation" + WITH_SIEVE * (sieve is not None)
    )
