"""Named columns of numbers, from one frame or from a batch of samples."""

import contextlib
import copy
import difflib
import numbers
import re
import unicodedata
from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxswitch.data.dates import ordering_of, panel_in
from jaxswitch.data.numbers import first_mistyped, missing_code
from jaxswitch.data.periods import holidays, label, spacing_fault
from jaxswitch.errors import InputError


def loosely(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name)).casefold()


def source_of(name: str) -> str:
    """The column behind a variable, which for a dummy is its category."""
    return dummy[1] if (dummy := re.fullmatch(r"C\((.*?)\)\[.*\]", name)) else name


def unmasked(values: Any) -> np.ndarray:
    """With NaN where NumPy masks a value."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], np.ma.MaskedArray):
        values = np.ma.asarray(values)
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "fiub":
        return np.ma.filled(values.astype(float), np.nan)
    return np.asarray(values)


def _code_found(name: str, code: float, place: str) -> InputError:
    return InputError(
        f"Column {name!r} holds {code:.7g}{place}, which looks like a code for a missing value: replace it by NaN, "
        f'or read the file with missing={code:.7g} (--missing {code:.7g}); missing="none" keeps it as a number.'
    )


def _is_array(data: Any) -> bool:
    """Of one sample: y, then perhaps the columns x1, x2, ..."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], numbers.Real)
    return hasattr(data, "__array__") and (np.ndim(data) == 1 or (np.ndim(data) == 2 and len(data) >= data.shape[1]))


def as_frame(data: Any) -> pd.DataFrame:
    """One sample as a frame."""
    if isinstance(data, pd.Series):
        data = data.to_frame(name="y" if data.name is None else data.name)
    elif isinstance(data, Mapping):
        shapes = {name: np.shape(values) for name, values in data.items()}
        if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
            raise InputError(f"The columns must be flat and of one length (a batch goes to fit_many); got {shapes}.")
        data = pd.DataFrame({name: v if isinstance(v, pd.Series) else unmasked(v) for name, v in data.items()})
    elif hasattr(data, "to_pandas") and not isinstance(data, pd.DataFrame):
        return as_frame(data.to_pandas())
    elif not isinstance(data, pd.DataFrame) and _is_array(data):
        data = data if isinstance(data, np.ma.MaskedArray) and data.dtype.names else unmasked(data)
        names = None if data.dtype.names else ["y", *(f"x{i}" for i in range(1, data[:1].size))]
        data = pd.DataFrame(data, columns=names)
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"The data must be a data frame or a dict of columns; got {type(data).__name__}.")
    return data


