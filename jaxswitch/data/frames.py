"""Converts the containers that users pass (Series, dicts, arrays, Polars or Arrow frames) to a pandas frame."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxswitch.errors import InputError


def unmasked(values: Any) -> np.ndarray:
    """Return the values as a plain array, with NaN wherever a NumPy mask hides one."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], np.ma.MaskedArray):
        values = np.ma.asarray(values)
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "fiub":
        return np.ma.filled(values.astype(float), np.nan)
    return np.asarray(values)


def is_sample_array(data: Any) -> bool:
    """Whether `data` is one sample without names: y alone, or a (time, column) array of y, x1, x2 and so on."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], numbers.Real)
    return hasattr(data, "__array__") and (np.ndim(data) == 1 or (np.ndim(data) == 2 and len(data) >= data.shape[1]))


def as_frame(data: Any) -> pd.DataFrame:
    """Return one sample as a pandas frame."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame(name="y" if data.name is None else data.name)
    if isinstance(data, Mapping):
        shapes = {name: np.shape(values) for name, values in data.items()}
        if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
            raise InputError(f"The columns must be flat and of one length (a batch goes to fit_many); got {shapes}.")
        return pd.DataFrame(
            {name: values if isinstance(values, pd.Series) else unmasked(values) for name, values in data.items()}
        )
    if hasattr(data, "to_pandas"):
        return as_frame(data.to_pandas())
    if is_sample_array(data):
        is_masked_record = isinstance(data, np.ma.MaskedArray) and data.dtype.names
        array = data if is_masked_record else unmasked(data)
        names = None if array.dtype.names else ["y", *(f"x{i}" for i in range(1, array[:1].size))]
        return pd.DataFrame(array, columns=names)
    raise InputError(f"The data must be a data frame or a dict of columns; got {type(data).__name__}.")
