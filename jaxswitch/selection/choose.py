"""Rank candidate models by an information criterion, on one sample."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxswitch.api.fit import Fit
from jaxswitch.api.model import Model
from jaxswitch.core.estimation.settings import Status
from jaxswitch.data.formula import Formula, parse_terms
from jaxswitch.data.panel import one_sample
from jaxswitch.data.table import DataTable
from jaxswitch.data.terms import Lag, Term
from jaxswitch.data.weights import Dates, Weights, weighted
from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.estimation.fitting import estimate_single
from jaxswitch.estimation.notes import fit_warnings
from jaxswitch.estimation.options import checked_seed, estimator_options
from jaxswitch.estimation.panel import problem_of
from jaxswitch.estimation.problem import Problem, shared_design
from jaxswitch.models.descriptions import describe
from jaxswitch.models.mechanisms import MOST_REGIMES
from jaxswitch.report.progress import progress_bar
from jaxswitch.report.text import Picture, Summarised, Text, lines, paragraph, sections, table

MOST_CANDIDATES = 1000
Counts = int | Iterable[int] | None
Checked = tuple[dict[str, Problem], dict[str, str]]  # by name: the candidates' problems, and why the rest were refused


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Ranking(Summarised):
    """Candidate models, ranked by an information criterion on the same rows.

    Attributes:
        criterion: "aic", "bic" or "hq".
        table: A row for each candidate, from the best to the worst, with its log-likelihood, all three criteria
            and any warnings about its fit.
        fits: The fits, in the order of `table`.
        skipped: The reason for each candidate that was left out, by name.
    """

    criterion: str
    table: pd.DataFrame
    fits: list[Fit]
    skipped: dict[str, str]

    @property
    def best(self) -> Fit:
        """The fit with the lowest criterion."""
        return self.fits[0]

    @property
    def seed(self) -> int | None:
        """The seed of the fits' starting values."""
        return self.best.seed

    def summary(self) -> Text:
        """Tabulate the ranking, with any warnings and the candidates that were skipped.

        Returns:
            Text that shows as a table in a terminal or a notebook.
        """
        figures = ["loglike", "nparams", "aic", "bic", "hq"]
        cells = (
            [row.candidate, f"{row.loglike:.3f}", str(row.nparams), *(f"{row[name]:.2f}" for name in figures[2:])]
            for _, row in self.table.iterrows()
        )
        notes = [f"{row.candidate}: {row.notes}" for _, row in self.table.iterrows() if row.notes]
        notes += self.best.problem.extreme_rows_note + self.best.problem.omitted_rows_notes
        notes += [f"Skipped {name}: {reason}" for name, reason in self.skipped.items()]
        parts = [
            f"Ranked by {self.criterion.upper()} on {self.best.nobs} observations{self.best.problem.span}",
            table(cells, ["candidate", "log-likelihood", "parameters", "AIC", "BIC", "HQ"]),
            lines(paragraph(note, "* ") for note in notes),
            paragraph(describe(self.best.model, True), "Best: "),
        ]
        return sections(parts)

    def _pictures(self) -> Iterator[Picture]:
        return self.best._pictures()


def _with_lags(model: Model, counts: dict[str | None, int]) -> dict[str, Any]:
    """The fields of `model` that change when each variable gets lags 1 to its count in place of those it has.

    The key None stands for every response. The new lags switch if any of those that they replace did.
    """
    if not isinstance(model.formula, str):
        raise InputError("lags needs one formula for all regimes; pass a list of models to compare other lag orders.")
    (responses, regressors), switching = model.terms, set(model.switching_terms)
    for variable, count in counts.items():
        series = responses if variable is None else parse_terms(variable)
        expressions = [term.expression for term in series]
        old_lags = [t for t in regressors if isinstance(t.expression, Lag) and t.expression.of in expressions]
        new_lags = []
        if count:
            new_lags = [lag for term in series for lag in parse_terms(f"lags({term.code.strip('{}')}, {count})")]
        regressors = (*(term for term in regressors if term not in old_lags), *new_lags)
        if switched := {term.name for term in old_lags} & switching:
            switching = (switching - switched) | {term.name for term in new_lags}
    changes: dict[str, Any] = {"formula": str(Formula(responses, regressors))}
    if model.switching != "all":
        changes["switching"] = sorted(switching)
    return changes


def _delayed(z: Sequence[Term], delay: int) -> tuple[str, ...]:
    """The terms of z at lag `delay`, in place of any lag that they have."""
    series = (re.sub(r"^lag\((.*), \d+\)$", r"\1", term.code) for term in z)
    return tuple(dict.fromkeys(f"lag({code}, {delay})" if delay else code for code in series))


