"""Thresholds by exhaustive search: sort on z once, then every split is a difference of running sums."""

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
from jaxswitch.core.estimation.least_squares import products_under, regress, regression_columns, segment_gain, solves
from jaxswitch.core.estimation.objective import by_custom_optimiser, evaluate
from jaxswitch.core.estimation.settings import Estimate, Settings, Status
from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample, mean_and_spread
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.bfgs import advance, begin
from jaxswitch.core.numerics.linalg import outer
from jaxswitch.core.numerics.partition import best_cuts, best_partition
from jaxswitch.core.numerics.sorting import ascending
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import fold, leading, running_sum, scan, select
from jaxswitch.core.runtime.pytrees import Tree, taken

_LONGEST_PARTITIONED = 20_480  # rows; dynamic programming is quadratic in them
# Values of z closer than this many standard deviations differ by rounding alone, and are not split.
_TIE = 1e-8
_BOUND_PENALTY = 1e9
_ROUNDS = 12  # of reweighting, while splits are only ranked


class SortedCovariate(NamedTuple):
    """One covariate in ascending order. A split is the number of rows at or below a threshold."""

    order: Array
    values: Array
    next_split: Array  # (time + 1, sample): the first split from here on that separates no ties

    @classmethod
    def of(cls, z: Array, mask: Array) -> "SortedCovariate":
        rows = jnp.broadcast_to(jnp.arange(len(z))[:, None], z.shape)
        mean, spread = mean_and_spread(z[:, None], mask)
        order = ascending(jnp.where(mask > 0, z - mean, jnp.inf))
        # Values that differ by rounding may be out of order, and each takes the largest so far.
        values = taken(jnp.where(mask > 0, z, jnp.inf), order)
        values = scan(lambda a, b: (lax.max(a, b),) * 2, values[0], values)[1]
        distinct = jnp.diff(values, axis=0, append=jnp.inf) > _TIE * spread
        splits = jnp.concatenate([rows[:1], jnp.where(distinct | jnp.isinf(values), rows + 1, len(z))])
        return cls(order, values, scan(lambda a, b: (lax.min(a, b),) * 2, splits[-1], splits, reverse=True)[1])

    def split(self, rank: Array) -> Array:
        return at_rows(self.next_split, rank)

    def below(self, split: Array) -> Array:
        return at_rows(self.values, split - 1)

    def middle(self, split: Array) -> Array:
        return 0.5 * (self.below(split) + at_rows(self.values, split))


def at_rows(array: Array, rows: Array) -> Array:
    """From (time, *own, sample) and (*any, sample) rows: (*own, *any, sample)."""
    flat = rows.reshape(-1, *(1,) * (array.ndim - 2), rows.shape[-1])
    taken = jnp.moveaxis(jnp.take_along_axis(array, flat, axis=0, mode="clip"), 0, -2)
    return taken.reshape(array.shape[1:-1] + rows.shape)


def fewest_rows(model: Switching, nobs: Array, trim: Array | float) -> Array:
    """The smallest regime that trimming allows."""
    arrays = jnp if isinstance(nobs, jax.Array) else np
    return arrays.maximum(arrays.ceil(trim * nobs - 1e-9), model.min_rows).astype(int)


def rows_below(z: Array, mask: Array, thresholds: Array) -> Array:
    """The (regime - 1, 1, sample) splits that (regime - 1, sample) thresholds make."""
    return ((z <= thresholds[:, None]) & (mask > 0)).sum(1, keepdims=True)


def preference(loglik: Array, allowed: Array, on_bound: Array) -> Array:
    return jnp.where(allowed, loglik - _BOUND_PENALTY * on_bound, -jnp.inf)


def best_over_columns(search: Callable[[Array, Array], tuple[Array, Tree]], z: Array) -> Tree:
    """Run `search(column, indicator)`, which gives (preference, pytree), and keep each sample's best."""
    if z.shape[1] == 1:
        return search(z[:, 0], jnp.ones(1))[1]
    values, found = lax.map(lambda pair: search(*pair), (z.swapaxes(0, 1), jnp.eye(z.shape[1])))
    return jax.tree.map(lambda a: at_rows(a, values.argmax(0)), found)


