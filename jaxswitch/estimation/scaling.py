"""Standard units: orthonormal regressors, y as its scaled least-squares residual, z as its rule prefers.

The change of units keeps common coefficients common and held ones apart, so it changes no model, only
its conditioning. A y that is not a location plus a shock, such as a count, stays as it is.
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
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching


class Units(NamedTuple):
    """A linear change of units: new coefficients = (mix @ old - shift) / y_scale, new z = (old z - origin) / spread."""

    mix: Array
    shift: Array
    y_scale: Array  # one new unit of y, in old units
    origin: Array
    spread: Array

    def convert(self, model: Switching) -> Switching:
        """The model that gives the same probabilities to the data in the new units."""
        mix, family = self.mix[:, :, None] if model.mean.responses else self.mix, model.family
        coefficients = (add(mix * model.mean.coefficients[:, None], 2) - self.shift) / self.y_scale
        return model.replace(
            regimes=model.regimes.converted(self.origin, self.spread),
            mean=model.mean.with_coefficients(coefficients),
            family=family.rescaled(self.y_scale) if isinstance(family, Gaussian) else family,
        )


class Standardised(NamedTuple):
    sample: Sample
    rough: Sample  # for least squares: y is the scaled residual of its link
    level: Array  # the coefficients that leave that residual
    nobs: Array
    inward: Units
    outward: Units

    @property
    def loglik_shift(self) -> Array:
        """Add this to a log-likelihood in standard units to get the user's."""
        return -self.nobs * jnp.log(self.inward.y_scale).reshape(-1, len(self.nobs)).sum(0)

    def anchor(self, like: Switching) -> Switching:
        """`like` in standard units, as the least-squares fit but for its held parameters."""
        given = self.inward.convert(like)
        mean = dataclasses.replace(given.mean.with_coefficients(self.level[None]), ar=0 * given.mean.ar)
        anchor = given.replace(mean=mean).by_field(lambda field, a: 0 * a if field in ("log_sigma", "lower") else a)
        return anchor.with_held(given)


def _orthonormal(columns: Array, mask: Array, order: np.ndarray, apart: np.ndarray) -> tuple[Array, Array, Array]:
    """Gram-Schmidt on the data, which keeps the digits that cross-products would lose.

    Columns that stay `apart` are not taken out of later ones. Also gives F and B, where new = old F and old = new B.
    """
    place, nobs = leading(np.argsort(order), 1), mask.sum(0)

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        columns, forward, backward = state
        j = jnp.asarray(order)[i]
        products = time_sum(lambda row: row[0] * row[1], (columns, columns[:, j] * mask)) / nobs
        norm = jnp.sqrt(products[j])
        loadings = jnp.where((place > i) & ~jnp.asarray(apart)[j], products / norm, jnp.where(place == i, norm, 0))

        def projected(old: Array) -> Array:
            unit = (old[:, j] / norm)[:, None]
            return jnp.where(place == i, unit, old - unit * loadings)

        return projected(columns), projected(forward), jnp.asarray(backward).at[j].set(loadings)

    eye = identity(len(order), 1) * jnp.ones_like(nobs)
    return lax.fori_loop(0, len(order), step, (columns, eye, eye))


def _filled(sample: Sample) -> Sample:
    """With a real row in place of each masked one, where a density might not be defined."""
    used = sample.mask.argmax(0)

    def filled(values: Array) -> Array:
        axes = tuple(range(1, values.ndim - 1))
        real = jnp.take_along_axis(values, jnp.expand_dims(used[None], axes), axis=0)
        return jnp.where(jnp.expand_dims(sample.mask, axes) > 0, values, real)

    return sample._replace(y=filled(sample.y), x=filled(sample.x))


def standardise(model: Switching, sample: Sample) -> Standardised:
    """For a block of samples."""
    mean, holding, affine, size = model.mean, model.holding.mean, model.family.affine, sample.x.shape[1]
    sample = sample if affine else _filled(sample)
    y = model.family.link(sample.y)
    columns = jnp.concatenate([sample.x, y if mean.responses else y[:, None]], axis=1)
    held = [flags.any() for flags in (*holding.switching.swapaxes(0, 1), *holding.common)]
    apart = np.ones(columns.shape[1], bool)
    apart[mean.switching_first] = held
    order = np.append(np.lexsort((apart[:size], np.logical_not(mean.switches))), np.arange(size, len(apart)))
    columns, forward, backward = _orthonormal(columns, sample.mask, order, apart)

    origin, spread = model.regimes.units(sample.z, sample.mask)
    if any(field == "index" and position[-1] == 0 for field, position in model.held) and model.regimes.uses_z:
        origin = origin * (getattr(model.regimes, "centre", None) is not None)  # else the intercept would move
    ys = slice(size, None) if mean.responses else size

    def units(matrix: Array, origin: Array, spread: Array) -> Units:
        return Units(matrix[:size, :size], matrix[:size, ys], jnp.diagonal(matrix).T[ys], origin, spread)

    inward, outward = units(backward, origin, spread), units(forward, -origin / spread, 1 / spread)
    rough = Sample(columns[:, ys], columns[:, :size], (sample.z - origin) / spread, sample.mask)
    if affine:
        return Standardised(rough, rough, 0 * inward.shift, sample.mask.sum(0), inward, outward)
    # The regressors take the residual's scale instead of y, so that coefficients still move by about 1.
    scale, level = inward.y_scale, inward.shift / inward.y_scale
    inward, outward = (
        Units(u.mix / u.y_scale, 0 * level, 1 + 0 * scale, u.origin, u.spread) for u in (inward, outward)
    )
    return Standardised(
        rough._replace(y=sample.y, x=rough.x * scale), rough, level, sample.mask.sum(0), inward, outward
    )
