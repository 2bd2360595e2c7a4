"""The data inside a saved file: written from a design, and read back as a table."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.data.design import ONE_SAMPLE, Design
from jaxswitch.data.panel import PanelTable
from jaxswitch.data.table import ArraysTable, DataTable, FramesTable, FrameTable, source_of
from jaxswitch.data.terms import variables_read
from jaxswitch.data.units import UnitsTable
from jaxswitch.errors import InputError


def listed_numbers(values: Any) -> Any:
    """Numbers as nested lists. JSON has no NaN or infinity, so they become text."""
    if (values := np.asarray(values)).dtype.kind == "f" and (not_finite := ~np.isfinite(values)).any():
        values = values.astype(object)
        values[not_finite] = values[not_finite].astype(str)
    return values.tolist()


def zone_name(text: str) -> Any:
    """Return a time zone's name in a form that pandas accepts, given how any library prints that zone."""
    if named := re.fullmatch(r"tzfile\('(?:.*zoneinfo[\\/]+(?:posix/)?)?(.*)'\)", text):
        return "tzlocal()" if named[1].endswith("localtime") else re.sub(r"\\+", "/", named[1])
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)|pytz\.FixedOffset\((-?\d+)\)", text):
        return str(datetime.timezone(datetime.timedelta(seconds=int(offset[1] or 0), minutes=int(offset[2] or 0))))
    return "UTC" if text == "tzutc()" else text


def saved_labels(index: pd.Index) -> dict[str, Any]:
    if not isinstance(index, pd.DatetimeIndex):
        return {"labels": index.tolist() if index.dtype.kind in "iu" else index.map(str).tolist()}
    instants = index if index.tz is None else index.tz_convert(None)
    return {"dates": instants.astype(str).tolist(), "zone": index.tz and zone_name(str(index.tz)), "unit": index.unit}


def restored_labels(saved: dict[str, Any]) -> pd.Index:
    if "dates" not in saved:
        return pd.Index(saved["labels"], name=saved.get("name"))
    index = pd.DatetimeIndex(np.array(saved["dates"], "M8"), name=saved.get("name", "date"))
    index = index.as_unit(saved.get("unit", "ns" if index.unit == "ns" else "us"))
    return index.tz_localize("UTC").tz_convert(zone_name(saved["zone"])) if saved["zone"] else index


def saved_names(index: pd.Index) -> dict[str, Any]:
    """A panel's units or periods. Unlike a series' labels they are looked up again, so numbers stay numbers."""
    labels = {"labels": index.tolist()} if index.dtype.kind in "fb" else saved_labels(index)
    return labels | {"name": None if index.name is None else str(index.name)}


def _saved_columns(table: FrameTable, names: list[str]) -> dict[str, Any]:
    column_labels, columns = dict(zip(table.names, table.frame.columns.tolist())), {}  # dummies come last
    for name in names:
        if (source := name if name in column_labels else source_of(name)) == name:
            columns[name] = {"values": listed_numbers(table.column(name, ONE_SAMPLE)[:, 0])}
        else:
            levels = pd.Categorical(table.frame[column_labels[source]]).remove_unused_categories()
            labels = [level if isinstance(level, int | float) else str(level) for level in levels.categories.tolist()]
            labels = [listed_numbers(level) if isinstance(level, float) else level for level in labels]
            columns[source] = {"levels": labels, "codes": levels.codes.tolist()}
    return columns


def _saved_table(table: DataTable, names: list[str]) -> dict[str, Any]:
    if isinstance(table, FrameTable):
        options = {"dates_option": table.frame.attrs.get("dates"), "holidays": table.holidays}
        return saved_labels(table.frame.index) | options | {"columns": _saved_columns(table, names)}
    if isinstance(table, UnitsTable):
        return {
            "units": saved_names(table.units),
            "calendar": saved_names(table.calendar),
            "flags": [table.is_dated, bool(table.is_grid)],
            "codes": [table.unit_of.tolist(), table.period_of.tolist()],
            "holidays": table.holidays,
            "columns": _saved_columns(table.flat, names),
        }
    if isinstance(table, FramesTable):
        frames = [table.table_of(sample) for sample in range(table.samples)]
        return {"frames": [_saved_table(frame, [frame.resolve(name) for name in names]) for frame in frames]}
    if isinstance(table, ArraysTable):
        return {"arrays": {name: listed_numbers(np.asarray(table.arrays[name], float)) for name in names}}
    raise InputError("These fits are to windows of a backtest, and cannot be saved.")


def saved_data(design: Design) -> dict[str, Any]:
    """Return the dates or row labels, and only those columns of the data that the design reads."""
    columns, table = (*design.responses, *design.regressors, *design.covariates), design.table
    read = {name for column in columns for name, _ in variables_read(column.expression)}
    if isinstance(by_row := getattr(table.weighting, "by_row", None), str):
        read.add(by_row)
    return _saved_table(table, sorted(read - ({"time"} if table.counts_time else set())))


def _restored_columns(saved: dict[str, Any]) -> dict[str, Any]:
    return {
        name: pd.Categorical.from_codes(column["codes"], column["levels"])
        if "levels" in column
        else np.array(column["values"], float)
        for name, column in saved["columns"].items()
    }


def _restored_frame(saved: dict[str, Any]) -> pd.DataFrame:
    frame = pd.DataFrame(_restored_columns(saved), restored_labels(saved), copy=False)
    frame.attrs["dates"] = saved["dates_option"] if "dates" in saved else "none"
    return frame


def restored_table(saved: dict[str, Any], is_batch: bool, rows: int | None = None) -> DataTable:
    """The table that `saved_data` wrote; of a series, only the first `rows`."""
    if "arrays" in saved:
        return ArraysTable({name: np.array(values, float) for name, values in saved["arrays"].items()})
    if "frames" in saved:
        return FramesTable([_restored_frame(frame) for frame in saved["frames"]], None)
    if "units" in saved:
        labels, frame = (
            map(restored_labels, (saved["units"], saved["calendar"])),
            pd.DataFrame(_restored_columns(saved)),
        )
        table = (UnitsTable if is_batch else PanelTable).restored(frame, *labels, saved["flags"], saved["codes"])
    else:
        frame = _restored_frame(saved).iloc[:rows]
        table = FrameTable(frame, accepted=len(frame))
    table.holidays = saved.get("holidays", 0)
    return table
