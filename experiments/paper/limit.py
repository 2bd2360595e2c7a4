"""The null distribution and power of LR at the threshold limit.

uv run python -m experiments.paper.limit [--quick] [--out FOLDER] [--draws FOLDER]
"""

from functools import partial

import pandas as pd

import jaxswitch as js
from experiments.paper.common import BLURRED, SHARP, main, means, null_distributions, panels
from jaxswitch.studies.summaries import share

LR = {"LR": partial(js.lr_test, SHARP, BLURRED, reps=0)}


def limit(run):
    """The paper's Figures 2 and 3: the distribution of LR at the threshold limit, and its power."""
    designs = [js.DGP(SHARP, means([0.25, 0.5, 1, 2]), run.lengths(100, 400, 1600))]
    if not run.quick:
        designs.append(js.DGP(SHARP, means(0.5), 6400))
    run.table("limit", null_distributions(run.study("limit", designs, LR, 10_000), 3.841))

    # Other means, and another scale of z, at the same r.
    designs = [
        js.DGP(
            SHARP,
            {"Intercept[0]": low, "Intercept[1]": high, "sigma2": (high - low) ** 2 / 4},
            run.lengths(100),
            series={"z": distribution},
        )
        for low, high, distribution in (
            (5, -15, "normal"),
            (0, 1, "normal(0, 50)"),
            (0, 1, "normal(1, 1)"),
            (0, 1, "uniform(-1, 1)"),
        )
    ]
    run.table("only-r", null_distributions(run.study("only-r", designs, LR, 10_000), 3.841).drop(columns="sigma2"))

    markov = {"LR": partial(js.lr_test, SHARP, js.Model("y ~ 1", js.Markov(z="z", link="probit")), reps=0)}
    run.table(
        "markov",
        null_distributions(
            run.study("markov", js.DGP(SHARP, means([0.5, 1]), run.lengths(100, 400)), markov, 2000), 7.815
        ),
    )

    designs = [js.DGP(SHARP, means([0.25, 0.5, 1]), run.lengths(100), name="threshold")]
    designs += [js.DGP(BLURRED, means([0.25, 0.5, 1], sigma_z=[0.1, 0.25, 0.5, 1]), run.lengths(100), name="blurred")]
    study = run.study("power", designs, LR, 10_000)
    fixed = [(design, *share(rows.value > 3)) for design, _, rows, _ in study.groups("LR")]
    fixed = pd.DataFrame(fixed, columns=["design", "above_3", "above_3_mc_error"])
    run.table("power", study.power("threshold").drop(columns=["name", "null", "level"]).merge(fixed))

    figure, (left, right) = panels(2)
    run.study("figure", js.DGP(SHARP, means([0.25, 0.5, 1]), run.lengths(100)), LR, 10_000).plot_distribution(
        "LR", 1, left
    )
    study.plot_power("sigma_z", "threshold", ax=right)
    run.figure("limit", figure)


if __name__ == "__main__":
    main(limit)
