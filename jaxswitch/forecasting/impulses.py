"""Generalised impulse responses (Koop, Pesaran and Potter 1996)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxswitch.core.forecasting.impulses import FAR, Shocks, responses
from jaxswitch.core.runtime.batching import blocks, in_parallel
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.errors import FitWarning, InputError, fraction, true_or_false, whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.problem import checked_seed
from jaxswitch.forecasting.origin import Forecaster
from jaxswitch.forecasting.plan import MOST_DRAWS
from jaxswitch.forecasting.refits import refits
from jaxswitch.forecasting.stability import regime_roots, stability
from jaxswitch.inference.tester import fixed_series_note
from jaxswitch.report.progress import counted, progress_bar
from jaxswitch.report.text import Summarised, Text, frame_table, paragraph, position_of, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BAND_PATHS = 400


@dataclass(frozen=True, repr=False, eq=False)
class ImpulseResponses(Summarised):
    """`table` has a row for each starting regime, shock, step and response. Step 0 is the shock's own period."""

    table: pd.DataFrame
    shocked: str
    level: float
    notes: list[str]

    def summary(self) -> Text:
        wide = self.table.pivot(index=["response", "step"], columns=["regime", "shock"], values="effect")
        wide.columns = [f"regime {regime}, {shock:+g} sd" for regime, shock in wide.columns]
        wide = wide if self.table["response"].nunique() > 1 else wide.droplevel(0)
        head = f"The mean effect of a shock to {self.shocked}, by the regime that it hits"
        return sections([head, frame_table(wide, 4), *(paragraph(note, "* ") for note in self.notes)])

    def plot(self, ax: "Axes | None" = None, *, response: str | None = None, regime: int | None = None) -> "Axes":
        """A colour for each starting regime, with its bands."""
        from jaxswitch.forecasting.plots import plot_impulses

        return plot_impulses(self, ax, response, regime)


def _diverge(fit: FittedModel, effects: Any, far: np.ndarray, seed: int) -> bool:
    """They overflow, are `far` out, or are still growing at the last step because the model is explosive."""
    sizes = np.abs(effects[np.isfinite(effects[:, :, 0]).all((1, 2))])  # a regime that is never visited has none
    if not (sizes <= far).all():
        return True
    growing = ((sizes[:, :, -1] >= sizes.max(2)) & (sizes[:, :, -1] > 1.01 * sizes[:, :, 0])).any()
    if not growing or ((roots := regime_roots(fit)[0]) <= 1).all():
        return False
    return bool((roots > 1).all()) or not stability(fit, periods=2000, paths=200, seed=seed).stable


def impulse_responses(
    fit: FittedModel,
    horizon: int,
    sizes: float | Sequence[float],
    shock: str | None,
    orthogonal: bool,
    levels: bool,
    level: float,
    reps: int,
    paths: int,
    seed: int,
) -> ImpulseResponses:
    problem, steps, level = fit.problem, whole_number("horizon", horizon, 0, 1000) + 1, fraction("level", level)
    orthogonal, levels = true_or_false("orthogonal", orthogonal), true_or_false("levels", levels)
    given, names = np.atleast_1d(sizes), [response.name for response in problem.design.responses]
    if given.dtype.kind not in "fiu" or given.ndim > 1 or not 0 < len(given) <= 100 or not np.isfinite(given).all():
        raise InputError(f"sizes are 1 to 100 numbers of standard deviations, such as [-1, 1]; got {sizes!r}.")
    if not fit.core.family.has_moments or (fit.natural.df is not None and fit.natural.df[0] <= 2):
        raise InputError("A shock is measured in standard deviations, which this model's family does not give.")
    paths = 2 * (whole_number("paths", paths, 2, MOST_DRAWS // max(steps, 20 * len(given)) // len(names)) // 2)
    reps, position = whole_number("reps", reps, 0, 100_000), position_of(shock, names, "shock")
    shocked, given = names[position], np.array(list(dict.fromkeys(given.tolist())), float)
    names, scales = (problem.level_names, problem.recursion.scales) if levels else (names, 1.0)
    record, seeds = Forecaster(problem, fit.position, 1).record(), np.asarray(checked_seed(seed), np.uint32)
    shocks = Shocks(given, np.asarray(position), np.asarray(orthogonal), np.asarray(float(levels)))
    effects = responses(index_batch(fit.core, None), record, shocks, seeds, paths, steps)[0]
    regime, size, step, response = np.indices(effects.shape).reshape(4, -1)
    columns = {"regime": regime, "shock": given[size], "step": step, "response": np.array(names, object)[response]}
    table = pd.DataFrame(columns | {"effect": (effects / scales).ravel()})
    notes, far = [], FAR * np.ptp(np.asarray(fit.sample.unweighted().y), axis=0) * np.abs(given).max() * steps**levels
    if _diverge(fit, effects, far, seed):
        notes.append("The responses diverge: the fit's stability() says why.")
        warnings.warn(notes[-1], FitWarning, stacklevel=3)
    notes += fixed_series_note(problem, "paths and draws" if reps else "paths")
    if reps:
        models, said = refits(fit, reps, seed)

        def of_block(own: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            return np.asarray(responses(index_batch(models, own), record, shocks, seeds, _BAND_PATHS, steps))[wanted]

        with progress_bar(reps, "draw", True) as bar:
            drawn = np.concatenate(list(counted(in_parallel(of_block, blocks(reps, 8)), bar, len)))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            lower, upper = np.nanquantile(drawn / scales, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        table, lost = table.assign(lower=lower.ravel(), upper=upper.ravel()), np.isnan(drawn).reshape(reps, -1).any(1)
        notes += [f"The table's {100 * level:g}% bands are from {reps} bootstrap refits.", *said]
        notes += [f"{lost.sum()} of them overflow or never visit a regime, and are left out there."] * bool(lost.any())
    return ImpulseResponses(table, shocked, level, notes)
