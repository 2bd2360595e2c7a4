"""The estimator's options, the search settings that follow from them, and its result."""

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

# How hard the estimator searches:
#   single  one fit that a person will read
#   batch   one of thousands of fits
#   test    one of the many fits inside each bootstrap draw of a batch
#   tested  the observed sample, in the LR test of one sample
#   light   the bootstrap draws of that test, which go on to "batch" if this search misses optima
#   deep    the same draws, if "batch" misses too
Effort = Literal["single", "batch", "test", "tested", "light", "deep"]

_TOLERANCES = {"single": 1e-8, "tested": 1e-8, "batch": 1e-7, "test": 1e-6, "light": 1e-3, "deep": 1e-4}
VARIANCE_DOMINANCE = {None: 4.0, "mean": np.inf, "variance": 0.0}
EM_STEPS = {"auto": 4, "em": 2**30, "bfgs": 1}


class Status(IntEnum):
    """The kind of optimum that a fit reached. A higher status is preferred, whatever the log-likelihoods.

    Attributes:
        COLLAPSED: A regime has too few observations, or a sharp threshold lies in the trimmed tails of z.
        EQUAL_REGIMES: The regimes do not differ, so the fit is no better than one without switching.
        ON_VARIANCE_BOUND: The ratio of the smallest regime variance to the largest is at its lower bound.
        INTERIOR: None of these applies.
    """

    COLLAPSED = 0
    EQUAL_REGIMES = 1
    ON_VARIANCE_BOUND = 2
    INTERIOR = 3


class Settings(NamedTuple):
    """The bounds and budgets that the compiled estimator reads. `settings_for` derives them from `Options`."""

    starts: Starts
    stopping: Stopping
    cuts: Array | int  # how many tuples of thresholds may be tried
    scanned_rows: Array | int  # how many rows may be read in all, when each tuple needs a pass over the sample
    optimised_rows: Array | int  # the same budget, when each tuple needs a numerical optimisation
    trim: Array | float
    variance_ratio: Array | float
    optimiser_steps: Array | int  # how many steps a custom optimiser takes
    repeats_sample: Array | bool  # whether the block holds copies of one sample
    exact_starts: Array | bool  # whether the user set the number of starts
    variance_dominance: Array | float  # how far the variances must outweigh the means to order the regimes
    optimiser: Optimiser | None = None


class Estimate(NamedTuple):
    """A maximum-likelihood fit, and the diagnostics of the search for it.

    The shapes are those for one sample. A block of samples adds a last axis, and `vmap` a first one.

    Attributes:
        model: The fitted model.
        loglik: Its log-likelihood.
        converged: Whether the optimiser met its tolerance at a finite log-likelihood.
        status: The kind of optimum, as the integer value of a `Status`.
        starts: How many starts were run.
        agreed: How many of them reached this optimum.
        highest: The highest log-likelihood found, whatever its status.
        counts: The (regime,) expected numbers of observations.
        exhaustive: Whether every threshold was tried.
        sharp: For each row of the transition matrix, whether z decides the next regime with certainty.
        natural: The model's parameters on their natural scales, such as probabilities and variances.
        active_bounds: For each entry of the model's vector, -1 on its lower bound, 1 on its upper bound, otherwise 0.
    """

    model: Switching
    loglik: Array
    converged: Array
    status: Array
    starts: Array
    agreed: Array
    highest: Array
    counts: Array
    exhaustive: Array
    sharp: Any = None
    natural: Natural | None = None
    active_bounds: Any = None


class Options(NamedTuple):
    """The caller's choices for a fit. `core.fit` describes each of them."""

    effort: Effort = "batch"
    starts: int | None = None
    method: Any = "auto"  # a key of EM_STEPS, or an optax optimiser
    trim: float = 0.15
    variance_ratio: float = 1e-3
    steps: int | None = None
    order_by: str | None = None  # a key of VARIANCE_DOMINANCE

    @property
    def single(self) -> bool:
        return self.effort in ("single", "tested")


def _exactly(count: int) -> Starts:
    return Starts(first=count, agree=0, most=count)


