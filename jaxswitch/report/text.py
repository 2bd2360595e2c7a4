"""Small pieces of wording that reports share."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jaxswitch.model import Model

if TYPE_CHECKING:
    from jaxswitch.inference.covariance import Covariance

NAMES = {
    "none": "no switching",
    "independent": "independent",
    "markov": "Markov",
    "threshold": "threshold",
    "independent(z)": "independent(z)",
    "markov(z)": "Markov(z)",
}


class Text(str):
    """A string that a prompt or a notebook shows as it would print."""

    def __repr__(self) -> str:
        return str(self)


def listed(words: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def covariance_in_words(cov: "Covariance") -> str:
    words = {"hessian": "exact Hessian", "opg": "outer product of scores", "sandwich": "sandwich", "hac": "Newey-West"}
    return words[cov.kind] + f", {cov.lags} lags" * (cov.lags is not None)


def describe(model: Model, with_formula: bool = False) -> str:
    mechanism, details = model.mechanism, []
    if mechanism is not None:
        details.append(f"{model.k} regimes")
        if mechanism.z is not None:
            details.append(f"z = {', '.join(term.name for term in mechanism.covariates)}")
            details += [mechanism.link] if hasattr(mechanism, "link") else []
        if mechanism.known is not None:
            details.append(f"at {', '.join(f'{value:g}' for value in mechanism.known)}")
        if model.switching != "all":
            details.append(f"switching {listed(sorted(model.switching_terms)) or 'no coefficient'}")
        details += ["switching variance"] * (model.variance == "switching")
    details += [f"AR({model.error_ar}) errors"] * (model.error_ar > 0)
    return ", ".join([*[model.formula] * with_formula, NAMES[model.kind], *details])


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str], text_columns: int = 1) -> str:
    """Cells arrive as text. The first `text_columns` are aligned left, and the rest right."""
    from tabulate import tabulate

    alignment = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(list(rows), headers, disable_numparse=True, colalign=alignment)


def paragraph(text: str, bullet: str = "") -> str:
    return textwrap.fill(text, 100, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False)


def label(index_value: Any) -> str:
    """A date without its midnight."""
    return str(index_value).removesuffix(" 00:00:00")
