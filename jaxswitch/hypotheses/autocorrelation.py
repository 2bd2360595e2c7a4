"""Which tests must allow for autocorrelated errors, and the fits that estimate those."""

from typing import Any

import numpy as np

from jaxswitch.estimation.nodes import Node
from jaxswitch.frames.terms import reach
from jaxswitch.inference.bootstrap import Bootstrap
from jaxswitch.inference.sieve import Sieve, moves_slowly, residuals_of, sieve_of
from jaxswitch.numerics.resident import Resident, resident
from jaxswitch.numerics.runtime import compiled
from jaxswitch.numerics.vectors import lane
from jaxswitch.parts import blank
from jaxswitch.problem import Problem, options_of

# A study's samples stay on the device. For any other, compiling this arithmetic would take far longer than doing it.
_ON_DEVICE: tuple[Any, ...] = compiled(moves_slowly), resident(residuals_of), compiled(sieve_of)
_ON_HOST: tuple[Any, ...] = moves_slowly, compiled(residuals_of), sieve_of


def sieve_for(problem: Problem, draws: str | None, null: Node, alternative: Node) -> Sieve | None:
    """The errors' autoregression, where the alternative's z is time or another slowly moving outside series.

    The user's own choice of `draws` has none, nor has a model with error_ar, or one without residuals.
    """
    design, like, block = problem.design, alternative.like, problem.block
    if draws or problem.skip or not like.resamples or alternative.kind not in ("threshold", "smooth"):
        return None
    reads = {i: {name for name, _ in reach(design.covariates[i].expression)} for i in alternative.covariates}
    if not (outside := [i for i, names in reads.items() if names.isdisjoint(design.response_variables)]):
        return None
    is_slow, residuals, sieve = _ON_DEVICE if isinstance(block.z, Resident) else _ON_HOST
    if not is_slow(z := block.z.take(np.array(outside), 1), block.mask).any():
        return None
    nodes = [
        node.with_regimes(blank.threshold(node.like.k, len(node.covariates))) if node.kind == "smooth" else node
        for node in (null, alternative)
    ]
    fitter = Bootstrap(nodes, block, problem.length, options_of(problem.models, "batch"), 0, 0)
    added = max(like.k - null.like.k, 1), sum(like.mean.switches)

    def of_block(own: np.ndarray, _: np.ndarray) -> list[Sieve]:
        own = own if block.mask.shape[1] > 1 else own[:1]  # a block repeats a lone sample
        models = tuple(lane(fitter.observed[fitter.place(node)].model, own) for node in nodes)
        samples = tuple(node.own(lane(block, own)) for node in nodes)
        return [sieve(*residuals(models, samples), *lane((z, block.mask), own), *added)]

    return fitter.each_block(of_block)[0]
