"""A file's cells as text. They stay in Arrow's memory, and Python sees only the few rows that it asks for."""

import csv
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxswitch.errors import InputError

Row = tuple[str, ...]
_ROWS = pa.list_(pa.large_string())
_DIGITS, _LEADS = (np.isin(np.arange(256), list(signs)) for signs in (b"0123456789", b"0123456789-+.,$"))


class Grid:
    """Rows that may differ in length. Row i is `cells[edges[i] : edges[i + 1]]`."""

    def __init__(self, cells: pa.Array, edges: np.ndarray) -> None:
        self.cells, self.edges, self.sizes = cells, edges, pc.binary_length(cells).to_numpy()
        self.widths, self._filled_before = np.diff(edges), np.append(0, np.cumsum(self.sizes > 0))
        self.filled = self.filled_from(0)

    @classmethod
    def of(cls, rows: Iterable[Sequence[str]] | pa.Array) -> "Grid":
        rows = pa.array(rows, _ROWS)
        return cls(pc.utf8_trim_whitespace(rows.flatten()), rows.offsets.to_numpy())

    def __len__(self) -> int:
        return len(self.widths)

    def __getitem__(self, row: int) -> Row:
        return tuple(self.cells[self.edges[row] : self.edges[row + 1]].to_pylist())

    def filled_from(self, first: int) -> np.ndarray:
        """Which rows have text in column `first` or a later one."""
        return (
            self._filled_before[self.edges[1:]] > self._filled_before[self.edges[:-1] + np.minimum(first, self.widths)]
        )

    def without(self, *texts: str) -> "Grid":
        """Later cells move left into their places."""
        kept = pc.invert(pc.is_in(self.cells, pa.array(texts)))
        return Grid(self.cells.filter(kept), np.append(0, np.cumsum(np.asarray(kept)))[self.edges])

    def replaced(self, texts: Sequence[str], by: str) -> "Grid":
        return Grid(pc.if_else(pc.is_in(self.cells, pa.array(texts)), by, self.cells), self.edges) if texts else self

    def joined(self, separator: str) -> "Grid":
        """With each row as one cell."""
        rows = pa.LargeListArray.from_arrays(self.edges, self.cells)
        return Grid(pc.binary_join(rows, pa.scalar(separator, self.cells.type)), np.arange(len(self) + 1))

    def column(self, position: int, rows: np.ndarray) -> pa.Array:
        """Null where the cell is empty, or the row too short."""
        places = np.minimum(self.edges[rows] + position, len(self.cells) - 1)
        return self.cells.take(pa.array(places, mask=(self.widths[rows] <= position) | (self.sizes[places] == 0)))

    def has_number(self, rows: np.ndarray, position: int) -> np.ndarray:
        """Which of these rows have a cell there that starts like a number and ends in a digit."""
        places = np.minimum(self.edges[rows] + position, len(self.cells) - 1)
        _, offsets, text = self.cells.buffers()
        offsets, text = np.frombuffer(offsets, np.int64)[self.cells.offset :], np.frombuffer(text, np.uint8)
        first, last = text.take(offsets[places], mode="clip"), text[offsets[places + 1] - 1]
        return (self.widths[rows] > position) & (self.sizes[places] > 0) & _LEADS[first] & _DIGITS[last]

    def copies(self, row: int) -> np.ndarray:
        """Which later rows are the same as this one."""
        first, width = self.edges[row], self.widths[row]
        same = row + 1 + np.flatnonzero(self.widths[row + 1 :] == width)
        for position in np.flatnonzero(self.sizes[first : first + width] > 0)[:3]:  # few rows get past these
            same = same[self.sizes[self.edges[same] + position] == self.sizes[first + position]]
            if len(same):
                same = same[np.asarray(pc.equal(self.column(position, same), self.cells[first + position]))]
        found = np.zeros(len(self), bool)
        found[[other for other in same if self[other] == self[row]]] = True
        return found


def lines_of(text: str) -> pa.Array:
    return pc.split_pattern(pa.array([text.removesuffix("\n")], pa.large_string()), "\n").flatten()


def split(lines: pa.Array, quoted: int, separator: str, source: object) -> Grid:
    """Only the first `quoted` lines may hold quotes. The rest need no parser, which would take most of the time."""
    rows: list[list[str]] = []
    try:
        head = (line + "\n" for line in lines[:quoted].to_pylist())
        rows.extend(csv.reader(head, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"Line {len(rows) + 1} of {source} has a stray quote or an overlong cell.") from error
    grid = Grid.of(pa.concat_arrays([pa.array(rows, _ROWS), pc.split_pattern(lines[quoted:], separator)]))
    for cell in np.flatnonzero(grid.sizes > csv.field_size_limit())[:1]:
        raise InputError(f"Line {np.searchsorted(grid.edges, cell, 'right')} of {source} has an overlong cell.")
    return grid
