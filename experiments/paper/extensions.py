"""The LR test of the threshold limit in richer models.

uv run python -m experiments.paper.extensions [--quick] [--out FOLDER] [--draws FOLDER]
"""

from functools import partial

import pandas as pd

import jaxswitch as js
from experiments.paper.common import main, null_distributions

LEVELS = {"Intercept[0]": 0, "Intercept[1]": 1, "sigma2": 0.25}


def pair(formula, z="z", k=2, at=None, **options):
    mechanisms = js.Threshold(k, z, at), js.Independent(k, z, "probit", at)
    return [js.Model(formula, mechanism, **options) for mechanism in mechanisms]


def cases(length):
    """Each null, its alternative and the null's parameters."""
    two = {f"{y}.{name}": value for y in "yw" for name, value in LEVELS.items()} | {
        "w.Intercept[1]": 0.5,
        "cov(y, w)": 0.1,
    }
    chains = [js.Model("y ~ 1", js.Markov(duration=duration)) for duration in (None, 6)]
    return {
        "a regressor": (*pair("y ~ x", at=0.0), LEVELS | {"x[0]": 0.5, "x[1]": 0.2}),
        "autoregression": (
            *pair("y ~ lag(y, 1)", "lag(y, 1)", at=0.5),
            {"Intercept[0]": 1, "Intercept[1]": 0, "sigma2": 0.25, "lag(y, 1)": 0.3},
        ),
        "switching variance": (
            *pair("y ~ 1", at=0.0, variance="switching"),
            {"Intercept[0]": 0, "Intercept[1]": 1, "sigma2[0]": 0.1, "sigma2[1]": 0.4},
        ),
        "two responses": (*pair("y + w ~ 1", at=0.0), two),
        "estimated c": (*pair("y ~ 1"), LEVELS | {"threshold": 0}),
        "three regimes": (
            *pair("y ~ 1", k=3),
            LEVELS | {"Intercept[2]": 2, "threshold[0]": -0.45, "threshold[1]": 0.45},
        ),
        "z = t": (*pair("y ~ 1", "time"), LEVELS | {"threshold": length // 2}),
        "duration": (*chains, LEVELS | {"p[0->0]": 0.85, "p[1->1]": 0.85}),
    }


def extensions(run):
    """The test beyond the paper's design: its null distribution, and the size of its bootstrap."""
    (length,), rows = run.lengths(100), []
    for name, (null, alternative, params) in list(cases(length).items())[:: 4 if run.quick else 1]:
        study = run.study(name, js.DGP(null, params, length), {"LR": partial(js.lr_test, null, alternative)}, 2000)
        size = study.size()[["rate", "mc_error", "failed_draws"]].rename(
            columns={"rate": "size", "mc_error": "size_mc_error"}
        )
        distributions = null_distributions(study, 5.991 if name in ("three regimes", "duration") else 3.841).drop(
            columns="statistic"
        )
        rows.append(pd.concat([pd.DataFrame({"case": [name]}), distributions, size], axis=1))
    run.table("extensions", pd.concat(rows))


if __name__ == "__main__":
    main(extensions)
