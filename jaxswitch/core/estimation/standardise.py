"""The change to standard units, in which every model is estimated.

The regressors become orthonormal, y becomes its scaled least-squares residual, and z takes the units that the regime
process chooses. Common coefficients stay common and fixed ones stay separate from the rest, so the model is the same
and only its conditioning improves. A y that is not a location plus a shock, such as a count, is left as it is.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.linalg import identity, outer, product, sum_of_outer_products
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, as_one_kernel, largest, leading, select, time_sum
from jaxswitch.core.runtime.pytrees import permuted

_RELATIVE_FLOOR = 1e-13  # a smaller share of a column's sum of squares cannot be told from zero
_MOST_MAGNIFICATION = 1e3  # a pass that magnifies rounding errors by more leaves columns not yet orthonormal
_MOST_PASSES = 8


class Units(NamedTuple):
    """An affine change of units.

    The new coefficients are (mix @ old - shift) / y_scale, and the new z is (old z - origin) / spread.
    """

    mix: Array
    shift: Array
    y_scale: Array  # one new unit of y, in old units
    origin: Array
    spread: Array

    def convert(self, model: Switching) -> Switching:
        """The same model, with its parameters expressed in the new units."""
        mix, family = self.mix[:, :, None] if model.mean.responses else self.mix, model.family
        coefficients = (add(mix * model.mean.coefficients[:, None], 2) - self.shift) / self.y_scale
        return model.replace(
            regimes=model.regimes.rescaled(self.origin, self.spread),
            mean=model.mean.with_coefficients(coefficients),
            family=family.rescaled(self.y_scale),
        )


class Standardised(NamedTuple):
    """A block of samples in standard units, and the changes of units to and from them."""

    sample: Sample
    working: Sample  # for least squares: y is the working response, the scaled residual of link(y)
    level: Array  # the least-squares coefficients behind that residual, in standard units
    nobs: Array
    inward: Units  # from the user's units to standard ones
    outward: Units  # and back
    products: Array  # the cross-products of the working sample's `regression_columns`
    log_jacobian: Array | float  # what the rows' weights add to the log-likelihood

    @property
    def loglik_shift(self) -> Array:
        """The constant that converts a log-likelihood in standard units to one in the user's units, when added."""
        shift = -self.nobs * jnp.log(self.inward.y_scale).reshape(-1, len(self.nobs)).sum(0)
        return shift + self.log_jacobian

    def baseline(self, template: Switching) -> Switching:
        """The least-squares fit without switching, as a point of `template` in standard units.

        The template's fixed parameters keep their values.
        """
        converted = self.inward.convert(template)
        mean = dataclasses.replace(converted.mean.with_coefficients(self.level[None]), ar=0 * converted.mean.ar)
        return converted.replace(mean=mean, family=template.family.at_unit_scale()).with_fixed(converted)


def _gram_schmidt(products: Array, order: np.ndarray, separate: np.ndarray) -> tuple[Array, Array]:
    """Gram-Schmidt orthonormalisation of the columns in this `order`, computed from their cross-products.

    Return the (column, column, sample) matrices F and B for which new = old @ F and old = new @ B.
    """
    position, floors = leading(np.argsort(order), 1), _RELATIVE_FLOOR * jnp.diagonal(products).T

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        remaining, forward, backward = state
        j = jnp.asarray(order)[i]
        norm, collinear = jnp.sqrt(jnp.maximum(remaining[j, j], floors[j])), remaining[j, j] < floors[j]
        later = jnp.where((position > i) & ~jnp.asarray(separate)[j] & ~collinear, remaining[j] / norm, 0)
        unit = (forward[:, j] / norm)[:, None]
        forward = jnp.where(position == i, unit, forward - unit * later)
        return (
            remaining - outer(later, later),
            forward,
            lax.dynamic_update_index_in_dim(backward, jnp.where(position == i, norm, later), j, 0),
        )

    eye = identity(len(order), 1) * jnp.ones(products.shape[-1])
    return as_one_kernel(lambda *first: lax.fori_loop(0, len(order), step, first), products, eye, eye)[1:]


class _Orthonormalised(NamedTuple):
    """The columns after some passes of Gram-Schmidt, and the matrices that lead to them and back."""

    x: Array
    y: Array
    forward: Array
    backward: Array
    products: Array  # the cross-products of the new columns, divided by the number of rows
    needs_pass: Array
    passes: Array | int


