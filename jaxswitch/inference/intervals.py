"""Confidence intervals for a fit's parameters and functions of them, and confidence sets for its thresholds."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.core.estimation.decoding import quantile_residuals
from jaxswitch.core.estimation.settings import settings_for
from jaxswitch.core.inference import intervals, threshold_sets
from jaxswitch.core.inference.covariance import Covariance, uncertainty
from jaxswitch.core.inference.surface import likelihood_at
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.periods import label
from jaxswitch.errors import FitWarning, InputError, fraction, one_of, whole_number
from jaxswitch.estimation import parameters
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.options import estimator_options
from jaxswitch.inference.autocorrelation import sieve_for
from jaxswitch.inference.quantities import Expressions, Quantities, quantities_of
from jaxswitch.inference.refitting import refitted
from jaxswitch.inference.restrictions import refuse_thresholds
from jaxswitch.inference.tester import Simulation
from jaxswitch.report.text import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


METHODS = ("delta", "profile", "bootstrap")


@dataclass(frozen=True, repr=False, eq=False)
class ThresholdSet:
    """A confidence set for a threshold: the values that a likelihood-ratio test does not reject. It may have gaps.

    Attributes:
        estimate: The estimated threshold.
        level: The confidence level.
        profile: A frame indexed by the values of z. Its column `lr` is the likelihood ratio of any threshold from
            that value up to, but not including, the value in its column `next`.
        critical: The critical value, with `scale` applied.
        scale: The factor on the critical value for heteroskedasticity and, for a break, autocorrelation.
        dates: For a break, the dates in the set, each being the last before the break. Otherwise None.
        variable: The name of the threshold variable.

    References:
        Hansen (2000), "Sample splitting and threshold estimation", Econometrica.
    """

    estimate: float
    level: float
    profile: pd.DataFrame
    critical: float
    scale: float
    dates: pd.Index | None = None
    variable: str | None = None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the likelihood ratio against the threshold, with the set shaded.

        Args:
            ax: The matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from jaxswitch.inference.plots import plot_profile

        return plot_profile(self.profile, self.critical, self.pieces, self.level, self.variable, ax)

    @property
    def pieces(self) -> list[tuple[float, float]]:
        """The disjoint intervals that make up the set. Each includes its lower end but not its upper one."""
        inside = np.diff((self.profile.lr <= self.critical).to_numpy(int), prepend=0, append=0)
        starts, ends = self.profile.index[inside[:-1] > 0], self.profile["next"][inside[1:] < 0]
        return list(zip(map(float, starts), map(float, ends)))

    @property
    def interval(self) -> tuple[float, float]:
        """The smallest interval that covers the set."""
        return self.pieces[0][0], self.pieces[-1][1]

    def __repr__(self) -> str:
        pieces = listed([f"[{low:.6g}, {high:.6g})" for low, high in self.pieces])
        dates = "" if self.dates is None else f": a break after {label(self.dates[0])} to {label(self.dates[-1])}"
        return f"Threshold {self.estimate:.6g}, {100 * self.level:g}% set {pieces}{dates}"


def threshold_set(fit: FittedModel, level: float, which: int, robust: bool) -> ThresholdSet:
    """The confidence set for threshold number `which`, with the others fixed at their estimates."""
    regimes, problem = fit.core.regimes, fit.problem
    if not fit.spec.searches_thresholds:
        raise InputError("threshold_set needs a Threshold model whose threshold was estimated.")
    level, which = fraction("level", level), whole_number("which", which, 0, fit.model.k - 2)
    settings = settings_for(fit.core, problem.length, estimator_options([fit.model], "single"))
    likelihoods = threshold_sets.profile(
        index_batch(fit.core, None), fit.spec.select_columns(problem.block), settings, np.asarray(which)
    )
    ratios = 2 * (fit.loglike - likelihoods.loglik)
    if fit.model.variance == "common" and fit.core.family.is_normal and not fit.core.mean.responses:
        free = fit.nobs * fit.free_share
        ratios = free * np.expm1(ratios / free)
    values, fitted = np.asarray(likelihoods.values), ~np.isnan(ratios[:-1])
    profile = pd.DataFrame(
        np.column_stack([ratios[:-1], values[1:]])[fitted],
        pd.Index(values[:-1][fitted], name="threshold"),
        ["lr", "next"],
    )
    estimate, scale = float(np.asarray(fit.natural.thresholds)[which]), 1.0
    if robust and fit.model.family_has("cdf"):
        observed = fit.sample.mask > 0
        x, z = (np.asarray(columns)[observed] for columns in fit.sample[1:3])
        gaps = x @ np.diff(fit.natural.coefficients[which : which + 2], axis=0)[0]
        shocks = quantile_residuals(fit.core, fit.spec.select_columns(problem.sample))[: problem.length][observed]
        gaps, shocks = (np.reshape(array, (len(x), -1)) for array in (gaps, shocks))
        scale = threshold_sets.robust_scale(z[:, regimes.chosen_covariate], estimate, gaps, shocks)
        sieve = sieve_for(problem, None, fit.spec, fit.spec)
        if sieve is not None and sieve.autocorrelated[0]:
            scale *= float(sieve.inflation[0])
    critical = scale * threshold_sets.critical_value(level)
    dates = fit.dates_at(profile.index[profile.lr <= critical]) if fit.threshold_variable == "time" else None
    return ThresholdSet(estimate, level, profile, critical, scale, dates, fit.threshold_variable)


def _profile_limits(fit: FittedModel, quantities: Quantities, usable: np.ndarray, level: float) -> np.ndarray:
    model, sample = index_batch(fit.core, None), fit.spec.select_columns(fit.problem.block)
    ratio = fit.problem.variance_ratio

    def evaluate(point: np.ndarray) -> intervals.ProfilePoint:
        likelihood = likelihood_at(model, sample, ratio, point[:, None])
        values, gradients = quantities.at(likelihood.natural)
        slopes = quantities.slopes(gradients, likelihood.slopes)
        return intervals.ProfilePoint(
            float(likelihood.loglik[0]), np.asarray(likelihood.gradient)[:, 0], values[0], slopes[0]
        )

    covariance = uncertainty(fit.derivatives, Covariance("hessian")).covariance[0]
    return intervals.profile_limits(evaluate, np.asarray(fit.derivatives.point)[:, 0], covariance, usable, level)


def _bootstrap_limits(
    fit: FittedModel, quantities: Quantities, values: np.ndarray, level: float, simulation: Simulation
) -> np.ndarray:
    simulation.require_level((1 - level) / 2)
    drawn, notes = refitted(fit, simulation, lambda refit: quantities.at(refit.natural)[0].T, len(values))
    if failed := min(int(simulated.failed[0]) for simulated in drawn):
        notes.append(f"{failed} of {simulation.reps} draws failed or exploded, and widen the intervals.")
    for note in notes:
        warnings.warn(note, FitWarning, stacklevel=4)
    limits = [intervals.percentile_limits(value, simulated.draws[0], level) for value, simulated in zip(values, drawn)]
    return np.array(limits)


def conf_int(
    fit: FittedModel, written: Expressions | None, level: float, method: str, cov: str | None, simulation: Simulation
) -> pd.DataFrame:
    """A frame of `estimate`, `se`, `lower` and `upper` for the `written` quantities, or if None for every parameter.

    An estimated threshold's limits are those of its confidence set.
    """
    level, method = fraction("level", level), one_of("method", method, METHODS)
    entries, regular = parameters.nameable(fit.problem.design, fit.spec), [e.name for e in fit.entries if e.field]
    quantities = quantities_of(regular if written is None else written, entries)
    values, gradients = quantities.at(index_batch(fit.natural, None))
    if written is not None:
        refuse_thresholds(fit.problem, fit.position, quantities, gradients)
    slopes = quantities.slopes(gradients, fit.derivatives.natural)
    kind = fit.problem.covariance(cov)
    values, errors = values[0], np.sqrt(np.diag(fit.covariance_of(slopes, kind)))
    if method == "delta":
        limits = values[:, None] + scipy.special.stdtrit(kind.df, 0.5 + level / 2) * np.outer(errors, [-1, 1])
    elif method == "profile":
        limits = _profile_limits(fit, quantities, np.isfinite(errors), level)
    else:
        limits = _bootstrap_limits(fit, quantities, values, level, simulation)
        limits = np.where(np.isfinite(errors)[:, None], limits, np.nan)
    columns = ["estimate", "se", "lower", "upper"]
    frame = pd.DataFrame(np.column_stack([values, errors, limits]), quantities.labels if written else regular, columns)
    if written is not None:
        return frame
    frame = frame.reindex(fit.params.index).assign(estimate=fit.params)
    for entry in fit.entries:
        if entry.field == "thresholds" and fit.spec.searches_thresholds:
            frame.loc[entry.name, ["lower", "upper"]] = threshold_set(fit, level, entry.position[0], True).interval
    return frame
