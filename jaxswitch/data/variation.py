"""Finds constant and collinear columns. The same code runs on NumPy arrays and under JAX tracing."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_COLLINEARITY_TOLERANCE = (
    1e-10  # the share of a column's norm that must remain after projecting out the earlier columns
)
LARGEST = 1e100  # the bound on values, and its inverse on norms, so that squares neither overflow nor underflow


class Checks(NamedTuple):
    """What the models fitted to one sample require of its columns."""

    skip: int = 0  # rows that only supply lags
    joint_x: tuple[tuple[int, ...], ...] = ()  # the sets of regressors that are used together
    joint_z: tuple[tuple[int, ...], ...] = ()  # and those of covariates
    counts: bool = False  # whether the response must be a count
    trials: int | None = None  # the most that it may be,
    trials_column: int | None = None  # or the column of x that says so


class Fault(NamedTuple):
    """The outcome of one check. Columns are numbered in the order: constant, responses, regressors, covariates."""

    samples: Any  # (sample,): flags of the samples that fail the check
    column: int
    values: Any  # (time, sample): the column's values
    earlier: Sequence[int] | None  # the columns that explain it; None if it is a z that equals a response


def _collinear_samples(columns: list[Any]) -> Iterator[Any]:
    """For each (time, sample) column, flag the samples in which the earlier columns span it, by Gram-Schmidt."""
    einsum, basis = columns[0].__array_namespace__().einsum, []
    for column in columns:
        norm = einsum("ts,ts->s", column, column) ** 0.5
        for unit in basis:
            column = column - unit * einsum("ts,ts->s", unit, column)
        residual_norm = einsum("ts,ts->s", column, column) ** 0.5 if basis else norm
        yield residual_norm <= _COLLINEARITY_TOLERANCE * norm + 1 / LARGEST
        basis.append(column / residual_norm)


def faults(arrays: Sequence[Any], checks: Checks) -> Iterator[Fault]:
    """Yield the outcome of every check, passed or failed. `arrays` holds y, x, z and the flags of observed rows."""
    y, x, z, used = (values[checks.skip :] for values in arrays)
    y, constant = y.reshape(len(y), -1, y.shape[-1]), 1.0 * used
    columns = [constant, *y.swapaxes(0, 1), *x.swapaxes(0, 1), *(z * constant[:, None]).swapaxes(0, 1)]
    responses, covariates = range(1, 1 + y.shape[1]), range(len(columns) - z.shape[1], len(columns))
    groups = [[0, single] for single in (*responses, *covariates)]
    groups += [[*(responses.stop + i for i in joint), *responses] for joint in checks.joint_x]
    groups += [[0, *(covariates[i] for i in joint)] for joint in checks.joint_z if len(joint) > 1]
    for group in groups:
        for position, samples in enumerate(_collinear_samples([columns[i] for i in group])):
            yield Fault(samples, group[position], columns[group[position]], group[:position])
    for i in covariates:
        yield Fault((columns[i][:, None] == y).all(0).any(0), i, columns[i], None)


def trials_of(x: Any, checks: Checks) -> Any:
    """The most that each row's count may be."""
    return (checks.trials or LARGEST) if checks.trials_column is None else x[:, checks.trials_column]


def is_not_count(y: Any, most: Any = LARGEST) -> Any:
    """Flag the values that are not whole numbers from 0 to `most`, which must be a whole number too."""
    return (y < 0) | (y != y.round()) | (y > most) | (most % 1 != 0)
