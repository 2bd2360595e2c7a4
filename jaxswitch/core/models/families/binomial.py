"""Successes in a known number of trials, with the logit link. One trial gives a binary response."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc

from jaxswitch.core.models.families.counts import AbstractCounts
from jaxswitch.core.models.families.overdispersed import AbstractOverdispersed
from jaxswitch.core.numerics import special
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import leading
from jaxswitch.errors import InputError

_NODES = np.linspace(-4.5, 4.5, 91)


class AbstractTrials(AbstractCounts):
    """Counts that cannot exceed a number of trials, which is one for all rows or else the last column of x."""

    common_trials: int | None = eqx.field(static=True, default=1, kw_only=True)
    row_trials: Array | None = eqx.field(default=None, kw_only=True)  # (1, ...), and set only within a period

    @property
    def trials(self) -> Any:
        return self.row_trials if self.common_trials is None else float(self.common_trials)

    @property
    def columns(self) -> int:
        return int(self.common_trials is None)

    def reading(self, columns: Array) -> Self:
        return self.replace(row_trials=columns) if self.columns else self

    def link(self, y: Array) -> Array:
        return jnp.log((y + 0.5) / (self.trials - y + 0.5))

    def _log_ways(self, y: Array) -> Array | float:
        """The log of the binomial coefficient."""
        if self.common_trials == 1:
            return 0.0
        return special.log_rising(jnp.maximum(self.trials - y, 0) + 1, y) - special.log_rising(1.0, y)

    def _successes(self, key: Array, probability: Array) -> Array:
        if self.common_trials == 1:
            return 1.0 * (jax.random.uniform(key) < probability)
        return jax.random.binomial(jnp.asarray(key), self.trials, probability, dtype=float)

    def in_words(self, location: str) -> str:
        trials = "trials" if self.common_trials is None else self.common_trials
        return f"{self.name}({trials}, logistic({location}))"


class Binomial(AbstractTrials):
    """Independent trials that succeed with the probability logistic(location). The family has no parameters.

    Args:
        common_trials: The number of trials in every row, or None if it is the last column of x.
    """

    name = "binomial"

    @classmethod
    def refuse_options(cls, *, switching: bool, **options: Any) -> None:
        super().refuse_options(switching=switching, **options)
        if switching:
            raise InputError("A binomial variance follows from its mean, so it cannot switch by itself.")

    def log_density(self, y: Array, location: Array) -> Array:
        # A branch on the sign, unlike abs or maximum, has the right derivatives at zero.
        positive = jnp.where(location > 0, location, 0)
        softplus = positive + special.log1p(jnp.exp(location - 2 * positive))
        return self._log_ways(y) + y * location - self.trials * softplus

    def draw(self, key: Array, location: Array) -> Array:
        return self._successes(key, jax.nn.sigmoid(location))

    def _above(self, y: Array, location: Array) -> Array:
        y, failures = jnp.minimum(y, self.trials), self.trials - y
        return jnp.where(failures > 0, betainc(y + 1, jnp.maximum(failures, 1), jax.nn.sigmoid(location)), 0)

    def moments(self, location: Array) -> tuple[Array, Array]:
        return self.trials * jax.nn.sigmoid(location), self.curvature(location)

    def curvature(self, location: Array) -> Array:
        return self.trials * jax.nn.sigmoid(location) * jax.nn.sigmoid(-location)

    def information(self, counts: Array) -> Array:
        return jnp.zeros((0, 0, *counts.shape[1:]))


def _chance_of_exceeding(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
    """P(U > V) for beta variables with these pairs of parameters, by quadrature over the log odds of the narrower."""
    a, b, c, d = jnp.broadcast_arrays(*first, *second)
    is_narrower = 1 / a + 1 / b < 1 / c + 1 / d
    # U > V is the same as 1 - V > 1 - U.
    a, b, c, d = (jnp.where(is_narrower, own, mirrored) for own, mirrored in zip((a, b, c, d), (d, c, b, a)))
    nodes = leading(_NODES, a.ndim)
    log_odds = jnp.log(a / b) + jnp.sqrt(1 / a + 1 / b) * jnp.sinh(nodes)
    log_weights = a * jax.nn.log_sigmoid(log_odds) + b * jax.nn.log_sigmoid(-log_odds) + jnp.log(jnp.cosh(nodes))
    return (jax.nn.softmax(log_weights, 0) * betainc(c, d, jax.nn.sigmoid(log_odds))).sum(0)


class BetaBinomial(AbstractTrials, AbstractOverdispersed):
    """Trials that share a beta probability with the mean p = logistic(location).

    The variance of n trials is n p (1 - p) (1 + n dispersion) / (1 + dispersion).

    Args:
        log_dispersion: The (1 or regime, ...) log dispersions.
        common_trials: The number of trials in every row, or None if it is the last column of x.
    """

    name = "beta-binomial"
    limit = Binomial

    def _beta(self, location: Array) -> tuple[Array, Array]:
        """The parameters of the beta distribution."""
        total, location = self._by_state(jnp.exp(-self.log_dispersion), location), jnp.clip(location, -60, 60)
        return total * jax.nn.sigmoid(location), total * jax.nn.sigmoid(-location)

    def log_density(self, y: Array, location: Array) -> Array:
        (a, b), rising = self._beta(location), special.log_rising
        return (
            self._log_ways(y) + rising(a, y) + rising(b, jnp.maximum(self.trials - y, 0)) - rising(a + b, self.trials)
        )

    def draw(self, key: Array, location: Array) -> Array:
        probability_key, count_key = jax.random.split(key)
        return self._successes(count_key, jax.random.beta(probability_key, *self._beta(location)))

    def _above(self, y: Array, location: Array) -> Array:
        y, failures = jnp.minimum(y, self.trials), self.trials - y
        return jnp.where(failures > 0, _chance_of_exceeding(self._beta(location), (y + 1, jnp.maximum(failures, 1))), 0)

    def moments(self, location: Array) -> tuple[Array, Array]:
        a, b = self._beta(location)
        return self.trials * a / (a + b), self.trials * a * b * (a + b + self.trials) / ((a + b) ** 2 * (a + b + 1))
