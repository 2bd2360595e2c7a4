"""Choosing one kind of switching from the p-values of nested tests. A test is run only when the choice needs it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

# The kinds of switching that each kind contains.
_CONTAINS = {
    "independent": (),
    "markov": ("independent",),
    "threshold": (),
    "independent(z)": ("independent", "threshold"),
    "markov(z)": ("independent", "markov", "threshold", "independent(z)"),
}

PairKey = tuple[str, str, str]  # the null, the alternative and the kind of draws

# Šidák's shares of the level, for the tests that may reject the linear model, the cheapest first.
SHARES = {"threshold": 0.2, "markov": 0.4, "independent": 0.4}
_FAVOURITE_SHARE = 0.1  # for a larger model, which is tried only if it has the lowest BIC
NEGLIGIBLE_BIC_GAP = 2.0  # a gap in BIC that Kass and Raftery call not worth more than a bare mention


class Decision(NamedTuple):
    """The chosen kind of switching, and the evidence for it."""

    verdict: str  # a kind of switching, "none" or "undecided"
    candidates: tuple[str, ...]  # of the smallest models not rejected, those with about the lowest BIC
    pvalues: dict[PairKey, float]  # of the tests that were run, adjusted so that each is judged at the level


def decide(
    bics: Mapping[str, float],
    run: Callable[[PairKey, float], float],
    level: float,
    threshold_draws: str = "wild",
    mixture_draws: str = "skewed",
    resamples: bool = True,
) -> Decision:
    """Choose the kind of switching, at the given `level`.

    `bics` holds each kind's BIC, from "none" to the largest model. `run(pair, level)` returns the p-value of a
    nested pair, which will be compared with that level. The two kinds of draws are for the linear model's tests against
    a threshold and against independent switching. Unless the family `resamples`, the second kind serves against
    any latent regimes, and all other draws are parametric.
    """
    largest, by_bic, pvalues, level = list(bics)[-1], sorted(bics, key=bics.__getitem__), {}, level + 1e-12
    first_draws = {"threshold": threshold_draws if resamples else "parametric", "independent": mixture_draws}
    permuted, resampled = ("permuted", "resampled") if resamples else (mixture_draws, "parametric")

    def against_linear(kind: str) -> PairKey:
        return "none", kind, first_draws.get(kind, permuted)

    def rejects(pair: PairKey, test_level: float = level) -> bool:
        if pair not in pvalues:
            pvalues[pair] = run(pair, test_level)
        return pvalues[pair] <= test_level

    def survives(kind: str) -> bool:
        """Whether the linear model is rejected against this kind, and this kind is not against a larger one."""
        beats_linear = [against_linear(kind)]
        if kind == "independent" and rejects(against_linear("markov")):
            if rejects((kind, "markov", resampled)):
                return False
            beats_linear.append(("none", kind, permuted))  # slopes that switch at random show here too
        return any(map(rejects, beats_linear)) and (kind == largest or not rejects((kind, largest, resampled)))

    shares = {kind: share for kind, share in SHARES.items() if kind in bics}
    shares = {kind: share / sum(shares.values()) for kind, share in shares.items()}
    if by_bic[0].endswith("(z)"):
        shares[by_bic[0]] = _FAVOURITE_SHARE
    switches = any(rejects(against_linear(kind), 1 - (1 - level) ** share) for kind, share in shares.items())
    survivors: list[str] = []
    for kind in [kind for kind in by_bic if switches and kind != "none"]:
        if survivors and bics[kind] > bics[survivors[0]] + NEGLIGIBLE_BIC_GAP:
            break
        if not any(map(survives, _CONTAINS[kind])) and survives(kind):
            survivors.append(kind)

    # These tests share one null, so once it is rejected the others need no further adjustment (Shaffer).
    linear = min(1 - (1 - pvalues.get(against_linear(kind), 1)) ** (1 / share) for kind, share in shares.items())
    adjusted = {pair: max(p, round(linear, 10)) if pair[0] == "none" else p for pair, p in pvalues.items()}
    if not switches:
        return Decision("none", ("none",), adjusted)
    return Decision(survivors[0] if len(survivors) == 1 else "undecided", tuple(survivors), adjusted)
