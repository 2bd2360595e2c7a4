"""The reversible-jump sampler for threshold regressions (Green 1995).

It samples the number of regimes, the threshold variable z, the thresholds, and each regime's lag order and exogenous
variables. Coefficients and variances are integrated out.

Each regime occupies a slot, which holds its lower cut as a place among the `Splits`. Slot 0 starts below every row,
and the others may be inactive. The columns are the intercept, the exogenous variables, the lags of y, and y.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.bayes.chains import StepInputs, Tally, tally_of
from jaxswitch.core.bayes.conjugate import Prior, choose_one, cumulative_sum, log_evidence, log_poisson, nested_fits
from jaxswitch.core.bayes.splits import Splits
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import select

MOVES = (
    "shift a threshold",
    "redraw a threshold",
    "add or remove a regime",
    "change z",
    "change predictors",
    "add a lag",
    "remove a lag",
)
_SHIFT, _REDRAW, _BIRTH_OR_DEATH, _CHANGE_Z, _CHANGE_PREDICTORS, _ADD_LAG = range(6)
_MOVE_PROBABILITIES = np.array([0.2, 0.15, 0.25, 0.15, 0.25])  # of the first five; a lag move follows each of them
_ENTRIES_PER_PLACE = 4  # on average, in the table of proposals


class ThresholdSpace(NamedTuple):
    """The data, the prior and the proposal distribution of the cuts."""

    rows: Array  # (z, place): the number of rows below each place
    cross_products: Array  # (z, place, column, column): of those rows
    proposals: Array  # (z, entry): a table of places to draw from uniformly, in which likelier places occur more often
    log_proposal: Array  # (z, place): the log probability of drawing each place from that table
    log_prior: Array  # (regimes - 1, z): the log prior of one assignment of cuts to slots
    min_rows: Array  # in a regime
    prior: Prior
    intercept: Array
    lags: int
    common_variance: bool

    @property
    def n_predictors(self) -> int:
        return self.cross_products.shape[-1] - self.lags - 2

    @property
    def n_uniforms(self) -> int:
        return 10 + 2 * len(self.log_prior) + self.n_predictors


class ThresholdStructure(NamedTuple):
    """One threshold model, without its coefficients and variances."""

    z: Array  # the position of the threshold variable among the candidates
    active: Array  # (slot,)
    cuts: Array  # (slot,): the place of each regime's lower cut
    included: Array  # (slot, predictor)
    orders: Array  # (slot,): lag orders


class RegimeEvidence(NamedTuple):
    """The regressions of a structure's regimes at every lag order, as (slot, order) arrays."""

    occam: Array  # the log Occam factor
    squares: Array  # the penalised sum of squared residuals
    evidence: Array  # the log marginal likelihood if each regime has a separate variance
    log_prior: Array  # a scalar: the log prior of the structure, apart from its orders


class ThresholdState(NamedTuple):
    structure: ThresholdStructure
    poisson_mean: Array  # of the prior on lag orders
    loglik: Array  # the log marginal likelihood


def _log_priors(splits: Splits, min_rows: int, max_regimes: int, slots: int) -> np.ndarray:
    """The prior is uniform over the number of regimes, then over the z that allow so many, then over sets of cuts."""
    # ending_at[z, place] counts the admissible sets of cuts whose highest cut is at that place.
    ending_at, counts = splits.usable.astype(float), [np.ones(len(splits.rows))]
    for _ in range(1, max_regimes):
        counts.append(ending_at.sum(1))
        far_enough = splits.rows[:, None] - splits.rows[..., None] >= min_rows
        ending_at = np.einsum("za,zab->zb", ending_at, far_enough) * splits.usable
    log_prior = np.full((slots, len(splits.rows)), -np.inf)
    for n_cuts, n_sets in enumerate(counts):
        possible = n_sets > 0
        log_prior[n_cuts, possible] = -np.log(n_sets[possible] * possible.sum() * math.perm(slots - 1, n_cuts))
    return log_prior


