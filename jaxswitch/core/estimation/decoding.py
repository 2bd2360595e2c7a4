"""What a fitted model says about each period of its sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxswitch.core.models.families.student import with_fat_tails
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Probabilities, Switching
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add

_DEGREES = np.array([3.0, 4.0, 6.0, 10.0, 20.0, 1000.0])


class Decoded(NamedTuple):
    """Every array has time first."""

    terms: Array
    probabilities: Probabilities
    transitions: Array  # (time, regime left, regime entered)
    path: Array


@compiled
def decode(model: Switching, sample: Sample) -> Decoded:
    terms, by_state = model.filter(sample)
    by_age = model.regimes.ages > 1
    transitions = (
        model.map_regimes(lambda regimes, z: regimes.transition_matrix(z), sample)
        if by_age
        else softmax(model.log_weights(sample), 2)
    )
    transitions = jnp.broadcast_to(transitions, (len(terms), model.k, model.k))
    return Decoded(terms, by_state.by_regime(model.k), transitions, model.most_likely_path(sample))


@compiled
def transitions_at(model: Switching, z: Array) -> Array:
    """(point, 1 or regime left, regime entered), for rows of covariates."""
    return jax.vmap(model.regimes.transition_matrix)(z)


@compiled
def staying(model: Switching, z: Array) -> Array:
    """(regime, age): the probability of one more period in a regime, at these covariates."""
    moves = model.regimes.transition_probabilities(z).reshape(model.k, -1, model.k)
    return jnp.diagonal(moves, axis1=0, axis2=2).T


class Residuals(NamedTuple):
    shocks: Array  # (time, history, [response], ...): the standardised error, were that the history
    weights: Array  # (time, history, ...): each history's smoothed probability, zero in masked rows


def _with_fat_tails(model: Switching, sample: Sample) -> Array:
    """The smoothed probabilities under the Student-t law that fits best, with about the model's spread."""

    def fitted(df: Array) -> tuple[Array, Array]:
        fatter = model.replace(family=with_fat_tails(model.family, df, model.batch))
        found = fatter.forward_backward(sample, fatter.log_densities(sample))[1]
        return jnp.nan_to_num(found.loglik, nan=-jnp.inf), found.smoothed

    values, states = jax.lax.map(fitted, _DEGREES)
    return jnp.take_along_axis(states, values.argmax(0)[None, None, None], axis=0)[0]


@compiled
def residuals(model: Switching, sample: Sample, keep_tails: bool = False) -> Residuals:
    """For a model that `resamples`.

    A normal law takes an outlier for a visit to another regime, which thins the residuals' tails.
    `keep_tails` lets it stay an outlier if the errors look fat-tailed.
    """
    shocks = model.by_period(lambda distribution, *given: distribution.shocks(*given), sample)
    fatter = keep_tails and model.regimes.is_latent and model.family.is_normal
    weights = _with_fat_tails(model, sample) if fatter else model.filter(sample)[1].smoothed
    return Residuals(shocks, jnp.maximum(weights, 0) * sample.mask[:, None])


@compiled
def quantile_residuals(model: Switching, sample: Sample) -> Array:
    """(time, [response], ...): each y's place in its one-step predictive law, as a standard normal."""
    predicted, mask = model.filter(sample)[1].predicted, sample.mask
    predicted, mask = (predicted[:, :, None], mask[:, None]) if model.mean.responses else (predicted, mask)
    below, above = (
        add(predicted * tail, 1)
        for tail in model.by_period(lambda distribution, *given: distribution.tails(*given), sample)
    )
    # The nearer tail keeps its digits.
    return jnp.where(mask > 0, jnp.sign(above - below) * ndtri(jnp.maximum(jnp.minimum(below, above), 1e-300)), 0)
