"""Forecasts by Monte Carlo simulation of future paths."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.forecasting.origin import ForecastOrigin, offset
from jaxswitch.core.forecasting.scores import Mixture, Rating
from jaxswitch.core.inference.draws import Pool, key_of
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.simulate import Memory, Stepper, noise_for, uniforms_for
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add
from jaxswitch.core.runtime.pytrees import index_batch


class SimulatedPaths(NamedTuple):
    """Simulated forecasts. Every array is (batch, step, ...)."""

    values: Array  # (..., response, path)
    regimes: Array  # (..., path)
    probabilities: Array  # (..., regime)
    rating: Rating | None
    # For a model with recursive state, whose draws have tails too long for their own moments to be precise:
    expected: Array | None = None  # (..., response, path): each value's mean, given the path before it
    noise: Array | None = None  # (..., response): its variance given that path, averaged over the paths


@compiled
def simulated_paths(
    origin: ForecastOrigin,
    feedback: Feedback,
    levels: Array,
    keys: Array,
    count: int,
    residuals: Pool | None = None,
    outcomes: Array | None = None,
) -> SimulatedPaths:
    """Simulate `count` paths from each forecast origin in a batch.

    The regime probabilities and ratings average each path's conditional distribution instead of its draw
    (Rao-Blackwellisation). Shocks are resampled from one sample's `residuals`, if those are given. `outcomes` holds
    any (batch, step, [response]) values to rate.
    """

    def of_origin(origin: ForecastOrigin, numbers: Array, outcomes: Array | None) -> SimulatedPaths:
        model, stepper, key = origin.model, Stepper(index_batch(origin.model, None), feedback), key_of(numbers)

        def noise_of(key: Array) -> Array:
            if residuals is None:
                return noise_for(model, key, count).T
            return residuals.resampled(jax.random.uniform(key, (count, 1)))[..., 0].T

        def step(memory: Memory, period: tuple[Sample, Array, Array, Array | None]) -> tuple[Memory, SimulatedPaths]:
            row, key, noise, outcome = period
            drawn = stepper.draw(memory, index_batch(row, None), uniforms_for(model, key, (count,)), noise)
            shift, rating = offset(stepper, memory, levels), None
            if outcome is not None:
                mixture = Mixture(drawn.probabilities, drawn.distribution.marginals(), drawn.location, shift)
                rating = mixture.rate(outcome[..., None])
                if model.is_stateful and not drawn.distribution.discrete:  # a cdf on every path costs more than the fit
                    rating = rating._replace(below=(drawn.y + shift < outcome[..., None]).mean(-1))
            values, regimes = (drawn.y + shift).reshape(-1, count), drawn.regime.astype(jnp.int8)
            future = SimulatedPaths(values, regimes, drawn.probabilities.mean(-1), rating)
            if model.is_stateful and not model.mean.responses and drawn.distribution.provides("moments"):
                means, variances = drawn.distribution.moments(drawn.location)
                mean = add(drawn.probabilities * means)
                variance = add(drawn.probabilities * (variances + (means - mean) ** 2))
                future = future._replace(expected=(mean + shift + jnp.zeros(count))[None], noise=variance.mean()[None])
            return stepper.after(memory, drawn.prediction, drawn.regime, drawn.y), future

        states = jnp.zeros(count, int)
        if model.remembers:
            totals, few_states = jnp.cumsum(origin.states)[:-1], model.chain.count <= 16
            states = jnp.searchsorted(
                totals, jax.random.uniform(key, (count,)), "right", method="compare_all" if few_states else "scan"
            )
        keys = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(key, number)))(jnp.arange(len(origin.x)))
        # The noise of all steps is drawn in one operation, which the cores can share.
        periods = origin.rows, keys[:, 0], jax.vmap(noise_of)(keys[:, 1]), outcomes
        return lax.scan(step, jax.vmap(origin.memory, out_axes=-1)(states), periods)[1]

    return lax.map(
        lambda element: of_origin(*element), (*jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), (origin, keys)), outcomes)
    )
