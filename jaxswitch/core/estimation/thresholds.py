"""Threshold estimation by exhaustive search.

The rows are sorted on z once. A regime's cross-products under any split are then a difference of running sums.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.estimation.bounds import within_bounds
from jaxswitch.core.estimation.e_step import blank_tally
from jaxswitch.core.estimation.least_squares import (
    cross_products_under,
    least_squares_is_exact,
    regress,
    regression_columns,
    segment_gain,
)
from jaxswitch.core.estimation.objective import by_custom_optimiser, evaluate
from jaxswitch.core.estimation.settings import Estimate, Settings, Status
from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample, mean_and_spread
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import advance, begin
from jaxswitch.core.numerics.hashed_random import HashedRandom
from jaxswitch.core.numerics.linalg import outer
from jaxswitch.core.numerics.partition import best_cuts, best_partition
from jaxswitch.core.numerics.sorting import ascending
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import fold, leading, running_extreme, running_sum, scan, select
from jaxswitch.core.runtime.plan import plan, power_of_two
from jaxswitch.core.runtime.pytrees import Tree, taken

_LONGEST_PARTITIONED = 20_480  # rows; dynamic programming is quadratic in them
# Values of z closer than this many standard deviations differ by rounding alone, and are not split.
_TIE = 1e-8
_BOUND_PENALTY = 1e9  # ranks every fit on the variance bound below every interior one
_RECURSION_STARTS = 16
_RANKING_ROUNDS = 12  # iterations of weighted least squares, while splits are only being ranked


class SortedCovariate(NamedTuple):
    """One covariate in ascending order. A split is the number of rows at or below a threshold."""

    order: Array
    values: Array
    next_split: Array  # (time + 1, sample): the first split at or after each rank that separates no ties

    @classmethod
    def of(cls, z: Array, mask: Array) -> "SortedCovariate":
        """Sort a (time, sample) covariate, with the masked rows last."""
        rows = jnp.broadcast_to(jnp.arange(len(z))[:, None], z.shape)
        mean, spread = mean_and_spread(z[:, None], mask)
        order = ascending(jnp.where(mask > 0, z - mean, jnp.inf))
        # The sort may misorder values that differ only by rounding, so take their running maximum.
        values = taken(jnp.where(mask > 0, z, jnp.inf), order)
        values = running_extreme(values, highest=True)
        distinct = jnp.diff(values, axis=0, append=jnp.inf) > _TIE * spread
        splits = jnp.concatenate([rows[:1], jnp.where(distinct | jnp.isinf(values), rows + 1, len(z))])
        return cls(order, values, running_extreme(splits, highest=False, reverse=True))

    def split(self, rank: Array) -> Array:
        """The first split at or after `rank` that separates no ties."""
        return at_rows(self.next_split, rank)

    def below(self, split: Array) -> Array:
        """The largest value of z on the lower side of the split."""
        return at_rows(self.values, split - 1)

    def middle(self, split: Array) -> Array:
        """The midpoint of the values of z on either side of the split."""
        return 0.5 * (self.below(split) + at_rows(self.values, split))


def at_rows(array: Array, rows: Array) -> Array:
    """Gather each sample's rows: a (time, *inner, sample) array at (*any, sample) rows is (*inner, *any, sample)."""
    flat = rows.reshape(-1, *(1,) * (array.ndim - 2), rows.shape[-1])
    taken = jnp.moveaxis(jnp.take_along_axis(array, flat, axis=0, mode="clip"), 0, -2)
    return taken.reshape(array.shape[1:-1] + rows.shape)


def fewest_rows(model: Switching, nobs: Array, trim: Array | float) -> Array:
    """The fewest rows that a regime may have: a share `trim` of the sample, and at least the model's minimum."""
    xp = jnp if isinstance(nobs, jax.Array) else np
    return xp.maximum(xp.ceil(trim * nobs - 1e-9), model.min_rows).astype(int)


def rows_below(z: Array, mask: Array, thresholds: Array) -> Array:
    """The number of used rows at or below each of the (regime - 1, sample) thresholds, as (regime - 1, 1, sample)."""
    return ((z <= thresholds[:, None]) & (mask > 0)).sum(1, keepdims=True)


