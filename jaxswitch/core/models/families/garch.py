"""GARCH(1, 1) and GJR errors, with a variance for each regime that is updated every period.

This is the model of Haas, Mittnik and Paolella (2004), with the conventions of R's MSGARCH. Where the regimes' means
differ, the squared error that updates the variances is its expectation given the data so far.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractPart, Bounds, Period
from jaxswitch.core.models.families.base import AbstractFamily, AbstractLocationScale, ErrorScale, blend
from jaxswitch.core.models.families.elliptical import AbstractElliptical
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.families.skewed import FINITE_VARIANCE_DF, SkewedT
from jaxswitch.core.models.families.student import StudentT
from jaxswitch.core.models.parameters import Labels, Natural, Parameter, numbered
from jaxswitch.core.numerics import special
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest
from jaxswitch.core.runtime.pytrees import by_state
from jaxswitch.errors import InputError

_SHARES = ("log_alpha", "log_falls", "log_beta")
_MOST_LOG_ODDS = 18.0
_LOWEST_LOG_OMEGA = -25.0


class WithVariance(AbstractLocationScale):
    """Shocks of variance 1, scaled to one period's (1 or regime, ...) conditional variance."""

    standard: AbstractElliptical
    variance: Array

    def _standardised(self, y: Array, location: Array) -> tuple[Array, Array]:
        """The error over its standard deviation, and a location of zero."""
        errors = (y - location) / jnp.sqrt(by_state(self.variance, len(location)))
        return errors, jnp.zeros_like(errors)

    def log_density(self, y: Array, location: Array) -> Array:
        log_variance = by_state(special.log(self.variance), len(location))
        return self.standard.log_density(*self._standardised(y, location)) - 0.5 * log_variance

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        return self.standard.tails(*self._standardised(y, location))

    def shocks(self, y: Array, location: Array) -> Array:
        return self.standard.shocks(*self._standardised(y, location))

    def _scaled(self, location: Array, standardised: Array) -> Array:
        return location + jnp.sqrt(by_state(self.variance, len(location))) * standardised

    def shifted(self, location: Array, shock: Array) -> Array:
        return self._scaled(location, self.standard.shifted(jnp.zeros_like(location), shock))

    def draw(self, key: Array, location: Array) -> Array:
        return self._scaled(location, self.standard.draw(key, jnp.zeros_like(location)))

    def noise(self, key: Array, length: int) -> Array:
        return self.standard.noise(key, length)

    def moments(self, location: Array) -> tuple[Array, Array]:
        return location, by_state(self.variance, len(location))

    @property
    def is_symmetric(self) -> bool:
        return self.standard.is_symmetric


def _log_of_finite_variance_df(df: float) -> float:
    if df <= 2:
        raise ValueError
    return math.log(df)


