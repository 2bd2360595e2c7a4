"""The names of parameters, and where each one's value is found."""

import collections
import itertools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.families.custom import CustomDensity
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.families.student import StudentT
from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.models.regimes.custom import CustomRegimes
from jaxswitch.core.models.regimes.latent.process import LatentRegimes
from jaxswitch.core.models.regimes.smooth import SmoothTransition
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.data.design import Design
from jaxswitch.errors import InputError


class Parameter(NamedTuple):
    """One element of a `Natural`, or a `fixed` value that has no derivative."""

    name: str
    field: str = ""
    position: tuple[int, ...] = ()
    fixed: Any = None

    def read(self, natural: Natural | None) -> Any:
        return getattr(natural, self.field)[self.position] if self.field else self.fixed

    def slopes(self, jacobian: Natural) -> np.ndarray:
        return self.read(jacobian) if self.field else np.zeros(jacobian.ar.shape[2:])


def _by_regime(name: str, field: str, count: int, *position: int) -> list[Parameter]:
    return [Parameter(f"{name}[{j}]" if count > 1 else name, field, (j, *position)) for j in range(count)]


def _equations(design: Design) -> list[tuple[str, tuple[int, ...]]]:
    """For each response, what its parameters' names start with, and its position."""
    return [(f"{y.name}.", (i,)) for i, y in enumerate(design.responses)] if len(design.responses) > 1 else [("", ())]


def coefficients(design: Design, spec: Specification) -> list[Parameter]:
    """A column that is named like another parameter, such as sigma2, stands in backticks."""
    mean, names = spec.template.mean, [design.regressors[column].name for column in spec.regressors]
    others = [entry.name for entry in (*_errors(design, spec), *_switching(design, spec), *_derived(spec))]

    def entries_of(name: str, i: int) -> list[Parameter]:
        count = mean.k if mean.switches[i] else 1
        return [
            e
            for prefix, place in _equations(design)
            for e in _by_regime(prefix + name, "coefficients", count, i, *place)
        ]

    plain = [entries_of(name, i) for i, name in enumerate(names)]
    counts = collections.Counter(entry.name for own in plain for entry in own)
    taken = {*others, *(name.rpartition("[")[0] for name in others if "[" in name and "->" not in name)}

    def clashes(entry: Parameter) -> bool:
        return counts[entry.name] > 1 or entry.name in taken or entry.name.rpartition("[")[0] in taken

    found = (
        entries_of(f"`{name}`", i) if any(map(clashes, own)) else own for i, (name, own) in enumerate(zip(names, plain))
    )
    return sorted(itertools.chain(*found), key=lambda entry: entry.position[2:])


def _errors(design: Design, spec: Specification) -> list[Parameter]:
    mean, family, entries = spec.template.mean, spec.template.family, []
    for lag in range(mean.memory):
        entries += _by_regime(f"error_ar({lag + 1})", "ar", len(mean.ar), lag)
    if isinstance(family, Gaussian):
        for prefix, place in _equations(design):
            entries += _by_regime(f"{prefix}sigma2", "variances", len(family.log_sigma), *place)
        for (i, first), (j, second) in itertools.combinations(enumerate(design.responses), 2):
            entries += _by_regime(f"cov({first.name}, {second.name})", "covariances", len(family.log_sigma), i, j)
    if isinstance(family, CustomDensity):
        for i, name in enumerate(family.blueprint.names):
            entries += _by_regime(f"family.{name}", "density", len(family.values), i)
    return entries + _by_regime("df", "df", isinstance(family, StudentT))


def _density(design: Design, spec: Specification) -> list[Parameter]:
    return coefficients(design, spec) + _errors(design, spec)


def _move(regimes: LatentRegimes, row: int, regime: int) -> str:
    return f"[{row}->{regime}]" if regimes.rows > 1 else f"[{regime}]"


def _of_row(regimes: LatentRegimes, row: int) -> str:
    return f"[from {row}]" if regimes.rows > 1 else ""


def lines(design: Design, spec: Specification, row: int) -> list[Parameter]:
    regimes = spec.template.regimes
    assert isinstance(regimes, LatentRegimes)
    terms = list(enumerate(["Intercept", *(design.covariates[i].name for i in spec.covariates)]))
    return [
        Parameter(f"{regimes.link}{_move(regimes, row, regime)}.{term}", "line", (row, regime - 1, i))
        for regime in np.flatnonzero(np.isnan(regimes.given[row]))[1:].tolist()
        for i, term in terms[regimes.centre is not None :]
    ]


