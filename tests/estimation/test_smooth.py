"""Smooth transitions, and the tests that come with the other mechanisms."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import jaxswitch as js
from experiments.audits.families import FAMILIES, simulate
from experiments.samples import row
from tests.support import switching_data

SMOOTH, THRESHOLD = (js.Model("y ~ x", rule(z="z")) for rule in (js.Smooth, js.Threshold))


def blended(weight, seed=0):
    data = switching_data("none", seed)
    return data.assign(y=data.y + 5 * weight(data.z))


def squares(y, *columns):
    x = np.column_stack(columns)
    return np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2)


def test_no_point_of_a_fine_grid_beats_the_fit():
    for seed in range(4):
        data = switching_data("none", seed)
        y, z, x = data.y.to_numpy(), data.z.to_numpy(), np.column_stack([np.ones(150), data.x])
        low, high = np.sort(z)[[22, -23]]
        grid = [
            (gamma * 2 / (high - low), c) for gamma in np.geomspace(0.1, 100, 25) for c in np.linspace(low, high, 80)
        ]
        best = min(squares(y, x, x * scipy.special.expit(gamma * (z - c))[:, None]) for gamma, c in grid)
        assert SMOOTH.fit(data).params["sigma2"] * 150 <= best + 1e-6


def test_a_true_threshold_is_the_sharp_limit():
    data = blended(lambda z: 20 * (z > 0.2))
    fit = SMOOTH.fit(data)
    assert fit.loglike == pytest.approx(THRESHOLD.fit(data).loglike, abs=1e-8)
    assert fit.params["gamma"] == np.inf
    assert "sharp limit" in fit.summary()
    assert np.isfinite(fit.se.filter(like="x")).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_three_regimes_and_the_choice_of_z():
    data = blended(lambda z: 2 * scipy.special.expit(8 * (z + 0.6)) - 3 * scipy.special.expit(8 * (z - 0.6)))
    fit = js.Model("y ~ x", js.Smooth(3, ["x", "z"]), switching="Intercept").fit(data)
    assert fit.threshold_variable == "z"
    assert_allclose(fit.params.filter(like="threshold"), [-0.6, 0.6], atol=0.06)
    assert_allclose(fit.params.filter(like="gamma"), 8, 0.3)


def test_threshold_against_smooth():
    gradual, abrupt = (js.lr_test(THRESHOLD, SMOOTH, blended(weight), reps=39) for weight in (np.tanh, lambda z: z > 0))
    assert (gradual.pvalue, gradual.df) == (0.025, None)
    assert abrupt.pvalue > 0.1


@pytest.mark.slow
@pytest.mark.exhaustive
def test_cox_tells_blended_means_from_blended_densities():
    mixed = js.Model("y ~ x", js.Independent(z="z"))
    samples = blended(lambda z: scipy.special.expit(2.5 * z)), switching_data("independent(z)", 1, gap=5.0)
    assert [js.cox_test(SMOOTH, mixed, data, reps=39).verdict for data in samples] == ["first", "second"]


@pytest.mark.slow
def test_terasvirtas_sequence():
    model = js.Model("y ~ x", js.Smooth(z=["x", "z"]))
    samples = [blended(np.tanh), blended(lambda z: np.exp(-(z**2))), blended(lambda z: 0, 1)]
    found = js.transition_test(model, samples, reps=39)
    assert found.verdict.tolist() == ["logistic", "exponential", "linear"]
    assert found.z[:2].tolist() == ["z", "z"]
    y, x, z = samples[0].y, np.column_stack([np.ones(150), samples[0].x]), samples[0][["z"]].to_numpy()
    sums = np.array([squares(y, *(x * z**power for power in range(order + 1))) for order in range(4)])
    assert_allclose(found.steps.loc[0].statistic[::-1], -np.diff(sums) / sums[1:] * np.array([146, 144, 142]) / 2)


def test_constancy_is_an_f_test_on_powers_of_time():
    nile = js.datasets.load("nile")
    test, time = js.constancy_test(js.Model("flow ~ 1"), nile, reps=99), np.linspace(0, 1, 100)
    assert test.statistic == pytest.approx(
        (squares(nile.flow, time**0) / squares(nile.flow, np.vander(time, 4)) - 1) * 32
    )
    assert test.pvalue == 0.01


@pytest.mark.parametrize(("name", "df"), [("duration", 2), pytest.param("endogenous", 1, marks=pytest.mark.exhaustive)])
@pytest.mark.slow
@pytest.mark.exhaustive
def test_plain_markov_against_a_richer_chain(name, df):
    richer, step, *_ = FAMILIES[name]
    data, plain = row(simulate(step, 1, 400, 1), 0), js.Model("y ~ 1", js.Markov(), error_ar=richer.error_ar)
    test, score = js.lr_test(plain, richer, data, reps=19), js.lm_test(plain, richer, data, reps=0)
    assert (test.pvalue, test.df, test.failed) == (0.05, df, 0)
    assert score.df == df and score.chi2_pvalue < 0.05


@pytest.mark.slow
def test_counts_are_drawn_from_their_own_law():
    data, linear = js.datasets.load("discoveries"), js.Model("count ~ 1", family="poisson")
    markov = js.Model("count ~ 1", js.Markov(), family="poisson")
    test = js.lr_test(linear, markov, data, reps=39)
    assert (test.pvalue, test.method) == (0.025, "bootstrap, 39 draws with Poisson counts")
    with pytest.raises(js.InputError, match="no residuals"):
        js.lr_test(linear, markov, data, draws="wild")
    with pytest.raises(js.InputError, match="not on one scale"):
        js.cox_test(markov, js.Model("count ~ 1", js.Markov()), data)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_compare_takes_several_responses():
    data = row(simulate(FAMILIES["Markov VAR"].step, 1, 150, 0), 0)
    result = js.compare("y + w ~ lag(w, 1)", data, variance="switching", reps=39)
    assert result.verdict == "markov"
    assert result.fits["markov"].quantile_residuals.shape == (149, 2)
    assert "y + w" in result.summary()


def test_a_var_rebuilds_a_spread_from_both_responses():
    levels = {name: values.cumsum() for name, values in switching_data("markov", 0)[["x", "z"]].items()}
    fit = js.Model("diff(x) + diff(z) ~ lag(x - z, 1)", js.Threshold(z="lag(x - z, 1)")).fit(levels)
    drawn = fit.simulate(100)
    assert (drawn.regime == ((drawn.x - drawn.z).shift() > fit.params["threshold"]))[1:].all()
    assert_allclose(drawn.z.diff()[1:], drawn["diff(z)"][1:], atol=1e-10)
