"""Whether the package's source on disk is still the one that this process imported."""

import contextlib
import os

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
COMPILED_LAYERS = ("numerics", "parts", "estimation", "inference", "dynamics", "sampling", "frames", "studies")


def _stamps() -> dict[str, tuple[int, int]] | None:
    with contextlib.suppress(OSError):
        entries = (entry for layer in COMPILED_LAYERS for entry in os.scandir(os.path.join(_PACKAGE, layer)))
        return {e.path: (e.stat().st_mtime_ns, e.stat().st_size) for e in entries if e.name.endswith(".py")}
    return None


_AT_IMPORT = _stamps()


def are_as_imported() -> bool:
    """Not after an upgrade under a running notebook, whose modules are then partly old and partly new."""
    return _AT_IMPORT is not None and _stamps() == _AT_IMPORT
