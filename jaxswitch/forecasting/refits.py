"""The uncertainty of a fit's parameters, as models refitted to its bootstrap samples."""

import jax
import numpy as np

from jaxswitch.core.estimation.settings import Estimate
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.pytrees import unflatten
from jaxswitch.errors import InputError
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.inference.refitting import refitted
from jaxswitch.inference.tester import Simulation


def refits(fit: FittedModel, count: int, seed: int) -> tuple[Switching, list[str]]:
    """A model with `count` lanes, and notes. Sound draws stand in for failed ones."""
    fit = fit.estimated

    def parameters(refit: Estimate) -> list[np.ndarray]:
        return [row for leaf in jax.tree.leaves(refit.model) for row in np.reshape(leaf, (-1, leaf.shape[-1]))]

    size = sum(leaf.size for leaf in jax.tree.leaves(fit.core))
    drawn, notes = refitted(fit, Simulation(count, seed), parameters, size)
    vectors = np.array([each.draws[0] for each in drawn])
    if not len(sound := np.flatnonzero(np.isfinite(vectors).all(0))):
        raise InputError("Every bootstrap sample exploded or failed: the fit's stability() may say why.")
    if len(sound) < count:
        notes.append(f"{count - len(sound)} of {count} bootstrap refits failed or exploded, and are left out.")
    models = unflatten(fit.core, vectors[:, np.resize(sound, count)])

    def unbiased(field: str, drawn: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Each fit shrinks the errors' spread, so the refits' lies as far below the fit's as that below the truth."""
        return drawn + 2 * (fitted - np.median(drawn, -1))[..., None] if field == "log_sigma" else drawn

    return models.by_field(unbiased, fit.core), notes