def space_of(
    splits: Splits,
    pilot: tuple[Prior, np.ndarray],
    min_rows: int,
    max_regimes: int,
    intercept: bool,
    lags: int,
    common_variance: bool,
) -> ThresholdSpace:
    """Build the sampler's tables.

    Cuts are proposed from a mixture of a uniform distribution and the square root of the pilot likelihood.
    """
    prior, loglik = pilot
    places = splits.rows.shape[1]
    usable = np.where(splits.usable.any(1, keepdims=True), splits.usable, True)
    weights = usable * np.exp(0.5 * (loglik - loglik.max(1, keepdims=True)))
    mixture = 0.3 * usable / usable.sum(1, keepdims=True) + 0.7 * weights / (weights.sum(1, keepdims=True) + 1e-300)
    levels = (np.arange(_ENTRIES_PER_PLACE * places) + 0.5) / (_ENTRIES_PER_PLACE * places)
    proposals = np.array([np.searchsorted(np.cumsum(shares), levels * shares.sum()) for shares in mixture])
    return ThresholdSpace(
        rows=splits.rows,
        cross_products=splits.cross_products,
        proposals=proposals,
        log_proposal=np.log([np.bincount(table, minlength=places) / len(table) + 1e-300 for table in proposals]),
        log_prior=_log_priors(splits, min_rows, max_regimes, max(max_regimes, 2)),
        min_rows=np.asarray(min_rows),
        prior=prior,
        intercept=np.asarray(intercept),
        lags=lags,
        common_variance=common_variance,
    )


def first_state(space: ThresholdSpace, poisson_mean: float) -> ThresholdState:
    """One regime, with no lags and no exogenous variables."""
    slots = len(space.log_prior)
    zeros, included = np.zeros(slots, int), np.zeros((slots, space.n_predictors), bool)
    structure = ThresholdStructure(np.asarray(0), np.arange(slots) == 0, zeros, included, zeros)
    return ThresholdState(structure, np.asarray(float(poisson_mean)), np.zeros(()))


def _regime_evidence(space: ThresholdSpace, structure: ThresholdStructure) -> RegimeEvidence:
    z, active, cuts, included, _ = structure
    top, count = space.rows.shape[1] - 1, space.n_predictors
    upper = jnp.where(active & (cuts > cuts[:, None]), cuts, top).min(1)
    rows = space.rows[z, upper] - space.rows[z, cuts]

    def of_slot(low: Array, high: Array, included: Array, rows: Array) -> tuple[Array, ...]:
        kept = jnp.concatenate([space.intercept[None], included, np.ones(space.lags, bool)])
        occam, squares = nested_fits(space.cross_products[z, high] - space.cross_products[z, low], kept, space.prior)
        return occam[count:], squares[count:], log_evidence(occam[count:], squares[count:], rows, space.prior)

    possible = ((rows >= space.min_rows) | ~active).all() & ((rows * active).sum() == space.rows[z, top])
    # Each number of predictors is equally likely, so that offering many candidates does not favour spurious ones.
    log_set_prior = jnp.asarray([-math.log(math.comb(count, size) * (count + 1)) for size in range(count + 1)])
    log_prior = space.log_prior[active.sum() - 1, z] + (active * log_set_prior[included.sum(1)]).sum()
    return RegimeEvidence(*jax.vmap(of_slot)(cuts, upper, included, rows), jnp.where(possible, log_prior, -jnp.inf))


def _total(values: Array, structure: ThresholdStructure) -> Array:
    """Sum (slot, order) values over the active regimes, each at its current order."""
    current = structure.active[:, None] & (structure.orders[:, None] == np.arange(values.shape[1]))
    return jnp.where(current, values, 0).sum()


def _loglik(space: ThresholdSpace, structure: ThresholdStructure, fits: RegimeEvidence) -> Array:
    if not space.common_variance:
        return _total(fits.evidence, structure)
    return log_evidence(_total(fits.occam, structure), _total(fits.squares, structure), space.rows[0, -1], space.prior)


