"""How the optimum of a latent regime is searched for: its starts, and its sharp limit."""

from typing import Self

import jax.numpy as jnp

from jaxswitch.core.models.regimes.base import RegimeGuess
from jaxswitch.core.models.regimes.latent.probabilities import SHARP, AbstractLatent
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.numerics.hashed_random import HashedRandom
from jaxswitch.core.numerics.linalg import identity
from jaxswitch.core.numerics.multistart import Starts
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import largest, select, time_sum

_PROBIT_SCALE = 1.7  # a logit's coefficients over those of the probit that resembles it
_SOFTENED_SLOPES = (2.0, 8.0, 40.0)
_CERTAIN = 2e-3  # with fewer expected transitions against the odds than this, a row is at its sharp limit


class AbstractLatentSearch(AbstractLatent):
    """Everything here is in standard units."""

    def search_size(self, single: bool, length: int, restricted: bool) -> Starts | None:
        if self.centre is None or single or restricted:
            return None
        # Only the slope is in doubt, and the first starts come at it from the threshold fit, at every scale.
        return Starts(5, 12, 80, majority=0.0, far=10.0)

    def softened(self, steepest: Array | float) -> Self:
        """The same boundaries between regimes, with each row's slopes scaled down to at most `steepest`."""
        intercepts = largest(jnp.abs(self.full_coefficients[:, :, 0]), 1)
        size = jnp.maximum(largest(largest(jnp.abs(self.slopes), 2), 1), intercepts / 3)
        coefficients = self.coefficients * jnp.minimum(steepest / size, 1)[:, None, None]
        return self.replace(coefficients=coefficients, centre=None if self.centre is None else 0 * self.centre)

    def as_starts(self, is_largest: bool) -> list[Self]:
        """A sharp limit has no gradient, so gentler forms of it are tried too."""
        return [self, *map(self.softened, _SOFTENED_SLOPES)] if is_largest and self.uses_z else [self]

    def _without_slopes(self, guess: RegimeGuess, shares: Array, random: HashedRandom) -> Self:
        """Constant probabilities with the guessed shares. A negative persistence makes regimes alternate."""
        uniform = random.uniform(self.k - 1) ** (2 if guess.alternating else 1)
        stay = jnp.where(guess.plain, 0.8, jnp.clip(2.0 * uniform - 0.8, -0.8, 0.95))
        stay = jnp.where((stay > -0.5) & (stay < 0), 0, stay)
        stay = jnp.where(jnp.isnan(guess.persistence), stay, guess.persistence)
        stay = jnp.concatenate([largest(stay)[None], stay])[:, None] if self.rows > 1 else 0 * stay[:1, None]
        matrix = stay * identity(self.k, 1)[: self.rows] + (1 - stay) * shares
        matrix = jnp.maximum(matrix, 0.02 * shares)
        intercepts = jnp.log(matrix[:, 1:] / matrix[:, :1])[:, :, None]
        return self.with_full_coefficients(intercepts / (_PROBIT_SCALE if self.link == "probit" else 1))

    def start_from(
        self, guess: RegimeGuess, shares: Array, best: Self, random: HashedRandom
    ) -> tuple[Self, Array | None]:
        """With z, some rows get steep slopes, and two starts in five vary the best point instead."""
        flat, rows, others = self._without_slopes(guess, shares, random), self.rows, self.k - 1
        if guess.edges is None or guess.direction is None:
            return flat, None
        keeps_guess = guess.on_covariate & (random.uniform(rows, others) < 0.6)
        edge = jnp.where(keeps_guess, guess.edges[:, 0], guess.edges[:, 1:].swapaxes(0, 1))
        slope = random.log_uniform(1.0, 60.0, rows, others)
        direction = jnp.broadcast_to(guess.direction, (rows, *guess.direction.shape))
        boundary = jnp.concatenate([-edge[:, :, None], direction], axis=2)
        steep = self.with_full_coefficients(boundary * slope[:, :, None]).coefficients
        is_steep = (guess.on_covariate | (random.uniform(rows, others) < 0.3)) & ~guess.plain
        fresh = flat.replace(coefficients=jnp.where(is_steep[:, :, None], steep, flat.coefficients))

        kept = best.softened(random.log_uniform(2.0, 200.0, rows))
        flipped = jnp.sign(random.signed(rows, 1, 1)) * steep
        varied = kept.replace(coefficients=jnp.where(random.uniform(rows, others, 1) < 0.5, flipped, kept.coefficients))
        varies_best = ~guess.plain & (random.uniform() < 0.4)
        return select(varies_best, varied, fresh), varies_best

    @property
    def has_threshold_limit(self) -> bool:
        return self.uses_z

    @property
    def has_hysteresis_limit(self) -> bool:
        return self.uses_z and self.rows == 2

    def sharp_rows(self) -> Array | bool:
        return self.uses_z and largest(largest(jnp.abs(self.coefficients), 2), 1) > SHARP

    def pushed_to_limit(self, uncertain_moves: Array, counts: Array) -> Self:
        if not self.uses_z or self.fixed_probabilities:
            return self
        certain = (uncertain_moves < _CERTAIN) & (counts.min(0) > 0.5) & jnp.logical_not(self.sharp_rows())
        return self.replace(coefficients=self.coefficients * jnp.where(certain, 10 * SHARP, 1)[:, None, None])

    @property
    def may_stall(self) -> bool:
        """With z and three regimes, one boundary can sharpen without end while another stays soft."""
        return self.uses_z and self.k > 2

    def respects_trim(self, sample: Sample, trim: Array | float) -> Array | bool:
        if not self.uses_z or self.centre is not None:
            return True

        def likeliest(period: tuple[Array, Array]) -> Array:
            z, mask = period
            weights = self.log_weights(z)[:: self.ages]
            return (weights == largest(weights, 1)[:, None]) * mask

        chosen = time_sum(likeliest, (sample.z, sample.mask))
        too_few = (chosen > 0) & (chosen < trim * sample.mask.sum(0) - 1e-9)
        return ~(too_few.any(1) & self.sharp_rows()).any(0)
