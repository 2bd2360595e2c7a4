"""The Bayesian models that users create and fit. JAX is loaded only once a fit begins."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from jaxswitch.bayes.stated import StatedBayesian, StatedBayesSplines, StatedBayesThreshold
from jaxswitch.data.table import FrameTable
from jaxswitch.errors import FitWarning

if TYPE_CHECKING:
    from jaxswitch.bayes.posterior import Posterior
    from jaxswitch.bayes.splines import SplinePosterior
    from jaxswitch.bayes.thresholds import ThresholdPosterior

P = TypeVar("P", bound="Posterior")


class Bayesian(StatedBayesian, Generic[P]):
    """A Bayesian model that can be fitted, giving a posterior of type `P`."""

    @property
    def posterior_type(self) -> type[P]:
        """The class of the result of `fit`."""
        raise NotImplementedError

    def fit(self, data: Any, *, seed: int = 0, dates: str | None = None, progress: bool = True) -> P:
        """Sample the posterior by reversible-jump Markov chain Monte Carlo.

        Unless `thin` was given, chains that disagree are run for longer. If they still disagree or mix slowly, a
        `FitWarning` says so.

        Args:
            data: A data frame, or a dict of columns.
            seed: The seed of the random numbers.
            dates: The name of the column that holds the dates.
            progress: Whether to show a progress bar.

        Returns:
            A `ThresholdPosterior` for `BayesThreshold`, or a `SplinePosterior` for `BayesSplines`.

        References:
            Green (1995), "Reversible jump Markov chain Monte Carlo computation and Bayesian model determination",
            Biometrika 82.
        """
        design = self.model.design_for(FrameTable(data, dates))
        from jaxswitch.estimation.problem import Problem  # late, so that a mistyped name is reported before JAX loads

        problem = Problem([self.model], design)
        posterior = self.posterior_type(self, problem, problem.arrays, seed, progress)
        for message in posterior.convergence_warnings:
            warnings.warn(message, FitWarning, stacklevel=2)
        return posterior


@dataclass(frozen=True)
class BayesThreshold(StatedBayesThreshold, Bayesian["ThresholdPosterior"]):
    """Bayesian selection among threshold regressions with 1 to `k` regimes.

    The formula lists the candidate terms. Each regime has its own lag order and its own subset of the exogenous
    variables. Errors are normal, and every variable is standardised before the priors apply.

    Args:
        formula: The response and the candidate terms, such as "y ~ x + lags(y, 4)".
        z: The candidates for the threshold variable. By default they are the formula's lags of the response, or if it
            has none, its other numeric terms.
        k: The largest number of regimes, from 1 to 6.
        prior_mean: The mean of the Poisson prior on each regime's lag order.
        prior_shape: If given, that Poisson mean has a gamma prior with this shape and the mean `prior_mean`.
        prior_sd: The prior standard deviation of a standardised coefficient. A wider prior favours fewer terms.
        chains: The number of chains.
        draws: The number of draws kept from each chain.
        thin: The number of steps between draws, a multiple of 10. By default it grows until the chains agree.
        likelihood: False switches the likelihood off, to sample the prior.
        variance: "switching" for an error variance in each regime, or "common" for a single one.
        trim: The smallest share of the rows that a regime may have.

    References:
        Campbell (2000), "Bayesian selection of threshold autoregressive models", manuscript.

        Green (1995), "Reversible jump Markov chain Monte Carlo computation and Bayesian model determination",
        Biometrika 82.
    """

    @property
    def posterior_type(self) -> type["ThresholdPosterior"]:
        """The class of the result of `fit`."""
        from jaxswitch.bayes.thresholds import ThresholdPosterior

        return ThresholdPosterior


@dataclass(frozen=True)
class BayesSplines(StatedBayesSplines, Bayesian["SplinePosterior"]):
    """Bayesian regression splines, which make the response an unknown function of the formula's terms.

    The function is a sum of bases. Each basis is a product of variables and of hinges such as max(x - knot, 0). Errors
    are normal, and every variable is standardised before the priors apply.

    Args:
        formula: The response and the candidate variables, with an intercept, such as "y ~ x + lags(y, 2)".
        prior_mean: The mean of the Poisson prior on the number of bases.
        prior_shape: That Poisson mean has a gamma prior with this shape and the mean `prior_mean`. None fixes it.
        prior_sd: The prior standard deviation of a standardised coefficient. A wider prior favours fewer bases.
        chains: The number of chains.
        draws: The number of draws kept from each chain.
        thin: The number of steps between draws, a multiple of 10. By default it grows until the chains agree.
        likelihood: False switches the likelihood off, to sample the prior.
        degree: The largest number of variables in a basis, from 1 to 4.
        bases: The largest number of bases, from 1 to 40.
        knots: The number of quantiles of each variable that are candidate knots.
        trim: The smallest share of the rows on which a basis must be non-zero.

    References:
        Denison, Mallick and Smith (1998), "Bayesian MARS", Statistics and Computing 8.
    """

    @property
    def posterior_type(self) -> type["SplinePosterior"]:
        """The class of the result of `fit`."""
        from jaxswitch.bayes.splines import SplinePosterior

        return SplinePosterior
