"""A fitted model, with parameter names and dates attached to its arrays."""

from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.core.estimation.decoding import (
    Decoded,
    decode,
    garch_persistence,
    predictive_variances,
    quantile_residuals,
    staying,
)
from jaxswitch.core.estimation.derivatives import Derivatives, derivatives
from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.inference.covariance import Covariance, uncertainty
from jaxswitch.core.inference.identification import alike_regimes
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.panel import Panel, has_effects
from jaxswitch.core.models.parameters import Natural, Parameter
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.design import Design
from jaxswitch.data.later import append_rows
from jaxswitch.errors import InputError
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import absent_parameters
from jaxswitch.estimation.fitting import unbounded_thresholds
from jaxswitch.estimation.problem import Problem

_free_share, _effects_in = compiled(Panel.free_share), compiled(Panel.effects_in)


def criteria(loglike: Any, nparams: Any, nobs: Any) -> tuple[Any, Any, Any]:
    """Return the Akaike, Bayesian and Hannan-Quinn information criteria."""
    return tuple(penalty * nparams - 2 * loglike for penalty in (2, np.log(nobs), 2 * np.log(np.log(nobs))))


def threshold_variable_of(design: Design, spec: Specification, estimate: Estimate) -> Any:
    """Return the name of the z that each sample's fit chose, or None if the model does not choose one."""
    if (chosen := estimate.model.regimes.chosen_covariate) is None:
        return None
    return np.array(parameters.labels_of(design, spec).covariates)[chosen]


def small_sample_factor(spec: Specification, cov: Covariance, nobs: Any, free_share: float = 1.0) -> Any:
    """Return the factor T / (T - coefficients) for the Hessian covariance of least squares, and otherwise 1.

    The correction is exact for least squares, and other programs apply it too, also to a clustered covariance.
    """
    template = spec.template
    if not (template.regimes.is_observed and template.family.is_normal):
        return np.ones_like(nobs)
    if cov.clusters is not None:
        return (nobs - 1) / (nobs - template.coefficients_per_equation)
    if cov.kind != "hessian":
        return np.ones_like(nobs)
    if has_effects(template):
        nobs = nobs * np.asarray(free_share)
    return nobs / (nobs - template.coefficients_per_equation)


