"""Cox's statistic for two models of which neither contains the other."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

from jaxswitch.estimation.decoding import residuals
from jaxswitch.estimation.derivatives import Derivatives
from jaxswitch.inference.covariance import by_sample, unexplained
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import leading
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

_EDGES = np.concatenate([[0], scipy.special.ndtr(np.linspace(-3, 3, 19)), [1]])
_WEIGHTS = np.diff(_EDGES)


def _typical_shocks(shocks: Array, weights: Array) -> Array:
    """One sample's residuals in bins of the probabilities `_WEIGHTS`, with their mean and variance kept."""
    shocks, weights = lax.sort_key_val(jnp.ravel(shocks), jnp.ravel(weights) / jnp.sum(weights))
    totals = (jnp.cumulative_sum(terms, include_initial=True) for terms in (weights, weights * shocks))
    mean = weights @ shocks
    bins = jnp.diff(jnp.interp(_EDGES, *totals)) / _WEIGHTS - mean
    return mean + bins * jnp.sqrt(weights @ (shocks - mean) ** 2 / (_WEIGHTS @ bins**2))


@compiled
def surprises(null: Switching, rival: Switching, null_sample: Sample, rival_sample: Sample) -> Array:
    """Each period's log-likelihood ratio for the rival, less what the null expects it to be, given the past.

    The expectation is over the null's own residuals, so that non-normal errors are no surprise.
    """
    shocks = jax.vmap(_typical_shocks, -1, -1)(*residuals(null, null_sample)[:2])

    def predictive(model: Switching, sample: Sample) -> tuple[Array, Array]:
        return model.filter(sample)[1].predicted, jax.vmap(model.mean.location)(model.mean.windows(sample))

    def period(values: tuple) -> Array:
        y, *laws = values

        def ratio(y: Array) -> Array:
            own, other = (
                jax.nn.logsumexp(jnp.log(weights) + model.family.log_density(y, locations), 0)
                for model, (weights, locations) in zip((null, rival), laws)
            )
            return other - own

        weights, locations = laws[0]
        possible = locations + shocks[:, None] / null.family.root_information(null.states)
        expected = jax.vmap(jax.vmap(ratio))(possible) * weights * leading(_WEIGHTS, 2)
        return ratio(y) - expected.sum((0, 1))

    terms = lax.map(period, (null_sample.y, predictive(null, null_sample), predictive(rival, rival_sample)))
    return jnp.where(null_sample.mask > 0, terms, 0)


def cox(terms: Array, mask: Array, at_null: Derivatives) -> np.ndarray:
    """The total surprise over its standard error, allowing for the null having been estimated."""
    terms, mask = by_sample(terms), by_sample(mask)
    total = terms.sum(1)
    left = unexplained((terms - mask * (total / mask.sum(1))[:, None])[..., None], at_null)
    return total / np.sqrt((left**2).sum((1, 2)) + 1e-9)
