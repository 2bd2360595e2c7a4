"""Simulated futures."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.dynamics.outset import Outset, offset
from jaxswitch.dynamics.scores import Mixture, Rating
from jaxswitch.inference.draws import Pool, key_of
from jaxswitch.numerics import chance
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.runtime import compiled
from jaxswitch.numerics.vectors import lane
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.simulate import Feedback, Memory, Stepper, noise_for, uniforms_for


class Futures(NamedTuple):
    """(lane, step, ...) arrays."""

    values: Array  # (..., response, path)
    regimes: Array  # (..., path)
    probabilities: Array  # (..., regime)
    rating: Rating | None


@compiled
def futures(
    outset: Outset,
    feedback: Feedback,
    levels: Array,
    keys: Array,
    count: int,
    residuals: Pool | None = None,
    outcomes: Array | None = None,
) -> Futures:
    """`count` paths for each lane. Probabilities and ratings average each path's own law, not its draw.

    Shocks come from one sample's `residuals`, if given. `outcomes` is (lane, step, [response]).
    """

    def of_lane(outset: Outset, numbers: Array, outcomes: Array | None) -> Futures:
        model, stepper, key = outset.model, Stepper(lane(outset.model, None), feedback), key_of(numbers)

        def step(memory: Memory, period: tuple[Sample, Array, Array | None]) -> tuple[Memory, Futures]:
            row, keys, outcome = period
            if residuals is None:
                noise = noise_for(model, keys[1], count)
            else:
                noise = residuals.resampled(chance.uniforms(keys[1], (count, 1)))[..., 0]
            found = stepper.draw(memory, lane(row, None), uniforms_for(model, keys[0], (count,)), noise.T)
            shift, rating = offset(stepper, memory, levels), None
            if outcome is not None:
                rating = Mixture(found.odds, found.law.alone(), found.location, shift).rate(outcome[..., None])
            values, regimes = (found.y + shift).reshape(-1, count), found.regime.astype(jnp.int8)
            future = Futures(values, regimes, found.odds.mean(-1), rating)
            return stepper.after(memory, found.prospect, found.regime, found.y), future

        states = jnp.zeros(count, int)
        if model.remembers:
            totals, few = jnp.cumsum(outset.states)[:-1], model.chain.count <= 16
            states = jnp.searchsorted(
                totals, chance.uniforms(key, (count,)), "right", method="compare_all" if few else "scan"
            )
        keys = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(key, number)))(jnp.arange(len(outset.x)))
        return lax.scan(step, jax.vmap(outset.memory, out_axes=-1)(states), (outset.rows, keys, outcomes))[1]

    return lax.map(
        lambda own: of_lane(*own), (*jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), (outset, keys)), outcomes)
    )
