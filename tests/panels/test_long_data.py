import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch.cli import main
from tests.panels.support import chains, least_squares, panel
from tests.support import STORED

DATA, LAGGED = panel(), js.Model("diff(y) ~ lag(x, 1)")
QUARTERS = pd.PeriodIndex([pd.Period("1990Q1") + (year - 2000) for year in DATA.year])


@pytest.mark.parametrize(
    ("data", "by"),
    [
        (DATA, "firm"),
        (DATA.rename(columns=str.upper), "firm"),
        (DATA.set_index(["firm", "year"]), None),
        (DATA.set_index(["year", "firm"]), None),
        (DATA.set_index("firm"), "firm"),
        (DATA.assign(year=2 * DATA.year - 2000), "firm"),
        (DATA.assign(year=1.0 * DATA.year, firm=DATA.firm.astype("category")), "firm"),
        (DATA.drop(columns="year").assign(wave=DATA.year - 1999), "firm"),
        (DATA.drop(columns="year").assign(date=QUARTERS.astype(str)), "firm"),
        (DATA.drop(columns="year").assign(date=QUARTERS.to_timestamp()), "firm"),
        (DATA.drop(columns="year").set_index(QUARTERS), "firm"),
        (DATA.assign(year=QUARTERS.year, quarter=QUARTERS.quarter), "firm"),
        ({name: values.to_numpy() for name, values in DATA.items()}, "firm"),
    ],
)
def test_lags_and_gaps_are_each_units_own_however_the_panel_is_given(data, by):
    pairs = DATA.merge(DATA.assign(year=DATA.year + 1), on=["firm", "year"], suffixes=("", "_before"))
    fit = LAGGED.fit(data, by=by)
    assert fit.nobs == len(pairs)
    assert_allclose(
        fit.params.iloc[:2], least_squares(pairs.y - pairs.y_before, np.ones(len(pairs)), pairs.x_before)[0]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LAGGED.fit(DATA), "name the units' column as by"),
        (lambda: LAGGED.fit(DATA.assign(t=(2 * DATA.year).clip(upper=4021) - 4000), by="firm", dates="t"), "unevenly"),
        (lambda: LAGGED.fit(DATA, by="frim"), "did you mean 'firm'"),
        (
            lambda: LAGGED.fit(pd.concat([DATA, DATA.iloc[:1].assign(y=0)]), by="firm"),
            "Row 409 repeats 2003 for its unit",
        ),
        (lambda: LAGGED.fit(DATA.assign(firm=DATA.firm.mask(DATA.index == 2)), by="firm"), "Row 3 has no firm"),
        (lambda: LAGGED.fit(DATA, by="firm").stability(), "not a panel"),
        (lambda: js.hansen_test(js.Model("y ~ x", js.Threshold(z="z")), DATA, by="firm"), "A panel takes lr_test"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(js.InputError, match=message):
        call()


def test_a_cross_section_has_no_durations_and_no_line():
    rows = DATA.assign(firm=[f"c{i}" for i in DATA.index]).drop(columns="year")
    for data, by in ((rows, None), (rows, "firm"), (rows.set_index("firm"), None)):
        fit = js.Model("y ~ x", js.Threshold(z="z")).fit(data, by=by)
        assert "duration" not in fit.summary()
        assert {line.get_linestyle() for line in fit.plot().lines} == {"None"}


def test_a_model_for_each_unit_equals_its_own_fit_and_reports_those_left_out(tmp_path):
    data, model = chains(6, 80), js.Model("y ~ lag(y, 1)", js.Markov(), switching="Intercept")
    data = data[(data.firm != 1) | (data.year < 2004)].drop(30)
    data = data.assign(y=data.y.mask(data.firm == 2, 1.0).mask(data.firm == 3), firm="f" + data.firm.astype(str))
    with pytest.warns(js.FitWarning, match="f1, f2 and f3"):
        fits = model.fit_many(data.sample(frac=1, random_state=0), by="firm")
    assert list(fits) == list(fits.params.index) == ["f0", "f4", "f5"] and list(fits.nobs) == [77, 75, 79]
    assert [word in fits.skipped[name] for name, word in zip(fits.skipped, ["Too few", "constant", "no values"])] == [
        True
    ] * 3
    alone = model.fit(data[data.firm == "f4"].drop(columns="firm"))
    assert_allclose(fits["f4"].params, alone.params, atol=1e-3)
    assert_allclose(fits.to_frame().loc["f4"].se, alone.se, atol=1e-3)
    assert_allclose(fits.smoothed.loc["f4"], alone.smoothed, atol=1e-3)
    assert_allclose(fits.forecast(3).mean.loc["f4"], alone.forecast(3).mean, atol=1e-3)
    assert np.sum(fits["f0"].decoded.terms) == pytest.approx(fits.loglike[0])

    fits.save(tmp_path / "fits.json")
    opened = js.load(tmp_path / "fits.json")
    assert opened.summary() == fits.summary() and opened.skipped == fits.skipped
    pd.testing.assert_frame_equal(opened.to_frame(), fits.to_frame())
    fits["f0"].save(tmp_path / "unit.json")
    assert js.load(tmp_path / "unit.json").summary() == fits["f0"].summary() == opened["f0"].summary()


@pytest.mark.parametrize("form", ["arrays", "frames"])
def test_any_batch_is_saved_and_hands_out_its_fits(form, tmp_path):
    frames = [own[["y", "x", "z"]].iloc[:50].reset_index(drop=True) for _, own in chains(3, 60).groupby("firm")]
    data = frames if form == "frames" else {name: np.array([frame[name] for frame in frames]) for name in "yxz"}
    model = js.Model("y ~ x", js.Threshold(z="z"))
    model.fit_many(data, exclude=[7]).save(tmp_path / "fits.json")
    assert_allclose(js.load(tmp_path / "fits.json")[2].se, model.fit(frames[2], exclude=[7]).se)


def test_a_panels_fit_is_saved_whole_and_reported(tmp_path):
    data = DATA.assign(year=QUARTERS.to_timestamp(), kind=np.where(DATA.w > 1, "high", "low")).rename(
        columns={"year": "date"}
    )
    model = js.Model("y ~ lag(x, 1) + C(kind)", js.Threshold(z="z"), switching="lag(x, 1)", effects="both")
    fit = model.fit(data, by="firm", exclude="1991Q1")
    fit.save(tmp_path / "fit.json")
    opened = js.load(tmp_path / "fit.json")
    assert opened.summary() == fit.summary() and json.loads((tmp_path / "fit.json").read_text())["format"] == 3
    pd.testing.assert_series_equal(opened.effects, fit.effects)
    js.write_report(opened, tmp_path / "fit.html")
    assert "clustered by unit" in (tmp_path / "fit.html").read_text()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxswitch.FitWarning")
@pytest.mark.parametrize("kind", [js.BayesThreshold, js.BayesSplines])
def test_a_posterior_is_saved_whole(kind, tmp_path):
    posterior = kind("log10_lynx ~ lags(log10_lynx, 2)", draws=100, thin=10).fit(js.datasets.load("lynx"))
    posterior.save(tmp_path / "posterior.json")
    opened = js.load(tmp_path / "posterior.json")
    assert opened.summary() == posterior.summary()
    assert_allclose(opened.forecast(2).mean, posterior.forecast(2).mean)


@pytest.mark.parametrize("kind", ["panel", "batch", "posterior"])
def test_files_of_format_3_open(kind):
    path = STORED / "format_3" / f"{kind}.json"
    opened, expected = js.load(path), json.loads(path.with_name("expected.json").read_text())[kind]
    assert_allclose(opened.acceptance if kind == "posterior" else opened.se, expected, rtol=1e-6)


def test_the_commands_take_a_panel(tmp_path, capsys, monkeypatch):
    DATA.to_csv(file := tmp_path / "panel.csv", index=False, sep=";", decimal=",")
    options = ["--by", "firm", "--model", "none", "--effects", "unit", "--json"]
    monkeypatch.setattr("sys.argv", ["jaxswitch", "fit", str(file), "y ~ lag(x, 1)", *options])
    with pytest.raises(SystemExit, match="0"):
        main()
    expected = js.Model("y ~ lag(x, 1)", effects="unit").fit(DATA, by="firm").se.to_dict()
    assert json.loads(capsys.readouterr().out)["se"] == pytest.approx(expected)
