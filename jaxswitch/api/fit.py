"""The fit that users receive. Its methods lead to tests, forecasts, pictures and files."""

import contextlib
import functools
import operator
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

import pandas as pd

from jaxswitch.core.estimation.decoding import decode
from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.runtime.batching import in_parallel
from jaxswitch.data.design import Design
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import FitWarning, InputError, true_or_false
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.fitting import estimate_of, unbounded_thresholds
from jaxswitch.estimation.notes import notes_on, warnings_of
from jaxswitch.estimation.problem import (
    Problem,
)
from jaxswitch.estimation.simulation import simulate_fit
from jaxswitch.estimation.storage import save
from jaxswitch.estimation.summary import fit_summary
from jaxswitch.forecasting.forecast import forecast
from jaxswitch.forecasting.impulses import ImpulseResponses, impulse_responses
from jaxswitch.forecasting.lags import multipliers_of
from jaxswitch.forecasting.plan import ForecastOptions
from jaxswitch.forecasting.results import Forecast
from jaxswitch.forecasting.stability import Stability, stability
from jaxswitch.inference import intervals
from jaxswitch.inference.causality import causality_test
from jaxswitch.inference.misspecification import check_fit
from jaxswitch.inference.quantities import Expressions
from jaxswitch.inference.restrictions import restriction_test
from jaxswitch.inference.results import TestResult, Tests
from jaxswitch.inference.tester import BootstrapKeywords, SharedKeywords, Simulation
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import Picture, Summarised, Text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _on_own_rows(options: Any) -> Simulation:
    if {"exclude", "weights"} & set(options):
        raise InputError("A fit's tests and intervals use its own rows: give exclude and weights to Model.fit.")
    return Simulation.of(options)


