"""Appends new rows to a sample, and extends its dates into the future."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.data.periods import gaps_in_days, label, period_of, usual_gap
from jaxswitch.data.table import FrameTable, normalised_name
from jaxswitch.errors import InputError

_RECENT_ROWS = 400  # how many of the latest dates are used to infer the frequency


def _step_of(dates: pd.DatetimeIndex) -> Any:
    """Return the frequency of the dates or, if holidays break it, business days or the median gap."""
    if dates.freq is not None:
        return dates.freq
    dates = dates[-_RECENT_ROWS:]
    if len(dates) > 2 and (frequency := pd.DatetimeIndex(dates, freq="infer").freq):
        return frequency
    days = float(np.median(gaps_in_days(dates)))
    if days > 27:
        return pd.DateOffset(months=round(days / 30.44))
    return pd.offsets.BDay() if days == 1 and dates.day_of_week.max() < 5 else pd.Timedelta(days=days)


def _step_of_numbers(index: pd.Index) -> int:
    """Return the step between evenly spaced integer labels, or 0 for any other index."""
    if index.dtype.kind not in "iu":
        return 0
    steps = np.unique(np.diff(index))
    return steps[0] if len(steps) == 1 else 0


def later_index(index: pd.Index, count: int) -> pd.Index:
    """Return the labels of the `count` rows that would follow the index."""
    if isinstance(index, pd.DatetimeIndex):
        try:
            step = _step_of(index)
            return pd.date_range(index[-1] + step, periods=count, freq=step, name=index.name)
        except (OverflowError, ValueError):
            raise InputError(f"The calendar ends before {count:,} more periods.") from None
    last, step = (index[-1], step) if (step := _step_of_numbers(index)) else (len(index) - 1, 1)
    return pd.Index(last + step * np.arange(1, count + 1), name=index.name)


def _can_extend(index: pd.Index) -> bool:
    """Whether the index implies the labels of later rows. If not, rows are known by their positions."""
    return (isinstance(index, pd.DatetimeIndex) and index.is_unique) or _step_of_numbers(index) > 0


def labels_of(index: pd.Index, first: int, count: int) -> pd.Index:
    """Return the labels of `count` rows from position `first`, which may run past the end of the index."""
    index = index if _can_extend(index) else pd.RangeIndex(len(index))
    if (missing := first + count - len(index)) <= 0:
        return index[first : first + count]
    later = later_index(index, missing)
    return later if missing == count else index[first:].append(later)


def _rows_agree(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Whether two frames with the same rows agree wherever `new` has a value."""
    for name in new:
        before, after = old[name].to_numpy(), new[name].to_numpy()
        both_float = before.dtype.kind == after.dtype.kind == "f"
        equal = np.isclose(before, after, rtol=1e-9, atol=0) if both_float else before == after
        if not (new[name].isna().to_numpy() | equal).all():
            return False
    return True


