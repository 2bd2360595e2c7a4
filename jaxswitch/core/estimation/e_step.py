"""The fast path: one E-step gives a model's log-likelihood, gradient and information.

By Fisher's identity the gradient is that of the expected complete-data log-likelihood, with the expectation held
fixed. That needs no derivative of the filter, so no density may depend on the filter. A family's own recursion, as in
GARCH, is differentiated by summing backwards in time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxswitch.core.estimation.scores import scores_along_recursion
from jaxswitch.core.models.base import Period
from jaxswitch.core.models.families.base import AbstractFamily
from jaxswitch.core.models.means.regression import Window
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.linalg import (
    block_diagonal,
    sum_of_outer_products,
)
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, backward_sum, each_period, select, time_sum
from jaxswitch.core.runtime.pytrees import folded


class Tally(NamedTuple):
    """Expected counts given all the data, by which a search judges an optimum."""

    counts: Array  # (regime, batch): observations
    uncertain_moves: Array  # (row, batch): transitions against the odds, which are none where z decides


def blank_tally(model: Switching, size: int) -> Tally:
    return Tally(jnp.zeros((model.k, size)), jnp.zeros((model.regimes.rows, size)))


def uncertain_moves(model: Switching, visits: Array, probabilities: Array) -> Array:
    """One period's term of `Tally.uncertain_moves`, from the visits to each row and its transition probabilities."""
    return folded(visits * add(probabilities * (1 - probabilities), 1), model.regimes.rows)


class Evaluated(NamedTuple):
    """A model's log-likelihood on a batch of samples, and what an optimiser needs beside it."""

    value: Array
    gradient: Array
    information: Callable[[], Array]  # computed only when a step needs it
    tally: Tally
    terms: Array  # log f(y_t | past)
    from_scores: bool = False  # whether the information is BHHH's: the sum of the scores' outer products


def _initial_gradient(model: Switching, z: Array, joint: Array) -> Array:
    """The gradient of the term for the initial distribution, from the first period's joint smoothed probabilities."""

    def term(at: Switching) -> Array:
        if (log_weights := at.regimes.initial_log_weights()) is not None:
            return (add(joint) * jax.nn.log_softmax(log_weights, 0)).sum()
        return (add(joint, 1) * jnp.log(at.regimes.initial_distribution(z))).sum()

    return jax.grad(term)(model).vector


