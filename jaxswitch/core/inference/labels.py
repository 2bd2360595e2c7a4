"""Undoing label switching: a bootstrap refit gets the regime labels of the fit that its sample was drawn from."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching, natural
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled


@compiled
def _reordered(model: Switching, order: Array) -> tuple[Switching, Natural]:
    return model.reordered(order), natural(model.reordered(order))


@compiled
def _distances(old: Switching, new: Switching, sample: Sample) -> Array:
    """The (old regime, new regime, sample) squared distances in fitted means, AR coefficients and error parameters."""

    def distance(before: Array, after: Array, scale: Array | float = 1.0) -> Array:
        squares = (before[:, None] - after) ** 2 / scale
        return squares.sum(tuple(range(2, squares.ndim - 1)))

    regressors = sample.x[:, : len(old.mean.switches)]
    fitted = (
        jnp.einsum("tps,jp...s,ts->jt...s", regressors, model.mean.coefficients, sample.mask) for model in (old, new)
    )
    variances = natural(old).variances
    cost = distance(*fitted, len(sample.mask) * (1.0 if variances is None else variances[:, None, None]))
    cost = cost + distance(old.mean.ar, new.mean.ar)
    return cost + 2 * sum(map(distance, *(jax.tree.leaves(model.family) for model in (old, new))))


def with_matched_labels(fit: Estimate, original: Estimate, sample: Sample) -> Estimate:
    """Relabel the regimes of `fit` to be closest to those of `original`, by solving a linear assignment problem.

    The estimator orders regimes by mean or variance, so regimes that differ mainly in slopes can swap at random.
    """
    from scipy.optimize import linear_sum_assignment

    if fit.model.fixes_labels:
        return fit
    costs = np.nan_to_num(_distances(original.model, fit.model, sample).transpose(2, 0, 1))
    model, values = _reordered(fit.model, np.stack([linear_sum_assignment(cost)[1] for cost in costs], axis=1))
    return fit._replace(model=model, natural=values)
