"""Named columns of numbers, from one frame or from a batch of samples."""

import contextlib
import copy
import difflib
import re
import unicodedata
from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxswitch.data.dates import ordering_of, panel_in
from jaxswitch.data.frames import as_frame, is_sample_array, unmasked
from jaxswitch.data.missing_codes import may_hold_code, missing_code
from jaxswitch.data.numbers import first_mistyped
from jaxswitch.data.periods import holidays, label, rows_named, spacing_fault
from jaxswitch.errors import InputError


def normalised_name(name: str) -> str:
    """Return a column's name without its letter case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name)).casefold()


def source_of(name: str) -> str:
    """Return the data column behind a variable: v for the dummy "C(v)[level]", and otherwise the name itself."""
    return dummy[1] if (dummy := re.fullmatch(r"C\((.*?)\)\[.*\]", name)) else name


def _code_error(name: str, code: float, place: str) -> InputError:
    return InputError(
        f"Column {name!r} holds {code:.7g}{place}, which looks like a code for a missing value: replace it by NaN, "
        f'or read the file with missing={code:.7g} (--missing {code:.7g}); missing="none" keeps it as a number.'
    )


class DataTable:
    """The base class of tables, which hand out named columns as float arrays shaped (time, sample).

    A column that all samples share is shaped (time, 1).
    """

    names: list[str]
    length: int
    samples: int
    is_batch = True
    first = 0  # the first sample's number, on which its bootstrap draws depend
    design_type: Any = None  # the subclass of Design that these columns need, if any
    weighting: Any = None  # a `Weighting`, if any rows are weighted or excluded
    reordered = False  # whether the rows were given out of time order
    reshaped = False  # whether `read` turned time that ran across the page
    holidays = 0  # how many empty trading days were left out

    def check(self, names: Collection[str], in_order: bool) -> None:
        """Refuse a panel, and undeclared missing-value codes in these columns outside the rows that are set aside.

        With `in_order`, also refuse rows that may not be consecutive periods.
        """

    def without_holidays(self, names: Collection[str]) -> Self:
        """Return the table without its holidays: in daily data, the days on which one of these columns is empty."""
        return self

    @property
    def indexes(self) -> list[pd.Index]:
        """The row labels: one index that all samples share, or one index per sample."""
        return [pd.RangeIndex(self.length)]

    def set_aside(self, samples: np.ndarray) -> np.ndarray:
        """Flag the rows that are excluded or have weight 0, shaped (time, sample)."""
        if self.weighting is None:
            return np.zeros((self.length, len(samples)), bool)
        return self.weighting.of_rows(self, samples, lags=()) == 0

    def weights_by_date(self, weights: list[tuple[Any, float, str]]) -> np.ndarray:
        """Return weights shaped (time, 1 or sample), from triples of a date, its weight and the option that gave it."""
        by_row = np.ones((self.length, len(self.indexes)))
        for sample, index in enumerate(self.indexes):
            for date, weight, option in weights:
                by_row[rows_named(index, date, option), sample] = weight
        return by_row

    def table_of(self, sample: int) -> "FrameTable":
        """Return one sample of a batch as a series."""
        raise InputError("The samples of this batch cannot be taken out one by one.")

    def _weighting_of(self, sample: int) -> Any:
        if self.weighting is None:
            return None
        return type(self.weighting)(
            *(w[:, [sample % w.shape[1]]] if isinstance(w, np.ndarray) else w for w in self.weighting)
        )

    def with_weighting(self, weighting: Any) -> Self:
        table = copy.copy(self)
        table.weighting = weighting
        return table

    @property
    def counts_time(self) -> bool:
        """Whether the term `time` means the row number, because the data have no such column of numbers."""
        return "time" not in self.names

    def resolve(self, name: str) -> str:
        """Return the column that a formula means by `name`.

        Without an exact match, letter case, accents, spaces and punctuation are ignored. "time" needs no column.
        """
        matches = [column for column in self.names if column == name]
        if not matches and (key := normalised_name(name)):
            matches = [column for column in self.names if normalised_name(column) == key]
        if len(matches) > 1:
            raise InputError(f"Several columns match the name {name!r}: {', '.join(map(repr, matches))}.")
        if matches:
            return matches[0]
        if name == "time":
            return name
        if guesses := difflib.get_close_matches(name, self.names, n=1):
            advice = f"did you mean {guesses[0]!r}?"
        else:
            listing = ", ".join(map(repr, self.names[:12])) + (", ..." if len(self.names) > 12 else "")
            advice = f"the columns are {listing or 'none'}."
        if self.reshaped:
            advice += " Time ran across the page: reshape=False (--no-reshape) keeps the file's own columns."
        raise InputError(f"The data have no column {name!r}; {advice}")

    def column(self, name: str, samples: np.ndarray) -> np.ndarray:
        """Return a resolved column for these samples, shaped (time, sample) or (time, 1). "time" may be the trend."""
        if name not in self.names:
            return np.arange(1.0, self.length + 1)[:, None]
        return self._numbers(name, samples)

    def _numbers(self, name: str, samples: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def place(self, row: int, sample: int) -> str:
        """Describe where a value is, for an error message."""
        return f"row {row} of sample {sample}"

    def mention(self, sample: int) -> str:
        """Return a phrase such as " in sample 3" for a message, which is empty unless the table is a batch."""
        return f" in sample {sample}"

    def among(self, affected: np.ndarray) -> str:
        """Return a phrase that counts the flagged samples, which is empty unless the table is a batch."""
        return f" in {affected.sum()} of {self.samples} samples" if self.is_batch else ""

    def dummies(self, name: str) -> list[str]:
        """Add a 0/1 column for each level of a category, and return their names."""
        raise InputError(f"fit_many does not expand C({name}): pass its dummies as columns.")


class FrameTable(DataTable):
    """One sample, kept as a data frame in time order."""

    is_batch = False

    def __init__(self, data: Any, dates: str | None = None, accepted: int = 0) -> None:
        """The first `accepted` rows belong to an earlier fit, and are not checked again."""
        self._ordering = ordering_of(as_frame(data), dates)
        self.frame, self.reordered = self._ordering.frame, self._ordering.moved
        self.names = [str(name) for name in self.frame.columns.tolist()]
        self.length, self.samples = len(self.frame), 1
        self.accepted = accepted
        self.reshaped = bool(self.frame.attrs.get("reshaped"))
        self._column_cache: dict[str, np.ndarray] = {}

    def _order_fault(self) -> str | None:
        """Return the reason why the rows may not be consecutive periods, or None."""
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
        exempt = set_aside | (self.frame.attrs.get("missing") == "none")
        for name in names:
            if name not in self.names or self._series(name).dtype.kind not in "fiu":
                continue
            values = np.where(exempt, np.nan, self.column(name, np.array([0]))[:, 0])
            code = missing_code(values)
            if code is not None and (row := int((values == code).argmax())) >= self.accepted:
                raise _code_error(name, code, f" at {self.place(row, 0)}")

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
                values = self._column_cache[name][:, 0] if name in self._column_cache else self._series(name)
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
        table._column_cache = {name: values[~is_holiday] for name, values in self._column_cache.items()}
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
        if name not in self._column_cache:
            self._column_cache[name] = self._as_floats(name)
        return self._column_cache[name]

    def _as_floats(self, name: str) -> np.ndarray:
        series = self._series(name)
        if series.dtype.kind in "mMc":
            if name == "time":
                return np.arange(1.0, self.length + 1)[:, None]
            raise InputError(
                f"Column {name!r} holds {series.dtype} values, not real numbers; the term time is a trend."
            )
        if series.dtype.kind not in "fiub":
            parsed = pd.to_numeric(series.astype(object), errors="coerce")
            if (unparsed := np.flatnonzero(parsed.isna() & series.notna())).size:
                mistyped = first_mistyped(series.tolist())
                row = int(unparsed[0]) if mistyped is None else mistyped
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
            self._column_cache[dummy] = np.where(categories.codes < 0, np.nan, categories.codes == code)[:, None]
        self.names += [dummy for dummy in names if dummy not in self.names]
        return names


def _by_sample(values: Any) -> Any:
    """The values as a (sample, time) array. A JAX array of that shape is left on its device."""
    is_jax_array = hasattr(values, "addressable_shards")  # this module does not import JAX
    return values if is_jax_array and values.ndim == 2 else np.atleast_2d(unmasked(values))


class ArraysTable(DataTable):
    """A batch given as a dict of (sample, time) arrays. It has no dates, and so no holidays."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.arrays = {str(name): _by_sample(values) for name, values in data.items()}
        shapes = {name: values.shape for name, values in self.arrays.items()}
        self.names = list(shapes)
        self.samples, self.length, *_ = max(shapes.values(), default=(0, 0))
        for name, values in self.arrays.items():
            if values.shape not in ((self.samples, self.length), (1, self.length)):
                raise InputError(
                    f"Each array must be (samples, time), or (time,) if all samples share it; got {shapes}."
                )
            if values.dtype.kind not in "fiub":
                raise InputError(f"Column {name!r} holds {values.dtype} values, not real numbers.")

    def check(self, names: Collection[str], in_order: bool) -> None:
        set_aside = None if self.weighting is None else self.set_aside(np.arange(self.samples)).T
        for name in names:
            if name not in self.names or (set_aside is None and not may_hold_code(self.arrays[name])):
                continue
            values = np.asarray(self.arrays[name], float)
            if set_aside is not None:
                values = np.where(set_aside, np.nan, values)
            if (code := missing_code(values)) is not None:
                raise _code_error(name, code, self.mention(int((values == code).any(1).argmax())))

    def table_of(self, sample: int) -> FrameTable:
        columns = {name: np.asarray(values[sample % len(values)]) for name, values in self.arrays.items()}
        return FrameTable(columns, "none", accepted=self.length).with_weighting(self._weighting_of(sample))

    def _numbers(self, name: str, samples: np.ndarray) -> np.ndarray:
        values = np.asarray(self.arrays[name])
        return np.ascontiguousarray((values[samples] if len(values) > 1 else values).T, float)


