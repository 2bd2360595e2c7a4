import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm

import jaxswitch as js
from experiments.audits.families import Bowl, Logistic
from jaxswitch.core.inference.draws import draw_block, pool_of
from jaxswitch.core.runtime.pytrees import index_batch
from tests.support import slow_if, switching_data, with_params

pytestmark = pytest.mark.usefixtures("unoptimised")

DATA = switching_data("markov", 3, 66).set_axis(pd.date_range("2000", periods=66, freq="QS", name="date"))
DATA["count"] = DATA.y.abs().round()
PAST, LATER = DATA.iloc[:60], DATA.iloc[60:]
CHAIN = {"p[0->0]": 0.9, "p[1->1]": 0.7}
LEVELS = {"Intercept[0]": 0, "Intercept[1]": 2, "sigma2": 0.5}
SLOPES = {"lag(y, 1)[0]": 0.8, "lag(y, 1)[1]": -0.3}
LINES = {"logit[0->1].Intercept": -1, "logit[1->1].Intercept": 1}
TILTS = {"logit[0->1].z": 1, "logit[1->1].z": -2}
SETAR = js.Model("y ~ lag(y, 1)", js.Threshold(z="lag(y, 1)", at=1.0))
MSAR = js.Model("y ~ lag(y, 1)", js.Markov())
VAR = {f"{a}.{name}": value for a in "yx" for name, value in (LEVELS | SLOPES).items()} | {"cov(y, x)": 0.3, "df": 9}

# A model, its parameters, and for how many of six steps its mean has a closed form.
CASES = {
    "markov": (MSAR, LEVELS | SLOPES | CHAIN, 6),
    "no intercept": (js.Model("y ~ 0 + lag(y, 1)", js.Independent()), SLOPES | {"sigma2": 1, "p[1]": 0.3}, 6),
    "no lags": (js.Model("y ~ x", js.Markov(z="z")), LEVELS | {"x": 1} | LINES | TILTS, 6),
    "outside z": (js.Model("y ~ lag(y, 1)", js.Threshold(z="z", at=0.0)), LEVELS | SLOPES, 6),
    "self-exciting": (SETAR, LEVELS | SLOPES, 1),
    "hamilton": (
        js.Model("y ~ x", js.Markov(), error_ar=2),
        LEVELS | CHAIN | {"x": 1, "error_ar(1)": 0.5, "error_ar(2)": 0.2},
        6,
    ),
    "counts": (js.Model("count ~ 1", js.Markov(), family="poisson"), {"Intercept[0]": 0, "Intercept[1]": 2} | CHAIN, 6),
    "t VAR": (js.Model("y + x ~ lag(y, 1)", js.Markov(), family="t"), VAR | CHAIN, 6),
    "smooth": (js.Model("y ~ lag(y, 1)", js.Smooth(z="lag(y, 2)")), LEVELS | SLOPES | {"gamma": 2, "threshold": 1}, 2),
    "duration": (
        js.Model("y ~ lag(y, 1)", js.Markov(duration=3)),
        LEVELS | SLOPES | LINES | {"stay[0].age": 0.5, "stay[1].age": -1},
        6,
    ),
    "endogenous": (js.Model("y ~ lag(y, 1)", js.Markov(endogenous=True)), LEVELS | SLOPES | CHAIN | {"rho": 0.7}, 6),
    "lagged counts": (js.Model("count ~ lag(count, 2)", family="poisson"), {"Intercept": 1, "lag(count, 2)": -0.2}, 2),
    "own": (
        js.Model("y ~ lag(y, 1)", js.Custom(z="z", rule=Bowl()), family=Logistic()),
        {"Intercept": 0, "family.log_scale": 0, "rule.level": -1, "rule.curve": 1} | SLOPES,
        0,
    ),
    "break": (js.Model("y ~ time", js.Threshold(z="time", at=63.0)), LEVELS | {"time": 0.1}, 6),
}
QUICK = ("markov", "no intercept", "no lags", "outside z", "self-exciting", "hamilton", "counts", "t VAR")


def case(name, data=PAST):
    return with_params(*CASES[name][:2], data)


