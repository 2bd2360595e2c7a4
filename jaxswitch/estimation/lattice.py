"""Which models contain which, and fitting several so that each starts from those inside it."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np

from jaxswitch.estimation.fit import fit_block
from jaxswitch.estimation.settings import Estimate, Options, settings_for
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.batching import in_parallel
from jaxswitch.numerics.multistart import SAME_OPTIMUM
from jaxswitch.parts import blank
from jaxswitch.parts.regimes import Cuts, Latent, Regimes
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.simulate import Feedback
from jaxswitch.parts.switching import Switching

KINDS = ("none", "independent", "markov", "threshold", "independent(z)", "markov(z)")
CONTAINS = {
    "none": (),
    "independent": ("none",),
    "markov": ("none", "independent"),
    "threshold": ("none",),
    "independent(z)": ("none", "independent", "threshold"),
    "markov(z)": KINDS[:-1],
}


def kind_of(regimes: Regimes) -> str:
    if isinstance(regimes, Cuts):
        return "threshold" if regimes.k > 1 else "none"
    return ("markov" if regimes.rows > 1 else "independent") + "(z)" * regimes.uses_z


class Node(NamedTuple):
    """A model's shape, and the columns of a shared z that it reads."""

    like: Switching
    covariates: tuple[int, ...] = ()

    @property
    def kind(self) -> str:
        return kind_of(self.like.regimes)

    @property
    def known(self) -> Any:
        """The thresholds that are given rather than estimated, if any."""
        regimes = self.like.regimes
        return (regimes.thresholds if regimes.known else None) if isinstance(regimes, Cuts) else regimes.centre

    def own(self, columns: Sample | Feedback) -> Any:
        """A sample or feedback with only this model's columns of z."""
        axis = 1 if isinstance(columns, Sample) else 0
        return columns._replace(z=columns.z.take(np.array(self.covariates, int), axis=axis))

    def with_regimes(self, regimes: Regimes) -> "Node":
        return Node(Switching(regimes, self.like.mean, self.like.family), self.covariates * regimes.uses_z)


def nests(smaller: Node, larger: Node) -> bool:
    """Whether every distribution of `smaller` is one of `larger`, or a limit of them."""
    a, b = smaller.like, larger.like
    if smaller.kind == "none":
        return a.mean.memory == b.mean.memory
    same_link = isinstance(a.regimes, Cuts) or a.regimes.link == getattr(b.regimes, "link", None)
    same_point = larger.known is None or smaller.known is larger.known or np.array_equal(smaller.known, larger.known)
    return (
        smaller.kind in (larger.kind, *CONTAINS[larger.kind])
        and (a.k, a.mean.memory) == (b.k, b.mean.memory)
        and same_link
        and same_point
        and set(smaller.covariates) <= set(larger.covariates)
        and all(np.less_equal(a.mean.switches, b.mean.switches))
        and len(a.mean.ar) <= len(b.mean.ar)
        and len(a.family.log_sigma) <= len(b.family.log_sigma)
    )


def foundations(node: Node) -> list[Node]:
    """The submodels that a model with covariates always starts from, smallest first."""
    regimes, count = node.like.regimes, len(node.covariates)
    if not (isinstance(regimes, Latent) and regimes.uses_z):
        return []
    k, link, cuts = regimes.k, regimes.link, blank.threshold(regimes.k, count)
    if regimes.centre is not None:
        return [node.with_regimes(dataclasses.replace(cuts, thresholds=regimes.centre, known=True))]
    inside = [blank.independent(k, 0, link), blank.markov(k, 0, link), cuts, blank.independent(k, count, link)]
    return [node.with_regimes(r) for r in inside if kind_of(r) in CONTAINS[node.kind]]


def on_covariates(model: Switching, own: Sequence[int], target: Sequence[int]) -> Switching:
    """A model with one batch axis, rewritten to read a wider set of columns of z."""
    regimes = model.regimes
    if own and own != target:
        placement = np.equal.outer(target, own).astype(float)
        if isinstance(regimes, Cuts):
            regimes = dataclasses.replace(regimes, variable=placement @ regimes.variable)
        else:
            with_intercept = np.pad(placement, ((1, 0), (1, 0)))
            with_intercept[0, 0] = 1
            regimes = Latent(with_intercept @ np.asarray(regimes.line), None, regimes.link)
    return Switching(regimes, model.mean, model.family)


def _better(a: Estimate, b: Estimate) -> Estimate:
    """Merge two searches of the same samples."""
    same = (a.tier == b.tier) & ((a.loglik - b.loglik) ** 2 < SAME_OPTIMUM**2)
    first = (a.tier > b.tier) | ((a.tier == b.tier) & (a.loglik >= b.loglik))
    where = a.loglik.__array_namespace__().where
    best = jax.tree.map(lambda x, y: where(first, x, y), a, b)
    highest = where(a.highest > b.highest, a.highest, b.highest)
    return best._replace(
        starts=a.starts + b.starts, agreed=where(same, a.agreed + b.agreed, best.agreed), highest=highest
    )


def _search(
    like: Switching, sample: Sample, wanted: Array, seed: Array, length: int, options: Options, submodels: tuple
) -> Estimate:
    """A single fit searches in two independent halves, one to a core. A batch has samples to share out."""

    def half(seed: Array, starts: int | None) -> Estimate:
        return fit_block(
            like, sample, wanted, seed, settings_for(like, length, options._replace(starts=starts)), submodels
        )

    if options.effort != "single" or isinstance(like.regimes, Cuts) or options.starts == 1:
        return half(seed, options.starts)
    shares = (None, None) if options.starts is None else (options.starts - options.starts // 2, options.starts // 2)
    jobs = zip((seed, ~seed), shares)
    traced = isinstance(seed, jax.core.Tracer)
    return _better(*(itertools.starmap(half, jobs) if traced else in_parallel(half, jobs)))


def fit_nodes(
    nodes: Sequence[Node], sample: Sample, wanted: Array, seed: Array, length: int, options: Options
) -> list[Estimate]:
    """Fit each node to a block of samples. A node starts from the largest earlier ones that it contains."""
    estimates: list[Estimate] = []
    for position, node in enumerate(nodes):
        inside = [i for i in range(position) if nodes[i].kind != "none" and nests(nodes[i], node)]
        inside = [i for i in inside if not any(j > i and nests(nodes[i], nodes[j]) for j in inside)]
        submodels = tuple(
            estimates[i]._replace(model=on_covariates(estimates[i].model, nodes[i].covariates, node.covariates))
            for i in inside
        )
        like = jax.tree.map(lambda a: a[..., None] * np.ones(len(wanted)), node.like)
        estimates.append(_search(like, node.own(sample), wanted, seed, length, options, submodels))
    return estimates


def fit_node(node: Node, sample: Sample, wanted: Array, seed: Array, length: int, options: Options) -> Estimate:
    return fit_nodes([*foundations(node), node], sample, wanted, seed, length, options)[-1]
