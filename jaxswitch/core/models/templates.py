"""Models with every parameter at zero: the shapes that an estimator fills in."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxswitch.core.models.base import AbstractFamily, AbstractRegimes
from jaxswitch.core.models.custom import custom_density
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.families.poisson import Poisson
from jaxswitch.core.models.families.student import StudentT
from jaxswitch.core.models.means.regression import Regression
from jaxswitch.core.models.regimes.duration import DurationRegimes
from jaxswitch.core.models.regimes.endogenous import EndogenousRegimes
from jaxswitch.core.models.regimes.latent import FixedProbabilities, LatentRegimes, Link
from jaxswitch.core.models.regimes.smooth import Shape, SmoothTransition
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.switching import Switching


def _first_column(covariates: int) -> np.ndarray:
    return (np.arange(covariates) == 0).astype(float)


def threshold(
    k: int = 2, covariates: int = 1, at: Sequence[float] | np.ndarray | float | None = None
) -> ThresholdRegimes:
    """Thresholds on the best of `covariates` columns of z, estimated unless `at` gives them."""
    thresholds = np.zeros(k - 1) if at is None else np.atleast_1d(np.asarray(at, float))
    return ThresholdRegimes(thresholds, _first_column(covariates if k > 1 else 0), known=at is not None)


def smooth(k: int = 2, covariates: int = 1, transition: Shape = "logistic", trim: float = 0.15) -> SmoothTransition:
    """A smooth transition in the best of `covariates` columns of z."""
    return SmoothTransition(np.zeros(k - 1), np.zeros(k - 1), _first_column(covariates), transition, float(trim))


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
    centre = None if at is None else np.full(1, float(at))
    return _latent(
        endogenous,
        index=np.zeros((1, k - 1, covariates + (at is None))),
        centre=centre,
        link=link,
        fixed_probabilities=fixed_probabilities,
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
    fields: dict[str, Any] = {
        "index": np.zeros((k, k - 1, covariates + 1)),
        "link": link,
        "fixed_probabilities": fixed_probabilities,
    }
    if initial != "stationary":
        fields |= {"initial_logits": np.zeros(k - 1)} if initial == "estimated" else {"given_initial": initial}
    return (
        DurationRegimes(**fields, ageing=np.zeros(k), ages=duration) if duration > 1 else _latent(endogenous, **fields)
    )


def _family(family: Any, regimes: int, responses: tuple[int, ...]) -> AbstractFamily:
    if not isinstance(family, str):
        return custom_density(family, regimes)
    log_sigma = np.zeros((regimes, *responses))
    lower = np.zeros((regimes, math.comb(*responses, 2))) if responses else None
    families = {
        "gaussian": Gaussian(log_sigma, lower),
        "t": StudentT(log_sigma, lower, log_df=np.log([8.0])),
        "poisson": Poisson(),
    }
    return families[family]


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
    """`switches` has one entry for each column of x. Without `regimes`, nothing switches.

    `family` is "gaussian", "t", "poisson" or a module, whose own parameters start from their values.
    """
    regimes = threshold(1) if regimes is None else regimes
    k, count, shape = regimes.k, sum(switches), (responses,) * (responses > 1)
    ar = np.zeros((k if switching_ar else 1, error_ar))
    mean = Regression(
        np.zeros((k, count, *shape)), np.zeros((len(switches) - count, *shape)), ar, tuple(map(bool, switches))
    )
    return Switching(regimes, mean, _family(family, k if switching_variance else 1, shape))
