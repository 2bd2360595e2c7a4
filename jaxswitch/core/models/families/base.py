"""What every family provides."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractPart
from jaxswitch.core.models.parameters import Natural
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add
from jaxswitch.core.runtime.precision import package_settings
from jaxswitch.core.runtime.pytrees import taken
from jaxswitch.errors import InputError


class ErrorScale(NamedTuple):
    """The spread of a least-squares fit's residuals, in the parameters of `AbstractElliptical`."""

    log_sigma: Array  # (1 or regime, [response], ...)
    lower: Array | None = None


def blend(values: Array, weights: Array) -> Array:
    """The mean of (1 or regime, *other, ...) values under (regime, ...) weights, with a regime axis of length 1."""
    if len(values) == 1:
        return values
    return add(values * jnp.expand_dims(weights, tuple(range(1, values.ndim - weights.ndim + 1))))[None]


class AbstractFamily(AbstractPart):
    """The distribution of y given its location and the past.

    Subclass this for a family with recursive state, such as GARCH, and `AbstractDistribution` for one without.
    An instance holds the starting values of one regime. In a model each array gains a first axis, with one entry
    that all regimes share or one for each.
    """

    # A fingerprint of a custom family's code, so that a program compiled from other code is never used for it.
    code: Any = eqx.field(static=True, default=None, kw_only=True, repr=False)

    role = "family"

    shared: ClassVar[tuple[str, ...]] = ()  # the arrays that stay common when the variance switches
    presample: ClassVar[int] = 0  # leading rows that only start the recursion, and are left out of the likelihood
    discrete: ClassVar[bool] = False
    # Whether y is its location plus a scale times an independent, identically distributed shock. Residuals can then
    # be resampled, and rows weighted. Each period's distribution must be an `AbstractLocationScale`.
    iid_shocks: ClassVar[bool] = False
    takes_several_responses: ClassVar[bool] = False
    takes_error_ar: ClassVar[bool] = False
    bounds_variance_ratio: ClassVar[bool] = False  # else an optimum is set aside where one regime's density spikes

    @abc.abstractmethod
    def given(self, state: Any) -> "AbstractDistribution":
        """The distribution of y in a period with this recursive state."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def digests(self) -> list[str]:
        return [] if self.code is None else [self.code.digest]

    def for_regimes(self, count: int, responses: tuple[int, ...] = ()) -> Self:
        """The template of a model in which the family has `count` copies. `responses` is the shape of one y."""
        return self.replace(
            **{
                name: np.repeat(np.asarray(array, float)[None], 1 if name in self.shared else count, axis=0)
                for name, array in self.arrays.items()
            }
        )

    def with_copies(self, counts: Mapping[str, int]) -> Self:
        """The template with this many copies of these arrays: 1 if the regimes share it, or one for each."""
        return self.replace(**{name: np.repeat(self.arrays[name][:1], count, axis=0) for name, count in counts.items()})

    @classmethod
    def refuse_options(cls, *, several_responses: bool, error_ar: bool, switching: bool, name: str = "") -> None:
        """Raise if the family cannot be part of a model with these options."""
        name = name or cls.__name__
        if several_responses and not cls.takes_several_responses:
            raise InputError(f"The {name} family takes one response.")
        if error_ar and not cls.takes_error_ar:
            raise InputError(f"The {name} family does not take error_ar: put lags(...) in the formula instead.")

    @property
    def switches(self) -> bool:
        return any(len(array) > 1 for array in jax.tree.leaves(self))

    @property
    def scale_switches(self) -> bool:
        """Whether `with_error_scale` takes a spread for each regime."""
        return self.switches

    @property
    def shape_switches(self) -> bool:
        """Whether one of the arrays that are `shared` by default has been made to switch."""
        return any(np.size(array) > np.size(array[0]) for array in self._shared_arrays if np.ndim(array))

    @property
    def _shared_arrays(self) -> list[Array]:
        return [array for name in self.shared if (array := getattr(self, name)) is not None]

    def switches_where(self, smaller: "AbstractFamily") -> bool:
        """Whether all that switches in a family that this one contains switches here too."""
        own = {name for name, array in self.arrays.items() if len(array) > 1}
        return all(
            name in own if name in self.arrays else self.scale_switches
            for name, array in smaller.arrays.items()
            if len(array) > 1
        )

    @property
    def is_normal(self) -> bool:
        """Whether the errors are normal with a constant variance in each regime, so that least squares applies."""
        return False

    @property
    def has_information(self) -> bool:
        """Whether `curvature` and `information` are known. If not, the optimiser uses outer products of gradients."""
        return False

    def provides(self, method: str) -> bool:
        """Whether each period's distribution has "draw", "tails" or "moments"."""
        with package_settings():
            distribution = jax.eval_shape(lambda family: family.given(family.initial_state()), self)
        return distribution.provides(method)

    def without_bias(self, fitted: Self) -> Self:
        """For a batch of bootstrap refits on the host: their spread, centred where the truth is likely to be."""
        return self

    def has_finite_variance(self) -> Array | bool:
        """For a family on the host."""
        return True

    def error_term(self, natural: Natural, regime: int, response: int) -> str | None:
        """What a fitted equation adds to its mean, such as "0.8 e". None if y is not its mean plus an error."""
        return f"{self.name} error" if self.iid_shocks else None

    def in_words(self, location: str) -> str:
        """The distribution of y around a fitted mean, where there is no error term."""
        return f"{self.name}({location})"

    # Units

    @property
    def has_units(self) -> bool:
        """Whether the family says how it changes with the units of y. Only then is y standardised for a fit."""
        return self.overrides("rescaled", AbstractFamily)

    def rescaled(self, scale: Array) -> Self:
        """The family of y / scale. Define it only if the density depends on y and its location through their gap."""
        return self

    def link(self, y: Array) -> Array:
        """y roughly on the scale of the location, for least squares to start from."""
        return y

    # Columns of data

    @property
    def columns(self) -> int:
        """How many columns of x the family reads, such as a number of trials. They follow the regressors."""
        return 0

    def reading(self, columns: Array) -> Self:
        """The family in a period with these (column, ...) values."""
        return self

    # Starts

    def at_unit_scale(self) -> Self:
        """The first start, for errors of variance 1 if y is standardised."""
        return self

    def with_error_scale(self, errors: ErrorScale) -> Self:
        """A start with about the spread of these residuals."""
        return self

    def started_from(self, linear: Self) -> Self:
        """The baseline for a search, from the family that was fitted without switching."""
        return linear

    def pulled_apart(self, sides: Array) -> tuple[Self, Array | float]:
        """Separate two equal regimes, whose `sides` are 1 and -1. Also returns how far apart to put their means."""
        return self, 0.7

    # Regimes

    @property
    def variance_ratio(self) -> Array:
        """The smallest regime's variance over the largest, if `bounds_variance_ratio`."""
        return jnp.ones(())

    def log_variances(self) -> Array | None:
        """The (1 or regime, ...) log of the errors' typical variance in standard units, if the family has one."""
        return None

    def order_key(self) -> Array:
        """(regime, ...) values by which regimes are numbered if only the family switches."""
        if (log_variances := self.log_variances()) is not None and len(log_variances) > 1:
            return log_variances
        first = next(array for array in jax.tree.leaves(self) if len(array) > 1)
        return first[:, 0] if first.ndim > 2 else first

    def reordered(self, order: Array) -> Self:
        return jax.tree.map(lambda array: taken(array, order) if len(array) > 1 else array, self)

    def is_like(self, other: "AbstractFamily") -> bool:
        """Whether two families differ in their parameters alone."""
        return type(self) is type(other) and self.digests == other.digests

    def contains(self, smaller: "AbstractFamily") -> bool:
        """Whether every distribution of `smaller` is one of this family, or a limit of them."""
        return self.is_like(smaller)


