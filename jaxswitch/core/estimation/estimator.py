"""The estimator for a block of samples, in the user's units. Every interface ends up here."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxswitch.core.estimation.bounds import active_bounds
from jaxswitch.core.estimation.nesting import embed, pulled_apart, sharp_rows, with_twin
from jaxswitch.core.estimation.ordering import ordered
from jaxswitch.core.estimation.search import fit_from_starts
from jaxswitch.core.estimation.settings import Estimate, Settings, Status
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.estimation.thresholds import fit_thresholds
from jaxswitch.core.models.families.gaussian import LOG_ROOT_TWO_PI, Gaussian
from jaxswitch.core.models.natural import natural
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import select


class Submodel(NamedTuple):
    """What a larger model reads of an estimate, and where its covariates are among that one's."""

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
    """Fit the model shaped as `like` to each `wanted` sample. All arguments but `settings` are batch-last.

    Fitted `submodels` are starts. Those with as many regimes are floors too: the log-likelihood is
    never below theirs. `linear` is the fit without switching, where that is not least squares.
    """
    standard = standardise(template, sample)
    baseline = standard.baseline(template)

    def inside(model: Switching, places: tuple[int, ...]) -> Switching:
        return standard.inward.convert(embed(template, model, sample, places))

    unswitched = baseline, -standard.nobs * (LOG_ROOT_TWO_PI + 0.5)
    if template.has_fixed(template.mean) or template.has_fixed(template.family):
        unswitched = baseline, jnp.full_like(standard.nobs, -jnp.inf)
    elif linear is not None:
        unswitched = inside(linear.model, ()), linear.loglik - standard.loglik_shift
        family = unswitched[0].family
        family = baseline.family.with_errors(family) if isinstance(family, Gaussian) else family  # ty: ignore
        baseline = baseline.replace(family=family)

    floors = [(inside(sub.model, sub.places), sub) for sub in submodels if sub.model.k == template.k]
    fewer = [(sub.model, sub.places) for sub in submodels if sub.model.k < template.k]
    splits = [pulled_apart(inside(with_twin(model, j), places), j) for model, places in fewer for j in range(model.k)]
    if isinstance(template.regimes, ThresholdRegimes):
        estimate = fit_thresholds(baseline, standard, settings)
    else:
        seeded = splits + [model for model, _ in floors]
        estimate = fit_from_starts(baseline, standard, wanted, seed, settings, seeded, unswitched)
    estimate = estimate._replace(
        loglik=estimate.loglik + standard.loglik_shift, highest=estimate.highest + standard.loglik_shift
    )
    for model, sub in floors:
        floor = estimate._replace(
            model=model, loglik=sub.loglik, converged=sub.converged, status=sub.status, counts=sub.counts
        )
        higher = (sub.loglik > estimate.loglik) | (estimate.status == Status.COLLAPSED)
        estimate = select(higher & (sub.status > Status.COLLAPSED), floor, estimate)

    inner, counts = ordered(estimate.model, estimate.counts, standard.sample)
    model = standard.outward.convert(inner).with_fixed(template)
    return estimate._replace(
        model=model,
        converged=estimate.converged & jnp.isfinite(estimate.loglik),
        counts=counts,
        sharp=sharp_rows(inner),
        natural=natural(model),
        active_bounds=active_bounds(inner, settings.variance_ratio).vector,
    )
