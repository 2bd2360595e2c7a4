"""A user's function, fixed and known by what it computes."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp

from jaxswitch.core.runtime.cache import FOREIGN
from jaxswitch.core.runtime.compilation import package_settings
from jaxswitch.errors import InputError


class TracedFunction:
    """Traced once, on arguments like the `examples`, so that a constant which changes later changes nothing.

    Two are equal if they compute the same. One that cannot be traced raises its error only when called.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self._function, self._examples, self._fault = function, examples, None
        try:
            with package_settings():
                # A new function each time, since JAX too remembers one by its identity.
                self._traced = jax.jit(lambda *given: function(*given), keep_unused=True).trace(*examples)
                program = self._traced.lower(lowering_platforms=("cpu",)).as_text()
            text = f"{jax.tree.structure((examples, self._traced.out_info))}{program}"
        except Exception as error:
            self._fault, text = error, repr(error)
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:32]

    @property
    def shapes(self) -> Any:
        """Of its results."""
        if self._fault is not None:
            raise self._fault
        return self._traced.out_info

    def __call__(self, *arguments: Any) -> Any:
        structure, closed = jax.tree.structure(self.shapes), self._traced.jaxpr
        given = [jnp.asarray(a, template.dtype) for a, template in zip(jax.tree.leaves(arguments), closed.in_avals)]
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *given))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return FOREIGN

    def __deepcopy__(self, _: Any) -> "TracedFunction":
        return self

    def __reduce__(self) -> tuple:
        return _traced_again, (self._function, self._examples, self.digest, jax.__version__)


def _traced_again(function: Callable[..., Any], examples: tuple, digest: str, version: str) -> TracedFunction:
    """In another process. Only the same release of JAX is sure to give the same digest."""
    frozen = TracedFunction(function, *examples)
    if frozen.digest != digest and version == jax.__version__ and frozen._fault is None:
        frozen._fault = InputError("Your own code computes something else here than where it was pickled: restore it.")
        frozen.digest += digest  # so that it equals no other, whose compiled programs it would use
    return frozen
