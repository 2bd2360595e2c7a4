"""What the commands share: options, reading files, and printing JSON."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxswitch as js
from jaxswitch.errors import InputError, one_of

File = Annotated[str, Argument(help="A CSV, TSV, xlsx, Stata or Parquet file, or the name of a bundled dataset.")]
Formula = Annotated[str, Argument(help='Such as "y ~ x + lags(y, 2)". A ; separates one formula for each regime.')]
Kind = Annotated[str, Option(help="markov, independent, threshold, smooth or none.")]
Z = Annotated[list[str] | None, Option(help='What may drive the regime, such as "lag(y, 1)". Repeat for several.')]
K = Annotated[int, Option(help="The number of regimes.")]
Switching = Annotated[list[str] | None, Option(help='A term that switches, or "none". Repeatable.  [default: all]')]
Variance = Annotated[str, Option(help="common or switching.")]
ErrorAr = Annotated[int, Option(help="The order of autoregressive errors (Hamilton's form).")]
Link = Annotated[str, Option(help="logit or probit.")]
Trim = Annotated[float, Option(help="The least share of the sample on each side of a threshold.")]
Seed = Annotated[int, Option(help="Fixes every result.")]
Starts = Annotated[int | None, Option(help="A fixed number of starts.  [default: more while they disagree]")]
Sheet = Annotated[str | None, Option(help="A workbook's sheet, by name or number.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, where the file leaves it open.")]
Dates = Annotated[str | None, Option(help="dmy, mdy, year.period, excel or none, where the file leaves it open.")]
At = Annotated[list[str] | None, Option(help="A known threshold, or the last date before a break. Repeatable.")]
Transition = Annotated[str | None, Option(help="For smooth: logistic or exponential.  [default: logistic]")]
Duration = Annotated[int | None, Option(help="For markov: the odds of staying change with age, up to this one.")]
Endogenous = Annotated[bool, Option("--endogenous", help="The regime's shock is correlated with the error.")]
Initial = Annotated[str | None, Option(help='For markov: stationary, uniform, estimated, or such as "1,0".')]
Family = Annotated[str, Option(help="gaussian, t or poisson.")]
Fixed = Annotated[list[str] | None, Option(help='A parameter to hold, such as "p[0->2] = 0". Repeatable.')]
Reps = Annotated[int, Option(help="Bootstrap draws from each null.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]

_MODELS = ("markov", "independent", "threshold", "smooth", "none", "markov(z)", "independent(z)")


def read(file: str, sheet: str | None, decimal: str | None, dates: str | None) -> Any:
    bundled = file in js.datasets.SOURCES and not Path(file).exists()
    return js.read(js.datasets.path(file) if bundled else file, sheet=sheet, decimal=decimal, dates=dates)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fields_of(source: Any, fields: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in fields.split()}


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(_finite(content), indent=2))


def _number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--{option} needs a number; got {text!r}.") from None


def _known(texts: list[str], z: list[str] | None) -> Any:
    dates = z == ["time"] and any(re.match(r"\d{4}[-Qq]", text) for text in texts)
    values = texts if dates else [_number("at", text) for text in texts]
    return values[0] if len(values) == 1 else values


def _mechanism(kind: str, options: Mapping[str, Any]) -> Any:
    name = one_of("--model", kind, _MODELS).removesuffix("(z)")
    if kind.lower().endswith("(z)") and not options["z"]:
        raise InputError(f"--model {kind} needs --z.")
    given = {
        key: options[key] for key in ("z", "at", "transition", "duration", "endogenous", "initial") if options.get(key)
    }
    rule = None if name == "none" else getattr(js, name.title())
    takes = {field.name for field in dataclasses.fields(rule)} if rule else set()
    for key in given.keys() - takes:
        raise InputError(f"--model {name} does not take --{key}.")
    if "at" in given:
        given["at"] = _known(given["at"], given.get("z"))
    if "," in given.get("initial", ""):
        given["initial"] = [_number("initial", text) for text in given["initial"].split(",")]
    return rule and rule(**given, **{key: options[key] for key in ("k", "link", "trim") if key in takes})


def model_of(kind: str, options: Mapping[str, Any]) -> Any:
    """From a command's options, by name."""
    formulas = re.findall(r"(?:`[^`]*`|[^;])+", options["formula"])
    pairs = (text.rpartition("=") for text in options.get("fixed") or [])
    choices = {key: options[key] for key in ("error_ar", "family", "variance_ratio") if key in options}
    if mechanism := _mechanism(kind, options):
        choices |= {"switching": options["switching"] or "all", "variance": options["variance"]}
    fixed = {name.strip(): _number("fixed", value) for name, _, value in pairs} or None
    return js.Model(
        [text.strip() for text in formulas] if len(formulas) > 1 else options["formula"],
        mechanism,
        fixed=fixed,
        **choices,
    )
