"""The result of a forecast, labelled with names and dates."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxswitch.data.periods import label
from jaxswitch.errors import InputError, fraction, true_or_false
from jaxswitch.forecasting.risk import MEASURES, checked_tail, risk_measures
from jaxswitch.report.text import Picture, Summarised, Text, frame_table, lines, paragraph, position_of, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Forecast(Summarised):
    """The predictive distribution of the responses in each period after the forecast origin.

    Means, variances and quantiles are Series by date, or frames with a column for each of several responses.

    Attributes:
        laws: The predictive distributions of the array layer: one, or for a direct forecast one for each step.
        index: The dates that are forecast.
        history: The observed values up to the forecast origin, with a column for each response.
        scales: The divisors that turn `laws` into the reported units. They are 1 except in a forecast of
            levels from a scaled difference, such as `100 * diff(y)`.
        method: "iterated", "direct" or "two-step", or "model-averaged" for a posterior.
        fits: The fit behind each of `laws`.
        notes: Assumptions and warnings, as sentences.
    """

    laws: Sequence[Any]
    index: pd.Index
    history: pd.DataFrame
    scales: Any
    method: str
    fits: Sequence[Any]
    notes: list[str]

    def _by_step(self, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Read a quantity with shape (step, ...). A direct forecast takes the last step of each distribution."""
        if len(self.laws) == 1:
            return read(self.laws[0])[0]
        return np.array([read(distribution)[0, -1] for distribution in self.laws])

    def _labelled(self, values: np.ndarray) -> Any:
        """Turn a (step, response) array into a frame, or into a Series if there is one response."""
        names = self.history.columns
        if len(names) > 1:
            return pd.DataFrame(values, self.index, names)
        return pd.Series(values[:, 0], self.index, name=names[0])

    def _side_by_side(self, columns: dict[Any, Any], name: str | None = None) -> pd.DataFrame:
        """Join results of `_labelled` into one frame. Several responses form the outer level of its columns."""
        frame = pd.concat(columns, axis=1, names=[name])
        return frame.swaplevel(axis=1)[self.history.columns] if frame.columns.nlevels > 1 else frame

    @property
    def means(self) -> np.ndarray:
        """The predictive means as an array with shape (step, response)."""
        return self._by_step(lambda distribution: distribution.mean) / self.scales

    @property
    def drawn(self) -> np.ndarray:
        """The simulated paths as an array with shape (step, response, path)."""
        return self._by_step(lambda distribution: distribution.paths) / np.reshape(self.scales, (-1, 1))

    def exact_steps(self, what: str = "moments") -> int:
        """Count the first steps that are computed in closed form, and not from simulated paths.

        Args:
            what: "regimes" for the regime probabilities, "moments" for the mean and variance, or "law" for the
                whole predictive distribution, and so its quantiles.

        Returns:
            A number from 0 to the horizon.
        """
        field = "distribution" if what == "law" else what
        counts = [getattr(distribution.exact, field) for distribution in self.laws]
        if len(counts) == 1:
            return counts[0]
        # In a direct forecast, step h is exact if the h-th distribution is exact for all its h steps.
        return next((step for step, count in enumerate(counts) if count <= step), len(counts))

    @property
    def mean(self) -> Any:
        """The predictive mean at each date, which is the point forecast."""
        return self._labelled(self.means)

    @property
    def _variances(self) -> np.ndarray:
        return self._by_step(lambda distribution: distribution.variance) / np.square(self.scales)

    @property
    def variance(self) -> Any:
        """The predictive variance at each date."""
        return self._labelled(self._variances)

    @property
    def volatility(self) -> Any:
        """The predictive standard deviation at each date."""
        return self._labelled(self._variances**0.5)

    def risk(self, level: float = 0.01, *, summed: bool = False) -> pd.DataFrame:
        """Return the volatility, the value at risk and the expected shortfall at each date.

        The last two are in the response's own units and sign, so a loss is negative.

        Args:
            level: The probability of an outcome below the value at risk.
            summed: Whether each row is for the sum of the responses from the first date to its own, as a return over
                several days is.

        Returns:
            A frame by date with the columns `volatility`, `value_at_risk` and `expected_shortfall`, which is the mean
            of the outcomes below the value at risk. Several responses form the outer level of the columns.
        """
        if true_or_false("summed", summed) and len(self.laws) > 1:
            raise InputError("A direct forecast has a model for each step, and so no paths to sum.")
        is_exact = self.exact_steps("law") == len(self.index) and not (summed and len(self.index) > 1)
        level = checked_tail(level, None if is_exact else self.laws[0].drawing.paths)

        def measures(distribution: Any) -> np.ndarray:
            return np.stack(
                [*risk_measures(distribution.summed if summed else distribution, level, self.scales).values()], -1
            )

        values = self._by_step(measures)
        return self._side_by_side({name: self._labelled(values[..., i]) for i, name in enumerate(MEASURES)})

    def value_at_risk(self, level: float = 0.01, *, summed: bool = False) -> Any:
        """Return the quantile that the outcome falls below with probability `level`.

        Args:
            level, summed: As for `risk`.

        Returns:
            A Series by date, or a frame with a column for each of several responses.
        """
        return self._measure("value_at_risk", level, summed)

    def expected_shortfall(self, level: float = 0.01, *, summed: bool = False) -> Any:
        """Return the mean of the outcomes below the value at risk.

        Args:
            level, summed: As for `risk`.

        Returns:
            A Series by date, or a frame with a column for each of several responses.
        """
        return self._measure("expected_shortfall", level, summed)

    def _measure(self, name: str, level: float, summed: bool) -> Any:
        frame = self.risk(level, summed=summed)
        return frame.xs(name, axis=1, level=1) if frame.columns.nlevels > 1 else frame[name]

    def quantile(self, q: float | Sequence[float]) -> Any:
        """Return quantiles of the predictive distribution at each date.

        Args:
            q: A probability between 0 and 1, or a list of them.

        Returns:
            A Series by date, or a frame with a column for each of several responses or probabilities.
        """
        if np.ndim(q):
            return self._side_by_side({p: self.quantile(p) for p in np.ravel(q).tolist()}, "quantile")
        return self._labelled(self._quantiles(q))

    def _quantiles(self, q: Any) -> np.ndarray:
        q = fraction("A quantile", q)
        values = self._by_step(lambda distribution: distribution.quantile(q))
        positive = np.greater(self.scales, 0)
        if not positive.all():  # a negative scale swaps the tails
            values = np.where(positive, values, self._by_step(lambda distribution: distribution.quantile(1 - q)))
        return values / self.scales

    def interval(self, level: float = 0.9) -> pd.DataFrame:
        """Return the equal-tailed prediction interval at each date.

        Args:
            level: The probability that the interval covers the outcome.

        Returns:
            A frame by date with the columns `lower` and `upper`, under each response if there are several.
        """
        tail = (1 - fraction("level", level)) / 2
        return self._side_by_side({"lower": self.quantile(tail), "upper": self.quantile(1 - tail)})

    @property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each regime at each date, or its expected weight in a smooth transition."""
        values = self._by_step(lambda distribution: distribution.regimes)
        return pd.DataFrame(values, self.index, pd.RangeIndex(values.shape[1], name="regime"))

    def _by_path(self, values: np.ndarray) -> pd.DataFrame:
        if len(self.laws) > 1:
            raise InputError("A direct forecast has a model for each step, and so no paths.")
        return pd.DataFrame(values, self.index, pd.RangeIndex(values.shape[1], name="path"))

    @property
    def paths(self) -> pd.DataFrame:
        """The simulated paths, with a row for each date and a column for each path.

        With several responses, `paths[name]` selects one of them. A direct forecast has no paths.
        """
        frames = {name: self._by_path(values) for name, values in zip(self.history, self.drawn.swapaxes(0, 1))}
        return pd.concat(frames, axis=1) if len(frames) > 1 else frames.popitem()[1]

    @property
    def regime_paths(self) -> pd.DataFrame:
        """The regimes along the simulated paths, with a row for each date and a column for each path."""
        return self._by_path(self._by_step(lambda distribution: distribution.regime_paths))

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """Collect the forecast in one frame, with a row for each date and response.

        Args:
            level: The probability that the prediction interval covers the outcome.

        Returns:
            The columns `mean`, `sd`, `median`, `lower` and `upper`. The probability of each regime follows, unless
            there is one regime or the forecast is averaged over models.
        """
        tail, names = (1 - fraction("level", level)) / 2, self.history.columns
        statistics = {
            "mean": self.means,
            "sd": self._variances**0.5,
            "median": self._quantiles(0.5),
            "lower": self._quantiles(tail),
            "upper": self._quantiles(1 - tail),
        }
        columns = {name: values.ravel() for name, values in statistics.items()}
        regimes = self._by_step(lambda distribution: distribution.regimes).repeat(len(names), axis=0).T
        if len(regimes) > 1 and self.method != "model-averaged":
            columns |= {f"P(regime {j})": probabilities for j, probabilities in enumerate(regimes)}
        index = pd.MultiIndex.from_product([self.index, names.rename("response")]) if len(names) > 1 else self.index
        return pd.DataFrame(columns, index, dtype=float)

    def summary(self, level: float = 0.9) -> Text:
        """Describe the forecast, and say which of its figures are exact and which are simulated.

        Args:
            level: The probability that the prediction interval covers the outcome.

        Returns:
            The table of `to_frame` and the notes, as printable text.
        """
        from_paths = f"from {self.laws[0].drawing.paths:,} paths"

        def source(what: str) -> str:
            exact = self.exact_steps(what)
            if exact == len(self.index):
                return "exact"
            return f"exact to step {exact}, then {from_paths}" if exact else from_paths

        title = f"{', '.join(self.history)}: {self.method} forecast from {label(self.history.index[-1])}"
        sources = f"Mean and sd: {source('moments')}. Median and {100 * level:g}% interval: {source('distribution')}."
        notes = [paragraph(note, "* ") for note in dict.fromkeys(self.notes)]
        return sections([lines([title, sources]), frame_table(self.to_frame(level)), lines(notes)])

    def plot(
        self, ax: "Axes | None" = None, *, levels: Sequence[float] = (0.5, 0.8, 0.95), response: str | None = None
    ) -> "Axes":
        """Draw a fan chart of one response, after its most recent observed values.

        Args:
            ax: The axes to draw on. By default a new figure is made.
            levels: The coverage probabilities of the shaded prediction intervals.
            response: The response to show. The default is the first.

        Returns:
            The axes.
        """
        from jaxswitch.forecasting.plots import plot_fan

        position = position_of(response, list(self.history), "response")
        intervals = [
            (level, self._quantiles(0.5 - level / 2)[:, position], self._quantiles(0.5 + level / 2)[:, position])
            for level in sorted(np.atleast_1d(levels), reverse=True)
        ]
        return plot_fan(self.history.iloc[:, position], pd.Series(self.means[:, position], self.index), intervals, ax)

    def _pictures(self) -> Iterator[Picture]:
        for name in self.history:
            yield Picture("", functools.partial(self.plot, response=name))
