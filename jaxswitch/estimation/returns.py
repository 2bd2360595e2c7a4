"""Refusing a response that GARCH cannot describe: a price in place of its returns, or one that stands still."""

from collections.abc import Sequence

import numpy as np

from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.runtime.resident import Resident
from jaxswitch.data.design import Arrays, Design
from jaxswitch.errors import InputError

# Through such a run the variance dies away, so the likelihood grows with the square of its length.
LONGEST_RUN = 9
# The errors' autocorrelation from which they count as a level. Regimes in the mean explain some of it.
_MOST_AUTOCORRELATION = {False: 0.9, True: 0.98}


def _autocorrelations(y: np.ndarray, x: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Of each sample's least-squares residuals, at lag 1."""
    errors, x = (y * used).T[:, :, None], (x * used[:, None]).transpose(2, 0, 1)
    errors = (errors - x @ (np.linalg.pinv(x) @ errors))[:, :, 0] if x.size else errors[:, :, 0]
    return (errors[:, 1:] * errors[:, :-1]).sum(1) / (errors**2).sum(1)


def _run_lengths(y: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each row, how many rows in succession, up to this one, have its value."""
    time = np.arange(len(y))[:, None]
    repeats = np.pad((y[1:] == y[:-1]) & used[1:] & used[:-1], [(1, 0), (0, 0)])
    return time + 1 - np.maximum.accumulate(np.where(repeats, 0, time))


def refuse_unlike_returns(design: Design, specs: Sequence[Specification], arrays: Arrays, samples: np.ndarray) -> None:
    """Raise if a model with GARCH errors is to be fitted to such a response. A study's own draws are not checked."""
    specs = [spec for spec in specs if spec.template.family.is_recursive() and not spec.template.family.is_custom]
    if not specs or isinstance(arrays.y, Resident):
        return
    name, table, spec = design.responses[0].name, design.table, specs[-1]
    autocorrelations = _autocorrelations(arrays.y, arrays.x[:, spec.regressors], arrays.observed)
    if autocorrelations.max() > _MOST_AUTOCORRELATION[spec.template.k > 1 and spec.template.mean.differs]:
        raise InputError(
            f"{name} looks like a price or another level{table.mention(samples[autocorrelations.argmax()])}: its "
            f"errors have an autocorrelation of {autocorrelations.max():.3f}, and GARCH is for uncorrelated ones. "
            f"Model its returns, I(100 * diff(log({name}))), or add lag({name}, 1) to the formula."
        )
    lengths = _run_lengths(arrays.y, arrays.observed)
    if (longest := lengths.max()) > LONGEST_RUN:
        end, sample = np.unravel_index(lengths.argmax(), lengths.shape)
        first, last = (table.place(arrays.first[sample] + row, samples[sample]) for row in (end - longest + 1, end))
        raise InputError(
            f"{name} is {arrays.y[end, sample]:g} in {longest} rows in succession, from {first} to {last}, as when "
            "trading is halted or prices are stale. GARCH would fit them with no variance: drop those rows, or set "
            "them aside with exclude."
        )
