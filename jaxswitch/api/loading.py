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


def _modernised_formula(text: Any) -> Any:
    """Rewrite a saved formula or z that has signs which are now refused, such as the ^ of x^2.

    The result has the terms that were fitted. Text that still parses is returned as it is.
    """
    if not isinstance(text, str):
        return text and list(map(_modernised_formula, text))
    is_formula = "~" in re.sub("`[^`]*`", "", text)
    with contextlib.suppress(InputError):
        parse = parse_formula if is_formula else parse_terms
        return parse(text) and text
    if is_formula:
        return str(parse_formula(text, lenient=True))
    return " + ".join(term.code for term in parse_terms(text, lenient=True))


def _restore_model(stored: dict[str, Any], custom_modules: dict[str, Any]) -> Model:
    """Rebuild a `Model` from its saved fields, with the user's modules in place of their saved names."""

    def with_modules(fields: dict[str, Any]) -> dict[str, Any]:
        for name, module in custom_modules.items():
            if not isinstance(fields.get(name), dict):
                continue
            if type(module).__name__ != (title := fields[name]["module"]):
                raise InputError(
                    f"This fit uses your {title}, whose code is not saved: load it with {name}={title}(...)."
                )
            fields = fields | {name: module}
        return fields

    if mechanism := stored["mechanism"]:
        mechanism = with_modules(mechanism | {"z": _modernised_formula(mechanism["z"])})
        mechanism = mechanism_class(mechanism.pop("kind"))(**mechanism)
    return Model(**with_modules(stored) | {"mechanism": mechanism, "formula": _modernised_formula(stored["formula"])})


def _restore_frame(data: dict[str, Any]) -> pd.DataFrame:
    if "dates" in data:
        index = pd.DatetimeIndex(np.array(data["dates"], "M8"), name="date")
    else:
        index = pd.Index(data["labels"])
    if isinstance(index, pd.DatetimeIndex):
        index = index.as_unit(data.get("unit", "ns" if index.unit == "ns" else "us"))
        index = index.tz_localize("UTC").tz_convert(zone_name(data["zone"])) if data["zone"] else index
    columns = {
        name: pd.Categorical.from_codes(column["codes"], column["levels"])
        if "levels" in column
        else np.array(column["values"], float)
        for name, column in data["columns"].items()
    }
    frame = pd.DataFrame(columns, index, copy=False)
    frame.attrs["dates"] = data["dates_option"] if "dates" in data else "none"
    return frame


def _restore_fit(content: dict[str, Any], custom_modules: dict[str, Any]) -> Fit:
    # Older releases took any keyword in lag or diff as the number of periods, so unknown keywords are dropped.
    """Rebuild a `Fit` from the content of its file, without optimising again."""
    stated = re.sub(
        rf", *(?!({'|'.join(LAG_KEYWORDS)})\b)\w+ *= *(?=\d+ *\))",
        ", ",
        json.dumps([content["models"], content["rows"]]),
    )
    (models, rows), position = json.loads(stated), content["position"]
    models = [_restore_model(stored, custom_modules) for stored in models]
    frame, covariates = _restore_frame(content["data"]), [term for code in rows["z"] for term in parse_terms(code)]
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
    active_bounds = np.concatenate([flags.ravel() for flags in arrays("on_bound")])
    fit = Fit(
        problem,
        position,
        Estimate(core, **search, natural=_natural(core), active_bounds=active_bounds),
        seed=content["seed"],
    )
    if any(module is not None for module in custom_modules.values()):
        computed, saved = np.sum(fit.decoded.terms), float(content.get("own_loglike", fit.loglike))
        if not np.isclose(computed, saved, rtol=1e-6, atol=1e-4):
            raise InputError(
                "The custom module does not give the saved log-likelihood: its code or constants have changed."
            )
    return fit if rows["estimated_on"] is None else Fit(problem_on(frame), position, fit.estimate, fit)


def _parse_json(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:  # some files of format 1 hold a bare Infinity, which only Python's own parser takes
        return json.loads(text)


def load(path: str | os.PathLike, *, family: Any = None, rule: Any = None) -> Fit:
    """Open a fit that `Fit.save` wrote. No code is run from the file.

    Args:
        path: The JSON file.
        family: If the fit has a custom family, an instance of the same class and shape. Its parameters are loaded from
            the file, but its code is not saved.
        rule: The same, for the `rule` of a `Custom` mechanism.

    Returns:
        The `Fit`, with its data.

    Raises:
        InputError: If the file cannot be read as a fit, or a custom module is missing or does not give the saved
        log-likelihood.
    """
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MOST_MEGABYTES * 1e6 or not path.is_file():
            raise ValueError
        content = _parse_json(path.read_bytes())
        if content["format"] > FORMAT:
            raise InputError(
                f"{path} has format {content['format']}, and this release reads {FORMAT}: upgrade jaxswitch."
            )
        return _restore_fit(content, {"family": family, "rule": rule})
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a saved fit, is damaged, or needs a module of another shape.") from error
