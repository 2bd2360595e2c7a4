"""From the tests' p-values to one kind of switching."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxswitch.estimation.lattice import CONTAINS


class Decision(NamedTuple):
    verdict: str
    candidates: tuple[str, ...]  # the smallest models that were not rejected


def decide(top: str, gaussian: float, resampled: float, against_top: Mapping[str, float], level: float) -> Decision:
    """`gaussian` and `resampled` test no switching against `top`; `against_top` tests each other model."""
    if resampled > level:
        verdict = "none" if gaussian > level else "independent"
        return Decision(verdict, (verdict,))
    standing = [kind for kind, pvalue in against_top.items() if pvalue > level]
    smallest = tuple(kind for kind in standing if not set(CONTAINS[kind]) & set(standing)) or (top,)
    return Decision(smallest[0] if len(smallest) == 1 else "undecided", smallest)
