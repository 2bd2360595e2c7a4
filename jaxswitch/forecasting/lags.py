"""A fit's coefficients as polynomials in the lag operator, and the multipliers that follow from them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.core.forecasting.multipliers import multipliers
from jaxswitch.data.formula import parse_terms
from jaxswitch.data.terms import Category, as_filters, reach, renamed
from jaxswitch.errors import InputError, fraction, whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.problem import checked_covariance


class OwnLags(NamedTuple):
    """v_t = sum over l of (carried[l] + coefficients' weights[:, l]) v_(t-l), plus the rest of the regression."""

    weights: np.ndarray  # (regressor, lag, response)
    carried: np.ndarray  # (lag, response): zero where v is the response itself

    def matrices(self, coefficients: np.ndarray) -> np.ndarray:
        """(regime, lag, equation, response)."""
        by_equation = coefficients.reshape(len(coefficients), len(self.weights), self.carried.shape[1])
        return np.einsum("kpe,plr->kler", by_equation, self.weights) - self.carried[:, None] * np.eye(
            by_equation.shape[2]
        )


def own_lags(fit: FittedModel) -> OwnLags:
    """In the responses if their lags are all that enters, and else in the series that they are differences of."""
    feedback, width = fit.feedback, len(fit.problem.design.responses)
    carried = np.reshape(feedback.y, (len(feedback.y), width))
    weights = np.reshape(feedback.x, (len(feedback.x), *carried.shape))
    divided = weights.copy()
    for lag in range(len(carried)):
        divided[:, lag + 1 :] -= divided[:, lag, None] * carried[: len(carried) - lag - 1]
    orders = [np.max(np.flatnonzero(own), initial=-1) + 1 for own in carried.T]
    if all(np.abs(divided[:, len(carried) - order :, i]).sum() < 1e-9 for i, order in enumerate(orders)):
        return OwnLags(divided, 0 * carried)
    return OwnLags(weights, carried)


def companions(matrices: np.ndarray) -> np.ndarray:
    k, lags, width = matrices.shape[:3]
    found = np.tile(np.eye(max(lags, 1) * width, k=-width), (k, 1, 1))
    found[:, :width, : lags * width] = matrices.swapaxes(1, 2).reshape(k, width, -1)
    return found


def largest_roots(matrices: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.eigvals(companions(matrices))).max(1)


def _outside_lags(fit: FittedModel, variable: str) -> np.ndarray:
    """(regressor, lag): each column's weights on lags 0, 1, ... of a variable."""
    design, terms = fit.problem.design, parse_terms(variable)
    if len(terms) != 1 or isinstance(terms[0].expression, Category):
        raise InputError(f'Multipliers are of one numeric variable, such as "x" or "diff(x)"; got {variable!r}.')
    series, rows = renamed(terms[0].expression, design.table.resolve), []
    names = {name for name, _ in reach(series)}
    if names & design.response_variables:
        raise InputError(f"{variable} is a response: use impulse_responses for the effect of its shocks.")
    for column in (design.regressors[i] for i in fit.spec.regressors):
        parts = as_filters(column.expression, [series])
        rows.append(parts.pop(series, np.zeros(0)))
        if any(name in names for part in parts for name, _ in reach(part)):
            raise InputError(f"{column.name} is not a sum of lags of {variable}, so the multipliers are not constants.")
    if not (longest := max(map(len, rows), default=0)):
        raise InputError(f"No regressor is {variable} or a lag of it.")
    return np.array([np.pad(row, (0, longest - len(row))) for row in rows])


def multipliers_of(fit: FittedModel, variable: str, horizon: int, cov: str, level: float) -> pd.DataFrame:
    fit, horizon = fit.estimated, whole_number("horizon", horizon, 0, 1000)
    outside, own, k = _outside_lags(fit, variable), own_lags(fit), fit.model.k
    if not fit.feedback.is_linear:
        raise InputError("A regressor is not a sum of the response's lags, so the multipliers are not constants.")
    if own.weights.any() and not fit.core.family.affine:
        raise InputError("With lags of the response, only a Gaussian or Student-t model has constant multipliers.")
    names, scales = [response.name for response in fit.problem.design.responses], 1.0
    if own.carried.any():
        names, scales = fit.problem.level_names, fit.problem.recursion.scales
    coefficients = np.reshape(fit.natural.coefficients, (k, len(outside), len(names)))
    jacobian = np.reshape(fit.derivatives.natural.coefficients, (*coefficients.shape, -1))
    stable = largest_roots(own.matrices(coefficients)) < 1 - 1e-9
    outside = np.pad(outside, [(0, 0), (0, max(horizon + 1 - outside.shape[1], 0))])
    values, slopes = multipliers(coefficients, jacobian, *own, outside)
    steps = outside.shape[1]
    kept = [*range(horizon + 1), *range(steps, steps + horizon + 1), 2 * steps]
    values, slopes = values[:, kept] / scales, slopes[:, kept] / np.reshape(scales, (-1, 1))
    values[~stable, -1] = np.nan
    kind, flat = checked_covariance(cov), slopes.reshape(-1, slopes.shape[-1])
    blocks = np.array_split(flat, len(flat) // 256 + 1)
    errors = np.concatenate([np.sqrt(np.diag(fit.covariance_of(block[None], kind))) for block in blocks])
    errors = np.where(flat.any(1), errors, 0) + 0 * values.ravel()
    lags = [(what, lag) for what in ("dynamic", "cumulative") for lag in range(horizon + 1)] + [("long-run", np.inf)]
    rows = [(regime, *lag, name) for regime in range(k) for lag in lags for name in names]
    half = scipy.special.ndtri(0.5 + fraction("level", level) / 2) * errors
    frame = pd.DataFrame(rows, columns=["regime", "kind", "lag", "response"])
    return frame.assign(estimate=values.ravel(), se=errors, lower=values.ravel() - half, upper=values.ravel() + half)
