"""A fit's equations as text."""

import numpy as np

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.data.periods import label
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.report.text import paragraph


def _sum(coefficients: Array, names: list[str]) -> str:
    """As in "+ 0.5 - 1.2 x", without the terms that are zero."""
    terms = [
        f"{'-' if value < 0 else '+'} {abs(value):.4g}" + ("" if name == "Intercept" else f" {name}")
        for value, name in zip(coefficients, names)
        if value
    ]
    return " ".join(terms)


def _tidy(text: str) -> str:
    """A sum without its leading plus sign."""
    text = text.strip().removeprefix("+ ")
    return "-" + text[2:] if text.startswith("- ") else text or "0"


def _condition(fit: FittedModel, regime: int) -> str:
    """When an observed regime holds, in brackets."""
    if not fit.core.regimes.is_observed:
        return ""
    if fit.threshold_variable == "time":
        dates = fit.problem.times[fit.most_likely == regime]
        dates = dates.sort_values() if fit.problem.index.nlevels > 1 else dates
        return f" ({label(dates[0])} to {label(dates[-1])})"
    return f" ({fit.core.regimes.condition(regime, str(fit.threshold_variable))})"


def _equation(fit: FittedModel, regime: int, response: int) -> str:
    natural, design, family = fit.natural, fit.problem.design, fit.core.family
    name, regressors = design.responses[response].name, [design.regressors[i].name for i in fit.spec.regressors]
    coefficients = np.reshape(natural.coefficients, (fit.model.k, len(regressors), len(design.responses)))
    mean = _sum(coefficients[regime, :, response], regressors)
    if (error := family.error_term(natural, regime, response)) is None:
        return f"{name} ~ {family.in_words(_tidy(mean))}"
    if fit.model.effects:
        mean += " + effects"
    if not fit.model.error_ar:
        return f"{name} = {_tidy(f'{mean} + {error}')}"
    lagged = _sum(natural.ar[regime % len(natural.ar)], [f"u(t-{lag + 1})" for lag in range(fit.model.error_ar)])
    return f"{name} = {_tidy(f'{mean} + u')},  u = {_tidy(f'{lagged} + {error}')}"


def _weights(fit: FittedModel) -> list[str]:
    lines = fit.core.regimes.weight_equations(str(fit.threshold_variable), bool(fit.estimate.sharp[0]))
    if lines and fit.threshold_variable == "time":
        return [f"{line}, centred after {label(date)}" for line, date in zip(lines, fit.breaks)]
    return lines


def equations(fit: FittedModel) -> list[str]:
    """A line for each regime and response, and then for any weights that blend the regimes."""
    lines = []
    for regime in range(fit.model.k):
        head = f"Regime {regime}{_condition(fit, regime)}:  " if fit.model.k > 1 else ""
        for response in range(len(fit.problem.design.responses)):
            lines.append(paragraph(_equation(fit, regime, response), " " * len(head) if response else head))
    return lines + _weights(fit)
