"""A design's parameters, from their names to the arrays of its model."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import scipy.special

from jaxswitch.api.model import Model
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.regimes.latent.process import LatentRegimes
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import Design
from jaxswitch.errors import InputError
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import absent_entries, is_fixed, placed, with_values
from jaxswitch.estimation.parameters import Parameter
from jaxswitch.report.text import listed

_NEVER = -700.0  # the log odds of a probability of zero


def _logits(probabilities: np.ndarray, what: str) -> np.ndarray:
    """For rows in which one NaN stands for the rest."""
    rest = 1 - np.nansum(probabilities, axis=-1, keepdims=True)
    probabilities = np.where(np.isnan(probabilities), rest, probabilities)
    if (probabilities < -1e-12).any():
        raise InputError(f"The {what} probabilities must not be negative, nor sum to more than 1.")
    logs = np.log(probabilities, out=np.full(probabilities.shape, _NEVER), where=probabilities > 0)
    return logs[..., 1:] - logs[..., :1]


def _filled(blank: np.ndarray, values: Mapping[Parameter, float], field: str) -> np.ndarray:
    for entry in [entry for entry in values if entry.field == field]:
        blank[entry.position] = values[entry]
    return blank


def _latent(rule: LatentRegimes, values: Mapping[Parameter, float]) -> LatentRegimes:
    if any(entry.field == "probabilities" for entry in values):
        index = _logits(_filled(rule.given, values, "probabilities"), "transition")
        if rule.link == "probit":  # which, without z, only two endogenous regimes have
            index = np.clip(scipy.special.ndtri(scipy.special.expit(index)), -40, 40)
        rule = dataclasses.replace(rule, index=index[:, :, None])
    if rule.initial_logits is not None:
        rule = dataclasses.replace(
            rule, initial_logits=_logits(_filled(np.full(rule.k, np.nan), values, "initial"), "initial")
        )
    if rule.fixed_probabilities and (rule.uses_z or rule.ages > 1):
        line = _filled(np.zeros(rule.index.shape), values, "line")
        rule = dataclasses.replace(rule, index=line)
    return rule


def _with_covariances(family: Gaussian, values: Mapping[Parameter, float]) -> Gaussian:
    regimes, size = family.log_sigma.shape
    matrices = _filled(np.zeros((regimes, size, size)), values, "covariances")
    variances = _filled(np.zeros((regimes, size)), values, "variances")
    try:
        roots = np.linalg.cholesky(matrices + matrices.mT + variances[:, None] * np.eye(size))
    except np.linalg.LinAlgError:
        raise InputError("The variances and covariances must make a positive definite matrix.") from None
    sigma = np.diagonal(roots, axis1=1, axis2=2)
    lower = np.linalg.inv(roots / sigma[:, None])[:, *np.tril_indices(size, -1)]
    return dataclasses.replace(family, log_sigma=np.log(sigma), lower=lower)


def _as_lines(spec: Specification, design: Design, values: dict[Parameter, float]) -> dict[Parameter, float]:
    """With any threshold and sigma_z of a latent rule restated as its intercept and slope."""
    if not isinstance(rule := spec.template.regimes, LatentRegimes):
        return values
    for row in range(rule.rows):
        restated = parameters.as_threshold(spec, row)
        if restated and all(entry in values for entry in restated):
            *threshold, sigma = (values.pop(entry) for entry in restated)
            if sigma == 0:
                raise InputError("With sigma_z = 0 the model is a Threshold: state it as one.")
            line = [-threshold[0] / sigma, 1 / sigma] if threshold else [1 / sigma]
            values |= dict(zip(parameters.lines(design, spec, row), line))
    return values


def truth_of(
    model: Model, design: Design, spec: Specification, params: Mapping[str, float]
) -> tuple[Switching, dict[str, float]]:
    """The model with these parameters, and each of them by its own name."""
    template, entries = spec.template, parameters.with_thresholds(design, spec)
    if spec.kind in ("threshold", "smooth") and len(spec.covariates) > 1:
        raise InputError("A design's threshold or transition needs one z, not candidates.")
    values = {entry: value for name, value in params.items() for entry in parameters.named(name, entries, "params")}
    named, values = {entry.name: value for entry, value in values.items()}, _as_lines(spec, design, values)
    wanted = [
        e
        for e in parameters.estimated(design, spec)
        if not is_fixed(e, template) and e not in absent_entries(model, design, spec)
    ]
    if missing := [entry.name for entry in wanted if entry not in values]:
        raise InputError(f"params lacks {listed(missing)}.")
    if extra := [entry.name for entry in values if entry not in wanted]:
        raise InputError(f"params gives {listed(extra)}, which the model fixes or other parameters imply.")

    template = with_values(template, placed(template, values))
    rule, family = template.regimes, template.family
    if isinstance(rule, LatentRegimes):
        rule = _latent(rule, values)
    elif isinstance(rule, ThresholdRegimes) and not rule.known:
        rule = dataclasses.replace(rule, thresholds=_filled(np.zeros(rule.k - 1), values, "thresholds"))
        if (np.diff(rule.thresholds) <= 0).any():
            raise InputError("The thresholds must ascend.")
    if isinstance(family, Gaussian) and family.responses:
        family = _with_covariances(family, values)
    return template.replace(regimes=rule, family=family), named
