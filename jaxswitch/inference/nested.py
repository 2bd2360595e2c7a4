"""Likelihood-ratio, Wald and LM tests between nested models."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.panel_thresholds import ratios_of_draws
from jaxswitch.core.estimation.settings import Effort, Status
from jaxswitch.core.estimation.specification import Specification, is_regular_null, is_sharp_limit, nests, placement
from jaxswitch.core.inference import nested
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue, likelihood_ratio
from jaxswitch.core.inference.labels import with_matched_labels
from jaxswitch.core.models.panel import Panel, has_effects
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.data.formula import INTERCEPT
from jaxswitch.errors import InputError
from jaxswitch.estimation.options import estimator_options
from jaxswitch.estimation.problem import Problem
from jaxswitch.inference.quantities import Expressions
from jaxswitch.inference.restrictions import restriction_test
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Hypothesis, SharedKeywords, Simulation, Tester
from jaxswitch.models.descriptions import describe
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import covariance_in_words


class NestedPair:
    """Two of a problem's models, the null nested in the alternative.

    `lr`, `wald` and `lm` each return a statistic and its hypothesis, for `Tester.run`.
    """

    def __init__(self, problem: Problem, null: int = 0, alternative: int = 1) -> None:
        self.smaller, self.larger = problem.specs[null], problem.specs[alternative]
        models = problem.models[null], problem.models[alternative]
        differ = models[0].formulas != models[1].formulas
        self.descriptions = describe(models[0], differ), describe(models[1], differ)
        self.problem, self.ratio = problem, problem.variance_ratio
        self.df = self.larger.template.nparams - self.smaller.template.nparams

    @property
    def regular(self) -> bool:
        """Whether the null lies in the interior of the alternative, and identifies all of its parameters."""
        return is_regular_null(self.smaller, self.larger)

    @property
    def at_limit(self) -> bool:
        """Whether the null is a threshold model, the limit of the alternative as its slopes on z grow without bound."""
        return is_sharp_limit(self.smaller, self.larger)

    def _df(self, batch: FittedBatch) -> np.ndarray:
        """The LR's degrees of freedom for each batch element, or 0 where it is not chi-squared."""
        null = batch.fits[0]
        at_limit = null.sharp.any(0) & (not self.smaller.template.regimes.is_observed)
        return np.where(self.regular & (null.status == Status.INTERIOR) & ~at_limit, self.df, 0)

    def _panel_shortcut(self) -> Callable[[Sample], Array] | None:
        """The draws' LR without their fits, for further thresholds in a panel with effects and no lagged y."""
        smaller, larger = self.smaller, self.larger
        if not (has_effects(larger.template) and larger.searches_thresholds and len(larger.covariates) == 1):
            return None
        is_alike = smaller.template.k == 1 or (
            smaller.searches_thresholds and smaller.template.mean.switches == larger.template.mean.switches
        )
        if not is_alike or smaller.template.fixed or self.problem.lagged_responses:
            return None
        trim = np.asarray(estimator_options(self.problem.models, "batch").trim)
        models = smaller.batched(1), larger.batched(1)
        return lambda draws: ratios_of_draws(*models, larger.select_columns(draws), trim).fetch()

    def lr(self) -> tuple[Statistic, Hypothesis]:
        def compute(batch: FittedBatch) -> list[StatisticValue]:
            return [StatisticValue(likelihood_ratio(*batch.fits), self._df(batch))]

        statistic = Statistic((self.smaller, self.larger), compute, shortcut=self._panel_shortcut())
        return statistic, Hypothesis("Likelihood-ratio test", *self.descriptions)

    def _restricted(self, batch: FittedBatch) -> tuple:
        """The arguments with which the array layer embeds the null's fit in the alternative."""
        template, places = self.larger.batched(batch.sample.mask.shape[1]), placement(self.smaller, self.larger)
        return template, batch.fits[0].model, self.larger.select_columns(batch.sample), places

    def _refuse_irregular(self, name: str) -> None:
        if self.at_limit or (self.regular and self.smaller.template.k in (1, self.larger.template.k)):
            return
        others = (
            {"threshold": "hansen_test or ", "markov": "chp_test or ", "smooth": "lst_test or "}
            if self.smaller.template.k == 1
            else {}
        )
        raise InputError(
            f"There is no {name} test of {' against '.join(self.descriptions)}, since the null leaves parameters "
            f"without an estimate or a derivative: use {others.get(self.larger.kind, '')}lr_test."
        )

    def wald(self, cov: str | None = None) -> tuple[Statistic, Hypothesis]:
        self._refuse_irregular("Wald")
        kind = self.problem.covariance(cov, "sandwich")

        def compute(batch: FittedBatch) -> list[StatisticValue]:
            (null, fit), sample = batch.fits, self.larger.select_columns(batch.sample)
            # A restriction is about the regimes as the null numbers them.
            if null.model.regimes.is_latent and null.model.fixes_labels:
                fit = with_matched_labels(fit, null, sample)
            at_fit = derivatives(fit.model, sample, self.ratio)
            if self.at_limit:
                return [StatisticValue(nested.limit_wald(self.larger.template, at_fit, kind))]
            return [StatisticValue(*nested.wald(at_fit, *nested.restricted(*self._restricted(batch))[1:], kind))]

        title = "Wald test of sigma_z = 0" if self.at_limit else "Wald test"
        name = f"{title} ({covariance_in_words(kind)})"
        return Statistic((self.smaller, self.larger), compute), Hypothesis(name, *self.descriptions, self.df)

    def lm(self, cov: str | None = None) -> tuple[Statistic, Hypothesis]:
        self._refuse_irregular("LM")
        kind = self.problem.covariance(cov, "sandwich")

        def compute(batch: FittedBatch) -> list[StatisticValue]:
            if self.at_limit:
                return [StatisticValue(np.asarray(nested.misclassification(*self._restricted(batch))))]
            model, _, span = nested.restricted(*self._restricted(batch))
            at_null = derivatives(model, self.larger.select_columns(batch.sample), self.ratio)
            return [StatisticValue(*nested.lagrange_multiplier(at_null, span, kind))]

        name = "LM-type test for misclassification" if self.at_limit else f"LM test ({covariance_in_words(kind)})"
        return Statistic((self.smaller,), compute), Hypothesis(name, *self.descriptions, self.df)


