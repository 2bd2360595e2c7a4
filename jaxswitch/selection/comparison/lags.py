"""Find, by BIC, the lags that a formula lacks."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.api.model import Model
from jaxswitch.core.inference.autoregression import best_addition, lagged
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import ONE_SAMPLE, Column, Design
from jaxswitch.data.formula import Formula, parse_terms
from jaxswitch.data.periods import gaps_in_days
from jaxswitch.data.terms import Term, variables_read
from jaxswitch.estimation.problem import Problem
from jaxswitch.selection.comparison.lattice import Models

_MOST_LAGS = 8  # the most lags to add beyond the longest in the formula
_MOST_STATES = 32  # the most states of the filter that a higher error_ar may need


class MoreLags(NamedTuple):
    """Lags to add to every model: new terms, or a higher order of autoregressive errors."""

    terms: tuple[Term, ...] = ()
    error_ar: int = 0  # the new order, if it is raised
    gain: float = 0.0  # the fall in the linear model's BIC

    def added_to(self, models: Models) -> Models:
        """The models with these lags. The new terms do not switch, since the user did not ask whether they do."""

        def longer(model: Model) -> Model:
            if self.error_ar:
                return dataclasses.replace(model, error_ar=self.error_ar)
            formula = str(Formula(model.terms.responses, (*model.terms.regressors, *self.terms)))
            switching = "all" if model.k == 1 else sorted(model.switching_terms)
            return dataclasses.replace(model, formula=formula, switching=switching)

        return {name: longer(model) for name, model in models.items()} if self.gain else models


def _season(index: pd.Index) -> int:
    """The rows in a year for quarterly or monthly data of eight years or more, and otherwise 0."""
    if not isinstance(index, pd.DatetimeIndex):
        return 0
    rows = round(365.25 / max(np.median(gaps_in_days(index)), 1))
    return rows if rows in (4, 12) and len(index) >= 8 * rows else 0


def _lag_of(term: Term, lag: int) -> Term:
    return parse_terms(f"lag({term.code.strip('{}')}, {lag})")[0]


def _unless_set_aside(design: Design, columns: list[Column]) -> np.ndarray:
    """The columns over all rows of the data, (time, column), with NaN in rows that are set aside."""
    set_aside = design.table.weighting.of_rows(design.table, ONE_SAMPLE, ()) == 0
    return np.where(set_aside, np.nan, design.values([column.expression for column in columns])[..., 0])


def _in_sample(problem: Problem, values: np.ndarray) -> np.ndarray:
    first = int(problem.arrays.first[0])
    return values[first : first + problem.length]


def _higher_error_order(problem: Problem, errors: np.ndarray, scale: np.ndarray, k: int) -> MoreLags:
    """Choose among up to four more lags of the linear model's `errors`, (time, response)."""
    order = problem.models[0].error_ar
    orders = [p for p in range(order + 1, order + 5) if k ** (p + 1) <= _MOST_STATES]
    lags = _in_sample(problem, np.column_stack([lagged(errors, p + 1) for p in range(max(orders, default=order))]))
    options = [range(p - order) for p in orders]
    added, gain = best_addition(_in_sample(problem, errors), lags[:, :order], lags[:, order:], options, scale)
    return MoreLags((), order + len(added) if added else 0, gain)


def _further_terms(problem: Problem, y: np.ndarray, x: np.ndarray, scale: np.ndarray) -> MoreLags:
    """Choose among more lags of the responses, their seasonal lags, and up to two lags of exogenous regressors."""
    design, model = problem.design, problem.models[0]
    reads = [(column, variables_read(column.expression)) for column in design.regressors]
    longest = max([0, *(lag for _, inputs in reads for name, lag in inputs if name in design.response_variables)])
    most = min(longest, 12) + int(np.clip(problem.nobs // 25, 1, _MOST_LAGS))
    terms = {term.name: term for term in model.terms.regressors}
    # Autoregressive errors imply lags of the exogenous regressors too. Dummies and products are left alone.
    exogenous = [
        position
        for position, (column, inputs) in enumerate(reads)
        if inputs and column.name == column.term and ":" not in terms[column.term].code
        if design.response_variables.union(["time"]).isdisjoint(name for name, _ in inputs)
    ]
    season = _season(problem.index)
    seasonal_sets = [set(), {season}, {season, season + 1}] if season else [set()]
    lags = sorted({*range(1, most + 1), *seasonal_sets[-1]})
    # Each candidate is a term, its lag, its values before lagging, and whether it is a response.
    candidates = [(term, lag, y[:, i], True) for lag in lags for i, term in enumerate(model.terms.responses)]
    candidates += [(terms[design.regressors[i].term], lag, x[:, i], False) for lag in (1, 2) for i in exogenous]

    def positions(response_lags: set[int], exogenous_order: int) -> list[int]:
        return [
            i
            for i, (_, lag, _, is_response) in enumerate(candidates)
            if (lag in response_lags if is_response else lag <= exogenous_order)
        ]

    options = [
        positions({*range(1, count + 1), *seasonal}, exogenous_order)
        for count in range(most + 1)
        for seasonal in seasonal_sets
        for exogenous_order in range(1 + min(count, 2) if exogenous else 1)
    ]
    columns = _in_sample(problem, np.column_stack([lagged(values, lag) for _, lag, values, _ in candidates]))
    added, gain = best_addition(_in_sample(problem, y), _in_sample(problem, x), columns, options, scale)
    return MoreLags(tuple(_lag_of(*candidates[i][:2]) for i in added), 0, gain)


def missing_lags(problem: Problem, linear: Switching, scale: np.ndarray, k: int) -> MoreLags:
    """The lags that most lower the BIC of the problem's first model, whose fit is `linear`.

    `scale`, (time,), divides each row's error and is NaN in rows that are set aside. `k` is the number of regimes
    of the switching models, which limits the order of autoregressive errors.
    """
    design, scale = problem.design, scale[: problem.length]
    y, x = _unless_set_aside(design, design.responses), _unless_set_aside(design, design.regressors)
    if problem.models[0].error_ar:
        return _higher_error_order(problem, y - x @ np.asarray(linear.mean.coefficients).T, scale, k)
    return _further_terms(problem, y, x, scale)
