"""What a reader should know about a fit, in sentences."""

import numpy as np

from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.models.regimes.base import SharpRule
from jaxswitch.data.periods import label
from jaxswitch.estimation.bounds import bound_notes, bound_warnings, far_higher, ruled_out
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed


def fit_warnings(model: StatedModel, estimate: Estimate) -> list[str]:
    """The notes that are serious enough to be warnings."""
    found = [] if estimate.converged else ["The optimiser did not converge: treat these estimates with care."]
    if estimate.status == Status.EQUAL_REGIMES:
        others = listed([str(regime) for regime in range(1, model.k)])
        found.append(
            f"No optimum has {model.k} distinct regimes with enough observations in each, so regime {others} "
            "repeats regime 0: try fewer regimes, or look for outliers."
        )
    if (
        estimate.model.regimes.is_latent
        and (thin := np.flatnonzero(estimate.counts < estimate.model.min_rows + 5)).size
    ):
        sizes = listed([f"regime {regime} holds about {estimate.counts[regime]:.0f}" for regime in thin])
        found.append(f"Of the observations, {sizes}: so few may be chance or outliers, and fewer regimes may do.")
    if estimate.status == Status.COLLAPSED:
        found.append("Every optimum that keeps the restrictions leaves a regime too few observations.")
    return found + bound_warnings(model, estimate)


def warnings_of(fit: FittedModel) -> list[str]:
    problem, estimate = fit.problem, fit.estimate
    decided = problem.deciding_note or ruled_out(fit) + far_higher(fit.model, estimate)
    return decided + fit_warnings(fit.model, estimate)


def _rule_in_words(rule: SharpRule, names: list[str]) -> str:
    if len(rule.regimes) == 1:
        return f"the regime is always {rule.regimes[0]}"
    if rule.covariate is None:
        return f"{listed(names)} decide the regime exactly, by the largest boundary index (0 for regime 0)"
    below = [f"{regime} if {names[rule.covariate]} <= {c:.6g}" for regime, c in zip(rule.regimes, rule.thresholds)]
    return f"the regime is {', '.join(below)}, else {rule.regimes[-1]}"


def _loose_regimes(fit: FittedModel) -> list[str]:
    """Those whose probability moves so little that the data explain under a quarter of their variance."""
    smoothed = fit.smoothed
    explained = smoothed.var(ddof=0) / (smoothed.mean() * (1 - smoothed.mean()))
    return [str(regime) for regime in explained.index[explained < 0.25]]


def notes_on(fit: FittedModel) -> list[str]:
    if fit.estimated is not fit:
        last = label(fit.estimated.problem.index[-1])
        return [f"The parameters and their standard errors are from the rows up to {last}.", *notes_on(fit.estimated)]
    estimate, found = fit.estimate, warnings_of(fit)
    names = [fit.problem.design.covariates[i].name for i in fit.spec.covariates]
    regimes, z = fit.core.regimes, np.asarray(fit.sample.z)[fit.problem.used]
    for row, rule in regimes.sharp_rules(fit.natural, estimate.sharp, z).items():
        after = f"after regime {row} " if regimes.rows > 1 else ""
        found.append(f"The best fit is a sharp limit (sigma_z = 0): {after}{_rule_in_words(rule, names)}.")
    if regimes.sharp_note and estimate.sharp[0]:
        found.append(regimes.sharp_note)
    found += bound_notes(estimate)
    found += fit.problem.left_out
    if (scale := fit.problem.arrays.scale) is not None and (scale != 1).any():
        found.append("The rows are weighted. Variances, forecasts and simulations are for a row of weight 1.")
    if estimate.highest > estimate.loglik + 0.01 and not any(note in found for note in far_higher(fit.model, estimate)):
        found.append(
            f"A degenerate optimum (log-likelihood {estimate.highest:.2f}) was set aside: it had a regime with too "
            "few observations, a variance on its bound, or a threshold in the trimmed tails."
        )
    if fit.starts >= 16 and fit.starts_agreed < 3 and estimate.status > Status.EQUAL_REGIMES:
        found.append(
            f"Only {max(fit.starts_agreed, 1)} of {fit.starts} starts reached this optimum: the regimes are weakly "
            "identified, and more starts may find a higher one."
        )
    elif (
        fit.spec.template.regimes.is_latent
        and estimate.status > Status.EQUAL_REGIMES
        and (loose := _loose_regimes(fit))
    ):
        found.append(f"The data hardly say when regime {listed(loose)} occurs: the regimes are weakly identified.")
    if not estimate.exhaustive:
        found.append("There were too many sets of thresholds to try them all: the best of a grid was refined.")
    return found
