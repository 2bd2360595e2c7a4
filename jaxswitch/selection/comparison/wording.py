"""The sentences that explain a comparison: its adjustments and its verdict."""

import numpy as np

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.verdict import NEGLIGIBLE_BIC_GAP, PairKey
from jaxswitch.report.text import abbreviated_list, listed
from jaxswitch.selection.comparison.counts import AdjustedCounts
from jaxswitch.selection.comparison.findings import Findings
from jaxswitch.selection.comparison.variance_wording import dates_of, variance_sentences, weighting_reasons

_MECHANISMS = {
    "threshold": "a threshold",
    "independent": "independent switching",
    "markov": "Markov switching",
    "independent(z)": "independent switching driven by z",
    "markov(z)": "Markov switching driven by z",
}


def adjustments(result: Findings) -> list[str]:
    """A sentence for each adjustment that was made: lags added, rows set aside and weights."""
    adjusted, sentences = result.adjusted, []
    if adjusted.added.error_ar:
        sentences.append(f"The errors were given an autoregression of order {adjusted.added.error_ar}.")
    elif terms := [term.name for term in adjusted.added.terms]:
        sentences.append(f"Added, with coefficients that do not switch: {listed(terms)}.")
    if isinstance(adjusted, AdjustedCounts):
        family = result.fits["none"].model.family_name
        return sentences + [f"The family was changed to {family}, to allow for overdispersion."] * adjusted.widened
    if len(adjusted.set_aside):
        later = adjusted.problem.skip or adjusted.problem.design.lags - {0}
        followers = ", with the rows that have them as lags" if later else ""
        sentences.append(
            f"Set aside as extreme{followers}: {abbreviated_list(dates_of(adjusted, adjusted.set_aside), 12)}."
        )
    if adjusted.weighted:
        weights = np.where(adjusted.best.used, adjusted.best.divisors(adjusted.is_normal) ** -2, np.nan)
        text = f"Rows were weighted for {listed(weighting_reasons(adjusted))}"
        lightest = dates_of(adjusted, np.flatnonzero(weights == np.nanmin(weights)))
        where = f", at {lightest[0]}," if len(lightest) == 1 else ""
        sentences.append(f"{text}. Weights run from {np.nanmin(weights):.2g}{where} to {np.nanmax(weights):.2g}.")
    return sentences


def _allowing_for(result: Findings) -> str:
    """The clause that opens the explanation by naming the adjustments. It is empty if there were none."""
    adjusted, features = result.adjusted, []
    if adjusted.added.gain:
        features.append("further lags")
    if isinstance(adjusted, AdjustedCounts):
        features += ["overdispersion"] * adjusted.widened
    elif adjusted.weighted:
        features += weighting_reasons(adjusted)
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
    what = "coefficients" if not (model.variance_switches or model.switching_shapes) else "coefficients or the variance"
    what = what if model.switching_terms.difference(model.switching_shapes) else "variance"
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


def explanation(result: Findings) -> str:
    """One paragraph with the verdict, the flagged checks and the variance."""
    first, *rest = _coefficient_sentences(result)
    flagged = [
        check.finding
        for check in result.checks
        if check.flagged and (check.name in result.rivals or result.verdict != "none")
    ]
    return " ".join([first[0].upper() + first[1:], *rest, *flagged, *variance_sentences(result)])
