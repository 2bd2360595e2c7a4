"""Tables whose time runs across the page, turned so that it runs down."""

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
    """Their positions, if they are most of the row."""
    dated = [i for i, cell in enumerate(row) if cell and (is_label(cell) or re.fullmatch(r"(1[6-9]|2[012])\d\d", cell))]
    ends = [row[i] for i in dated]
    in_order = not all(map(str.isdecimal, ends)) or sorted(set(ends)) in (ends, ends[::-1])
    return dated if len(dated) >= max(4, sum(map(bool, row)) / 2) and in_order else []


def _series_names(heads: Row, labels: list[Row]) -> list[str]:
    """The first column of labels that tells the series apart, or else all that vary."""
    if len(heads) == 1 and "," in heads[0]:  # several labels in one cell, the most particular last
        labels = [tuple(row[0].split(",")[::-1]) for row in labels]
    columns = list(zip(*labels)) or [("y",) * len(labels)]
    columns = [own for own in columns if not all(map(str.isdecimal, own))] or columns  # words, before row numbers
    telling = [column for column in columns if len(set(column)) == len(column) and all(column)][:1]
    return list(map(" ".join, zip(*(telling or [own for own in columns if len(set(own)) > 1] or columns))))


def dates_down(rows: Grid) -> Grid:
    """If a row of dates heads a row for each series, a column for each series."""
    used = np.flatnonzero(rows.filled)
    top = next((row for row in used[:30] if rows.widths[row] > 3 and _dated_cells(rows[row])), None)
    if top is None or not len(below := used[used > top]):
        return rows
    dated = _dated_cells(head := rows[top])
    follows_data = top > used[0] and any(map(is_value, rows[used[used < top][-1]][dated[1] : dated[-1]]))
    if follows_data or (dated[0] and are_dates(tuple(rows[row][0] for row in below[:40]), head[0])):
        return rows
    if len(below) > MOST_SERIES:
        raise InputError(f"The file has a row for each of {len(below):,} series, and the limit is {MOST_SERIES:,}.")
    padded = (rows[row] + ("",) * len(head) for row in below)
    series = [(row[: dated[0]], [_FLAGS.sub("", row[i]) for i in dated]) for row in padded]
    if not (series := [(labels, cells) for labels, cells in series if any(map(numbers.is_number, cells))]):
        return rows
    labels, cells = zip(*series)
    return Grid.of([["date", *_series_names(head[: dated[0]], list(labels))], *zip((head[i] for i in dated), *cells)])


def first_months(names: list[str]) -> dict[str, int]:
    """For the twelve months or four quarters among these names, if all are there, the month that each starts in."""
    found = {}
    for name in names:
        if part := _PART_OF_YEAR.fullmatch(key_of(name)):
            month = MONTHS.index(part["name"][:3]) + 1 if part["name"] else int(part["month"] or 0)
            found[name] = month or 3 * int(part["quarter"] or 0) - 2
    for months in ([*range(1, 13)], [1, 4, 7, 10]):
        own = {name: month for name, month in found.items() if key_of(name).startswith("q") == (len(months) == 4)}
        if list(own.values()) == months and "13" not in names:
            return own
    return {}


def months_down(frame: pd.DataFrame) -> pd.DataFrame:
    """If each row is a year, its months or quarters as one column, y. The columns after them only sum them up."""
    if not (months := first_months(list(frame.columns))):
        return frame
    before = frame.iloc[:, : frame.columns.tolist().index(next(iter(months)))]
    years = [name for name, own in before.items() if own.dtype.kind == "f" and own.isin(range(1000, 2300)).all()]
    are_dummies = frame[list(months)].isin([0, 1]).all(axis=None)
    if not years or are_dummies or "y" in before.drop(columns=years[-1]):
        return frame
    since_1970 = 12 * (frame[years[-1]].to_numpy(int)[:, None] - 1970) + list(months.values()) - 1
    long = before.drop(columns=years[-1]).iloc[np.arange(len(frame)).repeat(len(months))].reset_index(drop=True)
    long = long.assign(
        date=since_1970.ravel().astype("M8[M]").astype("M8[us]"), y=frame[list(months)].to_numpy().ravel()
    )
    known = long["date"][long["y"].notna()]
    return long[long["date"].between(known.min(), known.max())].reset_index(drop=True)
