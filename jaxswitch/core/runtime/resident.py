"""Arrays that pass from one compiled program to the next without leaving the device."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.plan import Place, place, placed


class Resident:
    """An array that stays on the device, to be passed to another compiled function.

    It supports no arithmetic, which outside a compiled program would round it to 32 bits or copy it to the host.
    """

    def __init__(self, whole: jax.Array, picks: dict[int, np.ndarray] | None = None, home: Place | None = None) -> None:
        """`picks` maps an axis to the positions kept along it. They are gathered only when a program reads them."""
        self._whole, self._picks, self.home = whole, picks or {}, home or place()
        self._selected = None if picks else whole
        self.shape = tuple(len(self._picks.get(axis, range(size))) for axis, size in enumerate(whole.shape))
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("This array is on the device: pass it to a compiled function, or fetch it.")

    def take(self, positions: np.ndarray, axis: int) -> "Resident":
        """Select positions along an axis, without computing anything yet."""
        axis %= self.ndim
        kept = self._picks[axis][positions] if axis in self._picks else positions
        return Resident(self._whole, self._picks | {axis: kept}, self.home)

    @property
    def on_device(self) -> jax.Array:
        """The JAX array of the selected positions."""
        if self._selected is None:  # not a `cached_property`, whose lock in Python 3.11 all instances share
            with placed(self.home):  # so that another device is sent only what it reads
                self._selected = _gathered(self._whole, self._picks).on_device
        return self._selected

    def fetch(self) -> np.ndarray:
        """Copy the array to the host."""
        return np.asarray(self.on_device.block_until_ready())


def resident(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `compiled`, but each array of the result is returned as a `Resident`."""
    return compiled(function, Resident)


@resident
def _gathered(array: Array, picks: dict[int, Array]) -> Array:
    for axis, positions in picks.items():
        array = jnp.take(array, positions, axis, mode="clip")
    return array
