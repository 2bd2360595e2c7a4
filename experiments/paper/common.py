"""The paper's design, and how each part of the study is run and saved."""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxswitch as js

ROOT = Path(__file__).parents[2]
SHARP = js.Model("y ~ 1", js.Threshold(z="z", at=0.0))
BLURRED = js.Model("y ~ 1", js.Independent(z="z", link="probit", at=0.0))


def means(r, **more):
    """Regimes 1 apart, with noise of standard deviation r."""
    return {"Intercept[0]": 0, "Intercept[1]": 1, "sigma2": list(np.square(np.atleast_1d(r))), **more}


class Run:
    """The size of a run, and where it writes.

    A quick run has few, short samples and perhaps fewer cases. It shows only that the code works.
    """

    def __init__(self, quick, out, draws=None):
        self.quick, self.out, self.draws = quick, Path(out), draws

    def lengths(self, *lengths):
        return [48] if self.quick else list(lengths)

    def count(self, reps):
        return 19 if self.quick else reps

    def study(self, name, designs, statistics, reps):
        folder = Path(self.draws) / name if self.draws else None
        return js.study(designs, statistics, reps=self.count(reps), folder=folder, seed=0)

    def table(self, name, frame):
        frame = (
            frame.assign(sigma2=np.sqrt(frame.sigma2)).rename(columns={"sigma2": "r"}) if "sigma2" in frame else frame
        )
        frame = frame.drop(columns="design", errors="ignore")
        self.out.mkdir(parents=True, exist_ok=True)
        frame.to_csv(self.out / f"{name}.csv", index=False, float_format="%.4g")
        print(f"\n{name}\n{frame.to_string(index=False, float_format='{:.4g}'.format)}")

    def figure(self, name, figure):
        figure.savefig(self.out / f"{name}.png", dpi=90)
        plt.close(figure)


def panels(count):
    return plt.subplots(1, count, figsize=(5.5 * count, 3.8), layout="constrained")


def wide(study):
    """A row for each design and replication, and a column for each statistic. Failures are NaN."""
    draws = study.draws.assign(value=study.draws.value.mask(study.draws.failed))
    return draws.pivot(index=["design", "replication"], columns="statistic", values="value")


def null_distributions(study, chi2_point):
    """Each statistic's 95% point, its atom at zero, and how often it passes the chi-squared point."""
    rows = [
        {
            "design": design,
            "statistic": name,
            "zero": (draws.value < 1e-3).mean(),
            "above_chi2": (draws.value > chi2_point).mean(),
        }
        for design, name, draws, _ in study.groups(lambda _: True)
    ]
    return study.critical_values().drop(columns="level").merge(pd.DataFrame(rows))


def main(part):
    parser = argparse.ArgumentParser(description=part.__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--out", help="where tables and figures go  [default: docs/study, or study-quick]")
    parser.add_argument("--draws", help="a folder that keeps the draws, so that a run can resume")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    part(Run(options.quick, options.out or ROOT / ("study-quick" if options.quick else "docs/study"), options.draws))
