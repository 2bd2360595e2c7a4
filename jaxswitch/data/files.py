"""Reads a data file into a frame. Text files and workbooks become rows of text, and then share one path."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxswitch.data import numbers, workbooks
from jaxswitch.data.across import dates_down, first_months, months_down
from jaxswitch.data.dates import in_time_order
from jaxswitch.data.grid import Grid, lines_of, split
from jaxswitch.data.layout import TableFinder, chosen_block, columns_of, distinct_names, value_columns
from jaxswitch.data.missing_codes import codes_to_nan
from jaxswitch.errors import InputError, true_or_false

MAX_MEGABYTES = 200
MAX_WORKBOOK_MEGABYTES = 50  # workbooks are compressed
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    table: int | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: float | str | Sequence[float | str] = (),
    reshape: bool = True,
) -> pd.DataFrame:
    """Read a CSV, TSV, text, Excel, Stata or Parquet file, indexed by its dates if it has any.

    Args:
        path: The file. Its extension gives the format, and an unknown one means text.
        sheet: A workbook's sheet, by name or by number from 1. Needed only if several hold data.
        table: Which of several tables below each other, from 1. By default the one with the finest dates.
        decimal: "." or ",". Needed only if numbers such as 1,234 leave it open.
        dates: "dmy", "mdy", "ymd", "year.period", "fiscal" or "excel" for ambiguous dates, or the name of their
            column; "none" takes rows as they stand.
        missing: Codes for a missing value, such as -999; "none" says that every number is a true value.
        reshape: Whether dates or months that run across the page are turned to run down it.

    Returns:
        A data frame whose numeric columns are floats. If the file has dates, they are its index, oldest first.

    Raises:
        InputError: If the file cannot be read, or can be read in two ways. The message names any option that helps.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    reshape = true_or_false("reshape", reshape)
    codes = [str(code).strip() for code in np.ravel(np.array(missing, object))]
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
    if sheet is not None and suffix not in workbooks.SUFFIXES:
        raise InputError(f"{path} is not a workbook, so leave sheet unset.")
    reshaped = False
    try:
        _check_file(path, MAX_WORKBOOK_MEGABYTES if suffix in workbooks.SUFFIXES else MAX_MEGABYTES)
        if suffix in (".dta", ".parquet", ".pq"):
            frame = _read_typed(path, "Stata" if suffix == ".dta" else "Parquet", table)
        else:
            if suffix in workbooks.SUFFIXES:
                rows, separator = _read_sheet(path, sheet, decimal), None
            else:
                rows, separator = _read_text(path)
            if separator == " ":
                rows = rows.without("", "#")
            rows = rows.replaced([code for code in codes if not numbers.is_number(code)], "NA")
            long_rows = dates_down(rows) if reshape else rows
            reshaped = long_rows is not rows
            frame = _frame_of(long_rows, table, decimal, separator)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    if frame.empty:
        raise InputError(f"{path} has no rows of numbers.")
    if numeric_codes := [value for code in codes if (value := numbers.number_in(code, decimal)) is not None]:
        columns = frame.select_dtypes(float).items()
        frame = frame.assign(**{str(name): codes_to_nan(values, numeric_codes) for name, values in columns})
    long_frame = months_down(frame) if reshape else frame
    reshaped = reshaped or long_frame is not frame
    frame = in_time_order(long_frame, dates)
    if codes == ["none"]:
        frame.attrs["missing"] = "none"
    if reshaped:
        frame.attrs["reshaped"] = True
    return frame


def _check_file(path: Path, megabytes: int) -> None:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(f"{path} is {'a folder, not a file' if path.is_dir() else 'not a regular file'}.")
    if size == 0:
        raise InputError(f"{path} is empty.")
    if size > megabytes * 1e6:
        raise InputError(f"{path} is over the limit of {megabytes} MB: save only the columns you need.")


