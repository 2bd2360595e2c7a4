"""From a model as the user states it to the parts that the estimator takes, with its restrictions."""

import contextlib
import dataclasses
import functools
import math
import numbers
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models import templates
from jaxswitch.core.models.modules import ModuleStructure
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.regimes.custom import own_rule
from jaxswitch.core.models.regimes.latent.process import LatentRegimes
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import Design
from jaxswitch.data.periods import rows_up_to
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import InputError
from jaxswitch.estimation import parameters
from jaxswitch.estimation.parameters import Parameter
from jaxswitch.models.mechanisms import Custom, Independent, LatentMechanism, Markov, Mechanism, Smooth
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed

MOST_OWN_PARAMETERS = 500

# For a field of `Natural`, the array that holds it and the way there.
_HELD_AS: dict[str, tuple[str, Callable[[float], float]]] = {
    "ar": ("ar", float),
    "variances": ("log_sigma", lambda variance: 0.5 * math.log(variance)),
    "df": ("log_df", math.log),
    "gamma": ("log_gamma", math.log),
    "thresholds": ("centres", float),
    "line": ("index", float),
    "ageing": ("ageing", float),
    "correlation": ("dependence", math.atanh),
    "density": ("values", float),
    "rule": ("parameters", float),
}
_PROBABILITY = re.compile(r"p\[(?:(\d+)->)?(\d+)\]")


def shared_trim(models: Sequence[StatedModel]) -> float:
    return min((m.mechanism.trim for m in models if m.mechanism and m.mechanism.z is not None), default=0.15)


def _thresholds(mechanism: Mechanism, design: Design) -> np.ndarray | None:
    """Those in `at`. A date becomes the time of the last row that is not after it."""
    if (known := mechanism.known) is None or known.dtype.kind != "U":
        return known
    table = design.table
    index = table.frame.index if isinstance(table, FrameTable) else pd.RangeIndex(0)
    rows = rows_up_to(index, known.tolist(), "at")
    if (np.diff(rows, prepend=0, append=len(index)) <= 0).any():
        raise InputError(f"at must hold ascending dates inside the sample; got {listed(known.tolist())}.")
    return table.column("time", np.zeros(1, int))[rows - 1, 0]


def _refuse_module(module: Any, needs_parameters: bool) -> None:
    outline = ModuleStructure(module)
    if not needs_parameters <= len(outline.names) <= MOST_OWN_PARAMETERS:
        raise InputError(
            f"{outline.title} has {len(outline.names):,} parameters, and here it needs "
            f"{int(needs_parameters)} to {MOST_OWN_PARAMETERS}: they are an Equinox module's floats and arrays."
        )


def _rule(mechanism: Mechanism, design: Design, count: int, beside: Sequence[StatedModel]) -> AbstractRegimes:
    k = mechanism.k
    if isinstance(mechanism, Smooth):
        return templates.smooth(k, count, mechanism.transition, min(shared_trim(beside), 0.49))
    if isinstance(mechanism, Custom):
        _refuse_module(mechanism.rule, True)
        if (rule := own_rule(mechanism.rule, count)).shape not in ((1, k), (k, k)):
            raise InputError(f"With k={k} the rule must return {k} or {k} by {k} log weights; got {rule.shape}.")
        return rule
    if not isinstance(mechanism, LatentMechanism):
        return templates.threshold(k, count, _thresholds(mechanism, design))
    # Where the link makes no difference it is that of the models beside, so that they can contain this one.
    mechanisms = [m for m in (*(model.mechanism for model in beside), mechanism) if isinstance(m, LatentMechanism)]
    link = next((m.link for m in reversed(mechanisms) if m.link_matters), "logit")
    if isinstance(mechanism, Independent):
        return templates.independent(k, count, link, mechanism.at, endogenous=mechanism.endogenous)
    assert isinstance(mechanism, Markov)
    options: dict[str, Any] = {
        "duration": mechanism.duration or 1,
        "endogenous": mechanism.endogenous,
        "initial": mechanism.given_initial,
    }
    return templates.markov(k, count, link, **options)


