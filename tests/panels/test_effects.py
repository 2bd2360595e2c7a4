import itertools

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch.inference.nested import NestedPair
from tests.panels.support import dummies, least_squares, panel
from tests.support import dataset, reference

DATA = panel()


def threshold(effects="unit", k=2, switching="x", **options):
    return js.Model("y ~ w + x", js.Threshold(z="z", k=k, **options), switching=switching, effects=effects)


def at_thresholds(data, effects, thresholds, switching=("x",)):
    regime = np.searchsorted(thresholds, data.z)
    own = [data.get(name, 1.0) * (regime == j) for name in switching for j in range(len(thresholds) + 1)]
    return least_squares(data.y, *own, data.w, data.x * ("x" not in switching), dummies(data, effects))


def sum_of_squares(*arguments):
    return np.sum(at_thresholds(*arguments)[1] ** 2)


@pytest.mark.parametrize(
    ("effects", "shape"), [("unit", (40, 12)), ("period", (40, 12)), ("both", (40, 12)), ("both", (11, 30))]
)
def test_absorbed_effects_equal_dummies_at_the_best_of_all_thresholds(effects, shape):
    data = panel(*shape, gap=0.2)
    fit, fewest = threshold(effects).fit(data, by="firm"), int(np.ceil(0.15 * len(data)))
    candidates = np.sort(data.z)[fewest - 1 : -fewest]
    sums = np.array([sum_of_squares(data, effects, [c]) for c in candidates])
    assert fit.params["threshold"] == pytest.approx(candidates[sums.argmin()])
    coefficients, residuals, rank = at_thresholds(data, effects, [fit.params["threshold"]])
    assert_allclose(fit.params[["x[0]", "x[1]", "w"]], coefficients[:3], rtol=1e-8)

    free = len(data) - rank + 4  # Hansen's n(T - 1), and one for the intercept
    assert_allclose(
        fit.threshold_set(robust=False).profile.lr.loc[candidates], free * (sums / sums.min() - 1), atol=1e-6
    )
    low = data.z <= fit.params["threshold"]
    x = least_squares(np.column_stack([data.x * low, data.x * ~low, data.w]), dummies(data, effects))[1]
    bread = np.linalg.inv(x.T @ x)
    classical = np.sqrt(np.diag(bread) * sums.min() / (len(data) - rank))
    assert_allclose(fit.standard_errors("hessian")[["x[0]", "x[1]", "w"]], classical, rtol=1e-6)
    scores, units = dummies(data, "unit").T @ (x * residuals[:, None]), data.firm.nunique()
    factor = units / (units - 1) * (len(data) - 1) / (len(data) - 4)
    assert_allclose(
        fit.se[["x[0]", "x[1]", "w"]], np.sqrt(np.diag(bread @ scores.T @ scores @ bread) * factor), rtol=1e-6
    )
    assert fit.conf_int("w").upper.item() == pytest.approx(
        fit.params["w"] + scipy.stats.t(units - 1).ppf(0.975) * fit.se["w"]
    )
    effect = data.y - residuals - np.column_stack([data.x * low, data.x * ~low, data.w]) @ coefficients[:3]
    assert_allclose(fit.effects + fit.params["Intercept"], effect[data.sort_values(["firm", "year"]).index], atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_two_thresholds_are_the_best_pair_with_a_switching_intercept(seed):
    data = panel(12, 6, seed, gap=0.0, missing=0.0)
    fit = threshold(k=3, switching=["Intercept", "x"]).fit(data, by="firm")
    z, fewest = np.sort(data.z), 11
    pairs = [(i, j) for i, j in itertools.combinations(range(fewest, 73 - fewest), 2) if j - i >= fewest]
    best = min(sum_of_squares(data, "unit", z[[i - 1, j - 1]], ("Intercept", "x")) for i, j in pairs)
    found = fit.params[["threshold[0]", "threshold[1]"]].to_numpy()
    assert sum_of_squares(data, "unit", found, ("Intercept", "x")) == pytest.approx(best)


@pytest.mark.slow
def test_a_smooth_transition_equals_nonlinear_least_squares_with_dummies():
    data = DATA.assign(y=DATA.y + DATA.x * (1 / (1 + np.exp(2 - 2 * DATA.z)) * 3 - (DATA.z > 1)))
    fit = js.Model("y ~ w + x", js.Smooth(z="z"), switching="x", effects="unit").fit(data, by="firm")

    def at(point):
        weight = 1 / (1 + np.exp(-point[0] * (data.z - point[1])))
        return least_squares(data.y, data.x * (1 - weight), data.x * weight, data.w, dummies(data, "unit"))

    best = scipy.optimize.least_squares(lambda point: at(point)[1], [2.0, 1.0], xtol=1e-12, ftol=1e-14)
    assert_allclose(fit.params[["x[0]", "x[1]", "w"]], at(best.x)[0][:3], rtol=1e-3)
    assert fit.se[["x[0]", "x[1]", "w"]].notna().all()


@pytest.mark.slow
def test_the_test_for_a_threshold_draws_whole_units_and_ignores_the_effects():
    options = {"by": "firm", "reps": 49, "early_stop": False}
    null, data = js.Model("y ~ w + x", effects="unit"), panel(gap=0.0)
    test = js.lr_test(null, threshold(), data, **options)
    shifted = js.lr_test(null, threshold(), data.assign(y=data.y + 50 * data.firm.str[1:].astype(int)), **options)
    assert "whole units" in test.method and test.failed == 0
    assert_allclose(test.simulated, shifted.simulated, atol=1e-4)
    assert js.lr_test(null, threshold(), DATA, **options).pvalue == 0.02
    assert js.lr_test(threshold(), threshold(k=3), DATA, **options).pvalue > 0.02


@pytest.mark.parametrize(("k", "effects"), [(1, "both"), (2, "unit")])
@pytest.mark.slow
def test_the_shortcut_for_draws_equals_their_fits(k, effects, monkeypatch):
    models = threshold(effects, k=2) if k > 1 else js.Model("y ~ w + x", effects=effects), threshold(effects, k=k + 1)
    quick = js.lr_test(*models, DATA, by="firm", reps=19)
    monkeypatch.setattr(NestedPair, "_panel_shortcut", lambda _: None)
    assert_allclose(quick.simulated, js.lr_test(*models, DATA, by="firm", reps=19).simulated, atol=1e-5)


@pytest.mark.slow
def test_a_wald_test_is_clustered_by_default():
    fit = threshold("both").fit(DATA, by="firm")
    test = fit.wald_test("w = 1", reps=49)
    assert "clustered by unit" in test.name and test.pvalue > 0.05
    assert test.statistic == pytest.approx(((fit.params["w"] - 1) / fit.se["w"]) ** 2, rel=0.01)


def test_a_forecast_adds_the_units_effect():
    fit, data = threshold().fit(DATA, by="firm"), DATA.sort_values(["firm", "year"])
    future = data.groupby("firm").last().reset_index().assign(year=lambda rows: rows.year + 1, x=2.0, w=1.0, z=5.0)
    expected = fit.params["Intercept"] + fit.params["w"] + 2 * fit.params["x[1]"] + fit.effects.groupby("firm").first()
    mean = fit.forecast(1, future).mean
    assert [(firm, date.year) for firm, date in mean.index] == list(zip(future.firm, future.year))
    assert_allclose(mean, expected)


def test_a_simulation_keeps_the_effects():
    fit = threshold().fit(DATA, by="firm")
    again = DATA.set_index(["firm", "year"]).sort_index().assign(y=fit.simulate(seed=1).y.to_numpy())
    refit = threshold().fit(again)
    assert np.corrcoef(fit.effects, refit.effects)[0, 1] > 0.7
    assert refit.params["sigma2"] == pytest.approx(fit.params["sigma2"], rel=0.25)


def test_a_lagged_response_is_said_to_bias_the_within_estimator():
    with pytest.warns(js.FitWarning, match="Nickell"):
        js.Model("y ~ lag(y, 1) + x", effects="unit").fit(DATA, by="firm")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.Model("y ~ x", js.Markov(), effects="unit"), "cannot be absorbed under latent regimes"),
        (lambda: js.Model("y ~ x", family="poisson", effects="unit"), "cannot be absorbed"),
        (lambda: threshold().fit(DATA[["y", "x", "w", "z"]]), "call fit with by"),
        (
            lambda: threshold().fit(DATA.assign(w=DATA.firm.str[1:].astype(int)), by="firm"),
            "w is explained by the unit",
        ),
        (lambda: threshold("period").fit(DATA, by="firm").forecast(), "period effects"),
        (lambda: js.lr_test(js.Model("y ~ w + x"), threshold(), DATA, by="firm"), "the same effects"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(js.InputError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 2, 3])
