"""Exact forecast moments, for the steps whose transition probabilities do not depend on a future y.

Given the chain's state, y is affine in the memory of past values. The mean and covariance of that memory in each
state therefore follow a recursion.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxswitch.core.forecasting.origin import ForecastOrigin, offset
from jaxswitch.core.forecasting.scores import Mixture
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.simulate import Memory, Stepper
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.pytrees import folded


class ForecastMoments(NamedTuple):
    """Exact forecasts. Every array is (batch, step, ...)."""

    regimes: Array  # the probability of each regime
    mean: Array
    variance: Array
    mixture: Mixture  # the predictive distribution, valid if y is normal given the state or the memory is known


def _mixture_moments(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean and covariance of a mixture, from those of its components."""
    mean = weights @ means
    return mean, jnp.tensordot(weights, covariances, 1) + (weights * (means - mean).T) @ (means - mean)


def _moments(origin: ForecastOrigin, feedback: Feedback, levels: Array) -> ForecastMoments:
    model, chain = origin.model, origin.model.state_table
    stepper, shape = Stepper(model, feedback), model.mean.responses
    count, width = chain.count, max(shape, default=1)
    # Only autoregressive errors read the window.
    start, unpacked = ravel_pytree((origin.past, origin.window if model.mean.memory else None))
    sources, entered = np.divmod(np.maximum(chain.arrivals, 0), model.k)

    def memory_at(point: Any) -> Memory:
        past, window = unpacked(point)
        return origin.memory(0)._replace(past=past, window=window or origin.window)

    def step(carry: tuple[Array, Array, Array], row: Sample) -> tuple[tuple, ForecastMoments]:
        shares, means, covariances = carry
        centre = shares @ means

        def expected(point: Array) -> tuple[Array, tuple]:
            """The (state, response) conditional mean of y at a flattened memory, and by-products of computing it."""
            prediction = stepper.prediction(memory_at(point), row)
            distribution, location = model.in_histories((prediction.distribution, prediction.location), chain.history)
            mean, noise = (
                distribution.moments(location) if distribution.provides("moments") else (location, jnp.ones(1))
            )
            mean = jnp.broadcast_to(mean.reshape(-1, width), (count, width))
            return mean, (mean, noise.reshape(-1, width, width), prediction, distribution, location)

        def advance(joint: Array) -> Array:
            """Map the concatenated memory and y to the next memory, followed by the quantity that is forecast."""
            memory, y = memory_at(joint[: len(start)]), joint[len(start) :].reshape(shape)
            later = stepper.after(memory, stepper.prediction(memory, row), jnp.zeros((), int), y)
            next_memory = ravel_pytree((later.past, later.window if model.mean.memory else None))[0]
            return jnp.concatenate([next_memory, jnp.ravel(y + offset(stepper, memory, levels))])

        slopes, (level, noise, prediction, distribution, location) = jax.jacfwd(expected, has_aux=True)(centre)
        transitions = prediction.transitions
        flows = (chain.arrivals >= 0) * shares[sources] * transitions[chain.row[sources] % len(transitions), entered]
        shares = flows.sum(1)
        means, covariances = jax.vmap(_mixture_moments)(
            flows / (shares[:, None] + 1e-300), means[sources], covariances[sources]
        )
        y = level + jnp.einsum("srn,sn->sr", slopes, means - centre)
        advance_slopes = jax.jacfwd(advance)(jnp.concatenate([centre, level[0]]))
        wrt_y = advance_slopes[:, len(start) :]
        wrt_memory = advance_slopes[:, : len(start)] + wrt_y @ slopes
        means = jax.vmap(advance)(jnp.concatenate([means, y], axis=1))
        covariances = wrt_memory @ covariances @ wrt_memory.mT + wrt_y @ noise @ wrt_y.T

        state_means, variances = means[:, -width:], jnp.diagonal(covariances, axis1=1, axis2=2)[:, -width:]
        mean = shares @ state_means
        mixture = Mixture(shares, distribution.marginals(), location, offset(stepper, memory_at(centre), levels))
        if distribution.is_normal:
            normal = Gaussian(0.5 * jnp.log(variances.reshape(count, *shape)))
            mixture = Mixture(shares, normal, state_means.reshape(count, *shape), jnp.zeros(shape))
        forecast_moments = ForecastMoments(
            folded(shares, model.k), mean, shares @ (variances + (state_means - mean) ** 2), mixture
        )
        return (shares, means[:, :-width], covariances[:, :-width, :-width]), forecast_moments

    first = (origin.states, jnp.tile(start, (count, 1)), jnp.zeros((count, len(start), len(start))))
    return lax.scan(step, first, origin.rows)[1]


@compiled
def forecast_moments(origin: ForecastOrigin, feedback: Feedback, levels: Array) -> ForecastMoments:
    """The regime probabilities, means and variances at every step, for a batch of forecast origins."""
    return jax.vmap(_moments, (-1, None, None))(origin, feedback, levels)
