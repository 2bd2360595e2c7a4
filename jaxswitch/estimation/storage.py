"""Write a fit, a batch of fits or a posterior as a JSON file. It holds only names and numbers."""

import dataclasses
import os
from typing import Any

import equinox as eqx
import jax
import numpy as np
import orjson
import pandas as pd

import jaxswitch
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import Design
from jaxswitch.data.unit_design import UnitDesign
from jaxswitch.data.writing import writable, write_bytes
from jaxswitch.errors import InputError
from jaxswitch.estimation.batches import Batch
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.panel import PanelProblem
from jaxswitch.estimation.stored_data import listed_numbers, saved_data, saved_names
from jaxswitch.models import mechanisms
from jaxswitch.models.stated import StatedModel

# Format 2 adds weights, and 3 panels, batches and posteriors. A file has the lowest that holds it, for older releases.
FORMAT = 3
MOST_MEGABYTES = 1000

# A file's keys never change. These tables give them for the fields that have since been renamed.
SEARCH_KEYS = {
    name: name for name in ("loglik", "converged", "starts", "agreed", "highest", "counts", "exhaustive", "sharp")
} | {"status": "tier"}
# Written only if they differ from these defaults, so that older releases open the other fits.
_OPTIONAL_KEYS = dict.fromkeys(("common", "trials", "order_by", "effects")) | {"chain": "own"}
_ARRAY_KEYS = {
    "regimes.initial_logits": "regimes.first_index",
    "regimes.coefficients": "regimes.index",
    "regimes.values": "regimes.parameters",
}


def _to_json(value: Any) -> Any:
    """Convert a value to types that JSON can hold.

    JSON has no NaN or infinity, so they become text. Of a custom module only the class name is kept.
    """
    if isinstance(value, np.ndarray | np.generic | float | jax.Array):
        return listed_numbers(value)
    if isinstance(value, StatedModel | mechanisms.Mechanism):
        fields = {field.name: _to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
        fields = {name: item for name, item in fields.items() if (name, item) not in _OPTIONAL_KEYS.items()}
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


def _saved_search(estimate: Estimate) -> dict[str, Any]:
    return {key: getattr(estimate, field) for field, key in SEARCH_KEYS.items()}


def _saved_rows(design: Design) -> dict[str, Any]:
    rows = {"formula": str(design.formula), "z": [term.code for term in design.covariate_terms]}
    return rows | {"gaps": design.gaps, "spare": design.spare}


def _write(path: str | os.PathLike, version: int, content: dict[str, Any], design: Design) -> None:
    """Write `content` with the design's data and any weights."""
    path, content = writable(path, ".json"), {"format": version, "jaxswitch": jaxswitch.__version__} | content
    if design.table.weighting is not None:
        content["weights"] = design.table.weighting._asdict()
    content = _to_json(content) | {"data": saved_data(design)}
    lines = (b'"%s": %s' % (key.encode(), orjson.dumps(value)) for key, value in content.items())  # one for each key
    text = b"{\n%s\n}\n" % b",\n".join(lines)
    if len(text) > MOST_MEGABYTES * 1e6:
        raise InputError(f"This fit's data take over {MOST_MEGABYTES:,} MB, the limit of a saved fit.")
    write_bytes(path, text)


def save(fit: FittedModel, path: str | os.PathLike) -> None:
    """Write the fit to `path`, with its models, its data and how its search ended."""
    problem, estimate, design = fit.problem, fit.estimate, fit.problem.design
    estimated_on = None if fit.estimated is fit else fit.estimated.problem.last_row + 1
    content = {
        "params": {entry.name: np.float64(entry.read(estimate.natural)) for entry in fit.entries},
        "loglike": fit.loglike,
        "seed": fit.seed,
        "models": problem.models,
        "position": fit.position,
        "rows": _saved_rows(design) | {"skip": problem.skip, "widen": problem.widen, "estimated_on": estimated_on},
        "arrays": saved_arrays(fit.core),
        "on_bound": saved_arrays(fit.core.with_vector(estimate.active_bounds)),
        "search": _saved_search(estimate),
    }
    if fit.core.is_custom:
        content["own_loglike"] = np.sum(fit.estimated.decoded.terms)
    if isinstance(design, UnitDesign):
        content["kind"] = "panel" if isinstance(problem, PanelProblem) else "unit"
    _write(path, 3 if "kind" in content else 1 if design.table.weighting is None else 2, content, design)


def save_batch(batch: Batch, estimate: Estimate, seed: int, skipped: dict[Any, str], path: str | os.PathLike) -> None:
    """Write a batch's fits as `save` writes one, with a last axis of samples in each array."""
    content = {
        "kind": "batch",
        "seed": seed,
        "models": [batch.model],
        "rows": _saved_rows(batch.design),
        "skipped": saved_names(pd.Index(list(skipped))) | {"reasons": list(skipped.values())},
        "arrays": saved_arrays(estimate.model),
        "on_bound": saved_arrays(estimate.model.with_vector(estimate.active_bounds)),
        "search": _saved_search(estimate),
    }
    _write(path, 3, content, batch.design)


def save_posterior(stated: Any, design: Design, seed: int, drawn: dict[str, Any], path: str | os.PathLike) -> None:
    """Write a Bayesian model's settings, and what its chains have `drawn`."""
    settings = {field.name: getattr(stated, field.name) for field in dataclasses.fields(stated) if field.init}
    _write(path, 3, {"kind": type(stated).__name__, "seed": seed, "settings": settings, "drawn": drawn}, design)
