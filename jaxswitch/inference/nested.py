"""Likelihood-ratio, Wald and LM tests between nested models."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.ordering import names_regimes
from jaxswitch.core.estimation.settings import Effort, Status
from jaxswitch.core.estimation.specification import nests, placement
from jaxswitch.core.inference import nested
from jaxswitch.core.inference.bootstrap import FittedBatch, Statistic, StatisticValue, likelihood_ratio
from jaxswitch.core.inference.labels import matched
from jaxswitch.errors import InputError
from jaxswitch.estimation.problem import Problem, checked_covariance
from jaxswitch.inference.quantities import Written
from jaxswitch.inference.restrictions import restriction_test
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Hypothesis, Simulating, Simulation, Tester
from jaxswitch.models.descriptions import describe
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import covariance_in_words


class NestedPair:
    """Two of a problem's models, the first inside the second, and the statistics between them."""

    def __init__(self, problem: Problem, null: int = 0, alternative: int = 1) -> None:
        self.smaller, self.larger = problem.specs[null], problem.specs[alternative]
        models = problem.models[null], problem.models[alternative]
        differ = models[0].formulas != models[1].formulas
        self.words = describe(models[0], differ), describe(models[1], differ)
        self.ratio = problem.variance_ratio
        self.df = self.larger.template.nparams - self.smaller.template.nparams

    @property
    def regular(self) -> bool:
        """Whether the null lies inside the alternative, and identifies all of its parameters."""
        smaller, larger = self.smaller, self.larger
        zeros = [
            {pin for pin in getattr(spec.template.regimes, "fixed_probabilities", ()) if pin[2] == 0}
            for spec in (smaller, larger)
        ]
        if (
            type(smaller.template.family) is not type(larger.template.family)
            or zeros[0] != zeros[1]
            or not nests(smaller, larger)
        ):
            return False
        if larger.kind == "threshold" and larger.known is not None:
            return True
        if smaller.template.k != larger.template.k:
            return False
        if smaller.kind in ("threshold", "smooth"):
            return larger.kind == smaller.kind and smaller.known is None and smaller.covariates == larger.covariates
        return True

    @property
    def at_limit(self) -> bool:
        smaller, larger = self.smaller.template, self.larger.template
        alike = smaller.k == larger.k and type(smaller.family) is type(larger.family)
        return alike and self.smaller.kind == "threshold" and self.larger.kind.endswith("(z)")

    def _df(self, lanes: FittedBatch) -> np.ndarray:
        null = lanes.fits[0]
        at_limit = null.sharp.any(0) & (self.smaller.kind.endswith("(z)") or self.smaller.kind == "smooth")
        return np.where(self.regular & (null.status == Status.INTERIOR) & ~at_limit, self.df, 0)

    def lr(self) -> tuple[Statistic, Hypothesis]:
        measure = Statistic(
            (self.smaller, self.larger), lambda at: [StatisticValue(likelihood_ratio(*at.fits), self._df(at))]
        )
        return measure, Hypothesis("Likelihood-ratio test", *self.words)

    def _restricted(self, lanes: FittedBatch) -> tuple:
        template, places = self.larger.batched(lanes.sample.mask.shape[1]), placement(self.smaller, self.larger)
        return template, lanes.fits[0].model, self.larger.own(lanes.sample), places

    def _refuse_irregular(self, name: str) -> None:
        if self.at_limit or (self.regular and self.smaller.template.k in (1, self.larger.template.k)):
            return
        others = (
            {"threshold": "hansen_test or ", "markov": "chp_test or ", "smooth": "lst_test or "}
            if self.smaller.kind == "none"
            else {}
        )
        raise InputError(
            f"There is no {name} test of {self.words[0]} against {self.words[1]}, since the null leaves parameters "
            f"without an estimate or a derivative: use {others.get(self.larger.kind, '')}lr_test."
        )

    def wald(self, cov: str = "sandwich") -> tuple[Statistic, Hypothesis]:
        self._refuse_irregular("Wald")
        kind = checked_covariance(cov)

        def compute(lanes: FittedBatch) -> list[StatisticValue]:
            (null, fit), sample = lanes.fits, self.larger.own(lanes.sample)
            # A restriction is about the regimes as the null numbers them.
            fit = matched(fit, null, sample) if null.model.regimes.is_latent and names_regimes(null.model) else fit
            found = derivatives(fit.model, sample, self.ratio)
            if self.at_limit:
                return [StatisticValue(nested.limit_wald(self.larger.template, found, kind))]
            return [StatisticValue(*nested.wald(found, *nested.restricted(*self._restricted(lanes))[1:], kind))]

        name = f"Wald test{' of sigma_z = 0' * self.at_limit} ({covariance_in_words(kind)})"
        return Statistic((self.smaller, self.larger), compute), Hypothesis(name, *self.words, self.df)

    def lm(self, cov: str = "sandwich") -> tuple[Statistic, Hypothesis]:
        self._refuse_irregular("LM")
        kind = checked_covariance(cov)

        def compute(lanes: FittedBatch) -> list[StatisticValue]:
            if self.at_limit:
                return [StatisticValue(np.asarray(nested.misclassification(*self._restricted(lanes))))]
            model, _, span = nested.restricted(*self._restricted(lanes))
            return [
                StatisticValue(
                    *nested.lagrange(derivatives(model, self.larger.own(lanes.sample), self.ratio), span, kind)
                )
            ]

        name = "LM-type test for misclassification" if self.at_limit else f"LM test ({covariance_in_words(kind)})"
        return Statistic((self.smaller,), compute), Hypothesis(name, *self.words, self.df)


