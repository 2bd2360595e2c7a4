"""What every rule for the regime, and every error law, provides. A new part overrides what differs."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxswitch.core.numerics.filter import softmax, stationary
from jaxswitch.core.numerics.linalg import outer
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, time_sum
from jaxswitch.core.runtime.pytrees import flatten, jacobian, taken, unflatten

RULED_OUT = -1e30  # a finite log weight, so that gradients through a ruled-out regime are zero and not NaN

Limits = dict[str, tuple[Any, Any]]  # for a field, its lowest and highest value in standard units


class AbstractPart(eqx.Module):
    if not TYPE_CHECKING:  # Equinox's own makes each method a pytree, and every read ten times slower
        __getattribute__ = object.__getattribute__

    @property
    def nparams(self) -> int:
        """The number of parameters."""
        return sum(leaf.size for leaf in jax.tree.leaves(self))

    def limits(self, ratio: Array | float) -> Limits:
        return {}

    def natural(self) -> dict[str, Array]:
        """The part's fields of `Natural`."""
        return {}

    def scattered(self, noise: Callable[..., Array]) -> Self:
        """A variation for a start, of whatever least squares cannot guess. `noise(*shape)` lies between -1 and 1."""
        return self


class AbstractFamily(AbstractPart):
    """The law of y given its location. Each array has one entry for all regimes, or one for each.

    Methods take the locations of all states, (state, ...), and answer for each.
    """

    name = ""
    affine = False  # whether y is its location plus a scaled shock, so that its units can change
    discrete = False
    has_moments = True
    has_information = True  # else the optimiser uses the outer product of gradients

    def log_density(self, y: Array, location: Array) -> Array:
        raise NotImplementedError

    def draw(self, key: Array, location: Array) -> Array:
        """For one sample."""
        raise NotImplementedError

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        """The probabilities below and above y, each with half of any at y."""
        raise NotImplementedError

    def cdf(self, y: Array, location: Array) -> Array:
        return self.tails(y, location)[0]

    def moments(self, location: Array) -> tuple[Array, Array]:
        """The mean of y, and its variance or covariance matrix, for one sample."""
        raise NotImplementedError

    def alone(self) -> Self:
        """The law of each response by itself."""
        return self

    def link(self, y: Array) -> Array:
        """y roughly on the scale of the location, for least squares to start from."""
        return y

    def curvature(self, location: Array) -> Array:
        """One observation's information about its location."""
        raise NotImplementedError

    def information(self, counts: Array) -> Array:
        """Complete-data information about the part's parameters, from each regime's expected count."""
        raise NotImplementedError

    @property
    def switches(self) -> bool:
        return any(len(leaf) > 1 for leaf in jax.tree.leaves(self))

    @property
    def ratio(self) -> Array:
        """The smallest variance over the largest."""
        return jnp.ones(())

    def reordered(self, order: Array) -> Self:
        return jax.tree.map(lambda leaf: taken(leaf, order) if len(leaf) > 1 else leaf, self)

    def blended(self, weights: Array) -> Self:
        return jax.tree.map(lambda leaf: blend(leaf, weights), self)


def blend(values: Array, weights: Array) -> Array:
    """The mean of (1 or regime, *own, ...) values under (regime, ...) weights, as one regime."""
    if len(values) == 1:
        return values
    return add(values * jnp.expand_dims(weights, tuple(range(1, values.ndim - weights.ndim + 1))))[None]


class AbstractRegimes(AbstractPart):
    """How the regime arises. There is one row of log weights, or one for each regime left and each of its ages."""

    kind = ""
    ages = 1
    depth = 0  # how many past regimes the law of y depends on
    is_latent = False  # whether y says anything about the regime
    exogenous = True  # whether the regime is independent of the error
    relabels = False  # whether any order of the regimes gives the same kind of rule
    has_information = True

    @property
    def k(self) -> int:
        raise NotImplementedError

    @property
    def rows(self) -> int:
        return 1

    @property
    def uses_z(self) -> bool:
        return True

    @property
    def columns(self) -> int:
        """Of z, where it `uses_z`."""
        raise NotImplementedError

    def log_weights(self, z: Array) -> Array:
        """(row, regime, ...), which a softmax turns into probabilities."""
        raise NotImplementedError

    def initial_log_weights(self) -> Array | None:
        """(regime, ...) for the first period, if that is not a move from the stationary law."""
        return None

    def opening(self, z: Array) -> Array:
        """The law of the row that the first move leaves."""
        matrix = self.moves(z)
        return stationary(matrix) if self.rows > 1 else jnp.full_like(matrix[0], 1 / self.k)

    def moves(self, z: Array) -> Array:
        """(row, regime entered, ...) probabilities."""
        return softmax(self.log_weights(z), 1)

    def matrix(self, z: Array) -> Array:
        """(1 or regime left, regime entered, ...) probabilities."""
        return self.moves(z)

    def distribution(self, family: AbstractFamily, location: Array, z: Array) -> tuple[AbstractFamily, Array]:
        """The law of y in each history, from the locations that the mean gives. One may stand for all."""
        return family, location

    def pick(self, probabilities: Array, uniform: Array) -> Array:
        totals = itertools.accumulate(probabilities[j] for j in range(len(probabilities) - 1))
        return sum((uniform >= total for total in totals), jnp.zeros((), int))

    def units(self, z: Array, mask: Array) -> tuple[Array, Array]:
        """The origin and spread of each covariate in standard units."""
        return jnp.zeros_like(z[0]), jnp.ones_like(z[0])

    def converted(self, origin: Array, spread: Array) -> Self:
        """The same rule for (z - origin) / spread."""
        return self

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        """Complete-data information, from the expected (time, row, lane) visits to each row."""

        def term(period: tuple[Array, Array, Array]) -> Array:
            z, visits, probabilities = period
            slopes = jacobian(lambda at: unflatten(self, at, 1).log_weights(z), flatten(self, 1))
            slopes = slopes - add(probabilities[:, :, None] * slopes, 1)[:, None]
            slopes = jnp.moveaxis(slopes, 2, 0)
            return add(add(outer(slopes, slopes * visits[:, None] * probabilities), 2), 2)

        return self._over_time(term, z, visits, probabilities)

    def _over_time(self, term: Callable[[tuple], Array], z: Array, visits: Array, probabilities: Array) -> Array:
        """The sum of a term that is linear in the visits."""
        if self.uses_z:
            return time_sum(term, (z, visits, probabilities))
        return term((z[0], time_sum(lambda period: period, visits), probabilities[-1]))

    def reordered(self, order: Array) -> Self:
        raise NotImplementedError
