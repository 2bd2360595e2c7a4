"""The one order in which regimes are numbered."""

import jax
import jax.numpy as jnp

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import select
from jaxswitch.core.runtime.pytrees import taken


def _differs_in_variance(model: Switching, sample: Sample, log_variances: Array, dominance: Array | float) -> Array:
    """Whether the variances tell the regimes apart over `dominance` times as well as the means, in Fisher's metric."""
    means = model.locations(sample)
    means = means[:, :, 0] if model.mean.responses else means
    in_means = (means.var(1) * sample.mask).sum(0) / sample.mask.sum(0) * jnp.exp(-log_variances.mean(0))
    return 0.5 * log_variances.var(0) > dominance * in_means


def _order_key(model: Switching, sample: Sample, dominance: Array | float) -> Array:
    if (along_z := model.regimes.order_key()) is not None:
        return along_z
    if model.family.switches and not any(model.mean.switches):
        return model.family.order_key()
    by_mean, log_variances = model.mean.order_key(sample), model.family.log_variances()
    if log_variances is None or len(log_variances) == 1:
        return by_mean
    return jnp.where(_differs_in_variance(model, sample, log_variances, dominance), log_variances, by_mean)


def ordered(model: Switching, counts: Array, sample: Sample, dominance: Array | float) -> tuple[Switching, Array]:
    """Number the regimes of a standardised model: along z if it alone drives them, else by mean or by variance.

    A restricted model keeps its own order unless this one fits as well. Returns the model and each regime's count.
    """
    if not model.regimes.relabels:
        return model, counts
    order = jnp.argsort(_order_key(model, sample, dominance), axis=0)
    renumbered = model.reordered(order).with_fixed(model), taken(counts, order)
    if not model.fixes_labels:
        return renumbered
    points = jnp.stack([renumbered[0].vector, model.vector])
    values = jax.lax.map(lambda point: model.with_vector(point).loglik(sample), points)
    return select(jnp.abs(values[0] - values[1]) < 1e-5, renumbered, (model, counts))
