"""The reversible-jump sampler for product-basis splines (Bayesian MARS; Denison, Mallick and Smith 1998).

Each basis occupies a slot, and is a product of factors: variables, or hinges of variables. Coefficients and the
variance are integrated out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.bayes.chains import StepInputs, Tally, tally_of
from jaxswitch.core.bayes.conjugate import Prior, choose_one, log_evidence, log_poisson, nested_fits
from jaxswitch.core.models.means.splines import ABSENT, factors
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import select

MOVES = ("add a basis", "remove a basis", "shift a knot", "change a factor", "replace a basis")
_ADD, _REMOVE, _SHIFT_KNOT, _CHANGE_FACTOR, _REPLACE = range(5)
_MOVE_PROBABILITIES = np.array([0.25, 0.25, 0.2, 0.2, 0.1])
ANOTHER_FACTOR = 0.3  # the prior probability of each factor after the first


class SplineSpace(NamedTuple):
    """The data and the prior."""

    y: Array  # (time,): centred, and zero where masked
    x: Array  # (variable, time)
    mask: Array
    knots: Array  # (variable, knot): the candidate knots
    min_rows: Array  # a basis must be non-zero on at least this many rows
    prior: Prior
    bases: int  # the number of slots
    degree: int  # the largest number of factors in a basis

    @property
    def n_uniforms(self) -> int:
        return 7 + 4 * self.degree


class Bases(NamedTuple):
    """The factors of one basis as (factor,) arrays, or of all bases as (slot, factor) arrays."""

    variable: Array
    kind: Array  # -1 or 1 for a hinge, 0 for the variable itself, or ABSENT
    knot: Array  # a position among the candidate knots


class SplineState(NamedTuple):
    active: Array  # (slot,)
    bases: Bases
    poisson_mean: Array  # of the prior on the number of bases
    loglik: Array  # the log marginal likelihood
    cross_products: Array  # of the standardised bases and then y
    units: Array  # (slot, 2): each basis's mean and standard deviation


def first_state(space: SplineSpace, poisson_mean: float) -> SplineState:
    """The model with no bases."""
    zeros = np.zeros((space.bases, space.degree), int)
    cross_products = np.zeros((space.bases + 1, space.bases + 1))
    cross_products[-1, -1] = space.y @ space.y
    return SplineState(
        active=np.zeros(space.bases, bool),
        bases=Bases(zeros, zeros, zeros),
        poisson_mean=np.asarray(float(poisson_mean)),
        loglik=np.zeros(()),
        cross_products=cross_products,
        units=np.tile([0.0, 1.0], (space.bases, 1)),
    )


def _column(space: SplineSpace, basis: Bases) -> tuple[Array, Array, Array]:
    """Return a basis's standardised values, its mean and standard deviation, and whether the prior allows it."""
    variable, kind, knot = basis
    origins = jnp.where(kind == 0, 0, space.knots[variable, knot])
    values = factors(space.x[variable], kind[:, None], origins[:, None]).prod(0) * space.mask
    rows, present = space.mask.sum(), kind != ABSENT
    mean = values.sum() / rows
    centred = values - mean * space.mask
    sd = jnp.sqrt((centred**2).sum() / rows)
    distinct = ((variable == variable[:, None]) & present & present[:, None]).sum() == present.sum()
    allowed = distinct & ((values != 0).sum() >= space.min_rows) & (sd > 1e-8)
    return centred / jnp.maximum(sd, 1e-8), jnp.stack([mean, sd]), allowed


def _loglik(space: SplineSpace, cross_products: Array, active: Array) -> Array:
    occam, squares = nested_fits(cross_products, active, space.prior)
    # The intercept, which has a flat prior, uses up one degree of freedom.
    return log_evidence(occam[-1], squares[-1], space.mask.sum() - 1, space.prior)


