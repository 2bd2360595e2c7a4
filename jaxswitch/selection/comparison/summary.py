"""The printed summary of a comparison."""

import numpy as np

from jaxswitch.api.fit import Fit
from jaxswitch.core.estimation.settings import Status
from jaxswitch.data.periods import period_labels
from jaxswitch.estimation.notes import fit_warnings
from jaxswitch.models.descriptions import NAMES, of_response
from jaxswitch.report.text import Text, lines, listed, paragraph, sections, table
from jaxswitch.selection.comparison.checks import break_dates
from jaxswitch.selection.comparison.findings import Findings
from jaxswitch.selection.comparison.variance_wording import VARIANCES
from jaxswitch.selection.comparison.wording import adjustments, explanation

_RIVALS = {
    "break": "a lasting break",
    "smooth": "a smooth transition",
    "lags": "more lags",
    "arch": "GARCH",
    "tails": "fat tails",
    "overdispersion": "overdispersion",
    "variance break": "a break in the variance",
}


def _remark(name: str, fit: Fit) -> str:
    """The note beside a model in the table: where its threshold or break lies, or which limit its fit has reached."""
    if fit.estimate.status == Status.EQUAL_REGIMES:
        return "equal regimes"
    if name == "break":
        return f"after {break_dates(fit)}"
    if name in ("threshold", "smooth"):
        thresholds = [f"{threshold:.4g}" for threshold in np.asarray(fit.natural.thresholds)]
        place = f"{fit.threshold_variable} at {listed(thresholds)}"
        return "the threshold model" if name == "smooth" and fit.estimate.sharp.any() else place
    if name.endswith("(z)") and fit.estimate.sharp.any():
        return "sharp limit" if fit.estimate.sharp.all() else "sharp limit from one regime"
    return ""


def _models_table(result: Findings) -> str:
    rows = (
        [NAMES[name], f"{fit.loglike:.3f}", str(fit.nparams), f"{fit.aic:.2f}", f"{fit.bic:.2f}", _remark(name, fit)]
        for name, fit in result.fits.items()
    )
    return table(rows, ["model", "log-likelihood", "parameters", "AIC", "BIC", ""])


def _tests_table(result: Findings) -> str:
    rows = (
        [
            *(NAMES[test.null], NAMES[test.alternative], test.draws, f"{test.statistic:.3f}", f"{test.pvalue:.3f}"),
            *(str(test.reps), str(test.failed), "rejected" if test.pvalue <= result.level else ""),
        ]
        for test in result.tests.to_records()
    )
    stopped = any(test.reps < result.reps and test.pvalue <= result.level for test in result.results.values())
    headers = ["null", "alternative", "errors", "LR", "p-value", "draws", "failed", f"at {result.level:g}"]
    notes = [
        "The p-values are simulated, and those of no switching allow for its being tested several times."
        + (" A test that stopped early shows none much under 0.01, however large its LR." if stopped else ""),
        *result.notes,
        *(
            f"{NAMES[kind]}: {warning}"
            for kind in result.candidates
            for warning in fit_warnings(result.fits[kind].model, result.fits[kind].estimate)
        ),
    ]
    return lines([table(rows, headers, 3), *(paragraph(note, "* ") for note in notes)])


def _variances_table(result: Findings) -> str:
    rows = ([VARIANCES[str(name)], f"{gap:.1f}"] for name, gap in result.variances.items())
    return table(rows, [f"variance of the errors ({NAMES[result.adjusted.judged_in]})", "BIC above the best"])


def comparison_summary(result: Findings) -> Text:
    """The sample, the adjustments, tables of the models, tests and variances, and the verdict."""
    model, problem = result.fits["markov"].model, result.adjusted.problem
    covariates = result.fits["threshold"].model.covariates if "threshold" in result.fits else ()
    details = [f"z = {', '.join(term.name for term in covariates)}"] if covariates else []
    if model.error_ar:
        details.append(f"AR({model.error_ar}) errors")
    details += [f"{model.k} regimes" + (" with separate variances" if model.variance == "switching" else "")]
    details += of_response(model)
    rivals = f" (rival: {listed([_RIVALS[name] for name in result.rivals])})" if result.rivals else ""
    span = " to ".join(period_labels(problem.index, [0, -1]))
    adjustment_lines = [paragraph(sentence, "  - ") for sentence in adjustments(result)]
    parts = [
        lines([paragraph(", ".join([model.title, *details])), f"{problem.nobs} observations, {span}"]),
        lines(["Adjustments, the same in every model", *adjustment_lines]) if adjustment_lines else "",
        _models_table(result),
        _tests_table(result),
        _variances_table(result) if len(result.variances) > 1 else "",
        lines([f"Verdict: {result.verdict}{rivals}", f"Variance: {result.variance}", paragraph(explanation(result))]),
    ]
    return sections(parts)
