"""Independent and Markov switching."""

import dataclasses
from typing import Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc, log_ndtr

from jaxswitch.core.models.base import RULED_OUT, AbstractRegimes
from jaxswitch.core.models.sample import mean_and_spread
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.numerics.linalg import along_diagonal, block_diagonal, diagonal_matrix, outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading
from jaxswitch.core.runtime.pytrees import taken

Link = Literal["logit", "probit"]
FixedProbabilities = tuple[tuple[int, int, float], ...]  # (row, regime, probability)

_FAR_TAIL = 25.0  # standard deviations; beyond, a probability under 1e-137 keeps only its leading term
_NEGLIGIBLE = -60.0  # log odds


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


def _logarithms(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities, out=np.full(probabilities.shape, RULED_OUT), where=probabilities > 0)


def _after_zero(indices: Array, axis: int) -> Array:
    """With the index of regime 0 put first."""
    return jnp.concatenate([jnp.zeros_like(lax.slice_in_dim(indices, 0, 1, axis=axis)), indices], axis)


class LatentRegimes(AbstractRegimes):
    """An unseen regime, drawn with probabilities that are a link of a + b'z.

    Regime 0 has index 0. Without covariates this is a plain mixture (one row) or Markov chain.
    """

    index: Array  # (row, regime - 1, term, ...): the intercept, unless `centre` is given, then the slopes
    centre: Array | None = None  # (1, ...): the known z at which two regimes are equally likely
    link: Link = eqx.field(static=True, default="logit")
    initial_logits: Array | None = None  # (regime - 1, ...): the first period's logits, if they are estimated
    given_initial: tuple[float, ...] | None = eqx.field(
        static=True, default=None
    )  # its probabilities, if they are given
    fixed_probabilities: FixedProbabilities = eqx.field(
        static=True, default=()
    )  # the other regimes of a row share what these leave

    is_latent = True
    relabels = True

    @property
    def kind(self) -> str:
        return ("markov" if self.rows > 1 else "independent") + "(z)" * self.uses_z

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
    def columns(self) -> int:
        return self.index.shape[2] - (self.centre is None)

    @property
    def _batch(self) -> tuple[int, ...]:
        return self.index.shape[3:]

    @property
    def given(self) -> np.ndarray:
        """(row, regime): the pinned probabilities, and NaN for the others."""
        given = np.full((self.rows, self.k), np.nan)
        for row, regime, probability in self.fixed_probabilities:
            given[row, regime] = probability
        return given

    @property
    def nparams(self) -> int:
        pinned = int(np.minimum(np.isfinite(self.given).sum(1), self.k - 1).sum()) if self.fixed_probabilities else 0
        return super().nparams - pinned * self.index.shape[2] - (self.centre is not None)

    @property
    def slopes(self) -> Array:
        return self.index if self.centre is not None else self.index[:, :, 1:]

    @property
    def line(self) -> Array:
        """The intercept and slopes, whether or not the intercept is free."""
        if self.centre is None:
            return self.index
        return jnp.concatenate([-self.index * lax.stop_gradient(self.centre), self.index], axis=2)

    @property
    def unpinned_line(self) -> Array:
        """The line that gives these probabilities with nothing pinned."""
        if not self.fixed_probabilities:
            return self.line
        levels = self._pin(_after_zero(self.index[:, :, 0], 1))
        levels = jnp.maximum(levels - largest(levels, 1)[:, None], _NEGLIGIBLE)
        return jnp.concatenate([(levels[:, 1:] - levels[:, :1])[:, :, None], self.slopes], axis=2)

    def with_line(self, line: Array) -> Self:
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

    def indices(self, z: Array) -> Array:
        """(row, regime, ...)."""
        return _after_zero(add(self.index * self._terms(z), 2), 1)

    def _pin(self, log_weights: Array) -> Array:
        given = self.given
        left = _logarithms(1 - np.nansum(given, axis=1, keepdims=True))
        free, left, known = (leading(a, log_weights.ndim - 2) for a in (np.isnan(given), left, _logarithms(given)))
        return jnp.where(free, jax.nn.log_softmax(jnp.where(free, log_weights, RULED_OUT), 1) + left, known)

    def log_weights(self, z: Array) -> Array:
        index = self.indices(z)
        if self.link == "logit":
            return self._pin(index) if self.fixed_probabilities else index
        if self.k == 2:
            return jnp.concatenate([index[:, :1], _probit_odds(index[:, 1:])], axis=1)
        # Each regime must beat every other, which with two regimes is the ordinary probit.
        rivals = [jnp.roll(index, shift, axis=1) for shift in range(1, self.k)]
        return add(log_ndtr(jnp.stack([index - rival for rival in rivals])))

    def moves(self, z: Array) -> Array:
        """A plain probit needs no logarithms on the way."""
        if self.link == "logit" or self.k > 2 or self.ages > 1:
            return super().moves(z)
        index = self.indices(z)[:, 1:]
        rising = index > 0
        tail = 0.5 * erfc(jnp.where(rising, index, -index) / np.sqrt(2))
        return jnp.where(rising == leading(np.array([False, True]), index.ndim - 2), 1 - tail, tail)

    def initial_log_weights(self) -> Array | None:
        if self.given_initial is not None:
            return leading(_logarithms(np.array(self.given_initial)), len(self._batch))
        return None if self.initial_logits is None else _after_zero(self.initial_logits, 0)

    def units(self, z: Array, mask: Array) -> tuple[Array, Array]:
        if not self.uses_z:
            return super().units(z, mask)
        mean, spread = mean_and_spread(z, mask)
        return mean if self.centre is None else jnp.broadcast_to(self.centre, mean.shape), spread

    def converted(self, origin: Array, spread: Array) -> Self:
        if not self.uses_z:
            return self
        intercept = self.line[:, :, :1] + add(self.slopes * origin, 2)[:, :, None]
        rule = self.with_line(jnp.concatenate([intercept, self.slopes * spread], axis=2))
        return rule if self.centre is None else dataclasses.replace(rule, centre=(self.centre - origin) / spread)

    def natural(self) -> dict[str, Array]:
        values, line = {}, self.line
        if self.fixed_probabilities:  # each row is relative to its first regime that is not ruled out
            bases = np.isnan(self.given).argmax(1)
            line = line - _after_zero(line, 1)[np.arange(self.rows), bases][:, None]
        if self.initial_logits is not None:
            values["initial"] = softmax(_after_zero(self.initial_logits, 0), 0)
        if not self.uses_z:
            probabilities = self.matrix(jnp.zeros((0, *self._batch)))
            stays = jnp.stack([probabilities[j % self.rows, j] for j in range(self.k)])
            values |= {"probabilities": probabilities, "durations": 1 / (1 - stays)}
        elif line.shape[1:3] == (1, 2):
            values |= {"thresholds": -line[:, 0, 0] / line[:, 0, 1], "sigma_z": 1 / line[:, 0, 1]}
        return values | ({"line": line} if self.uses_z or self.ages > 1 else {})

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        batch, width = visits.shape[2:], self.index.shape[1] * self.index.shape[2]

        def term(period: tuple[Array, Array, Array]) -> Array:
            z, visits, probabilities = period
            entered = probabilities[:, 1:].swapaxes(0, 1)
            spread = (diagonal_matrix(entered) - outer(entered, entered)) * visits
            if self.link == "probit":
                # The logit's information times the squared slope of the probit's log odds, roughly.
                spread = spread * (2.55 + add(self.indices(z) ** 2, 1) / (self.k - 1))
            terms = self._terms(z)
            return spread[:, None, :, None] * outer(terms, terms)[None, :, None, :, None]

        blocks = self._over_time(term, z, visits, probabilities).reshape(width, width, self.rows, *batch)
        blocks = [along_diagonal(jnp.moveaxis(blocks, 2, 0))]
        if self.centre is not None:
            blocks.append(jnp.zeros((1, 1, *batch)))
        if self.initial_logits is not None:
            blocks.append(diagonal_matrix(softmax(_after_zero(self.initial_logits, 0), 0)[1:] + 1e-3))
        return block_diagonal(blocks)

    def reordered(self, order: Array) -> Self:
        """Pinned and given probabilities stay where they are."""
        index = jnp.take_along_axis(
            _after_zero(self.unpinned_line if self.fixed_probabilities else self.index, 1), order[None, :, None], axis=1
        )
        index = taken(index, order) if self.rows > 1 else index
        first = None if self.initial_logits is None else taken(_after_zero(self.initial_logits, 0), order)
        return dataclasses.replace(
            self, index=index[:, 1:] - index[:, :1], initial_logits=None if first is None else first[1:] - first[0]
        )
