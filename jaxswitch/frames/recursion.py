"""Which columns a simulation must rebuild from the response's own past."""

from typing import NamedTuple

import numpy as np

from jaxswitch.errors import InputError
from jaxswitch.frames.design import Arrays, Column, Design
from jaxswitch.frames.terms import Expression, as_filter, reach

_LONGEST_COPIED_LAG = 24


class Recursion(NamedTuple):
    """The response is `scale` times a filter of `series`. The rest is as in `parts.simulate.Feedback`."""

    series: Expression
    scale: float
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
    """`past` has a column for each sample. Refuses terms that depend on the response other than through its lags."""
    series, own = as_filter(design.response.expression)
    variables = {name for name, _ in reach(series)}
    if own[0] == 0:
        raise InputError(f"{design.response.name} has no current value, so it cannot be simulated.")
    copied: dict[int, np.ndarray] = {}

    def weights(column: Column, values: np.ndarray) -> np.ndarray:
        if variables.isdisjoint(name for name, _ in reach(column.expression)):
            if len(own) > 1 or (lag := _copied_lag(values, arrays.y, arrays.rows)) is None:
                return np.zeros(0)
            copied.update(zip(range(lag), values[:lag][::-1]))
            return np.eye(lag)[-1]
        other, found = as_filter(column.expression)
        if other != series:
            raise InputError(
                f"{column.name} cannot be rebuilt from a simulated {design.response.name}: simulation needs each "
                "term that involves the response to be a lag of it, or a sum or difference of its lags."
            )
        return found[1:] / own[0]

    x, z = (
        [weights(column, values) for column, values in zip(columns, block.swapaxes(0, 1))]
        for columns, block in ((design.regressors, arrays.x), (design.covariates, arrays.z))
    )
    depth = max(map(len, [own[1:], *x, *z]))

    def stacked(rows: list[np.ndarray]) -> np.ndarray:
        return np.array([np.pad(row, (0, depth - len(row))) for row in rows]).reshape(len(rows), depth)

    history, before = (
        design.values([series], np.arange(len(arrays.first)))[:, 0],
        arrays.first - 1 - np.arange(depth)[:, None],
    )
    past = np.nan_to_num(np.take_along_axis(history, np.maximum(before, 0), 0)) * (before >= 0) * own[0]
    for lag, values in copied.items():
        past[lag] = values
    return Recursion(series, float(own[0]), past, stacked([own[1:] / own[0]])[0], stacked(x), stacked(z))
