"""The arrays that a likelihood reads."""

from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.precision import array_function
from jaxswitch.errors import InputError


class Sample(NamedTuple):
    """Row t holds y_t, its regressors, and the z that drives the transition into t.

    Rows with `mask` 0 add nothing to the likelihood. They pad the end of a sample, supply the
    lagged errors at its start, have no y, or are set aside.
    """

    y: Array  # (time, ...), or (time, response, ...)
    x: Array  # (time, regressor, ...)
    z: Array  # (time, covariate, ...)
    mask: Array  # (time, ...)

    @property
    def scale(self) -> Array | None:
        """The factor on each row's error, which only a `WeightedSample` has."""
        return None

    @property
    def log_jacobian(self) -> Array | float:
        return 0.0

    def with_scale(self, scale: Array | None) -> "Sample":
        """Attach a scale, for y and x that are already divided by it."""
        return self if scale is None else cast(Sample, WeightedSample(*self, scale))

    def weighted(self, scale: Array | None) -> "Sample":
        """Divide y and x by each row's scale."""
        return self if scale is None else _times(self, 1 / scale).with_scale(scale)

    def unweighted(self) -> "Sample":
        return self


class WeightedSample(NamedTuple):
    """A `Sample` whose y and x have been divided by `scale`, the factor on each row's error."""

    y: Array
    x: Array
    z: Array
    mask: Array
    scale: Array  # (time, ...)

    @property
    def log_jacobian(self) -> Array:
        """What to add to each row's log density of the divided y to get that of the y in the data."""
        return -self.mask * jnp.log(self.scale) * (self.y.shape[1] if self.y.ndim > self.mask.ndim else 1)

    def unweighted(self) -> Sample:
        """The sample in the data's units."""
        return _times(Sample(*self[:4]), self.scale)


def _times(sample: Sample, factor: Array) -> Sample:
    y, x = (a * (factor[:, None] if a.ndim > factor.ndim else factor) for a in sample[:2])
    return sample._replace(y=y, x=x)


class Reads(NamedTuple):
    """The columns of x and z that one model uses, in a sample that several models share."""

    x: tuple[int, ...]
    z: tuple[int, ...]

    def of(self, x: Array, z: Array, axis: int) -> dict[str, Array]:
        """x and z, by name, with only these columns along `axis`."""
        return {
            name: array if kept == tuple(range(array.shape[axis])) else array.take(np.array(kept, int), axis=axis)
            for name, kept, array in zip(self._fields, self, (x, z))
        }


def mean_and_spread(z: Array, mask: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each column, over the rows in use."""
    weights = mask[:, None] / mask.sum(0)
    mean = (weights * z).sum(0)
    return mean, jnp.sqrt((weights * (z - mean) ** 2).sum(0))


def _floats(values: Array) -> Array:
    masked = isinstance(values, np.ma.MaskedArray)
    return jnp.asarray(np.ma.filled(np.ma.asarray(values, float), np.nan) if masked else values, float)


@array_function
def make_sample(y: Array, x: Array | None = None, z: Array | None = None, *, skip: int = 0) -> Sample:
    """One sample, from plain arrays with a row for each period.

    Args:
        y: The response, or a column for each. A row in which it is NaN, or masked by NumPy, is masked.
        x: The regressors. The default is an intercept.
        z: The covariates that drive the regime.
        skip: How many leading rows stay out of the likelihood. It must be the model's `presample`, which for the
            built-in families is its `error_ar`.

    Returns:
        The arrays that `loglik`, `fit` and `simulate` take.
    """
    y = _floats(y)
    x = jnp.ones(len(y)) if x is None else _floats(x)
    z = jnp.zeros((len(y), 0)) if z is None else _floats(z)
    x, z = (columns[:, None] if columns.ndim == 1 else columns for columns in (x, z))
    if not len(y) == len(x) == len(z) or max(y.ndim, x.ndim, z.ndim) > 2:
        raise InputError(f"y, x and z must each have a row for every period; got {y.shape}, {x.shape} and {z.shape}.")
    missing = jnp.isnan(y).reshape(len(y), -1).any(1)
    if skip:  # a lagged error cannot be left out, so there a NaN stays one
        return Sample(y, x, z, (jnp.arange(len(y)) >= skip).astype(float))
    return Sample(jnp.where(jnp.isnan(y), 0, y), x, z, 1.0 - missing)
