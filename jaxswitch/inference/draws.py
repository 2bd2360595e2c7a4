"""Samples drawn from a fitted model. A draw depends only on the seed, the stream, its sample and its number."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.decoding import Residuals
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Reads, Sample
from jaxswitch.parts.simulate import Feedback, Path, simulate
from jaxswitch.parts.switching import Switching

DRAWS = ("resampled", "gaussian", "wild", "permuted")
_EXPLOSIVE = 1e4  # times the observed range


def explosive(simulated: Array, observed: Array, mask: Array | float = 1.0) -> np.ndarray:
    """Which (time, ...) paths left the observed range far behind."""
    seen = np.where(np.asarray(mask) > 0, observed, np.nan)
    low, high = np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)
    return ~np.all(np.abs(simulated - low) * mask < _EXPLOSIVE * (high - low), axis=0)


def key_of(numbers: Array) -> Array:
    """The random key of a seed followed by counters."""
    key = jax.random.key(numbers[0])
    for counter in numbers[1:]:
        key = jax.random.fold_in(key, counter)
    return key


@compiled
def gaussian_path(model: Switching, seed: Array, like: Sample, feedback: Feedback) -> Path:
    return simulate(model, jax.random.key(seed), like, feedback)


def _shocks(key: Array, kind: Array, residuals: Residuals, mask: Array) -> Array:
    """A period has a residual in each state, as likely as that state is given the data.

    Where regimes are observed these are the ordinary residuals. Where they are not, residuals from
    the likeliest regime alone would have their tails cut off. Wild and permuted draws use each period
    once.
    """
    weights, values = residuals.weights.ravel() / residuals.weights.sum(), residuals.shocks.ravel()
    values = values - (weights * values).sum()
    values = values / jnp.sqrt((weights * values**2).sum())
    uniforms = jax.random.uniform(key, mask.shape, minval=1e-17)
    ranks = jnp.cumsum(mask).astype(int) - 1

    def picked(places: Array) -> Array:
        return values[jnp.searchsorted(jnp.cumsum(weights), places)]

    def of_period(rank: Array) -> Array:
        # The low digits of a uniform are another uniform, which picks the state.
        return picked((rank + jnp.clip(2**20 * uniforms % 1, 1e-6, 1 - 1e-6)) / mask.sum())

    by_kind = {
        "resampled": lambda: picked(uniforms),
        "gaussian": lambda: jax.scipy.special.ndtri(uniforms),
        "wild": lambda: of_period(ranks) * jnp.sign(uniforms - 0.5),
        "permuted": lambda: of_period(ranks[jnp.argsort(uniforms - mask)[ranks]]),
    }
    return jax.lax.switch(kind, [by_kind[name] for name in DRAWS])


@compiled
def draw_block(
    model: Switching, like: Sample, feedback: Feedback, residuals: Residuals, reads: Reads, kind: Array, keys: Array
) -> Sample:
    """A block of samples. Of `feedback` only the past has a lane axis. `kind` is a position in `DRAWS`."""

    def draw(model: Switching, like: Sample, past: Array, residuals: Residuals, numbers: Array) -> Sample:
        shock_key, regime_key = jax.random.split(key_of(numbers))
        shocks = _shocks(shock_key, kind, residuals, like.mask)
        return simulate(model, regime_key, like, feedback._replace(past=past), shocks, reads).sample

    return jax.vmap(draw, in_axes=-1, out_axes=-1)(model, like, feedback.past, residuals, keys)
