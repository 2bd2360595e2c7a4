"""Regime-switching regression on JAX. Names load on first use, so importing this is instant."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxswitch.numerics import sources as _sources  # now, before an upgrade can change them

if TYPE_CHECKING:
    from jaxswitch import core, datasets
    from jaxswitch.backtests.accuracy import Backtest
    from jaxswitch.backtests.backtest import backtest
    from jaxswitch.batches import Fits
    from jaxswitch.bayes.models import BayesSplines, BayesThreshold
    from jaxswitch.bayes.splines import SplinePosterior
    from jaxswitch.bayes.thresholds import ThresholdPosterior
    from jaxswitch.comparison.compare import compare
    from jaxswitch.comparison.result import Comparison
    from jaxswitch.errors import FitWarning, InputError
    from jaxswitch.forecasting.correlogram import Correlogram, correlogram
    from jaxswitch.forecasting.impulses import ImpulseResponses
    from jaxswitch.forecasting.results import Forecast
    from jaxswitch.forecasting.stability import Stability
    from jaxswitch.frames.files import read
    from jaxswitch.hypotheses.causality import granger_test
    from jaxswitch.hypotheses.hansen import davies_test, hansen_test
    from jaxswitch.hypotheses.intervals import ThresholdSet
    from jaxswitch.hypotheses.linearity import chan_test, chp_test, f_test, lst_test, tsay_test
    from jaxswitch.hypotheses.nested import lm_test, wald_test
    from jaxswitch.hypotheses.ratios import lr_test
    from jaxswitch.hypotheses.results import Choice, TestResult, Tests
    from jaxswitch.hypotheses.rivals import cox_test, embedding_test
    from jaxswitch.hypotheses.specification import specification_tests
    from jaxswitch.hypotheses.transitions import TransitionChoice, constancy_test, transition_test
    from jaxswitch.mechanisms import Custom, Independent, Markov, Smooth, Threshold
    from jaxswitch.model import Model
    from jaxswitch.publishing.page import write_report
    from jaxswitch.publishing.tables import Table, table
    from jaxswitch.results import Fit
    from jaxswitch.selection import Ranking, choose
    from jaxswitch.storage import load
    from jaxswitch.studies.designs import DGP
    from jaxswitch.studies.results import Study
    from jaxswitch.studies.runner import read_study, study

__version__ = "0.1.0"
_HOMES = {
    "batches": ("Fits",),
    "bayes.models": ("BayesSplines", "BayesThreshold"),
    "bayes.splines": ("SplinePosterior",),
    "bayes.thresholds": ("ThresholdPosterior",),
    "comparison.compare": ("compare",),
    "comparison.result": ("Comparison",),
    "errors": ("FitWarning", "InputError"),
    "backtests.accuracy": ("Backtest",),
    "backtests.backtest": ("backtest",),
    "forecasting.correlogram": ("Correlogram", "correlogram"),
    "forecasting.impulses": ("ImpulseResponses",),
    "forecasting.results": ("Forecast",),
    "forecasting.stability": ("Stability",),
    "hypotheses.causality": ("granger_test",),
    "frames.files": ("read",),
    "hypotheses.hansen": ("davies_test", "hansen_test"),
    "hypotheses.intervals": ("ThresholdSet",),
    "hypotheses.linearity": ("chan_test", "chp_test", "f_test", "lst_test", "tsay_test"),
    "hypotheses.nested": ("lm_test", "wald_test"),
    "hypotheses.ratios": ("lr_test",),
    "hypotheses.results": ("Choice", "TestResult", "Tests"),
    "hypotheses.rivals": ("cox_test", "embedding_test"),
    "hypotheses.specification": ("specification_tests",),
    "hypotheses.transitions": ("TransitionChoice", "constancy_test", "transition_test"),
    "mechanisms": ("Custom", "Independent", "Markov", "Smooth", "Threshold"),
    "model": ("Model",),
    "publishing.page": ("write_report",),
    "publishing.tables": ("Table", "table"),
    "storage": ("load",),
    "results": ("Fit",),
    "selection": ("Ranking", "choose"),
    "studies.designs": ("DGP",),
    "studies.results": ("Study",),
    "studies.runner": ("read_study", "study"),
}
__all__ = sorted(["core", "datasets", *(name for names in _HOMES.values() for name in names)])


def __getattr__(name: str) -> Any:
    if name in ("core", "datasets"):
        return importlib.import_module(f"jaxswitch.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxswitch.{module}"), name)
    raise AttributeError(f"module 'jaxswitch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
