"""The one exception that bad input raises, and the checks that options share."""

import numbers
from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """The data, formula or options cannot be used. The message is one sentence that says why."""


class FitWarning(UserWarning):
    """A fit was made, but it should not be read at face value."""


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}.")
    return int(value)


def fraction(name: str, value: Any, most: float = 1.0) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < most:
        raise InputError(f"{name} must be a fraction between 0 and {most:.3g}; got {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> Any:
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value.lower()


def true_or_false(name: str, value: Any) -> bool:
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} must be True or False; got {value!r}.")
    return bool(value)
