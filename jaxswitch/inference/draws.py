"""Samples drawn from a fitted model. A draw depends only on the seed, the stream, its sample and its number."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxswitch.estimation.decoding import Residuals
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import leading
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.sample import Reads, Sample
from jaxswitch.parts.simulate import Feedback, Path, simulate
from jaxswitch.parts.switching import Switching

DRAWS = ("resampled", "parametric", "wild", "permuted")
_EXPLOSIVE = 1e4  # times the observed range


def explosive(simulated: Array, observed: Array, mask: Array) -> np.ndarray:
    """Which (time, [response], lane) paths left the observed range far behind."""
    used = np.expand_dims(np.asarray(mask) > 0, tuple(range(1, observed.ndim - 1)))
    seen = np.where(used, observed, np.nan)
    low, high = np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)
    near = np.abs(simulated - low) < _EXPLOSIVE * (high - low)
    return ~np.all(near | (simulated == 0), axis=0)  # masked rows, which are not drawn, hold zeros


def key_of(numbers: Array) -> Array:
    """The random key of a seed followed by counters."""
    key = jax.random.key(numbers[0])
    for counter in numbers[1:]:
        key = jax.random.fold_in(key, counter)
    return key


@compiled
def parametric_path(model: Switching, seed: Array, like: Sample, feedback: Feedback) -> Path:
    return simulate(model, jax.random.key(seed), like, feedback)


def picked(family: Gaussian, residuals: Residuals, places: Array) -> Array:
    """The residuals at these places, from 0 to 1, of all periods and states laid end to end."""
    weights = residuals.weights.ravel() / residuals.weights.sum()
    values = residuals.shocks.reshape(-1, *family.responses)
    if type(family) is Gaussian:
        values = values - weights @ values
        values = values / jnp.sqrt(weights @ values**2)
    return values[jnp.searchsorted(jnp.cumsum(weights), places)]


def _shocks(family: Gaussian, key: Array, kind: Array, residuals: Residuals, mask: Array) -> Array:
    """A period has a residual in each state, as likely as that state is given the data.

    Where regimes are observed these are the ordinary residuals. Where they are not, residuals from
    the likeliest regime alone would have their tails cut off. Wild and permuted draws use each period
    once.
    """
    normal = type(family) is Gaussian
    uniforms = jax.random.uniform(key, mask.shape, minval=1e-17)
    ranks = jnp.cumsum(mask).astype(int) - 1

    def of_period(rank: Array) -> Array:
        # The low digits of a uniform are another uniform, which picks the state.
        return picked(family, residuals, (rank + jnp.clip(2**20 * uniforms % 1, 1e-6, 1 - 1e-6)) / mask.sum())

    by_kind = {
        "resampled": lambda: picked(family, residuals, uniforms),
        "parametric": lambda: ndtri(uniforms) if normal and not family.responses else family.noise(key, len(mask)),
        "wild": lambda: of_period(ranks) * leading(jnp.sign(uniforms - 0.5), len(family.responses)),
        "permuted": lambda: of_period(ranks[jnp.argsort(uniforms - mask)[ranks]]),
    }
    return jax.lax.switch(kind, [by_kind[name] for name in DRAWS])


@compiled
def draw_block(
    model: Switching,
    like: Sample,
    feedback: Feedback,
    residuals: Residuals | None,
    reads: Reads,
    kind: Array,
    keys: Array,
) -> Sample:
    """A block of samples. Of `feedback` only the past has a lane axis. `kind` is a position in `DRAWS`.

    Without `residuals` the model draws y itself.
    """

    def draw(model: Switching, like: Sample, past: Array, residuals: Residuals | None, numbers: Array) -> Sample:
        shock_key, regime_key = jax.random.split(key_of(numbers))
        shocks = None if residuals is None else _shocks(model.family, shock_key, kind, residuals, like.mask)  # ty: ignore
        return simulate(model, regime_key, like, feedback._replace(past=past), shocks, reads).sample

    return jax.vmap(draw, in_axes=-1, out_axes=-1)(model, like, feedback.past, residuals, keys)
