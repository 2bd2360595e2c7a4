"""Models and a panel, as the one stacked sample that the estimator takes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxswitch.core.inference.covariance import Covariance
from jaxswitch.core.inference.extremes import Extremes
from jaxswitch.core.models.feedback import Computed, Feedback
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.data.design import ONE_SAMPLE, Arrays, Design
from jaxswitch.data.formula import INTERCEPT
from jaxswitch.data.panel import PanelDesign, PanelTable
from jaxswitch.data.periods import period_labels
from jaxswitch.data.recursion import Recursion, recursion_of
from jaxswitch.data.units import MOST_CELLS
from jaxswitch.errors import InputError, one_of
from jaxswitch.estimation.blocks import checks_for, refuse_unsuitable
from jaxswitch.estimation.problem import Problem
from jaxswitch.estimation.returns import refuse_unlike_returns
from jaxswitch.models.stated import EFFECTS, StatedModel

FEWEST_CLUSTERS = 10  # with fewer, clustered errors and draws of whole units are too coarse
_MOST_IN_BOTH = 1_000  # with both kinds of effect, the most of the less numerous kind
_LONG_UNIT = 50  # rows, from which a unit's autocorrelation says whether it is a price


@compiled
def _products_without_effects(model: Any, columns: Array, mask: Array) -> Any:
    columns = model.within(mask).residuals(columns)
    return columns.T @ columns, model.within(mask).rank


class PanelProblem(Problem):
    """Several models on the same rows of a panel. Each unit has a block of `unit_length` rows in the sample.

    A block begins with its unit's first usable row, or under period effects or a shared chain with the panel's.
    """

    design: PanelDesign

    @property
    def table(self) -> PanelTable:
        return self.design.table

    def _build(self, checked: bool) -> None:
        design, models = self.design, self.models
        switching = [model for model in models if model.k > 1] or models
        if len({model.effects for model in models}) > 1 or len({model.chain for model in switching}) > 1:
            raise InputError("Models on one panel must have the same effects and the same chain.")
        self.effects, self.one_chain = EFFECTS.get(models[0].effects or "", ()), switching[0].chain == "shared"
        units = np.arange(len(self.table.units))
        own = self.unit_arrays = design.unit_arrays(units)[0]
        if not self.one_chain and any(spec.template.remembers and spec.covariates for spec in self.specs):
            design.refuse_missing_z(units)
        if (checks := checks_for(self.specs, 0)).counts:
            design.refuse_non_counts(own, checks, units)
        in_likelihood = own.in_likelihood(self.skip)
        self.unit_counts = in_likelihood.sum(0)
        self._lay_out()
        self.row_periods = self.stack(self._periods, -1)[:, 0]
        mask = self.stack(1.0 * in_likelihood)
        y, x, z = (self.stack(values) for values in own[:3])
        z = self._shared_z(z, mask) if self.one_chain else z
        scale = None if own.scale is None else self.stack(own.scale, 1.0)
        self.length, self.counts, self.nobs = len(mask), np.array([int(mask.sum())]), int(mask.sum())
        self.arrays = Arrays(y, x, z, np.zeros(1, int), np.array([self.length]), mask > 0, scale)
        self.block = Sample(y, x, z, mask).weighted(scale)
        self.specs = [
            spec._replace(template=self._as_panel(spec.template, model)) for spec, model in zip(self.specs, models)
        ]
        if checked:
            in_use = self.arrays._replace(y=(y.T * mask[:, 0]).T, x=x * mask[:, None])
            refuse_unsuitable(design, self.specs, in_use, ONE_SAMPLE, 0)
            self._refuse_absorbed()

    def _lay_out(self) -> None:
        """Give each unit's rows their places in the stacked sample."""
        own, table = self.unit_arrays, self.table
        self._inside = np.arange(len(own.observed))[:, None] < own.rows
        time, unit = np.nonzero(self._inside)
        self._periods = np.take_along_axis(
            table.periods, np.minimum(own.first + np.arange(len(own.observed))[:, None], table.length - 1), 0
        )
        if "period" in self.effects or self.one_chain:
            if not table.is_dated:
                raise InputError("Period effects and a shared chain need each row's period: name its column as dates.")
            time = self._periods[self._inside] - self._periods[self._inside].min()
        units, length = len(table.units), max(int(time.max()) + 1, 2)
        # Padding the longer side lets panels of about the same size share their compiled programs.
        self.blocks, self.unit_length = (
            (units, padded_length(length)) if length >= units else (padded_length(units), length)
        )
        if units * length > MOST_CELLS or (len(self.effects) > 1 and min(units, length) > _MOST_IN_BOTH):
            raise InputError(
                f"A panel of {units:,} units and {length:,} periods is past the limit for these effects or this chain."
            )
        self._places = unit * self.unit_length + time

    def stack(self, values: np.ndarray, filler: Any = 0.0) -> np.ndarray:
        """Turn (time, ..., unit) values for the rows of `unit_arrays` into (row, ..., 1) values for the sample's."""
        stacked = np.full((self.blocks * self.unit_length, *values.shape[1:-1], 1), filler)
        stacked[self._places, ..., 0] = np.moveaxis(values, -1, 1)[self._inside]
        return stacked

    def last_place(self, unit: int) -> int:
        """The place of a unit's last row within its block."""
        return int(np.flatnonzero(self.row_periods[unit * self.unit_length :][: self.unit_length] >= 0)[-1])

    def _shared_z(self, z: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Each period's z in every unit's row, observed or not."""
        by_unit, observed = z.reshape(self.blocks, self.unit_length, z.shape[1]), mask.reshape(self.blocks, -1) > 0
        shared = by_unit[observed.argmax(0), np.arange(self.unit_length)]
        if not np.allclose(by_unit[observed], np.broadcast_to(shared, by_unit.shape)[observed], rtol=1e-9, atol=0):
            raise InputError("A shared chain needs a z that is the same for every unit in a period.")
        if z.size and not np.trim_zeros(np.any(observed, axis=0)).all():
            raise InputError("A shared chain with z needs some unit's row in every period.")
        return np.tile(shared, (self.blocks, 1))[..., None]

    def _as_panel(self, template: Any, model: StatedModel) -> Panel:
        return Panel(
            *template.parts,
            template.fixed,
            length=self.unit_length,
            effects=self.effects,
            has_intercept=any(
                INTERCEPT in other.terms.regressors for other in (self.models if self.widen else [model])
            ),
            one_chain=self.one_chain,
            clustered=self.units >= FEWEST_CLUSTERS,
        )

    def _refuse_absorbed(self) -> None:
        """Refuse a column that the effects explain, such as one that never changes within a unit."""
        if not self.effects:
            return
        if self.arrays.scale is not None:
            raise InputError("Effects cannot be absorbed under weights: set rows aside with exclude.")
        y, x, _, mask = self.sample
        columns, names = (
            np.column_stack([x, y]),
            [column.name for column in (*self.design.regressors, *self.design.responses)],
        )
        kept = [i for i, name in enumerate(names) if name != INTERCEPT.name]
        columns = (columns[:, kept] - mask @ columns[:, kept] / self.nobs) * mask[:, None]
        columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
        products, rank = _products_without_effects(self.specs[0].template, columns, mask)
        if self.nobs - rank < max(spec.template.nparams for spec in self.specs) + 2:
            raise InputError(f"Too few rows: the effects use up {rank} of the {self.nobs}.")
        for count, position in enumerate(kept, 1):
            if np.linalg.eigvalsh(products[:count, :count])[0] < 1e-13:
                others = " together with the terms before it" * bool(products[count - 1, count - 1] > 1e-13)
                advice = "there is nothing left to explain" if position == len(names) - 1 else "leave it out"
                raise InputError(
                    f"{names[position]} is explained by the {' and '.join(self.effects)} effects{others}: {advice}."
                )

    def require_series(self, subject: str) -> None:
        raise InputError(f"{subject} takes one series, and not a panel: see fit_many, or keep one unit's rows.")

    def refuse_unlike_returns(self) -> None:
        if len(long := np.flatnonzero(self.unit_counts >= _LONG_UNIT)) and any(
            model.has_garch for model in self.models
        ):
            refuse_unlike_returns(self.design, self.specs, jax.tree.map(lambda a: a[..., long], self.unit_arrays), long)

    @property
    def units(self) -> int:
        """The number of units that have a row in the likelihood."""
        return int(np.count_nonzero(self.unit_counts))

    def covariance(self, cov: str | None, default: str = "hessian") -> Covariance:
        """By default, clustered by unit, or under a shared chain by period. Too few units get Newey and West's."""
        cov = cov or ("cluster(period)" if self.one_chain else "cluster" if self.units >= FEWEST_CLUSTERS else "hac")
        if not str(cov).lower().startswith("cluster"):
            return super().covariance(cov)
        kind = one_of("cov", cov.replace(" ", "").replace("(unit)", ""), ("cluster", "cluster(period)"))
        if self.one_chain and kind == "cluster":
            raise InputError('Units that share a chain are not independent: use cov="cluster(period)".')
        clusters = np.full(self.length, -1)
        clusters[self.used] = pd.factorize(self.index.codes[kind != "cluster"])[0]
        if clusters.max() < 1:
            raise InputError("Clustered errors need at least two clusters.")
        return Covariance(kind, clusters=clusters)

    @property
    def frame(self) -> pd.DataFrame:
        return self.table.flat.frame

    @cached_property
    def used(self) -> Any:
        return np.flatnonzero(self.arrays.observed)

    @cached_property
    def index(self) -> Any:
        return self.table.labels(self.used // self.unit_length, self.row_periods[self.used])

    @property
    def times(self) -> pd.Index:
        return self.index.get_level_values(1)

    @property
    def follows(self) -> np.ndarray:
        return (np.diff(self.used) == 1) & (self.used[1:] % self.unit_length > 0)

    @property
    def is_cross_section(self) -> bool:
        return self.unit_counts.max() == 1

    @property
    def span(self) -> str:
        periods, counts = self.row_periods[self.used], self.unit_counts[self.unit_counts > 0]
        span = " to ".join(period_labels(self.table.calendar, [periods.min(), periods.max()]))
        sizes = " to ".join(f"{size:,}" for size in sorted({counts.min(), counts.max()}))
        return f", in {self.units:,} units of {sizes} row{'s' * (sizes != '1')}" + (
            f", {span}" if self.table.is_dated else ""
        )

    @cached_property
    def extreme_rows(self) -> Extremes:
        return Extremes(np.zeros(0, int), 0.0)

    @property
    def omitted_rows_notes(self) -> list[str]:
        notes, name = self.holiday_note, self.table.units.name
        if gaps := int((self._inside & ~self.unit_arrays.observed).sum()):
            notes.append(
                f"Periods inside a unit's span that lack a value or a lag, or are set aside, are left out: {gaps:,}."
            )
        if empty := len(self.table.units) - self.units:
            notes.append(f"Units without a usable row are left out: {empty:,}.")
        if not self.table.is_dated and any(model.has_memory for model in self.models):
            notes.append(
                f"Each {name}'s rows are taken as consecutive, in the order given. "
                "If a column holds the periods, name it as dates."
            )
        if self.units < FEWEST_CLUSTERS and not self.one_chain:
            notes.append(f"With under {FEWEST_CLUSTERS} units, errors are not clustered and draws take single rows.")
        return notes

    @property
    def bias_note(self) -> list[str]:
        """A note on Nickell's (1981) bias, if unit effects stand beside a lagged response."""
        if "unit" not in self.effects or not (lagged := self.lagged_responses):
            return []
        rows = self.nobs / self.units
        return [
            f"{lagged[0]} is a lagged response, which biases the within estimator by a term of order 1 / T (Nickell). "
            f"With {rows:.0f} rows a unit, a first lag's coefficient is too low by about {1 / rows:.2g} "
            f"to {2 / rows:.2g}, and intervals do not allow for that."
        ]

    @cached_property
    def recursion(self) -> Recursion:
        return recursion_of(self.design, self.unit_arrays)

    @cached_property
    def feedback(self) -> Feedback:
        """As for a series, but the past has a first axis of units."""
        recursion, own = self.recursion, self.unit_arrays
        operands = (
            self.stack(self.design.rows_of(recursion.operands, own.first, len(own.observed)))
            if recursion.operands
            else None
        )
        past = np.moveaxis(recursion.past, -1, 0)[..., None]
        past = np.pad(past, [(0, self.blocks - len(past))] + [(0, 0)] * (past.ndim - 1))
        return Feedback(past, *recursion[3:6], Computed.of(*recursion.computed), operands)


def problem_of(models: Sequence[StatedModel], design: Design, skip: int = 0, widen: bool = False) -> Problem:
    """Return the kind of problem that suits the design."""
    return (PanelProblem if isinstance(design, PanelDesign) else Problem)(models, design, skip, widen)
