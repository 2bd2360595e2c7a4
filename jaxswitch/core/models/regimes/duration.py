"""Markov switching in which the odds of staying change with a regime's age (Durland and McCurdy 1994)."""

import dataclasses
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractRegimes
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.numerics.filter import stationary
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, leading
from jaxswitch.core.runtime.pytrees import taken

_RARE = 1e-20  # keeps every age possible, and second derivatives finite


class DurationRegimes(LatentRegimes):
    """The log odds of staying gain `ageing` times the periods spent in the regime, counted up to `ages`."""

    ageing: Array = eqx.field(kw_only=True)  # (regime, ...)
    ages: int = eqx.field(static=True, kw_only=True)

    def log_weights(self, z: Array) -> Array:
        weights = super().log_weights(z)
        stays = leading(np.eye(self.k)[:, None] * np.arange(1, self.ages + 1)[:, None], weights.ndim - 2)
        weights = weights[:, None] + stays * self.ageing[:, None, None]
        return weights.reshape(-1, *weights.shape[2:])

    def _spells(self, z: Array) -> tuple[Array, Array]:
        """The (regime, age, regime entered, ...) probabilities, and the periods that a spell spends at each age."""
        moves = self.moves(z)
        moves = moves.reshape(self.k, self.ages, *moves.shape[1:])
        leaves = add(moves * leading(1 - np.eye(self.k)[:, None], moves.ndim - 3), 2)
        reaches = [jnp.ones_like(leaves[:, 0])]
        for age in range(self.ages - 1):
            reaches.append(reaches[-1] * (1 - leaves[:, age]) + _RARE)
        return moves, jnp.stack([*reaches[:-1], reaches[-1] / (leaves[:, -1] + _RARE)], axis=1)

    def _age_laws(self, z: Array) -> tuple[Array, Array]:
        """Each regime's long-run law of ages, and the matrix averaged over it."""
        moves, periods = self._spells(z)
        ages = periods / add(periods, 1)[:, None]
        return ages, add(ages[:, :, None] * moves, 1)

    def matrix(self, z: Array) -> Array:
        """Its stationary law and mean durations are those of the chain."""
        return self._age_laws(z)[1]

    def opening(self, z: Array) -> Array:
        ages, matrix = self._age_laws(z)
        return (stationary(matrix)[:, None] * ages).reshape(-1, *ages.shape[2:])

    def natural(self) -> dict[str, Array]:
        return super().natural() | {"ageing": self.ageing}

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        return AbstractRegimes.information(self, z, visits, probabilities)

    def reordered(self, order: Array) -> Self:
        return dataclasses.replace(super().reordered(order), ageing=taken(self.ageing, order))
