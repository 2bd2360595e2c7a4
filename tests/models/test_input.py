"""Bad input gets one sentence that names the cause."""

import numpy as np
import pytest

import jaxswitch as js
from tests.support import switching_data

DATA = switching_data("markov", 0)
THRESHOLD = js.Model("y ~ x", js.Threshold(z="z"))


def with_value(column, row, value):
    data = DATA.astype({column: object if isinstance(value, str) else float})
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("formula", "z", "data", "message"),
    [
        ("y ~ lag(y, 1)", None, with_value("y", 70, np.nan), r"'y' is missing at row 70.* lag\(y, 1\) is needed"),
        ("y + z ~ x", None, with_value("y", 70, np.nan), "'y' is missing at row 70.* another response is not"),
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
        ("C(y) ~ z", None, DATA, "a numeric response"),
        ("y + x ~ z", "x", DATA, "current response"),
        ("y + z ~ x", None, DATA.assign(z=DATA.y - DATA.x), "z is collinear with Intercept, x, y"),
        ("y ~ x +", None, DATA, "Cannot read"),
        ("y ~ open('f', 'w')", None, DATA, "cannot hold"),
        ("y ~ 1", None, np.zeros((3, 50)), "data frame"),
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
        (lambda: js.Smooth(), "needs z"),
        (lambda: js.Smooth(3, "z", "exponential"), "two regimes"),
        (lambda: js.Markov(3, endogenous=True), "two regimes"),
        (lambda: js.Markov(duration=1), "duration must be"),
        (lambda: js.Markov(duration=5, initial="uniform"), "only one of"),
        (lambda: js.Markov(initial=[0.5, 0.6]), "sum to 1"),
        (lambda: js.Model("y ~ x", js.Markov(20, duration=60)), "1,200 states and the limit is 1,024"),
        (lambda: js.Model("y ~ x", family="gamma"), "family must be"),
        (lambda: js.Model("y ~ x", family="poisson").fit(DATA), "needs counts, but y is .* at row 0"),
        (lambda: js.Model(["y ~ x"] * 3, js.Markov()), "one for each of the 2 regimes"),
        (lambda: js.Model(["y ~ x", "y ~ 1"], js.Markov(), switching="Intercept"), "x is not in every regime"),
        (lambda: js.Model("y ~ x", js.Markov(), fixed={"w": 0}).fit(DATA), "fixed names 'w', but"),
        (lambda: js.Model("y ~ x", js.Markov(), fixed={"sigma2": -1}).fit(DATA), "sigma2 cannot be -1"),
        (lambda: js.Model("y ~ x", js.Markov(), fixed={"x": np.nan}).fit(DATA), "finite number"),
        (lambda: js.Model("y ~ x", js.Markov(), fixed={"p[1->0]": 0}).fit(DATA), "regime 0 never occurs: say where"),
        (lambda: js.Model("y ~ x", js.Markov(), fixed={"p[0->2]": 0}).fit(DATA), "regimes from 0 to 1"),
        (lambda: js.Model("y ~ x", js.Markov(3), fixed={"p[0->0]": 0.7, "p[0->1]": 0.4}).fit(DATA), "sum to 1.1"),
        (lambda: js.Model("y ~ x", js.Threshold(z="z"), fixed={"threshold": 0}).fit(DATA), "give it as at"),
        (lambda: js.Model("y ~ x", js.Threshold(z="time", at="1990")).fit(DATA), "one sample with dates"),
        (lambda: js.Threshold(z="time", at="01/04/1990"), "date.* such as"),
        (lambda: js.hansen_test(js.Model("y ~ x", js.Threshold(z="z"), family="t"), DATA), "use lr_test"),
        (lambda: js.compare("y ~ x", DATA, reps=9), "at least 19"),
        (lambda: js.compare("abs(y) ~ lag(y, 1)", DATA), "cannot be rebuilt"),
        (lambda: js.hansen_test(THRESHOLD, DATA, robust="hac"), "robust must be True or False; got 'hac'"),
        (lambda: js.hansen_test(THRESHOLD, DATA, nboot=99), "no option 'nboot'.* reps"),
        (lambda: js.lr_test(js.Model("y ~ x"), THRESHOLD, DATA, reps=0, draws="block"), "draws must be"),
        (lambda: js.compare("y ~ x", DATA, adjust="no"), "adjust must be True or False"),
        (lambda: js.Markov(endogenous="no"), "endogenous must be True or False"),
        (lambda: js.Model("y ~ C(one)").fit(DATA.assign(one=1)), "only one level"),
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
