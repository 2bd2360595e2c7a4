"""The within transformation, which takes the effects of units, of periods or of both out of a panel's columns."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxswitch.core.numerics.linalg import inverse_root
from jaxswitch.core.runtime.arrays import Array


class Within(NamedTuple):
    """The residuals from dummies for one sample's groups, and perhaps for the positions within a group too.

    Groups are demeaned. With both kinds of effect they are the more numerous kind, and the other kind is projected
    out by Frisch, Waugh and Lovell's theorem, which is exact in an unbalanced panel too.
    """

    mask: Array  # (group, position)
    by_period: bool  # whether the groups are periods, so that the stacked rows must be transposed
    root: Array | None  # (position, position): it makes the demeaned dummies for positions orthonormal

    @classmethod
    def of(cls, mask: Array, length: int, effects: tuple[str, ...]) -> "Within":
        """For rows stacked by unit, `length` to each. `effects` holds "unit", "period" or both."""
        mask = jnp.reshape(mask, (-1, length))
        by_period = "unit" not in effects or ("period" in effects and length > len(mask))
        within = cls(mask.T if by_period else mask, by_period, None)
        if len(effects) == 1:
            return within
        products = jnp.diag(within.mask.sum(0)) - within.shares.T @ within.mask
        return within._replace(root=inverse_root(products, 1e-9 * len(within.mask)))

    @property
    def shares(self) -> Array:
        """Each row's weight in the mean of its group."""
        return self.mask / jnp.maximum(self.mask.sum(1, keepdims=True), 1)

    @property
    def rank(self) -> Array:
        """The number of effects that can be told apart, a constant included."""
        return self.mask.any(1).sum() + (0 if self.root is None else self.root.any(0).sum())

    def grouped(self, rows: Array) -> Array:
        """Stacked (row, ...) values as (group, position, ...)."""
        if self.by_period:
            return rows.reshape(*self.mask.shape[::-1], *rows.shape[1:]).swapaxes(0, 1)
        return rows.reshape(*self.mask.shape, *rows.shape[1:])

    def stacked(self, grouped: Array) -> Array:
        """The inverse of `grouped`."""
        return (grouped.swapaxes(0, 1) if self.by_period else grouped).reshape(self.mask.size, *grouped.shape[2:])

    def residuals(self, columns: Array) -> Array:
        """The (row, column) values less their effects, and zero in masked rows."""

        def demeaned(values: Array) -> Array:
            return (values - (self.shares[..., None] * values).sum(1, keepdims=True)) * self.mask[..., None]

        residuals = demeaned(self.grouped(columns))
        if self.root is not None:
            residuals = residuals - demeaned((self.root @ (self.root.T @ residuals.sum(0)))[None])
        return self.stacked(residuals)
