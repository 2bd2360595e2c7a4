"""Fits side by side, as text, Markdown, LaTeX or HTML."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from jaxswitch.data.writing import writable, write_text
from jaxswitch.errors import InputError, true_or_false, whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.problem import checked_covariance
from jaxswitch.models.descriptions import NAMES
from jaxswitch.report import latex, text

_STARS = ((0.01, "***"), (0.05, "**"), (0.1, "*"))


@dataclass(frozen=True, repr=False)
class Table(text.Summarised):
    """Every cell is text. The first of each row is a name, and the others are numbers."""

    heads: list[str]
    rows: list[list[str]]
    note: str

    def summary(self) -> text.Text:
        return text.sections([text.table(self.rows, self.heads), text.paragraph(self.note)])

    def to_text(self) -> str:
        return str(self.summary())

    def to_html(self) -> str:
        return self.summary().html

    def _tabulated(self, heads: list[str], rows: list[list[str]], style: str) -> str:
        return tabulate(rows, heads, style, disable_numparse=True, colalign=["left", *["right"] * (len(heads) - 1)])

    def to_markdown(self) -> str:
        def escaped(cell: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&$~#@^])", r"\\\1", " ".join(cell.split()))

        heads, *rows = ([*map(escaped, row)] for row in (self.heads, *self.rows))
        return f"{self._tabulated(heads, rows, 'pipe')}\n\n{escaped(self.note)}\n"

    def to_latex(self) -> str:
        """A tabular that needs no package."""

        def number(cell: str) -> str:
            return re.sub(r"\*+", lambda stars: rf"\rlap{{$^{{{stars[0]}}}$}}", re.sub("^-(?=.)", "$-$", cell))

        heads = [*map(latex.escaped, self.heads)]
        rows = [[latex.escaped(row[0]), *map(number, row[1:])] for row in self.rows]
        return f"{self._tabulated(heads, rows, 'latex_raw')}\n\n{latex.escaped(self.note)}\n"

    def save(self, path: str | os.PathLike) -> None:
        """In the form that the name's ending says: .txt, .md, .tex or .html."""
        forms = {".txt": self.to_text, ".md": self.to_markdown, ".tex": self.to_latex, ".html": self.to_html}
        suffix, path = os.path.splitext(path)[1].lower(), writable(path, *forms)
        write_text(path, '<meta charset="utf-8">\n' * (suffix == ".html") + forms[suffix]())


def _column(fit: FittedModel, cov: str, digits: int, stars: bool) -> dict[str, tuple[str, str]]:
    cells = {}
    for name, row in fit.to_frame(cov).iterrows():
        marks = next((marks for level, marks in _STARS if stars and row["pvalue"] <= level), "")
        value, error = (f"{each:#.{digits}g}".removesuffix(".") for each in (row["estimate"], row["se"]))
        value = f"{row['estimate']:.0f}" if 10**digits <= abs(row["estimate"]) < 1e9 else value
        cells[str(name)] = value + marks, f"({error})" * bool(np.isfinite(row["se"]))
    return cells


def table(
    fits: FittedModel | Sequence[FittedModel] | Mapping[str, FittedModel],
    *,
    cov: str = "hessian",
    digits: int = 3,
    stars: bool = True,
) -> Table:
    """A column for each fit, with standard errors below the estimates. A dict names the columns."""
    given = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else [fits])
    if not given or not all(isinstance(fit, FittedModel) for fit in given):
        raise InputError("table takes a fit, or a list or dict of them.")
    stars = true_or_false("stars", stars)
    heads = list(map(str, fits)) if isinstance(fits, Mapping) else [NAMES[fit.model.kind] for fit in given]
    heads = heads if len(set(heads)) == len(heads) else [f"({i}) {head}" for i, head in enumerate(heads, 1)]
    columns = [_column(fit, cov, whole_number("digits", digits, 1, 15), stars) for fit in given]
    names, rows = list(dict.fromkeys(name for column in columns for name in column)), []
    stems = [re.sub(r"\[\d+\]$", "", name) for name in names]
    for _, name in sorted(zip(map(stems.index, stems), names), key=lambda pair: pair[0]):
        values, errors = zip(*(column.get(name, ("", "")) for column in columns))
        rows += [[name, *values], *[["", *errors]] * any(errors)]
    for head, field in (("Observations", "nobs"), ("Log-likelihood", "loglike"), ("AIC", "aic"), ("BIC", "bic")):
        rows.append([head, *(f"{getattr(fit, field):.{2 * (field != 'nobs')}f}" for fit in given)])
    note = f"Standard errors ({text.covariance_in_words(checked_covariance(cov))}) are in parentheses."
    note += " Coefficients marked *, ** and *** differ from zero at 10%, 5% and 1%." * stars
    if stars and any(fit.alike_regimes for fit in given):
        note += " Regimes that differ no more than chance allows get no marks."
    if not all(fit.responses.equals(given[0].responses) for fit in given):
        note += " The fits are to different samples, so their likelihoods and criteria cannot be compared."
    return Table(["", *heads], rows, note)
