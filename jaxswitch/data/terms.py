"""The expressions inside a formula. They are interpreted from a fixed list of operations, never run as code."""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxswitch.errors import InputError

_LONGEST_LAG = 1000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow, ast.Mod: operator.mod, ast.UAdd: operator.pos,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_FUNCTIONS = ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "sign", "sin", "sqrt", "tanh")
_OF_TWO = {"max": np.maximum, "min": np.minimum}
LAG_KEYWORDS = ("j", "k", "n", "p", "lag", "lags", "periods")
# A name in backticks, or one that Python would not take as it stands.
_NAME = re.compile(
    rf"`([^`]*)`|(?<![\w.])(?!np\.)((?:{'|'.join(keyword.kwlist)})(?![\w.])|[^\W\d](?=\w*(?:\.|[^\W!-~]))[\w.]*|[^\W!-~][\w.]*)"
)


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Lag:
    of: "Expression"
    periods: int


@dataclass(frozen=True)
class Operation:
    function: Callable[..., Any]
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Category:
    """`C(v)`, which becomes dummies once the data show its levels."""

    name: str


Expression = Variable | Lag | Operation | float


@dataclass(frozen=True)
class Term:
    name: str
    expression: Expression | Category
    code: str = field(compare=False)  # as a formula must spell it

    @property
    def reads(self) -> set[tuple[str, int]]:
        """Each variable, with its lag."""
        return {(self.expression.name, 0)} if isinstance(self.expression, Category) else reach(self.expression)


def _sum(parts: list[Expression]) -> Expression:
    """By halves, so that a long one is not deep."""
    half = len(parts) // 2
    return Operation(operator.add, (_sum(parts[:half]), _sum(parts[half:]))) if half else parts[0]


def parse_factor(code: str) -> list[Term]:
    """One factor of a formula. Only `lags(v, p)` gives several terms."""
    quoted = {f"_quoted{i}_": name for i, name in enumerate(map("".join, _NAME.findall(code)))}
    aliases = iter(quoted)

    def spelled(node: ast.expr) -> str:
        return re.sub(r"_quoted\d+_", lambda match: f"`{quoted[match[0]]}`", ast.unparse(node))

    def text(node: ast.expr) -> str:
        return spelled(node).replace("`", "")

    def term(code: str, expression: Expression | Category) -> Term:
        return Term(code.replace("`", ""), expression, code)

    def periods(call: ast.Call, least: int) -> int:
        for option in [option for option in call.keywords if option.arg not in LAG_KEYWORDS]:
            raise InputError(
                f"In {text(call)}, {option.arg} is no option: give only the series and a number of periods."
            )
        given = [*call.args[1:], *(option.value for option in call.keywords)] or [ast.Constant(1)]
        value = given[0].value if isinstance(given[0], ast.Constant) else None
        if len(given) > 1 or type(value) is not int or not least <= value <= _LONGEST_LAG:
            raise InputError(f"In {text(call)}, the lag must be one whole number from {least} to {_LONGEST_LAG}.")
        return value

    def build(node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return Variable(quoted.get(name, name))
            case ast.Constant(int() | float() as value):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -inner if isinstance(inner := build(operand), float) else Operation(operator.mul, (-1.0, inner))
            case ast.Attribute(ast.Name("np"), "pi"):
                return np.pi
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return Operation(_OPERATORS[type(op)], (build(left), build(right)))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return Operation(_OPERATORS[type(op)], (build(operand),))
            case ast.Call(ast.Name("lag"), [series, *_]):
                return Lag(build(series), periods(node, 0))
            case ast.Call(ast.Name("diff"), [series, *_]):
                return Operation(operator.sub, (build(series), Lag(build(series), periods(node, 1))))
            case ast.Call(ast.Name("moving_average"), [series, *_]):
                lags: list[Expression] = [Lag(build(series), i) for i in range(periods(node, 1))]
                return Operation(operator.truediv, (_sum(lags), float(len(lags))))
            case ast.Call(ast.Name(name), [left, right], []) if name in _OF_TWO:
                return Operation(_OF_TWO[name], (build(left), build(right)))
            case ast.Call(ast.Name("I"), [inner], []):
                return build(inner)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [inner], []) if name in _FUNCTIONS:
                return Operation(getattr(np, name), (build(inner),))
        known = ", ".join(("lag", "lags", "diff", "moving_average", "C", "I", *_FUNCTIONS, *_OF_TWO))
        raise InputError(f"A formula cannot hold {text(node)} there: it knows arithmetic and {known}.")

    try:
        node = ast.parse(_NAME.sub(lambda _: next(aliases), code).replace("^", "**").strip(), mode="eval").body
    except SyntaxError:
        raise InputError(f"The formula term {code} is not a valid expression.") from None
    match node:
        case ast.Call(ast.Name("lags"), [series, *_]):
            return [term(f"lag({spelled(series)}, {i})", Lag(build(series), i)) for i in range(1, periods(node, 0) + 1)]
        case ast.Call(ast.Name("lag"), [series, *_]):
            return [term(f"lag({spelled(series)}, {periods(node, 0)})", build(node))]
        case ast.Call(ast.Name("C"), [ast.Name(name)], []):
            return [term(spelled(node), Category(quoted.get(name, name)))]
    bare = isinstance(node, ast.Call)
    return [Term(text(node), build(node), spelled(node) if bare else f"{{{spelled(node)}}}")]


