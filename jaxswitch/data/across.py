"""Reshapes tables whose time runs across the page, so that it runs down."""

import re

import numpy as np
import pandas as pd

from jaxswitch.data import numbers
from jaxswitch.data.grid import Grid, Row
from jaxswitch.data.layout import are_dates, is_value
from jaxswitch.data.spellings import MONTH_NAME, MONTHS, is_label, key_of
from jaxswitch.errors import InputError

MOST_SERIES = 10_000
_FLAGS = re.compile(r"(?<=[\d:]) [a-z]{1,3}$")  # such as the p of "1.2 p", for provisional
_PART_OF_YEAR = re.compile(rf"(?P<name>{MONTH_NAME})\.?|q(?:tr)?_?(?P<quarter>[1-4])|m?(?P<month>0?\d|1[012])")


def _dated_cells(row: Row) -> list[int]:
    """Return the positions of a row's dates, if they are four or more and at least half of its cells.

    Plain years must also be in order, or they are taken for numbers.
    """
    dated = [i for i, cell in enumerate(row) if cell and (is_label(cell) or re.fullmatch(r"(1[6-9]|2[012])\d\d", cell))]
    dates = [row[i] for i in dated]
    in_order = not all(map(str.isdecimal, dates)) or sorted(set(dates)) in (dates, dates[::-1])
    return dated if len(dated) >= max(4, sum(map(bool, row)) / 2) and in_order else []


def _series_names(headers: Row, labels: list[Row]) -> list[str]:
    """Name each series by the first column of labels that tells them all apart, or else by all columns that vary."""
    if len(headers) == 1 and "," in headers[0]:  # several labels in one cell, the most specific last
        labels = [tuple(row[0].split(",")[::-1]) for row in labels]
    columns = list(zip(*labels)) or [("y",) * len(labels)]
    columns = [column for column in columns if not all(map(str.isdecimal, column))] or columns  # prefer words
    for column in columns:
        if all(column) and len(set(column)) == len(column):
            return list(column)
    varying = [column for column in columns if len(set(column)) > 1] or columns
    return [" ".join(parts) for parts in zip(*varying)]


def dates_down(rows: Grid) -> Grid:
    """Transpose a table that has a header of dates and a row for each series. Return any other unchanged."""
    used = np.flatnonzero(rows.filled)
    top = next((row for row in used[:30] if rows.widths[row] > 3 and _dated_cells(rows[row])), None)
    if top is None or not len(below := used[used > top]):
        return rows
    header = rows[top]
    dated = _dated_cells(header)
    follows_data = top > used[0] and any(map(is_value, rows[used[used < top][-1]][dated[1] : dated[-1]]))
    if follows_data or (dated[0] and are_dates(tuple(rows[row][0] for row in below[:40]), header[0])):
        return rows
    if len(below) > MOST_SERIES:
        raise InputError(f"The file has a row for each of {len(below):,} series, and the limit is {MOST_SERIES:,}.")
    padded = (rows[row] + ("",) * len(header) for row in below)
    series = [(row[: dated[0]], [_FLAGS.sub("", row[i]) for i in dated]) for row in padded]
    series = [(labels, cells) for labels, cells in series if any(map(numbers.is_number, cells))]
    if not series:
        return rows
    labels, cells = zip(*series)
    return Grid.of(
        [["date", *_series_names(header[: dated[0]], list(labels))], *zip((header[i] for i in dated), *cells)]
    )


def first_months(names: list[str]) -> dict[str, int]:
    """If the names include all twelve months or all four quarters in order, map each to its first month, from 1."""
    months, quarters = {}, {}
    for name in names:
        if not (part := _PART_OF_YEAR.fullmatch(key_of(name))):
            continue
        if part["quarter"]:
            quarters[name] = 3 * int(part["quarter"]) - 2
        else:
            months[name] = MONTHS.index(part["name"][:3]) + 1 if part["name"] else int(part["month"])
    if "13" in names:  # numbered columns that go past 12 are not months
        return {}
    if list(months.values()) == list(range(1, 13)):
        return months
    return quarters if list(quarters.values()) == [1, 4, 7, 10] else {}


def months_down(frame: pd.DataFrame) -> pd.DataFrame:
    """Stack a frame with a row for each year and a column for each month or quarter into one column, y.

    The columns after the months only sum them up, and are dropped. Any other frame is returned unchanged.
    """
    if not (months := first_months(list(frame.columns))):
        return frame
    leading = frame.iloc[:, : frame.columns.tolist().index(next(iter(months)))]
    years = [
        name for name, values in leading.items() if values.dtype.kind == "f" and values.isin(range(1000, 2300)).all()
    ]
    are_dummies = frame[list(months)].isin([0, 1]).all(axis=None)
    if not years or are_dummies or "y" in leading.drop(columns=years[-1]):
        return frame
    months_since_1970 = 12 * (frame[years[-1]].to_numpy(int)[:, None] - 1970) + list(months.values()) - 1
    long = leading.drop(columns=years[-1]).iloc[np.arange(len(frame)).repeat(len(months))].reset_index(drop=True)
    long = long.assign(
        date=months_since_1970.ravel().astype("M8[M]").astype("M8[us]"), y=frame[list(months)].to_numpy().ravel()
    )
    observed_dates = long["date"][long["y"].notna()]
    return long[long["date"].between(observed_dates.min(), observed_dates.max())].reset_index(drop=True)
