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

_SUP_WALD_1_PERCENT = (10.5, 2.2)  # close to Andrews' (1993) values: a constant, and a slope in the degrees of freedom


def alike_regimes(
    template: Switching, natural: Natural, found: Derivatives, step: np.ndarray | None = None
) -> np.ndarray:
    """(sample, regime) flags of those that are like another, at the fit or a (sample, parameter) step away."""
    samples, rule = found.point.shape[-1], template.regimes
    alike, of_rule = np.zeros((samples, template.k), bool), np.arange(len(found.point)) < size_of(rule)
    if rule.nparams <= sum(address.part == rule.role for address in template.fixed):
        return alike
    values, slopes = [], []
    for field in [name for name, array in natural.within_regimes.items() if len(array) == template.k]:
        own = by_sample(getattr(natural, field)).reshape(samples, template.k, -1)
        jacobian = by_sample(getattr(found.natural, field)).reshape(*own.shape, len(of_rule))
        moved = own if step is None else own + np.einsum("skvp,sp->skv", jacobian, step)
        # A variance's estimate is so skewed that only its logarithm has power.
        values.append(np.log(np.maximum(moved, 1e-3 * own)) if field == "variances" else moved)
        slopes.append(jacobian / own[..., None] if field == "variances" else jacobian)
    values, slopes = np.concatenate(values, 2), np.concatenate(slopes, 2) * ~of_rule
    given_rule = found._replace(hessian=np.where((of_rule[:, None] | of_rule)[..., None], 0, found.hessian))
    known = uncertainty(given_rule, Covariance("hessian"))
    for pair in (
        itertools.combinations(range(template.k), 2) if rule.is_latent else itertools.pairwise(range(template.k))
    ):
        gaps, gradients = (each[:, pair[1]] - each[:, pair[0]] for each in (values, slopes))
        sizes = np.linalg.norm(gradients, axis=2)
        sizes = np.where(sizes > 1e-9 * np.linalg.norm(slopes[:, pair[0]], axis=2), sizes, np.inf)
        form = known.wald(gaps / sizes, gradients / sizes[..., None])
        # Regimes that differ only in fixed values are told apart by those.
        fixed_apart = (np.isinf(sizes) & (np.abs(gaps) > 1e-9 * np.abs(values[:, pair[0]]))).any(1)
        alike[:, pair] |= ((form.statistic < np.polyval(_SUP_WALD_1_PERCENT[::-1], form.rank)) & ~fixed_apart)[:, None]
    return alike