def _refined(model: Switching, sample: Sample, settings: Settings) -> tuple[Switching, Array, Array]:
    """Climb from models batched as (candidate, sample), where least squares is not the optimum."""
    candidates, samples = model.batch
    data = jax.tree.map(lambda a: jnp.tile(a, candidates), sample)
    point = by_custom_optimiser(model, settings, data, model.vector.reshape(-1, candidates * samples))
    lanes = lax.while_loop(
        lambda lanes: ~lanes.done.all(),
        lambda lanes: advance(lanes, lambda at: evaluate(model, settings.variance_ratio, data, at), settings.stopping),
        begin(point, blank_tally(model, point.shape[1])),
    )
    point, value, converged = (a.reshape(*a.shape[:-1], candidates, samples) for a in (*lanes[:2], lanes.converged))
    return within_bounds(model.with_vector(point), settings.variance_ratio), value, converged


def _squared(row: Array) -> Array:
    return outer(row, row)


class Splitter:
    """Fits of a block of standardised samples, split along one covariate."""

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
        """The products of the rows below each split."""
        return running_sum(_squared, taken(self.rows, self.ranking.order))

    def _fit(self, products: Array, counts: Array, thresholds: Array, rounds: int) -> tuple[Array, Estimate]:
        baseline, settings = self.baseline, self.settings
        model, loglik, on_bound = regress(baseline, products, counts, settings.variance_ratio, rounds)
        regimes = model.regimes
        assert isinstance(regimes, ThresholdRegimes)
        if baseline.k > 1 and not regimes.known:
            variable = leading(self.indicator, 2) * jnp.ones(counts.shape[1:])
            model = model.replace(regimes=dataclasses.replace(regimes, thresholds=thresholds, variable=variable))
        allowed = fold(jnp.minimum, counts) >= self.min_rows
        converged = allowed & jnp.isfinite(loglik)
        if not solves(baseline):
            model, loglik, climbed = _refined(model, self.sample, settings)
            converged, on_bound = converged & climbed, model.family.variance_ratio <= settings.variance_ratio * 1.000001
        status = jnp.where(allowed, jnp.where(on_bound, Status.ON_VARIANCE_BOUND, Status.INTERIOR), Status.COLLAPSED)
        one = jnp.ones_like(status)
        estimate = Estimate(model, loglik, converged, status, one, one, loglik, counts, one > 0)
        return preference(loglik, allowed, on_bound), estimate

    def fitted(self, running: Array, splits: Array, rounds: int = _ROUNDS) -> tuple[Array, Estimate]:
        """The preference for each of the (regime - 1, candidate, sample) splits, and its fit."""
        ends = jnp.concatenate([splits, jnp.broadcast_to(self.nobs, (1, *splits.shape[1:]))])
        products, counts = jnp.diff(at_rows(running, ends), axis=2, prepend=0.0), jnp.diff(ends, axis=0, prepend=0)
        return self._fit(products, counts.astype(float), self.ranking.below(splits), rounds)

    def at(self, thresholds: Array, rounds: int = 300) -> tuple[Array, Estimate]:
        """The same for one set of (regime - 1, sample) thresholds, which needs no sorting."""
        split = self.baseline.replace(regimes=ThresholdRegimes(thresholds, jnp.ones((1, 1))))
        sums = products_under(split, self.standard, self.z[:, None])
        return jax.tree.map(lambda a: a[..., 0, :], self._fit(*(a[..., None, :] for a in (*sums, thresholds)), rounds))

    def _chunk(self, values: int) -> int:
        """How many candidates to take at once, for about this many values in all."""
        return 2 ** int(np.log2(np.clip(values // len(self.nobs), 1, len(self.rows))))

    def enumerated(self) -> tuple[Array, Array]:
        """The best splits among those that the budget allows, and whether those were all."""
        baseline, settings, nobs, running = self.baseline, self.settings, self.nobs, self.running()

        def placed(offsets: Array) -> Array:
            return self.ranking.split(offsets + leading(np.arange(1, baseline.k), 2) * self.min_rows)

        budget, chunk = settings.cuts + 0 * nobs, self._chunk(8192 // running.shape[1] ** 2 * 4)
        if not solves(baseline):
            budget = settings.climbed_rows // (nobs * (baseline.states // 2)) + 32
            chunk = self._chunk(16 if len(running) < 20_000 else 2)
        slack = jnp.maximum(nobs - baseline.k * self.min_rows, 0)
        offsets, exhaustive = best_cuts(
            lambda at: self.fitted(running, placed(at))[0], baseline.k - 1, slack, len(self.rows), budget, chunk
        )
        return placed(offsets[:, None])[:, 0], exhaustive

    def swept(self) -> Array:
        """The best of all single splits, by least squares. Rows change sides one by one, so no sums are stored."""
        total, nobs, fewest = self.standard.products, self.nobs, self.min_rows
        lowest, highest, upper = fewest.min(), (nobs - fewest).max(), leading(np.arange(2) == 1, 2)

        def tried(below: Array, split: Array, may_cut: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            products = jnp.where(upper, (total - below)[:, :, None, None], below[:, :, None, None])
            counts = jnp.where(upper, nobs - split, split).astype(float)
            value = self._fit(products, counts, counts[:1], _ROUNDS)[0][0]
            return select(may_cut & (value > best[0]), (value, split), best)

        def step(state: tuple[Array, tuple], period: tuple[Array, Array, Array]) -> tuple[tuple, None]:
            (below, best), (split, order, next_split) = state, period
            below = below + _squared(taken(self.rows, order[None])[0])
            inside = (split >= lowest) & (split <= highest)
            return (
                below,
                lax.cond(inside, tried, lambda *given: given[-1], below, split, next_split == split, best),
            ), None

        periods = jnp.arange(1, len(self.rows) + 1), self.ranking.order, self.ranking.next_split[1:]
        return scan(step, (0 * total, (jnp.full(len(nobs), -jnp.inf), nobs)), periods)[0][1][1][None]

    def partitioned(self) -> Array:
        """The best splits of all, where the objective is a sum over regimes."""
        running = self.running()

        def gain(starts: Array, ends: Array) -> Array:
            products = at_rows(running, ends)[:, :, :, None] - at_rows(running, starts)[:, :, None]
            return segment_gain(self.baseline, products, ends[:, None] - starts)

        may_cut = self.ranking.next_split == jnp.arange(len(running))[:, None]
        chunk = self._chunk(65_536 // (len(running) * running.shape[1] ** 2))
        return best_partition(gain, self.baseline.k, self.nobs, self.min_rows, may_cut, chunk)

    def best(self) -> tuple[Array, Array]:
        """The best splits, and whether they are sure to be."""
        baseline, mean, sure = self.baseline, self.baseline.mean, self.nobs > 0
        if baseline.k == 2 and solves(baseline):
            return self.swept(), sure
        separable = (
            solves(baseline)
            and not (baseline.fixed or len(mean.common))
            and (baseline.family.switches or not mean.responses)
        )
        if not separable or len(self.rows) > _LONGEST_PARTITIONED:
            return self.enumerated()
        splits = self.partitioned()
        if not baseline.family.switches:
            return splits, sure
        # The bound on the variances ties the regimes together, so where it binds the answer may lie elsewhere.
        value, estimate = self.at(self.ranking.below(splits))
        bound = estimate.status == Status.ON_VARIANCE_BOUND
        other, exhaustive = lax.cond(bound.any(), self.enumerated, lambda: (splits, sure))
        return select(self.at(self.ranking.below(other))[0] > value, other, splits), exhaustive | ~bound


def fit_thresholds(baseline: Switching, standard: Standardised, settings: Settings) -> Estimate:
    """Fit a block of standardised samples. With one regime there is nothing to search."""
    regimes, sample = baseline.regimes, standard.sample
    assert isinstance(regimes, ThresholdRegimes)
    searched = baseline.k > 1 and not regimes.known
    fewest = fewest_rows(baseline, standard.nobs, settings.trim * searched)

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
