"""From the tests' p-values to one kind of switching. A test is run only when the decision needs it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxswitch.estimation.nodes import CONTAINS

Arrow = tuple[str, str, str]  # the null, the alternative and the kind of draws

# Šidák's shares of the level, for the tests that may reject the linear model, the cheapest first.
SHARES = {"threshold": 0.2, "markov": 0.4, "independent": 0.4}
_FAVOURITE_SHARE = 0.1  # for a larger model, which is tried only if it has the lowest BIC


class Decision(NamedTuple):
    verdict: str
    candidates: tuple[str, ...]  # the smallest models that beat the linear one and that no test rejects
    pvalues: dict[Arrow, float]  # of the tests that were run, adjusted so that each is judged at the level


def decide(
    kinds: Sequence[str],
    run: Callable[[Arrow, float], float],
    level: float,
    threshold_draws: str = "wild",
    favourite: str = "none",
) -> Decision:
    """`kinds` run from "none" to the largest. `run(arrow, level)` gives a p-value that will be judged at that level."""
    top, pvalues, level = kinds[-1], {}, level + 1e-12
    first_draws = {"threshold": threshold_draws, "independent": "skewed"}

    def against_linear(kind: str) -> Arrow:
        return "none", kind, first_draws.get(kind, "permuted")

    def rejects(arrow: Arrow, own_level: float = level) -> bool:
        if arrow not in pvalues:
            pvalues[arrow] = run(arrow, own_level)
        return pvalues[arrow] <= own_level

    def decision(verdict: str, candidates: Sequence[str]) -> Decision:
        # These tests share one null, so once it is rejected the others need no adjustment of their own (Shaffer).
        linear = min(1 - (1 - pvalues.get(against_linear(kind), 1)) ** (1 / share) for kind, share in shares.items())
        adjusted = {arrow: max(p, round(linear, 10)) if arrow[0] == "none" else p for arrow, p in pvalues.items()}
        return Decision(verdict, tuple(candidates), adjusted)

    def stands(kind: str) -> bool:
        beats_linear = [against_linear(kind)]
        if kind == "independent" and rejects(against_linear("markov")):
            if rejects((kind, "markov", "resampled")):
                return False
            beats_linear.append(("none", kind, "permuted"))  # slopes that switch at random show here too
        return any(map(rejects, beats_linear)) and (kind == top or not rejects((kind, top, "resampled")))

    shares = {kind: share for kind, share in SHARES.items() if kind in kinds}
    shares = {kind: share / sum(shares.values()) for kind, share in shares.items()}
    shares |= {favourite: _FAVOURITE_SHARE} if favourite.endswith("(z)") else {}
    if not any(rejects(against_linear(kind), 1 - (1 - level) ** share) for kind, share in shares.items()):
        return decision("none", ["none"])
    standing: list[str] = []
    for kind in kinds[1:]:
        if not set(CONTAINS[kind]) & set(standing) and stands(kind):
            standing.append(kind)
    return decision(standing[0] if len(standing) == 1 else "undecided", standing)
