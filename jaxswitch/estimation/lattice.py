"""Which models contain which, and fitting several so that each starts from those inside it."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np

from jaxswitch.estimation.fit import Submodel, fit_block
from jaxswitch.estimation.settings import Estimate, Options, settings_for
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.batching import in_parallel
from jaxswitch.numerics.multistart import SAME_OPTIMUM
from jaxswitch.parts import blank
from jaxswitch.parts.regimes import Cuts, Latent, Regimes
from jaxswitch.parts.sample import Reads, Sample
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
    """A model's shape, and the columns of a shared z and x that it reads."""

    like: Switching
    covariates: tuple[int, ...]
    regressors: tuple[int, ...]

    @property
    def kind(self) -> str:
        return kind_of(self.like.regimes)

    @property
    def known(self) -> Any:
        """The thresholds that are given rather than estimated, if any."""
        regimes = self.like.regimes
        return (regimes.thresholds if regimes.known else None) if isinstance(regimes, Cuts) else regimes.centre

    @property
    def reads(self) -> Reads:
        return Reads(self.regressors, self.covariates)

    def own(self, columns: Sample | Feedback) -> Any:
        """A sample or feedback with only this model's columns."""
        return columns._replace(**self.reads.of(columns.x, columns.z, int(isinstance(columns, Sample))))

    def with_regimes(self, regimes: Regimes) -> "Node":
        like = Switching(regimes, self.like.mean, self.like.family)
        return Node(like, self.covariates * regimes.uses_z, self.regressors)

    def batched(self, samples: int) -> Switching:
        return jax.tree.map(lambda a: a[..., None] * np.ones(samples), self.like)


def nests(smaller: Node, larger: Node) -> bool:
    """Whether every distribution of `smaller` is one of `larger`, or a limit of them."""
    a, b = smaller.like, larger.like
    if (smaller.regressors, a.mean.memory) != (larger.regressors, b.mean.memory):
        return False
    if smaller.kind == "none":
        return True
    same_link = isinstance(a.regimes, Cuts) or a.regimes.link == getattr(b.regimes, "link", None)
    free = larger.known is None or smaller.known is larger.known
    return (
        smaller.kind in (larger.kind, *CONTAINS[larger.kind])
        and a.k <= b.k
        and same_link
        and (free or (smaller.known is not None and bool(np.isin(smaller.known, larger.known).all())))
        and set(smaller.covariates) <= set(larger.covariates)
        and all(np.less_equal(a.mean.switches, b.mean.switches))
        and (len(a.mean.ar) > 1) <= (len(b.mean.ar) > 1)
        and a.family.switches <= b.family.switches
    )


def seeds(smaller: Node, larger: Node) -> bool:
    """Whether the fit of `smaller` is a start for `larger`: as it is, or with a regime split in two."""
    latent = smaller.kind == larger.kind and isinstance(larger.like.regimes, Latent)
    return smaller.kind != "none" and larger.like.k - smaller.like.k in (0, latent) and nests(smaller, larger)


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


def with_foundations(nodes: Sequence[Node]) -> list[Node]:
    """`nodes`, smallest first, with each one's missing foundations put in before it."""
    complete = list(nodes)
    for extra in itertools.chain(*map(foundations, nodes)):
        if not any(nests(extra, node) and nests(node, extra) for node in complete):
            complete.insert(next(i for i, node in enumerate(complete) if seeds(extra, node)), extra)
    return complete


def placement(smaller: Node, larger: Node) -> tuple[int, ...]:
    """Where each covariate of `smaller` is among those of `larger`."""
    return tuple(map(larger.covariates.index, smaller.covariates))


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
        inside = [i for i in range(position) if seeds(nodes[i], node)]
        inside = [i for i in inside if not any(j > i and seeds(nodes[i], nodes[j]) for j in inside)]
        submodels = tuple(Submodel(estimates[i], placement(nodes[i], node)) for i in inside)
        like = node.batched(len(wanted))
        estimates.append(_search(like, node.own(sample), wanted, seed, length, options, submodels))
    return estimates


def fit_node(node: Node, sample: Sample, wanted: Array, seed: Array, length: int, options: Options) -> Estimate:
    return fit_nodes([*foundations(node), node], sample, wanted, seed, length, options)[-1]
