"""Write any result as one self-contained HTML page."""

import base64
import html
import io
import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from matplotlib.figure import Figure

from jaxswitch import __version__
from jaxswitch.data.writing import writable, write_text
from jaxswitch.errors import InputError
from jaxswitch.report.text import Picture, Summarised

# The page may run no script and load nothing from elsewhere.
_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; color: #1a1a1a }
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto; font-variant-numeric: tabular-nums }
th { border-bottom: 1px solid #444 } th, td { padding: 2px 10px; white-space: nowrap }
tbody tr:nth-child(even) { background: #f4f5f7 } p { margin: 0.5em 0; white-space: pre-wrap } img { max-width: 100% }
figure { margin: 1.5em 0 } figcaption { font-weight: 600 } h1, h2 { overflow-wrap: anywhere }
.verdict { background: #eef4fb; border-left: 4px solid #1f77b4; padding: 0.5em 1em }
footer { color: #555; margin-top: 3em }
"""


def _figure_html(title: str, draw: Callable[[Any], Any], height: float, panels: int) -> str:
    """Draw a `Picture` as an embedded PNG, without pyplot, so that the user's open figures are not affected."""
    figure, buffer = Figure((9.5, height), layout="constrained"), io.BytesIO()
    draw(figure.subplots() if panels == 1 else figure.subplots(2, panels // 2))
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    title, data = html.escape(title), base64.b64encode(buffer.getvalue()).decode()
    return f'<figure><figcaption>{title}</figcaption><img alt="{title}" src="data:image/png;base64,{data}"></figure>'


def write_report(
    result: Any, path: str | os.PathLike, *, title: str | None = None, seed: int | None = None, **options: Any
) -> None:
    """Write a result's verdict, tables and plots to one self-contained HTML file.

    The footer gives the versions of Python and the packages, and the seed.

    Args:
        result: A fit, comparison, test, forecast or any other result that has a summary.
        path: The file to write, whose name ends in .html or .htm.
        title: The heading of the page. The default is "jaxswitch report".
        seed: The seed to print in the footer. The default is the result's seed, if it records one.
        **options: Arguments for the result's `summary`, such as `cov` for a fit.
    """
    path = writable(path, ".html", ".htm")
    if not isinstance(result, Summarised):
        raise InputError(f"A report is of a fit, comparison, test, forecast or the like; got {type(result).__name__}.")
    title = html.escape(title or "jaxswitch report")
    seed = getattr(result, "seed", None) if seed is None else seed
    footer = [f"jaxswitch {__version__}", *(f"{name} {version(name)}" for name in ("jax", "numpy", "pandas"))]
    footer.append(f"Python {platform.python_version()}")
    if seed is not None:
        footer.append(f"seed {seed}")
    page = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>",
        *(_figure_html(*part) if isinstance(part, Picture) else part for part in result._report(**options)),
        f"<footer>{html.escape(', '.join(footer))}</footer></body></html>\n",
    ]
    write_text(path, "\n".join(page))
