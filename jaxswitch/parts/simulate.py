"""Draw y from a model, rebuilding the columns of x and z that are lags of y."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.filter import softmax, stationary
from jaxswitch.numerics.runtime import require_float64
from jaxswitch.parts.regression import Window
from jaxswitch.parts.sample import Reads, Sample
from jaxswitch.parts.switching import Switching


class Feedback(NamedTuple):
    """Which columns are made of the past of one series v, as weights on its lags 1, 2, ...

    The response is v_t + y @ past, which is v itself unless a difference is modelled. A column whose
    weights are all zero is an outside series, and stays as the sample has it.
    """

    past: Array  # (lag,): v before the first row, newest first
    y: Array  # (lag,)
    x: Array  # (regressor, lag)
    z: Array  # (covariate, lag)

    @property
    def rebuilt(self) -> np.ndarray:
        """For each column of x, then of z, whether it is made of lags."""
        return np.any(np.concatenate([self.x, self.z]), axis=1)


class Path(NamedTuple):
    sample: Sample
    regimes: Array
    series: Array  # v


def simulate(
    model: Switching,
    key: Array,
    like: Sample,
    feedback: Feedback | None = None,
    shocks: Array | None = None,
    reads: Reads | None = None,
) -> Path:
    """One sample with the outside series and mask of `like`, whose y is kept in masked rows.

    `shocks` are the standardised errors, normal unless given. Columns beyond those that the model
    `reads` are rebuilt too.
    """
    require_float64()
    model, like = jax.tree.map(jnp.asarray, (model, like))
    length, k, memory = len(like.y), model.k, model.mean.memory
    if feedback is None:
        feedback = Feedback(*(jnp.zeros((*shape, 0)) for shape in ((), (), like.x.shape[1:], like.z.shape[1:])))
    regime_key, shock_key = jax.random.split(key)
    uniforms = jax.random.uniform(regime_key, (length + 1,))
    shocks = jax.random.normal(shock_key, (length,)) if shocks is None else shocks

    def rebuilt(given: Array, weights: Array, past: Array) -> Array:
        return jnp.where((weights != 0).any(1), (weights * past).sum(1), given)

    def own(x: Array, z: Array) -> dict[str, Array]:
        return {"x": x, "z": z} if reads is None else reads.of(x, z, 0)

    def pick(law: Array, uniform: Array) -> Array:
        return (uniform >= jnp.cumsum(law)[:-1]).sum()

    def push(newest: Array, older: Array) -> Array:
        return jnp.concatenate([newest[None], older])[: len(older)]

    def step(carry: tuple[Array, Array, Window], period: tuple[Sample, Array, Array]) -> tuple[tuple, Path]:
        (state, past, window), (row, uniform, shock) = carry, period
        x, z = rebuilt(row.x, feedback.x, past), rebuilt(row.z, feedback.z, past)
        left = state // k**memory % model.regimes.rows
        regime = pick(softmax(model.regimes.log_weights(own(x, z)["z"]), 1)[left], uniform)
        state = regime * k**memory + state // k
        window = Window(push(row.y, window.y), push(own(x, z)["x"], window.x))
        y = jnp.where(row.mask > 0, model.family.draw(model.mean.location(window)[state], regime, shock), row.y)
        series = y - (feedback.y * past).sum()
        carry = (state, push(series, past), window._replace(y=jnp.asarray(window.y).at[0].set(y)))
        return carry, Path(Sample(y, x, z, row.mask), regime, series)

    opening = own(like.x[0], rebuilt(like.z[0], feedback.z, feedback.past))
    first_matrix = softmax(model.regimes.log_weights(opening["z"]), 1)
    blank = Window(jnp.zeros(memory + 1), jnp.zeros((memory + 1, len(opening["x"]))))
    first = (pick(stationary(first_matrix), uniforms[0]) * k**memory, jnp.asarray(feedback.past), blank)
    return lax.scan(step, first, (like, uniforms[1:], shocks))[1]
