import numpy as np
import pytest

import jaxswitch as js
from tests.support import switching_data

MARKOV, THRESHOLD = js.Model("y ~ x", js.Markov()), js.Model("y ~ x", js.Threshold(z="z"))


@pytest.mark.parametrize("test", [js.cox_test, js.embedding_test])
@pytest.mark.parametrize(("truth", "verdict"), [("markov", "first"), ("threshold", "second"), ("markov(z)", "neither")])
@pytest.mark.slow
def test_the_true_model_is_chosen(test, truth, verdict):
    data = switching_data(truth, 21)
    result = test(MARKOV, THRESHOLD, data, reps=39)
    assert result.verdict == verdict or (test is js.cox_test and truth == "markov(z)" and result.verdict != "undecided")
    assert f"Verdict: {result.verdict}" in result.summary()


def test_each_test_has_its_own_level():
    result = js.embedding_test(MARKOV, THRESHOLD, switching_data("markov", 21), level=(0.99, 0.05), reps=39)
    assert (result.verdict, result.embedding.kind) == ("neither", "markov(z)")


def test_cox_statistic_for_two_regressions_has_its_closed_form():
    data = switching_data("threshold", 1, gap=1.0)
    test = js.cox_test(js.Model("y ~ x"), js.Model("y ~ z"), data, reps=0).tests["first"]
    x, z = (np.column_stack([np.ones(150), data[name]]) for name in "xz")
    own, other = (columns @ np.linalg.lstsq(columns, data.y)[0] for columns in (x, z))
    errors, (null, rival) = data.y.to_numpy() - own, (np.mean((data.y - fitted) ** 2) for fitted in (own, other))
    terms = (errors**2 - null) / (2 * null) - ((errors + own - other) ** 2 - null - (own - other) ** 2) / (2 * rival)
    scores = np.column_stack([x * errors[:, None], errors**2 - null])
    left = terms - terms.mean() - scores @ np.linalg.lstsq(scores, terms - terms.mean())[0]
    assert test.statistic == pytest.approx(terms.sum() / np.linalg.norm(left))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_hamilton_and_potter_share_every_row_that_both_can_use():
    gnp = js.datasets.load("hamilton_gnp")
    hamilton = js.Model("growth ~ 1", js.Markov(), error_ar=4)
    potter = js.Model("growth ~ lags(growth, 2) + lag(growth, 5)", js.Threshold(z="lag(growth, 2)"))
    tests = js.cox_test(hamilton, potter, gnp, reps=19).tests
    expected = f"130 shared rows: {hamilton.fit(gnp[1:]).loglike:.4f} for the null, {potter.fit(gnp).loglike:.4f}"
    assert expected in tests["first"].notes[0]
    assert all(np.isfinite(test.simulated).mean() > 0.9 for test in tests.values())


def test_nested_models_and_other_formulas_are_sent_elsewhere():
    data = switching_data("none", 0)
    with pytest.raises(js.InputError, match="lr_test"):
        js.cox_test(js.Model("y ~ x", js.Independent()), MARKOV, data)
    with pytest.raises(js.InputError, match="cox_test"):
        js.embedding_test(js.Model("y ~ 1", js.Markov()), THRESHOLD, data)


@pytest.mark.parametrize("test", [js.cox_test, js.embedding_test])
def test_there_is_no_verdict_without_draws(test):
    result = test(THRESHOLD, js.Model("y ~ x", js.Threshold(z="x")), switching_data("threshold", 1), reps=0)
    assert result.verdict == "untested"
    assert "no p-values" in result.explanation
