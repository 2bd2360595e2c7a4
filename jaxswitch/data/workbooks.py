"""Reads a workbook's sheets as rows of text."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxswitch.data.grid import Grid
from jaxswitch.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MOST_EMPTY_CELLS = 10_000_000
_MAX_UNPACKED_BYTES = 2e9
_XLSX_CELL = rb' r="(%s)(\d+)"[^>/]*>'  # a cell's column and row; a tag that closes itself has no value


def _stray_cell_error(path: Path, rows: int, columns: int) -> InputError:
    return InputError(
        f"A sheet of {path} reaches to row {rows:,} or column {columns:,}, far beyond its data: "
        "clear the stray cell there, or copy the table to a new workbook."
    )


def _extents(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yield roughly how many rows and columns each sheet spans, from the XML inside an xlsx or ods file."""
    if (end := max(xml.rfind(b"</v>"), xml.rfind(b"</is>"))) > 0:
        last_row = re.findall(_XLSX_CELL % rb"[A-Z]+", xml[max(end - 2**18, 0) : end])[-1:]
        beyond_z = {letters for letters, _ in re.findall(_XLSX_CELL % rb"[A-Z]{2,3}", xml)}
        columns = (sum((letter - 64) * 26**i for i, letter in enumerate(letters[::-1])) for letters in beyond_z)
        yield int(last_row[0][1]) if last_row else 1, max(columns, default=26)
    for sheet in xml.split(b"<table:table ")[1:]:
        filled = sheet[: sheet.rfind(b"office:value-type")]
        skipped = re.findall(rb'columns-repeated="(\d+)"[^>]*/><table:table-cell [^>]*office:value-type', sheet)
        yield sum(map(int, re.findall(rb'rows-repeated="(\d+)"', filled))), max([26, *map(int, skipped)])


def _refuse_stray_cells(path: Path) -> None:
    """Refuse a workbook that unpacks to too much, or has a cell far beyond its data.

    calamine stores every cell up to the furthest, so it would use gigabytes before such a cell could be noticed.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as book:
        if sum(member.file_size for member in book.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path} unpacks to over {_MAX_UNPACKED_BYTES / 1e6:,.0f} MB: save only the columns you need."
            )
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml|content\.xml").fullmatch, book.namelist()):
            for rows, columns in _extents(xml := book.read(name)):
                if rows * columns > MOST_EMPTY_CELLS + len(xml):
                    raise _stray_cell_error(path, rows, columns)


def _cell_text(cell: object, decimal: str | None) -> str:
    if isinstance(cell, float):  # repr loses no digits
        return repr(cell).removesuffix(".0").replace(".", decimal or ".")
    return str(cell)


def sheets_of(path: Path, sheet: str | int | None, decimal: str | None) -> dict[str, Grid]:
    """Return the sheets by name: all of them, or only the one whose name or number is `sheet`."""
    import python_calamine

    def grid_of(page: python_calamine.CalamineSheet) -> Grid:
        if page.height * page.width > MOST_EMPTY_CELLS + 4 * path.stat().st_size:
            raise _stray_cell_error(path, page.height, page.width)
        rows = page.to_python(skip_empty_area=False)
        return Grid.of(
            [[_cell_text(cell, decimal) for cell in row] if row.count("") < len(row) else [] for row in rows]
        )

    try:
        _refuse_stray_cells(path)
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            chosen = names if sheet is None else [name for name in names if name == str(sheet)]
            chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
            if not chosen:
                raise InputError(f"{path} has no sheet {sheet!r}: set sheet to one of {', '.join(map(repr, names))}.")
            return {name: grid_of(book.get_sheet_by_name(name, load_merged_cells=False)) for name in chosen}
    except (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, too large, protected by a password, or not a workbook.") from error
