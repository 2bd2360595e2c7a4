"""Warnings that a bound, and not the data, decided an estimate. Each says what to do about it."""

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
from jaxswitch.estimation.options import estimator_options
from jaxswitch.models.stated import StatedModel


def _active_sides(estimate: Estimate) -> Switching:
    """Return the model with a flag for each parameter: -1 on its lower bound, 1 on its upper bound, and else 0."""
    return estimate.model.with_vector(estimate.active_bounds)


def _active_bound_messages(
    estimate: Estimate, texts: Callable[[AbstractPart], Mapping[tuple[str, int], str]]
) -> list[str]:
    """Return the messages whose bound is active. `texts(part)` gives a part's messages by (field, side)."""
    if not np.any(estimate.active_bounds):
        return []
    parts = _active_sides(estimate).parts
    return [
        text for part in parts for (name, side), text in texts(part).items() if np.any(part.arrays.get(name) == side)
    ]


def bound_notes(estimate: Estimate) -> list[str]:
    """Return the notes on active bounds that are too mild to be warnings."""
    return _active_bound_messages(estimate, lambda part: part.bound_notes)


def bound_warnings(model: StatedModel, estimate: Estimate) -> list[str]:
    """Return warnings about active bounds, including the variance bound, and about the regimes' weights."""
    messages = _active_bound_messages(estimate, lambda part: part.bound_warnings)
    core = estimate.model
    if not core.has_fixed(core.mean):
        messages += [text for text in core.regimes.weight_warnings(np.asarray(estimate.counts)) if text not in messages]
    if estimate.status == Status.ON_VARIANCE_BOUND:
        on_bound = np.nonzero(jax.tree.leaves(_active_sides(estimate).family)[0])[0]
        regime = int(on_bound[0]) if on_bound.size else 0
        messages.append(
            f"The variance of regime {regime} is on its bound, {model.least_variance_ratio:g} of the largest: "
            "lower variance_ratio if the regimes truly differ that much."
        )
    return messages


def higher_optimum_warning(model: StatedModel, estimate: Estimate) -> list[str]:
    """Return a warning if the bounds on a regime's size and variance ruled out a far higher optimum."""
    already_warned = estimate.status in (Status.EQUAL_REGIMES, Status.ON_VARIANCE_BOUND)
    if already_warned or not estimate.highest > estimate.loglik + FAR_HIGHER:
        return []
    remedies = [f"set {'repeated values, such as zero returns, or ' * model.has_garch}extreme rows aside with exclude"]
    if model.covariates:
        remedies.append("lower trim")
    if model.variance == "switching":
        remedies.insert(0, f"lower variance_ratio from {model.least_variance_ratio:g} if one regime is truly that calm")
    return [
        f"An optimum {estimate.highest - estimate.loglik:.0f} log-likelihood points higher was ruled out by the bounds "
        f"on a regime's size and variance: {', or '.join(remedies)}."
    ]


def better_threshold_warning(fit: FittedModel) -> list[str]:
    """Return a warning if `trim` or `variance_ratio` ruled out thresholds with a higher likelihood.

    It is given only if the estimate is on the edge of its range, or outside the better thresholds' 95% confidence set.
    """
    if (untrimmed := fit.unbounded) is None or untrimmed.status != Status.INTERIOR:
        return []
    options, gain = estimator_options(fit.problem.models, "single"), float(untrimmed.loglik - fit.estimate.loglik)
    fewest = fewest_rows(fit.core, np.asarray(fit.nobs), options.trim)
    inside_set = 2 * gain < critical_value(0.95) * (fit.model.k - 1)
    if gain < 1e-6 or (inside_set and fit.estimate.counts.min() > fewest):
        return []
    z = threshold_variable_of(fit.problem.design, fit.spec, untrimmed)
    values = np.ravel(untrimmed.natural.thresholds)  # ty: ignore
    where = f"{z} = {', '.join(f'{value:.6g}' for value in values)}"
    if z == "time" == fit.threshold_variable and fit.problem.index.dtype.kind == "M":
        where = f"a break after {', '.join(map(label, fit.dates_at(values)))}"
    if (smallest := untrimmed.counts.min()) < fewest:
        share = smallest / fit.nobs
        scale = 10 ** (1 - math.floor(math.log10(share)))  # to round the share down to two significant digits
        return [
            f"trim={options.trim:g} decided the threshold: it ruled out {where}, whose log-likelihood is {gain:.1f} "
            f"higher. Set trim={math.floor(share * scale) / scale:g} to allow a regime of {smallest:.0f} rows."
        ]
    if fit.model.variance != "switching" or fit.estimate.status == Status.ON_VARIANCE_BOUND:
        return []
    return [
        f"variance_ratio={options.variance_ratio:g} decided the threshold: it ruled out {where}, whose "
        f"log-likelihood is {gain:.1f} higher. Leave it unset to allow that."
    ]
