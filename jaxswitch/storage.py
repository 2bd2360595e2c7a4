"""A fit as a JSON file. It holds names and numbers only, so opening one runs no code."""

import contextlib
import dataclasses
import datetime
import json
import os
import re
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import orjson
import pandas as pd

import jaxswitch
from jaxswitch import mechanisms
from jaxswitch.errors import InputError, one_of
from jaxswitch.estimation.settings import Estimate
from jaxswitch.frames.design import Design
from jaxswitch.frames.formula import parse_formula, parse_terms
from jaxswitch.frames.table import FrameTable, source_of
from jaxswitch.frames.terms import LAG_KEYWORDS, reach
from jaxswitch.frames.weights import Weighting
from jaxswitch.model import Model
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.natural import natural
from jaxswitch.parts.switching import Switching
from jaxswitch.problem import Problem
from jaxswitch.results import Fit
from jaxswitch.writing import writable, write_bytes

FORMAT = 2  # format 1 with weights; a fit without any is still written as 1, which older releases read
MOST_MEGABYTES = 1000
_KINDS = ("threshold", "smooth", "independent", "markov", "custom")
_SEARCH = ("loglik", "converged", "tier", "starts", "agreed", "highest", "counts", "exhaustive", "sharp")
_natural = compiled(natural)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as text. Of the user's own code only the name is kept."""
    if isinstance(value, np.ndarray | np.generic | float):
        if (value := np.asarray(value)).dtype.kind == "f" and (other := ~np.isfinite(value)).any():
            value = value.astype(object)
            value[other] = value[other].astype(str)
        return value.tolist()
    if isinstance(value, Model | mechanisms.Mechanism):
        own = {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return own if isinstance(value, Model) else {"kind": type(value).__name__.lower(), **own}
    if isinstance(value, str | bool | int | None):
        return value
    if isinstance(value, eqx.Module) or callable(value) or hasattr(value, "log_density"):
        return {"module": type(value).__name__}
    return {str(key): _plain(item) for key, item in value.items()} if hasattr(value, "items") else [*map(_plain, value)]


def _arrays(model: Switching) -> dict[str, Any]:
    return {f"{part.name}.{field.name}": leaf for (part, field), leaf in jax.tree.leaves_with_path(model)}


def _zone(text: str) -> Any:
    """A name that pandas opens, from how any library prints a time zone."""
    if named := re.fullmatch(r"tzfile\('(?:.*zoneinfo[\\/]+(?:posix/)?)?(.*)'\)", text):
        return "tzlocal()" if named[1].endswith("localtime") else re.sub(r"\\+", "/", named[1])
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)|pytz\.FixedOffset\((-?\d+)\)", text):
        return str(datetime.timezone(datetime.timedelta(seconds=int(offset[1] or 0), minutes=int(offset[2] or 0))))
    return "UTC" if text == "tzutc()" else text


def _data(problem: Problem) -> dict[str, Any]:
    """Only the columns that the model reads."""
    design, frame, columns = problem.design, problem.frame, {}
    own = dict(zip(design.table.names, frame.columns.tolist()))  # without the dummies, which come last
    read = {
        name for c in (*design.responses, *design.regressors, *design.covariates) for name, _ in reach(c.expression)
    }
    if isinstance(by_row := getattr(design.table.weighting, "by_row", None), str):
        read.add(by_row)
    for name in sorted(read - ({"time"} if design.table.counts_time else set())):
        if (source := name if name in own else source_of(name)) == name:
            columns[name] = {"values": _plain(design.table.column(name, np.zeros(1, int))[:, 0])}
        else:
            levels = pd.Categorical(frame[own[source]]).remove_unused_categories()
            labels = [level if isinstance(level, int | float) else str(level) for level in levels.categories.tolist()]
            columns[source] = {"levels": _plain(labels), "codes": levels.codes.tolist()}
    index = frame.index
    if isinstance(index, pd.DatetimeIndex):
        instants = index if index.tz is None else index.tz_convert(None)
        rows = {"dates": instants.astype(str).tolist(), "zone": index.tz and _zone(str(index.tz)), "unit": index.unit}
    else:
        rows = {"labels": index.tolist() if index.dtype.kind in "iu" else index.map(str).tolist()}
    return rows | {"dates_option": frame.attrs.get("dates"), "holidays": design.table.holidays, "columns": columns}


def save(fit: Fit, path: str | os.PathLike) -> None:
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
        "arrays": _arrays(fit.core),
        "on_bound": _arrays(fit.core.with_vector(estimate.touching)),
        "search": {name: getattr(estimate, name) for name in _SEARCH},
    }
    if weighting is not None:
        content["weights"] = weighting._asdict()
    if not isinstance(fit.model.family, str) or fit.model.kind == "custom":
        content["own_loglike"] = np.sum(fit.estimated.decoded.terms)
    lines = (
        b'"%s": %s' % (key.encode(), orjson.dumps(own))
        for key, own in (_plain(content) | {"data": _data(problem)}).items()
    )
    if len(text := b"{\n%s\n}\n" % b",\n".join(lines)) > MOST_MEGABYTES * 1e6:
        raise InputError(f"This fit's data take over {MOST_MEGABYTES:,} MB, the limit of a saved fit.")
    write_bytes(path, text)