def _assumed_nested(null: StatedModel, alternative: StatedModel, problem: Problem) -> bool:
    """Whether to assume nesting. What a custom module can express is unknown, so any smaller model may be its null."""
    smaller, larger = (spec.template for spec in problem.specs)
    return larger.is_custom and smaller.nparams < larger.nparams and null.k <= alternative.k


def nested_problem(null: StatedModel, alternative: StatedModel, data: Any, simulation: Simulation) -> Problem:
    """The problem of testing `null` against `alternative`. Raises `InputError` unless the null is nested in it."""
    problem = simulation.problem([null, alternative], data, nested=True, panels=True)
    is_nested, is_reversed = nests(*problem.specs), nests(*problem.specs[::-1])
    if is_reversed:
        fault = "are the same model" if is_nested else "are the wrong way round: the null is the smaller model"
        raise InputError(f"The null and the alternative {fault}.")
    if not (is_nested or _assumed_nested(null, alternative, problem)):
        same = problem.specs[0].regressors == problem.specs[1].regressors and null.error_ar == alternative.error_ar
        others = "cox_test or embedding_test" if same else "cox_test"
        raise InputError(
            f"The null ({describe(null, not same)}) is not nested in the alternative "
            f"({describe(alternative, not same)}): use {others}."
        )
    return problem


def default_draws(smaller: Specification, larger: Specification) -> str:
    """The kind of bootstrap draws for this pair, unless the user chooses one."""
    null, alternative = smaller.template, larger.template
    regimes, more_regimes = alternative.regimes, null.k < alternative.k
    is_mixture = regimes.relabels and regimes.rows == 1 and not regimes.uses_z
    # Resampled residuals would be as mixed or as fat-tailed as the data, which would leave the test no power.
    if (is_mixture and more_regimes) or null.family.name != alternative.family.name:
        return "parametric"
    if regimes.is_observed or (regimes.blends and (more_regimes or null.regimes.blends)):
        # A threshold on lagged y picks up volatility clusters, which only wild draws have too.
        return "resampled" if alternative.family.switches else "wild"
    # Latent regimes also fit the residuals' histogram, and drawing with replacement would add noise to that twice.
    return "permuted" if more_regimes or (null.regimes.exogenous and not regimes.exogenous) else "resampled"


