"""Which of a file's rows are names, and which are observations. Titles, notes, totals and other tables are neither."""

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
_COARSER = (r"^\d{4}$", r"^[\d -]*[Qq][\d -]*$")  # years, then quarters
_UNDATED, _FINEST = -1, len(_COARSER)


class Block(NamedTuple):
    """A table within a file."""

    names: Row
    body: np.ndarray  # the positions of its rows
    top: int  # that of its names, or -1
    frequency: int = _UNDATED  # higher is finer


def is_value(cell: str) -> bool:
    return bool(cell) and (bool(_PLAIN.fullmatch(cell)) or numbers.is_number(cell) or is_label(cell))


def are_dates(cells: Row, name: str | None = None) -> bool:
    if 2 * sum(map(is_label, cells)) > len(cells):
        return True
    with contextlib.suppress(InputError):
        return dates_in(pd.Index([cell for cell in cells if is_value(cell)], object, name=name)) is not None
    return False


def value_columns(rows: Grid) -> list[int]:
    """Positions of the columns that hold mostly numbers or dates, judged from rows spread over the file."""
    used = np.flatnonzero(rows.filled)
    sample = [rows[position] for position in used[:: len(used) // 20 + 1]]
    filled: dict[int, list[bool]] = {}
    for row in sample:
        if any(values := [is_value(cell) for cell in row]):
            for position, cell in enumerate(row):
                if cell not in numbers.MISSING:
                    filled.setdefault(position, []).append(values[position])
    return sorted(position for position, values in filled.items() if 2 * sum(values) > len(values))


class Layout:
    """For rows that have `value_columns`. If `spaced`, no cell can be empty."""

    def __init__(self, rows: Grid, spaced: bool) -> None:
        self.rows, self.spaced, self.values = rows, spaced, value_columns(rows)
        used = np.flatnonzero(rows.filled)
        spread = used[:: len(used) // 1000 + 1]
        numeric = spread[np.any([rows.has_number(spread, column) for column in self.values[:2]], axis=0)]
        self.width = int(np.bincount(rows.widths[numeric if len(numeric) else used]).argmax())
        # A line of two numbers above or below wide ones says what they span or lack.
        self.stubs = (rows.widths <= 2) & (spaced and self.width > 5)
        used = used[self.stubs[used].argmin() :]
        self.used, self.first = used, self._first_row(used)
        self.top = max(used[used < self.first].tolist(), key=self._likeness_to_names, default=-1)
        if self.top < 0 and self._are_numbered_names():
            self.top, self.first = self.first, int(used[1])
        self.dated = 0 in self.values and are_dates(
            self._first_cells(used[used >= self.first][:40]), *self._names()[:1]
        )

    def _first_cells(self, body: np.ndarray) -> Row:
        return tuple(self.rows.column(0, body).fill_null("").to_pylist())

    def _first_row(self, used: np.ndarray) -> int:
        rows, key = self.rows, self.values[0]
        starts = (int(position) for position in used[rows.filled_from(key)[used]] if is_value(rows[position][key]))
        # A date in a title is followed by more words, while data are followed by more data.
        heads = itertools.pairwise(itertools.chain([first := next(starts, int(used[0]))], itertools.islice(starts, 19)))
        return next((position for position, following in heads if following == position + 1), first)

    def _likeness_to_names(self, position: int) -> tuple[float, ...]:
        cells = [cell for cell in self.rows[position] if cell not in numbers.MISSING]
        names_dates = len(cells) > 1 and any(key_of(cell) in NAMES for cell in cells) and not any(map(is_label, cells))
        values = sum(map(is_value, cells))  # they count for less, but maturities such as 3 can be names
        metadata = bool(_METADATA.fullmatch(self.rows[position][0]))
        units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
        mistyped = sum(bool(_MISTYPED.fullmatch(cell)) for cell in cells)
        fits = not self.spaced or 0 <= self.width - self.rows.widths[position] <= 1  # else its words are a title
        return fits, len(cells) - 0.6 * values + names_dates, -metadata, -units, -mistyped, position

    def _are_numbered_names(self) -> bool:
        """Such as 0, 1, 2 or the maturities 3, 6, 12, above numbers with decimals."""
        names = [cell for cell in self.rows[self.first] if cell]
        below = [cell for row in self.used[1:20] for cell in self.rows[row][-len(names) :]]
        whole = len(below) > 4 and all(map(str.isdecimal, names)) and sum(map(str.isdecimal, below)) < len(below) / 4
        return whole and names == sorted(set(names), key=int) and (len(names) > 1 or names == ["0"])

    def _names(self, top: int | None = None) -> Row:
        """Repeated ones take the words of the row below or above, as a price does its ticker."""
        if (top := self.top if top is None else top) < 0:
            return ()
        names = self.rows[top]
        for other in (top + 1, top - 1) if len(set(filter(None, names))) < len(list(filter(None, names))) else ():
            if 0 <= other < self.first and len(more := self.rows[other]) == len(names):
                joined = tuple(f"{a} {b}".strip() if names.count(a) > 1 else a for a, b in zip(names, more))
                names = joined if len(set(joined)) == len(joined) else names
        lacks_first = self.spaced and len(names) == self.width - 1 and key_of(names[0]) not in NAMES
        return (
            ("", *names)
            if lacks_first and are_dates(self._first_cells(self.used[self.used >= self.first][:40]))
            else names
        )

    def _is_words(self, row: Row) -> bool:
        """Whether the row has text and no value, not even a mistyped one."""
        if any(is_value(row[i]) or _MISTYPED.fullmatch(row[i]) for i in self.values if i < len(row)):
            return False
        # A row of dashes rules off the header or says "no unit"; a row of NA is an observation.
        return any(cell not in numbers.MISSING or (cell.startswith("-") and len(row) > 1) for cell in row)

    def _is_note(self, position: int) -> bool:
        """For a row at either end of a table. Among dated rows, words in place of the date make one."""
        row = self.rows[position]
        if self.dated and re.fullmatch(r"\D*[^\W\d]\D*", row[0]):
            return row[0] not in numbers.MISSING
        return self._is_words(row) or self.stubs[position] or (0 in self.values and bool(_CREDIT.match(row[0])))

    def _without_summaries(self, body: np.ndarray) -> np.ndarray:
        """Beside text labels, where "Average" or "Max" may be a name, they must say total or come last."""
        for column in {0, self.values[0]}:
            cells = self.rows.column(column, body).fill_null("")
            worded = np.flatnonzero(~self.rows.has_number(body, column))
            found = np.zeros(len(body), bool)
            found[worded] = np.asarray(pc.match_substring_regex(cells.take(worded), _SUMMARY))
            if column not in self.values and found.any():
                labels = dict(zip(np.flatnonzero(found), cells.filter(found).to_pylist()))
                last = np.logical_and.accumulate(found[::-1])[::-1]
                counts = collections.Counter(labels.values())
                is_total = any(re.search(_TOTAL, label, re.IGNORECASE) for row, label in labels.items() if last[row])
                distinct = len(pc.unique(cells)) >= len(body) - found.sum() > len(body) / 2
                for row, label in labels.items():
                    ends_table = last[row] and is_total and counts[label] == 1
                    found[row] = ends_table or (distinct and "total" in label.lower())
            body = body[~found]
        return body

    def _trimmed(self, body: np.ndarray) -> np.ndarray:
        start = next((i for i, row in enumerate(body) if not self._is_note(row)), len(body))
        stop = next((i for i in range(len(body), start, -1) if not self._is_note(body[i - 1])), start)
        return self._without_summaries(body[start:stop])

    def _by_frequency(self, block: Block) -> list[Block]:
        """Years, quarters and months of the same span may follow each other under one name."""
        if not self.dated or not are_dates(self._first_cells(block.body[:40]), "period"):
            return [block]
        cells, frequencies = self.rows.column(0, block.body).fill_null(""), np.full(len(block.body), _FINEST)
        short = np.flatnonzero(np.asarray(pc.binary_length(cells)) < 8)
        for frequency, pattern in enumerate(_COARSER):
            frequencies[short[np.asarray(pc.match_substring_regex(cells.take(short), pattern))]] = frequency
        kinds, counts = np.unique(frequencies, return_counts=True)
        parts = [block._replace(body=block.body[frequencies == kind], frequency=kind) for kind in kinds]
        years = (set(re.findall(r"[12]\d{3}", " ".join(self._first_cells(part.body)))) for part in parts)
        all_dated = all(are_dates(self._first_cells(part.body[:40]), "period") for part in parts)
        if len(parts) > 1 and counts.min() > 1 and all_dated and set.intersection(*years):
            return parts
        return [block._replace(frequency=kinds[counts.argmax()])]

    def _continues(self, earlier: Block, later: Block) -> bool:
        """As after a page break: with other dates of the same kind, or with nothing between but the names again."""
        if (earlier.names, earlier.frequency) != (later.names, later.frequency):
            return False
        if later.frequency == _UNDATED:
            return later.top == earlier.body[-1] + 1
        old, new = (self._first_cells(block.body) for block in (earlier, later))
        return set(old).isdisjoint(new) and not (old[0].isdecimal() and len(old[0]) != len(new[0]))

    def _breaks(self, body: np.ndarray) -> np.ndarray:
        """The rows of words that could stand between tables. One hard below numbers is more likely a slip."""
        rows = self.rows
        breaks = rows.copies(self.top) if self.top >= 0 else np.zeros(len(rows), bool)
        numeric = np.zeros(len(rows), bool)
        for column in self.values[:3]:
            numeric[body] |= rows.has_number(body, column)
            body = body[~numeric[body]]
        for position in body:
            row = rows[position]
            in_place_of_values = any(row[i] not in numbers.MISSING for i in self.values if i < len(row))
            set_off = self.dated or not numeric[position - 1]
            breaks[position] |= in_place_of_values and set_off and self._is_words(row)
        return breaks

    def blocks(self) -> list[Block]:
        if len(self.used) < 2:  # a lone row holds names, even if one of them is inf
            return []
        body, found = self.used[self.used > self.top], []
        breaks, names, top = self._breaks(body), self._names(), self.top
        for run in np.split(body, np.flatnonzero(np.diff(breaks[body])) + 1):
            if len(run) and breaks[run[0]]:
                named = sum(map(bool, self.rows[run[-1]])) >= min(len(self.values), self.width) - self.dated
                if run[0] > self.first and named:
                    top = int(run[-1])
                    names = self._names(top) if self.rows[top] != self.rows[self.top] else self._names()
            elif len(run := self._trimmed(run)):
                for block in self._by_frequency(Block(names, run, top)):
                    if found and self._continues(found[-1], block):
                        block = found[-1]._replace(body=np.concatenate([found.pop().body, block.body]))
                    found.append(block)
        return found


def chosen_block(blocks: list[Block], table: int | None) -> Block:
    """Table number `table`, or else the one whose dates are finest, which the others only sum up."""
    if table is not None:
        return blocks[whole_number("table", table, 1, len(blocks)) - 1]
    finest = [block for block in blocks if block.frequency == max(each.frequency for each in blocks)]
    if len(finest) > 1:
        starts = ", ".join(f"{number} from line {each.body[0] + 1}" for number, each in enumerate(blocks[:12], 1))
        raise InputError(f"The file holds {len(blocks)} tables: set table to {starts}.")
    return finest[0]


def columns_of(rows: Grid, block: Block) -> dict[str, pa.Array]:
    """Without names they are those of an array, y, x1, x2 and so on, beside any dates.

    Twelve beside a column of years are its months.
    """
    names = block.names
    if not names:
        sample = [rows[row] for row in block.body[:40]]
        dated = [are_dates(cells) for cells in itertools.zip_longest(*sample, fillvalue="")]
        others = iter(["y", *(f"x{i}" for i in range(1, len(dated)))])
        first = dated.index(True) if any(dated) and len(dated) > 1 else None
        names = tuple("date" if i == first else next(others) for i in range(len(dated)))
        years = [row[0] for row in sample]
        by_month = (
            len(names) == 13
            and all(re.fullmatch(r"[12]\d{3}", year) for year in years)
            and are_dates(tuple(years), "time")
        )
        names = ("year", *MONTHS) if by_month and len(set(years)) == len(years) else names
    columns = {name: rows.column(position, block.body) for position, name in enumerate(distinct_names(names))}
    return {name: own for given, (name, own) in zip(names, columns.items()) if given or own.null_count < len(own)}


def distinct_names(header: Row) -> list[str]:
    names = [" ".join(name.split()) or f"column{number}" for number, name in enumerate(header, 1)]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two columns are named {repeated!r}: rename one of them.")
    return names