def _single_fit_starts(model: Switching, length: int, effort: Effort) -> Starts:
    """The starts of a single fit: many where they are cheap, and fewer as the sample and the model grow.

    Rare regimes, tight clusters and sharp limits have small basins of attraction, which few starts find.
    """
    uses_z = model.regimes.uses_z
    if uses_z or model.k > 2:
        first, agree, most = 128, 300, 1024
    elif model.family.switches:
        first, agree, most = 32, 200, 512
    else:
        first, agree, most = 32, 64, 512
    if effort == "tested" and uses_z:
        # Only a handful of starts agree on a sharp limit, and it has had a separate search anyway.
        agree = 12

    cost = max(length * model.chain.count / model.k / 600, 1) * max(model.k / 5, 1) ** 2
    fewest = 24 if length < 2_000 else 8 if length < 20_000 else 2
    first, agree, most = (max(int(count / cost), fewest) for count in (first, agree, most))
    if model.mean.memory:
        agree = max(7, 64 // model.states)
    return Starts(first, agree, max(most, 8 * fewest), eager=True, majority=0.5)


def _batch_starts(model: Switching, effort: Effort) -> Starts:
    """The starts of each fit in a batch. Their number grows with the number of regimes beyond the first."""
    uses_z, is_markov, extra_regimes = model.regimes.uses_z, model.regimes.rows > 1, model.k - 1
    match effort:
        case "light" if uses_z:  # more, because the first starts go to the submodels and their softened forms
            return _exactly(extra_regimes**2 * (8 if is_markov else 5))
        case "light":
            return _exactly(extra_regimes**2 * (5 if is_markov else 3))
        case "deep":
            return _exactly(extra_regimes * 96)
        case "test" if uses_z:
            return Starts(first=extra_regimes * 8, agree=6, most=extra_regimes * 16)
        case "test":
            return Starts(first=extra_regimes * 3, agree=6, most=extra_regimes * 24)
        case _ if uses_z:
            return Starts(first=extra_regimes * 12, agree=12, most=min(extra_regimes, 4) * 96)
        case _:
            return Starts(first=extra_regimes * 3, agree=10, most=min(extra_regimes, 4) * 96)


def _garch_starts(model: Switching, length: int, effort: Effort) -> Starts:
    """The starts of a model whose family has a recursion. Its best optimum draws about one start in six."""
    more = (model.k - 1) * (2 if model.regimes.uses_z else 1)
    if effort in ("single", "tested"):
        first, agree, most = (max(int(more * count / max(length / 2600, 1)), 16) for count in (32, 16, 64))
        return Starts(first, agree, most, eager=True, patience=100.0)
    return Starts(6 * more, 11 * more, 24 * more, patience=100.0) if effort == "batch" else _batch_starts(model, effort)


def _starts(model: Switching, length: int, options: Options) -> Starts:
    """How many starts to run. The first case that applies decides."""
    if options.starts is not None:  # the user chose the number
        return _exactly(options.starts or 1)
    if model.k == 1:  # there are no regimes to guess, but a recursion can have several optima
        return Starts(16 if options.single else 3, agree=3, most=16) if model.is_stateful else _exactly(1)
    if not isinstance(options.method, str):  # a custom optimiser takes all its steps from every start, which is slow
        return _exactly(16)
    restricted = model.has_fixed(model.mean, model.family)
    if starts := model.regimes.search_size(options.single, length, restricted):  # the regime process has a rule
        return starts
    if model.family.is_recursive() and not model.is_custom:
        return _garch_starts(model, length, options.effort)
    if options.single:
        return _single_fit_starts(model, length, options.effort)
    return _batch_starts(model, options.effort)


def settings_for(model: Switching, length: int, options: Options) -> Settings:
    """The settings for fitting `model` to samples of `length` rows.

    If the user sets the number of starts, a batch is searched with the same tolerances and budgets as a single
    sample.
    """
    effort = options.effort if options.starts is None else "single"
    method, single = options.method, effort in ("single", "tested")
    length_factor = max(1.0, length / 1000)
    if isinstance(method, str):
        default_steps = 5000 if method == "em" else 400 if single else 200
        stopping = Stopping(EM_STEPS[method], options.steps or default_steps, _TOLERANCES[effort] * length_factor)
        if model.is_stateful and method == "auto":  # BHHH's metric is a good one, but beside an E-step it is costly
            every = 1 if not model.has_own_recursion else 10 if model.regimes.is_latent else 5
            # Coefficients often end at zero, and each digit of the tolerance then takes several more steps.
            tolerance = max(stopping.tolerance, 2e-6)
            stopping = Stopping(20 if every == 1 else 40, stopping.max_steps, tolerance, every)
    else:  # the custom optimiser does the work, and one step then checks its result
        stopping = Stopping(1, 1, 1e-6 * length_factor)
    settings = Settings(
        _starts(model, length, options),
        stopping,
        cuts=max(length + 1, 4_000_000 if single else 200_000),
        scanned_rows=20_000_000 if single else 300_000 if effort == "deep" else 30_000,
        optimised_rows=20_000_000 if single else 500_000,
        trim=float(options.trim),
        variance_ratio=float(options.variance_ratio),
        optimiser_steps=options.steps or 2000,
        repeats_sample=options.single,
        exact_starts=options.starts is not None,
        variance_dominance=VARIANCE_DOMINANCE[options.order_by],
    )
    # Arrays are traced, so a change of setting needs no new compilation.
    return jax.tree.map(np.asarray, settings)._replace(optimiser=None if isinstance(method, str) else Optimiser(method))
