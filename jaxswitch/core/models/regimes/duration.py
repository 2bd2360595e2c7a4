"""Markov switching in which the odds of staying change with a regime's age (Durland and McCurdy 1994)."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.parameters import Parameter
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.regimes.latent.process import LatentRegimes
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
        transitions = self.transition_probabilities(z)
        transitions = transitions.reshape(self.k, self.ages, *transitions.shape[1:])
        hazards = add(transitions * leading(1 - np.eye(self.k)[:, None], transitions.ndim - 3), 2)
        survival = [jnp.ones_like(hazards[:, 0])]
        for age in range(self.ages - 1):
            survival.append(survival[-1] * (1 - hazards[:, age]) + _RARE)
        return transitions, jnp.stack([*survival[:-1], survival[-1] / (hazards[:, -1] + _RARE)], axis=1)

    def _long_run(self, z: Array) -> tuple[Array, Array]:
        """Each regime's long-run distribution of ages, and the transition matrix averaged over it."""
        transitions, periods = self._spells(z)
        ages = periods / add(periods, 1)[:, None]
        return ages, add(ages[:, :, None] * transitions, 1)

    def transition_matrix(self, z: Array) -> Array:
        """The averaged matrix, which has the chain's stationary distribution and mean durations."""
        return self._long_run(z)[1]

    def initial_distribution(self, z: Array) -> Array:
        ages, matrix = self._long_run(z)
        return (stationary(matrix)[:, None] * ages).reshape(-1, *ages.shape[2:])

    def natural(self) -> dict[str, Array]:
        return super().natural() | {"ageing": self.ageing}

    def _further_parameters(self) -> list[Parameter]:
        slopes = [Parameter(f"stay[{j}].age", "ageing", (j,), tested=True) for j in range(self.k)]
        return self.stored_in("ageing", slopes) + super()._further_parameters()

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        return AbstractRegimes.information(self, z, visits, probabilities)

    def reordered(self, order: Array) -> Self:
        return super().reordered(order).replace(ageing=taken(self.ageing, order))
