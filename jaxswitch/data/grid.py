"""A file's cells as text. They stay in Arrow's memory, and only the few rows that are asked for become strings."""

import csv
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxswitch.errors import InputError

Row = tuple[str, ...]
_ROWS = pa.list_(pa.large_string())
# Lookup tables by byte, for the last and the first character of a number.
_ENDS_NUMBER, _STARTS_NUMBER = (np.isin(np.arange(256), list(signs)) for signs in (b"0123456789", b"0123456789-+.,$"))


class Grid:
    """Rows of text cells, which may differ in length. Row i is `cells[edges[i] : edges[i + 1]]`."""

    def __init__(self, cells: pa.Array, edges: np.ndarray) -> None:
        self.cells, self.edges = cells, edges
        self.sizes = pc.binary_length(cells).to_numpy()  # (cell,): lengths in bytes
        self.widths = np.diff(edges)  # (row,): numbers of cells
        self._filled_before = np.append(0, np.cumsum(self.sizes > 0))
        self.filled = self.filled_from(0)  # (row,): flags of the rows that have any text

    @classmethod
    def of(cls, rows: Iterable[Sequence[str]] | pa.Array) -> "Grid":
        """Build a grid from rows of cells, stripping the white space around each cell."""
        rows = pa.array(rows, _ROWS)
        return cls(pc.utf8_trim_whitespace(rows.flatten()), rows.offsets.to_numpy())

    def __len__(self) -> int:
        return len(self.widths)

    def __getitem__(self, row: int) -> Row:
        return tuple(self.cells[self.edges[row] : self.edges[row + 1]].to_pylist())

    def filled_from(self, first: int) -> np.ndarray:
        """Flag the rows that have text in column `first` or a later one."""
        starts = self.edges[:-1] + np.minimum(first, self.widths)
        return self._filled_before[self.edges[1:]] > self._filled_before[starts]

    def without(self, *texts: str) -> "Grid":
        """Remove the cells that equal one of these texts. Later cells in the row move left."""
        kept = pc.invert(pc.is_in(self.cells, pa.array(texts)))
        return Grid(self.cells.filter(kept), np.append(0, np.cumsum(np.asarray(kept)))[self.edges])

    def replaced(self, texts: Sequence[str], by: str) -> "Grid":
        """Replace the cells that equal one of these texts."""
        return Grid(pc.if_else(pc.is_in(self.cells, pa.array(texts)), by, self.cells), self.edges) if texts else self

    def joined(self, separator: str) -> "Grid":
        """Join each row's cells into a single cell."""
        rows = pa.LargeListArray.from_arrays(self.edges, self.cells)
        return Grid(pc.binary_join(rows, pa.scalar(separator, self.cells.type)), np.arange(len(self) + 1))

    def column(self, position: int, rows: np.ndarray) -> pa.Array:
        """Return one column for these rows, with null where the cell is empty or the row is too short."""
        places = np.minimum(self.edges[rows] + position, len(self.cells) - 1)
        return self.cells.take(pa.array(places, mask=(self.widths[rows] <= position) | (self.sizes[places] == 0)))

    def has_number(self, rows: np.ndarray, position: int) -> np.ndarray:
        """Flag those of these rows whose cell in this column starts like a number and ends in a digit."""
        places = np.minimum(self.edges[rows] + position, len(self.cells) - 1)
        _, offsets, text = self.cells.buffers()
        offsets, text = np.frombuffer(offsets, np.int64)[self.cells.offset :], np.frombuffer(text, np.uint8)
        first, last = text.take(offsets[places], mode="clip"), text[offsets[places + 1] - 1]
        return (self.widths[rows] > position) & (self.sizes[places] > 0) & _STARTS_NUMBER[first] & _ENDS_NUMBER[last]

    def copies(self, row: int) -> np.ndarray:
        """Flag the later rows that are identical to this one."""
        first, width = self.edges[row], self.widths[row]
        candidates = row + 1 + np.flatnonzero(self.widths[row + 1 :] == width)
        for position in np.flatnonzero(self.sizes[first : first + width] > 0)[:3]:  # three cells rule out most rows
            candidates = candidates[self.sizes[self.edges[candidates] + position] == self.sizes[first + position]]
            if len(candidates):
                candidates = candidates[
                    np.asarray(pc.equal(self.column(position, candidates), self.cells[first + position]))
                ]
        is_copy = np.zeros(len(self), bool)
        is_copy[[other for other in candidates if self[other] == self[row]]] = True
        return is_copy


def lines_of(text: str) -> pa.Array:
    return pc.split_pattern(pa.array([text.removesuffix("\n")], pa.large_string()), "\n").flatten()


def split(lines: pa.Array, quoted: int, separator: str, source: object) -> Grid:
    """Split lines into cells. `source` names the file in messages.

    Only the first `quoted` lines may hold quotes. The rest skip the CSV parser, which would take most of the time.
    """
    rows: list[list[str]] = []
    try:
        head = (line + "\n" for line in lines[:quoted].to_pylist())
        rows.extend(csv.reader(head, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"Line {len(rows) + 1} of {source} has a stray quote or an overlong cell.") from error
    grid = Grid.of(pa.concat_arrays([pa.array(rows, _ROWS), pc.split_pattern(lines[quoted:], separator)]))
    if (overlong := grid.sizes > csv.field_size_limit()).any():
        line = np.searchsorted(grid.edges, overlong.argmax(), "right")
        raise InputError(f"Line {line} of {source} has an overlong cell.")
    return grid
