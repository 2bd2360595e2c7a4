"""Reads a data file into a frame. Text files and workbooks become rows of text, and then share one path."""

import itertools
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxswitch.errors import InputError
from jaxswitch.frames import numbers
from jaxswitch.frames.dates import NAMES as DATE_NAMES
from jaxswitch.frames.dates import in_time_order, is_label
from jaxswitch.frames.grid import Grid, Row, lines_of, split

MAX_MEGABYTES = 200
MAX_WORKBOOK_MEGABYTES = 50  # workbooks are compressed
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|.*%.*|(units?|percent|index|[mb]illions?|thousands?)\b.*", re.IGNORECASE)
_CREDIT = re.compile(r"((foot)?notes?|sources?|retrieved|accessed|downloaded|copyright)\b|[*©†]+ ?[a-z]", re.IGNORECASE)
_PLAIN = re.compile(r"-?\d+([.,]\d*)?|\d{4}-\d\d-\d\d", re.ASCII)  # most values, which need no closer look
_MISTYPED = re.compile(r"[-+.,]?\d\S*|\w+ [-+.,\d]+")


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    dates: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, text, Excel, Stata or Parquet file, indexed by its dates if it has any.

    Args:
        path: The file. Its extension gives the format, and an unknown one means text.
        sheet: A workbook's sheet, by name or by number from 1. Needed only if several hold data.
        decimal: "." or ",". Needed only if numbers such as 1,234 leave it open.
        dates: "dmy", "mdy", "year.period" or "excel" for ambiguous dates; "none" takes rows as they stand.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
    if sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"{path} is not a workbook, so leave sheet unset.")
    try:
        _check_file(path, MAX_WORKBOOK_MEGABYTES if suffix in _WORKBOOKS else MAX_MEGABYTES)
        if suffix in _WORKBOOKS:
            frame = _read_workbook(path, sheet, decimal)
        elif suffix in (".dta", ".parquet", ".pq"):
            frame = _read_typed(path, "Stata" if suffix == ".dta" else "Parquet")
        else:
            frame = _read_text(path, decimal)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    if frame is None or frame.empty:
        raise InputError(f"{path} has no rows of numbers.")
    return in_time_order(frame, dates)


def _check_file(path: Path, megabytes: int) -> None:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(f"{path} is {'a folder, not a file' if path.is_dir() else 'not a regular file'}.")
    if size == 0:
        raise InputError(f"{path} is empty.")
    if size > megabytes * 1e6:
        raise InputError(f"{path} is over the limit of {megabytes} MB: save only the columns you need.")


def _read_typed(path: Path, kind: str) -> pd.DataFrame:
    try:
        frame = pd.read_stata(path, convert_categoricals=False) if kind == "Stata" else pd.read_parquet(path)
    except Exception as error:  # a damaged file can fail anywhere inside either reader
        raise InputError(f"{path} is damaged or is not a {kind} file.") from error
    assert isinstance(frame, pd.DataFrame)
    frame = frame.set_axis(_names(tuple(map(str, frame.columns))), axis="columns")
    numeric = ("integer", "floating", "decimal")
    return frame.astype({name: float for name in frame if pd.api.types.infer_dtype(frame[name]) in numeric})


def _read_text(path: Path, decimal: str | None) -> pd.DataFrame | None:
    import charset_normalizer

    match = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as CSV or xlsx.")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    lines = lines_of(text)
    quoted = text.count("\n", 0, text.rfind('"')) + 1 if '"' in text else 0
    return _table(split(lines, quoted, separator := _separator(lines), path), decimal, separator)


def _separator(lines: pa.Array) -> str:
    """Detection is slow, so it sees only the top, for the header, and the middle, which is past any notes."""
    sample = lines[:15].to_pylist() + lines[len(lines) // 2 :][:25].to_pylist()
    sample = [line[:500].strip(" ") for line in sample if line[:1] != "#"]
    with_digits = [line for line in sample if re.search(r"\d", line)]
    candidates = [mark for mark in ";\t| " if 3 * sum(mark in line for line in with_digits) > len(with_digits)]
    if not candidates:
        return ","
    import clevercsv

    dialect = clevercsv.Detector().detect("\n".join(sample), delimiters=[",", *candidates])
    return dialect.delimiter if dialect is not None and dialect.delimiter else ","


def _read_workbook(path: Path, sheet: str | int | None, decimal: str | None) -> pd.DataFrame | None:
    import python_calamine

    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            chosen = names if sheet is None else [name for name in names if name == str(sheet)]
            chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
            pages = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen}
            grids = {name: page.to_python(skip_empty_area=False) for name, page in pages.items()}
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} is damaged, protected by a password, or not a workbook.") from error
    if not chosen:
        raise InputError(f"{path} has no sheet {sheet!r}: set sheet to one of {_quoted(names)}.")
    sheets = {name: Grid.of([[_cell_text(c, decimal) for c in row] for row in grid]) for name, grid in grids.items()}
    with_data = [name for name, rows in sheets.items() if _value_columns(rows)]
    if len(with_data) > 1:
        raise InputError(f"{path} has several sheets of data: set sheet to one of {_quoted(with_data)}.")
    return _table(sheets[with_data[0]], decimal, None) if with_data else None


