"""The tests applied to US GNP growth and the US real interest rate.

uv run python -m experiments.paper.applications [--quick] [--out FOLDER] [--draws FOLDER]
"""

from itertools import pairwise

import pandas as pd

import jaxswitch as js
from experiments.paper.common import main


def _row(question, test):
    return {
        "question": question,
        "statistic": test.statistic,
        "pvalue": test.pvalue,
        "draws": test.reps,
        "failed": test.failed,
    }


def applications(run):
    """US GNP growth, by Hamilton's model and by Potter's; and the regimes of the US real interest rate."""
    gnp, reps, order = js.datasets.load("hamilton_gnp"), run.count(499), 1 if run.quick else 4
    hamilton = js.Model("growth ~ 1", js.Markov(), error_ar=order)
    delay = js.Threshold(z="lag(growth, 2)", at=0.0)
    potter = js.Model("growth ~ lags(growth, 2) + lag(growth, 5)", delay, variance="switching")
    rows = [
        _row(f"Cox, {name} as the null", test)
        for name, test in zip(("Hamilton", "Potter"), js.cox_test(hamilton, potter, gnp, reps=reps).tests.values())
    ]
    for name, model in (("Hamilton", hamilton), ("Potter", potter)):
        rows.append(_row(f"no switching against {name}", js.lr_test(model.without_switching(), model, gnp, reps=reps)))
    run.table("gnp", pd.DataFrame(rows))
    run.table("gnp-criteria", js.choose([hamilton, potter], gnp, k=[1, 2]).table.drop(columns="notes"))

    rate = js.datasets.load("real_interest")
    chains = [js.Model("rate ~ 1", js.Markov(k), variance="switching") for k in (2, 3, 4)[: 1 if run.quick else 3]]
    chains.insert(0, chains[0].without_switching())
    rows = [_row(f"{a.k} against {b.k} Markov regimes", js.lr_test(a, b, rate, reps=reps)) for a, b in pairwise(chains)]
    run.table("interest", pd.DataFrame(rows))
    breaks = js.Model("rate ~ 1", js.Threshold(z="time"), variance="switching")
    run.table(
        "interest-criteria",
        js.choose([chains[1], breaks], rate, k=range(1, len(chains) + 1)).table.drop(columns="notes"),
    )


if __name__ == "__main__":
    main(applications)
