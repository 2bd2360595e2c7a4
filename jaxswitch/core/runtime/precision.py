"""The JAX settings under which the package computes, above all 64 bits, applied without changing the user's own."""

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import ParamSpec, TypeVar

import jax
import jax.core

P = ParamSpec("P")
R = TypeVar("R")

# These override the user's settings, which could change the random numbers or reject arithmetic that is intended.
_SETTINGS = {
    "enable_x64": True,
    "default_prng_impl": "threefry2x32",
    "threefry_partitionable": True,
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "debug_nans": False,
    "debug_infs": False,
    "disable_jit": False,
    "transfer_guard": "allow",
}


def require_float64() -> None:
    """Raise an error unless JAX is in 64-bit mode."""
    if not jax.enable_x64.value:
        raise RuntimeError(
            "jaxswitch computes in 64 bits: run this under `with jax.enable_x64(True):`, "
            'or call `jax.config.update("jax_enable_x64", True)` first.'
        )


@contextlib.contextmanager
def package_settings() -> Generator[None]:
    """Apply the package's JAX settings in this thread only, so that the calling program's are left alone."""
    with contextlib.ExitStack() as stack:
        for name, value in _SETTINGS.items():
            if hasattr(jax, name):  # JAX drops a setting once only its default is left
                stack.enter_context(getattr(jax, name)(value))
        yield


def array_function(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function that users call from their JAX code: require 64 bits, and apply the package's settings."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        require_float64()
        with package_settings():
            return function(*args, **kwargs)

    return call
