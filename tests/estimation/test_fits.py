import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import jaxswitch as js
from tests.support import switching_data

MARKOV = js.Model("y ~ x", js.Markov())


def least_squares_loglik(y, x):
    residuals = y - x @ np.linalg.lstsq(x, y)[0]
    return -len(y) / 2 * (np.log(2 * np.pi * np.mean(residuals**2)) + 1)


@pytest.mark.parametrize("k", [2, 3])
def test_thresholds_equal_brute_force_with_ties_and_a_common_slope(k):
    data = switching_data("threshold", 1, 60, gap=1.0)
    data["z"] = data.z.round(1)
    fit = js.Model("y ~ x", js.Threshold(k, "z"), switching=["Intercept"]).fit(data)
    found = {}
    for cuts in itertools.combinations(np.unique(data.z), k - 1):
        dummies = np.eye(k)[np.searchsorted(cuts, data.z)]
        if dummies.sum(0).min() >= 0.15 * 60:
            found[cuts] = least_squares_loglik(data.y, np.column_stack([dummies, data.x]))
    assert fit.loglike == pytest.approx(max(found.values()), abs=1e-9)
    assert tuple(fit.params.filter(like="threshold")) == max(found, key=found.get)


def test_threshold_with_autoregressive_errors_and_two_variances_equals_scipy():
    data = switching_data("threshold", 2, 60)
    fit = js.Model("y ~ x", js.Threshold(z="z"), switching=["Intercept"], variance="switching", error_ar=1).fit(data)
    y, x, z = data.y.to_numpy(), data.x.to_numpy(), data.z.to_numpy()

    def loss(p, high):
        errors, log_sigma = y - p[high] - p[2] * x, p[4 + high[1:]]
        return np.sum(
            0.5 * ((errors[1:] - p[3] * errors[:-1]) / np.exp(log_sigma)) ** 2 + log_sigma + 0.5 * np.log(2 * np.pi)
        )

    best = min(scipy.optimize.minimize(loss, np.zeros(6), (1 * (z > c),)).fun for c in np.sort(z[1:])[8:-9])
    assert fit.loglike == pytest.approx(-best, abs=1e-5)


def test_known_threshold_puts_ties_below():
    data = switching_data("threshold", 1, 60).assign(z=lambda d: d.z.round())
    fit = js.Model("y ~ x", js.Threshold(z="z", at=0.0)).fit(data)
    assert (fit.most_likely == (data.z > 0)).all()
    assert fit.nparams == 5


def test_every_method_and_seed_gives_one_ordered_optimum():
    data = switching_data("markov", 3)
    first = MARKOV.fit(data)
    assert first.params["Intercept[0]"] < first.params["Intercept[1]"]
    assert 3 <= first.starts_agreed <= first.starts
    assert (first.most_likely == data.regime).mean() > 0.9
    for options in ({"seed": 1}, {"seed": 2**32 - 1}, {"method": "em"}, {"method": "bfgs"}, {"starts": 5}):
        assert_allclose(MARKOV.fit(data, **options).params, first.params, atol=1e-3)
    assert MARKOV.fit(data).params.equals(first.params)
    assert MARKOV.fit(data, starts=7).starts == 7


def test_the_three_standard_errors_agree_when_the_model_is_true():
    fit = MARKOV.fit(switching_data("markov", 4, 3000))
    for cov in ("opg", "sandwich"):
        assert_allclose(fit.standard_errors(cov), fit.se, rtol=0.12)


def test_a_true_threshold_is_found_as_the_sharp_limit():
    data = switching_data("threshold", 5, gap=6.0)
    threshold, latent = (js.Model("y ~ x", m).fit(data) for m in (js.Threshold(z="z"), js.Independent(z="z")))
    assert latent.loglike == pytest.approx(threshold.loglike, abs=1e-8)
    assert latent.params["sigma_z"] == 0
    assert (latent.most_likely == threshold.most_likely).all()
    assert "sharp limit" in latent.summary()


