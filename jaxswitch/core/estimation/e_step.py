"""One E-step: the log-likelihood, its gradient by Fisher's identity, and the complete-data information."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.settings import Settings
from jaxswitch.core.models.base import AbstractFamily, AbstractRegimes
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.means.regression import Regression, Window
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import Evaluation
from jaxswitch.core.numerics.linalg import block_diagonal, identity, inverse, inverse_by_blocks, outer
from jaxswitch.core.numerics.optax_descent import descend
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, scan, time_sum
from jaxswitch.core.runtime.pytrees import folded


class Tally(NamedTuple):
    counts: Array  # (regime, lane): expected observations
    doubt: Array  # (row, lane): expected moves that go against the odds; zero where z decides


def blank_tally(model: Switching, lanes: int) -> Tally:
    return Tally(jnp.zeros((model.k, lanes)), jnp.zeros((model.regimes.rows, lanes)))


def _opening_gradient(model: Switching, z: Array, moves: Array) -> Array:
    """Of the part of the expected log-likelihood that says how the chain starts, given the first period's moves."""

    def opening(at: Switching) -> Array:
        if (first := at.regimes.initial_log_weights()) is not None:
            return (add(moves) * jax.nn.log_softmax(first, 0)).sum()
        return (add(moves, 1) * jnp.log(at.regimes.opening(z))).sum()

    return jax.grad(opening)(model).vector


def _widened(model: Switching) -> Switching:
    """With nothing shared between states, so that no period's gradient needs a sum over them."""
    mean, states = model.mean, model.k ** (model.mean.memory + 1) if model.regimes.is_latent else 1
    coefficients, ar = mean.coefficients, jnp.broadcast_to(mean.ar, (model.k, *mean.ar.shape[1:]))
    mean = Regression(coefficients, mean.common[:0], ar, (True,) * len(mean.switches))
    return model.replace(
        mean=mean, family=jax.tree.map(lambda a: jnp.repeat(a, max(states // len(a), 1), 0), model.family)
    )


def expect(model: Switching, sample: Sample) -> tuple[Evaluation, Array]:
    """Evaluate a model with one batch axis. Also returns log f(y_t | past).

    The gradient is that of the expected complete-data log-likelihood, with the expectation held
    fixed. Its terms for each period are not scores.
    """
    regimes, family, memory = model.regimes, model.family, model.mean.memory
    windows, (wide, narrowed) = model.mean.windows(sample), jax.vjp(_widened, model)
    # With many states, storing their means beats working them out again for each derivative.
    stored = model.locations(sample) if memory else None
    odds, found = model.posterior(sample, model.log_densities(sample, stored))
    value, states, varies = found.loglik, found.states, len(odds) > 1
    moves = found.moves if model.remembers else None  # else they are the states, of which XLA would keep copies
    if moves is not None and regimes.initial_log_weights() is not None:
        moves = moves * (jnp.arange(len(moves)) > 0)[:, None, None, None]

    def contribution(period: tuple) -> tuple[Switching, Tally]:
        window, (y, x, z, mask, *_), states, moves, probabilities, known = period
        window, probabilities = window or Window(y[None], x[None]), probabilities if varies else odds[0]
        moves = states[None] if moves is None else moves
        weights, visits = states * mask, add(moves, 1)
        surprise = moves - visits[:, None] * probabilities
        location, through_mean = jax.vjp(lambda mean: mean.location(window, unrolled=True), wide.mean)

        def complete(regimes: AbstractRegimes, family: AbstractFamily, location: Array) -> Array:
            distribution, location = regimes.distribution(family, location, z)
            total = (weights * distribution.log_density(y, location)).sum()
            return total + (surprise * regimes.log_weights(z)).sum() if regimes.is_latent else total

        slopes = jax.grad(complete, (0, 1, 2))(regimes, wide.family, location if known is None else known)
        doubt = folded(mask * visits * add(probabilities * (1 - probabilities), 1), regimes.rows) if varies else None
        slopes = wide.replace(regimes=slopes[0], mean=through_mean(slopes[2])[0], family=slopes[1])
        return slopes, Tally(folded(weights, model.k), doubt)  # ty: ignore[invalid-argument-type]

    periods = (windows if memory else None, sample, states, moves, odds if varies else None, stored)
    by_parts = regimes.has_information and family.has_information
    each = None if by_parts else scan(lambda _, period: (None, contribution(period)), None, periods)[1]
    gradient, tally = time_sum(contribution, periods) if each is None else time_sum(lambda own: own, each)
    tally = tally if varies else tally._replace(doubt=jnp.ones((regimes.rows, len(value))))
    gradient = narrowed(gradient)[0].vector
    if regimes.rows > 1:
        gradient = gradient + _opening_gradient(model, sample.z[0], found.moves[0])

    def from_gradients() -> Array:
        products = time_sum(lambda row: outer(row, row), jax.vmap(lambda own: narrowed(own)[0].vector)(each[0]))  # ty: ignore
        return products + 1e-6 * identity(len(products), 1)

    def from_parts() -> Array:
        locations, mask = model.locations(sample), sample.mask[:, None]
        curvatures = jax.vmap(lambda location: family.curvature(location) * jnp.ones((1, 1)))(locations)
        weights = folded(states, locations.shape[1], 1) * mask * curvatures
        precisions = family.precisions if isinstance(family, Gaussian) and family.responses else None
        return block_diagonal(
            [
                regimes.information(sample.z, mask if moves is None else add(moves, 2) * mask, odds),
                model.mean.information(windows, weights, precisions),
                family.information(tally.counts),
            ]
        )

    def metric() -> Array:
        matrix = from_parts() if by_parts else from_gradients()
        matrix = matrix * outer(*[1 - model.fixed_flags.vector] * 2)[..., None] if model.fixed else matrix
        if by_parts and type(regimes) is LatentRegimes and regimes.rows > 4:  # then most parameters are the rows' own
            return inverse_by_blocks(matrix, regimes.rows, math.prod(regimes.index.shape[1:3]))
        return inverse(matrix)

    return Evaluation(value, gradient, metric, tally), found.terms * sample.mask


def expect_within_bounds(
    template: Switching, ratio: Array | float, sample: Sample, point: Array
) -> tuple[Evaluation, Array]:
    """`expect` at a vector of parameters, once they are brought within their bounds."""
    bounded, pull_back = jax.vjp(lambda at: within_bounds(template.with_vector(at), ratio).vector, point)
    evaluation, terms = expect(template.with_vector(bounded), sample)
    return evaluation._replace(gradient=pull_back(evaluation.gradient)[0]), terms


def evaluate(template: Switching, ratio: Array | float, sample: Sample, point: Array) -> Evaluation:
    """The objective that the optimiser climbs."""
    return expect_within_bounds(template, ratio, sample, point)[0]


def by_own_optimiser(template: Switching, settings: Settings, sample: Sample, point: Array) -> Array:
    """Where the user's optimiser, if there is one, takes these starts. The climb then only evaluates them."""
    if settings.optimiser is None:
        return point
    return descend(
        settings.optimiser,
        settings.optimiser_steps,
        point,
        lambda at: evaluate(template, settings.variance_ratio, sample, at),
        lambda at, own: within_bounds(template.with_vector(at), settings.variance_ratio).loglik(own),
        sample,
    )
