"""Searches for the best cut points of a score that has no derivative: on a grid, or by dynamic programming."""

import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import leading

_WINDOW = 16  # the number of nearby values tried when one entry of a tuple is refined


def _tuple_counts(size: int, points: int) -> Array:
    """Entry [m, g] is the number of sorted (m + 1)-tuples drawn from g values."""
    terms = (jnp.arange(points + 2) + np.arange(size)[:, None]) / np.arange(1.0, size + 1)[:, None]
    return jnp.round(jnp.stack(list(itertools.accumulate(terms, jnp.multiply))))


def best_cuts(
    score: Callable[[Array], Array],
    size: int,
    slack: Array,
    longest: int,
    budget: Array,
    chunk: int,
    alike: Any = False,
) -> tuple[Array, Array]:
    """Maximise over 0 <= u[0] <= ... <= u[size - 1] <= slack, for each sample. `slack` is at most `longest`.

    `score` maps (size, chunk, sample) integers to (chunk, sample) values. Every tuple is tried when
    there are at most `budget`. Otherwise the best of an even grid is refined one entry at a time.
    If `alike` is true, the samples are copies of one, and each searches a different share of the grid.

    Return the best (size, sample) tuples, and for each sample whether every tuple was tried.
    """
    counts = _tuple_counts(size, longest)
    points = jnp.minimum(slack + 1, jnp.maximum((counts[-1][:, None] <= budget).sum(0) - 1, 2))
    spacing = slack / jnp.maximum(points - 1, 1)
    exhaustive = points > slack
    # Each level of refinement divides the spacing by four, and passes over every entry twice.
    levels = jnp.where(exhaustive, 0, jnp.ceil(jnp.log(jnp.maximum(spacing, 2)) / np.log(4))).astype(int)
    grid_size = counts[-1][points].astype(int)
    copies = 1 + alike * (len(slack) - 1)

    def grid(rank: Array) -> tuple[Array, Array]:
        """The grid's tuples with these ranks in the combinatorial number system, and which of them exist."""
        rank = rank[:, None] if alike is False else rank[:, None] * copies + alike * jnp.arange(len(slack))
        entries, rest = [], rank.astype(float)
        for table in counts[::-1][:-1]:
            entries.append(jnp.searchsorted(table, rest, side="right") - 1)
            rest = rest - table[entries[-1]]
        index = jnp.stack([rest, *entries[::-1]])
        return jnp.round(index * spacing).astype(int), rank < grid_size

    def nearby(rank: Array, centre: Array) -> tuple[Array, Array]:
        """Tuples that differ from `centre` in one entry, and which of them are valid."""
        window = rank[0] // _WINDOW
        level = levels - 1 - window // (2 * size)
        offset = rank[:, None] % _WINDOW - _WINDOW // 2
        shift = jnp.where(offset < 0, offset, offset + 1) * 4 ** jnp.maximum(level, 0)
        tuples = centre[:, None] + leading(jnp.arange(size) == window % size, 2) * shift
        ordered = (jnp.diff(tuples, axis=0) >= 0).all(0)
        return jnp.clip(tuples, 0, slack), ordered & (level >= 0)

    grid_chunks = -(-grid_size.max() // (chunk * copies))
    span = min(chunk, _WINDOW)

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        best, value, centre = state
        within, refinement_rank = jnp.arange(chunk), (i - grid_chunks) * span
        centre = jnp.where(refinement_rank % _WINDOW == 0, best, centre)
        tuples, valid = lax.cond(
            i < grid_chunks, lambda: grid(i * chunk + within), lambda: nearby(refinement_rank + within % span, centre)
        )
        values = jnp.where(valid, jnp.nan_to_num(score(tuples), nan=-jnp.inf, neginf=-jnp.inf), -jnp.inf)
        winner = jnp.take_along_axis(tuples, values.argmax(0)[None, None], axis=1)[:, 0]
        return jnp.where(values.max(0) > value, winner, best), jnp.maximum(values.max(0), value), centre

    zero = jnp.zeros((size, len(slack)), int)
    chunks = grid_chunks + levels.max() * 2 * size * (_WINDOW // span)
    return lax.fori_loop(0, chunks, step, (zero, jnp.full(len(slack), -jnp.inf), zero))[0], exhaustive


def best_partition(
    gain: Callable[[Array, Array], Array], parts: int, rows: Array, fewest: Array, may_cut: Array, chunk: int
) -> Array:
    """Split each sample's `rows` into `parts` with the highest total gain, by dynamic programming.

    `gain` maps (a, sample) starts and (b, sample) ends to the (b, a, sample) gains of the rows between
    them. A part has at least `fewest` rows, and the (position, sample) mask `may_cut` says where it may end.
    Return the (parts - 1, sample) cut positions.
    """
    positions = jnp.broadcast_to(jnp.arange(len(may_cut))[:, None], may_cut.shape)

    def gains(starts: Array, ends: Array) -> Array:
        values = gain(starts, ends)
        return jnp.where((ends[:, None] - starts >= fewest) & ~jnp.isnan(values), values, -jnp.inf)

    def extend(block: Array, best: list[Array]) -> list[Array]:
        """Fill in one block of ends in `best`, where best[m][e] is the highest gain of m + 1 parts that end at e."""
        first = 2 * fewest.min() + block * chunk
        ends, allowed = (lax.dynamic_slice_in_dim(a, first, chunk) for a in (positions, may_cut))
        values, best = gains(positions, ends), list(best)
        for m in range(1, parts - 1):
            totals = jnp.where(allowed, (best[m - 1] + values).max(1), -jnp.inf)
            best[m] = lax.dynamic_update_slice_in_dim(best[m], totals, first, 0)
        return best

    first_part = jnp.where(may_cut, gains(positions[:1], positions)[:, 0], -jnp.inf)
    blocks = ((rows - fewest).max() - 2 * fewest.min()) // chunk + 1
    best = lax.fori_loop(0, blocks, extend, [first_part] + [jnp.full_like(first_part, -jnp.inf)] * (parts - 2))

    def cut_before(end: Array, earlier: Array) -> tuple[Array, Array]:
        start = jnp.argmax(earlier + gains(positions, end[None])[0], 0)
        return start, start

    return lax.scan(cut_before, rows, jnp.stack(best), reverse=True)[1]