@pytest.mark.parametrize("name", slow_if(lambda name: name not in QUICK, CASES))
@pytest.mark.one_in(3)
def test_closed_forms_equal_simulated_paths(name):
    forecast, count = case(name).forecast(6, LATER[["x", "z"]]), 10_000
    paths, error = forecast.drawn, 4.5 / np.sqrt(count)
    assert forecast.exact_steps() == CASES[name][2]
    assert forecast.index.equals(LATER.index)
    assert (np.abs(forecast.means - paths.mean(-1)) < error * paths.std(-1)).all()
    assert np.reshape(forecast.variance, (6, -1)) == pytest.approx(paths.var(-1), rel=0.1)
    upper = np.reshape(np.asarray(forecast.quantile(0.9)), (6, -1, 1))
    assert ((paths < upper).mean(-1) < 0.9 + 0.3 * error).all() and (
        (paths <= upper).mean(-1) > 0.9 - 0.3 * error
    ).all()
    if name != "smooth" and forecast.probabilities.shape[1] > 1:
        assert forecast.probabilities[1].to_numpy() == pytest.approx(forecast.regime_paths.mean(axis=1), abs=error / 2)


def test_the_summary_says_which_figures_are_exact():
    forecast = case("markov").forecast(6)
    assert "Mean and sd: exact. Median and 90% interval: exact to step 1, then from 10,000 paths." in forecast.summary()
    assert forecast.exact_steps("law") == 1


def test_the_fan_chart_draws_the_forecast_of_the_chosen_response():
    forecast = case("t VAR").forecast(6, LATER[["z"]])
    ax = forecast.plot(Figure().subplots(), levels=[0.5, 0.9], response="x")
    assert ax.lines[1].get_ydata() == pytest.approx([PAST.x.iloc[-1], *forecast.mean.x])
    assert [band.get_label() for band in ax.collections] == ["90%", "50%"]
    assert set(forecast.quantile(0.75).x) <= set(ax.collections[1].get_paths()[0].vertices[:, 1])


def test_a_markov_forecast_equals_enumeration():
    fit, moves = case("markov"), np.array([[0.9, 0.1], [0.3, 0.7]])
    weights, means, variances = [], [], []
    for path in itertools.product(range(2), repeat=7):
        weight, mean, variance = fit.filtered.iloc[-1, path[0]], PAST.y.iloc[-1], 0
        for left, regime in itertools.pairwise(path):
            slope = (0.8, -0.3)[regime]
            weight, mean, variance = weight * moves[left, regime], 2 * regime + slope * mean, slope**2 * variance + 0.5
        weights.append(weight), means.append(mean), variances.append(variance)
    forecast, mean = fit.forecast(6), np.dot(weights, means)
    assert forecast.mean.iloc[-1] == pytest.approx(mean, abs=1e-12)
    assert forecast.variance.iloc[-1] == pytest.approx(np.dot(weights, np.square(means) + variances) - mean**2)
    lower = forecast.quantile(0.05)
    assert np.dot(weights, norm.cdf(lower.iloc[-1], means, np.sqrt(variances))) == pytest.approx(0.05, abs=0.01)
    first = norm.cdf(lower.iloc[0], np.array([0, 2]) + np.array([0.8, -0.3]) * PAST.y.iloc[-1], 0.5**0.5)
    assert fit.filtered.iloc[-1] @ moves @ first == pytest.approx(0.05, abs=1e-9)


def test_a_threshold_forecast_is_not_the_skeleton():
    def skeleton(y):
        return np.where(y > 1, 2 - 0.3 * y, 0.8 * y)

    fit, shocks = case("self-exciting"), norm.ppf((np.arange(100_000) + 0.5) / 100_000, scale=0.5**0.5)
    first, forecast = skeleton(PAST.y.iloc[-1]), fit.forecast(6)
    assert forecast.mean.iloc[1] == pytest.approx(skeleton(first + shocks).mean(), abs=0.03)
    assert abs(forecast.mean.iloc[1] - skeleton(first)) > 0.1
    assert fit.forecast(1).mean.iloc[0] == pytest.approx(first) == forecast.mean.iloc[0]
    assert fit.forecast(6).mean.equals(forecast.mean) and not fit.forecast(6, seed=1).mean.equals(forecast.mean)


def test_resampled_shocks_are_residuals():
    fit = case("self-exciting")
    forecast = fit.forecast(6, shocks="resampled")
    assert forecast.paths.iloc[0].round(9).nunique() == fit.nobs
    assert forecast.paths.iloc[0].std() == pytest.approx(0.5**0.5, rel=0.03)


def test_parameter_uncertainty_approaches_the_exact_interval():
    fit = js.Model("y ~ lag(y, 1)").fit(PAST.iloc[:30])
    plain, wide = (fit.forecast(1, uncertainty=flag).variance.item() for flag in (False, True))
    x = np.c_[np.ones(30), PAST.y[:30]]
    leverage = x[-1] @ np.linalg.solve(x[:-1].T @ x[:-1], x[-1])
    assert wide / plain == pytest.approx((1 + leverage) * 29 / 25, rel=0.06)  # the variance of Student's t


