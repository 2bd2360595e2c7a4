"""The estimator for a block of samples, in the user's units. Every interface ends up here."""

import jax.numpy as jnp

from jaxswitch.estimation.latent import fit_latent, ordered, sharp_rows
from jaxswitch.estimation.nesting import embed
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


@compiled
def fit_block(
    like: Switching,
    sample: Sample,
    wanted: Array,
    seed: Array,
    settings: Settings,
    submodels: tuple[Estimate, ...] = (),
) -> Estimate:
    """Fit the model shaped as `like` to each `wanted` sample. All arguments but `settings` are batch-last.

    Fitted `submodels` are starts, and floors: the log-likelihood is never below any of theirs.
    """
    standard = standardise(like, sample)
    floors = [standard.inward.convert(embed(like, sub.model, sample)) for sub in submodels]
    if isinstance(like.regimes, Latent):
        estimate = fit_latent(like, standard.sample, wanted, seed, settings, floors)
    else:
        estimate = fit_thresholds(like, standard.sample, settings)
    estimate = estimate._replace(
        loglik=estimate.loglik + standard.loglik_shift, highest=estimate.highest + standard.loglik_shift
    )
    for model, sub in zip(floors, submodels):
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
