"""The estimation windows of a backtest, presented as a batch of samples."""

import numpy as np

from jaxswitch.data.design import Arrays, Design
from jaxswitch.data.periods import label
from jaxswitch.data.table import FrameTable
from jaxswitch.estimation.problem import Problem


class _WindowTable(FrameTable):
    """A view of a table that counts one sample for each origin, and names the window in error messages."""

    def __init__(self, table: FrameTable, origins: np.ndarray) -> None:
        vars(self).update(vars(table), samples=len(origins))
        self.origins = origins

    def mention(self, sample: int) -> str:
        return f" in the window that ends at {label(self.frame.index[self.origins[sample]])}"


class Windows(Design):
    """A design whose samples are the windows of one sample that end at each forecast origin.

    A window has at most `size` observations, or all of them up to its origin if `size` is None. `starts` and `stops`
    count rows from the first complete row of the full sample.
    """

    def __init__(self, problem: Problem, origins: np.ndarray, size: int | None) -> None:
        vars(self).update(vars(problem.design), table=_WindowTable(problem.design.table, origins))  # ty: ignore
        self.full_sample = problem.arrays
        self.stops = np.maximum(origins + 1 - self.full_sample.first[0], 0)
        self.starts = np.zeros_like(origins) if size is None else np.maximum(self.stops - size - problem.skip, 0)
        self.longest = int((self.stops - self.starts).max())

    def arrays(self, samples: np.ndarray | slice = slice(None)) -> Arrays:
        """Return the chosen windows along the last axis, each padded at its end to the length of the longest."""
        starts, lengths = self.starts[samples], (self.stops - self.starts)[samples]
        time = np.arange(max(lengths.max(), 1))[:, None]
        rows, is_padding = starts + time, time >= lengths
        rows[is_padding] = 0

        def cut(values: np.ndarray, padding: float = 0) -> np.ndarray:
            windows = values[..., 0][rows]
            windows[is_padding] = padding
            return np.ascontiguousarray(np.moveaxis(windows, 1, -1))

        y, x, z, first, _, observed, scale = self.full_sample
        scale = None if scale is None else cut(scale, padding=1)
        return Arrays(cut(y), cut(x), cut(z), first[0] + starts, lengths, cut(observed), scale)
