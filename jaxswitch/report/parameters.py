"""The names of parameters, and where each one's value is found."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from jaxswitch.estimation.lattice import Node
from jaxswitch.estimation.settings import Estimate
from jaxswitch.frames.design import Design
from jaxswitch.parts.natural import Natural
from jaxswitch.parts.regimes import Cuts, Latent


class Entry(NamedTuple):
    """One element of a `Natural`, or a `fixed` value that has no derivative."""

    name: str
    field: str = ""
    position: tuple[int, ...] = ()
    fixed: Any = None

    def read(self, natural: Natural | None) -> Any:
        return getattr(natural, self.field)[self.position] if self.field else self.fixed

    def slopes(self, jacobian: Natural) -> np.ndarray:
        return self.read(jacobian) if self.field else np.zeros(jacobian.variances.shape[1:])


def _by_regime(name: str, field: str, count: int, *position: int) -> list[Entry]:
    return [Entry(f"{name}[{j}]" if count > 1 else name, field, (j, *position)) for j in range(count)]


def _density(design: Design, node: Node) -> list[Entry]:
    mean, entries = node.like.mean, []
    for i, (column, switches) in enumerate(zip(design.regressors, mean.switches)):
        entries += _by_regime(column.name, "coefficients", mean.k if switches else 1, i)
    for lag in range(mean.memory):
        entries += _by_regime(f"error_ar({lag + 1})", "ar", len(mean.ar), lag)
    return entries + _by_regime("sigma2", "variances", len(node.like.family.log_sigma))


def _move(regimes: Latent, row: int, regime: int) -> str:
    return f"[{row}->{regime}]" if regimes.rows > 1 else f"[{regime}]"


def _of_row(regimes: Latent, row: int) -> str:
    return f"[from {row}]" if regimes.rows > 1 else ""


def _lines(design: Design, node: Node, row: int) -> list[Entry]:
    regimes = node.like.regimes
    assert isinstance(regimes, Latent)
    terms = list(enumerate(["Intercept", *(design.covariates[i].name for i in node.covariates)]))
    return [
        Entry(f"{regimes.link}{_move(regimes, row, regime)}.{term}", "line", (row, regime - 1, i))
        for regime in range(1, regimes.k)
        for i, term in terms[regimes.centre is not None :]
    ]


def _switching(design: Design, node: Node) -> list[Entry]:
    """The parameters of the regime's rule, away from any sharp limit."""
    regimes = node.like.regimes
    if isinstance(regimes, Cuts):
        return [] if regimes.known else _by_regime("threshold", "thresholds", regimes.k - 1)
    if regimes.uses_z:
        return [entry for row in range(regimes.rows) for entry in _lines(design, node, row)]
    # One probability in each row is implied by the others; it is never that of staying.
    last = regimes.k - 1
    implied = [0] if regimes.rows == 1 else [last] * last + [last - 1]
    moves = [(i, j) for i in range(regimes.rows) for j in range(regimes.k) if j != implied[i]]
    return [Entry(f"p{_move(regimes, i, j)}", "probabilities", (i, j)) for i, j in moves]


def as_threshold(node: Node, row: int) -> list[Entry]:
    """F(a + b z) restated as F((z - threshold) / sigma_z), where there are two regimes and one z."""
    regimes = node.like.regimes
    if not isinstance(regimes, Latent) or (regimes.k, len(node.covariates)) != (2, 1):
        return []
    fields = [("threshold", "thresholds"), ("sigma_z", "sigma_z")][regimes.centre is not None :]
    return [Entry(name + _of_row(regimes, row), field, (row,)) for name, field in fields]


def _with_thresholds(design: Design, node: Node) -> list[Entry]:
    restated = [entry for row in range(node.like.regimes.rows) for entry in as_threshold(node, row)]
    return _density(design, node) + _switching(design, node) + restated


def nameable(design: Design, node: Node) -> list[Entry]:
    """Every parameter that a restriction may name: also the implied probabilities, and the durations."""
    regimes, entries = node.like.regimes, _with_thresholds(design, node)
    if isinstance(regimes, Latent) and not regimes.uses_z:
        moves = itertools.product(range(regimes.rows), range(regimes.k))
        entries += [Entry(f"p{_move(regimes, *move)}", "probabilities", move) for move in moves]
        entries += _by_regime("duration", "durations", regimes.k)
    return list(dict.fromkeys(entries))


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


def _sharp(design: Design, node: Node, row: int, rule: SharpRule) -> list[Entry]:
    regimes = node.like.regimes
    assert isinstance(regimes, Latent)
    suffix, count = _of_row(regimes, row), len(rule.thresholds)
    if len(rule.regimes) == 1:
        return [Entry(f"p{_move(regimes, row, rule.regimes[0])}", fixed=1.0)]
    if rule.covariate is None:
        lines = _lines(design, node, row)
        entries = [Entry(e.name.replace(regimes.link, "boundary", 1), fixed=rule.line[e.position[1:]]) for e in lines]
    else:
        names = [entry.name + suffix for entry in _by_regime("threshold", "", count)]
        entries = [Entry(name, fixed=value) for name, value in zip(names, rule.thresholds) if regimes.centre is None]
    return [*entries, Entry(f"sigma_z{suffix}", fixed=0.0)]


def sharp_rules(node: Node, estimate: Estimate, z: np.ndarray) -> dict[int, SharpRule]:
    if not node.kind.endswith("(z)"):
        return {}
    assert estimate.natural is not None
    return {int(row): sharp_rule(np.asarray(estimate.natural.line)[row], z) for row in np.flatnonzero(estimate.sharp)}


def of_fit(design: Design, node: Node, estimate: Estimate, z: np.ndarray) -> list[Entry]:
    """A row at its sharp limit is given by its thresholds and sigma_z = 0, not by infinite slopes."""
    if not (rules := sharp_rules(node, estimate, z)):
        return _density(design, node) + _switching(design, node)
    rows = range(node.like.regimes.rows)
    by_row = [_sharp(design, node, row, rules[row]) if row in rules else _lines(design, node, row) for row in rows]
    return _density(design, node) + list(itertools.chain(*by_row))


def of_batch(design: Design, node: Node, estimate: Estimate) -> dict[str, np.ndarray]:
    """Columns with one value a sample. At a sharp limit the slopes are missing and sigma_z is 0."""
    entries = _with_thresholds(design, node)
    at_limit = {"line": np.nan, "sigma_z": 0.0}
    return {
        entry.name: np.where(estimate.sharp[entry.position[0]], at_limit[entry.field], entry.read(estimate.natural))
        if entry.field in at_limit
        else entry.read(estimate.natural)
        for entry in entries
    }
