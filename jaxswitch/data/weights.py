"""Observation weights, and rows that are excluded from the likelihood."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from jaxswitch.data.frames import unmasked
from jaxswitch.data.table import DataTable
from jaxswitch.errors import InputError

Dates = Any  # a date or period, a range such as "2020Q2..2020Q4", or a list of those; without dates, row labels
Weights = Any  # a column's name, a number for each row, or a mapping from dates to weights

AnyTable = TypeVar("AnyTable", bound=DataTable)

_MAX_WEIGHT_RATIO = 1e16


class Weighting(NamedTuple):
    """The weights of a table's rows. A row's error variance is the model's variance divided by its weight.

    Weight 0 sets the row aside. Arrays are shaped (time, sample) or (time, 1), and rows past their end have weight 1.
    Saved fits use the field names as keys.
    """

    by_row: str | np.ndarray | None = None  # a column's name, or a weight for each row
    by_date: np.ndarray | None = None  # a weight under 1 also applies to later rows that have the date as a lag

    @property
    def rescales(self) -> bool:
        """Whether it may rescale some row's variance, rather than only set dates aside."""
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
        """Return the weight of every row, shaped (time, sample), for a model that reads the data at these lags."""

        def padded(values: np.ndarray | None) -> np.ndarray:
            weights = np.ones((table.length, len(samples)))
            if values is not None:
                weights[: len(values)] = values[: table.length, samples % values.shape[1]]
            return weights

        if isinstance(self.by_row, str):
            by_row = _checked(table.column(self.by_row, samples), allow_nan=True) * padded(None)
        else:
            by_row = padded(self.by_row)
        # A row of weight 0 counts as an excluded date, so the rows that have it as a lag are set aside too.
        by_date = np.where(by_row == 0, 0, padded(self.by_date))
        with_lags = by_date.copy()
        for lag in set(lags) - {0}:
            lagged = by_date[:-lag]
            with_lags[lag:] = np.where(lagged < 1, np.minimum(with_lags[lag:], lagged), with_lags[lag:])
        return np.where(with_lags == 0, 0, by_row * with_lags)


def _checked(values: Any, allow_nan: bool = False) -> np.ndarray:
    """Return valid weights as a float array. With `allow_nan`, the caller must check that no row in use has NaN."""
    try:
        weights = np.asarray(unmasked(values), float)
    except (TypeError, ValueError):
        raise InputError("weights is a column's name, a number for each row, or a dict of weights by date.") from None
    invalid = (weights < 0) | (np.isinf(weights) if allow_nan else ~np.isfinite(weights))
    if invalid.any():
        raise InputError(f"A weight must be a finite number that is not negative; got {weights[invalid][0]}.")
    if (positive := weights[weights > 0]).size and positive.max() > _MAX_WEIGHT_RATIO * positive.min():
        raise InputError(
            f"The largest weight is over {_MAX_WEIGHT_RATIO:g} times the smallest: use 0 to set a row aside."
        )
    return weights


def _by_row(table: DataTable, weights: Weights) -> str | np.ndarray:
    """Return the name of the column of weights, or the weights shaped (time, 1 or sample)."""
    if isinstance(weights, str):
        return table.resolve(weights)
    if table.reordered:  # bare numbers would not have followed their rows
        raise InputError("The rows had to be put in time order: give the weights as a column of the data, by its name.")
    values = np.atleast_2d(_checked(weights)).T
    if values.shape not in ((table.length, 1), (table.length, table.samples)):
        raise InputError(f"weights has {len(values):,} values, and the data have {table.length:,} rows.")
    return values


def _labels_every_row(weights: Weights, table: DataTable) -> bool:
    """Whether `weights` is a Series whose index holds the label of every row of a single sample."""
    index = table.indexes[0]
    labelled = isinstance(weights, pd.Series) and not table.is_batch and weights.index.is_unique
    return labelled and bool(index.isin(weights.index).all())


def weighted(table: AnyTable, exclude: Dates = None, weights: Weights = None) -> AnyTable:
    """Return the table with a user's `exclude` and `weights` options attached as a `Weighting`."""
    if isinstance(weights, Weighting):
        return table.with_weighting(weights)
    if hasattr(table, "units") and not isinstance(weights, str | Mapping | None):
        raise InputError("In a panel, give the weights as a column of the data, by its name.")
    date_weights, by_row = [], None
    if _labels_every_row(weights, table):
        by_row = _checked(weights.reindex(table.indexes[0]), allow_nan=True)[:, None]
    elif isinstance(weights, Mapping) or (isinstance(weights, pd.Series) and weights.index.dtype.kind not in "iu"):
        date_weights = [(date, weight, "weights") for date, weight in weights.items()]
    elif weights is not None:
        by_row = _by_row(table, weights)
    if exclude is not None:
        several = isinstance(exclude, Iterable) and not isinstance(exclude, str)
        date_weights += [(date, 0.0, "exclude") for date in (exclude if several else [exclude])]
    if by_row is None and not date_weights:
        return table
    checked = [(date, float(_checked(weight)), option) for date, weight, option in date_weights]
    by_date = table.weights_by_date(checked) if checked else None
    return table.with_weighting(Weighting(by_row, by_date))
