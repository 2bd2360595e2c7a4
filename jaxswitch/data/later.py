"""Rows that follow a sample, and their dates."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.data.periods import gaps_in_days, label, period_of, usual_gap
from jaxswitch.data.table import FrameTable, loosely
from jaxswitch.errors import InputError

_RECENT = 400


def _step_of(dates: pd.DatetimeIndex) -> Any:
    """The dates' own frequency; or, if holidays break it, that of trading days or of the usual gap."""
    if dates.freq is not None:
        return dates.freq
    dates = dates[-_RECENT:]
    if len(dates) > 2 and (frequency := pd.DatetimeIndex(dates, freq="infer").freq):
        return frequency
    days = float(np.median(gaps_in_days(dates)))
    if days > 27:
        return pd.DateOffset(months=round(days / 30.44))
    return pd.offsets.BDay() if days == 1 and dates.day_of_week.max() < 5 else pd.Timedelta(days=days)


def _step_of_numbers(index: pd.Index) -> int:
    """Zero unless they are evenly spaced whole numbers."""
    return steps[0] if index.dtype.kind in "iu" and len(steps := np.unique(np.diff(index))) == 1 else 0


def later_index(index: pd.Index, count: int) -> pd.Index:
    """The labels of the next rows."""
    if isinstance(index, pd.DatetimeIndex):
        try:
            return pd.date_range(index[-1] + (step := _step_of(index)), periods=count, freq=step, name=index.name)
        except (OverflowError, ValueError):
            raise InputError(f"The calendar ends before {count:,} more periods.") from None
    last, step = (index[-1], step) if (step := _step_of_numbers(index)) else (len(index) - 1, 1)
    return pd.Index(last + step * np.arange(1, count + 1), name=index.name)


def _continues(index: pd.Index) -> bool:
    """Whether later rows can have labels like these. Other rows are known by their positions."""
    return (isinstance(index, pd.DatetimeIndex) and index.is_unique) or _step_of_numbers(index) > 0


def labels_of(index: pd.Index, first: int, count: int) -> pd.Index:
    """Of the rows from `first`, which may go past the end."""
    index = index if _continues(index) else pd.RangeIndex(len(index))
    if (missing := first + count - len(index)) <= 0:
        return index[first : first + count]
    later = later_index(index, missing)
    return later if missing == count else index[first:].append(later)


def _same(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Whether rows of both agree wherever the new have values."""
    return all(
        (missing | (np.isclose(a, b, rtol=1e-9, atol=0) if a.dtype.kind + b.dtype.kind == "ff" else a == b)).all()
        for a, b, missing in ((old[name].to_numpy(), new[name].to_numpy(), new[name].isna().to_numpy()) for name in new)
    )


def _dated_like(sample: pd.DatetimeIndex, later: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Later dates as the sample would have them: the same instants, or the same days or periods of the calendar."""
    recent = sample[-_RECENT:]
    if usual_gap(recent) < 0.9:
        return later.tz_convert(sample.tz) if sample.tz and later.tz else later.tz_localize(None).tz_localize(sample.tz)
    local, given = sample.tz_localize(None), later.tz_localize(None)
    if (period := period_of(recent)) == "period" or (period is None and usual_gap(recent) > 1.1):
        return given.tz_localize(sample.tz)
    unit = {"week": "W", "month": "M", "quarter": "Q", "half-year": "Q", "year": "Y"}.get(period or "", "D")
    if unit == "W":  # a week is the one whose day is nearest
        given = given + pd.to_timedelta((local[-1].day_of_week - given.day_of_week + 3) % 7 - 3, "D")
    others = given.to_period("D" if unit == "W" else unit)
    known = local.append(later_index(local, len(later)))
    places = pd.Series(known, pd.DatetimeIndex(known).to_period(others.freq))
    places = places[~places.index.duplicated()].reindex(others)
    matched = pd.DatetimeIndex(np.where(places.isna(), later.tz_localize(None), places), name=later.name)
    return (matched if matched.is_unique else later.tz_localize(None)).tz_localize(sample.tz)


def _labelled(frame: pd.DataFrame, later: pd.DataFrame, kept: int, unread: Collection[str]) -> pd.DataFrame:
    """The rows of `later` that follow the first `kept` of `frame`, which it may repeat."""
    dated = isinstance(frame.index, pd.DatetimeIndex) and isinstance(later.index, pd.DatetimeIndex)
    # Numbers from 0 are no labels, since every new frame has them.
    numbered = {frame.index.dtype.kind, later.index.dtype.kind} <= {"i", "u"} and len(later) and later.index[0] != 0
    if dated or (numbered and later.index.is_monotonic_increasing):
        later = later.set_axis(_dated_like(frame.index, later.index)) if dated else later
        old = later.iloc[: later.index.searchsorted(frame.index[kept - 1], "right")]
        later, last = later.iloc[len(old) :], frame.index[:kept]
        old = old[old.index.isin(frame.index) | old.notna().all(axis=1)]  # the sample may have lost its holidays
        old = old.drop(columns=[name for name in old if str(name) in unread])
        if len(old) and not (old.index.isin(frame.index).all() and _same(frame.loc[old.index], old)):
            raise InputError(
                f"The new rows differ from the sample up to {label(last[-1])}: give only later ones, or refit."
            )
        if not dated and not later.index.equals(later_index(last, len(later))):
            raise InputError(f"The new rows' numbers do not follow on from {last[-1]}: leave none out.")
        return later
    later = later.iloc[kept:] if len(later) >= kept and _same(frame.iloc[:kept], later.iloc[:kept]) else later
    return later.set_axis(labels_of(frame.index, kept, len(later)))


def _renamed(frame: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """The columns that `frame` has, by its names."""
    names = {loosely(str(name)): name for name in frame}
    later = later.rename(columns=lambda name: name if name in frame else names.get(loosely(str(name)), name))
    if not len(shared := later.columns.intersection(frame.columns)):
        listing = ", ".join(map(repr, frame.columns[:12]))
        raise InputError(f"The new rows have none of the sample's columns, which are {listing}.")
    return later[shared]


def with_later(frame: pd.DataFrame, kept: int, data: Any, unread: Collection[str] = ()) -> FrameTable:
    """`frame`, with `data` after its first `kept` rows.

    Rows without dates follow in order. New values replace any that the frame has there. Earlier rows must repeat
    the frame's, but for columns whose earlier values are `unread`.
    """
    undated, choices = "none" if frame.attrs.get("dates") == "none" else None, dict(frame.attrs)
    if not _continues(frame.index):
        frame = frame.reset_index(drop=True)
        data = data.reset_index(drop=True) if isinstance(data, pd.DataFrame) and data.index.dtype.kind in "iu" else data
    if isinstance(data, pd.Series) and data.index.isin(frame.columns).any():  # one row of a frame
        data = pd.DataFrame([data.to_dict()], [data.name or 0])
    elif isinstance(data, Mapping):
        data = {name: [values] if np.ndim(values) == 0 else values for name, values in data.items()}
    later = (given := FrameTable(data, undated)).frame
    given.check((), in_order=not (isinstance(later.index, pd.DatetimeIndex) and later.index.is_unique))
    later = _labelled(frame, later if later.columns.equals(frame.columns) else _renamed(frame, later), kept, unread)
    frame = pd.concat([frame.iloc[:kept], later.combine_first(frame.iloc[kept:]) if len(frame) > kept else later])
    frame.attrs = choices | given.frame.attrs
    table = FrameTable(frame, undated if isinstance(frame.index, pd.DatetimeIndex) else "none", kept)
    table.check((), in_order=True)
    return table
