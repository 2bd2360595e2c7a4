"""Turns columns of text into numbers, whichever decimal mark they use."""

import contextlib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxswitch.errors import InputError

_MARKERS = ". .. ... … : - -- – — * ** *** **** ***** NA N/A N.A. #N/A <NA> ND NaN None null"
MISSING = frozenset(["", *_MARKERS.split(), *_MARKERS.lower().split(), *_MARKERS.upper().split()])
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"(?=\D*\d)(?P<sign>[-+]?)[$€£¥]? ?(?P<whole>[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)? ?[%€]?"
    )
    for mark, other in _OTHER_MARK.items()
}
_TYPOGRAPHY = str.maketrans("−–－．，’\u00a0\u202f\u2009", "---.,'   ")
_EITHER_WAY = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return cell not in MISSING and any(_number(cell, mark) is not None for mark in ".,")


def first_mistyped(cells: Sequence[object]) -> int | None:
    """The position of the cell that kept a column as text, or None if every cell is a number or missing."""
    texts = [str(cell).strip() for cell in cells]
    faults = ([row for row, text in enumerate(texts) if _number(text, mark) is None] for mark in ".,")
    return next(iter(min(faults, key=len)), None)


def convert(columns: Mapping[str, Sequence[str]], decimal: str | None, separator: str | None) -> dict[str, np.ndarray]:
    """The columns that hold only numbers and missing values, as floats. A workbook has no separator."""
    readings = {name: _readings(cells, decimal or ".,") for name, cells in columns.items()}
    marks_in_use = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    numbers = {}
    for name, reading in readings.items():
        if reading:
            mark = decimal or _decimal_mark(name, columns[name], set(reading), marks_in_use, separator)
            numbers[name] = reading[mark]
    return numbers


def _decimal_mark(name: str, cells: Sequence[str], fits: set[str], in_use: set[str], separator: str | None) -> str:
    """The mark that the column itself shows, or else the one that the rest of the file shows."""
    if len(fits) == 1:
        (mark,) = fits
        doubtful = [cell for cell in cells if _OTHER_MARK[mark] in cell and cell not in MISSING]
        # A lone 1,498 among 3.741 and 0.53 is as likely a slip as a thousand.
        if not doubtful or not all(map(_EITHER_WAY.fullmatch, doubtful)):
            return mark
    else:
        doubtful = [cell for cell in cells if ("." in cell or "," in cell) and cell not in MISSING]
        commas = [cell for cell in doubtful if "," in cell]
        if not doubtful or (not commas and separator in (",", None)):
            return "."
        if len(in_use) == 1 and len(commas) in (0, len(doubtful)):
            return next(iter(in_use))
        if not commas and separator != ";":
            return "."
        doubtful = commas or doubtful
    raise InputError(
        f"The number {doubtful[0]!r} in column {name!r} could have a decimal mark or a thousands separator: "
        'set decimal to "." or ",".'
    )


def _readings(cells: Sequence[str], marks: str) -> dict[str, np.ndarray]:
    """The column's values under each decimal mark that fits all of its cells."""
    complete = MISSING.isdisjoint(cells)
    text = "".join(cells if complete else [cell for cell in cells if cell not in MISSING])
    readings = {mark: _floats(cells, mark, text, complete) for mark in marks}
    return {mark: values for mark, values in readings.items() if values is not None}


def _floats(cells: Sequence[str], mark: str, text: str, complete: bool) -> np.ndarray | None:
    """`text` is all the cells that are not missing, end to end."""
    if text.isascii() and not text.encode().translate(None, f"-+0123456789eE{mark}".encode()):
        plain = cells if complete else ["nan" if cell in MISSING else cell for cell in cells]
        with contextlib.suppress(ValueError):  # plain numbers need no pattern, which is ten times slower
            return np.array([cell.replace(",", ".") for cell in plain] if mark == "," else plain, float)
    values = []
    for cell in cells:
        if (value := _number(cell, mark)) is None:
            return None
        values.append(value)
    return np.array(values)


def _number(cell: str, mark: str) -> float | None:
    if cell in MISSING:
        return np.nan
    cell = cell.translate(_TYPOGRAPHY)
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return -np.inf if cell[0] == "-" else np.inf
    if cell[0] + cell[-1] == "()" or cell[-1] == "-":  # accountants' negatives
        cell = "-" + (cell[1:-1] if cell[-1] == ")" else cell[:-1])
    match = _NUMBER[mark].fullmatch(cell)
    if match is None or not (match["whole"] or match["fraction"]):
        return None
    whole = "".join(filter(str.isdigit, match["whole"]))
    return float(f"{match['sign']}{whole}.{match['fraction'] or 0}{match['exponent'] or ''}")
