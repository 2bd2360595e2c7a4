"""Thresholds by exhaustive search: sort on z once, then every split is a difference of running sums."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.estimation.expectation import blank_tally, evaluate, within_bounds
from jaxswitch.estimation.least_squares import regress, regression_columns
from jaxswitch.estimation.scaling import mean_and_spread
from jaxswitch.estimation.settings import Estimate, Settings, Tier
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.climb import advance, begin
from jaxswitch.numerics.cuts import best_cuts
from jaxswitch.numerics.linalg import outer
from jaxswitch.numerics.loops import leading, running_sum, scan
from jaxswitch.numerics.vectors import Tree
from jaxswitch.parts.regimes import Cuts
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching

# Values of z closer than this many standard deviations differ by rounding alone, and are not split.
_TIE = 1e-8
_BOUND_PENALTY = 1e9


class Ranking(NamedTuple):
    """One covariate in ascending order. A split is the number of rows at or below a threshold."""

    order: Array
    values: Array
    next_split: Array  # (time + 1, sample): the first split from here on that separates no ties

    @classmethod
    def of(cls, z: Array, mask: Array) -> "Ranking":
        rows = jnp.broadcast_to(jnp.arange(len(z))[:, None], z.shape)
        values, order = lax.sort((jnp.where(mask > 0, z, jnp.inf), rows), dimension=0, num_keys=1)
        distinct = jnp.diff(values, axis=0, append=jnp.inf) > _TIE * mean_and_spread(z[:, None], mask)[1]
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
    return jnp.maximum(jnp.ceil(trim * nobs - 1e-9), model.mean.switching_count + 2).astype(int)


def preference(loglik: Array, allowed: Array, on_bound: Array) -> Array:
    return jnp.where(allowed, loglik - _BOUND_PENALTY * on_bound, -jnp.inf)


def best_over_columns(search: Callable[[Array, Array], tuple[Array, Tree]], z: Array) -> Tree:
    """Run `search(column, indicator)`, which gives (preference, pytree), and keep each sample's best."""
    values, found = lax.map(lambda pair: search(*pair), (z.swapaxes(0, 1), jnp.eye(z.shape[1])))
    return jax.tree.map(lambda a: at_rows(a, values.argmax(0)), found)


def _refined(model: Switching, sample: Sample, settings: Settings) -> tuple[Switching, Array, Array]:
    """Climb from models batched as (candidate, sample), where least squares is not the optimum."""
    candidates, samples = model.family.log_sigma.shape[1:]
    data = jax.tree.map(lambda a: jnp.tile(a, candidates), sample)
    point = model.vector.reshape(-1, candidates * samples)
    lanes = lax.while_loop(
        lambda lanes: ~lanes.done.all(),
        lambda lanes: advance(lanes, lambda at: evaluate(model, settings.variance_ratio, data, at), settings.stopping),
        begin(point, blank_tally(model, point.shape[1])),
    )
    point, value, converged = (a.reshape(*a.shape[:-1], candidates, samples) for a in (*lanes[:2], lanes.converged))
    return within_bounds(model.with_vector(point), settings.variance_ratio), value, converged


def splitter(
    like: Switching, sample: Sample, settings: Settings, z: Array, indicator: Array, fewest: Array
) -> tuple[Ranking | None, Callable[[Array, Array, int], tuple[Array, Estimate]]]:
    """The order of z, and a function that fits (regime - 1, candidate, sample) splits and ranks them."""
    regimes, nobs, columns = like.regimes, sample.mask.sum(0).astype(int), regression_columns(like, sample)
    assert isinstance(regimes, Cuts)
    ranking = Ranking.of(z, sample.mask) if like.k > 1 else None
    rows = columns if ranking is None else jnp.take_along_axis(columns, ranking.order[:, None], axis=0)
    running = running_sum(lambda row: outer(row, row), rows)

    def fitted(splits: Array, thresholds: Array, rounds: int) -> tuple[Array, Estimate]:
        ends = jnp.concatenate([splits, jnp.broadcast_to(nobs, (1, *splits.shape[1:]))])
        counts = jnp.diff(ends, axis=0, prepend=0)
        products = jnp.diff(at_rows(running, ends), axis=2, prepend=0.0)
        fit = regress(like, products, counts.astype(float), settings.variance_ratio, rounds)
        variable = leading(indicator[: len(regimes.variable)], 2) * jnp.ones(splits.shape[1:])
        model = fit.as_model(like, dataclasses.replace(regimes, thresholds=thresholds, variable=variable))
        loglik, allowed, on_bound = fit.loglik, (counts >= fewest).all(0), fit.on_bound
        converged = allowed & jnp.isfinite(loglik)
        if like.mean.memory:
            model, loglik, climbed = _refined(model, sample, settings)
            converged, on_bound = converged & climbed, model.family.ratio <= settings.variance_ratio * 1.000001
        tier = jnp.where(allowed, jnp.where(on_bound, Tier.ON_VARIANCE_BOUND, Tier.INTERIOR), Tier.COLLAPSED)
        one, yes = jnp.ones_like(tier), jnp.ones_like(allowed)
        estimate = Estimate(model, loglik, converged, tier, one, one, loglik, yes[None], yes)
        return preference(loglik, allowed, on_bound), estimate

    return ranking, fitted


def fit_thresholds(like: Switching, sample: Sample, settings: Settings) -> Estimate:
    """Fit a block of standardised samples. With one regime this is least squares."""
    regimes, (length, samples) = like.regimes, sample.y.shape
    assert isinstance(regimes, Cuts)
    nobs, width = sample.mask.sum(0).astype(int), sample.x.shape[1] + 1
    searched, iterated = like.k > 1 and not regimes.known, like.mean.memory > 0
    fewest = fewest_rows(like, nobs, settings.trim * searched)

    def on_column(z: Array, indicator: Array) -> tuple[Array, Estimate]:
        ranking, fitted = splitter(like, sample, settings, z, indicator, fewest)
        exhaustive = jnp.ones(samples, bool)
        if ranking is not None and searched:

            def placed(offsets: Array) -> tuple[Array, Array]:
                splits = ranking.split(offsets + leading(np.arange(1, like.k), 2) * fewest)
                return splits, ranking.below(splits)

            budget = settings.costly_cuts // (like.states // 2) + 24 if iterated else settings.cuts
            chunk = max(1, (16 if iterated else 8192 // width**2 * 4) // samples)
            chunk = 2 ** int(np.log2(min(chunk, length)))
            slack = jnp.maximum(nobs - like.k * fewest, 0)
            offsets, exhaustive = best_cuts(
                lambda offsets: fitted(*placed(offsets), 12)[0], like.k - 1, slack, length, budget, chunk
            )
            splits, thresholds = placed(offsets[:, None])
        else:
            thresholds = jnp.broadcast_to(regimes.thresholds[:, None], (like.k - 1, 1, samples))
            splits = ((z <= thresholds) & (sample.mask > 0)).sum(1, keepdims=True)
        value, estimate = jax.tree.map(lambda a: a[..., 0, :], fitted(splits, thresholds, 300))
        return value, estimate._replace(exhaustive=exhaustive)

    if like.k == 1:
        return on_column(sample.y, jnp.ones(0))[1]
    return best_over_columns(on_column, sample.z)
