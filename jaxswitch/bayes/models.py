"""The two Bayesian models as the user states them."""

import math
import numbers
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from jaxswitch.api.model import Model
from jaxswitch.data.formula import INTERCEPT, parse_formula
from jaxswitch.data.table import FrameTable
from jaxswitch.data.terms import Category, Lag
from jaxswitch.errors import FitWarning, InputError, fraction, one_of, true_or_false, whole_number
from jaxswitch.models.mechanisms import Threshold

if TYPE_CHECKING:
    from jaxswitch.bayes.posterior import Posterior
    from jaxswitch.bayes.splines import SplinePosterior
    from jaxswitch.bayes.thresholds import ThresholdPosterior

MOST_REGIMES = 6
P = TypeVar("P", bound="Posterior")


@dataclass(frozen=True)
class Bayesian(Generic[P]):
    formula: str
    _: KW_ONLY
    prior_mean: float = 2.0
    prior_shape: float | None = None
    prior_sd: float = 1.0
    chains: int = 4
    draws: int = 2000
    thin: int | None = None
    likelihood: bool = True

    title = ""

    def __post_init__(self) -> None:
        if len(parse_formula(self.formula).responses) > 1:
            raise InputError("A Bayesian model takes one response.")
        for name in ("prior_mean", "prior_sd", *["prior_shape"] * (self.prior_shape is not None)):
            if not (isinstance(value := getattr(self, name), numbers.Real) and 1e-3 <= float(value) <= 1e3):
                raise InputError(f"{name} must be a number from 0.001 to 1,000; got {value!r}.")
        whole_number("draws", self.draws, 20, 200_000 // whole_number("chains", self.chains, 1, 64))
        if self.thin is not None and whole_number("thin", self.thin, 10, 10_000) % 10:
            raise InputError(f"thin must be a multiple of 10, such as {10 * math.ceil(self.thin / 10)}.")
        true_or_false("likelihood", self.likelihood)
        self.model  # noqa: B018

    @property
    def model(self) -> Model:
        """One with every column that this may use."""
        return Model(self.formula)

    @property
    def posterior_type(self) -> type[P]:
        raise NotImplementedError

    def fit(self, data: Any, *, seed: int = 0, dates: str | None = None, progress: bool = True) -> P:
        """Sample the posterior. Unless `thin` is given, chains that disagree are run for longer."""
        design = self.model.design_for(FrameTable(data, dates))
        from jaxswitch.estimation.problem import Problem  # only now, so that a mistyped name is told before JAX loads

        problem = Problem([self.model], design)
        posterior = self.posterior_type(self, problem, problem.arrays, seed, progress)
        for doubt in posterior.doubts:
            warnings.warn(doubt, FitWarning, stacklevel=2)
        return posterior


@dataclass(frozen=True)
class BayesThreshold(Bayesian["ThresholdPosterior"]):
    """Threshold regressions with 1 to `k` regimes, each with its own lag order and predictors from the formula.

    `z` lists the candidates to set the regime: by default the formula's lags of the response, or without
    any, its predictors. An order is Poisson with `prior_mean`, which is gamma if `prior_shape` is given.
    """

    z: str | Sequence[str] | None = None
    k: int = 3
    _: KW_ONLY
    variance: Literal["common", "switching"] = "switching"
    trim: float = 0.15

    title = "Bayesian threshold"

    def __post_init__(self) -> None:
        whole_number("k", self.k, 1, MOST_REGIMES)
        object.__setattr__(self, "variance", one_of("variance", self.variance, ("common", "switching")))
        super().__post_init__()

    @property
    def model(self) -> Model:
        (response,), terms = parse_formula(self.formula)
        own = [t for t in terms if isinstance(t.expression, Lag) and t.expression.of == response.expression]
        others = [t for t in terms if t != INTERCEPT and not isinstance(t.expression, Category)]
        if (z := self.z or [term.code for term in own or others]) == []:
            raise InputError(f"Nothing can set the regime: add lags({response.code}, 4) to the formula, or give z.")
        rule = Threshold(max(self.k, 2), z, trim=self.trim)
        return Model(self.formula, rule, switching="none", variance="switching")

    @property
    def posterior_type(self) -> type["ThresholdPosterior"]:
        from jaxswitch.bayes.thresholds import ThresholdPosterior

        return ThresholdPosterior


@dataclass(frozen=True)
class BayesSplines(Bayesian["SplinePosterior"]):
    """The response as an unknown function of the formula's terms: a sum of up to `bases` products of hinges.

    A product has up to `degree` variables, and is not zero on at least `trim` of the rows. The number of
    products is Poisson with `prior_mean`, which is gamma unless `prior_shape` is None.
    """

    _: KW_ONLY
    degree: int = 2
    bases: int = 16
    knots: int = 100
    trim: float = 0.05
    prior_shape: float | None = 1.0

    title = "Bayesian splines"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (("degree", 4), ("bases", 40), ("knots", 1000)):
            whole_number(name, getattr(self, name), 1, most)
        fraction("trim", self.trim, 0.5)
        if INTERCEPT not in (terms := self.model.terms.regressors) or len(terms) < 2:
            raise InputError('Splines need an intercept and at least one variable, as in "y ~ x + lags(y, 2)".')

    @property
    def posterior_type(self) -> type["SplinePosterior"]:
        from jaxswitch.bayes.splines import SplinePosterior

        return SplinePosterior