def _respelled(text: Any) -> Any:
    """A formula or z as it was fitted, where it has signs that are now refused, such as the ^ of x^2."""
    if not isinstance(text, str):
        return text and list(map(_respelled, text))
    is_formula = "~" in re.sub("`[^`]*`", "", text)
    with contextlib.suppress(InputError):
        return (parse_formula if is_formula else parse_terms)(text) and text
    if is_formula:
        return str(parse_formula(text, lenient=True))
    return " + ".join(term.code for term in parse_terms(text, lenient=True))


def _model(stored: dict[str, Any], own: dict[str, Any]) -> Model:
    def restored(fields: dict[str, Any]) -> dict[str, Any]:
        for name in [name for name in own if isinstance(fields.get(name), dict)]:
            if type(own[name]).__name__ != (title := fields[name]["module"]):
                raise InputError(
                    f"This fit uses your own {title}, whose code is not saved: load it with {name}={title}(...)."
                )
            fields = fields | {name: own[name]}
        return fields

    if mechanism := stored["mechanism"]:
        mechanism = restored(mechanism | {"z": _respelled(mechanism["z"])})
        mechanism = getattr(mechanisms, one_of("kind", mechanism.pop("kind"), _KINDS).title())(**mechanism)
    return Model(**restored(stored) | {"mechanism": mechanism, "formula": _respelled(stored["formula"])})


def _frame(data: dict[str, Any]) -> pd.DataFrame:
    index = (
        pd.DatetimeIndex(np.array(data["dates"], "M8"), name="date") if "dates" in data else pd.Index(data["labels"])
    )
    if isinstance(index, pd.DatetimeIndex):
        index = index.as_unit(data.get("unit", "ns" if index.unit == "ns" else "us"))
        index = index.tz_localize("UTC").tz_convert(_zone(data["zone"])) if data["zone"] else index
    columns = {
        name: pd.Categorical.from_codes(own["codes"], own["levels"])
        if "levels" in own
        else np.array(own["values"], float)
        for name, own in data["columns"].items()
    }
    frame = pd.DataFrame(columns, index, copy=False)
    frame.attrs["dates"] = data["dates_option"] if "dates" in data else "none"
    return frame


def _fit(content: dict[str, Any], own: dict[str, Any]) -> Fit:
    # Any keyword in lag or diff once gave the number of periods.
    stated = re.sub(
        rf", *(?!({'|'.join(LAG_KEYWORDS)})\b)\w+ *= *(?=\d+ *\))",
        ", ",
        json.dumps([content["models"], content["rows"]]),
    )
    (models, rows), position = json.loads(stated), content["position"]
    models = [_model(each, own) for each in models]
    frame, covariates = _frame(content["data"]), [term for code in rows["z"] for term in parse_terms(code)]
    weights = {key: np.array(v, float) if isinstance(v, list) else v for key, v in content.get("weights", {}).items()}

    def problem_on(frame: pd.DataFrame) -> Problem:
        table = FrameTable(frame, accepted=len(frame)).with_weighting(Weighting(**weights) if weights else None)
        table.holidays, independent = content["data"].get("holidays", 0), not any(m.has_memory for m in models)
        design = Design(parse_formula(rows["formula"]), covariates, table, rows["gaps"], rows["spare"], independent)
        return Problem(models, design, rows["skip"], rows["widen"])

    problem = problem_on(frame if rows["estimated_on"] is None else frame.iloc[: rows["estimated_on"]])
    like = problem.nodes[position].like

    def arrays(key: str) -> list[np.ndarray]:
        return [np.array(content[key][name], float).reshape(leaf.shape) for name, leaf in _arrays(like).items()]

    core, search = jax.tree.unflatten(jax.tree.structure(like), arrays("arrays")), content["search"]
    search = {
        name: np.array(search[name], float if name in ("loglik", "highest", "counts") else None) for name in _SEARCH
    }
    touching = np.concatenate([each.ravel() for each in arrays("on_bound")])
    fit = Fit(
        problem, position, Estimate(core, **search, natural=_natural(core), touching=touching), seed=content["seed"]
    )
    computed = np.sum(fit.decoded.terms) if any(module is not None for module in own.values()) else None
    if computed is not None and not np.isclose(computed, float(content.get("own_loglike", fit.loglike)), 1e-6, 1e-4):
        raise InputError("Your own module does not give the saved log-likelihood: its code or constants have changed.")
    return fit if rows["estimated_on"] is None else Fit(problem_on(frame), position, fit.estimate, fit)


def _parsed(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:  # some files of format 1 hold a bare Infinity, which only Python's own parser takes
        return json.loads(text)


def load(path: str | os.PathLike, *, family: Any = None, rule: Any = None) -> Fit:
    """A fit that `Fit.save` wrote. If it uses your own `family` or `rule`, pass one of the same shape."""
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MOST_MEGABYTES * 1e6 or not path.is_file():
            raise ValueError
        content = _parsed(path.read_bytes())
        if content["format"] > FORMAT:
            raise InputError(
                f"{path} has format {content['format']}, and this release reads {FORMAT}: upgrade jaxswitch."
            )
        return _fit(content, {"family": family, "rule": rule})
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a saved fit, is damaged, or needs a module of another shape.") from error
