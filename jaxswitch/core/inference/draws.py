"""Bootstrap samples from a fitted model.

A draw depends only on the seed, the stream, the sample that it is drawn for and its number.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxswitch.core.estimation.decoding import residuals
from jaxswitch.core.inference.sieve import autoregressed, innovations
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.panel import Panel, has_effects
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
_EXPLOSIVE_FACTOR = 1e4  # a path has exploded once it is this many observed ranges from the data


def explosive(simulated: Array, observed: Array, mask: Array) -> Array:
    """Flag the (time, [response], batch) simulated paths that go far outside the observed range, or are not finite."""
    where, used = simulated.__array_namespace__().where, mask.reshape(len(mask), *(1,) * (observed.ndim - 2), -1) > 0
    low, high = where(used, observed, np.inf).min(0), where(used, observed, -np.inf).max(0)
    near = abs(simulated - low) < _EXPLOSIVE_FACTOR * (high - low)
    return ~(near | (simulated == 0)).all(0)  # masked rows, which are not drawn, hold zeros


def key_of(numbers: Array) -> Array:
    """The random key from a seed, `numbers[0]`, with each later entry folded in as a counter."""
    key = jax.random.key(numbers[0])
    for counter in numbers[1:]:
        key = jax.random.fold_in(key, counter)
    return key


@compiled
def parametric_path(model: Switching, seed: Array, template: Sample, feedback: Feedback) -> Path:
    """Simulate one sample shaped as `template`, with errors from the model's distribution."""
    return simulate(model, jax.random.key(seed), template, feedback)


class Pool(NamedTuple):
    """The residuals that a bootstrap resamples, by period and state. Unmasked periods come first."""

    values: Array  # (period, state, [response], ...)
    edges: Array  # (period, state - 1, ...): the states' cumulative probabilities
    periods: Array  # the number of unmasked periods

    def at(self, periods: Array, fractions: Array) -> Array:
        """The residuals of (time, batch) `periods`, each in the state that its uniform in `fractions` picks."""
        values, edges = (jnp.moveaxis(taken(array, periods), 1, 0) for array in self[:2])
        states = add((fractions > edges).astype(int))
        return entry(values, states[:, None] if values.ndim > 3 else states)

    def resampled(self, uniforms: Array) -> Array:
        """Draw with replacement. Scaled by the number of periods, a uniform's integer part picks the period.

        Its fractional part picks the state.
        """
        places = uniforms * self.periods
        return self.at(places.astype(int), places - jnp.floor(places))


@compiled
def pool_of(model: Switching, sample: Sample, keep_tails: bool = False) -> Pool:
    """The pool of residuals of a model that `resamples`, for a block of samples.

    If the family is normal, the residuals are standardised to mean 0 and variance 1.
    """
    (values, weights), periods = residuals(model, sample, keep_tails), sample.mask.sum(0)
    shares = weights[:, :, None] if model.mean.responses else weights
    if model.family.is_normal and not has_effects(model):
        values = values - time_sum(add, shares * values) / periods
        values = values * jax.lax.rsqrt(time_sum(add, shares * values**2) / periods)
    if not model.regimes.is_latent and not model.depth:  # every state has the same residual
        values, weights = values[:, :1], weights[:, :1]
    ranks = jnp.where(sample.mask > 0, running_sum(lambda used: used, sample.mask)[:-1], len(values)).astype(int)

    def used_first(array: Array) -> Array:
        return jax.vmap(lambda rows, to: jnp.zeros_like(rows).at[to].set(rows, mode="drop"), -1, -1)(array, ranks)

    return Pool(used_first(values), used_first(jnp.cumsum(weights, 1)[:, :-1]), periods)


resident_pool = resident(pool_of)


def _standardised(values: Array, mask: Array) -> tuple[Array, Array]:
    """Standardise (time, [response], batch) values to mean 0 and variance 1, and also return their skewness."""
    shares = (mask[:, None] if values.ndim > 2 else mask) / mask.sum(0)
    values = values - (shares * values).sum(0)
    values = values * jax.lax.rsqrt((shares * values**2).sum(0))
    return values, (shares * values**3).sum(0)


