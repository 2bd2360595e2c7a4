"""Finds a frame's dates, puts its rows oldest first, and refuses repeated or skipped periods."""

import contextlib
import datetime
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxswitch.errors import InputError

OPTIONS = ("dmy", "mdy", "year.period", "excel", "none")
# Best first. A column with a certain name must hold dates; the others may hold anything.
_CERTAIN_NAMES = ("date", "dates", "observation_date", "datetime", "datum", "fecha")
NAMES = (*_CERTAIN_NAMES, "timestamp", "time_period", "period", "time", "day", "month", "quarter", "year")
_OR_AS_THEY_STAND = 'set dates to "none" (or drop the date column) to take the rows as they stand'
_DAYS_IN = {"week": 7, "month": 30.4, "quarter": 91.3, "half-year": 182.6, "year": 365.2}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_YEAR, _ANY_YEAR, _GAP = r"(?P<year>[12]\d{3})", r"(?P<year>[12]\d{3}|\d\d)", r"[-/.,:_ ]*"
_MONTH_NAME = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*"
_CLOCK = r"(?:[ t]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))? ?(?P<noon>[ap]m)?)?"
_ISO = re.compile(r"(\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::[\d.]+)?)?)(?:Z|[-+]\d\d:?\d\d)?")
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_CLOCK}",
        rf"(?P<first>\d\d?)[-/.](?P<middle>\d\d?)[-/.]{_ANY_YEAR}{_CLOCK}",
        rf"{_YEAR}{_GAP}q(?P<quarter>\d)",
        rf"q(?P<quarter>\d){_GAP}{_ANY_YEAR}",
        rf"(?P<quarter>\d)q{_GAP}{_ANY_YEAR}",
        rf"{_YEAR}(?:{_GAP}m|[-/])(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        rf"{_YEAR}:(?P<period>\d\d?)",
        rf"(?:(?P<day>\d\d?){_GAP})?{_MONTH_NAME}{_GAP}{_ANY_YEAR}{_CLOCK}",
        rf"{_MONTH_NAME}{_GAP}(?P<day>\d\d?)[-/, ]+{_ANY_YEAR}{_CLOCK}",
        rf"{_YEAR}{_GAP}{_MONTH_NAME}(?:{_GAP}(?P<day>\d\d?))?",
    )
]
# Plain digits are dates only under a name that says so.
_DIGITS = re.compile(rf"{_YEAR}(?:(?P<month>[01]\d)(?P<day>[0-3]\d)?)?")


def in_time_order(frame: pd.DataFrame, dates: str | None = None) -> pd.DataFrame:
    """The frame indexed by its dates, oldest first, or the frame itself if it has none.

    `dates` is one of `OPTIONS`. The argument is never modified.
    """
    if dates is not None and dates not in OPTIONS:
        raise InputError(f"dates must be one of {', '.join(OPTIONS)}, not {dates!r}.")
    if (dates or frame.attrs.get("dates")) == "none":
        frame = frame.copy(deep=False)
        frame.attrs["dates"] = "none"  # so that a later fit honours the choice made on reading
        return frame
    dated = None if frame.empty else _indexed_by_date(frame, dates)
    if dated is None:
        return frame
    if dated.index.hasnans:
        row = dated.index.isna().argmax() + 1
        raise InputError(f"Row {row} has no date: fill it in, or {_OR_AS_THEY_STAND}.")
    if not dated.index.is_monotonic_increasing:
        dated = dated.sort_index()
    _check_spacing(dated.index)
    return dated if dated.index.name == "date" else dated.rename_axis("date")


def is_out_of_order(frame: pd.DataFrame, dates: str | None) -> bool:
    """Whether `in_time_order` moves any row."""
    dated = None if (dates or frame.attrs.get("dates")) == "none" or frame.empty else _indexed_by_date(frame, dates)
    return dated is not None and not dated.index.is_monotonic_increasing


def is_label(text: str) -> bool:
    """Whether the text is written like a date or a period, such as 1951-04-01 or 1951Q2."""
    return bool(_ISO.fullmatch(text)) or any(form.fullmatch(text) for form in _FORMS)


