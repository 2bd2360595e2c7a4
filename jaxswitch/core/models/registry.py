"""The names of the built-in families. Python, the command line, study files and saved fits all look them up here.

Nothing is imported until a family is built, so that names can be checked without loading JAX.
"""

import pkgutil
from typing import Any, NamedTuple

from jaxswitch.errors import one_of


class Registered(NamedTuple):
    part: str  # its module in `families`, and its class
    title: str  # in messages and summaries
    aliases: tuple[str, ...] = ()


DEFAULT_FAMILY = "gaussian"
FAMILIES = {
    "gaussian": Registered("gaussian:Gaussian", "Gaussian", ("normal",)),
    "t": Registered("student:StudentT", "Student-t", ("student-t",)),
    "poisson": Registered("poisson:Poisson", "Poisson"),
}


def family_key(name: Any) -> str:
    """The key in `FAMILIES` of a name or alias, in any letter case."""
    keys = {alias: key for key, family in FAMILIES.items() for alias in (key, *family.aliases)}
    return keys[one_of("family", name, tuple(keys))]


def family_named(name: str) -> Any:
    """A built-in family, with one regime's starting values."""
    return pkgutil.resolve_name(f"{__package__}.families.{FAMILIES[family_key(name)].part}")()
