"""A user's Equinox module as a part. It is written for one period of one sample, and mapped over the rest here."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.cache import FOREIGN
from jaxswitch.numerics.linalg import identity
from jaxswitch.numerics.vectors import by_state, unflatten
from jaxswitch.parts.part import Family, Rule

_RIDGE = 0.1  # a network has many directions that change nothing


@dataclasses.dataclass(frozen=True, repr=False)
class Blueprint:
    """A module without its parameters, which are its floats and arrays of floats."""

    structure: Any
    shapes: tuple[tuple[int, ...] | None, ...]
    others: tuple[Any, ...]
    names: tuple[str, ...]
    title: str

    def __repr__(self) -> str:
        return FOREIGN

    @classmethod
    def of(cls, module: Any) -> tuple["Blueprint", np.ndarray]:
        """And the parameters, as one vector."""
        paths, structure = jax.tree.flatten_with_path(module)
        shapes = tuple(np.shape(leaf) if eqx.is_inexact_array_like(leaf) else None for _, leaf in paths)
        own = [(path, leaf, shape) for (path, leaf), shape in zip(paths, shapes) if shape is not None]
        names = tuple(
            jax.tree_util.keystr(path).lstrip(".") + str(list(position)) * bool(position)
            for path, _, shape in own
            for position in np.ndindex(shape)
        )
        others = tuple(leaf if shape is None else None for (_, leaf), shape in zip(paths, shapes))
        values = np.concatenate([np.zeros(0), *(np.ravel(leaf) for _, leaf, _ in own)])
        return cls(structure, shapes, others, names, type(module).__name__), values

    def build(self, values: Array) -> Any:
        arrays = iter(unflatten([np.zeros(shape) for shape in self.shapes if shape is not None], values))
        leaves = [other if shape is None else next(arrays) for shape, other in zip(self.shapes, self.others)]
        return jax.tree.unflatten(self.structure, leaves)

    def has(self, method: str) -> bool:
        return hasattr(self.build(np.zeros(len(self.names))), method)


class OwnDensity(Family):
    """The module has `log_density(y, location)`, and perhaps `draw(key, location)`, `cdf(y, location)`, `link(y)`."""

    values: Array  # (1 or regime, parameter, ...)
    blueprint: Blueprint = eqx.field(static=True)

    has_moments = False
    has_information = False

    @property
    def name(self) -> str:
        return self.blueprint.title

    def module(self, regime: int = 0) -> Any:
        """The user's module, with one regime's parameters."""
        return self.blueprint.build(self.values[regime % len(self.values)])

    def _mapped(self, call: Callable[..., Array], y: Array, location: Array) -> Array:
        values = jnp.moveaxis(by_state(self.values, len(location)), 1, -1)
        mapped = jnp.vectorize(lambda own, *rest: call(self.blueprint.build(own), *rest), signature="(p),(),()->()")
        return mapped(values, y, location).astype(float)

    def log_density(self, y: Array, location: Array) -> Array:
        return self._mapped(lambda module, *given: module.log_density(*given), y, location)

    def draw(self, key: Array, location: Array) -> Array:
        return self._mapped(lambda module, _, at: module.draw(key, at), location, location)

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        below = self._mapped(lambda module, *given: module.cdf(*given), y, location)
        return below, 1 - below

    def link(self, y: Array) -> Array:
        if not self.blueprint.has("link"):
            return y
        return self._mapped(lambda module, y, _: module.link(y), y[:, None], jnp.zeros((1, 1)))[:, 0]

    def natural(self) -> dict[str, Array]:
        return {"density": self.values}

    def scattered(self, noise: Callable[..., Array]) -> Self:
        return dataclasses.replace(self, values=self.values + 0.7 * noise(*self.values.shape[:2]))


class OwnRule(Rule):
    """The module maps z to log weights: one for each regime, or a matrix with a row for each regime left."""

    parameters: Array  # (parameter, ...)
    blueprint: Blueprint = eqx.field(static=True)
    shape: tuple[int, int] = eqx.field(static=True)
    covariates: int = eqx.field(static=True)

    kind = "custom"
    hidden = True

    @property
    def k(self) -> int:
        return self.shape[1]

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def uses_z(self) -> bool:
        return self.covariates > 0

    def module(self) -> Any:
        """The user's module, with these parameters."""
        return self.blueprint.build(self.parameters)

    def log_weights(self, z: Array) -> Array:
        mapped = jnp.vectorize(
            lambda own, z: jnp.reshape(self.blueprint.build(own)(z), self.shape), signature="(p),(n)->(r,k)"
        )
        weights = mapped(*(jnp.moveaxis(values, 0, -1) for values in (self.parameters, z[: self.covariates])))
        return jnp.moveaxis(weights, (-2, -1), (0, 1))

    def natural(self) -> dict[str, Array]:
        return {"rule": self.parameters}

    def scattered(self, noise: Callable[..., Array]) -> Self:
        return dataclasses.replace(self, parameters=self.parameters + noise(len(self.parameters)))

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        return super().information(z, visits, probabilities) + _RIDGE * identity(len(self.parameters), 1)


def own_density(module: Any, regimes: int = 1) -> OwnDensity:
    """With a copy of the module's parameters for each of `regimes`."""
    blueprint, values = Blueprint.of(module)
    return OwnDensity(np.tile(values, (regimes, 1)), blueprint)


def own_rule(module: Any, covariates: int = 0) -> OwnRule:
    blueprint, values = Blueprint.of(module)
    with jax.enable_x64(True):
        shape = jax.eval_shape(lambda own, z: blueprint.build(own)(z), values, np.zeros(covariates)).shape
    return OwnRule(values, blueprint, (math.prod(shape[:-1]), math.prod(shape[-1:])), covariates)
