"""From a model as the user states it to the parts that the estimator takes, with its restrictions."""

import math
import numbers
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.modules import refuse_size
from jaxswitch.core.models.parameters import Parameter
from jaxswitch.core.models.regimes.base import PROBABILITY_NAME
from jaxswitch.core.models.templates import blank_model
from jaxswitch.data.design import Design
from jaxswitch.data.periods import rows_up_to
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import InputError
from jaxswitch.estimation import parameters
from jaxswitch.models.mechanisms import Mechanism
from jaxswitch.models.stated import StatedModel, mechanisms_of
from jaxswitch.report.text import listed

# The family's array behind each parameter that `common` or `switching` can list.
_ARRAYS = {name: f"log_{name}" for name in ("omega", "alpha", "beta", "df", "skew")} | {"leverage": "log_falls"}


def _known_thresholds(mechanism: Mechanism, design: Design) -> np.ndarray | None:
    """Those in `at`. A date becomes the time of the last row that is not after it."""
    if (known := mechanism.known) is None or known.dtype.kind != "U":
        return known
    table = design.table
    index = table.frame.index if isinstance(table, FrameTable) else pd.RangeIndex(0)
    rows = rows_up_to(index, known.tolist(), "at")
    if (np.diff(rows, prepend=0, append=len(index)) <= 0).any():
        raise InputError(f"at must hold ascending dates inside the sample; got {listed(known.tolist())}.")
    return table.column("time", np.zeros(1, int))[rows - 1, 0]


def _covariate_columns(mechanism: Mechanism, design: Design) -> tuple[int, ...]:
    terms = [term.name for term in mechanism.covariates]
    columns = [i for i, column in enumerate(design.covariates) if column.term in terms]
    if mechanism.reads_z_in_order:
        columns.sort(key=lambda i: terms.index(design.covariates[i].term))
    return tuple(columns)


def absent_parameters(model: StatedModel, design: Design, spec: Specification) -> list[Parameter]:
    """The coefficients of terms that their regime's formula lacks. They are fixed at zero, and never reported."""
    by_regime = [{term.name for term in formula.regressors} for formula in model.formulas]
    terms = [design.regressors[i].term for i in spec.regressors]
    if all(names.issuperset(terms) for names in by_regime):
        return []
    return [
        parameter
        for parameter in parameters.coefficients(design, spec)
        if terms[parameter.position[1]] not in by_regime[parameter.position[0] % len(by_regime)]
    ]


def _fixed_by_name(model: StatedModel) -> tuple[dict[str, float], dict[str, float]]:
    """The model's `fixed` values: the transition probabilities, and the others."""
    probabilities, others = {}, {}
    for name, value in (model.fixed or {}).items():
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise InputError(f"fixed must give {name} a finite number; got {value!r}.")
        if PROBABILITY_NAME.fullmatch(unspaced := str(name).replace(" ", "")):
            probabilities[unspaced] = float(value)
        else:
            others[str(name)] = float(value)
    return probabilities, others


def _restricted(model: StatedModel, design: Design, spec: Specification) -> Specification:
    """The specification with `fixed` values, absent terms and known centres in place."""
    probabilities, by_name = _fixed_by_name(model)
    if probabilities:
        spec = spec.with_regimes(spec.template.regimes.with_fixed_probabilities(probabilities))
    template, values = spec.template, dict.fromkeys(absent_parameters(model, design, spec), 0.0)
    if model.mechanism and (known := model.mechanism.known) is not None and spec.known is None:
        # This process estimates its thresholds as it does its other parameters, so they are fixed as those are.
        centres = [parameter for parameter in parameters.estimated(design, spec) if parameter.field == "thresholds"]
        values |= dict(zip(centres, known))
    for name, value in by_name.items():
        values |= dict.fromkeys(parameters.named(name, parameters.estimated(design, spec), "fixed"), value)
    if not values:
        return spec
    for parameter in values:
        if parameter.address is None:
            advice = ": give it as at" if parameter.field == "thresholds" else ""
            raise InputError(f"{parameter.name} cannot be fixed{advice}.")
    parts = {part.role: part.with_stored(values) for part in template.parts}
    fixed = tuple(sorted({parameter.address for parameter in values if parameter.address}))
    return spec._replace(template=template.replace(**parts, fixed=fixed))


def specification_of(
    model: StatedModel, design: Design, beside: Sequence[StatedModel] = (), widen: bool = False
) -> Specification:
    """A stated model's template, and the columns of the design that it reads.

    Args:
        model: The stated model.
        design: The columns of the data.
        beside: All the models on the same sample.
        widen: Whether the model reads their regressors too, with coefficients fixed at zero.
    """
    mechanism, regimes, covariates = model.mechanism, None, ()
    if mechanism is not None:
        covariates, known = _covariate_columns(mechanism, design), _known_thresholds(mechanism, design)
        regimes = mechanism.regimes(len(covariates), known, mechanisms_of(beside or [model]))
    if model.has_custom_family:
        refuse_size(model.family, least=int(model.variance == "switching"))
    switching, terms = model.switching_terms, [term.name for term in model.terms.regressors]
    terms += [term.name for other in beside for term in other.terms.regressors] if widen else []
    regressors, for_family = (
        tuple(i for i, column in enumerate(design.regressors) if column.term in names)
        for names in (terms, [term.name for term in model.family_terms])
    )
    template = blank_model(
        regimes,
        [design.regressors[i].term in switching or model.k == 1 for i in regressors],
        switching_variance=model.variance_switches,
        error_ar=model.error_ar,
        switching_ar="error_ar" in switching,
        family=model.family_part,
        responses=len(design.responses),
    )
    copies = {_ARRAYS[name]: 1 for name in model.common_parameters} | {
        _ARRAYS[name]: model.k for name in model.switching_shapes
    }
    template = template.replace(family=template.family.with_copies(copies))
    spec = _restricted(model, design, Specification(template, covariates, regressors, for_family))
    if spec.template.nparams < 1:
        raise InputError("The model has no parameter left to estimate.")
    return spec
