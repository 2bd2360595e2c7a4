"""Checks of what else could explain the data. They are reported beside the verdict, and never change it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.autoregression import near_unit_root
from jaxswitch.core.inference.verdict import NEGLIGIBLE_BIC_GAP
from jaxswitch.data.periods import rows_in_words
from jaxswitch.report.text import listed
from jaxswitch.selection.comparison.adjusting import Adjusted
from jaxswitch.selection.comparison.counts import AdjustedCounts

_FAR_BETTER = 10.0  # BIC points, which Kass and Raftery call very strong evidence


@dataclass(frozen=True)
class Check:
    """One other explanation of the data: its `finding` is a sentence, and it is `flagged` if it deserves attention."""

    name: str
    flagged: bool
    finding: str


def _rival(name: str, subject: str, lead: float, if_far: str = "") -> Check:
    """The check of a rival model whose BIC is lower than the verdict's by `lead`.

    `subject` names the rival in the sentence, and the clause `if_far` is added if the rival fits far better.
    """
    if abs(lead) <= NEGLIGIBLE_BIC_GAP:
        return Check(name, True, f"{subject} fits about as well (BIC within {NEGLIGIBLE_BIC_GAP:g}).")
    gap = f"BIC {'lower' if lead > 0 else 'higher'} by {abs(lead):,.0f}"
    if lead > _FAR_BETTER:
        return Check(name, lead > 0, f"{subject} fits far better ({gap}){if_far}.")
    return Check(name, lead > 0, f"{subject} fits {'worse' if lead < 0 else 'better'} ({gap}).")


def break_dates(fit: Fit) -> str:
    """The last date before each of a fit's breaks, listed in words."""
    index = fit.problem.index
    return listed(rows_in_words(index, [index.get_indexer_for([date])[0] for date in fit.breaks]))


def _linear_rivals(adjusted: Adjusted | AdjustedCounts) -> list[tuple[str, str, float]]:
    """List the features that the models were not adjusted for and that lower the linear model's BIC.

    Each comes as the check's name, the subject of its sentence, and the fall in BIC.
    """
    rivals = []
    if adjusted.wanted.gain:
        terms = listed([term.name for term in adjusted.wanted.terms]) or f"error_ar={adjusted.wanted.error_ar}"
        rivals.append(("lags", f"A linear model with {terms}", adjusted.wanted.gain))
    if isinstance(adjusted, AdjustedCounts):
        if adjusted.unmet_dispersion > 0:
            rivals.append(("overdispersion", "A linear model with overdispersion", adjusted.unmet_dispersion))
    elif adjusted.is_normal and not adjusted.weighted:
        rows = adjusted.linear.used.sum()
        best = {fit.name: fit.bic(rows) for fit in reversed(adjusted.linear.descriptions)}
        features = {
            "arch": ("clustering", "GARCH errors"),
            "tails": ("fat tails", "fat-tailed (Student t) errors"),
            "variance break": ("break", "a break in its variance"),
        }
        rivals += [
            (name, f"A linear model with {phrase}", best["constant"] - best[kind])
            for name, (kind, phrase) in features.items()
            if best.get(kind, np.inf) < best["constant"]
        ]
    return rivals


def _unit_root(linear: Fit) -> Check:
    """The augmented Dickey-Fuller test of the response that is nearest to a unit root."""
    tests = [(*near_unit_root(y.to_numpy()), name) for name, y in linear.responses.items()]
    statistic, not_rejected, name = max(tests, key=lambda test: (test[1], test[0]))
    finding = f"A unit root in {name} is {'not ' if not_rejected else ''}rejected (Dickey-Fuller {statistic:.2f})"
    advice = f": slow drift can pass for regimes, so try diff({name})." if not_rejected else "."
    return Check("unit root", not_rejected, finding + advice)


def run_checks(
    fits: Mapping[str, Fit], candidates: tuple[str, ...], adjusted: Adjusted | AdjustedCounts
) -> list[Check]:
    """Run every check. Each rival is set against the best of the `candidates`, or else against the linear model."""
    linear, checks = fits["none"], []
    bic = min((fits[kind].bic for kind in candidates), default=linear.bic)
    if "break" in fits:
        subject = "A lasting break" if fits["break"].model.k == 2 else "A model of lasting breaks"
        subject += f" after {break_dates(fits['break'])}"
        checks.append(_rival("break", subject, bic - fits["break"].bic, ", which points to change that does not recur"))
    if "smooth" in fits and not fits["smooth"].estimate.sharp.any():
        subject = f"A smooth transition in {fits['smooth'].threshold_variable}"
        checks.append(_rival("smooth", subject, bic - fits["smooth"].bic))
    unproven = "" if candidates == ("none",) else ", so the switching may be no more than that"
    checks += [
        _rival(name, subject, bic - linear.bic + gain, unproven) for name, subject, gain in _linear_rivals(adjusted)
    ]
    return checks if linear.model.is_discrete else [*checks, _unit_root(linear)]
