"""Specification tests: serial dependence in a model's scores, and checks of its quantile residuals."""

import jax
import numpy as np

from jaxswitch.core.estimation.derivatives import Derivatives
from jaxswitch.core.inference.covariance import QuadraticForm, by_sample, quadratic_form, unexplained
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array


def _score_groups(template: Switching, derivatives: Derivatives, level_switches: bool) -> dict[str, np.ndarray]:
    """The (sample, time, column) scores of the regimes' levels, the variances and the log odds of staying."""
    scores, constant = (
        template.with_vector(np.moveaxis(by_sample(derivatives.scores), 2, 0)),
        by_sample(derivatives.level),
    )
    constant, count = constant[:, template.mean.switching_first], sum(template.mean.switches)

    def columns(values: Array) -> np.ndarray:
        return np.moveaxis(np.reshape(values, (-1, *values.shape[-2:])), 0, 2)

    levels = np.einsum("jc...st,sc->j...st", scores.mean.switching, constant[:, :count])
    if not level_switches:
        levels = levels.sum(0) + np.einsum("c...st,sc->...st", scores.mean.common, constant[:, count:])
    groups = {"level": columns(levels)}
    if template.family.nparams:
        groups["variance"] = columns(jax.tree.leaves(scores.family)[0])
    if (odds := scores.regimes.staying_scores()) is not None:
        groups["odds"] = odds
    return groups


def _lagged_products(now: np.ndarray, before: np.ndarray, every_pair: bool) -> np.ndarray:
    """The products of `now` with the first lag of `before`: of every pair of columns, or of matching ones."""
    before = np.concatenate([0 * before[:, :1], before[:, :-1]], axis=1)
    return (now[..., None] * before[:, :, None]).reshape(*now.shape[:2], -1) if every_pair else now * before


def moment_names(template: Switching) -> list[str]:
    """The names of the score tests that apply to a model."""
    names = []
    if template.mean.switches:
        names.append("serial correlation")
    if template.family.nparams:
        names.append("arch")
    if template.regimes.overrides("staying_scores", AbstractRegimes):
        names.append("markov" if template.regimes.rows > 1 else "independence")
    return names


def score_moments(template: Switching, derivatives: Derivatives, level_switches: bool) -> dict[str, QuadraticForm]:
    """Hamilton's (1996) Newey-Tauchen-White statistics, by name. Under the model no score predicts the next."""
    groups = _score_groups(template, derivatives, level_switches)
    pairs = {
        "serial correlation": [("level", "level", True)],
        "arch": [("variance", "variance", True)],
        "markov": [("odds", "odds", False), ("odds", "level", False)],
        "independence": [("odds", "odds", True)],
    }
    forms = {}
    for name in moment_names(template):
        terms = np.concatenate(
            [_lagged_products(groups[now], groups[last], every) for now, last, every in pairs[name]], axis=2
        )
        net = unexplained(terms, derivatives)
        forms[name] = quadratic_form(terms.sum(1), net.mT @ net, 1e-9)
    return forms


def _centred(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return (values - (values * mask).sum(0) / mask.sum(0)) * mask


def portmanteau(values: np.ndarray, mask: np.ndarray, lags: int) -> np.ndarray:
    """The sum of squared autocovariances along the first axis, each over its variance, so as to allow ARCH."""
    values = _centred(values, mask)
    products = (values[lag:] * values[:-lag] for lag in range(1, lags + 1))
    return np.sum([terms.sum(0) ** 2 / np.maximum((terms**2).sum(0), 1e-300) for terms in products], axis=0)


def squares_portmanteau(values: np.ndarray, mask: np.ndarray, lags: int) -> np.ndarray:
    """McLeod and Li's statistic, which is Box and Pierce's for the squared values."""
    squares = _centred(values**2, mask)
    covariances = np.array([(squares[lag:] * squares[:-lag]).sum(0) for lag in range(1, lags + 1)])
    return mask.sum(0) * (covariances**2).sum(0) / (squares**2).sum(0) ** 2


def jarque_bera(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Jarque and Bera's statistic for skewness and excess kurtosis along the first axis."""
    values, nobs = _centred(values, mask), mask.sum(0)
    variance, third, fourth = ((values**power).sum(0) / nobs for power in (2, 3, 4))
    return nobs * (third**2 / variance**3 / 6 + (fourth / variance**2 - 3) ** 2 / 24)
