"""The names of the built-in families and mechanisms, which Python, the command line, study files and saved fits share.

Each entry is an import string, so that a name can be checked without loading JAX. Saved files hold these names, so
one that is here must stay.
"""

import functools
import pkgutil
import re
from typing import Any, NamedTuple

from jaxswitch.errors import one_of


class Registered(NamedTuple):
    path: str  # the module and the class
    title: str  # in messages and summaries
    aliases: tuple[str, ...] = ()


DEFAULT_FAMILY = "gaussian"
FAMILIES = {
    "gaussian": Registered("core.models.families.gaussian:Gaussian", "Gaussian", ("normal",)),
    "t": Registered("core.models.families.student:StudentT", "Student-t", ("student-t",)),
    "skewed t": Registered("core.models.families.skewed:SkewedT", "skewed t", ("skew t", "skewt")),
    "poisson": Registered("core.models.families.poisson:Poisson", "Poisson"),
    "negative binomial": Registered(
        "core.models.families.negative_binomial:NegativeBinomial", "negative binomial", ("negbin",)
    ),
    "binomial": Registered("core.models.families.binomial:Binomial", "binomial", ("binary", "bernoulli", "logit")),
    "beta-binomial": Registered("core.models.families.binomial:BetaBinomial", "beta-binomial"),
}
MECHANISMS = {
    "markov": Registered("models.mechanisms:Markov", "Markov"),
    "independent": Registered("models.mechanisms:Independent", "independent"),
    "threshold": Registered("models.mechanisms:Threshold", "threshold"),
    "smooth": Registered("models.mechanisms:Smooth", "smooth transition"),
    "custom": Registered("models.mechanisms:Custom", "custom rule"),
}
# Those that text can state whole: a custom one needs the user's code.
MECHANISMS_IN_TEXT = ("none", *(name for name in MECHANISMS if name != "custom"))


def family_key(name: Any) -> str:
    """The key in `FAMILIES` of a name or alias, in any letter case, and with a space, a hyphen or an underscore."""
    keys = {alias: key for key, family in FAMILIES.items() for alias in (key, *family.aliases)}
    spellings = {re.sub("[ _-]", "", alias): alias for alias in keys}
    name = spellings.get(re.sub("[ _-]", "", str(name).lower()), name)
    return keys[one_of("family", name, tuple(keys))]


@functools.cache
def family_named(name: str) -> Any:
    """A built-in family, with one regime's starting values."""
    return pkgutil.resolve_name(f"jaxswitch.{FAMILIES[family_key(name)].path}")()


def mechanism_class(name: Any, option: str = "kind") -> Any:
    """The class of a mechanism, or None for "none". `option` is what an error calls the name."""
    name = one_of(option, name, ("none", *MECHANISMS))
    return None if name == "none" else pkgutil.resolve_name(f"jaxswitch.{MECHANISMS[name].path}")
