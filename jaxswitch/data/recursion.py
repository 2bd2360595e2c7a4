"""Finds the columns that a simulation must rebuild from the response's past, and how to rebuild them."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxswitch.data.design import Arrays, Column, Design
from jaxswitch.data.terms import (
    Expression,
    Lag,
    Operation,
    Variable,
    as_filter,
    as_filters,
    evaluate_with,
    variables_read,
)
from jaxswitch.errors import InputError

_LONGEST_COPIED_LAG = 24
_INVERSES: dict[Any, Any] = {
    np.log: lambda value: Operation(np.exp, (value,)),
    np.log1p: lambda value: Operation(np.expm1, (value,)),
    np.log10: lambda value: Operation(operator.pow, (10.0, value)),
    np.log2: lambda value: Operation(operator.pow, (2.0, value)),
    np.sqrt: lambda value: Operation(operator.pow, (value, 2.0)),
    np.exp: lambda value: Operation(np.log, (value,)),
}
_OPPOSITES: dict[Any, Any] = {
    operator.add: operator.sub,
    operator.sub: operator.add,
    operator.mul: operator.truediv,
    operator.truediv: operator.mul,
}


@dataclass(frozen=True)
class Computation:
    """A column as a function of the variables "series i", which are lagged, and "operand j", which are exogenous."""

    expression: Expression

    def __call__(self, xp: Any, past: Any, operands: Any) -> Any:
        """Evaluate the column in the array library `xp`.

        `past` is shaped (lag, series, ...), newest first, and `operands` is shaped (operand, ...).
        """

        def value(part: Expression) -> Any:
            match part:
                case Lag(Variable(name), lag):
                    return past[lag - 1, _position_in(name)]
                case Variable(name):
                    return operands[_position_in(name)]
                case Operation(function, arguments):
                    return evaluate_with(xp, Operation(function, tuple(map(value, arguments))), {})
            return part

        return value(self.expression)

    @property
    def operands(self) -> set[int]:
        """The positions of the operands that it reads."""
        return {_position_in(name) for name, _ in variables_read(self.expression) if name.startswith("operand")}


def _position_in(name: str) -> int:
    """Return the number that ends a name such as "series 0"."""
    return int(name.rpartition(" ")[2])


class Recursion(NamedTuple):
    """How y, x and z depend on the past of the simulated series. The simulator's `Feedback` is built from it.

    Each response is its scale times a linear filter of its series. With one response, arrays have no series axis.
    """

    series: tuple[Expression, ...]  # one for each response, such as y for the response diff(y)
    scales: np.ndarray  # (series,): each filter's weight on the current value
    past: np.ndarray  # (lag, [series], sample): the scaled series before the first row, newest first
    y: np.ndarray  # (lag, [series]): the weights on those lags in the response
    x: np.ndarray  # (regressor, lag, [series])
    z: np.ndarray  # (covariate, lag, [series])
    computed: tuple[tuple[Computation | None, ...], ...]  # for x and for z: the columns that are not linear in the lags
    operands: tuple[Expression, ...]  # the exogenous variables that those columns read


def _lagged(expression: Expression, periods: int) -> Expression:
    """Lag an expression, pushing every lag down to its variable so that log(lag(y)) and lag(log(y)) are equal."""
    match expression:
        case Variable():
            return Lag(expression, periods)
        case Lag(of, more):
            return _lagged(of, periods + more)
        case Operation(function, arguments):
            return Operation(function, tuple(_lagged(argument, periods) for argument in arguments))
    return expression


class _Rewriter:
    """Rewrites columns in terms of the simulated series, each on its response's scale, and exogenous `operands`."""

    def __init__(self, series: tuple[Expression, ...], scales: np.ndarray, simulated: set[str]) -> None:
        self.series, self.scales, self.simulated = series, scales, simulated
        self.operands: list[Expression] = []

    def is_simulated(self, expression: Expression) -> bool:
        return not self.simulated.isdisjoint(name for name, _ in variables_read(expression))

    def rewritten(self, expression: Expression) -> Expression | None:
        """Rewrite an expression from `_lagged`, or return None if the past of the series does not determine it."""
        if not (reads := variables_read(expression)):
            return expression
        if not self.is_simulated(expression):
            if expression not in self.operands:
                self.operands.append(expression)
            return Variable(f"operand {self.operands.index(expression)}")
        lag = min(lag for _, lag in reads)
        for i, series in enumerate(self.series):
            value = Operation(operator.truediv, (Lag(Variable(f"series {i}"), lag), float(self.scales[i])))
            if _lagged(series, lag) == expression:
                return value if lag else None
            if (
                isinstance(expression, Lag)
                and lag
                and (solved := self._solved(expression, _lagged(series, lag), value))
            ):
                return solved
        if not isinstance(expression, Operation):
            return None
        arguments = tuple(map(self.rewritten, expression.arguments))
        return None if None in arguments else Operation(expression.function, arguments)  # ty: ignore

    def _solved(self, unknown: Lag, side: Expression, value: Expression) -> Expression | None:
        """Solve side = value for `unknown`, as when lag(y) is recovered from lag(log(y)). Return None if that fails."""
        if side == unknown:
            return value
        if not isinstance(side, Operation):
            return None
        if side.function in _INVERSES:
            return self._solved(unknown, side.arguments[0], _INVERSES[side.function](value))
        simulated = list(map(self.is_simulated, side.arguments))
        if side.function not in _OPPOSITES or sum(simulated) != 1:
            return None
        inner, other = side.arguments if simulated[0] else side.arguments[::-1]
        other = self.rewritten(other)
        assert other is not None
        if simulated[1] and side.function in (operator.sub, operator.truediv):
            return self._solved(unknown, inner, Operation(side.function, (other, value)))
        return self._solved(unknown, inner, Operation(_OPPOSITES[side.function], (value, other)))


