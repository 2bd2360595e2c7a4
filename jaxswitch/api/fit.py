"""The fit that users receive, with its methods for tests, forecasts, plots and saving."""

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
from jaxswitch.estimation.fitting import estimate_single, unbounded_thresholds
from jaxswitch.estimation.notes import notes_on, warnings_of
from jaxswitch.estimation.panel import PanelProblem, problem_of
from jaxswitch.estimation.problem import Problem
from jaxswitch.estimation.simulation import simulate_fit, simulate_panel
from jaxswitch.estimation.storage import save
from jaxswitch.estimation.summary import fit_summary
from jaxswitch.forecasting.forecast import forecast
from jaxswitch.forecasting.impulses import ImpulseResponses, impulse_responses
from jaxswitch.forecasting.lags import multipliers_of
from jaxswitch.forecasting.plan import ForecastOptions
from jaxswitch.forecasting.stability import Stability, stability
from jaxswitch.forecasting.units import panel_forecasts
from jaxswitch.inference import intervals
from jaxswitch.inference.causality import causality_test
from jaxswitch.inference.misspecification import check_fit
from jaxswitch.inference.quantities import Expressions
from jaxswitch.inference.restrictions import restriction_test
from jaxswitch.inference.results import TestResult, Tests
from jaxswitch.inference.tester import BootstrapKeywords, SharedKeywords, Simulation
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.progress import compile_progress
from jaxswitch.report.text import Picture, Summarised, Text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _simulation_options(options: Any) -> Simulation:
    """Check the options of a test or interval on a fit, which may not change its rows or weights."""
    if {"exclude", "weights", "by"} & set(options):
        raise InputError("A fit's tests and intervals use its own rows: give exclude and weights to Model.fit.")
    return Simulation.of(options)


