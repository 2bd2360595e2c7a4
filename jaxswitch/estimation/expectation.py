"""One E-step: the log-likelihood, its gradient by Fisher's identity, and the complete-data information."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxswitch.estimation.least_squares import SMALLEST_VARIANCE
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.climb import Evaluation
from jaxswitch.numerics.filter import posterior, softmax, stationary
from jaxswitch.numerics.linalg import block_diagonal
from jaxswitch.numerics.loops import add, largest, time_sum
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regimes import Latent, Regimes
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching


class Tally(NamedTuple):
    counts: Array  # (regime, lane): expected observations
    doubt: Array  # (row, lane): expected moves that go against the odds; zero where z decides


def blank_tally(model: Switching, lanes: int) -> Tally:
    return Tally(jnp.zeros((model.k, lanes)), jnp.zeros((model.regimes.rows, lanes)))


def within_bounds(model: Switching, ratio: Array | float) -> Switching:
    """Raise any variance that is below `ratio` times the largest."""
    log_sigma = jnp.maximum(model.family.log_sigma, 0.5 * jnp.log(SMALLEST_VARIANCE))
    if model.family.switches:
        log_sigma = jnp.maximum(log_sigma, largest(log_sigma) + 0.5 * jnp.log(ratio))
    return Switching(model.regimes, model.mean, Gaussian(log_sigma))


def expect(model: Switching, sample: Sample) -> tuple[Evaluation, Array]:
    """Evaluate a model with one batch axis. Also returns log f(y_t | past).

    The gradient is that of the expected complete-data log-likelihood, with the expectation held
    fixed. Its terms for each period are not scores.
    """
    regimes, windows = model.regimes, model.mean.windows(sample)
    odds = softmax(model.log_weights(sample), 2)
    # With many states, storing their means beats working them out again for each derivative.
    stored = jax.vmap(model.mean.location)(windows) if model.mean.memory else None
    found = posterior(odds, model.log_densities(sample, stored))
    value, states, moves = found.loglik, found.states, found.moves
    latent, varies = isinstance(regimes, Latent), len(odds) > 1

    def contribution(period: tuple) -> tuple[Switching, Tally]:
        window, z, mask, states, moves, probabilities, known = period
        probabilities = probabilities if varies else odds[0]
        weights, visits = states * mask, add(moves, 1)
        surprise = moves - visits[:, None] * probabilities

        location, through_mean = jax.vjp(lambda mean: mean.location(window), model.mean)

        def complete(regimes: Regimes, family: Gaussian, location: Array) -> Array:
            total = (weights * family.log_density(window.y[0], location)).sum()
            return total + (surprise * regimes.log_weights(z)).sum() if latent else total

        slopes = jax.grad(complete, (0, 1, 2))(regimes, model.family, location if known is None else known)
        counts = add(weights.reshape(model.k, -1, *mask.shape), 1)
        doubt = mask * visits * add(probabilities * (1 - probabilities), 1) if varies else None
        return Switching(slopes[0], *through_mean(slopes[2]), slopes[1]), Tally(counts, doubt)  # ty: ignore[invalid-argument-type]

    periods = (windows, sample.z, sample.mask, states, moves, odds if varies else None, stored)
    gradient, tally = time_sum(contribution, periods)
    tally = tally if varies else tally._replace(doubt=jnp.ones((regimes.rows, len(value))))
    gradient = gradient.vector
    if regimes.rows > 1:

        def opening(at: Switching) -> Array:
            law = stationary(softmax(at.regimes.log_weights(sample.z[0]), 1))
            return (add(moves[0], 1) * jnp.log(law)).sum()

        gradient = gradient + jax.grad(opening)(model).vector

    def information() -> Array:
        weights = states * sample.mask[:, None] * model.family.root_information(model.states) ** 2
        return block_diagonal(
            [
                regimes.information(sample.z, add(moves, 2) * sample.mask[:, None], odds),
                model.mean.information(windows, weights),
                model.family.information(tally.counts),
            ]
        )

    return Evaluation(value, gradient, information, tally), found.terms * sample.mask


def expect_within_bounds(
    like: Switching, ratio: Array | float, sample: Sample, point: Array
) -> tuple[Evaluation, Array]:
    """`expect` at a vector of parameters, once its variances are brought within their bounds."""
    bounded, pull_back = jax.vjp(lambda at: within_bounds(like.with_vector(at), ratio).vector, point)
    evaluation, terms = expect(like.with_vector(bounded), sample)
    return evaluation._replace(gradient=pull_back(evaluation.gradient)[0]), terms


def evaluate(like: Switching, ratio: Array | float, sample: Sample, point: Array) -> Evaluation:
    """The objective that the optimiser climbs."""
    return expect_within_bounds(like, ratio, sample, point)[0]
