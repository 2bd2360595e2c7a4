"""Draw y from a model period by period, rebuilding the columns of x and z that are lags of y."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.models.families.base import AbstractDistribution, AbstractLocationScale
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.means.regression import Window
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.models.sample import Reads, Sample
from jaxswitch.core.models.switching import RecursiveState, Switching
from jaxswitch.core.numerics import batched_random
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.numerics.states import next_row
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, entry, leading
from jaxswitch.core.runtime.precision import array_function
from jaxswitch.core.runtime.pytrees import map_batch


class Path(NamedTuple):
    """A simulated sample."""

    sample: Sample
    regimes: Array
    series: Array  # the v of `Feedback`: y itself, or the level of which y is a difference


class Memory(NamedTuple):
    """All that a period needs to know of those before it."""

    row: Array  # of the transition probabilities
    history: Array
    past: Array  # as in `Feedback`
    window: Window  # for autoregressive errors
    state: RecursiveState | None = None


class Prediction(NamedTuple):
    """A period before its regime and its y are drawn."""

    row: Sample
    window: Window
    transitions: Array  # (row, regime) probabilities
    distribution: AbstractDistribution
    location: Array  # (1 or history, [response])


class Step(NamedTuple):
    """A period once its regime and y are drawn. The four fields after the first cover every regime that could come."""

    prediction: Prediction
    probabilities: Array
    distribution: AbstractDistribution
    location: Array
    draws: Array
    regime: Array
    y: Array


def _pushed(newest: Array, older: Array) -> Array:
    """Lags one period on: `newest` enters first, and the oldest drops out."""
    if not len(older):
        return older
    # Joining the two would make one loop with a branch, which is not vectorised.
    moved = lax.pad(older, 0.0, [(1, -1, 0)] + [(0, 0, 0)] * (older.ndim - 1))
    return lax.dynamic_update_index_in_dim(moved, jnp.broadcast_to(newest, older.shape[1:]), 0, 0)


def uniforms_for(model: Switching, key: Array, shape: tuple[int, ...]) -> Array:
    """The uniforms by which regimes are drawn. A process that is not latent needs none."""
    return batched_random.uniform(key, shape) if model.regimes.is_latent else jnp.full(shape + (1,) * key.ndim, 0.5)


def noise_for(model: Switching, key: Array, count: int) -> Array:
    """For `count` draws of y: standardised errors, or else random keys. `key` has the model's batch axes."""
    return model.location_scale.noise(key, count) if model.resamples else batched_random.split(key, count)


