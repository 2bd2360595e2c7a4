"""Choosing between Markov and threshold models, by embedding, Cox's test and BIC.

uv run python -m experiments.paper.embedding [--quick] [--out FOLDER] [--draws FOLDER]
"""

from functools import partial

import numpy as np
import pandas as pd

import jaxswitch as js
from experiments.paper.common import main, means, panels, wide
from jaxswitch.studies.summaries import simulated_pvalues

LEVELS = (0.01, 0.025, 0.05, 0.1, 0.2)
OUTCOMES = ("undecided", "threshold", "markov", "both rejected")
MODELS = {
    "markov": js.Model("y ~ 1", js.Markov()),
    "threshold": js.Model("y ~ 1", js.Threshold(z="z")),
    "markov(z)": js.Model("y ~ 1", js.Markov(z="z")),
}
REGIME_PARAMS = {
    "markov": {"p[0->0]": 0.9, "p[1->1]": 0.9},
    "threshold": {"threshold": 0},
    "markov(z)": {"logit[0->1].Intercept": -2.2, "logit[1->1].Intercept": 2.2, "logit[0->1].z": 2, "logit[1->1].z": 2},
}


def embedding(run):
    """Markov against threshold: how often each outcome occurs, by embedding, by Cox's test and by BIC."""
    designs = [
        js.DGP(MODELS[name], means([0.5, 1], **rule), run.lengths(100), series={"z": "ar(0.8)"}, name=name)
        for name, rule in REGIME_PARAMS.items()
    ]
    tests = {
        name: partial(test, MODELS["markov"], MODELS["threshold"])
        for name, test in (("embedding", js.embedding_test), ("cox", js.cox_test))
    }
    study, rows = run.study("embedding", designs, tests | MODELS, 1000), []
    pvalues = {
        (design, name): pd.Series(simulated_pvalues(group), group.replication)
        for design, name, group, _ in study.groups(lambda name: name.split(".")[0] in tests)
    }
    for design, values in wide(study).groupby("design"):
        truth = study.designs.loc[design, ["name", "sigma2"]].to_dict()
        for test in tests:
            both = pd.concat([pvalues[design, f"{test}.{side}"] for side in ("first", "second")], axis=1).dropna()
            for level in LEVELS:
                counts = np.bincount((both <= level) @ [1, 2], minlength=4) / len(both)
                rows.append(
                    truth
                    | {"rule": test, "level": level, **dict(zip(OUTCOMES, counts)), "failed": len(values) - len(both)}
                )
        best = (
            values[[f"{name}.bic" for name in ("threshold", "markov", "markov(z)")]].fillna(np.inf).to_numpy().argmin(1)
        )
        rows.append(
            truth | {"rule": "BIC", **dict(zip(OUTCOMES, np.bincount(1 + best, minlength=4) / len(best))), "failed": 0}
        )
    table = pd.DataFrame(rows)
    table["right"] = [row[row["name"].replace("markov(z)", "both rejected")] for _, row in table.iterrows()]
    run.table("embedding", table)
    table["wrong"] = 1 - table.right - table.undecided
    run.table(
        "embedding-means",
        table.groupby(["rule", "sigma2", "level"], dropna=False)[["right", "wrong", "undecided"]].mean().reset_index(),
    )

    figure, axes = panels(2)
    for ax, (variance, group) in zip(axes, table[table.rule == "embedding"].groupby("sigma2")):
        for name, line in group.groupby("name"):
            ax.plot(line.level, line.right, marker="o", label=f"truth: {name}")
        ax.set(
            xscale="log",
            xlabel="level of both tests",
            ylabel="share right",
            ylim=(0, 1),
            title=f"r = {variance**0.5:g}",
        )
        ax.set_xticks(LEVELS, map(str, LEVELS))
    axes[0].legend(frameon=False)
    run.figure("embedding", figure)


if __name__ == "__main__":
    main(embedding)