def _probabilities(regimes: LatentRegimes) -> list[Parameter]:
    """One of each row's is implied. It is never a pinned one, nor that of staying if another will do."""
    entries, given = [], regimes.given.tolist()
    for i, row in enumerate(given):
        free = [j for j, value in enumerate(row) if math.isnan(value)]
        implied = free[:1] if len(given) == 1 else ([j for j in free if j != i] or free)[-1:]
        entries += [
            Parameter(f"p{_move(regimes, i, j)}", "probabilities", (i, j)) for j in range(len(row)) if j not in implied
        ]
    return entries


def _beside_rows(regimes: LatentRegimes) -> list[Parameter]:
    if type(regimes) is LatentRegimes and regimes.initial_logits is None:
        return []
    entries = [Parameter(f"stay[{j}].age", "ageing", (j,)) for j in range(regimes.k) if regimes.ages > 1]
    entries += _by_regime("rho", "correlation", not regimes.exogenous)
    return entries + _by_regime("initial", "initial", regimes.k * (regimes.initial_logits is not None))[1:]


def _switching(design: Design, spec: Specification) -> list[Parameter]:
    """The parameters of the regime's rule, away from any sharp limit."""
    regimes = spec.template.regimes
    if isinstance(regimes, ThresholdRegimes):
        return [] if regimes.known else _by_regime("threshold", "thresholds", regimes.k - 1)
    if isinstance(regimes, SmoothTransition):
        return _by_regime("gamma", "gamma", regimes.k - 1) + _by_regime("threshold", "thresholds", regimes.k - 1)
    if isinstance(regimes, CustomRegimes):
        return [Parameter(f"rule.{name}", "rule", (i,)) for i, name in enumerate(regimes.blueprint.names)]
    assert isinstance(regimes, LatentRegimes)
    if not regimes.uses_z and regimes.ages == 1:
        return _probabilities(regimes) + _beside_rows(regimes)
    return [*itertools.chain(*(lines(design, spec, row) for row in range(regimes.rows))), *_beside_rows(regimes)]


def estimated(design: Design, spec: Specification) -> list[Parameter]:
    return _density(design, spec) + _switching(design, spec)


def as_threshold(spec: Specification, row: int) -> list[Parameter]:
    """F(a + b z) restated as F((z - threshold) / sigma_z), where there are two regimes and one z."""
    regimes = spec.template.regimes
    if (
        not isinstance(regimes, LatentRegimes)
        or (regimes.k, len(spec.covariates)) != (2, 1)
        or regimes.fixed_probabilities
        or regimes.ages > 1
    ):
        return []
    fields = [("threshold", "thresholds"), ("sigma_z", "sigma_z")][regimes.centre is not None :]
    return [Parameter(name + _of_row(regimes, row), field, (row,)) for name, field in fields]


def with_thresholds(design: Design, spec: Specification) -> list[Parameter]:
    restated = [entry for row in range(spec.template.regimes.rows) for entry in as_threshold(spec, row)]
    return estimated(design, spec) + restated


def _derived(spec: Specification) -> list[Parameter]:
    """The thresholds of a line, the implied probabilities, and the durations."""
    regimes = spec.template.regimes
    entries = [entry for row in range(regimes.rows) for entry in as_threshold(spec, row)]
    if isinstance(regimes, LatentRegimes) and not regimes.uses_z:
        moves = itertools.product(range(regimes.rows), range(regimes.k))
        entries += [Parameter(f"p{_move(regimes, *move)}", "probabilities", move) for move in moves]
        entries += _by_regime("duration", "durations", regimes.k)
    return entries


def nameable(design: Design, spec: Specification) -> list[Parameter]:
    """Every parameter that a restriction may name."""
    return list(dict.fromkeys(estimated(design, spec) + _derived(spec)))


