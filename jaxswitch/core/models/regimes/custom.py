"""A regime process that a user's plain module defines."""

import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.modules import TracedModule
from jaxswitch.core.models.parameters import Labels, Parameter
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.numerics.linalg import identity
from jaxswitch.core.runtime.arrays import Array

_RIDGE = 0.1  # a network has many directions that change nothing


class CustomRegimes(AbstractRegimes):
    """A module that maps one period's z to log weights. It is mapped over batches here."""

    values: Array  # (parameter, ...)
    traced: TracedModule = eqx.field(static=True)
    shape: tuple[int, int] = eqx.field(static=True)  # rows and regimes
    covariates: int = eqx.field(static=True)

    is_custom = True

    @property
    def k(self) -> int:
        return self.shape[1]

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return self.covariates

    @property
    def digests(self) -> list[str]:
        return self.traced.digests

    def module(self) -> Any:
        """The user's module, with these parameters."""
        return self.traced.structure.build(self.values)

    def log_weights(self, z: Array) -> Array:
        call = self.traced.method("__call__")
        mapped = jnp.vectorize(lambda values, z: jnp.reshape(call(values, z), self.shape), signature="(p),(n)->(r,k)")
        weights = mapped(jnp.moveaxis(self.values, 0, -1), jnp.moveaxis(z[: self.covariates], 0, -1))
        return jnp.moveaxis(weights, (-2, -1), (0, 1))

    def natural(self) -> dict[str, Array]:
        return {"rule": self.values}

    def parameters(self, labels: Labels) -> list[Parameter]:
        named = [Parameter(f"rule.{name}", "rule", (i,)) for i, name in enumerate(self.traced.names)]
        return self.stored_in("values", named)

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        return self.replace(values=self.values + noise(len(self.values)))

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        return super().information(z, visits, probabilities) + _RIDGE * identity(len(self.values), 1)


def own_rule(module: Any, covariates: int = 0) -> CustomRegimes:
    """The template of a regime process that your own module defines.

    Args:
        module: An Equinox module that maps a vector z to k log weights, or to a k by k matrix with a row for each
            regime left.
        covariates: The length of z.

    Returns:
        A regime process for `blank_model`, which starts from the module's parameters.
    """
    traced = TracedModule.of(module, __call__=(np.zeros(covariates),))
    shape = traced.method("__call__").shapes.shape
    return CustomRegimes(traced.structure.values, traced, (math.prod(shape[:-1]), math.prod(shape[-1:])), covariates)
