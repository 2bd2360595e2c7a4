"""A long frame as a table with a sample for each unit, so that lags and gaps are each unit's own."""

import copy
from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxswitch.data.dates import periods_of_units, unit_level
from jaxswitch.data.frames import as_frame
from jaxswitch.data.periods import (
    LONGEST_CLOSURE,
    gaps_in_days,
    holidays,
    label,
    period_labels,
    period_of,
    rows_named,
    spacing_fault,
)
from jaxswitch.data.table import DataTable, FrameTable
from jaxswitch.data.unit_design import UnitDesign
from jaxswitch.errors import InputError

MOST_CELLS = 2**25  # units times the longest unit's periods


def _whole(values: pd.Index) -> pd.Index:
    """Floats that are all whole numbers, as a file's are read, as integers."""
    return values.astype(int) if values.dtype.kind == "f" and (values % 1 == 0).all() else values


def _units_in(frame: pd.DataFrame, by: str | int) -> tuple[pd.Index, pd.DataFrame]:
    """Return each row's unit, from a column or a level of the index, and the frame without it."""
    if not isinstance(by, str | int):
        raise InputError(f"by is the name of the column that holds the units; got {type(by).__name__}.")
    if isinstance(by, int) or (by in frame.index.names and by not in frame):
        rest = frame.droplevel(by) if frame.index.nlevels > 1 else frame.reset_index(drop=True)
        return frame.index.get_level_values(by), rest
    names = FrameTable(frame.iloc[:0], "none")
    if (name := names.resolve(by)) not in names.names:
        raise InputError(f"The data have no column {by!r}.")
    column = frame.columns[names.names.index(name)]
    return pd.Index(frame[column], tupleize_cols=False), frame.drop(columns=column)


def _calendar(periods: pd.Index) -> tuple[pd.Index, bool]:
    """Return all the panel's periods in order, and whether they are a grid in which a unit may skip some."""
    calendar = _whole(periods.unique().sort_values())
    if isinstance(calendar, pd.DatetimeIndex):
        return calendar, len(calendar) < 3 or period_of(calendar) is not None
    if calendar.dtype.kind not in "iu" or len(calendar) < 2:
        return calendar, False
    step = int(np.gcd.reduce(np.diff(calendar)))
    if (calendar[-1] - calendar[0]) // step > 4 * len(calendar):  # labels such as 200112 and 200201
        return calendar, False
    return pd.Index(np.arange(calendar[0], calendar[-1] + 1, step), name=calendar.name), True


class UnitTable(FrameTable):
    """One unit's rows. Its categories have the levels that they have in the whole panel."""

    design_type = UnitDesign

    def __init__(self, frame: pd.DataFrame, whole: FrameTable, rows: np.ndarray) -> None:
        super().__init__(frame, None if isinstance(frame.index, pd.DatetimeIndex) else "none", accepted=len(frame))
        self._whole, self._rows = whole, rows

    def dummies(self, name: str) -> list[str]:
        names = self._whole.dummies(name)
        for dummy in names:
            values = self._whole.column(dummy, np.zeros(1, int))[self._rows]
            self._column_cache[dummy] = np.where(self._rows[:, None] < 0, np.nan, values)
        self.names += [dummy for dummy in names if dummy not in self.names]
        return names


