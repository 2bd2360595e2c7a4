"""Data-generating processes as users state them, and the grid of designs that they stand for."""

import dataclasses
import itertools
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from jaxswitch.api.model import Model
from jaxswitch.errors import InputError, whole_number

MOST_DESIGNS = 10_000
MOST_LENGTH = 1_000_000

# For each distribution, its default arguments and the condition that its arguments must satisfy.
_SERIES_DISTRIBUTIONS = {
    "normal": ((0.0, 1.0), lambda mean, sd: sd > 0),
    "uniform": ((0.0, 1.0), lambda low, high: low < high),
    "ar": ((0.9,), lambda rho: abs(rho) < 1),
    "bernoulli": ((0.5,), lambda p: 0 < p < 1),
}
_ERROR_DISTRIBUTIONS = {
    "model": ((), lambda: True),
    "gaussian": ((), lambda: True),
    "t": ((5.0,), lambda df: df > 2),
    "chi2": ((4.0,), lambda df: df > 0),
    "garch": ((0.15, 0.8), lambda a, b: min(a, b) >= 0 and a + b < 1),
}


def _parse_distribution(text: Any, distributions: Mapping[str, tuple], role: str) -> tuple[str, tuple[float, ...]]:
    """Parse text such as "t(5)" into a name and arguments. `role` is the subject of the error message."""
    match = re.fullmatch(r"(\w+)(?:\((.*)\))?", text.lower().replace(" ", "")) if isinstance(text, str) else None
    try:
        defaults, valid = distributions[match[1] if match else ""]
        values = tuple(map(float, match[2].split(","))) if match and match[2] else defaults
        if match and len(values) == len(defaults) and all(map(math.isfinite, values)) and valid(*values):
            return match[1], values
    except (KeyError, ValueError):
        pass
    examples = (
        f"{name}({', '.join(f'{value:g}' for value in values)})" if values else name
        for name, (values, _) in distributions.items()
    )
    raise InputError(f"{role} must be a distribution such as {', '.join(examples)}; got {text!r}.")


def series_distribution(name: str, given: Any) -> tuple[str, Any]:
    """An exogenous variable's distribution and arguments; or, for an array, "fixed" and the values of every sample."""
    if not isinstance(given, np.ndarray):
        return _parse_distribution(given, _SERIES_DISTRIBUTIONS, f"The series {name}")
    if given.ndim != 1 or given.dtype.kind not in "fiub" or not np.isfinite(given).all():
        raise InputError(f"The fixed series {name} must be one row of finite numbers.")
    return "fixed", given.astype(float)


def error_distribution(text: str) -> tuple[str, tuple[float, ...]]:
    """The name and arguments of the errors' distribution."""
    return _parse_distribution(text, _ERROR_DISTRIBUTIONS, "errors")


def _as_list(value: Any) -> list:
    return list(value) if isinstance(value, list | tuple | range) else [value]


@dataclass(frozen=True, eq=False)
class DGP:
    """A data-generating process: a model with a value for every parameter.

    A list in place of a parameter, the length or a distribution makes a grid of every combination.

    Args:
        model: The model to draw from.
        params: Every parameter, named as in a fit's `params`. A name without its regime means every regime.
        length: The rows of each sample, including those that only supply lags.
        series: How each exogenous variable is drawn: "normal(0, 1)", "uniform(0, 1)", "ar(0.9)" or
            "bernoulli(0.5)", with any arguments; or a NumPy array that every sample shares. One that the model
            reads and that is not named here is standard normal.
        errors: "model" for the errors of the model's family; or others of variance 1 to replace them: "gaussian",
            "t(5)", "chi2(4)" or "garch(0.15, 0.8)", with any arguments.
        name: A label for the study's tables. It does not affect the samples.
    """

    model: Model
    params: Mapping[str, Any]
    length: int | Sequence[int] = 100
    _: KW_ONLY
    series: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    errors: str | Sequence[str] = "model"
    name: str = ""

    def __post_init__(self) -> None:
        if not (
            isinstance(self.model, Model) and isinstance(self.params, Mapping) and isinstance(self.series, Mapping)
        ):
            raise InputError('A DGP takes a Model and then its parameters, as in {"Intercept": 0, "sigma2": 1}.')
        for name, values in self.params.items():
            for value in _as_list(values):
                if not isinstance(value, numbers.Real) or not math.isfinite(value):
                    raise InputError(f"params must give {name} a finite number, or a list of them; got {value!r}.")
        for length in _as_list(self.length):
            whole_number("length", length, 2, MOST_LENGTH)
        for name, distributions in self.series.items():
            for distribution in _as_list(distributions):
                series_distribution(name, distribution)
        for distribution in _as_list(self.errors):
            error_distribution(distribution)

    @property
    def _axes(self) -> list[list]:
        return [_as_list(values) for values in (self.length, self.errors, *self.series.values(), *self.params.values())]

    @property
    def size(self) -> int:
        """The number of designs in the grid."""
        return math.prod(map(len, self._axes))

    def designs(self) -> list["DGP"]:
        """Expand the grid.

        Returns:
            A `DGP` without lists for each point of the grid.
        """
        count = len(self.series)
        return [
            dataclasses.replace(
                self,
                length=int(length),
                errors=errors,
                series=dict(zip(self.series, values[:count])),
                params=dict(zip(self.params, map(float, values[count:]))),
            )
            for length, errors, *values in itertools.product(*self._axes)
        ]


def designs_of(given: DGP | Sequence[DGP]) -> list[DGP]:
    """Check one process or several, and expand them into one list of designs."""
    processes = _as_list(given)
    if not all(isinstance(process, DGP) for process in processes):
        raise InputError("A study takes a DGP, or a list of them, and then the statistics.")
    if not 0 < (count := sum(process.size for process in processes)) <= MOST_DESIGNS:
        raise InputError(f"The grid has {count:,} designs, and a study takes 1 to {MOST_DESIGNS:,}.")
    return [design for process in processes for design in process.designs()]
