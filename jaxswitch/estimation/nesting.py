"""A fitted submodel as a point of the larger model, with the same likelihood."""

import dataclasses

import jax.numpy as jnp

from jaxswitch.estimation.scaling import mean_and_spread
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import add
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regimes import Cuts, Latent, Regimes
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

SHARP = 1e5  # a standardised index beyond this stands for an infinite one


def sharp_slope(margin: Array, spread: Array | float) -> Array:
    """A slope that makes probabilities exactly 0 or 1 at `margin` from the threshold."""
    return jnp.maximum(1e3 / margin, 10 * SHARP / spread)


def _limit(larger: Latent, cuts: Cuts, sample: Sample) -> Latent:
    """The latent rule whose probabilities are the thresholds' zeros and ones."""
    z, used = add(cuts.variable * sample.z, 1), sample.mask > 0
    spread, thresholds = mean_and_spread(z[:, None], sample.mask)[1][0], cuts.thresholds[:, None]
    below = jnp.where(used & (z <= thresholds), z, -jnp.inf).max(1)
    above = jnp.where(used & (z > thresholds), z, jnp.inf).min(1)
    if larger.centre is not None:
        # The centre moves a hair up, so that ties fall in the low regime as they do at a threshold.
        margin = jnp.minimum(0.5 * (above - cuts.thresholds), 1e-8 * spread)
        return Latent(sharp_slope(margin, spread)[None, None], cuts.thresholds + margin, larger.link)
    slope = sharp_slope(0.5 * (above - below), spread)
    steps = jnp.concatenate([(-0.5 * (above + below) * slope)[:, None], slope[:, None] * cuts.variable], axis=1)
    return larger.with_line(jnp.cumsum(steps, axis=0)[None])


def _regimes(larger: Regimes, smaller: Regimes, sample: Sample) -> Regimes:
    if isinstance(larger, Cuts):
        assert isinstance(smaller, Cuts)
        return dataclasses.replace(smaller, known=larger.known)
    if isinstance(smaller, Cuts):
        return _limit(larger, smaller, sample)
    return larger.with_line(smaller.line)


def embed(larger: Switching, smaller: Switching, sample: Sample) -> Switching:
    """Both models have k regimes, one batch axis, and either the covariates of `sample` or none."""

    def widened(values: Array, like: Array) -> Array:
        return jnp.broadcast_to(values, (len(like), *values.shape[1:]))

    mean = larger.mean.with_coefficients(smaller.mean.coefficients)
    mean = dataclasses.replace(mean, ar=widened(smaller.mean.ar, larger.mean.ar))
    family = Gaussian(widened(smaller.family.log_sigma, larger.family.log_sigma))
    return Switching(_regimes(larger.regimes, smaller.regimes, sample), mean, family)
