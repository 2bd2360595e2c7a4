"""The kinds of switching that a user asks for."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from jaxswitch.data.formula import parse_terms
from jaxswitch.data.terms import Term
from jaxswitch.errors import InputError, fraction, one_of, true_or_false, whole_number

MOST_REGIMES = 20
MOST_DURATION = 100
_DATE = re.compile(r"\d{4}([Qq][1-4]|-\d\d(-\d\d)?)?")


@dataclass(frozen=True)
class Mechanism:
    k: int = 2
    z: str | Sequence[str] | None = None
    _: KW_ONLY
    trim: float = 0.15

    def __post_init__(self) -> None:
        whole_number("k", self.k, 2, MOST_REGIMES)
        if self.z is not None and not self.covariates:
            raise InputError(f"z must name at least one variable; got {self.z!r}.")
        fraction("trim", self.trim, self._most_trim)
        if self.known is not None and len(self.covariates) != 1:
            raise InputError(f"at needs exactly one z to be a value of; got z={self.z!r}.")

    @property
    def _most_trim(self) -> float:
        return 1 / self.k if self.z is not None and self.known is None else 1

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def covariates(self) -> tuple[Term, ...]:
        texts = self.z if isinstance(self.z, list | tuple) else [] if self.z is None else [self.z]
        if not all(isinstance(text, str) for text in texts):
            raise InputError('z must be a term such as "lag(y, 1)" or the name of a column, not its values.')
        return tuple(dict.fromkeys(term for text in texts for term in parse_terms(text)))

    @property
    def known(self) -> np.ndarray | None:
        """The thresholds given by `at`."""
        if (at := getattr(self, "at", None)) is None:
            return None
        values = np.atleast_1d(at)
        if isinstance(self, Threshold) and values.dtype.kind == "U" and [t.name for t in self.covariates] == ["time"]:
            if values.shape != (self.k - 1,) or not all(map(_DATE.fullmatch, values)):
                raise InputError(
                    f'at must be {self.k - 1} date(s) such as "1973", "1973Q2" or "1973-04-01"; got {at!r}.'
                )
            return values
        numeric = values.dtype.kind in "fiu" and values.shape == (self.k - 1,)
        if not (numeric and np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise InputError(f"at must be {self.k - 1} finite, ascending number(s) for k={self.k}; got {at!r}.")
        return values.astype(float)


@dataclass(frozen=True)
class Threshold(Mechanism):
    """The regime is set by where z lies; z at a threshold belongs below it.

    Thresholds are estimated unless `at` gives them, and leave at least `trim` of the sample in each
    regime. Given several z, such as several delays, the fit chooses one. With z="time" the
    thresholds are structural breaks, and `at` may be the last date before each.
    """

    at: float | str | Sequence[float] | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.z is None:
            raise InputError('Threshold needs z, the variable that sets the regime, such as z="lag(y, 1)".')
        super().__post_init__()


@dataclass(frozen=True)
class Smooth(Mechanism):
    """Each period's parameters are a mean of the regimes', with weights that change smoothly with z.

    Thresholds are estimated unless `at` gives them, and stay out of the `trim` tails of z. Given
    several z, the fit chooses one.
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


@dataclass(frozen=True)
class Custom(Mechanism):
    """The regime is drawn by your own Equinox module, which maps one period's z to log weights.

    It returns k of them, or a k by k matrix with a row for each regime left.
    """

    rule: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.rule) or isinstance(self.rule, type):
            raise InputError("Custom needs rule, an instance of an Equinox module that maps z to log weights.")

    @property
    def _most_trim(self) -> float:
        return 1


@dataclass(frozen=True)
class LatentMechanism(Mechanism):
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

    @property
    def kind(self) -> str:
        return super().kind + "(z)" * (self.z is not None)

    @property
    def link_matters(self) -> bool:
        return self.z is not None or self.endogenous or getattr(self, "duration", None) is not None


@dataclass(frozen=True)
class Independent(LatentMechanism):
    """Each period's regime is drawn afresh, with probabilities that may depend on z.

    With two regimes, `at` fixes the z at which they are equally likely. `trim` binds the sharp limit.
    """

    at: float | None = None

    def __post_init__(self) -> None:
        if self.at is not None and self.k != 2:
            raise InputError(f"Independent takes at only with two regimes; got k={self.k}.")
        super().__post_init__()


@dataclass(frozen=True)
class Markov(LatentMechanism):
    """The regime follows a Markov chain, whose move into period t may depend on z_t.

    With `duration=D`, the odds of staying change with the periods spent in a regime, up to D. With
    `endogenous`, the regime's probit shock is correlated with the error. `initial` is the first
    period's law: "stationary", "uniform", "estimated", or k probabilities.
    """

    _: KW_ONLY
    duration: int | None = None
    initial: str | Sequence[float] = "stationary"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.duration is not None:
            whole_number("duration", self.duration, 2, MOST_DURATION)
        if (self.duration is not None) + bool(self.endogenous) + (self.given_initial != "stationary") > 1:
            raise InputError("A Markov model takes only one of duration, endogenous and initial.")
        if self.duration is not None and self.link != "logit":
            raise InputError("Duration dependence uses the logit link.")

    @property
    def given_initial(self) -> Any:
        """ "stationary", "estimated", or a tuple of probabilities."""
        if isinstance(self.initial, str):
            name = one_of("initial", self.initial, ("stationary", "uniform", "estimated"))
            return (1 / self.k,) * self.k if name == "uniform" else name
        distribution = np.atleast_1d(self.initial)
        if not (
            distribution.dtype.kind in "fiu"
            and distribution.shape == (self.k,)
            and (distribution >= 0).all()
            and abs(distribution.sum() - 1) < 1e-6
        ):
            raise InputError(f"initial must be {self.k} probabilities that sum to 1; got {self.initial!r}.")
        return tuple((distribution / distribution.sum()).tolist())
