"""The kinds of switching that a user asks for. Each checks its own options, and builds its regime process.

The parts are imported only when one is built, so that stating a model loads no JAX.
"""

import abc
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from jaxswitch.data.formula import parse_terms
from jaxswitch.data.terms import Term
from jaxswitch.errors import InputError, fraction, one_of, true_or_false, whole_number

if TYPE_CHECKING:
    from jaxswitch.core.models.regimes.base import AbstractRegimes

MOST_REGIMES = 20
MOST_DURATION = 100
DEFAULT_TRIM = 0.15
OBSERVED_VARIANCE_RATIO = 1e-10  # rules out only a regime that is fitted exactly
_DATE = re.compile(r"\d{4}([Qq][1-4]|-\d\d(-\d\d)?)?")


@dataclass(frozen=True)
class Mechanism(abc.ABC):
    """What all mechanisms share: the number of regimes, the covariates that drive them, and the trimming."""

    k: int = 2
    z: str | Sequence[str] | None = None
    _: KW_ONLY
    trim: float = DEFAULT_TRIM

    # A latent or blended regime can close in on a few rows, whose variance then falls without limit.
    default_variance_ratio: ClassVar[float] = 1e-3
    has_memory: ClassVar[bool] = False  # whether the regime may depend on the one before, so that rows need an order
    reads_z_in_order: ClassVar[bool] = False  # else the terms of z may come in the order of a shared sample

    def __post_init__(self) -> None:
        whole_number("k", self.k, 2, MOST_REGIMES)
        if self.z is not None and not self.covariates:
            raise InputError(f"z must name at least one variable; got {self.z!r}.")
        fraction("trim", self.trim, self._most_trim)
        if self.known is not None and len(self.covariates) != 1:
            raise InputError(f"at needs exactly one z to be a value of; got z={self.z!r}.")

    @abc.abstractmethod
    def regimes(self, covariates: int, known: np.ndarray | None, beside: Sequence["Mechanism"]) -> "AbstractRegimes":
        """The template of the regime process.

        Args:
            covariates: The number of columns that z has.
            known: The thresholds in `at`, with any dates turned into times.
            beside: The mechanisms of all the models on the same sample, which must be able to contain each other.
        """

    def refuse_options(self, *, error_ar: bool, one_gaussian_response: bool) -> None:  # noqa: B027
        """Raise if the mechanism cannot be part of a model with these options."""

    @property
    def _most_trim(self) -> float:
        return 1 / self.k if self.z is not None and self.known is None else 1

    @property
    def name(self) -> str:
        """Its key in the registry."""
        return type(self).__name__.lower()

    @property
    def kind(self) -> str:
        """Its place among the kinds of switching, as `compare` names them."""
        return self.name

    @property
    def ages(self) -> int:
        """How many periods in a regime the transition probabilities tell apart."""
        return 1

    @property
    def covariates(self) -> tuple[Term, ...]:
        """The terms of z."""
        texts = self.z if isinstance(self.z, list | tuple) else [] if self.z is None else [self.z]
        if not all(isinstance(text, str) for text in texts):
            raise InputError('z must be a term such as "lag(y, 1)" or the name of a column, not its values.')
        return tuple(dict.fromkeys(term for text in texts for term in parse_terms(text)))

    @property
    def known(self) -> np.ndarray | None:
        """The thresholds that are given rather than estimated."""
        return None

    def _checked_thresholds(self, at: Any) -> np.ndarray | None:
        if at is None:
            return None
        values = np.atleast_1d(at)
        numeric = values.dtype.kind in "fiu" and values.shape == (self.k - 1,)
        if not (numeric and np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise InputError(f"at must be {self.k - 1} finite, ascending number(s) for k={self.k}; got {at!r}.")
        return values.astype(float)

    @property
    def details(self) -> list[str]:
        """Its options in words, for a description of the model."""
        details = [f"{self.k} regimes"]
        if self.z is not None:
            details.append(f"z = {', '.join(term.name for term in self.covariates)}")
        if self.known is not None:
            details.append(f"at {', '.join(v if isinstance(v, str) else f'{v:g}' for v in self.known)}")
        return details


def shared_trim(mechanisms: Sequence[Mechanism]) -> float:
    """The loosest trimming of any mechanism that has a z, so that models on one sample stay nested."""
    return min((mechanism.trim for mechanism in mechanisms if mechanism.z is not None), default=DEFAULT_TRIM)


@dataclass(frozen=True)
class Threshold(Mechanism):
    """The regime is set by where z lies among the thresholds. A z at a threshold belongs below it.

    Args:
        k: The number of regimes.
        z: The threshold variable, as a term such as "lag(y, 1)". Given a list, the fit chooses one. With "time" the
            thresholds are structural breaks.
        at: The k - 1 thresholds, if they are known. Under z="time" they may be the last date before each break.
        trim: The least share of the sample in each regime.

    References:
        Tong (1990), Non-linear Time Series; Hansen (2000), "Sample splitting and threshold estimation".
    """

    at: float | str | Sequence[float] | Sequence[str] | None = None

    default_variance_ratio = OBSERVED_VARIANCE_RATIO

    def __post_init__(self) -> None:
        if self.z is None:
            raise InputError('Threshold needs z, the variable that sets the regime, such as z="lag(y, 1)".')
        super().__post_init__()

    @property
    def known(self) -> np.ndarray | None:
        dates = np.atleast_1d(np.asarray(self.at))
        if dates.dtype.kind != "U" or [term.name for term in self.covariates] != ["time"]:
            return self._checked_thresholds(self.at)
        if dates.shape != (self.k - 1,) or not all(map(_DATE.fullmatch, dates)):
            raise InputError(
                f'at must be {self.k - 1} date(s) such as "1973", "1973Q2" or "1973-04-01"; got {self.at!r}.'
            )
        return dates

    def regimes(self, covariates: int, known: np.ndarray | None, beside: Sequence[Mechanism]) -> "AbstractRegimes":
        from jaxswitch.core.models.regimes.threshold import threshold

        return threshold(self.k, covariates, known)


@dataclass(frozen=True)
class Smooth(Mechanism):
    """Each period's parameters are a mean of the regimes', with weights that change smoothly with z.

    Args:
        k: The number of regimes.
        z: The transition variable, as a term such as "lag(y, 1)". Given a list, the fit chooses one.
        transition: "logistic", or "exponential" for an inner and an outer regime.
        at: The k - 1 centres of the transitions, if they are known.
        trim: The share of z in each tail that an estimated centre stays out of.

    References:
        Teräsvirta (1994), "Specification, estimation, and evaluation of smooth transition autoregressive models".
    """

    transition: Literal["logistic", "exponential"] = "logistic"
    at: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.z is None:
            raise InputError('Smooth needs z, the transition variable, such as z="lag(y, 1)".')
        super().__post_init__()
        object.__setattr__(self, "transition", one_of("transition", self.transition, ("logistic", "exponential")))
        if self.transition == "exponential" and self.k > 2:
            raise InputError("An exponential transition has two regimes, an inner and an outer one.")

    def refuse_options(self, *, error_ar: bool, one_gaussian_response: bool) -> None:
        if error_ar:
            raise InputError("Smooth does not take error_ar: put lags(...) in the formula instead.")

    @property
    def known(self) -> np.ndarray | None:
        return self._checked_thresholds(self.at)

    @property
    def details(self) -> list[str]:
        return [self.transition, *super().details]

    def regimes(self, covariates: int, known: np.ndarray | None, beside: Sequence[Mechanism]) -> "AbstractRegimes":
        from jaxswitch.core.models.regimes.smooth import smooth

        return smooth(self.k, covariates, self.transition, min(shared_trim(beside), 0.49))


@dataclass(frozen=True)
class Custom(Mechanism):
    """The regime is drawn with probabilities that your own module gives.

    Args:
        k: The number of regimes.
        z: The terms that the module reads, in order.
        rule: An Equinox module that maps one period's z to log weights: k of them, or a k by k matrix with a row for
            each regime left.
        trim: It binds only other models that are compared with this one.
    """

    rule: Any = None

    has_memory = True
    reads_z_in_order = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.rule) or isinstance(self.rule, type):
            raise InputError("Custom needs rule, an instance of an Equinox module that maps z to log weights.")

    @property
    def _most_trim(self) -> float:
        return 1

    @property
    def details(self) -> list[str]:
        return [type(self.rule).__name__, *super().details]

    def regimes(self, covariates: int, known: np.ndarray | None, beside: Sequence[Mechanism]) -> "AbstractRegimes":
        from jaxswitch.core.models.modules import refuse_size
        from jaxswitch.core.models.regimes.custom import own_rule

        refuse_size(self.rule, least=1)
        regimes, k = own_rule(self.rule, covariates), self.k
        if regimes.shape not in ((1, k), (k, k)):
            raise InputError(f"With k={k} the rule must return {k} or {k} by {k} log weights; got {regimes.shape}.")
        return regimes


