"""What an estimator may accept, how hard it looks, and what it returns."""

from enum import IntEnum
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import Stopping
from jaxswitch.core.numerics.multistart import Starts
from jaxswitch.core.numerics.optax_descent import Optimiser
from jaxswitch.core.runtime.arrays import Array

# One fit that a person will read, one of thousands, or one of the many inside each bootstrap draw of a batch.
# The LR test of one sample fits it as "tested", and its draws as "light", or if that misses, "batch" or "deep".
Effort = Literal["single", "batch", "test", "tested", "light", "deep"]

_TOLERANCES = {"single": 1e-8, "tested": 1e-8, "batch": 1e-7, "test": 1e-6, "light": 1e-3, "deep": 1e-4}
EM_STEPS = {"auto": 4, "em": 2**30, "bfgs": 1}


class Status(IntEnum):
    """An optimum of a higher tier wins whatever the log-likelihoods."""

    COLLAPSED = 0  # a regime is too rare, or a sharp threshold lies in the trimmed tails
    EQUAL_REGIMES = 1
    ON_VARIANCE_BOUND = 2
    INTERIOR = 3


class Settings(NamedTuple):
    starts: Starts
    stopping: Stopping
    cuts: Array | int  # how many tuples of thresholds may be tried
    scanned_rows: Array | int  # how many rows may be read in all, where each tuple needs a pass over the sample
    climbed_rows: Array | int  # the same, where each needs a climb
    trim: Array | float
    variance_ratio: Array | float
    optimiser_steps: Array | int
    alike: Array | bool  # whether the block repeats one sample
    exact_starts: Array | bool  # whether the user set their number
    optimiser: Optimiser | None = None


class Estimate(NamedTuple):
    model: Switching
    loglik: Array
    converged: Array
    status: Array
    starts: Array
    agreed: Array  # how many starts reached this optimum
    highest: Array  # the best log-likelihood met in any tier
    counts: Array  # (regime,): expected observations
    exhaustive: Array  # whether every threshold was tried
    sharp: Any = None  # (row,): whether z decides the next regime with certainty
    natural: Natural | None = None
    active_bounds: Any = None  # for each entry of the model's vector: -1 on its lower bound, 1 on its upper one, else 0


class Options(NamedTuple):
    effort: Effort = "batch"
    starts: int | None = None
    method: Any = "auto"  # a key of EM_STEPS, or an optax optimiser
    trim: float = 0.15
    variance_ratio: float = 1e-3
    steps: int | None = None

    @property
    def single(self) -> bool:
        return self.effort in ("single", "tested")


def _starts(model: Switching, length: int, options: Options) -> Starts:
    with_z, others = model.regimes.uses_z, model.k - 1
    single = options.single
    if options.starts is not None or model.k == 1:
        return Starts(options.starts or 1, 0, options.starts or 1)
    if not isinstance(options.method, str):
        return Starts(16, 0, 16)
    if starts := model.regimes.search_size(single, length, model.has_fixed(model.mean, model.family)):
        return starts
    if single:
        # Rare regimes, tight clusters and sharp limits have small basins, so cheap starts are spent freely.
        first, agree, most = (
            (128, 300, 1024) if with_z or others > 1 else (32, 200 if model.family.switches else 64, 512)
        )
        if (
            options.effort == "tested" and with_z
        ):  # a handful agree on a sharp limit, which has been searched for anyway
            agree = 12
        cost = max(length * model.chain.count / model.k / 600, 1) * max(model.k / 5, 1) ** 2
        fewest = 24 if length < 2_000 else 8 if length < 20_000 else 2
        first, agree, most = (max(int(count / cost), fewest) for count in (first, agree, most))
        if model.mean.memory:
            agree = max(7, 64 // model.states)
        return Starts(first, agree, max(most, 8 * fewest), eager=True, majority=0.5)
    if options.effort == "light":  # the first starts of a model with z are its submodels and their softened forms
        count = others**2 * (5 + 3 * (model.regimes.rows > 1) if with_z else 3 + 2 * (model.regimes.rows > 1))
        return Starts(count, 0, count)
    if options.effort == "deep":
        return Starts(others * 96, 0, others * 96)
    if options.effort == "test":
        return Starts(others * 8, 6, others * 16) if with_z else Starts(others * 3, 6, others * 24)
    most = min(others, 4) * 96
    return Starts(others * 12, 12, most) if with_z else Starts(others * 3, 10, most)


def settings_for(model: Switching, length: int, options: Options) -> Settings:
    """Given a number of starts, a batch is searched just as a single sample is."""
    effort, method = options.effort if options.starts is None else "single", options.method
    single = effort in ("single", "tested")
    tolerance = _TOLERANCES[effort] * max(1.0, length / 1000)
    stopping = Stopping(1, 1, 1e-6 * max(1.0, length / 1000))
    if isinstance(method, str):
        stopping = Stopping(
            EM_STEPS[method], options.steps or (5000 if method == "em" else 400 if single else 200), tolerance
        )
    settings = Settings(
        _starts(model, length, options),
        stopping,
        cuts=max(length + 1, 4_000_000 if single else 200_000),
        scanned_rows=20_000_000 if single else 300_000 if effort == "deep" else 30_000,
        climbed_rows=20_000_000 if single else 500_000,
        trim=float(options.trim),
        variance_ratio=float(options.variance_ratio),
        optimiser_steps=options.steps or 2000,
        alike=options.single,
        exact_starts=options.starts is not None,
    )
    # As arrays these are traced, so that changing one compiles nothing.
    return jax.tree.map(np.asarray, settings)._replace(optimiser=None if isinstance(method, str) else Optimiser(method))