def _read_typed(path: Path, kind: str, table: int | None) -> pd.DataFrame:
    """Read a Stata or Parquet file, whose columns already have types."""
    if table not in (None, 1):
        raise InputError(f"A {kind} file holds one table, so leave table unset.")
    try:
        frame = pd.read_stata(path, convert_categoricals=False) if kind == "Stata" else pd.read_parquet(path)
    except Exception as error:  # a damaged file can fail anywhere inside either reader
        raise InputError(f"{path} is damaged or is not a {kind} file.") from error
    assert isinstance(frame, pd.DataFrame)
    frame = frame.set_axis(distinct_names(tuple(map(str, frame.columns))), axis="columns")
    numeric = ("integer", "floating", "decimal")
    return frame.astype({name: float for name in frame if pd.api.types.infer_dtype(frame[name]) in numeric})


def _read_text(path: Path) -> tuple[Grid, str]:
    """Return a text file's cells, and the character that separates them."""
    import chardet

    content = path.read_bytes()
    encoding = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)["encoding"]
    text = content.decode(encoding or "utf-8", "replace")
    if "\0" in text:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as CSV or xlsx.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = lines_of(text)
    separator = _detect_separator(lines)
    lines_to_last_quote = text.count("\n", 0, text.rfind('"')) + 1 if '"' in text else 0
    return split(lines, lines_to_last_quote, separator, path), separator


def _detect_separator(lines: pa.Array) -> str:
    """Detect the separator from the top lines, for the header, and from the middle ones, which are past any notes.

    Detection is too slow to run on the whole file.
    """
    sample = lines[:15].to_pylist() + lines[len(lines) // 2 :][:25].to_pylist()
    sample = [line[:500].strip(" ") for line in sample if line[:1] != "#"]
    with_digits = [line for line in sample if re.search(r"\d", line)]
    candidates = [mark for mark in ";\t| " if 3 * sum(mark in line for line in with_digits) > len(with_digits)]
    if not candidates:
        return ","
    import clevercsv

    dialect = clevercsv.Detector().detect("\n".join(sample), delimiters=[",", *candidates])
    return dialect.delimiter if dialect is not None and dialect.delimiter else ","


def _read_sheet(path: Path, sheet: str | int | None, decimal: str | None) -> Grid:
    """Return the cells of the chosen sheet, or of the only one that holds data."""
    sheets = workbooks.sheets_of(path, sheet, decimal)
    with_data = [name for name, rows in sheets.items() if value_columns(rows)]
    if len(with_data) > 1:
        raise InputError(f"{path} has several sheets of data: set sheet to one of {', '.join(map(repr, with_data))}.")
    return sheets[with_data[0]] if with_data else Grid.of([[""]])


def _frame_of(rows: Grid, table: int | None, decimal: str | None, separator: str | None) -> pd.DataFrame:
    """Return the chosen table among the rows as a frame, which is empty if they hold no numbers."""
    values = value_columns(rows)
    blocks = TableFinder(rows, values, space_separated=separator == " ").blocks() if values else []
    if not blocks:
        return pd.DataFrame()
    block = chosen_block(blocks, table)
    body = block.body
    width = len(block.names) or int(rows.widths[body[0]])
    if width == 1:  # under a single name, a blank line is a missing value
        blank = body[0] + np.flatnonzero(~rows.filled[body[0] : body[-1]])
        block = block._replace(body=np.union1d(body, blank))
    # The commas in a file of one column are decimal marks, not separators.
    lone_column = separator == "," and (width == 1 or (not block.names and decimal == ","))
    if lone_column and decimal:
        rows = rows.joined(",")

    wrong_width = rows.filled_from(width)
    if separator == " ":  # spaces do not show which cell a short row lacks
        too_short = rows.widths < width
        if first_months(list(block.names)):  # the last year may be unfinished
            too_short[body[-1]] = False
        wrong_width |= too_short
    if wrong_width[body].any():
        row = body[wrong_width[body].argmax()]
        fix = 'set decimal to "," if these are decimal commas' if lone_column else "correct one of them"
        other = f"the header on line {block.top + 1}" if block.names else f"line {body[0] + 1}"
        raise InputError(f"Line {row + 1} has {rows.widths[row]} cells but {other} has {width}: {fix}.")

    columns = columns_of(rows, block)
    floats = numbers.convert(columns, decimal, separator)
    return pd.DataFrame(
        {name: floats[name] if name in floats else cells.to_pandas().values for name, cells in columns.items()}
    )
