"""The uncertainty of a fit's parameters, as models refitted to its bootstrap samples."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxswitch.errors import InputError
from jaxswitch.hypotheses.tester import Simulation, Tester
from jaxswitch.inference.bootstrap import Lanes, Measure, Reading
from jaxswitch.inference.labels import matched
from jaxswitch.numerics.vectors import unflatten
from jaxswitch.parts.switching import Switching

if TYPE_CHECKING:
    from jaxswitch.results import Fit


def refits(fit: "Fit", count: int, seed: int) -> tuple[Switching, list[str]]:
    """A model with `count` lanes, and notes. Sound draws stand in for failed ones."""
    fit = fit.estimated

    def compute(lanes: Lanes) -> list[Reading]:
        assert lanes.origin is not None
        leaves = jax.tree.leaves(matched(lanes.fits[0], lanes.origin, fit.node.own(lanes.sample)).model)
        return [Reading(row) for leaf in leaves for row in np.reshape(leaf, (-1, leaf.shape[-1]))]

    tester = Tester(fit.problem, Simulation(count, seed), [fit.position]).reach_best_optima(fit.loglike)
    observed = [Reading(np.zeros(1))] * sum(leaf.size for leaf in jax.tree.leaves(fit.core))
    draws = "resampled" if fit.core.resamples else "parametric"
    drawn = tester.simulate(fit.position, [Measure((fit.node,), compute)], [observed], draws)
    vectors = np.array([each.draws[0] for each in drawn])
    if not len(sound := np.flatnonzero(np.isfinite(vectors).all(0))):
        raise InputError("Every bootstrap sample exploded or failed: the fit's stability() may say why.")
    notes = [f"{count - len(sound)} of {count} bootstrap refits failed or exploded, and are left out."]
    models = unflatten(fit.core, vectors[:, np.resize(sound, count)])

    def unbiased(field: str, drawn: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Each fit shrinks the errors' spread, so the refits' lies as far below the fit's as that below the truth."""
        return drawn + 2 * (fitted - np.median(drawn, -1))[..., None] if field == "log_sigma" else drawn

    return models.by_field(unbiased, fit.core), tester.notes + notes * (len(sound) < count)
