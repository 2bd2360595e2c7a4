"""Threshold regimes (Tong 1990; Hansen 2000)."""

from collections.abc import Mapping, Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import RULED_OUT, filled
from jaxswitch.core.models.families.base import AbstractDistribution, blend
from jaxswitch.core.models.parameters import Labels, Parameter, numbered
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.sample import Sample, mean_and_spread
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, leading
from jaxswitch.errors import InputError


def first_candidate(covariates: int) -> np.ndarray:
    """The indicator of the first column of z."""
    return (np.arange(covariates) == 0).astype(float)


def among(places: tuple[int, ...], sample: Sample) -> np.ndarray:
    """The matrix that takes values by a submodel's covariates to their `places` among those of the sample."""
    return np.equal.outer(np.arange(sample.z.shape[1]), places).astype(float)


def keeps_known(larger: AbstractRegimes, smaller: AbstractRegimes) -> bool:
    """Whether `smaller` has only thresholds that `larger` may have."""
    allowed, given = larger.known_thresholds, smaller.known_thresholds
    return allowed is None or given is allowed or (given is not None and bool(np.isin(given, allowed).all()))


class ThresholdRegimes(AbstractRegimes):
    """The regime is the number of thresholds that z exceeds. With no thresholds, nothing switches."""

    thresholds: Array  # (regime - 1, ...), ascending
    variable: Array  # (covariate, ...): 1 for the column of z in use, and 0 for the other candidates
    known: bool = eqx.field(static=True, default=False)

    is_latent = False
    is_observed = True

    @property
    def kind(self) -> str:
        return "threshold" if self.k > 1 else "none"

    @property
    def k(self) -> int:
        return len(self.thresholds) + 1

    @property
    def uses_z(self) -> bool:
        return self.k > 1

    @property
    def columns(self) -> int:
        return len(self.variable)

    @property
    def nparams(self) -> int:
        """Estimated thresholds count; the choice among z does not."""
        return 0 if self.known else self.k - 1

    @property
    def known_thresholds(self) -> Array | None:
        return self.thresholds if self.known else None

    @property
    def chosen_covariate(self) -> Array | None:
        return self.variable.argmax(0) if self.k > 1 else None

    def _indicators(self, z: Array) -> Array:
        if self.k == 1:
            return jnp.ones((1, *self.thresholds.shape[1:]), bool)
        regime = add((add(self.variable * z) > self.thresholds).astype(float))
        return leading(np.arange(self.k), regime.ndim) == regime

    def log_weights(self, z: Array) -> Array:
        return jnp.where(self._indicators(z), 0.0, RULED_OUT)[None]

    def transition_probabilities(self, z: Array) -> Array:
        return self._indicators(z).astype(float)[None]

    def distribution(
        self, family: AbstractDistribution, location: Array, z: Array
    ) -> tuple[AbstractDistribution, Array]:
        """Only that of the regime in force, lest a far higher density in another regime make it underflow."""
        if len(location) > self.k:
            return family, location
        weights = self._indicators(z).astype(float)
        return family.blended(weights), blend(location, weights)

    def natural(self) -> dict[str, Array]:
        return {"thresholds": self.thresholds}

    def parameters(self, labels: Labels) -> list[Parameter]:
        return numbered("threshold", "thresholds", self.nparams)

    def with_values(self, values: Mapping[Parameter, float]) -> Self:
        if self.known:
            return self
        thresholds = filled(np.zeros(self.k - 1), values, "thresholds")
        if (np.diff(thresholds) <= 0).any():
            raise InputError("The thresholds must ascend.")
        return self.replace(thresholds=thresholds)

    def fixed_values(self, flags: Self) -> dict[str, np.ndarray]:
        """Known thresholds are the fixed centres of a smooth transition that has this process as its limit."""
        return {"centres": np.asarray(self.thresholds)} if self.known else {}

    def condition(self, regime: int, z: str) -> str:
        bounds = [f"{value:.6g}" for value in self.thresholds]
        if regime == len(bounds):
            return f"{z} > {bounds[-1]}"
        return f"{bounds[regime - 1]} < {z} <= {bounds[regime]}" if regime else f"{z} <= {bounds[0]}"

    def contains(self, smaller: AbstractRegimes, places: tuple[int, ...]) -> bool:
        return isinstance(smaller, ThresholdRegimes) and keeps_known(self, smaller)

    def is_regular_null(self, smaller: AbstractRegimes, places: tuple[int, ...]) -> bool:
        return self.known or super().is_regular_null(smaller, places)

    def embedded(
        self, smaller: AbstractRegimes, sample: Sample, places: tuple[int, ...], bandwidth: Array | None = None
    ) -> Self:
        assert isinstance(smaller, ThresholdRegimes)
        return self.with_arrays_of(smaller.on_covariates_of(sample, places))

    def on_covariates_of(self, sample: Sample, places: tuple[int, ...]) -> Self:
        """The same process, for a z in which its own candidates stand at `places`."""
        return self.replace(variable=among(places, sample) @ self.variable)

    def gaps(self, sample: Sample) -> tuple[Array, Array, Array]:
        """The nearest value of z at or below each threshold, the nearest above it, and the standard deviation of z."""
        z, used, thresholds = add(self.variable * sample.z, 1), sample.mask > 0, self.thresholds[:, None]
        below = jnp.where(used & (z <= thresholds), z, -jnp.inf).max(1)
        above = jnp.where(used & (z > thresholds), z, jnp.inf).min(1)
        return below, above, mean_and_spread(z[:, None], sample.mask)[1][0]

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        size = len(self.thresholds) + len(self.variable)
        return jnp.zeros((size, size, *visits.shape[2:]))


def threshold(
    k: int = 2, covariates: int = 1, at: Sequence[float] | np.ndarray | float | None = None
) -> ThresholdRegimes:
    """The template of a threshold process.

    Args:
        k: The number of regimes. With 1, nothing switches.
        covariates: The columns of z, among which a fit chooses one.
        at: The k - 1 thresholds, if they are known.

    Returns:
        A regime process for `blank_model`.
    """
    thresholds = np.zeros(k - 1) if at is None else np.atleast_1d(np.asarray(at, float))
    return ThresholdRegimes(thresholds, first_candidate(covariates if k > 1 else 0), known=at is not None)