def _cell_text(cell: object, decimal: str | None) -> str:
    if isinstance(cell, float):  # repr loses no digits
        return repr(cell).removesuffix(".0").replace(".", decimal or ".")
    return str(cell)


def _quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _table(rows: Grid, decimal: str | None, separator: str | None) -> pd.DataFrame | None:
    """The table among rows that may also hold titles, units, blank lines, totals and footnotes."""
    rows = rows.without("", "#") if separator == " " else rows
    value_columns = _value_columns(rows)
    if not value_columns:
        return None
    top = _header_position(rows, value_columns)
    header, body = rows[top], np.flatnonzero(rows.filled[top + 1 :]) + top + 1
    while len(body) and _is_note(rows[body[0]], value_columns):
        body = body[1:]
    while len(body) and _is_note(rows[body[-1]], value_columns):
        body = body[:-1]
    if (width := len(header)) == 1 and len(body):  # under a single name, a blank line is a missing value
        body = np.arange(body[0], body[-1] + 1)
    body, lone_column = body[~rows.copies(top)[body]], width == 1 and separator == ","
    rows = rows.joined(",") if lone_column and decimal else rows
    misfits = rows.filled_from(width) | (rows.filled & (rows.widths < width) & (separator == " "))
    for row in body[misfits[body]][:1]:
        fix = 'set decimal to "," if these are decimal commas' if lone_column else "correct one of them"
        raise InputError(
            f"Line {row + 1} has {rows.widths[row]} cells but the header on line {top + 1} has {width}: {fix}."
        )
    columns = {name: rows.column(position, body) for position, name in enumerate(_names(header))}
    columns = {name: own for given, (name, own) in zip(header, columns.items()) if given or own.null_count < len(own)}
    floats = numbers.convert(columns, decimal, separator)
    return pd.DataFrame(
        {name: floats[name] if name in floats else own.to_pandas().values for name, own in columns.items()}
    )


def _is_value(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell)) or numbers.is_number(cell) or is_label(cell)


def _value_columns(rows: Grid) -> list[int]:
    """Positions of the columns that hold mostly numbers or dates, judged from rows spread over the file."""
    used = np.flatnonzero(rows.filled)
    sample = [rows[position] for position in used[:: len(used) // 20 + 1]]
    filled: dict[int, list[bool]] = {}
    for row in sample:
        if any(values := [_is_value(cell) for cell in row]):
            for position, cell in enumerate(row):
                if cell not in numbers.MISSING:
                    filled.setdefault(position, []).append(values[position])
    return sorted(position for position, values in filled.items() if 2 * sum(values) > len(values))


def _header_position(rows: Grid, value_columns: list[int]) -> int:
    """The row above the data that looks most like names."""

    def likeness(position: int) -> tuple[float, ...]:
        cells = [cell for cell in rows[position] if cell not in numbers.MISSING]
        names_dates = any(cell.lower() in DATE_NAMES for cell in cells) and not any(map(is_label, cells))
        values = sum(map(_is_value, cells))  # they count for less, but maturities such as 3 can be names
        units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
        mistyped = sum(bool(_MISTYPED.fullmatch(cell)) for cell in cells)
        return len(cells) - 0.6 * values + names_dates, -units, -mistyped, position

    key = value_columns[0]
    starts = (int(position) for position in np.flatnonzero(rows.filled_from(key)) if _is_value(rows[position][key]))
    # A date in a title is followed by more words, while data are followed by more data.
    heads = itertools.pairwise(itertools.chain([first := next(starts)], itertools.islice(starts, 19)))
    first = next((position for position, following in heads if following == position + 1), first)
    if not (above := np.flatnonzero(rows.filled[:first]).tolist()):
        raise InputError(f"Line {first + 1} holds data with no names above it: add a row of column names.")
    return max(above, key=likeness)


def _is_note(row: Row, value_columns: list[int]) -> bool:
    """Whether a row at either end of the data is a total, or words such as units or a footnote."""
    cells = [row[position] for position in value_columns if position < len(row)]
    if (0 in value_columns and _CREDIT.match(row[0])) or any(map(_SUMMARY.fullmatch, cells)):
        return True
    if any(_is_value(cell) or _MISTYPED.fullmatch(cell) for cell in cells):
        return False
    # A row of dashes rules off the header or says "no unit"; a row of NA is an observation.
    return any(cell not in numbers.MISSING or (cell.startswith("-") and len(row) > 1) for cell in row)


def _names(header: Row) -> list[str]:
    names = [" ".join(name.split()) or f"column{number}" for number, name in enumerate(header, 1)]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two columns are named {repeated!r}: rename one of them.")
    return names
