"""Templates: models whose shape is set, and whose parameters an estimator fills in."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxswitch.core.models.families.custom import as_family
from jaxswitch.core.models.means.regression import Regression
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.regimes.duration import DurationRegimes
from jaxswitch.core.models.regimes.endogenous import EndogenousRegimes
from jaxswitch.core.models.regimes.latent.probabilities import FixedProbabilities, Link
from jaxswitch.core.models.regimes.latent.process import LatentRegimes
from jaxswitch.core.models.regimes.threshold import threshold
from jaxswitch.core.models.switching import Switching
from jaxswitch.registry import family_named


def _latent(endogenous: bool, **fields: Any) -> LatentRegimes:
    if not endogenous:
        return LatentRegimes(**fields)
    fields["link"] = "probit"
    return EndogenousRegimes(**fields, dependence=np.zeros(1))


def independent(
    k: int = 2,
    covariates: int = 0,
    link: Link = "logit",
    at: float | None = None,
    *,
    endogenous: bool = False,
    fixed_probabilities: FixedProbabilities = (),
) -> LatentRegimes:
    """The template of a process that draws each period's regime afresh.

    Args:
        k: The number of regimes.
        covariates: The columns of z that the probabilities depend on.
        link: "logit" or "probit".
        at: The known z at which two regimes are equally likely.
        endogenous: Whether the regime's probit shock is correlated with the error.
        fixed_probabilities: Triples of 0, a regime and its probability.

    Returns:
        A regime process for `blank_model`.
    """
    centre = None if at is None else np.full(1, float(at))
    coefficients = np.zeros((1, k - 1, covariates + (at is None)))
    return _latent(
        endogenous, coefficients=coefficients, centre=centre, link=link, fixed_probabilities=fixed_probabilities
    )


def markov(
    k: int = 2,
    covariates: int = 0,
    link: Link = "logit",
    *,
    duration: int = 1,
    endogenous: bool = False,
    initial: Literal["stationary", "estimated"] | tuple[float, ...] = "stationary",
    fixed_probabilities: FixedProbabilities = (),
) -> LatentRegimes:
    """The template of a Markov chain.

    Args:
        k: The number of regimes.
        covariates: The columns of z that the transition probabilities depend on.
        link: "logit" or "probit".
        duration: Up to how many periods in a regime change the odds of staying.
        endogenous: Whether the regime's probit shock is correlated with the error.
        initial: The initial distribution: "stationary", "estimated", or k probabilities.
        fixed_probabilities: Triples of a regime left, a regime entered and the probability of that transition.

    Returns:
        A regime process for `blank_model`.
    """
    fields: dict[str, Any] = {"link": link, "fixed_probabilities": fixed_probabilities}
    fields["coefficients"] = np.zeros((k, k - 1, covariates + 1))
    if initial == "estimated":
        fields["initial_logits"] = np.zeros(k - 1)
    elif initial != "stationary":
        fields["given_initial"] = initial
    if duration > 1:
        return DurationRegimes(**fields, ageing=np.zeros(k), ages=duration)
    return _latent(endogenous, **fields)


def blank_model(
    regimes: AbstractRegimes | None = None,
    switches: Sequence[bool] = (True,),
    *,
    switching_variance: bool = False,
    error_ar: int = 0,
    switching_ar: bool = False,
    family: Any = "gaussian",
    responses: int = 1,
) -> Switching:
    """A model with its coefficients at zero, to fit or to fill in with `with_vector`.

    Args:
        regimes: The regime process. Without one, nothing switches.
        switches: For each column of x, whether its coefficient switches.
        switching_variance: Whether each regime has its own copy of the family's parameters.
        error_ar: The order of the errors' autoregression, in Hamilton's (1989) form.
        switching_ar: Whether that autoregression switches.
        family: "gaussian", "t", "poisson", or your own part or module, whose parameters start from their values.
        responses: The number of columns in y.

    Returns:
        The model, without batch axes.
    """
    regimes = threshold(1) if regimes is None else regimes
    k, switching, shape = regimes.k, sum(switches), (responses,) if responses > 1 else ()
    mean = Regression(
        np.zeros((k, switching, *shape)),
        np.zeros((len(switches) - switching, *shape)),
        np.zeros((k if switching_ar else 1, error_ar)),
        tuple(map(bool, switches)),
    )
    family = family_named(family) if isinstance(family, str) else as_family(family)
    family.refuse_options(several_responses=responses > 1, error_ar=error_ar > 0, switching=switching_variance)
    return Switching(regimes, mean, family.for_regimes(k if switching_variance else 1, shape))
