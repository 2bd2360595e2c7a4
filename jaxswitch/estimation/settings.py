"""What an estimator may accept, how hard it looks, and what it returns."""

from enum import IntEnum
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxswitch.numerics.climb import Stopping
from jaxswitch.numerics.multistart import Starts
from jaxswitch.parts.regimes import Latent
from jaxswitch.parts.switching import Switching

EM_STEPS = {"auto": 4, "em": 2**30, "bfgs": 1}


class Tier(IntEnum):
    """An optimum of a higher tier wins whatever the log-likelihoods."""

    COLLAPSED = 0  # a regime is too rare, or a sharp threshold lies in the trimmed tails
    EQUAL_REGIMES = 1
    ON_VARIANCE_BOUND = 2
    INTERIOR = 3


class Settings(NamedTuple):
    starts: Starts
    stopping: Stopping
    cuts: Array | int  # how many tuples of thresholds may be tried
    costly_cuts: Array | int  # the same, where each tuple needs a pass over the sample
    trim: Array | float
    variance_ratio: Array | float


class Estimate(NamedTuple):
    model: Switching
    loglik: Array
    converged: Array
    tier: Array
    starts: Array
    agreed: Array  # how many starts reached this optimum
    highest: Array  # the best log-likelihood met in any tier
    sharp: Array  # (row,): whether z decides the next regime with certainty
    exhaustive: Array  # whether every threshold was tried


def settings_for(
    model: Switching,
    length: int,
    *,
    thorough: bool = False,
    starts: int | None = None,
    method: str = "auto",
    trim: float = 0.15,
    variance_ratio: float = 1e-3,
) -> Settings:
    """Default effort: `thorough` for one fit that a person will read, lighter for a batch."""
    with_z = isinstance(model.regimes, Latent) and model.regimes.uses_z
    if starts is not None:
        plan = Starts(starts, 0, starts)
    elif model.k == 1:
        plan = Starts(1, 0, 1)
    elif thorough:
        # Long samples have fewer rival optima, and each start costs more.
        first = int(np.clip(400_000 // (length * model.states // model.k), 4, 32))
        first *= (model.k - 1) ** 2 * (8 if with_z else 1)
        plan = Starts(min(first, 512), min(first, 32), min(16 * first, 2048))
    else:
        first = (model.k - 1) * (12 if with_z else 3)
        plan = Starts(first, first, 4 * first if with_z else 16 * first)
    tolerance = (1e-9 if thorough else 1e-7) * max(1.0, length / 1000)
    stopping = Stopping(EM_STEPS[method], 5000 if method == "em" else 400 if thorough else 200, tolerance)
    cuts = max(length + 1, 4_000_000 if thorough else 200_000)
    costly_cuts = max(64, (20_000_000 if thorough else 30_000) // length)
    # As arrays these are traced, so that changing one compiles nothing.
    return jax.tree.map(np.asarray, Settings(plan, stopping, cuts, costly_cuts, float(trim), float(variance_ratio)))
