"""What every part of a model provides: names, bounds, starts, nesting and any recursive state."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.parameters import Address, Labels, Parameter, numbered
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.precision import package_settings
from jaxswitch.errors import InputError

RULED_OUT = -1e30  # a finite log weight, so that gradients through a ruled-out regime are zero and not NaN

Bounds = dict[str, tuple[Any, Any]]  # for an array, its lowest and highest value in standard units; None for no limit


class Period(NamedTuple):
    """What has just been observed, from which a part updates its recursive state."""

    y: Array
    location: Array  # (1 or regime, ...): the mean's prediction of y; just one where z decides the regime
    filtered: Array  # (regime, ...): the regimes' probabilities, given y and its past


class AbstractModule(eqx.Module):
    """An Equinox module whose methods are ordinary ones.

    Equinox makes a pytree of a method each time that it is read. Small jobs then take up to a third longer.
    """

    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)


class AbstractPart(AbstractModule):
    """A regime process, a mean or a family. Its arrays are its parameters, on a scale without constraints.

    Methods take one period, and any batch axes come last on parameters and data alike. The defaults suit a part
    whose arrays are reported as they are, have no bounds, and carry nothing from one period to the next.
    """

    role: eqx.AbstractClassVar[str]  # the field of the model that holds such a part

    # What to tell the user when an array is on its lower (-1) or upper (1) bound: as a warning, or only in the summary.
    bound_warnings: ClassVar[Mapping[tuple[str, int], str]] = {}
    bound_notes: ClassVar[Mapping[tuple[str, int], str]] = {}

    @classmethod
    def overrides(cls, method: str, base: type) -> bool:
        return getattr(cls, method) is not getattr(base, method)

    @property
    def arrays(self) -> dict[str, Array]:
        """The arrays by field, in the order that the model's vector has them."""
        return {path[0].name: array for path, array in jax.tree.leaves_with_path(self)}

    @property
    def nparams(self) -> int:
        return sum(array.size for array in jax.tree.leaves(self))

    @property
    def is_subclass(self) -> bool:
        """Whether the part's class is defined outside the package."""
        return not type(self).__module__.startswith("jaxswitch.")

    @property
    def is_custom(self) -> bool:
        """Whether the part runs a user's code, so that what it can express is not known."""
        return self.is_subclass

    @property
    def digests(self) -> list[str]:
        """Fingerprints of what any custom code computes, which a study stores."""
        return []

    # Names

    def natural(self) -> dict[str, Array]:
        """The parameters on the scale that people read. Each array becomes an attribute of the model's `Natural`."""
        return self.arrays

    def parameters(self, labels: Labels) -> list[Parameter]:
        """The named numbers that a fit reports. By default: each array of `natural`, numbered along its first axis."""
        with package_settings():
            shapes = {name: array.shape for name, array in self._ordered_natural()}
        named = []
        for name, (count, *rest) in shapes.items():
            for position in np.ndindex(*rest):
                group = numbered(".".join(map(str, (name, *position))), name, count, *position)
                named += self.stored_in(name, group) if name in self.arrays else group
        return named

    def _ordered_natural(self) -> list[tuple[str, Any]]:
        names: list[str] = []

        def values(part: Self) -> list[Array]:
            names.extend(natural := part.natural())
            return list(natural.values())

        return list(zip(names, jax.eval_shape(values, self)))

    def stored_in(
        self, array: str, parameters: list[Parameter], unconstrain: Callable[[float], float] = float
    ) -> list[Parameter]:
        """Mark each parameter as a function of the same position in `array`, which lets users fix it."""
        return [
            parameter._replace(address=Address(self.role, array, parameter.position), unconstrain=unconstrain)
            for parameter in parameters
        ]

    def with_stored(self, values: Mapping[Parameter, float]) -> Self:
        """A copy with the values of those parameters that have an address in this part."""
        arrays = {name: np.array(array) for name, array in self.arrays.items()}
        for parameter, value in values.items():
            if (address := parameter.address) and address.part == self.role:
                try:
                    arrays[address.array][address.position] = parameter.unconstrain(value)
                except ValueError:
                    raise InputError(f"{parameter.name} cannot be {value:g}.") from None
        return self.replace(**arrays)

    def with_values(self, values: Mapping[Parameter, float]) -> Self:
        """A copy with a value for each of its `parameters` that is not fixed, as a study's design gives them."""
        if all(parameter.address for parameter in values):
            return self.with_stored(values)
        with package_settings():
            natural = {name: filled(np.array(array), values, name) for name, array in self.natural().items()}
            part = jax.tree.map(np.asarray, self.from_natural(**natural))
        if not all(np.isfinite(array).all() for array in part.arrays.values()):
            raise InputError(f"{', '.join(natural)} lie outside the range that {type(self).__name__} allows.")
        return part

    def from_natural(self, **natural: Any) -> Self:
        """The inverse of `natural`. Only studies need it."""
        raise InputError(f"Giving its parameters by name needs a method from_natural on {type(self).__name__}.")

    # Estimation

    def bounds(self, variance_ratio: Array | float) -> Bounds:
        """Limits that the optimiser keeps to. No regime's variance may be below `variance_ratio` times the largest."""
        return {}

    def perturbed(self, noise: Callable[..., Array]) -> Self:
        """A random start for whatever least squares cannot guess. `noise(*shape)` is uniform between -1 and 1."""
        return self

    def with_arrays_of(self, smaller: "AbstractPart", *skipped: str) -> Self:
        """A copy with the arrays that a submodel's part has too, repeated for each regime if they are common there."""
        shared = {name: array for name, array in smaller.arrays.items() if name in self.arrays and name not in skipped}
        return self.replace(
            **{name: jnp.broadcast_to(a, (len(self.arrays[name]), *a.shape[1:])) for name, a in shared.items()}
        )

    def fixed_values(self, flags: Self) -> dict[str, np.ndarray]:
        """By array, the values that `flags` marks as fixed, and NaN elsewhere. Nested models are compared by them."""
        return {name: np.where(flags.arrays[name], array, np.nan) for name, array in self.arrays.items()}

    # Recursive state

    @classmethod
    def is_recursive(cls) -> bool:
        """Whether the part carries state from one period to the next."""
        return cls.overrides("update", AbstractPart)

    def initial_state(self) -> Any:
        """The recursive state before the first row: any pytree of arrays, such as each regime's variance."""
        return None

    def update(self, state: Any, period: Period) -> Any:
        """The state for the next period. A row that is missing or set aside leaves the state as it is."""
        return state

    def given(self, state: Any) -> Any:
        """The part without state that applies in a period with this state."""
        return self


def filled(array: np.ndarray, values: Mapping[Parameter, float], field: str) -> np.ndarray:
    """`array`, with the value of each parameter of this field written at its position."""
    for parameter, value in values.items():
        if parameter.field == field:
            array[parameter.position] = value
    return array
