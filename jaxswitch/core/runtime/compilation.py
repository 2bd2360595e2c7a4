"""How compiled code is run: in 64 bits, under the package's own JAX settings, with tuned compiler options."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Generator
from typing import Any, ParamSpec, TypeVar

import jax
import jax.core
import numpy as np

from jaxswitch.core.runtime.batching import cores
from jaxswitch.core.runtime.cache import cached

P = ParamSpec("P")
R = TypeVar("R")

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": min(cores(), 8),
    # The library fusions store their inputs, which costs more than they save on arrays this small.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
if jax.__version_info__ < (0, 11):
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # halves compile time; later versions lack the option

# A user's own choice of these would change the random numbers, or refuse arithmetic that is meant.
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

# glibc hands large blocks back to the system, and pays for each page again, until it has seen a larger one freed.
np.empty(31 * 2**20, np.uint8)

# A program takes up to a few hundred memory mappings, and a process that passes Linux's 65,530 crashes.
_MOST_LOADED = 96
_ARRAYS = (np.ndarray, np.generic, jax.Array)
_loaded: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_loading = threading.Lock()
# Tracing holds the interpreter and compiling does not, so threads that trace in turn finish soonest.
_tracing = threading.RLock()


def _recall(key: Any, program: Any = None) -> Any:
    """The loaded program, which becomes the last to be dropped; or else `program`, which is then kept."""
    with _loading:
        if (program := _loaded.pop(key, program)) is not None:
            _loaded[key] = program
        if len(_loaded) > _MOST_LOADED:
            _loaded.popitem(last=False)
        return program


@functools.cache
def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def require_float64() -> None:
    if not jax.enable_x64.value:
        raise RuntimeError(
            "jaxswitch computes in 64 bits: run this under `with jax.enable_x64(True):`, "
            'or call `jax.config.update("jax_enable_x64", True)` first.'
        )


@contextlib.contextmanager
def package_settings() -> Generator[None]:
    """For this thread only, so the importing program keeps its own."""
    with contextlib.ExitStack() as stack:
        for name, value in _SETTINGS.items():
            if hasattr(jax, name):  # JAX drops a setting once only its default is left
                stack.enter_context(getattr(jax, name)(value))
        yield


def array_function(function: Callable[P, R]) -> Callable[P, R]:
    """One that users call inside their own programs, which must be in 64 bits."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        require_float64()
        with package_settings():
            return function(*args, **kwargs)

    return call


def _compile(lowered: Any) -> Any:
    """Without any option that this release of XLA does not know."""
    options = dict(_CPU_OPTIONS) if _on_cpu() else {}
    while True:
        try:
            return lowered.compile(options)
        except Exception as error:
            if not (unknown := [name for name in options if name in str(error)]):
                raise
            options = {name: value for name, value in options.items() if name not in unknown}


def compiled(function: Callable[P, R], keep: Callable[[jax.Array], Any] | None = None) -> Callable[P, R]:
    """Compile a function of pytrees. Arrays are traced; every other argument is static.

    Called on plain arrays it runs in 64 bits and returns NumPy arrays, whatever the caller's
    precision; or it hands each result, still on the device, to `keep`. Called inside a JAX
    transformation it becomes part of the caller's program.
    """

    def flat(arrays: list[Any], structure: Any, others: tuple[Any, ...]) -> R:
        leaves = [other if array is None else array for array, other in zip(arrays, others)]
        args, kwargs = jax.tree.unflatten(structure, leaves)
        return function(*args, **kwargs)

    flat.__name__ = getattr(function, "__name__", "compiled")
    nested = jax.jit(flat, static_argnums=(1, 2))

    compiling: dict[Any, threading.Lock] = collections.defaultdict(threading.Lock)

    def executable(arrays: list[Any], structure: Any, others: tuple[Any, ...]) -> Any:
        shapes = tuple(None if a is None else (a.shape, a.dtype) for a in arrays)
        signature = (structure, others, shapes, tuple(_CPU_OPTIONS.items()))

        def build() -> Any:
            # A function of its own, so that JAX's caches let go of the program when it is dropped.
            own = jax.jit(lambda arrays: flat(arrays, structure, others))
            with _tracing:
                lowered = own.lower(arrays)
            return _compile(lowered)

        if (program := _recall((flat, signature))) is None:
            with compiling[signature]:
                program = _recall((flat, signature)) or cached(
                    f"{function.__module__}.{flat.__name__}{signature}", build
                )
                _recall((flat, signature), program)
        return program

    def split(*given: Any) -> tuple[list[Any], Any, tuple[Any, ...]]:
        leaves, structure = jax.tree.flatten(given)
        arrays = [leaf if isinstance(leaf, _ARRAYS) else getattr(leaf, "on_device", None) for leaf in leaves]
        return arrays, structure, tuple(leaf if array is None else None for leaf, array in zip(leaves, arrays))

    def prepare(*args: Any, **kwargs: Any) -> None:
        """Compile for arguments of these shapes, and run nothing."""
        with package_settings():
            executable(*split(args, kwargs))

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        arrays, structure, others = split(args, kwargs)
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            return array_function(nested)(arrays, structure, others)
        with package_settings():
            results, shape = jax.tree.flatten(executable(arrays, structure, others)(arrays))
        if keep is not None:
            return jax.tree.unflatten(shape, map(keep, results))
        # On a CPU these are views. Elsewhere `device_get` copies them all at once.
        return jax.tree.unflatten(shape, map(np.asarray, results) if _on_cpu() else jax.device_get(results))

    call.prepare = prepare  # ty: ignore[missing-attribute]
    return call
