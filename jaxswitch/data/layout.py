"""Finds the tables in a file: their headers and observations, apart from titles, notes and totals."""

import collections
import contextlib
import itertools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxswitch.data import numbers
from jaxswitch.data.grid import Grid, Row
from jaxswitch.data.spellings import MONTHS, NAMES, dates_in, is_label, key_of
from jaxswitch.errors import InputError, whole_number

_TOTAL = r"(grand |sub-?)?(totals?|sum|mean|average|avg)"
_STATISTIC = r"median|min(imum)?|max(imum)?|count|sd|st(andar)?d?\.? ?dev(iation)?\.?|std|variance|annual"
_SUMMARY = rf"(?i)^(\d{{4}} )?({_TOTAL}|{_STATISTIC})( \d{{4}}| ?\(.*\))?:?$"
_METADATA = re.compile(r"(title|ticker|source.*|(pre)?units?|.*release.*|.*notes?|frequency|currency):?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|.*%.*|(units?|percent|index|[mb]illions?|thousands?)\b.*", re.IGNORECASE)
_CREDIT = re.compile(r"((foot)?notes?|sources?|retrieved|accessed|downloaded|copyright)\b|[*©†]+ ?[a-z]", re.IGNORECASE)
_PLAIN = re.compile(r"-?\d+([.,]\d*)?|\d{4}-\d\d-\d\d", re.ASCII)  # most values, which need no closer look
_MISTYPED = re.compile(r"[-+.,]?\d\S*|\w+ [-+.,\d]+")
_COARSE_DATES = (r"^\d{4}$", r"^[\d -]*[Qq][\d -]*$")  # years, then quarters
_UNDATED, _FINEST = -1, len(_COARSE_DATES)


