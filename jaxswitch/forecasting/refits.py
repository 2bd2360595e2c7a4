"""Parameter uncertainty, represented by refits of a model to its bootstrap samples."""

import jax
import numpy as np

from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.pytrees import unflatten
from jaxswitch.errors import InputError
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.inference.refitting import refitted
from jaxswitch.inference.tester import Simulation


def bootstrap_refits(fit: FittedModel, count: int, seed: int) -> tuple[Switching, list[str]]:
    """Return a batch of `count` bootstrap refits and notes for the user. Valid refits are reused for failed ones."""
    fit = fit.estimated

    def parameters(refit: Estimate) -> list[np.ndarray]:
        return [row for leaf in jax.tree.leaves(refit.model) for row in np.reshape(leaf, (-1, leaf.shape[-1]))]

    size = sum(leaf.size for leaf in jax.tree.leaves(fit.core))
    simulated, notes = refitted(fit, Simulation(count, seed), parameters, size)
    vectors = np.array([parameter.draws[0] for parameter in simulated])  # (parameter, refit)
    valid = np.flatnonzero(np.isfinite(vectors).all(0))
    if not len(valid):
        raise InputError("Every bootstrap sample exploded or failed: the fit's stability() may say why.")
    if len(valid) < count:
        notes.append(f"{count - len(valid)} of {count} bootstrap refits failed or exploded, and are left out.")
    models = unflatten(fit.core, vectors[:, np.resize(valid, count)])
    return models.replace(family=models.family.without_bias(fit.core.family)), notes
