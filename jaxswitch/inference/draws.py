"""Samples drawn from a fitted model. Draw i depends only on the seed, the stream and i."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.decoding import decode
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.simulate import Feedback, Path, simulate
from jaxswitch.parts.switching import Switching

DRAWS = ("resampled", "gaussian")
_EXPLOSIVE = 1e4  # times the observed range


class Residuals(NamedTuple):
    """A discrete law of shocks with mean 0 and variance 1."""

    values: np.ndarray
    cumulative: np.ndarray


def residuals_of(model: Switching, sample: Sample) -> Residuals:
    """Each period's residual in each state, as likely as that state is given the data.

    Where regimes are observed these are the ordinary residuals. Where they are not, residuals from
    the likeliest regime alone would have their tails cut off.
    """
    decoded = decode(model, sample)
    weights = np.maximum(decoded.weights * sample.mask[:, None], 0).ravel()
    weights /= weights.sum()
    values = decoded.shocks.ravel() - weights @ decoded.shocks.ravel()
    return Residuals(values / np.sqrt(weights @ values**2), np.cumsum(weights))


def explosive(simulated: Array, observed: Array) -> np.ndarray:
    """Which (time, ...) paths left the observed range far behind."""
    return ~np.all(np.abs(simulated - observed.mean()) < _EXPLOSIVE * np.ptp(observed), axis=0)


@compiled
def gaussian_path(model: Switching, seed: Array, like: Sample, feedback: Feedback) -> Path:
    return simulate(model, jax.random.key(seed), like, feedback)


@compiled
def draw_block(
    model: Switching, like: Sample, feedback: Feedback, residuals: Residuals, resample: Array, keys: Array
) -> Sample:
    """A block of samples. `keys` is (sample, 3): the seed, the stream and the draw's index."""

    def draw(numbers: Array) -> Sample:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(numbers[0]), numbers[1]), numbers[2])
        shock_key, regime_key = jax.random.split(key)
        uniforms = jax.random.uniform(shock_key, like.y.shape, minval=1e-17)
        picks = jnp.searchsorted(residuals.cumulative, uniforms * residuals.cumulative[-1])
        shocks = jnp.where(resample, jnp.asarray(residuals.values)[picks], jax.scipy.special.ndtri(uniforms))
        return simulate(model, regime_key, like, feedback, shocks).sample

    return jax.vmap(draw, out_axes=-1)(keys)
