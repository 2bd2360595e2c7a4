"""Compiled programs kept on disk between runs.

JAX's own cache is a global setting, and still traces each program, which is a third of the wait.
This one rests on parts of JAX that are not stable, so they are imported only where a fault costs no more than time.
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

from jaxswitch.core.runtime.sources import are_as_imported, source_files

# Marks a user's own code in a signature. Its source is not known, so a stored program could be stale.
FOREIGN = "<foreign code>"

_MOST_BYTES = 2**30
_DIGEST_BYTES = 32


def _private(path: Path) -> bool:
    """Loading a program runs it, so nobody else may have been able to write it."""
    status = path.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def folder() -> Path | None:
    """`JAXSWITCH_CACHE`, or the user's cache folder. None if that is set empty, or is not safe to use."""
    chosen = os.environ.get("JAXSWITCH_CACHE", platformdirs.user_cache_dir("jaxswitch"))
    with contextlib.suppress(OSError):
        if chosen:
            Path(chosen).mkdir(mode=0o700, parents=True, exist_ok=True)
            return Path(chosen) if _private(Path(chosen)) else None
    return None


@functools.cache
def _environment() -> bytes:
    """Everything but its arguments that a compiled program depends on."""
    from jaxlib import xla_client

    hardware = xla_client.get_topology_for_devices(jax.devices()).fingerprint()
    versions = (sys.version, jax.__version__, jaxlib.__version__, equinox.__version__)
    digest = hashlib.sha256(repr((hardware, versions, os.environ.get("XLA_FLAGS"))).encode())
    for source in source_files():
        digest.update(Path(source).read_bytes())
    return digest.digest()


def _load(path: Path) -> Compiled:
    from jax.experimental import serialize_executable

    stored = path.read_bytes()
    checksum, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if not _private(path) or checksum != hashlib.sha256(path.name.encode() + payload).digest():
        raise OSError(f"{path} is damaged")
    program, inputs, example = pickle.loads(payload)
    outputs, device = jax.tree.structure(example), jax.devices()[:1]
    return serialize_executable.deserialize_and_load(program, inputs, outputs, execution_devices=device)


def _store(path: Path, program: Compiled) -> None:
    from jax.experimental import serialize_executable

    if jax.config.values.get("jax_compilation_cache_dir"):  # a program from JAX's own cache lacks its machine code
        return
    code, inputs, outputs = serialize_executable.serialize(program)
    if b"lapack_" in code:  # JAX sets LAPACK up only while compiling, so a new process would crash on this
        return
    # An Equinox module survives pickling, but its tree structure does not.
    payload = pickle.dumps((code, inputs, outputs.unflatten([0] * outputs.num_leaves)))
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".xla", delete=False) as file:
        file.write(hashlib.sha256(path.name.encode() + payload).digest() + payload)
    os.replace(file.name, path)
    kept = 0
    for entry in sorted(path.parent.glob("*.xla"), key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > _MOST_BYTES:
            entry.unlink()


def _path_of(signature: str) -> Path | None:
    with contextlib.suppress(Exception):
        if FOREIGN not in signature and (directory := folder()) is not None:
            name = hashlib.sha256(_environment() + signature.encode()).hexdigest()
            return directory / f"{name}.xla" if are_as_imported() else None
    return None


def _built(path: Path | None, build: Callable[[], Compiled]) -> Compiled:
    program = build()
    with contextlib.suppress(Exception):
        if path is not None and are_as_imported():
            _store(path, program)
    return program


class _OnTrial:
    """A stored program. Some faults show only when it first runs, and it is then compiled after all."""

    def __init__(self, program: Compiled, path: Path, build: Callable[[], Compiled]) -> None:
        self._program, self._path, self._build = program, path, build

    def __call__(self, *arguments: Any) -> Any:
        if (build := self._build) is None:
            return self._program(*arguments)
        try:
            results = jax.block_until_ready(self._program(*arguments))
        except Exception:
            with contextlib.suppress(OSError):
                self._path.unlink()
            self._program = _built(self._path, build)
            results = self._program(*arguments)
        self._build = None
        return results


def cached(signature: str, build: Callable[[], Compiled]) -> Callable[..., Any]:
    """The program stored under `signature`, or `build()`. A fault in the cache costs only time."""
    if (path := _path_of(signature)) is not None:
        with contextlib.suppress(Exception):
            return _OnTrial(_load(path), path, build)
    return _built(path, build)
