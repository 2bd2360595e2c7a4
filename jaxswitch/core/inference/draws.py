"""Samples drawn from a fitted model. A draw depends only on the seed, the stream, its sample and its number."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxswitch.core.estimation.decoding import residuals
from jaxswitch.core.inference.sieve import autoregressed, innovations
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.sample import Reads, Sample
from jaxswitch.core.models.simulate import Path, Stepper, fused, random_inputs, simulate, walk
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.numerics.sorting import ascending
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add, entry, running_sum, select, time_sum
from jaxswitch.core.runtime.pytrees import taken
from jaxswitch.core.runtime.resident import resident

DRAWS = ("resampled", "parametric", "wild", "permuted", "skewed")
_EXPLOSIVE = 1e4  # times the observed range


def explosive(simulated: Array, observed: Array, mask: Array) -> Array:
    """Which (time, [response], lane) paths left the observed range far behind."""
    where, used = simulated.__array_namespace__().where, mask.reshape(len(mask), *(1,) * (observed.ndim - 2), -1) > 0
    low, high = where(used, observed, np.inf).min(0), where(used, observed, -np.inf).max(0)
    near = abs(simulated - low) < _EXPLOSIVE * (high - low)
    return ~(near | (simulated == 0)).all(0)  # masked rows, which are not drawn, hold zeros


def key_of(numbers: Array) -> Array:
    """The random key of a seed followed by counters."""
    key = jax.random.key(numbers[0])
    for counter in numbers[1:]:
        key = jax.random.fold_in(key, counter)
    return key


@compiled
def parametric_path(model: Switching, seed: Array, template: Sample, feedback: Feedback) -> Path:
    return simulate(model, jax.random.key(seed), template, feedback)


class Pool(NamedTuple):
    """Residuals to draw from. The periods in use come first."""

    values: Array  # (period, state, [response], ...)
    edges: Array  # (period, state - 1, ...): the states' cumulative probabilities
    periods: Array

    def at(self, periods: Array, fractions: Array) -> Array:
        """For (time, lane) periods, and the fractions that pick their states."""
        values, edges = (jnp.moveaxis(taken(array, periods), 1, 0) for array in self[:2])
        states = add((fractions > edges).astype(int))
        return entry(values, states[:, None] if values.ndim > 3 else states)

    def resampled(self, uniforms: Array) -> Array:
        places = uniforms * self.periods
        return self.at(places.astype(int), places - jnp.floor(places))


@compiled
def pool_of(model: Switching, sample: Sample, keep_tails: bool = False) -> Pool:
    """For a block of samples, and a model that `resamples`. A normal law's residuals are standardised."""
    (values, weights), periods = residuals(model, sample, keep_tails), sample.mask.sum(0)
    shares = weights[:, :, None] if model.mean.responses else weights
    if model.family.is_normal:
        values = values - time_sum(add, shares * values) / periods
        values = values * jax.lax.rsqrt(time_sum(add, shares * values**2) / periods)
    if not model.regimes.is_latent and not model.depth:  # every state has the same residual
        values, weights = values[:, :1], weights[:, :1]
    ranks = jnp.where(sample.mask > 0, running_sum(lambda used: used, sample.mask)[:-1], len(values)).astype(int)

    def in_front(array: Array) -> Array:
        return jax.vmap(lambda own, to: jnp.zeros_like(own).at[to].set(own, mode="drop"), -1, -1)(array, ranks)

    return Pool(in_front(values), in_front(jnp.cumsum(weights, 1)[:, :-1]), periods)


resident_pool = resident(pool_of)


def _standardised(values: Array, mask: Array) -> tuple[Array, Array]:
    """(time, [response], lane) values with mean 0 and variance 1, and their skewness."""
    shares = (mask[:, None] if values.ndim > 2 else mask) / mask.sum(0)
    values = values - (shares * values).sum(0)
    values = values * jax.lax.rsqrt((shares * values**2).sum(0))
    return values, (shares * values**3).sum(0)


