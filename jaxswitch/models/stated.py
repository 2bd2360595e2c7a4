"""A model as the user states it: its formulas and options, checked before there are any data."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

from jaxswitch.data.design import Design, design_of
from jaxswitch.data.formula import Formula, parse_formula, parse_terms
from jaxswitch.data.panel import PanelTable
from jaxswitch.data.terms import Category, Term
from jaxswitch.data.weights import AnyTable
from jaxswitch.errors import InputError, fraction, one_of, whole_number
from jaxswitch.models.mechanisms import OBSERVED_VARIANCE_RATIO, Mechanism
from jaxswitch.registry import DEFAULT_FAMILY, FAMILIES, family_key, family_named

MOST_STATES = 1024
GARCH = {"garch": "GARCH", "gjr": "GJR"}  # the values of `variance` that are recursions, and their titles
Variance = Literal["common", "switching", "garch", "gjr"]
_SHAPES = {"t": ("df",), "skewed t": ("df", "skew")}  # what a family keeps common unless `switching` lists it
EFFECTS = {"unit": ("unit",), "period": ("period",), "both": ("unit", "period")}
_WITH_TRIALS = ("binomial", "beta-binomial")


@dataclass(frozen=True)
class StatedModel:
    """The options of a `Model`, checked for consistency. `Model` describes them."""

    formula: str | Sequence[str]
    mechanism: Mechanism | None = None
    _: KW_ONLY
    switching: str | Sequence[str] = "all"
    variance: Variance = "common"
    error_ar: int = 0
    variance_ratio: float | None = None
    family: Any = DEFAULT_FAMILY
    fixed: Mapping[str, float] | None = None
    common: str | Sequence[str] | None = None
    trials: int | str | None = None
    order_by: Literal["mean", "variance"] | None = None
    effects: Literal["unit", "period", "both"] | None = None
    chain: Literal["own", "shared"] = "own"

    def __post_init__(self) -> None:
        if not isinstance(self.mechanism, Mechanism | None):
            raise InputError(
                "The mechanism must be Threshold(...), Smooth(...), Independent(), Markov() or Custom(...); "
                f"got {self.mechanism!r}."
            )
        object.__setattr__(self, "variance", one_of("variance", self.variance, ("common", "switching", *GARCH)))
        if self.order_by is not None:
            object.__setattr__(self, "order_by", one_of("order_by", self.order_by, ("mean", "variance")))
        if isinstance(self.family, str):
            object.__setattr__(self, "family", family_key(self.family))
        elif isinstance(self.family, type) or not (hasattr(self.family, "log_density") or self._family_is_part):
            raise InputError(
                "A custom family must be an instance: of a module with log_density(y, location), or of a "
                "subclass of core.AbstractFamily."
            )
        if not isinstance(self.fixed, Mapping | None):
            raise InputError(f'fixed maps names to values, as in {{"x[0]": 0}}; got {self.fixed!r}.')
        whole_number("error_ar", self.error_ar, 0, 100)
        if self.variance_ratio is not None:
            fraction("variance_ratio", self.variance_ratio)
        self._refuse_formulas()
        self._refuse_garch_options()
        self._refuse_trials()
        self._refuse_panel_options()
        self._refuse_combinations()
        self._refuse_too_many_states()
        if not (self.switching_terms or self.variance_switches) and self.k > 1:
            advice = "shorten common" if self.has_garch else 'set variance to "switching"'
            raise InputError(f"Nothing switches: list a term in switching, or {advice}.")

    def _refuse_formulas(self) -> None:
        formulas = self.formulas
        if len(formulas) not in (1, self.k) or len({formula.responses for formula in formulas}) > 1:
            raise InputError(f"Give one formula, or one for each of the {self.k} regimes with the same responses.")
        for term in self.terms.regressors:
            if term.name not in self.switching_terms and not all(term in formula.regressors for formula in formulas):
                raise InputError(f"{term.name} is not in every regime's formula, so it must be listed in switching.")

    def _refuse_garch_options(self) -> None:
        if self.common is not None and not self.has_garch:
            raise InputError('common lists the parameters of variance="garch" or "gjr" that do not switch.')
        if self.has_garch and self.family not in (DEFAULT_FAMILY, *_SHAPES):
            raise InputError(f'variance="{self.variance}" takes normal, t or skewed t errors; got {self.family_name}.')
        if "leverage" in self.common_parameters and "alpha" not in self.common_parameters:
            raise InputError("leverage is an addition to alpha, so it can be common only together with alpha.")

    def _refuse_trials(self) -> None:
        if self.trials is not None and self.family not in _WITH_TRIALS:
            raise InputError('trials is for family="binomial" or "beta-binomial".')
        if isinstance(self.trials, str):
            if len(self.family_terms) != 1 or isinstance(self.family_terms[0].expression, Category):
                raise InputError(f'trials is a number or one term, such as "n" or "I(yes + no)"; got {self.trials!r}.')
        elif self.trials is not None:
            object.__setattr__(self, "trials", whole_number("trials", self.trials, 1, 10**12))
        if self.family == "beta-binomial" and self.trials in (None, 1):
            raise InputError(
                "A binary response cannot be overdispersed: the beta-binomial family needs trials above 1."
            )

    def _refuse_panel_options(self) -> None:
        object.__setattr__(self, "chain", one_of("chain", self.chain, ("own", "shared")))
        is_latent = self.mechanism is not None and self.kind not in ("threshold", "smooth")
        if self.chain == "shared" and self.mechanism is not None:
            if not is_latent:
                raise InputError(
                    'chain="shared" is for latent regimes: units share a threshold\'s regime if they share z.'
                )
            if self.error_ar or self.has_garch or getattr(self.mechanism, "endogenous", False):
                raise InputError("A shared chain takes no error_ar, GARCH or endogenous switching.")
        if self.effects is None:
            return
        object.__setattr__(
            self, "effects", one_of("effects", {"time": "period"}.get(str(self.effects), self.effects), tuple(EFFECTS))
        )
        obstacles = {
            "latent regimes": is_latent,
            "errors that are not normal": self.family != DEFAULT_FAMILY,
            "a variance that changes": self.variance != "common",
            "error_ar": self.error_ar,
            "several responses": len(self.terms.responses) > 1,
            "fixed values or a formula for each regime": self.fixed or len(self.formulas) > 1,
        }
        if obstacle := next((name for name, applies in obstacles.items() if applies), None):
            raise InputError(
                f"Effects cannot be absorbed under {obstacle}: for a few units or periods, add C(...) dummies."
            )

    def _refuse_combinations(self) -> None:
        several, error_ar = len(self.terms.responses) > 1, self.error_ar > 0
        if traits := self._family_traits:
            switching = self.variance == "switching"
            traits.refuse_options(
                several_responses=several,
                error_ar=error_ar,
                switching=switching,
                name=GARCH.get(self.variance, self.family_name),
            )
        if error_ar and several:
            raise InputError("error_ar takes one response: put lags(...) in the formula instead.")
        if self.mechanism is not None:
            self.mechanism.refuse_options(error_ar=error_ar, one_gaussian_response=not (several or traits))

    def _refuse_too_many_states(self) -> None:
        ages = 1 if self.mechanism is None else self.mechanism.ages
        states = self.k ** (self.error_ar + 1) + self.k * max(ages - self.error_ar - 1, 0)
        if states > MOST_STATES:
            options = f"error_ar={self.error_ar} and duration={ages}" if ages > 1 else f"error_ar={self.error_ar}"
            advice = "lower duration" if ages > 1 else "put lags(...) of the response in the formula instead"
            raise InputError(
                f"k={self.k} with {options} needs {states:,} states and the limit is {MOST_STATES:,}: {advice}."
            )

    @property
    def has_garch(self) -> bool:
        return self.variance in GARCH

    @property
    def garch_parameters(self) -> tuple[str, ...]:
        """The names of the coefficients of the variance's recursion, if it has one."""
        return {"garch": ("omega", "alpha", "beta"), "gjr": ("omega", "alpha", "leverage", "beta")}.get(
            self.variance, ()
        )

    @property
    def common_parameters(self) -> list[str]:
        """Those of `garch_parameters` that `common` selects."""
        listed = self.common if isinstance(self.common, list | tuple) else [self.common] * (self.common is not None)
        names = {one_of("common", name, ("variance", *self.garch_parameters)) for name in listed}
        return [name for name in self.garch_parameters if names & {name, "variance"}]

    @property
    def variance_switches(self) -> bool:
        """Whether the regimes differ in their variance, or in a coefficient of its recursion."""
        return self.variance == "switching" or len(self.common_parameters) < len(self.garch_parameters)

    @property
    def _shapes(self) -> list[str]:
        """The family's shape parameters that `switching` can name. A regressor of the same name comes first."""
        names = {term.name for term in self.terms.regressors}
        return [] if self.has_custom_family else [name for name in _SHAPES.get(self.family, ()) if name not in names]

    @property
    def switching_shapes(self) -> list[str]:
        return [name for name in self._shapes if name in self.switching_terms]

    @property
    def family_terms(self) -> tuple[Term, ...]:
        """The terms that the family reads: the trials, if they vary by row."""
        return parse_terms(self.trials) if isinstance(self.trials, str) else ()

    @property
    def family_part(self) -> Any:
        """The family as `blank_model` takes it, with the variance's recursion and the trials in place."""
        if self.has_custom_family:
            return self.family
        family = family_named(self.family)
        if self.has_garch:
            from jaxswitch.core.models.families.garch import garch

            return garch(family, leverage=self.variance == "gjr")
        return (
            family if self.trials is None else family.replace(common_trials=None if self.family_terms else self.trials)
        )

    @property
    def has_custom_family(self) -> bool:
        return not isinstance(self.family, str)

    @property
    def _family_is_part(self) -> bool:
        """Whether the family is an instance of `core.AbstractFamily`, tested in a way that does not load JAX."""
        return hasattr(self.family, "for_regimes")

    @property
    def _family_traits(self) -> Any:
        """The class or instance that has the family's class attributes, such as `discrete`.

        It is None for the default family, which accepts every option, so that stating such a model loads no JAX.
        """
        if isinstance(self.family, str):
            return None if self.family == DEFAULT_FAMILY and not self.has_garch else self.family_part
        from jaxswitch.core.models.families.custom import CustomDensity

        return self.family if self._family_is_part else CustomDensity

    @property
    def is_discrete(self) -> bool | None:
        """Whether the family gives probabilities and not densities. None for a plain module, which does not say."""
        if self.has_custom_family and not self._family_is_part:
            return None
        return self.family != DEFAULT_FAMILY and self._family_traits.discrete

    @property
    def presample(self) -> int:
        """How many leading rows only supply lagged errors or start the family's recursion."""
        return max(self.error_ar, traits.presample if (traits := self._family_traits) else 0)

    @property
    def k(self) -> int:
        """The number of regimes."""
        return 1 if self.mechanism is None else self.mechanism.k

    @property
    def default_variance_ratio(self) -> float:
        return OBSERVED_VARIANCE_RATIO if self.mechanism is None else self.mechanism.default_variance_ratio

    @property
    def least_variance_ratio(self) -> float:
        """The variance bound in force: `variance_ratio`, or else the mechanism's default."""
        return float(self.variance_ratio or self.default_variance_ratio)

    @property
    def _formula_texts(self) -> Sequence[str]:
        return self.formula if isinstance(self.formula, list | tuple) and self.formula else [self.formula]  # ty: ignore

    @property
    def formulas(self) -> list[Formula]:
        """The parsed formulas: one, or one for each regime."""
        return [parse_formula(text) for text in self._formula_texts]

    @property
    def title(self) -> str:
        return "; ".join(self._formula_texts)

    @property
    def terms(self) -> Formula:
        """One formula with every regressor that any regime has."""
        formulas = self.formulas
        regressors = dict.fromkeys(term for formula in formulas for term in formula.regressors)
        return Formula(formulas[0].responses, tuple(regressors))

    @property
    def columns(self) -> Formula:
        """`terms`, with those that the family reads after the regressors."""
        return Formula(self.terms.responses, tuple(dict.fromkeys((*self.terms.regressors, *self.family_terms))))

    @property
    def kind(self) -> str:
        """The model's name in the lattice of nested models that `compare` tests, or else "smooth" or "custom"."""
        return "none" if self.mechanism is None else self.mechanism.kind

    @property
    def family_name(self) -> str:
        if isinstance(self.family, str):
            return FAMILIES[self.family].title
        return self.family.name if self._family_is_part else f"custom {type(self.family).__name__}"

    def family_has(self, method: str) -> bool:
        """Whether the family provides `method`, which is "draw" or "cdf"."""
        if self._family_is_part:
            return self.family.for_regimes(1).provides("tails" if method == "cdf" else method)
        return isinstance(self.family, str) or hasattr(self.family, method)

    def require(self, signature: str, purpose: str) -> None:
        """Raise unless the family has the method with this signature, which `purpose` needs."""
        if not self.family_has(signature.partition("(")[0]):
            signature = signature.replace("cdf", "tails") if self._family_is_part else signature
            raise InputError(f"{purpose} needs a method {signature} on {type(self.family).__name__}.")

    @property
    def switching_terms(self) -> set[str]:
        """The names of the terms that `switching` selects, which may include "error_ar", "df" and "skew"."""
        names = [term.name for term in self.terms.regressors]
        available = {name.casefold(): name for name in (*self._shapes, *names, *["error_ar"] * bool(self.error_ar))}
        available |= {name: name for name in names}
        chosen = set()
        for text in [self.switching] if isinstance(self.switching, str) else self.switching:
            if text in ("all", "none") and text not in names:
                if text == "all":
                    chosen.update(names)
                continue
            written = [text] if text in names else [term.name for term in parse_terms(text, constant=True)]
            written = [name if name in names else name.strip("`") for name in written]
            for name in written:
                if (match := available.get(name) or available.get(name.casefold())) is None:
                    listing = ", ".join(dict.fromkeys(available.values()))
                    raise InputError(f"switching lists {name}, which is not among the model's terms: {listing}.")
                chosen.add(match)
        return chosen

    def without_switching(self) -> Self:
        """Return the model with one regime, which is the usual null in a test for switching.

        Returns:
            A `Model` with the terms that every regime has, and no fixed parameters.
        """
        formula, terms = self.formula, self.terms
        if not isinstance(formula, str):
            shared = tuple(
                term for term in terms.regressors if all(term in regime.regressors for regime in self.formulas)
            )
            formula = str(Formula(terms.responses, shared))
        variance = self.variance if self.has_garch else "common"
        return dataclasses.replace(
            self, formula=formula, mechanism=None, switching="all", variance=variance, fixed=None, common=None
        )

    @property
    def covariates(self) -> tuple[Term, ...]:
        """The terms of z."""
        return () if self.mechanism is None else self.mechanism.covariates

    @property
    def reads(self) -> set[tuple[str, int]]:
        """The (variable, lag) pairs that the model reads, with each name as the formula or z spells it."""
        terms = (*self.terms.responses, *self.terms.regressors, *self.family_terms, *self.covariates)
        return set().union(*(term.reads for term in terms))

    @property
    def has_lags(self) -> bool:
        return self.error_ar > 0 or any(lag for _, lag in self.reads)

    @property
    def has_memory(self) -> bool:
        """Whether a row depends on those before it."""
        recursive = (traits := self._family_traits) is not None and traits.is_recursive()
        return self.has_lags or recursive or (self.mechanism is not None and self.mechanism.has_memory)

    def design_for(self, table: Any) -> Design:
        """Evaluate the model's terms on a table of data."""
        table = usable_rows([self], table)
        return design_of(self.columns, self.covariates, table, not self.error_ar, None, not self.has_memory)


def mechanisms_of(models: Sequence[StatedModel]) -> list[Mechanism]:
    return [model.mechanism for model in models if model.mechanism is not None]


def usable_rows(models: Sequence[StatedModel], table: AnyTable) -> AnyTable:
    """Check that the table suits the models, and return it without its holidays if a row depends on earlier ones."""
    if not isinstance(table, PanelTable) and any(model.effects or model.chain == "shared" for model in models):
        raise InputError(
            "Effects and a shared chain are for one model of a panel: call fit with by, the units' column."
        )
    names = {table.resolve(name) for model in models for name, _ in model.reads}
    has_memory = any(model.has_memory for model in models)
    table.check(sorted(names), in_order=has_memory or ("time" in names and table.counts_time))
    if has_memory and not any(model.has_lags for model in models):  # a chain steps through a period without y
        names -= {table.resolve(name) for term in models[0].terms.responses for name, _ in term.reads}
    return table.without_holidays(names) if has_memory else table