def _skewed_shocks(residuals: Array, normals: Array, mask: Array) -> Array:
    """Shifted log-normal shocks with the skewness of the residuals.

    The sampling skewness of the `normals` is removed first, by a Cornish-Fisher correction.
    """
    normals, sampling_skewness = _standardised(normals, mask)
    skewness = _standardised(residuals, mask)[1]
    variation = 2 * jnp.sinh(jnp.arcsinh(skewness / 2) / 3)  # a log-normal's skewness is 3 v + v^3
    variation = jnp.where(jnp.abs(variation) < 1e-6, 1e-6, variation)
    sigma = jnp.sign(variation) * jnp.sqrt(jnp.log1p(variation**2))
    return jnp.expm1(sigma * (normals - sampling_skewness / 6 * (normals**2 - 1)) - sigma**2 / 2) / variation


def _whole_units(model: Panel, mask: Array, ranks: Array, uniforms: Array) -> Array:
    """For each row, its place in the pool of the unit that its own unit draws. A shorter one's residuals repeat."""
    counts = model.by_unit(mask).sum(1).astype(int)
    firsts, observed_first = jnp.cumsum(counts, 0) - counts, jnp.argsort(counts == 0, axis=0, stable=True)
    drawn = taken(observed_first, (uniforms * (counts > 0).sum(0)).astype(int))
    return taken(firsts, drawn) + (ranks - jnp.repeat(firsts, model.length, 0)) % taken(counts, drawn)


def _shocks(model: Switching, key: Array, kind: Array, pool: Pool, mask: Array) -> Array:
    """Draw (time, [response], batch) shocks by the scheme `DRAWS[kind]`.

    A period has one residual for each state, which is drawn with that state's smoothed probability. With observed
    regimes these are the ordinary residuals. With latent ones, using only the likeliest regime would cut off the
    residuals' tails. Wild and permuted draws use each period once. In a panel, resampled and wild draws take whole
    units.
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
        "skewed": lambda: _skewed_shocks(of_period(ranks), normals(), mask),
    }
    if isinstance(model, Panel) and model.clustered:
        of_unit = jnp.repeat(
            batched_random.uniform(batched_random.split(key)[0], (len(mask) // model.length,)), model.length, 0
        )
        signs = jnp.where((of_unit[:, None] if model.mean.responses else of_unit) < 0.5, -1, 1)
        by_kind |= {
            "wild": lambda: of_period(ranks) * signs,
            "resampled": lambda: of_period(_whole_units(model, mask, ranks, of_unit)),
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
    """Draw one bootstrap sample for each batch element of `keys`.

    The model, the template, the pool and the feedback's past have that batch axis, or one of size 1 that all share.

    Args:
        model: The model to draw from.
        template: The observed sample, which supplies the mask and the exogenous variables.
        feedback: How to rebuild the columns that depend on past y.
        pool: The residuals, or None if the model draws y itself.
        reads: The columns of x and z that the model uses.
        kind: The bootstrap scheme, as a position in `DRAWS`.
        keys: The (counter, batch) inputs of `key_of`.
        slopes: The autoregressive coefficients of a sieve bootstrap, if any.

    Returns:
        The drawn (y, x, z), and which draws are valid. A draw that exploded is replaced by the template.
    """

    def columns(model: Switching, feedback: Feedback, *arguments: Any) -> tuple[Array, ...]:
        return walk(Stepper(model, feedback, reads), *arguments).sample[:3]

    shock_keys, regime_keys = batched_random.split(jax.vmap(key_of, -1)(keys))
    if pool is not None and slopes is not None:
        pool = pool._replace(values=innovations(pool.values, slopes))
    shocks = None if pool is None else _shocks(model, shock_keys, kind, pool, template.mask)
    if shocks is not None and slopes is not None:
        shocks = autoregressed(shocks, slopes)
    drawn = fused(
        model, columns, model, feedback, template, *random_inputs(model, regime_keys, len(template.mask), shocks)
    )
    valid = ~jnp.any(explosive(drawn[0], template.y, template.mask).reshape(-1, keys.shape[1]), 0)
    drawn = jax.lax.cond(valid.all(), lambda arrays: arrays, lambda arrays: select(valid, arrays, template[:3]), drawn)
    return drawn, valid