class Stepper(NamedTuple):
    """One period of a model, which simulations, forecasts and impulse responses share.

    Paths lie along the model's batch axes, which may have length 1 for parameters that they share.
    Of `feedback` only the past has those axes. Columns beyond those that the model `reads` are rebuilt too.
    """

    model: Switching
    feedback: Feedback
    reads: Reads | None = None

    def columns_read(self, row: Sample) -> Sample:
        return row if self.reads is None else row._replace(**self.reads.of(row.x, row.z, 0))

    def _weighted(self, weights: Array, past: Array) -> Array:
        return leading(weights, len(self.model.batch)) * past

    def rebuilt(self, row: Sample, past: Array) -> Sample:
        """The row, with every column that is made of lags of y worked out from `past`."""
        feedback, several = self.feedback, bool(self.model.mean.responses)

        def linear(given: Array, weights: Array) -> Array:
            sums = add(self._weighted(weights, past), 1)
            is_lag = leading((weights != 0).any(tuple(range(1, weights.ndim))), len(self.model.batch))
            return jnp.where(is_lag, add(sums, 1) if several else sums, given)

        def computed(given: Array, functions: tuple[Any, ...]) -> Array:
            # Exact forecasts differentiate a step, and use these only while their lags are known.
            known, operands = lax.stop_gradient(past if several else past[:, None]), row.x[len(feedback.x) :]
            columns = [f(jnp, known, operands) if f else column for f, column in zip(functions, given)]
            given = jnp.stack(jnp.broadcast_arrays(given[0], *columns)[1:]) if any(functions) else given
            return jnp.where(jnp.isfinite(given) | (row.mask > 0), given, 0)

        x, z = linear(row.x[: len(feedback.x)], feedback.x), linear(row.z, feedback.z)
        if feedback.computed is not None:
            x, z = computed(x, feedback.computed.x), computed(z, feedback.computed.z)
        return row._replace(x=x, z=z)

    def prediction(self, memory: Memory, row: Sample) -> Prediction:
        row, model = self.rebuilt(row, memory.past), self.model.given(memory.state)
        regimes, mean, batch, read = model.regimes, model.mean, self.model.batch, self.columns_read(row)
        window = Window(row.y[None], read.x[None])
        if mean.memory:
            window = Window(_pushed(row.y, memory.window.y), _pushed(read.x, memory.window.x))
        location = mean.location(window) if mean.is_linear else map_batch(type(mean).location, len(batch), mean, window)
        transitions = regimes.transition_probabilities(read.z if regimes.uses_z else jnp.zeros((0, *batch)))
        return Prediction(
            row, window, transitions, *regimes.distribution(model.distribution_in(read.x), location, read.z)
        )

    def _history(self, memory: Memory, regime: Array) -> Array:
        return regime * self.model.k**self.model.depth + memory.history // self.model.k

    def draw(self, memory: Memory, row: Sample, uniform: Array, noise: Array, is_first: Any = False) -> Step:
        """Draw the regime and y. `noise` is as in `noise_for`, and `row` is in the data's units, whatever its scale."""
        model, prediction, axes = self.model, self.prediction(memory, row), len(self.model.batch)
        probabilities = entry(prediction.transitions, memory.row)
        distribution, location = prediction.distribution, prediction.location
        if (initial := model.regimes.initial_log_weights()) is not None:
            probabilities = jnp.where(is_first, softmax(initial, 0), probabilities)
        if model.depth:
            histories = self._history(memory, leading(np.arange(model.k), axes))
            distribution, location = model.in_histories((distribution, location), histories)
        if isinstance(distribution, AbstractLocationScale) and jnp.issubdtype(noise.dtype, jnp.floating):
            draws = distribution.shifted(location, noise)
        else:
            draws = map_batch(type(distribution).draw, axes, distribution, noise, location)
        if row.scale is not None:
            draws = location + row.scale * (draws - location)
        if self.feedback.computed is not None:  # a path ends where a term is undefined, as at the log of a negative y
            draws = jnp.where(jnp.isfinite(add(prediction.row.x) + add(prediction.row.z)), draws, jnp.nan)
        regime = jnp.broadcast_to(model.regimes.draw(probabilities, uniform), memory.row.shape)
        return Step(prediction, probabilities, distribution, location, draws, regime, entry(draws, regime))

    def series(self, memory: Memory, y: Array) -> Array:
        """The v of `Feedback` that goes with this y."""
        return y - add(self._weighted(self.feedback.y, memory.past))

    def after(self, memory: Memory, prediction: Prediction, regime: Array, y: Array, period: Any = None) -> Memory:
        """The memory for the next period. Give the `period` for a row of a sample, which may be masked."""
        model, later = self.model, memory._replace(past=_pushed(self.series(memory, y), memory.past))
        window = prediction.window._replace(y=_pushed(y, memory.window.y) if model.mean.memory else y[None])
        if model.mean.memory:
            later = later._replace(window=window)
        if memory.state is not None:
            row = self.columns_read(prediction.row)
            window = window if row.scale is None else Window(window.y / row.scale, window.x / row.scale)
            mask = 1.0 if period is None else row.mask
            later = later._replace(state=model.filter_step(memory.state, window, row.z, mask, period).state)
        if not model.remembers:
            return later
        ages = model.regimes.ages
        next_ = regime if ages == 1 else next_row(memory.row, regime, ages)
        return later._replace(row=next_, history=self._history(memory, regime) if model.depth else regime)