def _indexed_by_date(frame: pd.DataFrame, dates: str | None) -> pd.DataFrame | None:
    if isinstance(frame.index, pd.DatetimeIndex):
        return frame
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        index = _parse(frame.index.get_level_values(0), dates, named=_key(frame.index.name) in NAMES)
        if index is not None:
            return frame.set_axis(index)
    keys = [_key(name) for name in frame.columns.tolist()]
    for position in [*(keys.index(name) for name in NAMES if name in keys), 0]:
        key, column = keys[position], frame.iloc[:, position]
        if key == "year" and {"quarter", "qtr", "month", "period"} & set(keys):
            return _with_year_and_period(frame, keys)
        index = _parse(pd.Index(column), dates, named=key in NAMES or dates in ("year.period", "excel"))
        if index is not None:
            if key == "date" or column.dtype.kind not in "iuf":
                frame = frame.drop(columns=column.name) if position else frame.iloc[:, 1:]  # a slice is far quicker
            return frame.set_axis(index)
    return None


def _with_year_and_period(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame | None:
    part = next(name for name in ("month", "quarter", "qtr", "period") if name in keys)
    years, periods = (_texts(frame.iloc[:, keys.index(name)]) for name in ("year", part))
    if not any(map(_DIGITS.fullmatch, years)):
        return None
    joint = {"month": "-", "period": ":"}.get(part, "Q")
    labels = [year + (joint if period.isdigit() else " ") + period for year, period in zip(years, periods)]
    if part == "month" and "day" in keys:
        labels = [f"{label}-{day}" for label, day in zip(labels, _texts(frame.iloc[:, keys.index("day")]))]
    return frame.set_axis(_from_labels(labels, f"columns 'year' and {part!r}", None))


def _key(name: object) -> str:
    return str(name).strip().lower().replace(" ", "_")


def _texts(values: pd.Index | pd.Series) -> list[str]:
    return [str(value).strip().removesuffix(".0") for value in values.tolist()]


def _parse(values: pd.Index, dates: str | None, *, named: bool) -> pd.DatetimeIndex | None:
    """The dates that a column or an index holds, or None if it holds something else."""
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    if isinstance(values, pd.DatetimeIndex):
        return values
    where = "the index" if values.name is None else f"column {values.name!r}"
    certain = _key(values.name) in _CERTAIN_NAMES
    if values.dtype.kind in "iuf":
        return _from_numbers(values, where, dates, certain=certain) if named else None
    head = _texts(values[:5])
    if named and all(re.fullmatch(r"\d+(\.\d+)?", text) for text in head):
        numbers = pd.Index(pd.to_numeric(values, errors="coerce"))
        if not numbers.hasnans:
            return _from_numbers(numbers, where, dates, certain=certain)
    if certain or any(is_label(text) or (named and _DIGITS.fullmatch(text)) for text in head):
        with contextlib.suppress(pa.ArrowException):  # most files have plain ISO dates, which need no patterns
            if (labels := pa.array(values, pa.large_string())).null_count == 0:
                return _index(labels.cast(pa.timestamp("us")))
        return _from_labels(_texts(values), where, dates)
    return None


def _from_numbers(values: pd.Index, where: str, dates: str | None, *, certain: bool) -> pd.DatetimeIndex | None:
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    known = numbers[np.isfinite(numbers)]
    is_serial = (certain or dates == "excel") and known.size and known.max() >= 10_000 and np.ptp(known) >= known.size
    if not is_serial and (
        not known.size or known.min() < 1000 or (known.max() >= 3000 and not certain and dates != "excel")
    ):
        return None  # a counter or a measurement
    if known.size < numbers.size:
        raise _not_a_date(_texts(values), int(np.isfinite(numbers).argmin()), where)
    if dates == "excel" and numbers.max() < 100_000:
        days = numbers + (numbers < 61)  # spreadsheets count a 29 February 1900
        return _index(np.datetime64("1899-12-30") + np.round(days * 86400).astype("m8[s]"))
    if 10_000 <= numbers.max() < 100_000:
        raise InputError(
            f'The value {numbers[0]:g} in {where} is not a date: set dates to "excel" '
            f"if it is a spreadsheet's day number, or {_OR_AS_THEY_STAND}."
        )
    years = np.floor(numbers)
    if (years == numbers).all() or numbers.max() >= 3000:
        return _from_labels(_texts(values), where, dates)
    if dates == "year.period":
        periods = np.round((numbers - years) * 100).astype(int)
        if periods.max() > 12:  # written without a leading zero, so 1951.1 is also October
            october = (periods == 10) & (np.convolve(np.isin(periods, (11, 90)), [1, 0, 1])[1:-1] > 0)
            periods = np.where((periods % 10 == 0) & ~october, periods // 10, periods)
        return _from_labels([f"{year:.0f}:{period}" for year, period in zip(years, periods)], where, None)
    step = np.median(np.abs(np.diff(numbers))) if numbers.size > 1 else 0.0
    for months in (12, 6, 3, 1):  # fractions of a year, at the start or the middle of each period
        if abs(step - months / 12) < 0.008:
            return _index(((numbers - 1970 + 0.008) * 12 // months * months).astype(int).astype("M8[M]"))
    raise InputError(
        f'The date {numbers[years != numbers][0]} in {where} is ambiguous: set dates to "year.period" '
        f"if the digits after the point number the quarter or month, or {_OR_AS_THEY_STAND}."
    )


def _from_labels(labels: list[str], where: str, dates: str | None) -> pd.DatetimeIndex:
    iso = [match[1] for match in map(_ISO.fullmatch, labels) if match]
    if len(iso) == len(labels):
        with contextlib.suppress(ValueError):  # the slow path names the impossible date
            return _index(iso)
    fields = []
    for row, label in enumerate(labels):
        match = next(filter(None, (form.fullmatch(label) for form in (*_FORMS, _DIGITS))), None)
        if match is None:
            raise _not_a_date(labels, row, where)
        fields.append({name: text for name, text in match.groupdict().items() if text})
    years = _full_years(np.array([int(field["year"]) for field in fields]))
    period_months = 3 if max(int(field.get("period", 0)) for field in fields) <= 4 else 1
    orders = [dates] if dates in ("dmy", "mdy") else ["dmy", "mdy"]
    readings = [
        [_moment(year, field, order == "dmy", period_months) for year, field in zip(years, fields)]
        for order in (orders if any("first" in field for field in fields) else orders[:1])
    ]
    valid = [_index(reading) for reading in readings if None not in reading]
    if not valid:
        raise _not_a_date(labels, min(readings, key=lambda reading: reading.count(None)).index(None), where)
    if valid[0].equals(valid[-1]):
        return valid[0]
    even = [index for index in valid if (gaps := gaps_in_days(index.sort_values())).max() <= 1.5 * gaps.min()]
    if len(even) == 1 and len(labels) > 2:
        return even[0]
    raise InputError(
        f"The date {labels[(valid[0] != valid[1]).argmax()]!r} in {where} could have its day or its month "
        'first: set dates to "dmy" or "mdy".'
    )


def _full_years(years: np.ndarray) -> list[int]:
    """Two-digit years run on across a century's end, and stop no later than this year."""
    if years.max() < 100:
        years = np.unwrap(years, period=100)
        years += (datetime.date.today().year - years.max()) // 100 * 100
    return years.tolist()


def _moment(year: int, field: dict[str, str], day_first: bool, period_months: int) -> str | None:
    """One label's fields in ISO form, or None if the calendar has no such date."""
    month, day, hour = int(field.get("month", 1)), int(field.get("day", 1)), int(field.get("hour", 0))
    if "first" in field:
        day, month = (int(field["first"]), int(field["middle"]))[:: 1 if day_first else -1]
    elif "name" in field:
        month = _MONTHS.index(field["name"].lower()) + 1
    elif "quarter" in field:
        month = 3 * (int(field["quarter"]) - 1) + 1
    elif "period" in field:
        month = period_months * (int(field["period"]) - 1) + 1
    if "noon" in field:
        hour = hour % 12 + 12 * (field["noon"].lower() == "pm")
    minute, second = int(field.get("minute", 0)), int(field.get("second", 0))
    try:
        return datetime.datetime(year, month, day, hour, minute, second).isoformat() if year > 99 else None
    except ValueError:
        return None


def _index(moments: object) -> pd.DatetimeIndex:
    # Microseconds, because nanoseconds reach back only to 1677.
    return pd.DatetimeIndex(np.asarray(moments, dtype="M8[us]"), name="date")


def _not_a_date(labels: list[str], row: int, where: str) -> InputError:
    cell = "an empty cell" if labels[row] in ("", "nan", "None", "<NA>") else repr(labels[row][:40])
    return InputError(f"Row {row + 1} of {where} has {cell}, not a date: correct it, or {_OR_AS_THEY_STAND}.")


def label(index_value: object) -> str:
    """A date without its midnight."""
    return str(index_value).removesuffix(" 00:00:00")


def gaps_in_days(index: pd.Index) -> np.ndarray:
    """Days from each date to the next."""
    return np.diff(index.to_numpy(dtype="M8[us]").view(np.int64)) / 86_400e6


def _check_spacing(index: pd.Index) -> None:
    def shown(row: int) -> str:
        return label(index[row])

    gaps = gaps_in_days(index)
    if not gaps.size:
        return
    if gaps.min() == 0:
        raise InputError(
            f"The date {shown(int(gaps.argmin()))} is repeated: keep one row for it, or {_OR_AS_THEY_STAND}."
        )
    usual = np.sort(gaps)[(gaps.size - 1) // 2]
    for period, days in _DAYS_IN.items():
        # Loose bounds, since holidays move the trading day that stands for a week or a month.
        if abs(usual / days - 1) > 0.1 or np.mean(np.abs(gaps / days - 1) < 0.2) < 0.5:
            continue
        if gaps.max() > 1.6 * days:
            row = int((gaps > 1.6 * days).argmax())
            raise InputError(
                f"The dates skip a {period} or more between {shown(row)} and {shown(row + 1)}: "
                f"add a row with empty values for each, or {_OR_AS_THEY_STAND}."
            )
        if gaps.min() < 0.4 * days:
            row = int(gaps.argmin())
            raise InputError(
                f"The dates {shown(row)} and {shown(row + 1)} are less than the usual {period} apart: "
                f"keep one row for each {period}, or {_OR_AS_THEY_STAND}."
            )


def rows_up_to(index: pd.Index, dates: list[str], option: str) -> np.ndarray:
    """How many rows are not after the end of each period, such as "1973" or "1973Q2"."""
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        raise InputError(f"{option} can be a date only for one sample with dates: give the row's number, from 1.")
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index.tz_localize(None)
    try:
        ends = [np.datetime64(pd.Period(text).end_time) for text in dates]  # ty: ignore
    except ValueError:
        raise InputError(f"{option} holds a date that does not exist: {', '.join(dates)}.") from None
    return (index.to_numpy()[:, None] <= ends).sum(0)


def rows_named(index: pd.Index, date: object, option: str) -> np.ndarray:
    """The rows in a period such as "2020Q2", or in a range such as "2020-03..2020-06". Without dates, by label."""
    if isinstance(date, bool | np.bool_):
        raise InputError(f"{option} takes dates or row labels, not True and False: pass data.index[mask].")
    first, dots, last = label(date).partition("..")
    first, last = first.strip(), (last if dots else first).strip()
    if isinstance(index, pd.DatetimeIndex):
        try:
            start, end = pd.Period(first).start_time, pd.Period(last).end_time  # ty: ignore
        except (ValueError, AttributeError):
            raise InputError(f'{option} takes dates such as "2020Q2" or "2020-03..2020-06"; got {date!r}.') from None
        rows = np.flatnonzero((index.tz_localize(None) >= start) & (index.tz_localize(None) <= end))
    else:
        starts, ends = (np.flatnonzero(index.astype(str) == text) for text in (first, last))
        rows = starts if not dots else np.arange(starts[0], ends[-1] + 1) if len(starts) and len(ends) else starts[:0]
    if not len(rows):
        span = f", which run from {label(index[0])} to {label(index[-1])}" if len(index) else ""
        raise InputError(f"{option} names {label(date)}, and there is no such row in the data{span}.")
    return rows


def rows_in_words(index: pd.Index, rows: Iterable[int]) -> list[str]:
    return [text if isinstance(index, pd.DatetimeIndex) else f"row {text}" for text in period_labels(index, rows)]


def period_labels(index: pd.Index, rows: Iterable[int]) -> list[str]:
    """These rows as `rows_named` reads them: 1913, 2020Q2 or 2020-04 where the data are that far apart."""
    dated = isinstance(index, pd.DatetimeIndex) and len(index) > 1 and index.is_unique
    days = np.abs(gaps_in_days(index)).min() if dated else 0
    unit = "Y" if days > 360 else "Q" if days > 88 else "M" if days > 27 else None
    return [str(index[row].tz_localize(None).to_period(unit)) if unit else label(index[row]) for row in rows]
