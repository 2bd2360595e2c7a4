"""Fitting several models so that each starts from those inside it."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import numpy as np

from jaxswitch.core.estimation.estimator import Submodel, fit_block
from jaxswitch.core.estimation.settings import Estimate, Options, settings_for
from jaxswitch.core.estimation.specification import Specification, nests, placement
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.multistart import SAME_OPTIMUM
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import in_parallel

Inside = Sequence[tuple[Specification, Estimate]]  # fitted models that a larger one contains


def _needs_linear_fit(template: Switching) -> bool:
    """Whether the model without switching must be optimised first, to start from or to fall back on.

    For one normal response it is least squares, which standardising has already done.
    """
    if template.k == 1 or template.has_fixed(template.mean, template.family):
        return False
    if template.regimes.is_observed:
        return not template.family.has_information
    return not template.family.is_normal or bool(template.mean.responses) or template.is_stateful


def seeds(smaller: Specification, larger: Specification) -> bool:
    """Whether the fit of `smaller` is a point of `larger` to start from: as it is, or with a regime split in two."""
    inner, outer = smaller.template, larger.template
    if not inner.family.is_like(outer.family) or (outer.has_fixed(outer.regimes) and outer.regimes.blends):
        return False
    if inner.k == 1:
        return _needs_linear_fit(outer) and not inner.fixed and nests(smaller, larger)
    can_split = (
        smaller.kind == larger.kind
        and not (inner.fixes_labels or outer.fixes_labels)
        and outer.regimes.initial_log_weights() is None
    )
    return (outer.k == inner.k or (outer.k == inner.k + 1 and can_split)) and nests(smaller, larger)


def required_submodels(spec: Specification) -> list[Specification]:
    """The submodels that a model always starts from, smallest first."""
    linear = [spec.linear] if _needs_linear_fit(spec.template) else []
    simpler = map(spec.with_regimes, spec.template.regimes.submodels())
    return linear + [submodel for submodel in simpler if seeds(submodel, spec)]


def with_required_submodels(specs: Sequence[Specification]) -> list[Specification]:
    """`nodes`, smallest first, with each one's missing foundations put in before it."""
    complete = list(specs)
    for extra in itertools.chain(*map(required_submodels, specs)):
        first_user = next(i for i, spec in enumerate(complete) if seeds(extra, spec))
        if not any(nests(extra, spec) and nests(spec, extra) for spec in complete[: first_user + 1]):
            complete.insert(first_user, extra)
    return complete


def _better(a: Estimate, b: Estimate) -> Estimate:
    """Merge two searches of the same samples."""
    same = (a.status == b.status) & ((a.loglik - b.loglik) ** 2 < SAME_OPTIMUM**2)
    first = (a.status > b.status) | ((a.status == b.status) & (a.loglik >= b.loglik))
    where = a.loglik.__array_namespace__().where
    best = jax.tree.map(lambda x, y: where(first, x, y), a, b)
    highest = where(a.highest > b.highest, a.highest, b.highest)
    return best._replace(
        starts=a.starts + b.starts, agreed=where(same, a.agreed + b.agreed, best.agreed), highest=highest
    )


def _search(
    template: Switching, sample: Sample, wanted: Array, seed: Array, length: int, options: Options, *inside: Any
) -> Estimate:
    """A single fit searches in two independent halves, one to a core. A batch has samples to share out."""

    def half(seed: Array, starts: int | None) -> Estimate:
        return fit_block(
            template, sample, wanted, seed, settings_for(template, length, options._replace(starts=starts)), *inside
        )

    single = options.single
    if not (single or options.starts) or template.regimes.is_observed or options.starts == 1:
        return half(seed, options.starts)
    shares = (None, None) if options.starts is None else (options.starts - options.starts // 2, options.starts // 2)
    jobs = zip((seed, ~seed), shares)
    at_once = single and not isinstance(seed, jax.core.Tracer)
    return _better(*(in_parallel(half, jobs) if at_once else itertools.starmap(half, jobs)))


def sources(specs: Sequence[Specification], position: int) -> list[int]:
    """The earlier nodes that one starts from: the largest that it contains, and any linear one."""
    inside = [i for i in range(position) if seeds(specs[i], specs[position])]
    linear = [i for i in inside if specs[i].template.k == 1][:1]
    return linear + [
        i for i in inside if specs[i].template.k > 1 and not any(j > i and seeds(specs[i], specs[j]) for j in inside)
    ]


def _submodels(spec: Specification, inside: Inside) -> tuple[tuple[Submodel, ...], Submodel | None]:
    """The switching ones, and the linear one."""
    found = [Submodel.of(estimate, placement(smaller, spec)) for smaller, estimate in inside]
    return tuple(sub for sub in found if sub.model.k > 1), next((sub for sub in found if sub.model.k == 1), None)


def fit_from(
    spec: Specification, inside: Inside, sample: Sample, wanted: Array, seed: Array, length: int, options: Options
) -> Estimate:
    """Fit one node to a block of samples, given the fits of its `sources`."""
    template = spec.batched(len(wanted))
    return _search(template, spec.select_columns(sample), wanted, seed, length, options, *_submodels(spec, inside))


def compile_fit(
    spec: Specification, inside: Sequence[Specification], sample: Sample, length: int, options: Options
) -> None:
    """Make the program that `fit_from` will run, without waiting for the fits of its sources."""
    lanes = sample.mask.shape[1]
    real, flag, whole = (np.zeros(lanes, kind) for kind in (float, bool, int))
    blanks: Any = [
        (own, Submodel(own.batched(lanes), real, flag, whole, np.zeros((own.template.k, lanes)), ())) for own in inside
    ]
    template = spec.batched(lanes)
    given = spec.select_columns(sample), flag, np.zeros(lanes, np.uint32), settings_for(template, length, options)
    fit_block.prepare(template, *given, *_submodels(spec, blanks))  # ty: ignore[missing-attribute]


def fit_specifications(
    specs: Sequence[Specification],
    sample: Sample,
    wanted: Array,
    seed: Array,
    length: int,
    options: Options | list[Options],
) -> list[Estimate]:
    """Fit each node to a block of samples, with the options of all or its own."""
    estimates: list[Estimate] = []
    for position, spec in enumerate(specs):
        inside = [(specs[i], estimates[i]) for i in sources(specs, position)]
        own = options[position] if isinstance(options, list) else options
        estimates.append(fit_from(spec, inside, sample, wanted, seed, length, own))
    return estimates


def fit_specification(
    spec: Specification, sample: Sample, wanted: Array, seed: Array, length: int, options: Options
) -> Estimate:
    return fit_specifications([*required_submodels(spec), spec], sample, wanted, seed, length, options)[-1]
