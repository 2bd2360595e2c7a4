"""Errors for a fit that breaks its model's own rules."""

import numpy as np

from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.errors import InputError
from jaxswitch.models.stated import StatedModel


def no_threshold_error(model: StatedModel) -> InputError:
    """Return the error for a model in which no allowed threshold leaves enough rows in every regime."""
    mechanism = model.mechanism
    assert mechanism is not None
    if mechanism.known is not None:
        at = np.squeeze(mechanism.known).tolist()
        return InputError(f"at={at!r} leaves a regime with too few values of {mechanism.z} to fit it.")
    return InputError(
        f"No threshold on {mechanism.z} leaves enough rows in every regime with trim={mechanism.trim}: "
        "it has too many equal values, or the sample is too short."
    )


def refuse_failed(model: StatedModel, estimate: Estimate) -> None:
    """Raise if one sample's fit has a threshold regime that is too small, or a likelihood that is not finite."""
    if model.k > 1 and estimate.model.regimes.is_observed and estimate.status == Status.COLLAPSED:
        raise no_threshold_error(model)
    if not np.isfinite(estimate.loglik):
        advice = "check log_density at its first values" if model.has_custom_family else "look for extreme values"
        if estimate.model.has_subclassed_part:
            advice = "check the family at its first values, and that rescaled(scale) gives the family of y / scale"
        raise InputError(f"The likelihood cannot be computed on these data: {advice}.")
