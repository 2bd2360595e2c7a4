"""Whether a fit's regimes differ enough for normal and chi-squared approximations to hold.

Where two regimes are alike, the threshold or the chain between them is not identified. The search then picks the
split that makes them look most different, and statistics that take it as given are far too large.
"""

import itertools

import numpy as np

from jaxswitch.core.estimation.derivatives import Derivatives
from jaxswitch.core.inference.covariance import Covariance, by_sample, uncertainty
from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.pytrees import size_of

# The intercept and slope of a line in the degrees of freedom that is close to Andrews' (1993) critical values.
_SUP_WALD_1_PERCENT = (10.5, 2.2)


def alike_regimes(
    template: Switching, natural: Natural, derivatives: Derivatives, step: np.ndarray | None = None
) -> np.ndarray:
    """The (sample, regime) flags of the regimes that cannot be told apart from another.

    Each pair of latent regimes, or of adjacent regimes otherwise, gets a Wald test of equal parameters that takes the
    regime process as known, against a sup-Wald critical value. The test is made at the fit, or a (sample, parameter)
    `step` away from it.
    """
    samples, process = derivatives.point.shape[-1], template.regimes
    alike, of_process = np.zeros((samples, template.k), bool), np.arange(len(derivatives.point)) < size_of(process)
    if process.nparams <= sum(address.part == process.role for address in template.fixed):
        return alike
    values, jacobians = [], []
    for field in [name for name, array in natural.within_regimes.items() if len(array) == template.k]:
        at_fit = by_sample(getattr(natural, field)).reshape(samples, template.k, -1)
        jacobian = by_sample(getattr(derivatives.natural, field)).reshape(*at_fit.shape, len(of_process))
        stepped = at_fit if step is None else at_fit + np.einsum("skvp,sp->skv", jacobian, step)
        if field == "variances":  # their estimates are so skewed that the test has power only in logarithms
            values.append(np.log(np.maximum(stepped, 1e-3 * at_fit)))
            jacobians.append(jacobian / at_fit[..., None])
        else:
            values.append(stepped)
            jacobians.append(jacobian)
    values, jacobians = np.concatenate(values, 2), np.concatenate(jacobians, 2) * ~of_process
    given_process = derivatives._replace(
        hessian=np.where((of_process[:, None] | of_process)[..., None], 0, derivatives.hessian)
    )
    conditional = uncertainty(given_process, Covariance("hessian"))
    regimes = range(template.k)
    pairs = itertools.combinations(regimes, 2) if process.is_latent else itertools.pairwise(regimes)
    for pair in pairs:
        gaps, gradients = (array[:, pair[1]] - array[:, pair[0]] for array in (values, jacobians))
        sizes = np.linalg.norm(gradients, axis=2)
        sizes = np.where(sizes > 1e-9 * np.linalg.norm(jacobians[:, pair[0]], axis=2), sizes, np.inf)
        form = conditional.wald(gaps / sizes, gradients / sizes[..., None])
        # Regimes that differ only in fixed values are told apart by those.
        fixed_apart = (np.isinf(sizes) & (np.abs(gaps) > 1e-9 * np.abs(values[:, pair[0]]))).any(1)
        critical_value = np.polyval(_SUP_WALD_1_PERCENT[::-1], form.rank)
        alike[:, pair] |= ((form.statistic < critical_value) & ~fixed_apart)[:, None]
    return alike
