"""What the optimiser maximises: the log-likelihood, with its gradient and a metric for the first steps.

Automatic differentiation of `Switching.loglik` serves any model. The E-step, and forward mode through a recursion,
are faster ways to the same gradient.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.e_step import (
    Evaluated,
    Tally,
    e_step,
    uncertain_moves,
)
from jaxswitch.core.estimation.effects import by_gauss_newton
from jaxswitch.core.estimation.scores import scores_along_recursion
from jaxswitch.core.estimation.settings import Settings
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import Evaluation
from jaxswitch.core.numerics.linalg import diagonal_matrix, inverse, inverse_by_blocks, outer, sum_of_outer_products
from jaxswitch.core.numerics.optax_descent import descend
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, time_sum
from jaxswitch.core.runtime.plan import plan
from jaxswitch.core.runtime.pytrees import folded, jacobian

_RIDGE = 1e-6


def _tally(model: Switching, sample: Sample) -> Tally:
    transitions, posterior = model.forward_backward(sample, model.log_densities(sample))
    mask = sample.mask[:, None]
    counts = time_sum(lambda smoothed: folded(smoothed, model.k), posterior.smoothed * mask)
    if len(transitions) == 1:
        return Tally(counts, jnp.ones((model.regimes.rows, *model.batch)))
    periods = add(posterior.joint_smoothed, 2) * mask, transitions
    return Tally(counts, time_sum(lambda period: uncertain_moves(model, *period), periods))


def by_autodiff(model: Switching, sample: Sample) -> Evaluated:
    """Evaluate any model with one batch axis."""

    def terms_at(point: Array) -> Array:
        return model.with_vector(point).loglik_terms(sample) - sample.log_jacobian

    def information() -> Array:
        return sum_of_outer_products(jacobian(terms_at, model.vector))

    terms, pull_back = jax.vjp(terms_at, model.vector)
    return Evaluated(terms.sum(0), *pull_back(jnp.ones_like(terms)), information, _tally(model, sample), terms, True)


def along_recursion(model: Switching, sample: Sample) -> Evaluated:
    """Evaluate any model with recursive state, in forward mode. The tally is of filtered probabilities."""
    steps, scores = scores_along_recursion(model, sample)
    mask, terms = sample.mask[:, None], steps.term * sample.mask
    value, gradient, counts = time_sum(lambda period: period, (terms, scores, steps.regimes * mask))
    uncertain = jnp.ones((model.regimes.rows, *model.batch))
    if model.regimes.uses_z:
        visits = jax.vmap(model.chain.by_row)(jnp.roll(steps.state.filtered, 1, 0))
        periods = folded(visits, steps.transitions.shape[1], 1) * mask, steps.transitions
        uncertain = time_sum(lambda period: uncertain_moves(model, *period), periods)
    return Evaluated(value, gradient, lambda: sum_of_outer_products(scores), Tally(counts, uncertain), terms, True)


def over_units(model: Panel, sample: Sample) -> Evaluated:
    """Evaluate a panel whose units restart, as the sum over them. Several units at a time join the batch axis."""
    (batch,), units = model.batch, len(sample.mask) // model.length
    at_once = max(count for count in range(1, min(units, max(plan().unit_lanes // batch, 1)) + 1) if units % count == 0)
    copies = model.single.with_vector(jnp.tile(model.vector, at_once))
    from_scores = []

    def of_group(rows: Sample) -> tuple:
        rows = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], at_once * batch), rows)
        evaluated = method_for(copies)(copies, rows)
        from_scores.append(evaluated.from_scores)
        parts = evaluated.value, evaluated.gradient, evaluated.information(), evaluated.tally
        terms = evaluated.terms.reshape(model.length, at_once, batch).swapaxes(0, 1)
        return jax.tree.map(lambda a: a.reshape(*a.shape[:-1], at_once, batch).sum(-2), parts), terms

    groups = jax.tree.map(lambda a: a.reshape(units // at_once, at_once, *a.shape[1:]), model.by_unit(sample))
    parts, terms = jax.lax.map(of_group, groups)
    value, gradient, information, tally = jax.tree.map(lambda a: a.sum(0), parts)
    return Evaluated(value, gradient, lambda: information, tally, terms.reshape(-1, batch), from_scores[0])


def method_for(model: Switching) -> Callable[[Any, Sample], Evaluated]:
    """The fastest way to evaluate this kind of model."""
    if isinstance(model, Panel) and (model.effects or model.restarts):
        return by_gauss_newton if model.effects else over_units
    if model.has_fast_paths or model.has_own_recursion:
        return e_step
    return along_recursion if model.is_stateful else by_autodiff


def _metric(model: Switching, evaluated: Evaluated) -> Array:
    """The inverse of the information, with zeros for fixed parameters so that no step moves them."""
    information, blocks = evaluated.information(), model.regimes.information_blocks
    if evaluated.from_scores:
        # As a parameter held in logs nears zero its scores vanish, and its curvature is its gradient.
        information, blocks = information + diagonal_matrix(jnp.abs(evaluated.gradient) + _RIDGE), None
    if model.fixed:
        free = 1 - model.fixed_flags.vector
        information = information * outer(free, free)[..., None]
    return inverse(information) if blocks is None else inverse_by_blocks(information, *blocks)


def evaluate_with_terms(
    template: Switching, variance_ratio: Array | float, sample: Sample, point: Array
) -> tuple[Evaluation, Array]:
    """The objective at a (parameter, batch) point, once that is clipped to its bounds; and log f(y_t | past)."""
    bounded, pull_back = jax.vjp(lambda at: within_bounds(template.with_vector(at), variance_ratio).vector, point)
    model = template.with_vector(bounded)
    evaluated = method_for(model)(model, sample)
    (gradient,) = pull_back(evaluated.gradient)
    return Evaluation(evaluated.value, gradient, lambda: _metric(model, evaluated), evaluated.tally), evaluated.terms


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
