"""Bad input gets one sentence that names the cause."""

import numpy as np
import pytest
from conftest import switching_data

import jaxswitch as js

DATA = switching_data("markov", 0)


def with_value(column, row, value):
    data = DATA.astype({column: object if isinstance(value, str) else float})
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("formula", "z", "data", "message"),
    [
        ("y ~ x", None, with_value("y", 70, np.nan), "'y' is missing at row 70"),
        ("y ~ lag(x, 2)", None, with_value("x", 70, np.nan), "'x' is missing at row 70"),
        ("y ~ x", "z", with_value("z", 9, np.nan), "'z' is missing at row 9"),
        ("y ~ x", None, with_value("x", 0, np.inf), "'x' is infinite at row 0"),
        ("y ~ x", None, with_value("y", 5, 1e200), "'y' is too large at row 5"),
        ("y ~ x", None, with_value("x", 5, "oops"), "'x' holds 'oops' at row 5"),
        ("y ~ log(x)", None, DATA, r"log\(x\) is undefined"),
        ("y ~ x", None, DATA.assign(x=np.nan), "x has no values"),
        ("y ~ x", None, DATA.assign(x=2.0), "x is constant"),
        ("y ~ x", None, DATA.assign(y=2.0), "y is constant"),
        ("y ~ x", "z", DATA.assign(z=2.0), "z is constant"),
        ("y ~ x + z", None, DATA.assign(z=1 - 2 * DATA.x), "z is collinear with Intercept, x"),
        ("y ~ x", None, DATA.assign(y=1 - 2 * DATA.x), "y is collinear"),
        ("y ~ lags(y, 3)", None, DATA[:15], "Too few rows: 12 .* at least 15"),
        ("y ~ x", None, DATA[:0], "no rows"),
        ("y ~ regim", None, DATA, "no column 'regim'; did you mean 'regime'"),
        ("y ~ x", "y", DATA, "current response"),
        ("y ~ x", "diff(y)", DATA, "current response"),
        ("y ~ x", "z", DATA.assign(z=DATA.y), "equals the current response"),
        ("y ~ lag(y, -1)", None, DATA, "lag must be one whole number"),
        ("y + x ~ z", None, DATA, "one numeric response"),
        ("y ~ x +", None, DATA, "Cannot read"),
        ("y ~ open('f', 'w')", None, DATA, "cannot hold"),
        ("y ~ 1", None, np.zeros((50, 3)), "data frame"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(formula, z, data, message):
    with pytest.raises(js.InputError, match=message) as caught:
        js.Model(formula, js.Markov(z=z)).fit(data)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.Markov(k=1), "k must be"),
        (lambda: js.Markov(link="cloglog"), "link must be"),
        (lambda: js.Threshold(), "needs z"),
        (lambda: js.Threshold(3, "z", at=0.0), "at must be 2"),
        (lambda: js.Threshold(z="z", trim=0.6), "trim must be"),
        (lambda: js.Model("y ~ x", js.Markov(), switching=["w"]), "switching lists w"),
        (lambda: js.Model("y ~ x", js.Markov(), switching=[]), "Nothing switches"),
        (lambda: js.Model("y ~ x", js.Markov(), error_ar=12), "8,192 states"),
        (lambda: js.Model("y ~ x", js.Markov()).fit(DATA, starts=0), "starts must be"),
        (lambda: js.Model("y ~ x", js.Threshold(z="z", at=9.0)).fit(DATA), "too few values of z"),
        (lambda: js.compare("y ~ x", DATA, reps=9), "at least 19"),
        (lambda: js.compare("y ~ lag(y, 1)", DATA, z="abs(lag(y, 1))"), "cannot be rebuilt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options(call, message):
    with pytest.raises(js.InputError, match=message):
        call()


def test_incomplete_rows_at_either_end_are_dropped():
    data = DATA.copy()
    data.loc[0, "x"] = data.loc[149, "y"] = np.nan
    model = js.Model("y ~ x", js.Markov())
    assert model.fit(data).loglike == model.fit(DATA[1:-1]).loglike
