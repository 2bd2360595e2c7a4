"""Run the estimator on one sample or on a batch."""

import warnings

import numpy as np

from jaxswitch.errors import FitWarning
from jaxswitch.estimation.lattice import fit_node
from jaxswitch.estimation.settings import Estimate
from jaxswitch.frames.design import Design
from jaxswitch.model import Model
from jaxswitch.numerics.batching import block_size, blocks, in_parallel
from jaxswitch.numerics.vectors import joined, lane
from jaxswitch.problem import (
    Problem,
    checked_arrays,
    checked_seed,
    node_of,
    options_of,
    padded,
    refuse_failed,
)
from jaxswitch.report.notes import doubts
from jaxswitch.report.progress import progress_bar
from jaxswitch.results import Fit, Fits


def fit_one(model: Model, design: Design, seed: int, starts: int | None, method: str) -> Fit:
    problem, options = Problem([model], design), options_of([model], "single", starts, method)
    seeds = np.full(1, checked_seed(seed), np.uint32)
    estimate = lane(fit_node(problem.nodes[0], problem.block, np.ones(1, bool), seeds, problem.length, options), 0)
    refuse_failed(model, estimate)
    for doubt in doubts(model, estimate):
        warnings.warn(doubt, FitWarning, stacklevel=3)
    return Fit(problem, 0, estimate)


def fit_batch(model: Model, design: Design, seed: int, starts: int | None, method: str, progress: bool) -> Fits:
    node, options, count = node_of(model, design), options_of([model], "batch", starts, method), design.table.samples
    size = block_size(max(design.table.length, 1), len(design.regressors) + 1, 64 if count <= 256 else 256)
    seeds = np.full(size, checked_seed(seed), np.uint32)

    def rows_of(samples: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return checked_arrays(design, [node], samples[wanted]).rows

    # Every sample is checked before any is fitted, so that bad input wastes no long run.
    rows = np.concatenate(list(in_parallel(rows_of, blocks(count, size))))
    length = int(rows.max())

    def fit_block(samples: np.ndarray, wanted: np.ndarray) -> Estimate:
        block = padded(design.arrays(samples), model.error_ar, length)
        return lane(fit_node(node, block, wanted, seeds, length, options), wanted)

    estimates = []
    with progress_bar(count, "fit", progress) as bar:
        for estimate in in_parallel(fit_block, blocks(count, size)):
            estimates.append(estimate)
            bar.update(len(estimate.loglik))
    return Fits(model, design, node, joined(estimates), rows - model.error_ar)
