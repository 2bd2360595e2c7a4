"""Latent regimes: many starts, the sharp limits, and the rules for which optimum may win."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.expectation import blank_tally, evaluate, within_bounds
from jaxswitch.estimation.hysteresis import best_hysteresis
from jaxswitch.estimation.nesting import SHARP
from jaxswitch.estimation.settings import Estimate, Settings, Tier
from jaxswitch.estimation.starts import Whitened, softened, start
from jaxswitch.estimation.thresholds import at_rows
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.climb import Climb
from jaxswitch.numerics.loops import add, largest, time_sum
from jaxswitch.numerics.multistart import Best, Problem, search
from jaxswitch.parts.gaussian import LOG_ROOT_TWO_PI
from jaxswitch.parts.regimes import Latent
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

_NO_DOUBT = 2e-3  # fewer expected moves against the odds than this, and a row is at its sharp limit
_SOFTENED_SLOPES = (2.0, 8.0, 40.0)


class _Data(NamedTuple):
    sample: Sample
    seed: Array
    seeded: Array | None  # (start, parameter, sample): points to try before any guess
    whitened: Whitened | None


def sharp_rows(regimes: Latent) -> Array:
    """(row, ...), for a model in standard units."""
    return (largest(largest(jnp.abs(regimes.index), 2), 1) > SHARP) & regimes.uses_z


def _linear_loglik(nobs: Array) -> Array:
    return -nobs * (LOG_ROOT_TWO_PI + 0.5)


def _review(like: Switching, settings: Settings, sample: Sample, lanes: Climb) -> tuple[Array, Array]:
    """Send rows that have become certain to their limit, and rank each lane's optimum."""
    model, nobs, point = like.with_vector(lanes.point), sample.mask.sum(0), lanes.point
    regimes = model.regimes
    assert isinstance(regimes, Latent)
    allowed = (lanes.notes.counts >= like.mean.switching_count + 2 - 1e-6).all(0)
    if regimes.uses_z:
        sharp = sharp_rows(regimes)
        certain = (lanes.notes.doubt < _NO_DOUBT) & (lanes.notes.counts.min(0) > 0.5) & ~sharp
        index = regimes.index * jnp.where(certain, 10 * SHARP, 1)[:, None, None]
        point = Switching(dataclasses.replace(regimes, index=index), model.mean, model.family).vector

        def choices(period: tuple[Array, Array]) -> Array:
            weights = regimes.log_weights(period[0])
            return (weights == largest(weights, 1)[:, None]) * period[1]

        if regimes.centre is None:
            chosen = time_sum(choices, (sample.z, sample.mask))
            trimmed = (chosen > 0) & (chosen < settings.trim * nobs - 1e-9)
            allowed &= ~(trimmed.any(1) & sharp).any(0)
    tier = jnp.where(model.family.ratio <= settings.variance_ratio * 1.0001, Tier.ON_VARIANCE_BOUND, Tier.INTERIOR)
    by_regime = (model.mean.switching, model.mean.ar, model.family.log_sigma[:, None])
    distance = sum(add(add(jnp.abs(values - values[:1]))) for values in by_regime)
    tier = jnp.where((lanes.value < _linear_loglik(nobs) + 1e-4) | (distance < 0.02), Tier.EQUAL_REGIMES, tier)
    return point, jnp.where(allowed, tier, Tier.COLLAPSED)


def _seeded(like: Switching, sample: Sample, settings: Settings, submodels: list[Switching]) -> list[Array]:
    """Each submodel's optimum and the best hysteresis, then gentler versions of those that may be sharp."""
    # With autoregressive errors the fit with equal regimes has no closed form; this start climbs to it.
    points = [jnp.zeros_like(like.vector)] * (like.mean.memory > 0) + [model.vector for model in submodels]
    if not like.regimes.uses_z:
        return points
    if like.regimes.rows == 2:
        points.append(best_hysteresis(like, sample, settings))
    model = like.with_vector(points[-1])
    assert isinstance(model.regimes, Latent)
    for slope in _SOFTENED_SLOPES:
        points.append(Switching(softened(model.regimes, slope), model.mean, model.family).vector)
    return points


def _width(like: Switching, length: int, samples: int) -> int:
    """As many lanes as keep one evaluation in the processor's cache."""
    lanes = 2 ** int(np.log2(max(1, 32_768 // (length * like.states))))
    fewest = 16 if length < 2_000 else 8 if length < 20_000 else 2
    return int(np.clip(lanes, fewest, 32 if samples == 1 else 64))


def ordered(model: Switching, sample: Sample) -> Switching:
    """Number the regimes of a standardised model: along z if it alone drives them, else by mean, else by variance."""
    regimes = model.regimes
    assert isinstance(regimes, Latent)
    if regimes.uses_z and regimes.rows == 1:
        key = jnp.pad(add(regimes.slopes[0], 1), ((1, 0), (0, 0)))
    elif any(model.mean.switches):
        average = time_sum(lambda row: row[0] * row[1], (sample.x, sample.mask))
        key = add(model.mean.coefficients * average, 1)
    else:
        key = model.family.log_sigma if model.family.switches else add(model.mean.ar, 1)
    return model.reordered(jnp.argsort(key, axis=0))


def fit_latent(
    like: Switching, sample: Sample, wanted: Array, seed: Array, settings: Settings, submodels: list[Switching]
) -> Estimate:
    """Fit a block of standardised samples. `submodels` are already points of this model."""
    length, samples = sample.y.shape
    points, width = _seeded(like, sample, settings, submodels), _width(like, length, samples)

    def first_point(data: _Data, number: Array, incumbent: Array) -> Array:
        guessed = start(like, data.sample, data.seed, jnp.maximum(number - len(points), 0), incumbent, data.whitened)
        return (
            guessed if data.seeded is None else jnp.where(number < len(points), at_rows(data.seeded, number), guessed)
        )

    problem = Problem(
        _Data(
            sample, seed, jnp.stack(points) if points else None, Whitened.of(like, sample) if like.mean.memory else None
        ),
        blank_tally(like, width),
        first_point,
        lambda data, point: evaluate(like, settings.variance_ratio, data.sample, point),
        lambda data, lanes: _review(like, settings, data.sample, lanes),
        Tier.INTERIOR,
    )
    # In standard units the zero vector is the linear fit, shared by equal regimes.
    linear = _linear_loglik(sample.mask.sum(0))
    zero, tier = jnp.zeros((len(like.vector), samples)), jnp.full(samples, int(Tier.EQUAL_REGIMES))
    fallback = Best(zero, linear, tier, jnp.ones(samples, bool), 0 * tier)
    best, starts, highest = search(problem, fallback, wanted, settings.starts, settings.stopping, width)
    model = within_bounds(like.with_vector(best.point), settings.variance_ratio)
    unused = jnp.zeros((like.regimes.rows, samples), bool)
    return Estimate(
        model, best.value, best.converged, best.tier, starts, best.agreed, highest, unused, jnp.ones(samples, bool)
    )
