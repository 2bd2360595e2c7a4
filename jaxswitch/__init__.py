"""Regime-switching regression on JAX. Names load on first use, so importing this is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxswitch import core, datasets
    from jaxswitch.comparison import Comparison, compare
    from jaxswitch.errors import InputError
    from jaxswitch.frames.files import read
    from jaxswitch.hypotheses import TestResult, lr_test
    from jaxswitch.mechanisms import Independent, Markov, Threshold
    from jaxswitch.model import Model
    from jaxswitch.results import Fit, Fits

__version__ = "0.1.0"
__all__ = [
    "Comparison", "Fit", "Fits", "Independent", "InputError", "Markov", "Model", "TestResult", "Threshold",
    "compare", "core", "datasets", "lr_test", "read",
]  # fmt: skip

_HOMES = {
    "comparison": ("Comparison", "compare"),
    "errors": ("InputError",),
    "frames.files": ("read",),
    "hypotheses": ("TestResult", "lr_test"),
    "mechanisms": ("Independent", "Markov", "Threshold"),
    "model": ("Model",),
    "results": ("Fit", "Fits"),
}


def __getattr__(name: str) -> Any:
    if name in ("core", "datasets"):
        return importlib.import_module(f"jaxswitch.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxswitch.{module}"), name)
    raise AttributeError(f"module 'jaxswitch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
