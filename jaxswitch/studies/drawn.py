"""Simulated samples as a table whose columns stay on the device that drew them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxswitch.core.runtime.resident import Resident
from jaxswitch.data.design import Arrays
from jaxswitch.data.table import DataTable
from jaxswitch.data.variation import Checks
from jaxswitch.estimation.on_device import DeviceDesign


class InvalidSamples(Exception):
    """More samples cannot be fitted. They are now marked, so that a second try puts valid ones in their place."""


class DrawnTable(DataTable):
    """A block of (sample, time) arrays, of which the first `samples` are the replications from `first` on."""

    def __init__(self, data: Mapping[str, Resident], first: int, samples: int) -> None:
        self.data, self.names, self.first, self.samples = data, list(data), first, samples
        self.length, self.design_type = data["regime"].shape[1], DrawnDesign
        self.invalid = np.zeros(samples, bool)

    def mention(self, sample: int) -> str:
        return f" in replication {self.first + sample}"


class DrawnDesign(DeviceDesign):
    """A design in which a sample that cannot be fitted is marked and replaced, and does not stop the rest."""

    table: DrawnTable

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.data = self.table.data

    def select(self, arrays: Any, samples: np.ndarray) -> Any:
        """Take these samples from batch-last `arrays`, with a valid sample in place of each invalid one."""
        invalid = self.table.invalid
        return super().select(arrays, np.where(invalid[samples], invalid.argmin(), samples))

    def check_variation(self, arrays: Arrays, checks: Checks, samples: np.ndarray) -> None:
        """Mark the samples that fail the checks, and raise `InvalidSamples` if any was not marked before."""
        flags = self.invalid_samples(checks)
        if (flags & ~self.table.invalid).any():
            self.table.invalid |= flags
            raise InvalidSamples
