"""Compiling a function once for each shape and place, with tuned compiler options, and running it there."""

import collections
import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import jax
import jax.core
import numpy as np

from jaxswitch.core.runtime.cache import cached
from jaxswitch.core.runtime.devices import cores
from jaxswitch.core.runtime.plan import Plan, place, placed, plan
from jaxswitch.core.runtime.precision import array_function, package_settings

P = ParamSpec("P")
R = TypeVar("R")

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": min(cores(), 8),
    # The library fusions store their inputs, which costs more than they save on arrays this small.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "apply-xla-transforms",  # a hook for plug-ins, which copies the whole program twice
}
if jax.__version_info__ < (0, 11):
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # halves compile time; later versions lack the option


# A program takes up to a few hundred memory mappings, and a process that passes Linux's 65,530 crashes.
_MAX_LOADED = 96
_ARRAYS = (np.ndarray, np.generic, jax.Array)
_loaded: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_loading = threading.Lock()
# Tracing holds the GIL and compiling does not, so threads finish soonest if they trace one at a time.
_tracing = threading.RLock()
# Makes a context that lasts while one program is compiled. The progress line is shown through it.
while_compiling: ContextVar[Callable[[], Any]] = ContextVar("while_compiling", default=contextlib.nullcontext)
_look_ahead: ContextVar[Callable[[], None] | None] = ContextVar("look_ahead", default=None)


@contextlib.contextmanager
def on_first_compile(look_ahead: Callable[[], None] | None) -> Generator[None]:
    """Call `look_ahead` before this code waits for a program that is not loaded, so that it can prepare several.

    Code whose programs are all loaded pays nothing for it.
    """
    token = _look_ahead.set(look_ahead)
    try:
        yield
    finally:
        _look_ahead.reset(token)


def _recall(key: Any) -> Any:
    """The program in memory under `key`, which becomes the most recently used; or None."""
    with _loading:
        if key in _loaded:
            _loaded.move_to_end(key)
        return _loaded.get(key)


def _remember(key: Any, program: Any) -> None:
    """Keep a program in memory, and drop the least recently used one if there are too many."""
    with _loading:
        _loaded[key] = program
        if len(_loaded) > _MAX_LOADED:
            _loaded.popitem(last=False)


@contextlib.contextmanager
def _without_garbage_collection() -> Generator[None]:
    """Tracing makes millions of objects that stay in use. Scanning them again and again takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _moved(array: Any, device: jax.Device) -> Any:
    """A JAX array on this device. A program takes NumPy arrays to its device by itself."""
    return jax.device_put(array, device) if isinstance(array, jax.Array) and array.devices() != {device} else array


def _compile(lowered: Any) -> Any:
    """Compile with the tuned options, leaving out any that this release of XLA rejects."""
    options = dict(_CPU_OPTIONS) if place().device.platform == "cpu" else {}
    while True:
        try:
            return lowered.compile(options)
        except Exception as error:
            if not (unknown := [name for name in options if name in str(error)]):
                raise
            options = {name: value for name, value in options.items() if name not in unknown}


def compiled(function: Callable[P, R], keep: Callable[[jax.Array], Any] | None = None) -> Callable[P, R]:
    """Compile a function of pytrees. Arrays are traced; every other argument is static.

    Called on concrete arrays, it runs at the current `place`, in 64 bits whatever the caller's precision, and returns
    NumPy arrays. If `keep` is given, each result stays on the device and is wrapped by `keep` instead. Called inside a
    JAX transformation, it becomes part of the caller's program. The attribute `prepare` compiles it without running it.
    """

    def flat(arrays: list[Any], structure: Any, static: tuple[Any, ...]) -> R:
        leaves = [value if array is None else array for array, value in zip(arrays, static)]
        args, kwargs = jax.tree.unflatten(structure, leaves)
        return function(*args, **kwargs)

    name = getattr(function, "__name__", "compiled")

    @functools.partial(jax.jit, static_argnums=(1, 2, 3))
    def nested(arrays: list[Any], structure: Any, static: tuple[Any, ...], _: Plan) -> R:
        """The plan is an argument so that JAX keeps a trace for each."""
        return flat(arrays, structure, static)

    compiling: dict[Any, threading.Lock] = collections.defaultdict(threading.Lock)

    def executable(arrays: list[Any], structure: Any, static: tuple[Any, ...]) -> Any:
        shapes = tuple(None if a is None else (a.shape, a.dtype) for a in arrays)
        where = place()
        signature = (structure, static, shapes, str(where.device), where.plan.name, tuple(_CPU_OPTIONS.items()))

        def build() -> Any:
            # A new function each time, so that JAX's caches release the program when we drop it.
            jitted = jax.jit(lambda arrays: flat(arrays, structure, static))
            with while_compiling.get()(), placed(where), jax.default_device(where.device):
                with _tracing, _without_garbage_collection():
                    lowered = jitted.lower([_moved(array, where.device) for array in arrays])
                return _compile(lowered)

        key = (flat, signature)
        if (program := _recall(key)) is None:
            look_ahead = _look_ahead.get()
            with on_first_compile(None):  # a second look, from under the locks, would wait for itself
                if look_ahead is not None:
                    look_ahead()
                with compiling[signature]:
                    if (program := _recall(key)) is None:  # another thread may have compiled it meanwhile
                        program = cached(f"{function.__module__}.{name}{signature}", build)
                        _remember(key, program)
        return program

    def split(*arguments: Any) -> tuple[list[Any], Any, tuple[Any, ...]]:
        """The array leaves, the tree structure and the static leaves. None marks a leaf of the other kind."""
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf if isinstance(leaf, _ARRAYS) else getattr(leaf, "on_device", None) for leaf in leaves]
        return arrays, structure, tuple(leaf if array is None else None for leaf, array in zip(leaves, arrays))

    def prepare(*args: Any, **kwargs: Any) -> None:
        """Compile for arguments of these shapes, and run nothing."""
        with package_settings():
            executable(*split(args, kwargs))

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        arrays, structure, static = split(args, kwargs)
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            with on_first_compile(None):  # other threads cannot take part in the caller's trace
                return array_function(nested)(arrays, structure, static, plan())
        device = place().device
        with package_settings():
            arrays = [_moved(array, device) for array in arrays]
            results, shape = jax.tree.flatten(executable(arrays, structure, static)(arrays))
        if keep is not None:
            return jax.tree.unflatten(shape, map(keep, results))
        jax.block_until_ready(results[:1])  # raises any error; reading a result that was never allocated would abort
        # On a CPU these are views. Elsewhere `device_get` copies them all at once.
        on_host = map(np.asarray, results) if device.platform == "cpu" else jax.device_get(results)
        return jax.tree.unflatten(shape, on_host)

    call.prepare = prepare  # ty: ignore[missing-attribute]
    return call
