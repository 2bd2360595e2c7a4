"""A disk cache of compiled programs, shared between runs.

JAX's persistent cache is a global setting, and still traces each program, which takes a third of the time.
This cache uses unstable parts of JAX. They are imported inside guarded functions, so that a failure only means
compiling again.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox
import jax
import jaxlib
import platformdirs
from jax.stages import Compiled

from jaxswitch.core.runtime.devices import is_out_of_memory
from jaxswitch.core.runtime.plan import place
from jaxswitch.core.runtime.sources import are_as_imported, source_files

# Marks custom code in a signature. Such programs are never stored: the source is unknown, so they could go stale.
FOREIGN = "<foreign code>"

_MAX_BYTES = 2**30
_DIGEST_BYTES = 32


def _is_private(path: Path) -> bool:
    """Whether only this user can write to the path. That matters because loading a program executes code."""
    status = path.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def folder() -> Path | None:
    """The cache folder: `JAXSWITCH_CACHE`, or else the user's. None if the variable is empty or the folder unsafe."""
    chosen = os.environ.get("JAXSWITCH_CACHE", platformdirs.user_cache_dir("jaxswitch"))
    with contextlib.suppress(OSError):
        if chosen:
            Path(chosen).mkdir(mode=0o700, parents=True, exist_ok=True)
            return Path(chosen) if _is_private(Path(chosen)) else None
    return None


@functools.cache
def _environment(device: jax.Device) -> bytes:
    """A hash of what a program depends on besides its arguments: hardware, versions, XLA flags and our sources."""
    from jaxlib import xla_client

    hardware = xla_client.get_topology_for_devices([device]).fingerprint()
    versions = (sys.version, jax.__version__, jaxlib.__version__, equinox.__version__)
    digest = hashlib.sha256(repr((hardware, versions, os.environ.get("XLA_FLAGS"))).encode())
    for source in source_files():
        digest.update(Path(source).read_bytes())
    return digest.digest()


def _load(path: Path) -> Compiled:
    from jax.experimental import serialize_executable

    stored = path.read_bytes()
    checksum, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if not _is_private(path) or checksum != hashlib.sha256(path.name.encode() + payload).digest():
        raise OSError(f"{path} is damaged")
    program, inputs, example = pickle.loads(payload)
    outputs, device = jax.tree.structure(example), place().device
    return serialize_executable.deserialize_and_load(program, inputs, outputs, device.client, [device])


def _store(path: Path, program: Compiled) -> None:
    from jax.experimental import serialize_executable

    if jax.config.values.get("jax_compilation_cache_dir"):  # programs from JAX's cache lack their machine code
        return
    code, inputs, outputs = serialize_executable.serialize(program)
    if b"lapack_" in code:  # JAX sets LAPACK up only while compiling, so a new process would crash on this
        return
    # An Equinox module survives pickling, but its tree structure does not.
    payload = pickle.dumps((code, inputs, outputs.unflatten([0] * outputs.num_leaves)))
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".xla", delete=False) as file:
        file.write(hashlib.sha256(path.name.encode() + payload).digest() + payload)
    os.replace(file.name, path)
    _evict_oldest(path.parent)


def _evict_oldest(directory: Path) -> None:
    total_bytes = 0
    for entry in sorted(directory.glob("*.xla"), key=lambda entry: -entry.stat().st_mtime):
        total_bytes += entry.stat().st_size
        if total_bytes > _MAX_BYTES:
            entry.unlink()


def _path_of(signature: str) -> Path | None:
    """The file for this signature, or None if the program cannot be cached."""
    with contextlib.suppress(Exception):
        if FOREIGN not in signature and (directory := folder()) is not None:
            name = hashlib.sha256(_environment(place().device) + signature.encode()).hexdigest()
            return directory / f"{name}.xla" if are_as_imported() else None
    return None


def _build_and_store(path: Path | None, build: Callable[[], Compiled]) -> Compiled:
    program = build()
    with contextlib.suppress(Exception):
        if path is not None and are_as_imported():
            _store(path, program)
    return program


class _LoadedProgram:
    """A program loaded from disk. Some faults appear only when it first runs; it is then deleted and compiled anew."""

    def __init__(self, program: Compiled, path: Path, build: Callable[[], Compiled]) -> None:
        self._program, self._path, self._build = program, path, build

    def __call__(self, *arguments: Any) -> Any:
        if (build := self._build) is None:
            return self._program(*arguments)
        try:
            results = jax.block_until_ready(self._program(*arguments))
        except Exception as error:
            if is_out_of_memory(error):  # no fault of the program's
                raise
            with contextlib.suppress(OSError):
                self._path.unlink()
            self._program = _build_and_store(self._path, build)
            results = self._program(*arguments)
        self._build = None
        return results


def cached(signature: str, build: Callable[[], Compiled]) -> Callable[..., Any]:
    """Load the program stored under `signature`, or else call `build` and store it. Cache errors are never raised."""
    if (path := _path_of(signature)) is not None:
        with contextlib.suppress(Exception):
            return _LoadedProgram(_load(path), path, build)
    return _build_and_store(path, build)
