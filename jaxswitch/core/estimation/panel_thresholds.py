"""Threshold regression with a panel's effects absorbed (Hansen 1999).

A threshold at c adds the columns x 1(z <= c). What they take off the sum of squares follows, for every c at once, from
running sums over the rows in the order of z. Several thresholds are found in turn, and each is then searched again
given the others, until none moves.
"""

import copy

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.estimation.effects import within_fit
from jaxswitch.core.estimation.settings import Estimate, Settings, Status
from jaxswitch.core.estimation.standardise import Standardised, standardise
from jaxswitch.core.estimation.thresholds import SortedCovariate, best_over_columns, fewest_rows, preference
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.numerics.linalg import inverse, inverse_root, remainder
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import scan
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.core.runtime.resident import resident

_NEGLIGIBLE = 1e-9  # in standard units, the share of a row below which a column counts as absorbed
_FURTHER_STARTS = 24  # of the first threshold, in a single fit with several


def _running(rows: Array) -> Array:
    """Cumulative sums, with the rows on the last axis. Entry s is the sum of the first s + 1."""
    return jnp.moveaxis(scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(rows[0]), rows)[1], 0, -1)


class PanelSplits:
    """The splits of one standardised sample along one covariate. Entry s is for s + 1 rows below the threshold."""

    def __init__(self, model: Panel, sample: Sample, z: Array) -> None:
        self.mask, self.within = sample.mask, model.within(sample.mask)
        self.ranking = SortedCovariate.of(z[:, None], sample.mask[:, None])
        self.order, self.counts = self.ranking.order[:, 0], jnp.arange(1, len(z) + 1)
        self.ranks = jnp.zeros_like(self.order).at[self.order].set(self.counts)
        self.x = sample.x[:, np.flatnonzero(model.mean.switches)] * sample.mask[:, None]
        self.sorted_x = self.x[self.order]

        # The regressors without switching are made orthonormal, and are taken out of y and of every added column.
        x = self.within.residuals(sample.x)
        self.basis = x @ inverse_root(x.T @ x, _NEGLIGIBLE * sample.mask.sum())
        self.squares = self._demeaned_squares() - self._projected_squares()  # (regressor, regressor, split)
        self._take_response(sample.y)

    def _residuals(self, columns: Array) -> Array:
        columns = self.within.residuals(columns)
        return columns - self.basis @ (self.basis.T @ columns)

    def _take_response(self, y: Array) -> None:
        errors = self._residuals(y[:, None])
        self.total = (errors**2).sum()
        self.with_errors = _running(self.sorted_x * errors[self.order])  # (regressor, split)

    def with_response(self, y: Array) -> "PanelSplits":
        """The splits for another y, which keep all that x and z alone decide."""
        other = copy.copy(self)
        other._take_response(y)
        return other

    def _demeaned_squares(self) -> Array:
        """The cross-products of the added columns less their group means. A row adds to those of its own group."""
        within = self.within
        turns = jnp.argsort(within.grouped(self.ranks), axis=1)[..., None]
        x = jnp.take_along_axis(within.grouped(self.x), turns, 1)
        midway = (jnp.cumsum(x, 1) - x / 2) * within.shares.max(1)[:, None, None]
        in_place = jnp.put_along_axis(midway, jnp.broadcast_to(turns, x.shape), midway, 1, inplace=False)
        midway = within.stacked(in_place)[self.order]
        halves = self.sorted_x[:, :, None] * (self.sorted_x / 2 - midway)[:, None]
        return _running(halves + halves.swapaxes(1, 2))

    def _projected_squares(self) -> Array:
        """The part of those cross-products that the other regressors, and any second kind of effect, explain."""
        within, root = self.within, self.within.root
        groups, positions = (within.stacked(a)[self.order] for a in jnp.indices(within.mask.shape))
        means = None if root is None else within.shares @ root

        def step(total: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            x, basis, group, position = row
            if root is not None and means is not None:
                basis = jnp.concatenate([basis, root[position] - means[group]])
            total = total + x[:, None] * basis
            return total, (total[:, None] * total).sum(-1)

        first = jnp.zeros((self.x.shape[1], self.basis.shape[1] + (0 if root is None else len(root))))
        return jnp.moveaxis(scan(step, first, (self.sorted_x, self.basis[self.order], groups, positions))[1], 0, -1)

    def products_with(self, split: Array) -> Array:
        """(regressor, regressor, split): the cross-products of every split's columns with those of this one."""
        columns = self._residuals(self.x * (self.ranks <= split)[:, None])
        return _running(self.sorted_x[:, :, None] * columns[self.order, None])

    def sums_of_squares(self, splits: list[Array], products: list[Array], fewest: Array) -> Array:
        """For each further split beside these, the sum of squared residuals; infinite where it is not allowed."""
        squares, with_errors, total = self.squares, self.with_errors, self.total
        if splits:
            across = jnp.concatenate(products, axis=1)
            weights = inverse(jnp.concatenate([across[..., split - 1] for split in splits]))
            given = jnp.concatenate([with_errors[:, split - 1] for split in splits])
            weighted = (across[:, :, None] * weights[:, :, None]).sum(1)
            squares = squares - (weighted[:, None] * across).sum(2)
            with_errors, total = with_errors - (weighted * given[:, None]).sum(1), total - given @ weights @ given
        squares = squares + _NEGLIGIBLE * self.counts * np.eye(len(squares))[..., None]
        last = jnp.concatenate([with_errors, total + 0 * with_errors[:1]])
        sums = remainder(
            jnp.concatenate([jnp.concatenate([squares, with_errors[:, None]], 1), last[None]]), len(squares)
        )
        allowed = self.ranking.next_split[1:, 0] == self.counts
        for border in (0, *splits, self.mask.sum()):
            allowed &= jnp.abs(self.counts - border) >= fewest
        return jnp.where(allowed & (self.counts < self.mask.sum()), sums[0, 0], jnp.inf)

    def searched(self, count: int, fewest: Array, first: Array | None = None) -> tuple[Array, Array]:
        """The sum of squares and `count` splits, from a search that may begin with the split `first`."""

        def with_best(splits: list[Array], products: list[Array]) -> tuple[Array, list[Array], list[Array]]:
            sums = self.sums_of_squares(splits, products, fewest)
            best = jnp.argmin(sums) + 1
            return sums[best - 1], [*splits, best], [*products, self.products_with(best)]

        found: tuple = (None, [], []) if first is None else (None, [first], [self.products_with(first)])
        while len(found[1]) < count:
            found = with_best(*found[1:])
        if count == 1:
            return found[0], jnp.stack(found[1])

        def search_oldest_again(state: tuple) -> tuple:
            settled, (least, splits, products) = state
            found = with_best(splits[1:], products[1:])
            # Against the least so far, so that rounding cannot keep the search going round.
            return jnp.where(found[0] < least * (1 - 1e-10), 1, settled + 1), (jnp.minimum(found[0], least), *found[1:])

        least, splits, _ = lax.while_loop(lambda state: state[0] < count, search_oldest_again, (1, found))[1]
        return least, jnp.sort(jnp.stack(splits))


def _best_thresholds(model: Panel, sample: Sample, z: Array, fewest: Array, further: Array) -> Array:
    """One sample's thresholds, by the search from the best single one and from `further` evenly spaced ones."""
    splits, count = PanelSplits(model, sample, z), model.k - 1
    single = splits.sums_of_squares([], [], fewest).argmin() + 1

    def from_start(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        rank = fewest + ((sample.mask.sum() - 2 * fewest) * number / (_FURTHER_STARTS - 1)).astype(int)
        found = splits.searched(count, fewest, jnp.where(number < 0, single, splits.ranking.next_split[rank, 0]))
        is_better = (found[0] < best[0]) & (found[1][-1] <= sample.mask.sum() - fewest)
        return jax.tree.map(lambda new, old: jnp.where(is_better, new, old), found, best)

    best = jnp.inf, jnp.full(count, single)
    best = lax.fori_loop(-1, further, from_start, best) if count > 1 else best
    return splits.ranking.values[best[1] - 1, 0]


@resident
def ratios_of_draws(null: Panel, alternative: Panel, draws: Sample, trim: Array) -> Array:
    """The likelihood ratio of more thresholds against fewer, in a block of samples that differ only in y."""
    standard = standardise(alternative, index_batch(draws, slice(1)))
    model, sample = index_batch((alternative, standard.sample), 0)
    splits, fewest = PanelSplits(model, sample, sample.z[:, 0]), fewest_rows(model, sample.mask.sum(), trim)

    def ratio(y: Array) -> Array:
        own = splits.with_response(y)
        restricted = own.searched(null.k - 1, fewest)[0] if null.k > 1 else own.total
        return jnp.maximum(jnp.log(restricted / own.searched(model.k - 1, fewest)[0]), 0)

    return model.free_share(sample.mask) * sample.mask.sum() * lax.map(ratio, draws.y.T)


def fit_panel_thresholds(baseline: Panel, standard: Standardised, wanted: Array, settings: Settings) -> Estimate:
    """Fit a model with effects and observed regimes to a block of standardised samples."""
    regimes, sample = baseline.regimes, standard.sample
    assert isinstance(regimes, ThresholdRegimes)
    searched = baseline.k > 1 and not regimes.known
    fewest = fewest_rows(baseline, standard.nobs, settings.trim if searched else 0.0)

    def fitted(regimes: ThresholdRegimes) -> tuple[Array, Estimate]:
        model, loglik, counts = within_fit(baseline.replace(regimes=regimes), sample)
        allowed, one = counts.min(0) >= fewest, jnp.ones(len(fewest), int)
        status = jnp.where(allowed, Status.INTERIOR, Status.COLLAPSED)
        estimate = Estimate(model, loglik, allowed & jnp.isfinite(loglik), status, one, one, loglik, counts, one > 0)
        return preference(loglik, allowed, 0 * loglik), estimate

    def on_column(z: Array, indicator: Array) -> tuple[Array, Estimate]:
        def of_sample(inputs: tuple) -> Array:
            *arguments, is_wanted = inputs
            further = jnp.where(settings.repeats_sample, _FURTHER_STARTS, 0)
            search = lambda: _best_thresholds(index_batch(baseline, 0), *arguments, further)  # noqa: E731
            return lax.cond(is_wanted, search, lambda: jnp.zeros(baseline.k - 1))

        thresholds = lax.map(of_sample, jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), (sample, z, fewest, wanted))).T
        return fitted(regimes.replace(thresholds=thresholds, variable=indicator[:, None] + 0 * regimes.variable))

    return best_over_columns(on_column, sample.z) if searched else fitted(regimes)[1]
