"""The package's source files, and whether those on disk are still the ones that this process imported."""

import contextlib
import os

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def source_files() -> list[str]:
    """The sorted paths of all Python files in the package."""
    return sorted(
        os.path.join(folder, name) for folder, _, names in os.walk(_PACKAGE) for name in names if name.endswith(".py")
    )


def _stamps() -> dict[str, tuple[int, int]] | None:
    """The modification time and size of each source file, or None if they cannot be read."""
    with contextlib.suppress(OSError):
        return {path: ((status := os.stat(path)).st_mtime_ns, status.st_size) for path in source_files()} or None
    return None


_AT_IMPORT = _stamps()


def are_as_imported() -> bool:
    """Whether the source files are unchanged since the package was imported.

    An upgrade under a running notebook makes this false: its modules are then partly old and partly new.
    """
    return _AT_IMPORT is not None and _stamps() == _AT_IMPORT