def _variant(model: Model, choice: dict[str, int]) -> Model:
    """The model with one combination of `k`, `lags`, `delay` and `error_ar`."""
    # The key "lags(x)" names the variable x, and a bare "lags" means the responses.
    lags = {name[len("lags(") : -1] or None: count for name, count in choice.items() if name.startswith("lags")}
    changes = _with_lags(model, lags) if lags else {}
    changes["error_ar"] = choice.get("error_ar", model.error_ar)
    mechanism = model.mechanism
    if mechanism is None or choice.get("k") == 1:
        return dataclasses.replace(
            model.without_switching(),
            **changes | {"switching": "all", "fixed": model.fixed if mechanism is None else None},
        )
    z = _delayed(mechanism.covariates, choice["delay"]) if "delay" in choice else mechanism.z
    return dataclasses.replace(
        model, mechanism=dataclasses.replace(mechanism, k=choice.get("k", model.k), z=z), **changes
    )


def _choices(model: Model, ranges: dict[str, list[int]]) -> Iterator[dict[str, int]]:
    """Yield each combination of the values in `ranges`, without the options that make no difference to it."""
    for values in itertools.product(*ranges.values()):
        choice = dict(zip(ranges, values))
        if model.mechanism is None and "k" in choice:
            choice["k"] = 1
        if choice.get("k") == 1 or model.mechanism is None or model.mechanism.z is None:
            choice.pop("delay", None)
        yield choice


def _name(model: Model, choice: dict[str, int], models: Sequence[Model]) -> str:
    """A candidate's name: its options, and as much of its model's description as tells it from the other models."""
    words = [f"{option}={value}" for option, value in choice.items()]
    if len(models) > 1 or not words:
        model = model.without_switching() if choice.get("k") == 1 else model
        text = describe(model, len({other.title for other in models}) > 1)
        words.insert(0, re.sub(r", \d+ regimes", "", text) if "k" in choice else text)
    return ", ".join(words)


def _ranges(models: Sequence[Model], **given: Counts) -> dict[str, list[int]]:
    """Check the values to try for each option, and return them as lists. Options that are None are left out."""
    ranges = {}
    for name, values in given.items():
        if values is not None:
            values = itertools.islice(values, MOST_CANDIDATES + 1) if isinstance(values, Iterable) else [values]
            least, most = (1, MOST_REGIMES) if name == "k" else (0, 1000)
            ranges[name] = [whole_number(name, value, least, most) for value in values]
    if not 0 < (count := len(models) * math.prod(map(len, ranges.values()))) <= MOST_CANDIDATES:
        raise InputError(f"There are {count:,} candidates, and choose takes 1 to {MOST_CANDIDATES:,}.")
    if "delay" in ranges and not any(model.mechanism and model.mechanism.z for model in models):
        raise InputError('delay is the lag of z, so the model needs one, as in Threshold(z="lag(y, 1)").')
    if max(ranges.get("k", [1])) > 1 and not any(model.mechanism for model in models):
        raise InputError("k above 1 needs a model with a mechanism, such as Markov().")
    return ranges


def _build_problems(models: dict[str, Model], build: Callable[[Model], Problem]) -> Checked:
    """Build each model's problem, or record why the data do not allow it."""
    problems, refused = {}, {}
    for name, model in models.items():
        try:
            problems[name] = build(model)
        except InputError as error:
            refused[name] = str(error)
    return problems, refused


def _on_common_rows(models: dict[str, Model], frame: DataTable) -> Checked:
    if not models:
        return {}, {}
    design, skip = shared_design([*models.values()], frame), max(model.presample for model in models.values())
    return _build_problems(models, lambda model: problem_of([model], design, skip))


def _problems(candidates: dict[str, Model], frame: DataTable) -> Checked:
    """Build the candidates' problems on the rows that all of them can use."""
    with contextlib.suppress(InputError):
        problems, refused = _on_common_rows(candidates, frame)
        if not refused:
            return problems, refused
    # A candidate that is too large for the data by itself must not shorten the others' sample.
    alone, refused_alone = _build_problems(candidates, lambda model: problem_of([model], shared_design([model], frame)))
    problems, refused = _on_common_rows({name: candidates[name] for name in alone}, frame)
    return problems, refused_alone | refused


