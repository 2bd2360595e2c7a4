"""Fitting nested models in order of size, so that each starts from the fits of its submodels."""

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
from jaxswitch.core.runtime.compilation import on_first_compile
from jaxswitch.core.runtime.devices import cores

SubmodelFits = Sequence[tuple[Specification, Estimate]]  # the fits of models that a larger model nests


def _needs_linear_fit(template: Switching) -> bool:
    """Whether the model without switching must be optimised first, to serve as a start or as a fallback.

    For a single normal response that fit is least squares, which standardisation has already computed.
    """
    if template.k == 1 or template.has_fixed(template.mean, template.family):
        return False
    if template.regimes.is_observed:
        return not template.family.has_information
    return not template.family.is_normal or bool(template.mean.responses) or not template.has_fast_paths


def gives_start(smaller: Specification, larger: Specification) -> bool:
    """Whether the fit of `smaller` gives a start for `larger`, either as it is or with one regime split in two."""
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
    return linear + [submodel for submodel in simpler if gives_start(submodel, spec)]


def with_required_submodels(specs: Sequence[Specification]) -> list[Specification]:
    """The `specs`, which come smallest first, with each missing submodel inserted before the first that needs it."""
    complete = list(specs)
    for extra in itertools.chain(*map(required_submodels, specs)):
        first_user = next(i for i, spec in enumerate(complete) if gives_start(extra, spec))
        if not any(nests(extra, spec) and nests(spec, extra) for spec in complete[: first_user + 1]):
            complete.insert(first_user, extra)
    return complete


def _better(a: Estimate, b: Estimate) -> Estimate:
    """Merge two searches of the same samples: keep the better optimum, by status and then by log-likelihood."""
    same = (a.status == b.status) & (a.loglik < b.loglik + SAME_OPTIMUM) & (b.loglik < a.loglik + SAME_OPTIMUM)
    a_wins = (a.status > b.status) | ((a.status == b.status) & (a.loglik >= b.loglik))
    where = a.loglik.__array_namespace__().where
    best = jax.tree.map(lambda x, y: where(a_wins, x, y), a, b)
    highest = where(a.highest > b.highest, a.highest, b.highest)
    return best._replace(
        starts=a.starts + b.starts, agreed=where(same, a.agreed + b.agreed, best.agreed), highest=highest
    )


def _search(
    template: Switching, sample: Sample, wanted: Array, seed: Array, length: int, options: Options, *nested: Any
) -> Estimate:
    """Fit a block of samples, in one search or in two independent halves.

    A single fit runs its halves on two cores. A batch shares its samples among the cores instead, and is halved only
    if the user set the number of starts, so that it is searched as a single fit would be.
    """

    def search_with(seed: Array, starts: int | None) -> Estimate:
        return fit_block(
            template, sample, wanted, seed, settings_for(template, length, options._replace(starts=starts)), *nested
        )

    single = options.single
    if not (single or options.starts) or template.regimes.is_observed or options.starts == 1:
        return search_with(seed, options.starts)
    shares = (None, None) if options.starts is None else (options.starts - options.starts // 2, options.starts // 2)
    jobs = zip((seed, ~seed), shares)
    concurrent = single and not isinstance(seed, jax.core.Tracer)
    return _better(*(in_parallel(search_with, jobs) if concurrent else itertools.starmap(search_with, jobs)))


def sources(specs: Sequence[Specification], position: int) -> list[int]:
    """The positions of the earlier specifications that `specs[position]` starts from.

    These are its first submodel without switching, if it has one, and its largest switching submodels.
    """
    nested = [i for i in range(position) if gives_start(specs[i], specs[position])]
    linear = [i for i in nested if specs[i].template.k == 1][:1]
    switching = [i for i in nested if specs[i].template.k > 1]
    largest = [i for i in switching if not any(j > i and gives_start(specs[i], specs[j]) for j in nested)]
    return linear + largest


def _as_submodels(spec: Specification, nested: SubmodelFits) -> tuple[tuple[Submodel, ...], Submodel | None]:
    """The nested fits as `fit_block` takes them: those that switch, and the linear one or None."""
    submodels = [Submodel.of(estimate, placement(smaller, spec)) for smaller, estimate in nested]
    return tuple(sub for sub in submodels if sub.model.k > 1), next(
        (sub for sub in submodels if sub.model.k == 1), None
    )


def fit_from(
    spec: Specification, nested: SubmodelFits, sample: Sample, wanted: Array, seed: Array, length: int, options: Options
) -> Estimate:
    """Fit one specification to a block of samples, given the `nested` fits of its `sources`."""
    template = spec.batched(len(wanted))
    return _search(template, spec.select_columns(sample), wanted, seed, length, options, *_as_submodels(spec, nested))


def _compile_fit(
    spec: Specification, nested: Sequence[Specification], sample: Sample, length: int, options: Options
) -> None:
    """Compile the program that `fit_from` will run, without waiting for the fits of the `nested` specifications."""
    samples = sample.mask.shape[1]
    floats, flags, integers = (np.zeros(samples, dtype) for dtype in (float, bool, int))
    placeholders: Any = [
        (
            smaller,
            Submodel(smaller.batched(samples), floats, flags, integers, np.zeros((smaller.template.k, samples)), ()),
        )
        for smaller in nested
    ]
    template = spec.batched(samples)
    arguments = (
        spec.select_columns(sample),
        flags,
        np.zeros(samples, np.uint32),
        settings_for(template, length, options),
    )
    fit_block.prepare(template, *arguments, *_as_submodels(spec, placeholders))  # ty: ignore[missing-attribute]


def fit_specifications(
    specs: Sequence[Specification],
    sample: Sample,
    wanted: Array,
    seed: Array,
    length: int,
    options: Options | list[Options],
) -> list[Estimate]:
    """Fit each specification in turn to a block of samples. `options` is shared, or a list with one for each."""
    estimates: list[Estimate] = []
    by_spec = options if isinstance(options, list) else [options] * len(specs)

    def compile_later_fits() -> None:
        """Compile the programs that are still to run in parallel, the largest first."""
        later = reversed(range(len(estimates), len(specs)))
        jobs = ((specs[i], [specs[j] for j in sources(specs, i)], sample, length, by_spec[i]) for i in later)
        # The extra thread traces the next program while every core compiles.
        list(in_parallel(_compile_fit, jobs, len(specs), cores() + 1))

    with on_first_compile(compile_later_fits):
        for position, spec in enumerate(specs):
            nested = [(specs[i], estimates[i]) for i in sources(specs, position)]
            estimates.append(fit_from(spec, nested, sample, wanted, seed, length, by_spec[position]))
    return estimates


def fit_specification(
    spec: Specification, sample: Sample, wanted: Array, seed: Array, length: int, options: Options
) -> Estimate:
    """Fit one specification to a block of samples, after the submodels that it always starts from."""
    return fit_specifications([*required_submodels(spec), spec], sample, wanted, seed, length, options)[-1]
