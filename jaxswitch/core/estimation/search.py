"""Models that are optimised from many starts: which points are tried first, and which optimum may win."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.e_step import blank_tally
from jaxswitch.core.estimation.hysteresis import best_hysteresis
from jaxswitch.core.estimation.objective import by_custom_optimiser, evaluate
from jaxswitch.core.estimation.settings import Estimate, Settings, Status
from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.estimation.starts import Hints, start
from jaxswitch.core.estimation.thresholds import at_rows
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import OptimiserState
from jaxswitch.core.numerics.multistart import Best, SearchProblem, search
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest
from jaxswitch.core.runtime.plan import search_slots
from jaxswitch.core.runtime.pytrees import flatten

_SAME_REGIMES = 0.02  # regimes whose standardised parameters differ by less in all are one regime


class _SampleData(NamedTuple):
    """What the starts of each sample read. Samples are the last axis."""

    sample: Sample
    seed: Array
    linear_loglik: Array
    seeded: Array | None  # (start, parameter, sample): points to try before any guess
    hints: Hints
    linear_peak: Array | None  # the highest log density without switching, where every regime could spike at once


def _peaks(model: Switching, sample: Sample) -> Array:
    """The (history, batch) highest log density of any row."""
    states = model.family_states(sample) if model.family.is_recursive() and not model.is_custom else None
    densities = model.log_densities(sample, None, states)
    return jnp.where(sample.mask[:, None] > 0, densities, -jnp.inf).max(0)


def _has_spike(model: Switching, data: _SampleData, variance_ratio: Array | float) -> Array:
    """Whether a regime's density peaks above another's, or the linear model's, by more than a normal one may.

    This stands in for the bound on variances where a family has none.
    """
    peaks = _peaks(model, data.sample)
    lowest = -largest(-peaks) if data.linear_peak is None else jnp.minimum(-largest(-peaks), data.linear_peak)
    return (largest(peaks) > 0) & (largest(peaks) - lowest > -0.5 * jnp.log(variance_ratio))


def _review(template: Switching, settings: Settings, data: _SampleData, state: OptimiserState) -> tuple[Array, Array]:
    """The points with any row that has become certain sent to its sharp limit, and the `Status` of each."""
    model, sample, point, tally = template.with_vector(state.point), data.sample, state.point, state.notes
    regimes, family = model.regimes, model.family
    pushed = regimes if model.has_fixed(regimes) else regimes.pushed_to_limit(tally.uncertain_moves, tally.counts)
    if pushed is not regimes:
        point = model.replace(regimes=pushed).vector

    allowed = regimes.has_enough(tally.counts >= template.min_rows - 1e-6) & regimes.respects_trim(
        sample, settings.trim
    )
    if family.switches and not (family.bounds_variance_ratio or family.discrete):
        allowed &= ~_has_spike(within_bounds(model, settings.variance_ratio), data, settings.variance_ratio)
    on_bound = family.variance_ratio <= settings.variance_ratio * 1.0001
    status = jnp.where(on_bound, Status.ON_VARIANCE_BOUND, Status.INTERIOR)
    by_regime = jax.tree.leaves((model.mean.switching, model.mean.ar, family))
    distance = add(flatten([jnp.abs(values - values[:1]) for values in by_regime], 1))
    equal = (state.value < data.linear_loglik + 1e-4) | ((distance < _SAME_REGIMES) & (model.k > 1))
    return point, jnp.where(allowed, jnp.where(equal, Status.EQUAL_REGIMES, status), Status.COLLAPSED)


def _seeded_points(
    baseline: Switching, standard: Standardised, settings: Settings, submodels: list[Switching]
) -> list[Array]:
    """The starts that come from each fitted submodel, and from the best pair of thresholds with hysteresis."""
    if baseline.regimes.has_hysteresis_limit:
        submodels = [*submodels, baseline.with_vector(best_hysteresis(baseline, standard, settings))]
    # With autoregressive errors the fit with equal regimes has no closed form, and the baseline leads to it.
    models = [baseline] if baseline.mean.memory else []
    for model in submodels:
        models += [model.replace(regimes=regimes) for regimes in model.regimes.as_starts(model is submodels[-1])]
    return [model.with_fixed(baseline).vector for model in models]


def fit_from_starts(
    baseline: Switching,
    standard: Standardised,
    wanted: Array,
    seed: Array,
    settings: Settings,
    submodels: list[Switching],
    unswitched: tuple[Switching, Array],
) -> Estimate:
    """Fit a block of standardised samples by multistart optimisation.

    Args:
        baseline: The least-squares fit without switching, as a point of the model.
        standard: The samples.
        wanted: Which of them to fit. The others get `unswitched`.
        seed: Each sample's seed.
        settings: The bounds, and how hard to search.
        submodels: Fitted submodels as points of the model, to start from.
        unswitched: The best fit with equal regimes, and its log-likelihood. It wins unless a valid optimum is higher.
    """
    (length, samples), linear_loglik = standard.sample.mask.shape, unswitched[1]
    points = _seeded_points(baseline, standard, settings, submodels)
    width = search_slots(samples, length, baseline.chain.count, baseline.is_stateful)

    def first_point(data: _SampleData, number: Array, best: Array) -> Array:
        point = start(baseline, data.sample, data.seed, jnp.maximum(number - len(points), 0), best, data.hints)
        if data.seeded is not None:
            point = jnp.where(number < len(points), at_rows(data.seeded, number), point)
        return by_custom_optimiser(baseline, settings, data.sample, point)

    seeded = jnp.stack(points) if points else None
    may_spike = baseline.family.is_recursive() and baseline.family.switches and not baseline.fixed
    linear_peak = largest(_peaks(unswitched[0], standard.sample)) if may_spike else None
    problem = SearchProblem(
        _SampleData(standard.sample, seed, linear_loglik, seeded, Hints.of(baseline, standard), linear_peak),
        blank_tally(baseline, width),
        first_point,
        lambda data, point: evaluate(baseline, settings.variance_ratio, data.sample, point),
        lambda data, state: _review(baseline, settings, data, state),
        Status.INTERIOR,
    )
    status = jnp.where(jnp.isfinite(linear_loglik), int(Status.EQUAL_REGIMES), int(Status.COLLAPSED)).astype(int)
    tally = blank_tally(baseline, samples)._replace(counts=jnp.tile(standard.nobs / baseline.k, (baseline.k, 1)))
    fallback = Best(unswitched[0].vector, linear_loglik, status, jnp.ones(samples, bool), 0 * status, tally)

    # Starts that the user asked for come on top of the seeded points, which might otherwise use them all up.
    extra = jnp.where(settings.exact_starts, len(points), 0)
    planned = settings.starts._replace(first=settings.starts.first + extra, most=settings.starts.most + extra)
    best, starts, highest = search(problem, fallback, wanted, planned, settings.stopping, width)
    starts = jnp.maximum(starts - extra, 0)
    model, agreed = (
        within_bounds(baseline.with_vector(best.point), settings.variance_ratio),
        jnp.minimum(best.agreed, starts),
    )
    return Estimate(
        model, best.value, best.converged, best.status, starts, agreed, highest, best.notes.counts, starts >= 0
    )
