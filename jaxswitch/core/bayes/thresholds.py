"""The sampler of threshold regressions: their number of regimes, z, thresholds, lag orders and predictors.

Each regime is a slot that holds its lower cut. Slot 0 starts below every row, and the others may be off.
The columns are the intercept, the outside predictors, the response's own lags, and y.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.bayes.chains import Chance, Tally, tallied
from jaxswitch.core.bayes.conjugate import Prior, log_evidence, log_poisson, nested_fits, nth, running
from jaxswitch.core.bayes.splits import Splits
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import select

MOVES = ("shift a threshold", "redraw a threshold", "add or remove a regime", "change z", "change predictors")
MOVES = (*MOVES, "add a lag", "remove a lag")
_SHARES = np.array([0.2, 0.15, 0.25, 0.15, 0.25])
_TICKETS = 4  # a cut's mean number of entries in the table of proposals


class Space(NamedTuple):
    rows: Array  # (z, place)
    products: Array
    tickets: Array  # (z, ticket): places, the likelier ones more often
    log_tickets: Array  # (z, place): the log share of each
    log_prior: Array  # (regimes - 1, z): of one arrangement of slots and cuts
    least: Array
    prior: Prior
    intercept: Array
    lags: int
    common: bool

    @property
    def predictors(self) -> int:
        return self.products.shape[-1] - self.lags - 2

    @property
    def uniforms(self) -> int:
        return 10 + 2 * len(self.log_prior) + self.predictors


class Choice(NamedTuple):
    """A model."""

    z: Array
    active: Array  # (slot,)
    cuts: Array
    included: Array  # (slot, predictor)
    orders: Array


class Fits(NamedTuple):
    """(slot, order) arrays, for a choice's cuts and predictors."""

    occam: Array
    squares: Array
    evidence: Array  # were the variance the slot's own
    log_prior: Array  # of all but the orders


class State(NamedTuple):
    choice: Choice
    mean: Array  # of the Poisson prior
    loglik: Array


def _log_priors(splits: Splits, least: int, most: int, slots: int) -> np.ndarray:
    """Even over the numbers of regimes, then over the z that allow as many, then over their sets of cuts."""
    ways, counts = splits.usable.astype(float), [np.ones(len(splits.rows))]
    for _ in range(1, most):
        counts.append(ways.sum(1))
        ways = np.einsum("za,zab->zb", ways, splits.rows[:, None] - splits.rows[..., None] >= least) * splits.usable
    found = np.full((slots, len(splits.rows)), -np.inf)
    for cuts, sets in enumerate(counts):
        found[cuts, sets > 0] = -np.log(sets[sets > 0] * (sets > 0).sum() * math.perm(slots - 1, cuts))
    return found


def space_of(
    splits: Splits, pilot: tuple[Prior, np.ndarray], least: int, most: int, intercept: bool, lags: int, common: bool
) -> Space:
    (prior, loglik), places = pilot, splits.rows.shape[1]
    usable = np.where(splits.usable.any(1, keepdims=True), splits.usable, True)
    weights = usable * np.exp(0.5 * (loglik - loglik.max(1, keepdims=True)))
    shares = 0.3 * usable / usable.sum(1, keepdims=True) + 0.7 * weights / (weights.sum(1, keepdims=True) + 1e-300)
    marks = (np.arange(_TICKETS * places) + 0.5) / (_TICKETS * places)
    tickets = np.array([np.searchsorted(np.cumsum(own), marks * own.sum()) for own in shares])
    log_tickets = np.log([np.bincount(own, minlength=places) / len(own) + 1e-300 for own in tickets])
    log_prior, more = _log_priors(splits, least, most, max(most, 2)), (np.asarray(least), prior, np.asarray(intercept))
    return Space(splits.rows, splits.products, tickets, log_tickets, log_prior, *more, lags, common)


def first_state(space: Space, mean: float) -> State:
    slots, none = len(space.log_prior), np.zeros(len(space.log_prior), int)
    choice = Choice(np.asarray(0), np.arange(slots) == 0, none, np.zeros((slots, space.predictors), bool), none)
    return State(choice, np.asarray(float(mean)), np.zeros(()))


def _fits(space: Space, choice: Choice) -> Fits:
    z, active, cuts, included, _ = choice
    top, count = space.rows.shape[1] - 1, space.predictors
    upper = jnp.where(active & (cuts > cuts[:, None]), cuts, top).min(1)
    rows = space.rows[z, upper] - space.rows[z, cuts]

    def of_slot(low: Array, high: Array, included: Array, rows: Array) -> tuple[Array, ...]:
        kept = jnp.concatenate([space.intercept[None], included, np.ones(space.lags, bool)])
        occam, squares = nested_fits(space.products[z, high] - space.products[z, low], kept, space.prior)
        return occam[count:], squares[count:], log_evidence(occam[count:], squares[count:], rows, space.prior)

    possible = ((rows >= space.least) | ~active).all() & ((rows * active).sum() == space.rows[z, top])
    # Each number of predictors is equally likely, so that many candidates do not make chance ones likely.
    of_sets = jnp.asarray([-math.log(math.comb(count, size) * (count + 1)) for size in range(count + 1)])
    log_prior = space.log_prior[active.sum() - 1, z] + (active * of_sets[included.sum(1)]).sum()
    return Fits(*jax.vmap(of_slot)(cuts, upper, included, rows), jnp.where(possible, log_prior, -jnp.inf))


def _total(values: Array, choice: Choice) -> Array:
    """Over the regimes, each at its order."""
    return jnp.where(choice.active[:, None] & (choice.orders[:, None] == np.arange(values.shape[1])), values, 0).sum()


