"""One sample as a batch of the stretches that end at each origin."""

import numpy as np

from jaxswitch.data.design import Arrays, Design
from jaxswitch.data.periods import label
from jaxswitch.data.table import FrameTable
from jaxswitch.estimation.problem import Problem


class _WindowTable(FrameTable):
    def __init__(self, table: FrameTable, origins: np.ndarray) -> None:
        vars(self).update(vars(table), samples=len(origins), origins=origins)

    def mention(self, sample: int) -> str:
        return f" in the window that ends at {label(self.frame.index[vars(self)['origins'][sample]])}"


class Windows(Design):
    """Each has at most `size` observations, or all up to its origin."""

    def __init__(self, problem: Problem, origins: np.ndarray, size: int | None) -> None:
        vars(self).update(vars(problem.design), table=_WindowTable(problem.design.table, origins))  # ty: ignore
        self.whole = problem.arrays
        self.stops = np.maximum(origins + 1 - self.whole.first[0], 0)
        self.starts = 0 * origins if size is None else np.maximum(self.stops - size - problem.skip, 0)
        self.longest = int((self.stops - self.starts).max())

    def arrays(self, samples: np.ndarray | slice = slice(None)) -> Arrays:
        starts, counts = self.starts[samples], (self.stops - self.starts)[samples]
        time = np.arange(max(counts.max(), 1))[:, None]
        rows, past_end = starts + time, time >= counts
        rows[past_end] = 0

        def cut(values: np.ndarray) -> np.ndarray:
            stretches = values[..., 0][rows]
            stretches[past_end] = 0
            return np.ascontiguousarray(np.moveaxis(stretches, 1, -1))

        y, x, z, first, _, observed, scale = self.whole
        scale = None if scale is None else cut(scale) + past_end
        return Arrays(cut(y), cut(x), cut(z), first[0] + starts, counts, cut(observed), scale)
