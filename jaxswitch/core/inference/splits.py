"""Hansen's (1996) statistics: a Wald or LM statistic at every threshold, for one sample and its fixed-regressor draws.

Rows are sorted on z once, so a draw costs one running sum and a small quadratic form for each threshold.
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.estimation.thresholds import SortedCovariate, rows_below
from jaxswitch.core.inference.auxiliary import linearised
from jaxswitch.core.inference.draws import key_of
from jaxswitch.core.inference.sieve import autoregressed, innovations
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.linalg import apply, inverse, outer, product
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add, leading, running_sum, time_sum

SUMMARIES = ("sup", "ave", "exp")
OBSERVED = -1  # the number of the draw that is the sample itself
_MAX_TUPLES = 2000


class Variant(NamedTuple):
    """Which of Hansen's statistics to compute, and how to draw it."""

    form: str  # "lm" or "wald"
    robust: bool
    gaussian: bool  # multipliers are standard normal, not random signs
    summary: str  # one of SUMMARIES
    fixed_covariance: bool = True  # whether robust LM keeps the sample's covariance in every draw

    @property
    def refits(self) -> bool:
        """Whether the residuals are recomputed at each threshold, which takes a pass over the sample."""
        return self.robust and self.form == "wald"

    @property
    def renews_covariance(self) -> bool:
        """Whether each draw estimates the robust covariance afresh."""
        return self.robust and self.form == "lm" and not self.fixed_covariance


class ThresholdScan(NamedTuple):
    """Each draw's sup, ave or exp statistic, and the first draw's statistic at every tuple of thresholds."""

    statistics: Array  # (draw,)
    path: Array  # (covariate, tuple), NaN where a tuple is not allowed
    df: Array


