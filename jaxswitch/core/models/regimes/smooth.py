"""Smooth transition regression (Teräsvirta 1994): each period's parameters are a weighted mean of the regimes'."""

import math
from collections.abc import Collection
from typing import ClassVar, Literal, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.models.base import Bounds
from jaxswitch.core.models.families.base import AbstractDistribution, blend
from jaxswitch.core.models.parameters import Address, Labels, Natural, Parameter, numbered
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes, among, first_candidate, threshold
from jaxswitch.core.models.sample import Sample, mean_and_spread
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.numerics.hashed_random import HashedRandom
from jaxswitch.core.numerics.multistart import Starts
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading

Shape = Literal["logistic", "exponential"]

# In standard units, where the trimmed range of z is -1 to 1. A gentler logistic is a line, which gamma only rescales.
# A gentle exponential still pulls the far tails of z back, as in real exchange rates.
GAMMA_LIMITS = {"logistic": (0.1, 300.0), "exponential": (1e-5, 300.0)}
_ABRUPT = 30.0  # a standardised log gamma beyond this stands for a threshold
_SOFTENED_GAMMAS = (3.0, 12.0, 50.0, 200.0)
_NO_WEIGHT = 0.5  # rows
_TOO_GENTLE = (
    "gamma is at the low end of its range: the change is so gentle that the regimes are extrapolations. "
    "Fix one regime's coefficients, or fit products with z and its powers instead."
)


