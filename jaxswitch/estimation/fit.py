"""The estimator for a block of samples, in the user's units. Every interface ends up here."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxswitch.estimation.bounds import touching
from jaxswitch.estimation.nesting import embed, pulled_apart, sharp_rows, with_twin
from jaxswitch.estimation.ordering import ordered
from jaxswitch.estimation.scaling import standardise
from jaxswitch.estimation.search import fit_from_starts
from jaxswitch.estimation.settings import Estimate, Settings, Tier
from jaxswitch.estimation.thresholds import fit_thresholds
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import select
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.cuts import Cuts
from jaxswitch.parts.gaussian import LOG_ROOT_TWO_PI, Gaussian
from jaxswitch.parts.natural import natural
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching


class Submodel(NamedTuple):
    """What a larger model reads of an estimate, and where its covariates are among that one's."""

    model: Switching
    loglik: Array
    converged: Array
    tier: Array
    counts: Array
    places: tuple[int, ...]

    @classmethod
    def of(cls, estimate: Estimate, places: tuple[int, ...] = ()) -> "Submodel":
        return cls(estimate.model, estimate.loglik, estimate.converged, estimate.tier, estimate.counts, places)


@compiled
def fit_block(
    like: Switching,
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
    standard = standardise(like, sample)
    anchor = standard.anchor(like)

    def inside(model: Switching, places: tuple[int, ...]) -> Switching:
        return standard.inward.convert(embed(like, model, sample, places))

    unswitched = anchor, -standard.nobs * (LOG_ROOT_TWO_PI + 0.5)
    if like.holds(like.mean) or like.holds(like.family):
        unswitched = anchor, jnp.full_like(standard.nobs, -jnp.inf)
    elif linear is not None:
        unswitched = inside(linear.model, ()), linear.loglik - standard.loglik_shift
        family = unswitched[0].family
        anchor = anchor.replace(family=anchor.family.with_errors(family) if isinstance(family, Gaussian) else family)  # ty: ignore

    floors = [(inside(sub.model, sub.places), sub) for sub in submodels if sub.model.k == like.k]
    fewer = [(sub.model, sub.places) for sub in submodels if sub.model.k < like.k]
    splits = [pulled_apart(inside(with_twin(model, j), places), j) for model, places in fewer for j in range(model.k)]
    if isinstance(like.regimes, Cuts):
        estimate = fit_thresholds(anchor, standard, settings)
    else:
        seeded = splits + [model for model, _ in floors]
        estimate = fit_from_starts(anchor, standard, wanted, seed, settings, seeded, unswitched)
    estimate = estimate._replace(
        loglik=estimate.loglik + standard.loglik_shift, highest=estimate.highest + standard.loglik_shift
    )
    for model, sub in floors:
        floor = estimate._replace(
            model=model, loglik=sub.loglik, converged=sub.converged, tier=sub.tier, counts=sub.counts
        )
        higher = (sub.loglik > estimate.loglik) | (estimate.tier == Tier.COLLAPSED)
        estimate = select(higher & (sub.tier > Tier.COLLAPSED), floor, estimate)

    inner, counts = ordered(estimate.model, estimate.counts, standard.sample)
    model = standard.outward.convert(inner).with_held(like)
    return estimate._replace(
        model=model,
        converged=estimate.converged & jnp.isfinite(estimate.loglik),
        counts=counts,
        sharp=sharp_rows(inner),
        natural=natural(model),
        touching=touching(inner, settings.variance_ratio).vector,
    )
