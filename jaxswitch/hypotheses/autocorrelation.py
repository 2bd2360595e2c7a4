"""Which tests must allow for autocorrelated errors, and the fits that estimate those."""

import numpy as np

from jaxswitch.estimation.nodes import Node
from jaxswitch.frames.terms import reach
from jaxswitch.inference.bootstrap import Bootstrap
from jaxswitch.inference.sieve import Sieve, moves_slowly, sieve_of
from jaxswitch.numerics.resident import Resident
from jaxswitch.numerics.runtime import compiled
from jaxswitch.numerics.vectors import lane
from jaxswitch.parts import blank
from jaxswitch.problem import Problem, options_of

_moves_slowly = compiled(moves_slowly)


def sieve_for(problem: Problem, draws: str | None, null: Node, alternative: Node) -> Sieve | None:
    """The errors' autoregression, where the alternative's z is time or another slowly moving outside series.

    The user's own choice of draws has none, nor has a model with error_ar, or one without residuals.
    """
    design, like = problem.design, alternative.like
    outside = [
        i
        for i in alternative.covariates
        if design.response_variables.isdisjoint(dict(reach(design.covariates[i].expression)))
    ]
    if draws or problem.skip or not (outside and like.resamples and alternative.kind in ("threshold", "smooth")):
        return None
    on_device = isinstance(problem.block.z, Resident)
    if not (_moves_slowly if on_device else moves_slowly)(
        problem.block.z.take(np.array(outside), 1), problem.block.mask
    ).any():
        return None
    nodes = [
        node.with_regimes(blank.threshold(node.like.k, len(node.covariates))) if node.kind == "smooth" else node
        for node in (null, alternative)
    ]
    fitter = Bootstrap(nodes, problem.block, problem.length, options_of(problem.models, "batch"), 0, 0)

    def of_block(own: np.ndarray, _: np.ndarray) -> list[Sieve]:
        models = (lane(fitter.observed[fitter.place(node)].model, own) for node in nodes)
        return [sieve_of(*models, tuple(node.own(lane(problem.block, own)) for node in nodes))]

    return fitter.each_block(of_block)[0]
