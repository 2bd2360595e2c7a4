"""Write a fit as a JSON file. It holds only names and numbers, so opening one runs no code."""

import dataclasses
import datetime
import os
import re
from typing import Any

import equinox as eqx
import jax
import numpy as np
import orjson
import pandas as pd

import jaxswitch
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.table import source_of
from jaxswitch.data.terms import variables_read
from jaxswitch.data.writing import writable, write_bytes
from jaxswitch.errors import InputError
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.problem import Problem
from jaxswitch.models import mechanisms
from jaxswitch.models.stated import StatedModel

FORMAT = 2  # adds weights to format 1; a fit without weights is still written as 1, which older releases read
MOST_MEGABYTES = 1000

# A file's keys never change. These tables give them for the fields that have since been renamed.
SEARCH_KEYS = {
    name: name for name in ("loglik", "converged", "starts", "agreed", "highest", "counts", "exhaustive", "sharp")
} | {"status": "tier"}
_OPTIONAL_KEYS = ("common", "trials", "order_by")  # written only if set, so that older releases open the other fits
_ARRAY_KEYS = {
    "regimes.initial_logits": "regimes.first_index",
    "regimes.coefficients": "regimes.index",
    "regimes.values": "regimes.parameters",
}


def _to_json(value: Any) -> Any:
    """Convert a value to types that JSON can hold.

    JSON has no NaN or infinity, so they become text. Of a custom module only the class name is kept.
    """
    if isinstance(value, np.ndarray | np.generic | float):
        if (value := np.asarray(value)).dtype.kind == "f" and (not_finite := ~np.isfinite(value)).any():
            value = value.astype(object)
            value[not_finite] = value[not_finite].astype(str)
        return value.tolist()
    if isinstance(value, StatedModel | mechanisms.Mechanism):
        fields = {field.name: _to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
        fields = {name: item for name, item in fields.items() if item is not None or name not in _OPTIONAL_KEYS}
        return fields if isinstance(value, StatedModel) else {"kind": value.name, **fields}
    if isinstance(value, str | bool | int | None):
        return value
    if isinstance(value, eqx.Module) or callable(value) or hasattr(value, "log_density"):
        return {"module": type(value).__name__}
    if hasattr(value, "items"):
        return {str(key): _to_json(item) for key, item in value.items()}
    return [_to_json(item) for item in value]


def saved_arrays(model: Switching) -> dict[str, Any]:
    """Return the model's arrays by their keys in a file, in the pytree's order."""
    arrays = {f"{part.name}.{field.name}": leaf for (part, field), leaf in jax.tree.leaves_with_path(model)}
    return {_ARRAY_KEYS.get(path, path): array for path, array in arrays.items()}


def zone_name(text: str) -> Any:
    """Return a time zone's name in a form that pandas accepts, given how any library prints that zone."""
    if named := re.fullmatch(r"tzfile\('(?:.*zoneinfo[\\/]+(?:posix/)?)?(.*)'\)", text):
        return "tzlocal()" if named[1].endswith("localtime") else re.sub(r"\\+", "/", named[1])
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)|pytz\.FixedOffset\((-?\d+)\)", text):
        return str(datetime.timezone(datetime.timedelta(seconds=int(offset[1] or 0), minutes=int(offset[2] or 0))))
    return "UTC" if text == "tzutc()" else text


def _saved_data(problem: Problem) -> dict[str, Any]:
    """Return the dates or row labels, and only those columns of the data that the model reads."""
    design, frame, columns = problem.design, problem.frame, {}
    column_labels = dict(zip(design.table.names, frame.columns.tolist()))  # without the dummies, which come last
    read = {
        name
        for column in (*design.responses, *design.regressors, *design.covariates)
        for name, _ in variables_read(column.expression)
    }
    if isinstance(by_row := getattr(design.table.weighting, "by_row", None), str):
        read.add(by_row)
    for name in sorted(read - ({"time"} if design.table.counts_time else set())):
        if (source := name if name in column_labels else source_of(name)) == name:
            columns[name] = {"values": _to_json(design.table.column(name, np.zeros(1, int))[:, 0])}
        else:
            levels = pd.Categorical(frame[column_labels[source]]).remove_unused_categories()
            labels = [level if isinstance(level, int | float) else str(level) for level in levels.categories.tolist()]
            columns[source] = {"levels": _to_json(labels), "codes": levels.codes.tolist()}
    index = frame.index
    if isinstance(index, pd.DatetimeIndex):
        instants = index if index.tz is None else index.tz_convert(None)
        rows = {
            "dates": instants.astype(str).tolist(),
            "zone": index.tz and zone_name(str(index.tz)),
            "unit": index.unit,
        }
    else:
        rows = {"labels": index.tolist() if index.dtype.kind in "iu" else index.map(str).tolist()}
    return rows | {"dates_option": frame.attrs.get("dates"), "holidays": design.table.holidays, "columns": columns}


def save(fit: FittedModel, path: str | os.PathLike) -> None:
    """Write the fit to `path`, with its models, its data and how its search ended."""
    path, problem, estimate = writable(path, ".json"), fit.problem, fit.estimate
    weighting = problem.design.table.weighting
    content = {
        "format": 1 if weighting is None else FORMAT,
        "jaxswitch": jaxswitch.__version__,
        "params": {entry.name: np.float64(entry.read(estimate.natural)) for entry in fit.entries},
        "loglike": fit.loglike,
        "seed": fit.seed,
        "models": problem.models,
        "position": fit.position,
        "rows": {
            "formula": str(problem.design.formula),
            "z": [term.code for term in problem.design.covariate_terms],
            **{name: getattr(problem.design, name) for name in ("gaps", "spare")},
            **{name: getattr(problem, name) for name in ("skip", "widen")},
            "estimated_on": None if fit.estimated is fit else fit.estimated.problem.last_row + 1,
        },
        "arrays": saved_arrays(fit.core),
        "on_bound": saved_arrays(fit.core.with_vector(estimate.active_bounds)),
        "search": {key: getattr(estimate, field) for field, key in SEARCH_KEYS.items()},
    }
    if weighting is not None:
        content["weights"] = weighting._asdict()
    if fit.core.is_custom:
        content["own_loglike"] = np.sum(fit.estimated.decoded.terms)
    content = _to_json(content) | {"data": _saved_data(problem)}
    lines = (b'"%s": %s' % (key.encode(), orjson.dumps(value)) for key, value in content.items())  # one for each key
    text = b"{\n%s\n}\n" % b",\n".join(lines)
    if len(text) > MOST_MEGABYTES * 1e6:
        raise InputError(f"This fit's data take over {MOST_MEGABYTES:,} MB, the limit of a saved fit.")
    write_bytes(path, text)
