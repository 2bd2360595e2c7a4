"""A model: a rule for the regime, a mean and an error law."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxswitch.numerics import filter as hamilton
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.runtime import require_float64
from jaxswitch.numerics.vectors import flatten, unflatten
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regimes import Latent, Regimes
from jaxswitch.parts.regression import Regression
from jaxswitch.parts.sample import Sample


class Probabilities(NamedTuple):
    """Each regime's probability, (time, regime), given the data before t, up to t, and in all."""

    predicted: Array
    filtered: Array
    smoothed: Array

    def by_regime(self, k: int) -> "Probabilities":
        return Probabilities(*(p.reshape(len(p), k, -1, *p.shape[2:]).sum(2) for p in self))


class Switching(eqx.Module):
    """A pytree of unconstrained parameters, so `jax.grad` and optax apply to it as it is."""

    regimes: Regimes
    mean: Regression
    family: Gaussian

    __hash__ = object.__hash__  # so that `jax.jit(model.loglik)` works

    @property
    def k(self) -> int:
        return self.mean.k

    @property
    def states(self) -> int:
        return self.k ** (self.mean.memory + 1)

    @property
    def batch_axes(self) -> int:
        return self.family.log_sigma.ndim - 1

    @property
    def vector(self) -> Array:
        """Every parameter in one vector, for `jax.hessian` and other optimisers."""
        require_float64()
        return flatten(self, self.batch_axes)

    def with_vector(self, vector: Array) -> "Switching":
        return unflatten(self, vector, self.batch_axes)

    def reordered(self, order: Array) -> "Switching":
        """The same model with old regime `order[j]` renamed j."""
        assert isinstance(self.regimes, Latent)
        return Switching(self.regimes.reordered(order), self.mean.reordered(order), self.family.reordered(order))

    def log_densities(self, sample: Sample, locations: Array | None = None) -> Array:
        """(time, state, ...), zero in masked rows."""
        locations = jax.vmap(self.mean.location)(self.mean.windows(sample)) if locations is None else locations
        densities = jax.vmap(self.family.log_density)(sample.y, locations)
        return jnp.where(sample.mask[:, None] > 0, densities, 0)

    def log_weights(self, sample: Sample) -> Array:
        """Unnormalised log transitions: (1 or time, row, regime, ...)."""
        return jax.vmap(self.regimes.log_weights)(sample.z if self.regimes.uses_z else sample.z[:1])

    def _chain(self, sample: Sample) -> tuple[Array, Array]:
        """The law of the state before the first row, and the transitions, in logarithms."""
        require_float64()
        transitions = jax.nn.log_softmax(self.log_weights(sample), axis=2)
        if self.regimes.rows == 1:
            law = jnp.full_like(transitions[0, 0], 1 / self.k)
        else:
            law = hamilton.stationary(jnp.exp(transitions[0]))
        return jnp.log(hamilton.over_histories(law, self.states)), transitions

    def _forward(self, sample: Sample, log_densities: Array) -> tuple[Array, Array]:
        return hamilton.forward(*self._chain(sample), log_densities, hamilton.LOGARITHMS)

    def loglik_terms(self, sample: Sample) -> Array:
        """log f(y_t | past) for each row. Their Jacobian holds the scores."""
        require_float64()
        return self._forward(sample, self.log_densities(sample))[1] * sample.mask

    def loglik(self, sample: Sample) -> Array:
        return self.loglik_terms(sample).sum(0)

    def filter(self, sample: Sample) -> tuple[Array, Probabilities]:
        """`loglik_terms`, and the probabilities of states: the regime and the past ones that matter."""
        densities, transitions = self.log_densities(sample), self._chain(sample)[1]
        # The derivative of the log-likelihood in a log density is that state's smoothed probability.
        terms, pull_back, earlier = jax.vjp(lambda d: self._forward(sample, d)[::-1], densities, has_aux=True)
        transitions = jnp.broadcast_to(transitions, (len(terms), *transitions.shape[1:]))
        predicted = jax.vmap(lambda law, moves: hamilton.predict(law, moves, hamilton.LOGARITHMS))(earlier, transitions)
        filtered = predicted + densities - terms[:, None]
        smoothed = pull_back(jnp.ones_like(terms))[0]
        return terms * sample.mask, Probabilities(jnp.exp(predicted), jnp.exp(filtered), smoothed)

    def probabilities(self, sample: Sample) -> Probabilities:
        return self.filter(sample)[1].by_regime(self.k)

    def most_likely_path(self, sample: Sample) -> Array:
        """The jointly most likely regimes of one sample."""
        first, transitions = self._chain(sample)
        # Padding must not pull the last real regime towards a persistent one.
        present = jax.lax.cummax(jnp.asarray(sample.mask), reverse=True)[:, None, None] > 0
        return hamilton.viterbi(first, jnp.where(present, transitions, 0), self.log_densities(sample))
