"""The one order in which regimes are numbered."""

import jax
import jax.numpy as jnp

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import select
from jaxswitch.core.runtime.pytrees import taken


def _order_key(model: Switching, sample: Sample) -> Array:
    if (along_z := model.regimes.order_key()) is not None:
        return along_z
    if model.family.switches and not any(model.mean.switches):
        return model.family.order_key()
    return model.mean.order_key(sample)


def ordered(model: Switching, counts: Array, sample: Sample) -> tuple[Switching, Array]:
    """Number the regimes of a standardised model: along z if it alone drives them, else by mean, else by variance.

    A restricted model keeps its own order unless this one fits as well. Returns the model and each regime's count.
    """
    if not model.regimes.relabels:
        return model, counts
    order = jnp.argsort(_order_key(model, sample), axis=0)
    renumbered = model.reordered(order).with_fixed(model), taken(counts, order)
    if not model.fixes_labels:
        return renumbered
    points = jnp.stack([renumbered[0].vector, model.vector])
    values = jax.lax.map(lambda point: model.with_vector(point).loglik(sample), points)
    return select(jnp.abs(values[0] - values[1]) < 1e-5, renumbered, (model, counts))
