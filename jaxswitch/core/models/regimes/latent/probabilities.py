"""The transition probabilities of a latent regime: a logit or probit of a + b'z."""

from collections.abc import Collection
from typing import Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc, log_ndtr

from jaxswitch.core.models.base import RULED_OUT
from jaxswitch.core.models.parameters import Address
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.sample import mean_and_spread
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.numerics.linalg import along_diagonal, block_diagonal, diagonal_matrix, outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading

Link = Literal["logit", "probit"]
FixedProbabilities = tuple[tuple[int, int, float], ...]  # (row, regime entered, probability)

SHARP = 1e5  # a standardised coefficient beyond this stands for an infinite one
_FAR_TAIL = 25.0  # standard deviations; beyond, a probability under 1e-137 keeps only its leading term
_NEGLIGIBLE = -60.0  # log odds


def sharp_slope(margin: Array, spread: Array | float) -> Array:
    """A slope on z that makes probabilities exactly 0 or 1 at `margin` from the threshold."""
    return jnp.maximum(1e3 / margin, 10 * SHARP / spread)


def _normal_tail(index: Array) -> Array:
    return 0.5 * erfc(jnp.minimum(jnp.abs(index), _FAR_TAIL) / np.sqrt(2))


@jax.custom_jvp
def _probit_log_odds(index: Array) -> Array:
    """log(Phi / (1 - Phi)), at a fraction of the cost of two calls of log_ndtr."""
    tail = _normal_tail(index)
    return jnp.sign(index) * (jnp.log((1 - tail) / tail) + 0.5 * jax.nn.relu(index**2 - _FAR_TAIL**2))


@_probit_log_odds.defjvp
def _probit_log_odds_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (index,), tail = primals, _normal_tail(*primals)
    near = jnp.exp(-0.5 * index**2) / (np.sqrt(2 * np.pi) * tail * (1 - tail))
    return _probit_log_odds(index), jnp.where(jnp.abs(index) < _FAR_TAIL, near, jnp.abs(index)) * tangents[0]


def _logarithms(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities, out=np.full(probabilities.shape, RULED_OUT), where=probabilities > 0)


def with_base(indices: Array, axis: int) -> Array:
    """The indices of regimes 1 to k - 1, with the zero of regime 0 put first."""
    return jnp.concatenate([jnp.zeros_like(lax.slice_in_dim(indices, 0, 1, axis=axis)), indices], axis)


