"""Writes api.md from the package's signatures and docstrings."""

import dataclasses
import functools
import inspect
from pathlib import Path

import jaxswitch as js

HEAD = """# API

`make_api.py` writes this page. The `**options` of a test are [those of every test](testing.md#results-and-options), and
[the array layer](array-layer.md) has its own page.
"""
STATED = "Model Threshold Smooth Independent Markov Custom BayesThreshold BayesSplines DGP"
INTERNAL = """by_chain counts covariance_of dates_at decoded derivatives doubts drawn entries figures given groups
layout means natural values_of varying"""


def call(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"`{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}`"


def about(thing):
    text = inspect.getdoc(thing) or ""
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else " ".join(text.partition("Args:")[0].split())


def members(kind):
    for name in sorted({name for base in kind.__mro__ if "jaxswitch" in base.__module__ for name in vars(base)}):
        member = inspect.getattr_static(kind, name)
        is_value = isinstance(member, property | functools.cached_property)
        if name[0] != "_" and (is_value or inspect.isfunction(member)) and name not in INTERNAL.split():
            yield f"- {f'`{name}`' if is_value else call(name, member)}: {about(member)}".removesuffix(": ")


def reference():
    things = {name: getattr(js, name) for name in js.__all__} | {"datasets.load": js.datasets.load}
    parts = [HEAD, "## Functions\n"]
    parts += [f"- {call(name, each)}: {about(each)}" for name, each in things.items() if inspect.isfunction(each)]
    stated = STATED.split()
    for name in [*stated, *(name for name, each in things.items() if inspect.isclass(each) and name not in stated)]:
        kind = things[name]
        parts += [f"\n## {name}\n", *([call(name, kind) + "\n"] if name in stated else []), about(kind)]
        if name in stated:
            listed = [line for line in members(kind) if line.startswith(("- `fit", "- `direct", "- `without"))]
        else:
            fields = [f"`{field.name}`" for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
            listed = [f"- Fields: {', '.join(fields)}"] * bool(fields) + list(members(kind))
        parts += ["", *listed] * bool(listed)
    return "\n".join(parts).replace("\n\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), "utf-8")