def _place(entry: Parameter, template: Switching) -> tuple[str, tuple[int, ...]] | None:
    """The array and position of the one parameter behind an entry, if there is one."""
    mean, regimes, position = template.mean, template.regimes, entry.position
    if entry.field == "coefficients":
        rank, count = mean.switching_first.tolist().index(position[1]), sum(mean.switches)
        return (
            ("switching", (position[0], rank, *position[2:]))
            if rank < count
            else ("common", (rank - count, *position[2:]))
        )
    if isinstance(regimes, LatentRegimes) and entry.field == "line":
        return (
            None
            if regimes.fixed_probabilities
            else ("index", (*position[:2], position[2] - (regimes.centre is not None)))
        )
    field = _HELD_AS.get(entry.field, ("",))[0]
    several = entry.field == "variances" and mean.responses
    return (
        (field, position)
        if any(hasattr(part, field) for part in (regimes, mean, template.family)) and not several
        else None
    )


def placed(template: Switching, values: Mapping[Parameter, float]) -> dict[tuple[str, tuple[int, ...]], float]:
    """The arrays' values, by place, for those entries that have a parameter of their own."""
    found = {}
    for entry, value in values.items():
        try:
            if place := _place(entry, template):
                found[place] = _HELD_AS.get(entry.field, ("", float))[1](value)
        except ValueError:
            raise InputError(f"{entry.name} cannot be {value:g}.") from None
    return found


def with_values(template: Switching, values: Mapping[tuple[str, tuple[int, ...]], float]) -> Switching:
    def changed(field: str, array: np.ndarray) -> np.ndarray:
        array = array.copy()
        for (name, position), value in values.items():
            if name == field:
                array[position] = value
        return array

    return template.by_field(changed)


def is_fixed(entry: Parameter, template: Switching) -> bool:
    if entry.field == "probabilities":
        return entry.position in [pin[:2] for pin in getattr(template.regimes, "fixed_probabilities", ())]
    return _place(entry, template) in template.fixed


def absent_entries(model: StatedModel, design: Design, spec: Specification) -> list[Parameter]:
    """The coefficients of terms that their regime's formula lacks."""
    own = [{term.name for term in formula.regressors} for formula in model.formulas]
    terms = [design.regressors[i].term for i in spec.regressors]
    if all(names.issuperset(terms) for names in own):
        return []
    entries = parameters.coefficients(design, spec)
    return [entry for entry in entries if terms[entry.position[1]] not in own[entry.position[0] % len(own)]]


def _refuse_unreachable(regimes: LatentRegimes) -> None:
    possible = np.broadcast_to(regimes.given != 0, (regimes.k, regimes.k)) | np.eye(regimes.k, dtype=bool)
    reaches = np.linalg.matrix_power(possible, regimes.k)
    if regimes.initial_logits is None:
        reached = (
            reaches.all(0) if regimes.given_initial is None else reaches[np.array(regimes.given_initial) > 0].any(0)
        )
        for regime in np.flatnonzero(~reached)[:1]:
            advice = ": say where the chain starts, as in Markov(initial=[1, 0, ...])" * (regimes.rows > 1)
            raise InputError(f"With these fixed probabilities regime {regime} never occurs{advice}.")


def _pinned(regimes: AbstractRegimes, probabilities: dict[str, float]) -> LatentRegimes:
    if not isinstance(regimes, LatentRegimes) or regimes.link != "logit":
        raise InputError("Probabilities can be fixed in Markov and Independent models with the logit link.")
    given = np.full((regimes.rows, regimes.k), np.nan)
    for name, value in probabilities.items():
        row, regime = _PROBABILITY.findall(name)[0]
        if bool(row) != (regimes.rows > 1) or max(int(row or 0), int(regime)) >= regimes.k:
            example = "p[0->1]" if regimes.rows > 1 else "p[1]"
            raise InputError(f"The model has no {name}: write {example}, with regimes from 0 to {regimes.k - 1}.")
        if not 0 <= value <= 1 or (0 < value < 1 and (regimes.uses_z or regimes.ages > 1)):
            raise InputError(f"{name} must be a probability, and 0 or 1 if it would vary with z or age; got {value}.")
        given[int(row or 0), int(regime)] = value
    for row in given:
        if np.nansum(row) > 1 + 1e-9 or (np.isfinite(row).all() and row.sum() < 1 - 1e-9):
            raise InputError(f"Fixed probabilities of one row sum to {np.nansum(row):g}, where all must sum to 1.")
        row[np.isnan(row) & (np.nansum(row) > 1 - 1e-9)] = 0
    if regimes.uses_z or regimes.ages > 1:
        given[given == 1] = np.nan  # the zeros beside it say the same
    pins = tuple((int(i), int(j), float(given[i, j])) for i, j in np.argwhere(np.isfinite(given)))
    _refuse_unreachable(regimes := dataclasses.replace(regimes, fixed_probabilities=pins))
    return regimes


