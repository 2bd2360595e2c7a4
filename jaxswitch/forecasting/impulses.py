"""Generalised impulse responses (Koop, Pesaran and Potter 1996)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxswitch.core.forecasting.impulses import DIVERGENCE_FACTOR, Shocks, responses
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.plan import Workload
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.errors import FitWarning, InputError, fraction, true_or_false, whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.options import checked_seed
from jaxswitch.forecasting.origin import Forecaster
from jaxswitch.forecasting.plan import MAX_DRAWS
from jaxswitch.forecasting.refits import bootstrap_refits
from jaxswitch.forecasting.stability import regime_roots, stability
from jaxswitch.inference.tester import exogeneity_note
from jaxswitch.report.progress import progress_bar, with_progress
from jaxswitch.report.text import Summarised, Text, frame_table, paragraph, position_of, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PATHS_PER_REFIT = 400  # for the bootstrap bands


@dataclass(frozen=True, repr=False, eq=False)
class ImpulseResponses(Summarised):
    """Generalised impulse responses: the mean path after a given shock, less the mean path after a random one.

    Attributes:
        table: A row for each starting `regime`, `shock` size, `step` and `response`, with the `effect`. Step 0 is
            the period of the shock. With bootstrap refits, `lower` and `upper` give the percentile band.
        shocked: The name of the response whose error is shocked.
        level: The confidence level of the bands.
        notes: Assumptions and warnings, as sentences.

    References:
        Koop, Pesaran and Potter (1996), "Impulse response analysis in nonlinear multivariate models", Journal of
        Econometrics.
    """

    table: pd.DataFrame
    shocked: str
    level: float
    notes: list[str]

    def summary(self) -> Text:
        """Return the effects as printable text, with a column for each starting regime and shock size."""
        wide = self.table.pivot(index=["response", "step"], columns=["regime", "shock"], values="effect")
        wide.columns = [f"regime {regime}, {shock:+g} sd" for regime, shock in wide.columns]
        if self.table["response"].nunique() == 1:
            wide = wide.droplevel(0)
        title = f"The mean effect of a shock to {self.shocked}, by the regime that it hits"
        return sections([title, frame_table(wide, 4), *(paragraph(note, "* ") for note in self.notes)])

    def plot(self, ax: "Axes | None" = None, *, response: str | None = None, regime: int | None = None) -> "Axes":
        """Plot the effects on one response with their bands, in a colour for each starting regime.

        Args:
            ax: The axes to draw on. By default a new figure is made.
            response: The response to show. The default is the first.
            regime: The only starting regime to show. The default is all of them.

        Returns:
            The axes.
        """
        from jaxswitch.forecasting.plots import plot_impulses

        names = list(self.table["response"].unique())
        name = names[position_of(response, names, "response")]
        rows = self.table[self.table["response"] == name]
        if regime is not None:
            rows = rows[rows["regime"] == regime]
        return plot_impulses(rows, self.shocked, name, ax)


def _checked_sizes(sizes: float | Sequence[float]) -> np.ndarray:
    values = np.atleast_1d(sizes)
    if values.dtype.kind not in "fiu" or values.ndim > 1 or not 0 < len(values) <= 100 or not np.isfinite(values).all():
        raise InputError(f"sizes are 1 to 100 numbers of standard deviations, such as [-1, 1]; got {sizes!r}.")
    return values


def _diverge(fit: FittedModel, effects: Any, limit: np.ndarray, seed: int) -> bool:
    """Whether the effects overflow, exceed `limit`, or still grow at the last step because the model is explosive.

    `effects` has shape (starting regime, shock size, step, response).
    """
    visited = np.isfinite(effects[:, :, 0]).all((1, 2))  # a regime that is never visited has NaN effects
    magnitudes = np.abs(effects[visited])
    if not (magnitudes <= limit).all():
        return True
    first, last = magnitudes[:, :, 0], magnitudes[:, :, -1]
    if not ((last >= magnitudes.max(2)) & (last > 1.01 * first)).any():
        return False
    roots, _ = regime_roots(fit)
    if (roots <= 1).all():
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
    """Simulate a fit's impulse responses and their bootstrap bands. `Fit.impulse_responses` describes the options."""
    problem, steps, level = fit.problem, whole_number("horizon", horizon, 0, 1000) + 1, fraction("level", level)
    orthogonal, levels = true_or_false("orthogonal", orthogonal), true_or_false("levels", levels)
    shock_sizes, names = _checked_sizes(sizes), [response.name for response in problem.design.responses]
    if not (fit.core.family.provides("moments") and fit.core.family.has_finite_variance()):
        raise InputError("A shock is measured in standard deviations, which this model's family does not give.")
    max_paths = MAX_DRAWS // max(steps, 20 * len(shock_sizes)) // len(names)
    paths = whole_number("paths", paths, 2, max_paths) // 2 * 2  # paths come in antithetic pairs
    reps, position = whole_number("reps", reps, 0, 100_000), position_of(shock, names, "shock")
    shocked = names[position]
    shock_sizes = np.array(list(dict.fromkeys(shock_sizes.tolist())), float)  # without repeats, in the order given
    names, scales = (problem.level_names, problem.recursion.scales) if levels else (names, 1.0)

    record, seeds = Forecaster(problem, fit.position, 1).record(), np.asarray(checked_seed(seed), np.uint32)
    shocks = Shocks(shock_sizes, np.asarray(position), np.asarray(orthogonal), np.asarray(float(levels)))
    periods = steps * fit.core.k * (len(shock_sizes) + 1)  # simulated for each path
    schedule = Schedule.of(Workload(1, paths * periods, light=True, sequential=False), len(names), 1)
    effects = schedule.once(lambda: responses(index_batch(fit.core, None), record, shocks, seeds, paths, steps)[0])
    regime, size, step, response = np.indices(effects.shape).reshape(4, -1)
    table = pd.DataFrame(
        {
            "regime": regime,
            "shock": shock_sizes[size],
            "step": step,
            "response": np.array(names, object)[response],
            "effect": (effects / scales).ravel(),
        }
    )

    notes = []
    limit = DIVERGENCE_FACTOR * np.ptp(np.asarray(fit.sample.unweighted().y), axis=0) * np.abs(shock_sizes).max()
    if levels:
        limit = limit * steps  # the effect on a level is the sum of the effects on its differences
    if _diverge(fit, effects, limit, seed):
        notes.append("The responses diverge: the fit's stability() says why.")
        warnings.warn(notes[-1], FitWarning, stacklevel=3)
    notes += exogeneity_note(problem, "paths and draws" if reps else "paths")
    if not reps:
        return ImpulseResponses(table, shocked, level, notes)

    models, refit_notes = bootstrap_refits(fit, reps, seed)

    def block_effects(indices: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        block = index_batch(models, indices)
        return np.asarray(responses(block, record, shocks, seeds, _PATHS_PER_REFIT, steps))[wanted]

    schedule = Schedule.of(Workload(reps, _PATHS_PER_REFIT * periods, light=True, sequential=False), len(names), 8)
    with progress_bar(reps, "draw", True) as bar:
        draws = np.concatenate(list(with_progress(schedule.each_block(block_effects, reps), bar, len)))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        lower, upper = np.nanquantile(draws / scales, [0.5 - level / 2, 0.5 + level / 2], axis=0)
    notes += [f"The table's {100 * level:g}% bands are from {reps} bootstrap refits.", *refit_notes]
    if incomplete := np.isnan(draws).reshape(reps, -1).any(1).sum():
        notes.append(f"{incomplete} of them overflow or never visit a regime, and are left out there.")
    return ImpulseResponses(table.assign(lower=lower.ravel(), upper=upper.ravel()), shocked, level, notes)
