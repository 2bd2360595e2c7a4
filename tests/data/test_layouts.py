"""Only observations become data. The files are made up, in the layouts that providers publish."""

import numpy as np
import pandas as pd
import pytest

import jaxswitch as js
from jaxswitch.data.table import FrameTable, batch_table

MONTHS = pd.date_range("2000-01-01", periods=36, freq="MS")
YEARS = pd.date_range("1990", periods=36, freq="YS")
QUARTERS = pd.date_range("2000", periods=36, freq="QS")
VALUES = np.random.default_rng(0).normal(size=36).round(2)


def lines(form, index=MONTHS):
    return "".join(form.format(t=t, q=t.quarter, v=value) + "\n" for t, value in zip(index, VALUES))


def across(form, index, joint=","):
    return joint.join(lines(form, index).splitlines())


def by_year(joint, extra=""):
    return "".join(
        f"{2000 + i}{joint}{joint.join(map(str, row))}{extra}\n" for i, row in enumerate(VALUES.reshape(3, 12))
    )


NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
FRENCH = "This file was created using the 202312 database.\nThe return is from an agency, Inc.\n\n"
ANNUAL = "".join(f"  {year},  20.5,  1.5\n" for year in range(2000, 2003))
LAYOUTS = {
    "Ken French": (
        f"{FRENCH},Mkt-RF,RF\n{lines('{t:%Y%m},  {v},  0.22')}\n Annual Factors: January-December \n,Mkt-RF,RF\n"
        f"{ANNUAL}\nCopyright 2024 An Author\n",
        "Mkt-RF",
        MONTHS,
    ),
    "Ken French, as text": (
        f"{FRENCH}        Mkt-RF      RF\n{lines('{t:%Y%m}   {v}   0.22')}\n Annual Factors: January-December \n"
        f"        Mkt-RF      RF\n{ANNUAL.replace(',', ' ')}",
        "Mkt-RF",
        MONTHS,
    ),
    "yfinance": ("Price,Close,Volume\nTicker,ABC,ABC\nDate,,\n" + lines("{t:%Y-%m-%d},{v},700"), "Close", MONTHS),
    "yfinance, one column": ("Price,Close\nTicker,ABC\nDate,\n" + lines("{t:%Y-%m-%d},{v}"), "Close", MONTHS),
    "yfinance, two tickers": (
        "Price,Close,Close,Open,Open\nTicker,ABC,XYZ,ABC,XYZ\nDate,,,,\n" + lines("{t:%Y-%m-%d},1,{v},2,3"),
        "Close XYZ",
        MONTHS,
    ),
    "FRED-MD": ("sasdate,RPI,W875\nTransform:,5,5\n" + lines("{t.month}/1/{t:%Y},{v},2.5") + ",,\n", "RPI", MONTHS),
    "FRED-QD": (
        "sasdate,GDPC1,PCEC\nfactors,0,0\ntransform,5,5\n" + lines("{t.month}/1/{t:%Y},{v},2.5", QUARTERS),
        "GDPC1",
        QUARTERS,
    ),
    "World Bank": (
        '"Data Source","World Development Indicators",\n\n"Last Updated Date","2024-03-28",\n\n'
        '"Country Name","Country Code","Indicator Name","Indicator Code",' + across('"{t:%Y}"', YEARS) + ",\n"
        '"Aruba","ABW","GDP growth (annual %)","NY.GDP",' + across('""', YEARS) + ",\n"
        '"Korea, Rep.","KOR","GDP growth (annual %)","NY.GDP",' + across('"{v}"', YEARS) + ",\n"
        '"Peru","PER","GDP growth (annual %)","NY.GDP",' + across('"1.5"', YEARS) + ",\n",
        "Korea, Rep.",
        YEARS,
    ),
    "World Bank's DataBank": (
        f"Country Name,Country Code,Series Name,Series Code,{across('{t:%Y} [YR{t:%Y}]', YEARS)}\n"
        f"Peru,PER,Growth,NY.GDP,{across('{v}', YEARS)}\nPeru,PER,Inflation,FP.CPI,..{',2.5' * 35}\n,,,\n"
        "Data from database: World Development Indicators,,,\nLast Updated: 03/28/2024,,,\n",
        "Growth",
        YEARS,
    ),
    "numbered series": (
        f"row,country,{across('{t:%Y}', YEARS)}\n"
        + "".join(f"{i},land {i},{across('{v}', YEARS)}\n" for i in range(1, 13)),
        "land 7",
        YEARS,
    ),
    "Eurostat": (
        "freq,unit,geo\\TIME_PERIOD\t" + across("{t:%Y}-Q{q} ", QUARTERS, "\t") + "\n"
        "Q,PCH,AT\t: \t: c" + "\t1.5 " * 34 + "\nQ,PCH,DE\t" + across("{v} p", QUARTERS, "\t") + "\n",
        "DE",
        QUARTERS,
    ),
    "Eurostat, long": (
        "DATAFLOW,LAST UPDATE,freq,geo,TIME_PERIOD,OBS_VALUE,OBS_FLAG\n"
        + lines("ESTAT:UNE(1.0),30/01/24 11:00:00,M,DE,{t:%Y-%m},{v},"),
        "OBS_VALUE",
        MONTHS,
    ),
    "ONS": (
        '"Title","CPI ANNUAL RATE 00: ALL ITEMS"\n"CDID","D7G7"\n"Source dataset ID","MM23"\n"PreUnit",""\n"Unit","%"\n'
        '"Release date","17-01-2024"\n"Next release","14 February 2024"\n"Important notes",""\n'
        + "".join(f'"{year}","1.5"\n' for year in range(2000, 2003))
        + lines('"{t:%Y} Q{q}","2.5"', QUARTERS[:12])
        + lines('"{t:%Y} {t:%b}","{v}"').upper(),
        "D7G7",
        MONTHS,
    ),
    "months across": (f"A title\nYear,{NAMES.replace(' ', ',')},J-D\n{by_year(',', ',9.5')}", "y", MONTHS),
    "months across, spaced": (f"YEAR  {NAMES.upper()}\n{by_year('   ')}", "y", MONTHS),
    "months across, without names": (
        f" 2000  2002\n{by_year('  ')}  -99.99\n An index\n from an agency\n",
        "y",
        MONTHS,
    ),
    "no names": (lines("  {v}  1.5e0"), "y", None),
    "no names, dated": (lines("{t:%Y-%m-%d};{v};7"), "y", MONTHS),
    "no names, one column": (lines("{v}"), "y", None),
    "numbered names": ("0,1\n" + lines("{v},0.5"), "0", None),
    "summaries": ("date,y\n" + lines("{t:%b %Y},{v}") + "Average,0.1\nYTD,0.2\nMax,3\n", "y", MONTHS),
    "subtotals": ("date,y\n" + lines("{t:%Y-%m},{v}").replace("2001-01", "Total 2000,9\n2001-01"), "y", MONTHS),
    "a total under labels": ("name,y\n" + lines("item {t:%j%y},{v}") + "Total,4\nMean,2\nSt. dev.,1\n", "y", None),
    "a page break": (
        "date,y\n" + lines("{t:%Y-%m},{v}").replace("2001-01", "\nPage two\ndate,y\n2001-01"),
        "y",
        MONTHS,
    ),
    "dummies for the months": (
        f"year,y,{NAMES.replace(' ', ',')}\n" + lines("{t:%Y},{v}" + ",0" * 12).replace(",0,0\n", ",0,1\n"),
        "y",
        None,
    ),
    "words in another column of dates": ("n,polled,y\n" + lines("7,{t:%B %Y},{v}").replace(" 2000", ""), "y", None),
    "labels like summaries": ("rating,y\n" + lines("Average,{v}").replace("Average", "Good", 20), "y", None),
}


