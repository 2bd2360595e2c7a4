"""The Wald statistic at the threshold limit, with exact and numerical Hessians.

uv run python -m experiments.paper.wald [--quick] [--out FOLDER] [--draws FOLDER]
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxswitch as js
from experiments.paper.common import SHARP, main, means, wide
from jaxswitch import core

STEPS = (1e-3, 1e-5, 1e-7)


def differenced(function, point, step):
    """The Hessian by central differences, with steps relative to each parameter."""
    shifts = jnp.diag(step * jnp.maximum(jnp.abs(point), 1))
    total = sum(
        a * b * jax.vmap(lambda u, a=a, b=b: jax.vmap(lambda v: function(point + a * u + b * v))(shifts))(shifts)
        for a, b in itertools.product((1, -1), repeat=2)
    )
    return total / (4 * jnp.outer(jnp.diag(shifts), jnp.diag(shifts)))


def statistics(columns):
    """The Wald statistic for sigma_z = 0, which is that for the slope 1 / sigma_z."""
    sample = core.make_sample(columns["y"], z=columns["z"])
    estimate = core.fit(core.blank_model(core.independent(2, 1, "probit", at=0.0)), sample)
    fitted = estimate.model.vector  # the slope, the known threshold, the means and log sigma
    point = jnp.delete(fitted, 1)

    def loglik(at):
        return estimate.model.with_vector(jnp.insert(at, 1, fitted[1])).loglik(sample)

    hessians = {"exact": jax.hessian(loglik)(point)} | {f"step {h:g}": differenced(loglik, point, h) for h in STEPS}
    found = {
        name: jnp.nan_to_num(point[0] ** 2 / jnp.linalg.inv(-hessian)[0, 0], posinf=0, neginf=0)
        for name, hessian in hessians.items()
    }
    return found | {"interior": ~estimate.sharp[0]}


def wald(run):
    """How much of the Wald statistic's trouble is numerical?"""
    study = run.study("wald", js.DGP(SHARP, means([0.25, 0.5, 1]), run.lengths(100)), {"Wald": statistics}, 4000)
    rows = []
    for design, values in wide(study).rename(columns=lambda name: name.removeprefix("Wald.")).groupby("design"):
        inside = values[values.interior > 0]
        for name in values.columns.drop("interior"):
            rows.append(
                {
                    "sigma2": study.designs.sigma2[design],
                    "hessian": name,
                    "interior": len(inside) / len(values),
                    "tiny": (values[name] < 0.01).mean(),
                    "point_95": values[name].quantile(0.95),
                    "off_by_a_tenth_if_interior": (np.abs(inside[name] / inside.exact - 1) > 0.1).mean(),
                }
            )
    run.table("wald", pd.DataFrame(rows))


if __name__ == "__main__":
    main(wald)
