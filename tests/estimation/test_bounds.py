"""A bound that decides an estimate is loosened, or gives a warning that says what to do."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import jaxswitch as js
from tests.support import with_params

pytestmark = pytest.mark.usefixtures("unoptimised")

NOISE = np.random.default_rng(0).normal(size=240)
TIME = np.arange(240)


def test_a_break_in_the_trimmed_tail_is_named_and_the_advice_finds_it():
    data = pd.DataFrame({"y": NOISE + 5 * (TIME >= 233)}, pd.date_range("2000", periods=240, freq="MS"))
    with pytest.warns(js.FitWarning, match=r"trim=0.15 decided .* a break after 2019-05-01") as caught:
        fit = js.Model("y ~ 1", js.Threshold(z="time")).fit(data)
    assert str(caught[0].message) in fit.notes
    trim = float(re.findall(r"Set trim=([\d.]+)", fit.notes[0])[0])
    with warnings.catch_warnings(action="error"):
        assert js.Model("y ~ 1", js.Threshold(z="time", trim=trim)).fit(data).params["threshold"] == 233
        js.Model("y ~ 1", js.Threshold(z="time")).fit({"y": NOISE + (TIME >= 100)})


def test_the_end_of_a_peg_is_dated_whatever_the_ratio_of_variances():
    data = {"y": NOISE * np.where(TIME < 100, 1e-3, 1)}
    fit = js.Model("y ~ 1", js.Threshold(z="time"), variance="switching").fit(data)
    assert fit.params["threshold"] == 100 and fit.params["sigma2[0]"] == pytest.approx(data["y"][:100].var())
    with pytest.warns(js.FitWarning, match=r"variance_ratio=0.001 decided .* time = 100"):
        js.Model("y ~ 1", js.Threshold(z="time"), variance="switching", variance_ratio=1e-3).fit(data)


@pytest.mark.slow
def test_a_latent_peg_warns_and_the_advice_finds_it():
    data = {"y": NOISE * np.where(TIME < 100, 1e-3, 1)}
    with pytest.warns(js.FitWarning, match="lower variance_ratio"):
        js.Model("y ~ 1", js.Markov(), variance="switching").fit(data)
    fit = js.Model("y ~ 1", js.Markov(), variance="switching", variance_ratio=1e-8).fit(data)
    assert fit.params.filter(like="sigma2").min() == pytest.approx(data["y"][:100].var(), rel=0.02)


@pytest.mark.parametrize("trim", [0.15, pytest.param(0.01, marks=pytest.mark.slow)])
def test_a_gentle_exponential_transition_reaches_least_squares(trim):
    q = NOISE[:200] / 20
    for t in range(1, 200):
        q[t] += q[t - 1] * np.exp(-0.4 * q[t - 1] ** 2)
    gammas = np.geomspace(1e-3, 100, 20_000)
    squares = ((q[1:] - q[:-1] * np.exp(-gammas[:, None] * q[:-1] ** 2)) ** 2).sum(1)
    smooth = js.Smooth(z="lag(q, 1)", transition="exponential", at=0, trim=trim)
    fit = js.Model("q ~ 0 + lag(q, 1)", smooth, fixed={"lag(q, 1)[0]": 1, "lag(q, 1)[1]": 0}).fit({"q": q})
    assert fit.params["gamma"] == pytest.approx(gammas[squares.argmin()], rel=2e-3) and fit.se["gamma"] > 0


def test_a_unit_root_in_every_regime_is_not_stable():
    model = js.Model("y ~ lags(y, 2)", js.Markov())
    lags = {"lag(y, 1)[0]": 0.7, "lag(y, 2)[0]": 0.3 - 1e-12, "lag(y, 1)[1]": 1.4, "lag(y, 2)[1]": -0.4 - 1e-12}
    fit = with_params(
        model, lags | {"Intercept": 0, "sigma2": 1, "p[0->0]": 0.9, "p[1->1]": 0.9}, {"y": NOISE.cumsum()}
    )
    found = fit.stability(periods=100)
    assert not found.stable and "a unit root in every regime" in found.explanation


@pytest.mark.parametrize(("root", "horizon"), [(1.05, 20), (30.0, 400)])
def test_exploding_responses_say_so(root, horizon):
    fit = with_params(js.Model("y ~ lag(y, 1)"), {"Intercept": 0, "lag(y, 1)": root, "sigma2": 1}, {"y": NOISE})
    with pytest.warns(js.FitWarning, match="diverge"):
        fit.impulse_responses(horizon, reps=0, paths=2)
