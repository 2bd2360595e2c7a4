"""From the tests' p-values to one kind of switching. A test is run only when the decision needs it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from jaxswitch.core.estimation.specification import CONTAINS

NestedPair = tuple[str, str, str]  # the null, the alternative and the kind of draws

# Šidák's shares of the level, for the tests that may reject the linear model, the cheapest first.
SHARES = {"threshold": 0.2, "markov": 0.4, "independent": 0.4}
_FAVOURITE_SHARE = 0.1  # for a larger model, which is tried only if it has the lowest BIC
AS_WELL = 2.0  # a gap in BIC that Kass and Raftery call not worth more than a bare mention


class Decision(NamedTuple):
    verdict: str
    candidates: tuple[str, ...]  # of the smallest models that stand, those with about the lowest BIC
    pvalues: dict[NestedPair, float]  # of the tests that were run, adjusted so that each is judged at the level


def decide(
    bics: Mapping[str, float], run: Callable[[NestedPair, float], float], level: float, threshold_draws: str = "wild"
) -> Decision:
    """`bics` run from "none" to the largest model. `run(arrow, level)` gives a p-value to be judged at that level."""
    top, by_bic, pvalues, level = list(bics)[-1], sorted(bics, key=bics.__getitem__), {}, level + 1e-12
    first_draws = {"threshold": threshold_draws, "independent": "skewed"}

    def against_linear(kind: str) -> NestedPair:
        return "none", kind, first_draws.get(kind, "permuted")

    def rejects(arrow: NestedPair, own_level: float = level) -> bool:
        if arrow not in pvalues:
            pvalues[arrow] = run(arrow, own_level)
        return pvalues[arrow] <= own_level

    def stands(kind: str) -> bool:
        """Whether it beats the linear model, and no larger one beats it."""
        beats_linear = [against_linear(kind)]
        if kind == "independent" and rejects(against_linear("markov")):
            if rejects((kind, "markov", "resampled")):
                return False
            beats_linear.append(("none", kind, "permuted"))  # slopes that switch at random show here too
        return any(map(rejects, beats_linear)) and (kind == top or not rejects((kind, top, "resampled")))

    shares = {kind: share for kind, share in SHARES.items() if kind in bics}
    shares = {kind: share / sum(shares.values()) for kind, share in shares.items()}
    shares |= {by_bic[0]: _FAVOURITE_SHARE} if by_bic[0].endswith("(z)") else {}
    switches = any(rejects(against_linear(kind), 1 - (1 - level) ** share) for kind, share in shares.items())
    standing: list[str] = []
    for kind in [kind for kind in by_bic if switches and kind != "none"]:
        if standing and bics[kind] > bics[standing[0]] + AS_WELL:
            break
        if not any(map(stands, CONTAINS[kind][1:])) and stands(kind):
            standing.append(kind)

    # These tests share one null, so once it is rejected the others need no adjustment of their own (Shaffer).
    linear = min(1 - (1 - pvalues.get(against_linear(kind), 1)) ** (1 / share) for kind, share in shares.items())
    adjusted = {arrow: max(p, round(linear, 10)) if arrow[0] == "none" else p for arrow, p in pvalues.items()}
    if not switches:
        return Decision("none", ("none",), adjusted)
    return Decision(standing[0] if len(standing) == 1 else "undecided", tuple(standing), adjusted)
