"""What the optimiser maximises: the log-likelihood, with its gradient and a metric for the first steps.

Automatic differentiation of `Switching.loglik` serves any model. The E-step is a faster way to the same gradient.
"""

import jax
import jax.numpy as jnp

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.e_step import Tally, e_step, outer_product_information, uncertain_moves, without_fixed
from jaxswitch.core.estimation.settings import Settings
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import Evaluation
from jaxswitch.core.numerics.linalg import inverse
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
        return inverse(without_fixed(model, outer_product_information(jacobian(terms_at, model.vector))))

    terms, pull_back = jax.vjp(terms_at, model.vector)
    return Evaluation(terms.sum(0), pull_back(jnp.ones_like(terms))[0], metric, _tally(model, sample)), terms


def evaluate_with_terms(
    template: Switching, variance_ratio: Array | float, sample: Sample, point: Array
) -> tuple[Evaluation, Array]:
    """The objective at a (parameter, batch) point, once that is clipped to its bounds; and log f(y_t | past)."""
    bounded, pull_back = jax.vjp(lambda at: within_bounds(template.with_vector(at), variance_ratio).vector, point)
    method = e_step if template.has_fast_paths else by_autodiff
    evaluation, terms = method(template.with_vector(bounded), sample)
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
