"""A user's own family: a plain module that gives a density, or a subclass of `AbstractFamily`."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import Period
from jaxswitch.core.models.families.base import AbstractDistribution, AbstractFamily, ErrorScale
from jaxswitch.core.models.modules import TracedModule
from jaxswitch.core.models.parameters import Labels, Parameter, numbered
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import by_state
from jaxswitch.core.runtime.traced import TracedFunction


class CustomDensity(AbstractDistribution):
    """A module that is written for one period of one sample, and is mapped over regimes and batches here.

    It has `log_density(y, location)`, and perhaps `draw(key, location)`, `cdf(y, location)` and `link(y)`.
    """

    values: Array  # (1 or regime, parameter, ...)
    traced: TracedModule = eqx.field(static=True)

    is_custom = True

    @property
    def name(self) -> str:
        return self.traced.structure.title

    def module(self, regime: int = 0) -> Any:
        """The user's module, with one regime's parameters."""
        return self.traced.structure.build(self.values[regime % len(self.values)])

    def provides(self, method: str) -> bool:
        return self.traced.method("cdf" if method == "tails" else method) is not None

    def _mapped(self, call: Callable[..., Array], y: Array, location: Array) -> Array:
        values = jnp.moveaxis(by_state(self.values, len(location)), 1, -1)
        return jnp.vectorize(call, signature="(p),(),()->()")(values, y, location).astype(float)

    def log_density(self, y: Array, location: Array) -> Array:
        return self._mapped(self.traced.method("log_density"), y, location)

    def draw(self, key: Array, location: Array) -> Array:
        draw = self.traced.method("draw")
        return self._mapped(lambda values, _, at: draw(values, jax.random.key_data(key), at), location, location)

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        below = self._mapped(self.traced.method("cdf"), y, location)
        return below, 1 - below

    def link(self, y: Array) -> Array:
        if (link := self.traced.method("link")) is None:
            return y
        return self._mapped(lambda values, y, _: link(values, y), y[:, None], jnp.zeros((1, 1)))[:, 0]

    def natural(self) -> dict[str, Array]:
        return {"density": self.values}

    def parameters(self, labels: Labels) -> list[Parameter]:
        named = []
        for position, name in enumerate(self.traced.names):
            named += numbered(f"family.{name}", "density", len(self.values), position)
        return self.stored_in("values", named)

    def is_like(self, other: AbstractFamily) -> bool:
        return isinstance(other, CustomDensity) and self.traced == other.traced

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        return self.replace(values=self.values + 0.7 * noise(*self.values.shape[:2]))

    @property
    def digests(self) -> list[str]:
        return self.traced.digests


def _every_result(family: AbstractFamily, y: Array, key_data: Array) -> list[Any]:
    """All that the family's own code can compute for one period of one sample."""
    state, location = family.initial_state(), y[None] / 2
    distribution = family.given(state)
    results = [distribution.log_density(y, location), family.update(state, Period(y, location, y[None]))]
    optional = {
        "draw": (jax.random.wrap_key_data(jnp.asarray(key_data)), location),
        "tails": (y, location),
        "moments": (location,),
    }
    results += [getattr(distribution, name)(*given) for name, given in optional.items() if distribution.provides(name)]
    starts = family.with_error_scale(ErrorScale(location)), family.perturbed(lambda *shape: jnp.full(shape, y))
    return [*results, family.natural(), family.bounds(y), family.rescaled(y), family.link(y[None]), starts]


def as_family(given: Any) -> AbstractFamily:
    """A family with one regime's parameters, from a part or from a plain module.

    Custom code is fingerprinted now, so that a constant which is changed later gets a program of its own.
    """
    number, key_data = np.zeros(()), np.zeros(2, np.uint32)
    if not isinstance(given, AbstractFamily):
        examples = {"log_density": (number, number), "draw": (key_data, number), "cdf": (number, number)}
        traced = TracedModule.of(given, **examples, link=(number,))
        return CustomDensity(traced.structure.values, traced)
    if not given.is_custom:
        return given
    family = given.replace(code=None)
    return family.replace(code=TracedFunction(_every_result, family.for_regimes(1), number, key_data))
