"""Columns that leave a model nothing to estimate. The arithmetic runs in NumPy and in compiled code alike."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_DEPENDENT = 1e-10  # the share of a column's length that must be left after the earlier columns are removed
LARGEST = 1e100  # squares must neither overflow nor vanish


class Checks(NamedTuple):
    """What the models on one sample ask of its columns."""

    skip: int = 0  # rows that only supply lags
    joint_x: tuple[tuple[int, ...], ...] = ()  # the sets of regressors that are used together
    joint_z: tuple[tuple[int, ...], ...] = ()
    counts: bool = False  # whether the response must be one


class Fault(NamedTuple):
    """Columns are numbered through a constant, the responses, the regressors and the covariates."""

    samples: Any  # flags of those that have it
    column: int
    values: Any
    earlier: Sequence[int] | None  # the columns that explain it; None if it is a z that equals a response


def _dependent(columns: list[Any]) -> Iterator[Any]:
    """For each (time, sample) column, the samples in which the earlier ones explain it, by Gram-Schmidt."""
    einsum, basis = columns[0].__array_namespace__().einsum, []
    for column in columns:
        size = einsum("ts,ts->s", column, column) ** 0.5
        for unit in basis:
            column = column - unit * einsum("ts,ts->s", unit, column)
        left = einsum("ts,ts->s", column, column) ** 0.5 if basis else size
        yield left <= _DEPENDENT * size + 1 / LARGEST
        basis.append(column / left)


def faults(arrays: Sequence[Any], checks: Checks) -> Iterator[Fault]:
    """Every check of the variation in y, x and z, given the flags of observed rows."""
    y, x, z, used = (values[checks.skip :] for values in arrays)
    y, one = y.reshape(len(y), -1, y.shape[-1]), 1.0 * used
    columns = [one, *y.swapaxes(0, 1), *x.swapaxes(0, 1), *(z * one[:, None]).swapaxes(0, 1)]
    responses, covariates = range(1, 1 + y.shape[1]), range(len(columns) - z.shape[1], len(columns))
    groups = [[0, single] for single in (*responses, *covariates)]
    groups += [[*(responses.stop + i for i in own), *responses] for own in checks.joint_x]
    for group in groups + [[0, *(covariates[i] for i in own)] for own in checks.joint_z if len(own) > 1]:
        for position, samples in enumerate(_dependent([columns[i] for i in group])):
            yield Fault(samples, group[position], columns[group[position]], group[:position])
    for i in covariates:
        yield Fault((columns[i][:, None] == y).all(0).any(0), i, columns[i], None)


def other_than_counts(y: Any) -> Any:
    return (y < 0) | (y != y.round())