def rank_grid(k: int, nobs: int, fewest: int, variant: Variant) -> np.ndarray:
    """The candidate thresholds, as (k - 1, tuple) counts of the rows below each.

    These are all that leave each regime `fewest` rows or, if those are too many, an even grid. Zeros pad the
    tuples to a size class.
    """
    slack = max(nobs - k * fewest, 0)
    if variant.refits:
        most = min(max(20_000_000 // nobs, 32), 500)
    elif k == 2:
        most = slack + 1
    else:
        most = _MAX_TUPLES
    points = slack + 1 if k == 2 else next(n for n in itertools.count(1) if math.comb(n + k - 1, k - 1) > most)
    offsets = np.linspace(0, slack, min(points, most, slack + 1)).round().astype(int)
    tuples = offsets[None] if k == 2 else np.array(list(itertools.combinations_with_replacement(offsets, k - 1))).T
    grid = np.zeros((k - 1, padded_length(tuples.shape[1])), int)
    grid[:, : tuples.shape[1]] = tuples + fewest * np.arange(1, k)[:, None]
    return grid


def draws_per_chunk(length: int, columns: int, variant: Variant) -> int:
    """How many draws to compute together, so that their running sums fit in the processor's cache."""
    if variant.renews_covariance:
        return int(np.clip(2 ** int(np.log2(max(2**19 // (length * columns**2), 1))), 1, 64))
    return 1 if variant.refits else int(np.clip(2 ** int(np.log2(max(2**16 // (length * columns), 1))), 16, 64))


def _multipliers(keys: Array, draws: Array, length: int, gaussian: bool) -> Array:
    """The (time, draw) standard normals or random signs. One random 32-bit word gives 32 signs."""
    draw_keys = jax.vmap(jax.random.fold_in, (None, 0))(key_of(keys), draws.astype(jnp.uint32))
    if gaussian:
        return jax.vmap(lambda key: jax.random.normal(key, (length,)), out_axes=1)(draw_keys)
    words = jax.vmap(lambda key: jax.random.bits(key, (-(-length // 32),), jnp.uint32), out_axes=1)(draw_keys)
    bits = words[:, None] >> np.arange(32, dtype=np.uint32)[:, None] & 1
    return (1.0 - 2 * bits.astype(float)).reshape(-1, len(draws))[:length]


def _sandwiched(maps: Array, middles: Array) -> Array:
    """The sum over regimes of map @ middle @ map'."""
    return add(product(product(maps, middles), maps.swapaxes(0, 1)), 2)


def _products_by_regime(rows: Array, weights: Array, ends: Array) -> Array:
    """The weighted cross-products of the sorted rows between each pair of consecutive `ends`."""
    sums = running_sum(lambda row: outer(row[0], row[0]) * row[1], (rows, weights))
    return jnp.moveaxis(jnp.diff(sums[ends], axis=0), (0, 1), (2, 3))


@compiled
def split_statistics(
    template: Switching,
    linear: Switching | None,
    sample: Sample,
    ranks: Array,
    fewest: Array,
    keys: Array,
    draws: Array,
    chunks: Array,
    variant: Variant,
    sieve: Array | None = None,
) -> ThresholdScan:
    """Hansen's statistic for one sample, whose batch axis has length 1, and for its draws.

    `ranks` comes from `rank_grid`, and `keys` holds the seed and the sample's number. `draws` holds (chunk, draw)
    draw numbers, of which the first `chunks` chunks are run. `sieve` has the slopes of the errors' autoregression.
    """
    regimes, length, nobs = template.regimes, len(sample.y), sample.mask.sum()
    assert isinstance(regimes, ThresholdRegimes)
    x, residuals, switching = linearised(template, linear, sample)
    size, k = x.shape[1], template.k

    def prepared(z: Array) -> tuple:
        """What all draws share for one candidate z: its order, the splits, and the weights of the scores."""
        ranking = SortedCovariate.of(z, sample.mask)
        order = ranking.order[:, 0]
        known = rows_below(z, sample.mask, regimes.thresholds)[:, 0]
        splits = known if regimes.known else ranking.split(ranks[..., None])[..., 0]
        ends = jnp.pad(splits, ((1, 1), (0, 0)), constant_values=((0, nobs.astype(int)), (0, 0)))
        allowed = (jnp.diff(ends, axis=0) >= fewest).all(0)
        rows = x[order]
        products = _products_by_regime(rows, sample.mask[order], ends)
        # In regime j, the added regressors net of x are maps[:, :, j] @ x.
        selectors = np.einsum("rj,sp->rspj", np.eye(k - 1, k), np.eye(switching, size))
        maps = leading(selectors, 2) - jnp.moveaxis(products[:switching, :, :-1], 2, 0)[:, :, :, None] / nobs
        maps = maps.reshape(-1, *maps.shape[2:])
        robust_lm = variant.robust and not variant.refits
        weights = inverse(
            _sandwiched(maps, _products_by_regime(rows, residuals[order] ** 2, ends) if robust_lm else products)
        )
        return order, rows, ends, allowed, maps, weights

    def path(column: tuple, errors: Array) -> Array:
        """The (tuple, draw) statistics for one candidate z."""
        order, rows, ends, _, maps, weights = column
        errors = errors[order]
        sums = running_sum(lambda row: row[0] * row[1], (rows, errors))
        # The last regime's sum is the total less the others', and the maps of two regimes differ by a constant.
        regime_sums = jnp.moveaxis(jnp.diff(sums[ends[:-1], :switching], axis=0), 2, 1).reshape(
            len(maps), *ends.shape[1:], -1
        )
        scores = regime_sums + apply(maps[:, :, -1], sums[-1][:, None])
        if variant.renews_covariance:
            null_residuals = errors - add(rows * sums[-1], 1) / nobs
            weights = inverse(_sandwiched(maps, _products_by_regime(rows, null_residuals**2, ends)))
        slopes = apply(weights, scores)
        gain = add(scores * slopes)
        if variant.refits:
            fits = sums[-1][:, None, None] / nobs + add(maps * slopes[:, None, None])
            time = jnp.arange(length)[:, None, None]
            squared_residuals = (errors[:, :, None] - jnp.tensordot(rows[..., 0], fits[..., 0], 1)) ** 2
            pairs = rows * rows.swapaxes(1, 2)
            middles = jnp.tensordot(pairs, squared_residuals * ((time >= ends[:-1]) & (time < ends[1:])), (0, 0))[
                ..., None
            ]
            return add(scores * apply(inverse(_sandwiched(maps, middles)), scores))
        if variant.robust:
            return gain
        squares = time_sum(jnp.square, errors) - add(sums[-1] ** 2) / nobs
        return (nobs - size) * gain / squares if variant.form == "lm" else nobs * gain / (squares - gain)

    columns = lax.map(prepared, sample.z.swapaxes(0, 1))
    allowed = columns[3][..., None]

    def run_chunk(chunk: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        scale = sample.mask if variant.gaussian and not variant.robust else residuals
        signs = _multipliers(keys, draws[chunk], length, variant.gaussian)
        drawn = (
            scale * signs if sieve is None else sample.mask * autoregressed(innovations(scale, sieve) * signs, sieve)
        )
        errors = jnp.where(draws[chunk] == OBSERVED, residuals, drawn)
        paths = lax.map(lambda column: path(column, errors), columns)
        values = jnp.where(allowed, paths, -jnp.inf).reshape(-1, draws.shape[1])
        if variant.summary == "sup":
            summary = values.max(0)
        elif variant.summary == "ave":
            summary = jnp.maximum(values, 0).sum(0) / allowed.sum()
        else:
            summary = jax.nn.logsumexp(0.5 * values, 0) - jnp.log(allowed.sum())
        return jnp.asarray(state[0]).at[chunk].set(summary), jnp.where(chunk == 0, paths[..., 0], state[1])

    statistics, first_path = lax.fori_loop(0, chunks, run_chunk, (jnp.zeros(draws.shape), jnp.zeros(allowed.shape[:2])))
    return ThresholdScan(
        statistics.ravel(), jnp.where(allowed[..., 0], first_path, jnp.nan), jnp.asarray((k - 1) * switching)
    )
