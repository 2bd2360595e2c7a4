"""One fit as text."""

from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from jaxswitch.numerics.arrays import Array
from jaxswitch.parts.regimes import Cuts
from jaxswitch.problem import checked_covariance
from jaxswitch.report.parameters import as_threshold
from jaxswitch.report.text import Text, covariance_in_words, describe, label, listed, paragraph, table

if TYPE_CHECKING:
    from jaxswitch.results import Fit


def _sum(coefficients: Array, names: list[str]) -> str:
    terms = [f"{value:+.4g}" + f" {name}" * (name != "Intercept") for value, name in zip(coefficients, names)]
    return " ".join(f"{term[0]} {term[1:]}" for term in terms)


def _condition(fit: "Fit", regime: int) -> str:
    if not isinstance(fit.core.regimes, Cuts):
        return ""
    bounds = [f"{value:.6g}" for value in fit.core.regimes.thresholds]
    if regime == len(bounds):
        return f" ({fit.threshold_variable} > {bounds[-1]})"
    return f" ({f'{bounds[regime - 1]} < ' * (regime > 0)}{fit.threshold_variable} <= {bounds[regime]})"


def _equations(fit: "Fit") -> list[str]:
    natural, design, lines = fit.natural, fit.problem.design, []
    lags = [f"u(t-{lag + 1})" for lag in range(fit.model.error_ar)]
    for regime in range(fit.model.k):
        mean = _sum(natural.coefficients[regime], [column.name for column in design.regressors])
        error = f"+ {np.sqrt(natural.variances[regime % len(natural.variances)]):.4g} e"
        sides = [(design.response.name, f"{mean} {'+ u' if lags else error}")]
        sides += [("u", f"{_sum(natural.ar[regime % len(natural.ar)], lags)} {error}")] * bool(lags)
        equation = ",  ".join(
            f"{left} = {right.strip().removeprefix('+ ')}".replace("= - ", "= -") for left, right in sides
        )
        lines.append(paragraph(equation, f"Regime {regime}{_condition(fit, regime)}:  " if fit.model.k > 1 else ""))
    return lines


def _coefficients(fit: "Fit", cov: str) -> tuple[str, list[str]]:
    """The table, and the parameters that should have a standard error but cannot."""
    smooth_rows = np.flatnonzero(~np.asarray(fit.estimate.sharp))
    entries = fit.entries + [entry for row in smooth_rows for entry in as_threshold(fit.node, row)]
    values, errors = fit.values_of(entries), fit.standard_errors(cov, entries)
    rows, missing = [], []
    for entry, value, error in zip(entries, values, errors):
        cells = [entry.name, f"{value:.6g}", f"{error:.4g}" if np.isfinite(error) else "-", "", ""]
        # Zero is no natural hypothesis for a variance, a probability or a threshold.
        if np.isfinite(error) and entry.field in ("coefficients", "ar", "line"):
            cells[3:] = f"{value / error:.2f}", f"{scipy.special.erfc(abs(value / error) / np.sqrt(2)):.3f}"
        if np.isnan(error) and entry.field not in ("", "thresholds", "sigma_z"):
            missing.append(entry.name)
        rows += [cells] * bool(np.isfinite(value))
    return table(rows, ["", "estimate", "std. error", "z", "p-value"]), missing


def _regimes(fit: "Fit") -> str:
    rows = zip(fit.smoothed.mean(), fit.expected_durations, fit.transition_matrix.to_numpy())
    moves = [f"{'mean ' * bool(fit.node.covariates)}P(to {regime})" for regime in range(fit.model.k)]
    cells = (
        [str(j), f"{share:.3f}", f"{stay:.4g}", *(f"{p:.4f}" for p in row)] for j, (share, stay, row) in enumerate(rows)
    )
    return table(cells, ["regime", "share", "duration", *moves])


def fit_summary(fit: "Fit", cov: str) -> Text:
    index = fit.problem.index
    coefficients, missing = _coefficients(fit, cov)
    search = f"{fit.starts_agreed} of {fit.starts} starts agreed" if fit.starts > 1 else "exact"
    head = [
        f"{fit.model.formula}  ({describe(fit.model)})",
        f"Observations: {fit.nobs}, {label(index[0])} to {label(index[-1])}",
        f"Log-likelihood: {fit.loglike:.4f}   AIC: {fit.aic:.2f}   BIC: {fit.bic:.2f}   Parameters: {fit.nparams}",
        f"Optimum: {search}   Standard errors: {covariance_in_words(checked_covariance(cov))}",
    ]
    notes = fit.notes + [f"No standard error for {listed(missing)}: on a bound, or not identified."] * bool(missing)
    sections = ["\n".join(head), "\n".join(_equations(fit)), coefficients, _regimes(fit) if fit.model.k > 1 else ""]
    return Text("\n\n".join(filter(None, [*sections, "\n".join(paragraph(note, "* ") for note in notes)])))
