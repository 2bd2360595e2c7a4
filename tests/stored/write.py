"""Store a fit of every kind of model, and a study of every kind of design, with the release that is imported.

    PYTHONPATH=<checkout of a release> python tests/stored/write.py <new folder>

`results.json` records what that release computed from each fit, for later releases to reproduce.
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxswitch as js


class Logistic(eqx.Module):
    log_scale: float = 0.0

    def log_density(self, y, location):
        return jax.scipy.stats.logistic.logpdf(y, location, jnp.exp(self.log_scale))

    def draw(self, key, location):
        return location + jnp.exp(self.log_scale) * jax.random.logistic(key)


class Bowl(eqx.Module):
    level: float = 0.0
    curve: float = 0.0

    def __call__(self, z):
        return jnp.array([0.0, self.level + self.curve * z[0] ** 2])


MODULES = {"custom": {"family": Logistic(), "rule": Bowl()}}
MODELS = {
    "linear": js.Model("y ~ x + lag(y, 1)"),
    "threshold": js.Model("y ~ x", js.Threshold(z=["z", "x"]), variance="switching"),
    "known-threshold": js.Model(["y ~ x", "y ~ 1"], js.Threshold(z="z", at=0.0)),
    "breaks": js.Model("y ~ 1", js.Threshold(3, "time")),
    "logistic-star": js.Model("y ~ x", js.Smooth(z="z"), switching="Intercept"),
    "exponential-star": js.Model("y ~ 1", js.Smooth(z="z", transition="exponential", at=0.5)),
    "mixture": js.Model("y ~ 1", js.Independent()),
    "independent-z": js.Model("y ~ 1", js.Independent(z="z", link="probit", at=0.0)),
    "markov-z": js.Model("y ~ 1", js.Markov(z="z")),
    "hamilton": js.Model("y ~ 1", js.Markov(), error_ar=1, fixed={"error_ar(1)": 0.1}),
    "forbidden-move": js.Model("y ~ 1", js.Markov(3, initial="uniform"), fixed={"p[0->2]": 0}),
    "estimated-initial": js.Model("y ~ 1", js.Markov(initial="estimated")),
    "duration": js.Model("y ~ 1", js.Markov(duration=3)),
    "endogenous": js.Model("y ~ 1", js.Markov(endogenous=True)),
    "poisson": js.Model("count ~ 1", js.Markov(), family="poisson"),
    "student-var": js.Model("y + x ~ 1", js.Markov(), family="t", variance="switching"),
    "custom": js.Model("y ~ 1", js.Custom(z="z", rule=Bowl()), family=Logistic()),
}

LEVELS = {"Intercept[0]": 0, "Intercept[1]": 2, "sigma2": 0.5}
CHAIN = {"p[0->0]": 0.9, "p[1->1]": 0.7}
LOGITS = {"logit[0->1].Intercept": -1, "logit[1->1].Intercept": 1}
DESIGNS = {
    "threshold": (js.Model("y ~ 1", js.Threshold(z="lag(y, 1)")), LEVELS | {"threshold": 1}, {"errors": "t(5)"}),
    "smooth": (
        js.Model("y ~ 1", js.Smooth(z="z")),
        LEVELS | {"gamma": 2, "threshold": 0},
        {"series": {"z": "ar(0.5)"}},
    ),
    "independent": (js.Model("y ~ 1", js.Independent(z="z")), LEVELS | {"threshold": 0, "sigma_z": 0.5}, {}),
    "markov": (js.Model("y ~ 1", js.Markov(), family="t"), LEVELS | CHAIN | {"df": 6}, {}),
    "duration": (
        js.Model("y ~ 1", js.Markov(duration=3)),
        LEVELS | LOGITS | {"stay[0].age": 0.5, "stay[1].age": -1},
        {"errors": "garch(0.1, 0.8)"},
    ),
    "endogenous": (js.Model("y ~ 1", js.Markov(endogenous=True)), LEVELS | CHAIN | {"rho": 0.5}, {}),
    "poisson": (js.Model("y ~ 1", js.Markov(), family="poisson"), {"Intercept[0]": 0, "Intercept[1]": 2} | CHAIN, {}),
    "custom": (MODELS["custom"], {"Intercept": 0, "family.log_scale": 0, "rule.level": -1, "rule.curve": 1}, {}),
}


def sample():
    rng, regime = np.random.default_rng(17), np.zeros(64, int)
    x, z, noise = rng.normal(size=(3, len(regime)))
    for t in range(len(regime)):
        regime[t] = 2.5 * regime[t - 1] - 1.25 + 1.2 * z[t] > rng.logistic()
    columns = {"y": 0.5 * x + 3.5 * regime + noise, "x": x, "z": z, "count": rng.poisson(1 + 6 * regime)}
    return pd.DataFrame(columns, pd.date_range("2000", periods=len(regime), freq="QS", name="date")).round(4)


def results_of(fit):
    exogenous = "~ x" in fit.model.title or fit.model.mechanism.z not in (None, "time")
    later = pd.DataFrame({"x": [0.5, -0.5], "z": [0.3, -0.2]}) if exogenous else None
    return {
        "loglike": fit.loglike,
        "params": fit.params.to_dict(),
        "se": fit.se.tolist(),
        "smoothed": fit.smoothed.to_numpy()[-3:].tolist(),
        "forecast": np.ravel(fit.forecast(2, later, paths=200).mean).tolist(),
        "simulated": fit.simulate(3, seed=1).iloc[:, 0].tolist(),
    }


def run_study(folder, reps):
    designs = [js.DGP(model, params, 32, name=name, **options) for name, (model, params, options) in DESIGNS.items()]
    statistics = {
        "fit": js.Model("y ~ 1"),
        "F": partial(js.f_test, js.Model("y ~ 1", js.Threshold(z="lag(y, 1)", at=1))),
    }
    return js.study(designs, statistics, reps=reps, seed=5, folder=folder, progress=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore", js.FitWarning)
    (folder := Path(sys.argv[1])).mkdir()
    run_study(folder / "study", 4)
    results = {"study": run_study(None, 8).draws.value.tolist()}
    for name, model in MODELS.items():
        fit = model.fit(sample())
        fit.save(folder / f"{name}.json")
        results[name] = results_of(fit)
    lines = ",\n".join(f'"{name}": {json.dumps(values)}' for name, values in results.items())
    (folder / "results.json").write_text(f"{{\n{lines}\n}}\n")