def preference(loglik: Array, allowed: Array, on_bound: Array) -> Array:
    """The score that ranks candidates: the log-likelihood, penalised on the variance bound, or -inf if not allowed."""
    return jnp.where(allowed, loglik - _BOUND_PENALTY * on_bound, -jnp.inf)


def best_over_columns(search: Callable[[Array, Array], tuple[Array, Tree]], z: Array) -> Tree:
    """Search each column of z as the threshold variable, and keep each sample's best result.

    `search(column, indicator)` gets the column and its one-hot indicator, and returns a preference and a pytree.
    """
    if z.shape[1] == 1:
        return search(z[:, 0], jnp.ones(1))[1]
    values, results = lax.map(lambda pair: search(*pair), (z.swapaxes(0, 1), jnp.eye(z.shape[1])))
    return jax.tree.map(lambda a: at_rows(a, values.argmax(0)), results)


def _refined(model: Switching, sample: Sample, settings: Settings) -> tuple[Switching, Array, Array]:
    """Optimise a (candidate, sample) batch of models numerically, for when least squares is not the optimum.

    Return the models, their log-likelihoods and whether each converged.
    """
    candidates, samples = model.batch
    data = jax.tree.map(lambda a: jnp.tile(a, candidates), sample)
    point = by_custom_optimiser(model, settings, data, model.vector.reshape(-1, candidates * samples))
    state = lax.while_loop(
        lambda state: ~state.done.all(),
        lambda state: advance(state, lambda at: evaluate(model, settings.variance_ratio, data, at), settings.stopping),
        begin(point, blank_tally(model, point.shape[1])),
    )
    point, value, converged = (a.reshape(*a.shape[:-1], candidates, samples) for a in (*state[:2], state.converged))
    return within_bounds(model.with_vector(point), settings.variance_ratio), value, converged


def _refined_from_starts(model: Switching, sample: Sample, settings: Settings) -> tuple[Switching, Array, Array]:
    """`_refined` for one candidate of each sample, from random starts too. A recursion can have several optima."""
    samples = model.batch[1]
    number = np.repeat(np.arange(_RECURSION_STARTS), samples)
    copies, random = (
        model.with_vector(jnp.tile(model.vector[:, 0], _RECURSION_STARTS)),
        HashedRandom(np.uint32(0), jnp.asarray(number)),
    )
    perturbed = copies.replace(**{part.role: part.perturbed(random.signed) for part in copies.parts})
    starts = select(number == 0, copies, perturbed).with_fixed(copies).vector
    optima = _refined(model.with_vector(starts.reshape(-1, _RECURSION_STARTS, samples)), sample, settings)
    best = jnp.nan_to_num(optima[1], nan=-jnp.inf).argmax(0)
    return jax.tree.map(lambda a: jnp.take_along_axis(a, best.reshape((1,) * (a.ndim - 1) + (-1,)), axis=-2), optima)


def _row_products(row: Array) -> Array:
    return outer(row, row)


