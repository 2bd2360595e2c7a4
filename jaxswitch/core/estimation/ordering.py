"""The one order of regimes."""

import jax
import jax.numpy as jnp

from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, select, time_sum
from jaxswitch.core.runtime.pytrees import taken


def names_regimes(model: Switching) -> bool:
    """Whether a restriction may tell the regimes apart, so that renaming them can change the likelihood."""
    regimes = model.regimes
    return (
        bool(model.fixed)
        or not isinstance(regimes, LatentRegimes)
        or bool(regimes.fixed_probabilities or regimes.given_initial)
    )


def _key(model: Switching, sample: Sample) -> Array:
    regimes, mean = model.regimes, model.mean
    assert isinstance(regimes, LatentRegimes)
    if regimes.uses_z and regimes.rows == 1:
        return jnp.pad(add(regimes.slopes[0], 1), ((1, 0), (0, 0)))
    if any(mean.switches):
        average = time_sum(lambda row: row[0] * row[1], (sample.x, sample.mask))
        return add((mean.coefficients[:, :, 0] if mean.responses else mean.coefficients) * average, 1)
    if not model.family.switches:
        return add(mean.ar, 1)
    scales = jax.tree.leaves(model.family)[0]
    return scales[:, 0] if scales.ndim > 2 else scales


def ordered(model: Switching, counts: Array, sample: Sample) -> tuple[Switching, Array]:
    """Number the regimes of a standardised model: along z if it alone drives them, else by mean, else by variance.

    A restricted model keeps its own order unless this one fits as well.
    """
    if not model.regimes.relabels:
        return model, counts
    order = jnp.argsort(_key(model, sample), axis=0)
    renamed = model.reordered(order).with_fixed(model), taken(counts, order)
    if not names_regimes(model):
        return renamed
    points = jnp.stack([renamed[0].vector, model.vector])
    values = jax.lax.map(lambda point: model.with_vector(point).loglik(sample), points)
    return select(jnp.abs(values[0] - values[1]) < 1e-5, renamed, (model, counts))
