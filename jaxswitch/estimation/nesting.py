"""A fitted submodel as a point of the larger model, with the same likelihood."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.scaling import mean_and_spread
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import add, leading
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regimes import Cuts, Latent, Regimes
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

SHARP = 1e5  # a standardised index beyond this stands for an infinite one


def sharp_slope(margin: Array, spread: Array | float) -> Array:
    """A slope that makes probabilities exactly 0 or 1 at `margin` from the threshold."""
    return jnp.maximum(1e3 / margin, 10 * SHARP / spread)


def _limit(larger: Latent, cuts: Cuts, sample: Sample, bandwidth: Array | None) -> Latent:
    """The latent rule whose probabilities are the thresholds' zeros and ones, or are blurred by `bandwidth`."""
    z, used = add(cuts.variable * sample.z, 1), sample.mask > 0
    spread, thresholds = mean_and_spread(z[:, None], sample.mask)[1][0], cuts.thresholds[:, None]
    below = jnp.where(used & (z <= thresholds), z, -jnp.inf).max(1)
    above = jnp.where(used & (z > thresholds), z, jnp.inf).min(1)

    def slope_for(margin: Array) -> Array:
        return sharp_slope(margin, spread) if bandwidth is None else jnp.ones_like(margin) / (bandwidth * spread)

    if larger.centre is not None:
        # The centre moves a hair up, so that ties fall in the low regime as they do at a threshold.
        margin = jnp.minimum(0.5 * (above - cuts.thresholds), 1e-8 * spread)
        return Latent(slope_for(margin)[None, None], cuts.thresholds + margin, larger.link)
    slope = slope_for(0.5 * (above - below))
    steps = jnp.concatenate([(-0.5 * (above + below) * slope)[:, None], slope[:, None] * cuts.variable], axis=1)
    return larger.with_line(jnp.cumsum(steps, axis=0)[None])


def _regimes(
    larger: Regimes, smaller: Regimes, sample: Sample, places: tuple[int, ...], bandwidth: Array | None
) -> Regimes:
    if smaller.k == 1:
        return larger
    spread_out = np.equal.outer(np.arange(sample.z.shape[1]), places).astype(float)
    if isinstance(smaller, Latent):
        assert isinstance(larger, Latent)
        return larger.with_line(jnp.concatenate([smaller.line[:, :, :1], spread_out @ smaller.slopes], axis=2))
    cuts = dataclasses.replace(smaller, variable=spread_out @ smaller.variable)
    if isinstance(larger, Cuts):
        return dataclasses.replace(cuts, known=larger.known)
    return _limit(larger, cuts, sample, bandwidth)


def embed(
    larger: Switching, smaller: Switching, sample: Sample, places: tuple[int, ...], bandwidth: Array | None = None
) -> Switching:
    """Both models have one batch axis and k regimes, unless `larger` has known thresholds and `smaller` none.

    `sample` has the covariates of `larger`, and `places` says which are those of `smaller`.
    `bandwidth`, in standard deviations of z, blurs thresholds that would become sharp limits.
    """

    def widened(values: Array, like: Array) -> Array:
        return jnp.broadcast_to(values, (len(like), *values.shape[1:]))

    mean = larger.mean.with_coefficients(smaller.mean.coefficients)
    mean = dataclasses.replace(mean, ar=widened(smaller.mean.ar, larger.mean.ar))
    family = Gaussian(widened(smaller.family.log_sigma, larger.family.log_sigma))
    return Switching(_regimes(larger.regimes, smaller.regimes, sample, places, bandwidth), mean, family)


def with_twin(model: Switching, regime: int) -> Switching:
    """One more latent regime, which copies `regime` and takes half of its visits."""
    assert isinstance(model.regimes, Latent)
    order = np.append(np.arange(model.k), regime)[:, None] * np.ones(model.family.log_sigma.shape[1:], int)
    twinned = model.reordered(order)
    assert isinstance(twinned.regimes, Latent)
    halved = np.log(2) * (order == regime)
    line = twinned.regimes.line
    line = line - leading(np.arange(line.shape[2]) == 0, 1) * (halved[1:] - halved[0])[:, None]
    return Switching(Latent(line, None, model.regimes.link), twinned.mean, twinned.family)


def pulled_apart(model: Switching, regime: int) -> Switching:
    """Move the last regime away from its twin, in standard units, so that a climb can separate them."""
    sides = leading((np.arange(model.k) == model.k - 1) * 1.0 - (np.arange(model.k) == regime), 1)
    log_sigma = model.family.log_sigma
    shift = 0.6 * sides * jnp.exp(log_sigma) / np.sqrt(max(sum(model.mean.switches), 1))
    mean = dataclasses.replace(model.mean, switching=model.mean.switching + shift[:, None])
    return Switching(model.regimes, mean, Gaussian(log_sigma + 0.3 * sides if model.family.switches else log_sigma))
