"""What a fitted model says about each period of its sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.filter import softmax
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Probabilities, Switching


class Decoded(NamedTuple):
    """Every array has time first."""

    terms: Array
    probabilities: Probabilities
    transitions: Array  # (time, regime left, regime entered)
    path: Array
    shocks: Array  # (time, state): the standardised error, were that the state
    weights: Array  # (time, state): each state's smoothed probability


@compiled
def decode(model: Switching, sample: Sample) -> Decoded:
    terms, by_state = model.filter(sample)
    transitions = jnp.broadcast_to(softmax(model.log_weights(sample), 2), (len(terms), model.k, model.k))
    shocks = jax.vmap(lambda window: model.family.shocks(window.y[0], model.mean.location(window)))
    return Decoded(
        terms,
        by_state.by_regime(model.k),
        transitions,
        model.most_likely_path(sample),
        shocks(model.mean.windows(sample)),
        by_state.smoothed,
    )
