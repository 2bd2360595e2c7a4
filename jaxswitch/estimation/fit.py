"""The estimator for a block of samples, in the user's units. Every interface ends up here."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxswitch.estimation.latent import fit_latent, ordered, sharp_rows
from jaxswitch.estimation.nesting import embed, pulled_apart, with_twin
from jaxswitch.estimation.scaling import standardise
from jaxswitch.estimation.settings import Estimate, Settings, Tier
from jaxswitch.estimation.thresholds import fit_thresholds
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import select
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.natural import natural
from jaxswitch.parts.regimes import Latent
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching


class Submodel(NamedTuple):
    estimate: Estimate
    places: tuple[int, ...]  # of its covariates, among the larger model's


@compiled
def fit_block(
    like: Switching,
    sample: Sample,
    wanted: Array,
    seed: Array,
    settings: Settings,
    submodels: tuple[Submodel, ...] = (),
) -> Estimate:
    """Fit the model shaped as `like` to each `wanted` sample. All arguments but `settings` are batch-last.

    Fitted `submodels` are starts. Those with as many regimes are floors too: the log-likelihood is
    never below theirs.
    """
    standard = standardise(like, sample)

    def inside(model: Switching, places: tuple[int, ...]) -> Switching:
        return standard.inward.convert(embed(like, model, sample, places))

    floors = [(inside(sub.model, places), sub) for sub, places in submodels if sub.model.k == like.k]
    fewer = [(sub.model, places) for sub, places in submodels if sub.model.k < like.k]
    splits = [pulled_apart(inside(with_twin(model, j), places), j) for model, places in fewer for j in range(model.k)]
    if isinstance(like.regimes, Latent):
        estimate = fit_latent(like, standard.sample, wanted, seed, settings, splits + [model for model, _ in floors])
    else:
        estimate = fit_thresholds(like, standard.sample, settings)
    estimate = estimate._replace(
        loglik=estimate.loglik + standard.loglik_shift, highest=estimate.highest + standard.loglik_shift
    )
    for model, sub in floors:
        floor = estimate._replace(model=model, loglik=sub.loglik, converged=sub.converged, tier=sub.tier)
        estimate = select((sub.loglik > estimate.loglik) & (sub.tier > Tier.COLLAPSED), floor, estimate)

    model = estimate.model
    if isinstance(like.regimes, Latent):
        model = ordered(model, standard.sample)
        assert isinstance(model.regimes, Latent)
        estimate = estimate._replace(sharp=sharp_rows(model.regimes))
    converged = estimate.converged & jnp.isfinite(estimate.loglik)
    model = standard.outward.convert(model)
    return estimate._replace(model=model, converged=converged, natural=natural(model))
