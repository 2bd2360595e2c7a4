"""Finds the dates that order a frame's rows, wherever they stand, and tells a series from a panel."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from jaxswitch.data.periods import label, period_labels, period_of, spacing_fault, usual_gap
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

# The text that joins a year to the number in each of these columns to spell a date, as in 1951Q2.
_PARTS_OF_YEAR = {"month": "-", "mon": "-", "mo": "-", "quarter": "Q", "qtr": "Q", "week": "W", "period": ":"}
_COUNTERS = ("time", "t", "period", "wave", "obs", *YEAR_NAMES)
_TIME_NAMES = {*NAMES, *_PARTS_OF_YEAR, *_COUNTERS, "hour", "minute"}
_PANEL_ADVICE = "name the units' column as by (--by) in a fit, a nested test or choose; or keep one unit's rows"
_DATE_TYPES = ("datetime64", "datetime", "date", "period")
_DISTINCT_SHARE = 0.6  # with a higher share of distinct values, dates label rows rather than group them
Columns = list[pd.Index]  # levels of a frame's index, or its columns, each with its name


class Ordering(NamedTuple):
    """A frame in time order, with what was learnt about its dates."""

    frame: pd.DataFrame  # indexed by date and oldest first, if each row has a different date
    moved: bool = False  # whether sorting changed the order of the rows
    doubt: str | None = None  # why the rows may not follow each other in time
    is_panel: bool = False
    is_dated_panel: bool = False  # whether its periods are dates, not numbers that may mean something else


class _Candidate(NamedTuple):
    """Dates found in an index level or a column, which may be those that order the rows."""

    dates: pd.Index
    name: object
    declared: bool  # whether its name, its place in the index or the user says that it orders the rows
    used_columns: tuple[int, ...] = ()  # the positions of the columns that hold only these dates, to be dropped
    may_be_measurement: bool = False  # whether the dates are plain numbers that only look like years


def in_time_order(frame: pd.DataFrame, dates: str | None = None) -> pd.DataFrame:
    """Return the frame indexed by its dates and sorted by them, or as it stands if it has none."""
    return ordering_of(frame, dates).frame


def ordering_of(frame: pd.DataFrame, dates: str | None = None) -> Ordering:
    """Find the frame's dates and sort by them, never in place. `dates` is one of `OPTIONS` or a column's name."""
    if dates is not None and dates not in (*OPTIONS, *map(str, frame.columns), *frame.index.names):
        raise InputError(f"dates must be a column's name or one of {', '.join(OPTIONS)}, not {dates!r}.")
    option = dates or frame.attrs.get("dates")
    ordering = Ordering(frame) if option == "none" or frame.empty else _ordering(frame, option)
    if dates is not None and ordering.frame is frame and (dates == "none" or ordering.doubt):
        ordering = ordering._replace(frame=frame.copy(deep=False))
        ordering.frame.attrs["dates"] = dates  # so that a later fit honours the choice made on reading
    return ordering


def panel_in(frame: pd.DataFrame) -> str | None:
    """Return the message that refuses a panel, or None. It serves frames read with dates="none"."""
    with contextlib.suppress(InputError):
        if not frame.empty and (ordering := _ordering(frame, None)).is_panel:
            return ordering.doubt
    return None


def unit_level(frame: pd.DataFrame) -> int | None:
    """Return the level of a (unit, period) or (period, unit) index that holds the units; otherwise None."""
    if frame.index.nlevels != 2 or frame.attrs.get("dates") == "none" or not frame.index.is_unique:
        return None
    is_time = [
        key_of(level.name) in _TIME_NAMES or (level.dtype.kind in "MO" and level.inferred_type in _DATE_TYPES)
        for level in frame.index.levels  # ty: ignore
    ]
    if all(is_time):  # as year and month are
        return None
    return is_time.index(False) if any(is_time) else 0 if panel_in(frame) else None


def periods_of_units(frame: pd.DataFrame, units: np.ndarray, dates: str | None) -> pd.Index | None:
    """Return each row's date or period number in a panel whose rows have these unit codes, or None if it has none."""
    if dates is not None and dates not in (*OPTIONS, *map(str, frame.columns), *frame.index.names):
        raise InputError(f"dates must be a column's name or one of {', '.join(OPTIONS)}, not {dates!r}.")
    if (option := dates or frame.attrs.get("dates")) == "none":
        return None
    faults: list[str] = []
    named = [values for values in _columns_named(frame, key_of(option)) if values.dtype.kind in "iuf"] if option else []
    if named and key_of(option) not in (*CERTAIN_NAMES, *YEAR_NAMES):
        candidates = [_Candidate(named[0], named[0].name, declared=True)]
    else:
        found = [candidate for candidate in _candidates(frame, option, faults) if not candidate.may_be_measurement]
        candidates = sorted(found + _counters(frame), key=lambda candidate: not candidate.declared)
    for candidate in candidates:
        periods = candidate.dates
        if periods.hasnans:
            raise InputError(_repeat_or_blank(candidate))
        if isinstance(periods, pd.DatetimeIndex) and _repeats_within(units, periods).any():
            periods = _with_clock(candidate, frame).dates
        if not _repeats_within(units, periods).any():
            return periods.rename("date" if isinstance(periods, pd.DatetimeIndex) else candidate.name)
    varying = [candidate for candidate in candidates if _repeats_within(units, candidate.dates).mean() < 0.5]
    if varying or faults:
        return _refuse_periods(varying, units, faults)
    return None


