"""The progress bar."""

from tqdm import tqdm


def progress_bar(total: int, unit: str, wanted: bool) -> tqdm:
    """Shown only on a terminal, and removed when done."""
    return tqdm(total=total, unit=unit, disable=None if wanted and total else True, leave=False)
