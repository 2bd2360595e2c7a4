"""When to stop drawing, and the exact p-value of a test that did.

Under the null the statistic is exchangeable with its draws, so the count of those that exceed it follows
Pólya's urn, whatever the model. The p-value is the urn's chance of an outcome at least as extreme, where a
stop for too few exceedances is more extreme than any later outcome (Armitage's stagewise order).
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.special

_LOOKS = (24, 49, 99, 199, 399, 799, 1599)
# The most that a stop may leave to chance: that the remaining draws would have turned the decision.
_RISK_OF_REJECTING, _RISK_OF_ACCEPTING = 0.03, 0.01


class EarlyStop(NamedTuple):
    """Stop once all the draws would almost surely give a p-value of at most `low`, or above `high`."""

    low: float
    high: float
    min_draws: int = 0  # draws before the first look


class Look(NamedTuple):
    draws: int
    min_draws: int  # drawing goes on with this many exceedances,
    most: int  # and up to this many
    chances: np.ndarray  # of reaching this look with 0, 1, ... exceedances, under the null
    before: float  # the chance of an earlier stop with too few


def _further(exceeding: np.ndarray, made: int, more: int, most: int) -> np.ndarray:
    """(count so far, total count up to `most`): the beta-binomial chances after `more` draws."""
    so_far = exceeding[:, None]
    added = np.arange(most + 1) - so_far
    possible, added, beta = (added >= 0) & (added <= more), np.clip(added, 0, more), scipy.special.betaln
    ways = -np.log(more + 1) - beta(added + 1, more - added + 1)
    odds = beta(so_far + added + 1, made - so_far + more - added + 1) - beta(so_far + 1, made - so_far + 1)
    return np.exp(ways + odds) * possible


@functools.lru_cache(64)
def looks(rule: EarlyStop | None, reps: int) -> tuple[Look, ...]:
    """The last is at `reps`. Asking for many draws puts off the first, so that p-values stay fine."""
    found, going, chances, made, before = [], np.zeros(1, int), np.ones(1), 0, 0.0
    for draws in [n for n in _LOOKS if rule and max(rule.min_draws, reps // 40) <= n < reps]:
        counts, chances = np.arange(draws + 1), chances @ _further(going, made, draws - made, draws)
        low, high = (int(level * (reps + 1) + 1e-9) for level in rule[:2])  # ty: ignore
        final = _further(counts, draws, reps - draws, high)
        going = counts[(final[:, :low].sum(1) < 1 - _RISK_OF_REJECTING) & (final[:, :high].sum(1) > _RISK_OF_ACCEPTING)]
        if not len(going):  # so few draws can never reject
            return (Look(reps, 0, reps, np.full(reps + 1, 1 / (reps + 1)), 0.0),)
        found.append(Look(draws, going[0], going[-1], chances, before))
        before, chances, made = before + chances[: going[0]].sum(), chances[going], draws
    return (*found, Look(reps, 0, reps, chances @ _further(going, made, reps - made, reps), before))


def pvalues(rule: EarlyStop | None, reps: int, made: np.ndarray, exceeding: np.ndarray) -> np.ndarray:
    """At the first look, and so without a rule, this is (1 + exceeding) / (1 + made)."""
    found = (1 + exceeding) / (1 + made)
    for look in looks(rule, reps)[1:] if rule else ():
        here = made == look.draws
        found[here] = np.minimum(look.before + look.chances.cumsum()[exceeding[here]], 1).round(12)
    return found
