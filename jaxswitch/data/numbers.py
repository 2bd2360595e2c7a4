"""Turns columns of text into numbers, whichever decimal mark they use."""

import contextlib
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxswitch.errors import InputError

_MARKERS = ". .. ... … : - -- – — * ** *** **** ***** NA N/A N.A. #N/A <NA> ND NaN None null"
MISSING = frozenset(["", *_MARKERS.split(), *_MARKERS.lower().split(), *_MARKERS.upper().split()])
_MISSING_ARRAY = pa.array(sorted(MISSING), pa.large_string())
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"(?=\D*\d)(?P<sign>[-+]?)[$€£¥]? ?(?P<whole>[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)? ?[%€]?"
    )
    for mark, other in _OTHER_MARK.items()
}
_TYPOGRAPHY = str.maketrans("−–－．，’\u00a0\u202f\u2009", "---.,'   ")
_AMBIGUOUS = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return cell not in MISSING and any(_parse_cell(cell, mark) is not None for mark in ".,")


def number_in(cell: str, decimal: str | None) -> float | None:
    """Return the cell's value under the `decimal` mark or else under a point, or None if it is not a number."""
    return next((value for mark in (decimal or ".", ".") if (value := _parse_cell(cell, mark)) is not None), None)


def first_mistyped(cells: Sequence[object]) -> int | None:
    """Return the position of the first cell that is neither a number nor missing, under the better decimal mark."""
    texts = [str(cell).strip() for cell in cells]
    unparsed = ([row for row, text in enumerate(texts) if _parse_cell(text, mark) is None] for mark in ".,")
    rows = min(unparsed, key=len)
    return rows[0] if rows else None


def convert(columns: Mapping[str, pa.Array], decimal: str | None, separator: str | None) -> dict[str, np.ndarray]:
    """Return, as floats, the columns that hold only numbers and missing values.

    `decimal` is the user's choice of decimal mark, if any. `separator` divides a text file's cells, and is None for a
    workbook.
    """
    readings = {name: _readings(cells, decimal or ".,") for name, cells in columns.items()}
    marks_in_use = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    numbers = {}
    for name, reading in readings.items():
        if reading:
            mark = decimal or _decimal_mark(name, columns[name], set(reading), marks_in_use, separator)
            numbers[name] = reading[mark]
    return numbers


def _cells_containing(cells: pa.Array, *marks: str) -> list[str]:
    """Return the cells that contain one of these marks, other than markers of missing values."""
    text = cells.buffers()[-1].to_pybytes()  # one search of all the cells is far quicker than one of each
    matches = (cells.filter(pc.match_substring(cells, mark)).to_pylist() for mark in marks if mark.encode() in text)
    return [cell for group in matches for cell in group if cell not in MISSING]


def _decimal_mark(
    name: str, cells: pa.Array, possible_marks: set[str], marks_in_file: set[str], separator: str | None
) -> str:
    """Return the decimal mark that the column itself implies, or else the one that the rest of the file implies."""
    if len(possible_marks) == 1:
        (mark,) = possible_marks
        ambiguous = _cells_containing(cells, _OTHER_MARK[mark])
        # A lone 1,498 among 3.741 and 0.53 is as likely to be a typing error as a number in the thousands.
        if not ambiguous or not all(map(_AMBIGUOUS.fullmatch, ambiguous)):
            return mark
    else:
        ambiguous = _cells_containing(cells, ".", ",")
        commas = [cell for cell in ambiguous if "," in cell]
        if not ambiguous or (not commas and separator in (",", None)):
            return "."
        if len(marks_in_file) == 1 and len(commas) in (0, len(ambiguous)):
            return next(iter(marks_in_file))
        if not commas and separator != ";":
            return "."
        ambiguous = commas or ambiguous
    raise InputError(
        f"The number {ambiguous[0]!r} in column {name!r} could have a decimal mark or a thousands separator: "
        'set decimal to "." or ",".'
    )


def _readings(cells: pa.Array, marks: str) -> dict[str, np.ndarray]:
    """Return the column's values under each decimal mark that fits all of its cells.

    The first three cells are tried first, since they rule out most marks.
    """
    head = cells[:3].to_pylist()
    readings = {mark: _parse_column(cells, mark) for mark in marks if _parse_cells(head, mark) is not None}
    return {mark: values for mark, values in readings.items() if values is not None}


def _parse_column(cells: pa.Array, mark: str) -> np.ndarray | None:
    """Return the column as floats, or None if some cell is not a number under this decimal mark.

    Arrow's cast reads plain numbers fifty times faster than the regular expression that the others need.
    """
    plain = cells if mark == "." else pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    for has_markers in (False, True):  # most columns have no markers such as NA, and are spared the search for them
        if has_markers:
            plain = pc.if_else(pc.is_in(cells, _MISSING_ARRAY), None, plain)
        with contextlib.suppress(pa.ArrowInvalid):
            values = np.array(plain.cast(pa.float64()))
            if np.isnan(values).sum() == plain.null_count:
                return values
    return _parse_cells(cells.to_pylist(), mark)


def _parse_cells(cells: Sequence[str | None], mark: str) -> np.ndarray | None:
    values = []
    for cell in cells:
        if (value := _parse_cell(cell or "", mark)) is None:
            return None
        values.append(value)
    return np.array(values)


def _parse_cell(cell: str, mark: str) -> float | None:
    """Return the cell's value under this decimal mark: NaN if it is missing, and None if it is not a number."""
    if cell in MISSING:
        return np.nan
    cell = cell.translate(_TYPOGRAPHY)
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return -np.inf if cell[0] == "-" else np.inf
    if cell[0] + cell[-1] == "()" or cell[-1] == "-":  # accountants write -5 as (5) or 5-
        cell = "-" + (cell[1:-1] if cell[-1] == ")" else cell[:-1])
    match = _NUMBER[mark].fullmatch(cell)
    if match is None or not (match["whole"] or match["fraction"]):
        return None
    whole = "".join(filter(str.isdigit, match["whole"]))
    return float(f"{match['sign']}{whole}.{match['fraction'] or 0}{match['exponent'] or ''}")
