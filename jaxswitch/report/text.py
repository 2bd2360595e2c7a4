"""Small pieces of wording that reports share."""

import html
import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxswitch.data.periods import label
from jaxswitch.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from jaxswitch.core.inference.covariance import Covariance


class Text(str):
    """A string that a prompt shows as it would print, and a notebook or report as `html`."""

    html: str

    def __new__(cls, text: str, markup: str | None = None) -> "Text":
        self = super().__new__(cls, text)
        self.html = markup or "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())
        return self

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # The classes keep dollar signs in names from being typeset.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'


class Picture(NamedTuple):
    """A figure for a report. `draw` takes its axes: one, or two rows of them if there are several `panels`."""

    title: str
    draw: Callable[[Any], Any]
    height: float = 3.6
    panels: int = 1


class Summarised:
    """A result that shows itself as its summary."""

    def summary(self) -> Text:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _pictures(self) -> Iterator[Picture]:
        """Those that a report shows."""
        if plot := getattr(self, "plot", None):
            yield Picture("", plot)

    def _report(self, **options: Any) -> Iterator[str | Picture]:
        """The body of a report, as HTML and pictures. `options` go to the summary."""
        yield self.summary(**options).html
        yield from self._pictures()


def lines(parts: Iterable[str], between: str = "\n") -> Text:
    """Without the empty parts."""
    kept = [part if isinstance(part, Text) else Text(part) for part in parts if part]
    return Text(between.join(kept), "\n".join(part.html for part in kept))


def sections(parts: Iterable[str]) -> Text:
    return lines(parts, "\n\n")


def listed(words: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def some_of(words: Sequence[str], most: int) -> str:
    return listed(words if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1} more"])


def covariance_in_words(cov: "Covariance") -> str:
    words = {
        "hessian": "exact Hessian",
        "opg": "outer product of scores",
        "sandwich": "sandwich",
        "hc1": "HC1",
        "hac": "Newey-West",
    }
    return words[cov.kind] + f", {cov.lags} lags" * (cov.lags is not None)


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str], text_columns: int = 1) -> Text:
    """Cells arrive as text. The first `text_columns` are aligned left, and the rest right."""
    from tabulate import tabulate

    alignment = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    rows = list(rows)

    def marked(cells: Sequence[Any], tag: str) -> str:
        each = (f'<{tag} style="text-align: {side}">{html.escape(c)}</{tag}>' for c, side in zip(cells, alignment))
        return f"<tr>{''.join(each)}</tr>"

    markup = (
        f"<table><thead>{marked(headers, 'th')}</thead><tbody>{''.join(marked(r, 'td') for r in rows)}</tbody></table>"
    )
    return Text(tabulate(rows, headers, disable_numparse=True, colalign=alignment if rows else None), markup)


def frame_table(frame: "pd.DataFrame", digits: int = 5) -> Text:
    """With its index. Numbers have `digits` significant figures, and p-values three decimals."""

    def cell(value: Any, head: str) -> str:
        if not isinstance(value, float):
            return label(value)
        chance = head.endswith((" p", "pvalue", "probability")) or head.startswith(("P(", "in "))
        return "-" if value != value else f"{value:.3f}" if chance else f"{value:#.{digits}g}".removesuffix(".")

    heads, levels = [str(name or "") for name in (*frame.index.names, *frame.columns)], frame.index.nlevels
    rows = ((*(row[0] if levels > 1 else row[:1]), *row[1:]) for row in frame.itertuples(name=None))
    return table(
        (list(map(cell, row, heads)) for row in rows),
        heads,
        levels + sum(1 for _ in itertools.takewhile(lambda kind: kind.kind == "O", frame.dtypes)),
    )


def position_of(name: str | None, names: Sequence[str], option: str) -> int:
    """The first, unless one is named."""
    if name is not None and name not in names:
        raise InputError(f"{option} must be one of {', '.join(map(repr, names))}; got {name!r}.")
    return 0 if name is None else names.index(name)


def paragraph(text: str, bullet: str = "") -> Text:
    indents: dict[str, Any] = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    return Text(textwrap.fill(text, 100, **indents, break_on_hyphens=False), f"<p>{html.escape(bullet + text)}</p>")