def draws_for(problem: Problem) -> str:
    """`default_draws` for a problem's two models. In a panel, whole units if the test then keeps some power.

    A unit's own residuals carry any regimes in its intercept or variance with them, but not those in a slope.
    """
    draws, larger = default_draws(*problem.specs), problem.specs[1]
    if draws != "permuted" or not isinstance(larger.template, Panel) or larger.template.one_chain:
        return draws
    columns = zip(larger.regressors, larger.template.mean.switches)
    slope_switches = any(switches and problem.design.regressors[i].name != INTERCEPT.name for i, switches in columns)
    return "resampled" if slope_switches and larger.template.clustered else draws


def batch_effort(problem: Problem) -> Effort:
    """How hard to search in the sample and its draws alike.

    If z drives a regime that the null lacks, the likelihood has countless spurious peaks, and starts never agree.
    """
    null, alternative = problem.specs[0].template, problem.specs[-1].template
    return "test" if null.k < alternative.k and alternative.regimes.has_threshold_limit else "batch"


def assumed_nesting_note(problem: Problem) -> list[str]:
    if nests(*problem.specs):
        return []
    return ["The alternative is taken to contain the null. If it does not, the test only loses power."]


def nested_tester(problem: Problem, simulation: Simulation, statistics: Sequence[Statistic]) -> Tester:
    """A tester that has fitted the null, and also the alternative if one of `statistics` reads it."""
    positions = range(max(len(statistic.reads) for statistic in statistics))
    tester = Tester(problem, simulation, positions, batch_effort(problem)).allow_autocorrelation(*problem.specs)
    tester.notes += assumed_nesting_note(problem)
    return tester


def run_nested(
    problem: Problem, simulation: Simulation, tests: Sequence[tuple[Statistic, Hypothesis]]
) -> list[TestResult]:
    """Test a problem's first model against its second by each of `tests`, from one set of draws."""
    statistics, hypotheses = zip(*tests)
    tester = nested_tester(problem, simulation, statistics)
    return tester.run(0, statistics, hypotheses, simulation.draws_or(draws_for(problem)))


def wald_test(
    null: StatedModel | Expressions,
    alternative: StatedModel,
    data: Any,
    *,
    cov: str | None = None,
    **options: Unpack[SharedKeywords],
) -> TestResult:
    """The Wald test of a submodel, or of restrictions on the parameters, from the fit of `alternative`.

    A threshold null is tested against a latent model with z by the restriction sigma_z = 0. A null that leaves
    parameters unidentified, as fewer regimes do, is refused: use `lr_test`.

    Args:
        null: A model nested in `alternative`; or restrictions, as text such as "x[0] = x[1]", a list of such texts,
            or a JAX function of the dict of named parameters that is zero under the null.
        alternative: The unrestricted model.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        cov: The covariance estimator: "hessian", "opg", "sandwich", "hc1", "hac", or "hac(n)" for n lags; for a panel
            also "cluster" or "cluster(period)". The default is "sandwich", or for a panel "cluster".
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult`, with a chi-squared p-value too where that is valid.
    """
    simulation = Simulation.of(options)
    if not isinstance(null, StatedModel):
        return restriction_test(simulation.problem([alternative], data, panels=True), 0, None, null, cov, simulation)
    problem = nested_problem(null, alternative, data, simulation)
    return run_nested(problem, simulation, [NestedPair(problem).wald(cov)])[0]


def lm_test(
    null: StatedModel, alternative: StatedModel, data: Any, *, cov: str | None = None, **options: Unpack[SharedKeywords]
) -> TestResult:
    """The Lagrange multiplier (score) test of `null` against a model that contains it. Only the null is fitted.

    A threshold null is tested against a latent model with z by an LM-type test for misclassified regimes. A null
    that leaves parameters unidentified, as fewer regimes do, is refused: use `lr_test`.

    Args:
        null: The restricted model.
        alternative: A model in which `null` is nested.
        data: One sample, as for `Model.fit`, or a batch of samples, as for `Model.fit_many`.
        cov: The covariance estimator: "hessian", "opg", "sandwich", "hc1", "hac", or "hac(n)" for n lags; for a panel
            also "cluster" or "cluster(period)". The default is "sandwich", or for a panel "cluster".
        **options: The options that all tests share, which `lr_test` describes.

    Returns:
        A `TestResult`, with a chi-squared p-value too where that is valid.
    """
    simulation = Simulation.of(options)
    problem = nested_problem(null, alternative, data, simulation)
    return run_nested(problem, simulation, [NestedPair(problem).lm(cov)])[0]
