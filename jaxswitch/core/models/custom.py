"""A user's Equinox module as a part. It is written for one period of one sample, and mapped over the rest here."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractFamily, AbstractRegimes
from jaxswitch.core.numerics.linalg import identity
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.cache import FOREIGN
from jaxswitch.core.runtime.pytrees import by_state, unflatten
from jaxswitch.core.runtime.traced import TracedFunction

_RIDGE = 0.1  # a network has many directions that change nothing


def _with_parameters(tree: Any, replace: Callable[[str, Any], Any], path: str = "") -> Any:
    """A copy with `replace(path, value)` for each float or array of floats.

    A module's fields are read here, and not by JAX, which knows none of a class that Dask sent from a notebook.
    """

    def replaced(keys: tuple, node: Any) -> Any:
        where = path + jax.tree_util.keystr(keys)
        if not isinstance(node, eqx.Module):
            return replace(where, node) if eqx.is_inexact_array_like(node) else node
        module, values = object.__new__(type(node)), vars(node)
        own = [field.name for field in dataclasses.fields(node) if not field.metadata.get("static")]
        vars(module).update(
            values, **{name: _with_parameters(values[name], replace, f"{where}.{name}") for name in own}
        )
        return module

    return jax.tree.map_with_path(replaced, tree, is_leaf=lambda node: isinstance(node, eqx.Module))


class ModuleStructure:
    """A module apart from its parameters, which are its floats and arrays of floats."""

    def __init__(self, module: Any) -> None:
        self.module, self.title, found = module, type(module).__name__, {}
        _with_parameters(module, found.setdefault)
        self._parameters = [np.asarray(values) for values in found.values()]
        self.names = tuple(
            path.lstrip(".") + str(list(position)) * bool(position)
            for path, values in found.items()
            for position in np.ndindex(np.shape(values))
        )
        self.values = np.concatenate([np.zeros(0), *map(np.ravel, self._parameters)])

    def build(self, values: Array) -> Any:
        arrays = iter(unflatten(self._parameters, values))
        return _with_parameters(self.module, lambda *_: next(arrays))

    def call(self, method: str, values: Array, *arguments: Any) -> Array:
        if method == "draw":  # a key's own type does not survive pickling
            arguments = jax.random.wrap_key_data(arguments[0]), *arguments[1:]
        return getattr(self.build(values), method)(*arguments)


@dataclasses.dataclass(frozen=True, repr=False)
class TracedModule:
    """A module's methods as they were when the model was built. Each takes the parameters first, as one vector."""

    outline: ModuleStructure = dataclasses.field(compare=False)
    module_type: type
    names: tuple[str, ...]
    methods: tuple[tuple[str, TracedFunction], ...]

    def __repr__(self) -> str:
        return FOREIGN

    @classmethod
    def of(cls, module: Any, **examples: tuple) -> "TracedModule":
        """With those of these methods that it has, for arguments like the `examples`."""
        outline = ModuleStructure(module)
        methods = (
            (name, TracedFunction(functools.partial(outline.call, name), outline.values, *arguments))
            for name, arguments in examples.items()
            if hasattr(module, name)
        )
        return cls(outline, type(module), outline.names, tuple(methods))

    def method(self, name: str) -> Any:
        """None if the module lacks it."""
        return dict(self.methods).get(name)


class CustomDensity(AbstractFamily):
    """The module has `log_density(y, location)`, and perhaps `draw(key, location)`, `cdf(y, location)`, `link(y)`."""

    values: Array  # (1 or regime, parameter, ...)
    blueprint: TracedModule = eqx.field(static=True)

    has_moments = False
    has_information = False

    @property
    def name(self) -> str:
        return self.blueprint.outline.title

    def module(self, regime: int = 0) -> Any:
        """The user's module, with one regime's parameters."""
        return self.blueprint.outline.build(self.values[regime % len(self.values)])

    def _mapped(self, call: Callable[..., Array], y: Array, location: Array) -> Array:
        values = jnp.moveaxis(by_state(self.values, len(location)), 1, -1)
        return jnp.vectorize(call, signature="(p),(),()->()")(values, y, location).astype(float)

    def log_density(self, y: Array, location: Array) -> Array:
        return self._mapped(self.blueprint.method("log_density"), y, location)

    def draw(self, key: Array, location: Array) -> Array:
        draw = self.blueprint.method("draw")
        return self._mapped(lambda own, _, at: draw(own, jax.random.key_data(key), at), location, location)

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        below = self._mapped(self.blueprint.method("cdf"), y, location)
        return below, 1 - below

    def link(self, y: Array) -> Array:
        if (link := self.blueprint.method("link")) is None:
            return y
        return self._mapped(lambda own, y, _: link(own, y), y[:, None], jnp.zeros((1, 1)))[:, 0]

    def natural(self) -> dict[str, Array]:
        return {"density": self.values}

    def scattered(self, noise: Callable[..., Array]) -> Self:
        return dataclasses.replace(self, values=self.values + 0.7 * noise(*self.values.shape[:2]))


class CustomRegimes(AbstractRegimes):
    """The module maps z to log weights: one for each regime, or a matrix with a row for each regime left."""

    parameters: Array  # (parameter, ...)
    blueprint: TracedModule = eqx.field(static=True)
    shape: tuple[int, int] = eqx.field(static=True)
    covariates: int = eqx.field(static=True)

    kind = "custom"
    is_latent = True

    @property
    def k(self) -> int:
        return self.shape[1]

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def uses_z(self) -> bool:
        return self.covariates > 0

    @property
    def columns(self) -> int:
        return self.covariates

    def module(self) -> Any:
        """The user's module, with these parameters."""
        return self.blueprint.outline.build(self.parameters)

    def log_weights(self, z: Array) -> Array:
        mapped = jnp.vectorize(
            lambda own, z: jnp.reshape(self.blueprint.method("__call__")(own, z), self.shape),
            signature="(p),(n)->(r,k)",
        )
        weights = mapped(*(jnp.moveaxis(values, 0, -1) for values in (self.parameters, z[: self.covariates])))
        return jnp.moveaxis(weights, (-2, -1), (0, 1))

    def natural(self) -> dict[str, Array]:
        return {"rule": self.parameters}

    def scattered(self, noise: Callable[..., Array]) -> Self:
        return dataclasses.replace(self, parameters=self.parameters + noise(len(self.parameters)))

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        return super().information(z, visits, probabilities) + _RIDGE * identity(len(self.parameters), 1)


def custom_density(module: Any, regimes: int = 1) -> CustomDensity:
    """With a copy of the module's parameters for each of `regimes`."""
    number, key = np.zeros(()), np.zeros(2, np.uint32)
    blueprint = TracedModule.of(
        module, log_density=(number, number), draw=(key, number), cdf=(number, number), link=(number,)
    )
    return CustomDensity(np.tile(blueprint.outline.values, (regimes, 1)), blueprint)


def own_rule(module: Any, covariates: int = 0) -> CustomRegimes:
    blueprint = TracedModule.of(module, __call__=(np.zeros(covariates),))
    shape = blueprint.method("__call__").shapes.shape
    return CustomRegimes(
        blueprint.outline.values, blueprint, (math.prod(shape[:-1]), math.prod(shape[-1:])), covariates
    )
