"""Turns columns of text into numbers, whichever decimal mark they use."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxswitch.errors import InputError

_MARKERS = ". .. ... … : - -- – — * ** *** **** ***** NA N/A N.A. #N/A <NA> ND NaN None null"
MISSING = frozenset(["", *_MARKERS.split(), *_MARKERS.lower().split(), *_MARKERS.upper().split()])
_MISSING = pa.array(sorted(MISSING), pa.large_string())
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"(?=\D*\d)(?P<sign>[-+]?)[$€£¥]? ?(?P<whole>[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)? ?[%€]?"
    )
    for mark, other in _OTHER_MARK.items()
}
_TYPOGRAPHY = str.maketrans("−–－．，’\u00a0\u202f\u2009", "---.,'   ")
_CODE = re.compile(r"9+\.?9+|(1|9\.9+|9\.96921|3\.40282)e\+[23]\d")  # nines, and the fill values of climate files
_EITHER_WAY = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return cell not in MISSING and any(_number(cell, mark) is not None for mark in ".,")


def number_in(cell: str, decimal: str | None) -> float | None:
    return next((value for mark in (decimal or ".", ".") if (value := _number(cell, mark)) is not None), None)


def without(values: Any, codes: Sequence[float]) -> Any:
    """With NaN for these codes, which a file may have kept in single precision."""
    return np.where(np.isclose(np.asarray(values)[:, None], codes, rtol=1e-7, atol=0).any(1), np.nan, values)


def missing_code(values: np.ndarray) -> float | None:
    """A number such as -999 or 1e20 that lies so far from the rest that it must stand for a missing value."""

    def is_code(value: float) -> bool:
        return bool(_CODE.fullmatch(f"{abs(value):.6g}") or (abs(value) > 1e5 and _CODE.fullmatch(f"{abs(value):.0f}")))

    ends = [end.reduce(values, axis=None, initial=np.nan) for end in (np.fmin, np.fmax)]
    if not any(map(is_code, ends)):
        return None
    distinct = np.unique(values[np.isfinite(values)]).tolist()
    low, high = (next((each for each in own if not is_code(each)), np.nan) for own in (distinct, distinct[::-1]))
    # Prices and counts do end in nines, so a positive code must lie much further out.
    return next((end for end in ends if is_code(end) and max(2 * (low - end), (end - high) / 3) > high - low), None)


def first_mistyped(cells: Sequence[object]) -> int | None:
    """The position of the cell that kept a column as text, or None if every cell is a number or missing."""
    texts = [str(cell).strip() for cell in cells]
    faults = ([row for row, text in enumerate(texts) if _number(text, mark) is None] for mark in ".,")
    return next(iter(min(faults, key=len)), None)


def convert(columns: Mapping[str, pa.Array], decimal: str | None, separator: str | None) -> dict[str, np.ndarray]:
    """The columns that hold only numbers and missing values, as floats. A workbook has no separator."""
    readings = {name: _readings(cells, decimal or ".,") for name, cells in columns.items()}
    marks_in_use = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    numbers = {}
    for name, reading in readings.items():
        if reading:
            mark = decimal or _decimal_mark(name, columns[name], set(reading), marks_in_use, separator)
            numbers[name] = reading[mark]
    return numbers


def _holding(cells: pa.Array, *marks: str) -> list[str]:
    text = cells.buffers()[-1].to_pybytes()  # one search of all the cells is far quicker than one of each
    found = (cells.filter(pc.match_substring(cells, mark)).to_pylist() for mark in marks if mark.encode() in text)
    return [cell for own in found for cell in own if cell not in MISSING]


def _decimal_mark(name: str, cells: pa.Array, fits: set[str], in_use: set[str], separator: str | None) -> str:
    """The mark that the column itself shows, or else the one that the rest of the file shows."""
    if len(fits) == 1:
        (mark,) = fits
        doubtful = _holding(cells, _OTHER_MARK[mark])
        # A lone 1,498 among 3.741 and 0.53 is as likely a slip as a thousand.
        if not doubtful or not all(map(_EITHER_WAY.fullmatch, doubtful)):
            return mark
    else:
        doubtful = _holding(cells, ".", ",")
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


def _readings(cells: pa.Array, marks: str) -> dict[str, np.ndarray]:
    """The column's values under each decimal mark that fits all of its cells. The first few rule out most marks."""
    head = cells[:3].to_pylist()
    readings = {mark: _floats(cells, mark) for mark in marks if _one_by_one(head, mark) is not None}
    return {mark: values for mark, values in readings.items() if values is not None}


def _floats(cells: pa.Array, mark: str) -> np.ndarray | None:
    """Plain numbers need no pattern, which is fifty times slower."""
    plain = cells if mark == "." else pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    for marked in (False, True):  # whether some may be markers of missing values
        plain = pc.if_else(pc.is_in(cells, _MISSING), None, plain) if marked else plain
        with contextlib.suppress(pa.ArrowInvalid):
            if np.isnan(values := np.array(plain.cast(pa.float64()))).sum() == plain.null_count:
                return values
    return _one_by_one(cells.to_pylist(), mark)


def _one_by_one(cells: Sequence[str | None], mark: str) -> np.ndarray | None:
    values = []
    for cell in cells:
        if (value := _number(cell or "", mark)) is None:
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
