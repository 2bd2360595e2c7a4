"""A user's plain Equinox module, taken apart into a vector of parameters and the methods that read it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.cache import FOREIGN
from jaxswitch.core.runtime.pytrees import unflatten
from jaxswitch.core.runtime.traced import TracedFunction
from jaxswitch.errors import InputError

MOST_PARAMETERS = 500


def _with_parameters(tree: Any, replace: Callable[[str, Any], Any], path: str = "") -> Any:
    """A copy of a pytree in which `replace(path, value)` stands for each float or array of floats.

    A module's fields are read here, and not by JAX, which knows none of a class that Dask sent from a notebook.
    """

    def replaced(keys: tuple, node: Any) -> Any:
        where = path + jax.tree_util.keystr(keys)
        if not isinstance(node, eqx.Module):
            return replace(where, node) if eqx.is_inexact_array_like(node) else node
        module, values = object.__new__(type(node)), vars(node)
        names = [field.name for field in dataclasses.fields(node) if not field.metadata.get("static")]
        vars(module).update(
            values, **{name: _with_parameters(values[name], replace, f"{where}.{name}") for name in names}
        )
        return module

    return jax.tree.map_with_path(replaced, tree, is_leaf=lambda node: isinstance(node, eqx.Module))


class ModuleStructure:
    """A module split into its parameters, which are its floats and arrays of floats, and everything else."""

    def __init__(self, module: Any) -> None:
        self.module, self.title, by_path = module, type(module).__name__, {}
        _with_parameters(module, by_path.setdefault)
        self._parameters = [np.asarray(values) for values in by_path.values()]
        self.names = tuple(
            path.lstrip(".") + (str(list(position)) if position else "")
            for path, values in by_path.items()
            for position in np.ndindex(np.shape(values))
        )
        self.values = np.concatenate([np.zeros(0), *map(np.ravel, self._parameters)])

    def build(self, values: Array) -> Any:
        """The module with this vector of parameters."""
        arrays = iter(unflatten(self._parameters, values))
        return _with_parameters(self.module, lambda *_: next(arrays))

    def call(self, method: str, values: Array, *arguments: Any) -> Array:
        if method == "draw":  # a key's own type does not survive pickling
            arguments = jax.random.wrap_key_data(arguments[0]), *arguments[1:]
        return getattr(self.build(values), method)(*arguments)


def refuse_size(module: Any, least: int) -> None:
    """Raise unless a module has between `least` and `MOST_PARAMETERS` parameters."""
    structure = ModuleStructure(module)
    if not least <= len(structure.names) <= MOST_PARAMETERS:
        raise InputError(
            f"{structure.title} has {len(structure.names):,} parameters, and here it needs "
            f"{least} to {MOST_PARAMETERS}: they are an Equinox module's floats and arrays."
        )


@dataclasses.dataclass(frozen=True, repr=False)
class TracedModule:
    """A module's methods as they were when the model was built. Each takes the parameters first, as one vector."""

    structure: ModuleStructure = dataclasses.field(compare=False)
    module_type: type
    names: tuple[str, ...]  # they tell apart modules that compute the same
    methods: tuple[tuple[str, TracedFunction], ...]

    def __repr__(self) -> str:
        return FOREIGN

    @classmethod
    def of(cls, module: Any, **examples: tuple) -> "TracedModule":
        """Trace each method named in `examples` that the module has, on arguments shaped like those given."""
        structure = ModuleStructure(module)
        methods = (
            (name, TracedFunction(functools.partial(structure.call, name), structure.values, *arguments))
            for name, arguments in examples.items()
            if hasattr(module, name)
        )
        return cls(structure, type(module), structure.names, tuple(methods))

    def method(self, name: str) -> Any:
        """The traced method, or None if the module lacks it."""
        return dict(self.methods).get(name)

    @property
    def digests(self) -> list[str]:
        """Fingerprints of what the methods compute."""
        return [method.digest for _, method in self.methods]
