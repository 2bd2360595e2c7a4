"""Parses a column of dates, however they are spelled. If two readings fit, the error names the option to set."""

import contextlib
import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxswitch.data.periods import gaps_in_days, spacing_fault
from jaxswitch.errors import InputError

OPTIONS = ("dmy", "mdy", "ymd", "year.period", "fiscal", "excel", "none")
_ORDERS = OPTIONS[:3]
# A column named in CERTAIN_NAMES must hold dates. The other names are also given to measurements.
CERTAIN_NAMES = ("date", "dates", "observation_date", "datetime", "datum", "fecha")
YEAR_NAMES = ("year", "yr", "fyear", "jahr", "año", "ano", "année", "annee", "anno")
NAMES = (*CERTAIN_NAMES, "timestamp", "time_period", "period", "time", "day", "week", "month", "quarter", *YEAR_NAMES)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME = (
    "jan(?:uary?)?|feb(?:r|ruary?)?|mar(?:ch)?|apr(?:il)?|may|jun[ei]?|jul[yi]?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<noon>[ap]m)?"

_YEAR, _ANY_YEAR, _GAP = r"(?P<year>[12]\d{3})", r"(?P<year>[12]\d{3}|\d\d)", r"[-/.,:_ ]*"
_NAME, _TIME = rf"(?P<name>{MONTH_NAME})", rf"(?:[ t,]+{CLOCK})?(?: ?(?:z|utc|gmt|(?P<offset>[-+]\d\d:?\d\d)))?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
        rf"(?P<first>\d\d?)[-/.](?P<middle>\d\d?)[-/.]{_ANY_YEAR}{_TIME}",
        rf"{_YEAR}{_GAP}(?:qtr|q) ?(?P<quarter>\d)",
        rf"q(?P<quarter>\d){_GAP}{_ANY_YEAR}",
        rf"(?P<quarter>\d)q{_GAP}{_ANY_YEAR}",
        rf"{_YEAR}{_GAP}[hs](?P<half>\d)",
        rf"{_YEAR}{_GAP}w(?P<week>\d\d?)",
        rf"{_YEAR}(?:{_GAP}m(?P<month>\d\d?)|[-/](?P<after>\d\d?))",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        rf"{_YEAR}:(?P<period>\d\d?)",
        rf"{_NAME}{_GAP}{_ANY_YEAR}",
        rf"{_WEEKDAY}(?P<first>\d\d?)(?:st|nd|rd|th)?{_GAP}{_NAME}{_GAP}{_ANY_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_NAME}{_GAP}(?P<day>\d\d?)(?:st|nd|rd|th)?[-/, ]+{_ANY_YEAR}{_TIME}",
        rf"{_YEAR}{_GAP}{_NAME}(?:{_GAP}(?P<day>\d\d?))?",
        rf"(?:fy ?|(?=\d{{4}} \[yr)){_YEAR}(?: \[yr\d{{4}}\])?",
    )
]
_DIGITS = re.compile(rf"{_YEAR}(?:(?P<month>[01]\d)(?P<day>[0-3]\d)?)?")
_FISCAL = re.compile(rf"(?:fy ?)?{_YEAR}[-/–](?P<next>\d\d|\d{{4}})", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(\.\d+)?")
_FEWEST_UNNAMED = 8  # distinct numbers needed to take a column for dates when its name does not say so
Fields = dict[str, str]  # the named groups that matched in one date


def key_of(name: object) -> str:
    """Return a column's name in the form that the lists of names above use."""
    return str(name).strip().lower().replace(" ", "_")


def texts_of(values: pd.Index | pd.Series) -> list[str]:
    """Return the values as stripped text, with 1951.0 as "1951"."""
    return [str(value).strip().removesuffix(".0") for value in values.tolist()]


def _is_fiscal(text: str) -> bool:
    """Whether the text spans two consecutive years, as 1951/52 does."""
    return bool(span := _FISCAL.fullmatch(text)) and (int(span["next"]) - int(span["year"])) % 100 == 1


def is_label(text: str) -> bool:
    """Whether the text is written like a date or a period, such as 1951-04-01 or 1951Q2."""
    return any(form.fullmatch(text) for form in _FORMS) or _is_fiscal(text)


def may_be_date(value: object) -> bool:
    """Whether one cell could be a date. This cheap test rules out most columns."""
    if isinstance(value, str):
        return is_label(value.strip()) or bool(re.fullmatch(r"\d{4,}(\.\d+)?", value.strip()))
    if isinstance(value, int | float | np.number):
        return bool(1000 <= value < 3e7)
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def dates_in(values: pd.Index, option: str | None = None, *, chosen: bool = False) -> pd.DatetimeIndex | None:
    """Return the dates that a column or an index holds, or None if it holds something else.

    If its name says that it holds dates, or the user has `chosen` it, text that is not a date is refused. `option` is
    one of `OPTIONS`, and settles ambiguous spellings.
    """
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    if isinstance(values, pd.DatetimeIndex):
        return values
    if len(values) > 1000 and 2 * values.nunique() < len(values):  # a panel's dates are each parsed once
        codes, distinct = values.factorize(use_na_sentinel=False)
        with contextlib.suppress(InputError):  # a message names a row of the whole column
            dates = dates_in(distinct.rename(values.name), option, chosen=chosen)
            return None if dates is None else dates[codes]
    where = "the index" if values.name is None else f"column {values.name!r}"
    certain = chosen or key_of(values.name) in CERTAIN_NAMES
    if values.dtype.kind in "iuf":
        return _from_numbers(values, where, option, certain)
    head = texts_of(values[:100].dropna()[:5])
    if head and all(map(_NUMBER.fullmatch, head)):
        numbers = pd.Index(pd.to_numeric(values.astype(object), errors="coerce"))
        dates = _from_numbers(numbers.dropna(), where, option, certain)
        if dates is None or not numbers.hasnans:
            return dates
        raise _not_a_date(texts_of(values), int(numbers.isna().argmax()), where)
    if not (certain or any(map(is_label, head))):
        return None
    # Arrow reads a long column of plain ISO dates far faster than the patterns do. They take what it refuses, such as
    # UTC offsets and padding, and find the row to blame.
    with contextlib.suppress(pa.ArrowException):
        if (labels := pa.array(values, pa.large_string())).null_count == 0:
            return _date_index(labels.cast(pa.timestamp("us")))
    return from_labels(texts_of(values), where, option)


def _is_run_of_years(numbers: np.ndarray, named: bool) -> bool:
    """Whether the numbers cover nearly every year in their range, with the same few fractions in each year."""
    years, fractions = np.unique(np.floor(numbers)), np.unique(np.round(numbers % 1 * 12 + 0.25))
    plausible = (1000 if named else 1600) <= years[0] and years[-1] <= 2300
    steps = np.diff(np.unique(numbers))
    cut_alike = len(np.unique(np.round(numbers % 1, 2))) <= 12 or (len(fractions) > 1 and np.ptp(steps) < 0.02)
    return bool(plausible and cut_alike and len(years) >= 0.9 * (np.ptp(years) + 1))


def _from_numbers(values: pd.Index, where: str, option: str | None, certain: bool) -> pd.DatetimeIndex | None:
    """Read numbers as years, digits such as 195104, spreadsheet days or Unix times, or return None.

    `where` names the column in messages. `certain` says that it is meant to hold dates.
    """
    numbers, key = values.to_numpy(dtype=float, na_value=np.nan), key_of(values.name)
    finite, named = numbers[np.isfinite(numbers)], certain or key in NAMES
    if not finite.size or not (named or len(np.unique(finite)) >= _FEWEST_UNNAMED):
        return None
    low, high = finite.min(), finite.max()
    is_serial = certain and (option == "excel" or high >= 10_000) and high < 100_000 and high - low >= 1
    ticks_per_second = next((unit for unit in (1, 1000) if named and 4e8 * unit < low and high < 4e9 * unit), None)
    if not (is_serial or ticks_per_second):
        if low < 1000 or (3000 <= high < 100_000):
            return None  # a counter or a measurement
        if high >= 3000 and not certain:  # 195104 or 19510401, if every one is a date
            with contextlib.suppress(InputError):
                dates = from_labels(texts_of(values), where, option)
                return dates if dates.min().year >= 1600 and dates.max().year <= 2300 else None  # ty: ignore
            return None
        if not (certain or key in YEAR_NAMES or _is_run_of_years(finite, named)):
            return None
    if finite.size < numbers.size:
        raise _not_a_date(texts_of(values), int(np.isfinite(numbers).argmin()), where)
    if ticks_per_second:
        return _date_index(np.round(numbers * (1e6 / ticks_per_second)).astype(np.int64))
    if is_serial and option != "excel":
        raise InputError(
            f'The value {numbers[0]:g} in {where} is not a date: set dates to "excel" if it is a spreadsheet\'s day '
            "number, or rename the column if it has nothing to do with time."
        )
    if is_serial:
        days = numbers + (numbers < 61)  # spreadsheets count a 29 February 1900
        return _date_index(np.datetime64("1899-12-30") + np.round(days * 86400).astype("m8[s]"))
    if certain and low >= 100_000 and high < 1_000_000:
        texts = texts_of(values)
        if not all(map(_DIGITS.fullmatch, texts)):  # not 195104, so a day with a two-digit year, such as 510401
            return from_labels([f"{text[:2]}-{text[2:4]}-{text[4:]}" for text in texts], where, option)
    if (numbers % 1 == 0).all() or high >= 3000:
        return from_labels(texts_of(values), where, option)
    return _from_fractions(numbers, where, option)


def _from_fractions(numbers: np.ndarray, where: str, option: str | None) -> pd.DatetimeIndex:
    """Read years with decimals: a fraction of the year as in 1951.25, or the number of a period as in 1951.2."""
    years = np.floor(numbers)
    if option == "year.period":
        periods = np.round((numbers - years) * 100).astype(int)
        if periods.max() > 12:  # written without a leading zero, so 1951.1 is also October
            october = (periods == 10) & (np.convolve(np.isin(periods, (11, 90)), [1, 0, 1])[1:-1] > 0)
            periods = np.where((periods % 10 == 0) & ~october, periods // 10, periods)
        return from_labels([f"{year:.0f}:{period}" for year, period in zip(years, periods)], where, None)
    step = np.median(np.diff(distinct)) if (distinct := np.unique(numbers)).size > 1 else 0.0
    for months in (12, 6, 3, 1):  # at the start or the middle of each period
        if abs(step - months / 12) < 0.008:
            return _date_index(((numbers - 1970 + 0.008) * 12 // months * months).astype(int).astype("M8[M]"))
    if len(np.unique(np.round(numbers - years, 2))) > 13:  # too many for the numbers of months
        starts, ends = ((years - 1970 + offset).astype(int).astype("M8[Y]").astype("M8[D]") for offset in (0, 1))
        days = (numbers - years) * (ends - starts).astype(int)
        return _date_index(starts + np.round(days * 86400).astype("m8[s]"))
    raise InputError(
        f'The date {numbers[years != numbers][0]} in {where} is ambiguous: set dates to "year.period" '
        "if the digits after the point number the quarter or month, or write the dates in full."
    )


def from_labels(labels: list[str], where: str, option: str | None) -> pd.DatetimeIndex:
    """Parse dates written as text, and refuse any that is invalid or ambiguous. Messages name the column `where`."""
    if all(map(_is_fiscal, labels)) and (option != "year.period" or len(labels[0]) > 7):
        spans = [span for span in map(_FISCAL.fullmatch, labels) if span]
        if option != "fiscal" and all(1 <= int(span["next"]) <= 12 and span.start("year") == 0 for span in spans):
            raise InputError(
                f"The date {labels[0]!r} in {where} could be a fiscal year or a month: "
                'set dates to "fiscal" or "year.period".'
            )
        return _date_index([span["year"] for span in spans])
    fields = []
    for row, label in enumerate(labels):
        match = next(filter(None, (form.fullmatch(label) for form in (*_FORMS, _DIGITS))), None)
        if match is None:
            raise _not_a_date(labels, row, where)
        fields.append({name: text for name, text in match.groupdict().items() if text})
    readings = {order: _datetimes(fields, order) for order in _possible_orders(fields, option)}
    valid = {
        order: _with_offsets(_date_index(datetimes), fields)
        for order, datetimes in readings.items()
        if None not in datetimes
    }
    if not valid:
        raise _not_a_date(
            labels, min(readings.values(), key=lambda datetimes: datetimes.count(None)).index(None), where
        )
    dates = _only_reading(valid, labels, where)
    if all(field.keys() == {"name", "year"} and int(field["year"]) <= 31 for field in fields):
        days = np.diff(31 * dates.month + dates.year % 100)
        if len(days) and np.mean(np.abs(days) == 1) > 0.5:
            raise InputError(f"The date {labels[0]!r} in {where} could end in its day or its year: write it in full.")
    return dates


def _possible_orders(fields: list[Fields], option: str | None) -> tuple[str, ...]:
    """Return the orders of day, month and year in which these dates could be written."""
    ambiguous = [field for field in fields if "first" in field]
    if not ambiguous:
        return ("dmy",)
    if option in _ORDERS:
        return (option,)
    month_first = any("middle" in field for field in ambiguous)
    year_first = all(len(field["year"]) == len(field["first"]) == 2 for field in ambiguous)
    return tuple(order for order, possible in zip(_ORDERS, (True, month_first, year_first)) if possible)


def _only_reading(valid: dict[str, pd.DatetimeIndex], labels: list[str], where: str) -> pd.DatetimeIndex:
    """Choose among valid readings: the one that is evenly spaced, or else in order. Refuse if several remain."""

    def is_even(index: pd.DatetimeIndex) -> bool:
        gaps = gaps_in_days(ascending := index.unique().sort_values())
        return len(gaps) > 1 and spacing_fault(ascending) is None and gaps.max() <= max(1.5 * gaps.min(), 21)

    def is_in_order(index: pd.DatetimeIndex) -> bool:
        return len(index) > 12 and (index.is_monotonic_increasing or index.is_monotonic_decreasing)

    for passes in (lambda _: True, is_even, is_in_order):
        valid = {order: index for order, index in valid.items() if passes(index)} or valid
        first, *others = valid.values()
        if all(map(first.equals, others)):
            return first
    example = labels[np.any([first != other for other in others], 0).argmax()]
    parts = " or its ".join({"dmy": "day", "mdy": "month", "ymd": "year"}[order] for order in valid)
    choices = " or ".join(f'"{order}"' for order in valid)
    raise InputError(f"The date {example!r} in {where} could have its {parts} first: set dates to {choices}.")


def _full_years(years: np.ndarray) -> list[int]:
    """Expand two-digit years, so that they run on across a century's end and stop no later than this year."""
    if not (short := years < 100).any():
        return years.tolist()
    run = np.unwrap(years[short], period=100)
    if (np.diff(run) < 0).any() and (np.diff(run) > 0).any():  # out of order, so they start after their widest gap
        distinct = np.unique(years[short])
        run = years[short] + 100 * (years[short] < distinct[np.diff(distinct, prepend=distinct[-1] - 100).argmax()])
    years = years.copy()
    years[short] = run + (datetime.date.today().year - run.max()) // 100 * 100
    return years.tolist()


def _datetimes(fields: list[Fields], order: str) -> list[datetime.datetime | None]:
    """Build each date under this order of day, month and year, with None where the calendar has no such date."""

    def in_order(field: Fields) -> Fields:
        if "first" not in field:
            return field
        first, middle, last = field["first"], field.get("middle", "0"), field["year"]
        if order == "ymd":
            return field | {"year": first, "month": middle, "day": last}
        if order == "mdy" and "middle" in field:
            return field | {"month": first, "day": middle}
        return field | {"day": first, "month": middle}

    fields = list(map(in_order, fields))
    years = _full_years(np.array([int(field["year"]) for field in fields]))
    period_months = 3 if max(int(field.get("period", 0)) for field in fields) <= 4 else 1
    return [_datetime(year, field, period_months) for year, field in zip(years, fields)]


def _datetime(year: int, field: Fields, period_months: int) -> datetime.datetime | None:
    month = MONTHS.index(field["name"][:3].lower()) + 1 if "name" in field else int(field.get("month", 1))
    for name, months in (("half", 6), ("quarter", 3), ("period", period_months), ("after", 1)):
        if name in field:
            month = months * (int(field[name]) - 1) + 1
    try:
        if "week" in field:
            return datetime.datetime.fromisocalendar(year, int(field["week"]), 1)
        day = datetime.datetime(year, month, int(field.get("day", 1)))
        return day + time_of_day(field) if "hour" in field else day
    except ValueError:
        return None


def time_of_day(field: Fields) -> datetime.timedelta:
    """Return the time since midnight, from the groups of `CLOCK`. Raises ValueError if it is out of range."""
    hour, minute, second = int(field["hour"]), int(field["minute"]), float(field.get("second") or 0)
    if hour > 24 or minute > 59 or second >= 61:
        raise ValueError
    if noon := field.get("noon"):
        hour = hour % 12 + (12 if noon.lower() == "pm" else 0)
    return datetime.timedelta(hours=hour, minutes=minute, seconds=second)


def _with_offsets(local: pd.DatetimeIndex, fields: list[Fields]) -> pd.DatetimeIndex:
    """Keep local times, unless the clocks change within an intraday series, which is then put in UTC.

    Local time would skip or repeat an hour there.
    """
    offsets = [field.get("offset", "+0000").replace(":", "") for field in fields]
    if len(set(offsets)) == 1 or len(set(local.time)) == 1:
        return local
    minutes = [int(f"{offset[0]}1") * (60 * int(offset[1:3]) + int(offset[3:])) for offset in offsets]
    return (local - pd.to_timedelta(minutes, "min")).tz_localize("UTC")


def _date_index(datetimes: object) -> pd.DatetimeIndex:
    # Microseconds, because nanoseconds reach back only to 1677.
    return pd.DatetimeIndex(np.asarray(datetimes, dtype="M8[us]"), name="date")


def _not_a_date(labels: list[str], row: int, where: str) -> InputError:
    cell = "an empty cell" if labels[row] in ("", "nan", "None", "<NA>", "NaT") else repr(labels[row][:40])
    return InputError(f"Row {row + 1} of {where} has {cell}, not a date: correct it, or remove the row.")