class UnitsTable(DataTable):
    """A batch with a sample for each unit, which runs from its first period to its last.

    On a regular calendar a period that a unit skips is an empty row. Otherwise, as in daily data, its rows follow
    each other.

    Attributes:
        units, calendar: The names of the units, and every period in order.
        flat: The long frame, sorted by unit and period.
        unit_of, period_of, row_of: For each of its rows: the unit's number, the period's, and the row of the sample.
        is_dated: Whether the data say which period a row is in. If not, each unit's rows are counted from 1.
    """

    design_type = UnitDesign

    def __init__(self, frame: pd.DataFrame, units: pd.Index, periods: pd.Index | None) -> None:
        if units.hasnans:
            raise InputError(
                f"Row {units.isna().argmax() + 1} has no {units.name or 'unit'}: fill it in, or remove it."
            )
        if not len(frame):
            raise InputError("The data have no rows.")
        units = _whole(pd.Index(np.asarray(units), name=units.name, tupleize_cols=False))
        codes, names = pd.factorize(units.astype(str) if units.inferred_type.startswith("mixed") else units, sort=True)
        self.units, self.is_dated = pd.Index(names, name=units.name or "unit"), periods is not None
        if periods is None:
            periods = pd.Index(pd.Series(codes).groupby(codes).cumcount() + 1, name="period")
        self.calendar, self.is_grid = _calendar(periods)
        places = self.calendar.get_indexer(periods)
        order = np.lexsort((places, codes))
        self._hold(frame.iloc[order], codes[order], places[order])

    @classmethod
    def of(cls, data: Any, by: str | None, dates: str | None) -> Self | None:
        """The table of a long frame, or None if no `by` is given and the data have no (unit, period) index."""
        if by is None and (not isinstance(data, pd.DataFrame) or dates == "none" or unit_level(data) is None):
            return None
        frame = as_frame(data)
        units, rest = _units_in(frame, unit_level(frame) if by is None else by)  # ty: ignore[invalid-argument-type]
        is_index = frame.index.nlevels == 2 and rest.index.nlevels == 1 and rest.index.dtype.kind in "iuf"
        periods = periods_of_units(rest, pd.factorize(units)[0], dates) if len(rest.columns) and len(rest) else None
        if periods is None and is_index and dates is None:
            periods = periods_of_units(rest.rename_axis("period"), pd.factorize(units)[0], "period")
        return cls(frame, units, periods)

    @classmethod
    def restored(
        cls, frame: pd.DataFrame, units: pd.Index, calendar: pd.Index, flags: list[bool], codes: list[list[int]]
    ) -> Self:
        """The table with these `units`, `calendar`, `is_dated` and `is_grid`, and `unit_of` and `period_of`."""
        table = cls.__new__(cls)
        table.units, table.calendar, (table.is_dated, table.is_grid) = units, calendar, flags
        table._hold(frame, *np.array(codes, int))
        return table

    def _hold(self, frame: pd.DataFrame, unit_of: np.ndarray, period_of: np.ndarray) -> None:
        self.unit_of, self.period_of = unit_of, period_of
        self.edges = np.searchsorted(unit_of, np.arange(len(self.units) + 1))
        self.starts = period_of[np.minimum(self.edges[:-1], len(frame) - 1)]
        self.row_of = period_of - self.starts[unit_of] if self.is_grid else np.arange(len(frame)) - self.edges[unit_of]
        self.samples, self.length = len(self.units), int(self.row_of.max()) + 1
        if self.samples * self.length > MOST_CELLS:
            raise InputError(
                f"{self.samples:,} units times {self.length:,} periods exceed the limit of {MOST_CELLS:,}."
            )
        self.flat = FrameTable(frame.set_axis(self.labels(unit_of, period_of)), "none", accepted=0)
        self.names, self._columns = self.flat.names, {}

    def labels(self, units: np.ndarray, periods: np.ndarray) -> pd.MultiIndex:
        """The index of rows with these numbers of units and periods."""
        names = [self.units.name, self.calendar.name or "period"]
        return pd.MultiIndex([self.units, self.calendar], [units, periods], names=names, verify_integrity=False)

    def by_row(self, values: np.ndarray, filler: float = np.nan) -> np.ndarray:
        """Values for the rows of `flat`, shaped (time, unit)."""
        spread = np.full((self.length, len(self.units)), filler)
        spread[self.row_of, self.unit_of] = values
        return spread

    @property
    def periods(self) -> np.ndarray:
        """(time, unit): each row's place in the calendar. Off a grid, it is -1 past a unit's last row."""
        return self.starts + np.arange(self.length)[:, None] if self.is_grid else self.by_row(self.period_of, -1)

    @property
    def counts_time(self) -> bool:
        return self.flat.counts_time

    def column(self, name: str, samples: np.ndarray) -> np.ndarray:
        if name == "time" and self.counts_time:
            return self.periods[:, samples] + 1.0 if self.is_grid else np.arange(1.0, self.length + 1)[:, None]
        if name not in self._columns:
            self._columns[name] = self.by_row(self.flat.column(name, np.zeros(1, int))[:, 0])
        return self._columns[name][:, samples]

    def dummies(self, name: str) -> list[str]:
        return self.flat.dummies(name)

    def weights_by_date(self, weights: list[tuple[Any, float, str]]) -> np.ndarray:
        by_period = np.ones(len(self.calendar))
        for date, weight, option in weights:
            by_period[rows_named(self.calendar, date, option)] = weight
        return self.by_row(by_period[self.period_of], 1.0)

    def _set_aside(self) -> np.ndarray:
        return self.set_aside(np.arange(len(self.units)))[self.row_of, self.unit_of]

    def check(self, names: Collection[str], in_order: bool) -> None:
        self.flat.check_codes(names, self._set_aside())
        if in_order and self.is_grid and len(seen := np.unique(self.period_of)) < 2 / 3 * len(self.calendar):
            periods = ", ".join(period_labels(self.calendar, seen[:5]))
            raise InputError(
                f"The periods are unevenly spaced ({periods}, ..., {label(self.calendar[-1])}), so one step is "
                'unclear: number them, or pass dates="none" to take each unit\'s rows as they stand.'
            )
        if not (in_order and isinstance(self.calendar, pd.DatetimeIndex)):
            return
        if self.is_grid:
            if fault := spacing_fault(self.calendar):
                raise InputError(fault)
            return
        gaps = np.where(np.diff(self.unit_of) == 0, gaps_in_days(self.calendar[self.period_of]), np.nan)
        usual = np.nanmedian(gaps) if np.isfinite(gaps).any() else 0
        if (skips := gaps > (1.6 * usual if usual > 6 else max(LONGEST_CLOSURE, 20 * usual))).any():
            row = int(skips.argmax())
            raise InputError(
                f"The dates skip {gaps[row]:,.0f} days after {self.place(self.row_of[row], self.unit_of[row])}: "
                'add the missing rows, left empty, or pass dates="none" to take each unit\'s rows as they stand.'
            )

    def without_holidays(self, names: Collection[str]) -> Self:
        """In daily data, a unit's empty rows are its holidays."""
        one_empty = np.arange(len(self.calendar)) == len(self.calendar) // 2
        if self.is_grid or not holidays(self.calendar, one_empty).any():
            return self
        columns = [self.flat.column(name, np.zeros(1, int))[:, 0] for name in names if name in self.names]
        kept = ~np.isnan(columns).any(0) | self._set_aside() if columns else np.ones(1, bool)
        if kept.all() or not kept.any():
            return self
        table = copy.copy(self)
        table._hold(self.flat.frame[kept], self.unit_of[kept], self.period_of[kept])
        table.holidays = self.holidays + int((~kept).sum())
        if self.weighting is not None and self.weighting.by_date is not None:
            by_date = table.by_row(self.weighting.by_date[self.row_of, self.unit_of][kept], 1.0)
            table.weighting = self.weighting._replace(by_date=by_date)
        return table

    def only(self, kept: np.ndarray) -> Self:
        """The table of the flagged units."""
        table, rows = copy.copy(self), kept[self.unit_of]
        table.units = self.units[kept]
        table._hold(self.flat.frame[rows], (np.cumsum(kept) - 1)[self.unit_of[rows]], self.period_of[rows])
        if self.weighting is not None and self.weighting.by_date is not None:
            table.weighting = self.weighting._replace(by_date=self.weighting.by_date[: table.length, kept])
        return table

    def number_of(self, unit: Any) -> int:
        """The position of the unit with this name."""
        if unit not in self.units:
            raise InputError(f"There is no {self.units.name} {unit!r}.")
        return int(self.units.get_loc(unit))  # ty: ignore[invalid-argument-type]

    def rows_of(self, sample: int) -> pd.DataFrame:
        """One unit's rows, by period."""
        own = slice(self.edges[sample], self.edges[sample + 1])
        return self.flat.frame.iloc[own].set_axis(self.calendar[self.period_of[own]])

    def table_of(self, sample: int) -> FrameTable:
        """One unit's rows as a series. On a grid it starts when the panel does, so that `time` is the same."""
        own = np.arange(self.edges[sample], self.edges[sample + 1])
        periods, lead, rows = self.period_of[own], 0, own
        if self.is_grid:
            lead, rows = self.starts[sample], np.full(periods[-1] + 1, -1)
            rows[periods] = own
        frame = self.rows_of(sample)
        table = UnitTable(frame.reindex(self.calendar[: len(rows)]) if self.is_grid else frame, self.flat, rows)
        if self.weighting is None or self.weighting.by_date is None:
            return table.with_weighting(self.weighting)
        by_date = np.pad(self.weighting.by_date[:, sample : sample + 1], [(lead, 0), (0, 0)], constant_values=1)
        return table.with_weighting(self.weighting._replace(by_date=by_date))

    def place(self, row: int, sample: int) -> str:
        period = min(self.periods[row, sample], len(self.calendar) - 1)
        return f"{period_labels(self.calendar, [period])[0]} of {self.units.name} {self.units[sample]}"

    def mention(self, sample: int) -> str:
        return f" in {self.units.name} {self.units[sample]}"
