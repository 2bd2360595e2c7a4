"""Threshold search with hysteresis: the sharp limit of a two-regime Markov(z) model.

In that limit each regime has a separate threshold in z, at which the process leaves it.
"""

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.least_squares import regress, regression_columns
from jaxswitch.core.estimation.settings import Settings
from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.estimation.thresholds import SortedCovariate, best_over_columns, fewest_rows, preference
from jaxswitch.core.models.regimes.latent.probabilities import AbstractLatent, sharp_slope
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.partition import best_cuts
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import gather_batch, leading, scan
from jaxswitch.core.runtime.plan import plan


def best_hysteresis(template: Switching, standard: Standardised, settings: Settings) -> Array:
    """The (parameter, sample) vector of the model with the best pair of thresholds, for a block of samples.

    `template` is their least-squares baseline. Pairs are ranked by least squares along the one path that starts in
    regime 0, with the errors taken as uncorrelated. The winner is only a start: the optimisation from it uses the
    exact likelihood.
    """
    sample, nobs, total = standard.working, standard.nobs, standard.products[:, :, None, None]
    (length, samples), columns = sample.mask.shape, regression_columns(template, sample)
    fewest = fewest_rows(template, nobs, settings.trim)
    upper = np.triu_indices(columns.shape[1])
    packed_position = np.zeros((columns.shape[1],) * 2, int)
    packed_position[upper] = packed_position.T[upper] = np.arange(len(upper[0]))
    # Each row holds the upper triangle of its cross-products, and then its mask, which sums to a count.
    products = jnp.concatenate([columns[:, upper[0]] * columns[:, upper[1]], sample.mask[:, None]], axis=1)

    def on_column(z: Array, indicator: Array) -> tuple[Array, Array]:
        ranking = SortedCovariate.of(z, sample.mask)

        def fitted(offsets: Array) -> tuple[Array, Switching]:
            """The preferences and fitted models for (2, candidate, sample) offsets of the thresholds' ranks.

            Each pair is assigned to the regimes in both orders, so the results are (order, candidate, sample).
            """
            splits = ranking.split(offsets + fewest)
            middles = ranking.middle(splits)
            thresholds = jnp.stack([middles, middles[::-1]], axis=1)

            def step(state: tuple[Array, Array], period: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
                (was_high, high_sums), (covariate, row_products) = state, period
                high = (covariate > jnp.where(was_high > 0, thresholds[1], thresholds[0])).astype(float)
                return (high, high_sums + high * row_products[:, None, None]), None

            low = jnp.zeros_like(thresholds[0])
            sums = scan(step, (low, jnp.zeros((products.shape[1], *low.shape))), (z, products))[0][1]
            counts = jnp.stack([nobs - sums[-1], sums[-1]])
            fit = regress(
                template,
                jnp.stack([total - sums[packed_position], sums[packed_position]], 2),
                counts,
                settings.variance_ratio,
            )
            allowed = (counts >= template.min_rows).all(0) & (splits <= nobs - fewest).all(0)
            slope = sharp_slope((middles - ranking.below(splits)).min(0), 1.0) * jnp.ones_like(thresholds)
            logit_coefficients = jnp.concatenate(
                [(-slope * thresholds)[:, None], slope[:, None] * leading(indicator, 3)], axis=1
            )
            regimes = fit.model.regimes
            assert isinstance(regimes, AbstractLatent)
            return preference(fit.loglik, allowed, fit.on_bound), fit.model.replace(
                regimes=regimes.with_full_coefficients(logit_coefficients[:, None])
            )

        slack = jnp.maximum(nobs.astype(int) - 2 * fewest, 0)
        chunk = int(np.clip(64 * plan().candidate_multiple // samples, 1, 64))
        budget = jnp.maximum(settings.scanned_rows // nobs, 64) // 2
        offsets, _ = best_cuts(
            lambda candidates: fitted(candidates)[0].max(0), 2, slack, length, budget, chunk, settings.repeats_sample
        )
        values, models = fitted(offsets[:, None])
        points = models.vector[:, :, 0]
        best = values[:, 0].max(0), jnp.where(values[0] >= values[1], points[:, 0], points[:, 1])
        # Copies of one sample have each searched a share of the grid, so they all take the best copy's result.
        return gather_batch(best, jnp.where(settings.repeats_sample, best[0].argmax(), jnp.arange(samples)))

    return best_over_columns(on_column, sample.z)
