"""Draw y from a model, rebuilding the columns of x and z that are lags of y."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.models.base import AbstractFamily
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.means.regression import Window
from jaxswitch.core.models.sample import Reads, Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.numerics.states import next_row
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import array_function
from jaxswitch.core.runtime.loops import add, as_one_kernel, entry, leading
from jaxswitch.core.runtime.pytrees import index_batch, map_batch


@jax.tree_util.register_static
@dataclass(frozen=True)
class Computed:
    """For each column of x and of z, None or a function of (jax.numpy, past, operands). The past is (lag, v, ...)."""

    x: tuple[Any, ...]
    z: tuple[Any, ...]

    @classmethod
    def of(cls, x: Sequence[Any], z: Sequence[Any]) -> "Computed | None":
        return cls(tuple(x), tuple(z)) if any((*x, *z)) else None


class Feedback(NamedTuple):
    """Which columns are made of the past of a series v, as weights on its lags 1, 2, ...

    The response is v_t + y @ past, which is v itself unless a difference is modelled. A column whose
    weights are all zero is an outside series, and stays as the sample has it. With several responses,
    each has its own v, along the axis after the lags.

    Any other function of the past is `computed`, and its weights only mark the lags that it reads. The outside
    series in it are its `operands`, which a row to be rebuilt carries in x, after the regressors.
    """

    past: Array  # (lag,): v before the first row, newest first
    y: Array  # (lag,)
    x: Array  # (regressor, lag)
    z: Array  # (covariate, lag)
    computed: Computed | None = None
    operands: Array | None = None  # (time, operand)

    @property
    def is_linear(self) -> bool:
        """Whether every rebuilt regressor is a weighted sum of lags."""
        return self.computed is None or not any(self.computed.x)

    def lanes(self, index: Any) -> "Feedback":
        """Where the past and the operands have a last axis of samples."""
        past, operands = index_batch((self.past, self.operands), index)
        return self._replace(past=past, operands=operands)

    def read_by(self, reads: Reads) -> "Feedback":
        own = self.computed and Computed.of(
            [self.computed.x[i] for i in reads.x], [self.computed.z[i] for i in reads.z]
        )
        return self._replace(**reads.of(self.x, self.z, 0), computed=own, operands=self.operands if own else None)

    def with_operands(self, rows: Sample) -> Sample:
        if self.operands is None or not self.operands.size:
            return rows
        batch = jnp.broadcast_shapes(rows.x.shape[2:], self.operands.shape[2:])
        parts = [jnp.broadcast_to(a, a.shape[:2] + batch) for a in (rows.x, self.operands[: len(rows.x)])]
        return rows._replace(x=jnp.concatenate(parts, axis=1))

    @property
    def rebuilt(self) -> np.ndarray:
        """For each column of x, then of z, whether it is made of lags."""
        return np.any(np.concatenate([self.x, self.z]), axis=tuple(range(1, self.x.ndim)))

    @classmethod
    def none(cls, model: Switching, regressors: int, covariates: int) -> "Feedback":
        none = np.zeros((0, *model.mean.responses))
        return cls(none, none, np.zeros((regressors, *none.shape)), np.zeros((covariates, *none.shape)))


class Path(NamedTuple):
    sample: Sample
    regimes: Array
    series: Array  # v


class Memory(NamedTuple):
    """All that the next period needs of those before it."""

    left: Array  # the row of the transition matrix
    history: Array
    past: Array
    window: Window


class Prediction(NamedTuple):
    """A period before its regime and its y are drawn."""

    row: Sample
    window: Window
    moves: Array  # (row, regime) probabilities
    distribution: AbstractFamily
    location: Array  # (1 or history, [response])


class Step(NamedTuple):
    """A period once they are. The odds, law, location and draws are of each regime that could have come."""

    prediction: Prediction
    odds: Array
    distribution: AbstractFamily
    location: Array
    draws: Array
    regime: Array
    y: Array


def _pushed(newest: Array, older: Array) -> Array:
    if not len(older):
        return older
    # Joining the two would make one loop with a branch, which is not vectorised.
    moved = lax.pad(older, 0.0, [(1, -1, 0)] + [(0, 0, 0)] * (older.ndim - 1))
    return lax.dynamic_update_index_in_dim(moved, jnp.broadcast_to(newest, older.shape[1:]), 0, 0)


def uniforms_for(model: Switching, key: Array, shape: tuple[int, ...]) -> Array:
    """By which regimes are picked."""
    return batched_random.uniform(key, shape) if model.regimes.is_latent else jnp.full(shape + (1,) * key.ndim, 0.5)


def noise_for(model: Switching, key: Array, count: int) -> Array:
    """For so many draws of y: standardised errors, or else random keys. `key` has the model's batch axes."""
    if model.resamples:
        return model.family.noise(key, count)  # ty: ignore[missing-attribute]
    return map_batch(lambda own: jax.random.split(own, count), key.ndim, key)


