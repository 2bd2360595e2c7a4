"""One model for many units, whose rows are stacked in one sample."""

from collections.abc import Callable
from typing import Any, TypeGuard

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Probabilities, Switching
from jaxswitch.core.numerics.filter import ForwardBackward
from jaxswitch.core.numerics.within import Within
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add
from jaxswitch.core.runtime.pytrees import map_batch


class Panel(Switching):
    """A model of a sample that holds `length` rows of each unit in turn. Masked rows fill a shorter unit's block.

    Each unit's chain and recursions start afresh. With `effects` or a shared chain, a row's place in its block is its
    period. Effects are concentrated out of a Gaussian likelihood, which then has the degrees of freedom of the rest.
    """

    length: int = eqx.field(static=True, kw_only=True)
    effects: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=())  # "unit", "period" or both
    has_intercept: bool = eqx.field(static=True, kw_only=True, default=True)  # if so, the effects average zero
    one_chain: bool = eqx.field(static=True, kw_only=True, default=False)  # whether all units are in the same regime
    clustered: bool = eqx.field(static=True, kw_only=True, default=True)  # whether draws take whole units

    __hash__ = object.__hash__

    @property
    def single(self) -> Switching:
        """The model of one unit, without its effects."""
        return Switching(self.regimes, self.mean, self.family, self.fixed)

    @property
    def shares_chain(self) -> bool:
        return self.one_chain and self.regimes.is_latent

    @property
    def restarts(self) -> bool:
        """Whether a row depends on earlier rows of its unit, so that units must be filtered apart."""
        return not self.shares_chain and (self.single.remembers or self.is_stateful)

    @property
    def remembers(self) -> bool:
        return self.shares_chain or super().remembers

    @property
    def has_fast_paths(self) -> bool:
        return not self.effects and super().has_fast_paths

    def by_unit(self, rows: Any) -> Any:
        """Split the first axis of every array into (unit, time)."""
        return jax.tree.map(lambda a: jnp.reshape(a, (len(a) // self.length, self.length, *a.shape[1:])), rows)

    def stacked(self, by_unit: Any) -> Any:
        """The inverse of `by_unit`. A time axis of length 1, which serves every period, stays so."""
        return jax.tree.map(
            lambda a: a[0] if a.shape[1] == 1 else a.reshape(len(a) * self.length, *a.shape[2:]), by_unit
        )

    def _each_unit(self, method: Callable[..., Any], *rows: Any) -> Any:
        """`method(model, *rows)`, on each unit apart if they restart."""
        if not self.restarts:
            return method(self, *rows)
        return self.stacked(jax.vmap(lambda *own: method(self.single, *own))(*self.by_unit(rows)))

    # Effects

    def within(self, mask: Array) -> Within:
        return Within.of(mask, self.length, self.effects)

    def without_effects(self, columns: Array, mask: Array) -> Array:
        """One sample's (row, column) values less their effects, and zero in masked rows."""
        constant = mask[:, None] * (mask @ columns) / mask.sum() if self.has_intercept else 0
        return self.within(mask).residuals(columns) + constant

    def free_share(self, mask: Array) -> Array:
        """The share of a sample's degrees of freedom that the effects leave."""
        return map_batch(lambda one: 1 - (self.within(one).rank - self.has_intercept) / one.sum(), mask.ndim - 1, mask)

    def blended_locations(self, sample: Sample) -> Array:
        """(row, ...): the mean's prediction of y in the regime or blend that z gives, without effects."""

        def blended(locations: Array, z: Array) -> Array:
            locations = self.regimes.distribution(self.distribution, locations, z)[1]
            return add(self.regimes.transition_probabilities(z)[0] * locations)

        return jax.vmap(blended)(self.single.locations(sample), sample.z)

    def effects_in(self, sample: Sample) -> Array:
        """(row, ...): the sum of the effects that best explain each row's error."""
        errors = sample.y - self.blended_locations(sample)
        rest = map_batch(
            lambda errors, mask: self.without_effects(errors[:, None], mask)[:, 0], errors.ndim - 1, errors, sample.mask
        )
        return (errors - rest) * sample.mask

    def _freed_terms(self, sample: Sample) -> Array | float:
        """What each row's log density gains when the normalising constant counts only the free rows."""
        if not self.effects:
            return 0.0
        peak = self.distribution.log_density(jnp.zeros(()), jnp.zeros((1, *self.batch)))[0]
        return sample.mask * (self.free_share(sample.mask) - 1) * peak

    # A shared chain

    def _by_period(self, sample: Sample, log_densities: Array) -> tuple[Sample, Array]:
        """The periods as one series, and their log densities, which are the sums over units."""
        periods = jax.tree.map(lambda a: a[: self.length], sample)._replace(mask=self.by_unit(sample.mask).max(0))
        return periods, self.by_unit(log_densities).sum(0)

    def _to_rows(self, sample: Sample, by_period: Any) -> Any:
        units = len(sample.mask) // self.length
        return jax.tree.map(lambda a: a if len(a) == 1 else jnp.tile(a, (units,) + (1,) * (a.ndim - 1)), by_period)

    def _spread(self, sample: Sample, terms: Array) -> Array:
        """Each period's term, in equal parts for its observed rows."""
        mask = self.by_unit(sample.mask)
        return self.stacked(mask * terms / jnp.maximum(mask.sum(0), 1))

    def shared_states(self, sample: Sample) -> Array:
        """(period, state): the filtered distribution of the shared chain's state."""
        longer = jax.tree.map(
            lambda a: jnp.concatenate([a, a[:1]]), self._by_period(sample, self.log_densities(sample))
        )
        return jnp.exp(self.single._forward(*longer)[0])[1:]

    # The methods of `Switching` that read more than one row

    def locations(self, sample: Sample) -> Array:
        locations = self._each_unit(Switching.locations, sample)
        return locations + self.effects_in(sample)[:, None] if self.effects else locations

    def family_states(self, sample: Sample) -> Any:
        return self._each_unit(Switching.family_states, sample)

    def by_period(self, function: Callable[..., Any], sample: Sample, *at_hand: Any) -> Any:  # ty: ignore
        return self._each_unit(lambda model, *rows: Switching.by_period(model, function, *rows), sample, *at_hand)

    def map_regimes(self, function: Callable[..., Array], sample: Sample) -> Array:
        return self._each_unit(lambda model, rows: Switching.map_regimes(model, function, rows), sample)

    def log_weights(self, sample: Sample) -> Array:
        if self.shares_chain:
            return self._to_rows(sample, self.single.log_weights(jax.tree.map(lambda a: a[: self.length], sample)))
        return self._each_unit(Switching.log_weights, sample)

    def forward_backward(self, sample: Sample, log_densities: Array) -> tuple[Array, ForwardBackward]:
        if not self.shares_chain:
            return self._each_unit(Switching.forward_backward, sample, log_densities)
        transitions, posterior = self.single.forward_backward(*self._by_period(sample, log_densities))
        terms, joint = self._spread(sample, posterior.terms), posterior.joint_smoothed
        # Each transition happens once, so only the first unit's rows count it.
        joint = jnp.pad(joint, [(0, len(terms) - self.length)] + [(0, 0)] * (joint.ndim - 1))
        transitions, smoothed = self._to_rows(sample, (transitions, posterior.smoothed))
        return transitions, ForwardBackward(jnp.ones_like(terms), terms, smoothed, joint)

    def filtered_on(self, sample: Sample, log_densities: Array) -> tuple[Array, Probabilities]:
        if not self.shares_chain:
            terms, probabilities = self._each_unit(Switching.filtered_on, sample, log_densities)
            return terms + self._freed_terms(sample), probabilities
        terms, probabilities = self.single.filtered_on(*self._by_period(sample, log_densities))
        return self._spread(sample, terms), self._to_rows(sample, probabilities)

    def terms_on(self, sample: Sample, log_densities: Array) -> Array:
        if self.shares_chain:
            return self._spread(sample, self.single.terms_on(*self._by_period(sample, log_densities)))
        return self._each_unit(Switching.terms_on, sample, log_densities) + self._freed_terms(sample)

    def path_on(self, sample: Sample, log_densities: Array) -> Array:
        if self.shares_chain:
            return self._to_rows(sample, self.single.path_on(*self._by_period(sample, log_densities)))
        return self._each_unit(Switching.path_on, sample, log_densities)


def has_effects(model: Switching) -> TypeGuard[Panel]:
    return isinstance(model, Panel) and bool(model.effects)
