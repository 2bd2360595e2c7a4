"""Build a model's columns from simulated samples, and check them, on the device that drew them.

Simulated samples have no gaps, so the formula alone says which rows are used. The host sees one flag a sample.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.core.runtime.resident import Resident, resident
from jaxswitch.data.design import ONE_SAMPLE, Arrays, Design
from jaxswitch.data.table import DataTable
from jaxswitch.data.terms import Expression, evaluate_with, variables_read
from jaxswitch.data.variation import LARGEST, Checks, faults, is_not_count

Expressions = tuple[Expression, ...]


class InvalidSamples(Exception):
    """More samples cannot be fitted. They are now marked, so that a second try puts valid ones in their place."""


def _longest_lag(expression: Expression) -> int:
    return max((lag for _, lag in variables_read(expression)), default=0)


def _values(data: Mapping[str, Array], expressions: Expressions) -> Array:
    """Evaluate the expressions as (time, expression, sample), with zeros where a lag precedes the first row."""
    samples, length = data["regime"].shape
    time = np.arange(1.0, length + 1)[:, None]
    variables = {"time": time} | {name: values.T.astype(float) for name, values in data.items()}
    columns = [
        jnp.where(time > _longest_lag(expression), evaluate_with(jnp, expression, variables), 0)
        for expression in expressions
    ]
    empty = jnp.zeros((length, 0, samples))
    return jnp.concatenate([empty, *(jnp.broadcast_to(c[:, None], (length, 1, samples)) for c in columns)], axis=1)


@resident
def _columns(data: Mapping[str, Array], groups: tuple[Expressions, ...], first: int) -> tuple[Array, ...]:
    """Evaluate y, x and z from row `first` on, padded to a length that shares its compiled programs."""
    y, x, z = (_values(data, expressions)[first:] for expressions in groups)
    y, x, z = (jnp.pad(a, [(0, padded_length(len(a)) - len(a)), (0, 0), (0, 0)]) for a in (y, x, z))
    return y if y.shape[1] > 1 else y[:, 0], x, z


@compiled
def _invalid_samples(data: Mapping[str, Any], columns: tuple[Any, ...], rows: int, checks: Checks) -> Array:
    """Flag, (sample,), those with values that are not finite or too large, or that fail the `checks`."""
    y, samples = columns[0], columns[0].shape[-1]
    observed = jnp.broadcast_to(jnp.arange(len(y))[:, None] < rows, (len(y), samples))
    flags = [~(jnp.abs(values) < LARGEST) for values in (*columns, *(values.T for values in data.values()))]
    flags += [fault.samples for fault in faults((*columns, observed), checks)] + [is_not_count(y) & checks.counts]
    return jnp.concatenate([flag.reshape(-1, samples) for flag in flags]).any(0)


@resident
def _earlier(data: Mapping[str, Array], series: Expressions, scales: Array, first: int, depth: int) -> Array:
    """The scaled values of `depth` rows before row `first`, newest first, as (lag, [series], sample)."""
    values = jnp.pad(_values(data, series), [(depth, 0), (0, 0), (0, 0)])[first : first + depth][::-1] * scales[:, None]
    return values if len(series) > 1 else values[:, 0]


class DrawnTable(DataTable):
    """A block of (sample, time) arrays, of which the first `samples` are the replications from `first` on."""

    def __init__(self, data: Mapping[str, Resident], first: int, samples: int) -> None:
        self.data, self.names, self.first, self.samples = data, list(data), first, samples
        self.length, self.design_type = data["regime"].shape[1], DrawnDesign
        self.invalid = np.zeros(samples, bool)

    def mention(self, sample: int) -> str:
        return f" in replication {self.first + sample}"

    def select(self, arrays: Any, samples: np.ndarray) -> Any:
        """Take these samples from batch-last `arrays`, with a valid sample in place of each invalid one."""
        return index_batch(arrays, np.where(self.invalid[samples], self.invalid.argmin(), samples))


class DrawnDesign(Design):
    """A `Design` whose columns stay on the device."""

    table: DrawnTable

    @cached_property
    def _first(self) -> int:
        """The first row at which every lag that is used has a value."""
        spare = [self.spare.get(column.term, 0) for column in (*self.regressors, *self.covariates)]
        columns = zip((*self.responses, *self.regressors, *self.covariates), [0] * len(self.responses) + spare)
        return min(
            max(_longest_lag(column.expression) - unused_lags for column, unused_lags in columns), self.table.length
        )

    @cached_property
    def _block(self) -> tuple[Resident, ...]:
        groups = (
            tuple(column.expression for column in group) for group in (self.responses, self.regressors, self.covariates)
        )
        return _columns(self.table.data, tuple(groups), self._first)

    @cached_property
    def _flags(self) -> dict[Checks, np.ndarray]:
        """The invalid samples under each set of checks that has been run."""
        return {}

    def arrays(self, samples: np.ndarray = ONE_SAMPLE) -> Arrays:
        rows, one = self.table.length - self._first, np.ones(len(samples), int)
        y, x, z = self.table.select(self._block, samples)
        return Arrays(y, x, z, self._first * one, rows * one, np.ones((rows, len(samples)), bool))

    def rows_of(self, expressions: Sequence[Expression], first: np.ndarray, length: int) -> Any:
        whole = _columns(self.table.data, (tuple(expressions),) * 3, self._first)[1]
        return self.table.select(whole, np.arange(len(first)))

    def earlier(self, series: Sequence[Expression], scales: np.ndarray, first: np.ndarray, depth: int) -> Any:
        whole = _earlier(self.table.data, tuple(series), scales, self._first, depth)
        return self.table.select(whole, np.arange(len(first)))

    def check_variation(self, arrays: Arrays, checks: Checks, samples: np.ndarray) -> None:
        """Mark the samples that fail the checks, and raise `InvalidSamples` if any was not marked before."""
        table = self.table
        if checks not in self._flags:  # one run covers the whole block, whichever of its samples are asked about
            self._flags[checks] = np.asarray(_invalid_samples(table.data, self._block, len(arrays.observed), checks))
        flags = self._flags[checks][: table.samples]
        if (flags & ~table.invalid).any():
            table.invalid |= flags
            raise InvalidSamples
