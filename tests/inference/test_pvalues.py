"""No p-value is given where it does not hold."""

import numpy as np
import pytest
import scipy.signal

import jaxswitch as js
from tests.support import dataset, slow_if

pytestmark = pytest.mark.usefixtures("unoptimised")

NOISE = np.random.default_rng(0).normal(size=(200, 200))
WANDERING = scipy.signal.lfilter([1], [1, -0.7], NOISE)
SETAR, BREAK = js.Model("y ~ lag(y, 1)", js.Threshold(z="lag(y, 1)")), js.Model("y ~ 1", js.Threshold(z="time"))
KNOWN = js.Model("y ~ 1", js.Threshold(z="time", at=100))


@pytest.mark.slow
def test_no_chi_squared_where_the_null_leaves_the_threshold_unidentified():
    both, slopes = "Intercept[0] = Intercept[1], lag(y, 1)[0] = lag(y, 1)[1]", "lag(y, 1)[0] = lag(y, 1)[1]"
    assert js.wald_test(both, SETAR, {"y": NOISE}, reps=0).chi2_pvalue is None
    partial = js.wald_test(slopes, SETAR, {"y": NOISE}, reps=0).chi2_pvalue
    assert partial is None or np.mean(partial < 0.05) <= 0.05
    y = NOISE[0].copy()
    for t in range(1, 200):
        y[t] += 0.3 * y[t - 1] + (2 if y[t - 1] < 0 else -2)
    fit = SETAR.fit({"y": y})
    assert fit.wald_test(slopes, reps=0).chi2_pvalue > 0.05 and fit.to_frame().pvalue[:4].notna().all()
    assert "too alike" in fit.wald_test(both, reps=0).notes[0]


@pytest.mark.filterwarnings("ignore")
def test_regimes_found_in_noise_get_no_pvalues_or_stars():
    fit = SETAR.fit({"y": NOISE[1]})
    assert fit.alike_regimes == [0, 1] and fit.to_frame().pvalue.isna().all()
    assert "p-values do not hold" in " ".join(fit.summary().split()) and "*" not in str(js.table(fit).rows)


BREAK_TESTS = {
    "hansen": lambda data: js.hansen_test(BREAK, data, reps=39),
    "chan": lambda data: js.chan_test(BREAK, data, reps=39),
    "davies": lambda data: js.davies_test(BREAK, data),
    "lr": lambda data: js.lr_test(js.Model("y ~ 1"), BREAK, data, reps=39),
    "f": lambda data: js.f_test(KNOWN, data, reps=39),
    "wald": lambda data: js.wald_test("Intercept[0] = Intercept[1]", KNOWN, data, reps=39),
    "constancy": lambda data: js.constancy_test(js.Model("y ~ 1"), data, reps=39),
}


@pytest.mark.parametrize("name", slow_if(lambda name: name not in ("hansen", "f"), BREAK_TESTS))
@pytest.mark.one_in(3)
def test_break_tests_hold_their_size_and_power_under_autocorrelation(name):
    test = BREAK_TESTS[name]({"y": WANDERING})
    assert np.mean(test.pvalue <= 0.05) <= 0.09 and test.f_pvalue is None and test.chi2_pvalue is None
    for shift, errors in ((1, NOISE), (8, NOISE), (4, WANDERING)):
        assert np.mean(BREAK_TESTS[name]({"y": errors + shift * (np.arange(200) >= 100)}).pvalue <= 0.05) > 0.9


def test_a_slowly_moving_z_is_as_a_break():
    model, data = js.Model("y ~ 1", js.Threshold(z="z")), {"y": WANDERING, "z": NOISE[::-1].cumsum(1)}
    assert np.mean(js.hansen_test(model, data, reps=39).pvalue <= 0.05) <= 0.09
    assert np.mean(js.hansen_test(model, data, reps=39, draws="wild").pvalue <= 0.05) > 0.4


def test_hansens_own_draws_give_his_pvalue():
    model = js.Model(
        "growth ~ log_gdp60 + log_investment + log_population_growth + log_school", js.Threshold(z="gdp60")
    )
    test = js.hansen_test(model, dataset("country_growth.csv"), draws="gaussian", reps=9999)
    assert (test.statistic, test.pvalue) == pytest.approx((12.6018, 0.088), abs=0.012)
