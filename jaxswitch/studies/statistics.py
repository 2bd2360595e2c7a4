"""What a study computes on each sample: a test, a model's estimates, or a user's JAX function."""

import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import jaxswitch as js
from jaxswitch.api.model import Model
from jaxswitch.core.runtime.batching import blocks
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.resident import Resident
from jaxswitch.core.runtime.traced import TracedFunction
from jaxswitch.errors import InputError
from jaxswitch.inference.results import Choice, TestResult
from jaxswitch.inference.transitions import TransitionChoice
from jaxswitch.studies.drawn import DrawnTable, Unfit

# For each quantity, its columns. A column that does not apply is left out.
Figures = dict[str, dict[str, np.ndarray]]
COLUMNS = ("value", "se", "draw", "pvalue", "asymptotic_pvalue", "failed")
TESTS = tuple(name for name in js.__all__ if name.endswith(("_test", "_tests")))
_BLOCK = 64


def is_test(statistic: Any) -> bool:
    return isinstance(statistic, functools.partial) and any(statistic.func is getattr(js, name) for name in TESTS)


def is_own(statistic: Any) -> bool:
    return not (is_test(statistic) or isinstance(statistic, Model))


def checked(statistics: Any) -> dict[str, Any]:
    if not (isinstance(statistics, Mapping) and statistics and all(isinstance(name, str) for name in statistics)):
        raise InputError('The statistics are a dict by name, such as {"LR": partial(js.lr_test, null, alternative)}.')
    for name, statistic in statistics.items():
        ours = str(getattr(getattr(statistic, "func", statistic), "__module__", "")).startswith("jaxswitch")
        if ours and is_own(statistic):
            raise InputError(f"{name} must be a test with its models, as in partial(js.lr_test, null, alternative).")
        if not (callable(statistic) or isinstance(statistic, Model)):
            raise InputError(f"{name} must be a test, a Model or a JAX function of one sample; got {statistic!r}.")
    return dict(statistics)


def variables(statistics: Mapping[str, Any]) -> frozenset[str]:
    """Those that the statistics' models read."""
    given = (item for statistic in statistics.values() for item in getattr(statistic, "args", [statistic]))
    models = [model for model in given if isinstance(model, Model)]
    return frozenset(name for model in models for name, _ in model.reads)


def _of_test(result: TestResult) -> dict[str, np.ndarray]:
    figures = {"value": result.statistic, "failed": np.isnan(result.statistic) | ~np.asarray(result.converged)}
    asymptotic = result.f_pvalue if result.chi2_pvalue is None else result.chi2_pvalue
    figures |= {"draw": result.simulated[:, 0]} if result.simulated.shape[1] == 1 else {"pvalue": result.pvalue}
    return figures | ({} if asymptotic is None else {"asymptotic_pvalue": asymptotic})


def _tested(test: functools.partial, table: DrawnTable, seed: int) -> Figures:
    simulates = "options" in inspect.signature(test.func).parameters
    options: dict[str, Any] = {"reps": 1, "seed": seed, "progress": False} if simulates else {}
    if test.func in (js.cox_test, js.embedding_test):
        options["level"] = 0.5  # the only one that one draw resolves; a study's own come later
    result = test.func(*test.args, table, **options | test.keywords)
    result = (
        result.tests
        if isinstance(result, Choice)
        else result.linearity
        if isinstance(result, TransitionChoice)
        else result
    )
    return {name: _of_test(each) for name, each in (result if isinstance(result, dict) else {"": result}).items()}


def _estimated(model: Model, table: DrawnTable, seed: int) -> Figures:
    many = model.fit_many(table, seed=seed, progress=False)
    figures = {
        str(name): {"value": values.to_numpy(), "se": many.se[name].to_numpy()} for name, values in many.params.items()
    }
    figures |= {name: {"value": getattr(many, name)} for name in ("loglike", "aic", "bic")}
    return {name: columns | {"failed": ~many.converged} for name, columns in figures.items()}


def frozen(statistics: Mapping[str, Any], columns: Sequence[str], length: int) -> dict[str, Any]:
    """With each of the user's functions as it is now, for samples of this shape."""
    sample = {name: np.zeros(length, int if name == "regime" else float) for name in columns}
    return {name: TracedFunction(each, sample) if is_own(each) else each for name, each in statistics.items()}


@compiled
def _mapped(function: TracedFunction, samples: Mapping[str, Any]) -> Any:
    return jax.vmap(function)(samples)


def own_values(function: TracedFunction, data: Mapping[str, Resident], count: int) -> Figures:
    parts = []
    for own, wanted in blocks(count, _BLOCK, last=False):
        found = _mapped(function, {name: values.take(own, 0) for name, values in data.items()})
        named = found if isinstance(found, Mapping) else {"": found}
        if any(np.ndim(each) != 1 for each in named.values()):
            raise InputError("Your function must return one number for a sample, or a dict of such numbers.")
        parts.append({name: np.asarray(each, float)[wanted] for name, each in named.items()})
    values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: {"value": each, "failed": np.isnan(each)} for name, each in values.items()}


def figures_of(statistic: Any, data: Mapping[str, Resident], first: int, count: int, seed: int) -> Figures:
    """Of a block's first `count` samples. One that cannot be fitted, such as an explosive one, is counted as failed."""
    if is_own(statistic):
        return own_values(statistic, data, count)
    table, blank = DrawnTable(data, first, count), {column: column == "failed" or np.nan for column in COLUMNS}
    while not table.lost.all():
        with contextlib.suppress(Unfit):
            figures = (_estimated if isinstance(statistic, Model) else _tested)(statistic, table, seed)
            return {
                name: {c: np.where(table.lost, blank[c], v) for c, v in own.items()} for name, own in figures.items()
            }
    return {}
