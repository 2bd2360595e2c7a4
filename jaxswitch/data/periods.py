"""Dated rows by name, in words, and by how far apart they are."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxswitch.errors import InputError

LONGEST_CLOSURE = 21  # days without trading that still count as a holiday
_DAYS_IN = {"week": 7, "month": 30.4, "quarter": 91.3, "half-year": 182.6, "year": 365.2}


def label(index_value: object) -> str:
    """A date without its midnight."""
    return str(index_value).removesuffix(" 00:00:00")


def gaps_in_days(index: pd.Index) -> np.ndarray:
    """Days from each date to the next."""
    return np.diff(index.to_numpy(dtype="M8[us]").view(np.int64)) / 86_400e6


def usual_gap(index: pd.Index) -> float:
    """In days, for ascending dates."""
    gaps = np.sort(gaps_in_days(index))
    return float(gaps[(gaps.size - 1) // 2]) if gaps.size else np.nan


def period_of(index: pd.Index) -> str | None:
    """The name of the period between ascending dates, if they are a regular week or more apart."""
    gaps, usual = gaps_in_days(index), usual_gap(index)
    for period, days in _DAYS_IN.items():
        # Loose bounds, since holidays move the trading day that stands for a week or a month.
        if abs(usual / days - 1) <= 0.1 and np.mean(np.abs(gaps / days - 1) < 0.2) >= 0.5:
            return period
    return "period" if usual > 7 and np.mean(np.abs(gaps / usual - 1) < 0.05) >= 0.8 else None


def spacing_fault(index: pd.Index, first: int = 0) -> str | None:
    """Why one of these ascending dates, from row `first` on, is not the period after the one before it."""
    if not (gaps := gaps_in_days(index)).size or gaps.max() <= 1.2 * gaps.min():
        return None
    usual, period = usual_gap(index), period_of(index)
    days = _DAYS_IN.get(period or "", usual)
    shortest, longest = (0.4 * days, 1.6 * days) if period else (0, max(LONGEST_CLOSURE, 20 * usual))
    rows = np.flatnonzero((gaps < shortest) | (gaps > longest))
    for row in rows[rows >= first - 1][:1]:
        between = f"{label(index[row])} and {label(index[row + 1])}"
        if gaps[row] < shortest:
            return f"The dates {between} are less than the usual {period} apart: keep one row for each {period}."
        skipped = f"a {period} or more" if period else f"{gaps[row]:,.0f} days"
        return f"The dates skip {skipped} between {between}: keep one side of the gap, or add its rows, left empty."
    return None


def holidays(index: pd.Index, empty: np.ndarray) -> np.ndarray:
    """Which `empty` rows are short closures between trading days. A series with values all week has none."""
    if not (isinstance(index, pd.DatetimeIndex) and index.is_monotonic_increasing and 0 < empty.sum() < len(empty) - 5):
        return np.zeros(len(index), bool)
    traded = index[~empty]
    daily = 0.9 < usual_gap(traded) < 1.1 and traded.day_of_week.nunique() < 7
    closures = np.concatenate([[np.inf], gaps_in_days(traded), [np.inf]])
    return empty & daily & (closures[np.cumsum(~empty)] <= LONGEST_CLOSURE)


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
