"""The command choose."""

import re
from typing import Annotated, Any

from typer import Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import InputError


def _counts(option: str, text: str | None) -> list[int] | None:
    if text is None:
        return None
    spans = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part) for part in text.replace(" ", "").split(",")]
    if not all(spans):
        raise InputError(f'--{option} takes whole numbers, such as "1,2,4" or "1-4"; got {text!r}.')
    return [count for span in spans if span for count in range(int(span[1]), int(span[2] or span[1]) + 1)]


def choose(
    file: shared.File,
    formula: shared.Formula,
    model: Annotated[list[str] | None, Option(help="As for fit. Repeatable.  [default: markov]")] = None,
    k: Annotated[str, Option(help="Numbers of regimes; 1 is no switching.")] = "1-3",
    lags: Annotated[str | None, Option(help='Numbers of lags of the response, such as "1,2,4" or "0-4".')] = None,
    delay: Annotated[str | None, Option(help="Lags of z.")] = None,
    error_ar: Annotated[str | None, Option(help="Orders of autoregressive errors.")] = None,
    criterion: Annotated[str, Option(help="aic, bic or hq.")] = "bic",
    z: shared.Z = None,
    switching: shared.Switching = None,
    variance: shared.Variance = "common",
    link: shared.Link = "logit",
    trim: shared.Trim = 0.15,
    transition: shared.Transition = None,
    family: shared.Family = "gaussian",
    starts: shared.Starts = None,
    seed: shared.Seed = 0,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
    dates: shared.Dates = None,
    as_json: shared.Json = False,
) -> None:
    """Rank models by an information criterion, on the rows that all can use."""
    options, kinds = dict(locals()), [kind.lower() for kind in model or ["markov"]]
    ranges: dict[str, Any] = {
        name: _counts(name.replace("_", "-"), options[name]) for name in ("k", "lags", "delay", "error_ar")
    }
    # Beside a model whose name claims z, plain "markov" and "independent" go without it.
    claims = {kind for kind in kinds if kind in ("threshold", "smooth") or kind.endswith("(z)")}
    options |= {"k": 2, "error_ar": 0}
    models = [
        shared.model_of(
            kind,
            options
            | {"z": z if kind in claims or not claims else None}
            | ({"transition": None} if kind != "smooth" and "smooth" in kinds else {}),
        )
        for kind in kinds
    ]
    ranges |= {"criterion": criterion, "seed": seed, "starts": starts}
    result = js.choose(models, shared.read(file, sheet, decimal, dates), **ranges)
    if not as_json:
        return print(result)
    rows = result.table.astype(object).where(result.table.notna(), None).to_dict("records")
    shared.print_json(shared.fields_of(result, "criterion skipped") | {"nobs": result.best.nobs, "ranking": rows})
