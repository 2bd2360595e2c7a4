"""What a study computes on each sample: a test, a model's estimates, or a custom JAX function."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import jaxswitch as js
from jaxswitch.api.model import Model
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.batching import blocks
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.plan import place
from jaxswitch.core.runtime.precision import package_settings
from jaxswitch.core.runtime.resident import Resident
from jaxswitch.core.runtime.traced import TracedFunction
from jaxswitch.errors import InputError
from jaxswitch.inference.results import Choice, TestResult
from jaxswitch.inference.transitions import TransitionChoice
from jaxswitch.studies.drawn import DrawnTable, InvalidSamples

# For each quantity, its columns as (sample,) arrays. A column that does not apply is left out.
Figures = dict[str, dict[str, np.ndarray]]
COLUMNS = ("value", "se", "draw", "pvalue", "asymptotic_pvalue", "failed")
TESTS = tuple(name for name in js.__all__ if name.endswith(("_test", "_tests")))
_BLOCK = 64


def is_test(statistic: Any) -> bool:
    """Whether the statistic is a `partial` of one of the package's tests."""
    return isinstance(statistic, functools.partial) and any(statistic.func is getattr(js, name) for name in TESTS)


def is_custom(statistic: Any) -> bool:
    """Whether the statistic is the user's function, and neither a test nor a model."""
    return not (is_test(statistic) or isinstance(statistic, Model))


def checked(statistics: Any) -> dict[str, Any]:
    """The statistics as a dict, once each is known to be a test, a model or a function."""
    if not (isinstance(statistics, Mapping) and statistics and all(isinstance(name, str) for name in statistics)):
        raise InputError('The statistics are a dict by name, such as {"LR": partial(js.lr_test, null, alternative)}.')
    for name, statistic in statistics.items():
        from_package = str(getattr(getattr(statistic, "func", statistic), "__module__", "")).startswith("jaxswitch")
        if from_package and is_custom(statistic):
            raise InputError(f"{name} must be a test with its models, as in partial(js.lr_test, null, alternative).")
        if not (callable(statistic) or isinstance(statistic, Model)):
            raise InputError(f"{name} must be a test, a Model or a JAX function of one sample; got {statistic!r}.")
    return dict(statistics)


def models_in(statistics: Mapping[str, Any]) -> list[Model]:
    given = (item for statistic in statistics.values() for item in getattr(statistic, "args", [statistic]))
    return [model for model in given if isinstance(model, Model)]


def numbered_as(truth: Switching, statistics: Mapping[str, Any]) -> dict[str, Any]:
    """The statistics, with regimes numbered by their means unless the design's ascend in variance.

    Otherwise a fit's numbering could match the design's in some replications and reverse it in others.
    """
    with package_settings():
        log_variances = truth.family.log_variances()
        if log_variances is None or len(log_variances) == 1 or (np.diff(log_variances) >= 0).all():
            return dict(statistics)

    def by_mean(item: Any) -> Any:
        if is_test(item):
            return functools.partial(item.func, *map(by_mean, item.args), **item.keywords)
        return dataclasses.replace(item, order_by=item.order_by or "mean") if isinstance(item, Model) else item

    return {name: by_mean(statistic) for name, statistic in statistics.items()}


def variables(statistics: Mapping[str, Any]) -> frozenset[str]:
    """The names of the variables that the statistics' models read."""
    return frozenset(name for model in models_in(statistics) for name, _ in model.reads)


def _test_columns(result: TestResult) -> dict[str, np.ndarray]:
    """The columns of one test of a batch. A single bootstrap draw is kept, to be pooled over the replications."""
    columns = {"value": result.statistic, "failed": np.isnan(result.statistic) | ~np.asarray(result.converged)}
    if result.simulated.shape[1] == 1:
        columns["draw"] = result.simulated[:, 0]
    else:
        columns["pvalue"] = result.pvalue
    asymptotic = result.f_pvalue if result.chi2_pvalue is None else result.chi2_pvalue
    if asymptotic is not None:
        columns["asymptotic_pvalue"] = asymptotic
    return columns


def _tested(test: functools.partial, table: DrawnTable, seed: int) -> Figures:
    """Run a test on a block of samples, with one bootstrap draw each unless its options say otherwise."""
    simulates = "options" in inspect.signature(test.func).parameters
    options: dict[str, Any] = {"reps": 1, "seed": seed, "progress": False} if simulates else {}
    if test.func in (js.cox_test, js.embedding_test):
        options["level"] = 0.5  # the only level that one draw can resolve; the study's tables apply theirs later
    result = test.func(*test.args, table, **options | test.keywords)
    if isinstance(result, Choice):
        result = result.tests
    elif isinstance(result, TransitionChoice):
        result = result.linearity
    results = result if isinstance(result, dict) else {"": result}
    return {name: _test_columns(part) for name, part in results.items()}


def _estimated(model: Model, table: DrawnTable, seed: int) -> Figures:
    """Fit a model to a block of samples, for its estimates, standard errors, log-likelihood and criteria."""
    fits = model.fit_many(table, seed=seed, progress=False)
    figures = {
        str(name): {"value": values.to_numpy(), "se": fits.se[name].to_numpy()} for name, values in fits.params.items()
    }
    figures |= {name: {"value": getattr(fits, name)} for name in ("loglike", "aic", "bic")}
    return {name: columns | {"failed": ~fits.converged} for name, columns in figures.items()}


def frozen(statistics: Mapping[str, Any], columns: Sequence[str], length: int) -> dict[str, Any]:
    """The statistics, with each custom function traced for samples of this shape so that it cannot change later."""
    sample = {name: np.zeros(length, int if name == "regime" else float) for name in columns}
    return {
        name: TracedFunction(statistic, sample) if is_custom(statistic) else statistic
        for name, statistic in statistics.items()
    }


@compiled
def _mapped(function: TracedFunction, samples: Mapping[str, Any]) -> Any:
    return jax.vmap(function)(samples)


def custom_values(function: TracedFunction, data: Mapping[str, Resident], count: int) -> Figures:
    """Apply a custom function to a block's first `count` samples. A NaN counts as a failure."""
    parts = []
    for samples, wanted in blocks(count, len(data["regime"]) if place().plan.wide else _BLOCK):
        output = _mapped(function, {name: values.take(samples, 0) for name, values in data.items()})
        named = output if isinstance(output, Mapping) else {"": output}
        if any(np.ndim(values) != 1 for values in named.values()):
            raise InputError("Your function must return one number for a sample, or a dict of such numbers.")
        parts.append({name: np.asarray(values, float)[wanted] for name, values in named.items()})
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: {"value": values, "failed": np.isnan(values)} for name, values in joined.items()}


def figures_of(statistic: Any, data: Mapping[str, Resident], first: int, count: int, seed: int) -> Figures:
    """Compute a statistic on a block's first `count` samples, which are the replications from `first` on.

    A sample that cannot be fitted, such as an explosive one, counts as failed. If none can, the result is empty.
    """
    if is_custom(statistic):
        return custom_values(statistic, data, count)
    table = DrawnTable(data, first, count)
    compute = _estimated if isinstance(statistic, Model) else _tested
    blank = dict.fromkeys(COLUMNS, np.nan) | {"failed": True}
    while not table.invalid.all():
        with contextlib.suppress(InvalidSamples):  # try again, with valid samples in their place
            return {
                name: {column: np.where(table.invalid, blank[column], values) for column, values in columns.items()}
                for name, columns in compute(statistic, table, seed).items()
            }
    return {}
