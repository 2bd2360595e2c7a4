"""Draw y from a model, rebuilding the columns of x and z that are lags of y."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.filter import softmax
from jaxswitch.numerics.runtime import require_float64
from jaxswitch.numerics.states import next_row
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regression import Window
from jaxswitch.parts.sample import Reads, Sample
from jaxswitch.parts.switching import Switching


class Feedback(NamedTuple):
    """Which columns are made of the past of a series v, as weights on its lags 1, 2, ...

    The response is v_t + y @ past, which is v itself unless a difference is modelled. A column whose
    weights are all zero is an outside series, and stays as the sample has it. With several responses,
    each has its own v, along the axis after the lags.
    """

    past: Array  # (lag,): v before the first row, newest first
    y: Array  # (lag,)
    x: Array  # (regressor, lag)
    z: Array  # (covariate, lag)

    @property
    def rebuilt(self) -> np.ndarray:
        """For each column of x, then of z, whether it is made of lags."""
        return np.any(np.concatenate([self.x, self.z]), axis=tuple(range(1, self.x.ndim)))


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

    `shocks` are the standardised errors, which the model draws unless they are given. Columns beyond
    those that the model `reads` are rebuilt too.
    """
    require_float64()
    model, like = jax.tree.map(jnp.asarray, (model, like))
    rule, length, k, depth, responses = model.regimes, len(like.y), model.k, model.depth, model.mean.responses
    if feedback is None:
        shapes = ((), (), like.x.shape[1:], like.z.shape[1:])
        feedback = Feedback(*(jnp.zeros((*shape, 0, *responses)) for shape in shapes))
    regime_key, shock_key = jax.random.split(key)
    uniforms = jax.random.uniform(regime_key, (length + 1,))
    if shocks is None and model.resamples:
        assert isinstance(model.family, Gaussian)
        shocks = model.family.noise(shock_key, length)
    noise = jax.random.split(shock_key, length) if shocks is None else shocks

    def rebuilt(given: Array, weights: Array, past: Array) -> Array:
        lags = tuple(range(1, weights.ndim))
        return jnp.where((weights != 0).any(lags), (weights * past).sum(lags), given)

    def own(x: Array, z: Array) -> dict[str, Array]:
        return {"x": x, "z": z} if reads is None else reads.of(x, z, 0)

    def push(newest: Array, older: Array) -> Array:
        return jnp.concatenate([newest[None], older])[: len(older)]

    def step(
        carry: tuple[Array, Array, Array, Window], period: tuple[Sample, Array, Array, Array]
    ) -> tuple[tuple, Path]:
        (left, history, past, window), (row, uniform, noise, is_first) = carry, period
        x, z = rebuilt(row.x, feedback.x, past), rebuilt(row.z, feedback.z, past)
        read = own(x, z)
        weights = rule.log_weights(read["z"])[left % (rule.rows * rule.ages)]
        if (first := rule.first_log_weights()) is not None:
            weights = jnp.where(is_first, first, weights)
        regime = rule.pick(softmax(weights, 0), uniform)
        history, window = regime * k**depth + history // k, Window(push(row.y, window.y), push(read["x"], window.x))
        law, location = rule.law(model.family, model.mean.location(window), read["z"])
        drawn = law.draw(noise, location) if shocks is None else law.shifted(location, noise)
        y = jnp.where(row.mask > 0, drawn[history % len(drawn)], row.y)
        series = y - (feedback.y * past).sum(0)
        window = window._replace(y=jnp.asarray(window.y).at[0].set(y))
        carry = (next_row(left, regime, rule.ages), history, push(series, past), window)
        return carry, Path(Sample(y, x, z, row.mask), regime, series)

    opening = own(like.x[0], rebuilt(like.z[0], feedback.z, feedback.past))
    left = rule.pick(rule.opening(opening["z"]), uniforms[0])
    lags = model.mean.memory + 1
    blank = Window(jnp.zeros((lags, *responses)), jnp.zeros((lags, len(opening["x"]))))
    first = (left, left // rule.ages * k**depth, jnp.asarray(feedback.past), blank)
    return lax.scan(step, first, (like, uniforms[1:], noise, jnp.arange(length) == 0))[1]