def test_only_values_that_lags_do_not_supply_are_asked_for():
    model = js.Model("y ~ lag(x, 2) + lag(z, 6)")
    fit = with_params(model, {"Intercept": 1, "lag(x, 2)": 2, "lag(z, 6)": 0, "sigma2": 1}, PAST)
    with pytest.raises(js.InputError, match="needs x for 2015-01-01 to 2015-10-01: pass"):
        fit.forecast(6)
    expected = 1 + 2 * DATA.x.iloc[58:64].to_numpy()
    typed_below = with_params(model, dict(fit.params), DATA.assign(y=PAST.y))
    for forecast in (fit.forecast(6, {"X": LATER.x.to_numpy()[:4]}), fit.forecast(6, DATA), typed_below.forecast(6)):
        assert forecast.mean.to_numpy() == pytest.approx(expected)
    with pytest.raises(js.InputError, match="skip a quarter"):
        fit.forecast(6, LATER.iloc[1:])


def test_levels_add_up_the_differences():
    params = {"Intercept": 1, "lag(diff(y), 1)": 0.5, "sigma2": 1}
    fit = with_params(js.Model("diff(y) ~ lag(diff(y), 1)"), params, PAST)
    changes, levels = fit.forecast(6), fit.forecast(6, levels=True)
    assert levels.mean.name == "y"
    assert levels.mean.to_numpy() == pytest.approx(PAST.y.iloc[-1] + changes.mean.cumsum())
    assert levels.variance.iloc[1] == pytest.approx(1 + 1.5**2)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.date_range("2000", periods=60, freq="ME"), ["2005-01-31", "2005-02-28"]),
        (pd.period_range("2000Q1", periods=60, freq="Q"), ["2015-01-01", "2015-04-01"]),
        (pd.bdate_range(end="2024-05-31", periods=61).delete(20), ["2024-06-03", "2024-06-04"]),
        (pd.date_range("1601", periods=60, freq="YS", unit="us"), ["1661-01-01", "1662-01-01"]),
        (pd.RangeIndex(60), ["60", "61"]),
    ],
)
def test_future_dates(index, expected):
    forecast = case("markov", PAST.set_axis(index)).forecast(6)
    assert [str(label)[:10] for label in forecast.index[:2]] == expected


@pytest.mark.parametrize("name", ["markov", "hamilton"])
def test_later_rows_are_filtered_without_looking_ahead(name):
    fit, whole = case(name, DATA.iloc[:55]), case(name)
    stepwise = fit.extend(DATA.iloc[55:56]).extend(DATA.iloc[56:60].to_dict("list"))
    for extended in (stepwise, fit.extend(PAST)):
        pd.testing.assert_frame_equal(extended.filtered, whole.filtered, check_freq=False)
        assert extended.params.equals(fit.params) and extended.estimated is fit
    assert stepwise.forecast(6, LATER).mean.equals(whole.forecast(6, LATER).mean)
    changed = fit.extend(DATA.iloc[55:60].assign(y=lambda rows: rows.y + np.array([0, 0, 0, 9, 9])))
    assert changed.filtered.iloc[:-2].equals(stepwise.filtered.iloc[:-2])
    assert changed.predicted.iloc[:-1].equals(stepwise.predicted.iloc[:-1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (LATER.iloc[1:], "skip a quarter"),
        (DATA.assign(y=DATA.y + 1), "differ from the sample"),
        (LATER[["y"]], "Column 'x' is missing"),
        (LATER[["x"]], "no value of y"),
        ({"other": [1.0]}, "none of the sample's columns"),
    ],
)
def test_later_rows_that_do_not_fit_are_refused(rows, message):
    with pytest.raises(js.InputError, match=message):
        case("hamilton").extend(rows)


def test_one_row_and_numbered_rows():
    numbered, expected = DATA.reset_index(drop=True), case("markov", DATA.iloc[:61]).filtered.iloc[-1].tolist()
    fit = case("markov", numbered[:60])
    for rows in (numbered.iloc[60], numbered[57:61], {"y": DATA.y.iloc[60]}):
        assert fit.extend(rows).filtered.loc[60].tolist() == expected
    assert case("markov").extend(DATA.iloc[60]).filtered.iloc[-1].tolist() == expected
    with pytest.raises(js.InputError, match="do not follow on from 59"):
        fit.extend(numbered[61:])


