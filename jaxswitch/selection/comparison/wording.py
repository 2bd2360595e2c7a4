"""The sentences that explain a comparison: its adjustments, its verdict and its variance."""

import numpy as np

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.verdict import NEGLIGIBLE_BIC_GAP, PairKey
from jaxswitch.core.inference.volatility import VarianceModel
from jaxswitch.data.periods import rows_in_words
from jaxswitch.report.text import abbreviated_list, listed
from jaxswitch.selection.comparison.findings import Findings

VARIANCES = {
    "constant": "one level",
    "fat tails": "one level with fat tails",
    "clustering": "clustering (GARCH)",
    "break": "a break",
    "regimes": "two Markov regimes",
    "threshold": "a threshold in z",
}
_MECHANISMS = {
    "threshold": "a threshold",
    "independent": "independent switching",
    "markov": "Markov switching",
    "independent(z)": "independent switching driven by z",
    "markov(z)": "Markov switching driven by z",
}


def _dates(result: Findings, rows: np.ndarray | list[int]) -> list[str]:
    """The dates of these rows of the problem's block, or their labels if the data have no dates."""
    problem = result.adjusted.problem
    return rows_in_words(problem.index, np.asarray(rows, int) - problem.skip)


def _last_before_break(result: Findings) -> str:
    """The last date before the break in the variance."""
    adjusted = result.adjusted
    return _dates(result, [max(int(adjusted.best.descriptions[0].upper.argmax()) - 1, adjusted.problem.skip)])[0]


def _weighting_reasons(result: Findings) -> list[str]:
    best = result.adjusted.best.descriptions[0]
    causes = {
        "clustering": "volatility clustering",
        "break": f"a break in the variance after {_last_before_break(result)}",
        "regimes": "regimes in the variance",
        "threshold": "a threshold in the variance",
    }
    return [cause for cause in (causes.get(best.kind), "fat tails" if best.fat_tails else None) if cause]


def adjustments(result: Findings) -> list[str]:
    """A sentence for each adjustment that was made: lags added, rows set aside and weights."""
    adjusted, sentences = result.adjusted, []
    if adjusted.added.error_ar:
        sentences.append(f"The errors were given an autoregression of order {adjusted.added.error_ar}.")
    elif terms := [term.name for term in adjusted.added.terms]:
        sentences.append(f"Added, with coefficients that do not switch: {listed(terms)}.")
    if len(adjusted.set_aside):
        later = adjusted.problem.skip or adjusted.problem.design.lags - {0}
        followers = ", with the rows that have them as lags" if later else ""
        sentences.append(
            f"Set aside as extreme{followers}: {abbreviated_list(_dates(result, adjusted.set_aside), 12)}."
        )
    if adjusted.weighted:
        weights = np.where(adjusted.best.used, adjusted.best.scale**-2, np.nan)
        text = f"Rows were weighted for {listed(_weighting_reasons(result))}"
        lightest = _dates(result, np.flatnonzero(weights == np.nanmin(weights)))
        where = f", at {lightest[0]}," if len(lightest) == 1 else ""
        sentences.append(f"{text}. Weights run from {np.nanmin(weights):.2g}{where} to {np.nanmax(weights):.2g}.")
    return sentences


def _allowing_for(result: Findings) -> str:
    """The clause that opens the explanation by naming the adjustments. It is empty if there were none."""
    adjusted, features = result.adjusted, []
    if adjusted.added.gain:
        features.append("further lags")
    if adjusted.weighted:
        features += _weighting_reasons(result)
    if count := len(adjusted.set_aside):
        features.append(f"{count} extreme rows" if count > 1 else "an extreme row")
    return f"Allowing for {listed(features)}, " if features else ""


def _test_figures(result: Findings, pair: PairKey) -> str:
    test, pvalue = result.results[pair], result.pvalues[pair]
    return f"LR = {test.statistic:.1f}, p = {pvalue:.{2 if pvalue >= 0.1 else 3}f}"


def _tested_pairs(result: Findings, null: str, alternative: str | None = None) -> list[PairKey]:
    """The tests of `null` against `alternative`, or against any model, with the smallest p-value first."""
    pairs = [pair for pair in result.pvalues if pair[0] == null and alternative in (None, pair[1])]
    return sorted(pairs, key=result.pvalues.__getitem__)


