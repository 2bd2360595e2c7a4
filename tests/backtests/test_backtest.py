import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxswitch as js
from experiments.samples import draw, row
from jaxswitch.backtests.accuracy import gain_statistic
from jaxswitch.core.forecasting.scores import crps_of_draws
from tests.support import switching_data

DATA = switching_data("threshold", 5, 64).set_axis(pd.date_range("2000", periods=64, freq="QS"))
SETAR = js.Model("y ~ lag(y, 1)", js.Threshold(z="lag(y, 1)"))
OPTIONS = {"horizon": 2, "origins": 12, "paths": 500}


@pytest.mark.parametrize("window", [None, 50])
def test_linear_forecasts_and_scores_equal_least_squares_by_hand(window):
    result = js.backtest(SETAR, DATA, window=window, **OPTIONS)
    for each in result.forecasts.query("model == 'linear'").itertuples():
        y = DATA.y[: each.origin].to_numpy()[-(window or 99) - 1 :]
        slope, level = np.polyfit(y[:-1], y[1:], 1)
        mean, sd = level + slope * y[-1], np.std(y[1:] - slope * y[:-1])
        mean, sd = (mean, sd) if each.horizon == 1 else (level + slope * mean, sd * np.hypot(1, slope))
        distribution = stats.norm(mean, sd)
        assert each.actual == DATA.y[each.date]
        assert (each.mean, each.sd, each.lower) == pytest.approx((mean, sd, distribution.ppf(0.05)))
        assert (each.pit, each.log_score) == pytest.approx(
            (distribution.cdf(each.actual), distribution.logpdf(each.actual))
        )
        drawn = distribution.ppf((np.arange(20_000) + 0.5) / 20_000)
        assert each.crps == pytest.approx(crps_of_draws(drawn, np.asarray(each.actual)), rel=1e-3)
    assert result.nested == ["threshold"]
    assert result.table["forecasts"].tolist() == [12, 12, 11, 11]


def test_the_plots_draw_the_scores():
    result = js.backtest(SETAR, DATA, **OPTIONS)
    linear, threshold = (rows for _, rows in result.forecasts.query("horizon == 2").groupby("model"))
    benchmark, gains = result.plot(Figure().subplots(), loss="crps", horizon=2).lines
    assert not benchmark.get_ydata().any()
    assert gains.get_ydata() == pytest.approx(np.cumsum(linear.crps.to_numpy() - threshold.crps.to_numpy()))
    assert set(result.plot_pit(Figure().subplots(), horizon=2).lines[-1].get_xdata()) == set(threshold.pit)
    with pytest.raises(js.InputError, match="horizon must be one of 1, 2"):
        result.plot(horizon=3)


def test_a_backtest_equals_single_forecasts():
    last = js.backtest(SETAR, DATA, **OPTIONS | {"paths": 10_000}).forecasts.iloc[-2:]
    single = SETAR.fit(DATA.iloc[:-2]).forecast(2)
    assert last["mean"].iloc[0] == pytest.approx(single.mean.iloc[1])
    assert last["pit"].iloc[0] == pytest.approx((single.paths.iloc[1] < DATA.y.iloc[-1]).mean(), abs=0.02)


@pytest.mark.parametrize(
    ("formula", "method"), [("y ~ lag(y, 1)", "iterated"), ("y ~ x", "direct"), ("y ~ x", "two-step")]
)
def test_later_data_change_no_earlier_forecast(formula, method):
    model, changed = js.Model(formula, SETAR.mechanism), DATA.copy()
    changed.iloc[-6:] += 5
    first, second = (js.backtest(model, data, method=method, **OPTIONS).forecasts for data in (DATA, changed))
    earlier, figures = first.origin < DATA.index[-6], ["mean", "sd", "lower", "upper"]
    assert first[earlier][figures].equals(second[earlier][figures])
    assert (first[~earlier]["mean"] != second[~earlier]["mean"]).all()


def test_levels_of_a_scaled_difference_are_those_of_the_model_in_levels():
    first, second = (
        js.backtest(js.Model(formula), DATA, levels=formula[0] != "y", **OPTIONS).forecasts.drop(columns="crps")
        for formula in ("y ~ lag(y, 1)", "I(-100 * diff(y)) ~ lag(y, 1)")
    )
    pd.testing.assert_frame_equal(first, second)


def test_exogenous_variables_are_not_taken_as_known_unasked():
    with pytest.raises(js.InputError, match="need x after each origin"):
        js.backtest(js.Model("y ~ x"), DATA)
    with pytest.raises(js.InputError, match="what is forecast"):
        js.backtest(js.Model("y ~ x"), DATA, known=["x", "y"])
    assert "actual later values of x" in js.backtest(js.Model("y ~ x"), DATA, known="x", **OPTIONS).summary()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_intervals_cover_under_the_true_model_and_switching_wins():
    data = row(draw("markov", 1, 3000, 1, gap=3.0, slopes=(0, 0), ar=0.3), 0)
    model = js.Model("y ~ lag(y, 1)", js.Markov())
    result = js.backtest(model, {"y": data["y"]}, horizon=2, window=300, paths=500).table.xs("Markov", level="model")
    assert result.coverage.between(0.88, 0.92).all()
    assert result.pit_pvalue[1] > 0.01 and result.cw_pvalue[1] < 0.001 and result.log_score_dm[1] > 3


def test_the_gain_statistic_is_the_t_test_and_holds_its_size():
    rng = np.random.default_rng(0)
    gains = rng.normal(size=(2000, 102))
    assert gain_statistic(gains[0], 1) == pytest.approx(stats.ttest_1samp(gains[0], 0).statistic)
    overlapping = [gain_statistic(np.convolve(each, np.ones(3), "valid"), 3) for each in gains]
    assert 0.035 < np.mean(np.abs(overlapping) > stats.t.ppf(0.975, 99)) < 0.07


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": "1990"}, "first origin must lie"),
        ({"first": "2000Q3"}, "Too few rows in the window that ends at 2000-07-01"),
        ({"first": "2010", "origins": 3}, "not both"),
        ({"origins": 3, "horizon": 4}, "too few for step 4"),
    ],
)
def test_bad_origins(options, message):
    with pytest.raises(js.InputError, match=message):
        js.backtest(SETAR, DATA, **options)
