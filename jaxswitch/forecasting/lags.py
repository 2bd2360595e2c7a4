"""A fit's coefficients as polynomials in the lag operator, and the multipliers that follow from them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.core.forecasting.multipliers import multipliers
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.data.formula import parse_terms
from jaxswitch.data.terms import Category, as_filters, renamed, variables_read
from jaxswitch.errors import InputError, fraction, whole_number
from jaxswitch.estimation.fitted import FittedModel


class ResponseLags(NamedTuple):
    """How the lags of a series v enter the regression, where the response is v or a difference of v.

    The response at t is `v[t] + sum_l differencing[l] v[t-l]`, and regressor p contains `sum_l weights[p, l] v[t-l]`.
    Lags start at 1.
    """

    weights: np.ndarray  # (regressor, lag, response)
    differencing: np.ndarray  # (lag, response): zero where v is the response itself

    def matrices(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the autoregressive matrices of v, with shape (regime, lag, equation, response)."""
        responses = self.differencing.shape[1]
        by_equation = coefficients.reshape(len(coefficients), len(self.weights), responses)
        from_regressors = np.einsum("kpe,plr->kler", by_equation, self.weights)
        return from_regressors - self.differencing[:, None] * np.eye(responses)


def response_lags(fit: FittedModel) -> ResponseLags:
    """Write the regressors in lags of the responses if possible, and otherwise in lags of the undifferenced series."""
    feedback, responses = fit.feedback, len(fit.problem.design.responses)
    lags = len(feedback.y)
    differencing = np.reshape(feedback.y, (lags, responses))
    weights = np.reshape(feedback.x, (len(feedback.x), lags, responses))
    # Divide each regressor's lag polynomial by the differencing polynomial. Without a remainder, which is left in
    # the last lags, the regressors are sums of lags of the responses themselves.
    quotient = weights.copy()
    for lag in range(lags):
        quotient[:, lag + 1 :] -= quotient[:, lag, None] * differencing[: lags - lag - 1]
    orders = [np.max(np.flatnonzero(polynomial), initial=-1) + 1 for polynomial in differencing.T]
    if all(np.abs(quotient[:, lags - order :, i]).sum() < 1e-9 for i, order in enumerate(orders)):
        return ResponseLags(quotient, np.zeros_like(differencing))
    return ResponseLags(weights, differencing)


def companions(matrices: np.ndarray) -> np.ndarray:
    """Return each regime's companion matrix, from autoregressive matrices (regime, lag, equation, response)."""
    k, lags, responses = matrices.shape[:3]
    companion = np.tile(np.eye(max(lags, 1) * responses, k=-responses), (k, 1, 1))
    companion[:, :responses, : lags * responses] = matrices.swapaxes(1, 2).reshape(k, responses, -1)
    return companion


def largest_roots(matrices: np.ndarray) -> np.ndarray:
    """Return the spectral radius of each regime's companion matrix."""
    return np.abs(np.linalg.eigvals(companions(matrices))).max(1)


def _exogenous_lags(fit: FittedModel, variable: str) -> np.ndarray:
    """Return each regressor's weights on lags 0, 1, ... of an exogenous variable, with shape (regressor, lag)."""
    design, terms = fit.problem.design, parse_terms(variable)
    if len(terms) != 1 or isinstance(terms[0].expression, Category):
        raise InputError(f'Multipliers are of one numeric variable, such as "x" or "diff(x)"; got {variable!r}.')
    series = renamed(terms[0].expression, design.table.resolve)
    names = {name for name, _ in variables_read(series)}
    if names & design.response_variables:
        raise InputError(f"{variable} is a response: use impulse_responses for the effect of its shocks.")
    rows = []
    for column in (design.regressors[i] for i in fit.spec.regressors):
        parts = as_filters(column.expression, [series])
        rows.append(parts.pop(series, np.zeros(0)))
        if any(name in names for part in parts for name, _ in variables_read(part)):
            raise InputError(f"{column.name} is not a sum of lags of {variable}, so the multipliers are not constants.")
    longest = max(map(len, rows), default=0)
    if not longest:
        raise InputError(f"No regressor is {variable} or a lag of it.")
    return np.array([np.pad(row, (0, longest - len(row))) for row in rows])


def _delta_errors(fit: FittedModel, gradients: Array, cov: str | None) -> np.ndarray:
    """Return the delta-method standard errors of quantities whose gradients have shape (quantity, parameter)."""
    covariance = fit.problem.covariance(cov)
    blocks = np.array_split(gradients, len(gradients) // 256 + 1)  # the full covariance matrix could be huge
    errors = np.concatenate([np.sqrt(np.diag(fit.covariance_of(block[None], covariance))) for block in blocks])
    return np.where(gradients.any(1), errors, 0)


def multipliers_of(fit: FittedModel, variable: str, horizon: int, cov: str | None, level: float) -> pd.DataFrame:
    """Compute each regime's dynamic, cumulative and long-run multipliers. `Fit.multipliers` describes the options."""
    fit, horizon = fit.estimated, whole_number("horizon", horizon, 0, 1000)
    exogenous, lags, k = _exogenous_lags(fit, variable), response_lags(fit), fit.model.k
    if not fit.feedback.is_linear:
        raise InputError("A regressor is not a sum of the response's lags, so the multipliers are not constants.")
    if lags.weights.any() and not fit.core.family.iid_shocks:
        raise InputError("With lags of the response, only a Gaussian or Student-t model has constant multipliers.")
    names, scales = [response.name for response in fit.problem.design.responses], 1.0
    if lags.differencing.any():
        names, scales = fit.problem.level_names, fit.problem.recursion.scales

    coefficients = np.reshape(fit.natural.coefficients, (k, len(exogenous), len(names)))
    jacobian = np.reshape(fit.derivatives.natural.coefficients, (*coefficients.shape, -1))
    stable = largest_roots(lags.matrices(coefficients)) < 1 - 1e-9
    exogenous = np.pad(exogenous, [(0, 0), (0, max(horizon + 1 - exogenous.shape[1], 0))])
    values, gradients = multipliers(coefficients, jacobian, lags.weights, lags.differencing, exogenous)
    # Axis 1 holds `steps` dynamic multipliers, then as many cumulative ones, then the long-run multiplier.
    steps = exogenous.shape[1]
    kept = [*range(horizon + 1), *range(steps, steps + horizon + 1), 2 * steps]
    values, gradients = values[:, kept] / scales, gradients[:, kept] / np.reshape(scales, (-1, 1))
    values[~stable, -1] = np.nan  # an unstable regime has no long-run multiplier

    estimates = values.ravel()
    errors = _delta_errors(fit, gradients.reshape(-1, gradients.shape[-1]), cov)
    errors = np.where(np.isfinite(estimates), errors, np.nan)
    margin = scipy.special.stdtrit(fit.problem.covariance(cov).df, 0.5 + fraction("level", level) / 2) * errors
    entries = [(kind, lag) for kind in ("dynamic", "cumulative") for lag in range(horizon + 1)] + [("long-run", np.inf)]
    rows = [(regime, kind, lag, name) for regime in range(k) for kind, lag in entries for name in names]
    frame = pd.DataFrame(rows, columns=["regime", "kind", "lag", "response"])
    return frame.assign(estimate=estimates, se=errors, lower=estimates - margin, upper=estimates + margin)
