"""A panel as one sample: its table, and the design that gives every unit's usable rows."""

import numpy as np

from jaxswitch.data.design import ONE_SAMPLE, Arrays, Design, trimmed
from jaxswitch.data.table import FrameTable
from jaxswitch.data.units import UnitsTable
from jaxswitch.data.variation import LARGEST
from jaxswitch.errors import InputError


class PanelDesign(Design):
    """A design in which any row may be incomplete. It is left out, and its unit's time moves on."""

    table: "PanelTable"

    def unit_arrays(self) -> tuple[Arrays, np.ndarray]:
        """Return each unit's rows from its first complete one, with units in the place of samples; and where z is known.

        A row that is left out keeps what values it has, since a simulation needs its y as a lag.
        """
        columns, units = [*self.responses, *self.regressors, *self.covariates], np.arange(len(self.table.units))
        y_end, x_end = len(self.responses), len(self.responses) + len(self.regressors)
        values, weights = self.values([column.expression for column in columns], units), self.weights(units)
        missing = np.isnan(values)
        if (empty := missing.all((0, 2))).any():
            raise InputError(f"{columns[empty.argmax()].name} has no values.")
        complete = ~missing.any(1)
        if weights is not None and (no_weight := np.isnan(weights) & complete).any():
            raise InputError(f"The weight is missing at {self.table.place(*np.argwhere(no_weight)[0])}.")
        observed = complete if weights is None else complete & (weights > 0)
        usable = np.abs(values) < LARGEST
        if (invalid := ~usable & observed[:, None]).any():
            row, position, unit = np.argwhere(invalid)[0]
            raise self._value_error(columns[position], row, unit)
        if not observed.any():
            raise InputError("No row has every value that the model reads, its lags included.")
        first = complete.argmax(0)
        rows = np.where(complete.any(0), len(values) - complete[::-1].argmax(0) - first, 0)
        values = trimmed(np.where(usable, values, 0), first, rows)
        flags = np.stack(
            [observed, usable[:, x_end:].all(1), np.where(observed, 1 if weights is None else weights, 0)], 1
        )
        observed, has_z, weights = trimmed(flags, first, rows).swapaxes(0, 1)
        scale = np.where(observed > 0, weights, 1) ** -0.5 if (weights != observed).any() else None
        y = values[:, :y_end] if y_end > 1 else values[:, 0]
        return Arrays(y, values[:, y_end:x_end], values[:, x_end:], first, rows, observed > 0, scale), has_z > 0

    def arrays(self, samples: np.ndarray = ONE_SAMPLE) -> Arrays:
        raise InputError("This takes one series, and not a panel: keep one unit's rows.")


class PanelTable(UnitsTable):
    """The units of a long frame, as the one sample of a model that they share."""

    is_batch = False
    design_type = PanelDesign

    def _hold(self, *rows: np.ndarray) -> None:  # ty: ignore
        super()._hold(*rows)  # ty: ignore
        self.samples = 1

    def mention(self, sample: int) -> str:
        return ""


def one_sample(data: object, dates: str | None, by: str | None) -> FrameTable | PanelTable:
    """Return the table of a panel if the data are one, and otherwise that of a series."""
    return PanelTable.of(data, by, dates) or FrameTable(data, dates)
