"""Distributed lags, and the worked examples on series that are not bundled."""

import numpy as np
import pandas as pd
import pytest

import jaxswitch as js
from tests.support import dataset, reference, switching_data

pytestmark = pytest.mark.usefixtures("unoptimised")

LECTURE = reference("adl_treasury")
# Each regression, as a one-step formula and a horizon.
REGRESSIONS = {
    "short_on_long": ("t3month ~ t1year", 0),
    "long_on_lag12": ("t1year ~ lag(t1year, 1)", 12),
    "short_on_long_lag12": ("t3month ~ t1year", 12),
    "long_ar12_h12": ("t1year ~ lags(t1year, 12)", 12),
    "short_dl12_h12": ("t3month ~ lags(t1year, 12)", 12),
    "short_dl3_h12": ("t3month ~ lags(t1year, 3)", 12),
    "short_adl12_h12": ("t3month ~ lags(t3month, 12) + lags(t1year, 12)", 12),
    "short_adl12_h1": ("t3month ~ lags(t3month, 12) + lags(t1year, 12)", 1),
    "long_adl12_h1": ("t1year ~ lags(t1year, 12) + lags(t3month, 12)", 1),
    "short_ar1_h12": ("t3month ~ lag(t3month, 1)", 12),
}
DATA = switching_data("threshold", 2, 64)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_treasury_regressions(name):
    (formula, horizon), expected = REGRESSIONS[name], LECTURE["regressions"][name]
    model = js.Model(formula).direct(horizon) if horizon else js.Model(formula)
    fit = model.fit(dataset(expected.get("dataset", "treasury_rates.csv")))
    assert fit.nobs == expected["nobs"]
    assert np.roll(fit.params[:-1], -1) == pytest.approx(expected["coef"], rel=1e-7)
    if "se" in expected:
        assert np.roll(fit.standard_errors("hc1")[:-1], -1) == pytest.approx(expected["se"], rel=1e-7)
    if "forecast_2016_02" in expected:
        assert fit.forecast(12).mean["2016-02-01"] == pytest.approx(expected["forecast_2016_02"], rel=1e-8)
    if granger := expected.get("granger"):
        test = fit.granger_test(expected["names"][12].partition(".")[0], reps=0)
        assert (test.statistic, test.f_pvalue) == pytest.approx((granger["F"], granger["p"]), rel=1e-6)
        assert [test.df, test.df2] == granger["df"]


def test_the_lectures_direct_and_two_step_forecasts():
    fit = js.Model("t3month ~ t1year").fit(dataset("treasury_rates.csv"))
    slope, level = LECTURE["regressions"]["short_on_long"]["coef"]
    direct, stepped = (fit.forecast(12, method=method) for method in ("direct", "two-step"))
    assert direct.mean.iloc[-1] == pytest.approx(LECTURE["regressions"]["short_on_long_lag12"]["forecast_2016_02"])
    assert stepped.mean.iloc[-1] == pytest.approx(
        level + slope * LECTURE["regressions"]["long_on_lag12"]["forecast_2016_02"]
    )
    assert stepped.variance.iloc[-1] == pytest.approx(direct.variance.iloc[-1], rel=0.1)


@pytest.mark.parametrize(("y", "x"), [("t3month", "t1year"), ("t1year", "t3month")])
def test_the_lectures_lag_tables(y, x):
    lags = dict.fromkeys([y, x], (0, 1, 6, 12))
    found = js.choose(js.Model(f"{y} ~ 1"), dataset("treasury_rates.csv"), lags=lags, criterion="aic")
    table = found.table.set_index([f"lags({y})", f"lags({x})"])
    assert table.index[0] == (12, 12)
    for each in LECTURE["selection"][y]:  # the lecture does not count the variance
        own = table.loc[each["p"], each["q"]]
        assert (own.aic - 2, own.bic - np.log(731)) == pytest.approx((each["aic"], each["bic"]))


def test_the_bill_rate_is_a_random_walk_when_low_and_reverts_when_high():
    fit = js.Model("t3month ~ lag(t3month, 1)", js.Threshold(z="lag(t3month, 1)", trim=0.05)).fit(
        dataset("tbill_3month.csv")
    )
    roots, forecast = fit.stability().roots, fit.forecast(24)
    assert roots[0] == pytest.approx(1, abs=0.01) and roots[1] < 0.95
    assert forecast.index[-1] == pd.Timestamp("2017-02-01") and forecast.variance.is_monotonic_increasing


def test_sentiment_and_consumption_with_recessions():
    model = js.Model("PCE_CHG ~ UMCSENT_CHG", js.Markov(), variance="switching")
    fit, recessions = model.fit(dataset("umcsent_pce.csv")), dataset("recession_gdp.csv")
    wild = int(fit.params[["sigma2[0]", "sigma2[1]"]].argmax())
    ax = fit.plot_probabilities(regime=wild, recessions=recessions)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [f"regime {wild}", "recession"]
    shares = fit.smoothed[wild].groupby(recessions.iloc[:, 0].reindex(fit.smoothed.index, method="ffill")).mean()
    assert shares[1] > 1.5 * shares[0]
    assert fit.forecast(3, method="two-step").probabilities.sum(axis=1).to_numpy() == pytest.approx(1)