def _repeats_within(units: np.ndarray, periods: pd.Index) -> np.ndarray:
    codes, distinct = pd.factorize(periods)
    return pd.Index(units.astype(np.int64) * len(distinct) + codes).duplicated()


def _refuse_periods(varying: list[_Candidate], units: np.ndarray, faults: list[str]) -> NoReturn:
    if not varying:
        raise InputError(faults[0])
    row = int(_repeats_within(units, varying[0].dates).argmax())
    periods = varying[0].dates.unique().sort_values()
    (period,) = period_labels(periods, periods.get_indexer(varying[0].dates[[row]]))
    raise InputError(f"Row {row + 1} repeats {period} for its unit: keep one row for each unit and period.")


def _ordering(frame: pd.DataFrame, option: str | None) -> Ordering:
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.is_unique and option in (None, *OPTIONS):
        return _sorted(frame, _Candidate(frame.index, None, True))
    faults: list[str] = []
    distinct, repeated = [], []
    for candidate in _candidates(frame, option, faults):
        candidate = candidate if candidate.dates.is_unique else _with_clock(candidate, frame)
        if candidate.dates.is_unique and candidate.declared:
            return _sorted(frame, candidate)
        (distinct if candidate.dates.is_unique else repeated).append(candidate)
    periods = [candidate for candidate in repeated if candidate.declared] if distinct else repeated + _counters(frame)
    if (panel := _as_panel(frame, periods)) is not None:
        return panel
    if not distinct:
        _refuse_repeated_periods(repeated)
        return Ordering(frame, doubt=_doubt(frame, repeated, faults))
    return _ordering_by_undeclared(frame, distinct, _doubt(frame, repeated, faults))


def _as_panel(frame: pd.DataFrame, periods: list[_Candidate]) -> Ordering | None:
    """Return the ordering of a panel, if the frame has several units over one of these sets of periods."""
    for candidate in periods:
        if (unit := _unit_of(frame, candidate.dates)) is not None:
            doubt = f"The data are a panel, with the same dates for each value of {unit}: {_PANEL_ADVICE}."
            return Ordering(
                frame, doubt=doubt, is_panel=True, is_dated_panel=isinstance(candidate.dates, pd.DatetimeIndex)
            )
    return None


def _refuse_repeated_periods(repeated: list[_Candidate]) -> None:
    """Refuse a regular series with a repeated or missing date, since no model may count a period twice."""
    for candidate in repeated:
        if candidate.may_be_measurement or not (candidate.declared or 0 in candidate.used_columns):
            continue
        days = candidate.dates.dropna().unique().sort_values()
        regular = len(days) < 3 or period_of(days) is not None or usual_gap(days) == 1
        if regular and len(days) > _DISTINCT_SHARE * len(candidate.dates):
            raise InputError(_repeat_or_blank(candidate))


def _ordering_by_undeclared(frame: pd.DataFrame, distinct: list[_Candidate], doubt: str | None) -> Ordering:
    """Order the rows by columns of distinct dates that nothing declares to be the time.

    They could be dates of birth, so they must all agree on the order. If other columns raise a `doubt`, they must also
    be ascending or evenly spaced.
    """
    in_order = [
        candidate
        for candidate in distinct
        if candidate.dates.is_monotonic_increasing or candidate.dates.is_monotonic_decreasing
    ]
    first, *others = in_order or distinct
    for other in others:
        if not np.array_equal(first.dates.argsort(), other.dates.argsort()):
            names = f"{first.name!r} and {other.name!r}"
            return Ordering(
                frame, doubt=f"The dates in {names} put the rows in different orders: set dates to one name."
            )
    if doubt is None or first.dates.is_monotonic_increasing or spacing_fault(first.dates.sort_values()) is None:
        return _sorted(frame, first)
    return Ordering(frame, doubt=doubt)


