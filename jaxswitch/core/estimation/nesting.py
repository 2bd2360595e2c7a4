"""A fitted submodel as a point of a larger model, with the same likelihood."""

import numpy as np

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import leading


def embed(
    larger: Switching, smaller: Switching, sample: Sample, places: tuple[int, ...], bandwidth: Array | None = None
) -> Switching:
    """`smaller` as a point of `larger`. Both have one batch axis, and as many regimes unless `smaller` has one.

    The other arguments are those of `AbstractRegimes.embedded`.
    """
    regimes = larger.regimes.embedded(smaller.regimes, sample, places, bandwidth) if smaller.k > 1 else larger.regimes
    mean, family = larger.mean.embedded(smaller.mean), larger.family.with_arrays_of(smaller.family)
    return larger.replace(regimes=regimes, mean=mean, family=family)


def with_twin(model: Switching, regime: int) -> Switching:
    """The model with one more latent regime, which copies `regime` and takes half of its visits."""
    order = np.append(np.arange(model.k), regime)[:, None] * np.ones(model.batch, int)
    twinned = model.reordered(order)
    return twinned.replace(regimes=twinned.regimes.with_halved(order == regime))


def pulled_apart(model: Switching, regime: int) -> Switching:
    """Move the last regime away from its twin, in standard units, so that the optimiser can separate them."""
    mean = model.mean
    sides = (np.arange(model.k) == model.k - 1) * 1.0 - (np.arange(model.k) == regime)
    sides = leading(sides, mean.switching.ndim - 2)
    family, scale = model.family.pulled_apart(sides)
    shift = 0.6 * sides * scale / np.sqrt(max(sum(mean.switches), 1))
    return model.replace(mean=mean.replace(switching=mean.switching + shift[:, None]), family=family)
