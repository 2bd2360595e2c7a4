"""Parameters on the scale that people read, and their names."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxswitch.core.runtime.arrays import Array


class Labels(NamedTuple):
    """The names of the columns that a model reads, from which its parts name their parameters."""

    responses: tuple[str, ...]
    regressors: tuple[str, ...]
    covariates: tuple[str, ...]

    @property
    def equations(self) -> list[tuple[str, tuple[int, ...]]]:
        """For each response, the prefix of its parameters' names and its index. A lone response has neither."""
        if len(self.responses) == 1:
            return [("", ())]
        return [(f"{name}.", (i,)) for i, name in enumerate(self.responses)]


class Address(NamedTuple):
    """Where one unconstrained parameter is stored in a model."""

    part: str  # "regimes", "mean" or "family"
    array: str
    position: tuple[int, ...]


@jax.tree_util.register_pytree_node_class
class Natural:
    """A model's parameters on their usual scales, with an attribute for each array that its parts report.

    Those of the built-in parts are listed here, and are None in a model that lacks them. [response] is an axis only
    if there are several responses.
    """

    coefficients: Array  # (regime, regressor, [response], ...)
    ar: Array  # (1 or regime, lag, ...)
    variances: Array | None = None  # (1 or regime, [response], ...): for Student's t, squared scales
    covariances: Array | None = None  # (1 or regime, response, response, ...)
    df: Array | None = None  # (1, ...)
    probabilities: Array | None = None  # (row, regime, ...): the transition probabilities, without covariates
    durations: Array | None = None  # (regime, ...), without covariates
    line: Array | None = None  # (row, regime - 1, 1 + covariate, ...): the logit or probit coefficients
    thresholds: Array | None = None  # (regime - 1, ...); or (row, ...), the z of even odds between two regimes
    sigma_z: Array | None = None  # (row, ...): one over the slope on z
    gamma: Array | None = None  # (regime - 1, ...): the speed of a smooth transition
    ageing: Array | None = None  # (regime, ...): what a period in the regime adds to the log odds of staying
    correlation: Array | None = None  # (1, ...): of the error with the regime's shock
    initial: Array | None = None  # (regime, ...): the estimated initial distribution
    density: Array | None = None  # (1 or regime, parameter, ...), of a custom module
    rule: Array | None = None  # (parameter, ...), of a custom module

    def __init__(self, within_regimes: dict[str, Array], of_process: dict[str, Array]) -> None:
        """From the arrays of the mean and the family, and those of the regime process."""
        self._names = tuple(within_regimes), tuple(of_process)
        vars(self).update(within_regimes | of_process)

    @property
    def within_regimes(self) -> dict[str, Array]:
        """The arrays of the mean and the family, whose first axis is the regime if they switch."""
        return {name: getattr(self, name) for name in self._names[0]}

    def __repr__(self) -> str:
        return f"Natural({', '.join(f'{name}={getattr(self, name)!r}' for names in self._names for name in names)})"

    def tree_flatten(self) -> tuple[list[Array], tuple]:
        return [getattr(self, name) for names in self._names for name in names], self._names

    @classmethod
    def tree_unflatten(cls, names: tuple, arrays: Any) -> Self:
        arrays = iter(arrays)
        return cls(*({name: next(arrays) for name in group} for group in names))


class Parameter(NamedTuple):
    """One named number that a fit reports: an element of a `Natural`, or a constant that has no derivative."""

    name: str
    field: str = ""  # the attribute of `Natural`
    position: tuple[int, ...] = ()
    address: Address | None = None  # the one unconstrained parameter that determines it, if there is one
    unconstrain: Callable[[float], float] = float  # from its value to that parameter's
    tested: bool = False  # whether zero is a natural hypothesis, which a summary then tests
    given: bool = False  # whether the part's own structure fixes it
    constant: Any = None

    def read(self, natural: Natural | None) -> Any:
        return getattr(natural, self.field)[self.position] if self.field else self.constant

    def slopes(self, jacobian: Natural) -> np.ndarray:
        """Its derivatives in the unconstrained parameters, from those of a whole `Natural`."""
        return self.read(jacobian) if self.field else np.zeros(jacobian.ar.shape[2:])


def numbered(name: str, field: str, count: int, *position: int, **options: Any) -> list[Parameter]:
    """`name[0]`, `name[1]`, ... along the first axis of a field; or plain `name` if `count` is 1."""
    return [Parameter(f"{name}[{j}]" if count > 1 else name, field, (j, *position), **options) for j in range(count)]
