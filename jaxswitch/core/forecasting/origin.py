"""The forecast origin: the model, its state and the data from which a forecast starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.means.regression import Window
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.simulate import Memory, Stepper
from jaxswitch.core.models.switching import RecursiveState, Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.pytrees import taken


class ForecastOrigin(NamedTuple):
    """The inputs of a forecast, for a batch of origins on the last axis."""

    model: Switching
    states: Array  # the filtered distribution of the chain's state at the origin
    past: Array  # as in `Feedback`
    window: Window
    x: Array  # (step, regressor): the future exogenous variables, followed by any operands of the feedback
    z: Array
    state: RecursiveState | None = None

    @property
    def rows(self) -> Sample:
        """The future periods of one origin as a `Sample`, with zeros for y."""
        steps = len(self.x)
        return Sample(jnp.zeros((steps, *self.model.mean.responses)), self.x, self.z, jnp.ones(steps))

    def memory(self, state: Array | int) -> Memory:
        return memory_of(self.model, state, self.past, self.window, self.state)


def memory_of(
    model: Switching, state: Array | int, past: Array, window: Window, recursive: RecursiveState | None
) -> Memory:
    """The simulator's memory when the chain is in `state`."""
    states = model.state_table
    return Memory(jnp.asarray(states.row)[state], jnp.asarray(states.history)[state], past, window, recursive)


def offset(stepper: Stepper, memory: Memory, levels: Array) -> Array:
    """The amount to add to y to get the quantity that is forecast.

    If `levels` is 1, that quantity is the series that y is a difference of. If it is 0, it is y itself.
    """
    return levels * stepper.series(memory, jnp.zeros(()))


def padded_steps(steps: int) -> int:
    """The horizon rounded up to one of a few sizes, so that similar horizons share a compiled program."""
    return steps if steps <= 2 else -(-steps // 4) * 4 if steps <= 24 else padded_length(steps)


@compiled
def _final_states(model: Switching, sample: Sample, rows: Array) -> tuple[Array, RecursiveState | None]:
    """The filtered distribution of the chain's state, and any recursive state, after the first `rows` rows."""
    longer = jax.tree.map(lambda a: jnp.concatenate([a, a[:1]]) * jnp.ones(len(rows)), sample)
    by_period = model.earlier_states(longer), model.recursive_states(longer)
    return jax.tree.map(lambda values: taken(values, rows[None])[0], by_period)


def origin_of(model: Switching, sample: Sample, rows: np.ndarray, past: Array, x: Array, z: Array) -> ForecastOrigin:
    """The forecast origin of each batch element, after the first `rows` rows of its sample.

    `sample` has one sample for each element, or one that all share. The future x and z are padded to `padded_steps`
    by repeating their last row.
    """
    states, recursive = np.full((model.k, len(rows)), 1 / model.k), None
    if model.remembers or model.is_stateful:
        states, recursive = _final_states(model, sample, rows)
    plain_sample = sample.unweighted()
    recent = np.maximum(rows - 1 - np.arange(model.mean.memory + 1)[:, None], 0)
    window = Window(
        *(np.moveaxis(np.asarray(a)[recent, ..., np.arange(len(rows)) % a.shape[-1]], 1, -1) for a in plain_sample[:2])
    )
    steps = np.minimum(np.arange(padded_steps(len(x))), len(x) - 1)
    return ForecastOrigin(model, states, past, window, x[steps], z[steps], recursive)


def known_steps(weights: Array) -> float:
    """For how many steps the columns with these (column, lag, ...) weights on past y depend only on observed values."""
    used = np.any(weights, axis=(0, *range(2, weights.ndim)))
    return int(used.argmax()) + 1 if used.any() else np.inf


def without_past(feedback: Feedback) -> Feedback:
    """The feedback without its past and operands, for programs that get them separately for each batch element."""
    return feedback._replace(past=np.zeros(0), operands=None)
