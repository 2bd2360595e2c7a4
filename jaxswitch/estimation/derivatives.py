"""Exact scores and Hessians."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.bounds import touching
from jaxswitch.estimation.expectation import expect_within_bounds
from jaxswitch.estimation.scaling import standardise
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.runtime import compiled
from jaxswitch.numerics.vectors import jacobian
from jaxswitch.parts.natural import Natural, natural
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

_MOST_VALUES = 2**24
_MOST_LANES = 64


class Derivatives(NamedTuple):
    """In the free parameters of the standardised model. Samples are the last axis."""

    point: Array
    hessian: Array
    scores: Array  # (time, parameter, sample)
    natural: Natural  # (..., parameter, sample)
    level: Array  # (regressor, sample): the change of coefficients that adds a constant to the mean
    nobs: Array
    coefficients: Array  # how many each equation estimates


@compiled
def derivatives(model: Switching, sample: Sample, ratio: Array) -> Derivatives:
    """For a block of samples. Each lane differentiates one sample's filter in one direction."""
    standard = standardise(model, sample)
    inner = standard.inward.convert(model)
    size, samples = inner.vector.shape
    # A parameter on its bound is pushed beyond it, where it has no derivative of its own.
    point = inner.vector + touching(inner, ratio).vector
    room = min(_MOST_VALUES // (len(sample.y) * model.chain.count * 8), _MOST_LANES)
    together = int(np.clip(room // samples, 1, size))
    point, data = jax.tree.map(lambda a: jnp.tile(a, together), (point, standard.sample))

    def gradient_and_terms(at: Array) -> tuple[Array, Array]:
        evaluation, terms = expect_within_bounds(inner, ratio, data, at)
        return evaluation.gradient, terms

    units = np.eye(size, -(-size // together) * together).reshape(size, -1, together).swapaxes(0, 1)
    slopes = jax.lax.map(
        lambda unit: jax.jvp(gradient_and_terms, (point,), (jnp.repeat(unit, samples, axis=1),))[1], units
    )
    hessian, scores = (a.swapaxes(0, 1).reshape(a.shape[1], -1, samples)[:, :size] for a in slopes)
    return Derivatives(
        inner.vector,
        0.5 * (hessian + hessian.swapaxes(0, 1)),
        scores,
        jacobian(lambda at: natural(standard.outward.convert(inner.with_vector(at).with_held(inner))), inner.vector),
        (standard.sample.x * sample.mask[:, None]).sum(0) / standard.nobs,
        standard.nobs,
        jnp.full(samples, model.coefficients_per_equation),
    )