def _propose(
    space: ThresholdSpace, old: ThresholdStructure, uniforms: Array
) -> tuple[ThresholdStructure, Array, Array, Array]:
    """Propose a change to anything but the lag orders.

    Return the new structure, the log Hastings ratio q(old | new) / q(new | old), the move, and whether it applies.
    """
    slots, count, places = len(old.cuts), space.n_predictors, space.rows.shape[1]
    u_move, u_slot, u_first, u_second = (uniforms[i] for i in range(4))
    shares = _MOVE_PROBABILITIES if count else _MOVE_PROBABILITIES[:_CHANGE_PREDICTORS]
    move = (u_move > np.cumsum(shares / shares.sum())[:-1]).sum()
    has_cut = np.arange(slots) > 0
    eligible = jnp.where(move == _BIRTH_OR_DEATH, has_cut, old.active & (has_cut | (move == _CHANGE_PREDICTORS)))
    slot = choose_one(eligible, u_slot)
    active = old.active ^ (slot & (move == _BIRTH_OR_DEATH))
    z = jnp.where(move == _CHANGE_Z, (u_first * len(space.rows)).astype(int), old.z)
    redrawn = jnp.where(move == _CHANGE_Z, has_cut, slot & ((move == _REDRAW) | (move == _BIRTH_OR_DEATH)))
    shift = jnp.exp(u_second * np.log(places / 4)).astype(int) * jnp.where(u_first < 0.5, -1, 1)
    cuts = jnp.clip(old.cuts + shift * (slot & (move == _SHIFT)), 0, places - 1)
    drawn = space.proposals[z, (uniforms[4 : 4 + slots] * space.proposals.shape[1]).astype(int)]
    cuts = jnp.where(redrawn & active, drawn, cuts)
    log_reverse = old.active * space.log_proposal[old.z, old.cuts]
    log_forward = active * space.log_proposal[z, cuts]
    log_ratio = (redrawn * (log_reverse - log_forward)).sum()
    included = old.included
    if count:
        # A new regime inherits the predictors of the one that it splits, and flips each with a small probability.
        cuts_below = jnp.where(active & ~slot & (cuts < (cuts * slot).sum()), cuts, -1)
        parent, p_flip = included[cuts_below.argmax()], 1 / (count + 3)
        born = (slot & ~old.active)[:, None]
        included = jnp.where(born, parent ^ (uniforms[4 + slots : 4 + slots + count] < p_flip), included)
        n_flipped = ((included ^ parent) & slot[:, None]).sum()
        log_inheritance = n_flipped * np.log(p_flip) + (count - n_flipped) * np.log1p(-p_flip)
        log_ratio += jnp.where(move == _BIRTH_OR_DEATH, jnp.where(born.any(), -log_inheritance, log_inheritance), 0)
        # A change of predictors flips one of them, and half the time draws a second to flip as well.
        flips = (np.arange(count) == jnp.floor(u_first * count)) | (np.arange(count) == jnp.floor(u_second * 2 * count))
        included ^= flips & (slot & (move == _CHANGE_PREDICTORS))[:, None]
    applies = jnp.where(move == _CHANGE_Z, active[1:].any() & (len(space.rows) > 1), slot.any())
    return ThresholdStructure(z, active, cuts, included, old.orders), log_ratio, move, applies