def choose(
    models: Model | Sequence[Model],
    data: Any,
    *,
    k: Counts = None,
    lags: Counts | Mapping[str, Counts] = None,
    delay: Counts = None,
    error_ar: Counts = None,
    criterion: Literal["aic", "bic", "hq"] = "bic",
    seed: int = 0,
    starts: int | None = None,
    by: str | None = None,
    dates: str | None = None,
    exclude: Dates = None,
    weights: Weights = None,
    progress: bool = True,
) -> Ranking:
    """Fit each model with every combination of the values given, on the rows that all can use, and rank the fits.

    Each of `k`, `lags`, `delay` and `error_ar` takes one number or several. If it is left out, each model keeps
    what it has. There may be at most 1,000 candidates.

    Args:
        models: A `Model`, or a list of them with any mechanisms and formulas.
        data: One sample, as a data frame or a dict of columns.
        k: The numbers of regimes; 1 is no switching.
        lags: The numbers of lags of the response, in place of those in the formula. A dict gives them for each
            variable.
        delay: The lags of z, in place of the one that it has.
        error_ar: The orders of autoregressive errors.
        criterion: Akaike's ("aic"), the Bayesian ("bic"), or Hannan and Quinn's ("hq").
        seed: The seed of the starting values.
        starts: A fixed number of starting values. By default more are tried while they disagree.
        by: For a panel, the column that holds the units.
        dates: The name of the column of dates, or how they are written, as for `read`.
        exclude: Dates to set aside, also where they serve as lags.
        weights: A weight for each row, which divides its error variance, or the name of a column of them.
        progress: Whether to show a progress bar.

    Returns:
        A `Ranking`. A candidate that cannot be fitted is listed in its `skipped`, with the reason.

    References:
        Akaike (1974), "A new look at the statistical model identification", IEEE Transactions on Automatic Control.
        Schwarz (1978), "Estimating the dimension of a model", Annals of Statistics.
        Hannan and Quinn (1979), "The determination of the order of an autoregression", Journal of the Royal
        Statistical Society B.
    """
    models = list(models) if isinstance(models, Sequence) else [models]
    criterion = one_of("criterion", criterion, ("aic", "bic", "hq"))
    if not all(isinstance(model, Model) for model in models):
        raise InputError("choose takes a Model, or a list of them, and then the data.")
    counts: Any = (
        {f"lags({name})": orders for name, orders in lags.items()} if isinstance(lags, Mapping) else {"lags": lags}
    )
    ranges = _ranges(models, k=k, **counts, delay=delay, error_ar=error_ar)
    frame = weighted(one_sample(data, dates, by), exclude, weights)
    # A fault in what all candidates share is an error, not a reason to skip each.
    checked_seed(seed)
    estimator_options(models, "single", starts)
    shared_design(models, frame)
    if isinstance(lags, Mapping):
        for name in lags:
            shared_design([Model(f"{name} ~ 1")], frame)

    candidates: dict[str, tuple[Model, dict[str, int]]] = {}
    base_models: dict[str, Model] = {}
    skipped: dict[str, str] = {}
    for number, model in enumerate(models, 1):
        for choice in _choices(model, ranges):
            name = _name(model, choice, models)
            if name in candidates and model is not base_models[name] and choice.get("k") != 1:
                name += f" (model {number})"
            base_models[name] = model
            try:
                candidates[name] = _variant(model, choice), choice
            except InputError as error:
                skipped[name] = str(error)
    problems, refused = _problems({name: model for name, (model, _) in candidates.items()}, frame)
    rows, fits, skipped = [], [], skipped | refused
    with progress_bar(len(problems), "fit", progress) as bar:
        for name, problem in problems.items():
            bar.update()
            model, choice = candidates[name]
            try:
                fit = Fit(problem, 0, estimate_single(problem, seed, starts), seed=seed)
            except InputError as error:
                skipped[name] = str(error)
                continue
            notes = " ".join(fit_warnings(model, fit.estimate))
            if fit.estimate.status <= Status.EQUAL_REGIMES:
                skipped[name] = notes
                continue
            figures = {field: getattr(fit, field) for field in ("loglike", "nparams", "aic", "bic", "hq")}
            rows.append({"candidate": name, **dict.fromkeys(ranges), **choice, **figures, "notes": notes})
            fits.append(fit)
    if not fits:
        name, reason = next(iter(skipped.items()))
        raise InputError(f"No candidate can be fitted. For {name}: {reason}")
    order = np.argsort([row[criterion] for row in rows], kind="stable")
    columns = {name: [rows[i][name] for i in order] for name in rows[0]}
    ranked = pd.DataFrame(columns | {name: pd.array(columns[name], "Int64") for name in ranges})
    return Ranking(criterion, ranked, [fits[i] for i in order], skipped)
