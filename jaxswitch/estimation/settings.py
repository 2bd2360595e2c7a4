"""What an estimator may accept, how hard it looks, and what it returns."""

from enum import IntEnum
from typing import Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxswitch.numerics.climb import Stopping
from jaxswitch.numerics.multistart import Starts
from jaxswitch.parts.natural import Natural
from jaxswitch.parts.switching import Switching

# One fit that a person will read, one of thousands, or one of the many inside each bootstrap draw.
Effort = Literal["single", "batch", "test"]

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
    natural: Natural | None = None


class Options(NamedTuple):
    effort: Effort = "batch"
    starts: int | None = None
    method: str = "auto"
    trim: float = 0.15
    variance_ratio: float = 1e-3


def _starts(model: Switching, length: int, options: Options) -> Starts:
    with_z, others = model.regimes.uses_z, model.k - 1
    if options.starts is not None:
        return Starts(options.starts, 0, options.starts)
    if options.effort == "single":
        # Long samples have fewer rival optima, and each start costs more.
        first = int(np.clip(40_000 // (length * model.states // model.k), 16 if length < 20_000 else 4, 32))
        first *= others**2 * (8 if with_z else 1)
        return Starts(min(first, 512), min(first // 2, 32), min(16 * first, 2048))
    first = others * (12 if with_z else 3)
    if options.effort == "test":
        return Starts(first, 2, 2 * first)
    return Starts(first, first, 4 * first if with_z else 16 * first)


def settings_for(model: Switching, length: int, options: Options) -> Settings:
    single = options.effort == "single"
    tolerance = (1e-9 if single else 1e-7) * max(1.0, length / 1000)
    steps = 5000 if options.method == "em" else 400 if single else 200
    settings = Settings(
        _starts(model, length, options),
        Stopping(EM_STEPS[options.method], steps, tolerance),
        cuts=max(length + 1, 4_000_000 if single else 200_000),
        costly_cuts=max(64, (20_000_000 if single else 30_000) // length),
        trim=float(options.trim),
        variance_ratio=float(options.variance_ratio),
    )
    # As arrays these are traced, so that changing one compiles nothing.
    return jax.tree.map(np.asarray, settings)
