"""A model as the user states it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

from jaxswitch.data.design import Design, design_of
from jaxswitch.data.formula import Formula, parse_formula, parse_terms
from jaxswitch.data.terms import Term
from jaxswitch.data.weights import AnyTable
from jaxswitch.errors import InputError, fraction, one_of, whole_number
from jaxswitch.models.mechanisms import Custom, Markov, Mechanism, Smooth, Threshold

MOST_STATES = 1024
OBSERVED_VARIANCE_RATIO = 1e-10  # rules out only a regime that is fitted exactly
FAMILIES = {"gaussian": "gaussian", "normal": "gaussian", "t": "t", "student-t": "t", "poisson": "poisson"}


@dataclass(frozen=True)
class StatedModel:
    """What a `StatedModel` states, checked for consistency. Its arguments are described there."""

    formula: str | Sequence[str]
    mechanism: Mechanism | None = None
    _: KW_ONLY
    switching: str | Sequence[str] = "all"
    variance: Literal["common", "switching"] = "common"
    error_ar: int = 0
    variance_ratio: float | None = None
    family: Any = "gaussian"
    fixed: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mechanism, Mechanism | None):
            raise InputError(
                "The mechanism must be Threshold(...), Smooth(...), Independent(), Markov() or Custom(...); "
                f"got {self.mechanism!r}."
            )
        object.__setattr__(self, "variance", one_of("variance", self.variance, ("common", "switching")))
        if isinstance(self.family, type) or not hasattr(self.family, "log_density"):
            if not isinstance(self.family, str):
                raise InputError("Your own family must be an instance of a module with log_density(y, location).")
            object.__setattr__(self, "family", FAMILIES[one_of("family", self.family, tuple(FAMILIES))])
        if not isinstance(self.fixed, Mapping | None):
            raise InputError(f'fixed maps names to values, as in {{"x[0]": 0}}; got {self.fixed!r}.')
        whole_number("error_ar", self.error_ar, 0, 100)
        if self.variance_ratio is not None:
            fraction("variance_ratio", self.variance_ratio)
        self._refuse_formulas()
        self._refuse_combinations()
        ages = getattr(self.mechanism, "duration", None) or 1
        if (states := self.k ** (self.error_ar + 1) + self.k * max(ages - self.error_ar - 1, 0)) > MOST_STATES:
            advice = "lower duration" if ages > 1 else "put lags(...) of the response in the formula instead"
            raise InputError(
                f"k={self.k} with error_ar={self.error_ar}{f' and duration={ages}' * (ages > 1)} needs {states:,} "
                f"states and the limit is {MOST_STATES:,}: {advice}."
            )
        if not self.switching_terms and self.variance == "common" and self.k > 1:
            raise InputError('Nothing switches: list a term in switching, or set variance to "switching".')

    def _refuse_formulas(self) -> None:
        formulas = self.formulas
        if len(formulas) not in (1, self.k) or len({formula.responses for formula in formulas}) > 1:
            raise InputError(f"Give one formula, or one for each of the {self.k} regimes with the same responses.")
        for term in self.terms.regressors:
            if term.name not in self.switching_terms and not all(term in own.regressors for own in formulas):
                raise InputError(f"{term.name} is not in every regime's formula, so it must be listed in switching.")

    def _refuse_combinations(self) -> None:
        several, shocked = len(self.terms.responses) > 1, self.family_name in ("Gaussian", "Student-t")
        lags_instead = "put lags(...) in the formula instead"
        faults = {
            f"The {self.family_name} family takes one response.": several and not shocked,
            f"The {self.family_name} family has no errors for error_ar: {lags_instead}.": self.error_ar and not shocked,
            f"error_ar takes one response: {lags_instead}.": self.error_ar and several,
            f"Smooth does not take error_ar: {lags_instead}.": self.error_ar and isinstance(self.mechanism, Smooth),
            "A Poisson variance is its mean, so it cannot switch by itself.": (
                self.family_name == "Poisson" and self.variance == "switching"
            ),
            "Endogenous switching takes one Gaussian response.": (
                getattr(self.mechanism, "endogenous", False) and (several or self.family_name != "Gaussian")
            ),
        }
        for fault in filter(faults.get, faults):
            raise InputError(fault)

    @property
    def k(self) -> int:
        return 1 if self.mechanism is None else self.mechanism.k

    @property
    def default_variance_ratio(self) -> float:
        """A latent or blended regime can close in on a few rows without limit. A threshold's cannot."""
        return OBSERVED_VARIANCE_RATIO if isinstance(self.mechanism, Threshold | None) else 1e-3

    @property
    def least_variance_ratio(self) -> float:
        return float(self.variance_ratio or self.default_variance_ratio)

    @property
    def _texts(self) -> Sequence[str]:
        return self.formula if isinstance(self.formula, list | tuple) and self.formula else [self.formula]  # ty: ignore

    @property
    def formulas(self) -> list[Formula]:
        """One, or one for each regime."""
        return [parse_formula(text) for text in self._texts]

    @property
    def title(self) -> str:
        return "; ".join(self._texts)

    @property
    def terms(self) -> Formula:
        """Those of any regime."""
        formulas = self.formulas
        return Formula(formulas[0].responses, tuple(dict.fromkeys(t for own in formulas for t in own.regressors)))

    @property
    def kind(self) -> str:
        """The model's place in the lattice, as `compare` names it; or "smooth" or "custom"."""
        return "none" if self.mechanism is None else self.mechanism.kind

    @property
    def family_name(self) -> str:
        if not isinstance(self.family, str):
            return f"own {type(self.family).__name__}"
        return "Student-t" if self.family == "t" else self.family.title()

    def family_has(self, method: str) -> bool:
        return isinstance(self.family, str) or hasattr(self.family, method)

    def require(self, signature: str, purpose: str) -> None:
        if not self.family_has(signature.partition("(")[0]):
            raise InputError(f"{purpose} needs a method {signature} on {type(self.family).__name__}.")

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
            written = [text] if text in names else [term.name for term in parse_terms(text, constant=True)]
            written = [name if name in names else name.strip("`") for name in written]
            for name in written:
                if (found := available.get(name) or available.get(name.casefold())) is None:
                    listing = ", ".join(dict.fromkeys(available.values()))
                    raise InputError(f"switching lists {name}, which is not among the model's terms: {listing}.")
                chosen.add(found)
        return chosen

    def without_switching(self) -> Self:
        """With the terms that every regime has, and nothing fixed."""
        formula, terms = self.formula, self.terms
        if not isinstance(formula, str):
            shared = tuple(term for term in terms.regressors if all(term in own.regressors for own in self.formulas))
            formula = str(Formula(terms.responses, shared))
        return dataclasses.replace(
            self, formula=formula, mechanism=None, switching="all", variance="common", fixed=None
        )

    @property
    def covariates(self) -> tuple[Term, ...]:
        return () if self.mechanism is None else self.mechanism.covariates

    @property
    def reads(self) -> set[tuple[str, int]]:
        """Each variable, as the formula or z spells it, with its lag."""
        terms = (*self.terms.responses, *self.terms.regressors, *self.covariates)
        return set().union(*(term.reads for term in terms))

    @property
    def has_lags(self) -> bool:
        return self.error_ar > 0 or any(lag for _, lag in self.reads)

    @property
    def has_memory(self) -> bool:
        """Whether a row depends on those before it."""
        return self.has_lags or isinstance(self.mechanism, Markov | Custom)

    def design_for(self, table: Any) -> Design:
        table = usable_rows([self], table)
        return design_of(self.terms, self.covariates, table, not self.error_ar, None, not self.has_memory)


def usable_rows(models: Sequence[StatedModel], table: AnyTable) -> AnyTable:
    """The table, once it is known to suit the models, without any holidays that they could not step over."""
    names = {table.resolve(name) for model in models for name, _ in model.reads}
    has_memory = any(model.has_memory for model in models)
    table.check(sorted(names), in_order=has_memory or ("time" in names and table.counts_time))
    if has_memory and not any(model.has_lags for model in models):  # a chain moves through a period without y
        names -= {table.resolve(name) for term in models[0].terms.responses for name, _ in term.reads}
    return table.without_holidays(names) if has_memory else table
