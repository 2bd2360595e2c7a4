"""Forecasts for each unit of a panel."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.core.models.panel import Panel
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.data.formula import INTERCEPT
from jaxswitch.data.table import DataTable, source_of
from jaxswitch.data.units import UnitsTable
from jaxswitch.errors import InputError
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.panel import PanelProblem
from jaxswitch.estimation.problem import Problem
from jaxswitch.forecasting.forecast import forecast
from jaxswitch.forecasting.plan import ForecastOptions
from jaxswitch.forecasting.results import Forecast
from jaxswitch.report.text import Summarised, Text, frame_table, lines, paragraph, sections

_shared_states = compiled(Panel.shared_states)


class Forecasts(Summarised, Mapping[Any, Forecast]):
    """A forecast for each unit, from the end of its own rows. `forecasts[name]` is that unit's `Forecast`.

    Each is computed when it is asked for, so that the simulated paths of all units are never held at once.

    Attributes:
        names: The names of the units.
    """

    def __init__(self, names: pd.Index, forecast_of: Callable[[Any], Forecast]) -> None:
        self.names, self._forecast_of = names, forecast_of
        self[names[0]]  # a bad option is reported now

    def __getitem__(self, name: Any) -> Forecast:
        if name not in self.names:
            raise KeyError(name)
        try:
            return self._forecast_of(name)
        except InputError as error:
            raise InputError(f"For {self.names.name} {name}: {error}") from None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Forecasts for {len(self):,} units>"

    def _stacked(self, read: Callable[[Forecast], Any]) -> Any:
        results, notes = {}, {}
        for name, one in self.items():
            results[name] = read(one)
            notes |= dict.fromkeys(one.notes)
        self.notes = list(notes)
        return pd.concat(results, names=[self.names.name])

    @property
    def mean(self) -> Any:
        """The point forecasts, by unit and date."""
        return self._stacked(lambda one: one.mean)

    def risk(self, level: float = 0.01, *, summed: bool = False) -> pd.DataFrame:
        """Return `Forecast.risk` by unit and date.

        Args:
            level, summed: As for `Forecast.risk`.
        """
        return self._stacked(lambda one: one.risk(level, summed=summed))

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """Return `Forecast.to_frame` by unit and date.

        Args:
            level: The coverage of the intervals.
        """
        return self._stacked(lambda one: one.to_frame(level))

    @property
    def method(self) -> str:
        """How the forecasts are made, as in a `Forecast`."""
        return self[self.names[0]].method

    @cached_property
    def notes(self) -> list[str]:
        """The assumptions and warnings of any unit's forecast."""
        return list(dict.fromkeys(note for one in self.values() for note in one.notes))

    def summary(self, level: float = 0.9) -> Text:
        """Return `to_frame` and the notes as printable text.

        Args:
            level: The coverage of the intervals.
        """
        head = f"Forecasts for each {self.names.name}, with {100 * level:g}% intervals"
        return sections([head, frame_table(self.to_frame(level)), lines(paragraph(note, "* ") for note in self.notes)])


def future_rows(table: DataTable, data: Any) -> Callable[[Any], Any]:
    """Return a function from a unit's name to its rows in a long frame of future values, or to None."""
    if data is None or not isinstance(table, UnitsTable):
        return lambda _: data
    dates = str(table.calendar.name) if table.is_dated and table.calendar.name in data else None
    future = UnitsTable.of(data, str(table.units.name), dates)
    assert future is not None

    def rows(name: Any) -> pd.DataFrame | None:
        if name not in future.units:
            return None
        own = future.rows_of(future.number_of(name))
        return own if future.is_dated and table.is_dated else own.reset_index(drop=True)

    return rows


def panel_forecasts(fit: FittedModel, plan: ForecastOptions, data: Any, shocks: str, uncertainty: bool) -> Forecasts:
    """Forecast each unit by the shared parameters, and by its own effect and regime probabilities."""
    problem, core = fit.problem, fit.core
    assert isinstance(problem, PanelProblem) and isinstance(core, Panel)
    table, design, columns = (
        problem.table,
        problem.design,
        [problem.design.regressors[i].name for i in fit.spec.regressors],
    )
    obstacles = {
        'method="direct"': str(plan.method).lower() == "direct",
        "uncertainty=True": uncertainty,
        "period effects, whose future values are unknown": "period" in core.effects,
        "effects without an intercept": core.effects and INTERCEPT.name not in columns,
        "C(...) terms and future data": data is not None and any(source_of(name) != name for name in columns),
    }
    if obstacle := next((name for name, applies in obstacles.items() if applies), None):
        raise InputError(f"A panel cannot be forecast with {obstacle}.")
    future = future_rows(table, data)
    effects = fit.effects.groupby(level=0).first() if core.effects else None
    states = np.asarray(_shared_states(core, fit.spec.select_columns(problem.sample))) if core.shares_chain else None

    def forecast_of(name: Any) -> Forecast:
        number, single = table.number_of(name), core.single
        own = Problem(problem.models, design.on(table.table_of(number)), problem.skip, problem.widen, checked=False)
        if effects is not None:
            shift = effects[name] * (np.array(columns) == INTERCEPT.name)
            single = single.replace(mean=single.mean.with_coefficients(single.mean.coefficients + shift))
        unit_fit = FittedModel(own, fit.position, fit.estimate._replace(model=single))
        known = None if states is None else states[problem.last_place(number)]
        return forecast(unit_fit, plan, future(name), shocks, states=known)

    return Forecasts(table.units[problem.unit_counts > 0], forecast_of)
