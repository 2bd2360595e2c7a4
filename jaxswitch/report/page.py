"""Any result as one HTML page that needs no other file."""

import base64
import functools
import html
import io
import os
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxswitch.api.fit import Fit
from jaxswitch.bayes.splines import SplinePosterior
from jaxswitch.data.writing import writable, write_text
from jaxswitch.errors import InputError
from jaxswitch.estimation.tables import table
from jaxswitch.forecasting.backtests.accuracy import Backtest
from jaxswitch.inference.results import Choice, TestResult, Tests
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report.text import Summarised, paragraph
from jaxswitch.selection.choose import Ranking
from jaxswitch.selection.result import Comparison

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


def _picture(title: str, draw: Callable[[Any], Any], height: float = 3.6, panels: int = 1) -> str:
    """On a figure of its own, so that pyplot and the user's figures are left alone."""
    figure, buffer = Figure((9.5, height), layout="constrained"), io.BytesIO()
    draw(figure.subplots() if panels == 1 else figure.subplots(2, panels // 2))
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    title, data = html.escape(title), base64.b64encode(buffer.getvalue()).decode()
    return f'<figure><figcaption>{title}</figcaption><img alt="{title}" src="data:image/png;base64,{data}"></figure>'


def _of_fit(fit: Fit) -> Iterator[str]:
    yield _picture("The series" + ", shaded by regime" * (fit.model.k > 1), fit.plot)
    if fit.core.regimes.is_latent:
        yield _picture("Regime probabilities", fit.plot_probabilities, 2.8)
    if fit.model.kind == "threshold" and fit.spec.known is None:
        for which in range(fit.model.k - 1):
            yield _picture(f"Threshold {which} and its confidence set", fit.threshold_set(which=which).plot)
    elif fit.spec.covariates or fit.core.regimes.ages > 1:
        yield _picture("What moves the regime", fit.plot_transition)
    for name in fit.responses if fit.model.family_has("cdf") else ():
        yield _picture(f"Quantile residuals of {name}", functools.partial(fit.plot_residuals, response=name), 6, 4)


def _of_test(name: str, test: TestResult) -> Iterator[str]:
    if not np.ndim(test.statistic) and np.isfinite(test.simulated).any():
        yield _picture(f"{name}: the statistic and its simulated null", test.plot, 3)


def _of_comparison(result: Comparison) -> Iterator[str]:
    why = paragraph(result.explanation).html
    yield f'<div class="verdict"><h2>Verdict: {html.escape(result.verdict)}</h2>{why}</div>'
    yield _picture("The models, and the tests between them", result.plot, 5.5)
    yield result.summary().html
    yield "<h2>Estimates</h2>" + table({NAMES[kind]: fit for kind, fit in result.fits.items()}).to_html()
    for kind in result.candidates:
        yield f"<h2>{html.escape(NAMES[kind])}</h2>" + result.fits[kind].summary().html
        yield from _of_fit(result.fits[kind])


def _parts(result: Any, options: dict[str, Any]) -> Iterator[str]:
    if isinstance(result, Comparison):
        yield from _of_comparison(result)
        return
    yield result.summary(**options).html
    if isinstance(result, Fit | Ranking):
        yield from _of_fit(result if isinstance(result, Fit) else result.best)
    elif isinstance(result, Tests | Choice | TestResult):
        tests = {result.name: result} if isinstance(result, TestResult) else getattr(result, "tests", result)
        yield from (part for name, test in tests.items() for part in _of_test(name, test))
    elif isinstance(result, SplinePosterior):
        for name in result.inclusion.index[result.inclusion >= 0.5]:
            yield _picture(f"The effect of {name}", functools.partial(result.plot, variable=name))
    elif hasattr(result, "plot"):
        names = list(getattr(result, "history", []))
        for draw in [functools.partial(result.plot, response=name) for name in names] or [result.plot]:
            yield _picture("", draw)
    if isinstance(result, Backtest):
        yield _picture("Where the outcomes fell in their forecasts", result.plot_pit, 4.5)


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
        *_parts(result, options),
        f"<footer>{html.escape(made)}</footer></body></html>\n",
    ]
    write_text(path, "\n".join(page))
