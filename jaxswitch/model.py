"""A model as the user states it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from jaxswitch.errors import InputError, fraction, one_of, whole_number
from jaxswitch.frames.design import Design
from jaxswitch.frames.formula import INTERCEPT, Formula, parse_formula, parse_terms
from jaxswitch.frames.table import FrameTable, batch_table
from jaxswitch.mechanisms import Independent, Mechanism, Threshold

if TYPE_CHECKING:
    from jaxswitch.results import Fit, Fits

MOST_STATES = 1024
Method = Literal["auto", "em", "bfgs"]


@dataclass(frozen=True)
class Model:
    """A regression whose coefficients, and perhaps variance, change with a regime.

    `switching` is "all" or lists the terms that switch. `error_ar=p` gives the errors an
    autoregression (Hamilton's form), which switches only if "error_ar" is listed. No variance may
    fall below `variance_ratio` times the largest.
    """

    formula: str
    mechanism: Mechanism | None = None
    _: KW_ONLY
    switching: str | Sequence[str] = "all"
    variance: Literal["common", "switching"] = "common"
    error_ar: int = 0
    variance_ratio: float = 1e-3

    def __post_init__(self) -> None:
        if not isinstance(self.mechanism, Mechanism | None):
            raise InputError(
                f"The mechanism must be Threshold(...), Independent() or Markov(); got {self.mechanism!r}."
            )
        object.__setattr__(self, "variance", one_of("variance", self.variance, ("common", "switching")))
        whole_number("error_ar", self.error_ar, 0, 100)
        fraction("variance_ratio", self.variance_ratio)
        if (states := self.k ** (self.error_ar + 1)) > MOST_STATES:
            raise InputError(
                f"k={self.k} with error_ar={self.error_ar} needs {states:,} states and the limit is "
                f"{MOST_STATES:,}: put lags(...) of the response in the formula instead."
            )
        if not self.switching_terms and self.variance == "common" and self.k > 1:
            raise InputError('Nothing switches: list a term in switching, or set variance to "switching".')

    @property
    def k(self) -> int:
        return 1 if self.mechanism is None else self.mechanism.k

    @property
    def terms(self) -> Formula:
        return parse_formula(self.formula)

    @property
    def kind(self) -> str:
        """The model's place in the lattice, as `compare` names it."""
        if self.mechanism is None:
            return "none"
        if isinstance(self.mechanism, Threshold):
            return "threshold"
        name = "independent" if isinstance(self.mechanism, Independent) else "markov"
        return name + "(z)" * (self.mechanism.z is not None)

    @property
    def switching_terms(self) -> set[str]:
        names = [term.name for term in self.terms.regressors]
        available = {name.casefold(): name for name in [*names, *["error_ar"] * (self.error_ar > 0)]}
        available |= {name: name for name in names}
        chosen = set()
        for text in [self.switching] if isinstance(self.switching, str) else self.switching:
            if text in ("all", "none") and text not in names:
                chosen.update(names if text == "all" else ())
                continue
            written = [text] if text in names else [term.name for term in parse_terms(text) or [INTERCEPT]]
            for name in written:
                if (found := available.get(name) or available.get(name.casefold())) is None:
                    listing = ", ".join(dict.fromkeys(available.values()))
                    raise InputError(f"switching lists {name}, which is not among the model's terms: {listing}.")
                chosen.add(found)
        return chosen

    def without_switching(self) -> "Model":
        return dataclasses.replace(self, mechanism=None, switching="all", variance="common")

    def _design(self, table: Any) -> Design:
        return Design(self.terms, () if self.mechanism is None else self.mechanism.covariates, table)

    def fit(
        self, data: Any, *, seed: int = 0, starts: int | None = None, method: Method = "auto", dates: str | None = None
    ) -> "Fit":
        """Maximum likelihood on one sample: a data frame, or a dict of columns.

        Starts are added while they disagree, unless `starts` fixes their number. The method "auto"
        takes a few EM steps and then BFGS steps.
        """
        design = self._design(FrameTable(data, dates))
        from jaxswitch.fitting import fit_one  # only now, so that a mistyped name is told before JAX loads

        return fit_one(self, design, seed, starts, method)

    def fit_many(
        self, data: Any, *, seed: int = 0, starts: int | None = None, method: Method = "auto", progress: bool = True
    ) -> "Fits":
        """Fit every sample of a batch: a dict of (samples, time) arrays, or a list of frames."""
        design = self._design(batch_table(data))
        from jaxswitch.fitting import fit_batch

        return fit_batch(self, design, seed, starts, method, progress)
