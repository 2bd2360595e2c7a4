"""The size and power of tests for a break when the errors are autocorrelated.

    uv run python -m experiments.audits.breaks [--samples N]

Each sample gets its own p-value, from 99 draws.
"""

import argparse

import numpy as np
import scipy.signal
from tabulate import tabulate

import jaxswitch as js
from experiments.samples import BURN_IN, shocks

LINEAR, BREAK = js.Model("y ~ 1"), js.Model("y ~ 1", js.Threshold(z="time"))
# The length, the errors' AR coefficients and distribution, and the break in standard deviations of an innovation.
CELLS = {
    "white": (200, [], "gaussian", 0),
    "0.3": (200, [0.3], "gaussian", 0),
    "0.7": (200, [0.7], "gaussian", 0),
    "0.9": (200, [0.9], "gaussian", 0),
    "0.3, 0.4": (200, [0.3, 0.4], "gaussian", 0),
    "0.7, GARCH": (200, [0.7], "garch", 0),
    "0.7, T = 60": (60, [0.7], "gaussian", 0),
    "0.9, T = 60": (60, [0.9], "gaussian", 0),
    "power, white": (200, [], "gaussian", 0.5),
    "power, 0.7": (200, [0.7], "gaussian", 2),
}


def tests(data, length):
    known = js.Model("y ~ 1", js.Threshold(z="time", at=length // 2))
    return {
        "Hansen sup-LM": js.hansen_test(BREAK, data, reps=99),
        'the same, draws="wild"': js.hansen_test(BREAK, data, reps=99, draws="wild"),
        "LR, and Chan": js.lr_test(LINEAR, BREAK, data, reps=99),
        "F, known date": js.f_test(known, data, reps=99),
        "Lin-Teräsvirta": js.constancy_test(LINEAR, data, reps=99),
        "Davies' bound": js.davies_test(BREAK, data),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    samples, rows = parser.parse_args().samples, {}
    for seed, (length, slopes, distribution, shift) in enumerate(CELLS.values()):
        noise = shocks(distribution, np.random.default_rng(seed), (length + BURN_IN, samples))
        errors = scipy.signal.lfilter([1], [1, *np.negative(slopes)], noise, axis=0)[BURN_IN:].T
        for name, test in tests({"y": errors + shift * (np.arange(length) >= length // 2)}, length).items():
            rows.setdefault(name, [name]).append(f"{100 * np.mean(test.pvalue <= 0.05):.1f}")
    print(tabulate(rows.values(), ["test", *CELLS], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
