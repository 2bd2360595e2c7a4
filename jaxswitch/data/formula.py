"""Parses a formula into lists of terms. formulaic expands its interactions, and `terms` parses each factor."""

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
    """The terms on each side of ~. `str` gives text that parses to the same terms."""

    responses: tuple[Term, ...]
    regressors: tuple[Term, ...]

    def __str__(self) -> str:
        right = [term.code for term in self.regressors]
        if INTERCEPT not in self.regressors:
            right.insert(0, "0")
        return f"{' + '.join(term.code for term in self.responses)} ~ {' + '.join(right).removeprefix('1 + ')}"


Token = tuple[str, str]  # its kind and its text
Factors = dict[str, list[Term]]  # the terms of each factor, by the placeholder that formulaic sees

_ARITHMETIC = {
    "-": "would remove a term: write I(a - b) to subtract, or list only the terms that you want",
    "^": "would multiply terms out: write I(x^2) for a power",
    "**": "would multiply terms out: write I(x**2) for a power",
    "/": "would nest terms: write I(a / b) to divide",
    "*": "would give several responses: write I(a * b) to multiply",
}


def _refuse_arithmetic(tokens: list[Token], text: str, constant: bool) -> None:
    """Refuse arithmetic between terms, where its signs have R's meaning and could silently drop a variable.

    Only +, :, * on the right of ~, and - 1 are allowed there. With `constant`, so are the terms 0 and 1.
    """
    signs = ["+", *("" if kind in ("name", "python") else token for kind, token in tokens), "+"]
    tilde = next((position for position, sign in enumerate(signs) if sign.startswith("~")), 0)
    depth = 0
    for position, (kind, token) in enumerate(tokens, 1):
        before, after = signs[position - 1], signs[position + 1]
        on_left = position < tilde
        if kind == "context" and token in ("(", ")"):
            depth += 1 if token == "(" else -1
        elif kind == "operator":
            sign = token.lstrip("~+")
            joins_terms = sign in ("", ":") or (sign == "*" and not on_left)
            drops_intercept = sign == "-" and after == "1" and depth == 0 and tilde > 0 and not on_left
            if not (joins_terms or drops_intercept):
                why = _ARITHMETIC.get(sign, "has no meaning between terms: put arithmetic inside I(...)")
                raise InputError(f'In "{text}" the {sign} {why}.')
        elif kind == "value":
            stands_alone = before and after and before.strip("~+-") == after.strip("+-") == ""
            if token not in ("0", "1") or on_left or not (stands_alone and constant):
                raise InputError(
                    f'In "{text}" {token} is no term: put arithmetic inside I(...), or a name in backticks.'
                )


def _factor(kind: str, text: str) -> list[Term]:
    """Return the terms of one token, which is a Python-like expression or a column's name."""
    if kind == "python":
        return parse_factor(text)
    name = f"`{text}`" if text == INTERCEPT.name else text
    code = text if text.isidentifier() else f"`{text}`"
    return [Term(name, Variable(text), code)]


def _split(text: str, constant: bool, lenient: bool) -> tuple[Any, Factors]:
    """Return formulaic's parse of the text with a placeholder for each factor, and each placeholder's terms.

    The placeholders keep formulaic from interpreting a name, and from merging two equal factors.
    """
    if not isinstance(text, str):
        raise InputError(f'A formula is text such as "y ~ x"; got {type(text).__name__}.')
    tokens: list[Token] = []
    try:
        tokens = [(token.kind.value if token.kind else "", token.token) for token in tokenize(text)]
        if not lenient:
            _refuse_arithmetic(tokens, text, constant)
        placeholders = [f"f{tokens.index(token) if lenient else i}" for i, token in enumerate(tokens)]
        factors = {
            placeholder: _factor(*token)
            for placeholder, token in zip(placeholders, tokens)
            if token[0] in ("name", "python")
        }
        outline = " ".join(
            placeholder if placeholder in factors else token for placeholder, (_, token) in zip(placeholders, tokens)
        )
        return formulaic.Formula.from_spec(outline, ordering="none"), factors
    except (FormulaicError, SyntaxError) as error:
        fault = re.sub(r"\bf(\d+)\b", lambda match: tokens[int(match[1])][1], str(error)) if tokens else str(error)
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
    """Return the distinct terms of one side of a formula, with its interactions multiplied out."""
    if not isinstance(side, formulaic.SimpleFormula):
        raise InputError(f'Cannot read "{text}": give the regressors in the formula and the covariates as z.')
    products: dict[frozenset, Term] = {}
    known = factors | {"1": [INTERCEPT]}
    for term in side:
        expanded = [
            known[factor.expr] if factor.expr in known else parse_factor(factor.expr) for factor in term.factors
        ]
        repeated = next((terms[0] for terms in expanded if terms and expanded.count(terms) > 1), None)
        if repeated is not None:
            raise InputError(
                f'In "{text}" {repeated.name} is multiplied by itself: write I({repeated.code}^2) for its square.'
            )
        for combination in itertools.product(*expanded):
            products.setdefault(frozenset(Counter(combination).items()), _product(combination))
    names = [term.name for term in products.values()]
    # A column that is named like another term keeps its backticks, to tell the two apart.
    return tuple(
        Term(f"`{term.name}`", term.expression, term.code)
        if isinstance(term.expression, Variable) and names.count(term.name) > 1
        else term
        for term in products.values()
    )


@functools.lru_cache(256)
def parse_formula(text: str, lenient: bool = False) -> Formula:
    """Parse text such as "y ~ x". With `lenient`, every sign has R's meaning, as some saved fits require."""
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
    """Parse a list of terms such as "a + b". With `constant`, a 1 among them stands for the intercept."""
    side, factors = _split(text, constant, lenient)
    has_explicit_one = constant and any(
        token.token == "1" and token.kind == token.Kind.VALUE for token in tokenize(text)
    )
    return tuple(term for term in _terms(side, factors, text) if has_explicit_one or term != INTERCEPT)
