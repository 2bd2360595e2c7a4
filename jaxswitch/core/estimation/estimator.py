"""The estimator for a block of samples, in the user's units. Every interface ends up here."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxswitch.core.estimation.bounds import active_bounds
from jaxswitch.core.estimation.nesting import embed, pulled_apart, with_twin
from jaxswitch.core.estimation.ordering import ordered
from jaxswitch.core.estimation.panel_thresholds import fit_panel_thresholds
from jaxswitch.core.estimation.search import fit_from_starts
from jaxswitch.core.estimation.settings import Estimate, Settings, Status
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.estimation.thresholds import fit_thresholds
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI
from jaxswitch.core.models.panel import has_effects
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching, natural
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import select


class Submodel(NamedTuple):
    """What a larger model reads of a submodel's estimate. `places` says which of its covariates the submodel has."""

    model: Switching
    loglik: Array
    converged: Array
    status: Array
    counts: Array
    places: tuple[int, ...]

    @classmethod
    def of(cls, estimate: Estimate, places: tuple[int, ...] = ()) -> "Submodel":
        return cls(estimate.model, estimate.loglik, estimate.converged, estimate.status, estimate.counts, places)


@compiled
def fit_block(
    template: Switching,
    sample: Sample,
    wanted: Array,
    seed: Array,
    settings: Settings,
    submodels: tuple[Submodel, ...] = (),
    linear: Submodel | None = None,
) -> Estimate:
    """Fit a model to a block of samples. Every argument but `settings` has the samples on its last axis.

    Args:
        template: The model's shape, with any known thresholds and fixed parameters.
        sample: The data.
        wanted: Which samples to fit. The others only fill the block.
        seed: Each sample's seed.
        settings: The bounds, and how hard to search.
        submodels: Fits to start from. The log-likelihood is never below that of one with as many regimes.
        linear: The fit without switching, where that is not least squares.
    """
    standard = standardise(template, sample)
    baseline = standard.baseline(template)

    def as_point(model: Switching, places: tuple[int, ...]) -> Switching:
        return standard.inward.convert(embed(template, model, sample, places))

    unswitched = baseline, -standard.nobs * (LOG_ROOT_TWO_PI + 0.5)
    if template.k == 1 or template.has_fixed(template.mean, template.family):  # the regimes may be unable to be equal
        unswitched = baseline, jnp.full_like(standard.nobs, -jnp.inf)
    elif linear is not None:
        unswitched = as_point(linear.model, ()), linear.loglik - standard.loglik_shift
        baseline = baseline.replace(family=baseline.family.started_from(unswitched[0].family))

    floors = [(as_point(sub.model, sub.places), sub) for sub in submodels if sub.model.k == template.k]
    splits = [
        pulled_apart(as_point(with_twin(sub.model, regime), sub.places), regime)
        for sub in submodels
        if sub.model.k < template.k
        for regime in range(sub.model.k)
    ]
    if template.regimes.is_observed and has_effects(baseline):
        estimate = fit_panel_thresholds(baseline, standard, wanted, settings)
    elif template.regimes.is_observed and (template.k > 1 or not template.is_stateful):
        estimate = fit_thresholds(baseline, standard, settings)
    else:
        seeded = splits + [model for model, _ in floors]
        estimate = fit_from_starts(baseline, standard, wanted, seed, settings, seeded, unswitched)
    shift = standard.loglik_shift
    estimate = estimate._replace(loglik=estimate.loglik + shift, highest=estimate.highest + shift)
    for model, sub in floors:
        floor = estimate._replace(
            model=model, loglik=sub.loglik, converged=sub.converged, status=sub.status, counts=sub.counts
        )
        is_better = (sub.loglik > estimate.loglik) | (estimate.status == Status.COLLAPSED)
        estimate = select(is_better & (sub.status > Status.COLLAPSED), floor, estimate)

    standardised, counts = ordered(estimate.model, estimate.counts, standard.sample, settings.variance_dominance)
    model = standard.outward.convert(standardised).with_fixed(template)
    if template.has_subclassed_part:  # if it converts its units wrongly, the fit fails and is not silently wrong
        reproduced = jnp.abs(model.loglik(sample) - estimate.loglik) < 1e-6 * standard.nobs
        estimate = estimate._replace(loglik=jnp.where(reproduced, estimate.loglik, jnp.nan))
    return estimate._replace(
        model=model,
        converged=estimate.converged & jnp.isfinite(estimate.loglik),
        counts=counts,
        sharp=jnp.broadcast_to(standardised.regimes.sharp_rows(), (model.regimes.rows, *model.batch)),
        natural=natural(model),
        active_bounds=active_bounds(standardised, settings.variance_ratio).vector,
    )
