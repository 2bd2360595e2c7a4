"""A forecast, on its dates."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxswitch.data.periods import label
from jaxswitch.errors import InputError, fraction
from jaxswitch.report.text import Picture, Summarised, Text, frame_table, lines, paragraph, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Forecast(Summarised):
    """Each figure is a Series by date, or a frame with a column for each of several responses."""

    distributions: Sequence[Any]  # one, or for a direct forecast one for each step
    index: pd.Index
    history: pd.DataFrame
    scales: Any
    method: str
    fits: Sequence[Any]  # those behind `laws`
    notes: list[str]

    def _joined(self, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        return (
            read(self.distributions[0])[0]
            if len(self.distributions) == 1
            else np.array([read(distribution)[0, -1] for distribution in self.distributions])
        )

    def _labelled(self, values: np.ndarray) -> Any:
        names = self.history.columns
        return (
            pd.DataFrame(values, self.index, names)
            if len(names) > 1
            else pd.Series(values[:, 0], self.index, name=names[0])
        )

    def _side_by_side(self, figures: dict[Any, Any], name: str | None = None) -> pd.DataFrame:
        frame = pd.concat(figures, axis=1, names=[name])
        return frame.swaplevel(axis=1)[self.history.columns] if frame.columns.nlevels > 1 else frame

    @property
    def means(self) -> np.ndarray:
        return self._joined(lambda distribution: distribution.mean) / self.scales

    @property
    def drawn(self) -> np.ndarray:
        """(step, response, path)."""
        return self._joined(lambda distribution: distribution.paths) / np.reshape(self.scales, (-1, 1))

    def exact_steps(self, what: str = "moments") -> int:
        """For how many of the first steps the "regimes", the "moments" or the whole "law" have a closed form."""
        counts = [getattr(distribution.exact, what) for distribution in self.distributions]
        return counts[0] if len(counts) == 1 else int(np.cumprod(np.greater(counts, range(len(counts)))).sum())

    @property
    def mean(self) -> Any:
        return self._labelled(self.means)

    @property
    def _variances(self) -> np.ndarray:
        return self._joined(lambda distribution: distribution.variance) / np.square(self.scales)

    @property
    def variance(self) -> Any:
        return self._labelled(self._variances)

    def quantile(self, q: float | Sequence[float]) -> Any:
        """A list gives a column for each."""
        if np.ndim(q):
            return self._side_by_side({each: self.quantile(each) for each in np.ravel(q).tolist()}, "quantile")
        return self._labelled(self._quantiles(fraction("A quantile", q)))

    def _quantiles(self, q: float) -> np.ndarray:
        upright = np.greater(self.scales, 0)
        values = self._joined(lambda distribution: distribution.quantile(q))
        values = (
            values
            if upright.all()
            else np.where(upright, values, self._joined(lambda distribution: distribution.quantile(1 - q)))
        )
        return values / self.scales

    def interval(self, level: float = 0.9) -> pd.DataFrame:
        """With equal tails."""
        tail = (1 - fraction("level", level)) / 2
        return self._side_by_side({"lower": self.quantile(tail), "upper": self.quantile(1 - tail)})

    @property
    def probabilities(self) -> pd.DataFrame:
        """Of each regime; for a smooth transition, its expected weight."""
        values = self._joined(lambda distribution: distribution.regimes)
        return pd.DataFrame(values, self.index, pd.RangeIndex(values.shape[1], name="regime"))

    def _by_path(self, values: np.ndarray) -> pd.DataFrame:
        if len(self.distributions) > 1:
            raise InputError("A direct forecast has a model for each step, and so no paths.")
        return pd.DataFrame(values, self.index, pd.RangeIndex(values.shape[1], name="path"))

    @property
    def paths(self) -> pd.DataFrame:
        """Dates by simulated paths. With several responses, `paths[name]` is that of one."""
        frames = {name: self._by_path(own) for name, own in zip(self.history, self.drawn.swapaxes(0, 1))}
        return pd.concat(frames, axis=1) if len(frames) > 1 else frames.popitem()[1]

    @property
    def regime_paths(self) -> pd.DataFrame:
        return self._by_path(self._joined(lambda distribution: distribution.regime_paths))

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """A row for each date and response, with the interval at `level` and the regimes' probabilities."""
        tail, names = (1 - fraction("level", level)) / 2, self.history.columns
        quantiles = {name: self._quantiles(q) for name, q in (("median", 0.5), ("lower", tail), ("upper", 1 - tail))}
        columns = {name: v.ravel() for name, v in {"mean": self.means, "sd": self._variances**0.5, **quantiles}.items()}
        regimes = self._joined(lambda distribution: distribution.regimes).repeat(len(names), axis=0).T
        if len(regimes) > 1 and self.method != "model-averaged":
            columns |= {f"P(regime {j})": own for j, own in enumerate(regimes)}
        index = pd.MultiIndex.from_product([self.index, names.rename("response")]) if len(names) > 1 else self.index
        return pd.DataFrame(np.column_stack(list(columns.values())), index, pd.Index(list(columns)), copy=False)

    def summary(self, level: float = 0.9) -> Text:
        steps, paths = len(self.index), f"{self.distributions[0].drawing.paths:,} paths"

        def source(what: str) -> str:
            exact = self.exact_steps(what)
            return (
                "exact" if exact == steps else f"exact to step {exact}, then from {paths}" if exact else f"from {paths}"
            )

        head = f"{', '.join(self.history)}: {self.method} forecast from {label(self.history.index[-1])}"
        how = f"Mean and sd: {source('moments')}. Median and {100 * level:g}% interval: {source('law')}."
        notes = [paragraph(note, "* ") for note in dict.fromkeys(self.notes)]
        return sections([lines([head, how]), frame_table(self.to_frame(level)), lines(notes)])

    def plot(
        self, ax: "Axes | None" = None, *, levels: Sequence[float] = (0.5, 0.8, 0.95), response: str | None = None
    ) -> "Axes":
        """A fan chart of one response, by default the first, after its recent values."""
        from jaxswitch.forecasting.plots import plot_fan

        return plot_fan(self, ax, levels, response)

    def _pictures(self) -> Iterator[Picture]:
        for name in self.history:
            yield Picture("", functools.partial(self.plot, response=name))
