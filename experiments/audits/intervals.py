"""How often do 95% intervals and threshold sets cover the truth?

uv run python -m experiments.audits.intervals [--samples N]
"""

import argparse
import warnings

import numpy as np
from tabulate import tabulate

import jaxswitch as js
from experiments.samples import draw, row

MARKOV = {"x[0]": 1.0, "sigma2": 1.0, "p[0->0]": 0.9}


def markov(length, samples):
    data, model = draw("markov", samples, length, 1), js.Model("y ~ x", js.Markov())
    fits = [model.fit(row(data, i), starts=16) for i in range(samples)]
    for method in ("delta", "profile", "bootstrap"):
        frames = [fit.conf_int(method=method, reps=127) for fit in fits]
        for name, truth in MARKOV.items():
            yield f"{method}, {name}", np.mean([frame.lower[name] <= truth <= frame.upper[name] for frame in frames])


def thresholds(length, samples):
    model = js.Model("y ~ x", js.Threshold(z="z"))
    for label, spread in (("constant", lambda z: 1), ("largest at the threshold", lambda z: 0.5 + np.exp(-(z**2)))):
        x, z, noise = np.random.default_rng(2).normal(size=(3, samples, length))
        data = {"y": x * (1 + 0.7 * (z > 0)) + 0.7 * (z > 0) + spread(z) * noise, "x": x, "z": z}
        fits = [model.fit(row(data, i)) for i in range(samples)]
        for robust in (True, False):
            sets = [fit.threshold_set(robust=robust).pieces for fit in fits]
            covered = np.mean([any(low <= 0 < high for low, high in pieces) for pieces in sets])
            yield f"threshold set, variance {label}{'' if robust else ', robust=False'}", covered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    samples = parser.parse_args().samples
    warnings.simplefilter("ignore")
    short, long = (dict([*markov(length, samples), *thresholds(length, samples)]) for length in (100, 400))
    rows = [(name, f"{100 * short[name]:.1f}", f"{100 * long[name]:.1f}") for name in short]
    print(tabulate(rows, ["interval", "T = 100", "T = 400"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
