"""Warnings that a bound, and not the data, decided an estimate. Each says what to do."""

import math

import jax
import numpy as np

from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.estimation.thresholds import fewest_rows
from jaxswitch.core.inference.threshold_sets import critical_value
from jaxswitch.data.periods import label
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.fitting import FAR_HIGHER
from jaxswitch.estimation.problem import options_of
from jaxswitch.models.stated import StatedModel

_NO_WEIGHT = 0.5  # rows

_RHO = "rho is on its bound: the error all but decides the regime, as with skewed errors. Try a transformed response."
_ON_BOUND = {
    ("log_gamma", -1): (
        "gamma is at the low end of its range: the change is so gentle that the regimes are extrapolations. "
        "Fix one regime's coefficients, or fit products with z and its powers instead."
    ),
    ("log_gamma", 1): "gamma is on its upper bound: the change is so fast that a Threshold model may do as well.",
    ("centres", -1): "A threshold is at the low end of its range: lower trim to let it go further.",
    ("centres", 1): "A threshold is at the high end of its range: lower trim to let it go further.",
    (
        "log_df",
        -1,
    ): "df is on its lower bound: the tails are at least as fat as Cauchy's. Look for repeated or wrong values.",
    ("dependence", -1): _RHO,
    ("dependence", 1): _RHO,
}


def sides_of(estimate: Estimate) -> dict[str, np.ndarray]:
    """For each of the model's arrays, which bound each entry touches."""
    sides = jax.tree.leaves_with_path(estimate.model.with_vector(estimate.active_bounds))
    return {path[-1].name: values for path, values in sides}


def touched(model: StatedModel, estimate: Estimate) -> list[str]:
    sides = sides_of(estimate)
    found = [note for (field, side), note in _ON_BOUND.items() if np.any(sides.get(field) == side)]
    core, gentle = estimate.model, _ON_BOUND["log_gamma", -1]
    if (
        model.kind == "smooth"
        and estimate.counts[-1] < _NO_WEIGHT
        and not core.has_fixed(core.mean)
        and gentle not in found
    ):
        found.append(gentle)  # the likelihood is flat there, and the climb stops short of the bound
    if estimate.status == Status.ON_VARIANCE_BOUND:
        lowest = np.nonzero(sides["log_sigma"])[0][:1].tolist() or [0]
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
    remedies += ["lower trim"] * bool(model.covariates)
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
    regimes, names = free.model.regimes, [fit.problem.design.covariates[i].name for i in fit.spec.covariates]
    z, values = names[regimes.variable.argmax()], regimes.thresholds  # ty: ignore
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
