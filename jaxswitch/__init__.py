"""Regime-switching regression on JAX. Names load on first use, so importing this is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxswitch import core, datasets
    from jaxswitch.batches import Fits
    from jaxswitch.comparison import Comparison, compare
    from jaxswitch.errors import InputError
    from jaxswitch.frames.files import read
    from jaxswitch.hypotheses.hansen import davies_test, hansen_test
    from jaxswitch.hypotheses.intervals import ThresholdSet
    from jaxswitch.hypotheses.linearity import chan_test, chp_test, f_test, lst_test, tsay_test
    from jaxswitch.hypotheses.nested import lm_test, lr_test, wald_test
    from jaxswitch.hypotheses.results import Choice, TestResult, Tests
    from jaxswitch.hypotheses.rivals import cox_test, embedding_test
    from jaxswitch.hypotheses.specification import specification_tests
    from jaxswitch.hypotheses.transitions import TransitionChoice, constancy_test, transition_test
    from jaxswitch.mechanisms import Custom, Independent, Markov, Smooth, Threshold
    from jaxswitch.model import Model
    from jaxswitch.results import Fit
    from jaxswitch.selection import Ranking, choose
    from jaxswitch.studies.designs import DGP
    from jaxswitch.studies.results import Study
    from jaxswitch.studies.runner import read_study, study

__version__ = "0.1.0"
__all__ = [
    "DGP", "Choice", "Comparison", "Custom", "Fit", "Fits", "Independent", "InputError", "Markov", "Model", "Ranking",
    "Smooth", "Study", "TestResult", "Tests", "Threshold", "ThresholdSet", "TransitionChoice", "chan_test", "choose",
    "chp_test", "compare", "constancy_test", "core", "cox_test", "datasets", "davies_test", "embedding_test", "f_test",
    "hansen_test", "lm_test", "lr_test", "lst_test", "read", "read_study", "specification_tests", "study",
    "transition_test", "tsay_test", "wald_test",
]  # fmt: skip

_HOMES = {
    "batches": ("Fits",),
    "comparison": ("Comparison", "compare"),
    "errors": ("InputError",),
    "frames.files": ("read",),
    "hypotheses.hansen": ("davies_test", "hansen_test"),
    "hypotheses.intervals": ("ThresholdSet",),
    "hypotheses.linearity": ("chan_test", "chp_test", "f_test", "lst_test", "tsay_test"),
    "hypotheses.nested": ("lm_test", "lr_test", "wald_test"),
    "hypotheses.results": ("Choice", "TestResult", "Tests"),
    "hypotheses.rivals": ("cox_test", "embedding_test"),
    "hypotheses.specification": ("specification_tests",),
    "hypotheses.transitions": ("TransitionChoice", "constancy_test", "transition_test"),
    "mechanisms": ("Custom", "Independent", "Markov", "Smooth", "Threshold"),
    "model": ("Model",),
    "results": ("Fit",),
    "selection": ("Ranking", "choose"),
    "studies.designs": ("DGP",),
    "studies.results": ("Study",),
    "studies.runner": ("read_study", "study"),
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
