"""Rows that count for less than the others, or for nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from jaxswitch.data.periods import rows_named
from jaxswitch.data.table import DataTable, unmasked
from jaxswitch.errors import InputError

Dates = Any  # a date or period, a range such as "2020Q2..2020Q4", or a list of those; without dates, row labels
Weights = Any  # a column's name, a number for each row, or a mapping from dates to weights

AnyTable = TypeVar("AnyTable", bound=DataTable)

_WIDEST_RATIO = 1e16


class Weighting(NamedTuple):
    """A row's error variance is the model's over its weight. Weight 0 sets the row aside.

    Arrays are (row, 1 or sample), and rows past their end have weight 1.
    """

    by_row: str | np.ndarray | None = None
    by_date: np.ndarray | None = None  # these also bind each later row that reads the date as a lag

    @property
    def rescales(self) -> bool:
        """Whether it does more than set dates aside."""
        return self.by_row is not None or not np.isin(self.by_date, (0, 1)).all()  # ty: ignore

    def without(self, dropped: Sequence[np.ndarray]) -> "Weighting":
        """Return the weighting of a table that has lost some rows. `dropped` flags them, in one array per sample."""

        def remaining(weights: np.ndarray) -> np.ndarray:
            # Samples lose different rows, so weights that they shared become one column for each.
            kept_rows = [np.flatnonzero(~flags[: len(weights)]) for flags in dropped]
            result = np.ones((max(map(len, kept_rows)), len(dropped)))
            for sample, rows in enumerate(kept_rows):
                result[: len(rows), sample] = weights[rows, sample % weights.shape[1]]
            return result

        by_row = remaining(self.by_row) if isinstance(self.by_row, np.ndarray) else self.by_row
        return Weighting(by_row, None if self.by_date is None else remaining(self.by_date))

    def of_rows(self, table: DataTable, samples: np.ndarray, lags: Iterable[int]) -> np.ndarray:
        """(row, sample), for a model that reads the data at these lags."""

        def whole(values: np.ndarray | None) -> np.ndarray:
            weights = np.ones((table.length, len(samples)))
            if values is not None:
                weights[: len(values)] = values[: table.length, samples % values.shape[1]]
            return weights

        if isinstance(self.by_row, str):
            own = _checked(table.column(self.by_row, samples), missing=True) * whole(None)
        else:
            own = whole(self.by_row)
        dated = np.where(own == 0, 0, whole(self.by_date))
        bound = dated.copy()
        for lag in set(lags) - {0}:
            bound[lag:] = np.where(dated[:-lag] < 1, np.minimum(bound[lag:], dated[:-lag]), bound[lag:])
        return np.where(bound == 0, 0, own * bound)


def _checked(values: Any, missing: bool = False) -> np.ndarray:
    """`missing` allows NaN, which only a row outside the sample may have."""
    try:
        weights = np.asarray(unmasked(values), float)
    except (TypeError, ValueError):
        raise InputError("weights is a column's name, a number for each row, or a dict of weights by date.") from None
    for bad in weights[(weights < 0) | np.isinf(weights) | (np.isnan(weights) & (not missing))][:1]:
        raise InputError(f"A weight must be a finite number that is not negative; got {bad}.")
    if (positive := weights[weights > 0]).size and positive.max() > _WIDEST_RATIO * positive.min():
        raise InputError(f"The largest weight is over {_WIDEST_RATIO:g} times the smallest: use 0 to set a row aside.")
    return weights


def _by_date(table: DataTable, named: list[tuple[Any, Any, str]]) -> np.ndarray:
    weights = np.ones((table.length, len(table.indexes)))
    for sample, index in enumerate(table.indexes):
        for date, weight, option in named:
            weights[rows_named(index, date, option), sample] = _checked(weight)
    return weights


def _by_row(table: DataTable, weights: Weights) -> str | np.ndarray:
    if isinstance(weights, str):
        return table.resolve(weights)
    if table.reordered:  # bare numbers would not have followed their rows
        raise InputError("The rows had to be put in time order: give the weights as a column of the data, by its name.")
    values = np.atleast_2d(_checked(weights)).T
    if values.shape not in ((table.length, 1), (table.length, table.samples)):
        raise InputError(f"weights has {len(values):,} values, and the data have {table.length:,} rows.")
    return values


def _names_rows(weights: Weights, table: DataTable) -> bool:
    """Whether a Series has a weight for each row, under that row's label."""
    index = table.indexes[0]
    labelled = isinstance(weights, pd.Series) and not table.is_batch and weights.index.is_unique
    return labelled and bool(index.isin(weights.index).all())


def weighted(table: AnyTable, exclude: Dates = None, weights: Weights = None) -> AnyTable:
    """The table with these rows set aside and these weights."""
    if isinstance(weights, Weighting):
        return table.with_weighting(weights)
    named, by_row = [], None
    if _names_rows(weights, table):
        by_row = _checked(weights.reindex(table.indexes[0]), missing=True)[:, None]
    elif isinstance(weights, Mapping) or (isinstance(weights, pd.Series) and weights.index.dtype.kind not in "iu"):
        named = [(date, weight, "weights") for date, weight in weights.items()]
    elif weights is not None:
        by_row = _by_row(table, weights)
    if exclude is not None:
        several = isinstance(exclude, Iterable) and not isinstance(exclude, str)
        named += [(date, 0.0, "exclude") for date in (exclude if several else [exclude])]
    if by_row is None and not named:
        return table
    return table.with_weighting(Weighting(by_row, _by_date(table, named) if named else None))
