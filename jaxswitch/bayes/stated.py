"""The options of the two Bayesian models, and their checks. `models.py` adds `fit`, and documents the options."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from jaxswitch.api.model import Model
from jaxswitch.data.formula import INTERCEPT, parse_formula
from jaxswitch.data.terms import Category, Lag
from jaxswitch.errors import InputError, fraction, one_of, true_or_false, whole_number
from jaxswitch.models.mechanisms import Threshold

MAX_REGIMES = 6


def _check_prior_option(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 1e-3 <= float(value) <= 1e3):
        raise InputError(f"{name} must be a number from 0.001 to 1,000; got {value!r}.")


@dataclass(frozen=True)
class StatedBayesian:
    """The formula, and the options of the prior and of the chains that both models share."""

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
        _check_prior_option("prior_mean", self.prior_mean)
        _check_prior_option("prior_sd", self.prior_sd)
        if self.prior_shape is not None:
            _check_prior_option("prior_shape", self.prior_shape)
        chains = whole_number("chains", self.chains, 1, 64)
        whole_number("draws", self.draws, 20, 200_000 // chains)
        if self.thin is not None and whole_number("thin", self.thin, 10, 10_000) % 10:
            raise InputError(f"thin must be a multiple of 10, such as {10 * math.ceil(self.thin / 10)}.")
        true_or_false("likelihood", self.likelihood)
        self.model  # noqa: B018 (building it checks the formula and the remaining options)

    @property
    def model(self) -> Model:
        """A `Model` that holds every column that the sampler may use."""
        return Model(self.formula)


@dataclass(frozen=True)
class StatedBayesThreshold(StatedBayesian):
    """The options of `BayesThreshold`."""

    z: str | Sequence[str] | None = None
    k: int = 3
    _: KW_ONLY
    variance: Literal["common", "switching"] = "switching"
    trim: float = 0.15

    title = "Bayesian threshold"

    def __post_init__(self) -> None:
        whole_number("k", self.k, 1, MAX_REGIMES)
        object.__setattr__(self, "variance", one_of("variance", self.variance, ("common", "switching")))
        super().__post_init__()

    @property
    def model(self) -> Model:
        """A threshold `Model` that holds every regressor and every candidate for z."""
        (response,), terms = parse_formula(self.formula)
        lags = [t for t in terms if isinstance(t.expression, Lag) and t.expression.of == response.expression]
        numeric = [t for t in terms if t != INTERCEPT and not isinstance(t.expression, Category)]
        z = self.z or [term.code for term in lags or numeric]
        if not z:
            raise InputError(f"Nothing can set the regime: add lags({response.code}, 4) to the formula, or give z.")
        regimes = Threshold(max(self.k, 2), z, trim=self.trim)
        return Model(self.formula, regimes, switching="none", variance="switching")


@dataclass(frozen=True)
class StatedBayesSplines(StatedBayesian):
    """The options of `BayesSplines`."""

    _: KW_ONLY
    degree: int = 2
    bases: int = 16
    knots: int = 100
    trim: float = 0.05
    prior_shape: float | None = 1.0

    title = "Bayesian splines"

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("degree", self.degree, 1, 4)
        whole_number("bases", self.bases, 1, 40)
        whole_number("knots", self.knots, 1, 1000)
        fraction("trim", self.trim, 0.5)
        terms = self.model.terms.regressors
        if INTERCEPT not in terms or len(terms) < 2:
            raise InputError('Splines need an intercept and at least one variable, as in "y ~ x + lags(y, 2)".')
