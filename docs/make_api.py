"""Writes api.md from the package's signatures and docstrings."""

import dataclasses
import functools
import inspect
import re
from pathlib import Path

import jaxswitch as js

HEAD = """# API

`make_api.py` writes this page, which gives each signature and description. For arguments, return values and references,
call `help()`, as in `help(js.lr_test)` or `help(js.Fit.forecast)`. The `**options` of a test are
[those of every test](testing.md#results-and-options), and [the array layer](array-layer.md) has its own page.
"""
STATED = "Model Threshold Smooth Independent Markov Custom BayesThreshold BayesSplines DGP"
# Members that other modules of the package use, but that are not for users.
INTERNAL = """by_chain convergence_warnings counts covariance_of dates_at decoded derivatives drawn entries figures
free_share given groups layout means natural values_of varying"""
SECTION = re.compile(r"^(?:Args|Attributes|Returns|Yields|Raises|Notes?|Examples?|References):", re.M)


def parameters(function):
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


def call(name, function):
    return f"`{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters(function)])}`"


def about(thing):
    """The docstring up to its first section, on one line.

    It is empty for a class whose docstring is only inherited, or is the signature that `dataclass` fills in.
    """
    text = inspect.cleandoc(thing.__doc__ or "") if inspect.isclass(thing) else inspect.getdoc(thing) or ""
    if inspect.isclass(thing) and text.startswith(f"{thing.__name__}("):
        return ""
    return " ".join(SECTION.split(text)[0].split())


def functions():
    """The public functions, by name."""
    public = {name: getattr(js, name) for name in js.__all__} | {"datasets.load": js.datasets.load}
    return {name: value for name, value in public.items() if inspect.isfunction(value)}


def classes():
    """The public classes by name: first those that state a model, then the results."""
    return {name: getattr(js, name) for name in [*STATED.split(), *js.__all__] if inspect.isclass(getattr(js, name))}


def members(cls):
    """The methods and properties that the page lists for a class, by name."""
    names = {name for base in cls.__mro__ if "jaxswitch" in base.__module__ for name in vars(base)}
    names = {name for name in names if not name.startswith("_") and name not in INTERNAL.split()}
    if cls.__name__ in STATED.split():
        names = {name for name in names if name.startswith(("fit", "direct", "without"))}
    by_name = {name: inspect.getattr_static(cls, name) for name in sorted(names)}
    return {
        name: member
        for name, member in by_name.items()
        if inspect.isfunction(member) or isinstance(member, property | functools.cached_property)
    }


def bullet(name, member):
    head = call(name, member) if inspect.isfunction(member) else f"`{name}`"
    return f"- {head}: {about(member)}".removesuffix(": ")


def reference():
    parts = [HEAD, "## Functions\n", *(bullet(name, function) for name, function in functions().items())]
    for name, cls in classes().items():
        parts.append(f"\n## {name}\n")
        bullets = [bullet(*member) for member in members(cls).items()]
        if name in STATED.split():
            parts.append(call(name, cls) + "\n")
        elif dataclasses.is_dataclass(cls):
            bullets.insert(0, "- Fields: " + ", ".join(f"`{field.name}`" for field in dataclasses.fields(cls)))
        parts.append(about(cls))
        if bullets:
            parts += ["", *bullets]
    return "\n".join(parts).replace("\n\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), "utf-8")
