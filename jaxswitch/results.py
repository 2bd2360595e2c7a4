"""A fitted model, with names and dates attached."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

import jax
import numpy as np
import pandas as pd

from jaxswitch.assembly import absent_entries
from jaxswitch.display import parameters
from jaxswitch.display.text import Summarised, Text
from jaxswitch.errors import InputError, true_or_false
from jaxswitch.estimation.decoding import Decoded, decode, quantile_residuals, staying
from jaxswitch.estimation.derivatives import Derivatives, derivatives
from jaxswitch.estimation.nodes import Node
from jaxswitch.estimation.settings import Estimate
from jaxswitch.forecasting.forecast import forecast
from jaxswitch.forecasting.impulses import ImpulseResponses, impulse_responses
from jaxswitch.forecasting.lags import multipliers_of
from jaxswitch.forecasting.plan import Plan
from jaxswitch.forecasting.results import Forecast
from jaxswitch.forecasting.stability import Stability, stability
from jaxswitch.frames.design import Design
from jaxswitch.frames.later import with_later
from jaxswitch.hypotheses import intervals
from jaxswitch.hypotheses.causality import causality_test
from jaxswitch.hypotheses.quantities import Written
from jaxswitch.hypotheses.restrictions import restriction_test
from jaxswitch.hypotheses.results import TestResult, Tests
from jaxswitch.hypotheses.specification import check_fit
from jaxswitch.hypotheses.tester import Drawing, Simulating, Simulation
from jaxswitch.inference.covariance import Covariance, uncertainty
from jaxswitch.inference.identification import alike_regimes
from jaxswitch.numerics.vectors import lane
from jaxswitch.parts.cuts import Cuts
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.natural import Natural
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.simulate import Feedback
from jaxswitch.parts.switching import Switching
from jaxswitch.problem import Problem, checked_covariance
from jaxswitch.report.bounds import unbounded_thresholds
from jaxswitch.report.notes import notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def criteria(loglike: Any, nparams: Any, nobs: Any) -> tuple[Any, Any, Any]:
    """Akaike's, the Bayesian, and Hannan and Quinn's."""
    return tuple(penalty * nparams - 2 * loglike for penalty in (2, np.log(nobs), 2 * np.log(np.log(nobs))))


def threshold_variable_of(design: Design, node: Node, estimate: Estimate) -> Any:
    if node.kind not in ("threshold", "smooth"):
        return None
    return np.array([design.covariates[i].name for i in node.covariates])[estimate.model.regimes.variable.argmax(0)]  # ty: ignore


def small_sample_factor(node: Node, cov: Covariance, nobs: Any) -> Any:
    """Least squares has an exact correction of its covariance, which other programs apply too."""
    like = node.like
    if cov.kind != "hessian" or not isinstance(like.regimes, Cuts) or type(like.family) is not Gaussian:
        return np.ones_like(nobs)
    return nobs / (nobs - like.coefficients_per_equation)


def _on_own_rows(options: Any) -> Simulation:
    if {"exclude", "weights"} & set(options):
        raise InputError("A fit's tests and intervals use its own rows: give exclude and weights to Model.fit.")
    return Simulation.of(options)


class Fit(Summarised):
    """One fitted model. Standard errors and regime probabilities are computed when first asked for."""

    def __init__(
        self, problem: Problem, position: int, estimate: Estimate, source: "Fit | None" = None, seed: int | None = None
    ) -> None:
        """`source` is the fit to fewer rows whose parameters this one keeps."""
        self.problem, self.position, self.estimate, self._source = problem, position, estimate, source
        self.model, self.node = problem.models[position], problem.nodes[position]
        self.converged = bool(estimate.converged)
        self.starts, self.starts_agreed = int(estimate.starts), int(estimate.agreed)
        self.nobs, self.seed = problem.nobs, seed if source is None else source.seed

    def __repr__(self) -> str:
        return f"<Fit of {self.model.title!r}, {self.model.kind}: loglike {self.loglike:.4f}, nobs {self.nobs}>"

    @property
    def estimated(self) -> "Fit":
        """The fit whose rows gave the parameters: this one, unless it was extended."""
        return self._source or self

    @cached_property
    def loglike(self) -> float:
        return float(self.estimate.loglik if self._source is None else np.sum(self.decoded.terms))

    @cached_property
    def nparams(self) -> int:
        return self.node.like.free

    @property
    def aic(self) -> float:
        return float(criteria(self.loglike, self.nparams, self.nobs)[0])

    @property
    def bic(self) -> float:
        return float(criteria(self.loglike, self.nparams, self.nobs)[1])

    @property
    def hq(self) -> float:
        return float(criteria(self.loglike, self.nparams, self.nobs)[2])

    @property
    def core(self) -> Switching:
        """The fitted model of the array layer."""
        return self.estimate.model

    @property
    def sample(self) -> Sample:
        """The arrays that `core` was fitted to."""
        return jax.tree.map(lambda a: a[: self.problem.length], self.node.own(self.problem.sample))

    @property
    def feedback(self) -> Feedback:
        """How `core.simulate` rebuilds the lags of the response in `sample`."""
        return self.node.own(self.problem.feedback.lanes(0))

    @property
    def natural(self) -> Natural:
        assert self.estimate.natural is not None
        return self.estimate.natural

    @cached_property
    def entries(self) -> list[parameters.Entry]:
        problem = self.estimated.problem
        design, z = problem.design, problem.arrays.z[problem.used, self.node.covariates, 0]
        absent = absent_entries(self.model, design, self.node)
        return [entry for entry in parameters.of_fit(design, self.node, self.estimate, z) if entry not in absent]

    def values_of(self, entries: list[parameters.Entry]) -> pd.Series:
        return pd.Series({entry.name: float(entry.read(self.estimate.natural)) for entry in entries}, dtype=float)

    @cached_property
    def params(self) -> pd.Series:
        return self.values_of(self.entries)

    @cached_property
    def derivatives(self) -> Derivatives:
        block = self.node.own(self.estimated.problem.block)
        return derivatives(lane(self.core, None), block, self.problem.variance_ratio)

    def covariance_of(self, slopes: np.ndarray, cov: Covariance) -> np.ndarray:
        """For functions with (1, function, parameter) `slopes` in the coordinates of `derivatives`."""
        factor = small_sample_factor(self.node, cov, self.estimated.nobs)
        return uncertainty(self.derivatives, cov).of(slopes)[0] * factor

    def _covariance(self, cov: str, entries: list[parameters.Entry] | None) -> tuple[np.ndarray, pd.Index]:
        entries, kind, jacobian = entries or self.entries, checked_covariance(cov), self.derivatives.natural
        slopes = np.array([entry.slopes(jacobian)[:, 0] for entry in entries])
        return self.covariance_of(slopes[None], kind), parameters.index_of(tuple(entry.name for entry in entries))

    def covariance(self, cov: str = "hessian", entries: list[parameters.Entry] | None = None) -> pd.DataFrame:
        """From the exact "hessian", the outer product of the scores ("opg"), their "sandwich", "hc1" or "hac"."""
        matrix, names = self._covariance(cov, entries)
        return pd.DataFrame(matrix, names, names)

    def standard_errors(self, cov: str = "hessian", entries: list[parameters.Entry] | None = None) -> pd.Series:
        """NaN for a threshold, and for a parameter that is fixed, on a bound or not identified."""
        matrix, names = self._covariance(cov, entries)
        return pd.Series(np.sqrt(matrix.diagonal()), names, copy=False)

    @cached_property
    def se(self) -> pd.Series:
        return self.standard_errors()

    def to_frame(self, cov: str = "hessian", entries: list[parameters.Entry] | None = None) -> pd.DataFrame:
        """Estimates and standard errors, with z where zero is a natural hypothesis.

        Its p-value is missing for the parameters of `alike_regimes`.
        """
        entries = entries or self.entries
        values, errors = self.values_of(entries), self.standard_errors(cov, entries)
        tested = [entry.field in ("coefficients", "ar", "line", "ageing", "correlation") for entry in entries]
        ratios = (values / errors).where(tested)
        pvalues = ratios.abs().div(2**0.5).map(math.erfc).mask([self._is_of_alike_regime(entry) for entry in entries])
        return pd.DataFrame({"estimate": values, "se": errors, "z": ratios, "pvalue": pvalues}).rename_axis("parameter")

    @cached_property
    def alike_regimes(self) -> list[int]:
        """Those that differ from another no more than a search could make noise do."""
        return np.flatnonzero(alike_regimes(self.node.like, lane(self.natural, None), self.derivatives)[0]).tolist()

    def _is_of_alike_regime(self, entry: parameters.Entry) -> bool:
        if entry.field == "coefficients":
            return self.core.mean.switches[entry.position[1]] and entry.position[0] in self.alike_regimes
        if entry.field == "ar":
            return len(self.natural.ar) > 1 and entry.position[0] in self.alike_regimes
        return bool(self.alike_regimes)

    def conf_int(
        self,
        of: Written | None = None,
        *,
        level: float = 0.95,
        method: Literal["delta", "profile", "bootstrap"] = "delta",
        cov: str = "hessian",
        **options: Unpack[Drawing],
    ) -> pd.DataFrame:
        """Intervals for every parameter, or `of` expressions such as "x[1] - x[0]", or of a JAX function."""
        return intervals.conf_int(self.estimated, of, level, method, cov, _on_own_rows(options))

    def threshold_set(self, level: float = 0.95, *, which: int = 0, robust: bool = True) -> intervals.ThresholdSet:
        """Hansen's (2000) confidence set for threshold number `which`.

        `robust` allows heteroskedasticity, and for a break autocorrelation too.
        """
        return intervals.threshold_set(self.estimated, level, which, true_or_false("robust", robust))

    def wald_test(self, restriction: Written, *, cov: str = "sandwich", **options: Unpack[Simulating]) -> TestResult:
        """Test a restriction such as "duration[0] = duration[1]", or that a JAX function of the parameters is zero."""
        return restriction_test(*self._tested, restriction, cov, _on_own_rows(options))

    def granger_test(
        self,
        cause: str | Sequence[str],
        *,
        effect: str | None = None,
        regime: int | None = None,
        cov: str = "hc1",
        **options: Unpack[Simulating],
    ) -> TestResult:
        """Test that every lag of `cause` has a zero coefficient, in one `regime` or in all."""
        return causality_test(*self._tested, cause, effect, regime, cov, _on_own_rows(options))

    @property
    def _tested(self) -> tuple[Problem, int, Estimate]:
        return self.estimated.problem, self.position, self.estimated.estimate

    def specification_tests(self, *, lags: int = 4, **options: Unpack[Simulating]) -> Tests:
        """Hamilton's (1996) score tests, and checks of the quantile residuals up to `lags`."""
        return check_fit(self.estimated.problem, self.position, self.estimated.loglike, lags, _on_own_rows(options))

    @property
    def responses(self) -> pd.DataFrame:
        """The values that the model explains."""
        return self.problem.responses

    @cached_property
    def quantile_residuals(self) -> Any:
        """Each response's place in its one-step prediction: independent standard normals, if the model is right.

        A Series, or a frame with a column for each of several responses.
        """
        self.model.require("cdf(y, location)", "A quantile residual")
        values = self.problem.by_response(quantile_residuals(self.core, self.node.own(self.problem.sample)))
        return values if values.shape[1] > 1 else values.iloc[:, 0].rename("quantile residual")

    @cached_property
    def decoded(self) -> Decoded:
        everything = decode(self.core, self.node.own(self.problem.sample))
        return jax.tree.map(lambda a: a[self.problem.used], everything)

    def _by_regime(self, values: Any) -> pd.DataFrame:
        return pd.DataFrame(values, self.problem.index, pd.RangeIndex(self.model.k, name="regime"))

    @property
    def predicted(self) -> pd.DataFrame:
        """Each regime's probability, given the responses before that date."""
        return self._by_regime(self.decoded.probabilities.predicted)

    @property
    def filtered(self) -> pd.DataFrame:
        """Each regime's probability, given the responses up to that date."""
        return self._by_regime(self.decoded.probabilities.filtered)

    @property
    def smoothed(self) -> pd.DataFrame:
        """Each regime's probability, given the whole sample."""
        return self._by_regime(self.decoded.probabilities.smoothed)

    @property
    def most_likely(self) -> pd.Series:
        """The single most likely path of regimes (Viterbi's)."""
        return pd.Series(self.decoded.path, self.problem.index, name="regime")

    @property
    def transitions(self) -> pd.DataFrame:
        """The probability of each move into each date, with columns (from, to)."""
        columns = pd.MultiIndex.from_product([range(self.model.k)] * 2, names=["from", "to"])
        return pd.DataFrame(self.decoded.transitions.reshape(-1, len(columns)), self.problem.index, columns)

    @property
    def transition_matrix(self) -> pd.DataFrame:
        """Rows are the regime left. Where z drives the moves, each row is averaged over the time spent there."""
        k, natural = self.model.k, self.natural
        if natural.probabilities is not None:
            matrix = np.broadcast_to(natural.probabilities, (k, k))
        else:
            visits = self.decoded.probabilities.smoothed[:-1, :, None] + 1e-300
            matrix = (visits * self.decoded.transitions[1:]).sum(0) / visits.sum(0)
        return pd.DataFrame(matrix, pd.RangeIndex(k, name="from"), pd.RangeIndex(k, name="to"))

    @property
    def expected_durations(self) -> pd.Series:
        """The mean length of a stay in each regime, in periods."""
        return (1 / (1 - pd.Series(np.diag(self.transition_matrix)))).rename_axis("regime")

    @property
    def staying(self) -> pd.DataFrame:
        """The probability of one more period in each regime, by the periods spent in it, at the mean of any z."""
        if (ages := self.core.regimes.ages) == 1:
            raise InputError("staying is for a model with duration, such as Markov(duration=9).")
        values = staying(self.core, np.mean(self.sample.z[self.problem.used], axis=0))
        return pd.DataFrame(
            values.T, pd.RangeIndex(1, ages + 1, name="age"), pd.RangeIndex(self.model.k, name="regime")
        )

    @property
    def threshold_variable(self) -> str | None:
        """The z that a threshold or smooth model uses, which the fit chooses when given several."""
        chosen = threshold_variable_of(self.problem.design, self.node, self.estimate)
        return None if chosen is None else str(chosen)

    @property
    def breaks(self) -> pd.Index:
        """Under z="time", the last date before each break, or before the middle of each gradual change."""
        if self.threshold_variable != "time":
            raise InputError('breaks are for a Threshold or Smooth model with z="time".')
        return self.dates_at(self.natural.thresholds)

    def dates_at(self, times: Any) -> pd.Index:
        """The last date whose value of the term time is not above each of these."""
        time = np.asarray(self.sample.z[self.problem.used] @ self.core.regimes.variable)  # ty: ignore
        return self.problem.index[np.maximum(np.searchsorted(time, times, "right") - 1, 0)]

    @cached_property
    def unbounded(self) -> Estimate | None:
        """Where thresholds are estimated, the best with no trimming, which shows whether trim decided them."""
        return unbounded_thresholds(self.problem, self.position)

    @cached_property
    def notes(self) -> list[str]:
        """What a reader should know about this fit, in sentences."""
        return notes(self)

    def summary(self, cov: str = "hessian") -> Text:
        from jaxswitch.report.summary import fit_summary

        return fit_summary(self, cov)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The response, shaded by each regime's smoothed probability."""
        from jaxswitch.plots.fits import plot_regimes

        return plot_regimes(self, ax)

    def plot_probabilities(
        self, ax: "Axes | None" = None, *, regime: int | None = None, kind: str = "smoothed", recessions: Any = None
    ) -> "Axes":
        """`kind` may be "filtered" or "predicted". `recessions` is a dated 0/1 series, or a column's name."""
        from jaxswitch.plots.fits import plot_probabilities

        return plot_probabilities(self, ax, regime, kind, recessions)

    def plot_transition(self, ax: "Axes | None" = None, *, z: str | None = None) -> "Axes":
        """The regimes' probabilities or weights against z, with any other z at its mean; or else against age."""
        from jaxswitch.plots.fits import plot_transition

        return plot_transition(self, ax, z)

    def plot_residuals(self, axes: Any = None, *, response: str | None = None) -> Any:
        """On four axes: the quantile residuals by date and against the normal, and their and their squares' ACF."""
        from jaxswitch.plots.fits import plot_residuals

        return plot_residuals(self, axes, response)

    def save(self, path: str | os.PathLike) -> None:
        """To a .json file that `load` opens. It holds the columns of the data that the model reads."""
        from jaxswitch.storage import save

        save(self, path)

    def extend(self, later_rows: Any) -> "Fit":
        """This fit, over its own rows and later ones, with its parameters and standard errors as they are."""
        responses = self.problem.design.values([response.expression for response in self.problem.design.responses])
        kept = int(np.flatnonzero(~np.isnan(responses).all((1, 2)))[-1]) + 1
        table = with_later(self.problem.frame, kept, later_rows)
        problem = self.problem.on(table)
        problem.design.refuse_incomplete(max(problem.last_row + 1, kept))
        if problem.length == self.problem.length:
            raise InputError(f"The new rows have no value of {problem.design.responses[0].name} after the sample's.")
        return Fit(problem, self.position, self.estimate, self.estimated)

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
        return forecast(self, Plan(horizon, method, paths, seed, x_lags, levels), data, shocks, uncertainty)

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
        from jaxswitch.simulation import simulate_fit

        return simulate_fit(self, periods, seed, data)
