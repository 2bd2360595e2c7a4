"""The sharp limit of a two-regime Markov(z) model: each regime is left at a threshold of its own."""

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


def best_hysteresis(template: Switching, standard: Standardised, settings: Settings) -> Array:
    """The vector of the best pair of thresholds, for a block of samples and their anchor.

    Pairs are ranked along one path that starts in regime 0, with errors taken as uncorrelated. The
    climb that starts from the winner uses the exact likelihood.
    """
    sample, nobs, total = standard.working, standard.nobs, standard.products[:, :, None, None]
    (length, samples), columns = sample.mask.shape, regression_columns(template, sample)
    fewest = fewest_rows(template, nobs, settings.trim)
    upper = np.triu_indices(columns.shape[1])
    unpack = np.zeros((columns.shape[1],) * 2, int)
    unpack[upper] = unpack.T[upper] = np.arange(len(upper[0]))
    products = jnp.concatenate([columns[:, upper[0]] * columns[:, upper[1]], sample.mask[:, None]], axis=1)

    def on_column(z: Array, indicator: Array) -> tuple[Array, Array]:
        ranking = SortedCovariate.of(z, sample.mask)

        def fitted(offsets: Array) -> tuple[Array, Switching]:
            """For (2, candidate, sample) offsets, in both orders: results are (order, candidate, sample)."""
            splits = ranking.split(offsets + fewest)
            middles = ranking.middle(splits)
            thresholds = jnp.stack([middles, middles[::-1]], axis=1)

            def step(state: tuple[Array, Array], period: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
                high = (period[0] > jnp.where(state[0] > 0, thresholds[1], thresholds[0])).astype(float)
                return (high, state[1] + high * period[1][:, None, None]), None

            low = jnp.zeros_like(thresholds[0])
            sums = scan(step, (low, jnp.zeros((products.shape[1], *low.shape))), (z, products))[0][1]
            counts = jnp.stack([nobs - sums[-1], sums[-1]])
            fit = regress(template, jnp.stack([total - sums[unpack], sums[unpack]], 2), counts, settings.variance_ratio)
            allowed = (counts >= template.min_rows).all(0) & (splits <= nobs - fewest).all(0)
            slope = sharp_slope((middles - ranking.below(splits)).min(0), 1.0) * jnp.ones_like(thresholds)
            line = jnp.concatenate([(-slope * thresholds)[:, None], slope[:, None] * leading(indicator, 3)], axis=1)
            regimes = fit.model.regimes
            assert isinstance(regimes, AbstractLatent)
            return preference(fit.loglik, allowed, fit.on_bound), fit.model.replace(
                regimes=regimes.with_full_coefficients(line[:, None])
            )

        slack = jnp.maximum(nobs.astype(int) - 2 * fewest, 0)
        chunk, budget = max(1, 64 // samples), jnp.maximum(settings.scanned_rows // nobs, 64) // 2
        offsets, _ = best_cuts(lambda u: fitted(u)[0].max(0), 2, slack, length, budget, chunk, settings.alike)
        values, models = fitted(offsets[:, None])
        points = models.vector[:, :, 0]
        best = values[:, 0].max(0), jnp.where(values[0] >= values[1], points[:, 0], points[:, 1])
        return gather_batch(best, jnp.where(settings.alike, best[0].argmax(), jnp.arange(samples)))

    return best_over_columns(on_column, sample.z)