def _restricted(model: StatedModel, design: Design, spec: Specification) -> Specification:
    fixed = {}
    for name, value in (model.fixed or {}).items():
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise InputError(f"fixed must give {name} a finite number; got {value!r}.")
        fixed[str(name)] = float(value)
    if probabilities := {
        tight: fixed.pop(n) for n in list(fixed) if _PROBABILITY.fullmatch(tight := n.replace(" ", ""))
    }:
        spec = spec.with_regimes(_pinned(spec.template.regimes, probabilities))
    template, values = spec.template, dict.fromkeys(absent_entries(model, design, spec), 0.0)
    known = model.mechanism.known if isinstance(model.mechanism, Smooth) else None
    values |= {Parameter("at", "thresholds", (i,)): at for i, at in enumerate([] if known is None else known)}
    entries = parameters.estimated(design, spec) if fixed else []
    for name, value in fixed.items():
        values |= dict.fromkeys(parameters.named(name, entries, "fixed"), value)
    if not values:
        return spec
    for entry in [entry for entry in values if _place(entry, template) is None]:
        raise InputError(f"{entry.name} cannot be fixed{': give it as at' * (entry.field == 'thresholds')}.")
    held = placed(template, values)
    return spec._replace(template=with_values(template, held).replace(fixed=tuple(sorted(held))))


def _built(model: StatedModel, design: Design, beside: Sequence[StatedModel], widen: bool) -> Specification:
    mechanism, regimes, covariates = model.mechanism, None, ()
    if mechanism is not None:
        names = [term.name for term in mechanism.covariates]
        covariates = tuple(i for i, column in enumerate(design.covariates) if column.term in names)
        covariates = tuple(
            sorted(covariates, key=lambda i: names.index(design.covariates[i].term) * (model.kind == "custom"))
        )
        regimes = _rule(mechanism, design, len(covariates), beside or [model])
    if not isinstance(model.family, str):
        _refuse_module(model.family, model.variance == "switching")
    switching, own = model.switching_terms, [term.name for term in model.terms.regressors]
    regressors = tuple(i for i, column in enumerate(design.regressors) if widen or column.term in own)
    template = templates.blank_model(
        regimes,
        [design.regressors[i].term in switching or model.k == 1 for i in regressors],
        switching_variance=model.variance == "switching",
        error_ar=model.error_ar,
        switching_ar="error_ar" in switching,
        family=model.family,
        responses=len(design.responses),
    )
    spec = _restricted(model, design, Specification(template, covariates, regressors))
    if spec.template.nparams < 1:
        raise InputError("The model has no parameter left to estimate.")
    return spec


@functools.lru_cache(256)
def _slot(*_: Hashable) -> list[Specification]:
    return []


def specification_of(
    model: StatedModel, design: Design, beside: Sequence[StatedModel] = (), widen: bool = False
) -> Specification:
    """`beside` are the models on the same sample. With `widen` it reads all their regressors.

    Building one costs as much as a small fit, so those that depend only on names and numbers are kept.
    """
    slot, at = [], getattr(model.mechanism, "at", None)
    if isinstance(model.family, str) and model.kind != "custom" and isinstance(at, numbers.Real | None):
        with contextlib.suppress(TypeError):  # a list or dict among the options
            names = (
                tuple((c.name, c.term) for c in own) for own in (design.responses, design.regressors, design.covariates)
            )
            slot = _slot(model, tuple(beside), widen, *names)
    if not slot:
        slot.append(_built(model, design, beside, widen))
    return Specification(*slot[0])  # a new one, since nodes are told apart by identity