@contextlib.contextmanager
def _naming_sample(sample: int) -> Generator[None]:
    """Prefix the message of any InputError with the sample's number."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In sample {sample}: {error}") from None


class FramesTable(DataTable):
    """A batch given as a list of frames. Those shorter than the longest are padded with NaN at the end."""

    def __init__(self, frames: Sequence[Any], dates: str | None) -> None:
        self._tables = [FrameTable(frame, dates) for frame in frames]
        self.names = self._tables[0].names if frames else []
        self.samples = len(frames)
        self.length = max((table.length for table in self._tables), default=0)
        self.reordered = any(table.reordered for table in self._tables)

    def table_of(self, sample: int) -> FrameTable:
        return self._tables[sample].with_weighting(self._weighting_of(sample))

    def _set_aside_in(self, sample: int) -> np.ndarray:
        """Flag the rows of one frame that are set aside, shaped (that frame's length,)."""
        return self.set_aside(np.array([sample]))[: self._tables[sample].length, 0]

    def check(self, names: Collection[str], in_order: bool) -> None:
        for sample, table in enumerate(self._tables):
            set_aside = self._set_aside_in(sample)
            with _naming_sample(sample):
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
            with _naming_sample(sample):
                values[: table.length, position] = table.column(table.resolve(name), samples)[:, 0]
        return values


def batch_table(data: Any, dates: str | None = None) -> DataTable:
    """Return the table of a batch, from a dict of (sample, time) arrays or a list of frames."""
    if isinstance(data, DataTable):
        return data
    if not isinstance(data, Mapping | list | tuple):
        raise InputError(f"A batch is a dict of (samples, time) arrays or a list of frames; got {type(data).__name__}.")
    table = ArraysTable(data) if isinstance(data, Mapping) else FramesTable(data, dates)
    if table.samples == 0:
        raise InputError("The batch holds no samples.")
    return table


def table_of(data: Any, dates: str | None) -> DataTable:
    """Return a table of one sample, or of a batch if `data` is a list of frames or a dict with a 2-D array."""
    is_dict_batch = isinstance(data, Mapping) and any(np.ndim(values) == 2 for values in data.values())
    if is_dict_batch or (isinstance(data, list | tuple | DataTable) and not is_sample_array(data)):
        return batch_table(data, dates)
    return FrameTable(data, dates)
