"""The exception for bad input, the warning for doubtful fits, and the checks that options share."""

import numbers
from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """The data, formula or options cannot be used. The message is one sentence that says why.

    It is the only exception that bad input raises, and is a subclass of `ValueError`.
    """


class FitWarning(UserWarning):
    """A fit was made, but it should not be read at face value.

    The message says why. Silence it with `warnings.simplefilter("ignore", js.FitWarning)`.
    """


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """Return the option `name` as an int, or raise InputError unless it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}.")
    return int(value)


def fraction(name: str, value: Any, most: float = 1.0) -> float:
    """Return the option `name` as a float, or raise InputError unless it lies strictly between 0 and `most`."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < most:
        raise InputError(f"{name} must be a fraction between 0 and {most:.3g}; got {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> Any:
    """Return the option `name` in lower case, or raise InputError unless that is one of the `choices`."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value.lower()


def true_or_false(name: str, value: Any) -> bool:
    """Return the option `name` as a bool, or raise InputError unless it equals True or False."""
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} must be True or False; got {value!r}.")
    return bool(value)
