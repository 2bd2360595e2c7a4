"""Cox's statistic for two models of which neither contains the other."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.estimation.derivatives import Derivatives
from jaxswitch.inference.covariance import by_sample, unexplained
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import leading
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)


@compiled
def surprises(null: Switching, rival: Switching, null_sample: Sample, rival_sample: Sample) -> Array:
    """Each period's log-likelihood ratio for the rival, less what the null expects it to be, given the past."""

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
        possible = locations + leading(_NODES, 2) / null.family.root_information(null.states)
        expected = jax.vmap(jax.vmap(ratio))(possible) * weights * leading(_WEIGHTS / _WEIGHTS.sum(), 2)
        return ratio(y) - expected.sum((0, 1))

    terms = lax.map(period, (null_sample.y, predictive(null, null_sample), predictive(rival, rival_sample)))
    return jnp.where(null_sample.mask > 0, terms, 0)


def cox(terms: Array, mask: Array, at_null: Derivatives) -> np.ndarray:
    """The total surprise over its standard error, allowing for the null having been estimated."""
    terms, mask = by_sample(terms), by_sample(mask)
    total = terms.sum(1)
    left = unexplained((terms - mask * (total / mask.sum(1))[:, None])[..., None], at_null)
    return total / np.sqrt((left**2).sum((1, 2)) + 1e-9)
