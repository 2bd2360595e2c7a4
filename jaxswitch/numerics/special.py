"""Functions that XLA's CPU backend would take one number at a time, in forms that it vectorises."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics.arrays import Array

_ROOT_HALF_BITS = np.sqrt(0.5).view(np.int64)

# Wichura (1988), algorithm AS 241: for the centre, the tail and the far tail, highest power first.
# fmt: off
_NUMERATORS = (
    (2509.0809287301226727, 33430.575583588128105, 67265.770927008700853, 45921.953931549871457,
     13731.693765509461125, 1971.5909503065514427, 133.14166789178437745, 3.387132872796366608),
    (7.7454501427834140764e-4, 0.0227238449892691845833, 0.24178072517745061177, 1.27045825245236838258,
     3.64784832476320460504, 5.7694972214606914055, 4.6303378461565452959, 1.42343711074968357734),
    (2.01033439929228813265e-7, 2.71155556874348757815e-5, 0.0012426609473880784386, 0.026532189526576123093,
     0.29656057182850489123, 1.7848265399172913358, 5.4637849111641143699, 6.6579046435011037772),
)
_DENOMINATORS = (
    (5226.495278852854561, 28729.085735721942674, 39307.89580009271061, 21213.794301586595867,
     5394.1960214247511077, 687.1870074920579083, 42.313330701600911252, 1.0),
    (1.05075007164441684324e-9, 5.475938084995344946e-4, 0.0151986665636164571966, 0.14810397642748007459,
     0.68976733498510000455, 1.6763848301838038494, 2.05319162663775882187, 1.0),
    (2.04426310338993978564e-15, 1.4215117583164458887e-7, 1.8463183175100546818e-5, 7.868691311456132591e-4,
     0.0148753612908506148525, 0.13692988092273580531, 0.59983220655588793769, 1.0),
)
# fmt: on


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)  # ty: ignore


@functools.cache
def _log_series() -> list[float]:
    """Of log(1 + f) / f, for 1 + f within a factor of root 2 of 1."""
    series = np.polynomial.Chebyshev.interpolate(lambda f: np.log1p(f) / f, 20, (0.5**0.5 - 1, 2**0.5 - 1))
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def _log(x: Array) -> Array:
    """For positive, finite x. It avoids a quotient, which XLA would store and overwrite in a scalar loop."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    excess = lax.bitcast_convert_type(bits - (power << 52), float) - 1
    return power.astype(jnp.int32) * math.log(2) + excess * _polynomial(_log_series(), excess)


def normal_quantile(tail: Array, upper: Array) -> Array:
    """The standard normal value that has the probability `tail`, at most a half, above it or else below it."""
    depth = jnp.sqrt(-_log(tail))
    central, near, distance = tail >= 0.075, depth <= 5, 0.5 - tail

    def by_region(*values: Array) -> Array:
        return jnp.where(central, values[0], jnp.where(near, values[1], values[2]))

    points = 0.180625 - distance**2, depth - 1.6, depth - 5
    above, below = (by_region(*map(_polynomial, table, points)) for table in (_NUMERATORS, _DENOMINATORS))
    return jnp.where(upper, above, -above) * jnp.where(central, distance, 1) / below
