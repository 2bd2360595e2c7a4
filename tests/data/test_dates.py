import datetime

import numpy as np
import pandas as pd
import pytest

import jaxswitch as js
from jaxswitch.data.dates import in_time_order
from jaxswitch.data.later import append_rows
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import InputError

LAGGED = js.Model("y ~ lag(y, 1)")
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
        (pd.bdate_range("1980-01-02", periods=30), lambda t: int(f"{t:%y%m%d}"), None),
        (pd.date_range("1981-01-01", periods=90), lambda t: t.year + (t.day_of_year - 1) / 365, None),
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
        series(range(20), "x").set_axis(np.arange(1950, 1970)),
    ],
)
def test_a_frame_without_dates_is_returned_as_it_is(frame):
    assert in_time_order(frame) is frame


def fitted_rows(frame, model=LAGGED, dates=None):
    """As a fit would take them."""
    return model.design_for(FrameTable(frame, dates)).table.frame


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (QUARTERS.delete(3), "skip a quarter or more between 1951-10-01 and 1952-04-01"),
        (MONTHS.delete(1), "skip a month or more between 1951-04-01"),
        ([1900, 1901, 1903], "skip a year or more between 1901-01-01"),
        ([*range(1900, 1950, 5), 1955], "skip a period or more between 1945"),
        (pd.date_range("2020-01-03", periods=8, freq="7D").delete(2), "skip a week"),
        (DAYS.append(DAYS + pd.DateOffset(years=5)), "skip 1,788 days between 2000-01-28 and 2004-12-20"),
        (DAYS.insert(3, DAYS[0]), "1999-12-20 is repeated"),
        (MONTHS.insert(1, pd.Timestamp("1951-04-02")), "1951-04-02 are less than the usual month"),
        (["1951-01-01", "1951-02-30"], "Row 2 of column 'date' has '1951-02-30'"),
        (["1951Q4", "1951Q5"], "Row 2 .* '1951Q5'"),
        (["1951Q3", "1951Q4", "Total"], "Row 3 .* 'Total', not a date: correct it, or remove the row"),
        (["1951Q1", None], "Row 2 .* empty"),
        ([1951, np.nan], "Row 2 .* empty"),
        ([pd.Timestamp("1951"), pd.NaT], "Row 2 has no date"),
        (["01/04/1951", "01/05/1951", "01/06/1951"], '\'01/04/1951\'.*"dmy" or "mdy"'),
        ([f"{year}-01-01" for year in range(13, 20)], 'its day or its year first: set dates to "dmy" or "ymd"'),
        ([f"{year}-{year - 1999:02}" for year in range(2001, 2010)], '"fiscal" or "year.period"'),
        (written("{t:%b-%d}", pd.date_range("2001", periods=70)), "its day or its year"),
        ([1951.2, 1951.3, 1951.4, 1952.1], '1951.2 .*"year.period"'),
        ([18719, 18810], '18719 .*"excel"'),
    ],
)
def test_doubtful_dates_are_refused_unless_rows_are_taken_as_they_stand(labels, message):
    frame = series(labels)
    with pytest.raises(InputError, match=message) as caught:
        fitted_rows(frame)
    assert "none" not in str(caught.value)  # which would lag across a gap, backwards, or onto a total
    pd.testing.assert_frame_equal(fitted_rows(in_time_order(frame, "none")), frame)
    assert not frame.attrs


def test_a_model_without_dynamics_needs_no_unbroken_dates():
    static, rng = js.Model("y ~ 1", js.Independent()), np.random.default_rng(0)
    assert len(fitted_rows(series(MONTHS.delete(3)), static)) == 21
    cars = series(rng.integers(1970, 1983, 200), "year").assign(cylinders=rng.integers(3, 9, 200))
    assert fitted_rows(cars, static) is cars
    for model in (LAGGED, js.Model("y ~ 1", js.Markov()), js.Model("y ~ time")):
        with pytest.raises(InputError, match="is repeated"):
            fitted_rows(cars, model)


PANEL = pd.DataFrame({"firm": ["a", "b", "c"] * 22, "date": MONTHS.repeat(3), "y": np.arange(66.0)})


@pytest.mark.parametrize("dates", [None, "none"])
@pytest.mark.parametrize(
    "panel",
    [
        PANEL,
        PANEL.sort_values("firm").iloc[2:-5],
        PANEL.set_index(["firm", "date"]),
        PANEL.set_index("date"),
        PANEL.assign(date=np.arange(1990, 2012).repeat(3)).rename(columns={"date": "FY"}),
        PANEL.assign(date=np.arange(22).repeat(3)).rename(columns={"date": "t"}),
    ],
)
def test_no_lag_crosses_the_units_of_a_panel(panel, dates):
    with pytest.raises(InputError, match=r"a panel.* 'firm': name the units' column as by"):
        fitted_rows(panel, dates=dates)


def test_the_advice_on_a_panel_gives_each_unit_in_order(tmp_path):
    PANEL[::-1].to_csv(tmp_path / "panel.csv", index=False, date_format="%d/%m/%Y")
    for first, (_, unit) in enumerate(js.read(tmp_path / "panel.csv", dates="dmy").groupby("firm")):
        assert fitted_rows(unit)["y"].tolist() == list(range(first, 66, 3))


def test_a_countdown_and_rival_dates_are_questions():
    with pytest.raises(InputError, match="'t' counts down"):
        fitted_rows(series(range(40, 0, -1), "t"))
    frame = series(MONTHS, "filed").assign(due=MONTHS[::-1], born=MONTHS[np.argsort(np.arange(22) % 5)])
    with pytest.raises(InputError, match="'filed' and 'due' put the rows in different orders"):
        fitted_rows(frame)
    assert fitted_rows(frame, dates="due")["y"].iloc[0] == 21


