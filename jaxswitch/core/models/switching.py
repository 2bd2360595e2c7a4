"""A model: a regime process, a mean and a family. Its log-likelihood is the definition that all else follows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.models.base import AbstractModule, AbstractPart, Period
from jaxswitch.core.models.families.base import AbstractDistribution, AbstractFamily, AbstractLocationScale
from jaxswitch.core.models.means.regression import Regression, Window
from jaxswitch.core.models.parameters import Address, Natural
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.numerics import filter as hamilton
from jaxswitch.core.numerics.states import LOGARITHMS, PROBABILITIES, Histories, Spells, spells, states_of
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import as_one_kernel, leading, select
from jaxswitch.core.runtime.precision import array_function, require_float64
from jaxswitch.core.runtime.pytrees import flatten, folded, size_of, taken, unflatten
from jaxswitch.errors import InputError


class Probabilities(NamedTuple):
    """Each regime's probability, (time, regime), given the data before t, up to t, and in all."""

    predicted: Array
    filtered: Array
    smoothed: Array

    def by_regime(self, k: int) -> "Probabilities":
        """Summed over the past regimes in each history."""
        return Probabilities(*(folded(p, k, 1) for p in self))


class RecursiveState(NamedTuple):
    """What a model with a stateful part carries into a period."""

    parts: tuple[Any, Any, Any]  # the state of the regime process, the mean and the family
    filtered: Array  # the filter's distribution over the chain's states, since an update may read it


class FilterStep(NamedTuple):
    """What one period's y tells a model with recursive state."""

    state: RecursiveState  # for the next period
    term: Array  # log f(y_t | past)
    regimes: Array  # (regime, ...): the filtered probabilities
    transitions: Array  # (row, regime, ...): the probabilities of the move into the period