class Block(NamedTuple):
    """A table within a file."""

    names: Row
    body: np.ndarray  # the positions of its observations among the file's rows
    top: int  # the position of its header row, or -1 if it has none
    frequency: int = _UNDATED  # of its dates: 0 for years, 1 for quarters, and 2 for anything finer


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a date."""
    return bool(cell) and (bool(_PLAIN.fullmatch(cell)) or numbers.is_number(cell) or is_label(cell))


def are_dates(cells: Row, name: str | None = None) -> bool:
    """Whether these cells of a column, whose header is `name`, are mostly dates."""
    if 2 * sum(map(is_label, cells)) > len(cells):
        return True
    with contextlib.suppress(InputError):
        return dates_in(pd.Index([cell for cell in cells if is_value(cell)], object, name=name)) is not None
    return False


def value_columns(rows: Grid) -> list[int]:
    """Return the positions of the columns that hold mostly numbers or dates, judged from rows spread over the file."""
    used = np.flatnonzero(rows.filled)
    sample = [rows[position] for position in used[:: len(used) // 20 + 1]]
    is_value_by_column: dict[int, list[bool]] = {}
    for row in sample:
        if any(values := [is_value(cell) for cell in row]):
            for position, cell in enumerate(row):
                if cell not in numbers.MISSING:
                    is_value_by_column.setdefault(position, []).append(values[position])
    return sorted(position for position, values in is_value_by_column.items() if 2 * sum(values) > len(values))


class TableFinder:
    """Divides a file's rows into tables, which `blocks` returns."""

    def __init__(self, rows: Grid, values: list[int], space_separated: bool) -> None:
        """`values` are the `value_columns` of the rows, at least one. If `space_separated`, no cell can be empty."""
        self.rows, self.values, self.space_separated = rows, values, space_separated
        used = np.flatnonzero(rows.filled)
        spread = used[:: len(used) // 1000 + 1]
        numeric = spread[np.any([rows.has_number(spread, column) for column in values[:2]], axis=0)]
        self.width = int(np.bincount(rows.widths[numeric if len(numeric) else used]).argmax())  # the commonest
        # Above or below a wide table, a line of two numbers or fewer gives its span or its code for missing values.
        self.stubs = (rows.widths <= 2) & (space_separated and self.width > 5)
        self.used = used[self.stubs[used].argmin() :]  # the rows with text, after any leading stubs
        self.first = self._first_row(self.used)
        self.top = max(self.used[self.used < self.first].tolist(), key=self._header_score, default=-1)
        if self.top < 0 and self._has_numeric_header():
            self.top, self.first = self.first, int(self.used[1])
        self.dated = 0 in values and are_dates(self._leading_labels(), *self._names()[:1])

    def _leading_labels(self) -> Row:
        """Return the first cell of each of the first 40 observations."""
        return self._first_cells(self.used[self.used >= self.first][:40])

    def _first_cells(self, body: np.ndarray) -> Row:
        return tuple(self.rows.column(0, body).fill_null("").to_pylist())

    def _first_row(self, used: np.ndarray) -> int:
        """Return the position of the first observation."""
        rows, column = self.rows, self.values[0]
        starts = (
            int(position) for position in used[rows.filled_from(column)[used]] if is_value(rows[position][column])
        )
        # A date in a title is followed by more words, while data are followed by more data.
        first = next(starts, int(used[0]))
        pairs = itertools.pairwise(itertools.chain([first], itertools.islice(starts, 19)))
        return next((position for position, following in pairs if following == position + 1), first)

    def _header_score(self, position: int) -> tuple[float, ...]:
        """Return a sort key that is highest for the row most like a header."""
        cells = [cell for cell in self.rows[position] if cell not in numbers.MISSING]
        names_dates = len(cells) > 1 and any(key_of(cell) in NAMES for cell in cells) and not any(map(is_label, cells))
        values = sum(map(is_value, cells))  # numbers count for less than words, but a maturity such as 3 is a name
        metadata = bool(_METADATA.fullmatch(self.rows[position][0]))
        units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
        mistyped = sum(bool(_MISTYPED.fullmatch(cell)) for cell in cells)
        fits_width = not self.space_separated or 0 <= self.width - self.rows.widths[position] <= 1  # or it is a title
        return fits_width, len(cells) - 0.6 * values + names_dates, -metadata, -units, -mistyped, position

    def _has_numeric_header(self) -> bool:
        """Whether the first row holds names such as 0, 1, 2 or the maturities 3, 6, 12, above numbers with decimals."""
        names = [cell for cell in self.rows[self.first] if cell]
        below = [cell for row in self.used[1:20] for cell in self.rows[row][-len(names) :]]
        integers_above_decimals = (
            len(below) > 4 and all(map(str.isdecimal, names)) and sum(map(str.isdecimal, below)) < len(below) / 4
        )
        return integers_above_decimals and names == sorted(set(names), key=int) and (len(names) > 1 or names == ["0"])

    def _names(self, top: int | None = None) -> Row:
        """Return the column names in row `top`, which is by default the first header.

        A repeated name is joined with the cell below or above it, as "Close" is with its ticker.
        """
        top = self.top if top is None else top
        if top < 0:
            return ()
        names = self.rows[top]
        nonempty = [name for name in names if name]
        if len(set(nonempty)) < len(nonempty):
            for other in (top + 1, top - 1):
                if 0 <= other < self.first and len(suffixes := self.rows[other]) == len(names):
                    joined = tuple(
                        f"{name} {suffix}".strip() if names.count(name) > 1 else name
                        for name, suffix in zip(names, suffixes)
                    )
                    if len(set(joined)) == len(joined):
                        names = joined
        lacks_first = self.space_separated and len(names) == self.width - 1 and key_of(names[0]) not in NAMES
        if lacks_first and are_dates(self._leading_labels()):
            return ("", *names)
        return names

    def _is_words(self, row: Row) -> bool:
        """Whether the row has text and no value, not even a mistyped one."""
        if any(is_value(row[i]) or _MISTYPED.fullmatch(row[i]) for i in self.values if i < len(row)):
            return False
        # A row of dashes rules off the header or says "no unit"; a row of NA is an observation.
        return any(cell not in numbers.MISSING or (cell.startswith("-") and len(row) > 1) for cell in row)

    def _is_note(self, position: int) -> bool:
        """Whether a row at either end of a table is a note. Among dated rows, one with words for its date is."""
        row = self.rows[position]
        if self.dated and re.fullmatch(r"\D*[^\W\d]\D*", row[0]):
            return row[0] not in numbers.MISSING
        return self._is_words(row) or self.stubs[position] or (0 in self.values and bool(_CREDIT.match(row[0])))

    def _without_summaries(self, body: np.ndarray) -> np.ndarray:
        """Drop rows such as "Total" and "Mean" from the body.

        Among text labels, "Average" or "Max" may be a real name, so there the row must say "total" or come last.
        """
        for column in {0, self.values[0]}:
            cells = self.rows.column(column, body).fill_null("")
            text_rows = np.flatnonzero(~self.rows.has_number(body, column))
            is_summary = np.zeros(len(body), bool)
            is_summary[text_rows] = np.asarray(pc.match_substring_regex(cells.take(text_rows), _SUMMARY))
            if column not in self.values and is_summary.any():
                labels = dict(zip(np.flatnonzero(is_summary), cells.filter(is_summary).to_pylist()))
                at_end = np.logical_and.accumulate(is_summary[::-1])[::-1]
                counts = collections.Counter(labels.values())
                ends_in_total = any(
                    re.search(_TOTAL, label, re.IGNORECASE) for row, label in labels.items() if at_end[row]
                )
                labels_are_distinct = len(pc.unique(cells)) >= len(body) - is_summary.sum() > len(body) / 2
                for row, label in labels.items():
                    ends_table = at_end[row] and ends_in_total and counts[label] == 1
                    is_summary[row] = ends_table or (labels_are_distinct and "total" in label.lower())
            body = body[~is_summary]
        return body

    def _trimmed(self, body: np.ndarray) -> np.ndarray:
        """Drop the notes at both ends of the body, and its summary rows."""
        start = next((i for i, row in enumerate(body) if not self._is_note(row)), len(body))
        stop = next((i for i in range(len(body), start, -1) if not self._is_note(body[i - 1])), start)
        return self._without_summaries(body[start:stop])

    def _by_frequency(self, block: Block) -> list[Block]:
        """Split a table in which years, quarters and months of the same span follow each other under one header."""
        if not self.dated or not are_dates(self._first_cells(block.body[:40]), "period"):
            return [block]
        cells, frequencies = self.rows.column(0, block.body).fill_null(""), np.full(len(block.body), _FINEST)
        short = np.flatnonzero(np.asarray(pc.binary_length(cells)) < 8)
        for frequency, pattern in enumerate(_COARSE_DATES):
            frequencies[short[np.asarray(pc.match_substring_regex(cells.take(short), pattern))]] = frequency
        kinds, counts = np.unique(frequencies, return_counts=True)
        parts = [block._replace(body=block.body[frequencies == kind], frequency=kind) for kind in kinds]
        years = (set(re.findall(r"[12]\d{3}", " ".join(self._first_cells(part.body)))) for part in parts)
        all_dated = all(are_dates(self._first_cells(part.body[:40]), "period") for part in parts)
        if len(parts) > 1 and counts.min() > 1 and all_dated and set.intersection(*years):
            return parts
        return [block._replace(frequency=kinds[counts.argmax()])]

    def _continues(self, earlier: Block, later: Block) -> bool:
        """Whether `later` continues `earlier`, as after a page break.

        Both need the same names, and either different dates of the same kind or nothing between them but the header.
        """
        if (earlier.names, earlier.frequency) != (later.names, later.frequency):
            return False
        if later.frequency == _UNDATED:
            return later.top == earlier.body[-1] + 1
        old, new = (self._first_cells(block.body) for block in (earlier, later))
        return set(old).isdisjoint(new) and not (old[0].isdecimal() and len(old[0]) != len(new[0]))

    def _breaks(self, body: np.ndarray) -> np.ndarray:
        """Flag the rows of the file that may separate tables: repeats of the header, and words in place of values.

        In a table without dates, words directly below numbers are more likely a typing error, and are not flagged.
        """
        rows = self.rows
        breaks = rows.copies(self.top) if self.top >= 0 else np.zeros(len(rows), bool)
        numeric = np.zeros(len(rows), bool)
        for column in self.values[:3]:
            numeric[body] |= rows.has_number(body, column)
            body = body[~numeric[body]]
        for position in body:
            row = rows[position]
            in_place_of_values = any(row[i] not in numbers.MISSING for i in self.values if i < len(row))
            set_apart = self.dated or not numeric[position - 1]
            breaks[position] |= in_place_of_values and set_apart and self._is_words(row)
        return breaks

    def blocks(self) -> list[Block]:
        """Return the file's tables, from the top down."""
        if len(self.used) < 2:  # a lone row holds names, even if one of them is inf
            return []
        body, blocks = self.used[self.used > self.top], []
        breaks, names, top = self._breaks(body), self._names(), self.top
        for run in np.split(body, np.flatnonzero(np.diff(breaks[body])) + 1):
            if len(run) and breaks[run[0]]:
                is_header = sum(map(bool, self.rows[run[-1]])) >= min(len(self.values), self.width) - self.dated
                if run[0] > self.first and is_header:
                    top = int(run[-1])
                    names = self._names(top) if self.rows[top] != self.rows[self.top] else self._names()
            elif len(run := self._trimmed(run)):
                for block in self._by_frequency(Block(names, run, top)):
                    if blocks and self._continues(blocks[-1], block):
                        block = blocks[-1]._replace(body=np.concatenate([blocks.pop().body, block.body]))
                    blocks.append(block)
        return blocks


def chosen_block(blocks: list[Block], table: int | None) -> Block:
    """Return table number `table`, from 1, or else the one with the finest dates, which the others only sum up."""
    if table is not None:
        return blocks[whole_number("table", table, 1, len(blocks)) - 1]
    highest_frequency = max(block.frequency for block in blocks)
    finest = [block for block in blocks if block.frequency == highest_frequency]
    if len(finest) > 1:
        starts = ", ".join(f"{number} from line {block.body[0] + 1}" for number, block in enumerate(blocks[:12], 1))
        raise InputError(f"The file holds {len(blocks)} tables: set table to {starts}.")
    return finest[0]


def _default_names(rows: Grid, block: Block) -> Row:
    """Name the columns of a table without a header: y, x1, x2 and so on, and "date" for the first with dates.

    Twelve columns beside a column of distinct years are named as its months.
    """
    sample = [rows[row] for row in block.body[:40]]
    dated = [are_dates(cells) for cells in itertools.zip_longest(*sample, fillvalue="")]
    years = tuple(row[0] for row in sample)
    if (
        len(dated) == 13
        and all(re.fullmatch(r"[12]\d{3}", year) for year in years)
        and are_dates(years, "time")
        and len(set(years)) == len(years)
    ):
        return ("year", *MONTHS)
    date_column = dated.index(True) if any(dated) and len(dated) > 1 else None
    others = iter(["y", *(f"x{i}" for i in range(1, len(dated)))])
    return tuple("date" if i == date_column else next(others) for i in range(len(dated)))


def columns_of(rows: Grid, block: Block) -> dict[str, pa.Array]:
    """Return a table's columns of text by name, leaving out those that have neither a name nor a value."""
    header = block.names or _default_names(rows, block)
    columns = {}
    for position, name in enumerate(distinct_names(header)):
        cells = rows.column(position, block.body)
        if header[position] or cells.null_count < len(cells):
            columns[name] = cells
    return columns


def distinct_names(header: Row) -> list[str]:
    """Return the header with its white space tidied and its blanks named by position. Refuse a repeated name."""
    names = [" ".join(name.split()) or f"column{number}" for number, name in enumerate(header, 1)]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two columns are named {repeated!r}: rename one of them.")
    return names
