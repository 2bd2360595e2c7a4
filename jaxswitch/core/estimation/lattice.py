"""Fitting several models so that each starts from those inside it."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import numpy as np

from jaxswitch.core.estimation.estimator import Submodel, fit_block
from jaxswitch.core.estimation.ordering import names_regimes
from jaxswitch.core.estimation.settings import Estimate, Options, settings_for
from jaxswitch.core.estimation.specification import Specification, nests, placement
from jaxswitch.core.models import templates
from jaxswitch.core.models.base import AbstractRegimes
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.models.regimes.smooth import SmoothTransition
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.multistart import SAME_OPTIMUM
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import in_parallel

Inside = Sequence[tuple[Specification, Estimate]]  # fitted models that a larger one contains


def _needs_linear_fit(template: Switching) -> bool:
    """To start from, or to fall back on. For one normal response that is least squares, and known."""
    if template.k == 1 or (
        template.fixed and (template.has_fixed(template.mean) or template.has_fixed(template.family))
    ):  # a method is slow to get
        return False
    if isinstance(template.regimes, ThresholdRegimes):
        return not template.family.has_information
    return type(template.family) is not Gaussian or bool(template.mean.responses)


def seeds(smaller: Specification, larger: Specification) -> bool:
    """Whether the fit of `smaller` is a point of `larger` to start from: as it is, or with a regime split in two."""
    a, b = smaller.template, larger.template
    if type(a.family) is not type(b.family) or (isinstance(b.regimes, SmoothTransition) and b.has_fixed(b.regimes)):
        return False
    if a.k == 1:
        return _needs_linear_fit(b) and not a.fixed and nests(smaller, larger)
    splits = smaller.kind == larger.kind and not (names_regimes(a) or names_regimes(b))
    splits = splits and b.regimes.initial_log_weights() is None
    return b.k - a.k in (0, splits) and nests(smaller, larger)


def _simpler_rules(regimes: AbstractRegimes, count: int) -> list[AbstractRegimes]:
    if isinstance(regimes, SmoothTransition):
        return [templates.threshold(regimes.k, count)]
    if not isinstance(regimes, LatentRegimes) or (type(regimes) is LatentRegimes and not count):
        return []
    cuts = templates.threshold(regimes.k, count)
    k, link = regimes.k, regimes.link
    plain = LatentRegimes(**{field.name: getattr(regimes, field.name) for field in dataclasses.fields(LatentRegimes)})
    rules: list[AbstractRegimes] = []
    if regimes.centre is not None:
        rules = [dataclasses.replace(cuts, thresholds=regimes.centre, known=True)]
    elif regimes.uses_z:
        rules = [templates.independent(k, 0, link)]
        without_z = dataclasses.replace(plain, index=templates.markov(k).index)
        rules += [without_z, cuts, templates.independent(k, count, link)] if regimes.rows > 1 else [cuts]
    return rules + [plain] * (type(regimes) is not LatentRegimes)


def required_submodels(spec: Specification) -> list[Specification]:
    """The submodels that a model always starts from, smallest first."""
    inside = [spec.with_regimes(rule) for rule in _simpler_rules(spec.template.regimes, len(spec.covariates))]
    return ([spec.linear] if _needs_linear_fit(spec.template) else []) + [
        extra for extra in inside if seeds(extra, spec)
    ]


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
    if not (single or options.starts) or isinstance(template.regimes, ThresholdRegimes) or options.starts == 1:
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
    return _search(template, spec.own(sample), wanted, seed, length, options, *_submodels(spec, inside))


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
    given = spec.own(sample), flag, np.zeros(lanes, np.uint32), settings_for(template, length, options)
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
