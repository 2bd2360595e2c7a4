"""The spacing of dates, holidays, and conversion between rows and the dates that users write."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxswitch.errors import InputError

LONGEST_CLOSURE = 21  # the most days between two trading days that still count as a holiday
_DAYS_IN = {"week": 7, "month": 30.4, "quarter": 91.3, "half-year": 182.6, "year": 365.2}


def label(index_value: object) -> str:
    """Return a row's label as text, without the time of day if that is midnight."""
    return str(index_value).removesuffix(" 00:00:00")


def gaps_in_days(index: pd.Index) -> np.ndarray:
    """Return the number of days from each date to the next."""
    return np.diff(index.to_numpy(dtype="M8[us]").view(np.int64)) / 86_400e6


def usual_gap(index: pd.Index) -> float:
    """Return the median gap in days between ascending dates, or NaN if there are fewer than two."""
    gaps = np.sort(gaps_in_days(index))
    return float(gaps[(gaps.size - 1) // 2]) if gaps.size else np.nan


def period_of(index: pd.Index) -> str | None:
    """Name the period between ascending dates, such as "month", if they are evenly a week or more apart.

    An even spacing that has no name gives "period". Shorter or uneven spacings give None.
    """
    gaps, usual = gaps_in_days(index), usual_gap(index)
    for period, days in _DAYS_IN.items():
        # Loose bounds, since holidays move the trading day that stands for a week or a month.
        if abs(usual / days - 1) <= 0.1 and np.mean(np.abs(gaps / days - 1) < 0.2) >= 0.5:
            return period
    return "period" if usual > 7 and np.mean(np.abs(gaps / usual - 1) < 0.05) >= 0.8 else None


def spacing_fault(index: pd.Index, first: int = 0) -> str | None:
    """Return a message on the first skipped or extra period in ascending dates, from row `first` on, or None."""
    if not (gaps := gaps_in_days(index)).size or gaps.max() <= 1.2 * gaps.min():
        return None
    usual, period = usual_gap(index), period_of(index)
    days = _DAYS_IN.get(period or "", usual)
    shortest, longest = (0.4 * days, 1.6 * days) if period else (0, max(LONGEST_CLOSURE, 20 * usual))
    rows = np.flatnonzero((gaps < shortest) | (gaps > longest))
    rows = rows[rows >= first - 1]
    if not rows.size:
        return None
    row = rows[0]
    between = f"{label(index[row])} and {label(index[row + 1])}"
    if gaps[row] < shortest:
        return f"The dates {between} are less than the usual {period} apart: keep one row for each {period}."
    skipped = f"a {period} or more" if period else f"{gaps[row]:,.0f} days"
    return f"The dates skip {skipped} between {between}: keep one side of the gap, or add its rows, left empty."


def holidays(index: pd.Index, empty: np.ndarray) -> np.ndarray:
    """Flag the `empty` rows that are short closures in daily data. A series with values on all seven days has none."""
    if not (isinstance(index, pd.DatetimeIndex) and index.is_monotonic_increasing and 0 < empty.sum() < len(empty) - 5):
        return np.zeros(len(index), bool)
    traded = index[~empty]
    if not (0.9 < usual_gap(traded) < 1.1 and traded.day_of_week.nunique() < 7):
        return np.zeros(len(index), bool)
    # Empty rows before the first trading day or after the last count as an endless closure.
    closures = np.concatenate([[np.inf], gaps_in_days(traded), [np.inf]])
    return empty & (closures[np.cumsum(~empty)] <= LONGEST_CLOSURE)


def rows_up_to(index: pd.Index, dates: list[str], option: str) -> np.ndarray:
    """Count the rows up to the end of each period, such as "1973" or "1973Q2". Messages name `option`."""
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        raise InputError(f"{option} can be a date only for one sample with dates: give the row's number, from 1.")
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index.tz_localize(None)
    try:
        ends = [np.datetime64(pd.Period(text).end_time) for text in dates]  # ty: ignore
    except ValueError:
        raise InputError(f"{option} holds a date that does not exist: {', '.join(dates)}.") from None
    return (index.to_numpy()[:, None] <= ends).sum(0)


def rows_named(index: pd.Index, date: object, option: str) -> np.ndarray:
    """Return the positions of the rows in a period such as "2020Q2", or a range such as "2020-03..2020-06".

    If the index has no dates, `date` is a row label or a range of labels. Messages name `option`.
    """
    if isinstance(date, bool | np.bool_):
        raise InputError(f"{option} takes dates or row labels, not True and False: pass data.index[mask].")
    first, is_range, last = label(date).partition("..")
    first, last = first.strip(), (last if is_range else first).strip()
    if isinstance(index, pd.DatetimeIndex):
        try:
            start, end = pd.Period(first).start_time, pd.Period(last).end_time  # ty: ignore
        except (ValueError, AttributeError):
            raise InputError(f'{option} takes dates such as "2020Q2" or "2020-03..2020-06"; got {date!r}.') from None
        rows = np.flatnonzero((index.tz_localize(None) >= start) & (index.tz_localize(None) <= end))
    else:
        starts, ends = (np.flatnonzero(index.astype(str) == text) for text in (first, last))
        if not is_range:
            rows = starts
        elif len(starts) and len(ends):
            rows = np.arange(starts[0], ends[-1] + 1)
        else:
            rows = np.zeros(0, int)
    if not len(rows):
        span = f", which run from {label(index[0])} to {label(index[-1])}" if len(index) else ""
        raise InputError(f"{option} names {label(date)}, and there is no such row in the data{span}.")
    return rows


def rows_in_words(index: pd.Index, rows: Iterable[int]) -> list[str]:
    """Name these rows for a message: by their periods, or as "row 12" if the index has no dates."""
    return [text if isinstance(index, pd.DatetimeIndex) else f"row {text}" for text in period_labels(index, rows)]


def period_labels(index: pd.Index, rows: Iterable[int]) -> list[str]:
    """Label these rows in a form that `rows_named` reads: 1913, 2020Q2 or 2020-04, as the spacing allows."""
    dated = isinstance(index, pd.DatetimeIndex) and len(index) > 1 and index.is_unique
    days = np.abs(gaps_in_days(index)).min() if dated else 0
    unit = next((unit for unit, shortest in (("Y", 360), ("Q", 88), ("M", 27)) if days > shortest), None)
    return [str(index[row].tz_localize(None).to_period(unit)) if unit else label(index[row]) for row in rows]
