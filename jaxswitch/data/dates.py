"""Finds the dates that order a frame's rows, wherever they stand, and tells a series from a panel."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.data.periods import label, period_of, spacing_fault, usual_gap
from jaxswitch.data.spellings import (
    CERTAIN_NAMES,
    CLOCK,
    NAMES,
    OPTIONS,
    YEAR_NAMES,
    dates_in,
    from_labels,
    key_of,
    may_be_date,
    texts_of,
    time_of_day,
)
from jaxswitch.errors import InputError

# What joins a year to the number in each of these columns, to spell a date.
_PARTS_OF_YEAR = {"month": "-", "mon": "-", "mo": "-", "quarter": "Q", "qtr": "Q", "week": "W", "period": ":"}
_COUNTERS = ("time", "t", "period", "wave", "obs", *YEAR_NAMES)
_TIME_NAMES = {*NAMES, *_PARTS_OF_YEAR, *_COUNTERS, "hour", "minute"}
_ONE_UNIT = "keep one unit's rows, or give fit_many a list with a frame for each"
_MOSTLY = 0.6  # the share of distinct dates above which they label rows, and do not sort them into groups
Columns = list[pd.Index]  # the levels of a frame's index and then its columns, under their own names


class Ordering(NamedTuple):
    frame: pd.DataFrame  # indexed by date and oldest first, if it has a date of its own for each row
    moved: bool = False
    doubt: str | None = None  # why the rows may not follow each other in time
    is_panel: bool = False
    is_dated_panel: bool = False  # its periods are dates, and not numbers that may mean something else


class _Found(NamedTuple):
    dates: pd.Index
    name: object
    declared: bool  # by its name, or as the index, so that it is meant to order the rows
    spent: tuple[int, ...] = ()  # the positions of the columns that hold nothing else
    unsure: bool = False  # whether they are plain years, which could be a measurement


def in_time_order(frame: pd.DataFrame, dates: str | None = None) -> pd.DataFrame:
    return ordering_of(frame, dates).frame


def ordering_of(frame: pd.DataFrame, dates: str | None = None) -> Ordering:
    """`dates` is one of `OPTIONS` or a column's name. The argument is never modified."""
    if dates is not None and dates not in (*OPTIONS, *map(str, frame.columns), *frame.index.names):
        raise InputError(f"dates must be a column's name or one of {', '.join(OPTIONS)}, not {dates!r}.")
    option = dates or frame.attrs.get("dates")
    found = Ordering(frame) if option == "none" or frame.empty else _ordering(frame, option)
    if dates is not None and found.frame is frame and (dates == "none" or found.doubt):
        found = found._replace(frame=frame.copy(deep=False))
        found.frame.attrs["dates"] = dates  # so that a later fit honours the choice made on reading
    return found


def panel_in(frame: pd.DataFrame) -> str | None:
    """The refusal of rows that are to be taken as they stand, if they stack several units."""
    with contextlib.suppress(InputError):
        if not frame.empty and (found := _ordering(frame, None)).is_panel:
            return found.doubt
    return None


def _ordering(frame: pd.DataFrame, option: str | None) -> Ordering:
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.is_unique and option in (None, *OPTIONS):
        return _sorted(frame, _Found(frame.index, None, True))
    faults: list[str] = []
    distinct, repeated = [], []
    for found in _candidates(frame, option, faults):
        found = found if found.dates.is_unique else _with_clock(found, frame)
        if found.dates.is_unique and found.declared:
            return _sorted(frame, found)
        (distinct if found.dates.is_unique else repeated).append(found)
    periods = [each for each in repeated if each.declared] if distinct else repeated + _counters(frame)
    if (panel := _panel(frame, periods)) is not None:
        return panel
    if not distinct:
        _refuse_extra_rows(repeated)
        return Ordering(frame, doubt=_doubt(frame, repeated, faults))
    return _by_undeclared(frame, distinct, _doubt(frame, repeated, faults))


def _panel(frame: pd.DataFrame, periods: list[_Found]) -> Ordering | None:
    for found in periods:
        if (unit := _unit_of(frame, found.dates)) is not None:
            doubt = f"The data are a panel, with the same dates for each value of {unit}: {_ONE_UNIT}."
            return Ordering(frame, doubt=doubt, is_panel=True, is_dated_panel=isinstance(found.dates, pd.DatetimeIndex))
    return None


