"""A panel as one sample: its table, and the design that gives every unit's usable rows."""

import numpy as np

from jaxswitch.data.design import ONE_SAMPLE, Arrays
from jaxswitch.data.table import FrameTable
from jaxswitch.data.unit_design import UnitDesign
from jaxswitch.data.units import UnitsTable
from jaxswitch.errors import InputError


class PanelDesign(UnitDesign):
    """The design of one model for all units. Its rows come from `unit_arrays`."""

    table: "PanelTable"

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
