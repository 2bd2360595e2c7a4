"""How often does `compare` name the mechanism that made the data?

    uv run python -m experiments.audits.verdicts [design ...] [--samples N] [--returns FILE]

Every sample goes through `compare` itself, with 99 draws. The cells are spread over the cores.
"""

import argparse
import collections
import itertools
import math
import multiprocessing
import os
import sys
import zlib

import numpy as np
import pandas as pd
import scipy.signal
from tabulate import tabulate

import jaxswitch as js
from experiments.samples import BURN_IN, draw, row, shocks
from jaxswitch.core.estimation import lattice, settings

REPS, LENGTH = 99, 300
TRUTHS = ("none", "threshold", "markov")
ERRORS = ("normal", "t(4)", "GARCH", "halving", "outliers")
VERDICTS = ("none", "independent", "markov", "threshold", "independent(z)", "markov(z)", "undecided")
VARIANCES = dict(zip(ERRORS, ("constant", "fat tails", "clustering", "break", "constant")))


def variance_named(result):
    return "clustering" if result.variance.endswith(("garch", "gjr")) else result.variance


DRIVERS = ("independent", "persistent", "lagged")
LATTICE = {kind: {"kind": kind} for kind in VERDICTS[1:-1]} | {
    "linear": {"kind": "none"},
    "linear, t(5)": {"kind": "none", "errors": "t5"},
    "linear, GARCH": {"kind": "none", "errors": "garch"},
    "linear, a lag omitted": {"kind": "none", "ar": 0.3},
}


def real_residuals(series):
    """The residuals, in time order, of an autoregression with 12 lags and an intercept for each month."""
    lags = np.lib.stride_tricks.sliding_window_view(series.dropna().to_numpy(), 13)
    x = np.column_stack([lags[:, :-1], np.eye(12)[np.arange(len(lags)) % 12]])
    return lags[:, -1] - x @ np.linalg.lstsq(x, lags[:, -1])[0]


