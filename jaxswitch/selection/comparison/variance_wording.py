"""The sentences of a comparison that describe the variance."""

import numpy as np

from jaxswitch.core.inference.verdict import NEGLIGIBLE_BIC_GAP
from jaxswitch.core.inference.volatility import VarianceModel
from jaxswitch.data.periods import rows_in_words
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report.text import abbreviated_list, listed
from jaxswitch.selection.comparison.adjusting import Adjusted
from jaxswitch.selection.comparison.findings import Findings

VARIANCES = {
    "constant": "one level",
    "fat tails": "one level with fat tails",
    "clustering": "clustering (GARCH)",
    "break": "a break",
    "regimes": "two Markov regimes",
    "threshold": "a threshold in z",
    "gjr": "clustering with leverage (GJR)",
    "switching garch": "two Markov regimes of GARCH",
    "switching gjr": "two Markov regimes of GJR",
    "no overdispersion": "no overdispersion",
    "overdispersion": "overdispersion",
}


def dates_of(adjusted: Adjusted, rows: np.ndarray | list[int]) -> list[str]:
    """The dates of these rows of the problem's block, or their labels if the data have no dates."""
    return rows_in_words(adjusted.problem.row_labels, np.asarray(rows, int))


def _last_before_break(adjusted: Adjusted) -> str:
    """The last date before the break in the variance."""
    return dates_of(adjusted, [max(int(adjusted.best.descriptions[0].upper.argmax()) - 1, adjusted.problem.skip)])[0]


def weighting_reasons(adjusted: Adjusted) -> list[str]:
    best = adjusted.best.descriptions[0]
    causes = {
        "clustering": "volatility clustering",
        "break": f"a break in the variance after {_last_before_break(adjusted)}",
        "regimes": "regimes in the variance",
        "threshold": "a threshold in the variance",
    }
    return [
        cause
        for cause in (causes.get(best.kind), "fat tails" if best.fat_tails and adjusted.is_normal else None)
        if cause
    ]


def _spells(adjusted: Adjusted, rows: np.ndarray) -> list[str]:
    """The dates of the three longest runs in the mask `rows`, (time,), in order of time."""
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
    longest = sorted(sorted(edges.tolist(), key=lambda run: run[0] - run[1])[:3])
    return [" to ".join(dict.fromkeys(dates_of(adjusted, [first, stop - 1]))) for first, stop in longest]


def _variance_in_words(result: Findings, adjusted: Adjusted, best: VarianceModel) -> str:
    """Describe the `best` model of the variance, in a sentence without its full stop."""
    parameters = best.parameters
    if best.kind == "constant":
        return "The variance is constant"
    if best.kind in ("clustering", "gjr", "switching garch", "switching gjr"):
        peak = dates_of(adjusted, [int(np.where(adjusted.best.used, best.variances, 0).argmax())])[0]
        dynamics = [
            (parameters.reaction, parameters.persistence),
            (parameters.second_reaction, parameters.second_persistence),
        ]
        first, second = (f"{reaction:.2f} and {persistence - reaction:.2f}" for reaction, persistence in dynamics)
        text = f"Volatility clusters (GARCH coefficients {first})"
        if best.kind.startswith("switching"):
            text = f"Volatility clusters in two regimes (GARCH coefficients {first} in one, {second} in the other)"
        if best.kind.endswith("gjr"):
            text += f", rises more after a {'negative' if parameters.tilt > 0 else 'positive'} error,"
        return f"{text} and peaks at {peak}"
    if best.kind == "regimes":
        inside = np.arange(len(best.upper)) < adjusted.problem.length
        spells = _spells(
            adjusted, (best.upper == (parameters.ratio > 1)) & inside & (np.cumsum(adjusted.best.used) > 0)
        )
        sd_ratio = max(parameters.ratio, 1 / parameters.ratio) ** 0.5
        text = f"The variance has a calm regime, and one with {sd_ratio:.1f} times its standard deviation"
        return text + (f", whose longest spells are {listed(spells)}" if spells else "")
    change = f"{'rises' if parameters.shift > 1 else 'falls'} by {abs(parameters.shift**0.5 - 1):.0%}"
    if best.kind == "break":
        return f"The standard deviation of the errors {change} after {_last_before_break(adjusted)}"
    fit = result.fits["threshold"]
    name = fit.problem.design.covariates[fit.spec.covariates[best.column]].name
    threshold = fit.spec.select_columns(fit.problem.sample).z[adjusted.best.used & ~best.upper, best.column].max()
    return f"The standard deviation of the errors {change} where {name} exceeds {threshold:.4g}"


def variance_sentences(result: Findings) -> list[str]:
    """Sentences on the variance, its close rivals, and any extreme rows that were left in the fits."""
    adjusted, gaps = result.adjusted, result.variances
    if not isinstance(adjusted, Adjusted):
        verb = "remain" if result.variance == "overdispersion" else "are not"
        return [f"In the model with the lowest BIC ({NAMES[adjusted.judged_in]}), the counts {verb} overdispersed."] * (
            len(gaps) > 1
        )
    best = adjusted.descriptions[0]
    text = _variance_in_words(result, adjusted, best)
    if best.fat_tails:
        text += f"; the errors have fat tails (Student t, {best.parameters.df:.1f} degrees of freedom)"
    close = [VARIANCES[str(name)] for name in gaps.index[1:][gaps.iloc[1:] <= NEGLIGIBLE_BIC_GAP]]
    sentences = [text + (f" (described about as well by {listed(close, 'or')})." if close else ".")]
    if len(adjusted.best.extreme) and not len(adjusted.set_aside) and result.fits["none"].model.family == "gaussian":
        dates = abbreviated_list(dates_of(adjusted, adjusted.best.extreme), 6)
        sentences.append(
            f"That leaves out extreme values at {dates}, which are in every fit and test and may decide them."
        )
    return sentences
