"""The places where each candidate threshold variable z can split the rows, and the cross-products below each."""

from typing import NamedTuple

import numpy as np

from jaxswitch.core.bayes.conjugate import Prior

MAX_CUTS = 510
_SMALLEST_SCALE = 1e-10


class Splits(NamedTuple):
    """Arrays indexed by (z, place). Place 0 is below every row, and those after the last cut are above them all."""

    rows: np.ndarray  # the number of rows below the cut
    cross_products: np.ndarray  # (z, place, column, column): of those rows
    below: np.ndarray  # the largest z below the cut
    above: np.ndarray  # the smallest z above it

    @property
    def usable(self) -> np.ndarray:
        """Whether each place is a real cut, with rows on both sides."""
        return (self.rows > 0) & (self.rows < self.rows.max())


def splits_of(columns: np.ndarray, z: np.ndarray, min_rows: int) -> Splits:
    """Tabulate the cuts of (time, column) data by each of the (time, candidate) variables `z`.

    Cuts lie between distinct values of z, with at least `min_rows` on each side. They are thinned evenly to `MAX_CUTS`.
    """
    count, by_candidate = len(columns), []
    places = min(MAX_CUTS + 2, max(128, 2 ** (count + 1).bit_length()))
    for values in z.T:
        order = np.argsort(values, kind="stable")
        values, ordered = values[order], columns[order]
        cuts = np.flatnonzero(np.diff(values) > 0) + 1
        cuts = cuts[(cuts >= min_rows) & (cuts <= count - min_rows)]
        cuts = cuts[np.linspace(0, len(cuts) - 1, min(len(cuts), MAX_CUTS)).round().astype(int)]
        rows = np.concatenate([[0], cuts, np.full(places - 1 - len(cuts), count)])
        cross_products = np.cumsum([part.T @ part for part in np.split(ordered, rows)[:-1]], axis=0)
        by_candidate.append((rows, cross_products, values[rows - 1], values[rows % count]))
    return Splits(*map(np.array, zip(*by_candidate)))


def _residual_variances(cross_products: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The residual variance of the regression of y on all other columns, or NaN where there are too few rows."""
    size, xy = cross_products.shape[-1] - 1, cross_products[..., :-1, -1:]
    explained = xy.mT @ np.linalg.solve(cross_products[..., :-1, :-1] + 1e-9 * rows.max() * np.eye(size), xy)
    squares = cross_products[..., -1, -1] - explained[..., 0, 0]
    return np.maximum(squares / np.where(rows > size + 5, rows - size, np.nan), _SMALLEST_SCALE)


def pilot(splits: Splits, prior_sd: float) -> tuple[Prior, np.ndarray]:
    """Fit least squares on both sides of every cut. Return the prior, and approximate (z, place) log-likelihoods.

    The prior's scale is the smaller of the two residual variances at the best cut, since the linear model's variance
    would swamp a quiet regime.
    """
    whole, count = splits.cross_products[0, -1], splits.rows.max()
    sides = [(splits.cross_products, splits.rows), (whole - splits.cross_products, count - splits.rows)]
    variances = np.array([_residual_variances(*side) for side in sides])
    linear_variance = np.nan_to_num(_residual_variances(whole, count), nan=1.0)
    loglik = -0.5 * sum(rows * np.log(variance) for variance, (_, rows) in zip(variances, sides))
    loglik = np.nan_to_num(loglik, nan=-0.5 * count * np.log(linear_variance))
    scale = np.asarray(np.fmin(variances.min(0).flat[loglik.argmax()], linear_variance))
    return Prior(scale, scale / prior_sd**2), loglik
