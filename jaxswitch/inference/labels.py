"""Giving a refitted model the regime labels of the fit that its sample was drawn from."""

import jax
import numpy as np

from jaxswitch.estimation.ordering import names_regimes
from jaxswitch.estimation.settings import Estimate
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.natural import Natural, natural
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching


@compiled
def _reordered(model: Switching, order: Array) -> tuple[Switching, Natural]:
    return model.reordered(order), natural(model.reordered(order))


def matched(fit: Estimate, origin: Estimate, sample: Sample) -> Estimate:
    """Regimes are ordered by their means, which swap by chance when they differ mainly in something else."""
    from scipy.optimize import linear_sum_assignment

    if names_regimes(fit.model):
        return fit
    old, new = origin.natural, fit.natural
    assert old is not None and new is not None

    def distance(before: Array, after: Array, scale: Array | float = 1.0) -> Array:
        """(old regime, new regime, sample)."""
        squares = (before[:, None] - after) ** 2 / scale
        return squares.sum(tuple(range(2, squares.ndim - 1)))

    fitted = (np.einsum("tps,jp...s,ts->jt...s", sample.x, n.coefficients, sample.mask) for n in (old, new))
    scale = len(sample.mask) * (1.0 if old.variances is None else old.variances[:, None, None])
    cost = distance(*fitted, scale) + distance(old.ar, new.ar)
    cost = cost + 2 * sum(map(distance, *(jax.tree.leaves(each.model.family) for each in (origin, fit))))
    order = np.stack([linear_sum_assignment(one)[1] for one in np.nan_to_num(cost.transpose(2, 0, 1))], axis=1)
    model, values = _reordered(fit.model, order)
    return fit._replace(model=model, natural=values)