@dataclass(frozen=True)
class LatentMechanism(Mechanism):
    """What `Independent` and `Markov` share."""

    link: Literal["logit", "probit"] = "logit"
    _: KW_ONLY
    endogenous: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        true_or_false("endogenous", self.endogenous)
        link = one_of("link", self.link, ("logit", "probit"))
        object.__setattr__(self, "link", "probit" if self.endogenous else link)
        if self.endogenous and self.k != 2:
            raise InputError(f"Endogenous switching has two regimes; got k={self.k}.")

    def refuse_options(self, *, error_ar: bool, one_gaussian_response: bool) -> None:
        if self.endogenous and not one_gaussian_response:
            raise InputError("Endogenous switching takes one Gaussian response.")

    @property
    def kind(self) -> str:
        return self.name if self.z is None else f"{self.name}(z)"

    @property
    def details(self) -> list[str]:
        details = super().details
        if self.z is not None:
            details.insert(2, self.link)
        return [*details, "endogenous"] if self.endogenous else details

    def _shared_link(self, beside: Sequence[Mechanism]) -> Literal["logit", "probit"]:
        """Where the link makes no difference, it is that of the models beside, so that they can contain this one."""
        for mechanism in (self, *reversed(beside)):
            if isinstance(mechanism, LatentMechanism) and mechanism._link_matters:
                return mechanism.link
        return "logit"

    @property
    def _link_matters(self) -> bool:
        return self.z is not None or self.endogenous or self.ages > 1