def _loglik(space: Space, choice: Choice, fits: Fits) -> Array:
    if not space.common:
        return _total(fits.evidence, choice)
    return log_evidence(_total(fits.occam, choice), _total(fits.squares, choice), space.rows[0, -1], space.prior)


def _proposal(space: Space, choice: Choice, uniforms: Array) -> tuple[Choice, Array, Array, Array]:
    """Another choice but for its orders, the log ratio of the ways back and there, the move, and if it applies."""
    slots, count, places = len(choice.cuts), space.predictors, space.rows.shape[1]
    kind, which, first, second = (uniforms[i] for i in range(4))
    shares = _SHARES[: 4 + (count > 0)]
    move, later = (kind > np.cumsum(shares / shares.sum())[:-1]).sum(), np.arange(slots) > 0
    slot = nth(jnp.where(move == 2, later, choice.active & (later | (move == 4))), which)
    active = choice.active ^ (slot & (move == 2))
    z = jnp.where(move == 3, (first * len(space.rows)).astype(int), choice.z)
    redrawn = jnp.where(move == 3, later, slot & ((move == 1) | (move == 2)))
    reach = jnp.exp(second * np.log(places / 4)).astype(int) * jnp.where(first < 0.5, -1, 1)
    cuts = jnp.clip(choice.cuts + reach * (slot & (move == 0)), 0, places - 1)
    drawn = space.tickets[z, (uniforms[4 : 4 + slots] * space.tickets.shape[1]).astype(int)]
    cuts = jnp.where(redrawn & active, drawn, cuts)
    back, there = choice.active * space.log_tickets[choice.z, choice.cuts], active * space.log_tickets[z, cuts]
    ratio, included = (redrawn * (back - there)).sum(), choice.included
    if count:
        # A new regime starts from the predictors of the one that it splits.
        under = jnp.where(active & ~slot & (cuts < (cuts * slot).sum()), cuts, -1)
        parent, chance = included[under.argmax()], 1 / (count + 3)
        born = (slot & ~choice.active)[:, None]
        included = jnp.where(born, parent ^ (uniforms[4 + slots : 4 + slots + count] < chance), included)
        changes = ((included ^ parent) & slot[:, None]).sum()
        inherited = changes * np.log(chance) + (count - changes) * np.log1p(-chance)
        ratio += jnp.where(move == 2, jnp.where(born.any(), -inherited, inherited), 0)
        flips = (np.arange(count) == jnp.floor(first * count)) | (np.arange(count) == jnp.floor(second * 2 * count))
        included ^= flips & (slot & (move == 4))[:, None]
    applies = jnp.where(move == 3, active[1:].any() & (len(space.rows) > 1), slot.any())
    return Choice(z, active, cuts, included, choice.orders), ratio, move, applies


def _restructure(space: Space, state: State, fits: Fits, chance: Chance) -> tuple[Choice, Fits, Tally]:
    """Orders are proposed from each regime's own posterior, so that they never stand in the way of a move."""
    uniforms, weight, slots = chance.uniforms[5:], chance.weight, len(state.choice.cuts)
    log_orders = log_poisson(state.mean, space.lags)

    def odds_of(fits: Fits) -> tuple[Array, Array]:
        logits = weight * fits.evidence + log_orders
        odds = jnp.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True), jnp.log(odds.sum(1)) + logits.max(1)

    def worth(choice: Choice, fits: Fits, totals: Array) -> Array:
        shared = _loglik(space, choice, fits) - _total(fits.evidence, choice) if space.common else 0
        return fits.log_prior + jnp.where(choice.active, totals, 0).sum() + weight * shared

    choice, ratio, move, applies = _proposal(space, state.choice, uniforms[1 + slots :])
    odds, totals = odds_of(new := _fits(space, choice))
    choice = choice._replace(orders=(uniforms[1 : 1 + slots, None] > jax.vmap(running)(odds)[:, :-1]).sum(1))
    accepted = jnp.log(uniforms[0]) < worth(choice, new, totals) - worth(state.choice, fits, odds_of(fits)[1]) + ratio
    return *select(accepted, (choice, new), (state.choice, fits)), tallied(len(MOVES), move, applies, accepted)


def _change_order(space: Space, state: State, fits: Fits, chance: Chance) -> tuple[State, Tally]:
    """A birth or a death in one regime, or neither; then a new mean for the prior."""
    choice, (which, kind, first, second) = state.choice, (chance.uniforms[i] for i in range(4))
    change = jnp.floor(3 * kind).astype(int) - 1
    other = choice._replace(orders=choice.orders + change * nth(choice.active, which))
    applies = (change != 0) & ((other.orders >= 0) & (other.orders <= space.lags)).all()
    log_orders, old, new = (
        log_poisson(state.mean, space.lags)[None],
        *(_loglik(space, c, fits) for c in (choice, other)),
    )
    gain = chance.weight * (new - old) + _total(log_orders, other) - _total(log_orders, choice)
    choice, loglik = select(accepted := applies & (jnp.log(first) < gain), (other, new), (choice, old))
    gain = _total(log_poisson(chance.mean, space.lags) - log_orders, choice)
    mean = jnp.where(jnp.log(second) < gain, chance.mean, state.mean)
    return State(choice, mean, loglik), tallied(len(MOVES), 5 + (change < 0), applies, accepted)


def prepare(space: Space, state: State) -> Fits:
    return _fits(space, state.choice)


def step(space: Space, state: State, fits: Fits, chance: Chance) -> tuple[State, Fits, Tally]:
    choice, fits, first = _restructure(space, state, fits, chance)
    state, second = _change_order(space, state._replace(choice=choice), fits, chance)
    return state, fits, first + second
