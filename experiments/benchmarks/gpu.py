"""Check and time the GPU's jobs, from a cold start. The checkout need not be installed.

    python -m experiments.benchmarks.gpu [job ...]

Each job runs twice where jaxswitch sends it, and a part of it once on the CPU, whose results must agree. Without a GPU,
set JAXSWITCH_PLAN=gpu and pass --share 0.02: that runs the checks, and its times say nothing about a GPU.
"""

import argparse
import importlib.util
import os
import sys
from unittest import mock

import numpy as np

import jaxswitch as js
from experiments.benchmarks.studies import DESIGN, LR
from experiments.benchmarks.timing import timed
from experiments.samples import draw, row

MARKOV = js.Model("y ~ x", js.Markov(), variance="switching")
CHECKED = 256  # the samples of a batch that the CPU repeats


def regressions(count):
    data = draw("markov", count, 200, 1, sigmas=(0.7, 1.5))
    return lambda most=count: MARKOV.fit_many({name: data[name][:most] for name in "yx"}, progress=False).loglike


def study(count):
    return lambda most=count: js.study(DESIGN, {"LR": LR}, reps=min(most, count), progress=False).draws.value.to_numpy()


def long_series(rows):
    data = row(draw("markov", 1, rows, 3, sigmas=(0.7, 1.5)), 0)
    return lambda _=None: np.array([MARKOV.fit(data).loglike])


def bootstrap(reps):
    data = row(draw("none", 1, 500, 4), 0)
    options = {"reps": reps, "early_stop": False, "progress": False}
    return lambda _=None: js.lr_test(MARKOV.without_switching(), MARKOV, data, **options).simulated


def thresholds(count):
    data, model = draw("threshold", count, 200, 5), js.Model("y ~ x", js.Threshold(z="z"))
    return lambda most=count: model.fit_many({name: data[name][:most] for name in data}, progress=False).loglike


def compare(_):
    def pvalues(_=None):
        lynx, z = js.datasets.load("lynx"), "lag(log10_lynx, 2)"
        result = js.compare("log10_lynx ~ lags(log10_lynx, 2)", lynx, z=z, progress=False)
        return np.array([test.pvalue for test in result.results.values()])

    return pvalues


# Each job maps its size to a function that computes its results, or at least the first `most` of them.
JOBS = {
    "regressions": (regressions, 100_000),
    "study": (study, 524_288),
    "long_series": (long_series, 100_000),
    "bootstrap": (bootstrap, 999),
    "thresholds": (thresholds, 100_000),
    "compare": (compare, 1),
}


def statsmodels_seconds():
    """The time of one of the regressions in statsmodels."""
    import statsmodels.api as sm

    data = draw("markov", 30, 200, 1, sigmas=(0.7, 1.5))
    models = [sm.tsa.MarkovRegression(y, 2, exog=x, switching_variance=True) for y, x in zip(data["y"], data["x"])]
    return timed(lambda: [model.fit(cov_type="none") for model in models])[1] / len(models)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--share", type=float, default=1.0, help="of each job's full size")
    options, os.environ["JAXSWITCH_CACHE"], failed = parser.parse_args(), "", False
    print(js.devices(), flush=True)
    for name in options.jobs:
        job, size = JOBS[name][0], max(int(options.share * JOBS[name][1]), 1)
        run = job(size)
        (_, cold), (results, seconds) = timed(run), timed(run)
        with mock.patch.dict(os.environ, JAXSWITCH_PLAN="cpu"):
            expected = run(CHECKED)
        # Rounding may lead a search on a flat likelihood to another optimum.
        agree = np.isclose(results[: len(expected)], expected, rtol=0, atol=5e-3).mean()
        failed |= agree < 0.99
        print(f"{name}, {size:,}: cold {cold:.1f} s, warm {seconds:.3f} s, {size / seconds:,.0f} a second;", end=" ")
        print(f"{agree:.1%} of {len(expected)} results equal the CPU's", flush=True)
        if name == "regressions" and importlib.util.find_spec("statsmodels"):
            print(f"  {statsmodels_seconds() * size / seconds:,.0f} times statsmodels", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
