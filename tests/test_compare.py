import numpy as np
import pytest
import scipy.signal
from conftest import switching_data
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch.estimation.nodes import CONTAINS, KINDS
from jaxswitch.inference.verdict import decide


def compare(data, formula="y ~ x", z="z"):
    return js.compare(formula, data, z=z, reps=39)


@pytest.mark.parametrize("truth", KINDS)
def test_the_true_mechanism_is_named(truth):
    result = compare(switching_data(truth, 21, gap=5.0))
    assert result.verdict == truth
    loglike = result.models.loglike
    assert all(loglike[kind] >= loglike[inside] - 1e-8 for kind in KINDS for inside in CONTAINS[kind])
    assert f"Verdict: {truth}" in result.summary()


def test_without_z_the_lattice_has_three_models():
    result = compare(switching_data("markov", 21), z=None)
    assert list(result.fits) == ["none", "independent", "markov"]
    assert result.verdict == "markov"


def test_an_omitted_lag_does_not_pass_for_switching():
    data = switching_data("none", 22)
    data["y"] = scipy.signal.lfilter([1], [1, -0.7], data.y)
    result = compare(data, z=None)
    assert (result.tested.verdict, result.verdict) == ("markov", "none")
    assert "add lags" in result.explanation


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
    ("gaussian", "resampled", "standing", "verdict"),
    [
        (0.5, 0.5, [], "none"),
        (0.04, 0.5, [], "none"),
        (0.01, 0.5, [], "independent"),
        (0.01, 0.01, [], "markov(z)"),
        (0.01, 0.01, ["threshold", "independent(z)"], "threshold"),
        (0.01, 0.01, ["independent", "markov", "independent(z)"], "independent"),
        (0.01, 0.01, ["threshold", "markov", "independent(z)"], "undecided"),
    ],
)
def test_decision_rule(gaussian, resampled, standing, verdict):
    def pvalue(null, _, draws):
        return {"gaussian": gaussian, "permuted": resampled}[draws] if null == "none" else 0.05 + (null in standing) / 4

    assert decide(KINDS, pvalue, 0.05, 999).verdict == verdict


def test_fat_tails_are_named_and_do_not_pass_for_switching():
    data = switching_data("none", 24)
    result = compare(data.assign(y=data.x + np.random.default_rng(1).standard_t(2.5, 150)), z=None)
    assert result.verdict == "none"
    assert [check.name for check in result.checks if check.flagged] == ["tails"]