class Fit(FittedModel, Summarised):
    """A model fitted to one sample, as `Model.fit` and `load` return it.

    Standard errors and regime probabilities are computed when they are first asked for.

    Attributes:
        model: The `Model` that was fitted.
        nobs: The number of observations in the likelihood.
        converged: Whether the optimiser converged.
        starts: The number of starts that the search used.
        starts_agreed: The number of starts that reached this optimum.
        seed: The seed of the random starts.
    """

    def __repr__(self) -> str:
        return f"<Fit of {self.model.title!r}, {self.model.kind}: loglike {self.loglike:.4f}, nobs {self.nobs}>"

    def conf_int(
        self,
        of: Expressions | None = None,
        *,
        level: float = 0.95,
        method: Literal["delta", "profile", "bootstrap"] = "delta",
        cov: str | None = None,
        **options: Unpack[BootstrapKeywords],
    ) -> pd.DataFrame:
        """Compute confidence intervals for the parameters, or for functions of them.

        Args:
            of: Expressions in the names of `params`, such as "x[1] - x[0]", or a JAX function of a dict of the
                parameters. By default, every parameter.
            level: The confidence level.
            method: "delta" for the delta method, "profile" to invert the likelihood-ratio test, or "bootstrap" for
                bias-corrected percentiles of refits.
            cov: The covariance estimator, as for `covariance`.
            **options: The bootstrap's `reps`, `seed`, `draws`, `starts` and `progress`, which `lr_test` describes.

        Returns:
            A frame with the columns `estimate`, `se`, `lower` and `upper`. An estimated threshold's limits span its
            `threshold_set`. A parameter that is on a bound or not identified has no interval.
        """
        return intervals.conf_int(self.estimated, of, level, method, cov, _simulation_options(options))

    def threshold_set(self, level: float = 0.95, *, which: int = 0, robust: bool = True) -> intervals.ThresholdSet:
        """Compute the confidence set for an estimated threshold, by inverting the likelihood ratio.

        Args:
            level: The confidence level.
            which: The number of the threshold, from 0. The others are fixed at their estimates.
            robust: Whether to allow for heteroskedasticity, and for a structural break autocorrelation too.

        Returns:
            A `ThresholdSet`, which may have gaps.

        References:
            Hansen (2000), "Sample splitting and threshold estimation", Econometrica.
        """
        return intervals.threshold_set(self.estimated, level, which, true_or_false("robust", robust))

    def wald_test(
        self, restriction: Expressions, *, cov: str | None = None, **options: Unpack[SharedKeywords]
    ) -> TestResult:
        """Test restrictions on the parameters by their Wald statistic.

        Args:
            restriction: Equations in the names of `params`, such as "duration[0] = duration[1]", or a JAX function of a
                dict of the parameters that is zero under the null.
            cov: The covariance estimator, as for `covariance`.
            **options: The options that all tests share, which `lr_test` describes. `exclude` and `weights` are refused,
                as the test uses the rows and weights of the fit.

        Returns:
            A `TestResult`, whose p-value is simulated from the nearest model that meets the restriction.
        """
        return restriction_test(*self._test_inputs, restriction, cov, _simulation_options(options))

    def granger_test(
        self,
        cause: str | Sequence[str],
        *,
        effect: str | None = None,
        regime: int | None = None,
        cov: str = "hc1",
        **options: Unpack[SharedKeywords],
    ) -> TestResult:
        """Test for Granger causality: that every lag of `cause` has a zero coefficient.

        Args:
            cause: The name of a series, or several names to test jointly.
            effect: With several responses, the one whose equation is tested. By default, all but `cause`.
            regime: The regime in which the coefficients are tested. By default, all of them.
            cov: The covariance estimator, as for `covariance`.
            **options: The options that all tests share, which `lr_test` describes. `exclude` and `weights` are refused,
                as the test uses the rows and weights of the fit.

        Returns:
            A `TestResult` whose statistic is the Wald statistic over the number of restrictions.

        References:
            Granger (1969), "Investigating causal relations by econometric models and cross-spectral methods",
            Econometrica.
        """
        self.problem.require_series("granger_test")
        return causality_test(*self._test_inputs, cause, effect, regime, cov, _simulation_options(options))

    @property
    def _is_panel(self) -> bool:
        return isinstance(self.problem, PanelProblem)

    @property
    def _test_inputs(self) -> tuple[Problem, int, Estimate]:
        return self.estimated.problem, self.position, self.estimated.estimate

    def specification_tests(self, *, lags: int = 4, **options: Unpack[SharedKeywords]) -> Tests:
        """Test the model's specification, by Hamilton's score tests and checks of the quantile residuals.

        Args:
            lags: The number of lags in the checks of the quantile residuals.
            **options: The options that all tests share, which `lr_test` describes. `exclude` and `weights` are refused,
                as the test uses the rows and weights of the fit.

        Returns:
            A `Tests`, with one result for each check.

        References:
            Hamilton (1996), "Specification testing in Markov-switching time-series models", Journal of Econometrics.
        """
        self.problem.require_series("specification_tests")
        return check_fit(
            self.estimated.problem, self.position, self.estimated.loglike, lags, _simulation_options(options)
        )

    @cached_property
    def notes(self) -> list[str]:
        """Sentences on what a reader should know about this fit, including its warnings."""
        return notes_on(self)

    def summary(self, cov: str | None = None) -> Text:
        """Describe the fit: its equations, estimates, standard errors, regimes and notes.

        Args:
            cov: The covariance estimator, as for `covariance`.

        Returns:
            Printable text.
        """
        return fit_summary(self, cov)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the responses over time, shaded by each regime's smoothed probability.

        A panel shows each unit's regime in each period, and a cross-section its responses as points.

        Args:
            ax: The Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from jaxswitch.api.plots import plot_regimes

        return plot_regimes(self, ax)

    def plot_probabilities(
        self, ax: "Axes | None" = None, *, regime: int | None = None, kind: str = "smoothed", recessions: Any = None
    ) -> "Axes":
        """Plot the regime probabilities over time. For a panel, they are averaged over the units.

        Args:
            ax: The Matplotlib axes to draw on. By default a new figure is made.
            regime: The one regime to show. By default, regime 0 if there are two, and otherwise all.
            kind: "smoothed", "filtered" or "predicted".
            recessions: The periods to shade: a dated series of zeros and ones, or the name of such a column of the
                data.

        Returns:
            The axes.
        """
        from jaxswitch.api.plots import plot_probabilities

        return plot_probabilities(self, ax, regime, kind, recessions)

    def plot_transition(self, ax: "Axes | None" = None, *, z: str | None = None) -> "Axes":
        """Plot the transition probabilities or regime weights against z.

        For a model with duration dependence and no z, plot the probability of staying against the time spent in the
        regime.

        Args:
            ax: The Matplotlib axes to draw on. By default a new figure is made.
            z: The covariate on the horizontal axis, if there are several. The others are at their means.

        Returns:
            The axes.
        """
        from jaxswitch.api.plots import plot_transition

        return plot_transition(self, ax, z)

    def plot_residuals(self, axes: Any = None, *, response: str | None = None) -> Any:
        """Plot the quantile residuals by date and against the normal, with their ACF and that of their squares.

        Args:
            axes: Four Matplotlib axes to draw on. By default a new figure is made.
            response: The name of the response to show, if there are several.

        Returns:
            The four axes.
        """
        from jaxswitch.api.plots import plot_residuals

        self.problem.require_series("plot_residuals")
        return plot_residuals(self, axes, response)

    def save(self, path: str | os.PathLike) -> None:
        """Write the fit to a JSON file that `load` opens. The file includes the data columns that the model reads.

        Args:
            path: The file's path, which ends in .json. An existing file is replaced.
        """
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
    ) -> Any:
        """Forecast the responses and the regimes in the periods after the sample.

        Args:
            horizon: The number of periods to forecast.
            data: The future values of exogenous variables that lags do not supply, as a frame or a dict of columns.
            method: "iterated" runs the model forward, and "direct" fits a model for each step. "two-step" first
                forecasts the exogenous variables from their own lags, and then iterates.
            shocks: "model" draws errors from the model's family, and "resampled" from its residuals. "normal" is the
                same as "model", but is only for a Gaussian model.
            uncertainty: Whether to include the uncertainty of the parameters, from bootstrap refits.
            levels: Whether to forecast y where the response is diff(y).
            x_lags: The number of lags from which "two-step" forecasts each exogenous variable.
            paths: The number of simulated paths.
            seed: The seed of the simulation.

        Returns:
            A `Forecast`, which holds the predictive distribution at each date. For a panel, a `Forecasts` with one for
            each unit; `data` is then a long frame.
        """
        plan = ForecastOptions(horizon, method, paths, seed, x_lags, levels)
        if self._is_panel:
            return panel_forecasts(self, plan, data, shocks, uncertainty)
        return forecast(self, plan, data, shocks, uncertainty, refit=_refit)

    def multipliers(
        self, variable: str, horizon: int = 12, *, cov: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Compute the dynamic, cumulative and long-run effects of one unit of an exogenous variable.

        Each regime's multipliers assume that the regime lasts for ever.

        Args:
            variable: The name of the exogenous variable.
            horizon: The longest lag at which to give the effect.
            cov: The covariance estimator, as for `covariance`.
            level: The confidence level of the intervals.

        Returns:
            A frame of the multipliers, with delta-method standard errors and intervals. An unstable regime has no
            long-run multiplier.
        """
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
        """Simulate generalised impulse responses: the mean effect of a shock, by the regime in which it occurs.

        Args:
            horizon: The number of periods after the shock.
            sizes: The sizes of the shocks, in standard deviations of the starting regime's error.
            shock: The response whose error is shocked. By default, the first.
            orthogonal: Whether to use Cholesky shocks, in the formula's order.
            levels: Whether to give the effect on y where the response is diff(y).
            level: The confidence level of the bands.
            reps: The number of bootstrap refits for the bands. With 0 there are no bands.
            paths: The number of simulated paths.
            seed: The seed of the paths and the bootstrap.

        Returns:
            An `ImpulseResponses`.

        References:
            Koop, Pesaran and Potter (1996), "Impulse response analysis in nonlinear multivariate models", Journal of
            Econometrics.
        """
        self.problem.require_series("impulse_responses")
        return impulse_responses(self, horizon, sizes, shock, orthogonal, levels, level, reps, paths, seed)

    def stability(self, *, periods: int = 2000, paths: int = 200, seed: int = 0) -> Stability:
        """Check stability, from each regime's largest root and from whether simulated paths diverge.

        Args:
            periods: The length of each path.
            paths: The number of paths, which start from dates in the sample.
            seed: The seed of the simulation.

        Returns:
            A `Stability`, with the verdict and its reasons.
        """
        self.problem.require_series("stability")
        return stability(self, periods, paths, seed)

    def simulate(self, periods: int | None = None, *, seed: int = 0, data: Any = None) -> pd.DataFrame:
        """Simulate a new sample and its regimes, from the same initial lags as the fitted sample.

        Args:
            periods: The number of periods. By default, that of the fitted sample, or of `data` if it is given.
            seed: The seed of the simulation.
            data: Values of the exogenous variables, with a row for each period. By default they keep their values in
                the fitted sample.

        Returns:
            A frame of the responses, the exogenous variables and `regime`, with a row for each period. A panel keeps
            its rows and exogenous variables, and gets its responses and `regime`.
        """
        return (simulate_panel if self._is_panel else simulate_fit)(self, periods, seed, data)

    def _pictures(self) -> Iterator[Picture]:
        yield Picture("The series, shaded by regime" if self.model.k > 1 else "The series", self.plot)
        if self.core.regimes.is_latent:
            yield Picture("Regime probabilities", self.plot_probabilities, 2.8)
        if self.spec.searches_thresholds:
            for which in range(self.model.k - 1):
                yield Picture(f"Threshold {which} and its confidence set", self.threshold_set(which=which).plot)
        elif self.spec.covariates or self.core.regimes.ages > 1:
            yield Picture("What drives the transitions", self.plot_transition)
        if self.model.family_has("cdf") and not self._is_panel:
            for name in self.responses:
                plot = functools.partial(self.plot_residuals, response=name)
                yield Picture(f"Quantile residuals of {name}", plot, 6, 4)


def _compile_summary(problem: Problem) -> None:
    """Compile the derivatives and regime probabilities that a summary needs."""
    spec = problem.specs[0]
    with contextlib.suppress(Exception):  # the summary itself will raise any error again
        derivatives.prepare(spec.batched(1), spec.select_columns(problem.block), problem.variance_ratio)  # ty: ignore
        decode.prepare(spec.template, spec.select_columns(problem.sample))  # ty: ignore


def fit_one(model: StatedModel, design: Design, seed: int, *search: Any, summarised: bool = False) -> Fit:
    """Fit one sample and issue its warnings. `search` is the starts, method and steps.

    With `summarised`, the functions that a summary needs are compiled in another thread during the fit.
    """
    problem = problem_of([model], design)
    if summarised:
        threading.Thread(target=_compile_summary, args=[problem]).start()
    with compile_progress(True):
        if problem.specs[0].searches_thresholds:
            # The search takes one core, so the other runs the untrimmed search that the warnings need.
            searches = [(estimate_single, problem, seed, *search), (unbounded_thresholds, problem, 0)]
            estimate, unbounded = in_parallel(operator.call, iter(searches))
        else:
            estimate, unbounded = estimate_single(problem, seed, *search), None
    fit = Fit(problem, 0, estimate, seed=seed)
    fit.unbounded = unbounded
    for message in warnings_of(fit):
        warnings.warn(message, FitWarning, stacklevel=3)
    return fit


def _refit(model: StatedModel, table: FrameTable, seed: int) -> Fit:
    return fit_one(model, model.design_for(table), seed)
