"""A fitted submodel as a point of the larger model, with the same likelihood."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractRegimes
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.models.regimes.smooth import ABRUPT, SmoothTransition
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample, mean_and_spread
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading

SHARP = 1e5  # a standardised index beyond this stands for an infinite one


def sharp_slope(margin: Array, spread: Array | float) -> Array:
    """A slope that makes probabilities exactly 0 or 1 at `margin` from the threshold."""
    return jnp.maximum(1e3 / margin, 10 * SHARP / spread)


def sharp_rows(model: Switching) -> Array:
    """(row, ...): where z decides the regime, for a model in standard units."""
    regimes = model.regimes
    if isinstance(regimes, LatentRegimes) and regimes.uses_z:
        return largest(largest(jnp.abs(regimes.index), 2), 1) > SHARP
    if isinstance(regimes, SmoothTransition):
        return largest(regimes.log_gamma)[None] > ABRUPT
    return jnp.full((regimes.rows, *model.batch), isinstance(regimes, ThresholdRegimes))


def _limit(larger: AbstractRegimes, cuts: ThresholdRegimes, sample: Sample, bandwidth: Array | None) -> AbstractRegimes:
    """The rule whose probabilities are the thresholds' zeros and ones, or are blurred by `bandwidth`."""
    z, used = add(cuts.variable * sample.z, 1), sample.mask > 0
    spread, thresholds = mean_and_spread(z[:, None], sample.mask)[1][0], cuts.thresholds[:, None]
    below = jnp.where(used & (z <= thresholds), z, -jnp.inf).max(1)
    above = jnp.where(used & (z > thresholds), z, jnp.inf).min(1)

    def slope_for(margin: Array) -> Array:
        return sharp_slope(margin, spread) if bandwidth is None else jnp.ones_like(margin) / (bandwidth * spread)

    if isinstance(larger, SmoothTransition):
        log_gamma = 1.5 * ABRUPT - jnp.log(spread) + 0 * below
        return dataclasses.replace(larger, log_gamma=log_gamma, centres=0.5 * (above + below), variable=cuts.variable)
    assert isinstance(larger, LatentRegimes)
    if larger.centre is not None:
        # The centre moves a hair up, so that ties fall in the low regime as they do at a threshold.
        margin = jnp.minimum(0.5 * (above - cuts.thresholds), 1e-8 * spread)
        return dataclasses.replace(larger, index=slope_for(margin)[None, None], centre=cuts.thresholds + margin)
    slope = slope_for(0.5 * (above - below))
    steps = jnp.concatenate([(-0.5 * (above + below) * slope)[:, None], slope[:, None] * cuts.variable], axis=1)
    return larger.with_line(jnp.cumsum(steps, axis=0)[None])


def _with_arrays_of(larger: Any, smaller: Any, *skipped: str) -> Any:
    """A part with those of another's arrays that it has too, repeated if they do not switch there."""

    def copied(path: tuple, own: Array) -> Array:
        given = None if path[-1].name in skipped else getattr(smaller, path[-1].name, None)
        return own if given is None else jnp.broadcast_to(given, (len(own), *given.shape[1:]))

    return jax.tree.map_with_path(copied, larger)


def _regimes(
    larger: AbstractRegimes, smaller: AbstractRegimes, sample: Sample, places: tuple[int, ...], bandwidth: Array | None
) -> AbstractRegimes:
    if smaller.k == 1:
        return larger
    spread_out = np.equal.outer(np.arange(sample.z.shape[1]), places).astype(float)
    if isinstance(smaller, LatentRegimes):
        line = smaller.unpinned_line
        line = jnp.concatenate([line[:, :, :1], spread_out @ line[:, :, 1:]], axis=2)
        return _with_arrays_of(larger, smaller, "index", "centre").with_line(line)
    if isinstance(smaller, ThresholdRegimes | SmoothTransition):
        smaller = dataclasses.replace(smaller, variable=spread_out @ smaller.variable)
    if isinstance(smaller, ThresholdRegimes) and not isinstance(larger, ThresholdRegimes):
        return _limit(larger, smaller, sample, bandwidth)
    return _with_arrays_of(larger, smaller)


def embed(
    larger: Switching, smaller: Switching, sample: Sample, places: tuple[int, ...], bandwidth: Array | None = None
) -> Switching:
    """Both models have one batch axis and k regimes, unless `larger` has known thresholds and `smaller` none.

    `sample` has the covariates of `larger`, and `places` says which are those of `smaller`.
    `bandwidth`, in standard deviations of z, blurs thresholds that would become sharp limits.
    """
    mean = _with_arrays_of(
        larger.mean.with_coefficients(smaller.mean.coefficients), smaller.mean, "switching", "common"
    )
    regimes = _regimes(larger.regimes, smaller.regimes, sample, places, bandwidth)
    return larger.replace(regimes=regimes, mean=mean, family=_with_arrays_of(larger.family, smaller.family))


def with_twin(model: Switching, regime: int) -> Switching:
    """One more latent regime, which copies `regime` and takes half of its visits."""
    assert isinstance(model.regimes, LatentRegimes)
    order = np.append(np.arange(model.k), regime)[:, None] * np.ones(model.batch, int)
    twinned = model.reordered(order)
    assert isinstance(twinned.regimes, LatentRegimes)
    halved = np.log(2) * (order == regime)
    line = twinned.regimes.line
    line = line - leading(np.arange(line.shape[2]) == 0, 1) * (halved[1:] - halved[0])[:, None]
    return Switching(LatentRegimes(line, None, model.regimes.link), twinned.mean, twinned.family)


def pulled_apart(model: Switching, regime: int) -> Switching:
    """Move the last regime away from its twin, in standard units, so that a climb can separate them."""
    mean, family = model.mean, model.family
    sides = (np.arange(model.k) == model.k - 1) * 1.0 - (np.arange(model.k) == regime)
    sides, scale = leading(sides, mean.switching.ndim - 2), 0.7
    if isinstance(family, Gaussian):
        scale = jnp.exp(family.log_sigma)
        family = dataclasses.replace(family, log_sigma=family.log_sigma + 0.3 * sides) if family.switches else family
    shift = 0.6 * sides * scale / np.sqrt(max(sum(mean.switches), 1))
    return model.replace(mean=dataclasses.replace(mean, switching=mean.switching + shift[:, None]), family=family)