def named(name: str, entries: list[Parameter], option: str) -> list[Parameter]:
    """Without a regime, a name means every regime."""
    exact, loose = (re.escape(text) + r"(\[\d+\])?" for text in (name, name.replace(" ", "")))
    found = [entry for entry in entries if re.fullmatch(exact, entry.name)]
    if not (found := found or [entry for entry in entries if re.fullmatch(loose, entry.name.replace(" ", ""))]):
        raise InputError(f"{option} names {name!r}, but the parameters are {', '.join(e.name for e in entries)}.")
    return found


class SharpRule(NamedTuple):
    """A row at its sharp limit. If one z decides, `regimes` are entered in turn as it passes `thresholds`."""

    covariate: int | None
    regimes: list[int]
    thresholds: list[float]
    line: np.ndarray


def sharp_rule(line: np.ndarray, z: np.ndarray) -> SharpRule:
    """From one row's (regime - 1, 1 + covariate) coefficients."""
    line = np.pad(line, ((1, 0), (0, 0)))
    weight = np.abs(line[:, 1:]).max(0) * z.std(0)
    covariate = int(weight.argmax())
    chosen = (line[:, 0] + z[z[:, covariate].argsort()] @ line[:, 1:].T).argmax(1)
    regimes = [int(regime) for regime, _ in itertools.groupby(chosen)]
    if len(regimes) > 1 and (weight > 1e-9 * weight.max()).sum() > 1:
        return SharpRule(None, regimes, [], line[1:] / np.abs(line[:, 1 + covariate]).max())
    steps = np.diff(line[regimes], axis=0)
    return SharpRule(covariate, regimes, list(-steps[:, 0] / steps[:, 1 + covariate]), line[1:])


def _sharp(design: Design, spec: Specification, row: int, rule: SharpRule) -> list[Parameter]:
    regimes = spec.template.regimes
    assert isinstance(regimes, LatentRegimes)
    suffix, count = _of_row(regimes, row), len(rule.thresholds)
    if len(rule.regimes) == 1:
        return [Parameter(f"p{_move(regimes, row, rule.regimes[0])}", fixed=1.0)]
    if rule.covariate is None:
        coefficients = lines(design, spec, row)
        entries = [
            Parameter(e.name.replace(regimes.link, "boundary", 1), fixed=rule.line[e.position[1:]])
            for e in coefficients
        ]
    else:
        names = [entry.name + suffix for entry in _by_regime("threshold", "", count)]
        entries = [
            Parameter(name, fixed=value) for name, value in zip(names, rule.thresholds) if regimes.centre is None
        ]
    return [*entries, Parameter(f"sigma_z{suffix}", fixed=0.0)]


def sharp_rules(spec: Specification, estimate: Estimate, z: np.ndarray) -> dict[int, SharpRule]:
    if not spec.kind.endswith("(z)"):
        return {}
    assert estimate.natural is not None
    return {int(row): sharp_rule(np.asarray(estimate.natural.line)[row], z) for row in np.flatnonzero(estimate.sharp)}


def of_fit(design: Design, spec: Specification, estimate: Estimate, z: np.ndarray) -> list[Parameter]:
    """A row at its sharp limit is given by its thresholds and sigma_z = 0, not by infinite slopes."""
    if not (rules := sharp_rules(spec, estimate, z)):
        abrupt = spec.kind == "smooth" and estimate.sharp[0]
        return [
            Parameter(entry.name, fixed=np.inf if entry.field == "gamma" else entry.read(estimate.natural))
            if abrupt and entry.field in ("gamma", "thresholds")
            else entry
            for entry in estimated(design, spec)
        ]
    assert isinstance(spec.template.regimes, LatentRegimes)
    rows = range(spec.template.regimes.rows)
    by_row = [_sharp(design, spec, row, rules[row]) if row in rules else lines(design, spec, row) for row in rows]
    return [*_density(design, spec), *itertools.chain(*by_row), *_beside_rows(spec.template.regimes)]


def values_in_batch(entry: Parameter, estimate: Estimate) -> np.ndarray:
    """At a sharp limit the slopes are missing, sigma_z is 0 and gamma infinite."""
    values, at_limit = entry.read(estimate.natural), {"line": np.nan, "sigma_z": 0.0, "gamma": np.inf}
    if entry.field not in at_limit:
        return values
    return np.where(estimate.sharp[entry.position[0] % len(estimate.sharp)], at_limit[entry.field], values)
