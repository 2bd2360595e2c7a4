import datetime

import numpy as np
import pandas as pd
import pytest

from jaxswitch.errors import InputError
from jaxswitch.frames.dates import in_time_order

QUARTERS = pd.date_range("1951-04-01", periods=9, freq="QS")
MONTHS = pd.date_range("1951-04-01", periods=22, freq="MS")
YEARS = pd.date_range("1650-01-01", periods=5, freq="YS", unit="s")
DAYS = pd.bdate_range("1999-12-20", periods=30)


def series(labels, name="date"):
    return pd.DataFrame({name: list(labels), "y": np.arange(len(labels), dtype=float)})


def written(form, index):
    return [form.format(t=t, q=t.quarter) for t in index]


def assert_dated(frame, index):
    assert isinstance(frame.index, pd.DatetimeIndex)
    assert frame.index.name == "date"
    assert list(frame.index) == list(index)
    assert frame["y"].tolist() == list(range(len(index)))


@pytest.mark.parametrize(
    ("index", "form"),
    [
        *((QUARTERS, form) for form in ("{t:%Y}Q{q}", "{t:%Y} q{q}", "{t:%Y}:{q}", "Q{q} {t:%Y}", "{q}Q{t:%y}")),
        *((QUARTERS, form) for form in ("{t:%d/%m/%Y}", "{t:%m/%d/%Y}", "{t:%d%b%Y}")),
        *((MONTHS, form) for form in ("{t:%Y}M{t.month}", "{t:%Y:%m}", "{t:%Y-%m}", "{t:%b %Y}", "{t:%b-%y}")),
        *((MONTHS, form) for form in ("{t:%Y %B}", "{t:%m/%Y}", "{t:%m-%d-%y}", "{t:%Y-%m-%dT00:00:00-05:00}")),
        *((DAYS, form) for form in ("{t:%Y-%m-%d}", "{t:%d.%m.%y}", "{t:%B %d, %Y}", "{t:%Y/%m/%d}")),
        (pd.date_range("2020-01-13 11:30", periods=30, freq="h"), "{t:%m/%d/%Y %I:%M %p}"),
    ],
)
def test_labels_in_the_first_column_are_read_in_either_order(index, form):
    frame = series(written(form, index), name="obs")
    assert_dated(in_time_order(frame), index)
    assert_dated(in_time_order(frame[::-1]), index)
    assert list(in_time_order(frame).columns) == ["y"]


@pytest.mark.parametrize(
    ("index", "number", "dates"),
    [
        (YEARS, lambda t: t.year, None),
        (YEARS, lambda t: t.year + 0.5, None),
        (QUARTERS, lambda t: t.year + (t.quarter - 1) / 4, None),
        (MONTHS, lambda t: round(t.year + (t.month - 1) / 12, 2), None),
        (MONTHS, lambda t: round(t.year + (t.month - 0.5) / 12, 3), None),
        (MONTHS, lambda t: t.year * 100 + t.month, None),
        (DAYS, lambda t: float(f"{t:%Y%m%d}"), None),
        (QUARTERS, lambda t: float(f"{t.year}.{t.quarter}"), "year.period"),
        (MONTHS, lambda t: float(f"{t.year}.{t.month}"), "year.period"),
        (MONTHS, lambda t: float(f"{t:%Y.%m}"), "year.period"),
        (MONTHS, lambda t: f"{t:%Y.%m}", "year.period"),
        (DAYS, lambda t: (t - pd.Timestamp("1899-12-30")).days, "excel"),
    ],
)
def test_numbers_as_dates(index, number, dates):
    assert_dated(in_time_order(series([number(t) for t in index]), dates), index)


@pytest.mark.parametrize(
    ("index", "name", "form"),
    [
        (QUARTERS, "quarter", "{q}"),
        (QUARTERS, "Quarter", "Q{q}"),
        (MONTHS, "month", "{t.month}"),
        (MONTHS, "month", "{t:%b}"),
        (MONTHS, "Period", "M{t:%m}"),
    ],
)
def test_year_and_period_columns_stay_available(index, name, form):
    frame = in_time_order(series(written(form, index), name).assign(Year=index.year))
    assert_dated(frame, index)
    assert list(frame.columns) == [name, "y", "Year"]