def _meaning(kind: str, fit: Fit) -> str:
    """The phrase that says how the regimes of a fit alternate, to follow "there is switching in the coefficients"."""
    z = listed([fit.problem.design.covariates[i].name for i in fit.spec.covariates])
    shares = listed([f"{count / fit.nobs:.0%}" for count in fit.estimate.counts])
    if kind == "threshold":
        thresholds = listed([f"{threshold:.4g}" for threshold in np.asarray(fit.natural.thresholds)])
        place = f"{thresholds} in {fit.threshold_variable}"
        return f"at a threshold of {place}, which leaves {shares} of the rows in the regimes"
    if kind == "markov":
        durations = listed(
            [
                f"{duration:,.1f}" if duration < 10 else f"{duration:,.0f}"
                for duration in np.asarray(fit.natural.durations)
            ]
        )
        return f"between Markov regimes that hold {shares} of the rows and last {durations} periods on average"
    return {
        "independent": f"between regimes that are drawn afresh each period, and hold {shares} of the rows",
        "independent(z)": f"between regimes whose odds {z} tilts without deciding them",
        "markov(z)": f"between regimes that depend on both the last regime and {z}",
    }[kind]


def _other_mechanisms(result: Findings) -> list[str]:
    """Sentences that say why the other kinds of switching are not the verdict."""
    rejected = {
        kind: f"{_MECHANISMS[kind]} ({_test_figures(result, pairs[0])})"
        for kind in _MECHANISMS
        if (pairs := _tested_pairs(result, kind)) and result.pvalues[pairs[0]] <= result.level
    }
    sentences = [f"Larger models reject {listed([*rejected.values()])}."] if rejected else []
    best = min((result.fits[kind].bic for kind in result.candidates), default=np.inf)
    worse = [
        f"{gap:,.{1 if gap < 10 else 0}f} for {_MECHANISMS[kind]}"
        for kind in ("threshold", "markov")
        if kind in result.fits and kind not in rejected and (gap := result.fits[kind].bic - best) > NEGLIGIBLE_BIC_GAP
    ]
    if lower := [_MECHANISMS[kind] for kind in rejected if result.fits[kind].bic < best < np.inf]:
        sentences.append(f"The BIC would still prefer {listed(lower, 'or')}.")
    if worse:
        sentences.append(f"The BIC is higher by {listed(worse)}.")
    return sentences


def _coefficient_sentences(result: Findings) -> list[str]:
    """Sentences that state the verdict and the tests behind it. The first may lack its capital letter."""
    model = result.fits["markov"].model
    what = "coefficients" if model.variance == "common" else "coefficients or the variance"
    what = what if model.switching_terms else "variance"
    if result.verdict == "none":
        tests = [f"{_MECHANISMS[pair[1]]} ({_test_figures(result, pair)})" for pair in result.pvalues]
        return [
            f"{_allowing_for(result)}there is no evidence of switching in the {what}: at the {100 * result.level:g}% "
            f"level the linear model is not rejected against {listed(tests, 'or')}."
        ]
    if result.verdict == "undecided":
        strongest = _tested_pairs(result, "none")[0]
        supported = listed([_MECHANISMS[kind] for kind in result.candidates])
        why = (
            f"cannot tell {supported} apart: each beats it, no test rejects them, and their BICs are close"
            if supported
            else "supports no one kind"
        )
        rejection = (
            f"the linear model is rejected against {_MECHANISMS[strongest[1]]} ({_test_figures(result, strongest)})"
        )
        return [f"{_allowing_for(result)}{rejection}, but this sample {why}.", *_other_mechanisms(result)]
    kind, fit, linear = result.verdict, result.fits[result.verdict], result.fits["none"]
    sentences = [
        f"{_allowing_for(result)}there is switching in the {what} {_meaning(kind, fit)}.",
        f"This model beats the linear one ({_test_figures(result, _tested_pairs(result, 'none', kind)[0])})",
    ]
    larger = [f"{_MECHANISMS[pair[1]]} ({_test_figures(result, pair)})" for pair in _tested_pairs(result, kind)]
    sentences[1] += f", and is not rejected against {listed(larger, 'or')}." if larger else "."
    sentences += _other_mechanisms(result)
    if fit.bic > linear.bic:
        sentences.append(
            f"The gain is modest: the linear model still has the lower BIC, by {fit.bic - linear.bic:.1f}."
        )
    if kind == "independent" and model.switching_terms <= {"Intercept"}:
        sentences.append("A constant regression whose errors are such a mixture is the same model.")
    elif kind == "independent" and min(fit.estimate.counts) < 0.15 * fit.nobs:
        sentences.append("So rare a regime is hard to tell from a long tail of the errors.")
    return sentences


