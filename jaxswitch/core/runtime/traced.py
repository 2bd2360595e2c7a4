"""A custom function that is traced once, and identified by a hash of the program that it computes."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp

from jaxswitch.core.runtime.cache import FOREIGN
from jaxswitch.core.runtime.precision import package_settings
from jaxswitch.errors import InputError


class TracedFunction:
    """A function traced on arguments shaped like `examples`. Later changes to constants that it reads have no effect.

    Two instances are equal if they lower to the same program. If tracing fails, the error is raised only on use.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self._function, self._examples, self._error = function, examples, None
        try:
            with package_settings():
                # A new function each time, because JAX caches traces by the function's identity.
                self._traced = jax.jit(lambda *args: function(*args), keep_unused=True).trace(*examples)
                program = self._traced.lower(lowering_platforms=("cpu",)).as_text()
            text = f"{jax.tree.structure((examples, self._traced.out_info))}{program}"
        except Exception as error:
            self._error, text = error, repr(error)
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:32]

    @property
    def shapes(self) -> Any:
        """The shapes and dtypes of the results, as a pytree."""
        if self._error is not None:
            raise self._error
        return self._traced.out_info

    def __call__(self, *arguments: Any) -> Any:
        structure, closed = jax.tree.structure(self.shapes), self._traced.jaxpr
        inputs = [jnp.asarray(a, aval.dtype) for a, aval in zip(jax.tree.leaves(arguments), closed.in_avals)]
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *inputs))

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
    """Unpickle a `TracedFunction`, and check that it still computes the same.

    The check is skipped under another release of JAX, which may give a different digest.
    """
    traced = TracedFunction(function, *examples)
    if traced.digest != digest and version == jax.__version__ and traced._error is None:
        traced._error = InputError("Your custom code computes something else than when it was pickled: restore it.")
        traced.digest += digest  # so that it equals no other function and cannot reuse its compiled programs
    return traced
