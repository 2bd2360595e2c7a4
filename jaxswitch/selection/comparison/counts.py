"""The adjustments made before any test of a discrete response: for overdispersion and for missing lags.

Either would otherwise pass for switching, since regimes too spread the counts and make neighbours alike.
"""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np

from jaxswitch.api.model import Model
from jaxswitch.data.formula import parse_terms
from jaxswitch.data.table import DataTable
from jaxswitch.data.terms import Term
from jaxswitch.errors import InputError
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.selection.comparison.adjusting import bics_of, estimates_of
from jaxswitch.selection.comparison.lags import MoreLags
from jaxswitch.selection.comparison.lattice import Models

_OVERDISPERSED = {"poisson": "negative binomial", "binomial": "beta-binomial"}
_PLAIN = {wide: plain for plain, wide in _OVERDISPERSED.items()}
# Overdispersion that is too weak to be significant by itself can still tip a test, so this likelihood ratio is low.
_NOTABLE_RATIO = 1.0
_MOST_LAGS = 3


class AdjustedCounts(NamedTuple):
    """The models and the sample after adjustment, as in `Adjusted`."""

    models: Models
    problem: Problem
    added: MoreLags
    wanted: MoreLags
    widened: bool  # whether every model was given a dispersion
    unmet_dispersion: float  # the fall in the linear model's BIC from a dispersion that `adjust=False` forbids
    judged_in: str
    variance_bics: dict[str, float]  # of that model, with and without a dispersion
    set_aside: np.ndarray = np.zeros(0, int)


def _problem(models: list[Model], table: DataTable) -> Problem:
    return Problem(models, shared_design(models, table))


def _bics(models: list[Model], table: DataTable) -> np.ndarray:
    problem = _problem(models, table)
    return bics_of(problem, estimates_of(problem))


def _in_family(model: Model, family: str) -> Model:
    return dataclasses.replace(model, family=family)


def _lag_terms(model: Model, count: int) -> tuple[Term, ...]:
    """The response's first lags, on about the scale of the link."""
    (response,), trials = model.terms.responses, model.family_terms[0].code if model.family_terms else model.trials
    if model.family in ("poisson", "negative binomial"):
        value = f"log({response.code} + 1)"
    else:
        value = response.code if trials in (None, 1) else f"I({response.code} / {trials})"
    return tuple(parse_terms(f"lag({value}, {lag + 1})")[0] for lag in range(count))


def _missing_lags(models: Models, table: DataTable) -> MoreLags:
    """The lags that most lower the linear model's BIC, if it then also beats the switching models without them."""
    linear, best = models["none"], MoreLags()
    responses = {name.casefold() for name, _ in linear.terms.responses[0].reads}
    if any(lag and name.casefold() in responses for term in linear.terms.regressors for name, lag in term.reads):
        return best
    with contextlib.suppress(InputError):  # too few rows, or gaps that a lag cannot step over
        for count in range(1, _MOST_LAGS + 1):
            lags = MoreLags(_lag_terms(linear, count), gain=1.0)
            without, with_lags = _bics([linear, lags.added_to(models)["none"]], table)
            if without - with_lags <= best.gain:
                break
            best = lags._replace(gain=float(without - with_lags))
    if not best.gain:
        return best
    rivals = [models[name] for name in ("none", "markov", "threshold", "break") if name in models]
    longer = [model for name, model in best.added_to(models).items() if name in ("none", "markov", "threshold")]
    return best if _bics(rivals + longer, table).argmin() >= len(rivals) else MoreLags()


def adjusted_counts(models: Models, table: DataTable, adjust: bool) -> AdjustedCounts:
    """Give every model a dispersion and lags if the linear one needs them. Without `adjust`, only find that out."""
    linear = models["none"]
    plain = _PLAIN.get(linear.family, linear.family)
    wide = None if plain == "binomial" and linear.trials in (None, 1) else _OVERDISPERSED.get(plain)
    gain, widened = 0.0, False
    if wide and linear.family == plain:
        gain = -float(np.diff(_bics([linear, _in_family(linear, wide)], table))[0])
        widened = adjust and bool(gain + np.log(_problem([linear], table).nobs) > _NOTABLE_RATIO)
    if wide and widened:
        models = {name: _in_family(model, wide) for name, model in models.items()}
    lags = MoreLags() if linear.has_custom_family else _missing_lags(models, table)
    added, wanted = (lags, MoreLags()) if adjust else (MoreLags(), lags)
    models = added.added_to(models)
    problem = _problem([*models.values()], table)

    bics = dict(zip(models, bics_of(problem, estimates_of(problem))))
    best = min(bics, key=bics.__getitem__)
    variance_bics = {"no overdispersion": bics[best]}
    if wide and models[best].variance == "common":
        other = _in_family(models[best], plain if models[best].family == wide else wide)
        rival = Problem([other], problem.design)
        by_family = {models[best].family: bics[best], other.family: bics_of(rival, estimates_of(rival))[0]}
        variance_bics = {"no overdispersion": by_family[plain], "overdispersion": by_family[wide]}
    elif wide:
        variance_bics = {"overdispersion": bics[best]}
    return AdjustedCounts(models, problem, added, wanted, widened, 0.0 if adjust else gain, best, variance_bics)
