"""A model's parameters on the scale that people read."""

from typing import NamedTuple

from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import array_function


class Natural(NamedTuple):
    """A field that does not apply to the model is None. With several responses, [response] is an axis."""

    coefficients: Array  # (regime, regressor, [response], ...)
    ar: Array  # (1 or regime, lag, ...)
    variances: Array | None = None  # (1 or regime, [response], ...): for Student's t, squared scales
    probabilities: Array | None = None  # (row, regime, ...), without covariates
    durations: Array | None = None  # (regime, ...), without covariates
    line: Array | None = None  # (row, regime - 1, 1 + covariate, ...)
    thresholds: Array | None = None  # (regime - 1, ...); or (row, ...), the z of even odds between two regimes
    sigma_z: Array | None = None  # (row, ...): one over the slope
    covariances: Array | None = None  # (1 or regime, response, response, ...)
    df: Array | None = None  # (1, ...)
    gamma: Array | None = None  # (regime - 1, ...): the speed of a smooth transition
    ageing: Array | None = None  # (regime, ...): what a period in the regime adds to the log odds of staying
    correlation: Array | None = None  # (1, ...): of the error with the regime's shock
    initial: Array | None = None  # (regime, ...): the first period's estimated probabilities
    density: Array | None = None  # (1 or regime, parameter, ...), of a user's module
    rule: Array | None = None  # (parameter, ...), of a user's module


@array_function
def natural(model: Switching) -> Natural:
    return Natural(model.mean.coefficients, model.mean.ar, **model.family.natural(), **model.regimes.natural())
