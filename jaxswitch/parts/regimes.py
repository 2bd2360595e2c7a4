"""How the regime arises. Each rule gives log weights, (row, regime, ...), that a softmax turns into
probabilities. There is one row, or one for each regime left if the past regime matters."""

import dataclasses
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc, log_ndtr

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.linalg import diagonal_matrix, outer
from jaxswitch.numerics.loops import add, leading, time_sum

Link = Literal["logit", "probit"]

_RULED_OUT = -1e30  # finite, so that gradients through a ruled-out regime are zero and not NaN
_FAR_TAIL = 25.0  # standard deviations; beyond, a probability under 1e-137 keeps only its leading term


def _normal_tail(index: Array) -> Array:
    return 0.5 * erfc(jnp.minimum(jnp.abs(index), _FAR_TAIL) / np.sqrt(2))


@jax.custom_jvp
def _probit_odds(index: Array) -> Array:
    """log(Phi / (1 - Phi)), at a fraction of the cost of two calls of log_ndtr."""
    tail = _normal_tail(index)
    return jnp.sign(index) * (jnp.log((1 - tail) / tail) + 0.5 * jax.nn.relu(index**2 - _FAR_TAIL**2))


@_probit_odds.defjvp
def _probit_odds_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (index,), tail = primals, _normal_tail(*primals)
    near = jnp.exp(-0.5 * index**2) / (np.sqrt(2 * np.pi) * tail * (1 - tail))
    return _probit_odds(index), jnp.where(jnp.abs(index) < _FAR_TAIL, near, jnp.abs(index)) * tangents[0]


class Cuts(eqx.Module):
    """The regime is the number of thresholds that z exceeds. With no thresholds, nothing switches."""

    thresholds: Array  # (regime - 1, ...), ascending
    variable: Array  # (covariate, ...): 1 for the column of z in use
    known: bool = eqx.field(static=True, default=False)

    rows = 1

    @property
    def k(self) -> int:
        return len(self.thresholds) + 1

    @property
    def uses_z(self) -> bool:
        return self.k > 1

    def position(self, z: Array) -> Array:
        return add(self.variable * z)

    def log_weights(self, z: Array) -> Array:
        if self.k == 1:
            return jnp.zeros((1, 1, *self.thresholds.shape[1:]))
        regime = add((self.position(z) > self.thresholds).astype(float))
        return jnp.where(leading(np.arange(self.k), regime.ndim) == regime, 0.0, _RULED_OUT)[None]

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        size = len(self.thresholds) + len(self.variable)
        return jnp.zeros((size, size, *visits.shape[2:]))


class Latent(eqx.Module):
    """An unseen regime, drawn with probabilities that are a link of a + b'z.

    Regime 0 has index 0. Without covariates this is a plain mixture (one row) or Markov chain.
    """

    index: Array  # (row, regime - 1, term, ...): the intercept, unless `centre` is given, then the slopes
    centre: Array | None = None  # (1, ...): the known z at which two regimes are equally likely
    link: Link = eqx.field(static=True, default="logit")

    @property
    def rows(self) -> int:
        return len(self.index)

    @property
    def k(self) -> int:
        return self.index.shape[1] + 1

    @property
    def uses_z(self) -> bool:
        return self.centre is not None or self.index.shape[2] > 1

    @property
    def slopes(self) -> Array:
        return self.index if self.centre is not None else self.index[:, :, 1:]

    @property
    def line(self) -> Array:
        """The intercept and slopes, whether or not the intercept is free."""
        if self.centre is None:
            return self.index
        return jnp.concatenate([-self.index * lax.stop_gradient(self.centre), self.index], axis=2)

    def with_line(self, line: Array) -> "Latent":
        """From (1 or row, regime - 1, term, ...), where missing slopes are zero."""
        missing = 1 + self.slopes.shape[2] - line.shape[2]
        line = jnp.pad(line, [(0, 0), (0, 0), (0, missing)] + [(0, 0)] * (line.ndim - 3))
        line = jnp.broadcast_to(line, (self.rows, *line.shape[1:]))
        return dataclasses.replace(self, index=line if self.centre is None else line[:, :, 1:])

    def _terms(self, z: Array) -> Array:
        if self.centre is not None:
            return z - lax.stop_gradient(self.centre)
        one = jnp.ones((1, *z.shape[1:]))
        return jnp.concatenate([one, z]) if self.uses_z else one

    def _indices(self, z: Array) -> Array:
        index = add(self.index * self._terms(z), 2)
        return jnp.concatenate([jnp.zeros_like(index[:, :1]), index], axis=1)

    def log_weights(self, z: Array) -> Array:
        index = self._indices(z)
        if self.link == "logit":
            return index
        if self.k == 2:
            return jnp.concatenate([index[:, :1], _probit_odds(index[:, 1:])], axis=1)
        # Each regime must beat every other, which with two regimes is the ordinary probit.
        rivals = [jnp.roll(index, shift, axis=1) for shift in range(1, self.k)]
        return add(log_ndtr(jnp.stack([index - rival for rival in rivals])))

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        """Complete-data information, from the expected (time, row, ...) visits to each row."""
        batch, width = visits.shape[2:], self.index.shape[1] * self.index.shape[2]

        def term(period: tuple[Array, Array, Array]) -> Array:
            z, visits, probabilities = period
            entered = probabilities[:, 1:].swapaxes(0, 1)
            spread = (diagonal_matrix(entered) - outer(entered, entered)) * visits
            if self.link == "probit":
                # The logit's information times the squared slope of the probit's log odds, roughly.
                spread = spread * (2.55 + add(self._indices(z) ** 2, 1) / (self.k - 1))
            terms = self._terms(z)
            return spread[:, None, :, None] * outer(terms, terms)[None, :, None, :, None]

        if self.uses_z:
            blocks = time_sum(term, (z, visits, probabilities))
        else:
            blocks = term((z[0], time_sum(lambda period: period, visits), probabilities[0]))
        blocks = jnp.moveaxis(blocks.reshape(width, width, self.rows, *batch), 2, 0)
        same_row = leading(np.eye(self.rows)[:, None, :, None], len(batch))
        matrix = (same_row * blocks[:, :, None]).reshape(self.rows * width, self.rows * width, *batch)
        return jnp.pad(matrix, [(0, int(self.centre is not None))] * 2 + [(0, 0)] * len(batch))

    def reordered(self, order: Array) -> "Latent":
        index = jnp.concatenate([jnp.zeros_like(self.index[:, :1]), self.index], axis=1)
        index = jnp.take_along_axis(index, order[None, :, None], axis=1)
        if self.rows > 1:
            index = jnp.take_along_axis(index, order[:, None, None], axis=0)
        return dataclasses.replace(self, index=index[:, 1:] - index[:, :1])


Regimes = Cuts | Latent
