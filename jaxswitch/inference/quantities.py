"""Functions of a model's named parameters, written as text or in JAX, with their derivatives."""

import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.inference.covariance import by_sample, finite
from jaxswitch.core.models.parameters import Natural, Parameter
from jaxswitch.core.runtime.precision import package_settings
from jaxswitch.data.terms import evaluate_with, parse_factor
from jaxswitch.errors import InputError

Expressions = str | Sequence[str] | Callable[[Mapping[str, Any]], Any]

_DURATION = re.compile(r"duration\[\d+\]|[1-9][\d.]*")


class _NamedParameters(dict[str, Any]):
    """Parameters by name. Looking up an unknown name raises an `InputError` that lists the known ones."""

    def __missing__(self, name: str) -> Any:
        raise InputError(f"The model has no parameter {name!r}; it has {', '.join(self)}.")


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _parsed(text: str, names: Sequence[str], tested: bool) -> list[tuple[str, Callable]]:
    """The label and the function of each comma-separated part of `text`, where "a = b = c" stands for a - b and b - c.

    `tested` says that the parts are restrictions to test, and not quantities to estimate.
    """
    if text in names:  # whatever characters it holds
        return [(text, operator.itemgetter(text))]
    # Backticks that no parameter's name has are needless.
    text = re.sub(r"`(\w+)`", lambda match: match[0] if any(match[0] in name for name in names) else match[1], text)
    # Names may hold operators and brackets, so each is replaced by an alias such as _0_ before parsing.
    patterns = (r"\s*".join(map(re.escape, _unspaced(name))) for name in sorted(names, key=len, reverse=True))
    by_unspaced = {_unspaced(name): name for name in names}
    aliased_names: list[str] = []

    def aliased(match: re.Match) -> str:
        aliased_names.append(match[0] if match[0] in names else by_unspaced[_unspaced(match[0])])
        return f"_{len(aliased_names) - 1}_"

    def restored(code: str) -> str:
        return re.sub(r"_(\d+)_", lambda match: aliased_names[int(match[1])], code).strip()

    def function_of(code: str) -> Callable:
        try:
            if re.search(r"[<>!]|\b(lags?|diff|moving_average|C)\(", code):
                raise InputError
            (term,) = parse_factor(code)
        except InputError:
            raise InputError(
                f"Cannot read {restored(code)!r}: write arithmetic on the parameters, which are {', '.join(names)}."
            ) from None
        return lambda p: evaluate_with(
            jnp, term.expression, _NamedParameters(p) | {f"_{i}_": p[n] for i, n in enumerate(aliased_names)}
        )

    parts = []
    for part in re.split("[,;]", re.sub(rf"(?<![\w.])(?:{'|'.join(patterns)})(?![\w\[])", aliased, text)):
        for name in re.findall(r"\b[^\W\d_]\w*\b(?![(\[.])", part):
            _NamedParameters.fromkeys(names)[name]  # raises for an unknown name
        sides = re.split("(?<![<>!])==?", part)
        # A duration's estimate is so skewed that its Wald test hardly ever rejects. The exit probability is not.
        leaving = tested and "duration" in restored(part) and all(_DURATION.fullmatch(restored(s)) for s in sides)
        codes = [f"1 / ({b}) - 1 / ({a})" if leaving else f"({a}) - ({b})" for a, b in pairwise(sides)] or sides
        labels = [f"{restored(a)} = {restored(b)}" for a, b in pairwise(sides)] or [restored(part)]
        for side in sides:
            function_of(side)  # so that an error quotes the side as the user wrote it
        parts += zip(labels, map(function_of, codes))
    return parts


@functools.lru_cache(32)
def _from_texts(texts: tuple[str, ...], entries: tuple[Parameter, ...], tested: bool) -> "Quantities":
    return Quantities(texts, entries, tested)


def quantities_of(written: Expressions, entries: Sequence[Parameter], tested: bool = False) -> "Quantities":
    """The `written` functions of the parameters in `entries`. Those given as text are cached, and compile once."""
    if callable(written):
        return Quantities(written, entries, tested)
    texts = [written] if isinstance(written, str) else written
    if not (isinstance(texts, Sequence) and texts) or not all(isinstance(text, str) for text in texts):
        raise InputError(f'Expected a Model, text such as "x[0] = x[1]", or a function; got {written!r}.')
    return _from_texts(tuple(texts), tuple(entries), tested)


class Quantities:
    """A vector function of the parameters in `entries`, with a label for each of its elements."""

    def __init__(self, written: tuple[str, ...] | Callable, entries: Sequence[Parameter], tested: bool = False) -> None:
        self.entries, names = entries, [entry.name for entry in entries]
        if not isinstance(written, tuple):
            function, labels = written, None
        else:
            labels, parts = zip(*(part for text in written for part in _parsed(text, names, tested)))

            def function(parameters: Mapping[str, Any]) -> Any:
                return [part(parameters) for part in parts]

        def vector(values: jax.Array) -> jax.Array:
            return jnp.ravel(jnp.asarray(function(_NamedParameters(zip(names, values))), float))

        self._values_and_gradients = jax.jit(jax.vmap(lambda values: (vector(values), jax.jacfwd(vector)(values))))
        with package_settings():
            count = len(jax.eval_shape(vector, np.zeros(len(names))))
        title = getattr(written, "__name__", "").strip("<>").replace("lambda", "") or "f"
        self.labels = list(labels or [f"{title}[{i}]" if count > 1 else title for i in range(count)])

    def at(self, natural: Natural | None) -> tuple[np.ndarray, np.ndarray]:
        """The (sample, quantity) values, and their (sample, quantity, entry) gradients in the named parameters."""
        with package_settings():
            values, gradients = self._values_and_gradients(np.array([entry.read(natural) for entry in self.entries]).T)
        return np.asarray(values), np.asarray(gradients)

    def slopes(self, gradients: np.ndarray, jacobian: Natural) -> np.ndarray:
        """Convert `gradients` to the free parameters by the chain rule.

        Non-finite derivatives are set to zero, so that a parameter that is not used cannot spoil the result.
        """
        return finite(gradients) @ by_sample(np.array([entry.read(jacobian) for entry in self.entries]))
