"""Logarithms in forms that a CPU vectorises. XLA calls the C library for each number, which is ten times slower."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.plan import plan

_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_FROM = 8  # from here on the series is exact to 1e-14


@jax.custom_jvp
def _log_by_series(x: Array) -> Array:
    """With x = m 2^e and m near 1, log m = 2 artanh((m - 1) / (m + 1)), whose series converges fast."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), float)
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for power in range(21, 0, -2):
        series = series * ratio**2 + 2 / power
    at_edges = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, jnp.inf, jnp.nan))
    scaled = (mantissa - 1) * series + (mantissa + 1) * exponent * math.log(2)
    # XLA stores the result of a division, where it would work a sum out again for each of its uses.
    return jnp.where((x > 0) & (x < jnp.inf), scaled, at_edges) / (mantissa + 1)


_log_by_series.defjvps(lambda tangent, _, x: tangent / x)


def log(x: Array | float) -> Array:
    """The natural logarithm."""
    return jnp.log(x) if plan().wide else _log_by_series(jnp.asarray(x, float))


def log1p(x: Array) -> Array:
    """log(1 + x). The second term makes up for the rounding of the sum."""
    total = 1 + x
    return log(total) + lax.stop_gradient(jnp.where(x < 1, x - (lax.optimization_barrier(total) - 1), 0) / total)


def log_rising(base: Array | float, count: Array) -> Array:
    """log Gamma(base + count) - log Gamma(base), which stays accurate however large the base is."""

    def stirling_remainder(x: Array | float) -> Array | float:
        return sum(coefficient * (1 / x) ** (2 * i + 1) for i, coefficient in enumerate(_STIRLING))

    raised = base + _STIRLING_FROM
    from_raised = (raised + count - 0.5) * log1p(count / raised) + count * (jnp.log(raised) - 1)
    skipped = math.prod(1 + count / (base + i) for i in range(_STIRLING_FROM))
    return from_raised + stirling_remainder(raised + count) - stirling_remainder(raised) - log(skipped)
