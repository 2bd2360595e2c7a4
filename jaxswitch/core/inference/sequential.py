"""Early stopping of a bootstrap test, and the exact p-value of a test that stopped.

Under the null the statistic is exchangeable with its draws, so the number of draws that exceed it follows
Pólya's urn, whatever the model. The p-value is the urn's probability of an outcome at least as extreme, where a
stop for too few exceedances is more extreme than any later outcome (Armitage's stagewise order).
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.special

_LOOKS = (24, 49, 99, 199, 399, 799, 1599)
# At a stop, the largest probability allowed that the remaining draws would have reversed the decision.
_RISK_OF_REJECTING, _RISK_OF_ACCEPTING = 0.03, 0.01


class EarlyStop(NamedTuple):
    """Stop once all the draws would almost surely give a p-value of at most `low`, or above `high`."""

    low: float
    high: float
    min_draws: int = 0  # draws before the first look


class Look(NamedTuple):
    """An interim analysis. Drawing goes on if the exceedances number from `min_exceeding` to `max_exceeding`."""

    draws: int
    min_exceeding: int
    max_exceeding: int
    probabilities: np.ndarray  # of reaching this look with 0, 1, ... exceedances, under the null
    stopped_before: float  # the probability of an earlier stop for too few exceedances


def _beta_binomial(exceeding: np.ndarray, made: int, more: int, most: int) -> np.ndarray:
    """The probabilities of 0 to `most` exceedances in all, after `more` draws beyond those `made`.

    There is a row for each count so far in `exceeding`.
    """
    so_far = exceeding[:, None]
    added = np.arange(most + 1) - so_far
    possible, added, beta = (added >= 0) & (added <= more), np.clip(added, 0, more), scipy.special.betaln
    log_ways = -np.log(more + 1) - beta(added + 1, more - added + 1)
    log_ratio = beta(so_far + added + 1, made - so_far + more - added + 1) - beta(so_far + 1, made - so_far + 1)
    return np.exp(log_ways + log_ratio) * possible


@functools.lru_cache(64)
def looks(rule: EarlyStop | None, reps: int) -> tuple[Look, ...]:
    """The interim analyses, the last at `reps`. A large `reps` delays the first, to keep p-values precise."""
    schedule, continuing, probabilities, made, stopped_before = [], np.zeros(1, int), np.ones(1), 0, 0.0
    for draws in [n for n in _LOOKS if rule and max(rule.min_draws, reps // 40) <= n < reps]:
        counts, probabilities = (
            np.arange(draws + 1),
            probabilities @ _beta_binomial(continuing, made, draws - made, draws),
        )
        low, high = (int(level * (reps + 1) + 1e-9) for level in rule[:2])  # ty: ignore
        final = _beta_binomial(counts, draws, reps - draws, high)
        may_not_reject = final[:, :low].sum(1) < 1 - _RISK_OF_REJECTING
        may_not_accept = final[:, :high].sum(1) > _RISK_OF_ACCEPTING
        continuing = counts[may_not_reject & may_not_accept]
        if not len(continuing):  # so few draws can never reject
            return (Look(reps, 0, reps, np.full(reps + 1, 1 / (reps + 1)), 0.0),)
        schedule.append(Look(draws, continuing[0], continuing[-1], probabilities, stopped_before))
        stopped_before, probabilities, made = (
            stopped_before + probabilities[: continuing[0]].sum(),
            probabilities[continuing],
            draws,
        )
    return (
        *schedule,
        Look(reps, 0, reps, probabilities @ _beta_binomial(continuing, made, reps - made, reps), stopped_before),
    )


def pvalues(rule: EarlyStop | None, reps: int, made: np.ndarray, exceeding: np.ndarray) -> np.ndarray:
    """Each sample's exact p-value. At the first look, and so without a rule, it is (1 + exceeding) / (1 + made)."""
    pvalue = (1 + exceeding) / (1 + made)
    for look in looks(rule, reps)[1:] if rule else ():
        stopped_here = made == look.draws
        pvalue[stopped_here] = np.minimum(
            look.stopped_before + look.probabilities.cumsum()[exceeding[stopped_here]], 1
        ).round(12)
    return pvalue
