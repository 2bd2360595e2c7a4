"""Moving over a fitted model's likelihood surface, in the coordinates of its derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.e_step import expect_within_bounds
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.inference.covariance import by_sample
from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching, natural
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.pytrees import jacobian

_STEPS = 15
_LONGEST_STEP = 1.0  # in standard units


class LikelihoodPoint(NamedTuple):
    """The model at one point, with its log-likelihood up to a constant, its natural parameters, and their slopes."""

    model: Switching
    loglik: Array
    gradient: Array
    natural: Natural
    slopes: Natural


@compiled
def height(model: Switching, sample: Sample, ratio: Array, point: Array) -> LikelihoodPoint:
    standard = standardise(model, sample)
    evaluation = expect_within_bounds(model, ratio, standard.sample, point)[0]

    def located(at: Array) -> Switching:
        return standard.outward.convert(within_bounds(model.with_vector(at), ratio))

    slopes = jacobian(lambda at: natural(located(at)), point)
    return LikelihoodPoint(located(point), evaluation.value, evaluation.gradient, natural(located(point)), slopes)


def nearest_restricted(
    best: Array, covariance: np.ndarray, restrictions: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The (parameter, sample) point nearest to `best`, as `covariance` measures distance, where the restrictions hold.

    `restrictions` gives their values and gradients, samples first. If they cannot be met the point stops short.
    """
    point = by_sample(best)
    for _ in range(_STEPS):
        values, slopes = restrictions(point.T)
        pulls = covariance @ slopes.mT
        step = -(pulls @ np.linalg.pinv(slopes @ pulls, rtol=1e-10, hermitian=True) @ values[..., None])[..., 0]
        if (size := np.abs(step).max(1, keepdims=True)).max() < 1e-6:
            break
        point = point + step * _LONGEST_STEP / np.maximum(size, _LONGEST_STEP)
    return point.T
