import re

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import jaxswitch as js
from experiments.audits import counts
from experiments.audits.families import FAMILIES, simulate
from jaxswitch.core.inference.verdict import decide
from jaxswitch.core.inference.volatility import Errors, describe_variance, with_refinements
from tests.support import CONTAINS, KINDS, slow_if, switching_data


def compare(data, formula="y ~ x", z="z", **options):
    result = js.compare(formula, data, z=z, reps=39, **options)
    tests, loglike = result.tests, result.models.loglike
    assert_allclose(tests.statistic, 2 * (loglike[tests.alternative].values - loglike[tests.null].values), atol=2e-6)
    rejected = tests[tests.pvalue <= result.level]
    assert not set(result.candidates) & set(rejected.null)
    assert set(result.candidates) <= {"none", *rejected.alternative[rejected.null == "none"]}
    return result


def quarterly(data):
    return data.set_axis(pd.date_range("1985", periods=len(data), freq="QS"))


@pytest.mark.slow
@pytest.mark.parametrize("truth", KINDS)
@pytest.mark.one_in(3)
def test_the_true_mechanism_is_named(truth):
    result = compare(switching_data(truth, 27, gap=5.0))
    assert (result.verdict, result.variance, result.adjustments) == (truth, "constant", [])
    loglike = result.models.loglike
    assert all(loglike[kind] >= loglike[inside] - 1e-8 for kind in KINDS for inside in CONTAINS[kind])
    assert list(loglike.index[-2:]) == ["break", "smooth"]
    assert f"Verdict: {truth}" in result.summary()


def test_without_z_the_lattice_has_three_models_and_a_break():
    result = compare(switching_data("markov", 21), z=None)
    assert list(result.fits) == ["none", "independent", "markov", "break"]
    assert result.verdict == "markov"


@pytest.mark.slow
def test_fits_and_ratios_do_not_depend_on_the_seed():
    data = switching_data("none", 25)
    first, second = (compare(data, seed=seed) for seed in (0, 1))
    pd.testing.assert_frame_equal(first.models, second.models)
    assert first.fits["markov"].loglike == pytest.approx(js.Model("y ~ x", js.Markov()).fit(data).loglike, abs=1e-4)


def test_an_omitted_lag_is_added_or_else_named():
    data = switching_data("none", 22)
    data["y"] = scipy.signal.lfilter([1], [1, -0.7], data.y)
    result = compare(data, z=None)
    assert (result.verdict, result.fits["markov"].model.title) == ("none", "y ~ x + lag(y, 1)")
    assert result.fits["markov"].model.switching_terms == {"Intercept", "x"}
    as_typed = compare(data, z=None, adjust=False)
    assert (as_typed.verdict, as_typed.fits["none"].nobs, as_typed.adjustments) == ("markov", 150, [])
    assert "lags" in as_typed.rivals
    assert "A linear model with lag(y, 1) fits far better" in as_typed.explanation


@pytest.mark.parametrize("truth", ["none", "threshold", pytest.param("markov", marks=pytest.mark.slow)])
def test_extreme_rows_are_dated_and_do_not_hide_the_mechanism(truth):
    data = quarterly(switching_data(truth, 27))
    data.loc["2020-04":"2020-07", "y"] += [-25, 20]
    result = compare(data)
    assert (result.verdict, result.variance) == (truth, "constant")
    assert result.adjustments == ["Set aside as extreme: 2020Q2 and 2020Q3."]
    assert list(result.set_aside) == list(result.weights.index[result.weights == 0])
    by_hand = js.Model("y ~ x").fit(data, exclude="2020Q2..2020Q3")
    assert result.fits["none"].loglike == pytest.approx(by_hand.loglike)


def test_a_break_in_the_variance_is_dated_and_weighted_for():
    data = quarterly(switching_data("markov", 27))
    mean = 0.5 * data.x + 3 * data.regime
    result = compare(data.assign(y=mean + (data.y - mean) * np.where(np.arange(150) < 80, 1, 0.25)))
    assert (result.verdict, result.variance) == ("markov", "break")
    assert re.search(r"falls by (6[5-9]|7\d|8[0-3])% after 2004Q[1-4]", result.explanation)
    assert result.weights.iloc[-1] / result.weights.iloc[0] == pytest.approx(16, rel=0.4)


def test_fat_tails_do_not_pass_for_switching_and_unadjusted_are_named():
    data = switching_data("none", 24)
    data = data.assign(y=data.x + np.random.default_rng(1).standard_t(2.5, 150))
    result, as_typed = compare(data, z=None), compare(data, z=None, adjust=False)
    assert (result.verdict, result.variance) == ("none", "fat tails")
    assert (as_typed.weights == 1).all()
    assert "tails" in as_typed.rivals
    assert "fat tails" in as_typed.summary().split("Verdict:")[1].splitlines()[0]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_lasting_break_is_named_as_the_rival():
    data = switching_data("none", 26)
    result = compare(quarterly(data.assign(y=data.y + 3 * (np.arange(150) >= 60))), z=None)
    assert (result.verdict, result.rivals) == ("markov", ["break"])
    assert "A lasting break after 1999Q4 fits far better" in result.explanation