class Switching(AbstractModule):
    """A regime-switching regression, as a pytree of unconstrained parameters that `jax.grad` and optax take as it is.

    The chain's state in a period is a history: the current regime, and the `depth` before it that y depends on.
    """

    regimes: AbstractRegimes
    mean: Regression
    family: AbstractFamily
    fixed: tuple[Address, ...] = eqx.field(static=True, default=())  # the estimator leaves these as they are

    __hash__ = object.__hash__  # so that `jax.jit(model.loglik)` works

    # Shape

    @property
    def parts(self) -> tuple[AbstractRegimes, Regression, AbstractFamily]:
        return self.regimes, self.mean, self.family

    @property
    def k(self) -> int:
        return self.mean.k

    @property
    def depth(self) -> int:
        """How many past regimes the distribution of y depends on."""
        return max(self.mean.memory, self.regimes.depth)

    @property
    def states(self) -> int:
        """The number of histories of regimes, each with its own distribution of y."""
        return self.k ** (self.depth + 1)

    @property
    def chain(self) -> Histories:
        """The chain's states, in the form that filters fastest."""
        return states_of(self.k, self.depth, self.regimes.ages)

    @property
    def state_table(self) -> Spells:
        """The chain's states, with tables of their histories and successors."""
        return spells(self.k, self.depth, self.regimes.ages)

    @property
    def remembers(self) -> bool:
        """Whether the chain's last state matters for what follows."""
        return self.regimes.rows > 1 or self.depth > 0

    @property
    def presample(self) -> int:
        """How many leading rows only supply lagged errors or start a recursion."""
        return max(self.mean.memory, self.family.presample)

    @property
    def batch(self) -> tuple[int, ...]:
        return self.mean.ar.shape[2:]

    @property
    def nparams(self) -> int:
        """The number of parameters that are estimated."""
        return sum(part.nparams for part in self.parts) - len(self.fixed)

    @property
    def coefficients_per_equation(self) -> float:
        fixed = sum(address.part == self.mean.role for address in self.fixed)
        return (self.mean.nparams // math.prod(self.batch) - fixed) / max(self.mean.responses, default=1)

    @property
    def min_rows(self) -> int:
        """The rows that each regime needs: two more than its own coefficients, and enough for its own covariance."""
        for_covariance = self.mean.responses[0] - 1 if self.mean.responses and self.family.switches else 0
        return self.mean.switching_count + 2 + for_covariance

    @property
    def resamples(self) -> bool:
        """Whether y is its location plus a shock that is independent of the regime, so that residuals can stand in."""
        return self.family.iid_shocks and self.regimes.exogenous

    @property
    def is_custom(self) -> bool:
        return any(part.is_custom for part in self.parts)

    @property
    def has_subclassed_part(self) -> bool:
        """Whether a user wrote a whole part, whose conversion between units the package cannot vouch for."""
        return any(part.is_subclass for part in self.parts)

    @property
    def has_fast_paths(self) -> bool:
        """Whether each period's density stands alone, with a linear mean, as the E-step and least squares need."""
        return not (self.is_stateful or self.mean.is_custom)

    @property
    def has_own_recursion(self) -> bool:
        """Whether only a built-in family has state, which the data update without the filter's help."""
        one_error = not (self.mean.differs and self.regimes.is_latent)
        return self.family.is_recursive() and one_error and not self.is_custom

    # Parameters

    @property
    def vector(self) -> Array:
        """Every parameter in one vector, for `jax.hessian` and other optimisers."""
        require_float64()
        return flatten(self, len(self.batch))

    def with_vector(self, vector: Array) -> Self:
        """The model with these parameters. Any further axes of `vector` become batch axes."""
        if len(vector) != (size := size_of(self, len(self.batch))):
            raise InputError(f"The model has {size} parameters, and the vector has {len(vector)}.")
        return unflatten(self, vector, len(self.batch))

    def map_arrays(self, function: Callable[[str, str, Array], Any]) -> Self:
        """Replace each array by a function of its part's role, its own name and its values."""
        return jax.tree.map_with_path(lambda path, array: function(path[0].name, path[1].name, array), self)

    def broadcast(self, batch: tuple[int, ...]) -> Self:
        """With more batch axes, in front of those that it has."""

        def widened(array: Array) -> Array:
            shape = array.shape[: array.ndim - len(self.batch)]
            new_axes = tuple(range(len(shape), len(shape) + len(batch) - len(self.batch)))
            return jnp.broadcast_to(jnp.expand_dims(array, new_axes), shape + batch)

        return jax.tree.map(widened, self)

    @property
    def fixed_flags(self) -> Self:
        """A model of flags, without batch axes, that are true where a parameter is fixed."""

        def flags(part: str, name: str, array: Array) -> np.ndarray:
            is_fixed = np.zeros(array.shape[: array.ndim - len(self.batch)], bool)
            for address in self.fixed:
                if (address.part, address.array) == (part, name):
                    is_fixed[address.position] = True
            return is_fixed

        return self.map_arrays(flags)

    def has_fixed(self, *parts: AbstractPart) -> bool:
        """Whether any parameter of these parts is fixed."""
        return any(address.part == part.role for address in self.fixed for part in parts)

    def with_fixed(self, source: "Switching") -> Self:
        """With the values that `source` has for the fixed parameters. Those then have no derivative."""
        if not self.fixed:
            return self

        def chosen(array: Array, is_fixed: Array, given: Array) -> Array:
            return jnp.where(leading(is_fixed, array.ndim - is_fixed.ndim), lax.stop_gradient(given), array)

        return jax.tree.map(chosen, self, self.fixed_flags, source)

    @property
    def fixes_labels(self) -> bool:
        """Whether a restriction may tell the regimes apart, so that renumbering them can change the likelihood."""
        return bool(self.fixed) or self.regimes.fixes_labels

    def reordered(self, order: Array) -> Self:
        """The same model, with old regime `order[j]` numbered j."""
        return self.replace(**{part.role: part.reordered(order) for part in self.parts})

    def check(self, sample: Sample) -> None:
        """Refuse a sample of another shape, whose columns broadcasting would silently reuse or leave out."""
        batch_axes, (y, x, z, mask) = sample.mask.ndim - 1, map(np.shape, sample[:4])
        shapes = {
            "response": (y[1 : len(y) - batch_axes], self.mean.responses),
            "x": (x[1:2], (len(self.mean.switches) + self.family.columns,)),
        }
        if self.regimes.uses_z:
            shapes["z"] = z[1:2], (self.regimes.columns,)
        for name, (given, wanted) in shapes.items():
            if given != wanted:
                raise InputError(
                    f"The model takes {math.prod(wanted)} {name} column(s), and the sample has {math.prod(given)}."
                )
        if len({y[0], x[0], z[0], mask[0]}) > 1:
            raise InputError(f"y, x and z must have the same rows; got {y[0]}, {x[0]} and {z[0]}.")

    # Recursive state

    @property
    def is_stateful(self) -> bool:
        return any(part.is_recursive() for part in self.parts)

    def given(self, state: RecursiveState | None) -> Self:
        """The model without state that applies in a period with this state."""
        return self if state is None else self._with_states(state.parts)

    def _with_states(self, states: tuple[Any, ...]) -> Self:
        return self.replace(**{part.role: part.given(state) for part, state in zip(self.parts, states)})

    @property
    def in_first_period(self) -> Self:
        return self._with_states(self._initial_states) if self.is_stateful else self

    @property
    def _initial_states(self) -> tuple[Any, Any, Any]:
        return self.regimes.initial_state(), self.mean.initial_state(), self.family.initial_state()

    @property
    def distribution(self) -> AbstractDistribution:
        """The family in the first period; which, without state, is the family itself."""
        return self.family.given(self.family.initial_state())

    @property
    def location_scale(self) -> AbstractLocationScale:
        """`distribution`, for a family with independent, identically distributed shocks."""
        if not isinstance(distribution := self.distribution, AbstractLocationScale):
            raise InputError(f"{self.family.name} has iid_shocks, so it must give an AbstractLocationScale.")
        return distribution

    def distribution_in(self, x: Array) -> AbstractDistribution:
        """`distribution`, in a period with this x."""
        return self.distribution.reading(x[len(self.mean.switches) :])

    def _initial_distribution(self, z: Array) -> Array:
        """The distribution of the chain's state before the first period, whose covariates are `z`."""
        return self.chain.spread(self.in_first_period.regimes.initial_distribution(z))

    def initial_state(self, window: Window, z: Array) -> RecursiveState | None:
        """The state before the first period, in the shape that it has after updates with data like these."""
        if not self.is_stateful:
            return None
        state = RecursiveState(jax.tree.map(jnp.asarray, self._initial_states), self._initial_distribution(z))
        shapes = jax.eval_shape(Switching.filter_step, self, state, window, z).state
        return jax.tree.map(lambda array, wide: jnp.broadcast_to(array, wide.shape).astype(wide.dtype), state, shapes)

    def filter_step(
        self, state: RecursiveState, window: Window, z: Array, mask: Any = 1.0, period: Any = None
    ) -> FilterStep:
        """One step of the filter and of each part's recursion.

        Args:
            state: The state that the period began with.
            window: Its y and x.
            z: Its covariates.
            mask: 0 if its y is not in the likelihood.
            period: Its row, if that may be one of the first.
        """
        current, chain, y = self.given(state), self.chain, window.y[0]
        distribution, location = current.distribution_in(window.x[0]), current.mean.location(window)
        distribution, location = current.regimes.distribution(distribution, location, z)
        log_densities = jnp.where(mask > 0, distribution.log_density(y, location), 0)
        log_densities = jnp.broadcast_to(log_densities, (self.states, *log_densities.shape[1:]))
        transitions = current.regimes.transition_probabilities(z)
        if period is not None and (initial := self.regimes.initial_log_weights()) is not None:
            transitions = jnp.where(period == 0, hamilton.softmax(initial, 0), transitions)
        earlier = jnp.broadcast_to(state.filtered, (chain.count, *log_densities.shape[1:]))
        predicted = chain.predict(earlier, transitions, PROBABILITIES)
        filtered, term = hamilton.bayes_update(predicted, chain.by_state(log_densities[None])[0])

        by_regime = folded(chain.by_history(filtered[None])[0], self.k)
        seen = Period(y, location if self.mean.differs or self.depth else location[:1], by_regime)
        updated = tuple(part.update(own, seen) for part, own in zip(self.parts, state.parts))
        counts = mask > 0 if period is None else (mask > 0) | (period < self.presample)
        return FilterStep(RecursiveState(select(counts, updated, state.parts), filtered), term, by_regime, transitions)

    def fused(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a loop over this model's periods as one kernel, unless it has custom code, which may sort."""
        return function(*arguments) if self.is_custom else as_one_kernel(function, *arguments)

    def _over_periods(self, sample: Sample, output: Callable[[RecursiveState, FilterStep], Any]) -> Any:
        """`output(state before, step)` for each step of the filter."""

        def step(state: Any, period: tuple) -> tuple[RecursiveState, Any]:
            seen = self.filter_step(state, *period)
            return seen.state, output(state, seen)

        periods = self.mean.windows(sample), sample.z, sample.mask, jnp.arange(len(sample.mask))
        return lax.scan(step, self.initial_state(*jax.tree.map(lambda array: array[0], periods[:2])), periods)[1]

    def filter_steps(self, sample: Sample) -> FilterStep:
        """Every period's `filter_step`, along a first axis of time."""
        return self._over_periods(sample, lambda _, step: step)

    def recursive_states(self, sample: Sample) -> RecursiveState | None:
        """The state that each period begins with, along a first axis of time. None if no part has any."""
        return self._over_periods(sample, lambda state, _: state) if self.is_stateful else None

    def family_states(self, sample: Sample) -> Any:
        """The family's part of `recursive_states`. If it `has_own_recursion`, the compiler drops the filter."""
        return self.fused(
            lambda model, sample: model._over_periods(sample, lambda state, _: state.parts[2]), self, sample
        )

    def _states_for(self, part: AbstractPart, sample: Sample) -> RecursiveState | None:
        return self.recursive_states(sample) if part.is_recursive() else None

    # Densities and transitions, for every period at once

    def locations(self, sample: Sample) -> Array:
        """(time, history, ...): the mean's prediction of y."""
        states = self._states_for(self.mean, sample)
        return jax.vmap(lambda state, window: self.given(state).mean.location(window))(
            states, self.mean.windows(sample)
        )

    def by_period(
        self,
        function: Callable[[Any, Array, Array], Any],
        sample: Sample,
        locations: Array | None = None,
        family_states: Any = None,
    ) -> Any:
        """`function(distribution, y, location)` in each period, as (time, history, ...) arrays.

        The `locations` and `family_states` may be given if they are at hand.
        """

        def period(states: tuple | None, y: Array, x: Array, z: Array, location: Array) -> Any:
            current = self if states is None else self._with_states(states)
            distribution, location = current.regimes.distribution(current.distribution_in(x), location, z)
            values = function(distribution, y, location)
            return jax.tree.map(lambda a: jnp.broadcast_to(a, (self.states, *a.shape[1:])), values)

        locations = self.locations(sample) if locations is None else locations
        if family_states is None:
            states = (recursive := self.recursive_states(sample)) and recursive.parts
        else:
            states = None, None, family_states
        return jax.vmap(period)(states, sample.y, sample.x, sample.z, locations)

    def log_densities(self, sample: Sample, *at_hand: Any) -> Array:
        """(time, history, ...): the log density of y given its past and that history. It is zero in masked rows."""
        densities = self.by_period(lambda distribution, *given: distribution.log_density(*given), sample, *at_hand)
        return jnp.where(sample.mask[:, None] > 0, densities, 0)

    def map_regimes(self, function: Callable[[AbstractRegimes, Array], Array], sample: Sample) -> Array:
        """`function(regime process, z)` in each period, or in just one if it is the same in all."""
        states = self._states_for(self.regimes, sample)
        z = sample.z if self.regimes.uses_z or states is not None else sample.z[:1]
        return jax.vmap(lambda state, z: function(self.given(state).regimes, z))(states, z)

    def log_weights(self, sample: Sample) -> Array:
        """(1 or time, row, regime, ...): the log transition probabilities, up to a constant in each row."""
        weights = self.map_regimes(lambda regimes, z: regimes.log_weights(z), sample)
        if (initial := self.regimes.initial_log_weights()) is None:
            return weights
        return jnp.where(leading(jnp.arange(len(sample.z)) == 0, weights.ndim - 1), initial, weights)

    def _log_transitions(self, sample: Sample) -> Array:
        return jax.nn.log_softmax(self.log_weights(sample), axis=2)

    def in_histories(self, values: Any, histories: Array) -> Any:
        """From a distribution or location for every history, pick those for `histories`."""
        return jax.tree.map(lambda a: a if len(a) == 1 else taken(a, histories * len(a) // self.states), values)

    # Filtering

    def forward_backward(self, sample: Sample, log_densities: Array) -> tuple[Array, hamilton.ForwardBackward]:
        """The transition probabilities, and the forward and backward passes on scaled probabilities, which are fast."""
        if self.regimes.initial_log_weights() is None:
            transitions = self.map_regimes(lambda regimes, z: regimes.transition_probabilities(z), sample)
        else:
            transitions = hamilton.softmax(self.log_weights(sample), 2)
        if not (self.regimes.is_latent or self.depth):  # y has one distribution, and says nothing about the regime
            terms = log_densities[:, 0]
            by_period = jnp.broadcast_to(transitions, (len(terms), *transitions.shape[1:]))
            return transitions, hamilton.ForwardBackward(jnp.ones_like(terms), terms, by_period[:, 0], by_period)
        initial = self.in_first_period.regimes.initial_distribution(sample.z[0])
        return transitions, hamilton.forward_backward(self.chain, initial, transitions, log_densities)

    def _forward(self, sample: Sample, log_densities: Array) -> tuple[Array, Array]:
        """Hamilton's filter in logarithms, which cannot underflow."""
        chain, transitions = self.chain, self._log_transitions(sample)
        initial = jnp.log(self._initial_distribution(sample.z[0]))
        return hamilton.forward(chain, initial, transitions, chain.by_state(log_densities), LOGARITHMS)

    def earlier_states(self, sample: Sample) -> Array:
        """(time, state, ...): the filtered distribution of the chain's state in the period before."""
        return jnp.exp(self._forward(sample, self.log_densities(sample))[0])

    @array_function
    def loglik_terms(self, sample: Sample) -> Array:
        """log f(y_t | past) for each row, by Hamilton's (1989) filter.

        Args:
            sample: The data, from `make_sample`.

        Returns:
            A term for each row, zero where it is masked. Their Jacobian holds the scores.
        """
        self.check(sample)
        return self.terms_on(sample, self.log_densities(sample)) + sample.log_jacobian

    def terms_on(self, sample: Sample, log_densities: Array) -> Array:
        """`loglik_terms` for given log densities, without the rows' weights."""
        return self._forward(sample, log_densities)[1] * sample.mask

    def loglik(self, sample: Sample) -> Array:
        """The log-likelihood of a sample: the sum of `loglik_terms`."""
        return self.loglik_terms(sample).sum(0)

    @array_function
    def filter(self, sample: Sample) -> tuple[Array, Probabilities]:
        """`loglik_terms`, and the probabilities of histories: the regime and the past ones that matter."""
        self.check(sample)
        terms, probabilities = self.filtered_on(sample, self.log_densities(sample))
        return terms + sample.log_jacobian, probabilities

    def filtered_on(self, sample: Sample, log_densities: Array) -> tuple[Array, Probabilities]:
        """`filter` for given log densities, without the rows' weights."""
        chain, densities, transitions = self.chain, log_densities, self._log_transitions(sample)
        # The derivative of the log-likelihood in a log density is that history's smoothed probability.
        terms, pull_back, earlier = jax.vjp(lambda d: self._forward(sample, d)[::-1], densities, has_aux=True)
        transitions = jnp.broadcast_to(transitions, (len(terms), *transitions.shape[1:]))
        predicted = jax.vmap(lambda *period: chain.predict(*period, LOGARITHMS))(earlier, transitions)
        filtered = predicted + chain.by_state(densities) - terms[:, None]
        predicted, filtered = (chain.by_history(jnp.exp(logs)) for logs in (predicted, filtered))
        smoothed = pull_back(jnp.ones_like(terms))[0]
        return terms * sample.mask, Probabilities(predicted, filtered, smoothed)

    def probabilities(self, sample: Sample) -> Probabilities:
        """Each regime's predicted, filtered and smoothed (Kim 1994) probability in each period of a sample."""
        return self.filter(sample)[1].by_regime(self.k)

    @array_function
    def most_likely_path(self, sample: Sample) -> Array:
        """The jointly most likely regimes of one sample, by Viterbi's algorithm."""
        self.check(sample)
        return self.path_on(sample, self.log_densities(sample))

    def path_on(self, sample: Sample, log_densities: Array) -> Array:
        """`most_likely_path` for given log densities."""
        # Padding must not pull the last real regime towards a persistent one.
        present = lax.cummax(jnp.asarray(sample.mask), reverse=True)[:, None, None] > 0
        transitions = jnp.where(present, self._log_transitions(sample), 0)
        initial = self.in_first_period.regimes.initial_distribution(sample.z[0])
        histories = hamilton.viterbi(self.state_table, initial, transitions, log_densities)
        return histories // self.k**self.depth


@array_function
def natural(model: Switching) -> Natural:
    """A model's coefficients, variances and probabilities on their usual scales.

    Args:
        model: The model, with or without batch axes.

    Returns:
        A pytree with an attribute for each array that the parts report.
    """
    mean, family, regimes = model.mean.natural(), model.family.natural(), model.regimes.natural()
    if taken_names := sorted(family.keys() & (mean.keys() | regimes.keys())):
        raise InputError(f"{model.family.name} reports {taken_names[0]}, as another part of the model does: rename it.")
    return Natural(mean | family, regimes)
