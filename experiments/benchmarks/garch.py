"""Switching GARCH against a stand-in for R's MSGARCH, in time and in the optimum that is reached.

    uv run --group peers python -m experiments.benchmarks.garch FILE

FILE holds 2,500 daily returns in a column `ret`. On those of the SMI, one start of MSGARCH 2.51 took 80 times as long
as arch's one-regime GARCH, and 53 times its GJR with t errors. The batch is 500 series from the fitted model.
"""

import argparse
import warnings

import arch
import numpy as np

import jaxswitch as js
from experiments.benchmarks.timing import timed

CASES = {
    "GARCH, normal": ({"variance": "garch"}, {}, 80),
    "GJR, t": ({"variance": "gjr", "family": "t"}, {"o": 1, "dist": "t"}, 53),
}
CHECKED = 20  # the series of the batch that are also fitted alone


def median_time(call, repeats):
    return np.median([timed(call)[1] for _ in range(repeats)])


def benchmark(data, ours, theirs, factor, series):
    model, one_regime = js.Model("ret ~ 0", js.Markov(), **ours), arch.arch_model(data.ret, mean="Zero", **theirs)

    def stand_in():
        return factor * median_time(lambda: one_regime.fit(disp="off"), 15)

    (fit, cold), before = timed(lambda: model.fit(data)), stand_in()
    single, between = median_time(lambda: model.fit(data), 5), stand_in()
    batch = {"ret": np.array([fit.simulate(seed=seed).ret for seed in range(series)])}
    model.fit_many({"ret": batch["ret"][:257]}, starts=1, steps=1, progress=False)  # compiles
    fits, seconds = timed(lambda: model.fit_many(batch, progress=False))
    after = stand_in()
    best = np.array([model.fit({"ret": returns}).loglike for returns in batch["ret"][:CHECKED]])
    return (
        f"stand-in {between:.2f} s; first call {cold:.1f} s; "
        f"one fit {single:.2f} s, {(before + between) / 2 / single:.1f}x; "
        f"in a batch {seconds / series:.3f} s, {(between + after) / 2 * series / seconds:.1f}x, "
        f"at the single fit's optimum in {(fits.loglike[:CHECKED] > best - 0.01).sum()} of {CHECKED}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--series", type=int, default=500)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name, case in CASES.items():
        print(f"{name}: {benchmark(js.read(options.file), *case, options.series)}", flush=True)


if __name__ == "__main__":
    main()
