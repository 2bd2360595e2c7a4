"""A check of a custom family, whose faults would otherwise give a wrong fit without any error."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.models.families.base import AbstractFamily
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.models.templates import blank_model
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.errors import InputError

_ERRORS = np.array([0.3, -1.1, 0.6, 2.0, -0.4, 0.9])
_SCALE, _SHIFT = 3.0, 5.0


@compiled
def _in_two_units(model: Switching, errors: Array) -> tuple[Array, Array]:
    """The log densities of some errors; and the same, computed in other units and converted back."""
    x, mask = jnp.ones((len(errors), 1)), 1.0 * (jnp.arange(len(errors)) >= model.presample)
    mean = model.mean.with_coefficients(jnp.full((1, 1), _SHIFT))
    converted = model.replace(mean=mean, family=model.family.rescaled(jnp.asarray(_SCALE)))
    sample = Sample(errors, x, x[:, :0], mask)
    in_new_units = converted.loglik_terms(sample._replace(y=errors / _SCALE + _SHIFT)) - mask * np.log(_SCALE)
    return model.loglik_terms(sample), in_new_units


def refuse_wrong_units(family: AbstractFamily) -> None:
    """Raise if `rescaled` does not give the same distribution in new units of y, in which a fit is made."""
    if not family.has_units:
        return
    model = blank_model().replace(family=jax.tree.map(lambda array: array[:1], family))
    if not np.allclose(*_in_two_units(model, np.resize(_ERRORS, len(_ERRORS) + family.presample)), equal_nan=True):
        raise InputError(
            f"{family.name}.rescaled(scale) does not give the distribution of y / scale: mend it, or remove it so "
            "that the family is fitted in the units of the data."
        )