def _update_structure(
    space: ThresholdSpace, state: ThresholdState, fits: RegimeEvidence, inputs: StepInputs
) -> tuple[ThresholdStructure, RegimeEvidence, Tally]:
    """A Metropolis-Hastings step for the structure.

    New lag orders are proposed from each regime's conditional posterior, so that the old ones never block a move.
    """
    uniforms, power, slots = inputs.uniforms[5:], inputs.likelihood_power, len(state.structure.cuts)
    log_order_prior = log_poisson(state.poisson_mean, space.lags)

    def order_posterior(fits: RegimeEvidence) -> tuple[Array, Array]:
        """The (slot, order) probabilities, and each slot's log evidence with its order summed out."""
        logits = power * fits.evidence + log_order_prior
        weights = jnp.exp(logits - logits.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True), jnp.log(weights.sum(1)) + logits.max(1)

    def log_target(structure: ThresholdStructure, fits: RegimeEvidence, log_totals: Array) -> Array:
        """The log posterior, less the log probability of proposing these orders."""
        # The orders are proposed as if the variances were separate, so a common variance needs a correction.
        correction = _loglik(space, structure, fits) - _total(fits.evidence, structure) if space.common_variance else 0
        return fits.log_prior + jnp.where(structure.active, log_totals, 0).sum() + power * correction

    proposed, log_ratio, move, applies = _propose(space, state.structure, uniforms[1 + slots :])
    new_fits = _regime_evidence(space, proposed)
    probabilities, log_totals = order_posterior(new_fits)
    orders = (uniforms[1 : 1 + slots, None] > jax.vmap(cumulative_sum)(probabilities)[:, :-1]).sum(1)
    proposed = proposed._replace(orders=orders)
    log_uniform = jnp.log(uniforms[0])
    new_target = log_target(proposed, new_fits, log_totals)
    old_target = log_target(state.structure, fits, order_posterior(fits)[1])
    accepted = log_uniform < new_target - old_target + log_ratio
    structure, fits = select(accepted, (proposed, new_fits), (state.structure, fits))
    return structure, fits, tally_of(len(MOVES), move, applies, accepted)


def _update_order(
    space: ThresholdSpace, state: ThresholdState, fits: RegimeEvidence, inputs: StepInputs
) -> tuple[ThresholdState, Tally]:
    """Propose to add a lag to one regime, to remove one, or neither. Then update the Poisson mean."""
    old = state.structure
    u_slot, u_change, u_accept, u_accept_mean = (inputs.uniforms[i] for i in range(4))
    change = jnp.floor(3 * u_change).astype(int) - 1
    proposed = old._replace(orders=old.orders + change * choose_one(old.active, u_slot))
    applies = (change != 0) & ((proposed.orders >= 0) & (proposed.orders <= space.lags)).all()
    log_order_prior = log_poisson(state.poisson_mean, space.lags)[None]
    old_loglik, new_loglik = _loglik(space, old, fits), _loglik(space, proposed, fits)
    log_ratio = inputs.likelihood_power * (new_loglik - old_loglik)
    log_ratio = log_ratio + _total(log_order_prior, proposed) - _total(log_order_prior, old)
    accepted = applies & (jnp.log(u_accept) < log_ratio)
    structure, loglik = select(accepted, (proposed, new_loglik), (old, old_loglik))

    log_ratio = _total(log_poisson(inputs.poisson_mean, space.lags) - log_order_prior, structure)
    poisson_mean = jnp.where(jnp.log(u_accept_mean) < log_ratio, inputs.poisson_mean, state.poisson_mean)
    tally = tally_of(len(MOVES), _ADD_LAG + (change < 0), applies, accepted)
    return ThresholdState(structure, poisson_mean, loglik), tally


def prepare(space: ThresholdSpace, state: ThresholdState) -> RegimeEvidence:
    """The cache for `step`."""
    return _regime_evidence(space, state.structure)


def step(
    space: ThresholdSpace, state: ThresholdState, fits: RegimeEvidence, inputs: StepInputs
) -> tuple[ThresholdState, RegimeEvidence, Tally]:
    """One iteration: update the structure, then one regime's lag order, then the Poisson mean."""
    structure, fits, structure_tally = _update_structure(space, state, fits, inputs)
    state, order_tally = _update_order(space, state._replace(structure=structure), fits, inputs)
    return state, fits, structure_tally + order_tally
