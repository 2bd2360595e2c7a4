"""The search behind LR, the ordinary LM statistic, and the power of the LM-type test.

uv run python -m experiments.paper.algorithms [--quick] [--out FOLDER] [--draws FOLDER]
"""

import dataclasses
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import ndtr

import jaxswitch as js
from experiments.paper.common import BLURRED, SHARP, main, means, panels, wide

BANDWIDTHS = (0.3, 0.1, 0.01, 0.001, 0.0001)


def ordinary_lm(columns):
    """The outer-product LM statistic for sigma_z, at the threshold fit and sigma_z = h."""
    y, z = columns["y"], columns["z"]
    levels = [jnp.mean(y, where=side) for side in (z <= 0, z > 0)]
    assigned, other = (jnp.where(side, y - levels[1], y - levels[0]) for side in (z > 0, z <= 0))
    gain = jnp.expm1((assigned**2 - other**2) / (2 * jnp.mean(assigned**2)))

    def at(h):
        # Every score shares the factor that underflows, so it is left out.
        scores = jnp.abs(z) * jnp.exp(-0.5 * (z**2 - jnp.min(z**2)) / h**2) * gain / (1 + ndtr(-jnp.abs(z) / h) * gain)
        return scores.sum() ** 2 / (scores**2).sum()

    return {f"{h:g}": at(h) for h in BANDWIDTHS}


def algorithms(run):
    """Does the search matter, what becomes of LM at the limit, and how good is the LM-type test?"""
    null = js.DGP(SHARP, means([0.5, 1]), run.lengths(100), name="threshold")
    searches = {name: partial(js.lr_test, SHARP, BLURRED, reps=0, method=name) for name in ("auto", "em", "bfgs")}
    grid = {f"slope {b}": dataclasses.replace(BLURRED, fixed={"probit[1].z": b}) for b in (1, 2, 5, 10, 20, 50, 100)}
    study, rows = run.study("searches", null, searches | grid | {"null": SHARP}, 1000), []
    for design, values in wide(study).groupby("design"):
        found = values[list(searches)].copy()
        found["grid"] = (2 * (values.filter(regex="slope.*loglike").max(axis=1) - values["null.loglike"])).clip(0)
        for name, lr in found.items():
            figures = {"point_95": lr.quantile(0.95), "short_of_best": (lr < found.max(axis=1) - 0.01).mean()}
            rows.append({"sigma2": study.designs.sigma2[design], "search": name, **figures, "failed": lr.isna().sum()})
    run.table("searches", pd.DataFrame(rows))

    values = wide(run.study("lm", js.DGP(SHARP, means(0.5), run.lengths(100)), {"h": ordinary_lm}, 10_000))
    distributions = values.quantile([0.05, 0.5, 0.95]).T.assign(near_1=(np.abs(values - 1) < 0.01).mean())
    run.table("lm-limit", distributions.reset_index())

    tests = {
        name: partial(test, SHARP, BLURRED, reps=0)
        for name, test in (("LR", js.lr_test), ("LM-type", js.lm_test), ("Wald", js.wald_test))
    }
    blurred = js.DGP(BLURRED, means([0.5, 1], sigma_z=[0.05, 0.1, 0.25, 0.5, 1]), run.lengths(100), name="blurred")
    study = run.study("lm-power", [null, blurred], tests, 2000)
    run.table("lm-power", study.power("threshold").drop(columns=["name", "null", "level"]))
    figure, ax = panels(1)
    study.plot_power("sigma_z", "threshold", ax=ax)
    run.figure("lm-power", figure)


if __name__ == "__main__":
    main(algorithms)