def _repeat_or_blank(candidate: _Candidate) -> str:
    """Return a message on the first missing date, or else on the first repeated one."""
    if candidate.dates.hasnans:
        return f"Row {candidate.dates.isna().argmax() + 1} has no date: fill it in, or remove the row."
    date = label(candidate.dates[candidate.dates.duplicated()][0])
    return f"The date {date} is repeated: keep one row for it, or if the data stack several units, {_PANEL_ADVICE}."


def _doubt(frame: pd.DataFrame, repeated: list[_Candidate], faults: list[str]) -> str | None:
    """Return the reason why rows without distinct dates may be out of time order, or None."""
    for candidate in repeated:
        # Year-like numbers that repeat are a measurement, and a single date throughout is that of the download.
        if candidate.dates.nunique() > 1 and not candidate.may_be_measurement:
            return _repeat_or_blank(candidate)
    for candidate in _counters(frame):
        if len(frame) > 3 and candidate.name is not None and (np.diff(candidate.dates) == -1).all():
            return (
                f"Column {candidate.name!r} counts down: put the rows oldest first, or rename it if it is not the time."
            )
    return faults[0] if faults else None


def _sorted(frame: pd.DataFrame, candidate: _Candidate) -> Ordering:
    """Index the frame by the candidate's dates, drop the columns that they came from, and sort it."""
    if candidate.dates.hasnans:
        raise InputError(_repeat_or_blank(candidate))
    if candidate.used_columns:
        kept = np.delete(np.arange(frame.shape[1]), candidate.used_columns)
        frame = frame.iloc[:, 1:] if candidate.used_columns == (0,) else frame.iloc[:, kept]  # a slice copies no data
    if candidate.dates is not frame.index:
        frame = frame.set_axis(candidate.dates)
    moved = not frame.index.is_monotonic_increasing
    frame = frame.sort_index() if moved else frame
    return Ordering(frame if frame.index.name == "date" else frame.rename_axis("date"), moved)


def _levels(frame: pd.DataFrame) -> Columns:
    """Return the levels of the frame's index, or none if it only numbers the rows."""
    unlabelled = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    if frame.index.nlevels == 1:
        return [] if unlabelled else [frame.index]
    return [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]


def _column(frame: pd.DataFrame, position: int) -> pd.Index:
    values = pd.Index(frame.iloc[:, position], name=frame.columns[position], tupleize_cols=False)
    if isinstance(values, pd.CategoricalIndex) and not values.hasnans:
        return values.astype(values.categories.dtype)
    return values


def _columns_named(frame: pd.DataFrame, *keys: str) -> Columns:
    """Return the index levels, and then the columns, whose `key_of` is among these keys."""
    columns = [_column(frame, i) for i, name in enumerate(frame.columns.tolist()) if key_of(name) in keys]
    return [level for level in _levels(frame) if key_of(level.name) in keys] + columns


def _candidates(frame: pd.DataFrame, option: str | None, faults: list[str]) -> Iterator[_Candidate]:
    """Yield the index levels and columns that hold dates: the index, then columns named like dates, then the rest.

    A column that is only partly dates is refused if it is declared or comes first, and its values are mostly distinct.
    Otherwise its error message is appended to `faults`.
    """
    names = frame.columns.tolist()
    first_values = frame.iloc[:5].to_numpy(object).T
    ranks = [NAMES.index(key) if key in NAMES else len(NAMES) for key in map(key_of, names)]
    has_date_name = min(ranks) < len(NAMES)
    # A source is (level, -1) for a level of the index, and (None, position) for a column.
    sources: list[tuple[pd.Index | None, int]] = [(level, -1) for level in _levels(frame)]
    sources += [(None, position) for position in np.argsort(ranks, kind="stable").tolist()]
    picked = [
        (level, position)
        for level, position in sources
        if str(names[position] if level is None else level.name) == option
    ]
    for level, position in picked or sources:
        named = (key_of(level.name) in NAMES) if level is not None else ranks[position] < len(NAMES)
        takes_option = named or (position == 0 and not has_date_name)
        chosen = bool(picked) or (option in ("year.period", "excel") and takes_option)
        if level is None and not (named or chosen or any(map(may_be_date, first_values[position]))):
            continue
        values = _column(frame, position) if level is None else level
        numeric = values.dtype.kind in "iuf"
        if level is frame.index and numeric and values.name is None and values.is_monotonic_increasing:
            continue  # row numbers, or years that need no sorting
        declared = named or chosen or (level is not None and not numeric)
        labels_rows = declared or (position == 0 and not numeric)
        try:
            combined = _with_parts_of_year(values, frame) if key_of(values.name) in YEAR_NAMES else None
            dates = dates_in(values, option, chosen=chosen) if combined is None else combined
            if dates is not None and dates.hasnans and not labels_rows:
                raise InputError(
                    f"Row {dates.isna().argmax() + 1} has no {values.name!r}: fill it in, or remove the row."
                )
        except InputError as error:
            if labels_rows and values.nunique(dropna=False) > _DISTINCT_SHARE * len(values):
                raise
            faults.append(str(error))
            continue
        if dates is None:
            continue
        only_dates = level is None and combined is None and (not numeric or key_of(values.name) == "date")
        certain = chosen or combined is not None or key_of(values.name) in (*CERTAIN_NAMES, *YEAR_NAMES)
        may_be_measurement = numeric and not (certain or values.to_numpy().max() >= 3000)
        yield _Candidate(dates, values.name, declared, (position,) if only_dates else (), may_be_measurement)


