"""What the commands share: options, reading files, and printing JSON."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxswitch as js
from jaxswitch.errors import InputError, one_of

File = Annotated[str, Argument(help="A CSV, TSV, xlsx, Stata or Parquet file, or the name of a bundled dataset.")]
Formula = Annotated[str, Argument(help='Such as "y ~ x + lags(y, 2)".')]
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
At = Annotated[list[float] | None, Option(help="A known threshold. Repeat for several.")]
Reps = Annotated[int, Option(help="Bootstrap draws from each null.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]

_MODELS = ("markov", "independent", "threshold", "none", "markov(z)", "independent(z)")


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


def mechanism(model: str, k: int, z: list[str] | None, at: list[float] | None, link: Any, trim: float) -> Any:
    model = one_of("--model", model, _MODELS)
    if model.endswith("(z)") and not z:
        raise InputError(f"--model {model} needs --z.")
    if (z and model == "none") or (at and not model.startswith(("threshold", "independent"))):
        raise InputError(f"--model {model} does not take {'--at' if at else '--z'}.")
    known: Any = at[0] if at and len(at) == 1 else at
    if model == "threshold":
        return js.Threshold(k, z, known, trim=trim)
    if model.startswith("independent"):
        return js.Independent(k, z, link, known, trim=trim)
    return None if model == "none" else js.Markov(k, z, link, trim=trim)
