"""The lags that a formula lacks."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.api.model import Model
from jaxswitch.core.inference.autoregression import best_addition, lagged
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import ONE_SAMPLE, Column
from jaxswitch.data.formula import Formula, parse_terms
from jaxswitch.data.periods import gaps_in_days
from jaxswitch.data.terms import Term, reach
from jaxswitch.estimation.problem import Problem
from jaxswitch.selection.lattice import Models

_MOST_LAGS = 8  # beyond the longest in the formula
_MOST_STATES = 32  # that a longer error_ar may need


class MoreLags(NamedTuple):
    terms: tuple[Term, ...] = ()
    error_ar: int = 0  # the new order, if it is raised
    gain: float = 0.0  # by which they lower the linear model's BIC

    def added_to(self, models: Models) -> Models:
        """The new terms do not switch, since the user did not ask whether they do."""

        def longer(model: Model) -> Model:
            if self.error_ar:
                return dataclasses.replace(model, error_ar=self.error_ar)
            formula = str(Formula(model.terms.responses, (*model.terms.regressors, *self.terms)))
            switching = "all" if model.k == 1 else sorted(model.switching_terms)
            return dataclasses.replace(model, formula=formula, switching=switching)

        return {name: longer(model) for name, model in models.items()} if self.gain else models


def _season(index: pd.Index) -> int:
    """Rows in a year, for quarterly and monthly data of eight years or more; else 0."""
    if not isinstance(index, pd.DatetimeIndex):
        return 0
    rows = round(365.25 / max(np.median(gaps_in_days(index)), 1))
    return rows if rows in (4, 12) and len(index) >= 8 * rows else 0


def _lag_of(term: Term, lag: int) -> Term:
    return parse_terms(f"lag({term.code.strip('{}')}, {lag})")[0]


def missing_lags(problem: Problem, linear: Switching, scale: np.ndarray, k: int) -> MoreLags:
    """The best by BIC for the `linear` fit of the problem's first model. `scale` is NaN in rows that are set aside."""
    design, model, first = problem.design, problem.models[0], int(problem.arrays.first[0])
    aside = design.table.weighting.of_rows(design.table, ONE_SAMPLE, ()) == 0

    def series(columns: list[Column]) -> np.ndarray:
        values = design.values([column.expression for column in columns])[..., 0]
        return np.where(aside, np.nan, values)

    def in_sample(values: np.ndarray) -> np.ndarray:
        return values[first : first + problem.length]

    y, x, scale = series(design.responses), series(design.regressors), scale[: problem.length]
    if order := model.error_ar:
        orders = [p for p in range(order + 1, order + 5) if k ** (p + 1) <= _MOST_STATES]
        errors = y - x @ np.asarray(linear.mean.coefficients).T
        lags = in_sample(np.column_stack([lagged(errors, p + 1) for p in range(max(orders, default=order))]))
        options = [range(p - order) for p in orders]
        added, gain = best_addition(in_sample(errors), lags[:, :order], lags[:, order:], options, scale)
        return MoreLags((), order + len(added) if added else 0, gain)

    reads = [(column, reach(column.expression)) for column in design.regressors]
    longest = max([0, *(lag for _, own in reads for name, lag in own if name in design.response_variables)])
    most, season = min(longest, 12) + int(np.clip(problem.nobs // 25, 1, _MOST_LAGS)), _season(problem.index)
    terms = {term.name: term for term in model.terms.regressors}
    # An autoregression of the errors brings in the lags of outside series too. Dummies and products are left alone.
    outside = [
        position
        for position, (column, own) in enumerate(reads)
        if own and column.name == column.term and ":" not in terms[column.term].code
        if design.response_variables.union(["time"]).isdisjoint(name for name, _ in own)
    ]
    lags = sorted({*range(1, most + 1), *[season, season + 1] * bool(season)})
    extra = [(term, lag, y[:, i], True) for lag in lags for i, term in enumerate(model.terms.responses)]
    extra += [(terms[design.regressors[i].term], lag, x[:, i], False) for lag in (1, 2) for i in outside]

    def chosen(own_lags: set[int], outside_lags: int) -> list[int]:
        return [i for i, (_, lag, _, own) in enumerate(extra) if (lag in own_lags if own else lag <= outside_lags)]

    seasonal = [set(), {season}, {season, season + 1}] if season else [set()]
    options = [
        chosen({*range(1, count + 1), *yearly}, others)
        for count in range(most + 1)
        for yearly in seasonal
        for others in range(1 + min(count, 2) * bool(outside))
    ]
    columns = in_sample(np.column_stack([lagged(values, lag) for _, lag, values, _ in extra]))
    added, gain = best_addition(in_sample(y), in_sample(x), columns, options, scale)
    return MoreLags(tuple(_lag_of(*extra[i][:2]) for i in added), 0, gain)