def errors_of(distribution, rng, returns):
    """Errors for the burn-in and the sample. Their variance is 1; under "halving", only in the first half."""
    length = BURN_IN + LENGTH
    if distribution in ("monthly series", "daily returns"):
        load = js.datasets.load
        monthly = [load("filardo").dlip, load("us_unemployment").rate.diff(), load("nino12_sst").sst]
        whole = real_residuals(
            monthly[rng.integers(3)] if distribution == "monthly series" else js.read(returns).iloc[:, 0]
        )
        window = whole[(first := rng.integers(len(whole) - length)) : first + length]
        return window / window[BURN_IN:].std()
    if distribution == "t(4)":
        return rng.standard_t(4, length) / np.sqrt(2)
    noise = shocks("garch" if distribution == "GARCH" else "gaussian", rng, (length, 1))[:, 0]
    return noise * np.where((distribution == "halving") & (np.arange(length) >= BURN_IN + LENGTH // 2), 0.5, 1)


def sample(design, truth, distribution, rng, returns=None):
    """The formula, the data and z."""
    errors, length = errors_of(distribution, rng, returns), BURN_IN + LENGTH
    x, z = rng.normal(size=length), scipy.signal.lfilter([0.51**0.5], [1, -0.7], rng.normal(size=length))
    chain = np.cumsum(rng.random(length) < 0.05) % 2 == rng.integers(2)
    if design == "intercepts":
        y = np.zeros(length)
        for t in range(1, length):
            high = {"none": 0.5, "threshold": y[t - 1] <= 0, "markov": chain[t]}[truth]
            y[t] = 2 * high - 1 + 0.3 * y[t - 1] + errors[t]
    else:
        slope = 0.2 + {"none": 0.5, "threshold": z > 0, "markov": chain}[truth]
        y = scipy.signal.lfilter([1], [1, -0.4 * (design == "missing lag")], slope * x + errors)
    if distribution == "outliers":  # additive: they are lags of later rows, but do not affect those rows
        y[(first := BURN_IN + rng.integers(20, LENGTH - 20)) : first + 2] += -12, 10
    data = pd.DataFrame({"y": y, "x": x, "z": z}).iloc[BURN_IN:].reset_index(drop=True)
    return ("y ~ lag(y, 1)", data, "lag(y, 1)") if design == "intercepts" else ("y ~ x", data, "z")


def with_fewer_starts(model, length, options):
    """Cut the starts of the sample's fits with z, which take half the time, to a fifth.

    The search in the bootstrap draws, on which the p-values rest, is unchanged.
    """
    found = settings.settings_for(model, length, options)
    if options.effort != "tested" or not model.regimes.uses_z:
        return found
    first, agree, most = (np.asarray(max(count // 5, 4)) for count in found.starts[:3])
    return found._replace(starts=found.starts._replace(first=first, agree=agree, most=most))


def outcomes(job):
    (design, truth, distribution), options = job
    if options.quick:
        lattice.settings_for = with_fewer_starts
    seed, found = zlib.crc32(repr(job[0]).encode()), []
    count = math.ceil(options.samples / (len(DRIVERS) if design == "lattice" else 1))
    for number in range(options.first, options.first + count):
        if design == "lattice":
            data = row(
                draw(samples=1, length=400, seed=[seed, number], slopes=(0, 0), z=distribution, **LATTICE[truth]), 0
            )
            formula, z = "y ~ 1", "lag(y, 1)" if distribution == "lagged" else "z"
        else:
            formula, data, z = sample(
                design, truth, distribution, np.random.default_rng([seed, number]), options.returns
            )
        result = js.compare(formula, data, z=z, reps=REPS, seed=number, progress=False)
        found.append((design, truth, distribution, result.verdict, variance_named(result), result.tests.failed.sum()))
    counts = collections.Counter(each[3] for each in found), collections.Counter(each[4] for each in found)
    print(design, truth, distribution, *map(dict, counts), sep=" | ", file=sys.stderr, flush=True)
    return found


def show(found):
    def percent(flags):
        return f"{100 * np.mean(flags):.0f}"

    found["right"] = found.verdict == found.truth.where(~found.truth.str.startswith("linear"), "none")
    planted, kinds = found[found.design != "lattice"], found[found.design == "lattice"]
    rows = []
    for cell, group in planted.groupby(["design", "errors"], sort=False):
        named = percent(group.variance == VARIANCES[cell[1]]) if cell[1] in VARIANCES else ""
        rows.append([*cell, *(percent(group.right[group.truth == truth]) for truth in TRUTHS), named])
    print(tabulate(rows, ["design", "errors", "linear", "threshold", "Markov", "variance named"], "github"), "\n")
    other = planted[(planted.errors != "normal") & (planted.truth != "none")]
    print(f"Switching, with other than normal errors: {other.right.sum()} of {len(other)} named.\n")
    rows = []
    for truth, group in kinds.groupby("truth", sort=False):
        by_z = " / ".join(percent(group.right[group.errors == driver]) for driver in DRIVERS)
        rows.append([truth, *(percent(group.verdict == verdict) for verdict in VERDICTS), by_z])
    print(tabulate(rows, ["truth", *VERDICTS, "right, by kind of z"], "github"))
    print(f"{found.failed.sum()} draws failed, in {len(found)} samples.")


def take_a_core(cores):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [cores.get()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", help="slopes, intercepts, 'missing lag', planted or lattice")
    parser.add_argument("--samples", type=int, default=100, help="for each cell, or each truth of the lattice")
    parser.add_argument("--first", type=int, default=0, help="the number of the first sample")
    parser.add_argument(
        "--quick", action="store_true", help="fit each sample's models with z from a fifth of the starts"
    )
    parser.add_argument("--returns", help="a file of daily returns, on which mechanisms are planted too")
    options = parser.parse_args()
    distributions = {
        "slopes": ERRORS,
        "intercepts": ERRORS,
        "missing lag": ["normal"],
        "planted": ["monthly series", *(["daily returns"] if options.returns else [])],
    }
    cells = [
        (design, truth, distribution)
        for design, errors in distributions.items()
        for distribution in errors
        for truth in TRUTHS
    ]
    cells += itertools.product(["lattice"], LATTICE, DRIVERS)
    jobs = [
        (cell, options)
        for design in options.designs or [*distributions, "lattice"]
        for cell in cells
        if cell[0] == design
    ]
    context = multiprocessing.get_context("spawn")
    cores, available = context.Queue(), getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count()))(0)
    for core in available:
        cores.put(core)
    with context.Pool(len(available), take_a_core, [cores]) as pool:
        found = list(itertools.chain(*pool.imap(outcomes, jobs)))
    show(pd.DataFrame(found, columns=["design", "truth", "errors", "verdict", "variance", "failed"]))


if __name__ == "__main__":
    main()
