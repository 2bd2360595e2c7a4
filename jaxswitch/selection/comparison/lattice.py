"""The models that a comparison fits: a lattice of nested kinds of switching, and two rivals outside it."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxswitch.api.model import Model
from jaxswitch.data.design import ONE_SAMPLE
from jaxswitch.data.table import DataTable
from jaxswitch.errors import InputError
from jaxswitch.models.mechanisms import Independent, Markov, Smooth, Threshold

Models = dict[str, Model]


def lattice(
    formula: str, z: str | Sequence[str] | None, k: int = 2, link: Any = "logit", trim: float = 0.15, **choices: Any
) -> Models:
    """A model for every kind of switching, by name. Each comes after its submodels, and the linear one is first."""
    mechanisms: list[Any] = [Independent(k), Markov(k)]
    if z is not None:
        mechanisms += [Threshold(k, z, trim=trim), Independent(k, z, link, trim=trim), Markov(k, z, link, trim=trim)]
    models = [Model(formula, mechanism, **choices) for mechanism in mechanisms]
    return {model.kind: model for model in [models[0].without_switching(), *models]}


def _has_time(table: DataTable) -> bool:
    """Whether the term `time` increases with the rows, which a user's column of that name need not do."""
    with contextlib.suppress(InputError):
        return bool((np.diff(table.column(table.resolve("time"), ONE_SAMPLE), axis=0) > 0).all())
    return False


def with_rivals(models: Models, trim: float, table: DataTable) -> Models:
    """Add a lasting break and a smooth transition where they apply. They are ranked by BIC, but not tested."""
    markov, threshold = models["markov"], getattr(models.get("threshold"), "mechanism", None)
    rivals: dict[str, Any] = {}
    if _has_time(table) and (threshold is None or [term.name for term in threshold.covariates] != ["time"]):
        rivals["break"] = Threshold(markov.k, "time", trim=trim if threshold else min(trim, 0.5 / markov.k))
    if threshold is not None and not markov.error_ar:
        rivals["smooth"] = Smooth(markov.k, threshold.z, trim=trim)
    return models | {name: dataclasses.replace(markov, mechanism=mechanism) for name, mechanism in rivals.items()}