class DataTable:
    """Columns shaped (time, sample). A column that all samples share has one sample."""

    names: list[str]
    length: int
    samples: int
    is_batch = True
    first = 0  # the first sample's number, which its bootstrap draws depend on
    design_type: Any = None  # a kind of Design that its columns need
    weighting: Any = None  # of `frames.weights`
    reordered = False  # whether the rows were given out of time order
    reshaped = False  # by `read`
    holidays = 0  # how many empty trading days were left out

    def check(self, names: Collection[str], in_order: bool) -> None:
        """Refuse a panel, codes for missing values in these columns, and if the rows must be `in_order`, any doubt."""

    def without_holidays(self, names: Collection[str]) -> Self:
        """In daily data, as if the file had no row for a day on which one of these columns is empty."""
        return self

    @property
    def indexes(self) -> list[pd.Index]:
        """The rows' labels: for all the samples, or for each."""
        return [pd.RangeIndex(self.length)]

    def set_aside(self, samples: np.ndarray) -> np.ndarray:
        """Flag the rows that are excluded or have weight 0, shaped (time, sample)."""
        if self.weighting is None:
            return np.zeros((self.length, len(samples)), bool)
        return self.weighting.of_rows(self, samples, lags=()) == 0

    def with_weighting(self, weighting: Any) -> Self:
        table = copy.copy(self)
        table.weighting = weighting
        return table

    @property
    def counts_time(self) -> bool:
        """Whether the term time is the row's number, and not a column of the data."""
        return "time" not in self.names

    def resolve(self, name: str) -> str:
        """The column that a formula means by `name`, whatever its letter case, accents and spaces."""
        close = [name] * self.names.count(name) or [n for n in self.names if loosely(n) == loosely(name) != ""]
        if len(close) > 1:
            raise InputError(f"Several columns match the name {name!r}: {', '.join(map(repr, close))}.")
        if close or name == "time":
            return close[0] if close else name
        guess = difflib.get_close_matches(name, self.names, n=1)
        listing = ", ".join(map(repr, self.names[:12])) + ", ..." * (len(self.names) > 12)
        advice = f"did you mean {guess[0]!r}?" if guess else f"the columns are {listing or 'none'}."
        turned = " Time ran across the page: reshape=False (--no-reshape) keeps the file's own columns." * self.reshaped
        raise InputError(f"The data have no column {name!r}; {advice}{turned}")

    def column(self, name: str, samples: np.ndarray) -> np.ndarray:
        if name not in self.names:
            return np.arange(1.0, self.length + 1)[:, None]
        return self._numbers(name, samples)

    def _numbers(self, name: str, samples: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def place(self, row: int, sample: int) -> str:
        """Where a value is, in words."""
        return f"row {row} of sample {sample}"

    def mention(self, sample: int) -> str:
        return f" in sample {sample}"

    def among(self, affected: np.ndarray) -> str:
        return f" in {affected.sum()} of {self.samples} samples" * self.is_batch

    def dummies(self, name: str) -> list[str]:
        """Add a 0/1 column for each level of a category, and return their names."""
        raise InputError(f"fit_many does not expand C({name}): pass its dummies as columns.")


class FrameTable(DataTable):
    is_batch = False

    def __init__(self, data: Any, dates: str | None = None, accepted: int = 0) -> None:
        """The first `accepted` rows are those of an earlier fit, and are not questioned again."""
        self._ordering = ordering_of(as_frame(data), dates)
        self.frame, self.reordered = self._ordering[:2]
        self.names, self.length, self.samples = [str(name) for name in self.frame.columns.tolist()], len(self.frame), 1
        self.accepted, self.reshaped, self._read = accepted, bool(self.frame.attrs.get("reshaped")), {}

    def _order_fault(self) -> str | None:
        if self.frame.attrs.get("dates") == "none":
            return None if self.accepted else panel_in(self.frame)
        dated = isinstance(self.frame.index, pd.DatetimeIndex)
        return self._ordering.doubt or (spacing_fault(self.frame.index, self.accepted) if dated else None)

    def check(self, names: Collection[str], in_order: bool) -> None:
        self.check_order(in_order)
        self.check_codes(names, self.set_aside(np.array([0]))[:, 0])

    def check_order(self, in_order: bool) -> None:
        """Refuse a panel with dates, and with `in_order` any rows that may not be consecutive periods."""
        if (in_order or self._ordering.is_dated_panel) and (fault := self._order_fault()):
            raise InputError(fault)

    def check_codes(self, names: Collection[str], set_aside: np.ndarray) -> None:
        """Refuse an undeclared missing-value code in these columns, except in the rows flagged by `set_aside`."""
        if self.frame.attrs.get("missing") == "none":
            return
        for name in names:
            if name not in self.names or self._series(name).dtype.kind not in "fiu":
                continue
            values = np.where(set_aside, np.nan, self.column(name, np.array([0]))[:, 0])
            code = missing_code(values)
            if code is not None and (row := int((values == code).argmax())) >= self.accepted:
                raise _code_found(name, code, f" at {self.place(row, 0)}")

    def without_holidays(self, names: Collection[str]) -> Self:
        is_holiday = self.holiday_rows(names, self.set_aside(np.array([0]))[:, 0])
        return self.drop_holidays(is_holiday)

    def holiday_rows(self, names: Collection[str], set_aside: np.ndarray) -> np.ndarray:
        """Flag the holidays, shaped (time,). A row that is set aside, or that an earlier fit accepted, is never one."""
        empty = np.zeros(self.length, bool)
        if not isinstance(self.frame.index, pd.DatetimeIndex):
            return empty
        for name in names:
            if name in self.names:
                values = self._read[name][:, 0] if name in self._read else self._series(name)
                empty |= np.asarray(pd.isna(values))
        is_holiday = holidays(self.frame.index, empty) & ~set_aside
        is_holiday[: self.accepted] = False
        return is_holiday

    def drop_holidays(self, is_holiday: np.ndarray) -> Self:
        """Return the table without the flagged rows, and without their weights."""
        if not is_holiday.any():
            return self
        table = copy.copy(self)
        table.frame = self.frame[~is_holiday]
        table._read = {name: values[~is_holiday] for name, values in self._read.items()}
        table.length, table.holidays = len(table.frame), self.holidays + int(is_holiday.sum())
        if self.weighting is not None:
            table.weighting = self.weighting.without([is_holiday])
        return table

    @property
    def indexes(self) -> list[pd.Index]:
        return [self.frame.index]

    @property
    def counts_time(self) -> bool:
        return "time" not in self.names or self._series("time").dtype.kind in "mM"

    def _series(self, name: str) -> pd.Series:
        return self.frame[self.frame.columns.tolist()[self.names.index(name)]]

    def _numbers(self, name: str, samples: np.ndarray) -> np.ndarray:
        if name not in self._read:
            self._read[name] = self._converted(name)
        return self._read[name]

    def _converted(self, name: str) -> np.ndarray:
        series = self._series(name)
        if series.dtype.kind in "mMc":
            if name == "time":
                return np.arange(1.0, self.length + 1)[:, None]
            raise InputError(
                f"Column {name!r} holds {series.dtype} values, not real numbers; the term time is a trend."
            )
        if series.dtype.kind not in "fiub":
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
            if (text := np.flatnonzero(parsed.isna() & series.notna())).size:
                row = int(text[0]) if (mistyped := first_mistyped(series.tolist())) is None else mistyped
                raise InputError(
                    f"Column {name!r} holds {series.iloc[row]!r} at {self.place(row, 0)}, which is not a "
                    f"number; correct it, or write C({name}) if the column is a category."
                )
            series = parsed
        return series.to_numpy(float, na_value=np.nan)[:, None]

    def place(self, row: int, sample: int) -> str:
        name = label(self.frame.index[row])
        return f"row {row}" if name == str(row) else f"row {row} ({name})"

    def mention(self, sample: int) -> str:
        return ""

    def dummies(self, name: str) -> list[str]:
        categories = pd.Categorical(self._series(name)).remove_unused_categories()
        if len(categories.categories) > 100:
            raise InputError(f"C({name}) has {len(categories.categories)} levels; the limit is 100.")
        if len(categories.categories) < 2:
            raise InputError(f"C({name}) has only one level: leave it out.")
        names = [f"C({name})[{f'{v:g}' if isinstance(v, float) else v}]" for v in categories.categories]
        for code, dummy in enumerate(names):
            self._read[dummy] = np.where(categories.codes < 0, np.nan, categories.codes == code)[:, None]
        self.names += [dummy for dummy in names if dummy not in self.names]
        return names


class ArraysTable(DataTable):
    """A dict of (sample, time) arrays."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._arrays = {str(name): np.atleast_2d(unmasked(values)) for name, values in data.items()}
        shapes = {name: values.shape for name, values in self._arrays.items()}
        self.names, (self.samples, self.length, *_) = list(shapes), max(shapes.values(), default=(0, 0))
        for name, values in self._arrays.items():
            if values.shape not in ((self.samples, self.length), (1, self.length)):
                raise InputError(
                    f"Each array must be (samples, time), or (time,) if all samples share it; got {shapes}."
                )
            if values.dtype.kind not in "fiub":
                raise InputError(f"Column {name!r} holds {values.dtype} values, not real numbers.")

    def check(self, names: Collection[str], in_order: bool) -> None:
        set_aside = None if self.weighting is None else self.set_aside(np.arange(self.samples)).T
        for name in names:
            if name not in self.names:
                continue
            values = self._arrays[name].astype(float, copy=False)
            if set_aside is not None:
                values = np.where(set_aside, np.nan, values)
            if (code := missing_code(values)) is not None:
                raise _code_found(name, code, self.mention(int((values == code).any(1).argmax())))

    def _numbers(self, name: str, samples: np.ndarray) -> np.ndarray:
        values = self._arrays[name]
        return np.ascontiguousarray((values[samples] if len(values) > 1 else values).T, float)


@contextlib.contextmanager
def _in_sample(sample: int) -> Generator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In sample {sample}: {error}") from None


class FramesTable(DataTable):
    """A list of frames, which may differ in length."""

    def __init__(self, frames: Sequence[Any], dates: str | None) -> None:
        self._tables = [FrameTable(frame, dates) for frame in frames]
        self.names, self.samples = self._tables[0].names if frames else [], len(frames)
        self.length = max((table.length for table in self._tables), default=0)
        self.reordered = any(table.reordered for table in self._tables)

    def _set_aside_in(self, sample: int) -> np.ndarray:
        """Flag the rows of one frame that are set aside, shaped (that frame's length,)."""
        return self.set_aside(np.array([sample]))[: self._tables[sample].length, 0]

    def check(self, names: Collection[str], in_order: bool) -> None:
        for sample, table in enumerate(self._tables):
            set_aside = self._set_aside_in(sample)
            with _in_sample(sample):
                columns = [table.resolve(name) for name in names]
                table.check_order(in_order)
                table.check_codes(columns, set_aside)

    def without_holidays(self, names: Collection[str]) -> Self:
        is_holiday = [
            table.holiday_rows([table.resolve(name) for name in names], self._set_aside_in(sample))
            for sample, table in enumerate(self._tables)
        ]
        if not any(flags.any() for flags in is_holiday):
            return self
        batch = copy.copy(self)
        batch._tables = [table.drop_holidays(flags) for table, flags in zip(self._tables, is_holiday)]
        batch.length = max(table.length for table in batch._tables)
        if self.weighting is not None:
            batch.weighting = self.weighting.without(is_holiday)
        return batch

    @property
    def indexes(self) -> list[pd.Index]:
        return [table.frame.index for table in self._tables]

    def _numbers(self, name: str, samples: np.ndarray) -> np.ndarray:
        values = np.full((self.length, len(samples)), np.nan)
        for position, sample in enumerate(samples):
            table = self._tables[sample]
            with _in_sample(sample):
                values[: table.length, position] = table.column(table.resolve(name), samples)[:, 0]
        return values


def batch_table(data: Any, dates: str | None = None) -> DataTable:
    if isinstance(data, DataTable):
        return data
    if not isinstance(data, Mapping | list | tuple):
        raise InputError(f"A batch is a dict of (samples, time) arrays or a list of frames; got {type(data).__name__}.")
    table = ArraysTable(data) if isinstance(data, Mapping) else FramesTable(data, dates)
    if table.samples == 0:
        raise InputError("The batch holds no samples.")
    return table


def table_of(data: Any, dates: str | None) -> DataTable:
    """A list, or a dict with a two-dimensional array, is a batch."""
    arrays = isinstance(data, Mapping) and any(np.ndim(values) == 2 for values in data.values())
    return (
        batch_table(data, dates)
        if arrays or (isinstance(data, list | tuple | DataTable) and not _is_array(data))
        else FrameTable(data, dates)
    )