class SmoothTransition(AbstractRegimes):
    """Regimes that are blended with weights which change smoothly with z.

    Logistic: the log ratio of the weights of regimes j + 1 and j is gamma[j] (z - centres[j]).
    Exponential: regime 0 has the weight exp(-gamma (z - centre)^2), and regime 1 the rest.
    """

    log_gamma: Array  # (regime - 1, ...)
    centres: Array  # (regime - 1, ...)
    variable: Array  # (covariate, ...): 1 for the column of z in use, and 0 for the other candidates
    shape: Shape = eqx.field(static=True, default="logistic")
    trim: float = eqx.field(static=True, default=0.15)

    kind = "smooth"
    is_latent = False
    blends = True
    has_information = False  # its parameters share their effect on y with the coefficients
    at_sharp_limit: ClassVar = {"gamma": math.inf}
    sharp_note = "The best fit is the sharp limit (gamma is infinite), which is a threshold model."
    bound_warnings: ClassVar = {
        ("log_gamma", -1): _TOO_GENTLE,
        ("log_gamma", 1): "gamma is on its upper bound: the change is so fast that a Threshold model may do as well.",
        ("centres", -1): "A threshold is at the low end of its range: lower trim to let it go further.",
        ("centres", 1): "A threshold is at the high end of its range: lower trim to let it go further.",
    }

    @property
    def k(self) -> int:
        return len(self.centres) + 1

    @property
    def columns(self) -> int:
        return len(self.variable)

    @property
    def nparams(self) -> int:
        return 2 * (self.k - 1)

    @property
    def chosen_covariate(self) -> Array:
        return self.variable.argmax(0)

    def _chosen(self, columns: Array) -> Array:
        return add(lax.stop_gradient(self.variable) * columns)

    def weights(self, z: Array) -> Array:
        """(regime, ...)."""
        distance = self._chosen(z) - self.centres
        steps = jnp.exp(self.log_gamma) * distance
        if self.shape == "exponential":
            return jnp.concatenate([jnp.exp(-steps * distance), -jnp.expm1(-steps * distance)])
        return softmax(jnp.stack([add(steps[:regime]) for regime in range(self.k)]), 0)

    def log_weights(self, z: Array) -> Array:
        """Every regime gives y the same distribution, so to the filter the weights are probabilities that stay put."""
        return jnp.log(self.transition_probabilities(z) + 1e-300)

    def transition_probabilities(self, z: Array) -> Array:
        return lax.stop_gradient(self.weights(z))[None]

    def distribution(
        self, family: AbstractDistribution, location: Array, z: Array
    ) -> tuple[AbstractDistribution, Array]:
        weights = self.weights(z)
        return family.blended(weights), blend(location, weights)

    def draw(self, probabilities: Array, uniform: Array) -> Array:
        """Nothing is drawn: a simulation reports the regime with the most weight."""
        return jnp.argmax(probabilities, 0)

    # Units and bounds

    def covariate_units(self, z: Array, mask: Array, fixed: Collection[Address]) -> tuple[Array, Array]:
        """Those in which the trimmed range of z is -1 to 1."""
        ordered, nobs = jnp.sort(jnp.where(mask[:, None] > 0, z, jnp.inf), axis=0), mask.sum(0).astype(int)
        tail = jnp.maximum(jnp.ceil(self.trim * nobs - 1e-9).astype(int), 1)
        low, high = (jnp.take_along_axis(ordered, rank[None, None], axis=0)[0] for rank in (tail - 1, nobs - tail))
        return 0.5 * (low + high), jnp.where(high > low, 0.5 * (high - low), mean_and_spread(z, mask)[1])

    def rescaled(self, origin: Array, spread: Array) -> Self:
        origin, spread = self._chosen(origin), self._chosen(spread)
        log_gamma = self.log_gamma + (2 if self.shape == "exponential" else 1) * jnp.log(spread)
        return self.replace(log_gamma=log_gamma, centres=(self.centres - origin) / spread)

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        low, high = map(math.log, GAMMA_LIMITS[self.shape])
        return {"log_gamma": (low, jnp.where(self.log_gamma > _ABRUPT, jnp.inf, high)), "centres": (-1.0, 1.0)}

    # Names

    def natural(self) -> dict[str, Array]:
        return {"gamma": jnp.exp(self.log_gamma), "thresholds": self.centres}

    def parameters(self, labels: Labels) -> list[Parameter]:
        speeds = self.stored_in("log_gamma", numbered("gamma", "gamma", self.k - 1), math.log)
        return speeds + self.stored_in("centres", numbered("threshold", "thresholds", self.k - 1))

    def fitted_parameters(self, labels: Labels, natural: Natural, sharp: Array, z: np.ndarray) -> list[Parameter]:
        if not sharp[0]:
            return self.parameters(labels)
        return [
            Parameter(parameter.name, constant=self.at_sharp_limit.get(parameter.field, parameter.read(natural)))
            for parameter in self.parameters(labels)
        ]

    def weight_equations(self, z: str, sharp: bool) -> list[str]:
        lines = []
        for j, (gamma, centre) in enumerate(zip(np.exp(self.log_gamma), self.centres)):
            distance = f"({z} {'-' if centre > 0 else '+'} {abs(centre):.4g})" if centre else f"({z})"
            speed = "inf" if sharp else f"{gamma:.4g}"
            if self.shape == "exponential":
                lines.append(f"Weight of regime 1:  1 - exp(-{speed} {distance}^2)")
            elif self.k == 2:
                lines.append(f"Weight of regime 1:  1 / (1 + exp(-{speed} {distance}))")
            else:
                lines.append(f"Weight of regime {j + 1} over that of regime {j}:  exp({speed} {distance})")
        return lines

    def weight_warnings(self, counts: np.ndarray) -> list[str]:
        """The likelihood is flat where the last regime has no weight, so the optimiser stops short of the bound."""
        return [_TOO_GENTLE] if counts[-1] < _NO_WEIGHT else []

    # Nesting

    def submodels(self) -> list[AbstractRegimes]:
        return [threshold(self.k, self.columns)]

    def contains(self, smaller: AbstractRegimes, places: tuple[int, ...]) -> bool:
        if isinstance(smaller, SmoothTransition):
            return smaller.shape == self.shape
        return isinstance(smaller, ThresholdRegimes) and self.shape == "logistic"

    def embedded(
        self, smaller: AbstractRegimes, sample: Sample, places: tuple[int, ...], bandwidth: Array | None = None
    ) -> Self:
        if isinstance(smaller, SmoothTransition):
            return self.with_arrays_of(smaller.replace(variable=among(places, sample) @ smaller.variable))
        assert isinstance(smaller, ThresholdRegimes)
        limit = smaller.on_covariates_of(sample, places)
        below, above, spread = limit.gaps(sample)
        log_gamma = 1.5 * _ABRUPT - jnp.log(spread) + 0 * below
        return self.replace(log_gamma=log_gamma, centres=0.5 * (above + below), variable=limit.variable)

    # Search

    def search_size(self, single: bool, length: int, restricted: bool) -> Starts:
        count, cost = (self.k - 1) ** 2 * self.columns, max(length / 2000, 1)
        first, most = (int(count * starts / cost) + 6 for starts in ((26, 250) if single else (10, 60)))
        return Starts(first, 4, most, eager=single)

    def start(self, random: HashedRandom, number: Array) -> Self:
        """Each candidate z in turn, with centres that fill their range evenly by a Kronecker sequence."""
        others, turn = self.k - 1, number // self.columns
        steps = leading(np.sqrt(np.arange(others) + 1.25) - 0.5, 1)
        places = (turn * steps + 0.5 + random.uniform(others) / (turn + 2)) % 1
        return self.replace(
            log_gamma=jnp.log(random.log_uniform(0.7 if self.shape == "logistic" else 0.02, 150.0, others)),
            centres=jnp.sort(2 * places - 1, axis=0),
            variable=1.0 * (leading(np.arange(self.columns), 1) == number % self.columns),
        )

    def as_starts(self, is_largest: bool) -> list[Self]:
        """A sharp limit has no gradient, so the starts are gentler forms of it."""
        return [self.replace(log_gamma=jnp.minimum(self.log_gamma, np.log(gamma))) for gamma in _SOFTENED_GAMMAS]

    def sharp_rows(self) -> Array:
        return largest(self.log_gamma)[None] > _ABRUPT

    def has_enough(self, enough: Array) -> Array:
        """However little the outer regime of an exponential transition weighs, it is spread over all the rows."""
        return enough[0] if self.shape == "exponential" else super().has_enough(enough)


def smooth(k: int = 2, covariates: int = 1, transition: Shape = "logistic", trim: float = 0.15) -> SmoothTransition:
    """The template of a smooth transition.

    Args:
        k: The number of regimes.
        covariates: The columns of z, among which a fit chooses one.
        transition: "logistic" or "exponential".
        trim: The share of z in each tail that a centre stays out of.

    Returns:
        A regime process for `blank_model`.
    """
    return SmoothTransition(np.zeros(k - 1), np.zeros(k - 1), first_candidate(covariates), transition, float(trim))
