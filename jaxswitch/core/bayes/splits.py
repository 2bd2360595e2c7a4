"""Every place where a candidate z can split the rows, with the cross-products below it."""

from typing import NamedTuple

import numpy as np

from jaxswitch.core.bayes.conjugate import Prior

MOST_CUTS = 510
_SMALLEST_SCALE = 1e-10


class Splits(NamedTuple):
    """By (z, place). Place 0 is below every row, and those after the last cut are above all."""

    rows: np.ndarray
    products: np.ndarray
    below: np.ndarray  # the largest z under the cut
    above: np.ndarray

    @property
    def usable(self) -> np.ndarray:
        return (self.rows > 0) & (self.rows < self.rows.max())


def splits_of(columns: np.ndarray, z: np.ndarray, least: int) -> Splits:
    """Cuts lie between distinct values, with `least` rows on each side. Too many are thinned evenly."""
    count, found = len(columns), []
    places = min(MOST_CUTS + 2, max(128, 2 ** (count + 1).bit_length()))
    for values in z.T:
        order = np.argsort(values, kind="stable")
        values, ordered = values[order], columns[order]
        cuts = np.flatnonzero(np.diff(values) > 0) + 1
        cuts = cuts[(cuts >= least) & (cuts <= count - least)]
        cuts = cuts[np.linspace(0, len(cuts) - 1, min(len(cuts), MOST_CUTS)).round().astype(int)]
        rows = np.concatenate([[0], cuts, np.full(places - 1 - len(cuts), count)])
        products = np.cumsum([part.T @ part for part in np.split(ordered, rows)[:-1]], axis=0)
        found.append((rows, products, values[rows - 1], values[rows % count]))
    return Splits(*map(np.array, zip(*found)))


def _variances(products: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the residuals of y on all other columns; NaN with too few rows to say."""
    size, cross = products.shape[-1] - 1, products[..., :-1, -1:]
    explained = cross.mT @ np.linalg.solve(products[..., :-1, :-1] + 1e-9 * rows.max() * np.eye(size), cross)
    squares = products[..., -1, -1] - explained[..., 0, 0]
    return np.maximum(squares / np.where(rows > size + 5, rows - size, np.nan), _SMALLEST_SCALE)


def pilot(splits: Splits, spread: float) -> tuple[Prior, np.ndarray]:
    """From least squares on each side of each cut: the prior, and the cuts' rough log-likelihoods.

    The scale is the smaller variance at the best cut. The linear model's would swamp a quiet regime.
    """
    whole, count = splits.products[0, -1], splits.rows.max()
    sides = [(splits.products, splits.rows), (whole - splits.products, count - splits.rows)]
    variances = np.array([_variances(*side) for side in sides])
    linear = np.nan_to_num(_variances(whole, count), nan=1.0)
    loglik = -0.5 * sum(rows * np.log(own) for own, (_, rows) in zip(variances, sides))
    loglik = np.nan_to_num(loglik, nan=-0.5 * count * np.log(linear))
    scale = np.asarray(np.fmin(variances.min(0).flat[loglik.argmax()], linear))
    return Prior(scale, scale / spread**2), loglik
