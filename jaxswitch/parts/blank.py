"""Models with every parameter at zero: the shapes that an estimator fills in."""

from collections.abc import Sequence

import numpy as np

from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.regimes import Cuts, Latent, Link, Regimes
from jaxswitch.parts.regression import Regression
from jaxswitch.parts.switching import Switching


def threshold(k: int = 2, covariates: int = 1, at: Sequence[float] | np.ndarray | float | None = None) -> Cuts:
    """Thresholds on the best of `covariates` columns of z, estimated unless `at` gives them."""
    thresholds = np.zeros(k - 1) if at is None else np.atleast_1d(np.asarray(at, float))
    return Cuts(thresholds, (np.arange(covariates if k > 1 else 0) == 0).astype(float), known=at is not None)


def independent(k: int = 2, covariates: int = 0, link: Link = "logit", at: float | None = None) -> Latent:
    centre = None if at is None else np.full(1, float(at))
    return Latent(np.zeros((1, k - 1, covariates + (at is None))), centre, link)


def markov(k: int = 2, covariates: int = 0, link: Link = "logit") -> Latent:
    return Latent(np.zeros((k, k - 1, covariates + 1)), None, link)


def blank_model(
    regimes: Regimes | None = None,
    switches: Sequence[bool] = (True,),
    *,
    switching_variance: bool = False,
    error_ar: int = 0,
    switching_ar: bool = False,
) -> Switching:
    """`switches` has one entry for each column of x. Without `regimes`, nothing switches."""
    regimes = threshold(1) if regimes is None else regimes
    k, count = regimes.k, sum(switches)
    ar = np.zeros((k if switching_ar else 1, error_ar))
    mean = Regression(np.zeros((k, count)), np.zeros(len(switches) - count), ar, tuple(map(bool, switches)))
    return Switching(regimes, mean, Gaussian(np.zeros(k if switching_variance else 1)))
