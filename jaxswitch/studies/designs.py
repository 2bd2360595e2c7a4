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

# Each law, its default arguments, and what they must satisfy.
_SERIES_LAWS = {
    "normal": ((0.0, 1.0), lambda mean, sd: sd > 0),
    "uniform": ((0.0, 1.0), lambda low, high: low < high),
    "ar": ((0.9,), lambda rho: abs(rho) < 1),
    "bernoulli": ((0.5,), lambda p: 0 < p < 1),
}
_ERROR_LAWS = {
    "model": ((), lambda: True),
    "gaussian": ((), lambda: True),
    "t": ((5.0,), lambda df: df > 2),
    "chi2": ((4.0,), lambda df: df > 0),
    "garch": ((0.15, 0.8), lambda a, b: min(a, b) >= 0 and a + b < 1),
}


def _law(text: Any, distributions: Mapping[str, tuple], role: str) -> tuple[str, tuple[float, ...]]:
    found = re.fullmatch(r"(\w+)(?:\((.*)\))?", text.lower().replace(" ", "")) if isinstance(text, str) else None
    try:
        defaults, valid = distributions[found[1] if found else ""]
        values = tuple(map(float, found[2].split(","))) if found and found[2] else defaults
        if found and len(values) == len(defaults) and all(map(math.isfinite, values)) and valid(*values):
            return found[1], values
    except (KeyError, ValueError):
        pass
    examples = (
        name + f"({', '.join(f'{v:g}' for v in values)})" * bool(values) for name, (values, _) in distributions.items()
    )
    raise InputError(f"{role} must be a law such as {', '.join(examples)}; got {text!r}.")


def series_law(name: str, given: Any) -> tuple[str, Any]:
    """Or "fixed", with the values that every sample shares."""
    if not isinstance(given, np.ndarray):
        return _law(given, _SERIES_LAWS, f"The series {name}")
    if given.ndim != 1 or given.dtype.kind not in "fiub" or not np.isfinite(given).all():
        raise InputError(f"The fixed series {name} must be one row of finite numbers.")
    return "fixed", given.astype(float)


def error_law(text: str) -> tuple[str, tuple[float, ...]]:
    return _law(text, _ERROR_LAWS, "errors")


def _each(value: Any) -> list:
    return list(value) if isinstance(value, list | tuple | range) else [value]


@dataclass(frozen=True, eq=False)
class DGP:
    """A model with every parameter given, named as in a fit's `params`. A list in place of a value makes a grid.

    `series` says how each outside variable is drawn, standard normal unless it is named. `errors`
    replaces the model's own shocks by others of variance 1.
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
        for name, value in ((name, v) for name, values in self.params.items() for v in _each(values)):
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise InputError(f"params must give {name} a finite number, or a list of them; got {value!r}.")
        for length in _each(self.length):
            whole_number("length", length, 2, MOST_LENGTH)
        for name, distribution in (
            (name, distribution) for name, distributions in self.series.items() for distribution in _each(distributions)
        ):
            series_law(name, distribution)
        for distribution in _each(self.errors):
            error_law(distribution)

    @property
    def _axes(self) -> list[list]:
        return [_each(values) for values in (self.length, self.errors, *self.series.values(), *self.params.values())]

    @property
    def size(self) -> int:
        return math.prod(map(len, self._axes))

    def designs(self) -> list["DGP"]:
        """One for each point of the grid."""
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
    processes = _each(given)
    if not all(isinstance(process, DGP) for process in processes):
        raise InputError("A study takes a DGP, or a list of them, and then the statistics.")
    if not 0 < (count := sum(process.size for process in processes)) <= MOST_DESIGNS:
        raise InputError(f"The grid has {count:,} designs, and a study takes 1 to {MOST_DESIGNS:,}.")
    return [design for process in processes for design in process.designs()]
