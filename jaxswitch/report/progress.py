"""The progress bar, and the line that shows compilation."""

import contextlib
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from jaxswitch.core.runtime.compilation import while_compiling
from jaxswitch.errors import true_or_false

T = TypeVar("T")


class _CompileLine:
    """A line on the terminal that counts the programs compiled so far. It is there only while one is being compiled."""

    def __init__(self) -> None:
        self._lock, self._began = threading.Lock(), time.monotonic()
        self._running, self._ready, self._line = 0, 0, None

    def _update(self, running: int, ready: int) -> None:
        with self._lock:
            self._running, self._ready = self._running + running, self._ready + ready
            if self._line is None:
                self._line = tqdm(bar_format="{desc}", disable=None, leave=False)
            seconds = time.monotonic() - self._began
            self._line.set_description_str(f"Compiling for a first run: {self._ready} ready after {seconds:.0f} s")
            if not self._running:
                self._line.close()
                self._line = None

    @contextlib.contextmanager
    def __call__(self) -> Generator[None]:
        self._update(1, 0)
        try:
            yield
        finally:
            self._update(-1, 1)


@contextlib.contextmanager
def compile_progress(wanted: bool) -> Generator[None]:
    """Show on a terminal when this code waits for the compiler. Nested uses share one count."""
    is_new = true_or_false("progress", wanted) and not isinstance(while_compiling.get(), _CompileLine)
    token = while_compiling.set(_CompileLine() if is_new else while_compiling.get())
    try:
        yield
    finally:
        while_compiling.reset(token)


@contextlib.contextmanager
def progress_bar(total: int, unit: str, wanted: bool) -> Generator[tqdm]:
    """A progress bar that is shown only on a terminal, and is removed when it finishes."""
    with compile_progress(wanted):
        disable = None if wanted and total else True  # None: only on a terminal
        with tqdm(total=total, unit=unit, disable=disable, leave=False) as bar:
            yield bar


def with_progress(parts: Iterable[T], bar: tqdm, size: Callable[[T], int]) -> Iterator[T]:
    """Yield the parts, and advance the bar by the `size` of each."""
    for part in parts:
        bar.update(size(part))
        yield part
