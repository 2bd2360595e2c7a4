"""A comparison as text."""

from typing import TYPE_CHECKING

from jaxswitch.display.text import NAMES, Text, lines, listed, paragraph, sections, table
from jaxswitch.frames.dates import label
from jaxswitch.inference.verdict import mixture_level
from jaxswitch.report.notes import doubts

if TYPE_CHECKING:
    from jaxswitch.comparison import Comparison

_MEANINGS = {
    "threshold": "the regime is set by where {z} lies",
    "independent": "regimes are drawn afresh each period",
    "markov": "regimes depend on the last one",
    "independent(z)": "{z} tilts the odds of a regime without deciding it",
    "markov(z)": "both the last regime and {z} matter",
}


def explanation(result: "Comparison") -> str:
    top, tested = list(result.fits)[-1], result.tested
    mixture, general = result.results["none", "independent", "gaussian"], result.results["none", top, "permuted"]
    against_top = f"against {NAMES[top]} (p = {general.pvalue:.3f})"
    against_mixture = (
        f"against a mixture (p = {mixture.pvalue:.3f}, judged at {mixture_level(result.level, result.reps):.3g})"
    )
    standing = listed([NAMES[kind] for kind in tested.candidates])
    if tested.verdict == "none":
        return f"No evidence of switching: the linear model is not rejected {against_top}, nor {against_mixture}."
    if result.verdict == "none":
        findings = " ".join(check.finding for check in result.checks if check.overrules)
        return (
            f"The tests reject the linear model and point to {standing}, but that does not show switching. {findings}"
        )
    if general.pvalue > result.level:
        return (
            "Independent switching, or just non-normal errors, which look the same: the linear model is rejected "
            f"{against_mixture} if its errors are taken as normal, but not {against_top} with its own residuals."
        )
    opening = f"The linear model is rejected {against_top}"
    if tested.verdict == "undecided":
        return f"{opening}, so something switches, but this sample cannot tell {standing} apart."
    z = listed([column.name for column in result.fits[top].problem.design.covariates])
    why = "so is every smaller model" if tested.verdict == top else f"{standing} is the smallest model that is not"
    return f"{opening}, and {why}: {_MEANINGS[tested.verdict].format(z=z)}."


def _models(result: "Comparison") -> str:
    rows = []
    for kind, fit in result.fits.items():
        remark = "sharp limit (sigma_z = 0)" if kind.endswith("(z)") and fit.estimate.sharp.any() else ""
        remark += " from one regime" * bool(remark and not fit.estimate.sharp.all())
        if kind == "threshold":
            cuts = listed([f"{value:.6g}" for name, value in fit.params.items() if str(name).startswith("threshold")])
            remark = f"{fit.threshold_variable} at {cuts}"
        rows.append([NAMES[kind], f"{fit.loglike:.3f}", str(fit.nparams), f"{fit.aic:.2f}", f"{fit.bic:.2f}", remark])
    return table(rows, ["model", "log-likelihood", "parameters", "AIC", "BIC", ""])


def level_of(result: "Comparison", draws: str) -> float:
    """The level at which a test with such draws is judged."""
    return mixture_level(result.level, result.reps) if draws == "gaussian" else result.level


def _tests(result: "Comparison") -> str:
    rows = (
        [
            *(NAMES[null], NAMES[alternative], draws, f"{test.statistic:.3f}"),
            f"{test.pvalue:.3f}{'*' if test.pvalue <= level_of(result, draws) else ' '} ±{test.mc_error:.3f}",
            *("" if test.df is None else f"{test.chi2_pvalue:.3f}", str(test.reps), str(test.failed)),
        ]
        for (null, alternative, draws), test in result.results.items()
    )
    return table(rows, ["null", "alternative", "errors", "LR", "bootstrap p", "chi2 p", "draws", "failed"], 3)


def comparison_summary(result: "Comparison") -> Text:
    top = list(result.fits.values())[-1]
    index, mechanism = top.problem.index, top.model.mechanism
    z = f", z = {', '.join(term.name for term in mechanism.covariates)}" if mechanism and mechanism.z else ""
    levels = f"{result.level:g} ({mixture_level(result.level, result.reps):.3g} in the first row)"
    notes = [f"* rejected at level {levels}; ± is the Monte Carlo error.", *result.notes]
    gaps = (
        2 * (result.fits[b].loglike - result.fits[a].loglike) - t.statistic for (a, b, _), t in result.results.items()
    )
    if any(abs(gap) > 0.01 for gap in gaps):
        notes.append("Each LR uses the lighter search that the draws get, so it can differ from the table of fits.")
    notes += [
        f"{NAMES[kind]}: {doubt}" for kind, fit in result.fits.items() for doubt in doubts(fit.model, fit.estimate)
    ]
    parts = [
        f"{top.model.title}{z}, {top.model.k} regimes\n"
        f"{top.nobs} observations, {label(index[0])} to {label(index[-1])}",
        _models(result),
        lines([_tests(result), *map(paragraph, notes)]),
        lines(["Checks", *(paragraph(c.finding, "  ! " if c.flagged else "  - ") for c in result.checks)]),
        lines([f"Verdict: {result.verdict}", paragraph(result.explanation)]),
    ]
    return sections(parts)
