"""A model's parameters on the scale that people read."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.filter import softmax
from jaxswitch.parts.regimes import Cuts
from jaxswitch.parts.switching import Switching


class Natural(NamedTuple):
    """A field that does not apply to the model is None."""

    coefficients: Array  # (regime, regressor, ...)
    ar: Array  # (1 or regime, lag, ...)
    variances: Array  # (1 or regime, ...)
    probabilities: Array | None = None  # (row, regime, ...), without covariates
    durations: Array | None = None  # (regime, ...), without covariates
    line: Array | None = None  # (row, regime - 1, 1 + covariate, ...)
    thresholds: Array | None = None  # (regime - 1, ...); or (row, ...), the z of even odds between two regimes
    sigma_z: Array | None = None  # (row, ...): one over the slope


def natural(model: Switching) -> Natural:
    regimes = model.regimes
    values = Natural(model.mean.coefficients, model.mean.ar, jnp.exp(2 * model.family.log_sigma))
    if isinstance(regimes, Cuts):
        return values._replace(thresholds=regimes.thresholds)
    if not regimes.uses_z:
        no_z = jnp.zeros((0, *model.family.log_sigma.shape[1:]))
        probabilities = softmax(regimes.log_weights(no_z), 1)
        stays = jnp.stack([probabilities[j % regimes.rows, j] for j in range(model.k)])
        return values._replace(probabilities=probabilities, durations=1 / (1 - stays))
    if regimes.line.shape[1:3] != (1, 2):
        return values._replace(line=regimes.line)
    intercept, slope = regimes.line[:, 0, 0], regimes.line[:, 0, 1]
    return values._replace(line=regimes.line, thresholds=-intercept / slope, sigma_z=1 / slope)
