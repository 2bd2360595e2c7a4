"""The sharp limit of a two-regime Markov(z) model: each regime is left at a threshold of its own."""

import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.least_squares import regress, regression_columns
from jaxswitch.estimation.nesting import sharp_slope
from jaxswitch.estimation.scaling import Standardised
from jaxswitch.estimation.settings import Settings
from jaxswitch.estimation.thresholds import Ranking, best_over_columns, fewest_rows, preference
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.cuts import best_cuts
from jaxswitch.numerics.loops import leading, scan, take_lanes
from jaxswitch.parts.latent import Latent
from jaxswitch.parts.switching import Switching


def best_hysteresis(like: Switching, standard: Standardised, settings: Settings) -> Array:
    """The vector of the best pair of thresholds, for a block of samples and their anchor.

    Pairs are ranked along one path that starts in regime 0, with errors taken as uncorrelated. The
    climb that starts from the winner uses the exact likelihood.
    """
    sample, nobs, total = standard.rough, standard.nobs, standard.products[:, :, None, None]
    (length, samples), columns = sample.mask.shape, regression_columns(like, sample)
    fewest = fewest_rows(like, nobs, settings.trim)
    upper = np.triu_indices(columns.shape[1])
    unpack = np.zeros((columns.shape[1],) * 2, int)
    unpack[upper] = unpack.T[upper] = np.arange(len(upper[0]))
    products = jnp.concatenate([columns[:, upper[0]] * columns[:, upper[1]], sample.mask[:, None]], axis=1)

    def on_column(z: Array, indicator: Array) -> tuple[Array, Array]:
        ranking = Ranking.of(z, sample.mask)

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
            fit = regress(like, jnp.stack([total - sums[unpack], sums[unpack]], 2), counts, settings.variance_ratio)
            allowed = (counts >= like.fewest).all(0) & (splits <= nobs - fewest).all(0)
            slope = sharp_slope((middles - ranking.below(splits)).min(0), 1.0) * jnp.ones_like(thresholds)
            line = jnp.concatenate([(-slope * thresholds)[:, None], slope[:, None] * leading(indicator, 3)], axis=1)
            regimes = fit.model.regimes
            assert isinstance(regimes, Latent)
            return preference(fit.loglik, allowed, fit.on_bound), fit.model.replace(
                regimes=regimes.with_line(line[:, None])
            )

        slack = jnp.maximum(nobs.astype(int) - 2 * fewest, 0)
        chunk, budget = max(1, 64 // samples), jnp.maximum(settings.scanned_rows // nobs, 64) // 2
        offsets, _ = best_cuts(lambda u: fitted(u)[0].max(0), 2, slack, length, budget, chunk, settings.alike)
        values, models = fitted(offsets[:, None])
        points = models.vector[:, :, 0]
        best = values[:, 0].max(0), jnp.where(values[0] >= values[1], points[:, 0], points[:, 1])
        return take_lanes(best, jnp.where(settings.alike, best[0].argmax(), jnp.arange(samples)))

    return best_over_columns(on_column, sample.z)
