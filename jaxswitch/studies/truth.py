"""A design's parameters, from their names to the arrays of its model."""

from collections.abc import Mapping

from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import Design
from jaxswitch.errors import InputError
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import absent_parameters
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed


def truth_of(
    model: StatedModel, design: Design, spec: Specification, params: Mapping[str, float]
) -> tuple[Switching, dict[str, float]]:
    """The model with the parameters in `params`, and each of those by its full name."""
    template, labels = spec.template, parameters.labels_of(design, spec)
    if template.regimes.chosen_covariate is not None and len(spec.covariates) > 1:
        raise InputError("A design's threshold or transition needs one z, not candidates.")
    known = parameters.with_restatements(design, spec)
    given = {each: value for name, value in params.items() for each in parameters.named(name, known, "params")}
    values = template.regimes.without_restatements(labels, given)

    absent = absent_parameters(model, design, spec)
    free = [
        each
        for each in parameters.estimated(design, spec)
        if not parameters.is_fixed(each, spec) and each not in absent
    ]
    if missing := [parameter.name for parameter in free if parameter not in values]:
        raise InputError(f"params lacks {listed(missing)}.")
    if extra := [parameter.name for parameter in values if parameter not in free]:
        raise InputError(f"params gives {listed(extra)}, which the model fixes or other parameters imply.")

    parts = {}
    for part in template.parts:
        fields = {parameter.field for parameter in part.parameters(labels)}
        parts[part.role] = part.with_values({each: value for each, value in values.items() if each.field in fields})
    return template.replace(**parts), {parameter.name: value for parameter, value in given.items()}
