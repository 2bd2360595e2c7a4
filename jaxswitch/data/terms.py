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
_BINARY_FUNCTIONS = {"max": np.maximum, "min": np.minimum}
LAG_KEYWORDS = ("j", "k", "n", "p", "lag", "lags", "periods")
# A name in backticks, or one that Python cannot parse as it stands: a keyword, or a name with dots or beyond ASCII.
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
    """One term of a formula. Its `name` labels its coefficient."""

    name: str
    expression: Expression | Category
    code: str = field(compare=False)  # the text that parses to this term, with any backticks

    @property
    def reads(self) -> set[tuple[str, int]]:
        """Each variable that the term reads, paired with its lag."""
        return {(self.expression.name, 0)} if isinstance(self.expression, Category) else variables_read(self.expression)


def _sum(parts: list[Expression]) -> Expression:
    """Add the parts as a balanced tree, so that a long sum does not exceed the recursion limit."""
    half = len(parts) // 2
    return Operation(operator.add, (_sum(parts[:half]), _sum(parts[half:]))) if half else parts[0]


def parse_factor(code: str) -> list[Term]:
    """Parse one factor of a formula, such as "log(x)". Only `lags(v, p)` gives several terms."""
    # Names that Python cannot parse are swapped for aliases, which `spelled` turns back into names in backticks.
    quoted = {f"_quoted{i}_": name for i, name in enumerate(map("".join, _NAME.findall(code)))}
    aliases = iter(quoted)

    def spelled(node: ast.expr) -> str:
        return re.sub(r"_quoted\d+_", lambda match: f"`{quoted[match[0]]}`", ast.unparse(node))

    def text(node: ast.expr) -> str:
        return spelled(node).replace("`", "")

    def term(code: str, expression: Expression | Category) -> Term:
        return Term(code.replace("`", ""), expression, code)

    def periods(call: ast.Call, least: int) -> int:
        for option in call.keywords:
            if option.arg not in LAG_KEYWORDS:
                raise InputError(
                    f"In {text(call)}, {option.arg} is no option: give only the series and a number of periods."
                )
        arguments = [*call.args[1:], *(option.value for option in call.keywords)] or [ast.Constant(1)]
        value = arguments[0].value if isinstance(arguments[0], ast.Constant) else None
        if len(arguments) > 1 or type(value) is not int or not least <= value <= _LONGEST_LAG:
            raise InputError(f"In {text(call)}, the lag must be one whole number from {least} to {_LONGEST_LAG}.")
        return value

    def build(node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return Variable(quoted.get(name, name))
            case ast.Constant(int() | float() as value):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                inner = build(operand)
                return -inner if isinstance(inner, float) else Operation(operator.mul, (-1.0, inner))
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
            case ast.Call(ast.Name(name), [left, right], []) if name in _BINARY_FUNCTIONS:
                return Operation(_BINARY_FUNCTIONS[name], (build(left), build(right)))
            case ast.Call(ast.Name("I"), [inner], []):
                return build(inner)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [inner], []) if name in _FUNCTIONS:
                return Operation(getattr(np, name), (build(inner),))
        known = ", ".join(("lag", "lags", "diff", "moving_average", "C", "I", *_FUNCTIONS, *_BINARY_FUNCTIONS))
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
    is_call = isinstance(node, ast.Call)
    return [Term(text(node), build(node), spelled(node) if is_call else f"{{{spelled(node)}}}")]


def evaluate(expression: Expression, column: Callable[[str], np.ndarray]) -> np.ndarray:
    """Evaluate an expression in NumPy, where `column` returns a variable's values with time first.

    NaN in the result marks a missing input, and infinity an undefined result such as log(-1).
    """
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


def evaluate_with(xp: Any, expression: Expression | Category, values: Mapping[str, Any]) -> Any:
    """Evaluate an expression in the array library `xp`, such as jax.numpy, on values that are never missing.

    Lags wrap around, so the caller must discard the first rows.
    """
    match expression:
        case Variable(name):
            return values[name]
        case Lag(of, periods):
            inner = evaluate_with(xp, of, values)
            return xp.roll(inner, periods, 0) if variables_read(of) else inner
        case Operation(function, arguments):
            function = getattr(xp, function.__name__) if isinstance(function, np.ufunc) else function
            return 1.0 * function(*(evaluate_with(xp, argument, values) for argument in arguments))
    return expression


def variables_read(expression: Expression) -> set[tuple[str, int]]:
    """Return each variable that an expression reads, paired with its lag."""
    match expression:
        case Variable(name):
            return {(name, 0)}
        case Lag(of, periods):
            return {(name, lag + periods) for name, lag in variables_read(of)}
        case Operation(_, arguments):
            return set().union(*map(variables_read, arguments))
    return set()


def renamed(expression: Expression, resolve: Callable[[str], str]) -> Expression:
    """Return the expression with `resolve` applied to the name of each variable."""
    match expression:
        case Variable(name):
            return Variable(resolve(name))
        case Lag(of, periods):
            return Lag(renamed(of, resolve), periods)
        case Operation(function, arguments):
            return Operation(function, tuple(renamed(argument, resolve) for argument in arguments))
    return expression


def as_filters(expression: Expression, unsplit: Container[Expression] = ()) -> dict[Expression, np.ndarray]:
    """Write an expression as a sum of linear filters: a map from each series to the weights on its lags 0, 1, ...

    For example, diff(y) gives {y: [1, -1]}. An expression in `unsplit` is kept as one series.
    """
    match None if expression in unsplit else expression:
        case Lag(of, periods):
            return {series: np.pad(weights, (periods, 0)) for series, weights in as_filters(of, unsplit).items()}
        case Operation(operator.mul, (float() as factor, other) | (other, float() as factor)):
            return {series: weights * factor for series, weights in as_filters(other, unsplit).items()}
        case Operation(operator.truediv, (other, float() as divisor)) if divisor:
            return {series: weights / divisor for series, weights in as_filters(other, unsplit).items()}
        case Operation(operator.add | operator.sub as combine, sides):
            left, right = (as_filters(side, unsplit) for side in sides)
            size = max(map(len, [*left.values(), *right.values()]))
            left, right = (
                {series: np.pad(weights, (0, size - len(weights))) for series, weights in side.items()}
                for side in (left, right)
            )
            return {series: combine(left.get(series, 0), right.get(series, 0)) for series in left | right}
    return {expression: np.ones(1)}


def as_filter(expression: Expression) -> tuple[Expression, np.ndarray]:
    """Write an expression as a linear filter of a single series: that series, and the weights on its lags."""
    unsplit: list[Expression] = []
    for part in _subexpressions(expression):
        if len(as_filters(part, unsplit)) > 1:
            unsplit.append(part)
    return next(iter(as_filters(expression, unsplit).items()))


def _subexpressions(expression: Expression) -> Iterator[Expression]:
    """Yield every subexpression, the innermost first."""
    inner = (expression.of,) if isinstance(expression, Lag) else getattr(expression, "arguments", ())
    for part in inner:
        yield from _subexpressions(part)
    yield expression
