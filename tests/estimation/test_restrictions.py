"""Held parameters, forbidden moves, regimes with their own formulas, gaps and breaks."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from experiments.audits.families import FAMILIES, simulate
from experiments.samples import row
from tests.support import switching_data

DATA = switching_data("markov", 3)


def sample(name, length, seed=0):
    return pd.DataFrame(row(simulate(FAMILIES[name].step, 1, length, seed), 0))


def gaussian_loglik(residuals):
    residuals = np.reshape(residuals, (len(residuals), -1))
    rows, count = residuals.shape
    return -rows / 2 * (np.linalg.slogdet(2 * np.pi * residuals.T @ residuals / rows)[1] + count)


def residuals_of(y, x):
    return y - x @ np.linalg.lstsq(x, y)[0]


@pytest.mark.slow
def test_a_held_slope_equals_moving_it_into_the_response():
    fit = js.Model("y ~ x", js.Markov(), fixed={"x": 0.3}).fit(DATA)
    moved = js.Model("y ~ 1", js.Markov()).fit(DATA.assign(y=DATA.y - 0.3 * DATA.x))
    assert (fit.loglike, fit.nparams) == pytest.approx((moved.loglike, moved.nparams), abs=1e-6)
    assert fit.params["x[0]"] == fit.params["x[1]"] == 0.3
    assert_allclose(fit.se[moved.se.index], moved.se, 1e-3)
    assert fit.summary().count("fixed") == 2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_holding_parameters_at_their_estimates_loses_nothing():
    free = js.Model("y ~ x", js.Markov(), variance="switching").fit(DATA)
    held = free.params[["Intercept[1]", "sigma2[0]", "p[1->1]"]]
    fit = js.Model("y ~ x", js.Markov(), variance="switching", fixed=held.to_dict()).fit(DATA)
    assert (fit.loglike, fit.nparams) == pytest.approx((free.loglike, free.nparams - 3), abs=1e-6)
    assert_allclose(fit.params, free.params, atol=1e-3)
    assert (fit.se.dropna() <= free.se.drop(held.index) + 1e-6).all()


@pytest.mark.slow
def test_a_forbidden_move_stays_zero_and_is_not_counted():
    fit = FAMILIES["forbidden move"].model.fit(sample("forbidden move", 150))
    assert fit.transition_matrix.loc[0, 2] == fit.params["p[0->2]"] == 0
    assert fit.nparams == 9
    assert fit.params.filter(like="Intercept").is_monotonic_increasing
    for path in (fit.simulate(3000).regime, fit.most_likely):
        assert not ((path.shift() == 0) & (path == 2)).any()


@pytest.mark.slow
def test_a_chain_that_never_returns_is_ordered_in_time():
    y = np.repeat([4.0, 0.0, 2.5], 50) + 0.5 * np.random.default_rng(0).normal(size=150)
    never = dict.fromkeys(["p[0->2]", "p[1->0]", "p[2->0]", "p[2->1]"], 0)
    fit = js.Model("y ~ 1", js.Markov(3, initial=[1, 0, 0]), fixed=never).fit({"y": y})
    assert fit.most_likely.tolist() == np.repeat([0, 1, 2], 50).tolist()
    assert fit.nparams == 6
    assert_allclose(fit.expected_durations[:2], 50, 0.02)


def test_lag_orders_by_regime_equal_brute_force():
    data = sample("lags by regime", 150)
    fit = js.Model(["y ~ lags(y, 2)", "y ~ lag(y, 1)"], js.Threshold(z="z"), fixed={"Intercept[1]": 2.5}).fit(data)
    y, z, first, second = (values.to_numpy()[2:] for values in (data.y, data.z, data.y.shift(1), data.y.shift(2)))

    def loglik(high):
        return gaussian_loglik(
            residuals_of(y - 2.5 * high, np.column_stack([~high, ~high * first, ~high * second, high * first]))
        )

    assert fit.loglike == pytest.approx(max(loglik(z > c) for c in np.sort(z)[22:-23]), abs=1e-9)
    assert fit.nparams == 6
    assert "lag(y, 2)[1]" not in fit.params


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_null_may_drop_regressors():
    test = js.lr_test(js.Model("y ~ 1", js.Markov()), js.Model("y ~ x", js.Markov()), DATA, reps=19)
    small, large = (js.Model(formula, js.Markov()).fit(DATA).loglike for formula in ("y ~ 1", "y ~ x"))
    assert (test.statistic, test.df, test.pvalue) == pytest.approx((2 * (large - small), 2, 0.05), abs=1e-4)


def test_a_missing_response_is_integrated_out():
    data = DATA.copy()
    data.loc[[30, 31, 90], "y"] = data.loc[90, "x"] = np.nan
    fit = js.Model("y ~ x", js.Markov()).fit(data)
    assert (fit.nobs, len(fit.smoothed)) == (147, 150)
    assert_allclose(fit.filtered.loc[[30, 31, 90]], fit.predicted.loc[[30, 31, 90]])
    assert_allclose(fit.predicted.loc[32], fit.filtered.loc[29] @ np.linalg.matrix_power(fit.transition_matrix, 3))
    assert fit.quantile_residuals.isna().sum() == 3
    assert "3 of the periods have no response" in fit.summary()
    threshold = js.Model("y ~ x", js.Threshold(z="z"))
    assert threshold.fit(data).loglike == pytest.approx(threshold.fit(data.dropna()).loglike, abs=1e-9)
    assert js.hansen_test(threshold, data, reps=0).statistic == pytest.approx(
        js.hansen_test(threshold, data.dropna(), reps=0).statistic
    )
    with pytest.raises(js.InputError, match="error_ar cannot step over"):
        js.Model("y ~ 1", js.Markov(), error_ar=1).fit(data)


@pytest.mark.parametrize(
    ("formula", "variance"),
    [("y ~ x", "common"), ("y ~ x", "switching"), ("y + x ~ 1", "switching"), ("y + x ~ 1", "common")],
)
@pytest.mark.slow
def test_several_thresholds_equal_brute_force(formula, variance):
    data = switching_data("threshold", 2, 60, gap=1.0).assign(z=lambda d: d.z.round(1))
    fit = js.Model(formula, js.Threshold(4, "z"), variance=variance).fit(data)
    y, x = (data.y.to_numpy(), data.assign(one=1)[["one", "x"]].to_numpy())
    y, x = (data[["y", "x"]].to_numpy(), x[:, :1]) if "+" in formula else (y, x)
    found = []
    for cuts in itertools.combinations(np.unique(data.z), 3):
        parts = np.eye(4, dtype=bool)[np.searchsorted(cuts, data.z)].T
        if parts.sum(1).min() >= 9:
            residuals = [residuals_of(y[part], x[part]) for part in parts]
            found.append(
                sum(map(gaussian_loglik, residuals if variance == "switching" else [np.concatenate(residuals)]))
            )
    assert fit.loglike == pytest.approx(max(found), abs=1e-8)
    assert fit.estimate.exhaustive


def test_a_search_that_is_not_exact_says_so():
    data = switching_data("none", 1, 400).assign(y=lambda d: d.y + 3 * (d.index // 80 % 2))
    fit = js.Model("y ~ x", js.Threshold(5, "time", trim=0.05), switching="Intercept").fit(data)
    assert_allclose(fit.breaks, [79, 159, 239, 319], atol=2)
    assert "the best of a grid was refined" in fit.notes[-1]


@pytest.mark.slow
def test_a_break_may_be_given_as_a_date():
    nile = js.datasets.load("nile")
    known, found = (js.Model("flow ~ 1", js.Threshold(z="time", at=at)).fit(nile) for at in ("1898", None))
    assert known.breaks.equals(found.breaks)
    assert found.breaks[0] in found.threshold_set().dates
    assert (known.loglike, known.nparams) == pytest.approx((found.loglike, found.nparams - 1))


@pytest.mark.slow
def test_a_poisson_threshold_equals_scipy_at_every_threshold():
    data = sample("Poisson threshold", 60)
    fit = FAMILIES["Poisson threshold"].model.fit(data)

    def best(high):
        return scipy.optimize.minimize(
            lambda b: -scipy.stats.poisson.logpmf(y, np.exp(b[1 * high] + b[2] * x)).sum(), np.ones(3)
        ).fun

    y, x, z = data.y.to_numpy(), data.x.to_numpy(), data.z.to_numpy()
    assert fit.loglike == pytest.approx(-min(best(z > c) for c in np.sort(z)[8:-9]), abs=1e-6)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_wald_test_follows_the_nulls_numbering():
    high = js.Model("y ~ x", js.Markov(), fixed={"Intercept[0]": 3.0})
    assert js.wald_test(high, js.Model("y ~ x", js.Markov()), DATA, reps=0).chi2_pvalue > 0.05
