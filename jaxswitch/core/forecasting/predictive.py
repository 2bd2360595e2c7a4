"""The predictive distribution of y: exact for the steps that have a closed form, and simulated for the rest."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
import scipy.special

from jaxswitch.core.forecasting import scores
from jaxswitch.core.forecasting.moments import ForecastMoments, forecast_moments
from jaxswitch.core.forecasting.origin import ForecastOrigin, known_steps, padded_steps, without_past
from jaxswitch.core.forecasting.paths import SimulatedPaths, simulated_paths
from jaxswitch.core.inference.draws import Pool
from jaxswitch.core.models.feedback import Feedback

_MOST_COVARIANCES = 2**24  # the limit on batch size x states x regimes x the squared size of the memory


class PathOptions(NamedTuple):
    """How many paths to simulate, their random keys, and any residuals to resample."""

    paths: int
    keys: np.ndarray  # (counter, batch)
    residuals: Pool | None = None


class ExactSteps(NamedTuple):
    """For how many steps the regime probabilities, the moments and the whole distribution have a closed form."""

    regimes: int
    moments: int
    distribution: int


class Predictive:
    """The predictive distributions from a batch of forecast origins. Results are (case, step, response).

    Each batch element is one case. If `pooled`, the elements are instead equally likely scenarios of a single case.
    """

    def __init__(
        self, origin: ForecastOrigin, feedback: Feedback, steps: int, drawing: PathOptions, levels: bool, pooled: bool
    ) -> None:
        self.origin, self.steps, self.drawing, self.pooled = origin, steps, drawing, pooled
        self._inputs = (origin, without_past(feedback), np.asarray(float(levels)))
        model, family = origin.model, origin.model.family
        size = math.prod(origin.past.shape[:-1]) + model.mean.memory * (origin.x.shape[1] + 1)
        fits_in_memory = origin.x.shape[-1] * model.chain.count * model.k * size**2 <= _MOST_COVARIANCES
        regimes = min(steps, known_steps(feedback.z)) if fits_in_memory else 0
        if model.regimes.is_recursive():
            regimes = min(regimes, 1)
        means_known = 1 if model.mean.memory or model.is_stateful else known_steps(feedback.x)
        memory_known = min(regimes, means_known, known_steps(feedback.y[None]) if levels else np.inf)
        affine = family.iid_shocks and model.mean.is_linear and feedback.is_linear and not model.is_stateful
        if not family.provides("moments"):
            moments = 0
        elif affine:
            moments = regimes
        else:
            moments = min(regimes, means_known)
        self._is_normal = family.is_normal and not model.regimes.is_latent
        distribution = moments if self._is_normal else min(moments, memory_known)
        if drawing.residuals is not None:
            distribution = 0
            # The exact moments survive resampling only for one normal response, whose residuals are standardised.
            if not family.is_normal or model.mean.responses:
                moments = 0
        self.exact = ExactSteps(int(regimes), int(moments), 0 if pooled else int(distribution))

    @cached_property
    def _moments(self) -> ForecastMoments:
        steps = padded_steps(max(self.exact))
        return forecast_moments(
            self.origin._replace(x=self.origin.x[:steps], z=self.origin.z[:steps]), *self._inputs[1:]
        )

    @property
    def _mixtures(self) -> scores.Mixture:
        """The distributions of the steps that have a closed form."""
        return jax.tree.map(lambda a: a[:, : padded_steps(self.exact.distribution)], self._moments.mixture)

    def _simulate(self, outcomes: np.ndarray | None = None) -> SimulatedPaths:
        paths, keys, residuals = self.drawing
        count = -(-paths // keys.shape[1]) if self.pooled else paths
        return simulated_paths(*self._inputs, keys, count, residuals, outcomes)

    @cached_property
    def _simulated(self) -> SimulatedPaths:
        return self._simulate()

    def _by_case(self, values: np.ndarray) -> np.ndarray:
        return values.mean(0, keepdims=True) if self.pooled else values

    def _paths(self, values: np.ndarray) -> np.ndarray:
        if self.pooled:
            values = np.moveaxis(values, 0, -1).reshape(1, *values.shape[1:-1], -1)[..., : self.drawing.paths]
        return values[:, : self.steps]

    def _spliced(self, count: int, exact: Callable[[], np.ndarray], simulated: Callable[[], np.ndarray]) -> np.ndarray:
        """Join exact values for the first `count` steps to simulated ones for the rest, calling only what is needed."""
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [exact()[:, :count]] if count else []
            if count < self.steps:
                parts.append(simulated()[:, count : self.steps])
            return np.concatenate(parts, axis=1)

    @property
    def paths(self) -> np.ndarray:
        """The (case, step, response, path) simulated values."""
        return self._paths(np.asarray(self._simulated.values))

    @property
    def regime_paths(self) -> np.ndarray:
        """The (case, step, path) simulated regimes."""
        return self._paths(np.asarray(self._simulated.regimes))

    @cached_property
    def _sorted_paths(self) -> np.ndarray:
        return np.sort(self.paths)

    @property
    def regimes(self) -> np.ndarray:
        """The (case, step, regime) probabilities."""
        sources = (lambda: self._moments.regimes), (lambda: self._simulated.probabilities)
        return self._by_case(self._spliced(self.exact.regimes, *sources))  # ty: ignore[invalid-argument-type]

    @property
    def _has_moments_by_path(self) -> bool:
        """Whether to average each path's conditional moments. They are the model's, so not for resampled shocks."""
        return self._simulated.expected is not None and self.drawing.residuals is None

    @property
    def _expected(self) -> np.ndarray:
        return self._paths(np.asarray(self._simulated.expected))

    @property
    def _noise(self) -> np.ndarray:
        return self._by_case(np.asarray(self._simulated.noise))[:, : self.steps]

    @cached_property
    def mean(self) -> np.ndarray:
        def simulated() -> np.ndarray:
            return (self._expected if self._has_moments_by_path else self.paths).mean(-1)

        return self._spliced(self.exact.moments, lambda: self._by_case(np.asarray(self._moments.mean)), simulated)

    @property
    def variance(self) -> np.ndarray:
        def exact() -> np.ndarray:
            means = np.asarray(self._moments.mean)
            return self._by_case(self._moments.variance + (means - self._by_case(means)) ** 2)

        def simulated() -> np.ndarray:
            return self._expected.var(-1) + self._noise if self._has_moments_by_path else self.paths.var(-1, ddof=1)

        infinite = np.logical_not(self.origin.model.family.has_finite_variance()).reshape(-1, 1, 1)
        infinite = infinite.any() if self.pooled else infinite
        return np.where(infinite, np.inf, self._spliced(self.exact.moments, exact, simulated))

    def _by_response(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:2], -1)

    def quantile(self, level: float) -> np.ndarray:
        def exact() -> np.ndarray:
            moments = self._moments
            if self._is_normal:
                return moments.mean + np.sqrt(moments.variance) * scipy.special.ndtri(level)
            return self._by_response(np.asarray(scores.quantiles(self._mixtures, np.asarray(float(level)))))

        return self._spliced(
            self.exact.distribution, exact, lambda: self._sorted_paths[..., int(level * self.drawing.paths)]
        )

    def shortfall(self, level: float) -> np.ndarray:
        """The mean of the lowest share `level` of outcomes."""

        def exact() -> np.ndarray:
            return self._by_response(np.asarray(scores.shortfalls(self._mixtures, np.asarray(float(level)))))

        count = 0 if self.origin.model.family.discrete else self.exact.distribution
        return self._spliced(count, exact, lambda: scores.shortfall_of_draws(self._sorted_paths, level))

    @cached_property
    def summed(self) -> "Sums":
        return Sums(self)

    def rate(self, outcomes: np.ndarray) -> dict[str, np.ndarray]:
        """The log score, the PIT and the CRPS of (case, step, response) outcomes."""
        if self._is_normal and self.exact.distribution == self.steps:
            return scores.normal_scores(self.mean, np.sqrt(self.variance), outcomes)
        batch_size, shape = self.origin.x.shape[-1], self.origin.model.mean.responses
        padded = np.pad(np.nan_to_num(outcomes), [(0, 0), (0, len(self.origin.x) - self.steps), (0, 0)])
        padded = np.broadcast_to(padded, (batch_size, *padded.shape[1:])).reshape(batch_size, -1, *shape)
        exact = None
        if self.exact.distribution:
            exact = scores.ratings(self._mixtures, padded[:, : padded_steps(self.exact.distribution)])
        if self.exact.distribution < self.steps:
            self._simulated = self._simulate(padded)

        def spliced(field: str) -> np.ndarray:
            sources = (lambda: getattr(exact, field)), (lambda: getattr(self._simulated.rating, field))
            return self._by_response(self._spliced(self.exact.distribution, *sources))

        density = spliced("log_density")
        if self.pooled:
            density = scipy.special.logsumexp(density, 0, 1 / batch_size, keepdims=True)
        with np.errstate(over="ignore", invalid="ignore"):
            crps = scores.crps_of_draws(self._sorted_paths, outcomes)
        return {"log_score": density, "pit": self._by_case(spliced("below")), "crps": crps}


class Sums:
    """The distributions of the sums of y from step 1 to each step. After step 1 they come from the paths."""

    def __init__(self, steps: Predictive) -> None:
        self._each = steps

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self._each.paths.cumsum(1))

    def _after_first(self, by_step: np.ndarray, simulated: Callable[[], np.ndarray]) -> np.ndarray:
        return self._each._spliced(1, lambda: by_step, simulated)

    @property
    def mean(self) -> np.ndarray:
        return self._each.mean.cumsum(1)

    @property
    def variance(self) -> np.ndarray:
        each = self._each

        def simulated() -> np.ndarray:
            variance = self._sorted.var(-1, ddof=1)
            if each._has_moments_by_path:  # the summed errors are a control variate, whose variance is known
                variance += each._noise.cumsum(1) - (each.paths - each._expected).cumsum(1).var(-1, ddof=1)
            return np.where(np.isinf(each.variance), np.inf, variance)

        return self._after_first(each.variance, simulated)

    def quantile(self, level: float) -> np.ndarray:
        position = int(level * self._each.drawing.paths)
        return self._after_first(self._each.quantile(level), lambda: self._sorted[..., position])

    def shortfall(self, level: float) -> np.ndarray:
        return self._after_first(self._each.shortfall(level), lambda: scores.shortfall_of_draws(self._sorted, level))

    def pit(self, outcomes: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The probability below each summed outcome, given the PIT of each step's own outcome."""
        return self._after_first(first, lambda: (self._sorted < outcomes.cumsum(1)[..., None]).mean(-1))