def _basis_from_prior(space: SplineSpace, uniforms: Array) -> Bases:
    u_variable, u_kind, u_knot, u_present = uniforms.reshape(4, space.degree)
    present = (u_present < ANOTHER_FACTOR) | (np.arange(space.degree) == 0)
    kind = jnp.where(present, (3 * u_kind).astype(int) - 1, ABSENT)
    return Bases((u_variable * len(space.x)).astype(int), kind, (u_knot * space.knots.shape[1]).astype(int))


def prepare(space: SplineSpace, state: SplineState) -> tuple[Array, Array]:
    """The cache for `step`: the (slot + 1, time) standardised bases and y, and the log marginal likelihood."""
    columns = jax.vmap(lambda basis: _column(space, basis)[0])(state.bases)
    return jnp.concatenate([columns, space.y[None]]), _loglik(space, state.cross_products, state.active)


def step(
    space: SplineSpace, state: SplineState, cache: tuple[Array, Array], inputs: StepInputs
) -> tuple[SplineState, tuple, Tally]:
    """One iteration: a Metropolis-Hastings step for one basis, and then one for the Poisson mean.

    New factors are drawn from their prior, so the acceptance ratio involves only the likelihood and the prior on the
    number of bases.
    """
    columns, loglik = cache
    n_knots = space.knots.shape[1]
    u_move, u_slot, u_factor, u_side, u_distance, u_accept, u_accept_mean = (inputs.uniforms[i] for i in range(7))

    # Propose a basis for one slot: an inactive slot if the move adds a basis, and otherwise an active one.
    move = (u_move > np.cumsum(_MOVE_PROBABILITIES)[:-1]).sum()
    slot = choose_one(state.active ^ (move == _ADD), u_slot)
    old = jax.tree.map(lambda a: a[slot.argmax()], state.bases)
    fresh = _basis_from_prior(space, inputs.uniforms[7:])
    factor = np.arange(space.degree) == jnp.floor(u_factor * space.degree)
    hinge = choose_one(jnp.abs(old.kind) == 1, u_factor) & (move == _SHIFT_KNOT)
    distance = hinge * jnp.exp(u_distance * np.log(max(n_knots / 3, 2))).astype(int)
    knot = old.knot + distance * jnp.where(u_side < 0.5, -1, 1)
    redrawn = (move == _ADD) | (move == _REPLACE) | (factor & (move == _CHANGE_FACTOR))
    basis = select(redrawn, fresh, old._replace(knot=knot))
    column, units, allowed = _column(space, basis)

    # Only that slot's row and column of the cross-products change.
    changed = jnp.append(slot, False)
    active = state.active ^ (slot & (move < _SHIFT_KNOT))  # the earlier moves add or remove a basis
    new_row = jnp.where(changed, space.mask.sum(), (columns * column).sum(1))
    cross_products = jnp.where(changed[:, None], new_row, jnp.where(changed, new_row[:, None], state.cross_products))
    new_loglik = _loglik(space, cross_products, active)
    log_size_prior = log_poisson(state.poisson_mean, space.bases)
    log_ratio = inputs.likelihood_power * (new_loglik - loglik)
    log_ratio = log_ratio + log_size_prior[active.sum()] - log_size_prior[state.active.sum()]
    applies = slot.any() & ((move != _SHIFT_KNOT) | hinge.any())
    accepted = applies & allowed & ((knot >= 0) & (knot < n_knots)).all() & (jnp.log(u_accept) < log_ratio)

    active, cross_products, loglik = select(
        accepted, (active, cross_products, new_loglik), (state.active, state.cross_products, loglik)
    )
    bases, units = select((slot & accepted)[:, None], (basis, units), (state.bases, state.units))
    log_ratio = (log_poisson(inputs.poisson_mean, space.bases) - log_size_prior)[active.sum()]
    poisson_mean = jnp.where(jnp.log(u_accept_mean) < log_ratio, inputs.poisson_mean, state.poisson_mean)
    state = SplineState(active, bases, poisson_mean, loglik, cross_products, units)
    columns = jnp.where((changed & accepted)[:, None], column, columns)
    return state, (columns, loglik), tally_of(len(MOVES), move, applies, accepted)
