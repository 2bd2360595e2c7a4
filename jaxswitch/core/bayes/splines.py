"""The sampler of product-basis splines (Bayesian MARS; Denison, Mallick and Smith 1998)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.bayes.chains import Chance, Tally, tallied
from jaxswitch.core.bayes.conjugate import Prior, log_evidence, log_poisson, nested_fits, nth
from jaxswitch.core.models.means.splines import ABSENT, factors
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import select

MOVES = ("add a basis", "remove a basis", "shift a knot", "change a factor", "replace a basis")
_SHARES = np.array([0.25, 0.25, 0.2, 0.2, 0.1])
ANOTHER_FACTOR = 0.3  # the prior chance of each factor after the first


class Space(NamedTuple):
    y: Array  # (time,): centred, and zero where masked
    x: Array  # (variable, time)
    mask: Array
    knots: Array  # (variable, knot)
    least: Array  # the rows on which a basis must not be zero
    prior: Prior
    bases: int
    degree: int

    @property
    def uniforms(self) -> int:
        return 7 + 4 * self.degree


class Bases(NamedTuple):
    """([slot], factor) arrays."""

    variable: Array
    kind: Array  # -1 or 1 for a hinge, 0 for the variable itself, or ABSENT
    knot: Array


class State(NamedTuple):
    active: Array
    bases: Bases
    mean: Array  # of the Poisson prior
    loglik: Array
    products: Array  # of the standardised bases, then y
    units: Array  # (slot, 2): each basis's mean and standard deviation


def first_state(space: Space, mean: float) -> State:
    none, products = np.zeros((space.bases, space.degree), int), np.zeros((space.bases + 1,) * 2)
    products[-1, -1] = space.y @ space.y
    units = np.tile([0.0, 1.0], (space.bases, 1))
    return State(
        np.zeros(space.bases, bool), Bases(none, none, none), np.asarray(float(mean)), np.zeros(()), products, units
    )


def _column(space: Space, basis: Bases) -> tuple[Array, Array, Array]:
    """Standardised; its mean and standard deviation; and whether it is allowed."""
    variable, kind, knot = basis
    origins = jnp.where(kind == 0, 0, space.knots[variable, knot])
    values = factors(space.x[variable], kind[:, None], origins[:, None]).prod(0) * space.mask
    rows, present = space.mask.sum(), kind != ABSENT
    centred = values - (mean := values.sum() / rows) * space.mask
    spread = jnp.sqrt((centred**2).sum() / rows)
    distinct = ((variable == variable[:, None]) & present & present[:, None]).sum() == present.sum()
    allowed = distinct & ((values != 0).sum() >= space.least) & (spread > 1e-8)
    return centred / jnp.maximum(spread, 1e-8), jnp.stack([mean, spread]), allowed


def _loglik(space: Space, products: Array, active: Array) -> Array:
    occam, squares = nested_fits(products, active, space.prior)
    return log_evidence(occam[-1], squares[-1], space.mask.sum() - 1, space.prior)  # the mean takes a row


def _from_prior(space: Space, uniforms: Array) -> Bases:
    variable, kind, knot, present = uniforms.reshape(4, space.degree)
    kind = jnp.where((present < ANOTHER_FACTOR) | (np.arange(space.degree) == 0), (3 * kind).astype(int) - 1, ABSENT)
    return Bases((variable * len(space.x)).astype(int), kind, (knot * space.knots.shape[1]).astype(int))


def prepare(space: Space, state: State) -> tuple[Array, Array]:
    columns = jax.vmap(lambda basis: _column(space, basis)[0])(state.bases)
    return jnp.concatenate([columns, space.y[None]]), _loglik(space, state.products, state.active)


def step(space: Space, state: State, known: tuple[Array, Array], chance: Chance) -> tuple[State, tuple, Tally]:
    """New parts are drawn from their prior, so only the likelihood and the number of bases decide."""
    (columns, loglik), knots = known, space.knots.shape[1]
    kind, which, factor, side, size, first, second = (chance.uniforms[i] for i in range(7))
    move = (kind > np.cumsum(_SHARES)[:-1]).sum()
    slot = nth(state.active ^ (move == 0), which)
    old, fresh = jax.tree.map(lambda a: a[slot.argmax()], state.bases), _from_prior(space, chance.uniforms[7:])
    chosen = np.arange(space.degree) == jnp.floor(factor * space.degree)
    hinge = nth(jnp.abs(old.kind) == 1, factor) & (move == 2)
    knot = old.knot + hinge * jnp.exp(size * np.log(max(knots / 3, 2))).astype(int) * jnp.where(side < 0.5, -1, 1)
    basis = select((move == 0) | (move == 4) | (chosen & (move == 3)), fresh, old._replace(knot=knot))
    column, units, allowed = _column(space, basis)

    here, active = jnp.append(slot, False), state.active ^ (slot & (move < 2))
    crossed = jnp.where(here, space.mask.sum(), (columns * column).sum(1))
    products = jnp.where(here[:, None], crossed, jnp.where(here, crossed[:, None], state.products))
    new, log_sizes = _loglik(space, products, active), log_poisson(state.mean, space.bases)
    gain = chance.weight * (new - loglik) + log_sizes[active.sum()] - log_sizes[state.active.sum()]
    applies = slot.any() & ((move != 2) | hinge.any())
    accepted = applies & allowed & ((knot >= 0) & (knot < knots)).all() & (jnp.log(first) < gain)

    active, products, loglik = select(accepted, (active, products, new), (state.active, state.products, loglik))
    bases, units = select((slot & accepted)[:, None], (basis, units), (state.bases, state.units))
    gain = (log_poisson(chance.mean, space.bases) - log_sizes)[active.sum()]
    state = State(active, bases, jnp.where(jnp.log(second) < gain, chance.mean, state.mean), loglik, products, units)
    columns = jnp.where((here & accepted)[:, None], column, columns)
    return state, (columns, loglik), tallied(len(MOVES), move, applies, accepted)
