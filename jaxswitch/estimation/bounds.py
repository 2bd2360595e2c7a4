"""Warnings that a bound, and not the data, decided an estimate. Each says what to do."""

import math
from collections.abc import Callable, Mapping

import jax
import numpy as np

from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.estimation.thresholds import fewest_rows
from jaxswitch.core.inference.threshold_sets import critical_value
from jaxswitch.core.models.base import AbstractPart
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.periods import label
from jaxswitch.estimation.fitted import FittedModel, threshold_variable_of
from jaxswitch.estimation.fitting import FAR_HIGHER
from jaxswitch.estimation.problem import options_of
from jaxswitch.models.stated import StatedModel


def _sides(estimate: Estimate) -> Switching:
    """A model of flags: -1 for a parameter on its lower bound, 1 on its upper one, and else 0."""
    return estimate.model.with_vector(estimate.active_bounds)


def _for_active_bounds(estimate: Estimate, texts: Callable[[AbstractPart], Mapping[tuple[str, int], str]]) -> list[str]:
    """Those of each part's `texts` whose bound is active."""
    parts = _sides(estimate).parts
    return [text for part in parts for (name, side), text in texts(part).items() if np.any(part.arrays[name] == side)]


def bound_notes(estimate: Estimate) -> list[str]:
    return _for_active_bounds(estimate, lambda part: part.bound_notes)


def bound_warnings(model: StatedModel, estimate: Estimate) -> list[str]:
    found, core = _for_active_bounds(estimate, lambda part: part.bound_warnings), estimate.model
    if not core.has_fixed(core.mean):
        found += [text for text in core.regimes.weight_warnings(np.asarray(estimate.counts)) if text not in found]
    if estimate.status == Status.ON_VARIANCE_BOUND:
        lowest = np.nonzero(jax.tree.leaves(_sides(estimate).family)[0])[0][:1].tolist() or [0]
        found.append(
            f"The variance of regime {lowest[0]} is on its bound, {model.least_variance_ratio:g} of the largest: "
            "lower variance_ratio if the regimes truly differ that much."
        )
    return found


def far_higher(model: StatedModel, estimate: Estimate) -> list[str]:
    """An optimum that a latent model may not take."""
    if not estimate.highest > estimate.loglik + FAR_HIGHER or estimate.status in (
        Status.EQUAL_REGIMES,
        Status.ON_VARIANCE_BOUND,
    ):
        return []
    remedies = ["set extreme rows aside with exclude"]
    if model.covariates:
        remedies.append("lower trim")
    if model.variance == "switching":
        remedies.insert(0, f"lower variance_ratio from {model.least_variance_ratio:g} if one regime is truly that calm")
    return [
        f"An optimum {estimate.highest - estimate.loglik:.0f} log-likelihood points higher was ruled out by the bounds "
        f"on a regime's size and variance: {', or '.join(remedies)}."
    ]


def ruled_out(fit: FittedModel) -> list[str]:
    """Better thresholds, if the estimate sits on the edge of its range or lies outside their 95% confidence set."""
    if (free := fit.unbounded) is None or free.status != Status.INTERIOR:
        return []
    options, gain = options_of(fit.problem.models, "single"), float(free.loglik - fit.estimate.loglik)
    fewest = fewest_rows(fit.core, np.asarray(fit.nobs), options.trim)
    if gain < 1e-6 or (2 * gain < critical_value(0.95) * (fit.model.k - 1) and fit.estimate.counts.min() > fewest):
        return []
    z, values = threshold_variable_of(fit.problem.design, fit.spec, free), np.ravel(free.natural.thresholds)  # ty: ignore
    where = f"{z} = {', '.join(f'{value:.6g}' for value in values)}"
    if z == "time" == fit.threshold_variable and fit.problem.index.dtype.kind == "M":
        where = f"a break after {', '.join(map(label, fit.dates_at(values)))}"
    if (smallest := free.counts.min()) < fewest:
        scale = 10 ** (1 - math.floor(math.log10(share := smallest / fit.nobs)))
        return [
            f"trim={options.trim:g} decided the threshold: it ruled out {where}, whose log-likelihood is {gain:.1f} "
            f"higher. Set trim={math.floor(share * scale) / scale:g} to allow a regime of {smallest:.0f} rows."
        ]
    if fit.model.variance == "common" or fit.estimate.status == Status.ON_VARIANCE_BOUND:
        return []
    return [
        f"variance_ratio={options.variance_ratio:g} decided the threshold: it ruled out {where}, whose "
        f"log-likelihood is {gain:.1f} higher. Leave it unset to allow that."
    ]
