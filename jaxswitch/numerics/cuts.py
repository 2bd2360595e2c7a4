"""The best ordered tuple of integers, for a score that has no derivative."""

import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.loops import leading

_WINDOW = 16


def _tuple_counts(size: int, points: int) -> Array:
    """Entry [m, g] is the number of sorted (m + 1)-tuples drawn from g values."""
    terms = (jnp.arange(points + 2) + np.arange(size)[:, None]) / np.arange(1.0, size + 1)[:, None]
    return jnp.round(jnp.stack(list(itertools.accumulate(terms, jnp.multiply))))


def best_cuts(
    score: Callable[[Array], Array], size: int, slack: Array, longest: int, budget: Array | int, chunk: int
) -> tuple[Array, Array]:
    """Maximise over 0 <= u[0] <= ... <= u[size - 1] <= slack, for each sample. `slack` is at most `longest`.

    `score` maps (size, chunk, sample) integers to (chunk, sample) values. Every tuple is tried when
    there are at most `budget`. Otherwise the best of an even grid is refined one entry at a time.
    Returns the tuple, and whether every tuple was tried.
    """
    counts = _tuple_counts(size, longest)
    points = jnp.minimum(slack + 1, jnp.maximum((counts[-1] <= budget).sum() - 1, 2))
    spacing = slack / jnp.maximum(points - 1, 1)
    exhaustive = points > slack
    # Each level of refinement looks four times closer, at every entry, twice over.
    levels = jnp.where(exhaustive, 0, jnp.ceil(jnp.log(jnp.maximum(spacing, 2)) / np.log(4))).astype(int)
    on_grid = counts[-1][points].astype(int)

    def grid(rank: Array) -> tuple[Array, Array]:
        entries, rest = [], rank.astype(float)
        for table in counts[::-1][:-1]:
            entries.append(jnp.searchsorted(table, rest, side="right") - 1)
            rest = rest - table[entries[-1]]
        index = jnp.stack([rest, *entries[::-1]])
        return jnp.round(index[..., None] * spacing).astype(int), rank[:, None] < on_grid

    def nearby(rank: Array, centre: Array) -> tuple[Array, Array]:
        window = rank[0] // _WINDOW
        level = levels - 1 - window // (2 * size)
        offset = rank[:, None] % _WINDOW - _WINDOW // 2
        shift = jnp.where(offset < 0, offset, offset + 1) * 4 ** jnp.maximum(level, 0)
        tuples = centre[:, None] + leading(jnp.arange(size) == window % size, 2) * shift
        ordered = (jnp.diff(tuples, axis=0) >= 0).all(0)
        return jnp.clip(tuples, 0, slack), ordered & (level >= 0)

    grid_chunks = -(-on_grid.max() // chunk)
    span = min(chunk, _WINDOW)

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        best, value, centre = state
        within, later = jnp.arange(chunk), (i - grid_chunks) * span
        centre = jnp.where(later % _WINDOW == 0, best, centre)
        tuples, valid = lax.cond(
            i < grid_chunks, lambda: grid(i * chunk + within), lambda: nearby(later + within % span, centre)
        )
        values = jnp.where(valid, jnp.nan_to_num(score(tuples), nan=-jnp.inf, neginf=-jnp.inf), -jnp.inf)
        winner = jnp.take_along_axis(tuples, values.argmax(0)[None, None], axis=1)[:, 0]
        return jnp.where(values.max(0) > value, winner, best), jnp.maximum(values.max(0), value), centre

    zero = jnp.zeros((size, len(slack)), int)
    chunks = grid_chunks + levels.max() * 2 * size * (_WINDOW // span)
    return lax.fori_loop(0, chunks, step, (zero, jnp.full(len(slack), -jnp.inf), zero))[0], exhaustive
