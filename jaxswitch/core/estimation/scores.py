"""The scores of a model with recursive state, from one pass that carries the state's derivatives along with it."""

import jax

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import FilterStep, Switching
from jaxswitch.core.numerics.linalg import identity
from jaxswitch.core.runtime.arrays import Array


def scores_along_recursion(model: Switching, sample: Sample) -> tuple[FilterStep, Array]:
    """Every step of the filter, and the (time, parameter, batch) derivatives of log f(y_t | past)."""

    def differentiated(model: Switching, sample: Sample) -> tuple[FilterStep, Array]:
        def along(direction: Array) -> tuple[FilterStep, Array]:
            steps, changes = jax.jvp(
                lambda at: model.with_vector(at).filter_steps(sample), (model.vector,), (direction,)
            )
            return steps if model.regimes.uses_z else steps._replace(state=None, transitions=None), changes.term

        return jax.vmap(along, out_axes=(None, 1))(identity(len(model.vector), 1) + 0 * model.vector)

    return model.fused(differentiated, model, sample)
