"""The model of a direct forecast, which predicts several steps ahead in one regression."""

import dataclasses
import re
from collections.abc import Callable
from typing import TypeVar

from jaxswitch.data.formula import Formula, parse_terms
from jaxswitch.data.terms import Category, Term
from jaxswitch.models.stated import StatedModel

Stated = TypeVar("Stated", bound=StatedModel)


def _reads(term: Term) -> set[tuple[str, int]]:
    """Return the (variable, lag) pairs of a term. A category has none here, since its dummies are never lagged."""
    return set() if isinstance(term.expression, Category) else term.reads


def _lagged(term: Term, shifts: dict[str, int]) -> Term:
    """Return the term with each factor lagged by the largest of its variables' `shifts`."""

    def lagged_factor(code: str) -> str:
        if not (shift := max((shifts.get(name, 0) for name, _ in _reads(parse_terms(code)[0])), default=0)):
            return code
        if lag := re.fullmatch(r"lag\((.*), (\d+)\)", code):
            return f"lag({lag[1]}, {int(lag[2]) + shift})"
        return f"lag({code.removeprefix('{').removesuffix('}')}, {shift})"

    if not _reads(term):
        return term
    factors = re.findall(r"(?:`[^`]*`|[^:])+", term.code)  # split at each colon outside backticks
    return parse_terms(":".join(map(lagged_factor, factors)))[0]


def direct_model(model: Stated, steps: int, is_known: Callable[[str], bool]) -> Stated:
    """Return the model with each variable's terms lagged together, until the latest is at least `steps` periods old.

    Time and the variables for which `is_known` is true stay as they are. The names in `switching` and `fixed` follow
    their terms.
    """
    mechanism, shifts = model.mechanism, {}
    terms = [*model.terms.regressors, *model.covariates]
    for name, lag in set().union(*map(_reads, terms)):
        if name != "time" and not is_known(name):
            shifts[name] = max(shifts.get(name, 0), steps - lag)
    shifted = {term.name: _lagged(term, shifts) for term in terms}
    names = "|".join(map(re.escape, shifted))

    def renamed(text: str) -> str:
        return re.sub(rf"(^|(?<=\.))({names})(?=(\[\d+\])?$)", lambda match: shifted[match[2]].name, text)

    formulas = [str(Formula(f.responses, tuple(shifted[t.name] for t in f.regressors))) for f in model.formulas]
    if mechanism and mechanism.z is not None:
        mechanism = dataclasses.replace(mechanism, z=[shifted[term.name].code for term in mechanism.covariates])
    return dataclasses.replace(
        model,
        formula=formulas if len(formulas) > 1 else formulas[0],
        mechanism=mechanism,
        switching="all" if model.switching == "all" else sorted(map(renamed, model.switching_terms)),
        fixed=model.fixed and {renamed(name): value for name, value in model.fixed.items()},
    )