def _taken_on_trust(null: StatedModel, alternative: StatedModel, problem: Problem) -> bool:
    """What a user's module can express is not known, so a smaller model that differs in it may be its null."""
    smaller, larger = (spec.template for spec in problem.specs)
    own = alternative.kind == "custom" or not isinstance(alternative.family, str)
    return own and smaller.nparams < larger.nparams and null.k <= alternative.k


def nested_problem(null: StatedModel, alternative: StatedModel, data: Any, simulation: Simulation) -> Problem:
    problem = simulation.problem([null, alternative], data, nested=True)
    inside, outside = nests(*problem.specs), nests(*problem.specs[::-1])
    if outside:
        fault = "are the same model" if inside else "are the wrong way round: the null is the smaller model"
        raise InputError(f"The null and the alternative {fault}.")
    if not (inside or _taken_on_trust(null, alternative, problem)):
        same = problem.specs[0].regressors == problem.specs[1].regressors and null.error_ar == alternative.error_ar
        raise InputError(
            f"The null ({describe(null, not same)}) is not nested in the alternative "
            f"({describe(alternative, not same)}): use cox_test{' or embedding_test' * same}."
        )
    return problem


def default_draws(null: StatedModel, alternative: StatedModel) -> str:
    more_regimes = null.k < alternative.k
    # Residuals of a mixture, or of a fat-tailed law, are so themselves, and resampling them would leave no power.
    if (alternative.kind == "independent" and more_regimes) or null.family_name != alternative.family_name:
        return "parametric"
    if alternative.kind in ("threshold", "none") or (
        alternative.kind == "smooth" and (more_regimes or null.kind == "smooth")
    ):
        # A threshold on lagged y picks up volatility clusters, which only wild draws have too.
        return "wild" if alternative.variance == "common" else "resampled"
    # Latent regimes also fit the residuals' histogram, and drawing with replacement would add noise to that twice.
    endogenous = [getattr(model.mechanism, "endogenous", False) for model in (null, alternative)]
    return "permuted" if more_regimes or endogenous[0] < endogenous[1] else "resampled"


def batch_effort(problem: Problem) -> Effort:
    """A regime that is not there has chance peaks without end once z may steer it, and starts never agree."""
    null, alternative = problem.models[0], problem.models[-1]
    return "test" if null.k < alternative.k and alternative.kind.endswith("(z)") else "batch"


def trust_note(problem: Problem) -> list[str]:
    if nests(*problem.specs):
        return []
    return ["The alternative is taken to contain the null. If it does not, the test only loses power."]


def run_nested(
    problem: Problem, simulation: Simulation, statistics: Sequence[tuple[Statistic, Hypothesis]]
) -> list[TestResult]:
    """Statistics of the arrow between a problem's two models, from one set of draws."""
    measures, questions = zip(*statistics)
    tester = Tester(problem, simulation, range(max(len(measure.reads) for measure in measures)), batch_effort(problem))
    tester.allow_autocorrelation(*problem.specs)
    tester.notes += trust_note(problem)
    return tester.run(0, measures, questions, simulation.kind(default_draws(*problem.models)))


def wald_test(
    null: StatedModel | Written,
    alternative: StatedModel,
    data: Any,
    *,
    cov: str = "sandwich",
    **options: Unpack[Simulating],
) -> TestResult:
    """Test a submodel, or a restriction on the parameters such as "x[0] = x[1]", from the fit of `alternative`."""
    simulation = Simulation.of(options)
    if not isinstance(null, StatedModel):
        return restriction_test(simulation.problem([alternative], data), 0, None, null, cov, simulation)
    problem = nested_problem(null, alternative, data, simulation)
    return run_nested(problem, simulation, [NestedPair(problem).wald(cov)])[0]


def lm_test(
    null: StatedModel, alternative: StatedModel, data: Any, *, cov: str = "sandwich", **options: Unpack[Simulating]
) -> TestResult:
    """Test `null` against a model that contains it, fitting only the null."""
    problem = nested_problem(null, alternative, data, simulation := Simulation.of(options))
    return run_nested(problem, simulation, [NestedPair(problem).lm(cov)])[0]
