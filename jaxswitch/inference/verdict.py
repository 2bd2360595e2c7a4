"""From the tests' p-values to one kind of switching."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxswitch.estimation.nodes import CONTAINS


class Decision(NamedTuple):
    verdict: str
    candidates: tuple[str, ...]  # the smallest models that were not rejected


def mixture_level(level: float, reps: int) -> float:
    """The test against a mixture is a second chance to find switching, so it gets a lower level if the draws allow."""
    return max(0.6 * level + 1e-12, 1 / (reps + 1))


def decide(kinds: Sequence[str], pvalue: Callable[[str, str, str], float], level: float, reps: int) -> Decision:
    """`kinds` run from "none" to the largest. `pvalue(null, alternative, draws)` is asked only what matters."""
    top, standing = kinds[-1], []
    if pvalue("none", top, "permuted") > level:
        verdict = "none" if pvalue("none", "independent", "gaussian") > mixture_level(level, reps) else "independent"
        return Decision(verdict, (verdict,))
    for kind in kinds[1:-1]:
        if not set(CONTAINS[kind]) & set(standing) and pvalue(kind, top, "resampled") > level:
            standing.append(kind)
    return Decision("undecided" if len(standing) > 1 else [*standing, top][0], tuple(standing or [top]))
