"""The progress bar."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from jaxswitch.errors import true_or_false

T = TypeVar("T")


def progress_bar(total: int, unit: str, wanted: bool) -> tqdm:
    """Shown only on a terminal, and removed when done."""
    return tqdm(
        total=total, unit=unit, disable=None if true_or_false("progress", wanted) and total else True, leave=False
    )


def counted(parts: Iterable[T], bar: tqdm, size: Callable[[T], int]) -> Iterator[T]:
    """Each part moves the bar on by its `size`."""
    for part in parts:
        bar.update(size(part))
        yield part
