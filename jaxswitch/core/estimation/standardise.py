"""Standard units: orthonormal regressors, y as its scaled least-squares residual, z as its rule prefers.

The change of units keeps common coefficients common and held ones apart, so it changes no model, only
its conditioning. A y that is not a location plus a shock, such as a count, stays as it is.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.linalg import identity, outer, product
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, as_one_kernel, largest, leading, select, time_sum
from jaxswitch.core.runtime.pytrees import permuted

_ROUNDING = 1e-13  # of a column's squares; no less can be told from zero
_MAGNIFIED = 1e3  # the factor on rounding errors beyond which columns are not yet orthonormal
_MOST_TURNS = 8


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
            regimes=model.regimes.rescaled(self.origin, self.spread),
            mean=model.mean.with_coefficients(coefficients),
            family=family.rescaled(self.y_scale),
        )


class Standardised(NamedTuple):
    sample: Sample
    working: Sample  # for least squares: y is the scaled residual of its link
    level: Array  # the coefficients that leave that residual
    nobs: Array
    inward: Units
    outward: Units
    products: Array  # of the rough sample's `regression_columns`
    log_jacobian: Array | float  # of the rows' weights

    @property
    def loglik_shift(self) -> Array:
        """Add this to a log-likelihood in standard units to get the user's."""
        shift = -self.nobs * jnp.log(self.inward.y_scale).reshape(-1, len(self.nobs)).sum(0)
        return shift + self.log_jacobian

    def baseline(self, template: Switching) -> Switching:
        """`like` in standard units, as the least-squares fit but for its held parameters."""
        given = self.inward.convert(template)
        mean = dataclasses.replace(given.mean.with_coefficients(self.level[None]), ar=0 * given.mean.ar)
        return given.replace(mean=mean, family=template.family.at_unit_scale()).with_fixed(given)


def _triangles(products: Array, order: np.ndarray, apart: np.ndarray) -> tuple[Array, Array]:
    """Gram-Schmidt on cross-products: F and B, where new = old F and old = new B."""
    place, floors = leading(np.argsort(order), 1), _ROUNDING * jnp.diagonal(products).T

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, forward, backward = state
        j = jnp.asarray(order)[i]
        norm, lost = jnp.sqrt(jnp.maximum(left[j, j], floors[j])), left[j, j] < floors[j]
        later = jnp.where((place > i) & ~jnp.asarray(apart)[j] & ~lost, left[j] / norm, 0)
        unit = (forward[:, j] / norm)[:, None]
        forward = jnp.where(place == i, unit, forward - unit * later)
        return (
            left - outer(later, later),
            forward,
            lax.dynamic_update_index_in_dim(backward, jnp.where(place == i, norm, later), j, 0),
        )

    eye = identity(len(order), 1) * jnp.ones(products.shape[-1])
    return as_one_kernel(lambda *first: lax.fori_loop(0, len(order), step, first), products, eye, eye)[1:]


class _Turned(NamedTuple):
    x: Array
    y: Array
    forward: Array
    backward: Array
    products: Array  # of the new columns, over the number of rows
    unsure: Array
    turns: Array | int


