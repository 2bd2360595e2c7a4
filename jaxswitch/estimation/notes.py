"""The notes and warnings on a fit, as sentences for its reader."""

import numpy as np

from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.models.regimes.base import SharpRule
from jaxswitch.data.periods import label
from jaxswitch.estimation.bounds import better_threshold_warning, bound_notes, bound_warnings, higher_optimum_warning
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed

_CERTAIN = 14.0  # in log odds or log rates
_NEARLY_INTEGRATED = 0.9995


def fit_warnings(model: StatedModel, estimate: Estimate) -> list[str]:
    """Return the warnings that follow from the estimate alone: on convergence, small or equal regimes, and bounds."""
    messages = [] if estimate.converged else ["The optimiser did not converge: treat these estimates with care."]
    if estimate.status == Status.EQUAL_REGIMES:
        others = listed([str(regime) for regime in range(1, model.k)])
        messages.append(
            f"No optimum has {model.k} distinct regimes with enough observations in each, so regime {others} "
            "repeats regime 0: try fewer regimes, or look for outliers."
        )
    if (
        estimate.model.regimes.is_latent
        and (small := np.flatnonzero(estimate.counts < estimate.model.min_rows + 5)).size
    ):
        sizes = listed([f"regime {regime} holds about {estimate.counts[regime]:.0f}" for regime in small])
        messages.append(f"Of the observations, {sizes}: so few may be chance or outliers, and fewer regimes may do.")
    if estimate.status == Status.COLLAPSED:
        messages.append("Every optimum that keeps the restrictions leaves a regime too few observations.")
    return messages + bound_warnings(model, estimate)


def warnings_of(fit: FittedModel) -> list[str]:
    """Return all of a fit's warnings. One about extreme rows replaces those about optima that were ruled out."""
    problem, estimate = fit.problem, fit.estimate
    decisive = problem.extreme_rows_note or better_threshold_warning(fit) + higher_optimum_warning(fit.model, estimate)
    return decisive + fit_warnings(fit.model, estimate) + _separation_warning(fit) + problem.bias_note


def _separation_warning(fit: FittedModel) -> list[str]:
    """Return a warning if a regime gives some rows a probability or a rate of all but zero."""
    if not fit.core.family.discrete or fit.core.is_custom:
        return []
    locations = fit.sample.x[fit.problem.used, : len(fit.spec.regressors)] @ fit.natural.coefficients.T
    certain = (locations < -_CERTAIN) | ((locations > _CERTAIN) & hasattr(fit.core.family, "trials"))
    if not certain.any() or not (regimes := np.flatnonzero((certain * fit.smoothed.to_numpy()).sum(0) > 0.5)).size:
        return []
    where = f" of regime {listed(list(map(str, regimes)))}" if fit.model.k > 1 else ""
    return [
        f"The mean{where} predicts some outcomes with certainty. If no row contradicts it (separation), its "
        "coefficients are infinite, and the figures shown for them mean nothing."
    ]


def _rule_in_words(rule: SharpRule, names: list[str]) -> str:
    """Describe how z decides the regime in a sharp limit. `names` are those of the covariates."""
    if len(rule.regimes) == 1:
        return f"the regime is always {rule.regimes[0]}"
    if rule.covariate is None:
        return f"{listed(names)} decide the regime exactly, by the largest boundary index (0 for regime 0)"
    below = [f"{regime} if {names[rule.covariate]} <= {c:.6g}" for regime, c in zip(rule.regimes, rule.thresholds)]
    return f"the regime is {', '.join(below)}, else {rule.regimes[-1]}"


def _weakly_identified_regimes(fit: FittedModel) -> list[str]:
    """Return the regimes whose smoothed probability has under a quarter of the variance of their indicator.

    The data then say little about when those regimes occur.
    """
    smoothed = fit.smoothed
    explained = smoothed.var(ddof=0) / (smoothed.mean() * (1 - smoothed.mean()))
    return [str(regime) for regime in explained.index[explained < 0.25]]


def _persistence_note(fit: FittedModel) -> list[str]:
    """Return a note on the regimes whose GARCH recursion is at the edge of stationarity."""
    if not fit.model.has_garch or not (regimes := np.flatnonzero(fit.persistence > _NEARLY_INTEGRATED)).size:
        return []
    where = f" of regime {listed(list(map(str, regimes)))}" if fit.model.k > 1 and fit.model.variance_switches else ""
    return [f"The persistence{where} is all but 1, its limit, so the unconditional variance means little."]


def _switching_garch_note(fit: FittedModel) -> list[str]:
    """Return a note on standard errors that understate the uncertainty, as the audit of coverage shows."""
    if not (fit.model.has_garch and fit.model.variance_switches and fit.core.regimes.is_latent):
        return []
    return ["A latent regime's GARCH parameters are weakly identified, and their standard errors may be too small."]


def notes_on(fit: FittedModel) -> list[str]:
    """Return all the notes on a fit, with its warnings first. An extended fit has those of its original."""
    if fit.estimated is not fit:
        last = label(fit.estimated.problem.index[-1])
        return [f"The parameters and their standard errors are from the rows up to {last}.", *notes_on(fit.estimated)]
    estimate, notes = fit.estimate, warnings_of(fit)
    names = [fit.problem.design.covariates[i].name for i in fit.spec.covariates]
    regimes, z = fit.core.regimes, np.asarray(fit.sample.z)[fit.problem.used]
    for row, rule in regimes.sharp_rules(fit.natural, estimate.sharp, z).items():
        after = f"after regime {row} " if regimes.rows > 1 else ""
        notes.append(f"The best fit is a sharp limit (sigma_z = 0): {after}{_rule_in_words(rule, names)}.")
    if regimes.sharp_note and estimate.sharp[0]:
        notes.append(regimes.sharp_note)
    notes += bound_notes(estimate) + _persistence_note(fit) + _switching_garch_note(fit)
    notes += fit.problem.omitted_rows_notes
    if (scale := fit.problem.arrays.scale) is not None and (scale != 1).any():
        notes.append("The rows are weighted. Variances, forecasts and simulations are for a row of weight 1.")
    already_warned = any(note in notes for note in higher_optimum_warning(fit.model, estimate))
    if estimate.highest > estimate.loglik + 0.01 and not already_warned:
        notes.append(
            f"A degenerate optimum (log-likelihood {estimate.highest:.2f}) was set aside: it had a regime with too "
            "few observations, a variance on its bound, or a threshold in the trimmed tails."
        )
    if fit.starts >= 16 and fit.starts_agreed < 3 and estimate.status > Status.EQUAL_REGIMES:
        notes.append(
            f"Only {max(fit.starts_agreed, 1)} of {fit.starts} starts reached this optimum: the regimes are weakly "
            "identified, and more starts may find a higher one."
        )
    elif (
        fit.spec.template.regimes.is_latent
        and estimate.status > Status.EQUAL_REGIMES
        and (weak := _weakly_identified_regimes(fit))
    ):
        notes.append(f"The data hardly say when regime {listed(weak)} occurs: the regimes are weakly identified.")
    if not estimate.exhaustive:
        notes.append("There were too many sets of thresholds to try them all: the best of a grid was refined.")
    return notes