def _refuse_extra_rows(repeated: list[_Found]) -> None:
    """In a regular series, where no model may count a period twice."""
    for found in [each for each in repeated if not each.unsure and (each.declared or 0 in each.spent)]:
        days = found.dates.dropna().unique().sort_values()
        regular = len(days) < 3 or period_of(days) is not None or usual_gap(days) == 1
        if regular and len(days) > _MOSTLY * len(found.dates):
            raise InputError(_fault_in(found))


def _by_undeclared(frame: pd.DataFrame, distinct: list[_Found], doubt: str | None) -> Ordering:
    """Dates of birth are distinct too. These must agree, and be evenly spaced or in order if others raise `doubt`."""
    in_order = [each for each in distinct if each.dates.is_monotonic_increasing or each.dates.is_monotonic_decreasing]
    first, *others = in_order or distinct
    for other in [each for each in others if not np.array_equal(first.dates.argsort(), each.dates.argsort())]:
        names = f"{first.name!r} and {other.name!r}"
        return Ordering(frame, doubt=f"The dates in {names} put the rows in different orders: set dates to one name.")
    if doubt is None or first.dates.is_monotonic_increasing or spacing_fault(first.dates.sort_values()) is None:
        return _sorted(frame, first)
    return Ordering(frame, doubt=doubt)


def _fault_in(found: _Found) -> str:
    if found.dates.hasnans:
        return f"Row {found.dates.isna().argmax() + 1} has no date: fill it in, or remove the row."
    date = label(found.dates[found.dates.duplicated()][0])
    return f"The date {date} is repeated: keep one row for it, or if the data stack several units, {_ONE_UNIT}."


def _doubt(frame: pd.DataFrame, repeated: list[_Found], faults: list[str]) -> str | None:
    for found in repeated:
        # Numbers that repeat are a measurement after all, and one date throughout is that of the download.
        if found.dates.nunique() > 1 and not found.unsure:
            return _fault_in(found)
    for found in _counters(frame):
        if len(frame) > 3 and found.name is not None and (np.diff(found.dates) == -1).all():
            return f"Column {found.name!r} counts down: put the rows oldest first, or rename it if it is not the time."
    return faults[0] if faults else None


def _sorted(frame: pd.DataFrame, found: _Found) -> Ordering:
    if found.dates.hasnans:
        raise InputError(_fault_in(found))
    if found.spent:
        kept = np.delete(np.arange(frame.shape[1]), found.spent)
        frame = frame.iloc[:, 1:] if found.spent == (0,) else frame.iloc[:, kept]  # a slice is far quicker
    frame = frame if found.dates is frame.index else frame.set_axis(found.dates)
    moved = not frame.index.is_monotonic_increasing
    frame = frame.sort_index() if moved else frame
    return Ordering(frame if frame.index.name == "date" else frame.rename_axis("date"), moved)


def _levels(frame: pd.DataFrame) -> Columns:
    unlabelled = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    if frame.index.nlevels == 1:
        return [] if unlabelled else [frame.index]
    return [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]


def _column(frame: pd.DataFrame, position: int) -> pd.Index:
    values = pd.Index(frame.iloc[:, position], name=frame.columns[position], tupleize_cols=False)
    return (
        values.astype(values.categories.dtype)
        if isinstance(values, pd.CategoricalIndex) and not values.hasnans
        else values
    )


def _named(frame: pd.DataFrame, *keys: str) -> Columns:
    own = [_column(frame, i) for i, name in enumerate(frame.columns.tolist()) if key_of(name) in keys]
    return [level for level in _levels(frame) if key_of(level.name) in keys] + own