def _orthonormal(x: Array, y: Array, mask: Array, order: np.ndarray, apart: np.ndarray, hurried: bool) -> _Turned:
    """For (time, column, sample) x and y. Columns that stay `apart` are not taken out of later ones.

    Cross-products lose digits where columns nearly repeat each other, so such samples go round again.
    """
    nobs, size = mask.sum(0), x.shape[1]
    eye = identity(len(order), 1) * jnp.ones_like(nobs)

    def moved(old: _Turned, ahead: Array) -> tuple[Array, Array]:
        from_x = add(old.x[:, :, None] * ahead[:size, size:], 1)
        return add(old.x[:, :, None] * ahead[:size, :size], 1), old.y * jnp.diagonal(ahead).T[size:] + from_x

    @jax.jit  # so that it is traced once
    def once(old: _Turned) -> _Turned:
        products = time_sum(lambda row: outer(own := jnp.concatenate(row[:2]), own * row[2]), (*old[:2], mask)) / nobs
        ahead, back = select(old.unsure, _triangles(products, order, apart), (eye, eye))
        magnified = add(ahead**2 * jnp.diagonal(products).T[:, None])
        return _Turned(
            *moved(old, ahead),
            product(old.forward, ahead),
            product(back, old.backward),
            product(ahead.swapaxes(0, 1), product(products, ahead)),
            old.unsure & (largest(magnified) > _MAGNIFIED),
            old.turns + 1,
        )

    def thorough() -> _Turned:
        return lax.while_loop(lambda state: state.unsure.any() & (state.turns < _MOST_TURNS), once, given)

    given = _Turned(x, y, eye, eye, eye, jnp.ones(len(nobs), bool), jnp.zeros((), int))
    if not hurried:
        return thorough()
    # The loop copies its columns, and makes them even if nobody reads them. Avoiding it means compiling a turn twice.
    first = once(given)
    return lax.cond(first.unsure.any(), thorough, lambda: _Turned(*moved(given, first.forward), *first[2:]))


def _filled(sample: Sample, presample: int) -> Sample:
    """With a real row in place of each masked one, where a density might not be defined. The presample stays."""
    used, kept = sample.mask.argmax(0), (sample.mask > 0) | (jnp.arange(len(sample.mask)) < presample)[:, None]

    def filled(values: Array) -> Array:
        axes = tuple(range(1, values.ndim - 1))
        real = jnp.take_along_axis(values, jnp.expand_dims(used[None], axes), axis=0)
        return jnp.where(jnp.expand_dims(kept, axes), values, real)

    return sample._replace(y=filled(sample.y), x=filled(sample.x))


def standardise(model: Switching, sample: Sample) -> Standardised:
    """For a block of samples."""
    mean, holding, has_units, size = model.mean, model.fixed_flags.mean, model.family.has_units, sample.x.shape[1]
    sample = sample if has_units else _filled(sample, model.presample)
    y = model.family.link(sample.y)
    y = y if mean.responses else y[:, None]
    held = [flags.any() for flags in (*holding.switching.swapaxes(0, 1), *holding.common)]
    apart = np.ones(size + y.shape[1], bool)
    apart[mean.switching_first] = held
    order = np.append(np.lexsort((apart[:size], np.logical_not(mean.switches))), np.arange(size, len(apart)))
    hurried = model.regimes.is_observed and y.shape[-1] > 1  # only there is this much of the work
    x, y, forward, backward, products, *_ = _orthonormal(sample.x, y, sample.mask, order, apart, hurried)
    nobs, columns = sample.mask.sum(0), np.append(mean.switching_first, order[size:])
    products = nobs * permuted(permuted(products, columns, 0), columns, 1)

    fixed = [address for address in model.fixed if address.part == model.regimes.role]
    origin, spread = model.regimes.covariate_units(sample.z, sample.mask, fixed)
    ys = slice(size, None) if mean.responses else size

    def units(matrix: Array, origin: Array, spread: Array) -> Units:
        return Units(matrix[:size, :size], matrix[:size, ys], jnp.diagonal(matrix).T[ys], origin, spread)

    inward, outward = units(backward, origin, spread), units(forward, -origin / spread, 1 / spread)
    weights = sample.scale if mean.memory else None  # only lagged errors need to know them from here on
    working = Sample(y if mean.responses else y[:, 0], x, (sample.z - origin) / spread, sample.mask).with_scale(weights)
    jacobian = 0.0 if sample.scale is None else time_sum(lambda row: row, sample.log_jacobian)
    if has_units:
        return Standardised(working, working, 0 * inward.shift, nobs, inward, outward, products, jacobian)
    # The regressors take the residual's scale instead of y, so that coefficients still move by about 1.
    scale, level = inward.y_scale, inward.shift / inward.y_scale
    inward, outward = (
        Units(u.mix / u.y_scale, 0 * level, 1 + 0 * scale, u.origin, u.spread) for u in (inward, outward)
    )
    inner = working._replace(y=sample.y, x=working.x * scale)
    return Standardised(inner, working, level, nobs, inward, outward, products, jacobian)
