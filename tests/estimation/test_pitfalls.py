"""What goes wrong in other programs for switching models."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch import core
from tests.support import sampled, switching_data

DATA = switching_data("markov(z)", 3)
MARKOV, VARIANCES = js.Model("y ~ x", js.Markov()), js.Model("y ~ 1", js.Markov(), variance="switching")
quietly = pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")


@pytest.mark.slow
@quietly
@pytest.mark.parametrize("model", [VARIANCES, js.Model("y ~ 1", js.Threshold(z="time"), variance="switching")])
def test_one_point_60_deviations_out(model):
    y = np.random.default_rng(0).normal(size=2000)
    y[700] = 60
    fit = model.fit({"y": y})
    assert np.isfinite([fit.loglike, *fit.smoothed.to_numpy().ravel()]).all()
    assert "exclude=[700]" in fit.notes[0]
    if model is VARIANCES:  # its only other optimum gives half the ordinary rows the outlier's variance
        assert fit.params["sigma2[0]"] == pytest.approx(fit.params["sigma2[1]"])
    else:
        assert np.isfinite(fit.se.filter(like="Intercept")).all()
    assert np.isfinite(fit.derivatives.scores).all()


@quietly
def test_forty_equal_values_cannot_win():
    y = np.random.default_rng(0).normal(size=300)
    y[100:140] = 0.25
    fit = VARIANCES.fit({"y": y})
    assert fit.params.filter(like="sigma2").min() >= 0.999e-3 * fit.params.filter(like="sigma2").max()
    assert any("bound" in note for note in fit.notes)


@pytest.mark.slow
def test_regimes_that_cannot_be_filled_are_named():
    y = np.random.default_rng(0).normal(size=60)
    with pytest.warns(UserWarning, match=r"regime \d holds about") as caught:
        fit = js.Model("y ~ 1", js.Markov(4), variance="switching").fit({"y": y})
    assert np.isfinite(fit.params).all()
    assert_allclose(fit.transition_matrix.sum(axis=1), 1)
    assert fit.smoothed.sum().min() >= 3 - 1e-4
    assert f"regime {fit.smoothed.sum().idxmin()} holds about {fit.smoothed.sum().min():.0f}" in str(caught[0].message)


@pytest.mark.slow
def test_equal_starting_values_do_not_keep_regimes_together(x64):
    equal = core.blank_model(core.markov(), [True, True])
    estimate = core.fit(equal, MARKOV.fit(DATA).sample, starts=1)
    assert estimate.status == core.Status.INTERIOR
    assert np.ptp(estimate.model.mean.coefficients[:, 0]) > 2


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", sampled([js.Markov(z="z"), js.Smooth(z="z")], 2), ids=lambda m: m.kind)
def test_units_change_nothing(mechanism):
    model, threshold = js.Model("y ~ x", mechanism), js.Model("y ~ x", js.Threshold(z="z"))
    scaled = [DATA.assign(y=scale * DATA.y, z=scale * DATA.z) for scale in (1.0, 1e4, 1e-4)]
    fits, tests = [model.fit(data) for data in scaled], [js.lr_test(threshold, model, data, reps=19) for data in scaled]
    for fit, test in zip(fits[1:], tests[1:]):
        assert_allclose(fit.smoothed, fits[0].smoothed, atol=1e-3)
        assert (test.statistic, test.pvalue) == pytest.approx((tests[0].statistic, tests[0].pvalue), abs=1e-3)


@quietly
def test_nearly_collinear_levels():
    x, noise = np.random.default_rng(0).normal(size=(2, 150))
    x = 7.2 + 1e-4 * x.cumsum()
    fit = MARKOV.fit({"y": x + 1e-5 * noise + 1e-4 * DATA.regime, "x": x})
    assert (fit.most_likely == DATA.regime).all()
    assert (abs(fit.params.filter(like="x") - 1) < 4 * fit.se.filter(like="x")).all()


@quietly
def test_a_flat_likelihood_is_reported():
    y = np.random.default_rng(1).normal(size=300)
    for rows in (300, 299):
        fit = js.Model("y ~ 1", js.Markov(), switching=[], variance="switching").fit({"y": y[:rows]})
        assert f"{fit.starts_agreed} of {fit.starts} starts agreed" in fit.summary()
        assert any("weakly identified" in note for note in fit.notes)


def test_em_reaches_the_maximum_with_hamiltons_mean_form(x64):
    truth = core.blank_model(core.markov(), error_ar=1).with_vector(np.array([-2.94, 2.94, 0, 1.5, 0.3, 0]))
    y = jax.jit(lambda: core.simulate(truth, jax.random.key(0), core.make_sample(np.zeros(135), skip=1)).sample.y)()
    em, direct = (js.Model("y ~ 1", js.Markov(), error_ar=1).fit({"y": y}, method=method) for method in ("em", "bfgs"))
    assert em.loglike == pytest.approx(direct.loglike, abs=1e-4)
    assert np.abs(jax.jit(jax.grad(core.Switching.loglik))(em.core, em.sample).vector).max() < 0.01


@pytest.mark.parametrize("column", "yxz")
def test_a_missing_first_value_costs_its_row(column):
    data, model = DATA.copy(), js.Model("y ~ x", js.Threshold(z="z"))
    data.loc[0, column] = np.nan
    assert model.fit(data).params.equals(model.fit(DATA[1:]).params)


@pytest.mark.parametrize("order", [0, 1, 4])
def test_row_t_of_z_drives_the_move_into_t(order, x64):
    model = core.blank_model(core.markov(2, 1), error_ar=order)
    model = model.replace(regimes=core.LatentRegimes(np.tile([0.0, 50.0], (2, 1, 1))))
    sample = core.make_sample(DATA.y, z=np.sign(DATA.z), skip=order)
    assert_allclose(jax.jit(model.probabilities)(sample).predicted[:, 1], DATA.z > 0, atol=1e-12)


def test_ten_seeds_give_one_order():
    fits = [MARKOV.fit(DATA, seed=seed) for seed in range(10)]
    for name in ("params", "se", "smoothed", "transition_matrix"):
        assert_allclose(np.ptp([getattr(fit, name) for fit in fits], axis=0), 0, atol=1e-3)


@pytest.mark.slow
def test_the_summary_tells_the_mean_form_from_the_intercept_form():
    gnp = js.datasets.load("hamilton_gnp")
    mean = js.Model("growth ~ 1", js.Markov(), error_ar=1).fit(gnp)
    intercept = js.Model("growth ~ lag(growth, 1)", js.Markov(), switching="Intercept").fit(gnp)
    assert "u(t-1)" in mean.summary() and " lag(growth, 1) + " in intercept.summary()
    assert abs(mean.loglike - intercept.loglike) > 0.1


@pytest.mark.parametrize("z", ["lag(y, 2)", "lag(diff(y), 2)"])
def test_the_summary_names_the_threshold_variable_and_the_side_of_ties(z):
    summary = js.Model("diff(y) ~ lag(diff(y), 1)", js.Threshold(z=z)).fit(DATA).summary()
    assert f"Regime 0 ({z} <= " in summary and f"Regime 1 ({z} > " in summary


def test_probabilities_are_on_their_natural_scale():
    fit = MARKOV.fit(DATA)
    stay = ((DATA.regime == 0) & (DATA.regime.shift() == 0)).sum() / (DATA.regime[:-1] == 0).sum()
    assert fit.params["p[0->0]"] == fit.transition_matrix.loc[0, 0] == pytest.approx(stay, abs=0.05)
    assert (fit.transition_matrix.index.name, fit.transition_matrix.columns.name) == ("from", "to")


@pytest.mark.filterwarnings("error")
def test_only_a_diverging_simulation_warns():
    def fit(slope, noise, at):
        y = [0.0]
        for shock in noise * np.random.default_rng(0).normal(size=59):
            y.append(slope(y[-1]) * y[-1] + shock)
        return js.Model("y ~ 0 + lag(y, 1)", js.Threshold(len(at) + 1, "lag(y, 1)", at)).fit({"y": y})

    assert fit(lambda y: 1.3 if abs(y) < 1 else 0.3, 1.0, [-1, 1]).simulate(500).y.abs().max() < 10
    with pytest.warns(UserWarning, match="diverges"):
        fit(lambda y: 1.3 if y > 1 else 0.3, 0.6, [1]).simulate(500)


@pytest.mark.slow
def test_unequal_lengths_equal_their_single_fits():
    frames = [switching_data("markov" if length > 80 else "none", 0, length) for length in (80, 150, 400)]
    many = MARKOV.fit_many(frames, starts=6, seed=3)
    for position, frame in enumerate(frames):
        alone = MARKOV.fit(frame, starts=6, seed=3)
        assert many.loglike[position] == pytest.approx(alone.loglike, abs=1e-7)
        assert_allclose([many.params.loc[position], many.se.loc[position]], [alone.params, alone.se], 1e-3, 1e-4)
