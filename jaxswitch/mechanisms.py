"""The kinds of switching that a user asks for."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from jaxswitch.errors import InputError, fraction, one_of, whole_number
from jaxswitch.frames.formula import parse_terms
from jaxswitch.frames.terms import Term

MOST_REGIMES = 20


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
        fraction("trim", self.trim, 1 / self.k if self.z is not None and self.known is None else 1)
        if self.known is not None and len(self.covariates) != 1:
            raise InputError(f"at needs exactly one z to be a value of; got z={self.z!r}.")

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
        numeric = values.dtype.kind in "fiu" and values.shape == (self.k - 1,)
        if not (numeric and np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise InputError(f"at must be {self.k - 1} finite, ascending number(s) for k={self.k}; got {at!r}.")
        return values.astype(float)


@dataclass(frozen=True)
class Threshold(Mechanism):
    """The regime is set by where z lies; z at a threshold belongs below it.

    Thresholds are estimated unless `at` gives them, and leave at least `trim` of the sample in each
    regime. Given several z, such as several delays, the fit chooses one.
    """

    at: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.z is None:
            raise InputError('Threshold needs z, the variable that sets the regime, such as z="lag(y, 1)".')
        super().__post_init__()


@dataclass(frozen=True)
class Latent(Mechanism):
    link: Literal["logit", "probit"] = "logit"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "link", one_of("link", self.link, ("logit", "probit")))


@dataclass(frozen=True)
class Independent(Latent):
    """Each period's regime is drawn afresh, with probabilities that may depend on z.

    With two regimes, `at` fixes the z at which they are equally likely. `trim` binds the sharp limit.
    """

    at: float | None = None

    def __post_init__(self) -> None:
        if self.at is not None and self.k != 2:
            raise InputError(f"Independent takes at only with two regimes; got k={self.k}.")
        super().__post_init__()


@dataclass(frozen=True)
class Markov(Latent):
    """The regime follows a Markov chain, whose move into period t may depend on z_t."""
