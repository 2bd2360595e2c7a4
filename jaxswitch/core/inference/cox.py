"""Cox's statistic for two non-nested models."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

from jaxswitch.core.estimation.decoding import residuals
from jaxswitch.core.estimation.derivatives import Derivatives
from jaxswitch.core.inference.covariance import by_sample, unexplained
from jaxswitch.core.models.families.base import AbstractLocationScale
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import leading, mapped

_EDGES = np.concatenate([[0], scipy.special.ndtr(np.linspace(-3, 3, 19)), [1]])
_WEIGHTS = np.diff(_EDGES)
_DRAWS = 20


def _binned_shocks(shocks: Array, weights: Array) -> Array:
    """One sample's mean residual in each bin of probability `_WEIGHTS`, rescaled to keep the mean and variance."""
    shocks, weights = lax.sort_key_val(jnp.ravel(shocks), jnp.ravel(weights) / jnp.sum(weights))
    totals = (jnp.cumulative_sum(terms, include_initial=True) for terms in (weights, weights * shocks))
    mean = weights @ shocks
    bins = jnp.diff(jnp.interp(_EDGES, *totals)) / _WEIGHTS - mean
    return mean + bins * jnp.sqrt(weights @ (shocks - mean) ** 2 / (_WEIGHTS @ bins**2))


@compiled
def centred_ratios(null: Switching, rival: Switching, null_sample: Sample, rival_sample: Sample) -> Array:
    """The (time, sample) log-likelihood ratios of rival to null, less their one-step expectations under the null.

    The expectation is over the null's residuals, so that non-normal errors do not count against it. Where y is not
    one location plus a shock, it is over a fixed set of draws.
    """
    binned = null.resamples and not null.mean.responses
    shocks = jax.vmap(_binned_shocks, -1, -1)(*residuals(null, null_sample)) if binned else None

    def predictive(model: Switching, sample: Sample) -> tuple:
        return (
            model.filter(sample)[1].predicted,
            model.locations(sample),
            sample.x,
            sample.z,
            model.recursive_states(sample),
        )

    def period(values: tuple) -> Array:
        y, key, *predictions = values
        distributions = []
        for model, (weights, location, x, z, state) in zip((null, rival), predictions):
            current = model.given(state)
            distributions.append((weights, *current.regimes.distribution(current.distribution_in(x), location, z)))

        def ratio(y: Array) -> Array:
            under_null, under_rival = (
                jax.nn.logsumexp(jnp.log(weights) + distribution.log_density(y, location), 0)
                for weights, distribution, location in distributions
            )
            return under_rival - under_null

        weights, distribution, locations = distributions[0]
        if shocks is not None and isinstance(distribution, AbstractLocationScale):
            outcomes, probabilities = (
                jax.vmap(lambda shock: distribution.shifted(locations, shock))(shocks),
                leading(_WEIGHTS, 2),
            )
        else:
            draw = jax.vmap(lambda key, distribution, locations: distribution.draw(key, locations), (None, -1, -1), -1)
            outcomes = jax.vmap(draw, (0, None, None))(jax.random.split(key, _DRAWS), distribution, locations)
            probabilities = 1 / _DRAWS
        return ratio(y) - (jax.vmap(jax.vmap(ratio))(outcomes) * weights * probabilities).sum((0, 1))

    keys = jax.random.split(jax.random.key(0), len(null_sample.y))
    periods = null_sample.y, keys, predictive(null, null_sample), predictive(rival, rival_sample)
    terms = mapped(period, periods, at_once=8)
    return jnp.where(null_sample.mask > 0, terms, 0)


def cox(terms: Array, mask: Array, at_null: Derivatives) -> np.ndarray:
    """Cox's statistic: the sum of `centred_ratios` over its standard error, which allows for estimating the null."""
    terms, mask = by_sample(terms), by_sample(mask)
    total = terms.sum(1)
    net = unexplained((terms - mask * (total / mask.sum(1))[:, None])[..., None], at_null)
    return total / np.sqrt((net**2).sum((1, 2)) + 1e-9)
