"""A comparison in sentences."""

import numpy as np

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.verdict import AS_WELL, NestedPair
from jaxswitch.core.inference.volatility import Description
from jaxswitch.data.periods import rows_in_words
from jaxswitch.report.text import listed, some_of
from jaxswitch.selection.result import Comparison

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


def _dates(result: Comparison, rows: np.ndarray | list[int]) -> list[str]:
    """Of rows of the problem's block. Without dates they are row labels."""
    problem = result.adjusted.problem
    return rows_in_words(problem.index, np.asarray(rows, int) - problem.skip)


def _last_before_break(result: Comparison) -> str:
    found = result.adjusted
    return _dates(result, [max(int(found.best.descriptions[0].upper.argmax()) - 1, found.problem.skip)])[0]


def _weighting(result: Comparison) -> list[str]:
    best = result.adjusted.best.descriptions[0]
    causes = {
        "clustering": "volatility clustering",
        "break": f"a break in the variance after {_last_before_break(result)}",
        "regimes": "regimes in the variance",
        "threshold": "a threshold in the variance",
    }
    return [cause for cause in (causes.get(best.kind), "fat tails" if best.fat_tails else None) if cause]


def adjustments(result: Comparison) -> list[str]:
    found, said = result.adjusted, []
    if found.added.error_ar:
        said.append(f"The errors were given an autoregression of order {found.added.error_ar}.")
    elif terms := [term.name for term in found.added.terms]:
        said.append(f"Added, with coefficients that do not switch: {listed(terms)}.")
    if len(found.set_aside):
        later = found.problem.skip or found.problem.design.lags - {0}
        followers = ", with the rows that have them as lags" if later else ""
        said.append(f"Set aside as extreme{followers}: {some_of(_dates(result, found.set_aside), 12)}.")
    if found.weighted:
        weights = np.where(found.best.used, found.best.scale**-2, np.nan)
        text = f"Rows were weighted for {listed(_weighting(result))}"
        lightest = _dates(result, np.flatnonzero(weights == np.nanmin(weights)))
        where = f", at {lightest[0]}," if len(lightest) == 1 else ""
        said.append(f"{text}. Weights run from {np.nanmin(weights):.2g}{where} to {np.nanmax(weights):.2g}.")
    return said


def _allowing(result: Comparison) -> str:
    found, count = result.adjusted, len(result.adjusted.set_aside)
    features = ["further lags"] if found.added.gain else []
    features += _weighting(result) if found.weighted else []
    features += [f"{count} extreme rows" if count > 1 else "an extreme row"] if count else []
    return f"Allowing for {listed(features)}, " if features else ""


def _figures(result: Comparison, arrow: NestedPair) -> str:
    test, pvalue = result.results[arrow], result.pvalues[arrow]
    return f"LR = {test.statistic:.1f}, p = {pvalue:.{2 if pvalue >= 0.1 else 3}f}"


def _arrows(result: Comparison, null: str, alternative: str | None = None) -> list[NestedPair]:
    """The most decisive first."""
    own = [arrow for arrow in result.pvalues if arrow[0] == null and alternative in (None, arrow[1])]
    return sorted(own, key=result.pvalues.__getitem__)


def _meaning(kind: str, fit: Fit) -> str:
    z = listed([fit.problem.design.covariates[i].name for i in fit.spec.covariates])
    shares = listed([f"{count / fit.nobs:.0%}" for count in fit.estimate.counts])
    if kind == "threshold":
        cuts = listed([f"{cut:.4g}" for cut in np.asarray(fit.natural.thresholds)])
        return f"at a threshold of {cuts} in {fit.threshold_variable}, which leaves {shares} of the rows in the regimes"
    if kind == "markov":
        stays = listed([f"{stay:,.1f}" if stay < 10 else f"{stay:,.0f}" for stay in np.asarray(fit.natural.durations)])
        return f"between Markov regimes that hold {shares} of the rows and last {stays} periods on average"
    return {
        "independent": f"between regimes that are drawn afresh each period, and hold {shares} of the rows",
        "independent(z)": f"between regimes whose odds {z} tilts without deciding them",
        "markov(z)": f"between regimes that depend on both the last regime and {z}",
    }[kind]


def _others(result: Comparison) -> list[str]:
    """Why the other plain kinds of switching are not the verdict."""
    rejected = {
        kind: f"{_MECHANISMS[kind]} ({_figures(result, arrows[0])})"
        for kind in _MECHANISMS
        if (arrows := _arrows(result, kind)) and result.pvalues[arrows[0]] <= result.level
    }
    said = [f"Larger models reject {listed([*rejected.values()])}."] if rejected else []
    best = min((result.fits[kind].bic for kind in result.candidates), default=np.inf)
    worse = [
        f"{gap:,.{int(gap < 10)}f} for {_MECHANISMS[kind]}"
        for kind in ("threshold", "markov")
        if kind in result.fits and kind not in rejected and (gap := result.fits[kind].bic - best) > AS_WELL
    ]
    if lower := [_MECHANISMS[kind] for kind in rejected if result.fits[kind].bic < best < np.inf]:
        said.append(f"The BIC would still prefer {listed(lower, 'or')}.")
    return said + ([f"The BIC is higher by {listed(worse)}."] if worse else [])


