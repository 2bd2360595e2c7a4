import jax
import numpy as np
import pytest
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from tests.support import switching_data

MARKOV = js.Model("y ~ x", js.Markov())


def test_quantile_residuals_come_from_the_predicted_mixture():
    data = switching_data("markov", 3)
    fit = MARKOV.fit(data)
    means = np.column_stack([fit.params[f"Intercept[{j}]"] + fit.params[f"x[{j}]"] * data.x for j in (0, 1)])
    places = (fit.predicted * scipy.stats.norm.cdf(data[["y"]], means, fit.params["sigma2"] ** 0.5)).sum(axis=1)
    assert_allclose(fit.quantile_residuals, scipy.stats.norm.ppf(places), atol=1e-9)
    normality = fit.specification_tests(reps=0)["normality"]
    assert normality.statistic == pytest.approx(scipy.stats.jarque_bera(fit.quantile_residuals).statistic, rel=1e-2)


def test_score_tests_equal_the_regression_of_one_on_scores_and_moments(x64):
    data = switching_data("markov", 3)
    fit = MARKOV.fit(data)
    scores = np.asarray(
        jax.jit(jax.jacfwd(lambda v: fit.core.with_vector(v).loglik_terms(fit.sample)))(fit.core.vector)
    )
    stay, level, variance = scores[:, :2], scores[:, [2, 4]], scores[:, 6:]

    def last(columns):
        return np.vstack([0 * columns[:1], columns[:-1]])

    tests = js.specification_tests(MARKOV, data, reps=0)
    for name, moments in {
        "serial correlation": (level[:, :, None] * last(level)[:, None]).reshape(150, 4),
        "arch": variance * last(variance),
        "markov": np.hstack([stay * last(stay), stay * last(level)]),
    }.items():
        explained = 150 - np.linalg.lstsq(np.hstack([scores, moments]), np.ones(150))[1][0]
        assert (tests[name].statistic, tests[name].df) == (pytest.approx(explained, rel=1e-2), moments.shape[1])


def rejected(model, data):
    return {name for name, test in js.specification_tests(model, data, reps=99).items() if test.pvalue <= 0.01}


@pytest.mark.slow
def test_each_fault_is_found_by_its_own_test():
    data = switching_data("markov", 3, gap=6.0)
    noise = data.y - 0.5 * data.x - 6 * data.regime
    assert rejected(MARKOV, data) == set()
    correlated = data.assign(y=data.y - noise + scipy.signal.lfilter([1], [1, -0.6], noise))
    assert "serial correlation" in rejected(MARKOV, correlated)
    assert "independence" in rejected(js.Model("y ~ x", js.Independent()), data)
    linear = switching_data("none", 3)
    assert "residual arch" in rejected(
        js.Model("y ~ x"), linear.assign(y=linear.y * np.where(linear.index // 30 % 2, 4, 1))
    )
    assert "normality" in rejected(js.Model("y ~ x"), linear.assign(y=np.exp(linear.y)))


def test_a_threshold_model_has_no_test_of_its_transitions():
    tests = js.specification_tests(js.Model("y ~ x", js.Threshold(z="z")), switching_data("threshold", 1), reps=19)
    assert list(tests) == ["serial correlation", "arch", "residual correlation", "residual arch", "normality"]
    assert tests.to_frame().pvalue.between(0.05, 1).all()
