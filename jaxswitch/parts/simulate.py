"""Draw y from a model, rebuilding the columns of x and z that are lags of y."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics import chance
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.filter import softmax
from jaxswitch.numerics.loops import as_one_kernel, entry
from jaxswitch.numerics.runtime import require_float64
from jaxswitch.numerics.states import next_row
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.part import Family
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

    @classmethod
    def none(cls, model: Switching, regressors: int, covariates: int) -> "Feedback":
        return cls(*(np.zeros((*shape, 0, *model.mean.responses)) for shape in ((), (), (regressors,), (covariates,))))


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


class Prospect(NamedTuple):
    """A period before its regime and its y are drawn."""

    row: Sample
    window: Window
    log_weights: Array  # (row, regime)
    law: Family
    location: Array  # (1 or history, [response])


def _rebuilt(given: Array, weights: Array, past: Array) -> Array:
    lags = tuple(range(1, weights.ndim))
    return jnp.where((weights != 0).any(lags), (weights * past).sum(lags), given)


def _pushed(newest: Array, older: Array) -> Array:
    return jnp.concatenate([newest[None], older])[: len(older)]


def drawn_from(law: Family, location: Array, noise: Array) -> Array:
    """y in each state, from a standardised error or else a random key."""
    if isinstance(law, Gaussian) and jnp.issubdtype(noise.dtype, jnp.floating):
        return law.shifted(location, noise)
    return law.draw(noise, location)


def uniforms_for(model: Switching, key: Array, shape: tuple[int, ...]) -> Array:
    """By which regimes are picked."""
    return chance.uniforms(key, shape) if model.regimes.hidden else jnp.full(shape, 0.5)


def noise_for(model: Switching, key: Array, count: int) -> Array:
    """For so many calls of `drawn_from`."""
    return model.family.noise(key, count) if model.resamples else jax.random.split(key, count)  # ty: ignore


class Stepper(NamedTuple):
    """One period of one path, which simulations, forecasts and impulse responses share.

    Columns beyond those that the model `reads` are rebuilt too.
    """

    model: Switching
    feedback: Feedback
    reads: Reads | None = None

    def own(self, row: Sample) -> Sample:
        return row if self.reads is None else row._replace(**self.reads.of(row.x, row.z, 0))

    def rebuilt(self, row: Sample, past: Array) -> Sample:
        return row._replace(x=_rebuilt(row.x, self.feedback.x, past), z=_rebuilt(row.z, self.feedback.z, past))

    def prospect(self, memory: Memory, row: Sample) -> Prospect:
        model, own = self.model, self.own(row := self.rebuilt(row, memory.past))
        window = Window(_pushed(row.y, memory.window.y), _pushed(own.x, memory.window.x))
        law, location = model.regimes.law(model.family, model.mean.location(window), own.z)
        return Prospect(row, window, model.regimes.log_weights(own.z), law, location)

    def _history(self, memory: Memory, regime: Array) -> Array:
        return regime * self.model.k**self.model.depth + memory.history // self.model.k

    def by_regime(self, memory: Memory, prospect: Prospect) -> tuple[Array, Family, Array]:
        """The log weight, law and location of each regime that may come next."""
        law, location = prospect.law, prospect.location
        if self.model.depth:
            law, location = self.model.in_histories((law, location), self._history(memory, np.arange(self.model.k)))
        return entry(prospect.log_weights, memory.left), law, location

    def series(self, memory: Memory, y: Array) -> Array:
        return y - (self.feedback.y * memory.past).sum(0)

    def after(self, memory: Memory, prospect: Prospect, regime: Array, y: Array) -> Memory:
        window = prospect.window._replace(y=jnp.concatenate([jnp.asarray(y)[None], prospect.window.y[1:]]))
        left = next_row(memory.left, regime, self.model.regimes.ages)
        return Memory(left, self._history(memory, regime), _pushed(self.series(memory, y), memory.past), window)


def fused(model: Switching, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a loop of steps as one kernel, unless it draws from a family or calls a user's rule, which may sort."""
    plain = model.resamples and model.regimes.kind != "custom"
    return as_one_kernel(function, *arguments) if plain else function(*arguments)


def chance_for(model: Switching, key: Array, length: int, shocks: Array | None) -> tuple[Array, Array]:
    """A uniform for the start and for each period's regime, and each period's noise."""
    regime_key, shock_key = jax.random.split(key)
    noise = noise_for(model, shock_key, length) if shocks is None else jnp.asarray(shocks, float)
    return uniforms_for(model, regime_key, (length + 1,)), noise


def walk(stepper: Stepper, like: Sample, uniforms: Array, noise: Array) -> Path:
    model, feedback, rule, length = stepper.model, stepper.feedback, stepper.model.regimes, len(like.y)

    def step(memory: Memory, period: tuple[Sample, Array, Array, Array]) -> tuple[Memory, Path]:
        row, uniform, noise, is_first = period
        weights, law, location = stepper.by_regime(memory, prospect := stepper.prospect(memory, row))
        if (first := rule.first_log_weights()) is not None:
            weights = jnp.where(is_first, first, weights)
        regime, drawn = rule.pick(softmax(weights, 0), uniform), drawn_from(law, location, noise)
        y = jnp.where(row.mask > 0, entry(drawn, regime), row.y)
        path = Path(prospect.row._replace(y=y), regime, stepper.series(memory, y))
        return stepper.after(memory, prospect, regime, y), path

    opening = stepper.own(stepper.rebuilt(jax.tree.map(lambda a: a[0], like), feedback.past))
    left, lags = rule.pick(rule.opening(opening.z), uniforms[0]), model.mean.memory + 1
    blank = Window(jnp.zeros((lags, *model.mean.responses)), jnp.zeros((lags, len(opening.x))))
    first = Memory(left, left // rule.ages * model.k**model.depth, jnp.asarray(feedback.past), blank)
    return lax.scan(step, first, (like, uniforms[1:], noise, jnp.arange(length) == 0))[1]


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
    require_float64()
    model, like = jax.tree.map(jnp.asarray, (model, like))
    feedback = Feedback.none(model, like.x.shape[1], like.z.shape[1]) if feedback is None else feedback
    return walk(Stepper(model, feedback), like, *chance_for(model, key, len(like.y), shocks))
