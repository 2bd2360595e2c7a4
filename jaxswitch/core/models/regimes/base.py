"""What every regime process provides."""

import abc
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.base import AbstractPart
from jaxswitch.core.models.families.base import AbstractDistribution
from jaxswitch.core.models.parameters import Address, Labels, Natural, Parameter
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.numerics.filter import softmax, stationary
from jaxswitch.core.numerics.hashed_random import HashedRandom
from jaxswitch.core.numerics.linalg import outer
from jaxswitch.core.numerics.multistart import Starts
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, time_sum
from jaxswitch.core.runtime.pytrees import flatten, jacobian, unflatten
from jaxswitch.errors import InputError

PROBABILITY_NAME = re.compile(r"p\[(?:(\d+)->)?(\d+)\]")


class RegimeGuess(NamedTuple):
    """What a start has guessed about the regimes after the first, from which a latent process takes its own start."""

    plain: Array  # whether this is one of the first starts, which assume persistent regimes and no slopes
    persistence: Array  # (regime - 1, ...): the probability of staying that the guess implies, or NaN
    alternating: bool  # whether regimes that alternate deserve more of the starts
    on_covariate: Array  # (regime - 1, ...): whether the guess was a threshold on z
    direction: Array | None  # (regime - 1, covariate, ...): a unit vector in z
    edges: Array | None  # (regime - 1, 1 + row, ...): thresholds along it; the guess's own, then one for each row


class SharpRule(NamedTuple):
    """How z decides the regime in a row at its sharp limit."""

    covariate: int | None  # the one z that decides, or None if several do
    regimes: list[int]  # those that are entered in turn as that z rises
    thresholds: list[float]  # between them
    coefficients: np.ndarray  # (regime - 1, 1 + covariate)


