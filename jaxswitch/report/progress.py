"""The progress bar."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from jaxswitch.errors import true_or_false

T = TypeVar("T")


def progress_bar(total: int, unit: str, wanted: bool) -> tqdm:
    """Return a progress bar that is shown only on a terminal, and is removed when it finishes."""
    shown = true_or_false("progress", wanted) and total
    return tqdm(total=total, unit=unit, disable=None if shown else True, leave=False)  # None: only on a terminal


def with_progress(parts: Iterable[T], bar: tqdm, size: Callable[[T], int]) -> Iterator[T]:
    """Yield the parts, and advance the bar by the `size` of each."""
    for part in parts:
        bar.update(size(part))
        yield part
