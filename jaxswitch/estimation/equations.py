"""A fit's equations as text."""

import numpy as np

from jaxswitch.core.models.regimes.smooth import SmoothTransition
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.data.periods import label
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.report.text import paragraph


def _sum(coefficients: Array, names: list[str]) -> str:
    terms = [f"{value:+.4g}" + f" {name}" * (name != "Intercept") for value, name in zip(coefficients, names) if value]
    return " ".join(f"{term[0]} {term[1:]}" for term in terms)


def _tidy(text: str) -> str:
    text = text.strip().removeprefix("+ ")
    return "-" + text[2:] if text.startswith("- ") else text or "0"


def _condition(fit: FittedModel, regime: int) -> str:
    if not isinstance(fit.core.regimes, ThresholdRegimes):
        return ""
    if fit.threshold_variable == "time":
        dates = fit.most_likely.index[fit.most_likely == regime]
        return f" ({label(dates[0])} to {label(dates[-1])})"
    bounds = [f"{value:.6g}" for value in fit.core.regimes.thresholds]
    if regime == len(bounds):
        return f" ({fit.threshold_variable} > {bounds[-1]})"
    return f" ({f'{bounds[regime - 1]} < ' * (regime > 0)}{fit.threshold_variable} <= {bounds[regime]})"


def _equation(fit: FittedModel, regime: int, response: int) -> str:
    natural, design, k = fit.natural, fit.problem.design, fit.model.k
    name, names = design.responses[response].name, [design.regressors[i].name for i in fit.spec.regressors]
    mean = _sum(np.reshape(natural.coefficients, (k, len(names), len(design.responses)))[regime, :, response], names)
    if natural.variances is None:
        distribution = "Poisson(exp({}))" if fit.model.family_name == "Poisson" else fit.core.family.name + "({})"
        return f"{name} ~ {distribution.format(_tidy(mean))}"
    scale = np.sqrt(np.ravel(natural.variances[regime % len(natural.variances)])[response])
    error = f"+ {scale:.4g} {'e' if natural.df is None else 't'}" + str(response + 1) * (len(design.responses) > 1)
    if not (lags := [f"u(t-{lag + 1})" for lag in range(fit.model.error_ar)]):
        return f"{name} = {_tidy(f'{mean} {error}')}"
    return (
        f"{name} = {_tidy(f'{mean} + u')},  u = {_tidy(f'{_sum(natural.ar[regime % len(natural.ar)], lags)} {error}')}"
    )


def _weights(fit: FittedModel, rule: SmoothTransition) -> list[str]:
    lines, z = [], fit.threshold_variable
    for j, (gamma, centre) in enumerate(zip(np.exp(rule.log_gamma), rule.centres)):
        distance = f"({z} {_sum(-centre[None], ['Intercept'])})".replace(" )", ")")
        speed = "inf" if fit.estimate.sharp[0] else f"{gamma:.4g}"
        if rule.shape == "exponential":
            line = f"Weight of regime 1:  1 - exp(-{speed} {distance}^2)"
        elif rule.k == 2:
            line = f"Weight of regime 1:  1 / (1 + exp(-{speed} {distance}))"
        else:
            line = f"Weight of regime {j + 1} over that of regime {j}:  exp({speed} {distance})"
        lines.append(line + (f", centred after {label(fit.breaks[j])}" if z == "time" else ""))
    return lines


def equations(fit: FittedModel) -> list[str]:
    lines = []
    for regime in range(fit.model.k):
        head = f"Regime {regime}{_condition(fit, regime)}:  " if fit.model.k > 1 else ""
        for response in range(len(fit.problem.design.responses)):
            lines.append(paragraph(_equation(fit, regime, response), " " * len(head) if response else head))
    return lines + (_weights(fit, fit.core.regimes) if isinstance(fit.core.regimes, SmoothTransition) else [])