def _candidates(frame: pd.DataFrame, option: str | None, faults: list[str]) -> Iterator[_Found]:
    """The likeliest first: the index, columns with the name of a date, then any other.

    A column that is only in part dates adds to the `faults`, unless it is declared or comes first.
    """
    names, head = frame.columns.tolist(), frame.iloc[:5].to_numpy(object).T
    ranks = [NAMES.index(key) if key in NAMES else len(NAMES) for key in map(key_of, names)]
    has_name = min(ranks) < len(NAMES)
    sources: list[tuple[pd.Index | None, int]] = [(level, -1) for level in _levels(frame)]
    sources += [(None, position) for position in np.argsort(ranks, kind="stable").tolist()]
    picked = [each for each in sources if str(names[each[1]] if each[0] is None else each[0].name) == option]
    for level, position in picked or sources:
        named = (key_of(level.name) in NAMES) if level is not None else ranks[position] < len(NAMES)
        chosen = bool(picked) or (option in ("year.period", "excel") and (named or (position == 0 and not has_name)))
        if level is None and not (named or chosen or any(map(may_be_date, head[position]))):
            continue
        values = _column(frame, position) if level is None else level
        numeric = values.dtype.kind in "iuf"
        if level is frame.index and numeric and values.name is None and values.is_monotonic_increasing:
            continue  # row numbers, or years that need no sorting
        declared = named or chosen or (level is not None and not numeric)
        heads_rows = declared or (position == 0 and not numeric)
        try:
            parts = _with_parts_of_year(values, frame) if key_of(values.name) in YEAR_NAMES else None
            dates = dates_in(values, option, chosen=chosen) if parts is None else parts
            if dates is not None and dates.hasnans and not heads_rows:
                raise InputError(
                    f"Row {dates.isna().argmax() + 1} has no {values.name!r}: fill it in, or remove the row."
                )
        except InputError as error:
            if heads_rows and values.nunique(dropna=False) > _MOSTLY * len(values):
                raise
            faults.append(str(error))
        else:
            spent = level is None and parts is None and (not numeric or key_of(values.name) == "date")
            if dates is not None:
                sure = parts is not None or key_of(values.name) in (*CERTAIN_NAMES, *YEAR_NAMES)
                unsure = numeric and not (sure or chosen or values.to_numpy().max() >= 3000)
                yield _Found(dates, values.name, declared, (position,) * spent, unsure)


def _with_parts_of_year(years: pd.Index, frame: pd.DataFrame) -> pd.DatetimeIndex | None:
    part = next((each for key in _PARTS_OF_YEAR for each in _named(frame, key)), None)
    if part is None or not any(re.fullmatch(r"[12]\d{3}", year) for year in texts_of(years[:5])):
        return None
    joint = _PARTS_OF_YEAR[key_of(part.name)]
    labels = [f"{year}{joint if own.isdigit() else ' '}{own}" for year, own in zip(texts_of(years), texts_of(part))]
    for days in _named(frame, "day")[:1] if joint == "-" else []:
        labels = [f"{month}-{day}" for month, day in zip(labels, texts_of(days))]
    return from_labels(labels, f"columns {years.name!r} and {part.name!r}", "year.period")


def _with_clock(found: _Found, frame: pd.DataFrame) -> _Found:
    """Repeated days, with the time of day if another column has it."""
    for position, first in enumerate(frame.iloc[0].tolist()):
        if re.fullmatch(CLOCK, str(first).strip(), re.IGNORECASE):
            with contextlib.suppress(AttributeError, ValueError):  # not every cell is a time
                cells = (re.fullmatch(CLOCK, text, re.IGNORECASE) for text in texts_of(frame.iloc[:, position]))
                times = pd.TimedeltaIndex([time_of_day(cell.groupdict()) for cell in cells])  # ty: ignore
                return found._replace(dates=found.dates + times, spent=(*found.spent, position))
    for name, unit in (("hour", "h"), ("minute", "min")):
        for values in [each for each in _named(frame, name)[:1] if each.dtype.kind in "iuf"]:
            found = found._replace(dates=found.dates + pd.to_timedelta(values, unit))
    return found


def _counters(frame: pd.DataFrame) -> list[_Found]:
    """Numbers that may count the periods, though they are no dates."""
    levels = _levels(frame) if frame.index.nlevels > 1 else []
    own = [each for each in (*_named(frame, *_COUNTERS), *levels[::-1]) if each.dtype.kind in "iuf"]
    return [_Found(values, values.name, False) for values in own]


def _unit_of(frame: pd.DataFrame, dates: pd.Index) -> str | None:
    """The column within whose values no date repeats, where by chance some would."""
    times, periods = pd.factorize(dates, use_na_sentinel=False)
    if len(periods) in (1, len(frame)):
        return None
    for values in [*_levels(frame), *(_column(frame, position) for position in range(frame.shape[1]))]:
        if key_of(values.name) not in _TIME_NAMES:
            codes, units = pd.factorize(values.astype(str) if values.dtype == object else values, use_na_sentinel=False)
            crowded = 2 * len(units) <= len(frame) and len(frame) ** 2 >= 6 * len(units) * len(periods)
            in_runs = np.count_nonzero(np.diff(codes)) < 2 * len(units)
            if (
                crowded
                and (in_runs or len(frame) > 0.3 * len(units) * len(periods))
                and pd.Index(codes * len(periods) + times).is_unique
            ):
                return "the index" if values.name is None else repr(values.name)
    return None