def fused(model: Switching, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a loop of steps as one kernel, unless it draws from a family or runs custom code, which may sort."""
    return (
        model.fused(function, *arguments) if model.resamples and not isinstance(model, Panel) else function(*arguments)
    )


def random_inputs(model: Switching, key: Array, length: int, shocks: Array | None) -> tuple[Array, Array]:
    """A uniform for each chain's initial regime and for each period's, and each period's noise."""
    regime_key, shock_key = batched_random.split(key)
    noise = noise_for(model, shock_key, length) if shocks is None else jnp.asarray(shocks, float)
    chains = length // model.length if isinstance(model, Panel) else 1
    return uniforms_for(model, regime_key, (length + chains,)), noise


def _walk_units(model: Panel, stepper: Stepper, template: Sample, uniforms: Array, noise: Array) -> Path:
    """`walk` for each unit of a panel. The feedback's past has a first axis of units."""
    feedback, uniforms = stepper.feedback, uniforms.reshape(-1, model.length + 1, *uniforms.shape[1:])
    uniforms = jnp.broadcast_to(uniforms[0], uniforms.shape) if model.shares_chain else uniforms
    if model.effects:  # each row keeps the effects that it has in the template
        read = template if stepper.reads is None else template._replace(**stepper.reads.of(template.x, template.z, 1))
        noise = noise + model.location_scale.shocks(model.effects_in(read), jnp.zeros((1,) * noise.ndim))

    def of_unit(past: Array, operands: Array | None, rows: Sample, noise: Array, uniforms: Array) -> Path:
        return walk(
            Stepper(model.single, feedback._replace(past=past, operands=operands), stepper.reads), rows, uniforms, noise
        )

    return model.stacked(
        jax.vmap(of_unit)(feedback.past, *model.by_unit((feedback.operands, template, noise)), uniforms)
    )


def walk(stepper: Stepper, template: Sample, uniforms: Array, noise: Array) -> Path:
    """A path for each batch element of `noise`. The other arguments may have one batch element for all."""
    model, feedback = stepper.model, stepper.feedback
    if isinstance(model, Panel):
        return _walk_units(model, stepper, template, uniforms, noise)
    batch = noise.shape[noise.ndim - len(model.batch) :]

    def step(memory: Memory, inputs: tuple[Sample, Array, Array, Array]) -> tuple[Memory, Path]:
        row, uniform, noise, period = inputs
        drawn = stepper.draw(memory, row, uniform, noise, period == 0)
        y = jnp.where(row.mask > 0, drawn.y, row.y)
        path = Path(drawn.prediction.row._replace(y=y), drawn.regime, stepper.series(memory, y))
        return stepper.after(memory, drawn.prediction, drawn.regime, y, period), path

    past, lags = jnp.broadcast_to(feedback.past, feedback.y.shape + batch), model.mean.memory + 1
    rows = feedback.with_operands(template.unweighted().with_scale(template.scale))
    first_row = stepper.columns_read(stepper.rebuilt(jax.tree.map(lambda a: a[0], rows), past))
    regimes = model.in_first_period.regimes
    initial = jnp.broadcast_to(regimes.draw(regimes.initial_distribution(first_row.z), uniforms[0]), batch)
    window = Window(jnp.zeros((lags, *model.mean.responses, *batch)), jnp.zeros((lags, len(first_row.x), *batch)))
    history = initial // regimes.ages * model.k**model.depth
    memory = Memory(initial, history, past, window, model.initial_state(window, first_row.z))
    path = lax.scan(step, memory, (rows, uniforms[1:], noise, jnp.arange(len(template.y))))[1]
    return path._replace(sample=Sample(*path.sample[:4]).weighted(template.scale))


@array_function
def simulate(
    model: Switching,
    key: Array,
    like: Sample,
    feedback: Feedback | None = None,
    shocks: Array | None = None,
) -> Path:
    """Draw one sample from a model.

    Args:
        model: The model, without batch axes.
        key: A JAX random key.
        like: A sample that gives the exogenous columns and the mask. Its y is kept in masked rows.
        feedback: Which columns are made of lags of y, and must be rebuilt. By default none is.
        shocks: The standardised errors. By default the model draws them.

    Returns:
        The new `sample`, and its `regimes`.
    """
    model.check(like)
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(jnp.asarray(key))
    model, like = jax.tree.map(jnp.asarray, (model, like))
    feedback = Feedback.none(model, like.x.shape[1], like.z.shape[1]) if feedback is None else feedback
    return walk(Stepper(model, feedback), like, *random_inputs(model, key, len(like.y), shocks))
