"""The design of a panel's units, in which a gap is part of ordinary data."""

import numpy as np

from jaxswitch.data.design import ONE_SAMPLE, Arrays, Design, trimmed
from jaxswitch.data.variation import LARGEST
from jaxswitch.errors import InputError


class UnitDesign(Design):
    """A design in which any row may be incomplete. It is left out, and its unit's time moves on."""

    @property
    def skips_rows(self) -> bool:
        return True

    def arrays(self, samples: np.ndarray = ONE_SAMPLE) -> Arrays:
        return self.unit_arrays(samples)[0]

    def refuse_missing_z(self, samples: np.ndarray) -> None:
        arrays, has_z = self.unit_arrays(samples)
        if (lacking := (np.arange(len(has_z))[:, None] < arrays.rows) & ~has_z).any():
            row, unit = np.argwhere(lacking)[0]
            place = self.table.place(arrays.first[unit] + row, samples[unit])
            raise InputError(
                f"z is missing at {place}, and the chain needs it to move on: fill the gap, or split the unit."
            )

    def unit_arrays(self, units: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Return each unit's rows from its first complete one, and where z is known.

        A row that is left out keeps what values it has, since a simulation needs its y as a lag.
        """
        columns = [*self.responses, *self.regressors, *self.covariates]
        y_end, x_end = len(self.responses), len(self.responses) + len(self.regressors)
        values, weights = self.values([column.expression for column in columns], units), self.weights(units)
        missing = np.isnan(values)
        if (empty := missing.all((0, 2))).any():
            raise InputError(f"{columns[empty.argmax()].name} has no values.")
        complete = ~np.any(missing, axis=1)
        if weights is not None and (no_weight := np.isnan(weights) & complete).any():
            row, unit = np.argwhere(no_weight)[0]
            raise InputError(f"The weight is missing at {self.table.place(row, units[unit])}.")
        observed = complete if weights is None else complete & (weights > 0)
        usable = np.abs(values) < LARGEST
        if (invalid := ~usable & observed[:, None]).any():
            row, position, unit = np.argwhere(invalid)[0]
            raise self._value_error(columns[position], row, units[unit])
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
