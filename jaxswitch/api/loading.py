"""Opening a saved fit. The file holds names and numbers only, so no code is run from it."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orjson
import pandas as pd

from jaxswitch.api.fit import Fit
from jaxswitch.api.model import Model
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.models.switching import natural
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.data.design import Design
from jaxswitch.data.formula import parse_formula, parse_terms
from jaxswitch.data.table import FrameTable
from jaxswitch.data.terms import LAG_KEYWORDS
from jaxswitch.data.weights import Weighting
from jaxswitch.errors import InputError
from jaxswitch.estimation.problem import Problem
from jaxswitch.estimation.storage import FORMAT, MOST_MEGABYTES, SEARCH_KEYS, saved_arrays, zone_name
from jaxswitch.registry import mechanism_class

_natural = compiled(natural)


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
                    f"This fit uses your {title}, whose code is not saved: load it with {name}={title}(...)."
                )
            fields = fields | {name: own[name]}
        return fields

    if mechanism := stored["mechanism"]:
        mechanism = restored(mechanism | {"z": _respelled(mechanism["z"])})
        mechanism = mechanism_class(mechanism.pop("kind"))(**mechanism)
    return Model(**restored(stored) | {"mechanism": mechanism, "formula": _respelled(stored["formula"])})


def _frame(data: dict[str, Any]) -> pd.DataFrame:
    index = (
        pd.DatetimeIndex(np.array(data["dates"], "M8"), name="date") if "dates" in data else pd.Index(data["labels"])
    )
    if isinstance(index, pd.DatetimeIndex):
        index = index.as_unit(data.get("unit", "ns" if index.unit == "ns" else "us"))
        index = index.tz_localize("UTC").tz_convert(zone_name(data["zone"])) if data["zone"] else index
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
    template = problem.specs[position].template

    def arrays(key: str) -> list[np.ndarray]:
        return [
            np.array(content[key][name], float).reshape(leaf.shape) for name, leaf in saved_arrays(template).items()
        ]

    core, search = jax.tree.unflatten(jax.tree.structure(template), arrays("arrays")), content["search"]
    search = {
        name: np.array(search[key], float if name in ("loglik", "highest", "counts") else None)
        for name, key in SEARCH_KEYS.items()
    }
    active_bounds = np.concatenate([each.ravel() for each in arrays("on_bound")])
    fit = Fit(
        problem,
        position,
        Estimate(core, **search, natural=_natural(core), active_bounds=active_bounds),
        seed=content["seed"],
    )
    computed = np.sum(fit.decoded.terms) if any(module is not None for module in own.values()) else None
    if computed is not None and not np.isclose(computed, float(content.get("own_loglike", fit.loglike)), 1e-6, 1e-4):
        raise InputError(
            "The custom module does not give the saved log-likelihood: its code or constants have changed."
        )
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