class Stepper(NamedTuple):
    """One period, which simulations, forecasts and impulse responses share.

    Paths lie along the model's batch axes, which may have length 1 for parameters that they share.
    Of `feedback` only the past has those. Columns beyond those that the model `reads` are rebuilt too.
    """

    model: Switching
    feedback: Feedback
    reads: Reads | None = None

    def own(self, row: Sample) -> Sample:
        return row if self.reads is None else row._replace(**self.reads.of(row.x, row.z, 0))

    def _weighted(self, weights: Array, past: Array) -> Array:
        return leading(weights, len(self.model.batch)) * past

    def rebuilt(self, row: Sample, past: Array) -> Sample:
        def columns(given: Array, weights: Array) -> Array:
            sums = add(self._weighted(weights, past), 1)
            own = leading((weights != 0).any(tuple(range(1, weights.ndim))), len(self.model.batch))
            return jnp.where(own, add(sums, 1) if self.model.mean.responses else sums, given)

        def computed(given: Array, functions: tuple[Any, ...]) -> Array:
            # Exact forecasts differentiate a step, and use these only while their lags are known.
            known = lax.stop_gradient(past if self.model.mean.responses else past[:, None])
            own = [f(jnp, known, row.x[len(feedback.x) :]) if f else column for f, column in zip(functions, given)]
            given = jnp.stack(jnp.broadcast_arrays(given[0], *own)[1:]) if any(functions) else given
            return jnp.where(jnp.isfinite(given) | (row.mask > 0), given, 0)

        feedback = self.feedback
        x, z = columns(row.x[: len(feedback.x)], feedback.x), columns(row.z, feedback.z)
        if feedback.computed is not None:
            x, z = computed(x, feedback.computed.x), computed(z, feedback.computed.z)
        return row._replace(x=x, z=z)

    def prediction(self, memory: Memory, row: Sample) -> Prediction:
        model, own = self.model, self.own(row := self.rebuilt(row, memory.past))
        rule, mean, axes = model.regimes, model.mean, len(model.batch)
        window = Window(row.y[None], own.x[None])
        window = Window(_pushed(row.y, memory.window.y), _pushed(own.x, memory.window.x)) if mean.memory else window
        location = mean.location(window) if mean.is_linear else map_batch(type(mean).location, axes, mean, window)
        moves = rule.moves(own.z if rule.uses_z else jnp.zeros((0, *model.batch)))
        return Prediction(row, window, moves, *rule.distribution(model.family, location, own.z))

    def _history(self, memory: Memory, regime: Array) -> Array:
        return regime * self.model.k**self.model.depth + memory.history // self.model.k

    def draw(self, memory: Memory, row: Sample, uniform: Array, noise: Array, is_first: Any = False) -> Step:
        """`noise` is a standardised error, or else a random key. `row` is in the data's units, whatever its scale."""
        model, prediction, axes = self.model, self.prediction(memory, row), len(self.model.batch)
        odds, distribution, location = (
            entry(prediction.moves, memory.left),
            prediction.distribution,
            prediction.location,
        )
        if (first := model.regimes.initial_log_weights()) is not None:
            odds = jnp.where(is_first, softmax(first, 0), odds)
        if model.depth:
            histories = self._history(memory, leading(np.arange(model.k), axes))
            distribution, location = model.in_histories((distribution, location), histories)
        if isinstance(distribution, Gaussian) and jnp.issubdtype(noise.dtype, jnp.floating):
            draws = distribution.shifted(location, noise)
        else:
            draws = map_batch(type(distribution).draw, axes, distribution, noise, location)
        if row.scale is not None:
            draws = location + row.scale * (draws - location)
        if self.feedback.computed is not None:  # a path ends where a term is undefined, as at the log of a negative y
            draws = jnp.where(jnp.isfinite(add(prediction.row.x) + add(prediction.row.z)), draws, jnp.nan)
        regime = jnp.broadcast_to(model.regimes.pick(odds, uniform), memory.left.shape)
        return Step(prediction, odds, distribution, location, draws, regime, entry(draws, regime))

    def series(self, memory: Memory, y: Array) -> Array:
        return y - add(self._weighted(self.feedback.y, memory.past))

    def after(self, memory: Memory, prediction: Prediction, regime: Array, y: Array) -> Memory:
        model, later = self.model, memory._replace(past=_pushed(self.series(memory, y), memory.past))
        if model.mean.memory:
            later = later._replace(window=prediction.window._replace(y=_pushed(y, memory.window.y)))
        if not model.remembers:
            return later
        ages = model.regimes.ages
        left = regime if ages == 1 else next_row(memory.left, regime, ages)
        return later._replace(left=left, history=self._history(memory, regime) if model.depth else regime)