class Fit(FittedModel, Summarised):
    """One fitted model. Standard errors and regime probabilities are computed when first asked for."""

    def __repr__(self) -> str:
        return f"<Fit of {self.model.title!r}, {self.model.kind}: loglike {self.loglike:.4f}, nobs {self.nobs}>"

    def conf_int(
        self,
        of: Expressions | None = None,
        *,
        level: float = 0.95,
        method: Literal["delta", "profile", "bootstrap"] = "delta",
        cov: str = "hessian",
        **options: Unpack[BootstrapKeywords],
    ) -> pd.DataFrame:
        """Intervals for every parameter, or `of` expressions such as "x[1] - x[0]", or of a JAX function."""
        return intervals.conf_int(self.estimated, of, level, method, cov, _on_own_rows(options))

    def threshold_set(self, level: float = 0.95, *, which: int = 0, robust: bool = True) -> intervals.ThresholdSet:
        """Hansen's (2000) confidence set for threshold number `which`.

        `robust` allows heteroskedasticity, and for a break autocorrelation too.
        """
        return intervals.threshold_set(self.estimated, level, which, true_or_false("robust", robust))

    def wald_test(
        self, restriction: Expressions, *, cov: str = "sandwich", **options: Unpack[SharedKeywords]
    ) -> TestResult:
        """Test a restriction such as "duration[0] = duration[1]", or that a JAX function of the parameters is zero."""
        return restriction_test(*self._tested, restriction, cov, _on_own_rows(options))

    def granger_test(
        self,
        cause: str | Sequence[str],
        *,
        effect: str | None = None,
        regime: int | None = None,
        cov: str = "hc1",
        **options: Unpack[SharedKeywords],
    ) -> TestResult:
        """Test that every lag of `cause` has a zero coefficient, in one `regime` or in all."""
        return causality_test(*self._tested, cause, effect, regime, cov, _on_own_rows(options))

    @property
    def _tested(self) -> tuple[Problem, int, Estimate]:
        return self.estimated.problem, self.position, self.estimated.estimate

    def specification_tests(self, *, lags: int = 4, **options: Unpack[SharedKeywords]) -> Tests:
        """Hamilton's (1996) score tests, and checks of the quantile residuals up to `lags`."""
        return check_fit(self.estimated.problem, self.position, self.estimated.loglike, lags, _on_own_rows(options))

    @cached_property
    def notes(self) -> list[str]:
        """What a reader should know about this fit, in sentences."""
        return notes_on(self)

    def summary(self, cov: str = "hessian") -> Text:
        return fit_summary(self, cov)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The response, shaded by each regime's smoothed probability."""
        from jaxswitch.api.plots import plot_regimes

        return plot_regimes(self, ax)

    def plot_probabilities(
        self, ax: "Axes | None" = None, *, regime: int | None = None, kind: str = "smoothed", recessions: Any = None
    ) -> "Axes":
        """`kind` may be "filtered" or "predicted". `recessions` is a dated 0/1 series, or a column's name."""
        from jaxswitch.api.plots import plot_probabilities

        return plot_probabilities(self, ax, regime, kind, recessions)

    def plot_transition(self, ax: "Axes | None" = None, *, z: str | None = None) -> "Axes":
        """The regimes' probabilities or weights against z, with any other z at its mean; or else against age."""
        from jaxswitch.api.plots import plot_transition

        return plot_transition(self, ax, z)

    def plot_residuals(self, axes: Any = None, *, response: str | None = None) -> Any:
        """On four axes: the quantile residuals by date and against the normal, and their and their squares' ACF."""
        from jaxswitch.api.plots import plot_residuals

        return plot_residuals(self, axes, response)

    def save(self, path: str | os.PathLike) -> None:
        """To a .json file that `load` opens. It holds the columns of the data that the model reads."""
        save(self, path)

    def forecast(
        self,
        horizon: int = 1,
        data: Any = None,
        *,
        method: Literal["iterated", "direct", "two-step"] = "iterated",
        shocks: Literal["model", "normal", "resampled"] = "model",
        uncertainty: bool = False,
        levels: bool = False,
        x_lags: int = 1,
        paths: int = 10_000,
        seed: int = 0,
    ) -> Forecast:
        """The next `horizon` periods. `data` gives the later values of outside series that lags do not supply.

        "direct" fits a model for each step, and "two-step" forecasts outside series from `x_lags` of their own.
        `uncertainty` adds that of the parameters. `levels` forecasts y where the response is diff(y).
        """
        return forecast(
            self, ForecastOptions(horizon, method, paths, seed, x_lags, levels), data, shocks, uncertainty, refit=_refit
        )

    def multipliers(
        self, variable: str, horizon: int = 12, *, cov: str = "hessian", level: float = 0.95
    ) -> pd.DataFrame:
        """The dynamic, cumulative and long-run effects of a unit of an outside series, while each regime lasts."""
        return multipliers_of(self, variable, horizon, cov, level)

    def impulse_responses(
        self,
        horizon: int = 20,
        *,
        sizes: float | Sequence[float] = (-1, 1),
        shock: str | None = None,
        orthogonal: bool = False,
        levels: bool = False,
        level: float = 0.9,
        reps: int = 199,
        paths: int = 4000,
        seed: int = 0,
    ) -> ImpulseResponses:
        """The mean effect of errors of `sizes` standard deviations in the response `shock`, by the regime hit.

        `orthogonal` takes the shocks in the formula's order. Bands are from `reps` bootstrap refits.
        """
        return impulse_responses(self, horizon, sizes, shock, orthogonal, levels, level, reps, paths, seed)

    def stability(self, *, periods: int = 2000, paths: int = 200, seed: int = 0) -> Stability:
        """Each regime's largest root, and whether simulated paths diverge."""
        return stability(self, periods, paths, seed)

    def simulate(self, periods: int | None = None, *, seed: int = 0, data: Any = None) -> pd.DataFrame:
        """A new sample and its regimes, starting from the lags that the fitted sample started from.

        Outside series keep their fitted values, unless `data` gives a row of them for each period.
        """
        return simulate_fit(self, periods, seed, data)

    def _pictures(self) -> Iterator[Picture]:
        yield Picture("The series, shaded by regime" if self.model.k > 1 else "The series", self.plot)
        if self.core.regimes.is_latent:
            yield Picture("Regime probabilities", self.plot_probabilities, 2.8)
        if self.spec.searches_thresholds:
            for which in range(self.model.k - 1):
                yield Picture(f"Threshold {which} and its confidence set", self.threshold_set(which=which).plot)
        elif self.spec.covariates or self.core.regimes.ages > 1:
            yield Picture("What moves the regime", self.plot_transition)
        for name in self.responses if self.model.family_has("cdf") else ():
            yield Picture(f"Quantile residuals of {name}", functools.partial(self.plot_residuals, response=name), 6, 4)


def _compile_summary(problem: Problem) -> None:
    spec = problem.specs[0]
    with contextlib.suppress(Exception):  # the summary will meet any fault again
        derivatives.prepare(spec.batched(1), spec.select_columns(problem.block), problem.variance_ratio)  # ty: ignore
        decode.prepare(spec.template, spec.select_columns(problem.sample))  # ty: ignore


def fit_one(model: StatedModel, design: Design, seed: int, *search: Any, summarised: bool = False) -> Fit:
    """If it is to be `summarised`, those programs are compiled meanwhile."""
    problem = Problem([model], design)
    if summarised:
        threading.Thread(target=_compile_summary, args=[problem]).start()
    if problem.specs[0].searches_thresholds:  # its search takes one core, and the other looks beyond the trimmed range
        searches = [(estimate_of, problem, seed, *search), (unbounded_thresholds, problem, 0)]
        estimate, unbounded = in_parallel(operator.call, iter(searches))
    else:
        estimate, unbounded = estimate_of(problem, seed, *search), None
    fit = Fit(problem, 0, estimate, seed=seed)
    fit.unbounded = unbounded
    for doubt in warnings_of(fit):
        warnings.warn(doubt, FitWarning, stacklevel=3)
    return fit


def _refit(model: StatedModel, table: FrameTable, seed: int) -> Fit:
    return fit_one(model, model.design_for(table), seed)