def test_hansens_investment_model(k):
    case, data = reference("panel_invest"), dataset("firm_investment.csv", dates="none")
    terms = "lag(q, 1) + I(lag(q, 1)^2) + I(lag(q, 1)^3) + lag(debt, 1) + lag(q, 1):lag(debt, 1) + lag(cash_flow, 1)"
    options = (
        {"mechanism": js.Threshold(z="lag(debt, 1)", k=k, trim=0.01), "switching": "lag(cash_flow, 1)"} if k > 1 else {}
    )
    fit, best = (
        js.Model(f"investment ~ {terms}", effects="unit", **options).fit(data, by="firm", dates="year"),
        case["best"][f"k={k}"],
    )
    slopes, rows, units = slice(1, 6 + k), case["sample"]["nobs"], case["sample"]["units"]
    assert fit.nobs == rows and fit.params["sigma2"] * (rows - units + 1) == pytest.approx(best["ssr"], rel=1e-9)
    assert_allclose(fit.params.filter(like="threshold"), best["thresholds"])
    assert_allclose(fit.params.iloc[slopes], best["coef"], atol=1e-9)
    correction = units / (units - 1) * (rows - 1) / (rows - 6 - k)
    assert_allclose(fit.se.iloc[slopes] / correction**0.5, best["se_clustered_no_correction"], atol=1e-9)