def _aligned_dates(sample: pd.DatetimeIndex, later: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Restate later dates in the sample's convention: its time zone, and the day that stands for each period."""
    recent = sample[-_RECENT_ROWS:]
    if usual_gap(recent) < 0.9:
        return later.tz_convert(sample.tz) if sample.tz and later.tz else later.tz_localize(None).tz_localize(sample.tz)
    local, given = sample.tz_localize(None), later.tz_localize(None)
    if (period := period_of(recent)) == "period" or (period is None and usual_gap(recent) > 1.1):
        return given.tz_localize(sample.tz)
    unit = {"week": "W", "month": "M", "quarter": "Q", "half-year": "Q", "year": "Y"}.get(period or "", "D")
    if unit == "W":  # move each date to the nearest day that is the sample's day of the week
        given = given + pd.to_timedelta((local[-1].day_of_week - given.day_of_week + 3) % 7 - 3, "D")
    later_periods = given.to_period("D" if unit == "W" else unit)
    calendar = local.append(later_index(local, len(later)))
    date_of_period = pd.Series(calendar, pd.DatetimeIndex(calendar).to_period(later_periods.freq))
    date_of_period = date_of_period[~date_of_period.index.duplicated()].reindex(later_periods)
    with_matched_labels = pd.DatetimeIndex(
        np.where(date_of_period.isna(), later.tz_localize(None), date_of_period), name=later.name
    )
    return (with_matched_labels if with_matched_labels.is_unique else later.tz_localize(None)).tz_localize(sample.tz)


def _following_rows(frame: pd.DataFrame, later: pd.DataFrame, kept: int, unread: Collection[str]) -> pd.DataFrame:
    """Return the rows of `later` that follow the first `kept` rows of `frame`, dropping any that repeat those."""
    dated = isinstance(frame.index, pd.DatetimeIndex) and isinstance(later.index, pd.DatetimeIndex)
    # An index that starts at 0 says nothing about the rows, since every new frame has one.
    numbered = {frame.index.dtype.kind, later.index.dtype.kind} <= {"i", "u"} and len(later) and later.index[0] != 0
    if dated or (numbered and later.index.is_monotonic_increasing):
        later = later.set_axis(_aligned_dates(frame.index, later.index)) if dated else later
        repeated = later.iloc[: later.index.searchsorted(frame.index[kept - 1], "right")]
        later, kept_labels = later.iloc[len(repeated) :], frame.index[:kept]
        repeated = repeated[
            repeated.index.isin(frame.index) | repeated.notna().all(axis=1)
        ]  # the sample may have lost its holidays
        repeated = repeated.drop(columns=[name for name in repeated if str(name) in unread])
        if len(repeated) and not (
            repeated.index.isin(frame.index).all() and _rows_agree(frame.loc[repeated.index], repeated)
        ):
            raise InputError(
                f"The new rows differ from the sample up to {label(kept_labels[-1])}: give only later ones, or refit."
            )
        if not dated and not later.index.equals(later_index(kept_labels, len(later))):
            raise InputError(f"The new rows' numbers do not follow on from {kept_labels[-1]}: leave none out.")
        return later
    if len(later) >= kept and _rows_agree(frame.iloc[:kept], later.iloc[:kept]):
        later = later.iloc[kept:]
    return later.set_axis(labels_of(frame.index, kept, len(later)))


def _matching_columns(frame: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `later` that `frame` has too, spelled as `frame` spells them."""
    names = {normalised_name(str(name)): name for name in frame}
    later = later.rename(columns=lambda name: name if name in frame else names.get(normalised_name(str(name)), name))
    if not len(shared := later.columns.intersection(frame.columns)):
        listing = ", ".join(map(repr, frame.columns[:12]))
        raise InputError(f"The new rows have none of the sample's columns, which are {listing}.")
    return later[shared]


def append_rows(frame: pd.DataFrame, kept: int, data: Any, unread: Collection[str] = ()) -> FrameTable:
    """Return a table of the first `kept` rows of `frame`, followed by the new rows in `data`.

    Rows without dates follow in order. New values replace any that `frame` has after its kept rows. If `data` also has
    earlier rows, they must equal the frame's, except in the columns named in `unread`.
    """
    dates_option = "none" if frame.attrs.get("dates") == "none" else None
    attrs = dict(frame.attrs)
    if not _can_extend(frame.index):
        frame = frame.reset_index(drop=True)
        if isinstance(data, pd.DataFrame) and data.index.dtype.kind in "iu":
            data = data.reset_index(drop=True)
    if isinstance(data, pd.Series) and data.index.isin(frame.columns).any():  # one row of a frame
        data = pd.DataFrame([data.to_dict()], [data.name or 0])
    elif isinstance(data, Mapping):
        data = {name: [values] if np.ndim(values) == 0 else values for name, values in data.items()}

    new_table = FrameTable(data, dates_option)
    later = new_table.frame
    new_table.check_order(in_order=not (isinstance(later.index, pd.DatetimeIndex) and later.index.is_unique))
    if not later.columns.equals(frame.columns):
        later = _matching_columns(frame, later)
    later = _following_rows(frame, later, kept, unread)
    if len(frame) > kept:
        later = later.combine_first(frame.iloc[kept:])

    frame = pd.concat([frame.iloc[:kept], later])
    frame.attrs = attrs | new_table.frame.attrs
    table = FrameTable(frame, dates_option if isinstance(frame.index, pd.DatetimeIndex) else "none", kept)
    table.check_order(in_order=True)
    return table
