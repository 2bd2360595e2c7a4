"""The checks that stand beside a verdict: could something other than switching explain it?"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxswitch.display.text import listed
from jaxswitch.estimation.decoding import residuals
from jaxswitch.estimation.lattice import fit_node
from jaxswitch.estimation.nodes import Node
from jaxswitch.frames.dates import label
from jaxswitch.inference import mimics
from jaxswitch.parts.blank import threshold
from jaxswitch.problem import options_of
from jaxswitch.results import Fit


@dataclass(frozen=True)
class Check:
    name: str
    flagged: bool
    finding: str
    overrules: bool = False  # whether the verdict may not claim switching


def _bic(loglik: float, parameters: int, rows: int) -> float:
    return parameters * np.log(rows) - 2 * loglik


def _against(rival: mimics.Rival, fits: Mapping[str, Fit]) -> tuple[bool, str]:
    """Whether a rival beats the linear model and every switching one, and the figures in words."""
    linear = fits["none"]
    problem = linear.problem
    rows = rival.rows[problem.used]
    own = _bic(rival.loglik, linear.nparams + rival.added, rows.sum())
    others = {kind: _bic(float(fit.decoded.terms[rows].sum()), fit.nparams, rows.sum()) for kind, fit in fits.items()}
    best = min(value for kind, value in others.items() if kind != "none")
    return bool(own <= best and own < others["none"]), f"BIC {own:.1f}, against {best:.1f} for the best switching model"


def _lags(fits: Mapping[str, Fit]) -> Check:
    linear = fits["none"]
    problem, sample = linear.problem, linear.sample
    used = problem.feedback.x.any(axis=(0, *range(2, problem.feedback.x.ndim)))
    present = int(np.flatnonzero(np.append(True, used)).max())
    y = np.where(problem.arrays.observed, np.reshape(sample.y, (problem.length, -1)), np.nan)
    if (rival := mimics.more_lags(y, np.asarray(sample.x), present, problem.skip)) is None:
        return Check("lags", False, "Too few rows to try more lags.")
    wins, figures = _against(rival, fits)
    response = listed([column.name for column in problem.design.responses])
    if wins:
        finding = f"A linear model with more lags of {response} explains the data as well ({figures}): add lags."
    else:
        finding = f"More lags of {response} are no better an explanation ({figures}; their p = {rival.pvalue:.3f})."
    return Check("lags", wins, finding, overrules=wins)


def _shocks(linear: Fit) -> tuple[np.ndarray, np.ndarray, float]:
    """The (time, response) shocks, the mask and the log-likelihood."""
    sample = linear.node.own(linear.problem.sample)
    return np.reshape(residuals(linear.core, sample).shocks, (len(sample.y), -1)), sample.mask, linear.loglike


def _tails(fits: Mapping[str, Fit]) -> Check:
    rival, df = mimics.fat_tails(*_shocks(fits["none"]))
    wins, figures = _against(rival, fits)
    lead = f"with {df:.1f} degrees of freedom explain the data as well" if wins else "are no better an explanation"
    return Check("tails", wins, f"Fat-tailed (Student t) errors {lead} ({figures}).", wins and _mean_only(fits))


def _mean_only(fits: Mapping[str, Fit]) -> bool:
    """Where variances switch, volatility and fat tails are what was asked about, not a disguise."""
    return fits["markov"].model.variance == "common"


def _arch(fits: Mapping[str, Fit]) -> Check:
    rival = mimics.arch(*_shocks(fits["none"]))
    wins, figures = _against(rival, fits)
    lead = "explain the data as well" if wins else "are no better an explanation"
    finding = f"GARCH errors in a linear model {lead} ({figures}; ARCH test p = {rival.pvalue:.3f})."
    return Check("arch", wins, finding, overrules=wins and _mean_only(fits))


def _break(fits: Mapping[str, Fit]) -> Check:
    markov, linear = fits["markov"], fits["none"]
    problem, like = markov.problem, markov.node.like
    node = Node(like.replace(regimes=threshold(like.k)), (0,), markov.node.regressors)
    block = problem.block._replace(z=np.arange(float(len(problem.block.y)))[:, None, None])
    options = options_of([markov.model], "single")._replace(trim=min(0.15, 0.5 / like.k))
    found = fit_node(node, block, np.ones(1, bool), np.zeros(1, np.uint32), problem.length, options)
    assert found.natural is not None and found.natural.thresholds is not None
    if not found.converged[0]:
        return Check("break", False, "Too few rows to try a break.")
    rival = mimics.Rival(
        np.asarray(problem.sample.mask) > 0, float(found.loglik[0]), node.like.free - linear.nparams, np.nan
    )
    wins, figures = _against(rival, fits)
    rows = problem.index[np.asarray(found.natural.thresholds[:, 0], int) - problem.skip]
    after = " and ".join(map(label, rows))
    lead = "explains the data as well" if wins else "is no better an explanation"
    return Check("break", wins, f"A lasting break after {after} {lead} ({figures}).")


def _unit_root(fits: Mapping[str, Fit]) -> Check:
    responses = fits["none"].responses.dropna()
    (statistic, stands), name = max((mimics.near_unit_root(y.to_numpy()), name) for name, y in responses.items())
    finding = f"A unit root in {name} is {'not ' * stands}rejected (Dickey-Fuller {statistic:.2f})"
    return Check(
        "unit root", stands, finding + (f": slow drift can pass for regimes, so try diff({name})." if stands else ".")
    )


def run_checks(fits: Mapping[str, Fit]) -> list[Check]:
    return [check(fits) for check in (_lags, _arch, _tails, _break, _unit_root)]
