"""Do forecast intervals cover, and do the tests of forecasts and of causality hold their size?

    uv run python -m experiments.audits.forecasts [coverage] [accuracy] [causality] [bands]

The samples come from NumPy code that shares nothing with the package.
"""

import argparse
import warnings

import numpy as np
from scipy.special import ndtr
from tabulate import tabulate

import jaxswitch as js
from experiments.audits.families import FAMILIES, simulate
from experiments.samples import draw, row
from jaxswitch.studies.summaries import pvalues_among

SETAR = js.Model("y ~ lag(y, 1)", js.Threshold(z="lag(y, 1)"))
MARKOV = js.Model("y ~ lag(y, 1)", js.Markov())
COVERED = ("logistic STAR", "threshold VAR", "Poisson Markov", "Student-t Markov")


def setar_step(p):
    return np.where(p.y > 0, 1 - 0.5 * p.y, 0.7 * p.y) + p.e


def coverage():
    """The coverage of 90% intervals, from a rolling window of 400 rows over 4,000."""
    cases = {name: (family.model, family.step) for name, family in FAMILIES.items() if name in COVERED}
    cases |= {"SETAR": (SETAR, setar_step), "Markov AR": (MARKOV, lambda p: 2 * p.markov() + 0.4 * p.y + p.e)}
    for name, (model, step) in cases.items():
        data = row(simulate(step, 1, 4400, 3), 0)
        result = js.backtest([model], data, horizon=[1, 4], window=400, known=["x", "z"], paths=1000)
        shares = result.table.groupby("horizon").coverage.mean()
        yield {"model": name, "step 1": shares[1], "step 4": shares[4], "failed": result.table.failed.sum()}


def accuracy():
    """Clark-West and DM rejections at 5%, in 600 samples of 200 rows from an AR(1), whose last 100 are forecast."""
    samples = draw("none", 600, 200, 5, slopes=(0, 0), ar=0.5)["y"]
    for name, model in {"SETAR": SETAR, "Markov": MARKOV}.items():
        tables = [js.backtest(model, {"y": y}, horizon=[1, 4], origins=100, paths=200).table for y in samples]
        for step in (1, 4):
            rows = np.array([table.loc[step].iloc[1][["cw_pvalue", "dm_pvalue", "dm"]] for table in tables], float)
            rates = {"Clark-West": rows[:, 0] <= 0.05, "DM, in its favour": (rows[:, 1] <= 0.1) & (rows[:, 2] > 0)}
            yield {"against": name, "step": step} | {test: each.mean() for test, each in rates.items()}


def causality():
    """Rejections by Granger's test at 5%, in 4,000 samples of 100 rows in which lags of x do not matter."""
    for errors in ("gaussian", "t5", "garch"):
        for kind, mechanism in (("none", None), ("threshold", js.Threshold(z="z"))):
            data = draw(kind, 4000, 100, 6, slopes=(0, 0), ar=0.5, errors=errors)
            model = js.Model("y ~ lag(y, 1) + lags(x, 2)", mechanism)
            test = js.granger_test(model, data, cause="x", regime=1 if mechanism else None, reps=1)
            simulated = pvalues_among(test.statistic, test.simulated[:, 0])
            yield {
                "model": kind,
                "errors": errors,
                "wild": np.mean(simulated <= 0.05),
                "F": np.mean(test.f_pvalue <= 0.05),
            }


def bands():
    """The coverage of 90% forecast intervals and impulse-response bands at step 1, in 300 SETAR samples of 100 rows."""
    hits = []
    for y in simulate(setar_step, 300, 101, 7)["y"]:
        fit = SETAR.fit({"y": y[:-1]})
        ends = [fit.forecast(1, uncertainty=uncertain).interval().iloc[0] for uncertain in (False, True)]
        mean = 1 - 0.5 * y[-2] if y[-2] > 0 else 0.7 * y[-2]
        band = fit.impulse_responses(1, sizes=1).table.iloc[1]
        starts, shocks = y[:-2][y[:-2] <= 0][:, None], np.random.default_rng(0).normal(size=2000)
        shocked, plain = (
            np.where(v > 0, 1 - 0.5 * v, 0.7 * v).mean() for v in (0.7 * starts + 1, 0.7 * starts + shocks)
        )
        hits.append(
            [
                *(ndtr(end.upper - mean) - ndtr(end.lower - mean) for end in ends),
                band.lower <= shocked - plain <= band.upper,
            ]
        )
    yield dict(zip(["plain", "with uncertainty", "impulse band"], np.mean(hits, axis=0)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (causality, bands, coverage, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    warnings.simplefilter("ignore")
    for part in [parts[name] for name in parser.parse_args().parts or parts]:
        print(part.__doc__, tabulate(part(), "keys", "github", floatfmt=".3f"), sep="\n", flush=True)
