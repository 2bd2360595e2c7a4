"""Fitting several models so that each starts from those inside it."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import numpy as np

from jaxswitch.estimation.fit import Submodel, fit_block
from jaxswitch.estimation.nodes import Node, nests, placement
from jaxswitch.estimation.ordering import names_regimes
from jaxswitch.estimation.settings import Estimate, Options, settings_for
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.batching import in_parallel
from jaxswitch.numerics.multistart import SAME_OPTIMUM
from jaxswitch.parts import blank
from jaxswitch.parts.cuts import Cuts
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.latent import Latent
from jaxswitch.parts.part import Rule
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching
from jaxswitch.parts.transition import Transition

Inside = Sequence[tuple[Node, Estimate]]  # fitted models that a larger one contains


def _needs_linear_fit(like: Switching) -> bool:
    """To start from, or to fall back on. For one normal response that is least squares, and known."""
    if like.k == 1 or (like.held and (like.holds(like.mean) or like.holds(like.family))):  # a method is slow to get
        return False
    if isinstance(like.regimes, Cuts):
        return not like.family.has_information
    return type(like.family) is not Gaussian or bool(like.mean.responses)


def seeds(smaller: Node, larger: Node) -> bool:
    """Whether the fit of `smaller` is a point of `larger` to start from: as it is, or with a regime split in two."""
    a, b = smaller.like, larger.like
    if type(a.family) is not type(b.family) or (isinstance(b.regimes, Transition) and b.holds(b.regimes)):
        return False
    if a.k == 1:
        return _needs_linear_fit(b) and not a.held and nests(smaller, larger)
    splits = smaller.kind == larger.kind and not (names_regimes(a) or names_regimes(b))
    splits = splits and b.regimes.first_log_weights() is None
    return b.k - a.k in (0, splits) and nests(smaller, larger)


def _simpler_rules(regimes: Rule, count: int) -> list[Rule]:
    if isinstance(regimes, Transition):
        return [blank.threshold(regimes.k, count)]
    if not isinstance(regimes, Latent) or (type(regimes) is Latent and not count):
        return []
    cuts = blank.threshold(regimes.k, count)
    k, link = regimes.k, regimes.link
    plain = Latent(**{field.name: getattr(regimes, field.name) for field in dataclasses.fields(Latent)})
    rules: list[Rule] = []
    if regimes.centre is not None:
        rules = [dataclasses.replace(cuts, thresholds=regimes.centre, known=True)]
    elif regimes.uses_z:
        rules = [blank.independent(k, 0, link)]
        without_z = dataclasses.replace(plain, index=blank.markov(k).index)
        rules += [without_z, cuts, blank.independent(k, count, link)] if regimes.rows > 1 else [cuts]
    return rules + [plain] * (type(regimes) is not Latent)


def foundations(node: Node) -> list[Node]:
    """The submodels that a model always starts from, smallest first."""
    inside = [node.with_regimes(rule) for rule in _simpler_rules(node.like.regimes, len(node.covariates))]
    return ([node.linear] if _needs_linear_fit(node.like) else []) + [extra for extra in inside if seeds(extra, node)]


def with_foundations(nodes: Sequence[Node]) -> list[Node]:
    """`nodes`, smallest first, with each one's missing foundations put in before it."""
    complete = list(nodes)
    for extra in itertools.chain(*map(foundations, nodes)):
        first_user = next(i for i, node in enumerate(complete) if seeds(extra, node))
        if not any(nests(extra, node) and nests(node, extra) for node in complete[: first_user + 1]):
            complete.insert(first_user, extra)
    return complete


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
    like: Switching, sample: Sample, wanted: Array, seed: Array, length: int, options: Options, *inside: Any
) -> Estimate:
    """A single fit searches in two independent halves, one to a core. A batch has samples to share out."""

    def half(seed: Array, starts: int | None) -> Estimate:
        return fit_block(
            like, sample, wanted, seed, settings_for(like, length, options._replace(starts=starts)), *inside
        )

    single = options.single
    if not (single or options.starts) or isinstance(like.regimes, Cuts) or options.starts == 1:
        return half(seed, options.starts)
    shares = (None, None) if options.starts is None else (options.starts - options.starts // 2, options.starts // 2)
    jobs = zip((seed, ~seed), shares)
    at_once = single and not isinstance(seed, jax.core.Tracer)
    return _better(*(in_parallel(half, jobs) if at_once else itertools.starmap(half, jobs)))


def sources(nodes: Sequence[Node], position: int) -> list[int]:
    """The earlier nodes that one starts from: the largest that it contains, and any linear one."""
    inside = [i for i in range(position) if seeds(nodes[i], nodes[position])]
    linear = [i for i in inside if nodes[i].like.k == 1][:1]
    return linear + [
        i for i in inside if nodes[i].like.k > 1 and not any(j > i and seeds(nodes[i], nodes[j]) for j in inside)
    ]


def _submodels(node: Node, inside: Inside) -> tuple[tuple[Submodel, ...], Submodel | None]:
    """The switching ones, and the linear one."""
    found = [Submodel.of(estimate, placement(smaller, node)) for smaller, estimate in inside]
    return tuple(sub for sub in found if sub.model.k > 1), next((sub for sub in found if sub.model.k == 1), None)


def fit_from(
    node: Node, inside: Inside, sample: Sample, wanted: Array, seed: Array, length: int, options: Options
) -> Estimate:
    """Fit one node to a block of samples, given the fits of its `sources`."""
    like = node.batched(len(wanted))
    return _search(like, node.own(sample), wanted, seed, length, options, *_submodels(node, inside))


def compile_fit(node: Node, inside: Sequence[Node], sample: Sample, length: int, options: Options) -> None:
    """Make the program that `fit_from` will run, without waiting for the fits of its sources."""
    lanes = sample.mask.shape[1]
    real, flag, whole = (np.zeros(lanes, kind) for kind in (float, bool, int))
    blanks: Any = [
        (own, Submodel(own.batched(lanes), real, flag, whole, np.zeros((own.like.k, lanes)), ())) for own in inside
    ]
    like = node.batched(lanes)
    given = node.own(sample), flag, np.zeros(lanes, np.uint32), settings_for(like, length, options)
    fit_block.prepare(like, *given, *_submodels(node, blanks))  # ty: ignore[missing-attribute]


def fit_nodes(
    nodes: Sequence[Node], sample: Sample, wanted: Array, seed: Array, length: int, options: Options | list[Options]
) -> list[Estimate]:
    """Fit each node to a block of samples, with the options of all or its own."""
    estimates: list[Estimate] = []
    for position, node in enumerate(nodes):
        inside = [(nodes[i], estimates[i]) for i in sources(nodes, position)]
        own = options[position] if isinstance(options, list) else options
        estimates.append(fit_from(node, inside, sample, wanted, seed, length, own))
    return estimates


def fit_node(node: Node, sample: Sample, wanted: Array, seed: Array, length: int, options: Options) -> Estimate:
    return fit_nodes([*foundations(node), node], sample, wanted, seed, length, options)[-1]
