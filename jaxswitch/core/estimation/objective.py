"""What the optimiser maximises: the log-likelihood, with its gradient and a metric for the first steps.

Automatic differentiation of `Switching.loglik` serves any model. The E-step, and forward mode through a recursion,
are faster ways to the same gradient.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.e_step import (
    Tally,
    e_step,
    outer_product_metric,
    uncertain_moves,
)
from jaxswitch.core.estimation.scores import scores_along_recursion
from jaxswitch.core.estimation.settings import Settings
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import Evaluation
from jaxswitch.core.numerics.linalg import sum_of_outer_products
from jaxswitch.core.numerics.optax_descent import descend
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, time_sum
from jaxswitch.core.runtime.pytrees import folded, jacobian


def _tally(model: Switching, sample: Sample) -> Tally:
    transitions, posterior = model.forward_backward(sample, model.log_densities(sample))
    mask = sample.mask[:, None]
    counts = time_sum(lambda smoothed: folded(smoothed, model.k), posterior.smoothed * mask)
    if len(transitions) == 1:
        return Tally(counts, jnp.ones((model.regimes.rows, *model.batch)))
    periods = add(posterior.joint_smoothed, 2) * mask, transitions
    return Tally(counts, time_sum(lambda period: uncertain_moves(model, *period), periods))


def by_autodiff(model: Switching, sample: Sample) -> tuple[Evaluation, Array]:
    """Evaluate any model with one batch axis. Also returns log f(y_t | past). The metric is BHHH's."""

    def terms_at(point: Array) -> Array:
        return model.with_vector(point).loglik_terms(sample) - sample.log_jacobian

    def metric() -> Array:
        return outer_product_metric(model, sum_of_outer_products(jacobian(terms_at, model.vector)), gradient)

    terms, pull_back = jax.vjp(terms_at, model.vector)
    (gradient,) = pull_back(jnp.ones_like(terms))
    return Evaluation(terms.sum(0), gradient, metric, _tally(model, sample)), terms


def along_recursion(model: Switching, sample: Sample) -> tuple[Evaluation, Array]:
    """Evaluate any model with recursive state, in forward mode. The tally is of filtered probabilities."""
    steps, scores = scores_along_recursion(model, sample)
    mask, terms = sample.mask[:, None], steps.term * sample.mask
    value, gradient, counts = time_sum(lambda period: period, (terms, scores, steps.regimes * mask))
    uncertain = jnp.ones((model.regimes.rows, *model.batch))
    if model.regimes.uses_z:
        visits = jax.vmap(model.chain.by_row)(jnp.roll(steps.state.filtered, 1, 0))
        periods = folded(visits, steps.transitions.shape[1], 1) * mask, steps.transitions
        uncertain = time_sum(lambda period: uncertain_moves(model, *period), periods)

    def metric() -> Array:
        return outer_product_metric(model, sum_of_outer_products(scores), gradient)

    return Evaluation(value, gradient, metric, Tally(counts, uncertain)), terms


def method_for(model: Switching) -> Callable[[Switching, Sample], tuple[Evaluation, Array]]:
    """The fastest way to evaluate this kind of model."""
    if model.has_fast_paths or model.has_own_recursion:
        return e_step
    return along_recursion if model.is_stateful else by_autodiff


def evaluate_with_terms(
    template: Switching, variance_ratio: Array | float, sample: Sample, point: Array
) -> tuple[Evaluation, Array]:
    """The objective at a (parameter, batch) point, once that is clipped to its bounds; and log f(y_t | past)."""
    bounded, pull_back = jax.vjp(lambda at: within_bounds(template.with_vector(at), variance_ratio).vector, point)
    evaluation, terms = method_for(template)(template.with_vector(bounded), sample)
    return evaluation._replace(gradient=pull_back(evaluation.gradient)[0]), terms


def evaluate(template: Switching, variance_ratio: Array | float, sample: Sample, point: Array) -> Evaluation:
    return evaluate_with_terms(template, variance_ratio, sample, point)[0]


def by_custom_optimiser(template: Switching, settings: Settings, sample: Sample, point: Array) -> Array:
    """Where the user's optimiser, if there is one, takes these starts. The package's own then only evaluates them."""
    if settings.optimiser is None:
        return point
    return descend(
        settings.optimiser,
        settings.optimiser_steps,
        point,
        lambda at: evaluate(template, settings.variance_ratio, sample, at),
        lambda at, one: within_bounds(template.with_vector(at), settings.variance_ratio).loglik(one),
        sample,
    )
