"""Value at risk and expected shortfall, and the tests of their violations."""

import numpy as np
import pytest
import scipy.stats

import jaxswitch as js
from experiments.audits.families import FAMILIES, simulate
from experiments.audits.risk import under_the_true_model
from jaxswitch.core.inference.violations import christoffersen, dynamic_quantile, violation_tests
from tests.support import with_params

pytestmark = pytest.mark.usefixtures("unoptimised")
RETURNS = simulate(FAMILIES["Markov GARCH"].step, 1, 300, 0)["y"][0]


def test_the_risk_of_t_errors_is_that_of_its_formula():
    forecast = with_params(
        js.Model("y ~ 1", family="t"), {"Intercept": 1, "sigma2": 4, "df": 3}, {"y": RETURNS}
    ).forecast(1)
    quantile = scipy.stats.t.ppf(0.025, 3)
    shortfall = -scipy.stats.t.pdf(quantile, 3) * (3 + quantile**2) / 2 / 0.025
    assert forecast.risk(0.025).iloc[0].tolist() == pytest.approx(
        [12**0.5, 1 + 2 * quantile, 1 + 2 * shortfall], rel=1e-7
    )
    assert forecast.value_at_risk(0.025).equals(forecast.quantile(0.025).rename("value_at_risk"))
    with pytest.raises(js.InputError, match=r"for 99.0% confidence give 0.01"):
        forecast.expected_shortfall(0.99)


@pytest.mark.slow
def test_sums_of_an_autoregression_have_their_normal_risk():
    fit = with_params(js.Model("y ~ 0 + lag(y, 1)"), {"lag(y, 1)": 0.5, "sigma2": 1}, {"y": RETURNS})
    mean, sd, normal = 0.75 * RETURNS[-1], (1.5**2 + 1) ** 0.5, scipy.stats.norm
    expected = [sd, mean + sd * normal.ppf(0.05), mean - sd * normal.pdf(normal.ppf(0.05)) / 0.05]
    assert fit.forecast(2, paths=100_000).risk(0.05, summed=True).iloc[1].tolist() == pytest.approx(expected, abs=0.04)
    with pytest.raises(js.InputError, match="give paths=1000 or more"):
        fit.forecast(2, paths=500).risk(summed=True)


@pytest.mark.slow
def test_switching_garch_is_violated_as_often_as_it_says():
    rates, depths = under_the_true_model("Markov GARCH", histories=8)
    assert rates == pytest.approx(0.01, abs=0.002) and depths == pytest.approx(1, abs=0.04)


def test_the_statistics_equal_their_definitions():
    rng = np.random.default_rng(0)
    pit, limits = rng.random(400) ** 1.2, -2 - rng.random(400)
    violated, level = pit < 0.05, 0.05
    results = violation_tests(violated, pit, limits, level, 0)
    pmf, hits = scipy.stats.binom.pmf, np.arange(401)
    ratios = 2 * (scipy.stats.binom.logpmf(hits, 400, hits / 400) - scipy.stats.binom.logpmf(hits, 400, level))
    assert results["kupiec"] == pytest.approx(ratios[violated.sum()])
    assert results["kupiec_pvalue"] == pytest.approx(pmf(hits, 400, level)[ratios >= ratios[violated.sum()]].sum())
    moves = scipy.stats.contingency.crosstab(violated[:-1], violated[1:]).count
    independence = scipy.stats.chi2_contingency(moves, False, "log-likelihood").statistic
    assert christoffersen(violated, level) == pytest.approx(results["kupiec"] + independence)
    centred = violated - level
    x = np.column_stack([np.ones(396), limits[4:], *(centred[4 - lag : -lag] for lag in range(1, 5))])
    fitted = x @ np.linalg.lstsq(x, centred[4:])[0]
    assert dynamic_quantile(violated, limits, level) == pytest.approx(fitted @ fitted / (level * (1 - level)))


def test_clustered_violations_are_found_though_their_rate_is_right():
    pit = np.where(np.arange(500) // 5 == 40, 0.005, 0.5)
    results = violation_tests(pit < 0.01, pit, np.full(500, -2.0), 0.01, 0)
    assert (
        results["kupiec_pvalue"] == pytest.approx(1)
        and max(results["christoffersen_pvalue"], results["dq_pvalue"]) < 0.01
    )


@pytest.mark.slow
def test_a_backtest_scores_the_forecasts_of_single_fits_against_summed_returns():
    model = js.Model("y ~ 0", variance="garch")
    risk = js.backtest(model, {"y": RETURNS}, origins=30, horizon=[1, 2], risk=0.05, progress=False).risk
    rows = risk.forecasts.set_index(["horizon", "origin"])
    alone = model.fit({"y": RETURNS[:291]}).forecast(2).risk(0.05, summed=True)
    assert rows.loc[(1, 290), alone.columns].tolist() == pytest.approx(alone.iloc[0].tolist(), rel=1e-3)
    assert rows.loc[(2, 290), alone.columns].tolist() == pytest.approx(alone.iloc[1].tolist(), rel=0.1)
    assert rows.actual[2, 290] == pytest.approx(RETURNS[291:293].sum())
    assert risk.table.forecasts.tolist() == [30, 15] and risk.table.violations.iloc[0] == rows.violation[1].sum()
    assert f"{rows.violation[1].sum()} violations" in risk.plot().get_legend().get_texts()[0].get_text()