@pytest.mark.slow
@pytest.mark.exhaustive
def test_autoregressive_errors_are_lengthened_and_weighted():
    rng = np.random.default_rng(3)
    y = scipy.signal.lfilter([1], [1, -0.3, -0.5], rng.normal(size=200) * np.where(np.arange(200) < 100, 3, 1))
    y[150] += 40
    result = compare({"y": y}, "y ~ 1", None, error_ar=1)
    assert (result.verdict, result.variance, result.fits["markov"].model.error_ar) == ("none", "break", 2)
    assert (list(result.set_aside), list(result.weights.index[result.weights == 0])) == ([150], [150, 151, 152])


@pytest.mark.parametrize(
    "change",
    [
        {"y": (1e-6, 0), "x": (1e6, 0), "z": (1e6, 0)},
        pytest.param({"y": (1e6, 0), "x": (1e-6, 0), "z": (1e-6, 0)}, marks=pytest.mark.slow),
        {"y": (1, 1e6), "x": (1, 1e6), "z": (1, 1e6)},
    ],
    ids=str,
)
def test_units_change_no_statistic_or_verdict(change):
    data = switching_data("independent(z)", 23, gap=1.5)
    changed = data.assign(**{name: data[name] * scale + shift for name, (scale, shift) in change.items()})
    old, new = compare(data), compare(changed)
    assert new.verdict == old.verdict
    assert_allclose(new.tests.statistic, old.tests.statistic, atol=1e-4)
    assert_allclose(new.tests.pvalue, old.tests.pvalue)


@pytest.mark.parametrize(
    ("beat_linear", "standing", "lowest", "verdict"),
    [
        ({}, [], "none", "none"),
        ({"threshold": 0.02, "markov": 0.03, "independent": 0.03}, KINDS, "threshold", "none"),
        ({"independent": 0.02}, KINDS, "none", "independent"),
        ({"markov(z)": 0.001}, [], "markov(z)", "markov(z)"),
        (dict.fromkeys(KINDS, 0.001), [], "markov", "markov(z)"),
        (dict.fromkeys(KINDS, 0.001), ["threshold", "independent(z)"], "independent(z)", "threshold"),
        (dict.fromkeys(KINDS, 0.001), ["independent", "markov", "independent(z)"], "markov", "independent"),
        (dict.fromkeys(KINDS, 0.001), ["threshold", "markov"], "none", "undecided"),
        (dict.fromkeys(KINDS, 0.001), ["threshold", "markov"], "markov", "markov"),
        ({"markov": 0.001}, ["threshold", "markov"], "threshold", "markov"),
        ({"threshold": 0.001}, [], "none", "undecided"),
    ],
)
def test_decision_rule(beat_linear, standing, lowest, verdict):
    def pvalue(arrow, _):
        return beat_linear.get(arrow[1], 0.5) if arrow[0] == "none" else 0.05 + (arrow[0] in standing) / 4

    decision = decide({kind: -10.0 * (kind == lowest) for kind in KINDS}, pvalue, 0.05)
    assert decision.verdict == verdict
    assert (min(p for arrow, p in decision.pvalues.items() if arrow[0] == "none") > 0.05) == (verdict == "none")


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_overdispersion_alone_is_not_taken_for_switching():
    counts = np.random.default_rng(0).negative_binomial(2, 0.3, 100)
    result = js.compare("y ~ 1", {"y": counts}, family="poisson", reps=39, progress=False)
    assert (result.verdict, result.variance) == ("none", "overdispersion")
    assert result.fits["markov"].model.family == "negative binomial" and "overdispersion" in str(result)
    assert set(result.tests.draws) == {"skewed"}


@pytest.mark.parametrize(
    "name, kind", slow_if(lambda *_: True, [("Markov GARCH", "switching garch"), ("one GJR, skewed t", "gjr")])
)
@pytest.mark.exhaustive
def test_the_variance_is_named_as_gjr_or_switching_garch(name, kind):
    y = simulate(FAMILIES[name].step, 1, 5000, 0)["y"].T
    errors, used = Errors(y**2, 1 + 0 * y, y[:, 0] ** 2, -np.sign(y), 1, 0.0), np.ones(5000, bool)
    assert with_refinements(describe_variance(errors, used, y[:, :0]), errors, used)[0].kind == kind


@pytest.mark.slow
@pytest.mark.exhaustive
def test_counts_with_log_normal_rates_are_not_called_switching():
    family, step = counts.DESIGNS["log-normal rates"]
    data = counts.simulate(step, 50, 200, 0)
    results = [js.compare("y ~ x", {"y": data["y"][i], "x": data["x"][i]}, reps=199, **family) for i in range(10)]
    assert [result.verdict for result in results].count("none") >= 9
    assert all("log-normal" in test.method for test in results[0].results.values())
