"""A formula as lists of terms. formulaic multiplies it out; `terms` reads each factor."""

import functools
import itertools
import operator
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from jaxswitch.data.terms import Category, Operation, Term, Variable, parse_factor
from jaxswitch.errors import InputError

INTERCEPT = Term("Intercept", 1.0, "1")
MOST_RESPONSES = 12


class Formula(NamedTuple):
    responses: tuple[Term, ...]
    regressors: tuple[Term, ...]

    def __str__(self) -> str:
        right = ["0"] * (INTERCEPT not in self.regressors) + [term.code for term in self.regressors]
        return f"{' + '.join(term.code for term in self.responses)} ~ {' + '.join(right).removeprefix('1 + ')}"


Token = tuple[str, str]  # its kind and its text
Factors = dict[str, list[Term]]  # by the placeholder that formulaic sees

_ARITHMETIC = {
    "-": "would remove a term: write I(a - b) to subtract, or list only the terms that you want",
    "^": "would multiply terms out: write I(x^2) for a power",
    "**": "would multiply terms out: write I(x**2) for a power",
    "/": "would nest terms: write I(a / b) to divide",
    "*": "would give several responses: write I(a * b) to multiply",
}


def _refuse_arithmetic(tokens: list[Token], text: str, constant: bool) -> None:
    """Between terms these signs have R's meaning, under which what was typed may vanish."""
    signs, depth = ["+", *(own if kind != "name" and kind != "python" else "" for kind, own in tokens), "+"], 0
    tilde = next((position for position, sign in enumerate(signs) if sign.startswith("~")), 0)
    for position, (kind, own) in enumerate(tokens, 1):
        before, after, left = signs[position - 1], signs[position + 1], position < tilde
        depth += (own == "(") - (own == ")") if kind == "context" else 0
        if kind == "operator" and (sign := own.lstrip("~+")) not in ("", ":", *["*"] * (not left)):
            if sign != "-" or after != "1" or depth or left or not tilde:
                why = _ARITHMETIC.get(sign, "has no meaning between terms: put arithmetic inside I(...)")
                raise InputError(f'In "{text}" the {sign} {why}.')
        elif kind == "value":
            alone = before.strip("~+-") == after.strip("+-") == "" and before and after
            if own not in ("0", "1") or left or not (alone and constant):
                raise InputError(f'In "{text}" {own} is no term: put arithmetic inside I(...), or a name in backticks.')


def _factor(kind: str, text: str) -> list[Term]:
    if kind == "python":
        return parse_factor(text)
    return [
        Term(
            f"`{text}`" if text == INTERCEPT.name else text,
            Variable(text),
            text if text.isidentifier() else f"`{text}`",
        )
    ]


def _split(text: str, constant: bool, lenient: bool) -> tuple[Any, Factors]:
    """Each factor is a placeholder to formulaic, which so never reads a name, nor merges two that are the same."""
    if not isinstance(text, str):
        raise InputError(f'A formula is text such as "y ~ x"; got {type(text).__name__}.')
    tokens: list[Token] = []
    try:
        tokens = [(token.kind.value if token.kind else "", token.token) for token in tokenize(text)]
        if not lenient:
            _refuse_arithmetic(tokens, text, constant)
        names = [f"f{tokens.index(token) if lenient else i}" for i, token in enumerate(tokens)]
        factors = {name: _factor(*token) for name, token in zip(names, tokens) if token[0] in ("name", "python")}
        outline = " ".join(name if name in factors else own for name, (_, own) in zip(names, tokens))
        return formulaic.Formula.from_spec(outline, ordering="none"), factors
    except (FormulaicError, SyntaxError) as error:
        fault = re.sub(r"\bf(\d+)\b", lambda found: tokens[int(found[1])][1], str(error)) if tokens else str(error)
        raise InputError(f'Cannot read "{text}": {fault.splitlines()[0].rstrip(".")}.') from None


def _product(factors: tuple[Term, ...]) -> Term:
    if len(factors) == 1:
        return factors[0]
    name, expression = ":".join(factor.name for factor in factors), 1.0
    for factor in factors:
        if isinstance(factor.expression, Category):
            raise InputError(f"{name} interacts a category: add the products to the data as columns.")
        expression = Operation(operator.mul, (expression, factor.expression))
    return Term(name, expression, ":".join(factor.code for factor in factors))


def _terms(side: Iterable[Any], factors: Factors, text: str) -> tuple[Term, ...]:
    if not isinstance(side, formulaic.SimpleFormula):
        raise InputError(f'Cannot read "{text}": give the regressors in the formula and the covariates as z.')
    products: dict[frozenset, Term] = {}
    known = factors | {"1": [INTERCEPT]}
    for term in side:
        own = [known[f.expr] if f.expr in known else parse_factor(f.expr) for f in term.factors]
        for same in [each[0] for each in own if each and own.count(each) > 1]:
            raise InputError(f'In "{text}" {same.name} is multiplied by itself: write I({same.code}^2) for its square.')
        for combination in itertools.product(*own):
            products.setdefault(frozenset(Counter(combination).items()), _product(combination))
    names = [term.name for term in products.values()]
    # A column may be named like another term.
    return tuple(
        Term(f"`{term.name}`", term.expression, term.code)
        if isinstance(term.expression, Variable) and names.count(term.name) > 1
        else term
        for term in products.values()
    )


@functools.lru_cache(256)
def parse_formula(text: str, lenient: bool = False) -> Formula:
    """If `lenient`, every sign has R's meaning, as in the formulas of some saved fits."""
    sides, factors = _split(text, True, lenient)
    if not hasattr(sides, "lhs"):
        raise InputError(f'The formula "{text}" needs a response and a ~, as in "y ~ x".')
    responses = _terms(sides.lhs, factors, text)
    if not responses or any(isinstance(response.expression, Category) for response in responses):
        raise InputError(f'The formula "{text}" must have a numeric response on the left of ~.')
    if len(responses) > MOST_RESPONSES:
        raise InputError(f"The formula has {len(responses)} responses, and the limit is {MOST_RESPONSES}.")
    return Formula(responses, _terms(sides.rhs, factors, text))


@functools.lru_cache(256)
def parse_terms(text: str, constant: bool = False, lenient: bool = False) -> tuple[Term, ...]:
    """The terms of "a + b". Only with `constant` may a 1 be among them, for the intercept."""
    side, factors = _split(text, constant, lenient)
    typed = constant and any(token.token == "1" and token.kind == token.Kind.VALUE for token in tokenize(text))
    return tuple(term for term in _terms(side, factors, text) if typed or term != INTERCEPT)
