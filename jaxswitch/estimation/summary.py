"""The printed summary of one fit."""

import numpy as np

from jaxswitch.core.estimation.least_squares import least_squares_is_exact
from jaxswitch.estimation.equations import equations
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.notes import notes_on
from jaxswitch.estimation.parameters import is_fixed, labels_of
from jaxswitch.models.descriptions import describe
from jaxswitch.report.text import Text, covariance_in_words, lines, listed, paragraph, sections, table


def _parameter_table(fit: FittedModel, cov: str | None) -> tuple[str, list[str]]:
    """Return the table of estimates, and the names of the parameters that should have a standard error but lack one."""
    smooth_rows = np.flatnonzero(~np.asarray(fit.estimate.sharp))
    regimes, labels = fit.spec.template.regimes, labels_of(fit.problem.design, fit.spec)
    entries = fit.entries + [entry for row in smooth_rows for entry in regimes.restated_parameters(labels, row)]
    rows, missing = [], []
    for entry, (value, error, ratio, pvalue) in zip(entries, fit.to_frame(cov, entries).to_numpy()):
        fixed = is_fixed(entry, fit.spec)
        no_error = "fixed" if fixed else "-"
        cells = [entry.name, f"{value:.6g}", f"{error:.4g}" if np.isfinite(error) else no_error, "", ""]
        if np.isfinite(ratio):
            cells[3:] = f"{ratio:.2f}", f"{pvalue:.3f}" if np.isfinite(pvalue) else "-"
        if np.isnan(error) and not fixed and entry.field not in ("", "thresholds", "sigma_z"):
            missing.append(entry.name)
        if np.isfinite(value):
            rows.append(cells)
    return table(rows, ["", "estimate", "std. error", "z", "p-value"]), missing


def _regime_table(fit: FittedModel) -> str:
    """Tabulate each regime's share of the sample and, where the regimes come and go in time, its transitions."""
    if fit.core.regimes.blends or fit.threshold_variable == "time" or fit.problem.is_cross_section:
        return table(([str(j), f"{share:.3f}"] for j, share in enumerate(fit.smoothed.mean())), ["regime", "share"])
    rows = zip(fit.smoothed.mean(), fit.expected_durations, fit.transition_matrix.to_numpy())
    prefix = "mean " if fit.spec.covariates or fit.core.regimes.ages > 1 else ""
    transitions = [f"{prefix}P(to {regime})" for regime in range(fit.model.k)]
    cells = (
        [str(j), f"{share:.3f}", f"{stay:.4g}", *(f"{p:.4f}" for p in row)] for j, (share, stay, row) in enumerate(rows)
    )
    return table(cells, ["regime", "share", "duration", *transitions])


def _search_in_words(fit: FittedModel) -> str:
    if not fit.core.regimes.is_observed or fit.starts > 1:
        return f"{fit.starts_agreed} of {fit.starts} starts agreed"
    if fit.model.effects:
        return "exact" if fit.model.k <= 2 else "each threshold the best given the others"
    if not fit.estimate.exhaustive:
        return "the best of a refined grid"
    if least_squares_is_exact(fit.core):
        return "exact"
    return "optimised from least squares" + (" at every threshold" if fit.spec.searches_thresholds else "")


def fit_summary(fit: FittedModel, cov: str | None) -> Text:
    """Return the text of `Fit.summary`, with standard errors from the estimator `cov`."""
    coefficients, missing = _parameter_table(fit, cov)
    head = [
        f"{fit.model.title}  ({describe(fit.model)})",
        f"Observations: {fit.nobs}{fit.problem.span}",
        f"Log-likelihood: {fit.loglike:.4f}   AIC: {fit.aic:.2f}   BIC: {fit.bic:.2f}   Parameters: {fit.nparams}",
        f"Optimum: {_search_in_words(fit)}   Standard errors: {covariance_in_words(fit.problem.covariance(cov))}",
    ]
    notes = notes_on(fit)
    if missing:
        notes.append(f"No standard error for {listed(missing)}: on a bound, or not identified.")
    if alike := fit.alike_regimes:
        notes.append(
            f"Regimes {listed(list(map(str, alike)))} differ no more than a search can make noise do, so the usual "
            "p-values do not hold for their parameters. Test for the regimes with lr_test or compare."
        )
    parts = [lines(head), lines(equations(fit)), coefficients, _regime_table(fit) if fit.model.k > 1 else ""]
    return sections([*parts, lines(paragraph(note, "* ") for note in notes)])