class Garch(AbstractFamily):
    """Errors of variance h = omega + (alpha + leverage [e < 0]) e^2 + beta h, from the last period's e and h.

    The persistence is the sum of three shares: those of rises, of falls and of beta. Each is held as the log of its
    ratio to one minus the persistence, so that every regime is stationary. Shares that the regimes have in common
    are taken first, and the others divide what is left. Build one with `garch`.
    """

    log_omega: Array
    log_alpha: Array  # the share of all errors; or, with leverage, of the positive ones
    log_beta: Array
    log_falls: Array | None = None  # with leverage, the share of the negative errors
    log_df: Array | None = None
    log_skew: Array | None = None

    shared = ("log_df", "log_skew")
    presample = 1
    bound_warnings: ClassVar = SkewedT.bound_warnings
    bound_notes: ClassVar = SkewedT.bound_notes

    @property
    def name(self) -> str:
        return f"{'GARCH' if self.log_falls is None else 'GJR'} with {self._shocks.name} errors"

    @property
    def iid_shocks(self) -> bool:  # ty: ignore[incompatible-property-override]
        return not self.shape_switches

    @property
    def scale_switches(self) -> bool:
        return any(len(array) > 1 for name, array in self.arrays.items() if name not in self.shared)

    @property
    def _shocks(self) -> AbstractElliptical:
        """The distribution of the errors over their standard deviation."""
        if self.log_df is None:
            return Gaussian(np.zeros((1,) * np.ndim(self.log_omega)))
        log_sigma = 0.5 * jnp.log1p(-2 * jnp.exp(-self.log_df))
        if self.log_skew is None:
            return StudentT(log_sigma, log_df=self.log_df)
        return SkewedT(log_sigma, log_df=self.log_df, log_skew=self.log_skew)

    # From the stored arrays to the coefficients, and back

    @property
    def _downside_share(self) -> Array | float:
        """The share of a shock's variance that falls contribute."""
        return self._shocks.downside_share if self.log_skew is not None else 0.5  # ty: ignore

    def _groups(self) -> list[list[str]]:
        """The names of the shares that the regimes have in common, and then of those that switch."""
        counts = {name: len(self.arrays[name]) for name in _SHARES if name in self.arrays}
        return [[name for name in counts if counts[name] == count] for count in sorted(set(counts.values()))]

    def _shares(self) -> tuple[dict[str, Array], Array]:
        """The shares of the persistence by array, and one minus their sum."""
        shares, rest = {}, jnp.ones(())
        for group in self._groups():
            odds = {name: jnp.exp(self.arrays[name]) for name in group}
            rest = rest / (1 + sum(odds.values()))
            shares |= {name: rest * values for name, values in odds.items()}
        return shares, rest

    @property
    def persistence(self) -> Array:
        return 1 - self._shares()[1]

    def _with_shares(self, omega: Array, shares: Mapping[str, Array], rest: Array) -> Self:
        """The inverse of `_shares`. A parameter that the regimes have in common gets the mean of theirs."""
        logs = {"log_omega": jnp.log(omega)}
        for group in reversed(self._groups()):
            logs |= {name: jnp.log(shares[name] / rest) for name in group}
            rest = rest + sum(shares[name] for name in group)

        def copies(values: Array, count: int) -> Array:
            return add(values)[None] / len(values) if count == 1 else jnp.repeat(values, count // len(values), 0)

        return self.replace(**{name: copies(values, len(self.arrays[name])) for name, values in logs.items()})

    def _reactions(self) -> tuple[Array, Array]:
        """The coefficients on the square of a positive error and of a negative one."""
        shares = self._shares()[0]
        if self.log_falls is None:
            return shares["log_alpha"], shares["log_alpha"]
        return shares["log_alpha"] / self._side("log_alpha"), shares["log_falls"] / self._side("log_falls")

    def _side(self, name: str) -> Array | float:
        """The share of a shock's variance that rises or falls contribute; the largest if they have one coefficient."""
        share: Any = self._downside_share if name == "log_falls" else 1 - self._downside_share
        return largest(share)[None] if jnp.ndim(share) and len(self.arrays[name]) == 1 else share

    def natural(self) -> dict[str, Array]:
        rises, falls = self._reactions()
        values = {"omega": jnp.exp(self.log_omega), "alpha": rises}
        values |= {} if self.log_falls is None else {"leverage": falls - rises}
        values |= {"beta": self._shares()[0]["log_beta"]}
        return values | {name[4:]: jnp.exp(array) for name, array in self.arrays.items() if name in self.shared}

    def from_natural(self, **natural: Any) -> Self:
        family = self.replace(**{name: jnp.log(natural[name[4:]]) for name in self.shared if name in self.arrays})
        shares = {"log_alpha": natural["alpha"], "log_beta": natural["beta"]}
        if self.log_falls is not None:
            falls = (natural["alpha"] + natural["leverage"])[: len(self.log_falls)] * family._side("log_falls")
            shares |= {"log_alpha": natural["alpha"] * family._side("log_alpha"), "log_falls": falls}
        shares = {name: jnp.where(share == 0, 1e-30, share) for name, share in shares.items()}
        return family._with_shares(natural["omega"], shares, 1 - jnp.asarray(sum(shares.values())))

    def parameters(self, labels: Labels) -> list[Parameter]:
        stored = {"omega": math.log, "df": _log_of_finite_variance_df, "skew": math.log}
        arrays = {"omega": "log_omega", "alpha": "log_alpha", "leverage": "log_falls", "beta": "log_beta"}
        counts = {name: len(self.arrays.get(arrays.get(name, f"log_{name}"), ())) for name in (*arrays, "df", "skew")}
        counts["leverage"] = counts["leverage"] and max(counts["leverage"], counts["alpha"])
        named = []
        for name, count in counts.items():
            group = numbered(name, name, count, tested=name == "leverage" and count == 1)
            named += self.stored_in(f"log_{name}", group, stored[name]) if name in stored else group
        return named

    def error_term(self, natural: Natural, regime: int, response: int) -> str:
        values = {
            name: float(array[regime % len(array)]) for name, array in natural.within_regimes.items() if array.ndim == 1
        }
        news = f"{values['alpha']:.4f}"
        if "leverage" in values:
            news = f"({news} {'-' if values['leverage'] < 0 else '+'} {abs(values['leverage']):.4f} [u(t-1) < 0])"
        recursion = f"{values['omega']:.4g} + {news} u(t-1)^2 + {values['beta']:.4f} h(t-1)"
        return f"u,  var(u) = h = {recursion}"

    # The recursive state is each regime's conditional variance.

    def initial_state(self) -> Array:
        """The unconditional variance."""
        return jnp.exp(self.log_omega) / self._shares()[1]

    def update(self, state: Array, period: Period) -> Array:
        errors, (rises, falls) = period.y - period.location, self._reactions()
        news = rises * blend(errors**2, period.filtered)
        if self.log_falls is not None:
            news = news + (falls - rises) * blend(jnp.minimum(errors, 0) ** 2, period.filtered)
        return jnp.exp(self.log_omega) + news + self._shares()[0]["log_beta"] * state

    def given(self, state: Array) -> WithVariance:
        return WithVariance(self._shocks, state)

    # Nesting

    def is_like(self, other: AbstractFamily) -> bool:
        return super().is_like(other) and self.arrays.keys() == other.arrays.keys()

    def contains(self, smaller: AbstractFamily) -> bool:
        if isinstance(smaller, Garch):
            return smaller.arrays.keys() <= self.arrays.keys()
        return self._shocks.contains(smaller)

    def with_arrays_of(self, smaller: AbstractPart, *skipped: str) -> Self:
        """The shares are converted, since their meaning depends on which of them switch."""
        assert isinstance(smaller, Garch)
        return super().with_arrays_of(smaller)._with_shares(jnp.exp(smaller.log_omega), *smaller._shares())

    # Estimation, in units that give the errors a variance of 1

    def rescaled(self, scale: Array) -> Self:
        return self.replace(log_omega=self.log_omega - 2 * jnp.log(scale))

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        of_errors = self._shocks.bounds(variance_ratio) | {"log_df": FINITE_VARIANCE_DF}
        return (
            of_errors
            | dict.fromkeys(_SHARES, (-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
            | {"log_omega": (_LOWEST_LOG_OMEGA, None)}
        )

    def _anatomy(self) -> tuple[Array, Array, Array]:
        """The average variance on such errors, the part of it that is news, and one minus beta."""
        shares, rest = self._shares()
        news = shares["log_alpha"] + shares.get("log_falls", 0)
        return (jnp.exp(self.log_omega) + news) / (rest + news), news / (jnp.exp(self.log_omega) + news), rest + news

    def _with_anatomy(self, level: Array, from_news: Array, decay: Array, tilt: Array | float = 0.0) -> Self:
        """The inverse of `_anatomy`, as far as stationarity allows. `tilt` is added to the log odds of falls."""
        news = jnp.minimum(level * from_news, 0.98) * decay
        shares = {"log_alpha": news, "log_beta": 1 - decay}
        if self.log_falls is not None:
            old = self._shares()[0]
            falls = jax.nn.sigmoid(jnp.clip(jnp.log(old["log_falls"] / old["log_alpha"]), -2, 2) + tilt)
            shares |= {"log_alpha": news * (1 - falls), "log_falls": news * falls}
        return self._with_shares(level * decay - news, shares, decay - news)

    def log_variances(self) -> Array:
        return jnp.log(self._anatomy()[0])

    def with_error_scale(self, errors: ErrorScale) -> Self:
        _, from_news, decay = self._anatomy()
        return self._with_anatomy(
            jnp.exp(2 * errors.log_sigma), jnp.clip(from_news, 0.1, 0.95), jnp.clip(decay, 0.01, 0.9)
        )

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        level, from_news, decay = self._anatomy()
        count, logit = len(level), jax.scipy.special.logit
        family = self._with_anatomy(
            level * jnp.exp(noise(count) ** 3),
            jax.nn.sigmoid(logit(from_news) + 2.5 * noise(count)),
            jax.nn.sigmoid(logit(decay) + 3 * noise(count)),
            noise(count),
        )
        return family if self.log_df is None else family.replace(log_df=math.log(9) + 0.8 * noise(len(self.log_df)))

    def pulled_apart(self, sides: Array) -> tuple[Self, float]:
        level, *others = self._anatomy()
        return self._with_anatomy(level * jnp.exp(0.6 * sides), *others) if self.scale_switches else self, 0.7


def garch(errors: AbstractFamily | None = None, leverage: bool = False) -> Garch:
    """A GARCH(1, 1) family with one regime's starting values.

    Args:
        errors: The distribution of the shocks: `Gaussian()`, which is the default, `StudentT()` or `SkewedT()`.
        leverage: Whether falls and rises have separate coefficients, as in Glosten, Jagannathan and Runkle (1993).

    Returns:
        A `family` for `blank_model`.
    """
    errors = Gaussian() if errors is None else errors
    if type(errors) not in (Gaussian, StudentT, SkewedT):
        raise InputError(f"GARCH takes normal, t or skewed t errors; got {errors.name}.")
    shape = {name: array for name, array in errors.arrays.items() if name in Garch.shared}
    rest, news = 0.02, np.log(4.0 / (1 + leverage))
    return Garch(np.log(rest), news, np.log(0.9 / rest), news if leverage else None, **shape)
