"""Which columns a simulation must rebuild from the response's own past, and how."""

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
    reach,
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
    """A column as a function of the variables "series i" and "operand j". The series are lagged."""

    expression: Expression

    def __call__(self, arrays: Any, past: Any, operands: Any) -> Any:
        """In an array library, from (lag, series, ...) values, newest first, and (operand, ...) ones."""

        def value(part: Expression) -> Any:
            match part:
                case Lag(Variable(name), lag):
                    return past[lag - 1, _number(name)]
                case Variable(name):
                    return operands[_number(name)]
                case Operation(function, arguments):
                    return evaluate_with(arrays, Operation(function, tuple(map(value, arguments))), {})
            return part

        return value(self.expression)

    @property
    def operands(self) -> set[int]:
        return {_number(name) for name, _ in reach(self.expression) if name.startswith("operand")}


def _number(name: str) -> int:
    return int(name.rpartition(" ")[2])


class Recursion(NamedTuple):
    """Each response is its scale times a filter of its series. The rest is as in `parts.simulate.Feedback`."""

    series: tuple[Expression, ...]
    scales: np.ndarray
    past: np.ndarray
    y: np.ndarray
    x: np.ndarray
    z: np.ndarray
    computed: tuple[tuple[Computation | None, ...], ...]  # for x and for z
    operands: tuple[Expression, ...]  # the outside series that those read


def _moved(expression: Expression, periods: int) -> Expression:
    """So many periods earlier, with each lag on its variable, so that log(lag(y)) and lag(log(y)) are the same."""
    match expression:
        case Variable():
            return Lag(expression, periods)
        case Lag(of, more):
            return _moved(of, periods + more)
        case Operation(function, arguments):
            return Operation(function, tuple(_moved(argument, periods) for argument in arguments))
    return expression


class _Rewriter:
    """Columns in terms of the simulated series, each on its response's scale, and of outside `operands`."""

    def __init__(self, series: tuple[Expression, ...], scales: np.ndarray, simulated: set[str]) -> None:
        self.series, self.scales, self.simulated, self.operands = series, scales, simulated, []

    def is_simulated(self, expression: Expression) -> bool:
        return not self.simulated.isdisjoint(name for name, _ in reach(expression))

    def rewritten(self, expression: Expression) -> Expression | None:
        """For an expression from `_moved`. None if the series do not determine it."""
        if not (reads := reach(expression)):
            return expression
        if not self.is_simulated(expression):
            self.operands += [expression] * (expression not in self.operands)
            return Variable(f"operand {self.operands.index(expression)}")
        lag = min(lag for _, lag in reads)
        for i, own in enumerate(self.series):
            value = Operation(operator.truediv, (Lag(Variable(f"series {i}"), lag), float(self.scales[i])))
            if _moved(own, lag) == expression:
                return value if lag else None
            if isinstance(expression, Lag) and lag and (solved := self._solved(expression, _moved(own, lag), value)):
                return solved
        if not isinstance(expression, Operation):
            return None
        arguments = tuple(map(self.rewritten, expression.arguments))
        return None if None in arguments else Operation(expression.function, arguments)  # ty: ignore

    def _solved(self, unknown: Lag, side: Expression, value: Expression) -> Expression | None:
        """From side = value, as lag(y) is from lag(log(y))."""
        if side == unknown or not isinstance(side, Operation):
            return value if side == unknown else None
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
    """The lag of y that a (time, sample) column equals, as when it was shifted by hand in a spreadsheet."""
    padding, last = np.arange(len(y))[:, None] >= rows, rows[0] - 1
    lags = [
        lag for lag in range(1, min(_LONGEST_COPIED_LAG, rows.min() // 2) + 1) if values[last, 0] == y[last - lag, 0]
    ]
    return next((lag for lag in lags if ((values[lag:] == y[:-lag]) | padding[lag:]).all()), None)


def recursion_of(design: Design, arrays: Arrays) -> Recursion:
    """`past` has a last axis of samples. Refuses terms that the responses' own past does not determine."""
    series, filters = zip(*(as_filter(response.expression) for response in design.responses))
    scales = np.array([own[0] for own in filters])
    for position, response in enumerate(design.responses):
        if scales[position] == 0 or series[position] in series[:position]:
            raise InputError(f"{response.name} has no current value of its own, so it cannot be simulated.")
    # A study's samples stay on the device, and their outside series are drawn apart from y.
    on_host, copied = isinstance(arrays.y, np.ndarray), {}
    rewriter, names = _Rewriter(series, scales, design.response_variables), [f"series {i}" for i in range(len(series))]

    def rebuilt(column: Column, block: np.ndarray, position: int) -> tuple[dict[int, np.ndarray], Computation | None]:
        """The weights on the lags of each series; or, with a computation, ones on those that it reads."""
        if not rewriter.is_simulated(column.expression):
            for i, own in enumerate(filters if on_host else ()):
                values, y = block[:, position], arrays.y[:, i] if len(series) > 1 else arrays.y
                if len(own) == 1 and (lag := _copied_lag(values, y, arrays.rows)):
                    copied.update({(back, i)[: arrays.y.ndim - 1]: v for back, v in enumerate(values[:lag][::-1])})
                    return {i: np.eye(lag)[-1]}, None
            return {}, None
        if (expression := rewriter.rewritten(_moved(column.expression, 0))) is None:
            raise InputError(
                f"{column.name} cannot be rebuilt from a simulated {design.responses[0].name}, whose past does not "
                "determine it: make the variable itself the response."
            )
        found = as_filters(expression)
        if all(isinstance(part, Variable) and part.name in names for part in found):
            return {names.index(part.name): own[1:] for part, own in found.items()}, None  # ty: ignore
        lags = {i: [lag for name, lag in reach(expression) if name == own] for i, own in enumerate(names)}
        return {i: np.bincount(own)[1:] for i, own in lags.items() if own}, Computation(expression)

    x, z = (
        [rebuilt(column, block, position) for position, column in enumerate(columns)]
        for columns, block in ((design.regressors, arrays.x), (design.covariates, arrays.z))
    )
    own = {i: weights[1:] / weights[0] for i, weights in enumerate(filters)}
    by_series = [[own], [weights for weights, _ in x], [weights for weights, _ in z]]
    depth = max(len(weights) for rows in by_series for row in rows for weights in row.values())

    def stacked(rows: list[dict[int, np.ndarray]]) -> np.ndarray:
        matrix = np.zeros((len(rows), depth, len(series)))
        for position, row in enumerate(rows):
            for i, weights in row.items():
                matrix[position, : len(weights), i] = weights
        return matrix if len(series) > 1 else matrix[..., 0]

    past = design.earlier(series, scales, arrays.first, depth)
    for place, values in copied.items():
        past[place] = values
    on_y, on_x, on_z = map(stacked, by_series)
    computed = tuple(tuple(computation for _, computation in columns) for columns in (x, z))
    return Recursion(series, scales, past, on_y[0], on_x, on_z, computed, tuple(rewriter.operands))
