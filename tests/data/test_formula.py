"""The model is the one that was typed, and a simulation rebuilds whatever it computes from lags of y."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxswitch as js
from jaxswitch.core.inference.bootstrap import Statistic, StatisticValue
from jaxswitch.data.table import FrameTable
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import specification_of
from jaxswitch.inference import tester
from tests.support import with_params

pytestmark = pytest.mark.usefixtures("unoptimised")

DATA = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (60, 6)), columns=list("yabcde"))


def columns(formula, z=None, data=DATA):
    arrays = js.Model(formula, z and js.Threshold(z=z)).design_for(FrameTable(data)).arrays()
    return np.column_stack([block.reshape(len(block), -1) for block in arrays[:3]])


@pytest.mark.parametrize(
    ("formula", "z", "advice"),
    [
        ("y - a ~ b", None, r"I\(a - b\)"),
        ("y * a ~ b", None, r"I\(a \* b\)"),
        ("y / a ~ b", None, r"I\(a / b\)"),
        ("100 * y ~ a", None, "100 is no term"),
        ("y - 1 ~ a", None, "would remove"),
        ("y ~ a + a^2", None, r"I\(x\^2\)"),
        ("y ~ a**2", None, r"I\(x\*\*2\)"),
        ("y ~ a + (b - a)", None, "would remove"),
        ("y ~ (a - 1)", None, "would remove"),
        ("y ~ lags(y, 2) - lag(y, 2)", None, "list only the terms"),
        ("y ~ a * a", None, r"I\(a\^2\)"),
        ("y ~ a:1", None, "1 is no term"),
        ("y ~ .", None, "no term"),
        ("y ~ diff(a, differences=2)", None, "differences is no option"),
        ("y ~ a", "b + 1", "1 is no term"),
        ("y ~ a", "b - c", r"I\(a - b\)"),
        ("y ~ a", "b / c", r"I\(a / b\)"),
    ],
)
def test_arithmetic_between_terms_is_refused_with_its_spelling(formula, z, advice):
    with pytest.raises(js.InputError, match=advice):
        columns(formula, z)


def test_arithmetic_inside_a_term_is_as_a_reader_takes_it():
    found = columns("I(y - a) ~ I((a + 1)^2 + b) + max(a, 1.5) + lag(moving_average(c, 5), 1) - 1")
    y, a, b, c = (DATA[name] for name in "yabc")
    np.testing.assert_allclose(
        found.T, np.array([y - a, (a + 1) ** 2 + b, a.clip(1.5), c.rolling(5).mean().shift()])[:, 5:]
    )


@pytest.mark.parametrize("seed", range(4))
def test_every_variable_typed_reaches_the_model_or_an_error(seed):
    rng, accepted = np.random.default_rng(seed), 0

    def expression(names):
        if len(names) == 1:
            return rng.choice(["{}", "{}", "lag({}, 1)", "log({})", "I({}^2)", "{}^2", "lags({}, 2)"]).format(names[0])
        cut, sign = rng.integers(1, len(names)), rng.choice(list("+++++-*:/"))
        return rng.choice(["{}", "({})"]).format(f"{expression(names[:cut])} {sign} {expression(names[cut:])}")

    for _ in range(100):
        names = list(rng.choice(list("abcde"), 5))
        formula, z = f"{expression(['y', *names[: rng.integers(2)]])} ~ {expression(names[1:4])}", expression(names[3:])
        try:
            plain = columns(formula, z)
        except js.InputError:
            continue
        accepted += 1
        assert not re.search(r"[-/]|(?<!I\()\b\w\^", formula + z)
        for name in set(re.findall(r"\b[a-ey]\b", f"{formula} {z}")):
            assert not np.allclose(columns(formula, z, DATA.assign(**{name: DATA[name] + 1})), plain)
    assert accepted > 5


ODD_NAMES = (
    "sigma2 Intercept threshold df p[0->0] a[0] yield lambda GDP.growth CO₂ 1 10 x^2 a:b y~x np lag C all f1 (%) 'q'"
)


@pytest.mark.parametrize("name", [*ODD_NAMES.split(), "lag(a, 1)", "real GDP"])
def test_a_column_may_have_any_name(name):
    data, expected = DATA.rename(columns={"b": name}), columns("y ~ a + b + lag(a, 1) + lag(b, 2) + a:b", "diff(b)")
    for typed in [f"`{name}`", *[name] * bool(re.fullmatch(r"[^\W\d][\w.]*", name))]:
        formula = f"y ~ a + {typed} + lag(a, 1) + lag({typed}, 2) + a:{typed}"
        np.testing.assert_array_equal(columns(formula, f"diff({typed})", data), expected)
        for mechanism in (None, js.Markov(), js.Threshold(z=typed), js.Independent(z=typed)):
            model = js.Model(formula, mechanism, switching=["a"], family="t")
            design = model.design_for(FrameTable(data))
            names = [entry.name for entry in parameters.nameable(design, specification_of(model, design))]
            assert len(set(names)) == len(names) and "Intercept" in names


def test_a_column_named_like_a_parameter_keeps_both():
    fit = js.Model("y ~ sigma2").fit(DATA.assign(sigma2=DATA.a))
    assert fit.params.tolist() == js.Model("y ~ a").fit(DATA).params.tolist()
    assert list(fit.params.index) == ["Intercept", "`sigma2`", "sigma2"]


# A model of y, its regressor's name, and the next y from the last two and the exogenous variables a.
REBUILT = [
    ("y ~ abs(lag(y, 1) - 2)", lambda y1, y2, a: 1 + 0.4 * abs(y1 - 2)),
    ("y ~ I(lag(y, 1) * lag(y, 2) / 4)", lambda y1, y2, a: 1 + 0.1 * y1 * y2),
    ("y ~ lag(y, 1):a", lambda y1, y2, a: 1 + 0.4 * y1 * a),
    ("y ~ I(lag(moving_average(y, 2), 1) - a)", lambda y1, y2, a: 1 + 0.4 * ((y1 + y2) / 2 - a)),
    ("log(y) ~ log(lag(y, 2))", lambda y1, y2, a: np.exp(1 + 0.4 * np.log(y2))),
    ("log(y) ~ I(1 / lag(y, 1))", lambda y1, y2, a: np.exp(1 + 0.4 / y1)),
    ("I(y - a) ~ I(lag(y, 1) * a)", lambda y1, y2, a: a + 1 + 0.4 * y1 * a),
]


def without_noise(formula):
    model = js.Model(formula)
    return with_params(model, {"Intercept": 1, model.terms.regressors[1].name: 0.4, "sigma2": 1e-20}, DATA)


def iterated(step, formula, start, outside):
    y = list(start)
    for a in outside:
        y.append(step(y[-1], y[-2], a))
    y = np.array(y[2:])
    return np.log(y) if formula.startswith("log") else y - outside if formula.startswith("I(") else y


@pytest.mark.parametrize(("formula", "step"), REBUILT, ids=[formula for formula, _ in REBUILT])
def test_forecasts_simulations_and_draws_rebuild_any_function_of_lags(formula, step):
    fit, future = without_noise(formula), np.linspace(1, 2, 6)
    found = fit.forecast(6, {"a": future}, paths=4).mean
    np.testing.assert_allclose(found, iterated(step, formula, DATA.y[-2:], future), rtol=1e-7)
    first = 60 - fit.nobs
    expected = iterated(step, formula, np.resize(DATA.y[:first], 2), DATA.a[first:].to_numpy())
    np.testing.assert_allclose(fit.simulate().iloc[:, 0], expected, rtol=1e-7)


def test_bootstrap_draws_hold_what_the_formula_says():
    problem = (simulation := tester.Simulation(reps=3)).problem([js.Model("y ~ abs(lag(y, 1) - 1.5):a")], DATA)
    seen = []

    def keep(lanes):
        seen.append([np.asarray(block.fetch())[:59, ..., 0] for block in lanes.sample[:2]])
        return [StatisticValue(np.zeros(lanes.sample.mask.shape[1]))]

    tester.Tester(problem, simulation).simulate(0, [Statistic((), keep)], [[StatisticValue(np.zeros(1))]], "wild")
    y, x = seen[0]
    np.testing.assert_allclose(x[1:, 1], np.abs(y[:-1] - 1.5) * DATA.a[2:])
    assert not np.allclose(y, DATA.y[1:])


def test_a_band_threshold_responds_and_forecasts_like_its_own_simulation():
    params = {"Intercept": 0, "lag(y, 1)[0]": 0.9, "lag(y, 1)[1]": 0.2, "sigma2": 1, "threshold": 1}
    fit = with_params(
        js.Model("y ~ lag(y, 1)", js.Threshold(z="abs(lag(y, 1))")), params, DATA.assign(y=4 * DATA.y - 6)
    )
    rng, y = np.random.default_rng(0), np.full(200_000, fit.responses.y.iloc[-1])
    for _ in range(3):
        y = np.where(np.abs(y) <= 1, 0.9, 0.2) * y + rng.normal(size=len(y))
    forecast = fit.forecast(3, paths=100_000)
    assert (forecast.mean.iloc[-1], forecast.variance.iloc[-1]) == pytest.approx((y.mean(), y.var()), abs=0.025)
    effects = fit.impulse_responses(3, reps=0).table.query("step == 1").set_index(["regime", "shock"]).effect
    assert effects[0, 1] == pytest.approx(-effects[0, -1], abs=0.1) and 0 < effects[0, 1] < 0.9


def test_a_study_draws_them_too():
    design = js.DGP(js.Model("y ~ abs(lag(y, 1)):a"), {"Intercept": 1, "abs(lag(y, 1)):a": 0.5, "sigma2": 1}, 200)
    table = js.study(design, {"fit": design.model}, reps=64).estimates().set_index("statistic")
    assert table.loc["fit.abs(lag(y, 1)):a", "mean"] == pytest.approx(0.5, abs=0.02)


def test_a_ready_made_column_is_said_to_be_held_fixed():
    model, data = js.Model("y ~ lag(average, 1)"), DATA.assign(average=DATA.y.rolling(4).mean())
    fit = with_params(model, {"Intercept": 0, "lag(average, 1)": 0.5, "sigma2": 1}, data)
    assert "hold lag(average, 1) fixed" in fit.impulse_responses(2, reps=0).notes[0]


def test_a_future_row_for_the_last_period_is_not_the_next_one():
    fit = with_params(
        js.Model("y ~ a"),
        {"Intercept": 0, "a": 2, "sigma2": 1},
        DATA.set_axis(pd.date_range("2010", periods=60, freq="QS")),
    )
    assert fit.forecast(1, pd.DataFrame({"a": [1, 2]}, pd.to_datetime(["2024-12-31", "2025-03-31"]))).mean.item() == 4
