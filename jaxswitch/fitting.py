"""Run the estimator on one sample."""

import contextlib
import operator
import threading
import time
import warnings
from typing import Any

import numpy as np

from jaxswitch.errors import FitWarning
from jaxswitch.estimation.decoding import decode
from jaxswitch.estimation.derivatives import derivatives
from jaxswitch.estimation.lattice import fit_from, fit_node
from jaxswitch.estimation.settings import Estimate, Options, Tier
from jaxswitch.frames.design import Design
from jaxswitch.model import Model
from jaxswitch.numerics.batching import in_parallel
from jaxswitch.numerics.vectors import lane
from jaxswitch.problem import (
    Problem,
    checked_seed,
    options_of,
    refuse_failed,
)
from jaxswitch.report.bounds import FAR_HIGHER, unbounded_thresholds
from jaxswitch.report.notes import warnings_of
from jaxswitch.results import Fit


def _is_invented(problem: Problem, estimate: Estimate) -> bool:
    """Whether the likelihood wants a regime for a few extreme rows, and was refused it.

    The optima that remain then split the ordinary rows only to make room for those.
    """
    like = problem.nodes[0].like
    refused = like.regimes.hidden and not like.held and estimate.highest > estimate.loglik + FAR_HIGHER
    return bool(refused and estimate.tier > Tier.EQUAL_REGIMES and len(problem.deciding.rows))


def _with_equal_regimes(problem: Problem, searched: Estimate, options: Options) -> Estimate:
    node, rest = problem.nodes[0], (np.zeros(1, np.uint32), problem.length, options)
    linear = fit_node(node.linear, problem.block, np.ones(1, bool), *rest)
    # A search that is not wanted returns the linear fit that it would fall back on.
    equal = lane(fit_from(node, [(node.linear, linear)], problem.block, np.zeros(1, bool), *rest), 0)
    return equal._replace(starts=searched.starts, highest=searched.highest)


def estimate_of(problem: Problem, seed: int, *search: Any) -> Estimate:
    """Of a problem's one model. `search` is the starts, method and steps."""
    options, seeds = options_of(problem.models, "single", *search), np.full(1, checked_seed(seed), np.uint32)
    estimate = lane(fit_node(problem.nodes[0], problem.block, np.ones(1, bool), seeds, problem.length, options), 0)
    refuse_failed(problem.models[0], estimate)
    return _with_equal_regimes(problem, estimate, options) if _is_invented(problem, estimate) else estimate


def _load_for_summary(problem: Problem) -> None:
    def prepare(turn: int, program: Any, *arguments: Any) -> None:
        time.sleep(0.05 * turn)  # the longest to compile go first, and that is the estimator
        with contextlib.suppress(Exception):  # the summary will meet any fault again
            program.prepare(*arguments)

    node, ratio = problem.nodes[0], problem.variance_ratio
    threading.Thread(target=prepare, args=(1, derivatives, node.batched(1), node.own(problem.block), ratio)).start()
    threading.Thread(target=prepare, args=(2, decode, node.like, node.own(problem.sample))).start()


def fit_one(model: Model, design: Design, seed: int, *search: Any, summarised: bool = False) -> Fit:
    """If it is to be `summarised`, those programs are compiled meanwhile."""
    problem = Problem([model], design)
    if summarised:
        _load_for_summary(problem)
    if model.kind == "threshold":  # its search takes one core, and the other looks beyond the trimmed range
        searches = [(estimate_of, problem, seed, *search), (unbounded_thresholds, problem, 0)]
        estimate, unbounded = in_parallel(operator.call, iter(searches))
    else:
        estimate, unbounded = estimate_of(problem, seed, *search), None
    fit = Fit(problem, 0, estimate, seed=seed)
    fit.unbounded = unbounded
    for doubt in warnings_of(fit):
        warnings.warn(doubt, FitWarning, stacklevel=3)
    return fit
