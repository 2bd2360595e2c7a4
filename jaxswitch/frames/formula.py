"""A formula as lists of terms. formulaic splits it; `terms` reads each factor."""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import formulaic
import formulaic.parser
from formulaic.errors import FormulaicError

from jaxswitch.errors import InputError
from jaxswitch.frames.terms import Category, Operation, Term, Variable, parse_factor

INTERCEPT = Term("Intercept", 1.0, "1")
MOST_RESPONSES = 12


class Formula(NamedTuple):
    responses: tuple[Term, ...]
    regressors: tuple[Term, ...]

    def __str__(self) -> str:
        right = ["0"] * (INTERCEPT not in self.regressors) + [term.code for term in self.regressors]
        return f"{' + '.join(term.code for term in self.responses)} ~ {' + '.join(right).removeprefix('1 + ')}"


def _split(text: str) -> Any:
    if not isinstance(text, str):
        raise InputError(f'A formula is text such as "y ~ x"; got {type(text).__name__}.')
    try:
        return formulaic.Formula.from_spec(text, ordering="none")
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f'Cannot read "{text}": {str(error).splitlines()[0].rstrip(".")}.') from None


def _product(factors: tuple[Term, ...]) -> Term:
    if len(factors) == 1:
        return factors[0]
    name, expression = ":".join(factor.name for factor in factors), 1.0
    for factor in factors:
        if isinstance(factor.expression, Category):
            raise InputError(f"{name} interacts a category: add the products to the data as columns.")
        expression = Operation(operator.mul, (expression, factor.expression))
    return Term(name, expression, ":".join(factor.code for factor in factors))


def _terms(side: Iterable[Any], text: str) -> tuple[Term, ...]:
    if not isinstance(side, formulaic.SimpleFormula):
        raise InputError(f'Cannot read "{text}": give the regressors in the formula and the covariates as z.')

    def expanded(factor: Any) -> list[Term]:
        if factor.eval_method.value == "lookup":
            return [
                Term(
                    factor.expr,
                    Variable(factor.expr),
                    factor.expr if factor.expr.isidentifier() else f"`{factor.expr}`",
                )
            ]
        return [INTERCEPT] if factor.expr == "1" else parse_factor(factor.expr)

    products = (
        _product(combination) for term in side for combination in itertools.product(*map(expanded, term.factors))
    )
    return tuple(dict.fromkeys(products))


@functools.lru_cache(256)
def parse_formula(text: str) -> Formula:
    sides = _split(text)
    if not hasattr(sides, "lhs"):
        raise InputError(f'The formula "{text}" needs a response and a ~, as in "y ~ x".')
    responses = _terms(sides.lhs, text)
    if not responses or any(isinstance(response.expression, Category) for response in responses):
        raise InputError(f'The formula "{text}" must have a numeric response on the left of ~.')
    if len(responses) > MOST_RESPONSES:
        raise InputError(f"The formula has {len(responses)} responses, and the limit is {MOST_RESPONSES}.")
    return Formula(responses, _terms(sides.rhs, text))


@functools.lru_cache(256)
def parse_terms(text: str) -> tuple[Term, ...]:
    """The terms of "a + b", without an intercept."""
    tokens = formulaic.parser.DefaultFormulaParser(include_intercept=False).get_tokens
    terms = tuple(term for term in _terms(_split(text), text) if term != INTERCEPT)
    if any("-" in token.token and token.kind and token.kind.value == "operator" for token in tokens(text)):
        raise InputError(f'In "{text}" the minus would remove a term: write I({text}) to subtract.')
    return terms