def _with_nothing_shared(model: Switching) -> Switching:
    """With a copy of each parameter for every state, so that no period's gradient needs a sum over the states."""
    states = model.k ** (model.mean.memory + 1) if model.regimes.is_latent else 1
    family = jax.tree.map(lambda array: jnp.repeat(array, max(states // len(array), 1), 0), model.family)
    family = model.family if model.has_own_recursion else family
    return model.replace(mean=model.mean.with_nothing_shared(), family=family)


def e_step(model: Switching, sample: Sample) -> Evaluated:
    """Evaluate a model with one batch axis.

    The terms that each period adds to the gradient here are not scores, though their total is right.
    """
    regimes, family, memory = model.regimes, model.distribution, model.mean.memory
    windows, (wide, to_shared) = model.mean.windows(sample), jax.vjp(_with_nothing_shared, model)
    # With many states, storing their means beats working them out again for each derivative.
    stored = model.locations(sample) if memory else None
    states = wide.family_states(sample) if model.has_own_recursion else None
    log_densities = (model if states is None else wide).log_densities(sample, stored, states)
    transitions, posterior = model.forward_backward(sample, log_densities)
    smoothed, varies = posterior.smoothed, len(transitions) > 1
    # Without memory it is `smoothed`, of which XLA would keep a copy.
    joint = posterior.joint_smoothed if model.remembers else None
    if joint is not None and regimes.initial_log_weights() is not None:
        joint = joint * (jnp.arange(len(joint)) > 0)[:, None, None, None]

    def step_back(adjoint: Any, period: tuple) -> tuple[Any, tuple[Switching, Tally]]:
        """A period's term of the gradient. `adjoint` is the later terms' derivative in the family's next state."""
        window, (y, x, z, mask, *_), smoothed, joint, probabilities, stored_location, state, updates = period
        window, probabilities = window or Window(y[None], x[None]), probabilities if varies else transitions[0]
        joint = smoothed[None] if joint is None else joint
        weights, visits = smoothed * mask, add(joint, 1)
        unexpected = joint - visits[:, None] * probabilities  # the gradient of a log-softmax, in its log weights
        location, through_mean = jax.vjp(lambda mean: mean.location(window, unrolled=True), wide.mean)

        def complete_loglik(regimes: AbstractRegimes, family: AbstractFamily, location: Array, state: Any) -> Array:
            distribution = family.given(state).reading(x[len(model.mean.switches) :])
            distribution, location = regimes.distribution(distribution, location, z)
            total = (weights * distribution.log_density(y, location)).sum()
            if state is not None:
                updated = family.update(state, Period(y, location[:1], smoothed))
                total += (adjoint * select(updates, updated, state)).sum()
            return total + (unexpected * regimes.log_weights(z)).sum() if regimes.is_latent else total

        location = location if stored_location is None else stored_location
        of_regimes, of_family, of_location, of_state = jax.grad(complete_loglik, range(4))(
            regimes, wide.family, location, state
        )
        uncertain = uncertain_moves(model, mask * visits, probabilities) if varies else None
        gradient = wide.replace(regimes=of_regimes, mean=through_mean(of_location)[0], family=of_family)
        return of_state, (gradient, Tally(folded(weights, model.k), uncertain))  # ty: ignore[invalid-argument-type]

    def contribution(period: tuple) -> tuple[Switching, Tally]:
        return step_back(None, (*period, None, None))[1]

    periods = (windows if memory else None, sample, smoothed, joint, transitions if varies else None, stored)
    by_parts = regimes.has_information and family.has_information
    terms = None if by_parts or states is not None else each_period(contribution, periods)
    if states is not None:
        updates = (sample.mask > 0) | (jnp.arange(len(states)) < model.presample)[:, None]
        of_first, (gradient, tally) = backward_sum(step_back, 0 * states[0], (*periods, states, updates))
        from_first = jax.grad(lambda at: (of_first * at.family.initial_state()).sum())(wide)
        gradient = jax.tree.map(jnp.add, gradient, from_first)
    else:
        gradient, tally = time_sum(contribution, periods) if terms is None else time_sum(lambda term: term, terms)
    tally = tally if varies else tally._replace(uncertain_moves=jnp.ones((regimes.rows, *model.batch)))
    gradient = to_shared(gradient)[0].vector
    if regimes.rows > 1:
        gradient = gradient + _initial_gradient(model, sample.z[0], posterior.joint_smoothed[0])

    def complete_information() -> Array:
        locations, mask = model.locations(sample), sample.mask[:, None]
        curvatures = jax.vmap(lambda x, at: model.distribution_in(x).curvature(at) * jnp.ones((1, 1)))(
            sample.x, locations
        )
        weights = folded(smoothed, locations.shape[1], 1) * mask * curvatures
        blocks = [
            regimes.information(sample.z, mask if joint is None else add(joint, 2) * mask, transitions),
            model.mean.information(windows, weights, family.precisions),
            family.information(tally.counts),
        ]
        return block_diagonal(blocks)

    def information() -> Array:
        if states is not None:
            return sum_of_outer_products(scores_along_recursion(model, sample)[1])
        if terms is not None:
            return sum_of_outer_products(jax.vmap(lambda term: to_shared(term)[0].vector)(terms[0]))
        return complete_information()

    from_scores = states is not None or terms is not None
    return Evaluated(posterior.loglik, gradient, information, tally, posterior.terms * sample.mask, from_scores)
