"""Period-by-period results of a fitted model: regime probabilities, the most likely path and residuals."""

from typing import Any, NamedTuple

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

_DEGREES_OF_FREEDOM = np.array([3.0, 4.0, 6.0, 10.0, 20.0, 1000.0])


class Decoded(NamedTuple):
    """The output of the filter, the smoother and the Viterbi algorithm. Time is the first axis of every array."""

    terms: Array  # each period's contribution to the log-likelihood
    probabilities: Probabilities
    transitions: Array  # (time, regime left, regime entered)
    path: Array  # the most likely sequence of regimes


@compiled
def decode(model: Switching, sample: Sample) -> Decoded:
    """Filter and smooth one sample, and find its most likely path of regimes."""
    terms, by_state = model.filter(sample)
    depends_on_age = model.regimes.ages > 1
    transitions = (
        model.map_regimes(lambda regimes, z: regimes.transition_matrix(z), sample)
        if depends_on_age
        else softmax(model.log_weights(sample), 2)
    )
    transitions = jnp.broadcast_to(transitions, (len(terms), model.k, model.k))
    return Decoded(terms, by_state.by_regime(model.k), transitions, model.most_likely_path(sample))


@compiled
def transitions_at(model: Switching, z: Array) -> Array:
    """The (point, 1 or regime left, regime entered) transition matrices at (point, covariate) values of z."""
    return jax.vmap(model.regimes.transition_matrix)(z)


@compiled
def staying(model: Switching, z: Array) -> Array:
    """The (regime, age) probabilities of staying in a regime for one more period, at the covariates z."""
    transitions = model.regimes.transition_probabilities(z).reshape(model.k, -1, model.k)
    return jnp.diagonal(transitions, axis1=0, axis2=2).T


class Residuals(NamedTuple):
    """Each period's residual under every history of regimes, and the probability of that history."""

    shocks: Array  # (time, history, [response], ...): the standardised error given each history
    weights: Array  # (time, history, ...): each history's smoothed probability, zero in masked rows


def _fat_tailed_smoothed(model: Switching, sample: Sample) -> Array:
    """The smoothed probabilities when the normal errors are replaced by Student-t errors of about the same spread.

    The degrees of freedom are those with the highest likelihood on a small grid.
    """

    def smoothed_at(df: Array) -> tuple[Array, Array]:
        student = model.replace(family=with_fat_tails(model.family, df, model.batch))
        posterior = student.forward_backward(sample, student.log_densities(sample))[1]
        return jnp.nan_to_num(posterior.loglik, nan=-jnp.inf), posterior.smoothed

    logliks, smoothed_by_df = jax.lax.map(smoothed_at, _DEGREES_OF_FREEDOM)
    return jnp.take_along_axis(smoothed_by_df, logliks.argmax(0)[None, None, None], axis=0)[0]


@compiled
def residuals(model: Switching, sample: Sample, keep_tails: bool = False) -> Residuals:
    """The standardised residuals of a model that `resamples`, with their smoothed probabilities.

    A normal distribution explains an outlier as a visit to another regime, which thins the residuals' tails. With
    `keep_tails` the probabilities come from the best Student-t distribution instead, so that an outlier stays one if
    the errors look fat-tailed.
    """
    shocks = model.by_period(lambda distribution, *arguments: distribution.shocks(*arguments), sample)
    use_student = keep_tails and model.regimes.is_latent and model.family.is_normal
    weights = _fat_tailed_smoothed(model, sample) if use_student else model.filter(sample)[1].smoothed
    return Residuals(shocks, jnp.maximum(weights, 0) * sample.mask[:, None])


@compiled
def quantile_residuals(model: Switching, sample: Sample) -> Array:
    """The (time, [response], ...) quantile residuals, which are zero in masked rows.

    Each is the probability integral transform of y under its one-step predictive distribution, mapped to a standard
    normal.
    """
    predicted, mask = model.filter(sample)[1].predicted, sample.mask
    if model.mean.responses:
        predicted, mask = predicted[:, :, None], mask[:, None]
    below, above = (
        add(predicted * tail, 1)
        for tail in model.by_period(lambda distribution, *arguments: distribution.tails(*arguments), sample)
    )
    # Invert the smaller tail probability, because the one near 1 has lost precision.
    return jnp.where(mask > 0, jnp.sign(above - below) * ndtri(jnp.maximum(jnp.minimum(below, above), 1e-300)), 0)


@compiled
def predictive_variances(model: Switching, sample: Sample) -> Array:
    """The (time,) variance of one sample's y given its past, in the data's units."""
    predicted = model.filter(sample)[1].predicted
    means, variances = model.by_period(lambda distribution, _, location: distribution.moments(location), sample)
    deviations = means - add(predicted * means, 1)[:, None]
    return add(predicted * (variances + deviations**2), 1) * (1.0 if sample.scale is None else sample.scale**2)


@compiled
def garch_persistence(family: Any) -> Array:
    """The (1 or regime,) persistence of a GARCH family."""
    return family.persistence