class FittedModel:
    """The estimates of a `Fit`, and what follows from them alone, such as standard errors and regime probabilities."""

    def __init__(
        self, problem: Problem, position: int, estimate: Estimate, source: Self | None = None, seed: int | None = None
    ) -> None:
        """Wrap the estimate of the problem's model at `position`.

        For an extended fit, `source` is the fit to fewer rows whose parameters this one keeps.
        """
        self.problem, self.position, self.estimate, self._source = problem, position, estimate, source
        self.model, self.spec = problem.models[position], problem.specs[position]
        self.converged = bool(estimate.converged)
        self.starts, self.starts_agreed = int(estimate.starts), int(estimate.agreed)
        self.nobs, self.seed = problem.nobs, seed if source is None else source.seed

    @property
    def estimated(self) -> Self:
        """The fit on whose rows the parameters were estimated: this one, unless it came from `extend`."""
        return self._source or self

    @cached_property
    def loglike(self) -> float:
        """The log-likelihood at the estimates, over all the rows of this fit."""
        return float(self.estimate.loglik if self._source is None else np.sum(self.decoded.terms))

    @cached_property
    def nparams(self) -> int:
        """The number of estimated parameters. Estimated thresholds count, but the choice among several z does not."""
        return self.spec.template.nparams

    @property
    def aic(self) -> float:
        """Akaike's information criterion, `2 * nparams - 2 * loglike`."""
        return float(criteria(self.loglike, self.nparams, self.nobs)[0])

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, `log(nobs) * nparams - 2 * loglike`."""
        return float(criteria(self.loglike, self.nparams, self.nobs)[1])

    @property
    def hq(self) -> float:
        """The Hannan-Quinn information criterion, `2 * log(log(nobs)) * nparams - 2 * loglike`."""
        return float(criteria(self.loglike, self.nparams, self.nobs)[2])

    @property
    def core(self) -> Switching:
        """The fitted model as a pytree of the array layer, a `core.Switching`."""
        return self.estimate.model

    @property
    def sample(self) -> Sample:
        """The arrays that `core` was fitted to."""
        return jax.tree.map(lambda a: a[: self.problem.length], self.spec.select_columns(self.problem.sample))

    @property
    def feedback(self) -> Feedback:
        """The `Feedback` with which `core.simulate` rebuilds the lags of the response in `sample`."""
        return self.spec.select_columns(self.problem.feedback.index_batch(0))

    @property
    def natural(self) -> Natural:
        """The estimates as arrays on their reported scales, such as variances and probabilities."""
        assert self.estimate.natural is not None
        return self.estimate.natural

    @cached_property
    def entries(self) -> list[Parameter]:
        """The parameters in `params`, each with its name and its position in `natural`."""
        problem = self.estimated.problem
        design, z = problem.design, problem.arrays.z[problem.used][:, self.spec.covariates, 0]
        absent = absent_parameters(self.model, design, self.spec)
        return [entry for entry in parameters.of_fit(design, self.spec, self.estimate, z) if entry not in absent]

    def values_of(self, entries: list[Parameter]) -> pd.Series:
        return pd.Series({entry.name: float(entry.read(self.estimate.natural)) for entry in entries}, dtype=float)

    @cached_property
    def params(self) -> pd.Series:
        """The estimates by name, in the data's units. For example, `x[1]` is the slope of x in regime 1."""
        return self.values_of(self.entries)

    @cached_property
    def free_share(self) -> float:
        """The share of the observations' degrees of freedom that any absorbed effects leave."""
        return float(_free_share(self.core, self.problem.sample.mask)) if has_effects(self.core) else 1.0

    @cached_property
    def derivatives(self) -> Derivatives:
        """The derivatives at the estimate from which every covariance is computed, for a batch of one sample."""
        block = self.spec.select_columns(self.estimated.problem.block)
        return derivatives(index_batch(self.core, None), block, self.problem.variance_ratio)

    def covariance_of(self, slopes: np.ndarray, cov: Covariance) -> np.ndarray:
        """Return the delta-method covariance of functions of the parameters.

        `slopes` is their Jacobian, of shape (1, function, parameter), in the coordinates of `derivatives`.
        """
        factor = small_sample_factor(self.spec, cov, self.estimated.nobs, self.free_share)
        return uncertainty(self.derivatives, cov).of(slopes)[0] * factor

    def _covariance(self, cov: str | None, entries: list[Parameter] | None) -> tuple[np.ndarray, pd.Index]:
        entries, kind, jacobian = (
            entries or self.entries,
            self.estimated.problem.covariance(cov),
            self.derivatives.natural,
        )
        slopes = np.array([entry.slopes(jacobian)[:, 0] for entry in entries])
        return self.covariance_of(slopes[None], kind), pd.Index([entry.name for entry in entries])

    def covariance(self, cov: str | None = None, entries: list[Parameter] | None = None) -> pd.DataFrame:
        """Estimate the covariance matrix of the parameters.

        Args:
            cov: The estimator: "hessian" for the exact Hessian, "opg" for the outer product of the scores, "sandwich"
                for both, "hc1" for the sandwich with a degrees-of-freedom correction, or "hac" for the sandwich with
                Newey-West weights. "hac(8)" sets the number of lags. A panel also has "cluster", by unit, and
                "cluster(period)". The default is "hessian" for a series and "cluster" for a panel.
            entries: The parameters to cover, in the array layer's form. By default, those in `params`.

        Returns:
            A frame with the parameters' names on both axes.
        """
        matrix, names = self._covariance(cov, entries)
        return pd.DataFrame(matrix, names, names)

    def standard_errors(self, cov: str | None = None, entries: list[Parameter] | None = None) -> pd.Series:
        """Compute the standard errors of the parameters.

        Args:
            cov: The covariance estimator, as for `covariance`.
            entries: The parameters to cover, in the array layer's form. By default, those in `params`.

        Returns:
            A Series by name. It is NaN for a threshold, and for a parameter that is fixed, on a bound or not
            identified.
        """
        matrix, names = self._covariance(cov, entries)
        return pd.Series(np.sqrt(matrix.diagonal()), names, copy=False)

    @cached_property
    def se(self) -> pd.Series:
        """The default standard errors, as `standard_errors()` gives them."""
        return self.standard_errors()

    def to_frame(self, cov: str | None = None, entries: list[Parameter] | None = None) -> pd.DataFrame:
        """Tabulate the estimates with their standard errors, z statistics and p-values.

        Args:
            cov: The covariance estimator, as for `covariance`.
            entries: The parameters to cover, in the array layer's form. By default, those in `params`.

        Returns:
            A frame with the columns `estimate`, `se`, `z` and `pvalue`. The last two are given only where zero is a
            natural hypothesis, and the p-value is missing for the parameters of `alike_regimes`.
        """
        entries = entries or self.entries
        values, errors = self.values_of(entries), self.standard_errors(cov, entries)
        # Beside effects, the intercept is only their average.
        tested = [entry.tested and not (self.model.effects and entry.name == "Intercept") for entry in entries]
        df = self.estimated.problem.covariance(cov).df
        ratios = (values / errors).where(tested)
        pvalues = (2 * scipy.special.stdtr(df, -ratios.abs())).mask(
            [self._belongs_to_alike_regime(entry) for entry in entries]
        )
        return pd.DataFrame({"estimate": values, "se": errors, "z": ratios, "pvalue": pvalues}).rename_axis("parameter")

    @cached_property
    def alike_regimes(self) -> list[int]:
        """The regimes that differ from another by no more than a search for regimes could find in pure noise.

        The usual p-values do not hold for their parameters.
        """
        return np.flatnonzero(
            alike_regimes(self.spec.template, index_batch(self.natural, None), self.derivatives)[0]
        ).tolist()

    def _belongs_to_alike_regime(self, entry: Parameter) -> bool:
        if entry.field == "coefficients":
            return self.core.mean.switches[entry.position[1]] and entry.position[0] in self.alike_regimes
        if entry.field == "ar":
            return len(self.natural.ar) > 1 and entry.position[0] in self.alike_regimes
        return bool(self.alike_regimes)

    @property
    def responses(self) -> pd.DataFrame:
        """The observed responses, as a frame with a row for each date."""
        return self.problem.responses

    @cached_property
    def quantile_residuals(self) -> Any:
        """The one-step predictive distribution function at each response, mapped to a standard normal quantile.

        If the model is right, they are independent standard normals. They are a Series by date, or a frame with a
        column for each of several responses.
        """
        self.model.require("cdf(y, location)", "A quantile residual")
        values = self.problem.by_response(quantile_residuals(self.core, self.spec.select_columns(self.problem.sample)))
        return values if values.shape[1] > 1 else values.iloc[:, 0].rename("quantile residual")

    @cached_property
    def volatility(self) -> pd.Series:
        """The standard deviation of the response at each date, given the data before it."""
        if self.core.mean.responses or not self.core.family.provides("moments"):
            raise InputError("volatility is for one response, in a family that has a method moments(location).")
        variances = predictive_variances(self.core, self.spec.select_columns(self.problem.sample))
        return self.problem.by_response(np.sqrt(variances)).iloc[:, 0].rename("volatility")

    @property
    def effects(self) -> pd.Series:
        """For a panel with effects, the sum of those that each row has."""
        if not has_effects(self.core):
            raise InputError('effects is for a panel\'s model with effects="unit", "period" or "both".')
        values = _effects_in(self.core, self.spec.select_columns(self.problem.sample))
        return self.problem.by_response(values).iloc[:, 0].rename("effect")

    @property
    def persistence(self) -> pd.Series:
        """For GARCH errors, each regime's alpha + beta, plus the leverage times the share of variance from falls."""
        if not self.model.has_garch:
            raise InputError('persistence is for a model with variance="garch" or "gjr".')
        values = np.broadcast_to(garch_persistence(self.core.family), self.model.k)
        return pd.Series(values, pd.RangeIndex(self.model.k, name="regime"), name="persistence")

    @cached_property
    def decoded(self) -> Decoded:
        """The regime probabilities, most likely path, transitions and log-likelihood terms, as arrays by date."""
        all_rows = decode(self.core, self.spec.select_columns(self.problem.sample))
        return jax.tree.map(lambda a: np.asarray(a)[self.problem.used], all_rows)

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
        """The jointly most likely path of regimes, by Viterbi's algorithm."""
        return pd.Series(self.decoded.path, self.problem.index, name="regime")

    @property
    def transitions(self) -> pd.DataFrame:
        """The probability of each transition into each date, with columns (from, to)."""
        columns = pd.MultiIndex.from_product([range(self.model.k)] * 2, names=["from", "to"])
        return pd.DataFrame(self.decoded.transitions.reshape(-1, len(columns)), self.problem.index, columns)

    @property
    def transition_matrix(self) -> pd.DataFrame:
        """The transition probabilities, from the row's regime to the column's.

        Where they vary with z, each row is averaged over the time spent in its regime.
        """
        k, natural = self.model.k, self.natural
        if natural.probabilities is not None:
            matrix = np.broadcast_to(natural.probabilities, (k, k))
        else:
            visits = self.decoded.probabilities.smoothed[:-1, :, None] * self.problem.follows[:, None, None] + 1e-300
            matrix = (visits * self.decoded.transitions[1:]).sum(0) / visits.sum(0)
        return pd.DataFrame(matrix, pd.RangeIndex(k, name="from"), pd.RangeIndex(k, name="to"))

    @property
    def expected_durations(self) -> pd.Series:
        """The mean length of a stay in each regime, in periods."""
        return (1 / (1 - pd.Series(np.diag(self.transition_matrix)))).rename_axis("regime")

    @property
    def staying(self) -> pd.DataFrame:
        """The probability of staying in each regime for one more period, by the periods spent in it so far.

        It is only for a model with `duration`. Any z is at its mean.
        """
        if (ages := self.core.regimes.ages) == 1:
            raise InputError("staying is for a model with duration, such as Markov(duration=9).")
        values = staying(self.core, np.mean(self.sample.z[self.problem.used], axis=0))
        return pd.DataFrame(
            values.T, pd.RangeIndex(1, ages + 1, name="age"), pd.RangeIndex(self.model.k, name="regime")
        )

    @property
    def threshold_variable(self) -> str | None:
        """The name of the z of a threshold or smooth model, which the fit chooses if given several; otherwise None."""
        chosen = threshold_variable_of(self.problem.design, self.spec, self.estimate)
        return None if chosen is None else str(chosen)

    @property
    def breaks(self) -> pd.Index:
        """Under z="time", the last date before each break, or before the middle of each gradual change."""
        if self.threshold_variable != "time":
            raise InputError('breaks are for a Threshold or Smooth model with z="time".')
        return self.dates_at(self.natural.thresholds)

    def dates_at(self, times: Any) -> pd.Index:
        """Return, for each of `times`, the last date at which the term `time` does not exceed it."""
        time = np.asarray(self.sample.z)[self.problem.used, self.core.regimes.chosen_covariate]
        time, rows = np.unique(time, return_index=True)
        return self.problem.times[rows[np.maximum(np.searchsorted(time, times, "right") - 1, 0)]]

    @cached_property
    def unbounded(self) -> Estimate | None:
        """The array layer's estimate without trimming, which shows whether `trim` decided the thresholds.

        It is None unless thresholds are estimated.
        """
        return unbounded_thresholds(self.estimated.problem, self.position)

    def extend(self, later_rows: Any) -> Self:
        """Add later rows to the fit, and keep its parameters and standard errors as they are.

        Args:
            later_rows: A frame or a dict of columns that continues the sample. It may repeat earlier rows, but not
                change them or skip a period.

        Returns:
            A `Fit` whose regime probabilities and log-likelihood cover the old rows and the new, and whose forecasts
            start after the new.
        """
        self.problem.require_series("extend")
        responses = self.problem.design.values([response.expression for response in self.problem.design.responses])
        kept = int(np.flatnonzero(~np.isnan(responses).all((1, 2)))[-1]) + 1
        table = append_rows(self.problem.frame, kept, later_rows)
        table.design_type = self.problem.design.table.design_type
        problem = self.problem.on(table)
        problem.design.refuse_incomplete(max(problem.last_row + 1, kept))
        if problem.length == self.problem.length:
            raise InputError(f"The new rows have no value of {problem.design.responses[0].name} after the sample's.")
        return type(self)(problem, self.position, self.estimate, self.estimated)