class AbstractLatent(AbstractRegimes):
    """An unseen regime. Each regime after the first has a linear index a + b'z in each row; regime 0 has index 0."""

    coefficients: Array  # (row, regime - 1, term, ...): the intercept, unless `centre` is given, then the slopes
    centre: Array | None = None  # (1, ...): the known z at which two regimes are equally likely
    link: Link = eqx.field(static=True, default="logit")
    initial_logits: Array | None = None  # (regime - 1, ...): the initial distribution, if it is estimated
    given_initial: tuple[float, ...] | None = eqx.field(static=True, default=None)  # its probabilities, if given
    # The other regimes of a row share the probability that these leave.
    fixed_probabilities: FixedProbabilities = eqx.field(static=True, default=())

    @property
    def kind(self) -> str:
        name = "markov" if self.rows > 1 else "independent"
        return f"{name}(z)" if self.uses_z else name

    @property
    def rows(self) -> int:
        return len(self.coefficients)

    @property
    def k(self) -> int:
        return self.coefficients.shape[1] + 1

    @property
    def columns(self) -> int:
        return self.coefficients.shape[2] - (self.centre is None)

    @property
    def known_thresholds(self) -> Array | None:
        return self.centre

    @property
    def _batch(self) -> tuple[int, ...]:
        return self.coefficients.shape[3:]

    @property
    def fixed_matrix(self) -> np.ndarray:
        """(row, regime): the fixed probabilities, and NaN for the others."""
        matrix = np.full((self.rows, self.k), np.nan)
        for row, regime, probability in self.fixed_probabilities:
            matrix[row, regime] = probability
        return matrix

    @property
    def nparams(self) -> int:
        fixed = int(np.minimum(np.isfinite(self.fixed_matrix).sum(1), self.k - 1).sum())
        return super().nparams - fixed * self.coefficients.shape[2] - (self.centre is not None)

    @property
    def slopes(self) -> Array:
        return self.coefficients if self.centre is not None else self.coefficients[:, :, 1:]

    @property
    def full_coefficients(self) -> Array:
        """The intercepts and slopes, also where a known centre implies the intercept."""
        if self.centre is None:
            return self.coefficients
        return jnp.concatenate([-self.coefficients * lax.stop_gradient(self.centre), self.coefficients], axis=2)

    @property
    def unrestricted_coefficients(self) -> Array:
        """The intercepts and slopes that give the same probabilities with none of them fixed."""
        if not self.fixed_probabilities:
            return self.full_coefficients
        levels = self._restricted(with_base(self.coefficients[:, :, 0], 1))
        levels = jnp.maximum(levels - largest(levels, 1)[:, None], _NEGLIGIBLE)
        return jnp.concatenate([(levels[:, 1:] - levels[:, :1])[:, :, None], self.slopes], axis=2)

    def with_full_coefficients(self, full: Array) -> Self:
        """From (1 or row, regime - 1, term, ...) intercepts and slopes. Slopes that are missing are zero."""
        missing = 1 + self.columns - full.shape[2]
        full = jnp.pad(full, [(0, 0), (0, 0), (0, missing)] + [(0, 0)] * (full.ndim - 3))
        full = jnp.broadcast_to(full, (self.rows, *full.shape[1:]))
        return self.replace(coefficients=full if self.centre is None else full[:, :, 1:])

    def _terms(self, z: Array) -> Array:
        if self.centre is not None:
            return z - lax.stop_gradient(self.centre)
        one = jnp.ones((1, *z.shape[1:]))
        return jnp.concatenate([one, z]) if self.uses_z else one

    def indices(self, z: Array) -> Array:
        """The (row, regime, ...) values of a + b'z."""
        return with_base(add(self.coefficients * self._terms(z), 2), 1)

    def _restricted(self, log_weights: Array) -> Array:
        """Log probabilities with the fixed ones in place, and the others scaled to what those leave."""
        fixed, batch_axes = self.fixed_matrix, log_weights.ndim - 2
        log_rest = _logarithms(1 - np.nansum(fixed, axis=1, keepdims=True))
        free, log_rest, log_fixed = (leading(a, batch_axes) for a in (np.isnan(fixed), log_rest, _logarithms(fixed)))
        return jnp.where(free, jax.nn.log_softmax(jnp.where(free, log_weights, RULED_OUT), 1) + log_rest, log_fixed)

    def log_weights(self, z: Array) -> Array:
        index = self.indices(z)
        if self.link == "logit":
            return self._restricted(index) if self.fixed_probabilities else index
        if self.k == 2:
            return jnp.concatenate([index[:, :1], _probit_log_odds(index[:, 1:])], axis=1)
        # Each regime must beat every other, which with two regimes is the ordinary probit.
        rivals = [jnp.roll(index, shift, axis=1) for shift in range(1, self.k)]
        return add(log_ndtr(jnp.stack([index - rival for rival in rivals])))

    def transition_probabilities(self, z: Array) -> Array:
        if self.link == "logit" or self.k > 2 or self.ages > 1:
            return super().transition_probabilities(z)
        index = self.indices(z)[:, 1:]  # a plain probit needs no logarithms on the way
        positive = index > 0
        tail = 0.5 * erfc(jnp.where(positive, index, -index) / np.sqrt(2))
        return jnp.where(positive == leading(np.array([False, True]), index.ndim - 2), 1 - tail, tail)

    def initial_log_weights(self) -> Array | None:
        if self.given_initial is not None:
            return leading(_logarithms(np.array(self.given_initial)), len(self._batch))
        return None if self.initial_logits is None else with_base(self.initial_logits, 0)

    def covariate_units(self, z: Array, mask: Array, fixed: Collection[Address]) -> tuple[Array, Array]:
        if not self.uses_z:
            return super().covariate_units(z, mask, fixed)
        mean, spread = mean_and_spread(z, mask)
        if self.centre is not None:
            return jnp.broadcast_to(self.centre, mean.shape), spread
        # A new origin would mix the slopes into a fixed intercept.
        fixed_intercept = any(address.array == "coefficients" and address.position[-1] == 0 for address in fixed)
        return 0 * mean if fixed_intercept else mean, spread

    def rescaled(self, origin: Array, spread: Array) -> Self:
        if not self.uses_z:
            return self
        intercept = self.full_coefficients[:, :, :1] + add(self.slopes * origin, 2)[:, :, None]
        process = self.with_full_coefficients(jnp.concatenate([intercept, self.slopes * spread], axis=2))
        return process if self.centre is None else process.replace(centre=(self.centre - origin) / spread)

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        batch, width = visits.shape[2:], self.coefficients.shape[1] * self.coefficients.shape[2]

        def term(period: tuple[Array, Array, Array]) -> Array:
            z, visits, probabilities = period
            entered = probabilities[:, 1:].swapaxes(0, 1)
            covariance = (diagonal_matrix(entered) - outer(entered, entered)) * visits
            if self.link == "probit":
                # The logit's information times the squared slope of the probit's log odds, roughly.
                covariance = covariance * (2.55 + add(self.indices(z) ** 2, 1) / (self.k - 1))
            terms = self._terms(z)
            return covariance[:, None, :, None] * outer(terms, terms)[None, :, None, :, None]

        by_row = self._over_time(term, z, visits, probabilities).reshape(width, width, self.rows, *batch)
        blocks = [along_diagonal(jnp.moveaxis(by_row, 2, 0))]
        if self.centre is not None:
            blocks.append(jnp.zeros((1, 1, *batch)))
        if self.initial_logits is not None:
            blocks.append(diagonal_matrix(softmax(with_base(self.initial_logits, 0), 0)[1:] + 1e-3))
        return block_diagonal(blocks)
