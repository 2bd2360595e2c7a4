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
from jaxswitch.numerics.filter import softmax
from jaxswitch.numerics.loops import entry
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.simulate import Feedback, Memory, Stepper, drawn_from, noise_for, uniforms_for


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
        model, stepper = outset.model, Stepper(outset.model, feedback)

        def step(memories: Memory, period: tuple[Sample, Array, Array | None]) -> tuple[Memory, Futures]:
            row, number, outcome = period

            def of_path(memory: Memory, uniform: Array, noise: Array) -> tuple[Memory, Futures]:
                weights, law, location = stepper.by_regime(memory, prospect := stepper.prospect(memory, row))
                odds, shift = softmax(weights, 0), offset(stepper, memory, levels)
                regime, drawn = model.regimes.pick(odds, uniform), drawn_from(law, location, noise)
                y = entry(drawn, regime)
                rating = None if outcome is None else Mixture(odds, law.alone(), location, shift).rate(outcome)
                future = Futures(jnp.atleast_1d(y + shift), regime.astype(jnp.int8), odds, rating)
                return stepper.after(memory, prospect, regime, y), future

            regime_key, shock_key = jax.random.split(jax.random.fold_in(key_of(numbers), number))
            uniforms = uniforms_for(model, regime_key, (count,))
            if residuals is None:
                noise = noise_for(model, shock_key, count)
            else:
                noise = residuals.picked(residuals.periods * chance.uniforms(shock_key, (count,)))
            memories, found = jax.vmap(of_path, (-1, 0, 0), -1)(memories, uniforms, noise)
            if rating := found.rating:
                rating = Rating(jax.nn.logsumexp(rating.log_density, -1) - jnp.log(count), rating.below.mean(-1))
            return memories, found._replace(probabilities=found.probabilities.mean(-1), rating=rating)

        states = jnp.zeros(count, int)
        if model.remembers:
            totals = jnp.cumsum(outset.states)[:-1]
            states = jnp.searchsorted(totals, chance.uniforms(key_of(numbers), (count,)), side="right")
        first = jax.vmap(outset.memory, out_axes=-1)(states)
        return lax.scan(step, first, (outset.rows, jnp.arange(len(outset.x)), outcomes))[1]

    return lax.map(
        lambda own: of_lane(*own), (*jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), (outset, keys)), outcomes)
    )
