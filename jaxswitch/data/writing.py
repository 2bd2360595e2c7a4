"""Atomic writes: a file is written whole or not at all."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from jaxswitch.errors import InputError

PARTIAL = ".partial"


def _rename_if_new(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        # If the target exists, touch raises. If the drive has no hard links, it claims the name just before the move.
        target.touch(exist_ok=False)
        os.replace(source, target)


def write_atomically(path: Path, write: Callable[[IO[bytes]], Any], replace: bool = True) -> None:
    """Call `write` on a temporary file, and then move that file to `path`.

    Without `replace`, raises FileExistsError if `path` exists, even if another process wrote it a moment before.
    """
    partial = path.with_name(f"{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else _rename_if_new)(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def writable(path: str | os.PathLike, *suffixes: str) -> Path:
    """Return the resolved path, after checking that its folder exists and that it has one of these suffixes.

    Requiring a suffix keeps a mistyped name from replacing the user's data.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The name {path} must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"Cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}.")
    return path.resolve()


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically, and report a failure as an InputError."""
    try:
        write_atomically(path, lambda file: file.write(content))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())