@pytest.fixture
def read(tmp_path):
    def saved(text, **options):
        (tmp_path / "file.csv").write_text(text)
        return js.read(tmp_path / "file.csv", **options)

    return saved


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_observations(read, layout):
    text, name, index = LAYOUTS[layout]
    frame = read(text)
    np.testing.assert_array_equal(frame[name], VALUES)
    assert list(frame.index) == list(range(36) if index is None else index)


def test_the_other_tables_and_the_page_as_it_stands(read):
    assert read(LAYOUTS["Ken French"][0], table=2)["Mkt-RF"].tolist() == [20.5] * 3
    assert read(LAYOUTS["ONS"][0], table=2)["D7G7"].tolist() == [2.5] * 12
    assert read(LAYOUTS["months across"][0], reshape=False)["J-D"].tolist() == [9.5] * 3
    with pytest.raises(js.InputError, match="table must be a whole number from 1 to 3"):
        read(LAYOUTS["ONS"][0], table=4)


@pytest.mark.parametrize("form", ["{t:%Y%m},{v}", "{v},7"])
def test_tables_that_are_alike_are_a_question(read, form):
    text = f"Value weighted\nkey,a\n{lines(form)}\nEqual weighted\nkey,b\n{lines(form)}"
    with pytest.raises(js.InputError, match="2 tables: set table to 1 from line 3, 2 from line 42"):
        read(text)
    assert [len(read(text, table=number)[name]) for number, name in ((1, "a"), (2, "b"))] == [36, 36]


