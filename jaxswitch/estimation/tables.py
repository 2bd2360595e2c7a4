"""Regression tables that set fits side by side, as text, Markdown, LaTeX or HTML."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from jaxswitch.data.writing import writable, write_text
from jaxswitch.errors import InputError, true_or_false, whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report import latex, text

_STARS = ((0.01, "***"), (0.05, "**"), (0.1, "*"))


@dataclass(frozen=True, repr=False)
class Table(text.Summarised):
    """A formatted table of estimates, ready to print or to publish.

    Attributes:
        heads: The column headings.
        rows: The cells, all as strings. The first of each row is a name, and the others are formatted numbers.
        note: The paragraph below the table.
    """

    heads: list[str]
    rows: list[list[str]]
    note: str

    def summary(self) -> text.Text:
        """Return the table and its note as printable text, which a notebook shows as HTML."""
        return text.sections([text.table(self.rows, self.heads), text.paragraph(self.note)])

    def to_text(self) -> str:
        """Return the table and its note as plain text."""
        return str(self.summary())

    def to_html(self) -> str:
        """Return the table and its note as an HTML fragment."""
        return self.summary().html

    def _tabulated(self, heads: list[str], rows: list[list[str]], style: str) -> str:
        return tabulate(rows, heads, style, disable_numparse=True, colalign=["left", *["right"] * (len(heads) - 1)])

    def to_markdown(self) -> str:
        """Return a Markdown pipe table and its note, with special characters escaped."""

        def escaped(cell: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&$~#@^])", r"\\\1", " ".join(cell.split()))

        heads, *rows = ([*map(escaped, row)] for row in (self.heads, *self.rows))
        return f"{self._tabulated(heads, rows, 'pipe')}\n\n{escaped(self.note)}\n"

    def to_latex(self) -> str:
        """Return a LaTeX `tabular` and its note, which compile without extra packages."""

        def number(cell: str) -> str:
            with_minus = re.sub("^-(?=.)", "$-$", cell)
            # Stars take no width, so that the digits stay aligned.
            return re.sub(r"\*+", lambda stars: rf"\rlap{{$^{{{stars[0]}}}$}}", with_minus)

        heads = [*map(latex.escaped, self.heads)]
        rows = [[latex.escaped(row[0]), *map(number, row[1:])] for row in self.rows]
        return f"{self._tabulated(heads, rows, 'latex_raw')}\n\n{latex.escaped(self.note)}\n"

    def save(self, path: str | os.PathLike) -> None:
        """Write the table to a file.

        Args:
            path: The file, whose suffix chooses the format: .txt, .md, .tex or .html.
        """
        formats = {".txt": self.to_text, ".md": self.to_markdown, ".tex": self.to_latex, ".html": self.to_html}
        suffix, path = os.path.splitext(path)[1].lower(), writable(path, *formats)
        preamble = '<meta charset="utf-8">\n' if suffix == ".html" else ""
        write_text(path, preamble + formats[suffix]())


def _column(fit: FittedModel, cov: str | None, digits: int, stars: bool) -> dict[str, tuple[str, str]]:
    """Return the formatted estimate and standard error of each parameter, by name."""
    cells = {}
    for name, row in fit.to_frame(cov).iterrows():
        marks = next((marks for level, marks in _STARS if stars and row["pvalue"] <= level), "")
        value, error = (f"{number:#.{digits}g}".removesuffix(".") for number in (row["estimate"], row["se"]))
        if 10**digits <= abs(row["estimate"]) < 1e9:  # a whole number reads better than an exponent
            value = f"{row['estimate']:.0f}"
        cells[str(name)] = value + marks, f"({error})" if np.isfinite(row["se"]) else ""
    return cells


def _without_regime(name: str) -> str:
    return re.sub(r"\[\d+\]$", "", name)


def table(
    fits: FittedModel | Sequence[FittedModel] | Mapping[str, FittedModel],
    *,
    cov: str | None = None,
    digits: int = 3,
    stars: bool = True,
) -> Table:
    """Set fits side by side in a regression table, with standard errors below the estimates.

    Args:
        fits: One fit, a list of fits, or a dict of them whose keys become the column headings.
        cov: The covariance estimator for the standard errors, as in `Fit.standard_errors`.
        digits: The number of significant figures.
        stars: Whether to mark coefficients that differ from zero at 10%, 5% and 1%.

    Returns:
        A `Table` with a column for each fit. Its last rows are the sample size, log-likelihood, AIC and BIC.
    """
    given = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else [fits])
    if not given or not all(isinstance(fit, FittedModel) for fit in given):
        raise InputError("table takes a fit, or a list or dict of them.")
    stars = true_or_false("stars", stars)
    heads = list(map(str, fits)) if isinstance(fits, Mapping) else [NAMES[fit.model.kind] for fit in given]
    if len(set(heads)) < len(heads):
        heads = [f"({i}) {head}" for i, head in enumerate(heads, 1)]
    columns = [_column(fit, cov, whole_number("digits", digits, 1, 15), stars) for fit in given]
    names, rows = list(dict.fromkeys(name for column in columns for name in column)), []
    stems = [_without_regime(name) for name in names]
    for name in sorted(names, key=lambda name: stems.index(_without_regime(name))):  # keeps x, x[0] and x[1] together
        values, errors = zip(*(column.get(name, ("", "")) for column in columns))
        rows.append([name, *values])
        if any(errors):
            rows.append(["", *errors])
    rows.append(["Observations", *(f"{fit.nobs:.0f}" for fit in given)])
    for head, field in (("Log-likelihood", "loglike"), ("AIC", "aic"), ("BIC", "bic")):
        rows.append([head, *(f"{getattr(fit, field):.2f}" for fit in given)])

    kinds = dict.fromkeys(text.covariance_in_words(fit.problem.covariance(cov)) for fit in given)
    note = f"Standard errors ({'; '.join(kinds)}) are in parentheses."
    if stars:
        note += " Coefficients marked *, ** and *** differ from zero at 10%, 5% and 1%."
    if stars and any(fit.alike_regimes for fit in given):
        note += " Regimes that differ no more than chance allows get no marks."
    if not all(fit.responses.equals(given[0].responses) for fit in given):
        note += " The fits are to different samples, so their likelihoods and criteria cannot be compared."
    return Table(["", *heads], rows, note)
