"""Which columns a simulation must rebuild from the response's own past."""

from typing import NamedTuple

import numpy as np

from jaxswitch.errors import InputError
from jaxswitch.frames.design import Arrays, Column, Design
from jaxswitch.frames.terms import Expression, as_filter, as_filters, reach

_LONGEST_COPIED_LAG = 24


class Recursion(NamedTuple):
    """Each response is its scale times a filter of its series. The rest is as in `parts.simulate.Feedback`."""

    series: tuple[Expression, ...]
    scales: np.ndarray
    past: np.ndarray
    y: np.ndarray
    x: np.ndarray
    z: np.ndarray


def _copied_lag(values: np.ndarray, y: np.ndarray, rows: np.ndarray) -> int | None:
    """The lag of y that a (time, sample) column equals, as when it was shifted by hand in a spreadsheet."""
    padding, last = np.arange(len(y))[:, None] >= rows, rows[0] - 1
    lags = [
        lag for lag in range(1, min(_LONGEST_COPIED_LAG, rows.min() // 2) + 1) if values[last, 0] == y[last - lag, 0]
    ]
    return next((lag for lag in lags if ((values[lag:] == y[:-lag]) | padding[lag:]).all()), None)


def recursion_of(design: Design, arrays: Arrays) -> Recursion:
    """`past` has a last axis of samples. Refuses terms that depend on a response other than through its lags."""
    series, filters = zip(*(as_filter(response.expression) for response in design.responses))
    variables, scales = {name for own in series for name, _ in reach(own)}, np.array([own[0] for own in filters])
    for position, response in enumerate(design.responses):
        if scales[position] == 0 or series[position] in series[:position]:
            raise InputError(f"{response.name} has no current value of its own, so it cannot be simulated.")
    # A study's samples stay on the device, and their outside series are drawn apart from y.
    on_host, copied = isinstance(arrays.y, np.ndarray), {}

    def weights(column: Column, block: np.ndarray, position: int) -> dict[int, np.ndarray]:
        """On the lags of each response's series that the column is made of."""
        if variables.isdisjoint(name for name, _ in reach(column.expression)):
            for i, own in enumerate(filters if on_host else ()):
                values, y = block[:, position], arrays.y[:, i] if len(series) > 1 else arrays.y
                if len(own) == 1 and (lag := _copied_lag(values, y, arrays.rows)):
                    copied.update({(back, i)[: arrays.y.ndim - 1]: v for back, v in enumerate(values[:lag][::-1])})
                    return {i: np.eye(lag)[-1]}
            return {}
        found = as_filters(column.expression, series)
        if not all(other in series and own[0] == 0 for other, own in found.items()):
            raise InputError(
                f"{column.name} cannot be rebuilt from a simulated {design.responses[0].name}: simulation needs each "
                "term that involves a response to be a lag of it, or a sum or difference of lags."
            )
        return {series.index(other): own[1:] / scales[series.index(other)] for other, own in found.items()}

    x, z = (
        [weights(column, block, position) for position, column in enumerate(columns)]
        for columns, block in ((design.regressors, arrays.x), (design.covariates, arrays.z))
    )
    own = {i: weights[1:] / weights[0] for i, weights in enumerate(filters)}
    depth = max(len(weights) for row in (own, *x, *z) for weights in row.values())

    def stacked(rows: list[dict[int, np.ndarray]]) -> np.ndarray:
        matrix = np.zeros((len(rows), depth, len(series)))
        for position, row in enumerate(rows):
            for i, weights in row.items():
                matrix[position, : len(weights), i] = weights
        return matrix if len(series) > 1 else matrix[..., 0]

    past = design.earlier(series, scales, arrays.first, depth)
    for place, values in copied.items():
        past[place] = values
    return Recursion(series, scales, past, stacked([own])[0], stacked(x), stacked(z))
