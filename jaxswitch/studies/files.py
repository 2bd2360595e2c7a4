"""Read a study from a TOML file, which names models and tests and can hold no code."""

import dataclasses
import functools
import inspect
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jaxswitch as js
from jaxswitch.api.model import Model
from jaxswitch.errors import InputError, one_of
from jaxswitch.inference.tester import SharedKeywords
from jaxswitch.registry import MECHANISMS_IN_TEXT, mechanism_class
from jaxswitch.studies.designs import DGP
from jaxswitch.studies.statistics import TESTS


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{where} must be a table of keys and values.")
    return dict(value)


def _check_keys(table: Mapping[str, Any], allowed: list[str], required: list[str], where: str) -> None:
    if unknown := [key for key in table if key not in allowed]:
        raise InputError(f"{where} has the key {unknown[0]!r}, and takes only {', '.join(allowed)}.")
    if missing := [key for key in required if key not in table]:
        raise InputError(f"{where} needs the key {missing[0]!r}.")


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)] if kind else []


def _model(name: str, given: Any) -> Model:
    """Build the `Model` of a [models.name] table, in which the mechanism's options stand beside the model's."""
    table = _table(given, where := f"[models.{name}]")
    kind = one_of(f"mechanism in {where}", table.get("mechanism", "none"), MECHANISMS_IN_TEXT)
    mechanism_type = mechanism_class(kind)
    _check_keys(table, _field_names(Model) + _field_names(mechanism_type), ["formula"], where)
    if mechanism_type is None:
        table["mechanism"] = None
    else:
        table["mechanism"] = mechanism_type(
            **{key: table.pop(key) for key in _field_names(mechanism_type) if key in table}
        )
    return Model(**table)


def _statistic(name: str, given: Any, model: Callable[[Any], Model]) -> Any:
    """Build the statistic of a [statistics.name] table: a model to fit, or a test with its models and options.

    `model` looks up a model by its name in the file.
    """
    table = _table(given, where := f"[statistics.{name}]")
    if "test" not in table:
        _check_keys(table, ["model", "test"], ["model"], where)
        return model(table["model"])
    names = {test.rpartition("_")[0]: test for test in TESTS}
    test = getattr(js, names[one_of(f"test in {where}", table["test"], tuple(names))])
    arguments = inspect.signature(test).parameters
    options = [key for key, argument in arguments.items() if argument.kind is argument.KEYWORD_ONLY]
    if "options" in arguments:
        options += [key for key in SharedKeywords.__annotations__ if key not in ("seed", "progress", "dates")]
    roles = ["null", "model"] if list(arguments).index("data") == 2 else ["model"]
    if test is js.wald_test and "restriction" in table:
        roles[0] = "restriction"
    _check_keys(table, ["test", *roles, *options], roles, where)
    models = [table[role] if role == "restriction" else model(table[role]) for role in roles]
    return functools.partial(test, *models, **{key: table[key] for key in options if key in table})


def study_arguments(path: str | os.PathLike) -> dict[str, Any]:
    """Read a study file, and return the keyword arguments for `study`."""
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    _check_keys(
        content, ["reps", "seed", "models", "designs", "statistics"], ["models", "designs", "statistics"], str(path)
    )
    models = {name: _model(name, table) for name, table in _table(content.pop("models"), "[models]").items()}

    def model(name: Any) -> Model:
        if not isinstance(name, str) or name not in models:
            raise InputError(f"{path} has no [models.{name}]; it has {', '.join(models)}.")
        return models[name]

    def design(given: Any) -> DGP:
        _check_keys(table := _table(given, "[[designs]]"), _field_names(DGP), ["model", "params"], "[[designs]]")
        table.update(name=table.get("name", table["model"]), model=model(table["model"]))
        return DGP(**table)

    designs, statistics = content["designs"], _table(content["statistics"], "[statistics]")
    return content | {
        "designs": [design(table) for table in (designs if isinstance(designs, list) else [designs])],
        "statistics": {name: _statistic(name, table, model) for name, table in statistics.items()},
    }