def test_multipliers_by_regime_equal_their_formulas():
    fit = js.Model("y ~ lag(y, 1) + x + lag(x, 1)", js.Threshold(z="z")).fit(DATA)
    found = fit.multipliers("x", 3, cov="hc1").set_index(["regime", "kind", "lag"])
    for j in range(2):
        own, now, before = f"lag(y, 1)[{j}]", f"x[{j}]", f"lag(x, 1)[{j}]"
        texts = [
            f"({own} * {now} + {before}) * {own}",
            f"{now} * (1 + {own}) + {before}",
            f"({now} + {before}) / (1 - {own})",
        ]
        rows = found.loc[[(j, "dynamic", 2), (j, "cumulative", 1), (j, "long-run", np.inf)]]
        expected = fit.conf_int(texts, cov="hc1")
        assert rows[list(expected)].to_numpy() == pytest.approx(expected.to_numpy())


def test_an_error_correction_model_has_the_multipliers_of_its_levels():
    levels, changes = (
        js.Model(f).fit(DATA) for f in ("y ~ lag(y, 1) + x + lag(x, 1)", "diff(y) ~ lag(y, 1) + diff(x) + lag(x, 1)")
    )
    pd.testing.assert_frame_equal(levels.multipliers("x", 3), changes.multipliers("x", 3))
    growth = js.Model("diff(y) ~ lag(diff(y), 1) + x + lag(x, 1)").fit(DATA)
    (_, own, now, before, _), last = growth.params, growth.multipliers("x", 3).iloc[-1]
    assert (last.response, last.estimate) == ("diff(y)", pytest.approx((now + before) / (1 - own)))


@pytest.mark.slow
def test_granger_causality_within_one_regime():
    data = DATA.assign(y=DATA.y - 3 * DATA.regime + 2 * DATA.x.shift() * DATA.regime)
    model = js.Model("y ~ lag(y, 1) + lags(x, 2)", js.Threshold(z="z"))
    calm, driven = (js.granger_test(model, data, cause="x", regime=j, reps=39) for j in range(2))
    assert calm.pvalue > 0.1 and driven.pvalue == 0.025 and driven.f_pvalue is None
    assert driven.statistic == pytest.approx(model.fit(data).granger_test("x", regime=1, reps=0).statistic)
    with pytest.raises(js.InputError, match="current x"):
        js.granger_test(js.Model("y ~ x"), data, cause="x")


def test_a_direct_model_moves_each_variable_as_a_whole():
    formula = "y ~ lags(y, 2) + diff(x):time + lag(`a b`, 5) + {w**2} + C(month)"
    model = js.Model(formula, js.Threshold(z="lag(y, 2)"), switching=["lag(y, 1)"], fixed={"lag(y, 2)": 0}).direct(3)
    assert (
        model.formula == "y ~ lag(y, 3) + lag(y, 4) + lag(diff(x), 3):time + lag(`a b`, 5) + lag(w ** 2, 3) + C(month)"
    )
    assert (model.mechanism.z, model.switching, model.fixed) == (["lag(y, 4)"], ["lag(y, 3)"], {"lag(y, 4)": 0})


def test_a_spread_is_forecast_directly_from_one_of_its_parts():
    model, spread = js.Model("I(y - x) ~ x"), DATA.y - DATA.x
    expected = [np.polyval(np.polyfit(DATA.x[: end - 1], spread[1:end], 1), DATA.x[end - 1]) for end in (63, 64)]
    assert js.backtest(model, DATA, method="direct", origins=1).forecasts["mean"].item() == pytest.approx(expected[0])
    assert model.fit(DATA).forecast(1, method="direct").mean.item() == pytest.approx(expected[1])


def test_the_correlogram_of_lynx_equals_rs():
    found = js.correlogram(js.datasets.load("lynx"), "lynx", lags=3)
    assert found.acf.to_numpy() == pytest.approx([0.711, 0.214, -0.189], abs=6e-4)
    assert found.pacf.to_numpy() == pytest.approx([0.711, -0.588, -0.039], abs=6e-4)


@pytest.mark.parametrize("cov", ["hc1", "sandwich"])
@pytest.mark.slow
def test_a_linear_granger_test_draws_the_statistics_of_the_general_wald_test(cov):
    y, x, w = np.random.default_rng(4).standard_t(5, (3, 90)).cumsum(1) * [[1], [1e4], [1e-3]]
    fit = js.Model("y ~ lag(x, 1) + lag(y, 1) + lag(x, 2) + w").fit({"y": y, "x": x, "w": w})
    wald = fit.wald_test("lag(x, 1), lag(x, 2)", cov=cov, draws="wild", reps=39)
    np.testing.assert_allclose(2 * fit.granger_test("x", cov=cov, reps=39).simulated, wald.simulated, rtol=1e-7)
