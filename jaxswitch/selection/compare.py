"""Adjust, fit every kind of switching, test, and decide."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.inference.verdict import NestedPair, decide
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.weights import Dates, Weights
from jaxswitch.errors import InputError, fraction, true_or_false
from jaxswitch.inference.nested import default_draws
from jaxswitch.inference.ratios import RatioTester
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Simulation, fixed_series_note
from jaxswitch.selection.adjusting import adjusted
from jaxswitch.selection.checks import run_checks
from jaxswitch.selection.lattice import lattice, with_rivals
from jaxswitch.selection.result import Comparison


def compare(
    formula: str,
    data: Any,
    *,
    z: str | Sequence[str] | None = None,
    k: int = 2,
    switching: str | Sequence[str] = "all",
    variance: Literal["common", "switching"] = "common",
    error_ar: int = 0,
    link: Literal["logit", "probit"] = "logit",
    trim: float = 0.15,
    adjust: bool = True,
    exclude: Dates = None,
    weights: Weights = None,
    level: float = 0.05,
    reps: int = 999,
    seed: int = 0,
    starts: int | None = None,
    early_stop: bool = True,
    dates: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Say whether and how the coefficients of one sample switch, and what its variance does.

    With `adjust`, missing lags, extreme rows and changing volatility are first allowed for, in every model
    alike. With `early_stop`, a test stops drawing once its outcome is all but certain; its p-value is still exact.
    """
    level, adjust = fraction("level", level), true_or_false("adjust", adjust)
    true_or_false("early_stop", early_stop)
    simulation = Simulation(reps, seed, None, starts, dates, progress, exclude=exclude, weights=weights)
    simulation.require_level(level)
    models = lattice(formula, z, k, link, trim, switching=switching, variance=variance, error_ar=error_ar)
    kinds, given = list(models), simulation.problem([*models.values()], data)
    if given.design.table.is_batch:
        raise InputError("compare takes one sample; for a batch use lr_test or embedding_test.")
    for name in [name for name, count in given.responses.nunique().items() if count < 3]:
        raise InputError(f"{name} takes only two values, and compare is for a continuous response.")
    fixed_series_note(given)  # refuses terms that cannot be drawn, before any fitting
    found = adjusted(with_rivals(models, trim, table := given.design.table), table, adjust)

    problem, names = found.problem, list(found.models)
    results: dict[NestedPair, TestResult] = {}
    tester = RatioTester(problem, simulation, "light")
    fits = {name: Fit(problem, i, index_batch(tester.observed(i), 0), seed=seed) for i, name in enumerate(names)}

    def run(arrow: NestedPair, own_level: float) -> float:
        (null, alternative), draws = map(names.index, arrow[:2]), max(reps, math.ceil(1 / own_level) - 1)
        results[arrow] = test = tester.test(null, alternative, arrow[2], EarlyStop(own_level, level), early_stop, draws)
        return test.pvalue

    threshold_draws = default_draws(models["none"], models.get("threshold", models["none"]))
    decision = decide({kind: fits[kind].bic for kind in kinds}, run, level, threshold_draws)
    notes = list(dict.fromkeys(note for test in results.values() for note in test.notes))
    checks = run_checks(fits, decision.candidates, found)
    return Comparison(*decision, fits, results, checks, found, level, reps, notes, seed)