def rows_of(formula, data, mechanism=None):
    return js.Model(formula, mechanism).design_for(FrameTable(data)).arrays()


@pytest.mark.parametrize("code", [-999, -99.99, -9.99, 9999, 1e20, np.float32(9.96921e36)])
def test_codes_are_refused_until_they_are_declared(read, code):
    text = pd.DataFrame({"y": np.where(np.arange(36) == 5, code, VALUES), "x": VALUES[::-1]}).to_csv(index=False)
    with pytest.raises(js.InputError, match=r"'y' holds .* at row 5, .* missing=") as caught:
        rows_of("y ~ 1", read(text))
    advised = str(caught.value).partition("--missing ")[2].partition(")")[0]
    assert rows_of("y ~ 1", read(text, missing=advised)).observed.sum() == 35
    assert rows_of("y ~ 1", read(text, missing="none")).observed.all()
    assert rows_of("x ~ 1", read(text)).observed.all()
    with pytest.raises(js.InputError, match="in sample 1, which looks like a code"):
        js.Model("y ~ 1").design_for(batch_table({"y": np.array([VALUES, read(text).y])}))


def test_nines_among_their_like_are_numbers_and_words_can_be_codes(read):
    assert rows_of("y ~ 1", {"y": [*np.linspace(200, 700, 30), 999]}).observed.all()
    assert rows_of("y ~ 1", {"y": [*np.linspace(-8, 8, 30), -9.9]}).observed.all()
    assert read("y\n1\nM\n-1\n2\n", missing=["M", -1]).y.isna().tolist() == [False, True, True, False]


def test_masked_values_are_missing():
    masked = np.ma.masked_equal([1, 2, 7, 4, 3], 7)
    for data in (masked, {"y": masked}, np.ma.column_stack([masked, np.arange(5)])):
        assert rows_of("y ~ 1", data).observed[:, 0].tolist() == [True, True, False, True, True]
    for batch in (np.ma.stack([masked, masked]), [masked, masked]):
        assert js.Model("y ~ 1").design_for(batch_table({"y": batch})).arrays().observed.sum() == 4


@pytest.mark.slow
def test_incomplete_independent_rows_are_dropped_and_counted(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(90, 3)), columns=["y", "x", "z"]).eval("y = y + 3 * (z > 0)")
    data.iloc[[0, 30], 1] = data.iloc[[31, 50], 2] = data.iloc[60, 0] = np.nan
    model = js.Model("y ~ x", js.Threshold(z="z"))
    fit, complete = model.fit(data), model.fit(data.dropna())
    pd.testing.assert_series_equal(fit.params, complete.params)
    assert fit.nobs == 85 and "dropped: 5 of 90" in fit.summary() and 31 not in fit.smoothed.index
    assert fit.threshold_set().interval == pytest.approx(complete.threshold_set().interval)
    assert "dropped: 5 of 90" in js.hansen_test(model, data, reps=0).notes[0]
    assert fit.simulate().notna().all(axis=None)
    fit.save(tmp_path / "fit.json")
    assert js.load(tmp_path / "fit.json").summary() == fit.summary()


def test_empty_holidays_are_as_if_absent(tmp_path):
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=90)}, pd.bdate_range("2020", periods=90))
    data.iloc[[12, 40, 41, 84]] = np.nan
    model = js.Model("y ~ lag(y, 1)")
    fit = model.fit(data[:80])
    assert fit.loglike == model.fit(data[:80].dropna()).loglike and "step over them: 3" in fit.notes[0]
    assert fit.extend(data).loglike == fit.extend(data[80:].dropna()).loglike
    fit.save(tmp_path / "fit.json")
    assert js.load(tmp_path / "fit.json").notes == fit.notes
    with pytest.raises(js.InputError, match="set that row aside with exclude"):  # the weather has no holidays
        model.fit(data.set_axis(pd.date_range("2020", periods=90)))
