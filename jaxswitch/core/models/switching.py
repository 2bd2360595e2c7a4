"""A model: a rule for the regime, a mean and an error law."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractFamily, AbstractRegimes
from jaxswitch.core.models.means.regression import Regression
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.numerics import filter as hamilton
from jaxswitch.core.numerics.states import LOGARITHMS, Histories, Spells, spells, states_of
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import array_function, require_float64
from jaxswitch.core.runtime.loops import leading
from jaxswitch.core.runtime.pytrees import flatten, folded, size_of, taken, unflatten
from jaxswitch.errors import InputError


class Probabilities(NamedTuple):
    """Each regime's probability, (time, regime), given the data before t, up to t, and in all."""

    predicted: Array
    filtered: Array
    smoothed: Array

    def by_regime(self, k: int) -> "Probabilities":
        return Probabilities(*(folded(p, k, 1) for p in self))


class Switching(eqx.Module):
    """A pytree of unconstrained parameters, so `jax.grad` and optax apply to it as it is.

    The estimator leaves the `held` parameters as they are. Each is a part's field and a position in it.
    """

    regimes: AbstractRegimes
    mean: Regression
    family: AbstractFamily
    fixed: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True, default=())

    __hash__ = object.__hash__  # so that `jax.jit(model.loglik)` works

    @property
    def k(self) -> int:
        return self.mean.k

    @property
    def depth(self) -> int:
        """How many past regimes the law of y depends on."""
        return max(self.mean.memory, self.regimes.depth)

    @property
    def states(self) -> int:
        """The number of histories of regimes, each with its own law of y."""
        return self.k ** (self.depth + 1)

    @property
    def chain(self) -> Histories:
        return states_of(self.k, self.depth, self.regimes.ages)

    @property
    def state_table(self) -> Spells:
        return spells(self.k, self.depth, self.regimes.ages)

    @property
    def remembers(self) -> bool:
        """Whether the last state matters for what follows."""
        return self.regimes.rows > 1 or self.depth > 0

    @property
    def batch(self) -> tuple[int, ...]:
        return self.mean.ar.shape[2:]

    @property
    def nparams(self) -> int:
        """The number of parameters that are estimated."""
        return self.regimes.nparams + self.mean.nparams + self.family.nparams - len(self.fixed)

    @property
    def coefficients_per_equation(self) -> float:
        held = sum(hasattr(self.mean, field) for field, _ in self.fixed)
        return (self.mean.nparams // math.prod(self.batch) - held) / max(self.mean.responses, default=1)

    @property
    def min_rows(self) -> int:
        """The rows that a regime needs."""
        return (
            self.mean.switching_count
            + 2
            + (sum(self.mean.responses) - 1) * (self.family.switches and bool(self.mean.responses))
        )

    @property
    def resamples(self) -> bool:
        """Whether y is its location plus a shock that is independent of the regime, so that residuals can stand in."""
        return self.family.affine and self.regimes.exogenous

    @property
    def vector(self) -> Array:
        """Every parameter in one vector, for `jax.hessian` and other optimisers."""
        require_float64()
        return flatten(self, len(self.batch))

    def with_vector(self, vector: Array) -> "Switching":
        if len(vector) != (size := size_of(self, len(self.batch))):
            raise InputError(f"The model has {size} parameters, and the vector has {len(vector)}.")
        return unflatten(self, vector, len(self.batch))

    def replace(self, **parts: Any) -> "Switching":
        return dataclasses.replace(self, **parts)

    def by_field(self, function: Callable[..., Any], *others: "Switching") -> "Switching":
        """Map a function of each array's name, the array, and its fellows in `others`."""
        return jax.tree.map_with_path(lambda path, *leaves: function(path[-1].name, *leaves), self, *others)

    def broadcast(self, batch: tuple[int, ...]) -> "Switching":
        """With more batch axes, in front of those that it has."""

        def widened(leaf: Array) -> Array:
            own = leaf.shape[: leaf.ndim - len(self.batch)]
            return jnp.broadcast_to(
                jnp.expand_dims(leaf, tuple(range(len(own), len(own) + len(batch) - len(self.batch)))), own + batch
            )

        return jax.tree.map(widened, self)

    @property
    def fixed_flags(self) -> "Switching":
        """A model of flags, without batch axes, that are true where a parameter is held."""

        def flags(field: str, leaf: Array) -> np.ndarray:
            held = np.zeros(leaf.shape[: leaf.ndim - len(self.batch)], bool)
            for name, position in self.fixed:
                if name == field:
                    held[position] = True
            return held

        return self.by_field(flags)

    def has_fixed(self, part: Any) -> bool:
        return any(hasattr(part, field) for field, _ in self.fixed)

    def with_fixed(self, source: "Switching") -> "Switching":
        """With the held parameters of `source`, which have no derivative."""
        if not self.fixed:
            return self

        def chosen(own: Array, held: Array, given: Array) -> Array:
            return jnp.where(leading(held, own.ndim - held.ndim), jax.lax.stop_gradient(given), own)

        return jax.tree.map(chosen, self, self.fixed_flags, source)

    def reordered(self, order: Array) -> "Switching":
        """The same model with old regime `order[j]` renamed j."""
        return Switching(*(part.reordered(order) for part in (self.regimes, self.mean, self.family)), self.fixed)  # ty: ignore

    def in_histories(self, distributions: Any, histories: Array) -> Any:
        """Of a law or location for every history, that for these."""
        return jax.tree.map(lambda a: a if len(a) == 1 else taken(a, histories * len(a) // self.states), distributions)

    def check(self, sample: Sample) -> None:
        """Refuse a sample of another shape, whose columns broadcasting would silently reuse or leave out."""
        axes, (y, x, z, mask) = sample.mask.ndim - 1, map(np.shape, sample[:4])
        wanted = {"response": (y[1 : len(y) - axes], self.mean.responses), "x": (x[1:2], (len(self.mean.switches),))}
        if self.regimes.uses_z:
            wanted["z"] = z[1:2], (self.regimes.columns,)
        for name, (given, own) in wanted.items():
            if given != own:
                raise InputError(
                    f"The model takes {math.prod(own)} {name} column(s), and the sample has {math.prod(given)}."
                )
        if len({y[0], x[0], z[0], mask[0]}) > 1:
            raise InputError(f"y, x and z must have the same rows; got {y[0]}, {x[0]} and {z[0]}.")

    def locations(self, sample: Sample) -> Array:
        return jax.vmap(self.mean.location)(self.mean.windows(sample))

    def by_period(
        self, function: Callable[[Any, Array, Array], Any], sample: Sample, locations: Array | None = None
    ) -> Any:
        """`function(law, y, location)` in each period, as (time, history, ...) arrays."""

        def period(y: Array, z: Array, location: Array) -> Any:
            distribution, location = self.regimes.distribution(self.family, location, z)
            values = function(distribution, y, location)
            return jax.tree.map(lambda a: jnp.broadcast_to(a, (self.states, *a.shape[1:])), values)

        return jax.vmap(period)(sample.y, sample.z, self.locations(sample) if locations is None else locations)

    def log_densities(self, sample: Sample, locations: Array | None = None) -> Array:
        """(time, history, ...), zero in masked rows."""
        densities = self.by_period(lambda distribution, *given: distribution.log_density(*given), sample, locations)
        return jnp.where(sample.mask[:, None] > 0, densities, 0)

    def log_weights(self, sample: Sample) -> Array:
        """Unnormalised log transitions: (1 or time, row, regime, ...)."""
        weights = jax.vmap(self.regimes.log_weights)(sample.z if self.regimes.uses_z else sample.z[:1])
        if (first := self.regimes.initial_log_weights()) is None:
            return weights
        return jnp.where(leading(jnp.arange(len(sample.z)) == 0, weights.ndim - 1), first, weights)

    def posterior(self, sample: Sample, log_densities: Array) -> tuple[Array, hamilton.ForwardBackward]:
        """The transition matrices, and the fast filter's result."""
        rule = self.regimes
        if rule.initial_log_weights() is None:
            odds = jax.vmap(rule.moves)(sample.z if rule.uses_z else sample.z[:1])
        else:
            odds = hamilton.softmax(self.log_weights(sample), 2)
        if not (rule.is_latent or self.depth):  # y has one law, and leaves the odds as they are
            terms = log_densities[:, 0]
            odds_then = jnp.broadcast_to(odds, (len(terms), *odds.shape[1:]))
            return odds, hamilton.ForwardBackward(jnp.ones_like(terms), terms, odds_then[:, 0], odds_then)
        return odds, hamilton.posterior(self.chain, self.regimes.opening(sample.z[0]), odds, log_densities)

    def _log_transitions(self, sample: Sample) -> Array:
        return jax.nn.log_softmax(self.log_weights(sample), axis=2)

    def _forward(self, sample: Sample, log_densities: Array) -> tuple[Array, Array]:
        chain, transitions = self.chain, self._log_transitions(sample)
        first = jnp.log(chain.spread(self.regimes.opening(sample.z[0])))
        return hamilton.forward(chain, first, transitions, chain.by_state(log_densities), LOGARITHMS)

    def earlier_states(self, sample: Sample) -> Array:
        """(time, state, ...): the law of the chain's state in the period before, given the responses up to that."""
        return jnp.exp(self._forward(sample, self.log_densities(sample))[0])

    @array_function
    def loglik_terms(self, sample: Sample) -> Array:
        """log f(y_t | past) for each row. Their Jacobian holds the scores."""
        self.check(sample)
        return self._forward(sample, self.log_densities(sample))[1] * sample.mask + sample.log_jacobian

    def loglik(self, sample: Sample) -> Array:
        return self.loglik_terms(sample).sum(0)

    @array_function
    def filter(self, sample: Sample) -> tuple[Array, Probabilities]:
        """`loglik_terms`, and the probabilities of histories: the regime and the past ones that matter."""
        self.check(sample)
        chain, densities, transitions = self.chain, self.log_densities(sample), self._log_transitions(sample)
        # The derivative of the log-likelihood in a log density is that history's smoothed probability.
        terms, pull_back, earlier = jax.vjp(lambda d: self._forward(sample, d)[::-1], densities, has_aux=True)
        transitions = jnp.broadcast_to(transitions, (len(terms), *transitions.shape[1:]))
        predicted = jax.vmap(lambda distribution, moves: chain.predict(distribution, moves, LOGARITHMS))(
            earlier, transitions
        )
        filtered = predicted + chain.by_state(densities) - terms[:, None]
        predicted, filtered = (chain.by_history(jnp.exp(distribution)) for distribution in (predicted, filtered))
        smoothed = pull_back(jnp.ones_like(terms))[0]
        return terms * sample.mask + sample.log_jacobian, Probabilities(predicted, filtered, smoothed)

    def probabilities(self, sample: Sample) -> Probabilities:
        return self.filter(sample)[1].by_regime(self.k)

    @array_function
    def most_likely_path(self, sample: Sample) -> Array:
        """The jointly most likely regimes of one sample."""
        self.check(sample)
        # Padding must not pull the last real regime towards a persistent one.
        present = jax.lax.cummax(jnp.asarray(sample.mask), reverse=True)[:, None, None] > 0
        transitions = jnp.where(present, self._log_transitions(sample), 0)
        states, opening = self.state_table, self.regimes.opening(sample.z[0])
        return hamilton.viterbi(states, opening, transitions, self.log_densities(sample)) // self.k**self.depth