def test_year_month_and_day_columns():
    frame = series(DAYS.year, "year").assign(month=DAYS.month, day=DAYS.day)
    assert_dated(in_time_order(frame), DAYS)


@pytest.mark.parametrize(
    "labels",
    [QUARTERS, QUARTERS.to_period("Q"), QUARTERS.date, written("{t:%Y}Q{q}", QUARTERS)],
    ids=["timestamps", "periods", "date objects", "text"],
)
def test_dates_in_a_column_or_the_index_leave_the_argument_alone(labels):
    for frame in (series(labels)[::-1], series(labels).set_index("date").rename_axis(None)[::-1]):
        before = frame.copy()
        ordered = in_time_order(frame)
        assert_dated(ordered, QUARTERS)
        pd.testing.assert_frame_equal(frame, before)
        pd.testing.assert_frame_equal(in_time_order(ordered), ordered)


@pytest.mark.parametrize(
    "frame",
    [
        series([1951, 1990, 1960], "flow"),
        series(range(1, 4000), "time"),
        series(["before", "after"], "period"),
        series(["a", "b"], 0),
        series([1, 2, 3], "month"),
        series([]),
    ],
)
def test_a_frame_without_dates_is_returned_as_it_is(frame):
    assert in_time_order(frame) is frame


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (QUARTERS.delete(3), 'skip a quarter or more between 1951-10-01 and 1952-04-01.*"none"'),
        (MONTHS.delete(1), "skip a month or more between 1951-04-01"),
        ([1900, 1901, 1903], "skip a year or more between 1901-01-01"),
        (pd.date_range("2020-01-03", periods=8, freq="7D").delete(2), "skip a week"),
        (DAYS.insert(3, DAYS[0]), '1999-12-20 is repeated.*"none"'),
        (MONTHS.insert(1, pd.Timestamp("1951-04-02")), "1951-04-02 are less than the usual month"),
        (["1951-01-01", "1951-02-30"], "Row 2 of column 'date' has '1951-02-30'"),
        (["1951Q4", "1951Q5"], "Row 2 .* '1951Q5'"),
        (["1951Q1", None], "Row 2 .* empty"),
        ([1951, np.nan], "Row 2 .* empty"),
        ([pd.Timestamp("1951"), pd.NaT], "Row 2 has no date"),
        (["01/04/1951", "01/05/1951", "01/06/1951"], '\'01/04/1951\'.*"dmy" or "mdy"'),
        ([1951.2, 1951.3, 1951.4, 1952.1], '1951.2 .*"year.period"'),
        ([18719, 18810], '18719 .*"excel"'),
    ],
)
def test_doubtful_dates_are_refused_unless_rows_are_taken_as_they_stand(labels, message):
    frame = series(labels)
    with pytest.raises(InputError, match=message):
        in_time_order(frame)
    pd.testing.assert_frame_equal(in_time_order(in_time_order(frame, "none")), frame)
    assert not frame.attrs


def test_the_option_settles_day_and_month():
    frame = series(["01/04/1951", "01/05/1951", "01/06/1951"])
    assert in_time_order(frame, "dmy").index[1] == datetime.datetime(1951, 5, 1)
    assert in_time_order(frame, "mdy").index[1] == datetime.datetime(1951, 1, 5)
    with pytest.raises(InputError, match="dmy, mdy"):
        in_time_order(frame, "ymd")


@pytest.mark.parametrize(
    "index",
    [
        DAYS.delete([4, 5, 6, 7, 8, 9]),
        pd.date_range("2001-01-01", periods=30, freq="BME"),
        pd.date_range("2001-01-01", periods=30, freq="MS", tz="Europe/London"),
        pd.to_datetime(["2020-03-27", "2020-04-03", "2020-04-09", "2020-04-17", "2020-04-24"]),
    ],
)
def test_holidays_and_clock_changes_are_not_gaps(index):
    assert_dated(in_time_order(series(index)), index)
