"""Any result as one HTML page that needs no other file."""

import base64
import html
import io
import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from matplotlib.figure import Figure

from jaxswitch.data.writing import writable, write_text
from jaxswitch.errors import InputError
from jaxswitch.report.text import Picture, Summarised

_NOTHING_RUNS = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; color: #1a1a1a }
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto; font-variant-numeric: tabular-nums }
th { border-bottom: 1px solid #444 } th, td { padding: 2px 10px; white-space: nowrap }
tbody tr:nth-child(even) { background: #f4f5f7 } p { margin: 0.5em 0; white-space: pre-wrap } img { max-width: 100% }
figure { margin: 1.5em 0 } figcaption { font-weight: 600 } h1, h2 { overflow-wrap: anywhere }
.verdict { background: #eef4fb; border-left: 4px solid #1f77b4; padding: 0.5em 1em }
footer { color: #555; margin-top: 3em }
"""


def _picture(title: str, draw: Callable[[Any], Any], height: float, panels: int) -> str:
    """On a figure of its own, so that pyplot and the user's figures are left alone."""
    figure, buffer = Figure((9.5, height), layout="constrained"), io.BytesIO()
    draw(figure.subplots() if panels == 1 else figure.subplots(2, panels // 2))
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    title, data = html.escape(title), base64.b64encode(buffer.getvalue()).decode()
    return f'<figure><figcaption>{title}</figcaption><img alt="{title}" src="data:image/png;base64,{data}"></figure>'


def write_report(
    result: Any, path: str | os.PathLike, *, title: str | None = None, seed: int | None = None, **options: Any
) -> None:
    """Write a result's verdict, tables and pictures to one .html file. `options` go to its summary.

    `seed` is printed where the result does not know its own.
    """
    path = writable(path, ".html", ".htm")
    if not isinstance(result, Summarised):
        raise InputError(f"A report is of a fit, comparison, test, forecast or the like; got {type(result).__name__}.")
    title, seed = html.escape(title or "jaxswitch report"), getattr(result, "seed", None) if seed is None else seed
    versions = [f"{name} {version(name)}" for name in ("jaxswitch", "jax", "numpy", "pandas")]
    made = ", ".join([*versions, f"Python {platform.python_version()}", *[f"seed {seed}"] * (seed is not None)])
    page = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_NOTHING_RUNS}">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>",
        *(_picture(*part) if isinstance(part, Picture) else part for part in result._report(**options)),
        f"<footer>{html.escape(made)}</footer></body></html>\n",
    ]
    write_text(path, "\n".join(page))
