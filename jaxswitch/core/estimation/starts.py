"""Starting points, in standard units.

A start guesses which rows belong to each regime, and fits the regimes to those rows by least squares.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.effects import within_fit
from jaxswitch.core.estimation.guesses import clustered_levels, guessed_regimes
from jaxswitch.core.estimation.least_squares import cross_products_by_regime, regress, regression_columns
from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.models.families.elliptical import SMALLEST_VARIANCE
from jaxswitch.core.models.panel import has_effects
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.hashed_random import HashedRandom
from jaxswitch.core.numerics.linalg import sum_of_outer_products, sweep
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, leading, select


class Whitened(NamedTuple):
    """The least-squares autoregression of the linear model's residuals, and its standardised shocks."""

    ar: Array
    sigma: Array
    shocks: Array

    @classmethod
    def of(cls, template: Switching, sample: Sample) -> "Whitened":
        lags = jnp.roll(template.mean.windows(sample).y, -1, axis=1) * sample.mask[:, None]
        swept = sweep(sum_of_outer_products(lags), template.mean.memory)
        ar, sigma = swept[:-1, -1], jnp.sqrt(jnp.maximum(swept[-1, -1] / sample.mask.sum(0), SMALLEST_VARIANCE))
        return cls(ar, sigma, (lags[:, -1] - add(ar * lags[:, :-1], 1)) / sigma)

    def restore(self, model: Switching) -> Switching:
        """Turn a model of the shocks into one of the residuals."""
        mean = model.mean
        mean = mean.replace(
            switching=mean.switching * self.sigma, common=mean.common * self.sigma, ar=mean.ar + self.ar
        )
        return model.replace(mean=mean, family=model.family.rescaled(1 / self.sigma))


class Hints(NamedTuple):
    """What all the starts of a sample share."""

    baseline: Array  # the vector of the least-squares fit without switching
    working: Sample | None  # the sample for least squares, where it is not the sample itself
    whitened: Whitened | None
    levels: Array | None  # (regime - 1, sample): the borders between clusters of residuals, if there are many regimes

    @classmethod
    def of(cls, baseline: Switching, standard: Standardised) -> "Hints":
        working, levels = standard.working, None
        if baseline.k > 3 and baseline.regimes.is_latent:
            levels = clustered_levels(
                working.y[:, 0] if baseline.mean.responses else working.y, working.mask, baseline.k
            )
        whitened = Whitened.of(baseline, working) if baseline.mean.memory else None
        return cls(baseline.vector, None if working is standard.sample else working, whitened, levels)


def _least_squares(baseline: Switching, working: Sample, shares: Array) -> tuple[Switching, Array]:
    """The fit and each regime's count, for rows with (time, regime, batch) shares or (time, batch) regimes."""
    trace = 0.002 / working.mask.sum(0)  # a share of every row, lest a regime with too few be singular
    shares = shares if shares.ndim > 2 else shares[:, None] == leading(np.arange(baseline.k), 1)
    weights = (shares + trace) * working.mask[:, None]
    products, counts = cross_products_by_regime(regression_columns(baseline, working), weights)
    return regress(baseline, products, counts, 0.004, rounds=1).model, counts


def _observed_start(baseline: Switching, working: Sample, random: HashedRandom, number: Array) -> Switching:
    """A start for a process whose parameters alone give each row's weights."""
    model = baseline.replace(regimes=baseline.regimes.start(random, number)).with_fixed(baseline)
    if has_effects(model):
        return within_fit(model, working)[0]
    return _least_squares(model, working, jax.vmap(model.regimes.transition_probabilities)(working.z)[:, 0])[0]


def _latent_start(
    baseline: Switching, best: Switching, working: Sample, hints: Hints, random: HashedRandom, number: Array
) -> Switching:
    whitened = hints.whitened
    if whitened is not None:
        # Most guesses look at the shocks. Regimes that last show better in the residuals themselves.
        whitened = select(number % 4 == 0, Whitened(0 * whitened.ar, 1 + 0 * whitened.sigma, working.y), whitened)
        working = working._replace(y=whitened.shocks)
    path, guess = guessed_regimes(baseline, working, random, number, hints.levels)
    model, counts = _least_squares(baseline, working, path)
    model = model if whitened is None else whitened.restore(model)
    shares = (counts + 1) / (working.mask.sum(0) + baseline.k)
    regimes, varies_best = baseline.regimes.start_from(guess, shares, best.regimes, random)
    return (model if varies_best is None else select(varies_best, best, model)).replace(regimes=regimes)


def start(template: Switching, sample: Sample, seed: Array, number: Array, best: Array, hints: Hints) -> Array:
    """The vector of start `number`, for each batch element. `best` is the best point that its sample has so far."""
    baseline, working, random = (
        template.with_vector(hints.baseline),
        hints.working or sample,
        HashedRandom(seed, number),
    )
    if baseline.regimes.is_latent:
        model = _latent_start(baseline, template.with_vector(best), working, hints, random, number)
    else:
        model = _observed_start(baseline, working, random, number)
    perturbed = model.replace(**{part.role: part.perturbed(random.signed) for part in model.parts})
    return select(number == 0, model, perturbed).with_fixed(baseline).vector
