"""The size audit's rows for other families: GARCH, counts, Student-t errors and several responses.

    uv run python -m experiments.audits.size_families [row ...] [--samples N]

Each row is `lr_test` at its defaults, with one bootstrap draw a sample as in `size.py`.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from tabulate import tabulate

import jaxswitch as js
from experiments.audits.families import Logistic, garch, lasting, negative_binomial, pair, simulate, unit_t
from experiments.audits.size import rejected


class Row(NamedTuple):
    alternative: js.Model  # the null is this without switching
    step: object  # (period, regime) -> y, where the regime is always 0 under the null
    lengths: tuple = (100, 400)
    share: float = 1.0  # of the samples


def poisson(p, regime):
    return p.rng.poisson(np.exp(1 + 0.7 * regime + 0.3 * p.x))


def student(p, regime):
    return 2 * regime + 0.5 * p.x + p.rng.standard_t(4, len(p.y))


def two_responses(p, regime):
    return pair(p, 0.5 * regime)


MARKOV_GARCH, PAIR = js.Model("y ~ 0", js.Markov(), variance="garch"), "y + w ~ lag(w, 1)"
ROWS = {
    "one GARCH in two": Row(MARKOV_GARCH, lambda p, regime: garch(p, regime, p.e), (500, 1500), 0.5),
    "one GARCH in two, t(5) shocks": Row(MARKOV_GARCH, lambda p, regime: garch(p, regime, unit_t(p, 5)), (500,), 0.5),
    "GARCH in a Markov mean": Row(
        js.Model("y ~ 1", js.Markov(), variance="garch", common="variance"),
        lambda p, regime: 0.6 * regime + garch(p, 0, p.e),
        (300,),
        0.5,
    ),
    "Poisson, Markov": Row(js.Model("y ~ x", js.Markov(), family="poisson"), poisson),
    "Poisson, threshold": Row(js.Model("y ~ x", js.Threshold(z="z"), family="poisson"), poisson, share=0.5),
    "negative binomial, Markov": Row(
        js.Model("y ~ x", js.Markov(), family="negative binomial"),
        lambda p, regime: negative_binomial(p, 1 + regime + 0.3 * p.x, 0.3),
        share=0.5,
    ),
    "binary, Markov": Row(
        js.Model("y ~ x", js.Markov(), family="binomial", switching="Intercept"),
        lambda p, regime: p.rng.binomial(1, expit(3 * regime - 1 + 0.5 * p.x)),
    ),
    "Student-t, Markov": Row(js.Model("y ~ x", js.Markov(), family="t"), student),
    "Student-t, threshold": Row(js.Model("y ~ x", js.Threshold(z="z"), family="t"), student, share=0.5),
    "a custom density, Markov": Row(
        js.Model("y ~ 1", js.Markov(), family=Logistic()),
        lambda p, regime: 3 * regime + p.rng.logistic(size=len(p.y)),
        (100,),
    ),
    "two responses, Markov": Row(js.Model(PAIR, js.Markov()), two_responses),
    "two responses, threshold": Row(js.Model(PAIR, js.Threshold(z="z")), two_responses),
}


def audit(row, samples):
    """The rejections under the null at each length and under the alternative at the first, and the failed draws."""

    def regime_of(p):
        return (
            1 * (p.z > 0)
            if row.alternative.kind == "threshold"
            else lasting(p)
            if row.alternative.has_garch
            else p.markov()
        )

    def tested(regime, count, length, seed):
        data = simulate(lambda p: row.step(p, regime(p)), count, length, seed)
        return js.lr_test(row.alternative.without_switching(), row.alternative, data, reps=1, progress=False)

    tests = [tested(lambda _: 0, samples, length, seed) for seed, length in enumerate(row.lengths)]
    power, failed = tested(regime_of, samples // 4, row.lengths[0], 9), max(test.failed.mean() for test in tests)
    sizes = "; ".join(f"{100 * rejected(test):.1f}" for test in tests)
    return ["; ".join(map(str, row.lengths)), sizes, f"{100 * rejected(power):.0f}", f"{100 * failed:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="; ".join(ROWS))
    parser.add_argument("--samples", type=int, default=2000)
    options, table = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name in options.rows or ROWS:
        samples = int(options.samples * ROWS[name].share)
        table.append([name, samples, *audit(ROWS[name], samples)])
        print(*table[-1], sep=" | ", flush=True)
    print(
        tabulate(
            table,
            ["no switching against", "samples", "rows", "size", "power", "most failed"],
            "github",
            disable_numparse=True,
        )
    )


if __name__ == "__main__":
    main()