def fused(model: Switching, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a loop of steps as one kernel, unless it draws from a family or calls a user's rule, which may sort."""
    plain = model.resamples and model.regimes.kind != "custom"
    return as_one_kernel(function, *arguments) if plain else function(*arguments)


def random_inputs(model: Switching, key: Array, length: int, shocks: Array | None) -> tuple[Array, Array]:
    """A uniform for the start and for each period's regime, and each period's noise."""
    regime_key, shock_key = batched_random.split(key)
    noise = noise_for(model, shock_key, length) if shocks is None else jnp.asarray(shocks, float)
    return uniforms_for(model, regime_key, (length + 1,)), noise


def walk(stepper: Stepper, template: Sample, uniforms: Array, noise: Array) -> Path:
    """A path for each lane of `noise`. The other arguments may have one lane for all."""
    model, feedback, rule, length = stepper.model, stepper.feedback, stepper.model.regimes, len(template.y)
    batch = noise.shape[noise.ndim - len(model.batch) :]

    def step(memory: Memory, period: tuple[Sample, Array, Array, Array]) -> tuple[Memory, Path]:
        row, found = period[0], stepper.draw(memory, *period)
        y = jnp.where(row.mask > 0, found.y, row.y)
        path = Path(found.prediction.row._replace(y=y), found.regime, stepper.series(memory, y))
        return stepper.after(memory, found.prediction, found.regime, y), path

    past, lags = jnp.broadcast_to(feedback.past, feedback.y.shape + batch), model.mean.memory + 1
    rows = feedback.with_operands(template.unweighted().with_scale(template.scale))
    opening = stepper.own(stepper.rebuilt(jax.tree.map(lambda a: a[0], rows), past))
    left = jnp.broadcast_to(rule.pick(rule.opening(opening.z), uniforms[0]), batch)
    blank = Window(jnp.zeros((lags, *model.mean.responses, *batch)), jnp.zeros((lags, len(opening.x), *batch)))
    first = Memory(left, left // rule.ages * model.k**model.depth, past, blank)
    path = lax.scan(step, first, (rows, uniforms[1:], noise, jnp.arange(length) == 0))[1]
    return path._replace(sample=Sample(*path.sample[:4]).weighted(template.scale))


@array_function
def simulate(
    model: Switching,
    key: Array,
    like: Sample,
    feedback: Feedback | None = None,
    shocks: Array | None = None,
) -> Path:
    """One sample with the outside series and mask of `like`, whose y is kept in masked rows.

    `shocks` are the standardised errors, which the model draws unless they are given.
    """
    model.check(like)
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(jnp.asarray(key))
    model, like = jax.tree.map(jnp.asarray, (model, like))
    feedback = Feedback.none(model, like.x.shape[1], like.z.shape[1]) if feedback is None else feedback
    return walk(Stepper(model, feedback), like, *random_inputs(model, key, len(like.y), shocks))
