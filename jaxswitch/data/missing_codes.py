"""Numbers such as -999 that stand for a missing value."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_CODE = re.compile(r"9+\.?9+|(1|9\.9+|9\.96921|3\.40282)e\+[23]\d")  # nines, and the fill values of climate files


def codes_to_nan(values: Any, codes: Sequence[float]) -> Any:
    """Replace these codes by NaN. The match is approximate, since a file may have stored them in single precision."""
    is_code = np.isclose(np.asarray(values)[:, None], codes, rtol=1e-7, atol=0).any(1)
    return np.where(is_code, np.nan, values)


def _looks_like_code(value: float) -> bool:
    size = abs(value)
    return bool(_CODE.fullmatch(f"{size:.6g}") or (size > 1e5 and _CODE.fullmatch(f"{size:.0f}")))


def may_hold_code(values: Any) -> bool:
    """A screen that reads only the extremes of a NumPy or JAX array. Where it is false, `missing_code` finds none."""
    extremes = [float(values.min()), float(values.max())] if values.size else []
    # A gap hides the extremes, and JAX in single precision may round those of eight digits.
    return any(not abs(value) < 1e7 or _looks_like_code(value) for value in extremes)


def missing_code(values: np.ndarray) -> float | None:
    """Return the lowest or highest value if it looks like a code, as -999 and 1e20 do, and lies far from the rest."""
    extremes = [extreme.reduce(values, axis=None, initial=np.nan) for extreme in (np.fmin, np.fmax)]
    suspects = [value for value in extremes if _looks_like_code(value)]
    if not suspects:
        return None
    distinct = np.unique(values[np.isfinite(values)]).tolist()
    low = next((value for value in distinct if not _looks_like_code(value)), np.nan)
    high = next((value for value in reversed(distinct) if not _looks_like_code(value)), np.nan)
    # Prices and counts do end in nines, so a code above the rest must lie much further out than one below.
    return next((value for value in suspects if max(2 * (low - value), (value - high) / 3) > high - low), None)
