"""Build a model's columns, and check them, on the device that fits them.

This is for samples without gaps, so that the formula alone says which rows are used. The host sees one flag a sample.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.plan import Workload, affordable_values, placed, places_for
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.core.runtime.resident import Resident, resident
from jaxswitch.data.design import ONE_SAMPLE, Arrays, Design
from jaxswitch.data.table import ArraysTable
from jaxswitch.data.terms import Expression, evaluate_with, variables_read
from jaxswitch.data.variation import LARGEST, Checks, faults, is_not_count, trials_of

Expressions = tuple[Expression, ...]


def _longest_lag(expression: Expression) -> int:
    return max((lag for _, lag in variables_read(expression)), default=0)


def _values(data: Mapping[str, Array], expressions: Expressions) -> Array:
    """Evaluate the expressions as (time, expression, sample), with zeros where a lag precedes the first row."""
    samples, length = max(values.shape for values in data.values())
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
def _not_finite(data: Mapping[str, Any], columns: tuple[Any, ...]) -> Array:
    """Flag, (sample,), those with a value that is missing, infinite or too large."""
    arrays = (*columns, *(values.T.astype(float) for values in data.values()))
    is_finite = [(jnp.abs(values) < LARGEST).all(tuple(range(values.ndim - 1))) for values in arrays]
    return ~jnp.stack(jnp.broadcast_arrays(*is_finite)).all(0)


@compiled
def _invalid_samples(data: Mapping[str, Any], columns: tuple[Any, ...], rows: int, checks: Checks) -> Array:
    """Flag, (sample,), those with values that are not finite or too large, or that fail the `checks`."""
    y, samples = columns[0], columns[0].shape[-1]
    # Without the barrier XLA would spend seconds folding sums over this large constant.
    observed = lax.optimization_barrier(jnp.broadcast_to(jnp.arange(len(y))[:, None] < rows, (len(y), samples)))
    flags = [fault.samples for fault in faults((*columns, observed), checks)]
    flags += [is_not_count(y, trials_of(columns[1], checks))] if checks.counts else []
    return jnp.concatenate([flag.reshape(-1, samples) for flag in flags]).any(0) | _not_finite(data, columns)


@resident
def _earlier(data: Mapping[str, Array], series: Expressions, scales: Array, first: int, depth: int) -> Array:
    """The scaled values of `depth` rows before row `first`, newest first, as (lag, [series], sample)."""
    values = jnp.pad(_values(data, series), [(depth, 0), (0, 0), (0, 0)])[first : first + depth][::-1] * scales[:, None]
    return values if len(series) > 1 else values[:, 0]


@resident
def _uploaded(data: Mapping[str, Array]) -> Mapping[str, Array]:
    return data


class _Complete(Arrays):
    """Arrays in which every row is observed, so that one column of flags serves all the samples."""

    def in_likelihood(self, skip: int) -> np.ndarray:
        return np.broadcast_to((np.arange(len(self.observed)) >= skip)[:, None], self.observed.shape)


class DeviceDesign(Design):
    """A `Design` whose columns stay on the device. They are built from `data`, which holds (sample, time) arrays."""

    data: Mapping[str, Resident]

    def select(self, arrays: Any, samples: np.ndarray) -> Any:
        """Take these samples from batch-last `arrays`."""
        return index_batch(arrays, samples)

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
        return _columns(self.data, tuple(groups), self._first)

    @cached_property
    def _flags(self) -> dict[Checks, Any]:
        """The invalid samples under each set of checks that has been run."""
        return {}

    def arrays(self, samples: np.ndarray = ONE_SAMPLE) -> Arrays:
        rows, one = self.table.length - self._first, np.ones(len(samples), int)
        y, x, z = self.select(self._block, samples)
        return _Complete(y, x, z, self._first * one, rows * one, np.broadcast_to(True, (rows, len(samples))))

    def rows_of(self, expressions: Sequence[Expression], first: np.ndarray, length: int) -> Any:
        whole = _columns(self.data, (tuple(expressions),) * 3, self._first)[1]
        return self.select(whole, np.arange(len(first)))

    def earlier(self, series: Sequence[Expression], scales: np.ndarray, first: np.ndarray, depth: int) -> Any:
        whole = _earlier(self.data, tuple(series), scales, self._first, depth)
        return self.select(whole, np.arange(len(first)))

    def invalid_samples(self, checks: Checks) -> np.ndarray:
        """Flag the samples that fail these checks, or have a value that is not finite."""
        if checks not in self._flags:  # one run covers all the samples, whichever of them are asked about
            with placed(self._block[0].home):
                self._flags[checks] = _invalid_samples(self.data, self._block, self.table.length - self._first, checks)
        return self._flags[checks][: self.table.samples]

    def check_variation(self, arrays: Arrays, checks: Checks, samples: np.ndarray) -> None:
        """Repeat the checks on the host for the samples that fail them here, since it can say what is wrong."""
        if len(suspects := samples[self.invalid_samples(checks)[samples]]):
            super().check_variation(super().arrays(suspects), checks, suspects)


def on_device(design: Design, workload: Workload) -> Design:
    """The design as a `DeviceDesign`, if it is a batch of arrays without gaps or weights that a GPU will fit."""
    table, columns = design.table, (*design.responses, *design.regressors, *design.covariates)
    if not isinstance(table, ArraysTable) or table.weighting is not None or table.length <= max(design.lags):
        return design
    where = places_for(workload)[0]
    # A block's budget is for many working copies, so the data alone may take a few times as many values.
    if not where.plan.wide or table.samples * table.length * len(columns) > 4 * affordable_values(where.device):
        return design
    read = {name for column in columns for name, _ in variables_read(column.expression)}
    data = {name: values for name, values in table.arrays.items() if name in read}
    if max((len(values) for values in data.values()), default=0) < table.samples:
        return design
    moved = DeviceDesign(design.formula, design.covariate_terms, table, design.gaps, design.spare, design.independent)
    with placed(where):
        moved.data = _uploaded(data)
        return design if _not_finite(moved.data, moved._block).any() else moved