def _orthonormalise(x: Array, y: Array, mask: Array, order: np.ndarray, separate: np.ndarray) -> _Orthonormalised:
    """Orthonormalise (time, column, sample) x and y. Columns marked `separate` are not projected out of later ones.

    Cross-products lose precision when columns are nearly collinear, so such samples get further passes.
    """
    nobs, size = mask.sum(0), x.shape[1]
    eye = identity(len(order), 1) * jnp.ones_like(nobs)

    def transformed(old: _Orthonormalised, pass_forward: Array) -> tuple[Array, Array]:
        from_x = add(old.x[:, :, None] * pass_forward[:size, size:], 1)
        new_x = add(old.x[:, :, None] * pass_forward[:size, :size], 1)
        return new_x, old.y * jnp.diagonal(pass_forward).T[size:] + from_x

    def row_products(row: tuple[Array, Array, Array]) -> Array:
        columns = jnp.concatenate(row[:2])
        return outer(columns, columns * row[2])

    def one_pass(old: _Orthonormalised) -> _Orthonormalised:
        products = time_sum(row_products, (old.x, old.y, mask)) / nobs
        pass_forward, pass_backward = select(old.needs_pass, _gram_schmidt(products, order, separate), (eye, eye))
        magnification = add(pass_forward**2 * jnp.diagonal(products).T[:, None])
        return _Orthonormalised(
            *transformed(old, pass_forward),
            product(old.forward, pass_forward),
            product(pass_backward, old.backward),
            product(pass_forward.swapaxes(0, 1), product(products, pass_forward)),
            old.needs_pass & (largest(magnification) > _MOST_MAGNIFICATION),
            old.passes + 1,
        )

    initial = _Orthonormalised(x, y, eye, eye, eye, jnp.ones(len(nobs), bool), jnp.zeros((), int))
    return lax.while_loop(lambda state: state.needs_pass.any() & (state.passes < _MOST_PASSES), one_pass, initial)


def _fill_masked_rows(sample: Sample, presample: int) -> Sample:
    """Copy the first used row into each masked row, where a density might be undefined. The presample is kept."""
    used, kept = sample.mask.argmax(0), (sample.mask > 0) | (jnp.arange(len(sample.mask)) < presample)[:, None]

    def filled(values: Array) -> Array:
        axes = tuple(range(1, values.ndim - 1))
        real = jnp.take_along_axis(values, jnp.expand_dims(used[None], axes), axis=0)
        return jnp.where(jnp.expand_dims(kept, axes), values, real)

    return sample._replace(y=filled(sample.y), x=filled(sample.x))


def standardise(model: Switching, sample: Sample) -> Standardised:
    """Convert a block of samples to the standard units of `model`."""
    mean, flags_of_mean, has_units, size = (
        model.mean,
        model.fixed_flags.mean,
        model.family.has_units,
        len(model.mean.switches),
    )
    sample = sample if has_units else _fill_masked_rows(sample, model.presample)
    sample, for_family = sample._replace(x=sample.x[:, :size]), sample.x[:, size:]
    y = model.family.reading(for_family.swapaxes(0, 1)).link(sample.y).reshape(sample.y.shape)
    y = y if mean.responses else y[:, None]
    is_fixed = [flags.any() for flags in (*flags_of_mean.switching.swapaxes(0, 1), *flags_of_mean.common)]
    separate = np.ones(size + y.shape[1], bool)
    separate[mean.switching_first] = is_fixed
    # Switching regressors come before common ones, so that common coefficients stay common; y comes last.
    order = np.append(np.lexsort((separate[:size], np.logical_not(mean.switches))), np.arange(size, len(separate)))
    x, y, forward, backward, products, *_ = _orthonormalise(sample.x, y, sample.mask, order, separate)
    nobs, columns = sample.mask.sum(0), np.append(mean.switching_first, order[size:])
    products = nobs * permuted(permuted(products, columns, 0), columns, 1)

    fixed = [address for address in model.fixed if address.part == model.regimes.role]
    origin, spread = model.regimes.covariate_units(sample.z, sample.mask, fixed)
    y_columns = slice(size, None) if mean.responses else size

    def units(matrix: Array, origin: Array, spread: Array) -> Units:
        return Units(matrix[:size, :size], matrix[:size, y_columns], jnp.diagonal(matrix).T[y_columns], origin, spread)

    inward, outward = units(backward, origin, spread), units(forward, -origin / spread, 1 / spread)
    weights = sample.scale if mean.memory else None  # from here on, only lagged errors need the weights
    working = Sample(y if mean.responses else y[:, 0], x, (sample.z - origin) / spread, sample.mask).with_scale(weights)
    jacobian = 0.0 if sample.scale is None else time_sum(lambda row: row, sample.log_jacobian)
    if mean.is_custom or model.regimes.is_recursive():  # such a part may read y and x, so they stay as they are
        level, eye = -outward.shift / outward.y_scale, identity(len(order), 1) * jnp.ones_like(nobs)
        inner = working._replace(y=sample.y, x=sample.x)
        working = inner._replace(y=working.y * inward.y_scale)
        rows = [permuted(inner.x, mean.switching_first, 1), working.y if mean.responses else working.y[:, None]]
        products = sum_of_outer_products(jnp.concatenate(rows, axis=1) * sample.mask[:, None])
        inward, outward = units(eye, origin, spread), units(eye, -origin / spread, 1 / spread)
        return Standardised(inner, working, level, nobs, inward, outward, products, jacobian)
    if has_units:
        return Standardised(working, working, 0 * inward.shift, nobs, inward, outward, products, jacobian)
    # This y cannot be rescaled, so the regressors take the residual's scale, which keeps coefficients of order 1.
    scale, level = inward.y_scale, inward.shift / inward.y_scale
    inward, outward = (
        Units(u.mix / u.y_scale, 0 * level, 1 + 0 * scale, u.origin, u.spread) for u in (inward, outward)
    )
    inner = working._replace(y=sample.y, x=jnp.concatenate([working.x * scale, for_family], axis=1))
    return Standardised(inner, working, level, nobs, inward, outward, products, jacobian)
