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

from jaxswitch.api.fit import Fit
from jaxswitch.api.fits import Fits
from jaxswitch.api.model import Model
from jaxswitch.bayes.models import BayesSplines, BayesThreshold
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.models.switching import Switching, natural
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.data.design import Design, design_of
from jaxswitch.data.formula import parse_formula, parse_terms
from jaxswitch.data.table import DataTable
from jaxswitch.data.terms import LAG_KEYWORDS
from jaxswitch.data.unit_design import UnitDesign
from jaxswitch.data.weights import Weighting
from jaxswitch.errors import InputError
from jaxswitch.estimation.batches import Batch
from jaxswitch.estimation.panel import problem_of
from jaxswitch.estimation.problem import Problem
from jaxswitch.estimation.storage import FORMAT, MOST_MEGABYTES, SEARCH_KEYS, saved_arrays
from jaxswitch.estimation.stored_data import restored_labels, restored_table
from jaxswitch.registry import mechanism_class

_natural = compiled(natural)
_BAYESIAN: dict[str, Any] = {"BayesThreshold": BayesThreshold, "BayesSplines": BayesSplines}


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


def _table(content: dict[str, Any], rows: int | None = None) -> DataTable:
    weights = {key: np.array(v, float) if isinstance(v, list) else v for key, v in content.get("weights", {}).items()}
    table = restored_table(content["data"], content.get("kind") == "batch", rows)
    table.design_type = UnitDesign if content.get("kind") == "unit" else table.design_type
    return table.with_weighting(Weighting(**weights) if weights else None)


def _design(rows: dict[str, Any], models: list[Model], table: DataTable) -> Design:
    covariates, independent = (
        [term for code in rows["z"] for term in parse_terms(code)],
        not any(m.has_memory for m in models),
    )
    return design_of(parse_formula(rows["formula"]), covariates, table, rows["gaps"], rows["spare"], independent)


def _estimate(content: dict[str, Any], template: Switching, batch: tuple[int, ...] = ()) -> Estimate:
    def arrays(key: str) -> list[np.ndarray]:
        shapes = {name: (*leaf.shape, *batch) for name, leaf in saved_arrays(template).items()}
        return [np.array(content[key][name], float).reshape(shape) for name, shape in shapes.items()]

    core = jax.tree.unflatten(jax.tree.structure(template), arrays("arrays"))
    search = {
        name: np.array(content["search"][key], float if name in ("loglik", "highest", "counts") else None)
        for name, key in SEARCH_KEYS.items()
    }
    active_bounds = np.concatenate([flags.reshape(-1, *batch) for flags in arrays("on_bound")])
    return Estimate(core, **search, natural=_natural(core), active_bounds=active_bounds)


def _refuse_changed_module(fit: Fit, saved: float) -> None:
    if not np.isclose(np.sum(fit.decoded.terms), saved, rtol=1e-6, atol=1e-4):
        raise InputError(
            "The custom module does not give the saved log-likelihood: its code or constants have changed."
        )


def _restore_fit(content: dict[str, Any], custom_modules: dict[str, Any]) -> Fit:
    """Rebuild a `Fit` from the content of its file, without optimising again."""
    # Older releases took any keyword in lag or diff as the number of periods, so unknown keywords are dropped.
    stated = re.sub(
        rf", *(?!({'|'.join(LAG_KEYWORDS)})\b)\w+ *= *(?=\d+ *\))",
        ", ",
        json.dumps([content["models"], content["rows"]]),
    )
    (models, rows), position = json.loads(stated), content["position"]
    models = [_restore_model(stored, custom_modules) for stored in models]

    def problem_on(length: int | None) -> Problem:
        return problem_of(models, _design(rows, models, _table(content, length)), rows["skip"], rows["widen"])

    problem = problem_on(rows["estimated_on"])
    fit = Fit(problem, position, _estimate(content, problem.specs[position].template), seed=content["seed"])
    if any(module is not None for module in custom_modules.values()):
        _refuse_changed_module(fit, float(content.get("own_loglike", fit.loglike)))
    return fit if rows["estimated_on"] is None else Fit(problem_on(None), position, fit.estimate, fit)


def _restore_batch(content: dict[str, Any], custom_modules: dict[str, Any]) -> Fits:
    model = _restore_model(content["models"][0], custom_modules)
    batch = Batch(model, _design(content["rows"], [model], _table(content)))
    skipped = dict(zip(restored_labels(content["skipped"]).tolist(), content["skipped"]["reasons"]))
    fits = Fits(batch, _estimate(content, batch.spec.template, (batch.count,)), content["seed"], skipped)
    if any(module is not None for module in custom_modules.values()):
        _refuse_changed_module(fits[fits.names[0]], fits.loglike[0])
    return fits


def _restore_posterior(content: dict[str, Any], _: dict[str, Any]) -> Any:
    stated = _BAYESIAN[content["kind"]](**content["settings"])
    problem = Problem([stated.model], stated.model.design_for(_table(content)))
    return stated.posterior_type(stated, problem, problem.arrays, content["seed"], False, content["drawn"])


def _parse_json(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:  # some files of format 1 hold a bare Infinity, which only Python's own parser takes
        return json.loads(text)


def load(path: str | os.PathLike, *, family: Any = None, rule: Any = None) -> Any:
    """Open a fit, a batch of fits or a posterior that its `save` wrote. No code is run from the file.

    Args:
        path: The JSON file.
        family: If the fit has a custom family, an instance of the same class and shape. Its parameters are loaded from
            the file, but its code is not saved.
        rule: The same, for the `rule` of a `Custom` mechanism.

    Returns:
        The `Fit`, `Fits` or posterior, with its data.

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
        restore = {"batch": _restore_batch} | dict.fromkeys(_BAYESIAN, _restore_posterior)
        return restore.get(content.get("kind"), _restore_fit)(content, {"family": family, "rule": rule})
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a saved fit, is damaged, or needs a module of another shape.") from error
