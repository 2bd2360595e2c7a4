"""A comparison as tables."""

import numpy as np

from jaxswitch.api.fit import Fit
from jaxswitch.core.estimation.settings import Status
from jaxswitch.data.periods import period_labels
from jaxswitch.estimation.notes import doubts
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report.text import Text, lines, listed, paragraph, sections, table
from jaxswitch.selection.checks import break_dates
from jaxswitch.selection.result import Comparison
from jaxswitch.selection.wording import VARIANCES

_RIVALS = {
    "break": "a lasting break",
    "smooth": "a smooth transition",
    "lags": "more lags",
    "arch": "GARCH",
    "tails": "fat tails",
    "variance break": "a break in the variance",
}


def _remark(name: str, fit: Fit) -> str:
    if fit.estimate.status == Status.EQUAL_REGIMES:
        return "equal regimes"
    if name == "break":
        return f"after {break_dates(fit)}"
    if name in ("threshold", "smooth"):
        place = f"{fit.threshold_variable} at {listed([f'{cut:.4g}' for cut in np.asarray(fit.natural.thresholds)])}"
        return "the threshold model" if name == "smooth" and fit.estimate.sharp.any() else place
    if name.endswith("(z)") and fit.estimate.sharp.any():
        return "sharp limit" if fit.estimate.sharp.all() else "sharp limit from one regime"
    return ""


def _models(result: Comparison) -> str:
    rows = (
        [NAMES[name], f"{fit.loglike:.3f}", str(fit.nparams), f"{fit.aic:.2f}", f"{fit.bic:.2f}", _remark(name, fit)]
        for name, fit in result.fits.items()
    )
    return table(rows, ["model", "log-likelihood", "parameters", "AIC", "BIC", ""])


def _tests(result: Comparison) -> str:
    rows = (
        [
            *(NAMES[test.null], NAMES[test.alternative], test.draws, f"{test.statistic:.3f}", f"{test.pvalue:.3f}"),
            *(str(test.reps), str(test.failed), "rejected" if test.pvalue <= result.level else ""),
        ]
        for test in result.tests.to_records()
    )
    stopped = any(test.reps < result.reps and test.pvalue <= result.level for test in result.results.values())
    heads = ["null", "alternative", "errors", "LR", "p-value", "draws", "failed", f"at {result.level:g}"]
    notes = [
        "The p-values are simulated, and those of no switching allow for its being tested several times."
        + (" A test that stopped early shows none much under 0.01, however large its LR." if stopped else ""),
        *result.notes,
        *(
            f"{NAMES[kind]}: {doubt}"
            for kind in result.candidates
            for doubt in doubts(result.fits[kind].model, result.fits[kind].estimate)
        ),
    ]
    return lines([table(rows, heads, 3), *(paragraph(note, "* ") for note in notes)])


def _variances(result: Comparison) -> str:
    rows = ([VARIANCES[str(name)], f"{gap:.1f}"] for name, gap in result.variances.items())
    return table(rows, [f"variance of the errors ({NAMES[result.adjusted.best.model]})", "BIC above the best"])


def comparison_summary(result: Comparison) -> Text:
    model, problem = result.fits["markov"].model, result.adjusted.problem
    covariates = result.fits["threshold"].model.covariates if "threshold" in result.fits else ()
    details = [f"z = {', '.join(term.name for term in covariates)}"] if covariates else []
    details += [f"AR({model.error_ar}) errors"] if model.error_ar else []
    details += [f"{model.k} regimes" + (" with their own variances" if model.variance == "switching" else "")]
    rivals = f" (rival: {listed([_RIVALS[name] for name in result.rivals])})" if result.rivals else ""
    span = " to ".join(period_labels(problem.index, [0, -1]))
    done = [paragraph(sentence, "  - ") for sentence in result.adjustments]
    parts = [
        lines([paragraph(", ".join([model.title, *details])), f"{problem.nobs} observations, {span}"]),
        lines(["Adjustments, the same in every model", *done]) if done else "",
        _models(result),
        _tests(result),
        _variances(result),
        lines([f"Verdict: {result.verdict}{rivals}", f"Variance: {result.variance}", paragraph(result.explanation)]),
    ]
    return sections(parts)
