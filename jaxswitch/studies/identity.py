"""Describe designs and statistics as plain data, which identifies a saved study and seeds each design's draws."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import numbers
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from jaxswitch.api.model import Model
from jaxswitch.core.models.families.custom import as_family
from jaxswitch.core.models.modules import ModuleStructure
from jaxswitch.core.runtime.traced import TracedFunction


def _default(field: dataclasses.Field) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def plain(value: Any) -> Any:
    """Describe a value in types that JSON can hold.

    Options at their defaults are left out, so that adding an option in a later release changes no description.
    """
    if isinstance(value, eqx.Module):
        structure = ModuleStructure(value)
        return {"module": structure.title, "values": dict(zip(structure.names, structure.values.tolist()))}
    if dataclasses.is_dataclass(value):
        fields = {
            field.name: (plain(getattr(value, field.name)), _default(field)) for field in dataclasses.fields(value)
        }
        given = {
            name: option
            for name, (option, default) in fields.items()
            if default is dataclasses.MISSING or option != plain(default)
        }
        return {"type": type(value).__name__, **given}
    if isinstance(value, functools.partial):
        return {"function": plain(value.func), "arguments": plain(value.args), "options": plain(value.keywords)}
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, numbers.Real | np.bool_) and not isinstance(value, bool):
        return int(value) if float(value).is_integer() else float(value)
    return value if isinstance(value, str | bool | None) else getattr(value, "__name__", type(value).__name__)


def digest(design: Any) -> str:
    """Return a hash of everything in a design but its name."""
    described = {name: value for name, value in plain(design).items() if name != "name"}
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]


def code_digests(value: Any) -> list[str]:
    """Return hashes of what any custom code computes, in a model, a traced function, or a test and its options."""
    if isinstance(value, TracedFunction):
        return [value.digest]
    if isinstance(value, Model):
        parts = [as_family(value.family)] if value.has_custom_family else []
        # A mechanism with `at` has no custom code, and cannot be built without data if `at` is a date.
        if (mechanism := value.mechanism) and mechanism.known is None:
            parts.append(mechanism.regimes(len(value.covariates), None, []))
        return [digest for part in parts for digest in part.digests]
    if isinstance(value, functools.partial) and value.func.__module__.startswith("jaxswitch"):
        return [digest for option in (*value.args, *value.keywords.values()) for digest in code_digests(option)]
    if hasattr(value, "init") and hasattr(value, "update"):  # an optax optimiser
        return code_digests(TracedFunction(lambda point: value.update(point, value.init(point), point)[0], np.ones(2)))
    if callable(value):  # a restriction: call it once to learn which parameters it reads, then trace it
        with contextlib.suppress(Exception):
            value(parameters := collections.defaultdict(lambda: np.ones(())))
            return code_digests(TracedFunction(value, dict(parameters)))
    return []