def _spells(result: Findings, rows: np.ndarray) -> list[str]:
    """The dates of the three longest runs in the mask `rows`, (time,), in order of time."""
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
    longest = sorted(sorted(edges.tolist(), key=lambda run: run[0] - run[1])[:3])
    return [" to ".join(dict.fromkeys(_dates(result, [first, stop - 1]))) for first, stop in longest]


def _variance_in_words(result: Findings, best: VarianceModel) -> str:
    """Describe the `best` model of the variance, in a sentence without its full stop."""
    parameters, adjusted = best.parameters, result.adjusted
    if best.kind == "constant":
        return "The variance is constant"
    if best.kind == "clustering":
        peak = _dates(result, [int(np.where(adjusted.best.used, best.variances, 0).argmax())])[0]
        garch = f"{parameters.reaction:.2f} and {parameters.persistence - parameters.reaction:.2f}"
        return f"Volatility clusters (GARCH coefficients {garch}) and peaks at {peak}"
    if best.kind == "regimes":
        inside = np.arange(len(best.upper)) < adjusted.problem.length
        spells = _spells(result, (best.upper == (parameters.ratio > 1)) & inside & (np.cumsum(adjusted.best.used) > 0))
        sd_ratio = max(parameters.ratio, 1 / parameters.ratio) ** 0.5
        text = f"The variance has a calm regime, and one with {sd_ratio:.1f} times its standard deviation"
        return text + (f", whose longest spells are {listed(spells)}" if spells else "")
    change = f"{'rises' if parameters.shift > 1 else 'falls'} by {abs(parameters.shift**0.5 - 1):.0%}"
    if best.kind == "break":
        return f"The standard deviation of the errors {change} after {_last_before_break(result)}"
    fit = result.fits["threshold"]
    name = fit.problem.design.covariates[fit.spec.covariates[best.column]].name
    threshold = fit.spec.select_columns(fit.problem.sample).z[adjusted.best.used & ~best.upper, best.column].max()
    return f"The standard deviation of the errors {change} where {name} exceeds {threshold:.4g}"


def _variance_sentences(result: Findings) -> list[str]:
    """Sentences on the variance, its close rivals, and any extreme rows that were left in the fits."""
    adjusted, gaps = result.adjusted, result.variances
    best = adjusted.best.descriptions[0]
    text = _variance_in_words(result, best)
    if best.fat_tails:
        text += f"; the errors have fat tails (Student t, {best.parameters.df:.1f} degrees of freedom)"
    close = [VARIANCES[str(name)] for name in gaps.index[1:][gaps.iloc[1:] <= NEGLIGIBLE_BIC_GAP]]
    sentences = [text + (f" (described about as well by {listed(close, 'or')})." if close else ".")]
    if len(adjusted.best.extreme) and not len(adjusted.set_aside):
        dates = abbreviated_list(_dates(result, adjusted.best.extreme), 6)
        sentences.append(
            f"That leaves out extreme values at {dates}, which are in every fit and test and may decide them."
        )
    return sentences


def explanation(result: Findings) -> str:
    """One paragraph with the verdict, the flagged checks and the variance."""
    first, *rest = _coefficient_sentences(result)
    flagged = [
        check.finding
        for check in result.checks
        if check.flagged and (check.name in result.rivals or result.verdict != "none")
    ]
    return " ".join([first[0].upper() + first[1:], *rest, *flagged, *_variance_sentences(result)])