class Splitter:
    """Fits and searches the splits of a block of standardised samples along one covariate."""

    def __init__(
        self, baseline: Switching, standard: Standardised, settings: Settings, z: Array, indicator: Array, fewest: Array
    ) -> None:
        self.baseline, self.standard, self.sample, self.settings = baseline, standard, standard.sample, settings
        self.z, self.indicator, self.nobs, self.min_rows = z, indicator, standard.nobs.astype(int), fewest
        self.rows = regression_columns(baseline, standard.working)

    @functools.cached_property
    def ranking(self) -> SortedCovariate:
        return SortedCovariate.of(self.z, self.sample.mask)

    def running(self) -> Array:
        """The (time + 1, column, column, sample) cross-products of the rows below each split."""
        return running_sum(_row_products, taken(self.rows, self.ranking.order))

    def _fit(
        self, products: Array, counts: Array, thresholds: Array, rounds: int, refine: Callable = _refined
    ) -> tuple[Array, Estimate]:
        """The preferences and estimates for a (candidate, sample) batch of cross-products by regime."""
        baseline, settings = self.baseline, self.settings
        model, loglik, on_bound = regress(baseline, products, counts, settings.variance_ratio, rounds)
        regimes = model.regimes
        assert isinstance(regimes, ThresholdRegimes)
        if baseline.k > 1 and not regimes.known:
            variable = leading(self.indicator, 2) * jnp.ones(counts.shape[1:])
            model = model.replace(regimes=dataclasses.replace(regimes, thresholds=thresholds, variable=variable))
        allowed = fold(jnp.minimum, counts) >= self.min_rows
        converged = allowed & jnp.isfinite(loglik)
        if not least_squares_is_exact(baseline):
            model, loglik, optimised = refine(model, self.sample, settings)
            converged = converged & optimised
            on_bound = model.family.variance_ratio <= settings.variance_ratio * 1.000001
        status = jnp.where(allowed, jnp.where(on_bound, Status.ON_VARIANCE_BOUND, Status.INTERIOR), Status.COLLAPSED)
        one = jnp.ones_like(status)
        estimate = Estimate(model, loglik, converged, status, one, one, loglik, counts, one > 0)
        return preference(loglik, allowed, on_bound), estimate

    def fitted(self, running: Array, splits: Array, rounds: int = _RANKING_ROUNDS) -> tuple[Array, Estimate]:
        """The preferences and estimates for (regime - 1, candidate, sample) splits, given the `running` sums."""
        ends = jnp.concatenate([splits, jnp.broadcast_to(self.nobs, (1, *splits.shape[1:]))])
        products, counts = jnp.diff(at_rows(running, ends), axis=2, prepend=0.0), jnp.diff(ends, axis=0, prepend=0)
        return self._fit(products, counts.astype(float), self.ranking.below(splits), rounds)

    def at(self, thresholds: Array, rounds: int = 300) -> tuple[Array, Estimate]:
        """The preference and estimate for one set of (regime - 1, sample) thresholds. This needs no sorting."""
        split = self.baseline.replace(regimes=ThresholdRegimes(thresholds, jnp.ones((1, 1))))
        sums = cross_products_under(split, self.standard, self.z[:, None])
        refine = _refined_from_starts if self.baseline.is_stateful else _refined
        products, counts, thresholds = (a[..., None, :] for a in (*sums, thresholds))
        return jax.tree.map(lambda a: a[..., 0, :], self._fit(products, counts, thresholds, rounds, refine))

    def _chunk_size(self, values: int) -> int:
        """How many candidates to evaluate at once: a power of two, for about `values` in all over the samples."""
        return power_of_two(min(values * plan().candidate_multiple // len(self.nobs), len(self.rows)))

    def search_grid(self) -> tuple[Array, Array]:
        """The best splits among as many as the budget allows, and whether every split was tried."""
        baseline, settings, nobs, running = self.baseline, self.settings, self.nobs, self.running()

        def splits_at(offsets: Array) -> Array:
            return self.ranking.split(offsets + leading(np.arange(1, baseline.k), 2) * self.min_rows)

        budget, chunk = settings.cuts + 0 * nobs, self._chunk_size(8192 // running.shape[1] ** 2 * 4)
        if not least_squares_is_exact(baseline):
            budget = settings.optimised_rows // (nobs * (baseline.states // 2)) + 32
            chunk = self._chunk_size(16 if len(running) < 20_000 else 2)
        slack = jnp.maximum(nobs - baseline.k * self.min_rows, 0)
        offsets, exhaustive = best_cuts(
            lambda at: self.fitted(running, splits_at(at))[0], baseline.k - 1, slack, len(self.rows), budget, chunk
        )
        return splits_at(offsets[:, None])[:, 0], exhaustive

    def search_single_split(self) -> Array:
        """The (1, sample) best split into two regimes, by least squares.

        Rows pass to the lower regime one at a time, so no running sums are stored. That suits a CPU.
        """
        total, nobs, fewest = self.standard.products, self.nobs, self.min_rows
        lowest, highest, upper = fewest.min(), (nobs - fewest).max(), leading(np.arange(2) == 1, 2)

        def try_split(below: Array, split: Array, may_cut: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            products = jnp.where(upper, (total - below)[:, :, None, None], below[:, :, None, None])
            counts = jnp.where(upper, nobs - split, split).astype(float)
            value = self._fit(products, counts, counts[:1], _RANKING_ROUNDS)[0][0]
            return select(may_cut & (value > best[0]), (value, split), best)

        def step(state: tuple[Array, tuple], period: tuple[Array, Array, Array]) -> tuple[tuple, None]:
            (below, best), (split, order, next_split) = state, period
            below = below + _row_products(taken(self.rows, order[None])[0])
            inside = (split >= lowest) & (split <= highest)
            best = lax.cond(inside, try_split, lambda *operands: operands[-1], below, split, next_split == split, best)
            return (below, best), None

        periods = jnp.arange(1, len(self.rows) + 1), self.ranking.order, self.ranking.next_split[1:]
        initial = 0 * total, (jnp.full(len(nobs), -jnp.inf), nobs)
        (_, (_, best_split)), _ = scan(step, initial, periods)
        return best_split[None]

    def search_partitions(self) -> Array:
        """The globally best splits, by dynamic programming. The objective must be a sum over regimes."""
        running = self.running()

        def gain(starts: Array, ends: Array) -> Array:
            products = at_rows(running, ends)[:, :, :, None] - at_rows(running, starts)[:, :, None]
            return segment_gain(self.baseline, products, ends[:, None] - starts)

        may_cut = self.ranking.next_split == jnp.arange(len(running))[:, None]
        chunk = self._chunk_size(65_536 // (len(running) * running.shape[1] ** 2))
        return best_partition(gain, self.baseline.k, self.nobs, self.min_rows, may_cut, chunk)

    def best(self) -> tuple[Array, Array]:
        """The (regime - 1, sample) best splits by the method that suits the model, and whether it was exhaustive."""
        baseline, mean, all_exhaustive = self.baseline, self.baseline.mean, self.nobs > 0
        if baseline.k == 2 and least_squares_is_exact(baseline):
            return self.search_grid() if plan().wide else (self.search_single_split(), all_exhaustive)
        separable = (
            least_squares_is_exact(baseline)
            and not (baseline.fixed or len(mean.common))
            and (baseline.family.switches or not mean.responses)
        )
        if not separable or len(self.rows) > _LONGEST_PARTITIONED:
            return self.search_grid()
        splits = self.search_partitions()
        if not baseline.family.switches:
            return splits, all_exhaustive
        # The bound on the variances ties the regimes together, so where it binds the answer may lie elsewhere.
        value, estimate = self.at(self.ranking.below(splits))
        on_bound = estimate.status == Status.ON_VARIANCE_BOUND
        grid_splits, exhaustive = lax.cond(on_bound.any(), self.search_grid, lambda: (splits, all_exhaustive))
        return select(self.at(self.ranking.below(grid_splits))[0] > value, grid_splits, splits), exhaustive | ~on_bound


def fit_thresholds(baseline: Switching, standard: Standardised, settings: Settings) -> Estimate:
    """Fit a threshold model to a block of standardised samples.

    With one regime, or with known thresholds, there is nothing to search.
    """
    regimes, sample = baseline.regimes, standard.sample
    assert isinstance(regimes, ThresholdRegimes)
    searched = baseline.k > 1 and not regimes.known
    fewest = fewest_rows(baseline, standard.nobs, settings.trim if searched else 0.0)

    def on_column(z: Array, indicator: Array) -> tuple[Array, Estimate]:
        splitter = Splitter(baseline, standard, settings, z, indicator, fewest)
        if not searched:
            return splitter.at(regimes.thresholds)
        splits, exhaustive = splitter.best()
        value, estimate = splitter.at(splitter.ranking.below(splits))
        return value, estimate._replace(exhaustive=exhaustive)

    if baseline.k == 1:
        return on_column(sample.mask, jnp.ones(0))[1]
    return best_over_columns(on_column, sample.z)