def evaluate(expression: Expression, column: Callable[[str], np.ndarray]) -> np.ndarray:
    """Values with time first. NaN marks a missing input, and infinity an undefined result."""
    match expression:
        case Variable(name):
            return column(name)
        case Lag(of, periods):
            values = evaluate(of, column)
            if values.ndim == 0:
                return values
            shifted = np.full(values.shape, np.nan)
            shifted[periods:] = values[: max(len(values) - periods, 0)]
            return shifted
        case Operation(function, arguments):
            inputs = [evaluate(argument, column) for argument in arguments]
            with np.errstate(all="ignore"):
                values = np.asarray(function(*inputs), float)
            return np.where(sum(map(np.isnan, inputs)), np.nan, np.where(np.isnan(values), np.inf, values))
    return np.asarray(expression)


def evaluate_with(arrays: Any, expression: Expression | Category, values: Mapping[str, Any]) -> Any:
    """In another array library, for values that are never missing. Lags wrap around."""
    match expression:
        case Variable(name):
            return values[name]
        case Lag(of, periods):
            inner = evaluate_with(arrays, of, values)
            return arrays.roll(inner, periods, 0) if reach(of) else inner
        case Operation(function, arguments):
            function = getattr(arrays, function.__name__) if isinstance(function, np.ufunc) else function
            return 1.0 * function(*(evaluate_with(arrays, argument, values) for argument in arguments))
    return expression


def reach(expression: Expression) -> set[tuple[str, int]]:
    """Each variable that an expression reads, with its lag."""
    match expression:
        case Variable(name):
            return {(name, 0)}
        case Lag(of, periods):
            return {(name, lag + periods) for name, lag in reach(of)}
        case Operation(_, arguments):
            return set().union(*map(reach, arguments))
    return set()


def renamed(expression: Expression, resolve: Callable[[str], str]) -> Expression:
    match expression:
        case Variable(name):
            return Variable(resolve(name))
        case Lag(of, periods):
            return Lag(renamed(of, resolve), periods)
        case Operation(function, arguments):
            return Operation(function, tuple(renamed(argument, resolve) for argument in arguments))
    return expression


def as_filters(expression: Expression, whole: Container[Expression] = ()) -> dict[Expression, np.ndarray]:
    """The series that add up to an expression, with the weights on their lags 0, 1, ... Those in `whole` stay so."""
    match None if expression in whole else expression:
        case Lag(of, periods):
            return {series: np.pad(weights, (periods, 0)) for series, weights in as_filters(of, whole).items()}
        case Operation(operator.mul, (float() as factor, other) | (other, float() as factor)):
            return {series: weights * factor for series, weights in as_filters(other, whole).items()}
        case Operation(operator.truediv, (other, float() as divisor)) if divisor:
            return {series: weights / divisor for series, weights in as_filters(other, whole).items()}
        case Operation(operator.add | operator.sub as combine, sides):
            left, right = (as_filters(side, whole) for side in sides)
            size = max(map(len, [*left.values(), *right.values()]))
            left, right = ({s: np.pad(w, (0, size - len(w))) for s, w in side.items()} for side in (left, right))
            return {series: combine(left.get(series, 0), right.get(series, 0)) for series in left | right}
    return {expression: np.ones(1)}


def as_filter(expression: Expression) -> tuple[Expression, np.ndarray]:
    """One series, and the weights on its lags that make up the expression."""
    whole: list[Expression] = []
    for part in _parts(expression):
        if len(as_filters(part, whole)) > 1:
            whole.append(part)
    return next(iter(as_filters(expression, whole).items()))


def _parts(expression: Expression) -> Iterator[Expression]:
    """Every subexpression, the innermost first."""
    inner = (expression.of,) if isinstance(expression, Lag) else getattr(expression, "arguments", ())
    for part in inner:
        yield from _parts(part)
    yield expression
