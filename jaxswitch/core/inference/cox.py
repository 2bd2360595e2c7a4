"""Cox's statistic for two models of which neither contains the other."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

from jaxswitch.core.estimation.decoding import residuals
from jaxswitch.core.estimation.derivatives import Derivatives
from jaxswitch.core.inference.covariance import by_sample, unexplained
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import leading

_EDGES = np.concatenate([[0], scipy.special.ndtr(np.linspace(-3, 3, 19)), [1]])
_WEIGHTS = np.diff(_EDGES)
_DRAWS = 20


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

    The expectation is over the null's own residuals, so that non-normal errors are no surprise. Where
    y is not one location plus a shock, it is over a fixed set of draws.
    """
    binned = null.resamples and not null.mean.responses
    shocks = jax.vmap(_typical_shocks, -1, -1)(*residuals(null, null_sample)) if binned else None

    def predictive(model: Switching, sample: Sample) -> tuple[Array, Array, Array]:
        return model.filter(sample)[1].predicted, model.locations(sample), sample.z

    def period(values: tuple) -> Array:
        y, key, *given = values
        distributions = [
            (weights, *m.regimes.distribution(m.family, location, z))
            for m, (weights, location, z) in zip((null, rival), given)
        ]

        def ratio(y: Array) -> Array:
            own, other = (
                jax.nn.logsumexp(jnp.log(weights) + distribution.log_density(y, at), 0)
                for weights, distribution, at in distributions
            )
            return other - own

        weights, distribution, locations = distributions[0]
        if shocks is not None and isinstance(distribution, Gaussian):
            possible, chances = (
                jax.vmap(lambda shock: distribution.shifted(locations, shock))(shocks),
                leading(_WEIGHTS, 2),
            )
        else:
            draw = jax.vmap(lambda key, distribution, locations: distribution.draw(key, locations), (None, -1, -1), -1)
            possible = jax.vmap(draw, (0, None, None))(jax.random.split(key, _DRAWS), distribution, locations)
            chances = 1 / _DRAWS
        return ratio(y) - (jax.vmap(jax.vmap(ratio))(possible) * weights * chances).sum((0, 1))

    keys = jax.random.split(jax.random.key(0), len(null_sample.y))
    terms = lax.map(period, (null_sample.y, keys, predictive(null, null_sample), predictive(rival, rival_sample)))
    return jnp.where(null_sample.mask > 0, terms, 0)


def cox(terms: Array, mask: Array, at_null: Derivatives) -> np.ndarray:
    """The total surprise over its standard error, allowing for the null having been estimated."""
    terms, mask = by_sample(terms), by_sample(mask)
    total = terms.sum(1)
    left = unexplained((terms - mask * (total / mask.sum(1))[:, None])[..., None], at_null)
    return total / np.sqrt((left**2).sum((1, 2)) + 1e-9)
