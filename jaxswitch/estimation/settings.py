"""What an estimator may accept, how hard it looks, and what it returns."""

from enum import IntEnum
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxswitch.numerics.arrays import Array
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
    single = options.effort == "single"
    if options.starts is not None or model.k == 1:
        return Starts(options.starts or 1, 0, options.starts or 1, single)
    if single:
        # Rare regimes, tight clusters and sharp limits have small basins, so cheap starts are spent freely.
        first, agree, most = (
            (128, 200, 1024) if with_z or others > 1 else (32, 200 if model.family.switches else 64, 512)
        )
        cost = max(length * model.states / model.k / 600, 1)
        fewest = 24 if length < 2_000 else 8 if length < 20_000 else 2
        first, agree, most = (max(int(count / cost), fewest) for count in (first, agree, most))
        if model.mean.memory:
            agree = max(7, 64 // model.states)
        return Starts(first, agree, max(most, 8 * fewest), eager=True, majority=0.5)
    if options.effort == "test":
        return Starts(others * 8, 6, others * 16) if with_z else Starts(others * 3, 6, others * 24)
    return Starts(others * 12, 12, others * 96) if with_z else Starts(others * 3, 10, others * 96)


def settings_for(model: Switching, length: int, options: Options) -> Settings:
    single = options.effort == "single"
    tolerance = {"single": 1e-8, "batch": 1e-7, "test": 1e-6}[options.effort] * max(1.0, length / 1000)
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
