"""Rows that are weighted or set aside, and the extreme rows that call for it."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch.core.inference.extremes import extreme_rows
from jaxswitch.core.inference.volatility import Errors, describe_variance, tail_factors
from tests.support import switching_data

AR, COVID = "y ~ lag(y, 1)", ["2020Q2", "2020Q3"]
WEIGHTS = np.random.default_rng(0).uniform(0.2, 5, 150)


def series(outliers=(-30, 30)):
    y = scipy.signal.lfilter([1], [1, -0.3], np.random.default_rng(0).normal(size=150))
    y[141:143] = outliers
    return pd.DataFrame({"y": y}, pd.date_range("1985", periods=150, freq="QS"))


def test_weights_give_weighted_least_squares():
    data = switching_data("none", 1).assign(w=WEIGHTS)
    x, root = np.column_stack([np.ones(150), data.x]), WEIGHTS**0.5
    slopes, (squares,) = np.linalg.lstsq(x * root[:, None], data.y * root)[:2]
    loglike = scipy.stats.norm.logpdf(data.y, x @ slopes, (squares / 150) ** 0.5 / root).sum()
    errors = np.sqrt(np.diag(np.linalg.inv(x.T * WEIGHTS @ x)) * squares / 148)
    for weights in ("w", WEIGHTS, data.w[::-1]):
        fit = js.Model("y ~ x").fit(data, weights=weights)
        assert_allclose([*fit.params.iloc[:2], fit.loglike, *fit.se.iloc[:2]], [*slopes, loglike, *errors], rtol=1e-8)
    assert_allclose(fit.responses.y, data.y)


@pytest.mark.slow
def test_a_weighted_markov_likelihood_with_lagged_errors_matches_a_plain_filter():
    data = switching_data("markov", 2)
    fit = js.Model("y ~ 1", js.Markov(), error_ar=1).fit(data, weights=WEIGHTS, exclude=70)
    at, y, moves = fit.params, data.y.to_numpy(), fit.transition_matrix.to_numpy()
    means, distribution, total = at[["Intercept[0]", "Intercept[1]"]].to_numpy(), moves[[1, 0], [0, 1]], 0.0
    distribution = distribution / distribution.sum()
    for t in range(1, 150):
        location, joint = means + fit.natural.ar[0, 0] * (y[t - 1] - means[:, None]), distribution[:, None] * moves
        if t not in (70, 71):
            joint = joint * scipy.stats.norm.pdf(y[t], location, (at["sigma2"] / WEIGHTS[t]) ** 0.5)
        total, distribution = total + np.log(joint.sum()), joint.sum(0) / joint.sum()
    assert_allclose([fit.loglike, fit.decoded.terms.sum()], total, rtol=1e-9)
    assert fit.nobs == 147
    mean = distribution @ moves @ means + fit.natural.ar[0, 0] * (y[-1] - distribution @ means)
    assert fit.forecast(1).mean.iloc[0] == pytest.approx(mean)


@pytest.mark.slow
def test_draws_have_the_rows_own_variances():
    """Were they all of one variance, the weighted draws would be heteroskedastic and the sample not."""
    rng = np.random.default_rng(3)
    weights = np.where(np.arange(150) % 50 < 5, 1e-3, 1.0)
    y = scipy.signal.lfilter([1], [1, -0.5], rng.normal(size=(400, 150)) / weights**0.5)
    models = js.Model(AR), js.Model(AR, js.Threshold(z="lag(y, 1)"))
    test = js.lr_test(*models, {"y": y}, weights=weights, draws="resampled", reps=1)
    assert scipy.stats.ks_2samp(test.statistic, test.simulated[:, 0]).pvalue > 0.01


@pytest.mark.parametrize("exclude", [COVID, "2020-04..2020-09", pd.to_datetime(["2020-04-01", "2020-07-01"])])
def test_a_date_set_aside_enters_neither_as_a_row_nor_as_a_lag(exclude):
    y = series().y.to_numpy()
    rows = np.setdiff1d(np.arange(1, 150), [141, 142, 143])
    for outliers in ((-30, 30), (1e6, np.nan)):
        fit = js.Model(AR).fit(series(outliers), exclude=exclude)
        assert_allclose(fit.params.iloc[:2], np.polyfit(y[rows - 1], y[rows], 1)[::-1])
        assert fit.nobs == 146


def test_a_weight_by_date_binds_the_rows_that_have_it_as_a_lag():
    by_row = np.where(np.isin(np.arange(150), [141, 142, 143]), 0.01, 1)
    dated, plain = (js.Model(AR).fit(series(), weights=each) for each in ({"2020Q2..2020Q3": 0.01}, by_row))
    assert_allclose(dated.params, plain.params)


@pytest.mark.slow
def test_tests_and_backtests_do_not_see_what_is_set_aside():
    model, found = js.Model(AR, js.Threshold(z="lag(y, 1)")), []
    for data in (series(), series((5, -70))):
        tests = [test(model, data, exclude=COVID, reps=19) for test in (js.hansen_test, js.chan_test)]
        scores = js.backtest(js.Model(AR), data, origins=20, exclude=COVID)
        found.append([*(figure for test in tests for figure in (test.statistic, test.pvalue)), *scores.table.rmse])
    assert_allclose(*found)
    assert (len(scores.forecasts), scores.notes) == (
        17,
        ["3 forecasts of or from dates that are set aside are not scored."],
    )


def test_weights_survive_saving_and_extending(tmp_path):
    data = series().assign(w=WEIGHTS)
    fit = js.Model(AR).fit(data.iloc[:146], weights="w", exclude=COVID)
    fit.save(tmp_path / "fit.json")
    assert json.loads((tmp_path / "fit.json").read_text())["format"] == 2
    loaded = js.load(tmp_path / "fit.json")
    assert_allclose([loaded.nobs, *loaded.se], [142, *fit.se])
    at, last = fit.params, data.iloc[146:]
    later = scipy.stats.norm.logpdf(
        last.y, at.iloc[0] + at.iloc[1] * data.y.iloc[145:-1], (at["sigma2"] / last.w) ** 0.5
    )
    assert loaded.extend(last).loglike == pytest.approx(fit.loglike + later.sum())


@pytest.mark.parametrize("variance", ["switching", pytest.param("common", marks=pytest.mark.slow)])
def test_two_extreme_quarters_are_named_and_no_regime_is_invented(variance):
    with pytest.warns(js.FitWarning) as caught:
        fit = js.Model(AR, js.Markov(), variance=variance).fit(series())
    assert 'pass exclude=["2020Q2", "2020Q3"]' in str(caught[0].message)
    assert str(caught[0].message) == fit.notes[0]
    assert fit.params["lag(y, 1)[0]"] == pytest.approx(fit.params["lag(y, 1)[1]"])
    assert fit.smoothed.std().max() < 1e-9


def test_ordinary_and_explained_rows_are_not_extreme():
    rng = np.random.default_rng(4)
    y, every = rng.normal(size=(300, 1)), np.ones(300, bool)
    burst = y * (1 + 5 * np.exp(-(((np.arange(300) - 150) / 30) ** 2)))[:, None]
    y[100] = 30
    for response, x, rows in ((y, np.ones((300, 1)), [100]), (burst, np.ones((300, 1)), [])):
        assert extreme_rows(response, x, every, {0}).rows.tolist() == rows
    assert not len(extreme_rows(y, np.column_stack([np.ones(300), np.arange(300) == 100]), every, {0}).rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": "2031Q1"}, "no such row in the data, which run from 1985"),
        ({"exclude": "covid"}, "takes dates such as"),
        ({"exclude": [True, False]}, "not True and False"),
        ({"weights": -WEIGHTS}, "not negative"),
        ({"weights": WEIGHTS[1:]}, "149 values, and the data have 150 rows"),
        ({"weights": "v"}, "no column 'v'"),
        ({"weights": "w"}, r"weight is missing at row 9 \(1987-04-01\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(js.InputError, match=message):
        js.Model(AR).fit(series().assign(w=np.where(np.arange(150) == 9, np.nan, 1)), **options)


def test_bare_weights_are_refused_where_they_would_not_follow_their_rows():
    with pytest.raises(js.InputError, match="as a column"):
        js.Model(AR).fit(series()[::-1], weights=WEIGHTS)
    with pytest.raises(js.InputError, match="this family has none"):
        js.Model("count ~ 1", family="poisson").fit(js.datasets.load("discoveries"), weights=WEIGHTS[:100])


@pytest.mark.parametrize("name", ["constant", "fat tails", "clustering", "break", "regimes", "threshold"])
def test_each_kind_of_variance_is_recognised_and_has_its_own_likelihood(name):
    rng, time = np.random.default_rng(5), np.arange(800)
    noise, z = rng.standard_t(4, 800) if name == "fat tails" else rng.normal(size=800), rng.normal(size=(800, 1))
    high = {"break": time > 300, "regimes": np.cumsum(rng.random(800) < 0.03) % 2, "threshold": z[:, 0] > 0}
    errors, variance = noise * (1 + 2 * high.get(name, 0)), 1.0
    for t in range(800 * (name == "clustering")):
        errors[t] *= variance**0.5
        variance = 0.05 + 0.2 * errors[t] ** 2 + 0.75 * variance
    squares = np.tile(errors[:, None] ** 2, 2)
    best = describe_variance(Errors(squares, 0.5 + 0 * squares, errors**2, 0 * squares, 1, 0.0), time >= 0, z)[0]
    assert best.name == name
    if name != "regimes":  # where the predicted law is a mixture
        df = best.parameters.df
        scale = np.sqrt(best.variances * (df - 2) / df)
        assert best.loglik == pytest.approx(scipy.stats.t.logpdf(errors, df, scale=scale).sum(), abs=1e-3)


def test_tail_factors_make_t_errors_normal():
    errors = np.random.default_rng(6).standard_t(4, 20_000) / 2**0.5
    weighted = errors / tail_factors(errors**2, 4.0, 1) ** 0.5
    assert scipy.stats.kstest(weighted / weighted.std(), "norm").pvalue > 0.05