def test_impulse_responses_of_a_markov_model_equal_their_closed_form():
    found = case("markov").impulse_responses(3, sizes=[-2, 1], reps=0, paths=20_000).table
    onward = np.array([[0.9, 0.1], [0.3, 0.7]]) * [0.8, -0.3]
    for row in found.itertuples():
        expected = row.shock * 0.5**0.5 * np.linalg.matrix_power(onward, row.step).sum(1)[row.regime]
        assert row.effect == pytest.approx(expected, abs=0.02)


def test_impulse_responses_of_a_threshold_model_equal_brute_force():
    def step(y, shocks):
        return np.where(y > 1, 2 - 0.3 * y, 0.8 * y) + 0.5**0.5 * shocks

    found = case("self-exciting").impulse_responses(3, sizes=[-2, 1], reps=0, paths=20_000).table
    rng, lagged = np.random.default_rng(0), PAST.y.to_numpy()[:-1]
    for (regime, size), own in found.groupby(["regime", "shock"]):
        starts, shocks = rng.choice(lagged[(lagged > 1) == regime], 200_000), rng.normal(size=(4, 200_000))
        paths = np.array([step(starts, size), step(starts, shocks[0])])
        for effect, later in zip(own.effect, [*shocks[1:], 0]):
            assert effect == pytest.approx(paths[0].mean() - paths[1].mean(), abs=0.02)
            paths = step(paths, later)


def test_impulse_responses_of_a_var_are_the_textbooks():
    params = {"y.lag(y, 1)": 0.5, "x.lag(y, 1)": 0.2, "y.sigma2": 1, "x.sigma2": 4, "cov(y, x)": 1}
    fit = with_params(js.Model("y + x ~ 0 + lag(y, 1)"), params, PAST)
    for orthogonal, expected in ((False, [0.5, 2, 0.25, 0.1]), (True, [0, 3**0.5, 0, 0])):
        found = fit.impulse_responses(1, sizes=1, shock="x", orthogonal=orthogonal, reps=0, paths=2)
        assert found.table.effect.to_numpy() == pytest.approx(expected, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(3)
def test_every_model_is_stable_responds_and_can_be_redrawn(name):
    fit = case(name)
    assert fit.stability(periods=100).stable
    if name != "own":
        assert (fit.impulse_responses(2, sizes=1, reps=0, paths=200).table.effect.iloc[0]) > 0
    model, block = index_batch(fit.core, None), fit.problem.block
    pool = pool_of(model, block) if model.resamples else None
    for kind in np.arange(4):
        (drawn, _, _), sound = draw_block(
            model, block, fit.problem.feedback, pool, fit.spec.reads, np.asarray(kind), np.ones((2, 1), "u4")
        )
        assert sound.fetch() and 0.2 < drawn.fetch()[:55].std() / block.y[:55].std() < 5


def test_stability_says_when_and_why_paths_diverge():
    outer = with_params(SETAR, LEVELS | {"lag(y, 1)[0]": 0.5, "lag(y, 1)[1]": 1.3}, PAST)
    found = outer.stability()
    assert not found.stable and found.diverged == 1
    assert "upwards" in found.explanation and "regime 1, which is explosive" in found.explanation
    with pytest.warns(js.errors.FitWarning, match="paths diverge from step"):
        outer.forecast(40, paths=100)
    assert with_params(SETAR, LEVELS | {"lag(y, 1)[0]": -1.3, "lag(y, 1)[1]": 0.2}, PAST).stability().stable
    rarely = with_params(MSAR, LEVELS | CHAIN | {"lag(y, 1)[0]": 0.5, "lag(y, 1)[1]": 1.1}, PAST).stability()
    assert rarely.stable
    assert rarely.variance_growth == pytest.approx(
        max(np.linalg.eigvals(np.array([[0.9, 0.1], [0.3, 0.7]]) * [0.25, 1.21]))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**6}, "horizon"),
        ({"paths": 10**9}, "paths"),
        ({"method": "skeleton"}, "method"),
        ({"levels": True}, "difference"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(js.InputError, match=message):
        case("markov").forecast(**options)


def test_a_lag_that_the_response_does_not_determine_will_do_while_the_data_hold_it():
    model = js.Model("abs(y) ~ lag(y, 1)")
    fit = with_params(model, {"Intercept": 1, "lag(y, 1)": 0.5, "sigma2": 1}, PAST)
    assert fit.forecast(1).mean.item() == pytest.approx(1 + 0.5 * PAST.y.iloc[-1])
    with pytest.raises(js.InputError, match="direct"):
        fit.forecast(2)
