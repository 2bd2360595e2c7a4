"""What a reader should know about a fit, in sentences."""

from typing import TYPE_CHECKING

import numpy as np

from jaxswitch.estimation.settings import Estimate, Tier
from jaxswitch.model import Model
from jaxswitch.report.parameters import SharpRule, sharp_rules
from jaxswitch.report.text import listed

if TYPE_CHECKING:
    from jaxswitch.results import Fit


def doubts(model: Model, estimate: Estimate) -> list[str]:
    """The notes that are serious enough to be warnings."""
    assert estimate.natural is not None
    found = [] if estimate.converged else ["The optimiser did not converge: treat these estimates with care."]
    if estimate.tier == Tier.EQUAL_REGIMES:
        others = listed([str(regime) for regime in range(1, model.k)])
        found.append(
            f"No optimum has {model.k} distinct regimes with enough observations in each, so regime {others} "
            "repeats regime 0: try fewer regimes, or look for outliers."
        )
    if estimate.tier == Tier.ON_VARIANCE_BOUND:
        found.append(
            f"The variance of regime {np.argmin(estimate.natural.variances)} is on its bound, "
            f"{model.variance_ratio:g} of the largest: lower variance_ratio if the regimes truly differ that much."
        )
    return found


def _rule_in_words(rule: SharpRule, names: list[str]) -> str:
    if len(rule.regimes) == 1:
        return f"the regime is always {rule.regimes[0]}"
    if rule.covariate is None:
        return f"{listed(names)} decide the regime exactly, by the largest boundary index (0 for regime 0)"
    below = [f"{regime} if {names[rule.covariate]} <= {c:.6g}" for regime, c in zip(rule.regimes, rule.thresholds)]
    return f"the regime is {', '.join(below)}, else {rule.regimes[-1]}"


def notes(fit: "Fit") -> list[str]:
    estimate, found = fit.estimate, doubts(fit.model, fit.estimate)
    names = [fit.problem.design.covariates[i].name for i in fit.node.covariates]
    for row, rule in sharp_rules(fit.node, estimate, np.asarray(fit.sample.z)[fit.problem.used]).items():
        after = f"after regime {row} " * (fit.model.kind == "markov(z)")
        found.append(f"The best fit is a sharp limit (sigma_z = 0): {after}{_rule_in_words(rule, names)}.")
    if estimate.highest > estimate.loglik + 0.01:
        found.append(
            f"A degenerate optimum (log-likelihood {estimate.highest:.2f}) was set aside: it had a regime with too "
            "few observations, a variance on its bound, or a threshold in the trimmed tails."
        )
    if fit.starts >= 16 and fit.starts_agreed < 3 and estimate.tier > Tier.EQUAL_REGIMES:
        found.append(
            f"Only {max(fit.starts_agreed, 1)} of {fit.starts} starts reached this optimum: the regimes are weakly "
            "identified, and more starts may find a higher one."
        )
    if not estimate.exhaustive:
        found.append("There were too many sets of thresholds to try them all: the best of a grid was refined.")
    return found
