"""The building blocks of summaries: paragraphs, lists and tables, each as plain text and as HTML."""

import html
import itertools
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxswitch.data.periods import label
from jaxswitch.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from jaxswitch.core.inference.covariance import Covariance


class Text(str):
    """A string with an HTML form. A Python prompt shows it without quotes, and a notebook or report shows `html`."""

    html: str

    def __new__(cls, text: str, markup: str | None = None) -> "Text":
        self = super().__new__(cls, text)
        self.html = markup or "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())
        return self

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # These classes stop MathJax from reading dollar signs in variable names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'


class Picture(NamedTuple):
    """A figure for a report. `draw` receives one axes, or two rows of axes if there are several `panels`."""

    title: str
    draw: Callable[[Any], Any]
    height: float = 3.6  # in inches
    panels: int = 1


class Summarised:
    """The base class of results, which show their summary at a prompt, in a notebook and in a report."""

    def summary(self) -> Text:
        """Return a description of the result as printable text."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _pictures(self) -> Iterator[Picture]:
        """Yield the figures of a report. By default that is the result's `plot`, if it has one."""
        if plot := getattr(self, "plot", None):
            yield Picture("", plot)

    def _report(self, **options: Any) -> Iterator[str | Picture]:
        """Yield the body of a report, as HTML and figures. `options` are passed to `summary`."""
        yield self.summary(**options).html
        yield from self._pictures()


def lines(parts: Iterable[str], between: str = "\n") -> Text:
    """Join the parts that are not empty, one to a line by default."""
    kept = [part if isinstance(part, Text) else Text(part) for part in parts if part]
    return Text(between.join(kept), "\n".join(part.html for part in kept))


def sections(parts: Iterable[str]) -> Text:
    """Join the parts that are not empty, with a blank line between them."""
    return lines(parts, "\n\n")


def listed(words: Sequence[str], last: str = "and") -> str:
    """Join words as in a sentence: "a, b and c"."""
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def abbreviated_list(words: Sequence[str], most: int) -> str:
    """List the words in at most `most` items, of which the last counts any that are left out: "a, b and 3 more"."""
    return listed(words if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1} more"])


def covariance_in_words(cov: "Covariance") -> str:
    """Name a covariance estimator for the reader, with its number of lags if it has one."""
    words = {
        "hessian": "exact Hessian",
        "opg": "outer product of scores",
        "sandwich": "sandwich",
        "hc1": "HC1",
        "hac": "Newey-West",
        "cluster": "clustered by unit",
        "cluster(period)": "clustered by period",
    }
    return words[cov.kind] if cov.lags is None else f"{words[cov.kind]}, {cov.lags} lags"


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str], text_columns: int = 1) -> Text:
    """Lay out rows of strings as a table. The first `text_columns` columns are aligned left, and the rest right."""
    from tabulate import tabulate

    alignment = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    rows = list(rows)

    def html_row(cells: Sequence[Any], tag: str) -> str:
        tagged = (
            f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>' for cell, side in zip(cells, alignment)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(html_row(row, "td") for row in rows)
    markup = f"<table><thead>{html_row(headers, 'th')}</thead><tbody>{body}</tbody></table>"
    return Text(tabulate(rows, headers, disable_numparse=True, colalign=alignment if rows else None), markup)


def frame_table(frame: "pd.DataFrame", digits: int = 5) -> Text:
    """Lay out a frame and its index as a table.

    Numbers have `digits` significant figures. P-values and other probabilities, which are recognised by their column's
    name, have three decimals. NaN is shown as a dash.
    """

    def cell(value: Any, header: str) -> str:
        if not isinstance(value, float):
            return label(value)
        if math.isnan(value):
            return "-"
        is_probability = header.endswith((" p", "pvalue", "probability")) or header.startswith(("P(", "in "))
        return f"{value:.3f}" if is_probability else f"{value:#.{digits}g}".removesuffix(".")

    headers, levels = [str(name or "") for name in (*frame.index.names, *frame.columns)], frame.index.nlevels
    rows = []
    for key, *values in frame.itertuples(name=None):
        keys = key if levels > 1 else [key]
        rows.append(list(map(cell, [*keys, *values], headers)))
    leading_text = list(itertools.takewhile(lambda dtype: dtype.kind == "O", frame.dtypes))
    return table(rows, headers, levels + len(leading_text))


def position_of(name: str | None, names: Sequence[str], option: str) -> int:
    """Return the position of `name` in `names`, or 0 if it is None. An unknown name is an error in `option`."""
    if name is not None and name not in names:
        raise InputError(f"{option} must be one of {', '.join(map(repr, names))}; got {name!r}.")
    return 0 if name is None else names.index(name)


def paragraph(text: str, bullet: str = "") -> Text:
    """Wrap text at 100 columns, with later lines indented to clear the bullet."""
    indents: dict[str, Any] = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    return Text(textwrap.fill(text, 100, **indents, break_on_hyphens=False), f"<p>{html.escape(bullet + text)}</p>")
