"""Models that are climbed from many starts: the sharp limits, and the rules for which optimum may win."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.e_step import blank_tally, by_own_optimiser, evaluate
from jaxswitch.core.estimation.hysteresis import best_hysteresis
from jaxswitch.core.estimation.nesting import SHARP, sharp_rows
from jaxswitch.core.estimation.settings import Estimate, Settings, Status
from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.estimation.starts import Hints, softened, start
from jaxswitch.core.estimation.thresholds import at_rows
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.models.regimes.smooth import SmoothTransition
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import OptimiserState
from jaxswitch.core.numerics.multistart import Best, SearchProblem, search
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, time_sum
from jaxswitch.core.runtime.pytrees import flatten

_NO_DOUBT = 2e-3  # fewer expected moves against the odds than this, and a row is at its sharp limit
_SOFTENED_SLOPES = (2.0, 8.0, 40.0)
_SOFTENED_GAMMAS = (3.0, 12.0, 50.0, 200.0)


class _Data(NamedTuple):
    sample: Sample
    seed: Array
    linear: Array  # the log-likelihood without switching
    seeded: Array | None  # (start, parameter, sample): points to try before any guess
    hints: Hints


def _spiked(model: Switching, sample: Sample, ratio: Array | float) -> Array:
    """A user's density has no variance to bound, but its peak rises as one falls. A probability's cannot pass 1."""
    peaks = jnp.where(sample.mask[:, None] > 0, model.log_densities(sample), -jnp.inf).max(0)
    return (largest(peaks) > 0) & (largest(peaks) + largest(-peaks) > -0.5 * jnp.log(ratio))


def _review(template: Switching, settings: Settings, data: _Data, lanes: OptimiserState) -> tuple[Array, Array]:
    """Send rows that have become certain to their limit, and rank each lane's optimum."""
    model, sample, point = template.with_vector(lanes.point), data.sample, lanes.point
    regimes, enough = model.regimes, lanes.notes.counts >= template.min_rows - 1e-6
    # However little the outer regime of an exponential transition weighs, that weight is spread over all the rows.
    allowed = enough[0] if isinstance(regimes, SmoothTransition) and regimes.shape == "exponential" else enough.all(0)
    if isinstance(regimes, LatentRegimes) and regimes.uses_z:
        sharp = sharp_rows(model)
        certain = (lanes.notes.doubt < _NO_DOUBT) & (lanes.notes.counts.min(0) > 0.5) & ~sharp
        if not model.has_fixed(regimes) and not regimes.fixed_probabilities:
            index = regimes.index * jnp.where(certain, 10 * SHARP, 1)[:, None, None]
            point = model.replace(regimes=dataclasses.replace(regimes, index=index)).vector

        def choices(period: tuple[Array, Array]) -> Array:
            weights = regimes.log_weights(period[0])[:: regimes.ages]
            return (weights == largest(weights, 1)[:, None]) * period[1]

        if regimes.centre is None:
            chosen = time_sum(choices, (sample.z, sample.mask))
            trimmed = (chosen > 0) & (chosen < settings.trim * sample.mask.sum(0) - 1e-9)
            allowed &= ~(trimmed.any(1) & sharp).any(0)
    if model.family.switches and not model.family.affine:
        allowed &= ~_spiked(model, sample, settings.variance_ratio)
    status = jnp.where(
        model.family.ratio <= settings.variance_ratio * 1.0001, Status.ON_VARIANCE_BOUND, Status.INTERIOR
    )
    by_regime = jax.tree.leaves((model.mean.switching, model.mean.ar, model.family))
    distance = add(flatten([jnp.abs(values - values[:1]) for values in by_regime], 1))
    status = jnp.where((lanes.value < data.linear + 1e-4) | (distance < 0.02), Status.EQUAL_REGIMES, status)
    return point, jnp.where(allowed, status, Status.COLLAPSED)


def _seeded(baseline: Switching, standard: Standardised, settings: Settings, submodels: list[Switching]) -> list[Array]:
    """Each submodel's optimum and the best hysteresis, then gentler versions of those that may be sharp."""
    regimes, points = baseline.regimes, list(submodels)
    if isinstance(regimes, SmoothTransition):
        gentler = [(model, np.log(gamma)) for model in points for gamma in _SOFTENED_GAMMAS]
        points = [
            m.by_field(lambda f, a, top=top: jnp.minimum(a, top) if f == "log_gamma" else a) for m, top in gentler
        ]
    elif isinstance(regimes, LatentRegimes) and regimes.uses_z:
        if regimes.rows == 2:
            points.append(baseline.with_vector(best_hysteresis(baseline, standard, settings)))
        points += [m.replace(regimes=softened(m.regimes, slope)) for m in points[-1:] for slope in _SOFTENED_SLOPES]
    # With autoregressive errors the fit with equal regimes has no closed form; this start climbs to it.
    return [model.with_fixed(baseline).vector for model in [baseline] * (baseline.mean.memory > 0) + points]


def _width(template: Switching, length: int, samples: int) -> int:
    """As many lanes as keep one evaluation in the processor's cache."""
    lanes = 2 ** int(np.log2(max(1, 32_768 // (length * template.chain.count))))
    fewest = 16 if length < 2_000 else 8 if length < 20_000 else 2
    return int(np.clip(lanes, fewest, 32 if samples == 1 else 16 if samples <= 16 else 64))


def fit_from_starts(
    baseline: Switching,
    standard: Standardised,
    wanted: Array,
    seed: Array,
    settings: Settings,
    submodels: list[Switching],
    unswitched: tuple[Switching, Array],
) -> Estimate:
    """Fit a block of standardised samples. `submodels` and `unswitched`, with its value, are points of this model."""
    (length, samples), linear = standard.sample.mask.shape, unswitched[1]
    points, width = _seeded(baseline, standard, settings, submodels), _width(baseline, length, samples)

    def first_point(data: _Data, number: Array, incumbent: Array) -> Array:
        if baseline.mean.memory and len(points) == 1:  # that point only finds equal regimes, so it is not the first
            number = jnp.where(number < 2, 1 - number, number)
        point = start(baseline, data.sample, data.seed, jnp.maximum(number - len(points), 0), incumbent, data.hints)
        if data.seeded is not None:
            point = jnp.where(number < len(points), at_rows(data.seeded, number), point)
        return by_own_optimiser(baseline, settings, data.sample, point)

    problem = SearchProblem(
        _Data(standard.sample, seed, linear, jnp.stack(points) if points else None, Hints.of(baseline, standard)),
        blank_tally(baseline, width),
        first_point,
        lambda data, point: evaluate(baseline, settings.variance_ratio, data.sample, point),
        lambda data, lanes: _review(baseline, settings, data, lanes),
        Status.INTERIOR,
    )
    status = jnp.where(jnp.isfinite(linear), int(Status.EQUAL_REGIMES), int(Status.COLLAPSED)).astype(int)
    tally = blank_tally(baseline, samples)._replace(counts=jnp.tile(standard.nobs / baseline.k, (baseline.k, 1)))
    fallback = Best(unswitched[0].vector, linear, status, jnp.ones(samples, bool), 0 * status, tally)
    best, starts, highest = search(problem, fallback, wanted, settings.starts, settings.stopping, width)
    model = within_bounds(baseline.with_vector(best.point), settings.variance_ratio)
    return Estimate(
        model, best.value, best.converged, best.status, starts, best.agreed, highest, best.notes.counts, starts >= 0
    )
