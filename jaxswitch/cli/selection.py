"""The command `choose`."""

from typing import Annotated, Any

from typer import Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import InputError


@shared.taking(f"z switching {shared.FAMILY} link trim transition starts {shared.PANEL} {shared.ROWS} {shared.RUN}")
def choose(
    options: shared.Options,
    file: shared.File,
    formula: shared.Formula,
    model: shared.Models = None,
    k: Annotated[str, Option(help="Numbers of regimes; 1 is no switching.")] = "1-3",
    lags: Annotated[
        list[str] | None, Option(help='Numbers of lags of the response, such as "0-4"; or, repeated, "x=0,1,6".')
    ] = None,
    delay: Annotated[str | None, Option(help="Lags of z.")] = None,
    error_ar: Annotated[str | None, Option(help="Orders of autoregressive errors.")] = None,
    criterion: Annotated[str, Option(help="aic, bic or hq.")] = "bic",
) -> None:
    """Rank models by an information criterion, on the rows that all can use."""
    ranges: dict[str, Any] = {
        name: shared.counts(name.replace("_", "-"), options[name]) for name in ("k", "delay", "error_ar")
    }
    lags_by_variable = {
        name.strip(): shared.counts("lags", text) for name, _, text in (option.rpartition("=") for option in lags or [])
    }
    if "" in lags_by_variable and len(lags_by_variable) > 1:
        raise InputError('With several --lags, each names its variable, as in "y=0-4".')
    models = shared.models_of(model, options | {"k": 2, "error_ar": 0})
    ranges |= shared.chosen(options, "criterion seed starts") | shared.rows_of(options) | shared.units_of(options)
    data = shared.data_of(file, options)
    result = js.choose(models, data, lags=lags_by_variable.get("", lags_by_variable or None), **ranges)
    ranking = {"nobs": result.best.nobs, "ranking": shared.records(result.table)}
    shared.show(options, result, lambda: shared.fields_of(result, "criterion skipped") | ranking)
