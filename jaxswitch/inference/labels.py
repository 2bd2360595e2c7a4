"""Giving a refitted model the regime labels of the fit that its sample was drawn from."""

import numpy as np

from jaxswitch.estimation.settings import Estimate
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.runtime import compiled
from jaxswitch.parts.natural import Natural, natural
from jaxswitch.parts.regimes import Cuts
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching


@compiled
def _reordered(model: Switching, order: Array) -> tuple[Switching, Natural]:
    return model.reordered(order), natural(model.reordered(order))


def matched(fit: Estimate, origin: Estimate, sample: Sample) -> Estimate:
    """Regimes are ordered by their means, which swap by chance when they differ mainly in something else."""
    from scipy.optimize import linear_sum_assignment

    if isinstance(fit.model.regimes, Cuts):
        return fit
    old, new = origin.natural, fit.natural
    assert old is not None and new is not None
    gaps = np.einsum("tps,ijps->tijs", sample.x, old.coefficients[:, None] - new.coefficients)
    cost = (gaps**2 * sample.mask[:, None, None]).mean(0) / old.variances[:, None]
    cost = cost + 0.5 * np.log(old.variances[:, None] / new.variances) ** 2 + ((old.ar[:, None] - new.ar) ** 2).sum(2)
    order = np.stack([linear_sum_assignment(one)[1] for one in np.nan_to_num(np.moveaxis(cost, -1, 0))], axis=1)
    model, values = _reordered(fit.model, order)
    return fit._replace(model=model, natural=values)