class AbstractDistribution(AbstractFamily):
    """A family without recursive state.

    Methods take the location in every state of the chain, (state, ...), and answer for each.
    """

    def given(self, state: Any) -> Self:
        return self

    @abc.abstractmethod
    def log_density(self, y: Array, location: Array) -> Array: ...

    def provides(self, method: str) -> bool:
        return self.overrides(method, AbstractDistribution)

    def _lacks(self, signature: str) -> InputError:
        return InputError(f"This needs a method {signature} on {self.name}.")

    def draw(self, key: Array, location: Array) -> Array:
        """A y for each state, from the same random numbers. It takes one sample, without batch axes."""
        raise self._lacks("draw(key, location)")

    def tails(self, y: Array, location: Array) -> tuple[Array, Array]:
        """The probabilities below and above y, each with half of any probability at y."""
        raise self._lacks("tails(y, location)")

    def cdf(self, y: Array, location: Array) -> Array:
        return self.tails(y, location)[0]

    def moments(self, location: Array) -> tuple[Array, Array]:
        """The mean of y, and its variance or covariance matrix. It takes one sample, without batch axes."""
        raise self._lacks("moments(location)")

    def marginals(self) -> Self:
        """The distribution of each response by itself."""
        return self

    def blended(self, weights: Array) -> Self:
        """One distribution, whose parameters are a weighted mean of the regimes'."""
        return jax.tree.map(lambda array: blend(array, weights), self)

    @property
    def has_information(self) -> bool:
        return self.overrides("information", AbstractDistribution)

    @property
    def precisions(self) -> Array | None:
        """With several responses, the (1 or regime, response, response, ...) inverse covariance matrices."""
        return None

    def curvature(self, location: Array) -> Array:
        """One observation's Fisher information about its location."""
        raise self._lacks("curvature(location)")

    def information(self, counts: Array) -> Array:
        """The complete-data information about the family's parameters, from each regime's expected count."""
        raise self._lacks("information(counts)")


class AbstractLocationScale(AbstractDistribution):
    """A distribution under which y is its location plus a scaled shock."""

    iid_shocks = True

    @property
    def is_symmetric(self) -> bool:
        """Whether a shock is known to be as likely as its negative."""
        return False

    @abc.abstractmethod
    def shocks(self, y: Array, location: Array) -> Array:
        """The standardised error that each state implies."""

    @abc.abstractmethod
    def shifted(self, location: Array, shock: Array) -> Array:
        """The y that has this standardised error: the inverse of `shocks`."""

    @abc.abstractmethod
    def noise(self, key: Array, length: int) -> Array:
        """A random shock for each of `length` periods. `key` has the batch axes."""

    def draw(self, key: Array, location: Array) -> Array:
        return self.shifted(location, self.noise(key, 1)[0])
