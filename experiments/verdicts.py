"""How often does compare's rule name the mechanism that made the data?

    uv run python experiments/verdicts.py [truth ...] [--samples N]

The rule, the tests with their 99 draws and the checks are compare's own. To save time the samples
are fitted as a batch, only the tests that decide a verdict are run, the checks read the tests' fits,
and an LR above 50 rejects without draws. The largest draw met is printed, to show that this is safe.
"""

import argparse
import collections
import sys

import numpy as np
from samples import draw, row
from tabulate import tabulate

import jaxswitch as js
from jaxswitch.checks import run_checks
from jaxswitch.comparison import lattice
from jaxswitch.estimation.nodes import KINDS
from jaxswitch.hypotheses.nested import Arrow
from jaxswitch.hypotheses.tester import Simulation, Tester
from jaxswitch.inference.verdict import decide
from jaxswitch.numerics.vectors import lane

LEVEL, REPS, LENGTH, CERTAIN = 0.05, 99, 400, 50.0
DRIVERS = ("independent", "persistent", "lagged")
TRUTHS = {kind: {"kind": kind} for kind in KINDS[1:]} | {
    "linear": {"kind": "none"},
    "linear, t(5)": {"kind": "none", "errors": "t5"},
    "linear, GARCH": {"kind": "none", "errors": "garch"},
    "linear, a lag omitted": {"kind": "none", "ar": 0.3},
}
CAUSES = {"linear, t(5)": "tails", "linear, GARCH": "arch", "linear, a lag omitted": "lags"}


def verdicts(data, z):
    """Each sample's verdict and flagged checks, and every draw that was made."""
    models, simulation = lattice("y ~ 1", z), Simulation(REPS)
    problem, kinds = simulation.problem(models, data), [model.kind for model in models]
    tester, samples = Tester(problem, simulation, effort="test"), range(len(data["y"]))
    checks = []
    for i in samples:
        own = simulation.problem(models, row(data, i))
        checks.append(run_checks({kind: js.Fit(own, j, lane(tester.observed(j), i)) for j, kind in enumerate(kinds)}))
    open_cases = [i for i in samples if not any(check.overrules for check in checks[i])]
    pvalues, made = collections.defaultdict(dict), [0.0]
    while True:
        asked, decisions = collections.defaultdict(list), {}
        for i in open_cases:
            try:
                decisions[i] = decide(kinds, lambda *arrow, i=i: pvalues[i][arrow], LEVEL, REPS).verdict
            except KeyError as missing:
                asked[missing.args[0]].append(i)
        if not asked:
            break
        for arrow, wanted in asked.items():
            measure, _ = Arrow(problem, kinds.index(arrow[0]), kinds.index(arrow[1])).lr()
            (reading,) = tester.bootstrap.observe(measure)
            doubtful = np.isin(samples, wanted) & (reading.statistic < CERTAIN)
            reading = reading._replace(statistic=np.where(doubtful, reading.statistic, np.nan))
            (drawn,) = tester.simulate(kinds.index(arrow[0]), [measure], [[reading]], arrow[2], enough=6)
            made.extend(drawn.draws[np.isfinite(drawn.draws)])
            for i in wanted:
                pvalues[i][arrow] = drawn.pvalue[i] if doubtful[i] else 0.0
    return [(decisions.get(i, "none"), {c.name for c in checks[i] if c.flagged}) for i in samples], made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truths", nargs="*", help="; ".join(TRUTHS))
    parser.add_argument("--samples", type=int, default=70, help="for each truth and kind of z")
    options = parser.parse_args()
    rows, draws, outcomes = [], [], [*KINDS, "undecided"]
    for number, (truth, design) in enumerate(TRUTHS.items()):
        if options.truths and truth not in options.truths:
            continue
        found, right = [], []
        for offset, driver in enumerate(DRIVERS):
            data = draw(
                samples=options.samples, length=LENGTH, seed=10 * number + offset, slopes=(0, 0), z=driver, **design
            )
            new, made = verdicts(data, "lag(y, 1)" if driver == "lagged" else "z")
            found, draws = found + new, draws + made
            right.append(np.mean([verdict == design["kind"] for verdict, _ in new]))
        shares = [np.mean([verdict == outcome for verdict, _ in found]) for outcome in outcomes]
        named = [f"{100 * np.mean([CAUSES[truth] in flags for _, flags in found]):.0f}"] if truth in CAUSES else [""]
        rows.append(
            [truth, *(f"{100 * share:.0f}" for share in shares), " / ".join(f"{100 * r:.0f}" for r in right), *named]
        )
        print(*rows[-1], sep=" | ", file=sys.stderr)
    print(tabulate(rows, ["truth", *outcomes, "right, by kind of z", "cause named"], "github"))
    print(
        f"{(np.array(draws) >= CERTAIN).sum()} of {len(draws):,} draws reached {CERTAIN:g}; largest {max(draws):.1f}."
    )


if __name__ == "__main__":
    main()
