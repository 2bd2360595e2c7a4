"""Sample autocorrelations and partial autocorrelations."""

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
    """The autocorrelations of a series, with tests that it is white noise.

    Attributes:
        table: A row for each lag, with the columns `acf`, `pacf`, `q` (the Ljung-Box statistic) and its `pvalue`.
        name: The name of the series.
        band: The half-width of the pointwise confidence band around zero for the autocorrelations of white noise.
    """

    table: pd.DataFrame
    name: str
    band: float

    @property
    def acf(self) -> pd.Series:
        """The autocorrelations, by lag."""
        return self.table["acf"]

    @property
    def pacf(self) -> pd.Series:
        """The partial autocorrelations, by lag."""
        return self.table["pacf"]

    def summary(self) -> Text:
        """Return the white-noise band and the table as printable text."""
        return sections([f"{self.name}: white noise stays within +/-{self.band:.3f}", frame_table(self.table, 4)])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the autocorrelations and partial autocorrelations as bars, over the white-noise band.

        Args:
            ax: The axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from jaxswitch.forecasting.plots import plot_correlogram

        return plot_correlogram(self.acf, self.pacf, self.band, self.name, ax)


def _partial_autocorrelations(acf: np.ndarray) -> np.ndarray:
    """Apply the Durbin-Levinson recursion to the autocorrelations at lags 1, 2, ..."""
    coefficients, pacf = np.zeros(0), []
    for order, correlation in enumerate(acf):
        partial = (correlation - coefficients @ acf[:order][::-1]) / (1 - coefficients @ acf[:order])
        coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
        pacf.append(partial)
    return np.array(pacf)


def correlogram(data: Any, term: str | None = None, *, lags: int | None = None, level: float = 0.95) -> Correlogram:
    """Compute the autocorrelations, partial autocorrelations and Ljung-Box tests of one series.

    Missing values are replaced by the mean. The p-values make no allowance for fitted lags.

    Args:
        data: One series, or a frame.
        term: The column or formula term to use, such as "diff(y)". It is required if `data` has several columns.
        lags: The longest lag, at most 1,000. For n observations the default is the smaller of 10 log10(n) and n / 2.
        level: The confidence level of the white-noise band.

    Returns:
        A `Correlogram` with a row for each lag.

    References:
        Ljung and Box (1978), "On a measure of lack of fit in time series models", Biometrika.
    """
    table = FrameTable(data)
    if term is None and len(table.names) > 1:
        raise InputError(f"Say which series, as in correlogram(data, {table.names[0]!r}).")
    response = term or f"`{table.names[0]}`"
    formula = parse_formula(f"{response} ~ 1")
    names = [table.resolve(name) for name, _ in formula.responses[0].reads]
    table.check(names, in_order=True)
    design = Design(formula, (), table.without_holidays(names), True)
    arrays = design.arrays()
    if arrays.y.ndim > 2:
        raise InputError(f"A correlogram is of one series; got {term!r}.")
    design.check_variation(arrays, Checks(), ONE_SAMPLE)

    observed, nobs = arrays.observed[:, 0], int(arrays.observed.sum())
    centred = np.where(observed, arrays.y[:, 0] - arrays.y[observed].mean(), 0)
    if lags is None:
        lags = min(int(10 * np.log10(nobs)), nobs // 2)
    orders = np.arange(1, whole_number("lags", lags, 1, min(nobs - 1, 1000)) + 1)
    acf = np.array([centred[lag:] @ centred[:-lag] for lag in orders]) / (centred @ centred)
    q = nobs * (nobs + 2) * np.cumsum(acf**2 / (nobs - orders))
    columns = {"acf": acf, "pacf": _partial_autocorrelations(acf), "q": q, "pvalue": scipy.special.chdtrc(orders, q)}
    band = scipy.special.ndtri(0.5 + fraction("level", level) / 2) / np.sqrt(nobs)
    return Correlogram(pd.DataFrame(columns, pd.Index(orders, name="lag")), design.responses[0].name, float(band))
