"""One call of every public function, on a sample of any length.

Each entry of `CALLS` takes the data and returns the call to be timed. Its setup, such as a fit, counts only
towards the first call of a process.
"""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import jaxswitch as js
from experiments.samples import draw, row

AR, ADL = "y ~ lags(y, 2)", "y ~ lags(y, 2) + lags(x, 2)"
REPS = 199  # where each draw is an iterated fit; other tests keep their 999
FOLDER = tempfile.TemporaryDirectory()


def sample(length, seed=11):
    """A monthly sample from a Markov-switching regression with one lag and one exogenous regressor."""
    data = row(draw("markov", 1, length, seed, gap=2.5, slopes=(0.5, 0.2), ar=0.3), 0)
    return pd.DataFrame(
        {name: data[name] for name in "yxz"}, pd.date_range("1900", periods=length, freq="MS", name="date")
    )


def batch(data):
    """As many samples of 100 rows as `data` has rows."""
    drawn = draw("markov", len(data), 100, int(1e6 * abs(data.y.iloc[0])), gap=2.5, slopes=(0.5, 0.2))
    return {name: drawn[name] for name in "yx"}


def scratch(name):
    return Path(FOLDER.name) / name


def written(data):
    data.to_csv(scratch("data.csv"))
    return scratch("data.csv")


def linear():
    return js.Model(AR)


def setar(**options):
    return js.Model(AR, js.Threshold(z="lag(y, 1)", **options))


def star():
    return js.Model(AR, js.Smooth(z="lag(y, 1)"))


def markov(**options):
    return js.Model("y ~ lag(y, 1) + x", js.Markov(**options))


def uncached(fit):
    """A copy of the fit without its cached results."""
    return js.Fit(fit.problem, 0, fit.estimate)


def on_fit(model, use):
    return lambda data: partial(lambda fit: use(uncached(fit), data), model().fit(data))


def fitted(model):
    return lambda data: partial(model().fit, data)


def tested(name, *models, **options):
    return lambda data: partial(getattr(js, name), *(model() for model in models), data, **options)


def saved(data):
    markov().fit(data).save(scratch("fit.json"))
    return partial(js.load, scratch("fit.json"))


def design(data):
    params = {
        "Intercept[0]": 0,
        "Intercept[1]": 2 + abs(data.y.iloc[0]) / 10,
        "sigma2": 1,
        "p[0->0]": 0.9,
        "p[1->1]": 0.9,
    }
    model = js.Model("y ~ 1", js.Markov())
    return partial(js.study, js.DGP(model, params), {"fit": model}, reps=len(data))


def stored_study(data):
    design(data)(folder=(folder := tempfile.mkdtemp(dir=FOLDER.name)))
    return lambda: js.read_study(folder).draws


def with_rival():
    return js.Model("y ~ lag(y, 1) + x", js.Threshold(z="z"))


def without_switching():
    return markov().without_switching()


CALLS = {
    "read": lambda data: partial(js.read, written(data)),
    "fit, linear": fitted(linear),
    "fit, threshold": fitted(setar),
    "fit, two breaks": fitted(lambda: js.Model("y ~ x", js.Threshold(3, "time"))),
    "fit, smooth": fitted(star),
    "fit, mixture": fitted(lambda: js.Model("y ~ x", js.Independent(), variance="switching")),
    "fit, Markov": fitted(markov),
    "fit, Markov(z)": fitted(partial(markov, z="z")),
    "fit, AR(1) errors": fitted(lambda: js.Model("y ~ 1", js.Markov(), error_ar=1)),
    "fit_many": lambda data: partial(js.Model("y ~ x", js.Markov()).fit_many, batch(data)),
    "se": on_fit(markov, lambda fit, _: fit.se),
    "smoothed": on_fit(markov, lambda fit, _: fit.smoothed),
    "summary": on_fit(markov, lambda fit, _: fit.summary()),
    "conf_int": on_fit(markov, lambda fit, _: fit.conf_int()),
    "threshold_set": on_fit(setar, lambda fit, _: fit.threshold_set()),
    "simulate": on_fit(setar, lambda fit, _: fit.simulate()),
    "extend": lambda data: partial(lambda fit, rows: fit.extend(rows).filtered, markov().fit(data[:-3]), data[-3:]),
    "forecast": on_fit(setar, lambda fit, data: fit.forecast(12, paths=1500 * round(len(data) / 150)).to_frame()),
    "multipliers": on_fit(markov, lambda fit, _: fit.multipliers("x")),
    "impulse_responses": on_fit(setar, lambda fit, _: fit.impulse_responses(reps=0)),
    "stability": on_fit(setar, lambda fit, _: fit.stability()),
    "correlogram": lambda data: partial(js.correlogram, data.y, lags=20),
    "backtest": lambda data: partial(js.backtest, markov(), data, origins=50, known="x"),
    "choose": lambda data: partial(js.choose, setar(), data, lags=[1, 2], delay=[1, 2]),
    "compare": lambda data: partial(js.compare, "y ~ lag(y, 1) + x", data, reps=REPS, early_stop=False),
    "lr_test": tested("lr_test", without_switching, markov, reps=REPS),
    "wald_test": tested("wald_test", markov, partial(markov, z="z"), reps=REPS),
    "lm_test": tested("lm_test", markov, partial(markov, z="z"), reps=REPS),
    "cox_test": tested("cox_test", markov, with_rival, reps=REPS),
    "embedding_test": tested("embedding_test", markov, with_rival, reps=REPS),
    "specification_tests": tested("specification_tests", markov, reps=REPS),
    "davies_test": lambda data: partial(js.davies_test, markov(), data),
    "hansen_test": tested("hansen_test", setar),
    "chan_test": tested("chan_test", setar),
    "f_test": tested("f_test", partial(setar, at=1.5)),
    "tsay_test": tested("tsay_test", setar),
    "lst_test": tested("lst_test", star),
    "transition_test": tested("transition_test", star),
    "constancy_test": tested("constancy_test", linear),
    "chp_test": tested("chp_test", markov),
    "granger_test": tested("granger_test", lambda: js.Model(ADL), cause="x"),
    "BayesThreshold": fitted(lambda: js.BayesThreshold(AR, thin=20)),
    "BayesSplines": fitted(lambda: js.BayesSplines(AR, thin=20)),
    "study": design,
    "read_study": stored_study,
    "save": on_fit(markov, lambda fit, _: fit.save(scratch("fit.json"))),
    "load": saved,
    "table": on_fit(markov, lambda fit, _: js.table([fit]).to_latex()),
    "write_report": on_fit(markov, lambda fit, _: js.write_report(fit, scratch("out.html"))),
}

STUDY = """reps = {}
[models.m]
formula = "y ~ 1"
mechanism = "markov"
[[designs]]
model = "m"
params = {{ "Intercept[0]" = 0, "Intercept[1]" = 2, sigma2 = 1, "p[0->0]" = 0.9, "p[1->1]" = 0.9 }}
[statistics]
fit = {{ model = "m" }}
"""
SETAR = ["--model", "threshold", "--z", "lag(y, 1)"]
COMMANDS = {
    "fit": ["y ~ lag(y, 1) + x"],
    "choose": [AR, *SETAR, "--k", "1-2"],
    "compare": ["y ~ lag(y, 1) + x", "--reps", str(REPS)],
    "test": [AR, *SETAR, "--test", "hansen"],
    "forecast": [AR, *SETAR],
    "backtest": [AR, *SETAR, "--origins", "50"],
    "bayes": [AR],
    "study": [],
}
