"""Run the estimator on one sample."""

import warnings
from typing import Any

import numpy as np

from jaxswitch.errors import FitWarning
from jaxswitch.estimation.lattice import fit_node
from jaxswitch.estimation.settings import Estimate
from jaxswitch.frames.design import Design
from jaxswitch.model import Model
from jaxswitch.numerics.vectors import lane
from jaxswitch.problem import (
    Problem,
    checked_seed,
    options_of,
    refuse_failed,
)
from jaxswitch.report.notes import doubts
from jaxswitch.results import Fit


def estimate_of(problem: Problem, seed: int, *search: Any) -> Estimate:
    """Of a problem's one model. `search` is the starts, method and steps."""
    options, seeds = options_of(problem.models, "single", *search), np.full(1, checked_seed(seed), np.uint32)
    estimate = lane(fit_node(problem.nodes[0], problem.block, np.ones(1, bool), seeds, problem.length, options), 0)
    refuse_failed(problem.models[0], estimate)
    return estimate


def fit_one(model: Model, design: Design, seed: int, *search: Any) -> Fit:
    estimate = estimate_of(problem := Problem([model], design), seed, *search)
    for doubt in doubts(model, estimate):
        warnings.warn(doubt, FitWarning, stacklevel=3)
    return Fit(problem, 0, estimate, seed=seed)
