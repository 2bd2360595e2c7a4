"""Autocorrelations and partial autocorrelations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.special

from jaxswitch.data.design import ONE_SAMPLE, Design
from jaxswitch.data.formula import parse_formula
from jaxswitch.data.table import FrameTable
from jaxswitch.data.variation import Checks
from jaxswitch.errors import InputError, fraction, whole_number
from jaxswitch.report.text import Summarised, Text, frame_table, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Correlogram(Summarised):
    """By lag: acf, pacf, and Ljung and Box's q with its p-value. White noise stays within `band`."""

    table: pd.DataFrame
    name: str
    band: float

    @property
    def acf(self) -> pd.Series:
        return self.table["acf"]

    @property
    def pacf(self) -> pd.Series:
        return self.table["pacf"]

    def summary(self) -> Text:
        return sections([f"{self.name}: white noise stays within +/-{self.band:.3f}", frame_table(self.table, 4)])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        from jaxswitch.forecasting.plots import plot_correlogram

        return plot_correlogram(self, ax)


def _partial(acf: np.ndarray) -> np.ndarray:
    """By Durbin and Levinson's recursion."""
    slopes, found = np.zeros(0), []
    for lag, value in enumerate(acf):
        found.append((value - slopes @ acf[:lag][::-1]) / (1 - slopes @ acf[:lag]))
        slopes = np.append(slopes - found[-1] * slopes[::-1], found[-1])
    return np.array(found)


def correlogram(data: Any, term: str | None = None, *, lags: int | None = None, level: float = 0.95) -> Correlogram:
    """Of one series, or of a `term` such as "diff(y)" in a frame. Missing values count as the mean."""
    table = FrameTable(data)
    if term is None and len(table.names) > 1:
        raise InputError(f"Say which series, as in correlogram(data, {table.names[0]!r}).")
    formula = parse_formula(f"{term or f'`{table.names[0]}`'} ~ 1")
    table.check(names := [table.resolve(name) for name, _ in formula.responses[0].reads], in_order=True)
    design = Design(formula, (), table.without_holidays(names), True)
    arrays = design.arrays()
    if arrays.y.ndim > 2:
        raise InputError(f"A correlogram is of one series; got {term!r}.")
    design.check_variation(arrays, Checks(), ONE_SAMPLE)
    seen, count = arrays.observed[:, 0], int(arrays.observed.sum())
    centred = np.where(seen, arrays.y[:, 0] - arrays.y[seen].mean(), 0)
    lags = min(int(10 * np.log10(count)), count // 2) if lags is None else lags
    each = np.arange(1, whole_number("lags", lags, 1, min(count - 1, 1000)) + 1)
    acf = np.array([centred[lag:] @ centred[:-lag] for lag in each]) / (centred @ centred)
    q = count * (count + 2) * np.cumsum(acf**2 / (count - each))
    columns = {"acf": acf, "pacf": _partial(acf), "q": q, "pvalue": scipy.special.chdtrc(each, q)}
    band = scipy.special.ndtri(0.5 + fraction("level", level) / 2) / np.sqrt(count)
    return Correlogram(pd.DataFrame(columns, pd.Index(each, name="lag")), design.responses[0].name, float(band))
