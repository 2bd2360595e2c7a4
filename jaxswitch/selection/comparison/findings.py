"""The numbers and tables of a comparison, from which its text and its plot are made."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.verdict import PairKey
from jaxswitch.inference.results import TestResult
from jaxswitch.selection.comparison.adjusting import Adjusted
from jaxswitch.selection.comparison.checks import Check
from jaxswitch.selection.comparison.counts import AdjustedCounts


@dataclass(frozen=True, repr=False)
class Findings:
    """What `compare` found. The public subclass `Comparison` describes the fields, and adds the text and the plot."""

    verdict: str
    candidates: tuple[str, ...]
    pvalues: dict[PairKey, float]
    fits: dict[str, Fit]
    results: dict[PairKey, TestResult]
    checks: list[Check]
    adjusted: Adjusted | AdjustedCounts
    level: float
    reps: int
    notes: list[str]
    seed: int

    @property
    def models(self) -> pd.DataFrame:
        """A row for each model, with `loglike`, `nparams`, `aic`, `bic` and `converged`."""
        fields = ("loglike", "nparams", "aic", "bic", "converged")
        rows = {kind: {name: getattr(fit, name) for name in fields} for kind, fit in self.fits.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    @property
    def tests(self) -> pd.DataFrame:
        """A row for each likelihood-ratio test that was run.

        `pvalue` allows for multiple testing, and is the one to compare with `level`. `unadjusted` is the p-value
        of the test by itself, and `mc_error` is the Monte Carlo standard error of that.
        """
        fields = ("mc_error", "chi2_pvalue", "df", "reps", "failed")
        rows = [
            (*pair, test.statistic, self.pvalues[pair], test.pvalue, *(getattr(test, name) for name in fields))
            for pair, test in self.results.items()
        ]
        return pd.DataFrame(
            rows, columns=["null", "alternative", "draws", "statistic", "pvalue", "unadjusted", *fields]
        )

    @property
    def variance(self) -> str:
        """The model of the error variance with the lowest BIC.

        It is "constant", "fat tails", "break", "regimes", a "threshold" in z, "clustering" (one GARCH), "gjr",
        "switching garch" or "switching gjr". For counts it is "overdispersion" or "no overdispersion".
        """
        return str(self.variances.index[0])

    @property
    def variances(self) -> pd.Series:
        """The BIC of each model of the error variance less the lowest, in ascending order."""
        bics = pd.Series(self.adjusted.variance_bics)
        return (bics - bics.min()).sort_values().rename("bic").rename_axis("variance")

    @property
    def weights(self) -> pd.Series:
        """Each row's weight in every fit and test. It is 0 for a row that is set aside."""
        problem = self.adjusted.problem
        weights = np.asarray(problem.sample.mask) / (1 if problem.sample.scale is None else problem.sample.scale**2)
        return pd.Series(weights[problem.used], problem.index, name="weight")

    @property
    def set_aside(self) -> pd.Index:
        """The dates that were found to be extreme and set aside, without the rows that have them as lags."""
        problem = self.adjusted.problem
        return problem.index[self.adjusted.set_aside - problem.skip]

    @property
    def rivals(self) -> list[str]:
        """The names of the checks whose model fits about as well as the verdict's, or better."""
        return [check.name for check in self.checks if check.flagged and check.name != "unit root"]
