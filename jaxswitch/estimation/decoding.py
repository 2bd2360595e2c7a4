"""What a fitted model says about each period of its sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.filter import softmax
from jaxswitch.numerics.loops import add
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Probabilities, Switching


class Decoded(NamedTuple):
    """Every array has time first."""

    terms: Array
    probabilities: Probabilities
    transitions: Array  # (time, regime left, regime entered)
    path: Array


@compiled
def decode(model: Switching, sample: Sample) -> Decoded:
    terms, by_state = model.filter(sample)
    transitions = jnp.broadcast_to(softmax(model.log_weights(sample), 2), (len(terms), model.k, model.k))
    return Decoded(terms, by_state.by_regime(model.k), transitions, model.most_likely_path(sample))


class Residuals(NamedTuple):
    shocks: Array  # (time, state, ...): the standardised error, were that the state
    weights: Array  # (time, state, ...): each state's smoothed probability, zero in masked rows
    quantile: Array  # (time, ...): y's place in its one-step predictive law, as a standard normal


@compiled
def residuals(model: Switching, sample: Sample) -> Residuals:
    by_state = model.filter(sample)[1]
    shocks = jax.vmap(model.family.shocks)(sample.y, jax.vmap(model.mean.location)(model.mean.windows(sample)))
    # The nearer tail keeps its digits.
    below, above = (add(by_state.predicted * ndtr(side * shocks), 1) for side in (1, -1))
    quantile = jnp.sign(above - below) * ndtri(jnp.maximum(jnp.minimum(below, above), 1e-300))
    return Residuals(shocks, jnp.maximum(by_state.smoothed, 0) * sample.mask[:, None], quantile * sample.mask)