def _coefficients(result: Comparison) -> list[str]:
    model = result.fits["markov"].model
    what = "coefficients" if model.variance == "common" else "coefficients or the variance"
    what = what if model.switching_terms else "variance"
    if result.verdict == "none":
        tests = [f"{_MECHANISMS[arrow[1]]} ({_figures(result, arrow)})" for arrow in result.pvalues]
        return [
            f"{_allowing(result)}there is no evidence of switching in the {what}: at the {100 * result.level:g}% "
            f"level the linear model is not rejected against {listed(tests, 'or')}."
        ]
    if result.verdict == "undecided":
        strongest = _arrows(result, "none")[0]
        standing = listed([_MECHANISMS[kind] for kind in result.candidates])
        why = (
            f"cannot tell {standing} apart: each beats it, no test rejects them, and their BICs are close"
            if standing
            else "supports no one kind"
        )
        opening = f"the linear model is rejected against {_MECHANISMS[strongest[1]]} ({_figures(result, strongest)})"
        return [f"{_allowing(result)}{opening}, but this sample {why}.", *_others(result)]
    kind, fit, linear = result.verdict, result.fits[result.verdict], result.fits["none"]
    said = [
        f"{_allowing(result)}there is switching in the {what} {_meaning(kind, fit)}.",
        f"This model beats the linear one ({_figures(result, _arrows(result, 'none', kind)[0])})",
    ]
    larger = [f"{_MECHANISMS[arrow[1]]} ({_figures(result, arrow)})" for arrow in _arrows(result, kind)]
    said[1] += f", and is not rejected against {listed(larger, 'or')}." if larger else "."
    said += _others(result)
    if fit.bic > linear.bic:
        said.append(f"The gain is modest: the linear model still has the lower BIC, by {fit.bic - linear.bic:.1f}.")
    if kind == "independent" and model.switching_terms <= {"Intercept"}:
        said.append("A constant regression whose errors are such a mixture is the same model.")
    elif kind == "independent" and min(fit.estimate.counts) < 0.15 * fit.nobs:
        said.append("So rare a regime is hard to tell from a long tail of the errors.")
    return said


def _spells(result: Comparison, rows: np.ndarray) -> list[str]:
    """The three longest runs of these rows."""
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
    longest = sorted(sorted(edges.tolist(), key=lambda run: run[0] - run[1])[:3])
    return [" to ".join(dict.fromkeys(_dates(result, [first, stop - 1]))) for first, stop in longest]


def _variance_in_words(result: Comparison, best: Description) -> str:
    at, found = best.parameters, result.adjusted
    if best.kind == "constant":
        return "The variance is constant"
    if best.kind == "clustering":
        peak = _dates(result, [int(np.where(found.best.used, best.variances, 0).argmax())])[0]
        garch = f"{at.reaction:.2f} and {at.persistence - at.reaction:.2f}"
        return f"Volatility clusters (GARCH coefficients {garch}) and peaks at {peak}"
    if best.kind == "regimes":
        inside = np.arange(len(best.upper)) < found.problem.length
        spells = _spells(result, (best.upper == (at.ratio > 1)) & inside & (np.cumsum(found.best.used) > 0))
        times = max(at.ratio, 1 / at.ratio) ** 0.5
        text = f"The variance has a calm regime, and one with {times:.1f} times its standard deviation"
        return text + (f", whose longest spells are {listed(spells)}" if spells else "")
    change = f"{'rises' if at.shift > 1 else 'falls'} by {abs(at.shift**0.5 - 1):.0%}"
    if best.kind == "break":
        return f"The standard deviation of the errors {change} after {_last_before_break(result)}"
    fit = result.fits["threshold"]
    name = fit.problem.design.covariates[fit.spec.covariates[best.column]].name
    cut = fit.spec.own(fit.problem.sample).z[found.best.used & ~best.upper, best.column].max()
    return f"The standard deviation of the errors {change} where {name} exceeds {cut:.4g}"


def _variance(result: Comparison) -> list[str]:
    found, gaps = result.adjusted, result.variances
    best = found.best.descriptions[0]
    text = _variance_in_words(result, best)
    text += f"; the errors have fat tails (Student t, {best.parameters.df:.1f} degrees of freedom)" * best.fat_tails
    close = [VARIANCES[str(name)] for name in gaps.index[1:][gaps.iloc[1:] <= AS_WELL]]
    said = [text + (f" (described about as well by {listed(close, 'or')})." if close else ".")]
    if len(found.best.extreme) and not len(found.set_aside):
        dates = some_of(_dates(result, found.best.extreme), 6)
        said.append(f"That leaves out extreme values at {dates}, which are in every fit and test and may decide them.")
    return said


def explanation(result: Comparison) -> str:
    first, *rest = _coefficients(result)
    flagged = [
        check.finding
        for check in result.checks
        if check.flagged and (check.name in result.rivals or result.verdict != "none")
    ]
    return " ".join([first[0].upper() + first[1:], *rest, *flagged, *_variance(result)])