@dataclass(frozen=True)
class Independent(LatentMechanism):
    """Each period's regime is drawn afresh: a mixture, whose probabilities may depend on z.

    Args:
        k: The number of regimes.
        z: The terms that the probabilities depend on, such as "a + b".
        link: "logit" or "probit".
        at: With two regimes and one z, the known z at which they are equally likely.
        trim: The least share of the sample in each regime at the sharp limit, where z decides the regime.
        endogenous: Whether the regime's probit shock is correlated with the error.

    References:
        Quandt (1972), "A new approach to estimating switching regressions".
    """

    at: float | None = None

    def __post_init__(self) -> None:
        if self.at is not None and self.k != 2:
            raise InputError(f"Independent takes at only with two regimes; got k={self.k}.")
        super().__post_init__()

    @property
    def known(self) -> np.ndarray | None:
        return self._checked_thresholds(self.at)

    def regimes(self, covariates: int, known: np.ndarray | None, beside: Sequence[Mechanism]) -> "AbstractRegimes":
        from jaxswitch.core.models.templates import independent

        return independent(self.k, covariates, self._shared_link(beside), self.at, endogenous=self.endogenous)


@dataclass(frozen=True)
class Markov(LatentMechanism):
    """The regime follows a Markov chain, whose transition into period t may depend on z_t.

    Args:
        k: The number of regimes.
        z: The terms that the transition probabilities depend on, such as "a + b".
        link: "logit" or "probit".
        trim: The least share of the sample in each regime at the sharp limit, where z decides the regime.
        endogenous: Whether the regime's probit shock is correlated with the error.
        duration: Up to how many periods in a regime change the odds of staying.
        initial: The initial distribution: "stationary", "uniform", "estimated", or k probabilities.

    References:
        Hamilton (1989), "A new approach to the economic analysis of nonstationary time series and the business
        cycle"; Filardo (1994) for z; Durland and McCurdy (1994) for duration; Kim, Piger and Startz (2008) for
        endogenous switching.
    """

    _: KW_ONLY
    duration: int | None = None
    initial: str | Sequence[float] = "stationary"

    has_memory = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.duration is not None:
            whole_number("duration", self.duration, 2, MOST_DURATION)
        if sum([self.duration is not None, bool(self.endogenous), self._initial != "stationary"]) > 1:
            raise InputError("A Markov model takes only one of duration, endogenous and initial.")
        if self.duration is not None and self.link != "logit":
            raise InputError("Duration dependence uses the logit link.")

    @property
    def ages(self) -> int:
        return self.duration or 1

    @property
    def _initial(self) -> Any:
        """The initial distribution as "stationary", "estimated", or a tuple of probabilities."""
        if isinstance(self.initial, str):
            name = one_of("initial", self.initial, ("stationary", "uniform", "estimated"))
            return (1 / self.k,) * self.k if name == "uniform" else name
        given = np.atleast_1d(self.initial)
        numeric = given.dtype.kind in "fiu" and given.shape == (self.k,)
        if not (numeric and (given >= 0).all() and abs(given.sum() - 1) < 1e-6):
            raise InputError(f"initial must be {self.k} probabilities that sum to 1; got {self.initial!r}.")
        return tuple((given / given.sum()).tolist())

    @property
    def details(self) -> list[str]:
        if self.duration is not None:
            return [*super().details, f"duration dependence up to {self.duration}"]
        if self._initial != "stationary":
            return [*super().details, f"initial distribution {self.initial}"]
        return super().details

    def regimes(self, covariates: int, known: np.ndarray | None, beside: Sequence[Mechanism]) -> "AbstractRegimes":
        from jaxswitch.core.models.templates import markov

        link = self._shared_link(beside)
        return markov(self.k, covariates, link, duration=self.ages, endogenous=self.endogenous, initial=self._initial)


def enclosing(mechanisms: Sequence[Mechanism]) -> Mechanism | None:
    """The smallest mechanism of the lattice that contains these. None if their links differ."""
    z = list(dict.fromkeys(term.name for mechanism in mechanisms for term in mechanism.covariates)) or None
    k, trim = max(mechanism.k for mechanism in mechanisms), min(mechanism.trim for mechanism in mechanisms)
    links = {m.link for m in mechanisms if isinstance(m, LatentMechanism) and m.z is not None}
    if len(links) > 1:
        return None
    if all(isinstance(mechanism, Threshold) for mechanism in mechanisms):
        return Threshold(k, z, trim=trim)
    kind = Markov if any(isinstance(mechanism, Markov) for mechanism in mechanisms) else Independent
    return kind(k, z, links.pop() if links else "logit", trim=trim)
