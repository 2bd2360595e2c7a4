"""Standard units: orthonormal regressors, y as its scaled least-squares residual, z as a z-score.

The change of units keeps common coefficients common, so it changes no model, only its conditioning.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.linalg import identity
from jaxswitch.numerics.loops import add, leading, time_sum
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regimes import Latent
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching


class Units(NamedTuple):
    """A linear change of units: new [x, y] = old [x, y] @ columns, new z = (old z - origin) / spread."""

    inverse_columns: Array
    origin: Array
    spread: Array

    @property
    def y_scale(self) -> Array:
        """One new unit of y, in old units."""
        return self.inverse_columns[-1, -1]

    def convert(self, model: Switching) -> Switching:
        """The model that gives the same probabilities to the data in the new units."""
        coefficients = model.mean.coefficients
        residual = jnp.concatenate([-coefficients, jnp.ones_like(coefficients, shape=_one(coefficients))], axis=1)
        coefficients = -add(self.inverse_columns[:-1] * residual[:, None], 2) / self.y_scale
        regimes = model.regimes
        if isinstance(regimes, Latent) and regimes.uses_z:
            intercept = regimes.line[:, :, :1] + add(regimes.slopes * self.origin, 2)[:, :, None]
            regimes = regimes.with_line(jnp.concatenate([intercept, regimes.slopes * self.spread], axis=2))
            if regimes.centre is not None:
                regimes = dataclasses.replace(regimes, centre=(regimes.centre - self.origin) / self.spread)
        family = Gaussian(model.family.log_sigma - jnp.log(self.y_scale))
        return Switching(regimes, model.mean.with_coefficients(coefficients), family)


class Standardised(NamedTuple):
    sample: Sample
    nobs: Array
    inward: Units
    outward: Units

    @property
    def loglik_shift(self) -> Array:
        """Add this to a log-likelihood in standard units to get the user's."""
        return -self.nobs * jnp.log(self.inward.y_scale)


def _one(array: Array) -> tuple[int, ...]:
    return (len(array), 1, *array.shape[2:])


def mean_and_spread(z: Array, mask: Array) -> tuple[Array, Array]:
    """Of each column, over the rows in use."""
    weights = mask[:, None] / mask.sum(0)
    mean = (weights * z).sum(0)
    return mean, jnp.sqrt((weights * (z - mean) ** 2).sum(0))


def standardise(model: Switching, sample: Sample) -> Standardised:
    """For a block of samples. Gram-Schmidt on the data keeps the digits that cross-products would lose."""
    size, nobs = sample.x.shape[1] + 1, sample.mask.sum(0)
    order = np.append(model.mean.switching_first, size - 1)
    place = leading(np.argsort(order), 1)

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        columns, forward, backward = state
        j = jnp.asarray(order)[i]
        products = time_sum(lambda row: row[0] * row[1], (columns, columns[:, j] * sample.mask)) / nobs
        norm = jnp.sqrt(products[j])
        loadings = jnp.where(place > i, products / norm, jnp.where(place == i, norm, 0))

        def projected(old: Array) -> Array:
            unit = (old[:, j] / norm)[:, None]
            return jnp.where(place == i, unit, old - unit * loadings)

        return projected(columns), projected(forward), jnp.asarray(backward).at[j].set(loadings)

    eye = identity(size, 1) * jnp.ones_like(nobs)
    columns = jnp.concatenate([sample.x, sample.y[:, None]], axis=1)
    columns, forward, backward = lax.fori_loop(0, size, step, (columns, eye, eye))

    origin, spread = jnp.zeros_like(sample.z[0]), jnp.ones_like(sample.z[0])
    if isinstance(model.regimes, Latent) and model.regimes.uses_z:
        origin, spread = mean_and_spread(sample.z, sample.mask)
        if model.regimes.centre is not None:
            origin = jnp.broadcast_to(model.regimes.centre, origin.shape)
    return Standardised(
        Sample(columns[:, -1], columns[:, :-1], (sample.z - origin) / spread, sample.mask),
        nobs,
        Units(backward, origin, spread),
        Units(forward, -origin / spread, 1 / spread),
    )