def _with_parts_of_year(years: pd.Index, frame: pd.DataFrame) -> pd.DatetimeIndex | None:
    """Combine years with a column of months (and days), quarters, weeks or periods, if the frame has one."""
    part = next((column for key in _PARTS_OF_YEAR for column in _columns_named(frame, key)), None)
    if part is None or not any(re.fullmatch(r"[12]\d{3}", year) for year in texts_of(years[:5])):
        return None
    joiner = _PARTS_OF_YEAR[key_of(part.name)]
    labels = [
        f"{year}{joiner if period.isdigit() else ' '}{period}" for year, period in zip(texts_of(years), texts_of(part))
    ]
    if joiner == "-" and (days := _columns_named(frame, "day")):
        labels = [f"{month}-{day}" for month, day in zip(labels, texts_of(days[0]))]
    return from_labels(labels, f"columns {years.name!r} and {part.name!r}", "year.period")


def _with_clock(candidate: _Candidate, frame: pd.DataFrame) -> _Candidate:
    """Add the time of day to repeated dates, from a column of times or from columns of hours and minutes."""
    for position, first in enumerate(frame.iloc[0].tolist()):
        if re.fullmatch(CLOCK, str(first).strip(), re.IGNORECASE):
            with contextlib.suppress(AttributeError, ValueError):  # not every cell is a time
                cells = (re.fullmatch(CLOCK, text, re.IGNORECASE) for text in texts_of(frame.iloc[:, position]))
                times = pd.TimedeltaIndex([time_of_day(cell.groupdict()) for cell in cells])  # ty: ignore
                return candidate._replace(
                    dates=candidate.dates + times, used_columns=(*candidate.used_columns, position)
                )
    for name, unit in (("hour", "h"), ("minute", "min")):
        columns = _columns_named(frame, name)
        if columns and columns[0].dtype.kind in "iuf":
            candidate = candidate._replace(dates=candidate.dates + pd.to_timedelta(columns[0], unit))
    return candidate


def _counters(frame: pd.DataFrame) -> list[_Candidate]:
    """Return the numeric columns and index levels that may count periods without being dates, such as t or wave."""
    levels = _levels(frame) if frame.index.nlevels > 1 else []
    columns = (*_columns_named(frame, *_COUNTERS), *levels[::-1])
    return [_Candidate(values, values.name, declared=False) for values in columns if values.dtype.kind in "iuf"]


def _unit_of(frame: pd.DataFrame, dates: pd.Index) -> str | None:
    """Name the column that identifies a panel's units, or return None.

    No date repeats within any of its values, although by chance alone some would.
    """
    times, periods = pd.factorize(dates, use_na_sentinel=False)
    if len(periods) in (1, len(frame)):
        return None
    for values in [*_levels(frame), *(_column(frame, position) for position in range(frame.shape[1]))]:
        if key_of(values.name) in _TIME_NAMES:
            continue
        codes, units = pd.factorize(values.astype(str) if values.dtype == object else values, use_na_sentinel=False)
        repeats_expected = 2 * len(units) <= len(frame) and len(frame) ** 2 >= 6 * len(units) * len(periods)
        in_runs = np.count_nonzero(np.diff(codes)) < 2 * len(units)
        well_filled = len(frame) > 0.3 * len(units) * len(periods)
        if repeats_expected and (in_runs or well_filled) and pd.Index(codes * len(periods) + times).is_unique:
            return "the index" if values.name is None else repr(values.name)
    return None