YEARLY, WEEKS = pd.date_range("1988", periods=30, freq="YS"), pd.date_range("2020-11-02", periods=30, freq="7D")
SPELLINGS = [
    *((YEARLY, spell) for spell in (lambda t: t.year, lambda t: t.year + 0.5, "{t:%Y}", "FY{t:%Y}")),
    (YEARLY, lambda t: f"{t.year}/{(t.year + 1) % 100:02}"),
    (YEARLY, "{t:%Y} [YR{t:%Y}]"),
    (pd.date_range("1990", periods=30, freq="6MS"), lambda t: f"{t.year}-S{t.month // 6 + 1}"),
    *(
        (QUARTERS, spell)
        for spell in ("{t:%Y}-Q{q}", lambda t: t.to_period("Q"), lambda t: t.year + (t.month - 1) / 12)
    ),
    *((MONTHS, spell) for spell in (lambda t: t, lambda t: t.date(), lambda t: t.year * 100 + t.month, "{t:%b-%y}")),
    *((MONTHS, spell) for spell in ("{t:%y-%m-%d}", "{t:%Y} {t:%b}", "{t:%m/%d/%Y}")),
    (WEEKS, "{t:%G-W%V}"),
    *((DAYS, spell) for spell in ("{t:%Y%m%d}", "{t:%d.%m.%y}", "{t:%y/%m/%d}", "{t:%a, %d %b %Y}", "{t:%d-%b-%y}")),
    (pd.bdate_range("2012-01-02", periods=300), "{t:%y-%m-%d}"),
    (pd.bdate_range("2012-01-02", periods=300), "{t:%d/%m/%y}"),
]


@pytest.mark.parametrize("seed", range(3 * len(SPELLINGS)))
def test_the_order_of_rows_and_columns_and_the_dates_name_and_spelling_change_nothing(seed):
    rng, (index, spell) = np.random.default_rng(seed), SPELLINGS[seed % len(SPELLINGS)]
    name = str(rng.choice(["date", "Trade Date", "TIME", "obs", "Периуд", "x9", "period"]))
    labels = written(spell, index) if isinstance(spell, str) else [spell(t) for t in index]
    frame = series(labels, name).assign(price=rng.uniform(1000, 2900, len(index)), label="Market 10")
    rows = [slice(None), slice(None, None, -1), rng.permutation(len(index))][seed // len(SPELLINGS)]
    assert_dated(fitted_rows(frame.iloc[rows, rng.permutation(4)].reset_index(drop=True)), index)


@pytest.mark.parametrize("name", ["time", "period", "day", "count"])
def test_measurements_reorder_nothing(name):
    rng = np.random.default_rng(0)
    for values in (
        rng.permutation(np.arange(1000, 2900))[:200],
        rng.integers(1900, 1950, 200),
        rng.uniform(1990, 2000, 200),
    ):
        assert list(fitted_rows(series(values, name))["y"]) == list(range(200))


def test_dates_in_several_columns():
    times = pd.date_range("2021-03-01 23:30", periods=30, freq="5min")
    for clock in (written("{t:%H:%M}", times), written("{t:%I:%M:%S %p}", times), times.time):
        assert_dated(in_time_order(series(written("{t:%Y-%m-%d}", times), "Date").assign(Time=clock)[::-1]), times)
    assert_dated(
        in_time_order(series(WEEKS.isocalendar().week, "week").assign(year=WEEKS.isocalendar().year.values)), WEEKS
    )
    assert_dated(
        in_time_order(series(MONTHS.year, "year").assign(month=MONTHS.month).set_index(["year", "month"])), MONTHS
    )


def test_a_change_of_the_clocks_keeps_instants_and_calendar_days():
    hours = pd.date_range("2021-10-30 22:00", periods=9, freq="h", tz="Europe/Paris")
    assert_dated(in_time_order(series(hours.map(pd.Timestamp.isoformat))), hours)
    days = pd.date_range("2021-10-28", periods=9, tz="Europe/Paris")
    assert_dated(in_time_order(series(days.astype(str))), days.tz_localize(None))
    assert_dated(in_time_order(series([t.timestamp() for t in DAYS], "timestamp")[::-1]), DAYS)


@pytest.mark.parametrize(
    ("sample", "later"),
    [
        (QUARTERS, lambda index: index + pd.offsets.QuarterEnd()),
        (MONTHS + pd.offsets.MonthEnd(), lambda index: index.to_period("M")),
        (WEEKS, lambda index: index + pd.Timedelta(days=2)),
        (DAYS.tz_localize("America/New_York"), lambda index: index.tz_localize(None) + pd.Timedelta(hours=16)),
        (pd.date_range("2021-03-27", periods=40, freq="h", tz="Europe/Paris"), lambda index: index.tz_convert("UTC")),
    ],
)
def test_later_rows_are_matched_by_period_and_instant(sample, later):
    whole = pd.DataFrame({"y": np.arange(len(sample), dtype=float)}, sample)
    for repeated in (0, 2):
        new = whole.iloc[-3 - repeated :]
        assert_dated(append_rows(whole.iloc[:-3], len(whole) - 3, new.set_axis(later(new.index))).frame, sample)


def test_the_option_settles_day_and_month():
    frame = series(["01/04/1951", "01/05/1951", "01/06/1951"])
    assert in_time_order(frame, "dmy").index[1] == datetime.datetime(1951, 5, 1)
    assert in_time_order(frame, "mdy").index[1] == datetime.datetime(1951, 1, 5)
    with pytest.raises(InputError, match="dmy, mdy"):
        in_time_order(frame, "ydm")
    with pytest.raises(InputError, match="not a date"):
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
    assert_dated(fitted_rows(series(index)), index)
