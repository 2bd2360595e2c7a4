"""What else could explain the data, beside the verdict? A check never changes it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.autoregression import near_unit_root
from jaxswitch.core.inference.verdict import AS_WELL
from jaxswitch.data.periods import rows_in_words
from jaxswitch.report.text import listed
from jaxswitch.selection.adjusting import Adjusted

_FAR_BETTER = 10.0  # BIC points, which Kass and Raftery call very strong evidence


@dataclass(frozen=True)
class Check:
    name: str
    flagged: bool
    finding: str


def _rival(name: str, words: str, lead: float, if_far: str = "") -> Check:
    """For a rival whose BIC is lower than the verdict's by `lead`. `if_far` is what follows from a wide lead."""
    if abs(lead) <= AS_WELL:
        return Check(name, True, f"{words} fits about as well (BIC within {AS_WELL:g}).")
    how = "worse" if lead < 0 else "far better" if lead > _FAR_BETTER else "better"
    gap = f"BIC {'lower' if lead > 0 else 'higher'} by {abs(lead):,.0f}"
    return Check(name, lead > 0, f"{words} fits {how} ({gap}){if_far if lead > _FAR_BETTER else ''}.")


def break_dates(fit: Fit) -> str:
    index = fit.problem.index
    return listed(rows_in_words(index, [index.get_indexer_for([date])[0] for date in fit.breaks]))


def _linear_rivals(found: Adjusted) -> list[tuple[str, str, float]]:
    """For each feature that the models were not given: its name, its words, and what it takes off the linear BIC."""
    rivals, rows = [], found.linear.used.sum()
    if found.wanted.gain:
        terms = listed([term.name for term in found.wanted.terms]) or f"error_ar={found.wanted.error_ar}"
        rivals.append(("lags", f"A linear model with {terms}", found.wanted.gain))
    if not found.weighted:
        best = {each.name: each.bic(rows) for each in reversed(found.linear.descriptions)}
        features = {"arch": ("clustering", "GARCH errors"), "tails": ("fat tails", "fat-tailed (Student t) errors")}
        features["variance break"] = "break", "a break in its variance"
        rivals += [
            (name, f"A linear model with {words}", best["constant"] - best[kind])
            for name, (kind, words) in features.items()
            if best.get(kind, np.inf) < best["constant"]
        ]
    return rivals


def _unit_root(linear: Fit) -> Check:
    tests = [(*near_unit_root(y.to_numpy()), name) for name, y in linear.responses.items()]
    statistic, stands, name = max(tests, key=lambda test: (test[1], test[0]))
    finding = f"A unit root in {name} is {'not ' if stands else ''}rejected (Dickey-Fuller {statistic:.2f})"
    advice = f": slow drift can pass for regimes, so try diff({name})." if stands else "."
    return Check("unit root", stands, finding + advice)


def run_checks(fits: Mapping[str, Fit], candidates: tuple[str, ...], found: Adjusted) -> list[Check]:
    """Each rival is set against the best of the `candidates`, or else against the linear model."""
    linear, checks = fits["none"], []
    bic = min((fits[kind].bic for kind in candidates), default=linear.bic)
    if "break" in fits:
        words = "A lasting break" if fits["break"].model.k == 2 else "A model of lasting breaks"
        words, reading = f"{words} after {break_dates(fits['break'])}", ", which points to change that does not recur"
        checks.append(_rival("break", words, bic - fits["break"].bic, reading))
    if "smooth" in fits and not fits["smooth"].estimate.sharp.any():
        words = f"A smooth transition in {fits['smooth'].threshold_variable}"
        checks.append(_rival("smooth", words, bic - fits["smooth"].bic))
    unproven = "" if candidates == ("none",) else ", so the switching may be no more than that"
    checks += [_rival(name, words, bic - linear.bic + gain, unproven) for name, words, gain in _linear_rivals(found)]
    return [*checks, _unit_root(linear)]