class AbstractRegimes(AbstractPart):
    """How each period's regime arises.

    Transition probabilities have one row if the past does not matter. Otherwise they have a row for each regime left,
    or for each regime and each of its `ages`.
    """

    role = "regimes"
    ages = 1  # how many periods in a regime the transition probabilities tell apart

    is_latent: ClassVar[bool] = True  # whether y is informative about the regime, which must then be filtered
    is_observed: ClassVar[bool] = False  # whether z decides it exactly: thresholds are searched for, not optimised
    blends: ClassVar[bool] = False  # whether every period mixes the regimes' parameters, so that none is ever entered
    exogenous: ClassVar[bool] = True  # whether the regime is independent of the error
    relabels: ClassVar[bool] = False  # whether `reordered` can renumber the regimes
    has_information: ClassVar[bool] = True  # else the optimiser uses outer products of gradients
    at_sharp_limit: ClassVar[Mapping[str, float]] = {}  # what a batch reports for these fields in a sharp row
    sharp_note: ClassVar[str] = ""  # what a summary says at a sharp limit that has no `sharp_rules`

    @property
    @abc.abstractmethod
    def k(self) -> int:
        """The number of regimes."""

    @property
    @abc.abstractmethod
    def columns(self) -> int:
        """The number of covariates in z."""

    @abc.abstractmethod
    def log_weights(self, z: Array) -> Array:
        """The (row, regime entered, ...) log transition probabilities, up to a constant in each row."""

    @property
    def kind(self) -> str:
        """The process's place among the kinds of switching, as `compare` names them."""
        return "custom"

    @property
    def rows(self) -> int:
        """1, or k if the regime left matters."""
        return 1

    @property
    def depth(self) -> int:
        """How many past regimes the distribution of y depends on."""
        return 0

    @property
    def uses_z(self) -> bool:
        return self.columns > 0

    @property
    def known_thresholds(self) -> Array | None:
        """Those that are given rather than estimated."""
        return None

    @property
    def chosen_covariate(self) -> Array | None:
        """If the process uses just one of several candidates for z, the position of that one."""
        return None

    # Probabilities

    def transition_probabilities(self, z: Array) -> Array:
        """(row, regime entered, ...)."""
        return softmax(self.log_weights(z), 1)

    def transition_matrix(self, z: Array) -> Array:
        """(1 or regime left, regime entered, ...) probabilities, averaged over any ages."""
        return self.transition_probabilities(z)

    def initial_distribution(self, z: Array) -> Array:
        """The distribution over rows before the first period: the stationary one of the first transition matrix."""
        matrix = self.transition_probabilities(z)
        return stationary(matrix) if self.rows > 1 else jnp.full_like(matrix[0], 1 / self.k)

    def initial_log_weights(self) -> Array | None:
        """(regime, ...) log weights for the first period, if they are given or estimated instead."""
        return None

    def distribution(
        self, family: AbstractDistribution, location: Array, z: Array
    ) -> tuple[AbstractDistribution, Array]:
        """The distribution and location of y in each history of regimes. One may stand for all histories."""
        return family, location

    def draw(self, probabilities: Array, uniform: Array) -> Array:
        """A regime, by inverting the distribution function of (regime, ...) probabilities."""
        totals = itertools.accumulate(probabilities[j] for j in range(len(probabilities) - 1))
        return sum((uniform >= total for total in totals), jnp.zeros((), int))

    # Units

    def covariate_units(self, z: Array, mask: Array, fixed: Collection[Address]) -> tuple[Array, Array]:
        """The origin and spread that standardise each covariate. They must leave `fixed` parameters on their own."""
        return jnp.zeros_like(z[0]), jnp.ones_like(z[0])

    def rescaled(self, origin: Array, spread: Array) -> Self:
        """The same process for (z - origin) / spread. A part that overrides `covariate_units` must define it."""
        if self.overrides("covariate_units", AbstractRegimes):
            raise NotImplementedError(f"{type(self).__name__} standardises z, so it needs a method rescaled.")
        return self

    # Names

    def restated_parameters(self, labels: Labels, row: int) -> list[Parameter]:
        """Another way to state one row's parameters, which summaries add and designs accept."""
        return []

    def derived_parameters(self, labels: Labels) -> list[Parameter]:
        """Functions of the parameters that tests and intervals may name, such as durations."""
        return []

    def without_restatements(self, labels: Labels, values: dict[Parameter, float]) -> dict[Parameter, float]:
        """A design's values, with any `restated_parameters` turned into `parameters`."""
        return values

    def fitted_parameters(self, labels: Labels, natural: Natural, sharp: Array, z: np.ndarray) -> list[Parameter]:
        """Those that one fit reports. Where a row is `sharp`, they differ from `parameters`."""
        return self.parameters(labels)

    def sharp_rules(self, natural: Natural, sharp: Array, z: np.ndarray) -> dict[int, SharpRule]:
        """For each row of a latent process that is at its sharp limit, how the sample's z decides the regime."""
        return {}

    def with_fixed_probabilities(self, probabilities: Mapping[str, float]) -> Self:
        """A copy in which transition probabilities, named as in `PROBABILITY_NAME`, are fixed."""
        raise InputError("Probabilities can be fixed in Markov and Independent models with the logit link.")

    def condition(self, regime: int, z: str) -> str:
        """In words, the values of the covariate named `z` for which an observed regime holds."""
        return ""

    def weight_equations(self, z: str, sharp: bool) -> list[str]:
        """In words, the weights with which regimes are blended."""
        return []

    def weight_warnings(self, counts: np.ndarray) -> list[str]:
        """Warnings that follow from each regime's total weight, for a fit whose mean is unrestricted."""
        return []

    # Nesting

    def submodels(self) -> list["AbstractRegimes"]:
        """Templates of simpler processes whose fits this one starts from, the smallest first."""
        return []

    def contains(self, smaller: "AbstractRegimes", places: tuple[int, ...]) -> bool:
        """Whether `smaller` is a special case or a limit. `places` says which of the covariates it reads."""
        return jax.tree.structure(self) == jax.tree.structure(smaller) and places == tuple(range(self.columns))

    def is_regular_null(self, smaller: "AbstractRegimes", places: tuple[int, ...]) -> bool:
        """Whether a process that this one contains is an interior point, at which every parameter is identified."""
        if smaller.k != self.k:
            return False
        if smaller.k == 1 or smaller.is_latent:
            return True
        return type(smaller) is type(self) and smaller.known_thresholds is None and len(places) == self.columns

    def embedded(
        self, smaller: "AbstractRegimes", sample: Sample, places: tuple[int, ...], bandwidth: Array | None = None
    ) -> Self:
        """A fitted process that this one contains, as a point of this one. Both have one batch axis.

        Args:
            smaller: The fitted process, with as many regimes.
            sample: The data, with this process's covariates.
            places: Which of those covariates `smaller` reads.
            bandwidth: In standard deviations of z, how far to blur thresholds that would become sharp limits.
        """
        return self.with_arrays_of(smaller)

    @property
    def fixes_labels(self) -> bool:
        """Whether renumbering the regimes could change the likelihood."""
        return True

    def order_key(self) -> Array | None:
        """(regime, ...) values by which the regimes are numbered, if the process has an order of its own."""
        return None

    def reordered(self, order: Array) -> Self:
        """The same process, with old regime `order[j]` numbered j. Needed only if it `relabels`."""
        raise NotImplementedError

    def with_persistence(self, gain: Array) -> Self:
        """The process with `gain` added to the log odds of staying. Needed only if it `has_threshold_limit`."""
        raise NotImplementedError

    @property
    def slope_positions(self) -> np.ndarray:
        """Where its slopes on z stand in its vector. Needed only if it `has_threshold_limit`."""
        raise NotImplementedError

    def with_halved(self, halved: Array) -> "AbstractRegimes":
        """The process with half the probability of entering each flagged regime. Needed only if it `relabels`."""
        raise NotImplementedError

    # Search

    def search_size(self, single: bool, length: int, restricted: bool) -> Starts | None:
        """How many starts to run, if not as many as for any latent process.

        Args:
            single: Whether this is one fit that a person will read, and not one of a batch.
            length: The rows in the sample.
            restricted: Whether the mean or the family has fixed parameters.
        """
        return None

    def start(self, random: HashedRandom, number: Array) -> Self:
        """Start `number` of a process that is not latent. Least squares then fits the regimes that it gives."""
        return self

    def start_from(self, guess: RegimeGuess, shares: Array, best: Self, random: HashedRandom) -> tuple[Self, Any]:
        """A start of a latent process, for guessed regimes with these `shares`, or near the `best` point so far.

        Returns:
            The process, and where it belongs with the best point's mean and family (or None if nowhere).
        """
        return self, None

    def as_starts(self, is_largest: bool) -> list[Self]:
        """The starts that a fitted submodel gives. `is_largest` is true for the last submodel."""
        return [self]

    @property
    def has_threshold_limit(self) -> bool:
        """Whether this is a latent process that becomes a threshold model as its slopes on z grow."""
        return False

    @property
    def has_hysteresis_limit(self) -> bool:
        """Whether one limit of the process has a threshold for leaving each of two regimes."""
        return False

    def sharp_rows(self) -> Array | bool:
        """(row, ...): where z decides the regime exactly, for a process in standard units."""
        return self.is_observed

    def has_enough(self, enough: Array) -> Array:
        """Whether an optimum may win, from (regime, ...) flags of the regimes that have enough observations."""
        return jnp.all(enough, 0)

    def pushed_to_limit(self, uncertain_moves: Array, counts: Array) -> Self:
        """The process with rows that are all but certain sent to their sharp limit, which no optimiser reaches."""
        return self

    @property
    def may_stall(self) -> bool:
        """Whether an optimum can lie at a limit that `pushed_to_limit` does not reach, so that no search converges."""
        return False

    def respects_trim(self, sample: Sample, trim: Array | float) -> Array | bool:
        """Whether every regime that a sharp limit picks gets at least the share `trim` of the rows."""
        return True

    def information(self, z: Array, visits: Array, probabilities: Array) -> Array:
        """The complete-data information, from the expected (time, row, batch) visits to each row."""

        def term(period: tuple[Array, Array, Array]) -> Array:
            z, visits, probabilities = period
            slopes = jacobian(lambda at: unflatten(self, at, 1).log_weights(z), flatten(self, 1))
            slopes = slopes - add(probabilities[:, :, None] * slopes, 1)[:, None]
            slopes = jnp.moveaxis(slopes, 2, 0)
            return add(add(outer(slopes, slopes * visits[:, None] * probabilities), 2), 2)

        return self._over_time(term, z, visits, probabilities)

    @property
    def information_blocks(self) -> tuple[int, int] | None:
        """The count and size of blocks that open the information matrix, if inverting them apart is faster."""
        return None

    def staying_scores(self) -> np.ndarray | None:
        """For a process whose arrays hold (..., sample, time) scores: those for the odds of staying in each regime.

        They come as (sample, time, regime), for Hamilton's (1996) specification tests. None if it has no such odds.
        """
        return None

    def _over_time(self, term: Callable[[tuple], Array], z: Array, visits: Array, probabilities: Array) -> Array:
        """The sum over periods of a term that is linear in the visits."""
        if self.uses_z:
            return time_sum(term, (z, visits, probabilities))
        return term((z[0], time_sum(lambda period: period, visits), probabilities[-1]))
