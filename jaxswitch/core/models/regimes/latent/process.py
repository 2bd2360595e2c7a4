"""The latent regime as a part, and the simpler processes that it contains."""

import dataclasses
import math
from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.regimes.latent.names import AbstractLatentNames
from jaxswitch.core.models.regimes.latent.probabilities import AbstractLatent, sharp_slope, with_base
from jaxswitch.core.models.regimes.latent.search import AbstractLatentSearch
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes, among, keeps_known, threshold
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, leading
from jaxswitch.core.runtime.pytrees import taken


class LatentRegimes(AbstractLatentNames, AbstractLatentSearch):
    """A mixture if it has one row, and a Markov chain if it has k. Either may depend on z."""

    relabels = True

    @property
    def information_blocks(self) -> tuple[int, int] | None:
        """With many regimes, most parameters belong to one row each."""
        if type(self) is LatentRegimes and self.rows > 4:
            return self.rows, math.prod(self.coefficients.shape[1:3])
        return None

    # Nesting

    def submodels(self) -> list[AbstractRegimes]:
        """The lattice below this process; and for a subclass, the process without what that adds."""
        plain = LatentRegimes(**{field.name: getattr(self, field.name) for field in dataclasses.fields(LatentRegimes)})
        sharp = threshold(self.k, self.columns)
        smaller: list[AbstractRegimes] = []

        def mixture(covariates: int) -> LatentRegimes:
            return LatentRegimes(np.zeros((1, self.k - 1, 1 + covariates)), link=self.link)

        if self.centre is not None:
            smaller = [sharp.replace(thresholds=self.centre, known=True)]
        elif self.uses_z and self.rows == 1:
            smaller = [mixture(0), sharp]
        elif self.uses_z:
            chain = plain.replace(coefficients=np.zeros((self.k, self.k - 1, 1)))
            smaller = [mixture(0), chain, sharp, mixture(self.columns)]
        return smaller if type(self) is LatentRegimes else [*smaller, plain]

    def contains(self, smaller: AbstractRegimes, places: tuple[int, ...]) -> bool:
        if isinstance(smaller, ThresholdRegimes):
            return keeps_known(self, smaller) and not self.fixed_probabilities and not self._has_initial_distribution
        if not isinstance(smaller, LatentRegimes) or not issubclass(type(self), type(smaller)):
            return False
        same_shape = (smaller.rows, smaller.k) == (self.rows, self.k)
        keeps_fixed = same_shape and set(self.fixed_probabilities) <= set(smaller.fixed_probabilities)
        return (
            keeps_known(self, smaller)
            and (smaller.rows == 1 or self.rows > 1)
            and (smaller.link, smaller.given_initial) == (self.link, self.given_initial)
            and smaller._has_initial_distribution == self._has_initial_distribution
            and smaller.ages in (1, self.ages)
            and (keeps_fixed or not self.fixed_probabilities)
        )

    @property
    def _has_initial_distribution(self) -> bool:
        return self.given_initial is not None or self.initial_logits is not None

    def is_regular_null(self, smaller: AbstractRegimes, places: tuple[int, ...]) -> bool:
        """A probability that only the null fixes at zero lies on the boundary."""

        def zeros(process: AbstractRegimes) -> set[tuple[int, int, float]]:
            fixed = process.fixed_probabilities if isinstance(process, AbstractLatent) else ()
            return {entry for entry in fixed if entry[2] == 0}

        return zeros(smaller) == zeros(self) and super().is_regular_null(smaller, places)

    def embedded(
        self, smaller: AbstractRegimes, sample: Sample, places: tuple[int, ...], bandwidth: Array | None = None
    ) -> Self:
        if isinstance(smaller, ThresholdRegimes):
            return self._at_limit(smaller.on_covariates_of(sample, places), sample, bandwidth)
        assert isinstance(smaller, AbstractLatent)
        full = smaller.unrestricted_coefficients
        full = jnp.concatenate([full[:, :, :1], among(places, sample) @ full[:, :, 1:]], axis=2)
        return self.with_arrays_of(smaller, "coefficients", "centre").with_full_coefficients(full)

    def _at_limit(self, limit: ThresholdRegimes, sample: Sample, bandwidth: Array | None) -> Self:
        """The process whose probabilities are a threshold model's zeros and ones, or those blurred by `bandwidth`."""
        below, above, spread = limit.gaps(sample)

        def slope_for(margin: Array) -> Array:
            return sharp_slope(margin, spread) if bandwidth is None else jnp.ones_like(margin) / (bandwidth * spread)

        if self.centre is not None:
            # The centre moves a hair up, so that ties fall in the low regime as they do at a threshold.
            margin = jnp.minimum(0.5 * (above - limit.thresholds), 1e-8 * spread)
            return self.replace(coefficients=slope_for(margin)[None, None], centre=limit.thresholds + margin)
        slope = slope_for(0.5 * (above - below))
        steps = jnp.concatenate([(-0.5 * (above + below) * slope)[:, None], slope[:, None] * limit.variable], axis=1)
        return self.with_full_coefficients(jnp.cumsum(steps, axis=0)[None])

    def with_persistence(self, gain: Array) -> Self:
        if self.rows == 1:
            return self
        stays = (np.eye(self.k)[:, 1:] - np.eye(self.k)[:, :1])[:, :, None]
        is_intercept = np.arange(self.coefficients.shape[2]) == 0
        return self.replace(coefficients=self.coefficients + gain * leading(stays * is_intercept, len(self._batch)))

    @property
    def slope_positions(self) -> np.ndarray:
        positions = np.arange(self.coefficients.size).reshape(self.coefficients.shape)
        return np.ravel(self.replace(coefficients=positions).slopes)

    def staying_scores(self) -> np.ndarray:
        intercepts = np.moveaxis(np.asarray(self.coefficients)[:, :, 0], (0, 1), (2, 3))
        # Raising every index of a row makes regime 0 less likely. With one row that score is redundant.
        first = [-intercepts[:, :, 0].sum(2)] if self.rows > 1 else []
        return np.stack([*first, *(intercepts[:, :, j % self.rows, j - 1] for j in range(1, self.k))], axis=2)

    # The order of regimes

    @property
    def fixes_labels(self) -> bool:
        return bool(self.fixed_probabilities or self.given_initial)

    def order_key(self) -> Array | None:
        """Where z alone drives the regimes, they are numbered along it."""
        if self.uses_z and self.rows == 1:
            return jnp.pad(add(self.slopes[0], 1), ((1, 0), (0, 0)))
        return None

    def reordered(self, order: Array) -> Self:
        """Fixed probabilities and a given initial distribution stay where they are."""
        own = self.unrestricted_coefficients if self.fixed_probabilities else self.coefficients
        coefficients = jnp.take_along_axis(with_base(own, 1), order[None, :, None], axis=1)
        coefficients = taken(coefficients, order) if self.rows > 1 else coefficients
        initial = None if self.initial_logits is None else taken(with_base(self.initial_logits, 0), order)
        return self.replace(
            coefficients=coefficients[:, 1:] - coefficients[:, :1],
            initial_logits=None if initial is None else initial[1:] - initial[0],
        )

    def with_halved(self, halved: Array) -> "LatentRegimes":
        full, loss = self.full_coefficients, np.log(2) * halved
        is_intercept = leading(np.arange(full.shape[2]) == 0, 1)
        return LatentRegimes(full - is_intercept * (loss[1:] - loss[0])[:, None], None, self.link)