def _copied_lag(values: np.ndarray, y: np.ndarray, rows: np.ndarray) -> int | None:
    """Return the lag of y that a (time, sample) column equals, as when it was shifted in a spreadsheet, or None."""
    padding, last = np.arange(len(y))[:, None] >= rows, rows[0] - 1
    # One row rules out most lags before whole columns are compared.
    lags = [
        lag for lag in range(1, min(_LONGEST_COPIED_LAG, rows.min() // 2) + 1) if values[last, 0] == y[last - lag, 0]
    ]
    return next((lag for lag in lags if ((values[lag:] == y[:-lag]) | padding[lag:]).all()), None)


def recursion_of(design: Design, arrays: Arrays) -> Recursion:
    """Return a design's recursion, and refuse any term that the past of the responses does not determine."""
    series, filters = zip(*(as_filter(response.expression) for response in design.responses))
    scales = np.array([weights[0] for weights in filters])
    for position, response in enumerate(design.responses):
        if scales[position] == 0 or series[position] in series[:position]:
            raise InputError(f"{response.name} has no current value of its own, so it cannot be simulated.")
    rewriter = _Rewriter(series, scales, design.response_variables)
    names = [f"series {i}" for i in range(len(series))]
    # A study's samples stay on the device, and their exogenous variables are drawn apart from y, so none copies it.
    may_copy_lags = isinstance(arrays.y, np.ndarray)
    copied_past = {}  # entries of `past` that only a copied lag supplies

    def rebuilt(column: Column, block: np.ndarray, position: int) -> tuple[dict[int, np.ndarray], Computation | None]:
        """Return a column's weights on the lags of each series, and its computation if it is not linear in them.

        With a computation, the weights only mark the lags that it reads.
        """
        if not rewriter.is_simulated(column.expression):
            if not may_copy_lags:
                return {}, None
            for i, weights in enumerate(filters):
                values = block[:, position]
                y = arrays.y[:, i] if len(series) > 1 else arrays.y
                if len(weights) == 1 and (lag := _copied_lag(values, y, arrays.rows)):
                    for back, value in enumerate(values[:lag][::-1]):
                        copied_past[(back, i) if len(series) > 1 else (back,)] = value
                    return {i: np.eye(lag)[-1]}, None
            return {}, None
        if (expression := rewriter.rewritten(_lagged(column.expression, 0))) is None:
            raise InputError(
                f"{column.name} cannot be rebuilt from a simulated {design.responses[0].name}, whose past does not "
                "determine it: make the variable itself the response."
            )
        parts = as_filters(expression)
        if all(isinstance(part, Variable) and part.name in names for part in parts):
            return {names.index(part.name): weights[1:] for part, weights in parts.items()}, None  # ty: ignore
        lags_read = [[lag for variable, lag in variables_read(expression) if variable == name] for name in names]
        return {i: np.bincount(lags)[1:] for i, lags in enumerate(lags_read) if lags}, Computation(expression)

    x, z = (
        [rebuilt(column, block, position) for position, column in enumerate(columns)]
        for columns, block in ((design.regressors, arrays.x), (design.covariates, arrays.z))
    )
    response_weights = {i: weights[1:] / weights[0] for i, weights in enumerate(filters)}
    by_series = [[response_weights], [weights for weights, _ in x], [weights for weights, _ in z]]
    depth = max(len(weights) for rows in by_series for row in rows for weights in row.values())

    def stacked(rows: list[dict[int, np.ndarray]]) -> np.ndarray:
        matrix = np.zeros((len(rows), depth, len(series)))
        for position, row in enumerate(rows):
            for i, weights in row.items():
                matrix[position, : len(weights), i] = weights
        return matrix if len(series) > 1 else matrix[..., 0]

    past = design.earlier(series, scales, arrays.first, depth)
    for place, values in copied_past.items():
        past[place] = values
    on_y, on_x, on_z = map(stacked, by_series)
    computed = tuple(tuple(computation for _, computation in columns) for columns in (x, z))
    return Recursion(series, scales, past, on_y[0], on_x, on_z, computed, tuple(rewriter.operands))
