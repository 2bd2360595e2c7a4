"""The named parameters of a model on given columns. Each part names its own, and here they are put together."""

import collections
import re

import numpy as np

from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.parameters import Labels, Parameter
from jaxswitch.data.design import Design
from jaxswitch.errors import InputError


def labels_of(design: Design, spec: Specification) -> Labels:
    """The names of the columns that a model reads."""
    return Labels(
        tuple(column.name for column in design.responses),
        tuple(design.regressors[i].name for i in spec.regressors),
        tuple(design.covariates[i].name for i in spec.covariates),
    )


def _of_mean_and_family(spec: Specification, labels: Labels) -> list[Parameter]:
    """A regressor that is named like another parameter, such as sigma2, stands in backticks."""
    regimes, mean, family = spec.template.parts
    of_mean, of_family = mean.parameters(labels), family.parameters(labels)
    coefficients = [parameter for parameter in of_mean if parameter.field == "coefficients"]
    others = [
        *of_mean[len(coefficients) :],
        *of_family,
        *regimes.parameters(labels),
        *regimes.derived_parameters(labels),
    ]
    taken = {parameter.name for parameter in others}
    taken |= {name.rpartition("[")[0] for name in taken if "[" in name and "->" not in name}
    counts = collections.Counter(parameter.name for parameter in coefficients)
    clashing = {
        parameter.position[1]
        for parameter in coefficients
        if counts[parameter.name] > 1 or not taken.isdisjoint([parameter.name, parameter.name.rpartition("[")[0]])
    }
    if clashing:
        regressors = tuple(f"`{name}`" if i in clashing else name for i, name in enumerate(labels.regressors))
        of_mean = mean.parameters(labels._replace(regressors=regressors))
    return of_mean + of_family


def coefficients(design: Design, spec: Specification) -> list[Parameter]:
    """The regression coefficients, equation by equation."""
    return [parameter for parameter in estimated(design, spec) if parameter.field == "coefficients"]


def estimated(design: Design, spec: Specification) -> list[Parameter]:
    """Those of the mean, the family and the regime process, away from any sharp limit."""
    labels = labels_of(design, spec)
    return _of_mean_and_family(spec, labels) + spec.template.regimes.parameters(labels)


def with_restatements(design: Design, spec: Specification) -> list[Parameter]:
    """`estimated`, and each row of the regime process restated, as by its threshold and sigma_z."""
    regimes, labels = spec.template.regimes, labels_of(design, spec)
    restated = [parameter for row in range(regimes.rows) for parameter in regimes.restated_parameters(labels, row)]
    return estimated(design, spec) + restated


def nameable(design: Design, spec: Specification) -> list[Parameter]:
    """Every parameter that a restriction may name."""
    derived = spec.template.regimes.derived_parameters(labels_of(design, spec))
    return list(dict.fromkeys(estimated(design, spec) + derived))


def of_fit(design: Design, spec: Specification, estimate: Estimate, z: np.ndarray) -> list[Parameter]:
    """Those that one fit reports. At a sharp limit they differ from `estimated`."""
    assert estimate.natural is not None
    labels = labels_of(design, spec)
    of_process = spec.template.regimes.fitted_parameters(labels, estimate.natural, estimate.sharp, z)
    return _of_mean_and_family(spec, labels) + of_process


def named(name: str, parameters: list[Parameter], option: str) -> list[Parameter]:
    """The parameters that a user's name stands for. Without a regime, it means every regime."""
    exact, loose = (re.escape(text) + r"(\[\d+\])?" for text in (name, name.replace(" ", "")))
    matches = [parameter for parameter in parameters if re.fullmatch(exact, parameter.name)]
    matches = matches or [parameter for parameter in parameters if re.fullmatch(loose, parameter.name.replace(" ", ""))]
    if not matches:
        raise InputError(f"{option} names {name!r}, but the parameters are {', '.join(p.name for p in parameters)}.")
    return matches


def is_fixed(parameter: Parameter, spec: Specification) -> bool:
    return parameter.given or parameter.address in spec.template.fixed


def values_in_batch(parameter: Parameter, estimate: Estimate) -> np.ndarray:
    """A parameter's value in each sample, with the regime process's stand-in where a row is at its sharp limit."""
    values, at_limit = parameter.read(estimate.natural), estimate.model.regimes.at_sharp_limit
    if parameter.field not in at_limit:
        return values
    return np.where(estimate.sharp[parameter.position[0] % len(estimate.sharp)], at_limit[parameter.field], values)
