"""Which columns of x and z are made of the past of y, so that a simulation can rebuild them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.sample import Reads, Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.pytrees import index_batch


@jax.tree_util.register_static
@dataclass(frozen=True)
class Computed:
    """The columns that are nonlinear in the past: for each of x and of z, None or `f(jax.numpy, past, operands)`.

    The past is (lag, series, ...).
    """

    x: tuple[Any, ...]
    z: tuple[Any, ...]

    @classmethod
    def of(cls, x: Sequence[Any], z: Sequence[Any]) -> "Computed | None":
        return cls(tuple(x), tuple(z)) if any((*x, *z)) else None


class Feedback(NamedTuple):
    """Which columns are made of the past of a series v, as weights on its lags 1, 2, ...

    The response is v_t + y @ past, which is v itself unless a difference is modelled. A column whose
    weights are all zero is exogenous, and stays as the sample has it. With several responses,
    each has its own v, along the axis after the lags.

    Any other function of the past is `computed`, and its weights only mark the lags that it reads. The exogenous
    series in it are its `operands`, which a row to be rebuilt carries in x, after the regressors.
    """

    past: Array  # (lag,): v before the first row, newest first
    y: Array  # (lag,)
    x: Array  # (regressor, lag)
    z: Array  # (covariate, lag)
    computed: Computed | None = None
    operands: Array | None = None  # (time, operand)

    @property
    def is_linear(self) -> bool:
        """Whether every rebuilt regressor is a weighted sum of lags."""
        return self.computed is None or not any(self.computed.x)

    def index_batch(self, index: Any) -> "Feedback":
        """Pick samples, where the past and the operands have a batch axis."""
        past, operands = index_batch((self.past, self.operands), index)
        return self._replace(past=past, operands=operands)

    def read_by(self, reads: Reads) -> "Feedback":
        """Keep only the columns that one model reads."""
        computed = self.computed and Computed.of(
            [self.computed.x[i] for i in reads.x], [self.computed.z[i] for i in reads.z]
        )
        return self._replace(
            **reads.of(self.x, self.z, 0), computed=computed, operands=self.operands if computed else None
        )

    def with_operands(self, rows: Sample) -> Sample:
        """The rows, with the operands appended to x."""
        if self.operands is None or not self.operands.size:
            return rows
        batch = jnp.broadcast_shapes(rows.x.shape[2:], self.operands.shape[2:])
        parts = [jnp.broadcast_to(a, a.shape[:2] + batch) for a in (rows.x, self.operands[: len(rows.x)])]
        return rows._replace(x=jnp.concatenate(parts, axis=1))

    @property
    def rebuilt(self) -> np.ndarray:
        """For each column of x, then of z, whether it is made of lags."""
        return np.any(np.concatenate([self.x, self.z]), axis=tuple(range(1, self.x.ndim)))

    @classmethod
    def none(cls, model: Switching, regressors: int, covariates: int) -> "Feedback":
        """The feedback of a sample whose columns are all exogenous."""
        none = np.zeros((0, *model.mean.responses))
        return cls(none, none, np.zeros((regressors, *none.shape)), np.zeros((covariates, *none.shape)))