def _as_skewed_as(residuals: Array, normals: Array, mask: Array) -> Array:
    """Shifted log-normal shocks, with the normals' own chance skewness taken out and that of the residuals put in."""
    normals, by_chance = _standardised(normals, mask)
    skewness = _standardised(residuals, mask)[1]
    variation = 2 * jnp.sinh(jnp.arcsinh(skewness / 2) / 3)  # a log-normal's skewness is 3 v + v^3
    variation = jnp.where(jnp.abs(variation) < 1e-6, 1e-6, variation)
    sigma = jnp.sign(variation) * jnp.sqrt(jnp.log1p(variation**2))
    return jnp.expm1(sigma * (normals - by_chance / 6 * (normals**2 - 1)) - sigma**2 / 2) / variation


def _shocks(model: Switching, key: Array, kind: Array, pool: Pool, mask: Array) -> Array:
    """A period has a residual in each state, as likely as that state is given the data.

    Where regimes are observed these are the ordinary residuals. Where they are not, residuals from
    the likeliest regime alone would have their tails cut off. Wild and permuted draws use each period
    once.
    """
    uniforms = batched_random.uniform(key, (len(mask),), 1e-17)
    ranks = jnp.maximum(running_sum(lambda used: used, mask)[1:].astype(int) - 1, 0)

    def of_period(periods: Array) -> Array:
        # The low digits of a uniform are another uniform, which picks the state.
        return pool.at(periods, jnp.clip(2**20 * uniforms - jnp.floor(2**20 * uniforms), 1e-6, 1 - 1e-6))

    def normals() -> Array:
        if model.mean.responses:
            return batched_random.normal(key, (len(mask), *model.mean.responses))
        return ndtri(uniforms)

    by_kind = {
        "resampled": lambda: pool.resampled(uniforms),
        "parametric": normals if model.family.is_normal else lambda: model.location_scale.noise(key, len(mask)),
        "wild": lambda: (
            of_period(ranks) * jnp.where((uniforms[:, None] if model.mean.responses else uniforms) < 0.5, -1, 1)
        ),
        "permuted": lambda: of_period(taken(ranks, taken(ascending(uniforms - mask), ranks))),
        "skewed": lambda: _as_skewed_as(of_period(ranks), normals(), mask),
    }
    return jax.lax.switch(kind, [by_kind[name] for name in DRAWS])


@resident
def draw_block(
    model: Switching,
    template: Sample,
    feedback: Feedback,
    pool: Pool | None,
    reads: Reads,
    kind: Array,
    keys: Array,
    slopes: Array | None = None,
) -> tuple[tuple[Array, ...], Array]:
    """y, x and z for each lane of `keys`, and which are sound. One that exploded gets the sample that it is `like`.

    The others have those lanes, or one for all; of `feedback`, only the past. `kind` is a position in
    `DRAWS`. Without a `pool` the model draws y itself. `slopes` are those of a sieve.
    """

    def columns(model: Switching, feedback: Feedback, *given: Any) -> tuple[Array, ...]:
        return walk(Stepper(model, feedback, reads), *given).sample[:3]

    shock_keys, regime_keys = batched_random.split(jax.vmap(key_of, -1)(keys))
    if pool is not None and slopes is not None:
        pool = pool._replace(values=innovations(pool.values, slopes))
    shocks = None if pool is None else _shocks(model, shock_keys, kind, pool, template.mask)
    if shocks is not None and slopes is not None:
        shocks = autoregressed(shocks, slopes)
    drawn = fused(
        model, columns, model, feedback, template, *random_inputs(model, regime_keys, len(template.mask), shocks)
    )
    sound = ~jnp.any(explosive(drawn[0], template.y, template.mask).reshape(-1, keys.shape[1]), 0)
    return jax.lax.cond(sound.all(), lambda own: own, lambda own: select(sound, own, template[:3]), drawn), sound
