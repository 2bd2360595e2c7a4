"""Wald and LM statistics, intervals and threshold sets, against textbook formulas and brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from tests.support import switching_data

LINEAR, KNOWN = js.Model("y ~ x"), js.Model("y ~ x", js.Threshold(z="z", at=0.0))
INDEPENDENT, MARKOV = js.Model("y ~ x", js.Independent()), js.Model("y ~ x", js.Markov())
THRESHOLD = js.Model("y ~ x", js.Threshold(z="z"))
WITH_Z = {"independent(z)": js.Model("y ~ x", js.Independent(z="z")), "markov(z)": js.Model("y ~ x", js.Markov(z="z"))}


def residuals(y, x):
    return y - x @ np.linalg.lstsq(x, y)[0]


def long_run(scores, lags):
    cross = [(1 - lag / (lags + 1)) * scores[lag:].T @ scores[:-lag] for lag in range(1, lags + 1)]
    return scores.T @ scores + sum(c + c.T for c in cross)


@pytest.mark.parametrize(("cov", "lags"), [("sandwich", 0), ("hac", 4), ("hac(7)", 7)])
def test_at_a_known_threshold_they_are_the_regression_formulas(cov, lags):
    data = switching_data("threshold", 1, gap=0.5)
    y, x = data.y.to_numpy(), np.column_stack([np.ones(150), data.x])
    added = residuals(x * (data.z > 0).to_numpy()[:, None], x)
    total = added.T @ y
    for test, errors in ((js.lm_test, residuals(y, x)), (js.wald_test, residuals(residuals(y, x), added))):
        found = test(LINEAR, KNOWN, data, cov=cov, reps=0)
        scores = added * errors[:, None]
        if test is js.lm_test:  # away from the optimum, the exact Hessian ties the coefficients to the variance
            scores -= np.outer(errors**2 / np.mean(errors**2) - 1, total / 150)
        assert found.statistic == pytest.approx(total @ np.linalg.solve(long_run(scores, lags), total))
        assert found.df == 2


@pytest.mark.parametrize("cov", ["hessian", "opg", "sandwich"])
def test_markov_pair_equals_formulas_on_a_plain_filter(cov, x64):
    data = switching_data("independent", 2)
    null, fit = INDEPENDENT.fit(data), MARKOV.fit(data)

    def terms(vector):
        return fit.core.with_vector(vector).loglik_terms(fit.sample)

    both = jax.jit(lambda v: (jax.jacfwd(terms)(v), -jax.hessian(lambda u: terms(u).sum())(v)))

    def pieces(vector):
        scores, hessian = map(np.asarray, both(vector))
        bread = np.linalg.inv(scores.T @ scores if cov == "opg" else hessian)
        return scores.sum(0), bread, bread @ scores.T @ scores @ bread if cov == "sandwich" else bread

    rows_equal = np.array([1.0, -1, 0, 0, 0, 0, 0])
    wald = (rows_equal @ fit.core.vector) ** 2 / (rows_equal @ pieces(fit.core.vector)[2] @ rows_equal)
    gradient, bread, covariance = pieces(jnp.append(null.core.vector[0], null.core.vector))
    lm = (rows_equal @ bread @ gradient) ** 2 / (rows_equal @ covariance @ rows_equal)
    for test, expected in ((js.wald_test, wald), (js.lm_test, lm)):
        assert test(INDEPENDENT, MARKOV, data, cov=cov, reps=0).statistic == pytest.approx(float(expected), rel=5e-3)


@pytest.mark.parametrize("test", [js.wald_test, js.lm_test])
def test_units_change_no_statistic(test):
    data = switching_data("markov(z)", 3)
    moved = data.assign(y=1e6 + data.y, x=1e-6 * data.x, z=1e6 + data.z)
    old, new = (test(MARKOV, WITH_Z["markov(z)"], frame, reps=19) for frame in (data, moved))
    assert new.statistic == pytest.approx(old.statistic, rel=1e-4)
    assert (old.pvalue, new.pvalue, old.df) == (0.05, 0.05, 2)


def test_the_limits_wald_statistic_is_that_of_sigma_z():
    data, model = switching_data("independent(z)", 4), WITH_Z["independent(z)"]
    estimate, error = model.fit(data).conf_int("sigma_z").iloc[0, :2]
    test = js.wald_test(THRESHOLD, model, data, cov="hessian", reps=0)
    assert test.statistic == pytest.approx((estimate / error) ** 2, rel=2e-3)
    assert test.chi2_pvalue is None
    assert js.wald_test(THRESHOLD, model, switching_data("threshold", 5, gap=6.0), reps=0).statistic == 0


def test_the_lm_type_statistic_equals_its_definition():
    data = switching_data("independent(z)", 4)
    null = js.Model("y ~ 1", js.Threshold(z="z", at=0.0))
    params, z = null.fit(data).params, data.z.to_numpy()
    low, high = (scipy.stats.norm.pdf(data.y, params[f"Intercept[{j}]"], params["sigma2"] ** 0.5) for j in (0, 1))
    weights = scipy.special.ndtr(z / (np.geomspace(0.01, 2, 14)[:, None] * z.std()))
    gains = np.log((weights * high + (1 - weights) * low) / np.where(z > 0, high, low)).sum(1)
    test = js.lm_test(null, js.Model("y ~ 1", js.Independent(z="z", link="probit", at=0.0)), data, reps=0)
    assert test.statistic == pytest.approx(2 * gains.max(), abs=1e-4)


@pytest.mark.parametrize("kind", WITH_Z)
def test_the_lm_type_test_rejects_and_is_below_lr(kind):
    data = switching_data(kind, 4)
    test = js.lm_test(THRESHOLD, WITH_Z[kind], data, reps=39)
    assert test.pvalue <= 0.05
    assert test.statistic < js.lr_test(THRESHOLD, WITH_Z[kind], data, reps=0).statistic


def test_irregular_pairs_name_their_tests():
    with pytest.raises(js.InputError, match="hansen_test"):
        js.wald_test(LINEAR, THRESHOLD, switching_data("none", 0))
    with pytest.raises(js.InputError, match="chp_test"):
        js.lm_test(LINEAR, MARKOV, switching_data("none", 0))


def test_restrictions_in_text_and_in_jax_agree_with_the_covariance():
    data = switching_data("markov", 3)
    fit = MARKOV.fit(data)
    weights = np.array([[0, 0, 1, -1, 0, 0, 0], [0, 0, 0, 0, 0, 1, -1]])
    gaps = weights @ fit.params
    expected = gaps @ np.linalg.solve(weights @ fit.covariance("sandwich") @ weights.T, gaps)
    for written in (
        "x[0] = x[1], p[0->0] == p[1 -> 1]",
        ["x[0] - x[1]", "1 - p[0->1] = p[1->1]"],
        lambda p: jnp.array([p["x[0]"] - p["x[1]"], p["p[0->0]"] - p["p[1->1]"]]),
    ):
        test = fit.wald_test(written, reps=0)
        assert (test.statistic, test.df) == (pytest.approx(expected), 2)
    simulated = js.wald_test("x[0] = x[1], p[0->0] = p[1->1]", MARKOV, data, reps=499)
    assert simulated.statistic == pytest.approx(expected, rel=5e-3)
    assert np.median(simulated.simulated) == pytest.approx(scipy.stats.chi2(2).median(), rel=0.3)
    assert fit.conf_int("duration[1]").estimate.iloc[0] == pytest.approx(fit.expected_durations[1])


@pytest.mark.parametrize(
    ("model", "written", "message"),
    [
        (MARKOV, "w = 0", "no parameter 'w'"),
        (MARKOV, "x[2] = 0", r"Cannot read 'x\[2\]'"),
        (MARKOV, "x[0] > 0", "Cannot read"),
        (MARKOV, "__import__('os')", "Cannot read|no parameter"),
        (MARKOV, lambda p: p["slope"], "no parameter 'slope'"),
        (THRESHOLD, "threshold = 0", "no derivative"),
    ],
)
def test_bad_restrictions(model, written, message):
    with pytest.raises(js.InputError, match=message):
        model.fit(switching_data("markov", 3)).wald_test(written, reps=0)


def test_a_parameter_on_its_bound_costs_only_what_it_touches():
    data = switching_data("none", 9)
    fit = MARKOV.fit(data.assign(y=data.y + 8 * (np.arange(150) % 5 == 0)))
    intervals = fit.conf_int(method="profile")
    assert intervals.index[intervals.lower.isna()].tolist() == ["p[1->1]"]
    test = fit.wald_test("x[0] = x[1], p[1->1] = 0.5", reps=0)
    assert test.statistic == pytest.approx(fit.wald_test("x[0] = x[1]", reps=0).statistic, rel=1e-3)
    assert test.chi2_pvalue is None
    assert "on its bound" in test.summary()


def test_profile_intervals_of_a_regression_have_their_closed_form():
    fit = LINEAR.fit(switching_data("none", 7))
    found, critical = fit.conf_int(method="profile"), scipy.stats.chi2(1).ppf(0.95)
    assert found.upper["x"] == pytest.approx(
        fit.params["x"] + fit.se["x"] * np.sqrt(148 * np.expm1(critical / 150)), 1e-5
    )
    ratio = scipy.optimize.brentq(lambda r: 150 * (np.log(r) + 1 / r - 1) - critical, 0.1, 1)
    assert found.lower["sigma2"] == pytest.approx(ratio * fit.params["sigma2"], 1e-5)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_three_intervals_agree_in_a_long_sample():
    fit = MARKOV.fit(switching_data("markov", 4, 3000))
    delta = fit.conf_int()
    for method in ("profile", "bootstrap"):
        gaps = (fit.conf_int(method=method, reps=399) - delta)[["lower", "upper"]].div(delta.se, axis=0)
        assert gaps.abs().max(axis=None) < 0.6


def test_bootstrap_intervals_keep_regimes_apart_when_their_means_are_equal():
    data = switching_data("markov", 8, gap=0.0)
    data["x"] -= data.x.mean()
    found = MARKOV.fit(data.assign(y=data.y + 4 * data.x * data.regime)).conf_int(method="bootstrap", reps=199)
    assert (found.upper - found.lower)[["x[0]", "x[1]"]].max() < 1


def test_threshold_set_equals_brute_force():
    data = switching_data("threshold", 2, gap=0.8)
    found = THRESHOLD.fit(data).threshold_set(robust=False)
    y, x, z = data.y.to_numpy(), np.column_stack([np.ones(150), data.x]), data.z.to_numpy()
    squares = np.array(
        [sum((residuals(y[side], x[side]) ** 2).sum() for side in (z <= c, z > c)) for c in found.profile.index]
    )
    best = squares[found.profile.index.get_loc(found.estimate)]
    assert_allclose(found.profile.lr, 150 * (squares / best - 1), atol=1e-8)
    assert found.critical == pytest.approx(7.35, abs=0.005)
    assert any(low <= 0.2 < high for low, high in found.pieces)


@pytest.mark.slow
def test_the_robust_set_widens_where_errors_are_large():
    data = switching_data("none", 2, 3000)
    fit = THRESHOLD.fit(data.assign(y=data.y * np.where(data.z.abs() < 0.5, 3, 1) + (data.z > 0)))
    assert fit.threshold_set().scale == pytest.approx(2.2, rel=0.2)
    assert fit.conf_int().loc["threshold", ["lower", "upper"]].tolist() == list(fit.threshold_set().interval)


@pytest.mark.parametrize("name", ["a b", "a\xa0b"])
def test_names_that_differ_only_in_spaces_are_kept_apart(name):
    data = switching_data("none", 0).rename(columns={"x": name, "z": "ab"})
    fit = js.Model(f"y ~ `{name}` + ab").fit(data)
    found = fit.conf_int()
    assert_allclose([(found.lower + found.upper) / 2, found.se], [fit.params, fit.se])
    ratio = fit.params[name] / fit.standard_errors("sandwich")[name]
    assert fit.wald_test(f"{name} = 0", reps=0).statistic == pytest.approx(ratio**2)
    lagged = js.Model(f"y ~ lag(`{name}`, 1) + lag(ab, 1)").fit(data)
    assert lagged.granger_test(name, reps=0).statistic == pytest.approx(lagged.to_frame("hc1").z.iloc[1] ** 2)
    held = js.Model(fit.model.formula, fixed={name: 0}).fit(data).params
    assert held[name] == 0 and held["ab"] == pytest.approx(np.polyfit(data.ab, data.y, 1)[0])
