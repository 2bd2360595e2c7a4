"""Evaluating a fitted model's likelihood away from its optimum, in the standardised coordinates of its derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.objective import evaluate
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.inference.covariance import by_sample
from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching, natural
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.pytrees import jacobian

_MAX_STEPS = 15
_LONGEST_STEP = 1.0  # in standard units


class LikelihoodPoint(NamedTuple):
    """The model at one point, its log-likelihood up to a constant, its natural parameters, and their derivatives."""

    model: Switching
    loglik: Array
    gradient: Array
    natural: Natural
    slopes: Natural


@compiled
def likelihood_at(model: Switching, sample: Sample, ratio: Array, point: Array) -> LikelihoodPoint:
    """Evaluate `model` at the (parameter, sample) `point`. `ratio` bounds the ratio of its variances."""
    standard = standardise(model, sample)
    evaluation = evaluate(model, ratio, standard.sample, point)

    def model_at(vector: Array) -> Switching:
        return standard.outward.convert(within_bounds(model.with_vector(vector), ratio))

    slopes = jacobian(lambda vector: natural(model_at(vector)), point)
    return LikelihoodPoint(model_at(point), evaluation.value, evaluation.gradient, natural(model_at(point)), slopes)


def nearest_restricted(
    best: Array, covariance: np.ndarray, restrictions: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The (parameter, sample) point that meets the restrictions and is nearest to `best` in Mahalanobis distance.

    `restrictions` returns their values and gradients, samples first. If they cannot be met, the result is the
    last iterate.
    """
    point = by_sample(best)
    for _ in range(_MAX_STEPS):
        values, slopes = restrictions(point.T)
        directions = covariance @ slopes.mT
        step = -(directions @ np.linalg.pinv(slopes @ directions, rtol=1e-10, hermitian=True) @ values[..., None])[
            ..., 0
        ]
        if (size := np.abs(step).max(1, keepdims=True)).max() < 1e-6:
            break
        point = point + step * _LONGEST_STEP / np.maximum(size, _LONGEST_STEP)
    return point.T