@pytest.mark.slow
def test_hysteresis_is_found_as_the_sharp_limit_of_markov_z():
    data = switching_data("none", 6)
    regime = [0]
    for z in data.z:
        regime.append(int(z > (-0.6 if regime[-1] else 0.6)))
    fit = js.Model("y ~ x", js.Markov(z="z")).fit(data.assign(y=data.y + 6 * np.array(regime[1:])))
    assert_allclose(fit.params[["threshold[from 0]", "threshold[from 1]"]], [0.6, -0.6], atol=0.15)
    assert fit.most_likely.tolist() == regime[1:]


def test_simulation_rebuilds_lags_and_refits_to_the_same_model():
    model = js.Model("log10_lynx ~ lags(log10_lynx, 2)", js.Threshold(z="lag(log10_lynx, 2)"))
    fit = model.fit(js.datasets.load("lynx"))
    drawn = fit.simulate(20_000, seed=1)
    assert (drawn.regime == (drawn.log10_lynx.shift(2) > fit.params["threshold"]))[2:].all()
    assert_allclose(model.fit(drawn).params, fit.params, atol=0.08)
    assert fit.simulate(50, seed=1).equals(fit.simulate(50, seed=1))
    assert not fit.simulate(50, seed=1).equals(fit.simulate(50, seed=2))


def test_simulating_a_difference_integrates_it():
    data = pd.DataFrame({"y": switching_data("markov", 7).y.cumsum()})
    drawn = js.Model("diff(y) ~ lag(diff(y), 1)", js.Markov()).fit(data).simulate(30)
    assert_allclose(drawn.y.diff()[1:], drawn["diff(y)"][1:], atol=1e-10)


def test_outputs_carry_dates_and_the_plot_draws_each_regime():
    data = switching_data("markov", 3).set_index(pd.date_range("1980", periods=150, freq="QS"))
    fit = MARKOV.fit(data)
    for table in (fit.predicted, fit.filtered, fit.smoothed):
        assert table.index.equals(data.index)
        assert_allclose(table.sum(axis=1), 1)
    assert f"{fit.params['p[0->0]']:.6g}" in fit.summary()
    assert [text.get_text() for text in fit.plot().get_legend().get_texts()] == ["regime 0", "regime 1"]


def test_categories_become_dummies():
    data = switching_data("none", 8).assign(season=np.tile(list("abc"), 50))
    expected = least_squares_loglik(data.y, np.column_stack([data.x, pd.get_dummies(data.season)]).astype(float))
    for formula in ("y ~ x + C(season)", "y ~ 0 + x + C(season)"):
        assert js.Model(formula).fit(data).loglike == pytest.approx(expected, abs=1e-9)


def test_the_callers_precision_is_left_alone():
    assert MARKOV.fit(switching_data("markov", 3)).params.dtype == np.float64
    assert jnp.ones(1).dtype == np.float32


def test_one_start_is_a_real_guess_under_autoregressive_errors():
    fit = js.Model("growth ~ 1", js.Markov(), error_ar=4).fit(js.datasets.load("hamilton_gnp"), starts=1)
    assert fit.starts == 1 and fit.params["Intercept[1]"] - fit.params["Intercept[0]"] > 0.5


@pytest.mark.slow
def test_regimes_that_differ_mainly_in_variance_are_ordered_by_it():
    volatile = np.arange(300) // 50 % 2
    data = {"y": np.random.default_rng(0).normal(0.2 - 0.6 * volatile, 1 + 3 * volatile)}
    usual, by_mean = (js.Model("y ~ 1", js.Markov(), variance="switching", order_by=order) for order in (None, "mean"))
    usual, by_mean = usual.fit(data).params, by_mean.fit(data).params
    assert usual["sigma2[0]"] < usual["sigma2[1]"] and by_mean["Intercept[0]"] < by_mean["Intercept[1]"]
    assert usual["sigma2[0]"] == pytest.approx(by_mean["sigma2[1]"])
